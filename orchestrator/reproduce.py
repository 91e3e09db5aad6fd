"""Measures the published figures that apply to the GPUs at hand, in one Ray start-up."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from ..results.published.figures import Figure, load_figures
from ..results.store import Store, StoredRun
from ..results.verdicts.reproduce import SWEEP_PREFIX, Model, Reproduction, judge
from ..sweeps import Sweep
from ..workers.actor import DeviceFactory, open_card
from . import api
from .driver.progress import say
from .ray.session import cluster, connect
from .request import GpuRequest

_NO_GPU_HINT = "use --address to join a cluster, or --run to judge a stored run"
_LOW_CLOCK_NOTE = (
    "this load can leave the GPU's clock some 3% lower for over a minute; "
    "wait two before a run whose TFLOP/s matter"
)


def reproduce(
    *,
    sources: Sequence[str] = (),
    figures: str | Path | None = None,
    store: Store = "runs",
    address: str | None = None,
    gpus: int | None = None,
    gpu_model: str | None = None,
    tag: str | None = None,
    progress: bool = True,
    device: DeviceFactory = open_card,
) -> Reproduction:
    """Measures and judges the figures. The runs share `tag`, by which `judge_run` finds them again."""
    chosen = load_figures(figures, sources)
    tag = tag or f"{SWEEP_PREFIX}{datetime.now(UTC):%Y%m%d-%H%M%S}"
    run = partial(api.run, store=store, address=address, tag=tag, progress=progress, device=device)
    runs: list[StoredRun] = []
    with connect(address, GpuRequest.of(gpus, gpu_model), _NO_GPU_HINT), cluster(address):
        cards = api.cards(address=address, gpus=gpus, gpu_model=gpu_model, device=device)
        models = Counter((card.gpu_name, card.gpu_model) for card in cards)
        for model, count in models.items():
            for sweep in sweeps_for(chosen, model):
                done = run(sweep, gpus=gpus and count, gpu_model=model[0])
                runs.append(StoredRun.read(done.path))
    if any(one.spec.get("timing") for one in runs) and any(card.arch == "sm_90" for card in cards):
        say(_LOW_CLOCK_NOTE, progress)
    return judge(chosen, runs, list(models))


def sweeps_for(figures: Sequence[Figure], model: Model) -> list[Sweep]:
    """The points of the figures for a GPU model. A sweep has one workload and one timing protocol."""
    groups = defaultdict(list)
    for figure in figures:
        if not figure.why_not(*model):
            groups[figure.point.workload, figure.point.timing].append(dict(figure.point.axes))
    sweeps = []
    for number, ((workload, timing), points) in enumerate(groups.items(), 1):
        spec = {"name": f"{SWEEP_PREFIX}{model[1] or model[0]}-{number}", "workload": workload}
        sweeps.append(Sweep.from_data(spec | {"include": points, "timing": timing and timing.asked()}))
    return sweeps
