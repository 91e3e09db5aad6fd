"""Which cards may go on with a run, tried on an unfinished run of the first release."""

import shutil
from dataclasses import replace

import pytest
from synthetic import STORE_V1
from tcsweep.kernels.errors import Unavailable
from tcsweep.orchestrator.driver.resume_state import ResumeState
from tcsweep.orchestrator.ray.pool import ActorSlot
from tcsweep.results.store import find_run, parts
from tcsweep.results.store.manifest import Manifest
from tcsweep.sweeps import Sweep


@pytest.fixture(scope="module")
def ledger(tmp_path_factory):
    run_dir = shutil.copytree(find_run(STORE_V1, "h100-quickstart"), tmp_path_factory.mktemp("old") / "run")
    parts(run_dir)[-1].unlink()
    manifest = Manifest.read(run_dir)
    return ResumeState.read(run_dir, manifest, Sweep.from_data(manifest.spec))


def test_a_finished_run_stays_finished_though_all_has_gained_values(tmp_path):
    run_dir = shutil.copytree(find_run(STORE_V1, "h100-instructions"), tmp_path / "run")
    manifest = Manifest.read(run_dir)
    sweep = Sweep.from_data(manifest.spec)
    assert sweep.count() == manifest.expected_rows < Sweep.load("instructions").count()
    assert not ResumeState.read(run_dir, manifest, sweep).open_groups


def slot_with(ledger, **changes):
    return ActorSlot(None, card=replace(ledger.cards[0], **changes))


def test_what_changes_no_number_may_change(ledger):
    slot = slot_with(ledger, tcsweep_version="9.0", host="elsewhere", gpu_uuid="GPU-another")
    assert ledger.needs(slot.card)
    assert ledger.admit([slot]) == [slot]


@pytest.mark.parametrize(
    "name",
    ["kernels_hash", "nvrtc_version", "nvdisasm_version", "driver_version", "power_limit_w", "sm_count"],
)
def test_what_can_change_a_number_is_refused_by_name(ledger, name):
    was = getattr(ledger.cards[0], name)
    with pytest.raises(Unavailable, match=f"{name} was {was} and is now 7 on .*can change a number"):
        ledger.admit([slot_with(ledger, **{name: 7})])
