import pickle
import random
import re
from dataclasses import replace

import pytest
from measuring import point, predictor, row
from tcsweep.kernels.errors import Infeasible, Unsupported
from tcsweep.kernels.hardware.gpus import GPUS
from tcsweep.kernels.workloads import WORKLOADS
from tcsweep.kernels.workloads.gemm import hopper

H100 = replace(GPUS["h100"], l2_bytes=50 * 2**20, memory_bytes=80 * 2**30)


def plan(instruction, shape="m4096n4096k4096", gpu=H100, **axes):
    return WORKLOADS["gemm"].plan(point("gemm", instruction=instruction, shape=shape, **axes), gpu)


@pytest.mark.parametrize(
    ("instruction", "model"), [("wmma", "t4"), ("mma", "rtx3090"), ("mma", "a100"), ("wgmma", "h100")]
)
def test_every_shape_gets_a_plan_that_fits(instruction, model):
    rng, gpu = random.Random(5), GPUS[model]
    for _ in range(100):
        found = plan(instruction, "m{}n{}k{}".format(*(int(2 ** rng.uniform(0, 15)) for _ in range(3))), gpu)
        assert found.dynamic_smem_bytes <= gpu.limits.smem_per_sm - gpu.limits.smem_reserved
        assert 0 < found.columns["useful_fraction"] <= 1
        assert found.blocks % found.columns.get("cluster", 1) == 0


def test_the_textbook_kernel():
    assert (plan("wmma").columns["tile"], plan("wmma").warps) == ("m64n64k16", 16)
    assert plan("wmma", "m8n8k8").columns["useful_fraction"] == 1 / 8


def test_the_hopper_planner_follows_the_shape_and_keeps_what_is_asked():
    large, small = plan("wgmma").columns, plan("wgmma", "m512n512k512").columns
    assert (large["tile"], large["cluster"], large["grid_blocks"]) == ("m128n256k64", 2, 128)
    assert small["grid_blocks"] > 512 * 512 / (128 * 256)
    asked = {"stages": 3, "cluster": 4, "warps_per_block": 16}
    assert asked.items() <= plan("wgmma", **asked).columns.items()


def test_few_rows_fill_the_card_by_swapping_or_splitting():
    narrow, long = plan("wgmma", "m8n1280k8192", stages=8).columns, plan("wgmma", "m64n16k500000").columns
    assert narrow["swap"] and narrow["split_k"] > 1 and long["split_k"] > 16
    assert min(narrow["grid_blocks"], long["grid_blocks"]) > 64
    asked = {"split_k": 3, "swap": True, "multicast": "a", "prefetch": 0}
    assert asked.items() <= plan("wgmma", "m32n4096k4096", **asked).columns.items()


def test_the_skinny_kernel_takes_few_rows_unless_the_pipeline_is_tuned():
    def is_skinny(shape, **axes):
        return "gemm_skinny<Op>" in plan("wgmma", shape, **axes).kernel.source

    assert is_skinny("m1n4096k4096") and is_skinny("m64n64k4096") and not is_skinny("m64n4096k4096")
    assert not is_skinny("m1n4096k4096", stages=4) and not is_skinny("m1n4096k4096", output_type="f32")
    asked = {"tile": "m16n8k128", "warps_per_block": 8, "split_k": 4}
    assert asked.items() <= plan("wgmma", "m40n512k4096", **asked).columns.items()


@pytest.mark.parametrize(
    ("shape", "model", "is_ours"),
    [
        ("m1n4096k4096", "h100", True),
        ("m128n256k7168", "h200", True),
        ("m128n8192k1024", "h100", False),
        ("m4096n4096k4096", "h100", False),
        ("m1n4096k4096", "a100", False),
    ],
)
def test_a_caller_gets_a_plan_only_where_it_should_beat_cublas(shape, model, is_ours):
    layout = replace(plan("wgmma", shape).layout, is_callers=True)
    found = hopper.plan_if_quicker(layout, GPUS[model], overlap=False)
    assert bool(found) == is_ours
    assert not found or found.columns["split_in"] != "l2"


