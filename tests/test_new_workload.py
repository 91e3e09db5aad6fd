"""The manual's workload, which no file of the package knows, from its plan to its report."""

import re
import sys
from functools import partial
from pathlib import Path
from unittest.mock import patch

import pytest
from measuring import card, rows, troubles
from ray import cloudpickle
from stand_in import card_of
from tcsweep import orchestrator, results
from tcsweep.kernels.workloads import WORKLOADS
from tcsweep.orchestrator.diagnose.explain import explain
from tcsweep.orchestrator.summary import summarise
from tcsweep.sweeps import Sweep
from tcsweep.sweeps.preview import preview
from tcsweep.workers.predictor import Predictor

cloudpickle.register_pickle_by_value(sys.modules[__name__])  # the actors cannot import this folder

MANUAL = (Path(__file__).parents[1] / "CONTRIBUTING.md").read_text(encoding="utf-8")
SPEC = {"workload": "halves", "axes": {"grid_blocks": [8, 4096], "warps_per_block": [1, 8]}}


@pytest.fixture(autouse=True)
def halves():
    with patch.dict(WORKLOADS):
        exec(re.search("```python\n(.*?)```", MANUAL, re.DOTALL)[1], {"__name__": "a_script"})
        yield


class Pretender(Predictor):
    """Plans and compiles for real, and makes the time up."""

    def __init__(self):
        super().__init__("h100")
        self.card = card_of(gpu_name="NVIDIA H100", gpu_model="h100")

    def measure(self, point):
        row = super().measure(point)
        return row | {"status": "ok", "verified": True, "time_us": 2.0, "tflops": row["warps_per_sm"] / 2}


def test_it_is_planned_run_queried_explained_and_reported(tmp_path):
    assert preview(Sweep.from_data(SPEC)).points == 4
    with orchestrator.cluster(gpus=1):
        done = orchestrator.run(SPEC, store=tmp_path, device=Pretender, progress=False)
    assert done.counts == {"ok": 4}
    assert "halves" in str(summarise(done).best)
    assert "Occupancy" in explain(done.to_pandas().point_id[0], tmp_path)
    for _ in ("with the workload", "in a program that lacks it"):
        best = results.query("FROM best", tmp_path)
        assert set(best.workload) == {"halves"} and best.tflops.max() == done.to_pandas().tflops.max()
        assert "halves</code> reaches" in results.build_report(tmp_path).html()
        assert results.compare("latest", "latest", tmp_path).passed
        WORKLOADS.pop("halves", None)


@pytest.mark.gpu
def test_it_is_checked_without_asking(monkeypatch):
    monkeypatch.setattr(WORKLOADS["halves"], "arguments", partial(_twice, WORKLOADS["halves"].arguments))
    assert {each["verified"] for each in rows(card(), Sweep.from_data(SPEC).points())} == {False}


def _twice(arguments, *given):
    right = arguments(*given)
    return right | {"x": 2 * right["x"]}


@pytest.mark.gpu
def test_it_is_verified_and_timed():
    found = rows(card(), Sweep.from_data(SPEC).points())
    assert troubles(found) == [] and all(each["verified"] and each["tflops"] for each in found)


@pytest.mark.parametrize("declared", [{"problem": ("grid_block",)}, {"rate": "tflop"}])
def test_a_misspelt_declaration_is_refused(declared):
    with pytest.raises(TypeError, match="no axis of it and no column"):
        type("Misspelt", (type(WORKLOADS["ldmatrix"]),), declared)
