PYTHON ?= python3
BIN := .venv/bin
READY := .venv/installed
# The two thresholds keep freed arrays in the process, which saves their page faults.
PYTEST := OMP_NUM_THREADS=1 MALLOC_TRIM_THRESHOLD_=1000000000 MALLOC_MMAP_THRESHOLD_=32000000 \
	$(BIN)/pytest --numprocesses=2 --dist=worksteal

# Bytecode is written at the first import, and not for every module as it is installed.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test suite studies kernels lint test-lowest

demo: $(READY)
	$(BIN)/langevinfit discover examples/double_well.csv

# The kernels compile on the core that mypy leaves idle. Else each of pytest's workers would
# compile them for itself.
test: $(READY)
	$(MAKE) --no-print-directory --jobs=2 kernels suite

suite: lint
	$(PYTEST) -m "not study"

# The slowest checks of error bars against their scatter. Run them after changing an estimator.
studies: kernels
	$(PYTEST) -m study

kernels: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/python -c "import gc, langevinfit; gc.set_threshold(50_000); langevinfit.compile_kernels()"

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
	$(BIN)/pip install --quiet --disable-pip-version-check uv
	$(BIN)/uv pip install --quiet --python .venv --editable ".[dev]"
	touch $@
