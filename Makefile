VENV ?= .venv
BIN := $(VENV)/bin
# uv finds or downloads the Python in .python-version. If it is missing, it is installed into .uv.
UV := $(or $(shell command -v uv),.uv/bin/uv)
# Two test processes with one thread each are faster than one with two.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

.PHONY: demo check test lint wheel benchmarks gpu-check

demo: $(VENV)/.local
	$(BIN)/topksd-eval run --methods topk,topk-sd,classifier

check: lint
	$(PYTEST) -m "not slow"

test: $(VENV)/.dev
	$(PYTEST)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

wheel: | $(UV)
	$(UV) build

benchmarks: $(VENV)/.benchmarks
	$(BIN)/python -m benchmarks $(ARGS)

# Installs and downloads nothing. Without .venv it uses a GPU image's own Python, 3.12 or later, and names
# each package that is missing there or too old.
gpu-check: PYTHON ?= $(or $(wildcard $(BIN)/python),python3)
gpu-check:
	PYTHONPATH=.:eval:$$PYTHONPATH $(PYTHON) -m benchmarks.gpu $(ARGS)

# Outside the checkout, because pyenv refuses to run any python3 in it if it lacks the one in .python-version.
.uv/bin/uv:
	cd / && python3 -m pip install --quiet --target '$(CURDIR)/.uv' uv

# The seed is pip, with which error messages tell users to add an extra.
$(VENV)/pyvenv.cfg: .python-version | $(UV)
	$(UV) venv --quiet --clear --seed $(VENV)

# Each stamp file is named for the extra that it installs.
# Set UV_TORCH_BACKEND=cpu, or auto, to choose a build of torch.
$(VENV)/.%: pyproject.toml $(VENV)/pyvenv.cfg | $(UV)
	$(UV) pip install --quiet --python $(VENV) --editable '.[$*]'
	touch $@
