PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: serve test test-gpu bench lint

# Pass flags with ARGS, as in: make serve ARGS="--port 9000"
serve: $(VENV)/.installed
	$(BIN)/crossplace serve $(ARGS)

test: $(VENV)/.installed-dev
	$(BIN)/pytest $(ARGS)

# On a device host: it uses the Python that has CuPy, installs nothing, and fails if there is no GPU.
test-gpu:
	$(PYTHON) -c "import cupy; cupy.zeros(1)"
	PYTHONPATH="$(CURDIR):$$PYTHONPATH" $(PYTHON) -m pytest tests/gpu $(ARGS)

bench: $(VENV)/.installed-dev
	$(BIN)/pip install --quiet --disable-pip-version-check psutil torch==2.13.0
	$(BIN)/python benchmarks/speed.py $(ARGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	touch $@ $(VENV)/.installed
