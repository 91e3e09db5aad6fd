"""Protocols, stamps and verdicts, apart from any GPU."""

import itertools

import numpy as np
import pytest
from tcsweep.kernels.errors import Rejected
from tcsweep.kernels.point import Timing
from tcsweep.kernels.workloads.base import SETTLE_S, SUSTAIN_S
from tcsweep.workers import proof, stamps, timing
from tcsweep.workers.proof import Comparison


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
        ([40, *[100] * 20], timing.MOST_SAMPLES),
        ([90, 100, 110, 100, 100], 5),
        (itertools.count(10, 10), timing.MOST_SAMPLES),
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
    return np.array([(sm, first, last, first // 2, last // 2) for sm, first, last in blocks], stamps.STAMP)


def test_an_sms_cycles_span_all_of_its_blocks():
    span = stamps.span(launch((9, 1000, 3000), (2, 0, 2000), (9, 2000, 5000)))
    assert (span.sm_cycles, span.time_us, span.clock_mhz) == (6000, 2.5, 2000)


def test_blocks_that_took_turns_were_not_resident():
    seen, row = stamps.placement(launch((0, 0, 10), (1, 0, 10), (0, 10, 20), (1, 5, 20))), {}
    assert seen == (2, 1.5, True, False)
    with pytest.raises(Rejected, match="residency"):
        proof.residency(row, seen, 2, 2)
    assert row == {"resident": False}


def test_uneven_placement_is_flagged():
    row = {}
    proof.residency(row, stamps.placement(launch((0, 0, 9), (0, 1, 9), (0, 2, 9), (1, 0, 9))), 2, 2)
    assert row == {"resident": True, "flags": ["uneven_placement"]}


def test_the_bound_rejects_the_impossible_and_flags_a_doubtful_table():
    row = {}
    proof.bound(row, 510, 512, "FMA/clk/SM", peak=256)
    assert row == {"bounded": True, "flags": ["over_tabled_peak"]}
    with pytest.raises(Rejected, match="bound"):
        proof.bound(row, 518, 512, "FMA/clk/SM")
    proof.bound(unknown := {}, 518, None, "FMA/clk/SM")
    assert (row["bounded"], unknown) == (False, {})


@pytest.mark.parametrize(
    "found", [Comparison(2, 100, 0, 0), Comparison(0, 100, 1, 0), Comparison(0, 100, 0, 1)]
)
def test_an_error_an_infinity_or_poison_fails_the_verification(found):
    with pytest.raises(Rejected, match="verification"):
        proof.verify(row := {}, found, 0.01)
    assert row == {"verified": False}
