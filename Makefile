PYTHON ?= python3
VENV ?= .venv
TORCH ?= torch==2.13.0
BIN := $(abspath $(VENV))/bin
# A process for each core, with one thread each; the kernels' tests ask for more.
PYTEST := OMP_NUM_THREADS=1 OMP_WAIT_POLICY=passive $(BIN)/python -m pytest -n auto --maxprocesses 4 --dist loadfile
NATIVE := $(shell find csrc tests/native \( -name '*.h' -o -name '*.cpp' -o -name '*.cu*' \))

# Compiling for every architecture takes minutes, so build for the GPUs that are here, if any.
GPUS := $(shell nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null | grep -Ex '7\.5|([89]|[0-9]{2})\.[0-9]')
export DFNETS_CUDA_ARCHS ?= $(or $(and $(shell command -v nvcc),$(GPUS)),off)

.PHONY: demo test native earlier-pyg lint docs sanitize packages windows build

demo: build
	$(BIN)/python -m dfnets fit --config configs/demo.yaml

test: build $(VENV)/developing
	PATH="$(BIN):$$PATH" $(PYTEST) --ignore tests/native $(PYTEST_FLAGS)

# The code for hardware that need not be here: the CUDA sources on host threads, other instruction
# sets, and the whole product on a simulated second device. Most of the time goes into compiling.
native: build $(VENV)/developing
	$(PYTEST) $(PYTEST_FLAGS) tests/native
	$(PYTEST) $(PYTEST_FLAGS) --simulate-device tests/*/test_on_device.py

# `accelerate` runs PyG's own code, so it is also tested on the release before the current one.
earlier-pyg: build $(VENV)/developing
	$(BIN)/pip install -q --no-deps --upgrade --target build/earlier-pyg "torch_geometric==2.7.0"
	PYTHONPATH=build/earlier-pyg $(PYTEST) -q --dist load tests/pyg

lint: $(VENV)/developing
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/clang-format --dry-run --Werror $(NATIVE)
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

docs: $(VENV)/developing
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict

# The op's tests on a copy of the CPU module that is built with ASan and UBSan.
sanitize: $(VENV)/developing
	DFNETS_SANITIZE=1 DFNETS_CUDA_ARCHS=off $(BIN)/python setup.py -q build -b build/sanitize --build-lib build/sanitize/lib
	cp -r tests build/sanitize/lib
	cd build/sanitize/lib && ASAN_OPTIONS=detect_leaks=0 \
	  LD_PRELOAD="$$($(CXX) -print-file-name=libasan.so) $$($(CXX) -print-file-name=libstdc++.so)" \
	  $(PYTEST) -q --capture=sys tests/ops tests/graph tests/data/test_interning.py -k "not compiles and not opcheck and not leaks"

packages: $(VENV)/developing
	bash .ci/packages $(BIN)/python

# The Windows wheel, tested in Windows' own Python under wine.
windows: build $(VENV)/developing
	bash .ci/windows $(BIN)/python

build: $(VENV)/installed
	$(BIN)/python setup.py -q build_ext --inplace

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q "$(TORCH)" "setuptools>=77" pybind11 ninja
	$(BIN)/pip install -q --no-build-isolation -e .
	touch $@

$(VENV)/developing: $(VENV)/installed
	$(BIN)/pip install -q --no-build-isolation -e ".[dev]"
	touch $@
