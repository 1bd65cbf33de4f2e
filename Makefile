PYTHON ?= python3
BIN := .venv/bin
PIP := -m pip install --quiet --constraint constraints.txt
ALL_CORES := --numprocesses logical --maxprocesses 8

.PHONY: install demo test test-long lint peers test-directml-versions

install: .venv/installed

# torch goes first and alone, so that no other package picks a build of it.
.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python $(PIP) torch==2.13.0
	$(BIN)/python $(PIP) --editable ".[dev]"
	touch $@

demo: install
	$(BIN)/tunefork demo

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint
	$(BIN)/pytest $(ALL_CORES)

# Checks that take minutes each.
test-long: install
	$(BIN)/pytest -m long

# The libraries that benchmarks and comparison tests run beside. They are large, so they get their own environment.
peers: .venv-peers/installed

.venv-peers/installed: pyproject.toml constraints.txt benchmarks/peers.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/python $(PIP) torch==2.13.0
	.venv-peers/bin/python $(PIP) --editable ".[dev]" --requirement benchmarks/peers.txt
	touch $@

# The tests on the CPU, with the older libraries that torch-directml forces. Needs Python 3.11 or 3.12.
test-directml-versions: .venv-directml/installed
	.venv-directml/bin/pytest $(ALL_CORES) $(TESTS)

# A package's pin comes from the first of the two files that has one.
.venv-directml/installed: pyproject.toml constraints-directml.txt constraints.txt
	$(PYTHON) -m venv .venv-directml
	awk -F== '!seen[$$1]++' constraints-directml.txt constraints.txt > .venv-directml/constraints.txt
	.venv-directml/bin/python -m pip install --quiet --constraint .venv-directml/constraints.txt \
		--editable ".[dev]" torchvision
	touch $@
