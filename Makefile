PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
BENCHMARKS ?= crop copies pretrain finetune rank rounds evaluate ingest commands

.PHONY: help demo smoke test kills lint bench segmenter images pins

help:  ## List the targets
	@sed -n 's/^\([a-z]*\):.*## /\1\t/p' Makefile | expand -t 12

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint docker/pins.txt --editable ".[dev]"
	touch $@

.servers/installed: tests/install-servers docker/pins.txt
	tests/install-servers $(PYTHON)
	touch $@

demo: $(VENV)/installed  ## Run every component on drawn embryos, and print the report's path
	$(BIN)/embryoflow demo

smoke: demo  ## The same

test: $(VENV)/installed .servers/installed  ## Run the tests
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2

kills: $(VENV)/installed  ## Kill a run at 20 seeded moments, and compare its predictions each time
	EMBRYOFLOW_KILLS=20 $(BIN)/pytest tests/pipelines/runners/test_faults.py -k killed_at

lint: $(VENV)/installed  ## Check style and types
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(VENV)/installed .servers/installed  ## Run the benchmarks, or those in BENCHMARKS, with ARGS
	for name in $(BENCHMARKS); do echo "== $$name"; PYTHONPATH=$(CURDIR) $(BIN)/python benchmarks/$$name.py $(ARGS) || exit; done

segmenter: $(VENV)/installed  ## Train the shipped segmenter again, from drawings
	$(BIN)/python -m embryoflow.components.segment.rebuild

images:  ## Build the two container images; BUILD="--build-arg ..." goes to docker
	docker build -f docker/Dockerfile --target light -t embryoflow:light --build-arg BASE=python:3.15-slim $(BUILD) .
	docker build -f docker/Dockerfile --target torch -t embryoflow:torch $(BUILD) .

pins: $(VENV)/installed  ## Pin the versions that are in the environment now
	(head -1 docker/pins.txt && $(BIN)/pip freeze --exclude-editable) > docker/pins.new && mv docker/pins.new docker/pins.txt
