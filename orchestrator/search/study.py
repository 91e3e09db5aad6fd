"""One problem's search on one GPU model: its points within the budget, and then its top k measured again.

What is to be measured follows from the rows alone, so a resumed run goes on from those that were stored.
"""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, count, islice
from statistics import median

from ...kernels.axes import Value
from ...kernels.errors import NoMeasurement
from ...kernels.hardware import Gpu
from ...kernels.point import Point
from ...kernels.row import Row, Status
from ...results.best import MIN_GAP, speed_of
from ...sweeps import Sweep
from ...sweeps.search import EXTRA_ROUNDS, ROUNDS, Problem
from ...sweeps.search.space import Config
from ...workers.actor import Task
from .priors import Prior, Priors, planner_prior
from .strategy import Strategy
from .surrogates import Encoding

_FREE = (Status.UNSUPPORTED, Status.INFEASIBLE)  # these cost no budget
_MAX_FREE_PER_BUDGET = 20  # after which a search gives up
_MAX_REFUSED = 5_000  # by the planner in a row, likewise
_MAX_BATCH = 6  # points from one fit
_MAX_TOP_K_GROUPS = 4  # or a GPU that has slowed down would have every point measured again


@dataclass(eq=False)
class Trial:
    """A point, and what each of its repeats gave: a speed, or 0."""

    point: Point
    given: Mapping[str, Value]  # its searched axes
    config: Config | None  # unless it is outside the space
    is_included: bool
    speeds: dict[int, float] = field(default_factory=dict)
    sent: set[int] = field(default_factory=set)
    step: int | None = None
    is_valid: bool = False  # it has rows, and each gave a speed

    def samples(self, repeats: range) -> list[float]:
        return [speed for repeat, speed in self.speeds.items() if repeat in repeats]

    def speed(self, repeats: range) -> float:
        return median(self.samples(repeats) or [0])


