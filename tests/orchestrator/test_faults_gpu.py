"""A sweep on a real card goes on after a kernel that traps and one that never ends."""

import importlib.util
import json
import os
import sys
import time
from functools import partial
from pathlib import Path

import pytest
from ray import cloudpickle
from tcsweep.kernels.toolchain import compiler
from tcsweep.orchestrator import run
from tcsweep.results import query
from tcsweep.workers.actor import open_card

cloudpickle.register_pickle_by_value(sys.modules[__name__])  # the actors cannot import this folder

SOURCE = """
extern "C" __global__ void trapping(volatile int *zero) { if (*zero == 0) __trap(); }
extern "C" __global__ void endless(volatile int *zero) { while (*zero == 0) {} }
"""
SABOTAGE = {3: "trapping", 6: "endless"}  # by warps_per_block
TIMEOUT_S = 4
SPEC = {
    "name": "faults",
    "axes": {"instruction": "mma", "shape": "m16n8k8", "ilp": 2, "warps_per_block": {"from": 1, "to": 8}},
    "timeout_s": TIMEOUT_S,
}


class Saboteur:
    """The real device, with a bad kernel queued ahead of two points. The device has to notice by itself."""

    def __init__(self, log):
        self.real, self.log = open_card(), log
        self.card, self.prepare, self.ready = self.real.card, self.real.prepare, self.real.ready

    def measure(self, point):
        if point.axes.get("ilp") == 2:  # not the control point of a new actor
            entry = SABOTAGE.get(point.axes.get("warps_per_block"))
            with self.log.open("a") as file:
                print(json.dumps([time.time(), os.getpid(), entry]), file=file)
            if entry:
                self.launch(entry)
        return self.real.measure(point)

    def launch(self, entry):
        import cupy

        cubin = compiler.Kernel(SOURCE, entry, self.card.arch).compile().cubin
        # Both are kept, since unloading or freeing them would wait for the kernel.
        self.module, self.zero = cupy.cuda.Module(), cupy.zeros(1, "int32")
        self.module.load(cubin)
        self.module.get_function(entry)((1,), (1,), (self.zero,))


def recoveries(log):
    """From each trap, or the end of each timeout, until a new actor begins the sweep's next point."""
    events = [json.loads(line) for line in log.read_text().splitlines()]
    for index, (began, pid, entry) in enumerate(events):
        if entry:
            resumed = next(when for when, other, _ in events[index:] if other != pid)
            yield entry, resumed - began - TIMEOUT_S * (entry == "endless")


@pytest.mark.gpu
def test_a_trap_and_a_hang_cost_two_rows(tmp_path, capsys):
    log = tmp_path / "events"
    done = run(SPEC, store=tmp_path / "runs", gpus=1, device=partial(Saboteur, log))
    found = list(recoveries(log))
    with capsys.disabled():
        for entry, seconds in found:
            print(f"\nrecovery from the {entry} kernel: {seconds:.2f} s", end="")

    rows = done.to_pandas().set_index("warps_per_block").sort_index()
    assert done.counts == {"ok": 6, "failed": 2}, rows.reason.to_dict()
    assert "CUDA error" in rows.reason[3]
    assert "timeout_s" in rows.reason[6]
    assert rows.tflops.isna().tolist() == [warps in SABOTAGE for warps in range(1, 9)]
    assert rows.gpu_uuid.nunique() == 1
    assert [entry for entry, _ in found] == ["trapping"] * 2 + ["endless"] * 2


@pytest.mark.gpu
@pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="needs torch and Triton")
def test_a_function_that_crashes_or_hangs_costs_one_point(tmp_path):
    matrices = [{"name": name, "type": "tf32", "shape": [256, 256], "output": name == "d"} for name in "abd"]
    source = Path(__file__).parents[1] / "cases/python-tricks/tricks.py"
    kernel = {"source": source, "entry": "by_case", "arguments": matrices, "flops": 1}
    axes = {"CASE": ["first", "crash", "hang", "last"]}
    run({"workload": "custom", "kernel": kernel, "axes": axes, "timeout_s": TIMEOUT_S}, store=tmp_path)
    found = query("SELECT params->>'CASE', status FROM results", tmp_path)
    assert dict(found.values) == {"first": "ok", "crash": "failed", "hang": "failed", "last": "ok"}
