"""The cards of a run as they come and go: which may join, and what each one adds to the run's work."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace

from ...results.store.manifest import Manifest, unopened_card
from ...sweeps import Sweep
from ...workers.actor import Cause
from ...workers.device import Card
from ..ray.allocator import HELD
from ..ray.pool import ActorSlot
from ..scheduling.backlog import Backlog, group_of, units_of
from ..scheduling.scheduler import CardQueue, State, describe
from .resume_state import PINNED, ResumeState, difference


class RunState:
    """With `grows`, a card of a group that the run does not have brings the whole sweep for that group."""

    def __init__(self, sweep: Sweep, manifest: Manifest, ledger: ResumeState, *, grows: bool) -> None:
        self.manifest, self._sweep, self._ledger, self._grows = manifest, sweep, ledger, grows
        self.searches = dict(ledger.searches)
        self.backlogs: dict[str, Backlog] = {
            name: self.searches[name] if sweep.search else Backlog(units_of(sweep, ledger.stored[name]))
            for name in ledger.open_groups
        }
        self.slots: list[ActorSlot] = []
        self.queues: list[CardQueue] = []
        self._first_nodes: set[str] = set()
        self._told: Counter[tuple[str, str]] = Counter()

    def begin(self, nodes: Iterable[str], failed: Sequence[ActorSlot]) -> None:
        """Takes note of what the run found at its start, and has warned of."""
        self._first_nodes, self._told = set(nodes), _failures(failed)

    @property
    def cards(self) -> tuple[Card, ...]:
        """Each once, however often it came back."""
        return tuple(queue.card for queue in self._last_queues())

    @property
    def retired(self) -> tuple[Card, ...]:
        gone = [queue for queue in self._last_queues() if queue.state is State.RETIRED]
        return tuple(queue.card for queue in gone if not queue.blameless)

    def starved(self) -> list[str]:
        """The groups that have work and no card."""
        served = {queue.backlog for queue in self._working()}
        left = {name: work for name, work in self.backlogs.items() if work or work.suspects}
        return sorted(name for name, work in left.items() if work not in served)

    def enlist(self, slot: ActorSlot) -> CardQueue:
        assert slot.card
        group = self._group(slot.card)
        if group not in self.backlogs:
            if begin := self._ledger.new_search:
                self.backlogs[group] = self.searches[group] = begin(slot.card)
            else:
                self.backlogs[group] = Backlog(units_of(self._sweep))
            rows = self.manifest.expected_rows + self._sweep.expected_rows()
            self.manifest = replace(self.manifest, expected_rows=rows)
        if all(card["gpu_uuid"] != slot.card.gpu_uuid for card in self.manifest.cards):
            self.manifest = replace(self.manifest, cards=[*self.manifest.cards, asdict(slot.card)])
        self.slots.append(slot)
        self.queues.append(CardQueue(len(self.queues), slot.card, slot.node, self.backlogs[group]))
        return self.queues[-1]

    def recount(self) -> None:
        """A search learns as it goes how many rows it will have."""
        rows = sum(search.expected_rows for search in self.searches.values())
        if self.searches and rows != self.manifest.expected_rows:
            self.manifest = replace(self.manifest, expected_rows=rows)

    def twin(self, slot: ActorSlot) -> CardQueue | None:
        """The queue that has this card already, as when its node has restarted before Ray missed it."""
        uuid = slot.card and slot.card.gpu_uuid
        return next((queue for queue in self._working() if queue.card.gpu_uuid == uuid), None)

    def has_room(self, slot: ActorSlot) -> bool:
        assert slot.card
        group = self._group(slot.card)
        if any((queue.node, queue.card) == (slot.node, slot.card) for queue in self.queues):
            return False  # it was retired, and its node has not been restarted since
        if group in self.backlogs:
            working = sum(queue.backlog is self.backlogs[group] for queue in self._working())
            return working < self._ledger.share(group)
        # Alone among its node's cards, it would run its sustained points with the rest of that node idle.
        straggles = self.manifest.placement == "every_gpu" and slot.node in self._first_nodes
        return self._grows and not straggles

    def objection(self, card: Card) -> str | None:
        """Why the card's rows could not stand beside the others."""
        earlier = [Card(**fields) for fields in self.manifest.cards]
        if peers := [other for other in earlier if self._group(other) == self._group(card)]:
            instructions = self._sweep.expansion.values_of("instruction")
            uses_cublas = self._ledger.has_cublas_rows or "cublas" in instructions
            found = difference(card, peers, PINNED + ("cublas_version",) * uses_cublas)
        else:
            found = difference(card, earlier, ("kernels_hash",))
        found = found or difference(card, self.cards, ("tcsweep_version",))
        return found and f"going on without {describe(card)}: {found}, which can change a number"

    def note_joined(self, slot: ActorSlot) -> None:
        """A card that another job held at the start is no longer one that the run did not get."""
        unopened = list(self.manifest.unopened)
        if (entry := unopened_card(slot.host, HELD)) in unopened and slot.node in self._first_nodes:
            unopened.remove(entry)
            self.manifest = replace(self.manifest, unopened=unopened)

    def note_failures(self, failed: Sequence[ActorSlot]) -> list[str]:
        """Records the cards that did not open, each once however often it was tried. Returns the warnings."""
        bugs = {slot.failure.message for slot in failed if slot.failure and slot.failure.cause is Cause.BUG}
        news = _failures(failed) - self._told
        self._told += news
        if news:
            entries = [unopened_card(host, why, bug=why in bugs) for host, why in news.elements()]
            self.manifest = replace(self.manifest, unopened=self.manifest.unopened + entries)
        return [f"going on without {number} GPU(s) on {host}: {why}" for (host, why), number in news.items()]

    def note_bugs(self) -> None:
        """No row says why such a card stopped, and with no reason its missing rows would count against it."""
        if kept_out := [(queue.card, queue.failure) for queue in self.queues if queue.blameless]:
            bugs = [unopened_card(c.host, why, c.gpu_uuid, c.gpu_name, bug=True) for c, why in kept_out]
            self.manifest = replace(self.manifest, unopened=self.manifest.unopened + bugs)

    def _group(self, card: Card) -> str:
        return group_of(card, self.manifest.placement)

    def _working(self) -> list[CardQueue]:
        return [queue for queue in self.queues if queue.state is not State.RETIRED]

    def _last_queues(self) -> list[CardQueue]:
        return list({queue.card.gpu_uuid or queue.card.gpu_name: queue for queue in self.queues}.values())


def _failures(slots: Sequence[ActorSlot]) -> Counter[tuple[str, str]]:
    return Counter((slot.host, slot.failure.message) for slot in slots if slot.failure)
