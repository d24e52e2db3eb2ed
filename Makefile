PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: demo test quick docs lint bench wheel-check constraints surface

demo: .venv/.runtime
	$(BIN)/seqgd demo --out out/demo --overwrite

test: .venv/.test
	$(BIN)/pytest --numprocesses 2 --dist loadfile

# Leaves out the slow tests: the manual, the browser, the cluster, reproduce and a few others.
quick: .venv/.test
	$(BIN)/pytest --numprocesses 2 --dist loadfile -m "not slow"

# A warning, such as one of a broken link, fails the build.
docs: .venv/.docs
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env docs out/manual
	@echo "Open out/manual/index.html"

lint: .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

# One benchmark alone: make bench ONLY=training
bench: .venv/.bench
	$(BIN)/python -m benchmarks $(ONLY)

wheel-check: .venv/.test
	.ci/check-install $(BIN)/python

# Adds any new public name, keyword, flag or JSON key to the list of those that must stay.
surface: .venv/.test
	$(BIN)/python tests/surface.py

# Pins every package at the version that the environment now has.
constraints: .venv/.test .venv/.docs .venv/.bench
	$(BIN)/python -m pip freeze --exclude-editable | sed 's/+cpu$$//' > constraints.txt

.venv/.runtime: pyproject.toml constraints.txt
	$(PYTHON) -c 'import sys; sys.exit("seqgd needs Python 3.11 or later." if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv .venv
	$(PIP) 'pip>=25.1'
	$(PIP) --editable .
	touch $@

.venv/.test .venv/.docs .venv/.bench: .venv/.%: .venv/.runtime
	$(PIP) --editable '.[cluster,onnx,stats]' --group $*
	touch $@
