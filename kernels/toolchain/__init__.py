"""From CUDA source to audited machine code. None of it needs a GPU."""
