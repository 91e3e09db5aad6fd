"""The check under sustained load: no alarm on a sound GPU, and a named place for one flipped bit."""

import time

import numpy as np
import pytest
from measuring import card, own_points, point, row, rows, spoil, troubles
from tcsweep.kernels.hardware import DTYPES, NARROW
from tcsweep.kernels.instructions import INSTRUCTIONS
from tcsweep.results.verdicts.health import COUNTERS, IDENTITY
from tcsweep.sweeps import Sweep
from tcsweep.workers.timing import protocol

pytestmark = pytest.mark.gpu

SM = 5
FLEET_CHECK = list(Sweep.load("fleet-check").points())
[MEMORY] = [one for one in FLEET_CHECK if "memory_percent" in one.axes]
UNITS = [one for one in FLEET_CHECK if one is not MEMORY]
# Flips one bit of one accumulator before the loop of the third long launch, so it has to outlast every step.
FLIP = """
__device__ u32 launches_seen;
template <class Acc>
__device__ __forceinline__ void flip(Acc& value, const Arguments& args, u64 mask) {
  if (sm_id() != %d || threadIdx.x != 70 || args.trips <= 2 || atomicAdd(&launches_seen, 1) != 2) mask = 0;
  if constexpr (sizeof(Acc) == 8) *(u64*)&value ^= mask;
  else *(u32*)&value ^= mask;
}
"""


def loaded(**axes):
    return point(mode="sustained", **axes)


@pytest.fixture
def hold(monkeypatch):
    """Sets the seconds for which a point settles, and then is timed."""
    real = protocol.for_seconds

    def set_seconds(seconds):
        monkeypatch.setattr(protocol, "for_seconds", lambda sampler, _, clock: real(sampler, seconds, clock))

    set_seconds(0)
    return set_seconds


@pytest.fixture(autouse=True)
def show_wrong_values(monkeypatch):
    """Prints how the latest launch of a rejected point differs from its answer."""
    from tcsweep.workers.timing.checked_load import CheckedLoad

    objection = CheckedLoad._objection

    def shown(self):
        if words := objection(self):
            data = self._given.data
            found = self._out.get().view(DTYPES[data.out_type].numpy).reshape(-1, data.answer.size)
            issuers, places = (found != data.answer).nonzero()
            pairs = [
                (found[i, at].item(), data.answer[at].item())
                for i, at in zip(issuers[:4], places, strict=False)
            ]
            print(f"{words}; in the latest {len(places)} of {found.size}, as (found, answer) {pairs}")
        return words

    monkeypatch.setattr(CheckedLoad, "_objection", shown)


def show(found):
    names = ("instruction", "shape", "input_type", "operands", "status", "path", "flags", "reason")
    figures = ("power_w", "tflops", "sm_clock_mhz", "fma_per_clk_per_sm", "time_us", "event_time_us")
    for each in found:
        print(*(each.get(name) for name in names), *(f"{name}={each.get(name) or 0:.1f}" for name in figures))


def flipping(monkeypatch):
    """fp8 is summed with 13 bits of fraction, so its lowest bit is the tenth of an f32."""
    struct, flip = "enum Source {", "  flip(d[0][0], args, Op::LOWEST_BIT);\n"
    warps = "  const auto metadata = Operands<Op>::load_metadata(args.metadata);\n"
    groups = "  pin(d);\n\n  start_together(args);"
    lowest = "struct Op {\n  static constexpr u64 LOWEST_BIT = %d;"
    edits = [(struct, FLIP % SM + struct), (warps, flip + warps), (groups, flip + groups)]
    return lambda bit: spoil(monkeypatch, "microbench", *edits, ("struct Op {", lowest % bit))


def test_a_sound_gpu_gives_every_units_exact_answer(hold):
    hold(0.03)
    found = rows(card(), UNITS)
    show(found)
    assert troubles(found, ("ok", "unsupported")) == []
    assert all(
        each["verified"] and each["sms_used"] == card().card.sm_count for each in found if "tflops" in each
    )


