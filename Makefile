PYTHON ?= python3
CUDA ?= cuda13
BIN := .venv/bin

.PHONY: demo test lint benchmark benchmark-chaos benchmark-fit benchmark-swing-up benchmark-equations gpu

demo: .venv/.installed
	$(BIN)/jaxpend demo

test: .venv/.installed-dev
	$(BIN)/pytest -n 2 --dist worksteal

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright
	$(BIN)/lint-imports

benchmark: .venv/.installed
	$(BIN)/python -m experiments.benchmark

benchmark-chaos: .venv/.installed-dask
	$(BIN)/python -m experiments.benchmark_chaos

benchmark-fit: .venv/.installed
	$(BIN)/python -m experiments.benchmark_fit

benchmark-swing-up: .venv/.installed-peers
	$(BIN)/python -m experiments.benchmark_swing_up

benchmark-equations: .venv/.installed
	$(BIN)/python -m experiments.benchmark_equations

gpu: .venv/.installed-$(CUDA)
	$(BIN)/python experiments/gpu.py

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("jaxpend needs Python 3.11 or later. Name one with make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	@touch $@

.venv/.installed-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[$*]'
	@touch $@ .venv/.installed
