PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
TOOLS = build/tools/bin
LOCK = requirements.lock
SOURCES = pyproject.toml $(LOCK) CMakeLists.txt $(wildcard src/sonant/*/native/*)
PYTEST = $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadgroup
INSTALL = $(BIN)/python -m pip install --quiet --constraint $(LOCK)

# The test tools are installed uncompiled, which is quicker: Python compiles the few files it uses.
# PIP_COMPILE, unlike the flag, also reaches the environment in which pip builds the kernels.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow lint dist lock check-install

# Train, score and transcribe: on the bundled corpus, or on CORPUS=path.
demo: $(VENV)/.installed
	@$(BIN)/python examples/demo.py $(if $(CORPUS),"$$CORPUS")

# A check of every feature, on tiny models.
test: $(VENV)/.installed-dev
	$(PYTEST) -m 'not slow'

# Real weights, convergence, several processes, sweeps over devices and cases, and the KenLM oracle.
test-slow: $(VENV)/.installed-slow
	$(PYTEST) -m slow

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# An sdist, and a wheel that is built from it.
dist: $(TOOLS)/twine
	$(TOOLS)/uv build --clear --python $(TOOLS)/python -C cmake.define.SONANT_REQUIRE_KERNELS=ON
	$(TOOLS)/twine check --strict dist/*

# Follow pyproject.toml and keep the other pins or, with UPGRADE=1, take the newest of everything.
lock: $(TOOLS)/twine
	$(TOOLS)/uv pip compile --quiet pyproject.toml --extra slow-tests --universal \
		--python-version 3.11 --no-annotate --custom-compile-command 'make lock' \
		--output-file $(LOCK) $(if $(UPGRADE),--upgrade)

# Install outside this folder in each way, and run every command. See docs/install.md.
check-install: dist
	PATH="$(abspath $(TOOLS)):$$PATH" $(PYTHON) benchmarks/installs.py

$(TOOLS)/twine:
	$(PYTHON) -m venv $(dir $(TOOLS))
	$(TOOLS)/python -m pip install --quiet uv twine

$(BIN)/python:
	$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Sonant needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: $(SOURCES) | $(BIN)/python
	$(INSTALL) --editable .
	@touch $@

# The kernels are compiled while pip fetches the dependencies.
$(VENV)/.installed-dev: $(SOURCES) | $(BIN)/python
	@$(MAKE) --no-print-directory --jobs 2 $(VENV)/.built $(VENV)/.requirements-dev
	@touch $@ $(VENV)/.installed

$(VENV)/.built: $(SOURCES)
	PIP_COMPILE=0 $(INSTALL) --no-deps --editable .
	@touch $@

$(VENV)/.requirements-dev: pyproject.toml $(LOCK)
	$(BIN)/python .ci/requirements.py dev > $@.txt
	PIP_COMPILE=0 $(INSTALL) --requirement $@.txt
	@touch $@

$(VENV)/.installed-slow: $(VENV)/.installed-dev
	$(BIN)/python .ci/requirements.py slow-tests > $@.txt
	PIP_COMPILE=0 $(INSTALL) --requirement $@.txt
	@touch $@
