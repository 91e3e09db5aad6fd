"""A driver in this process: it joins Ray, opens its first cards, and hands them to the loop."""

import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, field, replace
from functools import cache, partial
from importlib import import_module
from typing import TYPE_CHECKING, Any

from ...kernels.errors import Unavailable
from ...kernels.hardware.gpus import by_key
from ...kernels.workloads import WORKLOADS
from ...results.store.fs import with_retries
from ...results.store.manifest import Manifest
from ...sweeps import Sweep
from ...workers.actor import DeviceFactory, open_predictor, open_with
from ..errors import NO_GPU_HINT, Interrupted, Unfinished
from ..ray.session import cluster, is_connected, local_gpu_count, resolve_address
from ..request import Choice
from ..result import Run
from ..scheduling.backlog import group_of
from .progress import say
from .run_lock import RunLock

if TYPE_CHECKING:
    from ..ray.allocator import GpuAllocator
    from ..ray.pool import ActorSlot
    from .resume_state import ResumeState


@dataclass(frozen=True)
class Launch:
    """A driver in this process, from joining Ray to the run's end."""

    control: RunLock
    address: str | None
    wait_s: float
    device: DeviceFactory
    progress: bool = True
    began: float = field(default_factory=time.monotonic)

    def resume(self) -> Run:
        from .resume_state import ResumeState

        run_dir = self.control.run_dir
        with self.control:
            self.control.take()
            manifest = with_retries(partial(Manifest.read, run_dir))
            sweep = Sweep.from_data(manifest.spec)
            ledger = ResumeState.read(run_dir, manifest, sweep) if manifest.cards else None
            if not ledger or ledger.open_groups:
                return self.measure(sweep, manifest, ledger)
            if manifest.expected_rows != ledger.counts.total():  # a search's count was an estimate
                self.control.store(manifest := replace(manifest, expected_rows=ledger.counts.total()))
            done = Run(manifest.run_id, run_dir, dict(ledger.counts), manifest.expected_rows, ledger.cards)
            return self.control.ending(done)

    def measure(self, sweep: Sweep, manifest: Manifest, ledger: "ResumeState | None" = None) -> Run:
        """Without a ledger, the run has had no card yet."""
        control = self.control
        if files := not ledger and sweep.stored_files():
            say(f"the store gets the text of {', '.join(files)}", self.progress)
        choice = ledger.choice() if ledger else Choice.of(manifest.gpus, manifest.gpu_model)
        models = [
            key for key in manifest.predict or () if not ledger or by_key(key).name in ledger.open_groups
        ]
        with connected(self.address, choice, len(models)), control, ExitStack() as held:
            if not ledger and (self.wait_s or control.job):  # others must see it while it has no card
                control.store(manifest)
            control.announce()
            with self._resumable(manifest, ledger):
                slots, recruiter, unopened = self._open(sweep, choice, models, held)
            from .loop import drive

            if ledger:
                slots = ledger.admit(slots)
            else:
                manifest = _with_cards(replace(manifest, unopened=unopened), sweep, slots)
                control.store(manifest)
            driving = partial(
                drive, began=self.began, progress=self.progress, wait_s=self.wait_s, ledger=ledger
            )
            done = driving(sweep, manifest, control.run_dir, slots, control=control, recruiter=recruiter)
            return control.ending(done)

    def _open(
        self, sweep: Sweep, choice: Choice, models: Sequence[str], held: ExitStack
    ) -> "tuple[list[ActorSlot], GpuAllocator | None, list[dict[str, Any]]]":
        """The first actors, what finds more of them, and the cards that did not open."""
        from ..ray.discovery import actors_for_models, gather, recruiting

        def opener(factory: DeviceFactory) -> DeviceFactory:
            workload = WORKLOADS[sweep.workload]
            return factory if workload.is_builtin else partial(open_with, workload, factory)

        with ThreadPoolExecutor(1) as background:
            background.submit(_load_writer)  # while this thread waits for the actors
            if sweep.search:
                background.submit(import_module, "..search.backlog", __package__)
            if models:
                factories = [opener(partial(open_predictor, key)) for key in models]
                return held.enter_context(actors_for_models(factories, sweep.timeout_s)), None, []
            device, stop = opener(self.device), self.control.stop
            recruiter = held.enter_context(recruiting(device, sweep.timeout_s, choice.most, choice.wanted))
            on_wait = cache(
                partial(say, f"waiting up to {self.wait_s:g} s for {choice.asked}", self.progress)
            )
            unopened = gather(recruiter, choice.least, choice.asked, self.wait_s, stop, on_wait)
            return list(recruiter.taken), recruiter, unopened

    @contextmanager
    def _resumable(self, manifest: Manifest, ledger: "ResumeState | None") -> Iterator[None]:
        """A run that is in the store and ends before it has a card says how to go on, as any other does."""
        counts = dict(ledger.counts) if ledger else {}
        run = Run(manifest.run_id, self.control.run_dir, counts, manifest.expected_rows)
        try:
            yield
        except (Unavailable, KeyboardInterrupt) as error:
            if not self.control.driver:
                raise
            if isinstance(error, Unavailable):
                raise Unfinished(str(error), run) from None
            say(str(Interrupted(run)), self.progress)
            raise Interrupted(run) from None


def _with_cards(manifest: Manifest, sweep: Sweep, slots: Sequence["ActorSlot"]) -> Manifest:
    found = [slot.card for slot in slots if slot.card]
    rows = sweep.expected_rows() * len({group_of(card, sweep.placement) for card in found})
    return replace(manifest, cards=[asdict(card) for card in found], expected_rows=rows)


@contextmanager
def connected(address: str | None, choice: Choice, models: int = 0) -> Iterator[None]:
    """An embedded node offers its GPUs also to a prediction, since a run in another thread may share it."""
    here = None if resolve_address(address) else local_gpu_count()
    if here is not None and not (models or is_connected()):
        if not here:
            raise Unavailable(f"found no NVIDIA GPU on this machine; {NO_GPU_HINT}")
        if choice.least > here:
            raise Unavailable(f"asked for {choice.asked}, but this machine has {here}")
    with cluster(address, gpus=here, workers=models, hold_s=0):
        yield


def _load_writer() -> None:
    from ...results.store.writer import to_batch

    to_batch([{}])  # pyarrow's first conversion imports pandas, which takes longer than a short sweep
