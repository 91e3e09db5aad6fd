"""What a run has stored so far, and which cards may add to it. The rows themselves are the only record."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Self

from ...kernels.errors import Unavailable
from ...kernels.row import Row
from ...results.store import Folder
from ...results.store.manifest import Manifest
from ...results.store.writer import recover
from ...sweeps import Sweep
from ...workers.device import Card
from ..request import Choice
from ..scheduling.backlog import group_column, group_of, unit_key

if TYPE_CHECKING:
    from ..ray.pool import ActorSlot
    from ..search.backlog import SearchBacklog

# What can change a number. A run's rows are compared with each other, so these may not change between them.
# The disassembler is among them because the model rests on its reading.
PINNED = ("kernels_hash", "nvrtc_version", "nvdisasm_version", "driver_version", "power_limit_w", "sm_count")


@dataclass(frozen=True)
class ResumeState:
    manifest: Manifest
    cards: tuple[Card, ...]  # that the run has had
    stored: dict[str, set[str]]  # the keys of each group's units
    counts: Counter[str]  # by status
    open_groups: set[str]  # that lack rows
    has_cublas_rows: bool = False
    # Of a search: how far each group has come, and how a card of a new group begins.
    searches: "dict[str, SearchBacklog]" = field(default_factory=dict)
    new_search: "Callable[[Card], SearchBacklog] | None" = None

    @classmethod
    def read(cls, run_dir: Folder, manifest: Manifest, sweep: Sweep) -> Self:
        stored: dict[str, set[str]] = defaultdict(set)
        counts: Counter[str] = Counter()
        names = (group_column(manifest.placement, bool(manifest.predict)), "point_id", "repeat", "status")
        has_cublas_rows = False
        rows: dict[str, list[Row]] = defaultdict(list)
        for table in recover(run_dir):
            has_cublas_rows |= table["cublas_version"].null_count < len(table)
            for group, point_id, repeat, status in zip(*(table[n].to_pylist() for n in names), strict=True):
                stored[group].add(unit_key(point_id, repeat))
                counts[status] += 1
            for row in table.to_pylist() if sweep.search else ():
                rows[row[names[0]]].append(row)
        cards = tuple(Card(**card) for card in manifest.cards)
        groups = {group_of(card, manifest.placement): card for card in cards}
        if sweep.search:
            from ..search.backlog import searcher

            begin = searcher(sweep, run_dir)
            searches = {group: begin(card, rows[group]) for group, card in groups.items()}
            open_groups = {group for group, search in searches.items() if search}
            return cls(manifest, cards, stored, counts, open_groups, has_cublas_rows, searches, begin)
        each = sweep.count() * sweep.repeats
        open_groups = {group for group in groups if len(stored[group]) < each}
        return cls(manifest, cards, stored, counts, open_groups, has_cublas_rows)

    def needs(self, card: Card) -> bool:
        return group_of(card, self.manifest.placement) in self.open_groups

    def share(self, group: str) -> float:
        """How many cards the group may have at once: under `--gpus`, as many as it began with."""
        if not self.manifest.gpus:
            return math.inf
        first = self.cards[: self.manifest.gpus]
        return sum(group_of(card, self.manifest.placement) == group for card in first)

    def choice(self) -> Choice:
        """One card is enough to go on with."""
        most = int(sum(map(self.share, self.open_groups))) if self.manifest.gpus else None
        return Choice(1, most, self.needs, " or ".join(sorted(self.open_groups)))

    def admit(self, seats: Sequence["ActorSlot"]) -> list["ActorSlot"]:
        """The slots to go on with. A run that was limited by `--gpus` takes no more than it had."""
        admitted = []
        used: Counter[str] = Counter()
        for slot in seats:
            assert slot.card
            group = group_of(slot.card, self.manifest.placement)
            earlier = [card for card in self.cards if group_of(card, self.manifest.placement) == group]
            if used[group] >= self.share(group):
                slot.release()
                continue
            self._check(slot.card, earlier)
            used[group] += 1
            admitted.append(slot)
        return admitted

    def _check(self, card: Card, earlier: Sequence[Card]) -> None:
        if found := difference(card, earlier, PINNED + ("cublas_version",) * self.has_cublas_rows):
            raise Unavailable(
                f"cannot resume {self.manifest.run_id}: {found} on {card.host}, "
                "which can change a number; restore it, or begin a new run"
            )


def difference(card: Card, earlier: Sequence[Card], names: Sequence[str]) -> str | None:
    """The first of these fields in which the card is like none of the earlier ones, in words."""
    for name in names:
        now, before = getattr(card, name), {getattr(other, name) for other in earlier}
        if now not in before:
            return f"{name} was {' or '.join(sorted(map(str, before)))} and is now {now}"
    return None
