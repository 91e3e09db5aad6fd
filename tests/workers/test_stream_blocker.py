"""When a round of samples waits behind a gate, with a scripted host."""

from unittest import mock

import pytest

pytest.importorskip("cupy")
from tcsweep.workers.timing.events import StreamBlocker

UNITS, DEVICE_US = 1500, 48
QUICK, SLOW, BLOCKED, OUTLASTS = 1, 60, 40, 90  # the host's µs for a unit


def gates(mode, paces):
    helpers, found = mock.MagicMock(), []
    start = StreamBlocker(helpers, mode)
    for host_us in paces:
        helpers.reset_mock()
        clock = mock.patch("time.perf_counter", side_effect=[0, UNITS * host_us / 1e6])
        with clock, start.queuing(UNITS, DEVICE_US):
            found.append(helpers.block_stream.called)
    return found


def test_a_burst_is_always_gated():
    assert all(gates("burst", [QUICK, QUICK, OUTLASTS, OUTLASTS, QUICK]))


@pytest.mark.parametrize(
    ("paces", "expected"),
    [
        ([QUICK, QUICK, QUICK], [True, False, False]),
        ([SLOW, SLOW, SLOW], [True, True, True]),
        ([OUTLASTS, SLOW, OUTLASTS, SLOW, SLOW], [True] * 5),
        ([SLOW, OUTLASTS, OUTLASTS, BLOCKED, BLOCKED], [True, True, True, False, False]),
        ([QUICK, BLOCKED, OUTLASTS, OUTLASTS, BLOCKED, BLOCKED], [True, False, True, True, False, False]),
    ],
    ids=["quick", "slow", "slow, with stalls", "a full queue behind a gate", "a full queue without one"],
)
def test_sustained_load_rests_only_for_a_slow_host(paces, expected):
    assert gates("sustained", paces) == expected
