"""The sweeps that a newcomer runs first have points for every architecture."""

import pytest
from stand_in import card_of
from tcsweep.kernels.hardware.gpus import GPUS
from tcsweep.orchestrator.suggestions import has_point_for, proposals
from tcsweep.results import load
from tcsweep.sweeps import Sweep

FIRST = ("quickstart", "fleet-check", "occupancy", "gemm")


@pytest.mark.parametrize("name", FIRST)
def test_every_card_has_a_point(name):
    sweep = Sweep.load(name)
    assert [key for key, gpu in GPUS.items() if not has_point_for(sweep, gpu)] == []


def test_they_keep_the_points_of_the_data_set():
    rows = load("builtin")
    for name in FIRST:
        stored = set(rows[rows.tag == f"h100-{name}"].point_id)
        assert stored and stored <= {point.id for point in Sweep.load(name).points()}


def test_the_sweep_that_is_proposed_has_the_same_workload():
    cards = [card_of(arch="sm_75", gpu_name="Tesla T4", sm_count=40)] * 2
    assert list(proposals(cards, "gemm")) == ["`tcsweep run gemm` has points for the Tesla T4 (sm_75)."]
    assert "quickstart" in next(proposals(cards, "custom"))
    assert not has_point_for(Sweep.load("gemm-tuning"), GPUS["t4"])
