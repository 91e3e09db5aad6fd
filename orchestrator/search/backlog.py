"""A search's work for one GPU model: a backlog that grows as its rows come in."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from heapq import nlargest

from ...kernels.hardware import Gpu, gpus
from ...kernels.row import Row
from ...results.store import Folder
from ...sweeps import Sweep
from ...workers.actor import Task
from ...workers.device import Card
from ..scheduling.backlog import Backlog, unit_key
from .encoding import Encoding
from .priors import likeness
from .strategy import Hints
from .study import Study
from .surrogates import lean
from .warm_start import Memory, earlier_rows

_MANY_CARDS = 6  # from which a fit has to give more points, for the driver to keep up
_HINTS = 3  # for a problem, beside the workload's guess
_MIN_WEIGHT = 0.02
_NEIGHBOURS, _LOOKED_AT = 6, 64  # problems, and those on either side among which they are sought
_OPEN_FOR_EACH_CARD = 4  # problems; and at least twice as many in all, to compile ahead
_POINTS_FOR_EACH_CARD = 3  # under way, so that it has work while the driver thinks


class SearchBacklog(Backlog):
    """Each row is followed at once by what it leads to, so one card's points do not depend on timing."""

    grows = True

    def __init__(
        self, sweep: Sweep, card: Card, stored: Iterable[Row] = (), memory: Memory | None = None
    ) -> None:
        assert sweep.problems
        self._card, self._memory, self._budget = card, memory, sweep.problems.search.budget
        encoding, gpu = Encoding(sweep.problems.axes), _gpu_of(card)
        studies = {key: Study(sweep, one, encoding, gpu) for key, one in sweep.problems.by_id.items()}
        had = set()
        for row in stored:
            if key := row["problem_id"]:
                studies[key].recall(row)
            else:
                had.add(unit_key(row["point_id"], row["repeat"]))
        singles = [
            Task(point, at)
            for at in range(sweep.repeats)
            for point in map(sweep.point, sweep.problems.singles)
        ]
        super().__init__(iter(()))
        self._window.extend(unit for unit in singles if unit_key(unit.point.id, unit.repeat) not in had)
        self._studies = list(studies.values())
        self._waiting = deque(range(len(self._studies)))
        self._open: dict[Study, Sequence[tuple[Study, float]]] = {}  # with its neighbours
        self._recalled: dict[Study, Hints] = {}
        self._asked: dict[str, tuple[Study, object]] = {}  # by unit: who asked, and the turn that it is in
        self.expected_rows = len(singles) + sum(study.expected_rows for study in self._studies)
        self.staff(1)

    @property
    def problems_left(self) -> int:
        return len(self._open) + len(self._waiting)

    def staff(self, cards: int) -> None:
        super().staff(cards)
        with lean():
            self._open_more()
            for study in list(self._open):
                self._advance(study)

    def share(self, held: int) -> int:
        return max(math.ceil(max(len(self._asked), len(self)) / self.cards) - held, 0)

    def take(self, count: int) -> list[Task]:
        """A turn's leaders stay together: cards of one model differ by more than they may."""
        taken = super().take(count)
        while taken and self._window and self._turn(taken[-1]) is self._turn(self.peek()):
            taken += super().take(1)
        return taken

    def learn(self, rows: Sequence[Row]) -> None:
        with lean():
            for row in rows:
                study, _ = self._asked.pop(unit_key(row["point_id"], row["repeat"]), (None, None))
                if study:
                    self._advance(study, row)
                    self._open_more()

    def _turn(self, unit: Task) -> object:
        return self._asked.get(unit_key(unit.point.id, unit.repeat), (None, object()))[1]

    def _open_more(self) -> None:
        while self._waiting and len(self._open) < _OPEN_FOR_EACH_CARD * max(self.cards, 2):
            at = self._waiting.popleft()
            study = self._studies[at]
            around = self._studies[max(at - _LOOKED_AT, 0) : at] + self._studies[at + 1 : at + _LOOKED_AT]
            alike = [(other, likeness(study.settings, other.settings)) for other in around]
            self._open[study] = nlargest(_NEIGHBOURS, alike, key=lambda pair: pair[1])
            card, memory = self._card, self._memory
            self._recalled[study] = _weightiest(
                memory.hints(study.settings, card.gpu_name, card.arch) if memory else []
            )
            self._advance(study)

    def _advance(self, study: Study, row: Row | None = None) -> None:
        self.expected_rows -= study.expected_rows
        if row:
            study.learn(row)
        for units in study.ask(self._width(study), partial(self._hints, study)):
            self._window.extend(units)
            self._asked |= {unit_key(unit.point.id, unit.repeat): (study, units) for unit in units}
        self.expected_rows += study.expected_rows
        if study.is_finished:
            del self._open[study], self._recalled[study]

    def _width(self, study: Study) -> int:
        """More points under way compile side by side and fill more cards, but are chosen knowing less."""
        alone = 2 if self._budget < 30 else min(4 + study.steps // 25, 8)
        alone *= 2 if self.cards >= _MANY_CARDS else 1
        share = math.ceil(_POINTS_FOR_EACH_CARD * self.cards / self.problems_left)
        return max(alone, min(share, max(self._budget // 4, self.cards)) * (self.cards > 1))

    def _hints(self, study: Study) -> Hints:
        return _weightiest(
            [*self._recalled[study], *((other.hint, like) for other, like in self._open[study])]
        )


def searcher(sweep: Sweep, run_dir: Folder) -> Callable[..., SearchBacklog]:
    """Makes the backlog for a card's model from its stored rows. The store's other runs are read once."""
    assert sweep.search
    memory = Memory(sweep, earlier_rows(run_dir, sweep.workload)) if sweep.search.memory else None
    return partial(SearchBacklog, sweep, memory=memory)


def _weightiest(hints: Hints) -> Hints:
    weighty = [(hint, like) for hint, like in hints if hint.knowledge * like >= _MIN_WEIGHT]
    return nlargest(_HINTS, weighty, key=lambda pair: pair[0].knowledge * pair[1])


def _gpu_of(card: Card) -> Gpu | None:
    """None for an architecture whose limits only its driver knows."""
    if card.gpu_model in gpus.GPUS:
        return gpus.GPUS[card.gpu_model]
    sm = int(card.arch.removeprefix("sm_"))
    return gpus.identify(card.gpu_name, sm, card.sm_count) if sm in gpus.LIMITS else None
