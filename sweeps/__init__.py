"""What to measure: specs, their expansion to points, and the bundled sweeps."""

from .parsing.load import bundled
from .spec import Sweep

__all__ = ["Sweep", "bundled"]
