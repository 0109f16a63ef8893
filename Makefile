VENV ?= .venv
FLOORS ?= build/floors
MLSERVER ?= build/mlserver
PYTHON ?= python3
IMAGES ?= cifar10

.PHONY: demo test test-floors test-gpu lint docs

demo: $(VENV)/.installed
	$(VENV)/bin/spillover demo

# Threads that spin while they wait would take the other worker's core.
test: $(VENV)/.installed-dev
	OMP_WAIT_POLICY=PASSIVE $(VENV)/bin/pytest -n 2

# The tests, with the lowest version of each dependency that pyproject.toml allows.
test-floors: $(FLOORS)/.installed
	OMP_WAIT_POLICY=PASSIVE $(FLOORS)/bin/pytest -n 2

# What needs a GPU: its tests, and then its benchmark on IMAGES, which is anything that --data takes.
test-gpu: $(VENV)/.installed-dev
	$(VENV)/bin/pytest -n 6 tests/models/test_gpu.py tests/models/test_fusing.py \
		tests/sources/encoders/test_zero_shot.py tests/sources/language/test_local.py
	$(VENV)/bin/python benchmarks/craft.py $(IMAGES) headline networks attacks

docs: $(VENV)/.installed-dev
	$(VENV)/bin/zensical build --strict

lint: $(VENV)/.installed-dev
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

$(VENV)/bin/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(VENV)/bin/pip
	$(VENV)/bin/pip install -e .
	touch $@

# torchattacks pins an old `requests`, which it does not need.
$(VENV)/.installed-dev: pyproject.toml | $(VENV)/bin/pip
	$(VENV)/bin/pip install -e ".[dev]"
	$(VENV)/bin/pip install --no-deps torchattacks
	touch $@ $(VENV)/.installed

# It pins packages that Spillover uses too, so it has an environment of its own.
$(MLSERVER)/bin/mlserver:
	$(PYTHON) -m venv --clear $(MLSERVER)
	$(MLSERVER)/bin/pip install --quiet --no-compile mlserver

# The tests' own tools have no floors, so they come second and may move nothing.
$(FLOORS)/.installed: pyproject.toml
	$(PYTHON) -m venv --clear $(FLOORS)
	$(FLOORS)/bin/pip install uv
	$(FLOORS)/bin/uv pip install -p $(FLOORS) --resolution lowest-direct -e ".[dask,hf,lpips,onnx,skops]"
	$(FLOORS)/bin/uv pip freeze -p $(FLOORS) --exclude-editable > $(FLOORS)/lowest.txt
	$(FLOORS)/bin/uv pip install -p $(FLOORS) -c $(FLOORS)/lowest.txt -e ".[test]"
	$(FLOORS)/bin/uv pip install -p $(FLOORS) --no-deps torchattacks
	touch $@
