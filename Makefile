PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
# The tests spend half their time waiting. Each process starts members of its own.
SIDE_BY_SIDE := --numprocesses=2 --dist=loadfile $(ARGS)
# They start hundreds of processes, which must not each compile the source anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo test unit lint format docs bench chaos corpora constraints

install: $(INSTALLED)

demo: $(INSTALLED)
	@exec $(BIN)/tenantry demo $(ARGS)

test: lint
	$(BIN)/pytest $(SIDE_BY_SIDE)
	$(BIN)/pytest $(SIDE_BY_SIDE) --pull -m both_modes e2e

unit: $(INSTALLED)
	$(BIN)/pytest tests -m "not programs" $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

format: $(INSTALLED)
	$(BIN)/ruff format
	$(BIN)/ruff check --fix

docs: $(INSTALLED)
	$(BIN)/python -m tenantry.reference

bench: $(INSTALLED)
	$(BIN)/python -m bench $(ARGS)

chaos: $(INSTALLED)
	$(BIN)/python -m bench.chaos $(ARGS)

corpora: $(INSTALLED)
	$(BIN)/python -m bench.corpora $(ARGS)

# Pins the newest versions that pyproject.toml allows.
constraints:
	$(PYTHON) -m venv --clear $(VENV)
	$(BIN)/pip install --editable ".[dev]"
	$(BIN)/pip freeze --exclude-editable > constraints.txt

$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Tenantry needs Python 3.11 or later; try: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --constraint constraints.txt --editable ".[dev]"
	@touch $@
