PYTHON ?= python3
BIN := .venv/bin
# uv provides the interpreter that .python-version names. Without one on PATH, it is installed into .uv.
UV ?= $(shell command -v uv || echo .uv/bin/uv)

# uv compiles no bytecode. Without Python's cache, each process that a test starts would compile TensorFlow again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lock

demo: .venv/installed
	$(BIN)/python -m xview_tf.train --flagfile=flags/demo.cfg
	@echo "Viewer: $(BIN)/python -m xview_tf.serve --model=runs/demo --orthophotos=saved_models/town/orthophoto.tif"

test: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/python -m pytest -q --numprocesses=2 --dist=loadfile --no-loadscope-reorder

lock: | $(UV)
	$(UV) pip compile --quiet --universal --upgrade --extra=test --no-annotate --custom-compile-command="make lock" \
		--output-file=requirements.lock pyproject.toml

.venv/installed: .python-version pyproject.toml setup.cfg requirements.lock | $(UV)
	$(UV) venv --quiet --clear --seed .venv
	$(UV) pip install --quiet --python=.venv --constraints=requirements.lock --editable ".[test]"
	touch $@

.uv/bin/uv:
	$(PYTHON) -m venv .uv
	.uv/bin/python -m pip install --quiet uv
