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

test: $(VENV)/.installed-dev
	$(PYTEST) -m 'not slow'

# The default model's real weights, training to convergence, and jobs of several processes.
test-slow: $(VENV)/.installed-dev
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
	$(TOOLS)/uv pip compile --quiet pyproject.toml --extra dev --universal --python-version 3.11 \
		--no-annotate --custom-compile-command 'make lock' --output-file $(LOCK) $(if $(UPGRADE),--upgrade)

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

$(VENV)/.installed-dev: $(SOURCES) | $(BIN)/python
	PIP_COMPILE=0 $(INSTALL) --editable '.[dev]'
	@touch $@ $(VENV)/.installed
