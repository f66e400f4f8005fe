# Every target creates the virtual environment and installs only the extras it needs.

PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
EXTRAS ?=
PART := quick
WITH_EXTRAS := $(EXTRAS:%=$(VENV)/.installed-%)

.PHONY: help demo test test-all test-ops test-windows test-arm lint docs bench check-gpu

help:
	@echo 'make demo [TEXT=file]    train a small transformer and print a sample'
	@echo 'make test [ARGS=...]     run a quick sample of the tests; PART=rest runs the others'
	@echo 'make test-all            run all tests; EXTRAS="opencl cuda mpi" first installs those'
	@echo 'make test-ops            run the whole table of ops on every device'
	@echo 'make test-windows        run a sample of the tests under Wine; test-arm does under QEMU'
	@echo 'make lint                run ruff, mypy and import-linter'
	@echo 'make docs                build the manual and the API reference into build/site'
	@echo 'make bench [ARGS=...]    compare with NumPy, PyTorch, JAX and others (try ARGS=--help)'
	@echo 'make check-gpu           run the op tests and the benchmark on each real GPU'

# TEXT goes through the environment, so spaces and quotes in a file name survive.
demo: $(VENV)/.installed
	@$(BIN)/python examples/train_gpt.py $(ARGS) $(if $(TEXT),-- "$$TEXT")

test: $(VENV)/.installed-test $(WITH_EXTRAS)
	$(BIN)/python -m pytest -n auto -rfEs --part=$(PART) $(ARGS)

test-all: $(VENV)/.installed-test $(WITH_EXTRAS)
	$(BIN)/python -m pytest -n auto -rfEs $(ARGS)

test-ops: $(VENV)/.installed-test $(WITH_EXTRAS)
	$(BIN)/python -m pytest -n auto -rfEs --everywhere test/ops test/codegen/test_maths.py $(ARGS)

test-windows test-arm: $(VENV)/.installed
	$(BIN)/python -m extra.platforms $(@:test-%=%) $(ARGS)

lint: $(VENV)/.installed-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/mypy --platform win32 --cache-dir .mypy_cache/win32 tinygrad
	$(BIN)/lint-imports

docs: $(VENV)/.installed-docs
	NO_MKDOCS_2_WARNING=1 $(BIN)/python -m mkdocs build --strict

bench: $(VENV)/.installed-bench $(WITH_EXTRAS)
	@$(BIN)/python -m extra.bench $(ARGS)

check-gpu: $(VENV)/.installed-test $(WITH_EXTRAS)
	@$(BIN)/python -m extra.check_gpu $(ARGS)

# pip is the last thing venv writes, so a half-made environment is made again.
$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo 'Python 3.11 or newer is needed. Name one: make PYTHON=python3.11' >&2; exit 1; }
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

$(VENV)/.installed-%: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	@touch $@ $(VENV)/.installed
