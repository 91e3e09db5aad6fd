"""A row says what was run: its types, the axes that reached the function, and its files."""

import os
from pathlib import Path

import pytest
from measuring import predictor, row
from tcsweep.kernels.errors import BadInput, Failed, Rejected
from tcsweep.kernels.python import loader
from tcsweep.kernels.workloads.custom.arguments import Argument
from tcsweep.kernels.workloads.custom.type_checks import check_labels
from tcsweep.sweeps import Sweep
from tcsweep.workers.edited_code import require_unchanged
from tcsweep.workers.python import global_state

WMMA = Path(__file__).parents[1] / "cases/kernels/wrong-type-label/spec.yaml"


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        (["FAULT=0"], None),
        (["accumulate_type=f16"], None),
        ([], "accumulate in f16, and the spec states f32"),
        (["FAULT=0", "accumulate_type=f16"], "accumulate in f32"),
        (["FAULT=0", "input_type=e4m3"], "no buffer has that type, and the tensor cores multiply f16"),
        (["FAULT=0", "input_type=tf32"], "no buffer has that type"),
        (["FAULT=0", "input_type=f64"], "multiply f16, and the spec states f64"),
    ],
)
def test_the_stated_types_are_those_of_the_opcodes(overrides, words):
    found = row(predictor("h100"), next(Sweep.load(WMMA, overrides).points()))
    assert found["status"] == ("rejected" if words else "predicted")
    assert (words or "") in found.get("reason", "")


@pytest.mark.parametrize(
    ("buffers", "stated", "names", "is_true"),
    [
        (["f16", "u8"], "e4m3", "", False),
        (["f16"], "bf16", "", False),
        (["bf16"], "e4m3", "copy<c10::Float8_e4m3fn>", True),
        (["u8", "f32"], "e2m1", "", True),
        (["f32"], "tf32", "", True),
        (["f32"], "e4m3", "", False),
    ],
)
def test_a_librarys_stated_type_needs_buffers_that_can_hold_it(buffers, stated, names, is_true):
    arguments = [Argument("x", name, size=1000 // 10**at, fill="normal") for at, name in enumerate(buffers)]
    try:
        check_labels(stated, None, arguments, None, names)
    except Rejected:
        assert not is_true
    else:
        assert is_true


def function_sweep(folder, text, axes, **kernel):
    (folder / "f.py").write_text(text)
    arguments = [{"name": "x", "type": "f32", "size": "N"}, {"name": "scale", "type": "f32", "value": "S"}]
    kernel = {"source": folder / "f.py", "entry": "f", "arguments": arguments, "flops": "N"} | kernel
    return Sweep.from_data({"workload": "custom", "kernel": kernel, "axes": {"N": [1, 2], "S": 1} | axes})


@pytest.mark.parametrize(
    ("text", "axes", "unreceived"),
    [
        ("def f(x, scale, BM): pass", {"BM": [1, 2], "cache": ["cold", "warm"], "input_type": "tf32"}, None),
        ("def f(x, **more): return more", {"BM": [1, 2]}, None),
        ("def f(x, scale): BM = 1", {"BM": [1, 2]}, "BM"),
        ("def f(x, scale, **_): pass", {"BM": 1}, "BM"),
        ("def f(x): pass", {}, "S"),
        ("def f(x, scale): pass", {"warps_per_block": [4, 8]}, "warps_per_block"),
        ("def f(x, scale): pass", {"input_type": ["f16", "tf32"]}, "input_type"),
        ("import torch\ndef g(x, scale): pass\nf = torch.compile(g)", {"BM": [1, 2]}, "BM"),
    ],
)
def test_an_axis_must_reach_the_function(tmp_path, text, axes, unreceived):
    if unreceived:
        with pytest.raises(BadInput, match=f"f never receives {unreceived};"):
            function_sweep(tmp_path, text, axes)
    else:
        assert function_sweep(tmp_path, text, axes).expansion.count >= 4


@pytest.mark.parametrize("edited", ["csrc/axpy.cu", "csrc/axpy.cuh", "table.txt", "libfast.so"])
def test_every_file_that_a_function_is_built_from_is_in_its_id(tmp_path, edited):
    (tmp_path / "csrc").mkdir()
    texts = {"csrc/axpy.cu": '#include "axpy.cuh"', "csrc/axpy.cuh": "", "table.txt": "", "libfast.so": ""}
    for name, text in (texts | {"csrc/other.cu": ""}).items():
        (tmp_path / name).write_text(text)
    text = "PARTS = __file__, 'csrc', 'axpy.cu', 'libfast.so'\ndef f(x, scale): pass"
    before = function_sweep(tmp_path, text, {}, files=[tmp_path / "table.txt"])
    (tmp_path / edited).write_text(f"{texts[edited]}\n// faster")
    after = function_sweep(tmp_path, text, {}, files=[tmp_path / "table.txt"])
    assert next(before.points()).id != next(after.points()).id
    assert "csrc/other.cu" not in after.stored_files()
    assert next(Sweep.from_data(before.to_data()).points()).id == next(before.points()).id


def test_a_file_that_is_read_from_the_working_folder_may_not_have_changed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "axpy.cu").write_text("old")
    one = next(function_sweep(tmp_path, "def f(x, scale): return open('axpy.cu').read()", {}).points())
    assert loader.Function(one.kernel.source)({"x": 0, "scale": 0}) == "old"
    require_unchanged(one.kernel.source)
    (tmp_path / "axpy.cu").write_text("new")
    with pytest.raises(Failed, match=r"axpy\.cu has changed"):
        require_unchanged(one.kernel.source)


def test_the_environment_is_restored():
    before = dict(os.environ)
    with global_state.preserved():
        os.environ["TRITON_INTERPRET"] = "1"
        del os.environ["PATH"]
    assert dict(os.environ) == before
