PYTHON ?= python3
BIN := .venv/bin
# The release that the tests and the benchmark were run with.
TORCH ?= torch==2.13.0

# The tests and the benchmark import onnxruntime themselves.
export ORT_DISABLE_TELEMETRY ?= 1

.PHONY: run test test-quick test-pytorch lint bench fuzz

run: .venv/.runtime
	$(BIN)/netcap analyze fixtures/chain.onnx

test: .venv/.dev
	$(BIN)/pytest -q --may-lack=torch,onnxscript,transformers

test-quick: .venv/.dev
	$(BIN)/pytest -q tests/analyzers/test_papers.py tests/comparison tests/budgets/test_stored_formats.py \
		tests/test_imports.py

test-pytorch: .venv/.dev .venv/.pytorch .venv/.transformers
	$(BIN)/pytest -q --may-lack= $$(grep -rl --include='test_*.py' 'importorskip("torch")' tests)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/.bench
	$(BIN)/python benchmarks/run.py

fuzz: .venv/.dev
	$(BIN)/python -m tests.fuzz 24000

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.runtime .venv/.dev: .venv/.%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable ".[$*]"
	@touch $@

.venv/.bench .venv/.pytorch .venv/.transformers: .venv/.%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable ".[$*]" $(TORCH)
	@touch $@
