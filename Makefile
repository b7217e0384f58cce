# Each target sets up what it needs in .venv. The tests need ONNX Runtime, which has no build for Python 3.15 yet,
# so the version in .python-version is taken where it is installed.
PYTHON ?= $(shell command -v python$$(cat .python-version) || echo python3)
VENV ?= .venv
BIN := $(VENV)/bin
# The installer speaks only if it fails.
QUIETLY := sh -c '"$$@" > $(VENV)/install.log 2>&1 || { cat $(VENV)/install.log; exit 1; }' sh
INSTALL := @$(QUIETLY) $(BIN)/python -m pip install --constraint constraints.txt

# The tests start hundreds of processes, each of which would otherwise compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint bench

demo: $(VENV)/.product
	@mkdir -p demo/prefect
	@PREFECT_HOME=$(CURDIR)/demo/prefect $(BIN)/thetapipe run deployments/digits.yaml
	@PREFECT_HOME=$(CURDIR)/demo/prefect $(BIN)/thetapipe run deployments/loans.yaml
	@$(BIN)/thetapipe models show --model demo/models/loans --html demo/report.html > /dev/null
	@echo "The scores are in demo/. The report on the loans is $(CURDIR)/demo/report.html."

# The tests of servers spend much of their time waiting, so there is one more worker than a small machine has cores.
test: $(VENV)/.test
	$(BIN)/python -m pytest -n 3 --dist loadfile --no-loadscope-reorder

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

$(VENV)/.pip:
	@echo "Installing into $(VENV). This takes a minute or two."
	@$(PYTHON) -m venv $(VENV)
	@$(QUIETLY) $(BIN)/python -m pip install 'pip>=25.1'
	@touch $@

$(VENV)/.product: pyproject.toml constraints.txt | $(VENV)/.pip
	$(INSTALL) --editable .
	@touch $@

$(VENV)/.test: pyproject.toml constraints.txt | $(VENV)/.pip
	$(INSTALL) --editable '.[s3,sklearn,onnx,sql,delta,iceberg,excel]' --group test --group lint
	@touch $@

$(VENV)/.bench: $(VENV)/.test
	$(INSTALL) --group bench
	$(INSTALL) --group bench-data --no-deps
	@touch $@
