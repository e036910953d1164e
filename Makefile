PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
OLDEST := .venv/oldest
SERVING := .venv/serving
TESTS ?= tests
IN_PARALLEL := --numprocesses auto --maxprocesses 4 --dist loadfile

.PHONY: demo test test-oldest lint docs figures serving-check install-check

demo: $(INSTALLED)
	$(BIN)/eigensieve demo

test: $(INSTALLED)
	$(BIN)/pytest $(IN_PARALLEL)

test-oldest: $(INSTALLED)
	$(BIN)/pip install --quiet uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(OLDEST)
	$(BIN)/uv pip install --quiet --python $(OLDEST) --resolution lowest-direct --editable .
	$(BIN)/uv pip install --quiet --python $(OLDEST) --editable ".[test]"
	$(OLDEST)/bin/pytest $(IN_PARALLEL) $(TESTS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python benchmarks/referee/tables.py --check

docs: $(INSTALLED)
	$(BIN)/sphinx-build --quiet --fresh-env --fail-on-warning --keep-going --conf-dir docs . site
	@echo "Open site/docs/index.html"

figures: $(INSTALLED)
	$(BIN)/python docs/draw.py

serving-check:
	$(PYTHON) -m venv --clear $(SERVING)
	$(SERVING)/bin/pip install --quiet --requirement requirements-serving.txt
	$(SERVING)/bin/pip install --quiet --no-deps .
	$(SERVING)/bin/python tests/serving/serve.py tests/fixtures/version-2/rows.csv tests/fixtures/*/[cr][le]*.safetensors > /dev/null
	du -sm $(SERVING)

install-check: $(INSTALLED)
	$(BIN)/python benchmarks/install.py

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@
