PYTHON ?= python3
VENV ?= .venv

.PHONY: demo test lint

demo: $(VENV)/.installed
	$(VENV)/bin/ssl-cotrain train --config.train.budget=0.15

test: $(VENV)/.installed
	$(VENV)/bin/pytest -n 2 --dist worksteal

lint: $(VENV)/.installed
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install --quiet --editable '.[dev]'
	touch $@
