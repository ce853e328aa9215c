PYTHON ?= python3
BIN := .venv/bin
SOURCES := benchmark attacks detectors results

.PHONY: run test speed reproduce install

run: install
	$(BIN)/bench run --detector ours
	$(BIN)/bench compare

test: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy --strict -p oodarena
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist worksteal

speed: install
	$(BIN)/python scripts/speed_race.py
	$(BIN)/python scripts/speed_commands.py

MODELS ?= acet plain
reproduce: install
	$(BIN)/python scripts/reproduce.py $(MODELS)

install: .venv/linked

.venv/installed: setup.cfg
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

# A strict editable install is a tree of links, which mypy can follow. It must be made again when files come or go.
.venv/linked: .venv/installed $(shell find $(SOURCES) -type d -not -name __pycache__)
	$(BIN)/pip install --quiet --no-deps --editable . --config-settings editable_mode=strict
	touch $@
