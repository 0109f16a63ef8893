VENV ?= .venv
PYTHON ?= python3

.PHONY: demo test lint

demo: $(VENV)/.installed
	$(VENV)/bin/spillover demo

test: $(VENV)/.installed-dev
	$(VENV)/bin/pytest

lint: $(VENV)/.installed-dev
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy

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
