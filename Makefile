PYTHON ?= python3
BIN := .venv/bin
READY := .venv/installed

.PHONY: demo test lint

demo: $(READY)
	$(BIN)/langevinfit fit examples/double_well.csv --order 3

test: lint
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses=2

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(READY): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --editable ".[dev]"
	touch $@