def test_a_split_in_clusters_has_a_block_for_each_part_of_every_tile():
    asked = {"tile": "m128n128k64", "cluster": 2, "split_k": 3}
    in_cluster, in_l2 = (plan("wgmma", **asked, split_in=place).columns for place in ("cluster", "l2"))
    assert (in_cluster["split_in"], in_cluster["grid_blocks"]) == ("cluster", 32 * 32 * 3)
    assert (in_l2["split_in"], in_l2["grid_blocks"]) == ("l2", 132)
    assert plan("wgmma", split_in="cluster").columns["split_k"] > 1
    assert plan("wgmma", split_in="cluster", split_k=1).columns["split_in"] is None


def test_a_consumer_beyond_the_edge_is_no_padding():
    assert plan("wgmma", "m192n4096k4096", tile="m128n256k64", swap=False).columns["useful_fraction"] == 1


@pytest.mark.parametrize("routing", ["even", "skewed"])
@pytest.mark.parametrize(("rows", "groups"), [(1, 8), (333, 5), (4096, 128)])
def test_groups_share_out_every_row_and_read_only_the_bs_they_use(rows, groups, routing):
    found = plan("cublas", f"m{rows}n256k128", groups=groups, routing=routing)
    products = found.layout.products
    assert [one.d_row for one in products] == [
        sum(one.rows for one in products[:i]) for i in range(len(products))
    ]
    assert sum(one.rows for one in products) == rows and found.flops == 2 * rows * 256 * 128
    assert (len(products) < groups) == (routing == "skewed" or rows < groups)
    assert found.bytes == 2 * (rows * 128 + len(products) * 256 * 128 + rows * 256)


@pytest.mark.parametrize(
    "axes",
    [
        {"shape": "m16n4096k4096", "input_type": "e5m2", "scaling": "block", "groups": 8},
        {"input_type": "e4m3", "scaling": "row", "batch": 2},
        {"layout": "nt", "split_k": 2, "split_in": "l2"},
        {"input_type": "e4m3", "scaling": "row", "tile": "m256n192k128"},
        {"groups": 3, "cluster": 2, "split_k": 3, "split_in": "cluster"},
        {"shape": "m4096n4096k512", "split_k": 2, "split_in": "l2", "tile": "m128n256k64"},
        {"instruction": "mma", "layout": "nt", "batch": 2},
    ],
)
def test_the_forms_compile_and_pass_the_audit(axes):
    found = row(predictor("h100"), point("gemm", **{"instruction": "wgmma", "shape": "m512n512k512"} | axes))
    assert (found["status"], found["audited"], found["spill_bytes"]) == ("predicted", True, 0)


@pytest.mark.parametrize(
    ("instruction", "axes", "words"),
    [
        ("wgmma", {"input_type": "e4m3", "layout": "nn"}, "needs layout tn"),
        ("mma", {"groups": 4}, "no `groups`; cublas and wgmma have"),
        ("wmma", {"batch": 4}, "no `batch`; cublas, mma and wgmma have"),
        ("cublas", {"groups": 4, "layout": "nn"}, "layout tn or tt"),
        ("cublas", {"input_type": "e5m2"}, "e5m2 by e5m2"),
    ],
)
def test_what_an_implementation_lacks_is_unsupported(instruction, axes, words):
    with pytest.raises(Unsupported, match=words):
        plan(instruction, **axes)


def test_every_contender_has_the_same_matrices():
    layout = plan("cublas", "m1024n1024k1024").layout
    assert layout == plan("wgmma", "m1024n1024k1024").layout


