"""A spec whose kernel is a Python function: what travels with it, and what is refused. No torch is needed."""

import functools
import json
import math
import sys
import threading
from math import sqrt as root
from pathlib import Path
from types import SimpleNamespace

import pytest
from measuring import predictor
from tcsweep.kernels.errors import BadInput
from tcsweep.kernels.python import loader
from tcsweep.kernels.user_kernel import Code
from tcsweep.kernels.workloads.custom import python_values
from tcsweep.sweeps import Sweep

FILES = {
    "src/main.py": "from . import near\nfrom tools.inner import ONE\ndef f(x, T): return T * near.TWO + ONE",
    "src/near.py": "import os\nTWO = 2",
    "src/unused.py": "not Python",
    "lib/tools/__init__.py": "",
    "lib/tools/inner.py": "from .deep import ONE",
    "lib/tools/deep.py": "ONE = 1",
}
X = {"name": "x", "type": "f32", "size": 8, "output": True}
SCALES = {"small": 2, "no literal": math.inf}


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def load(files=(), axes=None, **kernel):
        for name, text in (FILES | dict(files)).items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(text)
        usual = {"source": "src/main.py", "entry": "f", "include": "lib", "arguments": [X], "flops": 1}
        return Sweep.from_data({"workload": "custom", "kernel": usual | kernel, "axes": axes or {"T": 3}})

    return load


def called(sweep, **given):
    """As a node would, which has only the stored spec."""
    (point,) = Sweep.from_data(json.loads(json.dumps(sweep.to_data()))).points()
    assert point.id == next(sweep.points()).id
    known = python_values(point.kernel, point.axes, predictor("h100")._builder.gpu)
    return loader.Function(point.kernel.source)({**known, "x": None, **given})


def test_siblings_travel_and_are_hashed(load):
    first, edited = load(), load({"lib/tools/deep.py": "ONE = 10"})
    assert sorted(first.kernel.source.modules) == [
        "near.py",
        *(f"tools/{n}.py" for n in ("__init__", "deep", "inner")),
    ]
    assert next(first.points()).id != next(edited.points()).id
    assert (called(first), called(edited)) == (7, 16)


def test_a_late_import_gets_this_sweeps_sibling(load):
    late = {"src/main.py": "def f(T):\n    import near\n    return near.TWO"}
    assert [called(load(late | {"src/near.py": f"TWO = {n}"})) for n in (1, 2, 1)] == [1, 2, 1]


def test_a_truth_axis_is_a_bool_and_is_false_for_a_cuda_kernels_reference_too(load):
    assert called(load({"src/main.py": "def f(T): return T"}, {"T": False})) is False
    value = python_values(
        SimpleNamespace(source=Code("k.cu", "", "k")), {"T": "false"}, predictor("h100")._builder.gpu
    )["T"]
    assert value == "false" and not value


@pytest.mark.parametrize(
    ("imported", "arrays"), [("cupy", "cupy"), ("cupy, torch", "torch"), ("triton", "torch")]
)
def test_the_arrays_follow_the_imports_and_planning_imports_nothing(load, imported, arrays):
    (point,) = load({"src/main.py": f"import {imported}\nraise SystemExit\ndef f(T): pass"}).points()
    assert point.kernel.arrays == arrays


@pytest.mark.parametrize(
    ("files", "kernel", "words"),
    [
        ({}, {"entry": "g"}, "no function g; use one of f"),
        ({}, {"grid": 4}, "makes its own launches"),
        ({}, {"arrays": "numpy"}, "torch or cupy"),
        ({"src/near.py": "def"}, {}, "near.py is not valid Python"),
        ({"src/main.py": "def f(xs): pass"}, {}, "takes xs, which is no argument or axis; there are T"),
        ({"src/main.py": "@triton.jit\ndef f(x): pass"}, {}, "a function that launches it"),
        ({}, {"entry": lambda x: x}, "made by `def`"),
    ],
)
def test_a_mistake_is_named(load, files, kernel, words):
    with pytest.raises(BadInput, match=words):
        load(files, **kernel)


@pytest.mark.parametrize("name", ["gone.so", "gone.cu"])
def test_a_listed_file_that_is_missing_is_named(tmp_path, name):
    kernel = {"source": tmp_path / "main.py", "entry": "f", "files": [str(tmp_path / name)]}
    kernel["source"].write_text("def f(): pass")
    with pytest.raises(BadInput, match=f"cannot read .*{name}"):
        Sweep.from_data({"workload": "custom", "kernel": kernel})


def test_a_traceback_starts_at_the_users_code(load):
    with pytest.raises(ZeroDivisionError) as caught:
        called(load({"src/main.py": "def f(T):\n    return T / 0"}))
    lines = loader.described(caught.value).splitlines()
    assert lines[0] == "ZeroDivisionError: division by zero" and lines[2] == '  File "main.py", line 2, in f'


@functools.cache
def helper(value):
    return root(value) * SCALES["small"]


def test_a_live_function_is_written_out_with_what_it_names(load):
    offset, table = 0.5, threading.Lock()

    def live(T):
        return helper(T * T) + math.floor(offset) + offset

    def needy(T):
        return table

    assert called(load(entry=live)) == 6.5
    with pytest.raises(BadInput, match="uses table"):
        load(entry=needy)


def test_only_the_modules_that_the_function_needs_are_stored(load):
    main = """
from typing import TYPE_CHECKING
if TYPE_CHECKING:
    import hints
def helper():
    import near
def f(x, T):
    upload = helper()
def upload():
    import keys
class Uploader:
    def send(self):
        import keys
if __name__ == "__main__" and TYPE_CHECKING:
    import settings
    upload()
"""
    sweep = load(
        {"src/main.py": main} | {f"src/{name}.py": "KEY = 1" for name in ("hints", "keys", "settings")}
    )
    assert sweep.stored_files() == ["main.py", "near.py"] and "KEY" not in json.dumps(sweep.to_data())


@pytest.mark.parametrize(
    "value", ["made-up-token", {"url": "https://made-up-token@hub"}, b"made-up-token", ["made-up"]]
)
def test_a_live_function_may_not_carry_a_value_of_the_environment(monkeypatch, value):
    monkeypatch.setenv("HUB_TOKEN", "made-up,other" if value == ["made-up"] else "made-up-token")

    def f(x):
        return value

    with pytest.raises(BadInput, match=r"uses value.*HUB_TOKEN") as refusal:
        Sweep.from_data({"workload": "custom", "kernel": {"entry": f, "arguments": [X], "flops": 1}})
    assert "made-up-token" not in str(refusal.value)
