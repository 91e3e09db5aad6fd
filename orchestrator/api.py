"""`run`, `resume` and `cards`. Input is checked first; Ray and pyarrow load while the node starts."""

import time
from collections.abc import Sequence

from ..results.store import Store, find_run, writable
from ..results.store.fs import with_retries
from ..results.store.manifest import Manifest
from ..workers.actor import DeviceFactory, open_card
from ..workers.device import Card
from .driver.launch import Launch, connected
from .driver.run_lock import RunLock
from .errors import NO_GPU_HINT, Interrupted, Unfinished  # noqa: F401
from .jobs.follow import cancel, wait  # noqa: F401
from .jobs.submit import resume_as_job, submit  # noqa: F401 (the package offers them)
from .ray.session import cluster, is_connected, is_job_server, local_gpu_count, redact, resolve_address  # noqa: F401
from .request import Choice, Spec, checked_wait, is_model, load, new_manifest  # noqa: F401
from .result import Run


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
    control = RunLock(writable(store) / manifest.run_id)
    return Launch(control, address, wait_s, device, progress, began).measure(sweep, manifest)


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
        run_dir = with_retries(lambda: find_run(writable(store), run))
        address = resolve_address(address, with_retries(lambda: Manifest.read(run_dir)).address) or "local"
        if not is_job_server(address):
            return Launch(RunLock(run_dir), address, wait_s, device, progress).resume()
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
    with connected(address, choice):
        from .ray.discovery import actors_on_cards

        with actors_on_cards(device, 60.0, gpus, choice.wanted, choice.asked) as slots:
            return [slot.card for slot in slots if slot.card]
