PYTHON ?= python3
VERSIONS_DIRECTORY ?= .venv-versions
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt $(INSTALL_OPTIONS)

# The tests start hundreds of processes, and each would compile the modules that it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo test pytest test-fast test-versions test-lowest test-newest lint types layout

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	test -d .venv || $(PYTHON) -m venv .venv
	$(INSTALL) --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/foldloom demo

test: lint types pytest

# Three workers keep two cores busy, because many tests wait for a server or a schedule.
# tests/conftest.py sets the order of the files. `layout` must not copy bytecode being written.
pytest: layout
	$(BIN)/pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder --durations 20

test-fast: install
	$(BIN)/pytest --numprocesses 2 --dist loadfile -m "not integration"

# Not part of .ci/run: it downloads several GB. docs/extending.md describes it.
test-versions: test-lowest test-newest

test-lowest test-newest: test-%:
	$(PYTHON) scripts/check_versions.py $* --directory '$(VERSIONS_DIRECTORY)'

lint: layout
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	cd build/layout && ../../$(BIN)/lint-imports --no-cache ../../pyproject.toml

types: layout
	cd build/layout && ../../$(BIN)/mypy --config-file ../../pyproject.toml --cache-dir ../../.mypy_cache -p foldloom

# flows/ and tasks/ install inside foldloom, so mypy and import-linter read a copy laid out that way.
layout: install
	rm -rf build/layout && mkdir -p build/layout
	cp -Rp src/foldloom build/layout && cp -Rp tasks flows build/layout/foldloom
