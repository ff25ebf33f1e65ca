- id: netcap
  name: netcap check
  description: Hold models against the norm budgets in netcap.toml or pyproject.toml
  entry: netcap check
  language: python
  additional_dependencies: ["onnxruntime>=1.30"]
  # Otherwise pre-commit hides the warnings of a check that passes.
  verbose: true
  # Weights, data and budgets sit in files of any name, and one of them concerns models that are not in the commit.
  always_run: true
  pass_filenames: false
