"""Imports a user's Python file among the modules that came with it, and words its exceptions."""

import gc
import importlib
import inspect
import re
import sys
import tempfile
import traceback
from collections.abc import Collection, Mapping
from functools import cache
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

from ..errors import Failed, Unavailable
from ..toolchain.compiler import digest
from ..toolchain.user_compilation import write_files
from ..user_kernel import Code

FOLDER_PREFIX = "tcsweep-user-"
_PACKAGE_PREFIX = "tcsweep_user_"
_brought: dict[str, Mapping[str, str]] = {}  # for each top-level name, the modules that it last came with
_entered: set[str] = set()  # the functions that were loaded to be timed
# torch 2.9 can keep a captured graph for inspection, and comes with Triton 3.5.
OLDEST = {"torch": (2, 9), "triton": (3, 5)}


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
    write_files(root, {**modules, path: text})
    importlib.invalidate_caches()
    # As a package, so that `from . import` finds the siblings too.
    spec = spec_from_file_location(package, root / path, submodule_search_locations=[str(root)])
    assert spec and spec.loader
    sys.modules[package] = module = module_from_spec(spec)
    try:
        try:
            spec.loader.exec_module(module)
        finally:
            require_recent()  # which also explains an import that an old version lacks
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
    loaded = list(filter(_is_users, sys.modules))
    for name in loaded:
        del sys.modules[name]
    sys.path[:] = [one for one in sys.path if FOLDER_PREFIX not in one]
    _brought.clear()
    return not (_entered or (loaded and "torch" in sys.modules))


class Function:
    """A user's function, which is passed those of the given names that it takes."""

    def __init__(self, code: Code, *, is_timed: bool = False) -> None:
        if is_timed:
            _entered.add(code.entry)
        self.code, self._function = code, getattr(load(code), code.entry)
        if type(self._function).__module__.startswith("triton.runtime"):
            raise Failed(f"{code.entry} is a Triton kernel; name the Python function that launches it")
        owner: Any = getattr(self._function, "__self__", None)
        if hasattr(owner, "setup_context"):
            self._function = _by_name(self._function, owner.forward)
        parameters = inspect.signature(self._function).parameters.values()
        named = [one for one in parameters if one.kind not in (one.VAR_KEYWORD, one.VAR_POSITIONAL)]
        self.names = [one.name for one in named]
        self.required = [one.name for one in named if one.default is one.empty]
        self._has_keywords = any(one.kind is one.VAR_KEYWORD for one in parameters)

    def takes(self, name: str) -> bool:
        """Whether it reads that name. A `**` parameter counts as far as its text shows."""
        read = self.code.parameters
        return name in self.names or (self._has_keywords and (read is None or name in read))

    def require(self, known: Collection[str]) -> None:
        for name in (name for name in self.required if name not in known):
            cause = f"{self.code.entry} takes {name}, which is no argument, axis or value of setup's"
            raise Failed(f"{cause}; there are {', '.join(known)}")

    def __call__(self, given: Mapping[str, Any]) -> Any:
        self.require(given)
        return self._function(**{name: given[name] for name in given if self.takes(name)})


def _by_name(apply: Any, forward: Any) -> Any:
    """A `torch.autograd.Function`'s `apply`, which takes the parameters of `forward` only in order."""
    taken = inspect.signature(forward).parameters.values()
    signature = inspect.Signature([one for one in taken if one.name != "ctx"])

    def function(**given: Any) -> Any:
        (bound := signature.bind(**given)).apply_defaults()
        return apply(*bound.args)

    function.__signature__ = signature  # pyright: ignore[reportFunctionMemberAccess]
    return function


def bytes_held_on_gpu() -> int:
    """The size of the GPU arrays that users' modules reach, other than through a library's globals."""
    begin = (_PACKAGE_PREFIX, *_brought)  # which is quicker to test, among torch's thousands of modules
    own = [name for name in list(sys.modules) if name.startswith(begin) and _is_users(name)]
    waiting: list[Any] = [value for name in own for value in vars(sys.modules[name]).values()]
    seen, total = set(), 0
    while waiting:
        thing = waiting.pop()
        kind = type(thing)
        is_foreign = issubclass(kind, type) and not _is_users(str(thing.__module__))
        is_foreign |= str(kind.__module__).startswith("triton.")  # which holds only its compiled kernels
        is_foreign |= kind is dict and "__spec__" in thing  # a module's globals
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
    cause: Any = error
    while hasattr(cause, "error_message") and cause.__cause__:  # Triton's, which begins with the source
        cause = cause.__cause__
    text = f"{type(cause).__name__}: {getattr(cause, 'error_message', None) or cause}"
    if step:
        text += "\n" + "".join(traceback.format_exception(type(error), error, step))
    return re.sub(rf"{re.escape(str(folder()))}/\w+/", "", text).rstrip()


def require_recent() -> None:
    """Refuses an imported torch or Triton that is too old, which would else fail deep inside a point."""
    for name, oldest in OLDEST.items():
        found = str(inspect.getattr_static(sys.modules.get(name), "__version__", ""))
        if found and tuple(map(int, re.findall(r"\d+", found)[:2])) < oldest:
            needed = ".".join(map(str, oldest))
            raise Unavailable(f'{name} {found} is too old for tcsweep; run: pip install "{name}>={needed}"')
