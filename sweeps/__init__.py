"""What to measure: specs, their expansion to points, and the bundled sweeps."""

from .reading.files import bundled
from .spec import Sweep

__all__ = ["Sweep", "bundled"]
