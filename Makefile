PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
BENCHMARKS ?= crop pretrain finetune rank rounds evaluate ingest
export PATH := $(CURDIR)/.servers/bin:$(PATH)

.PHONY: help demo smoke test lint bench segmenter images

help:  ## List the targets
	@sed -n 's/^\([a-z]*\):.*## /\1\t/p' Makefile | expand -t 12

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

.servers/bin/minio:
	if command -v micromamba; then micromamba create --yes --quiet --prefix $(CURDIR)/.servers -c conda-forge minio-server; fi

demo: $(VENV)/installed  ## Run every component on drawn embryos, and print the report's path
	$(BIN)/embryoflow demo

smoke: demo  ## The same

test: $(VENV)/installed .servers/bin/minio  ## Run the tests
	$(BIN)/pytest

lint: $(VENV)/installed  ## Check style, types and the import rules
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(VENV)/installed  ## Run the benchmarks, or those in BENCHMARKS
	for name in $(BENCHMARKS); do echo "== $$name"; $(BIN)/python benchmarks/$$name.py || exit; done

segmenter: $(VENV)/installed  ## Train the shipped segmenter again, from drawings
	$(BIN)/python -m embryoflow.components.segment.rebuild

images:  ## Build the two container images
	for target in light torch; do docker build -f docker/Dockerfile --target $$target -t embryoflow:$$target . || exit; done
