PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
# Each process starts members of its own. The order of the files leaves the short ones for the end.
PYTEST := $(BIN)/pytest --numprocesses=2 --dist=loadfile --no-loadscope-reorder
# The tests start hundreds of processes, which must not each compile the source anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo test test-slow unit lint format docs bench chaos corpora constraints

install: $(INSTALLED)

demo: $(INSTALLED)
	@exec $(BIN)/tenantry demo $(ARGS)

test: lint
	$(PYTEST) -m "not slow" $(ARGS)

test-slow: $(INSTALLED)
	$(PYTEST) -m slow e2e $(ARGS)
	$(PYTEST) --pull -m both_modes e2e $(ARGS)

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
