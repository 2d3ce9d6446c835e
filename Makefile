PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: demo test lint e2e bench live docs

demo: $(READY)
	$(BIN)/paperclip-kiro demo

test: lint
	$(BIN)/pytest -n 4

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

live: $(READY)
	$(BIN)/pytest -m live tests/test_live.py

docs: $(READY)
	$(BIN)/python -m tests.generated_docs

$(READY): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[dev]'
	touch $@
