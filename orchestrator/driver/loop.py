"""A run from start to end: `drive` holds the order, and `RunLoop` measures while GPUs come and go."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from functools import cache, partial
from statistics import fmean
from typing import TYPE_CHECKING

from ...kernels.errors import Exit, Unavailable
from ...kernels.workloads import WORKLOADS
from ...results.store import Folder
from ...results.store.lock import WriteError
from ...results.store.manifest import Manifest, unopened_card
from ...results.words import counted
from ...sweeps import Sweep
from ...workers.actor import BatchResult, Cause, Failure
from ...workers.device import Card
from ..errors import HELD, NODE_LOST, Interrupted, Unfinished, describe_card, inventory, warn
from ..ray import head
from ..ray.session import connect
from ..request import RunOptions
from ..result import Run, Times
from .progress import Progress, say
from .run_state import RunState
from .scheduler import QueueState, Scheduler

if TYPE_CHECKING:
    from ..ray.actors import ActorSlot
    from ..ray.pool import ActorPool

TICK_S = 0.1  # between the driver's looks at signals, the store and the progress bar
_GROW_INTERVAL_S = 1.0  # between its looks for new GPUs


def drive(
    run_dir: Folder, options: RunOptions, manifest: Manifest | None = None, sweep: Sweep | None = None
) -> Run:
    """Drives a new run to its end, or without a `manifest` the one that is stored in `run_dir`."""
    # The run is let go before Ray is, since leaving a cluster that is going down can take long.
    with ExitStack() as ray_session, ExitStack() as held:
        state = RunState(run_dir, held, options.job, manifest, sweep)
        if state.is_resumed and not state.open_groups():
            state.set_damage_aside()
            state.save()  # a search's count was an estimate
            options.on_begin()
            return _conclude(state, state.result(cards=state.cards), None, options)
        if not state.is_resumed and state.sweep.stored_files():
            say(f"the store gets the text of {', '.join(state.sweep.stored_files())}", options.progress)

        request = state.gpu_request()
        ray_session.enter_context(connect(options.address, request))
        if options.wait_s or options.job:  # others must see the run while it has no GPU
            state.save()
        options.on_begin()

        from ..ray.pool import ActorPool

        workload = WORKLOADS[state.sweep.workload]
        with ActorPool(request, options.device, state.sweep.timeout_s, workload) as pool:
            loop, cause = RunLoop(state, pool, options), None
            try:
                loop.acquire_gpus()
                loop.measure()
            except (Unavailable, KeyboardInterrupt) as error:
                if not state.saved:
                    raise
                cause = error
            return _conclude(state, loop.result(), cause, options)


def _conclude(state: RunState, run: Run, cause: BaseException | None, options: RunOptions) -> Run:
    """Returns a finished run. For any other, raises an error that says how to resume it."""
    if run.pending and state.stop.is_set() and not isinstance(cause, WriteError):
        run = replace(run, cause="interrupted", reported=Exit.INTERRUPTED)
        say(run.how_to_finish(), options.progress)  # now, and not only once Ray has been left
    elif run.pending:
        run = replace(run, cause=str(cause or "the run stopped"))
    state.lock().publish(exit_code=run.exit_code, message=run.cause)
    if run.pending:
        raise Interrupted(run) if run.exit_code == Exit.INTERRUPTED else Unfinished(run)
    return run


class RunLoop:
    def __init__(self, state: RunState, pool: "ActorPool", options: RunOptions) -> None:
        self._state, self._pool, self._options = state, pool, options
        self.scheduler = Scheduler(state.add_rows, in_lockstep=state.manifest.placement == "every_gpu")
        self._first_nodes: set[str] = set()
        self._first_sent_at = self._grown_at = time.monotonic()

    def acquire_gpus(self) -> None:
        state, pool, options = self._state, self._pool, self._options
        waiting = f"waiting up to {options.wait_s:g} s for {pool.request.text}"
        say_once = cache(partial(say, waiting, options.progress))
        with ThreadPoolExecutor(1) as background:
            background.submit(state.preload)
            unopened = pool.acquire(options.wait_s, state.stop, on_wait=say_once)
        self._first_nodes = set(pool.nodes)
        state.begin(list(pool.cards.values()), unopened)
        for slot, card in pool.cards.copy().items():
            if self.has_room(slot, card):
                self.scheduler.add(slot, card, state.add_card(card))
            else:
                head.call(partial(pool.pass_over, slot))

    def measure(self) -> None:
        """Measures until the run is finished or told to stop, and stores the rows however it ends."""
        self._first_sent_at = self._grown_at = time.monotonic()
        state, shown = self._state, self._options.progress
        manifest, gpus = state.manifest, inventory(queue.card for queue in self.scheduler.working)
        subject = f"predicting {manifest.sweep}" if manifest.predict else manifest.sweep
        say(f"run {manifest.run_id}: {subject} on {gpus}, {counted(state.expected_rows, 'row')}", shown)
        progress = Progress(state, shown)
        try:
            with progress.bar:
                self._run_ticks(progress)
        finally:
            state.save(flush=True)

    def result(self) -> Run:
        if not (queues := self.scheduler.queues.values()):
            return self._state.result()
        latest = {queue.card.gpu_uuid or queue.card.gpu_name: queue for queue in queues}.values()
        gone = [queue for queue in latest if queue.state is QueueState.RETIRED]
        return self._state.result(
            cards=tuple(queue.card for queue in latest),
            retired=tuple(queue.card for queue in gone if not queue.is_kept_out_by_bug),
            times=Times(
                startup_s=self._first_sent_at - self._options.began,
                sweep_s=time.monotonic() - self._first_sent_at,
                compiling_s=fmean(queue.compiling_s for queue in queues),
                measuring_s=fmean(queue.measuring_s for queue in queues),
            ),
        )

    def starved_groups(self) -> list[str]:
        """The groups that have work and no GPU."""
        served = {self._state.group_of(queue.card) for queue in self.scheduler.working}
        return [group for group in self._state.open_groups() if group not in served]

    def has_room(self, slot: "ActorSlot", card: Card) -> bool:
        state, group = self._state, self._state.group_of(card)
        if (slot.node, card) in [(other.node, queue.card) for other, queue in self.scheduler.queues.items()]:
            return False  # it was retired, and its node has not been restarted since
        if group in state.backlogs:
            working = sum(queue.backlog is state.backlogs[group] for queue in self.scheduler.working)
            return working < state.max_gpus(group)
        # Alone among its node's GPUs, it would run its sustained points with the rest of that node idle.
        is_straggler = state.manifest.placement == "every_gpu" and slot.node in self._first_nodes
        return not (state.is_resumed or state.gpu_limit or state.manifest.rounds_s or is_straggler)

    def _run_ticks(self, progress: Progress) -> None:
        state, wait_s, idle_since = self._state, self._options.wait_s, None
        round_began = time.monotonic()
        head.call(self.scheduler.dispatch)  # so that the GPUs work while the first part is written
        state.save()
        while not state.stop.is_set():
            head.call(self._tick, meanwhile=state.save)
            is_working = not self.scheduler.is_idle
            is_round_over = self.scheduler.working and self.scheduler.has_finished_round
            if is_round_over and state.add_round(time.monotonic() - round_began):
                is_working, round_began = True, time.monotonic()
            state.save()
            if is_working:
                idle_since = None
                progress.update("running")
                continue
            starved = ", ".join(self.starved_groups())
            if not starved:
                return
            if idle_since is None:
                idle_since = time.monotonic()
                state.save(flush=True)
                if wait_s:
                    say(f"waiting up to {wait_s:g} s for a GPU for {starved}", self._options.progress)
            if time.monotonic() - idle_since >= wait_s and not self._pool.starting:
                waited = f" after {wait_s:g} s of waiting" if wait_s else ""
                raise Unavailable(f"no GPU is left for the points of {starved}{waited}")
            progress.update("waiting")
            state.stop.wait(TICK_S)

    def _tick(self) -> None:
        """Sends batches, takes replies and adds new GPUs. It leaves the store alone, which may be slow."""
        scheduler, end = self.scheduler, time.monotonic() + TICK_S
        scheduler.dispatch()
        while not scheduler.is_idle and time.monotonic() < end:
            for slot, reply in self._pool.replies(max(end - time.monotonic(), 0), self._pool.cards):
                self._on_reply(slot, reply)
            scheduler.dispatch()
        if scheduler.is_idle and not self.starved_groups():
            return
        if scheduler.is_idle or self._pool.starting or end - self._grown_at >= _GROW_INTERVAL_S:
            self._grown_at = end
            self._grow()
            scheduler.dispatch()

    def _on_reply(self, slot: "ActorSlot", reply: BatchResult | Card | Failure) -> None:
        """Stores what befell the GPU, since a retry that passes leaves no trace in the rows."""
        state, queue = self._state, self.scheduler.queues[slot]
        if not isinstance(reply, Card):
            failure, readings = (reply, []) if isinstance(reply, Failure) else (reply.failure, reply.health)
            # The signal that stops a run may have killed its actors too.
            is_fault = failure and failure.cause is not Cause.BUG and not state.stop.is_set()
            state.add_health(queue.card, readings, failure.message if failure and is_fault else None)
        self.scheduler.on_reply(slot, reply)
        if queue.is_kept_out_by_bug:  # with no reason, its missing rows would count against it
            card, why = queue.card, queue.last_failure
            state.add_unopened([unopened_card(card.host, why, card.gpu_uuid, card.gpu_name, bug=True)])

    def _grow(self) -> None:
        pool = self._pool
        pool.poll()
        for slot in filter(pool.is_lost, [queue.slot for queue in self.scheduler.working]):
            self._on_reply(slot, NODE_LOST)
        for slot, card in pool.cards.copy().items():
            if slot not in self.scheduler.queues:
                self.admit(slot, card)
        self._state.add_unopened(pool.report_failures())
        pool.reserve_more(is_starved=bool(self.starved_groups()))

    def admit(self, slot: "ActorSlot", card: Card) -> None:
        """Gives work to a GPU that has opened in the middle of the run, or passes it over."""
        state, scheduler = self._state, self.scheduler
        # A node may restart before Ray has missed it. Its GPU then waits until its old tasks are given back.
        if any(queue.card.gpu_uuid == card.gpu_uuid for queue in scheduler.working):
            return
        if not self.has_room(slot, card):
            self._pool.pass_over(slot)
        elif mismatch := state.mismatch(card):
            self._pool.pass_over(slot)
            warn(f"going on without {describe_card(card)}: {mismatch}, which can change a number")
        else:
            scheduler.add(slot, card, state.add_card(card))
            if slot.node in self._first_nodes:
                state.remove_unopened(unopened_card(slot.host, HELD.message))
            say(f"joined: {describe_card(card)}", self._options.progress)
