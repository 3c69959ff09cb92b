PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
# Biome lints and formats the dashboard's JavaScript and CSS. It is one program, from conda-forge.
BIOME_VERSION := 2.4.10
BIOME_DIR := $(VENV)/biome-$(BIOME_VERSION)
BIOME := $(BIOME_DIR)/bin/biome
BIOME_INSTALLED := $(BIOME_DIR)/.installed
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

lint: $(INSTALLED) $(BIOME_INSTALLED)
	$(BIOME) check --error-on-warnings
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

format: $(INSTALLED) $(BIOME_INSTALLED)
	$(BIOME) check --write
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

$(BIOME_INSTALLED): | $(INSTALLED)
	$(BIN)/python -m federation.runtime.programs biome=$(BIOME_VERSION) $(abspath $(BIOME_DIR))
	@touch $@
