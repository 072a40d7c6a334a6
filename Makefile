PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-long lint bench bench-quick

demo: $(VENV)/.package
	$(BIN)/python examples/demo.py

test: $(VENV)/.group-test
	$(BIN)/pytest
	NUMBA_BOUNDSCHECK=1 $(BIN)/pytest tests/kernels

test-long: $(VENV)/.group-test
	$(BIN)/pytest -m long

lint: $(VENV)/.group-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(VENV)/.group-bench
	$(BIN)/pytest bench $(ARGS)

bench-quick: $(VENV)/.group-bench
	$(BIN)/pytest bench --quick $(ARGS)

$(VENV)/.package: pyproject.toml setup.py
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet "pip>=25.1"
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.group-%: $(VENV)/.package
	$(BIN)/python -m pip install --quiet --group $*
	touch $@
