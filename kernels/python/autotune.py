"""Lists the configurations of a `@triton.autotune` kernel, and makes it launch one of them.

Run as a module, it reads a pickled source and kernel name, and prints the list as JSON.
"""

import ast
import ctypes
import json
import pickle
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout, suppress
from copy import deepcopy
from dataclasses import replace
from functools import lru_cache
from importlib import import_module
from importlib.metadata import distributions
from operator import attrgetter
from platform import node
from types import ModuleType
from typing import Any

from ..axes import Settings
from ..errors import BadInput, Failed, Unavailable, Unsupported
from ..hardware import GPUS
from ..toolchain import cache
from ..toolchain.compiler import digest
from ..user_kernel import UNSET, Code
from . import loader
from .mock_gpu import mock_torch, mock_triton

MOCKED_GPU = "h100"  # which a file sees on a machine that has none
Config = dict[str, Any]  # as JSON has it


def configurations(code: Code, name: str) -> list[Config]:
    """Imports the file in another process, unless the kernel cache has the answer. Raises `BadInput`."""
    versions = [wheel.version for wheel in distributions(name="triton")]
    path = cache.folder() / f"{digest(repr((code.text, code.files, name, versions, node())))}.autotune.json"
    with suppress(OSError, ValueError):
        return json.loads(path.read_bytes())
    command = [sys.executable, "-m", __name__]
    done = subprocess.run(command, input=pickle.dumps((code, name)), capture_output=True, check=False)
    found = json.loads(done.stdout.splitlines()[-1]) if done.returncode == 0 else "Python crashed"
    if isinstance(found, str):
        raise BadInput(f"cannot read the configurations of {name} from {code.path}: {found}")
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(found))
    return found


@contextmanager
def pinned(code: Code, name: str, settings: Settings) -> Iterator[list[bool]]:
    """Leaves the kernel only the point's configuration. The list gets an entry for each launch."""
    tuner, launches = _autotuner(code, name), []
    every, run = tuner.configs, tuner.run
    axes, by_values = _configs_by_values(tuner)
    if not (config := by_values.get(tuple(str(settings.get(axis)) for axis in axes))):
        raise Unsupported(f"{name} does not have this configuration on this GPU")

    def launch(*arguments: Any, **options: Any) -> Any:
        # Triton does not prune a list of one. A pruner may change or copy what it is given.
        prune, named = tuner.early_config_prune, dict(zip(tuner.arg_names, arguments, strict=False))
        kept = prune(deepcopy(every), named, **options) if prune and not launches else [config]
        if config.all_kwargs() not in [one.all_kwargs() for one in kept]:
            raise Unsupported(f"the `early_config_prune` of {name} drops this configuration here")
        launches.append(True)
        try:
            return run(*arguments, **options)
        except import_module("triton.compiler.errors").CompileTimeAssertionFailure as error:
            raise Unsupported(f"a static assertion rules this configuration out: {error}") from None

    tuner.configs, tuner.run = [config], launch
    try:
        yield launches
    finally:
        tuner.configs, tuner.run = every, run


@lru_cache(8)
def _configs_by_values(tuner: Any) -> tuple[list[str], dict[tuple[str, ...], Any]]:
    """The axes, and the first configuration that has each combination of their values."""
    listed = _as_axes(tuner.configs)
    keys = [tuple(map(as_axis_value, one.values())) for one in listed]
    return list(listed[0]), dict(zip(keys[::-1], tuner.configs[::-1], strict=True))


def _autotuner(code: Code, name: str) -> Any:
    thing = attrgetter(name)(loader.load(code))
    while not hasattr(thing, "early_config_prune"):
        if not hasattr(thing, "fn"):  # each of Triton's decorators keeps the next under that name
            raise Failed(f"{name} is not decorated with @triton.autotune")
        thing = thing.fn
    return thing


def _as_axes(configs: list[Any]) -> list[Config]:
    """Their keys, `num_warps` and `num_stages`, and any other option in which they differ."""
    options = [config.all_kwargs() for config in configs]
    names = [*(name for config in configs for name in config.kwargs), "num_warps", "num_stages"]
    others = dict.fromkeys(name for one in options for name in one)
    names += [name for name in others if any(one.get(name) != options[0].get(name) for one in options)]
    values = [{name: one.get(name, UNSET) for name in names} for one in options]
    return json.loads(json.dumps(values, default=str))


def as_axis_value(value: object) -> str:
    """The value as an axis has it: a number or an identifier."""
    if isinstance(value, bool | int | float):
        return str(value).lower()
    return re.sub(r"\W|^(?=\d)", "_", str(value))


def _up_to(code: Code, name: str) -> Code:
    """The file without what follows the name's definition, such as a tutorial's tests and benchmarks."""
    ends = [
        statement.end_lineno
        for statement in ast.parse(code.text).body
        if (isinstance(statement, ast.FunctionDef) and statement.name == name)
        or (isinstance(statement, ast.Assign) and name in map(ast.unparse, statement.targets))
    ]
    return replace(code, text="\n".join(code.text.split("\n")[: ends[-1]])) if ends else code


class _DeferredTorch(ModuleType):
    """Stands for torch, which takes seconds to import, until the file uses it."""

    def __getattr__(self, name: str) -> Any:
        if sys.modules.get("torch") is self:
            del sys.modules["torch"]
        return getattr(import_module("torch"), name)


def _has_gpu() -> bool:
    with suppress(OSError):
        return ctypes.CDLL("libcuda.so.1").cuInit(0) == 0
    return False


def _list(code: Code, name: str) -> list[Config] | str:
    """The configurations, or why there are none."""
    try:
        if _has_gpu():
            mode, sys.modules["torch"] = nullcontext(), _DeferredTorch("torch")
        else:
            mode = mock_torch(GPUS[MOCKED_GPU])
            mock_triton(GPUS[MOCKED_GPU])
        with mode, redirect_stdout(sys.stderr):
            return _as_axes(_autotuner(_up_to(code, name.partition(".")[0]), name).configs)
    except (Failed, Unavailable) as error:
        return str(error)
    except (Exception, SystemExit) as error:
        return loader.described(error)


if __name__ == "__main__":
    print("\n" + json.dumps(_list(*pickle.load(sys.stdin.buffer))))
