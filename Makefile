PYTHON ?= python3
# JAX's CUDA 13 build needs a driver from 580 on, and compute capability 7.5.
CUDA ?= $(shell nvidia-smi --query-gpu=driver_version,compute_cap --format=csv,noheader 2>/dev/null \
	| awk -F, '$$1 + 0 < 580 || $$2 + 0 < 7.5 { old = 1 } END { print old ? "cuda12" : "cuda13" }')
BIN := .venv/bin
PIP = $(BIN)/pip

# Compiling is most of the tests' time, and XLA's older emitter, unoptimized, needs a third of it.
# Only jaxlib 0.10 has that emitter: later ones abort on the flag.
QUICK_XLA = $(if $(filter 0.10.%,$(JAXLIB)),--xla_cpu_use_fusion_emitters=false \
	--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true \
	--xla_cpu_parallel_codegen_split_count=1)
JAXLIB = $(shell $(BIN)/python -c 'import jaxlib; print(jaxlib.__version__)')

.PHONY: demo install-dev test test-quick test-all lint docs manual check-wheel gpu
.PHONY: benchmark benchmark-chaos benchmark-orbits benchmark-fit benchmark-swing-up benchmark-equations

demo: .venv/.installed
	$(BIN)/jaxpend demo

install-dev: .venv/.installed-dev

test: .venv/.installed-dev
	OPENBLAS_NUM_THREADS=1 XLA_FLAGS="$(QUICK_XLA)" $(BIN)/pytest -n 2 --dist worksteal $(TESTS)

test-quick:
	$(MAKE) test TESTS="-m 'not slow'"

test-all:
	$(MAKE) test TESTS="--exhaustive $(TESTS)"

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright
	$(BIN)/lint-imports

docs: .venv/.installed-docs
	PYTHONPATH=. $(BIN)/zensical build --strict --clean

manual: .venv/.installed-dev
	$(BIN)/python -m manual $(PAGES)

check-wheel:
	PYTHON=$(PYTHON) .ci/check-wheel

benchmark: .venv/.installed-jax-peers
	$(BIN)/python -m experiments.benchmark

benchmark-chaos: .venv/.installed-dask
	$(BIN)/python -m experiments.benchmark_chaos

benchmark-orbits: .venv/.installed
	$(BIN)/python -m experiments.benchmark_orbits

benchmark-fit: .venv/.installed
	$(BIN)/python -m experiments.benchmark_fit

benchmark-swing-up: .venv/.installed-peers
	$(BIN)/python -m experiments.benchmark_swing_up

benchmark-equations: .venv/.installed
	$(BIN)/python -m experiments.benchmark_equations

# A machine that has the packages needs no set-up, and so no network.
gpu:
	@if $(PYTHON) -c 'import jax_plugins, cuda.bindings, diffrax, llvmlite' 2>/dev/null; \
	then $(PYTHON) experiments/gpu.py; \
	else $(MAKE) .venv/.installed-$(CUDA) && $(BIN)/python experiments/gpu.py; fi

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("jaxpend needs Python 3.11 or later. Name one with make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/pip
	$(PIP) install --quiet $(PIP_FLAGS) --editable .
	@touch $@

.venv/.installed-%: pyproject.toml | $(BIN)/pip
	$(PIP) install --quiet $(PIP_FLAGS) --editable '.[$*]'
	@touch $@ .venv/.installed $(if $(filter dev,$*),$(addprefix .venv/.installed-,dask docs peers))
