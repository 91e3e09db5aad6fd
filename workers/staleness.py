"""Whether this process's code is still what a new process would load."""

import sys
import time
from contextlib import suppress
from inspect import getattr_static
from pathlib import Path

from ..kernels.toolchain.compiler import KERNELS_DIR

_LOADED_AT = time.time()


def has_edited_code() -> bool:
    """Whether an imported module, or one of our kernels or tables, has changed on disk."""
    # A plain `getattr` would load the modules that are imported lazily.
    modules = (getattr_static(module, "__file__", None) for module in list(sys.modules.values()))
    ours = (path for path in KERNELS_DIR.rglob("*") if path.suffix in (".cu", ".cuh", ".yaml"))
    files = (file for file in (*modules, *ours) if isinstance(file, str | Path))
    return any(_changed_at(Path(file)) > _LOADED_AT for file in files)


def _changed_at(path: Path) -> float:
    """The change time, since an installer or a copy may set the modification time back."""
    with suppress(OSError):  # some modules name a file that does not exist
        return path.stat().st_ctime
    return 0.0
