"""Protocols, stamps and verdicts, apart from any GPU."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from measuring import mma
from tcsweep.kernels.errors import Rejected
from tcsweep.kernels.hardware import GPUS
from tcsweep.kernels.point import Timing
from tcsweep.kernels.workloads import WORKLOADS
from tcsweep.kernels.workloads.base import SETTLE_S, SUSTAIN_S
from tcsweep.workers import checks
from tcsweep.workers.timing import protocol as timing
from tcsweep.workers.timing import timestamps


class Scripted:
    """Each sample takes 0.1 s on a clock of its own."""

    noise_target = 0.01

    def __init__(self, values):
        self.values, self.now, self.calls = iter(values), 0.0, []

    def figure(self, sample):
        return sample

    def warm_up(self, launches):
        self.calls.append(("warm_up", launches))

    def sample(self, count):
        self.now += 0.1 * count
        return list(itertools.islice(self.values, count))

    def back_to_back(self, launches):
        self.calls.append(("back_to_back", launches))
        return self.sample(1)


@pytest.mark.parametrize(
    ("values", "taken"),
    [
        ([100, 100, 150], 3),
        ([40, *[100] * 20], timing.MAX_SAMPLES),
        ([90, 100, 110, 100, 100], 5),
        (itertools.count(10, 10), timing.MAX_SAMPLES),
    ],
)
def test_a_burst_stops_when_its_median_is_steady(values, taken):
    assert len(timing.collect(Scripted(values), "burst")) == taken


def test_sustained_samples_come_after_the_settling():
    sampler = Scripted(itertools.count(0, 0.1))
    samples = timing.collect(sampler, "sustained", clock=lambda: sampler.now)
    assert samples[0] >= SETTLE_S - 1e-9 and 0.1 * len(samples) >= SUSTAIN_S


def test_a_fixed_protocol_is_followed():
    sampler = Scripted([7])
    assert timing.collect(sampler, "burst", Timing(0, 200, 5.0), sleep=sampler.calls.append) == [7]
    assert sampler.calls == [5.0, ("warm_up", 0), ("back_to_back", 200)]


def test_slow_stretches_count_only_under_sustained_load():
    assert (timing.typical([1, 1, 4], "burst"), timing.typical([1, 1, 4], "sustained")) == (1, 2)


def launch(*blocks):
    return np.array(
        [(sm, first, last, first // 2, last // 2) for sm, first, last in blocks], timestamps.STAMP
    )


def test_an_sms_cycles_span_all_of_its_blocks():
    span = timestamps.span(launch((9, 1000, 3000), (2, 0, 2000), (9, 2000, 5000)))
    assert (span.sm_cycles, span.time_us, span.clock_mhz) == (6000, 2.5, 2000)


GPU = replace(GPUS["h100"], sm_count=2)
PLAN = WORKLOADS["microbench"].plan(mma(blocks_per_sm=2), GPU)


def test_blocks_that_took_turns_were_not_resident():
    seen, row = (
        timestamps.placement(launch((0, 0, 10), (1, 0, 10), (0, 10, 20), (1, 5, 20))),
        {"blocks_per_sm": 2},
    )
    assert seen == (2, 1.5, True, False)
    with pytest.raises(Rejected, match="residency"):
        checks.residency(row, seen, PLAN, GPU)
    assert row["resident"] is False


def test_uneven_placement_is_flagged():
    row = {"blocks_per_sm": 2}
    checks.residency(row, timestamps.placement(launch((0, 0, 9), (0, 1, 9), (0, 2, 9), (1, 0, 9))), PLAN, GPU)
    assert (row["resident"], row["flags"]) == (True, ["uneven_placement"])


def test_the_bound_rejects_the_impossible_and_flags_a_doubtful_table():
    def bound(work, ceiling):
        row = {"fma_per_clk_per_sm": work, "peak_fma_per_clk_per_sm": 256}
        checks.bound_rate(row, "tflops", ceiling, False, GPU, 1980)
        return row.get("bounded"), row.get("flags")

    assert (bound(510, 512), bound(518, None)) == ((True, ["over_tabled_peak"]), (None, None))
    with pytest.raises(Rejected, match="bound"):
        bound(518, 512)
