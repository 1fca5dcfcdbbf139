# Every target sets up what it needs in VENV. PYTHON chooses the interpreter that it is made from.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt
CSRC := src/hotplate/runtime/csrc
C_SOURCES := $(wildcard $(CSRC)/*/*.c)
C_HEADERS := $(wildcard $(CSRC)/*/*.h)
PYTHON_INCLUDE = $(shell $(BIN)/python -c "import sysconfig; print(sysconfig.get_path('include'))")

.PHONY: dev demo test test-full sanitize lint format bench test-gpu bench-gpu clean

dev: $(VENV)/dev.stamp

demo: $(VENV)/base.stamp
	$(BIN)/python examples/demo.py

test: dev
	$(BIN)/python -m pytest -q -n auto $(ARGS)

test-full: dev
	HOTPLATE_FULL_TESTS=1 $(BIN)/python -m pytest -q -n auto --timeout 3600 $(ARGS)

sanitize: dev
	$(BIN)/python tests/runtime/sanitize.py

lint: dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(CC) -std=c11 -Wall -Wextra -Werror -fsyntax-only -D_GNU_SOURCE -DPy_LIMITED_API=0x030B0000 \
		-I $(CSRC) -isystem $(PYTHON_INCLUDE) $(C_SOURCES)

format: dev
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format

bench: $(VENV)/base.stamp
	$(BIN)/python benchmarks/compare.py $(ARGS)

# These two need a card, and say so if there is none.
ON_GPU = target=$$($(BIN)/hotplate devices --platform) && HOTPLATE_TARGET=$$target

test-gpu: dev
	$(ON_GPU) HOTPLATE_FULL_TESTS=1 XLA_PYTHON_CLIENT_PREALLOCATE=false \
		$(BIN)/python -m pytest -q tests/gpu/on_card_*.py $(ARGS)

bench-gpu: dev
	$(ON_GPU) $(BIN)/python benchmarks/gpu.py $(ARGS)

clean:
	rm -rf $(VENV) build dist src/*.egg-info src/hotplate/runtime/*.so

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# Installing in place also builds the C extension, so this runs again when its sources change.
$(VENV)/base.stamp: pyproject.toml constraints.txt setup.py $(C_SOURCES) $(C_HEADERS) | $(BIN)/python
	$(INSTALL) -e .
	touch $@

$(VENV)/dev.stamp: pyproject.toml constraints.txt | $(VENV)/base.stamp
	$(INSTALL) -e '.[dev]'
	touch $@
