"""The `kernel` section of a custom spec."""

import json
import shutil

import jsonschema
import pytest
import yaml
from tcsweep.kernels.axes import Choice, Integer
from tcsweep.kernels.errors import BadInput
from tcsweep.kernels.workloads import WORKLOADS, Workload
from tcsweep.kernels.workloads.base import MODE
from tcsweep.sweeps import Sweep
from tcsweep.sweeps.json_schema import json_schema
from tcsweep.sweeps.preview import preview

SOURCE = 'extern "C" __global__ void chain() {\n  // ILP, SCALE, LAYOUT\n}\n'
REFERENCE = "def reference(a):\n    return a\n"
SPEC = """\
workload: custom
kernel:
  source: chain.cu
  entry: chain
  arguments:
    - {name: a, type: half, size: 256}
    - {name: out, type: f32, size: sm_count*128*ILP, output: true}
    - {name: steps, type: s32, value: 1000}
  flops: 4096 * ILP * steps * warps_per_block
  reference: chain.py:reference
  expect: {HMMA: 8 * ILP}
axes:
  warps_per_block: [4, 8]
  ILP: [1, 2, 4]
"""


class Launchless(Workload):
    name = "launchless"
    has_kernel_section = True
    axes = (
        Choice("input_type", "", choices=("f16",)),
        Integer("warps_per_block", "", maximum=32, default=4),
        Integer("blocks_per_sm", "", maximum=32, default=1),
        MODE,
    )

    def plan(self, point, gpu):
        raise AssertionError("a spec is read without planning")


@pytest.fixture
def load(tmp_path):
    def load(text=SPEC, *overrides, folder="a", encoding="utf-8", newline="\n"):
        (tmp_path / folder).mkdir(exist_ok=True)
        for name, content in (("spec.yaml", text), ("chain.cu", SOURCE), ("chain.py", REFERENCE)):
            (tmp_path / folder / name).write_text(content, encoding=encoding, newline=newline)
        return Sweep.load(tmp_path / folder / "spec.yaml", overrides)

    return load


def ids(sweep):
    return [point.id for point in sweep.points()]


def test_definition(load):
    first, *rest = load().points()
    assert first.kernel.identity == {
        "source": SOURCE,
        "entry": "chain",
        "arguments": [
            {"name": "a", "type": "f16", "size": "256", "fill": "normal", "output": False},
            {"name": "out", "type": "f32", "size": "sm_count * 128 * ILP", "fill": None, "output": True},
            {"name": "steps", "type": "s32", "value": "1000"},
        ],
        "grid": ["sm_count * blocks_per_sm"],
        "block": ["32 * warps_per_block"],
        "smem_bytes": "0",
        "flops": "4096 * ILP * steps * warps_per_block",
        "reference": {"source": REFERENCE, "function": "reference"},
        "tolerance": 0.01,
        "expect": {"HMMA": "8 * ILP"},
    }
    assert all(point.kernel is first.kernel for point in rest)


def test_own_axes_go_outermost_and_make_kernels(load):
    assert [point.axes["ILP"] for point in load().points()] == [1, 1, 2, 2, 4, 4]
    assert preview(load(SPEC, "warps_per_block=4")).kernels == 3


def test_own_values(load):
    sweep = load(
        SPEC + "  SCALE: [{from: 0.1, to: 0.3, step: 0.1}, 2.0, 1e-5, -010]\n  LAYOUT: [Row, true]\n"
    )
    for copy in (sweep, Sweep.from_data(json.loads(json.dumps(sweep.to_data())))):
        assert repr(copy.axes["SCALE"]) == "[0.1, 0.2, 0.3, 2.0, 1e-05, -10]"
        assert copy.axes["LAYOUT"] == ["Row", "true"]


def test_own_axes_of_single_points(load):
    sweep = load(SPEC.partition("axes:")[0] + "include: [{ILP: 2}, {ILP: 3, warps_per_block: 8}]")
    assert [point.axes for point in sweep.points()] == [{"ILP": 2}, {"ILP": 3, "warps_per_block": 8}]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_ids_join_across_machines(load, encoding):
    spelled = SPEC.replace("chain.cu", r".\chain.cu").replace(".py:reference", ".py").replace(" * ", "*")
    assert ids(load(spelled, folder="b", encoding=encoding, newline="\r\n")) == ids(load())


def test_data_needs_no_file_and_the_source_is_in_the_id(load, tmp_path):
    sweep = load()
    shutil.rmtree(tmp_path / "a")
    data = json.loads(json.dumps(sweep.to_data()))
    assert ids(Sweep.from_data(data)) == ids(sweep)
    data["kernel"]["source"]["text"] += "// edited\n"
    assert not set(ids(Sweep.from_data(data))) & set(ids(sweep))