@pytest.mark.parametrize(
    ("instruction", "axes", "words"),
    [
        ("wgmma", {"tile": "m128n256k64", "stages": 5}, "5 stages need 240 KiB .* stages 4 would fit"),
        ("wgmma", {"tile": "m128n256k64", "warps_per_block": 8}, "registers"),
        ("wgmma", {"tile": "m192n256k64", "warps_per_block": 16}, "registers"),
        ("wgmma", {"tile": "m100n256k64"}, "tile m128n256k64 would fit"),
        ("wgmma", {"shape": "m64n64k128", "split_k": 3}, "split_k 2 would fit"),
        ("wgmma", {"tile": "m128n80k64", "layout": "tt"}, "B in 64s"),
        ("wgmma", {"tile": "m64n48k64", "layout": "nt"}, "B in 64s.*; tile m64n64k64 would fit"),
        ("wgmma", {"tile": "m128n128k32", "stages": 6}, "K of 64; tile m128n128k64 would fit"),
        ("wgmma", {"prefetch": 8, "stages": 4}, "prefetch 4 would fit"),
        ("wgmma", {"blocks_per_sm": 8}, "registers.*; blocks_per_sm 6 would fit"),
        ("wgmma", {"cluster": 4, "split_k": 3, "split_in": "cluster"}, "take 12; split_k 2 would fit"),
        ("wgmma", {"tile": "m128n256k64", "stages": 2, "split_k": 8, "split_in": "cluster"}, "more stages"),
        ("wgmma", {"cluster": 3}, "cluster 1, 2 or 4"),
        ("mma", {"tile": "m128n128k64", "warps_per_block": 6}, "warps_per_block 4 would fit"),
        ("wmma", {"tile": "m64n64k16", "warps_per_block": 8}, "warps_per_block 16 would fit"),
        ("cublas", {"shape": "m400000n400000k64"}, "GiB"),
    ],
)
def test_a_refusal_says_what_would_work(instruction, axes, words):
    with pytest.raises(Infeasible, match=words):
        plan(instruction, **axes)


def test_every_remedy_of_the_hopper_planner_fits():
    rng, remedies = random.Random(3), 0
    choices = {
        "layout": ["tn", "nn", "nt"],
        "tile": [f"m{m}n{n}k{k}" for m in (8, 24, 64, 128, 256) for n in (48, 64, 256) for k in (32, 64, 64)],
        "stages": [2, 6, 26],
        "cluster": [1, 2, 3, 4],
        "multicast": ["a", "b", "both"],
        "split_k": [2, 5, 40, 200],
        "split_in": ["l2", "cluster"],
        "swap": [False, True],
        "prefetch": [0, 14],
        "warps_per_block": [8, 10, 20],
        "blocks_per_sm": [2, 7],
    }
    for _ in range(60):
        axes = {name: rng.choice(values) for name, values in choices.items() if rng.random() < 0.35}
        try:
            plan("wgmma", **axes)
        except Infeasible as refusal:
            remedy, remedies = re.fullmatch(".*; (.*) would fit", str(refusal))[1], remedies + 1
            if remedy.startswith("the planner's own"):
                plan("wgmma", **{name: value for name, value in axes.items() if name not in remedy.split()})
                continue
            name, values = remedy.split(" ", 1)
            for value in re.split(", | or ", values):
                axis = next(one for one in WORKLOADS["gemm"].axes if one.name == name)
                plan("wgmma", **axes | {name: axis.parse(value)})
    assert remedies > 20


def test_a_refusal_reaches_another_process_with_its_remedy():
    with pytest.raises(Infeasible) as refusal:
        plan("wgmma", cluster=3)
    copy = pickle.loads(pickle.dumps(refusal.value))
    assert isinstance(copy, Infeasible) and str(copy) == str(refusal.value)


def test_a_deep_prefetch_gets_its_stages():
    found = plan("wgmma", "m1n4096k4096", prefetch=16).columns
    assert (found["stages"], found["prefetch"]) == (16, 16)


def test_a_large_product_that_is_swapped_gets_a_large_tile():
    assert int(re.match("m([0-9]+)", plan("wgmma", swap=True).columns["tile"])[1]) >= 128


def test_clusters_of_four_are_planned_for_the_sms_that_hold_them():
    assert plan("wgmma", "m8192n8192k8192", cluster=4).columns["grid_blocks"] == 120


@pytest.mark.parametrize(
    ("instruction", "model", "input_type"),
    [("mma", "t4", "f16"), ("wgmma", "a100", "f16"), ("cublas", "a100", "e4m3")],
)
def test_what_a_card_lacks_is_unsupported(instruction, model, input_type):
    with pytest.raises(Unsupported, match="sm_"):
        plan(instruction, gpu=GPUS[model], input_type=input_type)
