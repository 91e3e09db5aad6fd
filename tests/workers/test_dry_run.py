"""What a prediction finds in a user's kernel without a GPU."""

import importlib.util
import json
from itertools import groupby
from pathlib import Path

import pytest
from measuring import predictor, rows
from tcsweep.kernels.errors import BadInput, Unavailable
from tcsweep.kernels.hardware import GPUS
from tcsweep.orchestrator.driver.backlog import tasks_of
from tcsweep.sweeps import Sweep
from tcsweep.workers.python.precompile import Precompiler

needs_triton = pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="needs torch and Triton")

CASES = Path(__file__).parents[1] / "cases/setup"
COPY = {
    "source": {"text": 'extern "C" __global__ void k(const int* x, int* y) { y[0] = x[N]; }'},
    "entry": "k",
    "arguments": [{"name": name, "type": "s32", "size": 4, "output": name == "y"} for name in "xy"],
}


def sweep(kernel, **sections):
    return Sweep.from_data({"workload": "custom", "kernel": kernel, "axes": {"N": 2}} | sections)


def predicted(kernel, **sections):
    points = list(sweep(kernel, **sections).points())
    for point in points:  # as an actor does
        predictor("h100").ready(point)
    return rows(predictor("h100"), points)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("def setup(seed): return {'x': range(4)}\ndef reference(x): pass", None),
        ("def setup(): raise RuntimeError('no GPU')\ndef reference(x): pass", None),
        ("import nowhere\ndef setup(): return {}\ndef reference(x): pass", "No module named 'nowhere'"),
        ("def setup(N): return {'x': [1] * N}\ndef reference(x): pass", "gave x the shape [2]"),
        ("def setup(): return {'x': typo}\ndef reference(x): pass", "NameError"),
        ("def setup(): assert 1 > 2\ndef reference(x): pass", "assert 1 > 2"),
        ("def setup(): return {'N': 3}\ndef reference(x): pass", "would hide the axis"),
        ("def setup(N): return {'N': N}\ndef reference(x): pass", None),
        ("def setup(): return {}\ndef reference(z): pass", "reference takes z"),
    ],
)
def test_a_fault_in_setup_is_found_and_the_lack_of_a_gpu_is_none(text, words):
    (found,) = predicted(COPY | {"setup": {"text": text}, "reference": {"text": text}})
    assert found["status"] == ("failed" if words else "predicted") and (words or "") in found.get(
        "reason", ""
    )


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"setup": {"text": "def setup(seed, M): pass"}}, "setup takes M"),
        ({"check": {"text": "def check(x): pass"}}, "check takes none of y"),
        ({"arguments": [{"name": "n", "type": "s32"}]}, "needs either a size"),
        ({"arguments": [{"name": "x", "type": "N", "size": 1}]}, "of the axis N, '2' is not one of"),
        ({"arguments": [{"name": "x", "type": "bf61", "size": 1}]}, "nearest valid value is bf16"),
        ({"problem": ["M"]}, "unknown axis"),
        ({"autotune": "k"}, "no Python file"),
        ({"source": CASES / "kernels.cu", "entry": "line_of<float>"}, "needs `compiler: nvcc`"),
    ],
)
def test_a_plan_finds_a_wrong_signature_or_key(changes, words):
    with pytest.raises(BadInput, match=words):
        sweep(COPY | changes)


def test_a_variable_must_be_there_and_large_enough():
    source = {"text": "namespace n { __constant__ int x[4]; } __global__ void k(int* y) { *y = n::x[N]; }"}
    reasons = []
    for name, size in (("x", 4), ("x", 5), ("z", 4)):
        arguments = [{"name": name, "type": "s32", "size": size, "symbol": True}, COPY["arguments"][1]]
        reasons.append(predicted(COPY | {"source": source, "arguments": arguments})[0].get("reason"))
    assert reasons[0] is None and "has only 16" in reasons[1] and "no such" in reasons[2]


def test_a_host_functions_parameters_are_checked_by_the_compiler():
    arguments = [{"name": name, "type": "f32", "size": 256} for name in "xy"]
    arguments += [{"name": name, "type": "T", "value": 1} for name in ("count", "slope")]
    kernel = {
        "source": CASES / "kernels.cu",
        "entry": "line_of<float>",
        "compiler": "nvcc",
        "arguments": arguments,
    }
    right, wrong = predicted(kernel, axes={"FAULT": 0, "T": ["f32", "f64"]})
    assert right["status"] == "predicted" and "sizes of the parameters" in wrong["reason"]


