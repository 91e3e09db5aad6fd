"""`run`, `resume` and `cards`. Input is checked first; Ray and pyarrow load while the node starts."""

import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, replace
from functools import cache, partial
from typing import TYPE_CHECKING

from ..kernels.errors import Unavailable
from ..kernels.hardware.gpus import by_key
from ..kernels.workloads import WORKLOADS
from ..results.store import Store, find_run, writable
from ..results.store.files import patiently
from ..results.store.manifest import Manifest
from ..sweeps import Sweep
from ..workers.actor import DeviceFactory, open_card, open_predictor, open_with
from ..workers.device import Card
from .control import Control
from .detached import resume_as_job, submit  # noqa: F401 (the package offers them)
from .errors import NO_GPU_HINT, Interrupted, Unfinished
from .following import cancel, wait  # noqa: F401
from .outcome import Run
from .progress import say
from .ray.connection import cluster, is_connected, is_job_server, local_gpu_count, resolve_address
from .request import Choice, Spec, checked_wait, is_model, load, new_manifest  # noqa: F401
from .scheduling.backlog import group_of

if TYPE_CHECKING:
    from .ledger import Ledger


def run(
    spec: Spec,
    *,
    store: Store = "runs",
    address: str | None = None,
    gpus: int | None = None,
    gpu_model: str | None = None,
    predict: str | Sequence[str] | None = None,
    overrides: Sequence[str] = (),
    tag: str | None = None,
    wait_s: float | None = None,
    progress: bool = True,
    device: DeviceFactory = open_card,
) -> Run:
    """Runs a sweep to its end and stores the rows. It waits `wait_s` for GPUs, whenever it has none.

    Raises `BadInput` or `Unavailable` if it cannot begin, `Unfinished` if points stay pending, and
    `Interrupted` after Ctrl-C, SIGTERM, SIGHUP or `cancel`. Each actor calls `device` to take its GPU.
    """
    began, wait_s = time.monotonic(), checked_wait(wait_s)
    sweep = load(spec, overrides)
    manifest = new_manifest(sweep, address=address, gpus=gpus, gpu_model=gpu_model, predict=predict, tag=tag)
    control = Control(writable(store) / manifest.run_id)
    return measure(sweep, manifest, control, address, wait_s, device, began=began, progress=progress)


def resume(
    run: str = "latest",
    *,
    store: Store = "runs",
    address: str | None = None,
    wait_s: float | None = None,
    progress: bool = True,
    device: DeviceFactory = open_card,
) -> Run:
    """Measures the rows that a run lacks, on the cluster that it used unless `address` names another.

    Where that is a job server, the driver runs there, and this call follows it.
    """
    wait_s = checked_wait(wait_s)
    if not is_job_server(address):  # else this machine may not see the store
        run_dir = patiently(partial(find_run, writable(store), run))
        address = resolve_address(address, patiently(lambda: Manifest.read(run_dir)).address) or "local"
        if not is_job_server(address):
            return take_up(Control(run_dir), address, wait_s, device, progress=progress)
        run = run_dir.name
    return resume_as_job(run, store, str(address), wait_s, device, progress=progress)


def cards(
    *,
    address: str | None = None,
    gpus: int | None = None,
    gpu_model: str | None = None,
    device: DeviceFactory = open_card,
) -> list[Card]:
    """The cards that `run` would use with these arguments. Inside `cluster()` they share a start-up."""
    choice = Choice.of(gpus, gpu_model)
    with _connected(address, choice):
        from .ray.discovery import actors_on_cards

        with actors_on_cards(device, 60.0, gpus, choice.wanted, choice.asked) as slots:
            return [slot.card for slot in slots if slot.card]


