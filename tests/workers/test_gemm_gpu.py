import random
from dataclasses import replace
from unittest import mock

import pytest
from measuring import card, point, predictor, row, rows, troubles
from tcsweep.kernels.point import Timing
from tcsweep.kernels.workloads import WORKLOADS

pytestmark = pytest.mark.gpu

SHAPES = ["m1n1k1", "m8n8k8", "m1024n4096k2048", "m1000n1000k1000", "m4097n513k129"]
TYPES = [
    {"input_type": "f16"},
    {"input_type": "f16", "accumulate_type": "f16"},
    {"input_type": "bf16"},
    {"input_type": "bf16", "output_type": "f32"},
    {"input_type": "tf32"},
    {"input_type": "s8"},
    {"input_type": "e4m3"},
    {"input_type": "e4m3", "accumulate_type": "f16"},
    {"input_type": "e4m3", "fast_accumulate": False},
    {"input_type": "e5m2"},
]
ROW, BLOCK = ({"input_type": "e4m3", "scaling": scaling} for scaling in ("row", "block"))
SKEWED = {"groups": 5, "routing": "skewed"}  # of which one is empty
FORMS = [
    *({"input_type": "bf16", "layout": order} for order in ("nn", "nt", "tt")),
    {"batch": 3},
    {"batch": 3, "layout": "nt"},
    {"groups": 4},
    SKEWED,
    SKEWED | {"layout": "tt"},
    *(scaled | many for scaled in (ROW, BLOCK) for many in ({}, SKEWED, {"batch": 2})),
]
FORM_SHAPES = ["m1n1k1", "m1n300k1000", "m333n129k257", "m1024n1024k1024"]


def gemm(instruction, shape, **axes):
    return point("gemm", instruction=instruction, shape=shape, **axes)


def exists(one):
    return not WORKLOADS["gemm"].why_not(WORKLOADS["gemm"].settings(one.axes))


def require(instruction):
    sm = card().builder.gpu.sm
    if sm < 89 or (instruction == "wgmma" and sm != 90):
        pytest.skip(f"not every {instruction} GEMM runs on sm_{sm}")


@pytest.mark.parametrize("instruction", ["cublas", "wmma", "mma", "wgmma"])
def test_every_type_is_right_at_awkward_shapes(instruction):
    require(instruction)
    points = [gemm(instruction, shape, **types) for types in TYPES for shape in SHAPES]
    found = rows(card(), filter(exists, points))
    may_refuse = [
        each for each in found if instruction == "cublas" and each["input_type"] in ("e4m3", "e5m2", "s8")
    ]
    assert troubles(may_refuse, ("ok", "unsupported")) == []
    assert troubles([each for each in found if each not in may_refuse]) == []
    measured = [each for each in found if each["status"] == "ok"]
    assert all(each["verified"] and each["bounded"] for each in measured)
    assert {each.get("audited") for each in measured} == {None if instruction == "cublas" else True}


@pytest.mark.parametrize("instruction", ["cublas", "mma", "wgmma"])
def test_every_form_is_right_at_awkward_shapes(instruction):
    require(instruction)
    forms = [form for form in FORMS if instruction != "mma" or not {"groups", "scaling"} & form.keys()]
    found = rows(card(), [gemm(instruction, shape, **form) for form in forms for shape in FORM_SHAPES])
    assert troubles(found) == []
    assert all(each["verified"] for each in found)
    several = [each for each in found if "several_calls" in each["flags"]]
    assert bool(several) == (instruction == "cublas")
    assert all(each["kernel_count"] > 1 for each in several)


def test_the_skinny_kernel_is_right_in_every_tile():
    require("wgmma")
    rng, points = random.Random(3), []
    for m, n, steps in ((8, 4, 2), (8, 4, 4), (8, 8, 1), (8, 8, 4), (16, 8, 2), (16, 16, 2)):
        for input_type, k in (("bf16", 64), ("f16", 64), ("e4m3", 128)):
            shape = "m{}n{}k{}".format(*(rng.randint(1, most) for most in (40, 700, 9000)))
            axes = {"split_k": rng.choice([1, 2, 4, 8]), "warps_per_block": rng.choice([4, 8])}
            axes |= {"tile": f"m{m}n{n}k{steps * k}", "overlap": rng.random() < 0.3}
            points.append(gemm("wgmma", shape, input_type=input_type, **axes))
    found = rows(card(), points)
    assert troubles(found) == []
    assert all(each["verified"] and not each.get("stages") for each in found)


@pytest.mark.parametrize("place", ["l2", "cluster"])
def test_a_split_k_repeats_bit_for_bit(place):
    from tcsweep.workers.runners.gemm import gemm_job

    require("wgmma")
    found = {"flags": []}
    analysis = card().builder.analyse(
        gemm("wgmma", "m16n512k16384", split_k=7, split_in=place, output_type="f32", cache="warm"), found
    )
    job = gemm_job(card().context, analysis, found)
    d = card().context.scratch("D", job.arrays[2].bytes)
    launch = job.launcher({**job.cases[0].values, "D": d})
    assert len({launch() or d.get().tobytes() for _ in range(50)}) == 1


@pytest.mark.parametrize("may_overlap", [False, True])
def test_a_launch_that_may_start_early_waits_unless_overlap_is_asked_for(may_overlap):
    """As a user's function might launch it. The next launch's stamps show when it began."""
    import cupy
    import numpy as np
    from tcsweep.kernels.plan import Plan
    from tcsweep.workers.cuda import graphs
    from tcsweep.workers.cuda.launch import Launcher

    require("wgmma")
    source = """extern "C" __global__ void k(unsigned long long* ns) {
      asm volatile("griddepcontrol.launch_dependents;");
      asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(ns[0]));
      do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(ns[1]) :: "memory"); while (ns[1] < ns[0] + 100000);
    }"""
    launcher = Launcher(cupy.RawKernel(source, "k").kernel, Plan(kernel=None, block=(1,)), starts_early=True)
    ns = cupy.zeros((3, 2), np.uint64)
    launches = [launcher.bind([np.array([one.data.ptr], np.uint64)]) for one in ns]
    launch = graphs.capture(lambda: [one() for one in launches]).launcher(1 if may_overlap else 3)
    launch()
    began, ended = ns.get().T
    assert list(began[1:] < ended[:-1]) == [may_overlap] * 2


