PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Wheels only: a missing wheel fails at once, and does not start a long compilation.
INSTALL := $(BIN)/pip install --quiet --only-binary=:all: --constraint requirements.txt

.PHONY: run test lint spec bench

run: $(VENV)/.installed
	$(BIN)/boxwright serve $(ARGS)

test: $(VENV)/.installed-test
	$(BIN)/pytest $(ARGS)

lint: $(VENV)/.installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

spec: $(VENV)/.installed-test
	$(BIN)/python -m scripts.generate

bench: $(VENV)/.installed-bench
	$(BIN)/python -m benchmarks $(ARGS)

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml requirements.txt | $(BIN)/pip
	$(INSTALL) --editable .
	touch $@

$(VENV)/.installed-%: $(VENV)/.installed
	$(INSTALL) --editable '.[$*]'
	touch $@
