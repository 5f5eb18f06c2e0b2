PYTHON ?= python3
SEED ?= 1
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt

# The tests start many processes, and each would compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-all lint docs chaos bench items-bench archive-bench platform constraints

demo: .venv/core
	$(BIN)/fanline push demo

test: SELECTION := -m "not slow"
test test-all: .venv/dev
	scripts/emulators ministack dynalite libraries & emulators=$$!; scripts/chromium >/dev/null && scripts/postgres >/dev/null && wait $$emulators
	$(BIN)/pytest -q --numprocesses 4 --dist worksteal $(SELECTION)

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	scripts/biome

docs: .venv/dev
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build

chaos: chaos-embedded chaos-postgres chaos-aws

chaos-%: .venv/dev
	$(BIN)/python -m tests.soak --backend $* --seed $(SEED)

bench: .venv/dev
	$(BIN)/python -m benchmarks

items-bench: .venv/dev
	$(BIN)/python -m benchmarks.items_experiment

archive-bench: .venv/dev
	$(BIN)/python -m benchmarks.aws.archive

# CDK is large and needs Node, so it has an environment of its own and is no part of `make test`.
platform: .venv/dev
	$(PYTHON) -m venv .tools/platform
	.tools/platform/bin/pip install --quiet --disable-pip-version-check aws-cdk-lib==2.275.0 python-hcl2==8.4.0
	PLATFORM_PYTHON=$(CURDIR)/.tools/platform/bin/python $(BIN)/pytest -q tests/examples/test_platform.py

constraints:
	$(BIN)/python -m pip freeze --exclude-editable > constraints.txt

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/core: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable .
	@touch $@

.venv/dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --no-compile --editable '.[dev]'
	@touch $@ .venv/core
