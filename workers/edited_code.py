"""Whether this process's code, and a user's files, are still what they were."""

import sys
import time
from contextlib import suppress
from inspect import getattr_static
from pathlib import Path

from ..kernels.errors import Failed
from ..kernels.toolchain.compiler import KERNELS_DIR
from ..kernels.user_kernel import Code
from ..sweeps.kernel.user_files import MAX_MIB
from ..sweeps.parsing.load import read_text

_LOADED_AT = time.time()


def has_edited_code() -> bool:
    """Whether an imported module, or one of our kernels or tables, has changed on disk."""
    # A plain `getattr` would load the modules that are imported lazily.
    modules = (getattr_static(module, "__file__", None) for module in list(sys.modules.values()))
    ours = (path for path in KERNELS_DIR.rglob("*") if path.suffix in (".cu", ".cuh", ".yaml"))
    files = (file for file in (*modules, *ours) if isinstance(file, str | Path))
    return any(_changed_at(Path(file)) > _LOADED_AT for file in files)


def require_unchanged(code: Code) -> None:
    """Refuses an edited file in the working folder, which code without `__file__` would open."""
    if any("__file__" in text for text in (code.text, *code.files.values())):
        return
    for path in map(Path, code.files):
        is_data = path.suffix != ".py" and path.is_file()
        if is_data and read_text(path, MAX_MIB) != code.files[path.as_posix()]:
            raise Failed(f"{path} has changed since the run began; put it back, or start a new run")


def _changed_at(path: Path) -> float:
    """The change time, since an installer or a copy may set the modification time back."""
    with suppress(OSError):  # some modules name a file that does not exist
        return path.stat().st_ctime
    return 0.0