def take_up(
    control: Control, address: str | None, wait_s: float, device: DeviceFactory, *, progress: bool
) -> Run:
    """`resume`, in this process."""
    from .ledger import Ledger

    began, run_dir = time.monotonic(), control.run_dir
    with control:
        control.take()
        manifest = patiently(lambda: Manifest.read(run_dir))
        sweep = Sweep.from_data(manifest.spec)
        ledger = Ledger.read(run_dir, manifest, sweep) if manifest.cards else None
        if ledger and not ledger.open_groups:
            done = Run(manifest.run_id, run_dir, dict(ledger.counts), manifest.expected_rows, ledger.cards)
            return control.ending(done)
        return measure(
            sweep, manifest, control, address, wait_s, device, ledger, began=began, progress=progress
        )


def measure(
    sweep: Sweep,
    manifest: Manifest,
    control: Control,
    address: str | None,
    wait_s: float,
    device: DeviceFactory,
    ledger: "Ledger | None" = None,
    *,
    began: float,
    progress: bool,
) -> Run:
    """Finds cards and drives them. Without a ledger, the run has had none yet."""
    choice = ledger.choice() if ledger else Choice.of(manifest.gpus, manifest.gpu_model)
    models = [key for key in manifest.predict or () if not ledger or by_key(key).name in ledger.open_groups]
    opener = partial(partial, open_with, WORKLOADS[sweep.workload])
    with _connected(address, choice, len(models)), control, ExitStack() as stack:
        from .ray import discovery

        loading = stack.enter_context(ThreadPoolExecutor(1)).submit(_load_writer)  # while the actors start
        if not ledger and (wait_s or control.job):  # others must see it while it has no card
            control.store(manifest)
        control.announce()
        recruiter, unopened = None, []
        with _resumable(manifest, control, ledger, progress):
            if models:
                factories = [opener(partial(open_predictor, key)) for key in models]
                slots = stack.enter_context(discovery.actors_for_models(factories, sweep.timeout_s))
            else:
                recruiting = discovery.recruiting(opener(device), sweep.timeout_s, choice.most, choice.wanted)
                recruiter = stack.enter_context(recruiting)
                on_wait = cache(partial(say, f"waiting up to {wait_s:g} s for {choice.asked}", progress))
                unopened = discovery.gather(
                    recruiter, choice.least, choice.asked, wait_s, control.stop, on_wait
                )
                slots = list(recruiter.taken)
        loading.result()
        from .driver import drive

        if ledger:
            slots = ledger.admit(slots)
        else:
            found = [slot.card for slot in slots if slot.card]
            rows = sweep.count() * sweep.repeats * len({group_of(card, sweep.placement) for card in found})
            manifest = replace(
                manifest, cards=list(map(asdict, found)), expected_rows=rows, unopened=unopened
            )
            control.store(manifest)
        going = partial(drive, began=began, progress=progress, ledger=ledger, wait_s=wait_s)
        return control.ending(
            going(sweep, manifest, control.run_dir, slots, control=control, recruiter=recruiter)
        )


@contextmanager
def _connected(address: str | None, choice: Choice, models: int = 0) -> Iterator[None]:
    """An embedded node offers its GPUs also to a prediction, since a run in another thread may share it."""
    here = None if resolve_address(address) else local_gpu_count()
    if here is not None and not (models or is_connected()):
        if not here:
            raise Unavailable(f"found no NVIDIA GPU on this machine; {NO_GPU_HINT}")
        if choice.least > here:
            raise Unavailable(f"asked for {choice.asked}, but this machine has {here}")
    with cluster(address, gpus=here, workers=models):
        yield


@contextmanager
def _resumable(
    manifest: Manifest, control: Control, ledger: "Ledger | None", progress: bool
) -> Iterator[None]:
    """A run that is in the store and ends before its first card says how to go on, as any other does."""
    run = Run(manifest.run_id, control.run_dir, dict(ledger.counts) if ledger else {}, manifest.expected_rows)
    try:
        yield
    except Unavailable as error:
        raise (Unfinished(str(error), run) if control.driver else error) from None
    except KeyboardInterrupt:
        if not control.driver:
            raise
        say(str(Interrupted(run)), progress)
        raise Interrupted(run) from None


def _load_writer() -> None:
    from ..results.store.writer import to_batch

    to_batch([{}])  # pyarrow's first conversion imports pandas, which takes longer than a short sweep
