PYTHON ?= python3
BIN := .venv/bin
LOOPBACK := $(BIN)/python -m lab.loopback
# Tests and the lab start `python3`, `commval` and `mpirun` by name.
export PATH := $(CURDIR)/$(BIN):$(PATH)
# pip compiles nothing below, so without this each rank would compile torch again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: help setup demo lab lint mpi-operator test test-cluster test-local test-fast \
	test-exhaustive test-systems test-gpu test-rack generate bench bench-fleet bench-rollout bench-gpu \
	bench-rack images-check

help: ## List the targets
	@awk -F':.*## ' '/^[a-z-]+:.*## /{printf "  %-16s %s\n", $$1, $$2}' Makefile

.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "commval needs Python 3.11 or later; set PYTHON=...")'
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt --editable '.[dev]'
	touch $@

setup: .venv/installed ## Create .venv and fetch the lab's tools
	@$(BIN)/python -m lab tools

demo: setup ## Fail, quarantine, retest and release a pretend tray on a local cluster
	@exec $(LOOPBACK) $(BIN)/python -m lab demo

lab: setup ## Keep the local cluster up, and print its KUBECONFIG
	@exec $(BIN)/python -m lab up

lint: .venv/installed ## ruff, mypy and the import layers
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

mpi-operator:
	@$(PYTHON) -m lab mpi-operator

# Tests in a cluster mostly wait, so the others run beside them.
test: ## Everything that CI runs
	@$(MAKE) --no-print-directory --jobs=2 mpi-operator test-cluster test-local

test-cluster: setup lint mpi-operator
	$(LOOPBACK) $(BIN)/pytest -q -m 'lab and not (gpu or rack or systems or exhaustive)'

test-local: setup lint
	$(LOOPBACK) $(BIN)/pytest -q -m 'not (lab or gpu or rack or systems or exhaustive)'

test-fast: .venv/installed ## The tests that start no ranks and no cluster
	$(BIN)/pytest -q -m 'not (gpu or rack or systems or exhaustive or mpi or lab or slow)'

test-exhaustive: setup mpi-operator ## The long repeats that `test` leaves out
	$(LOOPBACK) $(BIN)/pytest -m 'exhaustive and not gpu'

test-systems: setup mpi-operator ## Real kubelets, Kueue and Slurm; needs root on Debian 12
	$(BIN)/python -m lab.systems prepare
	$(BIN)/python -m lab.systems run $(BIN)/pytest -q -m systems tests/systems $(ARGS)

test-gpu: setup ## What this machine's GPUs allow
	$(BIN)/pytest -m gpu tests/gpu

test-rack: setup ## One GPU as the trays of a rack; needs root
	$(LOOPBACK) $(BIN)/pytest -m rack tests/rack $(ARGS)

generate: .venv/installed ## Rewrite the generated files
	$(BIN)/python -m scripts.crds
	$(BIN)/python -m scripts.reference
	$(BIN)/python -m monitoring

bench-fleet: setup ## The operator against 30 and 300 racks, with worker pods
	$(BIN)/python -m benchmarks.fleet $(ARGS)

bench-rollout: setup ## A gate through two driver rollouts over four full racks
	$(BIN)/python -m benchmarks.rollout $(ARGS)

bench: setup ## The benchmarks that need no GPU and no cluster
	$(BIN)/python -m benchmarks.cli_startup
	$(BIN)/python -m benchmarks.localisation
	$(BIN)/python -m benchmarks.network
	$(BIN)/python -m benchmarks.diff_noise
	$(BIN)/python -m benchmarks.importers
	$(BIN)/python -m benchmarks.diagnose
	$(LOOPBACK) $(BIN)/python -m benchmarks.quick_overhead

bench-gpu: setup ## The kernels on this machine's GPU; ARGS=--help shows how to add peers
	$(BIN)/python -m benchmarks.gpu $(ARGS)

bench-rack: setup ## The start-up of `quick` on the one-GPU rack; needs root
	$(LOOPBACK) $(BIN)/python -m benchmarks.quick_on_rack $(ARGS)

images-check: setup ## Build the images and validate through them; needs root and buildah
	$(BIN)/python -m image.check $(ARGS)
