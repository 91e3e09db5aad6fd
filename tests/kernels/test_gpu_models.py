from pathlib import Path

import pytest
import yaml
from measuring import mma
from tcsweep.kernels.errors import BadInput
from tcsweep.kernels.hardware import DTYPES, gpus
from tcsweep.kernels.hardware.gpus import CLASSES, GPUS, LIMITS, by_key, identify
from tcsweep.kernels.roofline import Roofline
from tcsweep.kernels.workloads import WORKLOADS


@pytest.mark.parametrize(
    ("name", "sm", "sm_count", "key"),
    [
        ("NVIDIA H100 80GB HBM3", 90, 132, "h100"),
        ("NVIDIA H100 PCIe", 90, 114, "h100-pcie"),
        ("NVIDIA H100 NVL", 90, 132, "h100-nvl"),
        ("NVIDIA H200 NVL", 90, 132, "h200-nvl"),
        ("NVIDIA H800", 90, 132, "h800"),
        ("NVIDIA H800 PCIe", 90, 114, "h800-pcie"),
        ("NVIDIA H800 NVL", 90, 132, None),
        ("NVIDIA H20", 90, 78, "h20"),
        ("NVIDIA H20-3e", 90, 78, "h20"),
        ("NVIDIA H200", 90, 132, "h200"),
        ("NVIDIA GH200 480GB", 90, 132, "gh200"),
        ("NVIDIA GH200 144G HBM3e", 90, 132, "gh200"),
        ("NVIDIA B200", 100, 148, "b200"),
        ("NVIDIA GB200", 100, 152, "gb200"),
        ("NVIDIA B300 SXM6 AC", 103, 148, "b300"),
        ("NVIDIA GB300", 103, 152, "gb300"),
        ("NVIDIA Thor", 110, 20, "thor"),
        ("NVIDIA GB10", 121, 48, "gb10"),
        ("NVIDIA GeForce RTX 5090", 120, 170, "rtx5090"),
        ("NVIDIA GeForce RTX 5090 D v2", 120, 170, None),
        ("NVIDIA GeForce RTX 5080", 120, 84, "rtx5080"),
        ("NVIDIA GeForce RTX 5080 Laptop GPU", 120, 60, None),
        ("NVIDIA RTX PRO 6000 Blackwell Server Edition", 120, 188, "rtxpro6000-server"),
        ("NVIDIA RTX PRO 6000 Blackwell Max-Q Workstation Edition", 120, 188, "rtxpro6000-maxq"),
        ("NVIDIA A800-SXM4-80GB", 80, 108, "a800"),
        ("NVIDIA A800 80GB PCIe", 80, 108, "a800"),
        ("NVIDIA A30", 80, 56, "a30"),
        ("Orin", 87, 16, "orin"),
        ("Tesla V100S-PCIE-32GB", 70, 80, "v100s"),
        ("NVIDIA A100-SXM4-80GB", 80, 108, "a100"),
        ("NVIDIA A100-SXM4-40GB MIG 3g.20gb", 80, 42, None),
        ("NVIDIA A10G", 86, 80, "a10g"),
        ("NVIDIA L40S", 89, 142, "l40s"),
        ("NVIDIA L40", 89, 142, "l40"),
        ("NVIDIA GeForce RTX 4090 Laptop GPU", 89, 76, None),
        ("Tesla V100-SXM2-16GB", 70, 80, "v100"),
        ("Tesla T4", 75, 40, "t4"),
    ],
)
def test_a_card_is_known_by_name_and_sm_count(name, sm, sm_count, key):
    assert identify(name, sm, sm_count).key == key


def test_an_unknown_card_is_planned_with_no_peak_but_still_bounded():
    gpu = identify("NVIDIA RTX A5000", 86, 64)
    assert WORKLOADS["microbench"].plan(mma(), gpu).columns["peak_fma_per_clk_per_sm"] is None
    assert gpu.ceiling("f16") == 512


def test_the_peaks_give_the_datasheets_figures():
    for gpu in GPUS.values():
        assert gpu.bandwidth_gb_per_s > 100
        for name, tflops in gpu.datasheet_tflops.items():
            peak = CLASSES[gpu.rate_class]["peaks"][name]
            if clock_mhz := (name == "f64" and gpu.f64_clock_mhz) or gpu.datasheet_clock_mhz:
                assert 2 * peak * gpu.sm_count * clock_mhz / 1e6 == pytest.approx(tflops, rel=0.015), gpu.key
            elif gpu.max_clock_mhz:  # a datasheet that names no clock assumes one a little under the highest
                assert 0.85 < tflops * 1e6 / (2 * peak * gpu.sm_count * gpu.max_clock_mhz) <= 1, gpu.key


