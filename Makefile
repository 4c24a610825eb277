PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
IMAGE ?= embryoflow
VERSION = $(shell $(BIN)/embryoflow version)
BENCHMARKS ?= crop copies pretrain finetune rank evaluate verdicts ingest commands

.PHONY: help demo smoke test kills lint bench segmenter images push cluster-test pins

help:  ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 14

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
	$(BIN)/python -m compileall -q pipelines components shared  # or, under PYTHONDONTWRITEBYTECODE, each step's process does
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --durations 25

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

images: $(VENV)/installed  ## Build the two container images as IMAGE:VERSION-light and -torch; BUILD="--build-arg ..." goes to docker
	docker build -f docker/Dockerfile --target light -t $(IMAGE):$(VERSION)-light --build-arg BASE=python:3.15-slim $(BUILD) .
	docker build -f docker/Dockerfile --target torch -t $(IMAGE):$(VERSION)-torch $(BUILD) .

push: images  ## Build them, and push them to the registry that IMAGE names
	docker push $(IMAGE):$(VERSION)-light
	docker push $(IMAGE):$(VERSION)-torch

cluster-test: $(VENV)/installed  ## Try the Kubeflow cluster of SITE=FILE, before a long study
	EMBRYOFLOW_SITE=$(abspath $(SITE)) $(BIN)/pytest --exitfirst --verbose --capture=no --tb=short tests/cluster_acceptance.py $(ARGS)

pins: $(VENV)/installed  ## Pin the versions that are in the environment now
	(head -1 docker/pins.txt && $(BIN)/pip freeze --exclude-editable) > docker/pins.new && mv docker/pins.new docker/pins.txt
