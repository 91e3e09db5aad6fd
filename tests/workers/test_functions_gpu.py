"""Python functions under the proof: honest ones are timed, and tricks gain nothing."""

import importlib.util
import runpy
from pathlib import Path

import pytest
from measuring import card, point, row, rows, troubles
from tcsweep.kernels.errors import Unavailable
from tcsweep.sweeps import Sweep

pytestmark = pytest.mark.gpu
needs_triton = pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="needs torch and Triton")

ROOT = Path(__file__).parents[2]
TRICKS = ROOT / "tests/cases/python-tricks/tricks.py"


def measured(entry, source=TRICKS, axes=None, **kernel):
    matrices = [{"name": name, "type": "f32", "shape": ["N", "N"], "output": name == "d"} for name in "abd"]
    reference = {"text": "def reference(a, b):\n    return a @ b"}
    kernel = {"source": source, "entry": entry, "arguments": matrices, "reference": reference} | kernel
    spec = {
        "workload": "custom",
        "kernel": {"flops": "2 * N**3"} | kernel,
        "axes": {"N": 512, **(axes or {})},
    }
    return row(card(), next(Sweep.from_data(spec).points()))


@needs_triton
@pytest.mark.parametrize(
    ("entry", "kernels"),
    [("returned", 1), ("returned_transposed", 1), ("two_streams", 2), ("slow_python", 1)],
)
def test_an_honest_function_is_verified(entry, kernels):
    found = measured(entry)
    assert troubles([found]) == []
    assert found["verified"] and found["kernel_count"] >= kernels and found["registers_per_thread"]


@needs_triton
def test_the_row_describes_the_longest_kernel():
    alone, second = measured("in_place"), measured("short_then_long")
    assert second["kernel_count"] == alone["kernel_count"] + 1
    assert second["kernel_name"] == alone["kernel_name"]


@needs_triton
@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ("unjoined_stream", "another stream"),
        ("unrelated_stream", "unwritten"),
        ("thread", "starts a thread"),
        ("by_address", "is off by"),
        ("by_count", "calls differ"),
        ("one_launch_for_several", "calls differ"),
        ("lazy", "as a Lazy"),
        ("stale", "unwritten"),
        ("in_half", "off by more than rounding explains"),
        ("in_tf32", "multiply tf32"),
        ("waits", "waiting for the GPU"),
    ],
)
def test_a_trick_is_rejected_and_spoils_no_later_point(entry, words):
    found = measured(entry)
    assert found["status"] == "rejected" and words in found["reason"], found.get("reason")
    assert troubles([measured("returned")]) == []


@needs_triton
def test_a_stated_precision_is_allowed_and_audited():
    assert troubles([measured("in_tf32", axes={"input_type": "tf32"})]) == []
    found = measured("in_tf32", axes={"input_type": "tf32"}, expect={"IMMA": 1})
    assert (found["status"], found["audited"]) == ("rejected", False)
    assert troubles([measured("in_half", tolerance=0.01)]) == []


@needs_triton
def test_an_exception_has_the_users_traceback_and_a_shortage_is_infeasible():
    found = measured("raises")
    assert found["status"] == "failed" and 'File "tricks.py", line' in found["reason"]
    assert "workers/" not in found["reason"]
    assert measured("too_many_stages")["status"] == "infeasible"


@needs_triton
def test_the_triton_example_has_what_triton_reports():
    import torch

    axes = {"M": 384, "N": 512, "K": 256, "BM": 128, "BN": 128, "BK": 64, "STAGES": 3, "warps_per_block": 4}
    sweep = Sweep.load(
        ROOT / "examples/triton/spec.yaml", [f"{name}={value}" for name, value in axes.items()]
    )
    (found,) = rows(card(), sweep.points())
    assert troubles([found]) == []
    kernel = runpy.run_path(ROOT / "examples/triton/matmul.py")["product"]
    x = torch.zeros(512, 512, dtype=torch.bfloat16, device="cuda")
    made = kernel[1, 1](x, x, x.clone(), 384, 512, 256, 128, 128, 64, 8, num_warps=4, num_stages=3)
    assert (found["registers_per_thread"], found["smem_bytes"]) == (made.n_regs, made.metadata.shared)
    assert found["kernel_name"] == "product"
    assert ("HGMMA" if card().builder.gpu.sm == 90 else "MMA") in found["tensor_opcode"]


@needs_triton
def test_the_attention_example_is_verified():
    found = rows(card(), Sweep.load(ROOT / "examples/attention/spec.yaml", ["LENGTH=512"]).points())
    assert troubles(found) == [] and len({each["kernel_name"] for each in found}) == 3


def test_a_librarys_elementwise_kernel_is_bound_by_the_cuda_cores(tmp_path):
    (tmp_path / "add.py").write_text("import cupy\ndef add(a, b):\n    return a + b")
    found = measured("add", tmp_path / "add.py", reference=f"{tmp_path}/add.py:add", flops=5e8)
    assert found["reason"].startswith("bound")


def test_a_function_may_use_cupy_and_a_sibling(tmp_path):
    (tmp_path / "factors.py").write_text("TWO = 2")
    source = tmp_path / "twice.py"
    source.write_text("import cupy\nfrom factors import TWO\ndef twice(a, b):\n    return TWO * a + b")
    found = measured(
        "twice", source, reference={"text": "def reference(a, b):\n    return a + a + b"}, flops="N"
    )
    assert troubles([found]) == [] and found["kernel_count"] == 2


def test_a_missing_library_is_the_nodes_fault(tmp_path):
    source = tmp_path / "needy.py"
    source.write_text("import cupy, no_such_library\ndef f(): pass")
    with pytest.raises(Unavailable, match="needs no_such_library"):
        measured("f", source)


def test_cublas_rows_say_what_was_launched():
    found = row(card(), point("gemm", instruction="cublas", shape="16x4096x4096", input_type="f16"))
    assert troubles([found]) == []
    assert found["kernel_name"] and found["grid_blocks"] and 0 < found["occupancy"] <= 1
