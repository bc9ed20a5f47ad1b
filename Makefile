PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test lint benchmark install

run: install  ## run the built-in example
	$(BIN)/sparker

test: install  ## run the tests
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal

lint: install  ## check style, types and the direction of imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: install .peers/installed  ## time every feature, beside the peers
	$(BIN)/python experiments/speed $(PARTS)

.peers/installed: experiments/speed/peers.txt
	$(PYTHON) -m venv .peers
	.peers/bin/pip install --requirement $<
	touch $@

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --editable ".[dev]"
	touch $@
