"""The sweeps that a newcomer runs first have points for every architecture."""

from contextlib import suppress

import pytest
from tcsweep.kernels.errors import NoMeasurement
from tcsweep.kernels.hardware.gpus import GPUS
from tcsweep.kernels.workloads import WORKLOADS
from tcsweep.results import load
from tcsweep.sweeps import Sweep

FIRST = ("quickstart", "fleet-check", "occupancy", "gemm")


def has_point_for(sweep, gpu):
    for point in sweep.points():
        with suppress(NoMeasurement):
            return bool(WORKLOADS[point.workload].plan(point, gpu))
    return False


@pytest.mark.parametrize("name", FIRST)
def test_every_card_has_a_point(name):
    sweep = Sweep.load(name)
    assert [key for key, gpu in GPUS.items() if not has_point_for(sweep, gpu)] == []


def test_they_keep_the_points_of_the_data_set():
    rows = load("builtin")
    for name in FIRST:
        stored = set(rows[rows.tag == f"h100-{name}"].point_id)
        assert stored and stored <= {point.id for point in Sweep.load(name).points()}
