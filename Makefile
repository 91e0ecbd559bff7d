PYTHON ?= python3
DIR = my-course
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --disable-pip-version-check --constraint constraints.txt
TEST := OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 2 --dist loadfile

.PHONY: app course setup test test-all test-lessons lint lessons site gpu

app: .venv/app-installed  ## ARGS="--port 9000" passes options on
	$(BIN)/pkm-explore $(ARGS)

course: .venv/app-installed  ## DIR=somewhere puts your copy there
	$(BIN)/pkm-explore course "$(DIR)" $(ARGS)

setup: .venv/dev-installed

test: .venv/dev-installed  ## the quick tests, which need neither a network nor a browser
	$(TEST) -m "not (browser or hub or lessons or slow)" $(ARGS)

test-all: .venv/dev-installed  ## every test, those of the lessons included
	$(TEST) -m "" --durations 20 $(ARGS)

test-lessons: .venv/dev-installed  ## executes the notebooks and checks the site; LESSONS="2 3" picks some
	$(TEST) -m lessons $(ARGS)

lessons: .venv/dev-installed  ## writes the notebooks from their sources; LESSONS="2 3" renews those outputs
	$(BIN)/python -m scripts.lessons

site: .venv/dev-installed  ## writes site/; LESSONS="2 3" picks some
	$(BIN)/python -m scripts.build_site

gpu:  ## TEXT=my-text/ tests and times the library on a GPU, and trains scholar. It installs nothing
	$(firstword $(wildcard $(BIN)/python) $(PYTHON)) -m scripts.gpu $(TEXT) $(ARGS)

lint: .venv/dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

.venv/app-installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or newer is needed: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(INSTALL) $$(grep '^torch==' constraints.txt)
	$(INSTALL) --editable .
	touch $@

.venv/dev-installed: .venv/app-installed
	$(INSTALL) --editable '.[dev]'
	touch $@