def test_a_system_library_is_hashed_and_not_stored(tmp_path):
    (header := tmp_path / "big.h").write_text("#define AT 1\n")
    kernel = COPY | {
        "source": {"text": "#include <big.h>\n" + COPY["source"]["text"]},
        "system_include": tmp_path,
    }
    first = sweep(kernel)
    assert "AT 1" not in json.dumps(first.to_data())
    header.write_text("#define AT 2\n")
    assert next(sweep(kernel).points()).id != next(first.points()).id
    assert predicted(kernel)[0]["status"] == "predicted"
    with pytest.raises(Unavailable, match="as it was when the run began"):
        rows(predictor("h100"), first.points())


def test_a_large_header_of_the_users_is_read(tmp_path):
    (tmp_path / "big.h").write_text(f"// {'x' * 2**21}\n")
    source = {"text": "#if 0\n#include <big.h>\n#endif\n" + COPY["source"]["text"]}
    assert "big.h" in sweep(COPY | {"source": source, "include": tmp_path}).stored_files()[1]


@needs_triton
def test_an_autotuners_configurations_are_the_points_and_are_stored():
    functions = CASES / "functions.py"
    kernel = {"source": functions, "entry": "tuned", "setup": f"{functions}:ties_setup", "autotune": "negate"}
    tuned = sweep(kernel, axes={"N": 128}, exclude={"BLOCK": 256})
    configs = [(one.axes["BLOCK"], one.axes["SKIPS"], one.axes["num_warps"]) for one in tuned.points()]
    assert configs == [(1024, "false", 4), (1024, "true", 8), (2**15, "false", 8)]
    stored = Sweep.from_data(json.loads(json.dumps(tuned.to_data())))
    assert [one.id for one in stored.points()] == [one.id for one in tuned.points()]
    assert stored.kernel.problem == ["N"]
    assert [one["status"] for one in rows(predictor("h100"), stored.points())] == [
        "predicted",
        "predicted",
        "unsupported",
    ]
    tasks = list(tasks_of(sweep(kernel, axes={"N": [128, 256]}, exclude={"BLOCK": 256})))
    contests = [[task.point for task in group] for _, group in groupby(tasks, lambda one: one.point.contest)]
    assert [{one.axes["N"] for one in points} for points in contests] == [{128}, {256}]
    assert [one.id for one in contests[0]] == sorted(one.id for one in tuned.points())
    with pytest.raises(BadInput, match="no configuration of negate has BLOCK 512"):
        sweep(kernel, axes={"N": 128, "BLOCK": 512})


@needs_triton
@pytest.mark.parametrize(("entry", "words"), [("kernel", "is a Triton kernel"), ("mute", "returns no array")])
def test_an_entry_launches_its_kernel_and_returns_its_output(entry, words, tmp_path):
    (source := tmp_path / "slips.py").write_text(
        "import torch, triton\n@triton.jit\ndef kernel(x): pass\ndef mute(x): x.neg()\n"
        "def setup(N): return {'x': torch.ones(N, device='cuda')}\ndef reference(x): return -x\n"
    )
    (found,) = predicted({"source": source, "entry": entry, "setup": source, "reference": source})
    assert found["status"] == "failed" and words in found["reason"]


def test_a_kernel_with_a_wrapper_of_its_name_is_still_a_kernel():
    wrapper = "\n#if 0\nnamespace api { void k(const int* x, int* y, cudaStream_t stream); }\n#endif"
    (found,) = predicted(COPY | {"source": {"text": COPY["source"]["text"] + wrapper}, "grid": 1})
    assert found["status"] == "predicted" and found["grid_blocks"] == 1


def test_a_crash_costs_only_its_own_point():
    text = (
        "import os\ndef setup(N):\n    if N % 2: os._exit(1)\n    return {'x': typo}\ndef reference(x): pass"
    )
    found = predicted(
        COPY | {"setup": {"text": text}, "reference": {"text": text}}, axes={"N": list(range(10))}
    )
    assert [one["status"] for one in found] == ["failed", "predicted"] * 5
    crashing = sweep(COPY | {"setup": {"text": text}}, axes={"N": 1}).points()
    assert "crashed or hung" in Precompiler(GPUS["h100"], finds_faults=True).ready(next(crashing))


@needs_triton
@pytest.mark.parametrize(("entry", "warning"), [("negation", None), ("unreachable", "RuntimeError: no GPU")])
def test_triton_is_compiled_ahead_after_any_setup_or_else_that_is_said(entry, warning, tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    functions = CASES / "functions.py"
    kernel = {
        "source": functions,
        "entry": entry,
        "setup": f"{functions}:counted_setup",
        "autotune": "negate",
    }
    ahead, points = Precompiler(GPUS["h100"]), list(sweep(kernel, axes={"N": 128, "BLOCK": 1024}).points())
    for point in points:
        ahead.fault(point)
    first, second = map(ahead.ready, points)
    assert (first.endswith(warning) if warning else first is None) and second is None
    assert len(list(tmp_path.glob("*/negate.cubin"))) == (0 if warning else 2)