def test_the_schema_admits_the_file_and_its_data(load):
    validator = jsonschema.Draft202012Validator(json_schema())
    assert validator.is_valid(yaml.safe_load(SPEC))
    assert validator.is_valid(load().to_data())
    assert not validator.is_valid(yaml.safe_load(SPEC.replace("size: 256", "size: 256, fill: ones")))


def test_a_workload_registered_later_may_have_a_kernel_section(load, monkeypatch):
    text = SPEC.replace("custom", "launchless")
    assert not jsonschema.Draft202012Validator(json_schema()).is_valid(yaml.safe_load(text))
    monkeypatch.setitem(WORKLOADS, "launchless", Launchless())
    validator = jsonschema.Draft202012Validator(json_schema())
    assert validator.is_valid(yaml.safe_load(text))
    assert not validator.is_valid({"workload": "launchless"})
    assert [point.workload for point in load(text).points()] == ["launchless"] * 6
    with pytest.raises(BadInput, match="launchless needs a kernel section"):
        load("workload: launchless")
    with pytest.raises(BadInput, match="only `workload: custom` or `launchless` has"):
        load(SPEC.replace("custom", "gemm"))


def test_an_axis_that_nothing_uses_is_a_warning(load):
    with pytest.warns(UserWarning, match=r"spec.yaml:15: .*uses UNROLL"):
        assert load(SPEC + "  UNROLL: [1, 2]\n").count() == 12
    with pytest.warns(UserWarning, match=r"--set ilp=2: .*uses ilp"):
        load(SPEC, "ilp=2")


@pytest.mark.parametrize(
    ("old", "new", "line", "cause"),
    [
        ("workload: custom", "name: x", 2, "only `workload: custom`"),
        ("chain.cu", "gone.cu", 3, "gone.cu: No such file"),
        ("entry: chain", "entry: chain-2", 4, "not a C identifier"),
        ("entry:", "entyr:", 4, "nearest valid one is entry"),
        ("half", "s4", 6, "is not one of"),
        ("size: 256", "fill: zeros", 6, "either a size"),
        ("size: 256", "size: steps", 6, "steps is no numeric axis or earlier scalar"),
        ("size: 256", "size: min(1, ILP)", 6, "put quotes around"),
        ("size: 256", "size: 9**9**9", 6, "too large"),
        ("name: out", "name: a", 7, "the name a is taken"),
        ("*ILP,", "*ilp,", 7, "ilp is no numeric axis or earlier scalar; the nearest is ILP"),
        ("value: 1000", "value: 1, output: yes", 8, "only a buffer has output"),
        ("4096", "exec(ILP)", 9, "no function 'exec'"),
        ("4096", "mode", 9, "mode is no numeric axis"),
        (", output: true", "", 10, "output: true"),
        ("py:reference", "py:refrence", 10, "nearest is reference"),
        ("chain.py", "chain.cu", 10, "not valid Python"),
        ("8 * ILP", "8 * IPL", 11, "nearest is ILP"),
        ("expect: {HMMA: 8 * ILP}", "grid: [1, 2, 3, 4]", 11, "at most 3 entries"),
        ("expect: {HMMA: 8 * ILP}", "block:\n  - 32\n  - wraps", 13, "wraps is no numeric axis"),
        ("warps_per_block: [", "warps_per_blok: [", 13, "nearest built-in axis is warps_per_block"),
        ("warps_per_block: [", "TILE-M: [", 13, "C identifier"),
        ("warps_per_block: [", "sm_count: [", 13, "the GPU's own"),
        ("[1, 2, 4]", "[1, four]", 7, "ILP is no numeric axis"),
        ("[1, 2, 4]", r'"1\n#include <x>"', 14, "not an integer, a decimal or a C identifier"),
        ("[1, 2, 4]", "[1, 2]\ninclude: [{warps_per_block: 2}]", 15, "ILP is missing"),
    ],
)
def test_mistakes(load, old, new, line, cause):
    with pytest.raises(BadInput) as error:
        load(SPEC.replace(old, new))
    assert f"spec.yaml:{line}: " in str(error.value)
    assert cause in str(error.value)


def test_an_override_that_no_autotune_configuration_has_says_so():
    configs = [{"A": "1", "B": "1"}, {"A": "2", "B": "2"}]
    kernel = {"source": {"text": "def k(A, B): pass", "path": "k.py"}, "entry": "k"}
    kernel["autotune"] = {"kernel": "tuned", "axes": ["A", "B"], "configs": configs}
    with pytest.raises(BadInput, match=r"--set A=1: no point is left: .*`autotune` has no such"):
        Sweep.from_data({"workload": "custom", "kernel": kernel}, ["A=1", "B=2"])
