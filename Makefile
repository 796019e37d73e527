PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --constraint constraints.txt
UV := $(BIN)/uv --quiet
INSTALL := $(UV) pip install --python .venv --constraint constraints.txt

# The tests start hundreds of processes, each of which would otherwise parse every library anew.
unexport PYTHONDONTWRITEBYTECODE

# Between them, these call every dependency.
LOWEST_TESTS := tests/test_compatibility.py tests/commands tests/portability tests/sources \
	tests/tables tests/models/test_other_libraries.py tests/scale/test_dask.py \
	$(addprefix tests/network/,test_links.py test_metrics.py test_reload.py) \
	tests/page/test_report.py::test_a_spreadsheet_takes_names_as_text

.PHONY: demo test lint lowest stubs api peers

demo: .venv/installed
	$(BIN)/dkde demo

# The workers fill the cores, so threads of the matrix library would only compete with them.
test: .venv/developing
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses=auto --dist=loadfile

lint: .venv/developing
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/mypy --platform win32 --cache-dir .mypy_cache/win32
	$(BIN)/lint-imports --no-cache --no-logo
	proto/generate --check

lowest: .venv/lowest/installed
	.venv/lowest/bin/pytest -p no:cacheprovider $(LOWEST_TESTS)

stubs: .venv/developing
	proto/generate

api: .venv/developing
	$(BIN)/python docs/api.py

peers: .venv/developing
	$(INSTALL) --group peers --compile-bytecode

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(PIP) --editable '.[plot]'
	touch $@

.venv/developing: pyproject.toml constraints.txt | $(BIN)/pip
	$(PIP) uv
	$(INSTALL) --editable . --requirements pyproject.toml --all-extras --group test --group lint \
		--upgrade-package pip pip
	touch $@

# Each dependency at its floor, and an older pandas. The tests' tools may change none of them.
.venv/lowest/installed: .venv/developing
	$(UV) venv --clear --python $(BIN)/python $(@D)
	$(UV) pip compile --python $(@D) --resolution lowest-direct --only-binary :all: \
		--all-extras pyproject.toml --output-file $(@D)/versions.txt
	$(UV) pip install --python $(@D) --requirements $(@D)/versions.txt --editable . --group test \
		'pandas<2.3'
	touch $@
