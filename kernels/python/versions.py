"""The oldest torch and Triton that a user's Python may run on."""

import re
import sys
from inspect import getattr_static

from ..errors import Unavailable

# torch 2.9 can keep a captured graph for inspection, and comes with Triton 3.5.
OLDEST = {"torch": (2, 9), "triton": (3, 5)}


def require_recent() -> None:
    """Refuses an imported torch or Triton that is too old, which would else fail deep inside a point."""
    for name, oldest in OLDEST.items():
        found = str(getattr_static(sys.modules.get(name), "__version__", ""))
        if found and tuple(map(int, re.findall(r"\d+", found)[:2])) < oldest:
            needed = ".".join(map(str, oldest))
            raise Unavailable(f'{name} {found} is too old for tcsweep; run: pip install "{name}>={needed}"')
