"""A run's manifest, rows and backlogs, and the lock that lets this driver alone write them.

The stored rows are the only record of progress: a resumed run works out the rest from them.
"""

import math
import threading
from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict, replace
from functools import cached_property, partial
from importlib import import_module
from importlib.metadata import version
from operator import itemgetter
from typing import TYPE_CHECKING, Any

from ...kernels.errors import Unavailable
from ...kernels.hardware.gpus import by_key
from ...kernels.row import Row, Status
from ...results.store import Folder
from ...results.store.fs import Entry, io_errors, with_retries
from ...results.store.lock import WriteError, WriteLock, sole_driver
from ...results.store.manifest import Manifest
from ...results.store.schema import SCHEMA_VERSION
from ...results.store.upkeep import tidy, upgrade_older_runs
from ...results.verdicts import health
from ...sweeps import Sweep
from ...workers.device import Card
from ..calibration import Calibration
from ..errors import require
from ..request import GpuRequest
from ..result import Run
from .backlog import Backlog, task_key, tasks_of
from .signals import on_stop_signals

if TYPE_CHECKING:
    from ...results.store.writer import Writer
    from ..search.warm_start import WarmStart

CANCEL_NAME = "_cancel"  # `cancel` asks through the store, which it reaches wherever the driver runs
_CANCEL_POLL_S = 1.0
# What can change a number. A run's rows are compared with each other, so these may not change between them.
# The disassembler is among them because the model rests on its reading.
PINNED = ("kernels_hash", "nvrtc_version", "nvdisasm_version", "driver_version", "power_limit_w", "sm_count")


