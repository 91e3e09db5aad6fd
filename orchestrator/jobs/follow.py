"""`wait` and `cancel`: a run whose driver is another process, reached through its store or its job server."""

import shlex
import time
from contextlib import suppress
from dataclasses import replace
from functools import partial

from ...kernels.errors import BadInput, Exit, Unavailable
from ...results.store import Store, StoredRun, locate, select
from ...results.store.fs import io_errors, listing, with_retries
from ...results.store.lock import DriverStatus, status
from ...results.store.part import noting_damage
from ...results.store.reader import status_counts
from ...results.words import counted
from ...workers.device import Card
from ..driver.progress import LOG_INTERVAL_S, say
from ..driver.run_state import CANCEL_NAME
from ..ray.jobs import RayJob
from ..ray.session import is_job_server, redact, resolve_address
from ..result import Run
from .detached import events

_POLL_S = 0.5
_SEVERITY = (Exit.PASSED, Exit.UNJUDGED, Exit.INTERRUPTED, Exit.UNAVAILABLE, Exit.FAILED)
_LOST = "the run's driver is lost: it was killed, or its machine or the Ray head went down"


def wait(
    run: str = "latest", *, store: Store = "runs", address: str | None = None, progress: bool = True
) -> Run:
    """Returns when the run has ended, however it did: see `exit_code` and `cause`. Ctrl-C leaves it running.

    Of a tag's runs it waits for all, and returns the one that ended worst.
    A run that is not in the store, as this machine sees it, is followed at the job server `address`.
    """
    return follow(run, store, address, progress=progress)[-1]


def cancel(run: str = "latest", *, store: Store = "runs", address: str | None = None) -> Run:
    """Stops the run as Ctrl-C would, and returns once its rows are stored. An ended run stays as it is."""
    return follow(run, store, address, stop=True)[-1]


def follow(
    run: str, store: Store, address: str | None, *, stop: bool = False, progress: bool = False
) -> list[Run]:
    """The named runs once they have ended, the worst last. With `stop`, it asks them to."""
    found = _find(run, store, address)
    if isinstance(found, RayJob):
        return [_follow_job(found, stop)]
    for one in found:
        if stop and _status(one).exit_code is None:  # a driver that seems lost may be asleep
            _request_stop(one)
    ended = [_outcome(one, _await_end(one, stop, progress)) for one in found]
    return sorted(ended, key=lambda one: _SEVERITY.index(one.exit_code))


def _status(run: StoredRun) -> DriverStatus:
    """What the run's last driver said. A run with no record of one reads as stopped."""
    return with_retries(partial(status, run.path)) or DriverStatus("stopped", exit_code=Exit.UNAVAILABLE)


def _request_stop(run: StoredRun) -> None:
    """Leaves a request, which stays until the driver has ended."""
    with io_errors(f"write to {run.path}"):
        with_retries(partial((run.path / CANCEL_NAME).write_bytes, b""))


def _await_end(run: StoredRun, stop: bool, progress: bool) -> DriverStatus:
    """With `stop` it repeats the request, which a new driver removes, and gives up on a silent driver."""
    said_at, state = 0.0, None
    first_seen: dict[float, float] = {}  # each heartbeat
    while (now := _status(run)).is_going:
        if now.state != state or time.monotonic() - said_at > LOG_INTERVAL_S:
            said_at, state = time.monotonic(), now.state
            left = f"about {now.eta_s:,.0f} s left" if now.eta_s is not None and not stop else None
            say(f"run {run.id} is {'; '.join(filter(None, [now.state, now.message, left]))}", progress)
        if stop:
            _request_stop(run)
            if time.monotonic() - first_seen.setdefault(now.renewed_at, time.monotonic()) > now.lease_s:
                raise Unavailable(
                    f"the driver of {run.id} (process {now.pid} on {now.host}) has been silent for "
                    f"{now.lease_s:g} s, and may be suspended; it stops when it wakes, or you can kill it"
                )
        time.sleep(_POLL_S)
    if stop and now.exit_code is not None:
        with suppress(OSError):
            (run.path / CANCEL_NAME).unlink(missing_ok=True)
    return now


def _find(run: str, store: Store, address: str | None) -> list[StoredRun] | RayJob:
    """The stored runs, or else the job. A tag means each sweep's newest run, and any that is still going."""
    server = resolve_address(address)
    if address and not is_job_server(address):
        raise BadInput(f"--address takes a job server here, as in http://HEAD:8265, not {redact(address)!r}")
    try:
        named = select(store, run) if address else with_retries(partial(select, store, run))
    except (BadInput, Unavailable):
        if not (server and is_job_server(server)):
            raise
        for job in RayJob.all(server):
            began = events(job.log()).get("began")
            if began and run in ("latest", began):
                return job
        raise BadInput(f"neither the store nor the job server has a run with the id {run!r}") from None
    newest = {one.subject: one.id for one in named}
    return [one for one in named if newest[one.subject] == one.id or _status(one).is_going]


def _outcome(found: StoredRun, now: DriverStatus) -> Run:
    with noting_damage() as damaged:
        stored = replace(with_retries(partial(StoredRun.read, found.path)), copies=found.copies)
        [counts] = with_retries(partial(status_counts, [stored]))
    if not stored.placement and now.state != "finished":
        if not listing(found.path):
            raise Unavailable(f"the run's folder {found.path} was moved or deleted")
        raise Unavailable(f"run {stored.id} is {now.state}, and has no manifest to resume from")
    cards, expected = tuple(Card(**card) for card in stored.cards), stored.expected_rows or counts.total()
    run = Run(stored.id, found.path, dict(counts), expected, cards, was_followed=True)
    run = replace(run, lacks_gpus=len(cards) < (stored.gpus or 0))
    if damaged:
        return replace(run, cause=f"it has {counted(len(damaged), 'damaged file')}", reported=Exit.FAILED)
    if not run.pending:
        return run
    if now.exit_code is None:
        return replace(run, cause=f"{_LOST} (its log: {now.job['log']})" if "log" in now.job else _LOST)
    reported = Exit.INTERRUPTED if now.exit_code == Exit.INTERRUPTED else None
    return replace(run, cause=now.message or "stopped", reported=reported)


def _follow_job(job: RayJob, stop: bool) -> Run:
    if stop:
        job.stop()
    told = events(job.log())
    run_id, store = told["began"], told["store"]
    try:
        while not job.has_ended():
            time.sleep(2 * _POLL_S)
        end = events(job.log()).get("ended")
    except Unavailable:
        end = None
    if not (end and end["run"]):
        resume = shlex.join(["tcsweep", "resume", run_id, "--store", store, "--address", job.server])
        raise Unavailable(f"{end['message'] if end else _LOST}. Finish with: {resume}")
    rows = end["run"]
    run = Run(run_id, locate(rows["path"]), rows["counts"], rows["expected"], was_followed=True)
    return replace(run, cause=end["cause"], reported=Exit(end["code"]))
