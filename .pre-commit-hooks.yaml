- id: netcap
  name: netcap check
  description: Hold models against the norm budgets in netcap.toml or pyproject.toml
  entry: netcap check
  language: python
  # A change to a budget, a baseline or one shard concerns models that are not in the commit.
  pass_filenames: false
  files: '\.(onnx|onnx\.gz|data|safetensors|toml|json|jsonl)$'
