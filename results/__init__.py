"""The rows and the answers that they give. Nothing here needs Ray, CUDA or a GPU."""

from .store import load

__all__ = ["load"]
