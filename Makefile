PYTHON ?= python3
BIN := .venv/bin
PIP := -m pip install --quiet --constraint constraints.txt
ALL_CORES := --numprocesses logical --maxprocesses 8

.PHONY: install demo test test-default test-gpu test-long test-install lint peers test-directml-versions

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

test: lint test-default

test-default: install
	$(BIN)/pytest $(ALL_CORES)

# Every job on a GPU against the CPU, and four timings, with models of real size. It installs and downloads nothing, so it
# takes .venv if there is one, and else $(PYTHON). DEVICE=cuda:1 picks a card; DEVICE=cpu rehearses with tiny models.
DEVICE ?= auto
test-gpu:
	HF_HUB_OFFLINE=1 PYTHONPATH=src TUNEFORK_TEST_DEVICE=$(DEVICE) \
		$(or $(wildcard $(BIN)/python),$(PYTHON)) -m pytest tests/gpu --capture=no --durations=3

# Checks that take minutes each.
test-long: install
	$(BIN)/pytest -m long

# Two of those: the demo in an empty environment, from a wheel and from this clone's git URL.
test-install: install
	$(BIN)/pytest -m long tests/test_packaging.py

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

.PHONY: test-peers released test-manual manual reference picture benchmarks startup quality

test-peers: peers
	.venv-peers/bin/pytest -m peer

released: install
	$(BIN)/python -m tests.test_released

# Every page's commands as they are written, with the real models, against the output that the page shows.
test-manual: install
	$(BIN)/pytest -m manual tests/manual

# The same runs, which rewrite each output that has changed. PAGES=docs/score.md narrows it.
manual: reference
	$(BIN)/python -m tests.manual.record $(PAGES)

reference: install
	$(BIN)/python -m tests.manual.reference

picture: install
	$(BIN)/python -m tests.manual.picture

# DATA=FOLDER names the public data sets that benchmarks/README.md lists.
ifdef DATA
export TUNEFORK_DATA := $(DATA)
endif

# The tables and the chart of docs/speed.md. NAMES="pll embed" narrows it. It needs DATA and an idle machine.
benchmarks: peers
	.venv-peers/bin/python -m benchmarks $(NAMES)

startup: peers
	.venv-peers/bin/python -m benchmarks.startup

# The figures of docs/accuracy.md. It takes hours, and needs DATA.
quality: install
	$(BIN)/python -m benchmarks.augment
	$(BIN)/python -m benchmarks.helped --part test
	$(BIN)/python -m benchmarks.classifier intents others unlabelled off_topic intervals --part test
	$(BIN)/python -m benchmarks.tasks several several_with_new_rows pairs --part test
	$(BIN)/python -m benchmarks.scores blimp
	$(BIN)/python -m benchmarks.scores wikitext
	$(BIN)/python -m benchmarks.scores cover
	$(BIN)/python -m benchmarks.scores memory
	$(BIN)/python -m benchmarks.precision
	$(BIN)/python -m benchmarks.stsb
	$(BIN)/python -m benchmarks.cosqa --recipe distilbert
	$(BIN)/python -m benchmarks.cosqa --recipe minilm
	$(BIN)/python -m benchmarks.events ge11
	$(BIN)/python -m benchmarks.events ge11 --model lstm
	$(BIN)/python -m benchmarks.events mlee
	$(BIN)/python -m benchmarks.events mlee --model lstm

.PHONY: scale

# Time and memory from 100,000 to 1,000,000 rows.
scale: install
	$(BIN)/python -m benchmarks.scale