@pytest.mark.parametrize("sm", LIMITS)
def test_any_card_of_an_architecture_has_a_ceiling(sm):
    gpu = identify("a card of next year", sm, 7)
    types = ["f16", *["s8"] * (sm > 70), *["bf16", "tf32"] * (sm >= 80), *["e4m3"] * (sm >= 89)]
    assert all(map(gpu.ceiling, types))


@pytest.mark.parametrize(("key", "input_type"), [("gb10", "bf16"), ("orin", "bf16"), ("thor", "s8")])
def test_a_rate_that_no_source_gives_is_bounded_but_is_no_peak_and_no_roof(key, input_type):
    gpu, gemm = GPUS[key], WORKLOADS["gemm"]
    plan = gemm.plan(
        gemm.point({"instruction": "cublas", "shape": "m64n64k64", "input_type": input_type}), gpu
    )
    assert gpu.ceiling(input_type) and plan.columns.get("peak_fma_per_clk_per_sm") is None
    assert Roofline.of(plan, gpu, {"input_type": input_type}).tflops is None


def test_the_clock_of_the_bound_is_never_under_the_drivers_or_the_datasheets():
    assert [GPUS["h100"].highest_clock_mhz(rated) for rated in (1755, 1980, 2100)] == [1980, 1980, 2100]
    assert GPUS["thor"].highest_clock_mhz(1000) >= GPUS["thor"].datasheet_clock_mhz


def test_the_h800_has_the_h100s_peaks_but_for_f64():
    for key in ("h800", "h800-pcie"):
        assert (GPUS[key].peak("f16", "f32"), GPUS[key].peak("f64", "f64")) == (2048, 2)
    assert identify("NVIDIA H800 MIG 1g.10gb", 90, 16).peak("f64", "f64") == 2


@pytest.mark.parametrize("name", ["gpus.yaml", "model.yaml"])
def test_no_key_of_a_table_stands_twice(name):
    nodes = [yaml.compose(Path(gpus.__file__).with_name(name).read_text(), yaml.CSafeLoader)]
    for node in nodes:
        if isinstance(node, yaml.MappingNode):
            keys = [key.value for key, _ in node.value]
            assert len(set(keys)) == len(keys), node.start_mark
            nodes += [value for _, value in node.value]
        elif isinstance(node, yaml.SequenceNode):
            nodes += node.value


def test_the_tables_name_only_what_exists():
    """A slip would silently change a rate. A GPU's unknown key or class already fails on import."""
    rates = {gpus.rate_name(name, accumulator) for name in DTYPES for accumulator in ("f16", "f32")}
    for name, entry in (*gpus.CLASSES.items(), *gpus.GPU_TABLE["cards"].items()):
        assert set(entry["sources"]) <= gpus.SOURCES.keys(), name
        for key in ("peaks", "at_most", "cut_peaks", "datasheet_tflops"):
            assert set(entry.get(key, ())) <= rates, name
    assert all(entry.keys() <= {"sm", "peaks", "at_most", "sources"} for entry in gpus.CLASSES.values())
    assert all(set(entry["classes"]) <= gpus.CLASSES.keys() for entry in gpus.constants())


def test_a_model_may_be_spelled_loosely_and_a_wrong_one_gets_the_nearest():
    assert by_key("RTX 4090").key == "rtx4090"
    with pytest.raises(BadInput, match="the nearest is h100"):
        by_key("h1000")


def test_a_drivers_name_or_an_architecture_leads_to_a_model():
    names = ("NVIDIA B200", "Tesla T4", "NVIDIA GeForce RTX 5090")
    assert [by_key(name).key for name in names] == ["b200", "t4", "rtx5090"]
    with pytest.raises(BadInput, match="the nearest is a100 "):
        by_key("NVIDIA A100-SXM4-40GB MIG 1g.5gb")
    with pytest.raises(BadInput, match="sm_100a is an architecture; name one of its GPU models: b200, gb200"):
        by_key("sm_100a")


def test_a_name_that_is_like_no_model_gets_no_guess():
    with pytest.raises(BadInput, match=r"called 'mi300x' \(`tcsweep list gpus`"):
        by_key("mi300x")
