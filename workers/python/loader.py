"""Imports a user's Python file among the modules that came with it, and words its exceptions."""

import gc
import importlib.util
import inspect
import re
import sys
import tempfile
import traceback
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from ...kernels.errors import Failed
from ...kernels.toolchain.compiler import digest
from ...kernels.user_kernel import Code
from ...sweeps.parsing.load import read_text

FOLDER_PREFIX = "tcsweep-user-"
_PACKAGE_PREFIX = "tcsweep_user_"
_brought: dict[str, Mapping[str, str]] = {}  # for each top-level name, the modules that it last came with
_entered: set[str] = set()  # the functions that were loaded to be timed


@cache
def _temporary() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix=FOLDER_PREFIX)


def folder() -> Path:
    return Path(_temporary().name)


def load(code: Code) -> ModuleType:
    """Imports it once for each content, from real files, since Triton reads a kernel's source."""
    path, text, modules = code.path, code.text, code.files
    package = f"{_PACKAGE_PREFIX}{digest(repr((text, modules)))}"
    root = folder() / package
    _put_first(root, modules)
    if package in sys.modules:
        return sys.modules[package]
    for name, content in {**modules, path: text}.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(content, encoding="utf-8")
    importlib.invalidate_caches()
    # As a package, so that `from . import` finds the siblings too.
    spec = importlib.util.spec_from_file_location(
        package, root / path, submodule_search_locations=[str(root)]
    )
    assert spec and spec.loader
    sys.modules[package] = module = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[package]
        raise
    return module


def _put_first(root: Path, modules: Mapping[str, str]) -> None:
    """Puts the folder first on the path, and drops other files' modules of the same names."""
    sys.path[:] = [str(root), *(one for one in sys.path if one != str(root))]
    for top in {Path(name).parts[0].removesuffix(".py") for name in modules if name.endswith(".py")}:
        if _brought.setdefault(top, modules) != modules:
            _brought[top] = modules
            for name in [name for name in sys.modules if name.partition(".")[0] == top]:
                del sys.modules[name]


def forget() -> bool:
    """Drops users' modules. Returns False if their code may have left more behind.

    A timed function may set anything in the libraries that it uses, and torch has many such settings.
    """
    for name in list(filter(_is_users, sys.modules)):
        del sys.modules[name]
    sys.path[:] = [one for one in sys.path if FOLDER_PREFIX not in one]
    _brought.clear()
    return not (_entered or "torch" in sys.modules)


def entry(code: Code) -> Callable[..., Any]:
    """The function to time, which is passed those of the given names that it takes."""
    _entered.add(code.entry)
    _require_unchanged(code)
    function = getattr(load(code), code.entry)
    taken = inspect.signature(function).parameters
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in taken.values()):
        return function
    return lambda **given: function(**{name: given[name] for name in taken if name in given})


def _require_unchanged(code: Code) -> None:
    """Refuses an edited file in the working folder, which code without `__file__` would open."""
    if any("__file__" in text for text in (code.text, *code.files.values())):
        return
    for path in map(Path, code.files):
        if path.suffix != ".py" and path.is_file() and read_text(path) != code.files[path.as_posix()]:
            raise Failed(f"{path} has changed since the run began; put it back, or start a new run")


def bytes_held_on_gpu() -> int:
    """The size of the GPU arrays that users' modules reach, other than through a library's globals."""
    own = [module for name, module in list(sys.modules.items()) if _is_users(name)]
    waiting: list[Any] = [value for module in own for value in vars(module).values()]
    seen, total = (
        {id(vars(module)) for module in list(sys.modules.values()) if isinstance(module, ModuleType)},
        0,
    )
    while waiting:
        thing = waiting.pop()
        kind = type(thing)
        is_foreign = issubclass(kind, type) and not _is_users(str(thing.__module__))
        is_foreign |= str(kind.__module__).startswith("triton.")  # which holds only its compiled kernels
        if id(thing) in seen or is_foreign or issubclass(kind, ModuleType):
            continue
        seen.add(id(thing))
        if hasattr(kind, "__cuda_array_interface__") and getattr(thing, "is_cuda", True):
            total += thing.nbytes
        waiting += gc.get_referents(thing)
    return total


def _is_users(module: str) -> bool:
    top = module.partition(".")[0]
    return top in _brought or top.startswith(_PACKAGE_PREFIX)


def described(error: BaseException) -> str:
    """The error, then its traceback from the user's first frame on, under the user's names for the files."""
    step = error.__traceback__
    while step and FOLDER_PREFIX not in step.tb_frame.f_code.co_filename:
        step = step.tb_next
    text = f"{type(error).__name__}: {error}"
    if step:
        text += "\n" + "".join(traceback.format_exception(type(error), error, step))
    return re.sub(rf"{re.escape(str(folder()))}/\w+/", "", text).rstrip()
