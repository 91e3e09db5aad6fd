PYTHON ?= python3
CUDA ?= cuda13
SPEC ?= quickstart
WORKERS ?= 2
BIN := .venv/bin
NVCC_cuda13 := ,nvcc
# The release with which the data set was measured, and for which the tests' machine code is frozen.
TOOLKIT_cuda13 := "cuda-toolkit==13.0.*"
INSTALLED := .venv/installed-$(CUDA)
FLOOR_TESTS := tests/orchestrator/test_command_line.py tests/sweeps/test_spec_reading.py \
	tests/results/test_best.py tests/results/test_store_reading.py tests/results/test_report.py
OLDEST_RAY := $(shell sed -n 's/.*"ray>=\([0-9.]*\).*/\1/p' pyproject.toml)
TORCH_TESTS := tests/workers/test_dry_run.py tests/workers/test_global_state.py tests/kernels/test_model_layers.py
RAY_TESTS := $(addprefix tests/orchestrator/test_,cluster.py embedded.py hosts.py idle_actors.py ray_contact.py)
# These tests mostly wait, and each file has its own clusters.
BY_FILE := --numprocesses $(WORKERS) --dist loadfile
# The two extras cannot share an environment.
OTHER_CUDA := $(filter-out $(INSTALLED),$(wildcard .venv/installed-*))

.PHONY: install run test test-floors test-hosts test-installs test-old-ray test-recipes test-sm70 test-triton lint

install: $(INSTALLED)

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv $(if $(OTHER_CUDA),--clear) .venv
	$(BIN)/python -m pip install --quiet --editable ".[$(CUDA)$(NVCC_$(CUDA)),test,lint]" $(TOOLKIT_$(CUDA))
	touch $@

run: install
	@if $(BIN)/python -c "import ctypes; ctypes.CDLL('libcuda.so.1')" 2>/dev/null; then \
		$(BIN)/tcsweep run $(SPEC); \
	else \
		echo "No NVIDIA driver here: predicting for four GPU models instead of measuring." >&2; \
		$(BIN)/tcsweep run $(SPEC) --predict t4,a100,rtx4090,h100; \
	fi

# More workers gain little, since a kernel's build takes all cores and the tests of Ray take turns.
test: install
	$(BIN)/pytest --numprocesses $(WORKERS) --dist loadgroup

# The oldest release that pyproject.toml allows of what a driver needs, and no CUDA extra.
test-floors: install
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv-floors
	$(BIN)/uv pip install --quiet --python .venv-floors --resolution lowest-direct --editable ".[driver]" "pytest>=8"
	.venv-floors/bin/pytest $(FLOOR_TESTS)

# Several Ray nodes. The test on separate hosts needs root, iproute2 and `minio`, or is skipped.
test-hosts: install
	$(BIN)/pytest $(BY_FILE) -m hosts

# The tests of clusters and jobs, on the oldest Ray that pyproject.toml allows. The others use the newest.
test-old-ray: install
	$(BIN)/uv pip install --quiet --python .venv --compile-bytecode --no-deps --target .venv-ray ray==$(OLDEST_RAY)
	PYTHONPATH=$(CURDIR)/.venv-ray $(BIN)/pytest $(BY_FILE) -m "" -k "not kill_9" $(RAY_TESTS)

# Each CUDA extra resolves beside each torch that the README names, and the plain install reads results.
test-installs: install
	$(BIN)/pytest -m installs tests/test_install.py

# The manual's two-node recipe and its Slurm script, run for real. They need root, iproute2 and Slurm.
test-recipes: install
	PYTHONPATH=$(CURDIR)/tests $(CURDIR)/$(BIN)/python tests/scenarios/two_nodes.py
	PYTHONPATH=$(CURDIR)/tests $(CURDIR)/$(BIN)/python tests/scenarios/slurm.py

# What uses torch, Triton or transformers without a GPU. The libraries stay out of the other tests' way.
test-triton: install
	$(BIN)/python -m pip install --quiet --no-compile --upgrade --target .venv-triton torch==2.13.0 triton transformers
	PYTHONPATH=$(CURDIR)/.venv-triton $(BIN)/pytest $(TORCH_TESTS) \
		"tests/test_manual.py::test_a_page_runs_and_prints_what_it_shows[docs/tune-with-triton.md]"

# CUDA 13 dropped Volta, so its kernels are audited under the cuda12 extra, with a CUDA 12 nvdisasm on PATH.
test-sm70:
	nvdisasm --version | grep -q "release 12"
	$(PYTHON) -m venv .venv-cuda12
	.venv-cuda12/bin/python -m pip install --quiet --no-compile --editable ".[cuda12,test]"
	.venv-cuda12/bin/pytest tests/kernels/test_table_audit.py -k sm_70

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright
