PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
DEMO := build/demo
KERNEL := runtime/xf_runtime/_backends/native/kernel.so
INTEGRATION := build/integration
LOWEST := build/lowest
PIP_INSTALL := pip install --quiet --no-compile --constraint constraints.txt
PYTEST := pytest -n 2 --dist loadfile --no-loadscope-reorder --ignore tests/integration --ignore tests/stores
PYTEST_STORES := pytest -n 2 tests/stores
AZURITE := build/azurite/start
CPP := $(wildcard runtime/kernel/*.h runtime/kernel/*/*.h runtime/kernel/*.cpp tests/kernel/*.cpp)
TIDY_FLAGS := -std=c++17 -Iruntime/kernel -DXF_VARIANT=xf_plain -DXF_LANES=8 -DXF_GROUP=3

# Compiling the few modules that are used, as they are imported, is quicker than compiling them all.
export PYTHONDONTWRITEBYTECODE :=

# Zig then compiles the kernel once, for the installation and for the test that builds a wheel.
export ZIG_GLOBAL_CACHE_DIR := $(CURDIR)/build/zig
export ZIG_LOCAL_CACHE_DIR := $(CURDIR)/build/zig

# The tests then compile the fused kernel again only after it, or Triton, has changed.
export TRITON_CACHE_DIR := $(CURDIR)/build/triton

.PHONY: test test-stores servers test-integration test-lowest check-python check-cpp demo gpu-check example bench-setup

test: $(VENV)/dev.stamp $(KERNEL)
	$(MAKE) --jobs 2 --no-print-directory check-python check-cpp
	$(BIN)/$(PYTEST)

test-stores: $(VENV)/stores.stamp $(KERNEL) servers
	$(BIN)/$(PYTEST_STORES)

servers: $(AZURITE)
	.ci/packages pg_ctlcluster=postgresql

$(AZURITE): .ci/azurite
	.ci/azurite $(@D)

test-integration: $(INTEGRATION)/stamp
	.ci/packages java=default-jre-headless cc=gcc
	$(INTEGRATION)/bin/pytest tests/integration

# Only the server is wanted of pytriton, and onnxruntime-gpu would overwrite the other build.
$(INTEGRATION)/stamp: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(INTEGRATION)
	$(INTEGRATION)/bin/$(PIP_INSTALL) --editable '.[integration,cpu]'
	$(INTEGRATION)/bin/$(PIP_INSTALL) --no-deps --upgrade --target $(INTEGRATION)/apart nvidia-pytriton onnxruntime-gpu
	@touch $@

test-lowest: servers
	$(PYTHON) -m venv $(LOWEST)
	$(PYTHON) tests/lowest.py > $(LOWEST)/constraints.txt
	$(LOWEST)/bin/$(PIP_INSTALL) --constraint $(LOWEST)/constraints.txt --editable '.[$(EXTRAS_dev),dev-stores]'
	$(LOWEST)/bin/$(PYTEST)
	$(LOWEST)/bin/$(PYTEST_STORES)

check-python:
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

check-cpp:
	$(BIN)/clang-format --dry-run --Werror $(CPP)
	$(BIN)/clang-tidy --quiet $(filter %.cpp,$(CPP)) -- $(TIDY_FLAGS)

demo: $(VENV)/demo.stamp
	$(BIN)/python models/make_tables.py $(DEMO)
	$(BIN)/xf-train $(DEMO)/train.csv --target diagnosis --out $(DEMO)/model --preset fast --overwrite
	$(BIN)/xf-export $(DEMO)/model --precision fp16
	$(BIN)/xf-score $(DEMO)/model $(DEMO)/new.csv --out $(DEMO)/scores.csv --keep id --evaluate
	@head -n 4 $(DEMO)/scores.csv

# Installs nothing: it runs the source tree with the Python that is already there.
gpu-check: export PYTHONPATH := $(CURDIR)/runtime:$(CURDIR)/export:$(CURDIR)/trainer:$(PYTHONPATH)
gpu-check:
	$(PYTHON) -m pytest -q -m gpu tests/test_on_gpu.py; tests=$$?; \
	$(PYTHON) -m benchmarks.gpu && exit $$tests

example: $(VENV)/demo.stamp
	$(BIN)/python models/make_tables.py $(DEMO)
	$(BIN)/xf-train $(DEMO)/train.csv --target diagnosis --out models/example --preset fast --overwrite

bench-setup: $(VENV)/bench.stamp

EXTRAS_demo := train,cpu
EXTRAS_dev := dev,cpu,trt-rtx
EXTRAS_stores := dev-stores,cpu
EXTRAS_bench := train,cpu,bench

$(VENV)/%.stamp: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/$(PIP_INSTALL) --editable '.[$(EXTRAS_$*)]'
	@touch $@

# Installing builds it. This builds it again after a change.
$(KERNEL): $(wildcard runtime/kernel/*.* runtime/kernel/*/*.h) | $(VENV)/dev.stamp
	$(BIN)/python runtime/kernel/build.py

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)