def test_every_form_gives_its_exact_answer(hold, monkeypatch):
    monkeypatch.setattr("tcsweep.workers.timing.checked_load.REDRAW_S", 0)
    hold(0.004)
    forms = [op for op in INSTRUCTIONS if op.runs_on(card().builder.gpu.sm) and op.shape.n <= 16]
    points = [
        loaded(
            **{
                "instruction": op.family,
                "shape": str(op.shape),
                "scaling": op.scaling,
                "cluster": op.cluster,
            },
            **{"input_type": op.input_type, "accumulate_type": op.accumulate_type, "iterations": 64},
            fill=("normal", "uniform", "normal", "zeros", "normal")[number % 5],
        )
        for number, op in enumerate(forms)
        if not (op.is_async and op.shape.n == 8)
    ]
    assert troubles(rows(card(), points)) == []


@pytest.mark.parametrize("is_narrow", [False, True])
def test_one_flipped_bit_is_found_and_its_sm_named(hold, monkeypatch, is_narrow):
    flipping(monkeypatch)(2**10 if is_narrow else 1)
    chosen = [one for one in UNITS if (one.axes.get("input_type") in NARROW) == is_narrow]
    found = rows(card(), [one for one in chosen if one.axes["instruction"] != "tcgen05"])
    found = [each for each in found if each["status"] != "unsupported"]
    show(found)
    for each in found:
        assert f"1 wrong word from {each['instruction']} {each['input_type']} on SM {SM}," in each["reason"]
        assert (each["status"], each["verified"]) == ("rejected", False)


@pytest.mark.parametrize("is_flipped", [False, True])
def test_one_flipped_bit_of_memory_is_found_and_its_place_named(hold, monkeypatch, is_flipped):
    helpers, word = card().context.helpers, 2**27 + 11
    scrub = helpers.scrub

    def flip_after(found, words, seed, passes_before):
        scrub(found, words, seed, passes_before)
        print(f"pass {passes_before} over {words.nbytes / 1e9:.1f} GB at {time.monotonic() - began:.3f} s")
        if is_flipped and passes_before == 1:
            words[word : word + 1].set(words[word : word + 1].get() ^ np.uint64(1))

    monkeypatch.setattr(helpers, "scrub", flip_after)
    began = time.monotonic()
    show([found := row(card(), MEMORY)])
    print(f"all in {time.monotonic() - began:.3f} s")
    assert found["status"] == ("rejected" if is_flipped else "ok")
    assert (
        not is_flipped or f"1 wrong word in memory, with bits 0x1 at byte {8 * word:,} of" in found["reason"]
    )


def test_chains_of_loads_are_right_after_any_number_of_steps():
    found = rows(card(), [point("ldmatrix", ilp=ilp) for ilp in (3, 5, 8)])
    assert troubles(found) == []


def test_nvml_tells_each_part_of_the_health_or_why_not():
    for _ in range(2):
        began, found = time.monotonic(), card().health()
        print(found, f"in {time.monotonic() - began:.4f} s")
    assert all(name in found or name in str(found["denied"]) for name in (*IDENTITY, *COUNTERS, "xids"))


@pytest.mark.parametrize("wrong_launch", [-1, 700, 1500])
def test_every_launch_of_an_operators_own_kernel_is_checked(hold, wrong_launch):
    source = f"""__device__ int launches;
    __global__ void k(const int* x, int* y) {{
      const int i = blockIdx.x * blockDim.x + threadIdx.x;
      y[i] = 3 * x[i] ^ (i == 77 && launches++ == {wrong_launch});
    }}"""
    x, y = ({"name": name, "type": "s32", "shape": [64, 128], "output": name == "y"} for name in "xy")
    points = own_points(source, [x, y], "3 * x", {"mode": "sustained"}, tolerance=0, grid=64, block=128)
    show(found := rows(card(), points))
    assert found[0]["status"] == ("ok" if wrong_launch < 0 else "rejected")
