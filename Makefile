PYTHON ?= python3
CUDA ?= cuda13
SPEC ?= quickstart
BIN := .venv/bin
INSTALLED := .venv/installed-$(CUDA)

.PHONY: install run test lint

install: $(INSTALLED)

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[$(CUDA),test,lint]"
	touch $@

run: install
	@if $(BIN)/python -c "import ctypes; ctypes.CDLL('libcuda.so.1')" 2>/dev/null; then \
		$(BIN)/tcsweep run $(SPEC); \
	else \
		echo "No NVIDIA driver here: predicting for four GPU models instead of measuring." >&2; \
		$(BIN)/tcsweep run $(SPEC) --predict t4,a100,rtx4090,h100; \
	fi

test: install
	$(BIN)/pytest

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright
