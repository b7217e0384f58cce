# Each target sets up what it needs in .venv. It takes Python 3.11 or newer.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: demo test lint bench test-oldest

demo: $(VENV)/.product
	mkdir -p demo/prefect
	PREFECT_HOME=$(CURDIR)/demo/prefect $(BIN)/thetapipe run deployments/digits.yaml

test: $(VENV)/.test
	$(BIN)/python -m pytest -n 2 --dist loadfile

lint: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Set THETAPIPE_TEST_DATA to the folder of public data sets: see docs/performance.md.
bench: $(VENV)/.bench
	$(BIN)/python benchmarks/run.py
	$(BIN)/python benchmarks/quality.py
	$(BIN)/python benchmarks/amounts.py
	$(BIN)/python benchmarks/nights.py

# The oldest versions that pyproject.toml allows, in an environment of their own.
test-oldest: $(VENV)/.pip
	$(INSTALL) uv
	$(BIN)/uv venv --quiet --clear --python $(PYTHON) .venv-oldest
	$(BIN)/uv pip install --quiet --python .venv-oldest --resolution lowest-direct --editable '.[s3,sklearn,onnx,sql,delta,iceberg,excel]'
	$(BIN)/uv pip freeze --quiet --python .venv-oldest --exclude-editable > .venv-oldest/pins.txt
	$(BIN)/uv pip install --quiet --python .venv-oldest --constraint .venv-oldest/pins.txt --group test
	.venv-oldest/bin/python -m pytest -n 2 --dist loadfile

$(VENV)/.pip:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet 'pip>=25.1'
	touch $@

$(VENV)/.product: pyproject.toml constraints.txt | $(VENV)/.pip
	$(INSTALL) --editable .
	touch $@

$(VENV)/.test: pyproject.toml constraints.txt | $(VENV)/.pip
	$(INSTALL) --editable '.[s3,sklearn,onnx,sql,delta,iceberg,excel]' --group test --group lint
	touch $@

$(VENV)/.bench: $(VENV)/.test
	$(INSTALL) --group bench
	$(INSTALL) --group bench-data --no-deps
	touch $@