@pytest.mark.parametrize("instruction", ["mma", "wgmma"])
def test_random_shapes_and_settings_are_right(instruction):
    require(instruction)
    rng, points = random.Random(9), []
    while len(points) < (200 if instruction == "wgmma" else 80):
        types = rng.choice(TYPES + FORMS)
        k_tile = {"tf32": 32, "s8": 128, "e4m3": 128, "e5m2": 128}.get(types.get("input_type"), 64)
        if instruction == "wgmma":
            sides = [rng.choice([64, 128, 192, 256]), max(8, 16 * rng.randint(0, rng.choice([4, 16])))]
            swap = rng.random() < 0.4
            tile = "m{}n{}k{}".format(*sides[:: -1 if swap else 1], k_tile)
            settings = {"cluster": rng.choice([1, 2, 4]), "warps_per_block": rng.choice([8, 12, 12, 16, 20])}
            settings |= {"swap": swap, "split_k": rng.choice([1, 2, 3, 7])}
            rare = {
                "multicast": rng.choice("ab"),
                "split_in": rng.choice(["l2", "cluster"]),
                "prefetch": rng.choice([0, 3, 5]),
            }
            settings |= {name: value for name, value in rare.items() if rng.random() < 0.4}
        else:
            tile = (
                f"m{rng.choice([32, 64, 96, 128])}n{rng.choice([32, 64, 128])}k{k_tile // rng.choice([1, 2])}"
            )
            settings = {"warps_per_block": rng.choice([2, 4, 6, 8])}
        settings |= {"tile": tile, "stages": rng.randint(2, 5), "blocks_per_sm": rng.choice([1, 1, 2])}
        settings = {name: value for name, value in settings.items() if rng.random() < 0.7}
        shape = "m{}n{}k{}".format(*(rng.randint(1, rng.choice([100, 3000, 5000])) for _ in range(3)))
        points += filter(exists, [gemm(instruction, shape, **types, **settings)])
    found = rows(card(), points)
    assert troubles(found, ("ok", "infeasible", "unsupported")) == []
    assert sum(each["status"] == "ok" for each in found) >= 40


@pytest.mark.parametrize("instruction", ["cublas", "wmma", "mma", "wgmma"])
def test_in_buffers_of_exact_size(monkeypatch, instruction):
    """The test to run under compute-sanitizer, which sees no overrun within a pool's larger blocks."""
    import cupy

    require(instruction)
    monkeypatch.setattr("tcsweep.workers.runners.harness.JITTER_US", 1e9)  # times are the sanitizer's
    points = [gemm(instruction, shape, cache="warm", **types) for types in TYPES[1:4:2] for shape in SHAPES]
    forms = [gemm(instruction, shape, cache="warm", **form) for form in FORMS for shape in FORM_SHAPES[1:3]]
    points += [one for one in forms if row(predictor("h100"), one)["status"] == "predicted"]
    with cupy.cuda.using_allocator(None):
        for one in points:
            card().context.release()
            assert troubles([row(card(), replace(one, timing=Timing(warmup=0, launches=1)))]) == []


def test_tiny_shapes_show_their_waste():
    whole, padded = rows(card(), [gemm("wmma", "m16n16k16"), gemm("wmma", "m8n8k8")])
    assert (whole["sms_used"], whole["useful_fraction"]) == (1, 1)
    assert (padded["sms_used"], padded["useful_fraction"]) == (1, 1 / 8)


def test_an_f16_accumulator_is_less_exact_and_overflows():
    shape = "m256n256k4096"
    wide, narrow = (row(card(), gemm("wmma", shape, accumulate_type=name)) for name in ("f32", "f16"))
    assert narrow["max_rel_error"] > 3 * wide["max_rel_error"]
    overflowed = row(card(), gemm("wmma", shape, accumulate_type="f16", fill_scale=64))
    assert (overflowed["status"], overflowed["flags"]) == ("rejected", ["overflow"])
    assert "overflowed" in overflowed["reason"]
    assert row(card(), gemm("wmma", shape, output_type="f32", fill_scale=64))["status"] == "ok"


def test_zeros_are_timed_after_random_data_is_verified():
    found = row(card(), gemm("cublas", "m512n512k512", fill="zeros"))
    assert found["status"] == "ok" and found["max_rel_error"] > 0


def test_a_shape_beyond_the_memory_is_infeasible():
    found = row(card(), gemm("cublas", "m400000n400000k64"))
    assert found["status"] == "infeasible" and "GiB" in found["reason"]


def test_sustained_load_has_no_rests_where_the_launch_queue_fills(monkeypatch):
    """On Hopper, cuBLAS's graphs for this shape fill it."""
    block_stream, context = mock.Mock(wraps=card().context.helpers.block_stream), card().context
    monkeypatch.setattr(context.helpers, "block_stream", block_stream)
    one = gemm("cublas", "m2560n2560k2560", input_type="bf16")
    assert row(card(), one)["status"] == "ok"  # which also settles the algorithm
    block_stream.reset_mock()
    found = row(card(), gemm("cublas", "m2560n2560k2560", input_type="bf16", mode="sustained"))
    assert found["status"] == "ok" and block_stream.call_count < 12