class RunState:
    """The GPUs of a *group* share one row for each task: a model's, or under `every_gpu` a single one.

    The `add_` methods change only memory, so that the thread that talks to Ray may call them. `save` writes.
    """

    def __init__(
        self,
        run_dir: Folder,
        held: ExitStack,
        job: dict[str, Any],
        manifest: Manifest | None = None,
        sweep: Sweep | None = None,
    ) -> None:
        """Without a `manifest`, resumes the stored run. The lock lasts as long as `held`.

        A new run is locked only when it is first saved, so that one that cannot begin leaves nothing behind.
        """
        self.run_dir, self._held, self._job = run_dir, held, job
        self.stop = threading.Event()  # a flag, so that no signal lands in the middle of a write
        self._lock: WriteLock | None = None
        self.saved: Manifest | None = None  # as the store has it
        if not manifest:
            self.lock()
            manifest = self.saved = with_retries(partial(Manifest.read, run_dir))
        self.manifest, self.sweep = manifest, sweep or Sweep.from_data(manifest.spec)
        if self.sweep.search:
            require("sklearn")
        self.is_resumed = bool(manifest.cards)  # a run that never had a GPU begins anew
        # What `--gpus` allows. Under `every_gpu` it says how many to expect, and leaves none out.
        self.gpu_limit = None if manifest.placement == "every_gpu" else manifest.gpus
        by_uuid = manifest.placement == "every_gpu" and not manifest.predict
        self._group_column = "gpu_uuid" if by_uuid else "gpu_name"
        self.backlogs: dict[str, Backlog] = {}  # by group
        self.rows_by_group: Counter[str] = Counter()  # saved or not
        self.rows_by_status: Counter[str] = Counter()  # likewise
        self._unsaved: deque[list[Row]] = deque()
        self._writer: Writer | None = None
        self._uses_cublas = False
        self._damaged: set[Entry] = set()  # parts
        if self.is_resumed:
            self._recover()
        self._recovered = self.rows_by_status.copy()

    @property
    def cards(self) -> tuple[Card, ...]:
        """Every GPU that the run has had."""
        return tuple(Card(**fields) for fields in self.manifest.cards)

    @property
    def expected_rows(self) -> int:
        """It rises with each new group, and a search corrects it as it goes."""
        rows = sum(backlog.expected_rows for backlog in list(self.backlogs.values()))
        return max(rows or self.manifest.expected_rows, self.rows_by_status.total())

    def group_of(self, card: Card) -> str:
        return getattr(card, self._group_column)

    def open_groups(self) -> list[str]:
        return sorted(group for group, backlog in self.backlogs.items() if backlog.has_work)

    def max_gpus(self, group: str) -> float:
        """How many GPUs the group may have at once: under a limit, as many as it began with."""
        if not self.gpu_limit:
            return math.inf
        return sum(self.group_of(card) == group for card in self.cards[: self.gpu_limit])

    def gpu_request(self) -> GpuRequest:
        """What the run asked for. A resumed run takes any one GPU of a group that has work."""
        manifest, limit = self.manifest, self.gpu_limit
        groups = sorted(self.backlogs) if self.sweep.duration_s else self.open_groups()  # rounds may follow
        if not self.is_resumed:
            asked = replace(GpuRequest.of(manifest.gpus, manifest.gpu_model), predict=manifest.predict or ())
            return replace(asked, min_gpus=limit or 1, max_gpus=limit, expected=manifest.gpus or 0)
        return GpuRequest(
            min_gpus=1,
            max_gpus=int(sum(map(self.max_gpus, groups))) if limit else None,
            text=" or ".join(groups),
            wants=lambda card: self.group_of(card) in groups,
            predict=[key for key in manifest.predict or () if by_key(key).name in groups],
        )

    def mismatch(self, card: Card) -> str | None:
        """Why the GPU's rows could not stand beside the run's others, in words."""
        peers = [other for other in self.cards if self.group_of(other) == self.group_of(card)]
        names = PINNED if peers else ("kernels_hash",)
        allowed = {name: {getattr(other, name) for other in peers or self.cards} for name in names}
        if peers and self._uses_cublas:
            allowed["cublas_version"] = {other.cublas_version for other in peers}
        allowed["tcsweep_version"] = {version("tcsweep")}
        for name, values in allowed.items():
            if getattr(card, name) not in values:
                return f"{name} was {' or '.join(sorted(map(str, values)))} and is now {getattr(card, name)}"
        return None

    def preload(self) -> None:
        """Imports what `begin` needs. Another thread can do that while the actors start."""
        from ...results.store.writer import to_batch

        to_batch([{}])  # pyarrow's first conversion imports pandas, which takes longer than a short sweep
        if self.sweep.search:
            import_module("..search.backlog", __package__)

    def begin(self, cards: Sequence[Card], unopened: list[dict[str, Any]]) -> None:
        """Stores a new run with its first GPUs, or checks that they may go on with a resumed one."""
        from ...results.store.writer import Writer

        for card in cards:
            if self.is_resumed and (mismatch := self.mismatch(card)):
                cause = f"cannot resume {self.manifest.run_id}: {mismatch} on {card.host}"
                raise Unavailable(f"{cause}, which can change a number; restore it, or begin a new run")
            if not self.is_resumed:
                self.add_card(card)
        self.add_unopened([] if self.is_resumed else unopened)
        baseline = self.sweep.expansion.workload.baseline
        self._uses_cublas |= bool(baseline and baseline[0] in self.sweep.expansion.values_of("instruction"))
        self.set_damage_aside()
        self.save()
        upgrade_older_runs(self.run_dir, self.lock(), self.stop)
        if self.manifest.schema_version < SCHEMA_VERSION:  # or the next save would undo its upgrade
            self.manifest = self.saved = with_retries(partial(Manifest.read, self.run_dir))
        predicted = self.manifest.predict if self._uses_cublas else None  # else the store need not be read
        self._calibration = Calibration(self.run_dir.parent, predicted or ())
        self._writer = Writer(self.run_dir, self.manifest, self.lock())

    def set_damage_aside(self) -> None:
        from ...results.store.writer import set_aside

        while self._damaged:
            set_aside(self._damaged.pop())

    def add_card(self, card: Card) -> Backlog:
        """Returns the backlog of the GPU's group. A new group brings the whole sweep."""
        group = self.group_of(card)
        if (card.gpu_uuid, card.gpu_name) not in map(itemgetter("gpu_uuid", "gpu_name"), self.manifest.cards):
            self.manifest = replace(self.manifest, cards=[*self.manifest.cards, asdict(card)])
        if group not in self.backlogs:
            self.backlogs[group] = self._new_backlog(card, set(), [])
        return self.backlogs[group]

    def add_unopened(self, entries: list[dict[str, Any]]) -> None:
        self.manifest = replace(self.manifest, unopened=self.manifest.unopened + entries)

    def remove_unopened(self, entry: dict[str, Any]) -> None:
        entries = list(self.manifest.unopened)
        if entry in entries:
            entries.remove(entry)
            self.manifest = replace(self.manifest, unopened=entries)

    def add_health(self, card: Card, readings: Sequence[dict[str, Any]], fault: str | None) -> None:
        if card.gpu_uuid and (readings or fault):
            record = health.updated(self.manifest.health.get(card.gpu_uuid, {}), readings, fault)
            self.manifest = replace(self.manifest, health=self.manifest.health | {card.gpu_uuid: record})

    def add_round(self, last_s: float) -> bool:
        """Gives every group one more pass over the sweep, if `duration_s` is not up and there is a load."""
        rounds_s = [*self.manifest.rounds_s, last_s]
        if sum(rounds_s) >= (self.sweep.duration_s or 0) or not self.rows_by_status[Status.OK]:
            return False
        self.manifest = replace(self.manifest, rounds_s=rounds_s)
        for backlog in self.backlogs.values():
            backlog.extend(tasks_of(self.sweep, repeats=self._repeats[-1:]), self.sweep.count())
        return True

    @property
    def _repeats(self) -> range:
        return range(self.sweep.repeats + len(self.manifest.rounds_s))

    def add_rows(self, rows: list[Row]) -> None:
        """Takes rows of one GPU."""
        self._calibration.correct(rows)
        self.rows_by_group[rows[0][self._group_column]] += len(rows)
        self.rows_by_status = self.rows_by_status + Counter(row["status"] for row in rows)
        self._unsaved.append(rows)

    def save(self, *, flush: bool = False) -> None:
        """Writes the manifest if it has changed, and the rows if a part is due."""
        batches = [self._unsaved.popleft() for _ in range(len(self._unsaved))]
        # The manifest goes first, so that it names the GPU of every stored row, and never expects too few.
        manifest = replace(self.manifest, expected_rows=self.expected_rows)
        if manifest != self.saved:
            with io_errors(f"write to {self.run_dir}", WriteError):
                manifest.write(self.run_dir, self.lock())
            self.saved = manifest
        if not self._writer:
            return
        self._writer.begin()
        for rows in batches:
            self._writer.add(rows)
        if flush or self.stop.is_set():  # after a signal Ray may be going down too, and a kill may follow
            self._writer.flush()
        self._writer.flush_if_due()

    def result(self, **fields: Any) -> Run:
        """The run as far as it is stored."""
        counts = self._recovered + self._writer.stored if self._writer else self._recovered
        fields["lacks_gpus"] = len(self.manifest.cards) < (self.manifest.gpus or 0)
        return Run(self.manifest.run_id, self.run_dir, dict(counts), self.expected_rows, **fields)

    def lock(self) -> WriteLock:
        """Takes the run, the first time. `runs` and `wait` read what is published through the lock."""
        if not self._lock:
            self._lock = self._held.enter_context(sole_driver(self.run_dir))
            self._lock.publish(job=self._job)
            self._held.enter_context(on_stop_signals(lambda *_: self.stop.set()))
            with suppress(OSError):
                (self.run_dir / CANCEL_NAME).unlink(missing_ok=True)  # it was meant for an earlier driver
            left = threading.Event()
            threading.Thread(target=self._stop_if_cancelled, args=[left], daemon=True).start()
            self._held.callback(left.set)
            self._held.callback(self._merge, self._lock)
        return self._lock

    def _stop_if_cancelled(self, left: threading.Event) -> None:
        while not left.wait(_CANCEL_POLL_S):
            with suppress(OSError):  # the bucket is away
                if (self.run_dir / CANCEL_NAME).exists():
                    self.stop.set()

    def _merge(self, lock: WriteLock) -> None:
        """Makes a finished run one part. If that fails, its parts are as good."""
        if self._writer and not self.result().pending:
            with suppress(Unavailable):
                tidy(self.run_dir, lock)

    def _recover(self) -> None:
        from ...results.store.writer import recover

        keys: dict[str, set[str]] = defaultdict(set)
        rows: dict[str, list[Row]] = defaultdict(list)  # only a search needs them whole
        tables, self._damaged = recover(self.run_dir)
        for table in tables:
            self._uses_cublas |= table["cublas_version"].null_count < len(table)
            groups, ids, repeats = (
                table[name].to_pylist() for name in (self._group_column, "point_id", "repeat")
            )
            self.rows_by_group.update(groups)
            self.rows_by_status.update(table["status"].to_pylist())
            for group, point_id, repeat in zip(groups, ids, repeats, strict=True):
                keys[group].add(task_key(point_id, repeat))
            if self.sweep.search:
                for row in table.to_pylist():
                    rows[row[self._group_column]].append(row)
        for group, card in {self.group_of(card): card for card in self.cards}.items():
            self.backlogs[group] = self._new_backlog(card, keys[group], rows[group])

    def _new_backlog(self, card: Card, stored_keys: set[str], stored_rows: list[Row]) -> Backlog:
        if self.sweep.search:
            from ..search.backlog import SearchBacklog

            return SearchBacklog(self.sweep, card, stored_rows, self._warm_start)
        expected_rows = self.sweep.count() * len(self._repeats)
        if len(stored_keys) >= expected_rows:  # which saves a pass over the sweep
            return Backlog(iter(()), len(stored_keys))
        return Backlog(tasks_of(self.sweep, stored_keys, self._repeats), expected_rows)

    @cached_property
    def _warm_start(self) -> "WarmStart":
        from ..search.warm_start import WarmStart, earlier_rows

        assert self.sweep.search
        rows = earlier_rows(self.run_dir, self.sweep) if self.sweep.search.memory else ()
        return WarmStart(self.sweep, rows)
