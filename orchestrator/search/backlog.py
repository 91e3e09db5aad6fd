"""A search's work for one GPU model: a backlog that grows as its rows come in."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from heapq import nlargest
from operator import itemgetter

from ...kernels.hardware.gpus import GPUS, LIMITS, identify
from ...kernels.row import Row
from ...sweeps import Sweep
from ...workers.actor import Task
from ...workers.device import Card
from ..driver.backlog import Backlog
from .priors import Priors, similarity
from .study import Study
from .surrogates import Encoding, low_overhead
from .warm_start import WarmStart

_MANY_GPUS = 6  # from which a fit has to give more points, for the driver to keep up
_MAX_PRIORS = 3  # for a problem, beside the planner's
_MIN_WEIGHT = 0.02
_NEIGHBOURS, _NEIGHBOUR_RANGE = 6, 64  # problems, and those on either side among which they are sought
_OPEN_PER_GPU = 4  # problems; and at least twice as many in all, to compile ahead
_POINTS_PER_GPU = 3  # under way, so that it has work while the driver thinks


class SearchBacklog(Backlog):
    """Each row is followed at once by what it leads to, so one GPU's points do not depend on timing."""

    def __init__(self, sweep: Sweep, card: Card, stored: Iterable[Row], warm_start: WarmStart) -> None:
        assert sweep.problems
        self._card, self._warm_start, self._budget = card, warm_start, sweep.problems.search.budget
        sm = int(card.arch.removeprefix("sm_"))
        gpu = GPUS.get(card.gpu_model or "")
        if not gpu and sm in LIMITS:  # of any other architecture only its driver knows the limits
            gpu = identify(card.gpu_name, sm, card.sm_count)
        encoding = Encoding(sweep.problems.axes)
        studies = {key: Study(sweep, one, encoding, gpu) for key, one in sweep.problems.by_id.items()}
        points = list(map(sweep.point, sweep.problems.singles))
        singles = {(one.id, repeat): Task(one, repeat) for repeat in range(sweep.repeats) for one in points}
        expected_rows = len(singles)
        for row in stored:
            if row["problem_id"]:
                studies[row["problem_id"]].restore(row)
            else:
                singles.pop((row["point_id"], row["repeat"]), None)
        super().__init__(iter(()), expected_rows + sum(study.expected_rows for study in studies.values()))
        self._window.extend(singles.values())
        self._studies = list(studies.values())
        self.problems_left = len(self._studies)
        self._waiting = deque(range(len(self._studies)))
        self._open: dict[Study, Callable[[], Priors]] = {}
        self._asked: dict[object, tuple[Study, list[Task]]] = {}  # by task: who asked, and its round's tasks
        self.set_gpus(1)

    def set_gpus(self, gpus: int) -> None:
        super().set_gpus(gpus)
        with low_overhead():
            self._open_more()
            for study in list(self._open):
                self._advance(study)

    def share(self, held: int) -> int:
        return max(math.ceil(max(len(self._asked), len(self)) / self.gpus) - held, 0)

    def take(self, count: int) -> list[Task]:
        """Keeps a re-measurement round whole: GPUs of one model differ by more than the top k may."""
        taken = super().take(count)
        while taken and self._window and self._round_of(taken[-1]) is self._round_of(self.peek()):
            taken += super().take(1)
        return taken

    def learn(self, rows: Sequence[Row]) -> None:
        with low_overhead():
            for row in rows:
                study, _ = self._asked.pop((row["point_id"], row["repeat"]), (None, None))
                if study:
                    self._advance(study, row)
                    self._open_more()

    def _round_of(self, task: Task) -> object:
        return self._asked.get((task.point.id, task.repeat), (None, task))[1]

    def _open_more(self) -> None:
        while self._waiting and len(self._open) < _OPEN_PER_GPU * max(self.gpus, 2):
            at = self._waiting.popleft()
            study = self._studies[at]
            around = self._studies[max(at - _NEIGHBOUR_RANGE, 0) : at + _NEIGHBOUR_RANGE]
            alike = [(one, similarity(study.settings, one.settings)) for one in around if one is not study]
            stored = self._warm_start.priors(study.settings, self._card.gpu_name, self._card.arch)
            self._open[study] = partial(_strongest, stored, nlargest(_NEIGHBOURS, alike, key=itemgetter(1)))
            self._advance(study)

    def _advance(self, study: Study, row: Row | None = None) -> None:
        expected_before = study.expected_rows
        if row:
            study.tell(row)
        for tasks in study.ask(self._width(study), self._open[study]):
            self._window.extend(tasks)
            self._asked |= {(task.point.id, task.repeat): (study, tasks) for task in tasks}
        self.expected_rows += study.expected_rows - expected_before
        if study.is_finished:
            del self._open[study]
            self.problems_left -= 1

    def _width(self, study: Study) -> int:
        """How many points to have under way. More fill more GPUs and cores, but are chosen knowing less."""
        width = 2 if self._budget < 30 else min(4 + study.steps // 25, 8)
        if self.gpus >= _MANY_GPUS:
            width *= 2
        if self.gpus == 1:
            return width
        share = math.ceil(_POINTS_PER_GPU * self.gpus / self.problems_left)
        return max(width, min(share, max(self._budget // 4, self.gpus)))


def _strongest(stored: Priors, neighbours: Sequence[tuple[Study, float]]) -> Priors:
    priors = [*stored, *((study.prior, like) for study, like in neighbours)]
    strong = [(prior, like) for prior, like in priors if prior.confidence * like >= _MIN_WEIGHT]
    return nlargest(_MAX_PRIORS, strong, key=lambda pair: pair[0].confidence * pair[1])
