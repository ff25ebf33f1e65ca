PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test lint bench fuzz

run: .venv/.runtime
	$(BIN)/netcap analyze fixtures/chain.onnx

test: .venv/.dev
	$(BIN)/pytest -q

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

.venv/.runtime: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	@touch $@

.venv/.dev .venv/.bench: .venv/.%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable ".[$*]"
	@touch $@
