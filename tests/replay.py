"""Runs the product's search in this process, with a function in place of the cards."""

from collections import deque

from tcsweep.orchestrator.search.backlog import SearchBacklog
from tcsweep.orchestrator.search.warm_start import WarmStart
from tcsweep.results.store.schema import point_columns
from tcsweep.sweeps import Sweep
from tcsweep.workers.device import Card

_SOFTWARE = dict.fromkeys(("nvrtc_version", "tcsweep_version", "nvdisasm_version", "kernels_hash"), "0")


def card_named(name="Replay", model=None):
    return Card("GPU-0", name, model, "sm_90", 132, "here", None, None, **_SOFTWARE)


def own_search(axes, over=None, where=None, name="mine", more=None, **search):
    """A search of an own kernel, by default over all of its axes. `more` has other keys of the spec."""
    kernel = {"source": {"text": f"// {' '.join(axes)}"}, "entry": "k", "flops": 1e6}
    search = {"over": list(over or axes), **search}
    spec = {
        "name": name,
        "workload": "custom",
        "kernel": kernel,
        "axes": axes,
        "where": where,
        "search": search,
    }
    return Sweep.from_data(spec | (more or {}))


def timed(time_us):
    """An outcome. None is a point that failed."""
    if time_us is None:
        return {"status": "failed", "reason": "it failed"}
    return {"status": "ok", "verified": True, "time_us": time_us, "tflops": 1 / time_us}


def row_of(point, outcome, card, repeat=0, sweep="mine"):
    return point_columns(point) | card.columns() | outcome | {"repeat": repeat, "sweep": sweep}


def replay(sweep, measure, card=None, *, memory=(), stored=(), cards=1, most=None):
    """The rows, in order, with those `stored` first. `measure(point)` gives an outcome.

    `memory` is a `WarmStart`, or the rows of earlier runs. It stops once there are `most` rows.
    """
    card = card or card_named()
    warm_start = memory if isinstance(memory, WarmStart) else WarmStart(sweep, memory)
    backlog = SearchBacklog(sweep, card, stored, warm_start)
    backlog.set_gpus(cards)
    rows, held = list(stored), deque()
    while (held or backlog) and len(rows) != most:
        assert backlog.expected_rows > len(rows)
        held += backlog.take(len(backlog))
        point, repeat = held.popleft()
        rows.append(row_of(point, measure(point), card, repeat, sweep.name))
        backlog.learn(rows[-1:])
    assert most or backlog.expected_rows == len(rows)
    return rows
