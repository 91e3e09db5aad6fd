"""The package's public names. Each function checks its input before anything starts."""

from collections.abc import Sequence

from ..results.store import Store, find_run, writable
from ..results.store.fs import with_retries
from ..results.store.manifest import Manifest
from ..workers.actor import DeviceFactory, open_card
from ..workers.device import Card
from .driver.loop import drive
from .driver.progress import say
from .errors import Interrupted, Unfinished  # noqa: F401
from .jobs.detached import start_driver
from .jobs.follow import cancel, wait  # noqa: F401
from .ray.session import cluster, connect, is_job_server, redact, resolve_address  # noqa: F401
from .request import GpuRequest, RunOptions, Spec, load, new_manifest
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
    options = RunOptions(address, wait_s or 0, device, progress)
    sweep = load(spec, overrides)
    manifest = new_manifest(sweep, redact(address), gpus, gpu_model, predict, tag)
    return drive(writable(store) / manifest.run_id, options, manifest, sweep)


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
    if not is_job_server(address):  # else this machine may not see the store
        run_dir = with_retries(lambda: find_run(writable(store), run))
        address = resolve_address(address, with_retries(lambda: Manifest.read(run_dir)).address) or "local"
        if not is_job_server(address):
            return drive(run_dir, RunOptions(address, wait_s or 0, device, progress))
        run = run_dir.name
    run_id = start_driver(run, None, store, RunOptions(address, wait_s or 0, device))
    done = wait(run_id, store=store, address=address, progress=progress)
    if done.pending:
        raise Unfinished(done)
    return done


def submit(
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
    device: DeviceFactory = open_card,
) -> str:
    """Starts what `run` would do, and returns the run's id as soon as the run is in its store.

    With `address="http://HEAD:8265"` the driver is a Ray job on that head, and else a process here.
    """
    options = RunOptions(resolve_address(address), wait_s or 0, device)
    sweep = load(spec, overrides)
    manifest = new_manifest(sweep, redact(options.address), gpus, gpu_model, predict, tag)
    if sweep.stored_files():
        say(f"the store gets the text of {', '.join(sweep.stored_files())}")
    return start_driver(manifest.run_id, manifest, store, options)


def cards(
    *,
    address: str | None = None,
    gpus: int | None = None,
    gpu_model: str | None = None,
    device: DeviceFactory = open_card,
) -> list[Card]:
    """The GPUs that `run` would use with these arguments. Inside `cluster()` they share a start-up."""
    request = GpuRequest.of(gpus, gpu_model)
    with connect(address, request):
        from .ray.pool import ActorPool

        with ActorPool(request, device, timeout_s=60.0) as pool:
            pool.acquire()
            return list(pool.cards.values())
