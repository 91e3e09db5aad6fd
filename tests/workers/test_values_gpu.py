"""The rule for each value, on right kernels and on wrong ones. TCSWEEP_TEST_SEEDS sets how many seeds."""

import os
import runpy
from pathlib import Path

import pytest
from measuring import card, row, rows, troubles
from tcsweep.sweeps import Sweep

pytestmark = pytest.mark.gpu

CASES = Path(__file__).parents[1] / "cases"
SEEDS = range(int(os.environ.get("TCSWEEP_TEST_SEEDS", 1)))
FLOATS = ("f32", "f16", "bf16")
FORMULAS = {
    "fast_softmax": "np.exp(8 * x) / np.exp(8 * x).sum(1, keepdims=True)",
    "fast_wave": "np.sin(x) * np.log(2 + abs(x))",
    "one_pass_norm": "(x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True)",
    "running_sum": "x.cumsum(1)",
    "special_values": "np.log(np.trunc(x))",
}


def over_seeds(monkeypatch, points, seeds=SEEDS):
    for seed in seeds:
        monkeypatch.setattr("tcsweep.workers.runners.custom.inputs_and_answers.SEED", 1000 * seed)
        card().context.release()
        yield from rows(card(), points)


def one_point(source, entry, type_name, shapes, out_shape, axes, **kernel):
    arguments = [
        {"name": name, "type": type_name, "shape": one} for name, one in zip("xyz", shapes, strict=False)
    ]
    arguments.append({"name": "out", "type": type_name, "shape": out_shape, "output": True})
    kernel |= {"source": CASES / "values" / source, "entry": entry, "arguments": arguments, "flops": 1}
    return next(Sweep(workload="custom", kernel=kernel, axes=axes, timing={"launches": 1}).points())


def operators(table, type_name):
    torch = pytest.importorskip("torch")
    tables = runpy.run_path(CASES / "values/operators.py")
    for name, (first, _) in tables[table].items():
        shapes, formula = tables["OPERATORS"][first if table == "WRONG" else name]
        shape = formula(*(torch.empty(one, device="meta") for one in shapes)).shape
        # By default cuDNN multiplies f32 as tf32.
        axes = {"NAME": name} | (
            {"input_type": "tf32"} if (name, type_name) == ("convolution", "f32") else {}
        )
        yield one_point(
            "entry.py", "run", type_name, shapes, shape, axes, reference=CASES / "values/entry.py"
        )


@pytest.mark.parametrize("type_name", FLOATS)
def test_torchs_operators_are_verified(monkeypatch, type_name):
    found = list(over_seeds(monkeypatch, list(operators("OPERATORS", type_name))))
    assert troubles(found) == [] and all(each["verified"] for each in found)


@pytest.mark.parametrize("type_name", FLOATS)
def test_wrong_variants_are_rejected(monkeypatch, type_name):
    found = list(over_seeds(monkeypatch, list(operators("WRONG", type_name)), SEEDS[:3]))
    assert troubles(found, ["rejected"]) == [] and {each["verified"] for each in found} == {False}


@pytest.mark.parametrize("type_name", [*FLOATS, "e4m3", "e5m2"])
def test_cuda_kernels_are_verified(monkeypatch, type_name):
    points = []
    for entry, formula in FORMULAS.items():
        if entry != "special_values" or type_name in FLOATS:  # conversions to fp8 saturate
            reference = {
                "text": f"import numpy as np\nnp.seterr(all='ignore')\ndef reference(x): return {formula}"
            }
            launch = {"grid": 128, "block": 512, "reference": reference}
            points.append(
                one_point(
                    "kernels.cu", entry, type_name, [(128, 512)], (128, 512), {"T": type_name}, **launch
                )
            )
    found = list(over_seeds(monkeypatch, points))
    assert troubles(found) == [] and all(each["verified"] for each in found)


@pytest.mark.parametrize("type_name", [*FLOATS, "e4m3"])
def test_triton_kernels_are_verified(monkeypatch, type_name):
    pytest.importorskip("triton")
    formulas = {"softmax": "(8 * x).softmax(1)", "gram": "x @ x.T / 16"}
    formulas |= {"library_gram": formulas["gram"]} if type_name == "e4m3" else {}
    points = []
    for entry, formula in formulas.items():
        reference = {"text": f"def reference(x):\n    x = x.double()\n    return {formula}"}
        shape, axes = (512, 512), {"mode": "burst"}
        points.append(one_point("in_triton.py", entry, type_name, [shape], shape, axes, reference=reference))
    found = list(over_seeds(monkeypatch, points))
    assert troubles(found) == [] and all(each["verified"] for each in found)


def case(folder, *overrides):
    if (folder / "function.py").exists():
        pytest.importorskip("triton")
    return rows(card(), Sweep.load(folder / "spec.yaml", overrides).points())


@pytest.mark.parametrize("folder", sorted((CASES / "kernels").iterdir()), ids=lambda folder: folder.name)
def test_a_kind_of_fault_from_bug_reports(folder):
    found, expected = case(folder), (folder / "EXPECT").read_text().split()[0]
    assert troubles(found, ["ok" if expected == "ok" else "rejected"]) == []
    if "FAULT" in (folder / "spec.yaml").read_text():
        found = case(folder, "FAULT=0")
    assert expected != "ok" or all(each["verified"] for each in found)
    assert "FAULT" not in found[0].get("params", "") or troubles(found) == []
    if folder.name == "compile-limit":
        assert {each["kernel_name"][:6] for each in found} == {"triton"}


@pytest.mark.parametrize(("axes", "evicts_each_launch"), [("OWN=0", True), ("cache=warm", False)])
def test_weights_that_a_module_holds_are_cold_too(monkeypatch, axes, evicts_each_launch):
    from tcsweep.workers.runners.harness import EventHarness

    counts, arrange = [], EventHarness.arrange
    monkeypatch.setattr(EventHarness, "arrange", lambda *given: counts.append(arrange(*given)) or counts[-1])
    assert troubles(case(CASES / "kernels/cold-but-warm", axes)) == []
    assert (set(counts) == {1}) == evicts_each_launch


def test_a_point_does_not_inherit_torchs_settings(tmp_path):
    pytest.importorskip("torch")
    (tmp_path / "f.py").write_text(
        "import torch\ndef f(x, TF32):\n"
        "    if TF32:\n        torch.backends.cuda.matmul.allow_tf32 = True\n"
        "    return x @ x\n"
    )
    reference = {"text": "def reference(x): return x @ x"}
    lowered, plain = (
        row(
            card(),
            one_point(
                tmp_path / "f.py",
                "f",
                "f32",
                [(512, 512)],
                (512, 512),
                axes,
                reference=reference,
            ),
        )
        for axes in ({"TF32": 1, "input_type": "tf32"}, {"TF32": 0})
    )
    assert troubles([lowered, plain]) == [] and lowered["max_rel_error"] > 30 * plain["max_rel_error"]
