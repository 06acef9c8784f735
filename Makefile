PYTHON ?= python3
BIN := .venv/bin
READY := .venv/installed

.PHONY: demo test lint test-lowest

demo: $(READY)
	$(BIN)/langevinfit fit examples/double_well.csv --order 3

test: lint
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses=2

# The tests with each dependency at the lowest version that pyproject.toml allows. Those
# versions use what their own, newest, dependencies have deprecated.
test-lowest: $(READY)
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv-lowest
	$(BIN)/uv pip install --quiet --python .venv-lowest --resolution lowest-direct \
		--editable . --requirements pyproject.toml --extra test
	OMP_NUM_THREADS=1 .venv-lowest/bin/pytest --numprocesses=2 -W ignore::DeprecationWarning

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(READY): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --editable ".[dev]"
	touch $@
