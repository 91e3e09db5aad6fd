"""What runs: instruction and GPU tables, CUDA sources, compiler, audit and model. No GPU is needed."""

from . import former_paths  # noqa: F401 (it installs itself)