class Study:
    def __init__(self, sweep: Sweep, problem: Problem, encoding: Encoding, gpu: Gpu | None) -> None:
        """Without a `gpu` to plan for, only the actor refuses points."""
        assert sweep.problems
        self.problem, self._sweep, self._problems = problem, sweep, sweep.problems
        self._workload, self._encoding, self._gpu = sweep.expansion.workload, encoding, gpu
        self.settings = self._workload.settings(problem.axes)
        self._budget = self._problems.search.budget
        self._trials: dict[str, Trial] = {}
        self._speeds: dict[Config, float] = {}
        self._strategy: Strategy | None = None
        self._planner_priors: Priors = []
        self._prior = Prior(encoding, {})
        self._first_refused: Mapping[str, Value] | None = None
        self._is_exploring, self._is_predicted, self.is_finished = True, False, False
        self.steps = self._charged = self._free = 0  # points
        self._in_flight = self._remeasured = self._rows = 0  # tasks

    @property
    def prior(self) -> Prior:
        """What it knows, for its neighbours. It is fitted again when there is half as much again to know."""
        growth = 1 if self.is_finished else 1.5
        if len(self._speeds) > growth * self._prior.count:
            self._prior = Prior(self._encoding, self._speeds)
        return self._prior

    @property
    def expected_rows(self) -> int:
        """An estimate which, until the study is finished, is more than it has."""
        asked = self._rows + self._in_flight
        if self.is_finished or (self._remeasured and self._in_flight):
            return asked
        problems, problem = self._problems, self.problem
        unasked = max(problems.points_in(problem) - self._charged, 0) if self._is_exploring else 0
        if not self._trials:
            unasked += len(problem.included)
        return asked + unasked * self._sweep.repeats + max(problems.final_rows(problem) - self._remeasured, 1)

    def restore(self, row: Row) -> None:
        """Takes a row that an earlier driver stored."""
        given = json.loads(row["config"] or "{}")
        trial = self._new_trial(given) or self._trials[self._point(given).id]
        trial.sent.add(row["repeat"])
        trial.step = trial.step or row["step"]
        self._remeasured += bool(row["turn"])
        self._record(trial, row)

    def tell(self, row: Row) -> None:
        """Takes the row of a task that it asked for, and adds the search's columns to it."""
        trial = self._trials[row["point_id"]]
        self._in_flight -= 1
        self._record(trial, row)
        row |= {"problem_id": self.problem.id, "config": json.dumps(trial.given, sort_keys=True)}
        row |= {"step": trial.step, "turn": max(row["repeat"] + 1 - self._sweep.repeats, 0) or None}
        row["is_default"] = row["point_id"] == self._default_id

    def ask(self, width: int, priors: Callable[[], Priors]) -> list[list[Task]]:
        """New tasks, so that about `width` points are under way. Those of one list should share a GPU."""
        repeats = range(self._sweep.repeats)
        groups = [] if self._strategy else self._tasks(self._begin(), repeats)
        while self._is_exploring:
            room = min(width - self._in_flight // len(repeats), self._budget_left)
            if room <= 0 or room < min(width // 2, _MAX_BATCH, self._budget_left):
                break
            trials = list(islice(self._proposals(priors), min(room, _MAX_BATCH)))
            self._is_exploring = bool(trials)
            groups += self._tasks(trials, repeats)
        if not (self._in_flight or self._speeds) and self._first_refused is not None:
            trial = self._new_trial(self._first_refused)  # nothing else would say why no listed value ran
            groups += self._tasks([trial] if trial else [], range(1))
        if not self._in_flight:
            self._is_exploring = False
            groups = self._remeasure()
            self._remeasured += self._in_flight
        if not self._in_flight:
            self.is_finished, self._strategy, self._planner_priors = True, None, []
        return [tasks for tasks in groups if tasks]

    def _record(self, trial: Trial, row: Row) -> None:
        self._rows += 1
        self._is_predicted |= row["status"] == Status.PREDICTED
        if not trial.speeds and row["status"] in _FREE:
            self._charged -= 0 if trial.is_included else 1
            self._free += 1
        elif not trial.speeds:
            self.steps += 1
            taken = {other.step for other in self._trials.values()}  # lost rows leave gaps
            trial.step = trial.step or next(step for step in count(1) if step not in taken)
        trial.speeds[row["repeat"]] = speed_of(row)
        trial.is_valid = all(trial.speeds.values())
        if trial.config is not None:
            self._speeds[trial.config] = median(trial.speeds.values()) if trial.is_valid else 0.0

    @cached_property
    def _default_id(self) -> str | None:
        return None if self.problem.default is None else self._point(self.problem.default).id

    @property
    def _budget_left(self) -> int:
        return self._budget - self._charged if self._free < _MAX_FREE_PER_BUDGET * self._budget else 0

    def _begin(self) -> list[Trial]:
        """The points that need no strategy, and those whose repeats an earlier driver left unfinished."""
        problem = self.problem
        seed = [self._problems.search.seed, int(problem.id, 16), len(self._trials)]
        self._strategy = strategy = Strategy(self._encoding, problem.space, self._budget, seed)
        for given in problem.included:
            self._new_trial(given)
        if problem.default is not None and self._budget_left > 0 and self._is_plannable(problem.default):
            self._new_trial(problem.default)
        strategy.closed.update(trial.config for trial in self._trials.values() if trial.config)
        if self._gpu and self._is_exploring and len(strategy.pool) > self._budget_left:
            self._planner_priors = planner_prior(self._encoding, problem.space, strategy.pool, self._guess)
        return list(self._trials.values())

    def _guess(self, config: Config) -> float | None:
        assert self._gpu and self._strategy
        given = self.problem.space.values(config)
        if not self._is_plannable(given):
            self._strategy.closed.add(config)
            return 0
        time_us = self._workload.guess_us(self._point(given), self._gpu)
        return 1 / time_us if time_us else None

    def _proposals(self, priors: Callable[[], Priors]) -> Iterator[Trial]:
        assert self._strategy
        refused = count()
        for config in self._strategy.ranked(self._speeds, [*self._planner_priors, *priors()]):
            given = self.problem.space.values(config)
            if trial := self._is_plannable(given) and self._new_trial(given):
                yield trial
            elif next(refused) == _MAX_REFUSED:
                return

    def _is_plannable(self, given: Mapping[str, Value]) -> bool:
        point = self._point(given)
        if self._workload.why_not(self._workload.settings(point.axes)):
            return False
        try:
            if self._gpu:
                self._workload.plan(point, self._gpu)
        except NoMeasurement as end:
            if end.status in _FREE:
                self._first_refused = given if self._first_refused is None else self._first_refused
                return False
        except Exception:  # a bug, which the actor meets too and gives a row
            pass
        return True

    def _point(self, given: Mapping[str, Value]) -> Point:
        point = self._sweep.point({**self.problem.axes, **given})
        return replace(point, label=self.problem.label or point.label)

    def _new_trial(self, given: Mapping[str, Value]) -> Trial | None:
        """Returns None if the study has the point already, as where a value is the default."""
        point = self._point(given)
        if point.id in self._trials:
            return None
        space, settings = self.problem.space, self._workload.settings(point.axes)
        asked = {name: point.axes[name] for name in space.axes if name in point.axes}
        given = {name: settings[name] for name in space.axes if name in settings}
        trial = Trial(point, given, space.config(settings), asked in self.problem.included)
        self._trials[point.id] = trial
        self._charged += 0 if trial.is_included else 1
        return trial

    def _tasks(self, trials: Iterable[Trial], repeats: range) -> list[list[Task]]:
        """The unsent tasks of each trial."""
        groups = []
        for trial in trials:
            point = trial.point if repeats.start else replace(trial.point, contest=self.problem.id)
            groups.append([Task(point, repeat) for repeat in repeats if repeat not in trial.sent])
            trial.sent.update(repeats)
        self._in_flight += sum(map(len, groups))
        return groups

    def _remeasure(self) -> list[list[Task]]:
        """The next re-measurement rounds of the top k and the default. One that fails gives way to the next.

        Lucky samples may fill the top k, so any point whose first sample beats their rounds follows them.
        """
        top_k, first = self._problems.top_k, range(self._sweep.repeats)
        rounds = range(first.stop, first.stop + ROUNDS)
        ranked = [trial for trial in self._trials.values() if trial.is_valid and not self._is_predicted]
        ranked.sort(key=lambda one: one.speed(first), reverse=True)
        top = ranked[:top_k] + [one for one in ranked[top_k:] if one.point.id == self._default_id]
        tasks = self._rounds(top, rounds)
        if tasks or not top:
            return tasks
        for at in range(top_k, _MAX_TOP_K_GROUPS * top_k, top_k):
            to_beat = max(min(one.samples(rounds)) for one in top) * (1 + MIN_GAP)
            top += [one for one in ranked[at : at + top_k] if one.speed(first) > to_beat and one not in top]
            if tasks := self._rounds(top, rounds):
                return tasks
        best, *others = sorted(top, key=lambda one: one.speed(rounds), reverse=True)
        close = [one for one in others if max(one.samples(rounds)) > min(best.samples(rounds))]
        return self._rounds([best, *close], range(rounds.stop, rounds.stop + EXTRA_ROUNDS)) if close else []

    def _rounds(self, trials: list[Trial], repeats: range) -> list[list[Task]]:
        """The unsent tasks of each round. Whichever runs second may read slow, so the order rotates."""
        rounds = []
        for repeat in repeats:
            start = repeat % max(len(trials), 1)
            rounds.append([*chain(*self._tasks(trials[start:] + trials[:start], range(repeat, repeat + 1)))])
        return [tasks for tasks in rounds if tasks]
