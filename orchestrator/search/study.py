"""One problem's search on one GPU model: its points within the budget, and then its leaders in turns.

What is to be measured follows from the rows alone, so a resumed run goes on from those that were stored.
"""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count, islice
from statistics import median

from ...kernels.axes import Value
from ...kernels.errors import NoMeasurement
from ...kernels.hardware import Gpu
from ...kernels.point import Point
from ...kernels.row import Row, Status
from ...results.best import MIN_GAP, speed_of
from ...sweeps import Sweep
from ...sweeps.search import Config, Problem
from ...sweeps.search.problems import MORE_TURNS, TURNS
from ...workers.actor import Task
from .encoding import Encoding
from .priors import Prior, guessed
from .strategy import Hints, Strategy

_FREE = (Status.UNSUPPORTED, Status.INFEASIBLE)  # these cost no budget
_FREE_FOR_EACH = 20  # of the budget, after which a search gives up
_MAX_REFUSED = 5_000  # by the planner in a row, likewise
_LARGEST_BATCH = 6  # from one fit
_HEATS = 4  # groups of leaders, at most. A card that has slowed down would give every point its turns.


@dataclass(eq=False)
class Trial:
    """A point, and what each of its repeats gave: a speed, or 0."""

    point: Point
    given: Mapping[str, Value]  # its searched axes
    is_included: bool = False
    speeds: dict[int, float] = field(default_factory=dict)
    sent: set[int] = field(default_factory=set)
    step: int | None = None

    @property
    def is_sound(self) -> bool:
        return bool(self.speeds) and all(self.speeds.values())

    def among(self, repeats: range) -> list[float]:
        return [speed for repeat, speed in self.speeds.items() if repeat in repeats]

    def speed(self, repeats: range) -> float:
        return median(self.among(repeats) or [0])


class Study:
    def __init__(self, sweep: Sweep, problem: Problem, encoding: Encoding, gpu: Gpu | None) -> None:
        """Without a `gpu` to plan for, only the card refuses points."""
        assert sweep.problems
        self.problem, self._sweep, self._problems = problem, sweep, sweep.problems
        self._workload, self._encoding, self._gpu = sweep.expansion.workload, encoding, gpu
        self.settings = self._workload.settings(problem.axes)
        self._budget = self._problems.search.budget
        self._trials: dict[str, Trial] = {}
        self._speeds: dict[Config, float] = {}
        self._strategy: Strategy | None = None
        self._guess: Prior | None = None
        self._hint = Prior(encoding, {})
        self._refused: Mapping[str, Value] | None = None
        self._is_exploring, self._is_predicted, self.is_finished = True, False, False
        self.steps = self._charged = self._free = self._finals = self._rows = 0
        self.in_flight = 0  # units

    @property
    def hint(self) -> Prior:
        """For its neighbours. It is fitted again whenever there is half as much again to know."""
        if len(self._speeds) > 1.5 * self._hint.count or (
            self.is_finished and self._hint.count < len(self._speeds)
        ):
            self._hint = Prior(self._encoding, self._speeds)
        return self._hint

    @property
    def expected_rows(self) -> int:
        """Until it is finished, more than it has."""
        asked = self._rows + self.in_flight
        if self.is_finished or (self._finals and self.in_flight):
            return asked
        problems, problem = self._problems, self.problem
        unasked = max(problems.points_in(problem) - self._charged, 0) * self._is_exploring
        unasked += len(problem.included) * (not self._trials)
        return asked + unasked * self._sweep.repeats + max(problems.final_rows(problem) - self._finals, 1)

    def recall(self, row: Row) -> None:
        """Takes a row that an earlier driver stored."""
        given = json.loads(row["config"] or "{}")
        trial = self._trial(given) or self._trials[self._point(given).id]
        trial.sent.add(row["repeat"])
        self.in_flight += 1
        self._finals += bool(row["turn"])
        trial.step = trial.step or row["step"]
        self._take(trial, row)

    def learn(self, row: Row) -> None:
        """Takes the row of a unit that it asked for, and adds the search's columns to it."""
        trial = self._trials[row["point_id"]]
        self._take(trial, row)
        row |= {"problem_id": self.problem.id, "config": json.dumps(trial.given, sort_keys=True)}
        row |= {"step": trial.step, "turn": max(row["repeat"] + 1 - self._sweep.repeats, 0) or None}
        row["is_default"] = trial is self._default

    def _take(self, trial: Trial, row: Row) -> None:
        self.in_flight -= 1
        self._rows += 1
        self._is_predicted |= row["status"] == Status.PREDICTED
        if not trial.speeds and row["status"] in _FREE:
            self._charged -= not trial.is_included
            self._free += 1
        elif not trial.speeds:
            self.steps += 1
            taken = {other.step for other in self._trials.values()}  # lost rows leave gaps
            trial.step = trial.step or next(step for step in count(1) if step not in taken)
        trial.speeds[row["repeat"]] = speed_of(row)
        if (config := self._config(trial)) is not None:
            self._speeds[config] = median(trial.speeds.values()) * trial.is_sound

    def ask(self, width: int, hints: Callable[[], Hints]) -> list[list[Task]]:
        """New units, so that about `width` points are under way. Those of one list should share a card."""
        units: list[list[Task]] = []
        repeats = self._sweep.repeats
        if not self._strategy:
            units += [self._units([trial], range(repeats)) for trial in self._begin()]
        while self._is_exploring and (room := min(width - self.in_flight // repeats, self._left)) > 0:
            if room < min(width // 2, _LARGEST_BATCH, self._left):
                break
            trials = list(islice(self._proposed(hints), min(room, _LARGEST_BATCH)))
            self._is_exploring = bool(trials)
            units += [self._units([trial], range(repeats)) for trial in trials]
        if not (self.in_flight or self._trials) and self._refused is not None:
            # Nothing else would say why the problem has no winner.
            units += [self._units([trial], range(1)) for trial in [self._trial(self._refused)] if trial]
        if not self.in_flight:
            self._is_exploring = False
            units = self._turns()
            self._finals += self.in_flight
        if not self.in_flight:
            self.is_finished, self._strategy, self._guess = True, None, None
        return [unit for unit in units if unit]

    @cached_property
    def _default(self) -> Trial | None:
        return (
            None if self.problem.default is None else self._trials.get(self._point(self.problem.default).id)
        )

    @property
    def _left(self) -> int:
        return (self._budget - self._charged) * (self._free < _FREE_FOR_EACH * self._budget)

    def _begin(self) -> list[Trial]:
        """The points that need no strategy, and those whose repeats an earlier driver left unfinished."""
        problem = self.problem
        seed = [self._problems.search.seed, int(problem.id, 16), len(self._trials)]
        self._strategy = Strategy(self._encoding, problem.space, self._budget, seed)
        for given in problem.included:
            self._trial(given)
        if problem.default is not None and self._left > 0 and self._is_plannable(problem.default):
            self._trial(problem.default)
        self._strategy.closed.update(filter(None, map(self._config, self._trials.values())))
        if self._gpu and self._is_exploring and len(self._strategy.pool) > self._left:
            self._guess = guessed(self._encoding, problem.space, self._strategy.pool, self._guessed_speed)
        return list(self._trials.values())

    def _guessed_speed(self, config: Config) -> float | None:
        assert self._gpu and self._strategy
        given = self.problem.space.values(config)
        if not self._is_plannable(given):
            self._strategy.closed.add(config)
            return 0
        time_us = self._workload.guess_us(self._point(given), self._gpu)
        return 1 / time_us if time_us else None

    def _proposed(self, hints: Callable[[], Hints]) -> Iterator[Trial]:
        strategy, refused = self._strategy, 0
        assert strategy
        configs = strategy.ranked(self._speeds, [*([(self._guess, 1.0)] if self._guess else []), *hints()])
        for given in map(self.problem.space.values, configs):
            if self._is_plannable(given) and (trial := self._trial(given)):
                yield trial
            elif (refused := refused + 1) > _MAX_REFUSED:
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
                self._refused = given if self._refused is None else self._refused
                return False
        except Exception:  # a bug, which the card meets too and gives a row
            pass
        return True

    def _point(self, given: Mapping[str, Value]) -> Point:
        point = self._sweep.point({**self.problem.axes, **given})
        return replace(point, label=self.problem.label or point.label)

    def _config(self, trial: Trial) -> Config | None:
        return self.problem.space.config(self._workload.settings(trial.point.axes))

    def _trial(self, given: Mapping[str, Value]) -> Trial | None:
        """None if it has the point already, as where a value is the default."""
        point = self._point(given)
        if (key := point.id) in self._trials:
            return None
        asked = {name: point.axes[name] for name in self.problem.space.axes if name in point.axes}
        settings = self._workload.settings(point.axes)
        given = {name: settings[name] for name in self.problem.space.axes if name in settings}
        self._trials[key] = trial = Trial(point, given, asked in self.problem.included)
        self._charged += not trial.is_included
        return trial

    def _units(self, trials: list[Trial], repeats: range) -> list[Task]:
        units = []
        for trial in trials:
            units += [Task(trial.point, repeat) for repeat in repeats if repeat not in trial.sent]
            trial.sent.update(repeats)
        self.in_flight += len(units)
        return units

    def _turns(self) -> list[list[Task]]:
        """A leader that fails in a turn is out, and the next one takes its place.

        Lucky samples may fill the leaders' places, so the points whose samples beat their turns follow.
        """
        first, top_k = self._sweep.repeats, self._problems.leaders
        samples, turns = range(first), range(first, first + TURNS)
        sound = [trial for trial in self._trials.values() if trial.is_sound and not self._is_predicted]
        sound.sort(key=lambda one: one.speed(samples), reverse=True)
        leaders = [trial for at, trial in enumerate(sound) if at < top_k or trial is self._default]
        if (units := self._in_turns(leaders, turns)) or not leaders:
            return units
        for at in range(top_k, _HEATS * top_k, top_k):
            bar = max(min(one.among(turns)) for one in leaders) * (1 + MIN_GAP)
            leaders += [
                one for one in sound[at : at + top_k] if one.speed(samples) > bar and one not in leaders
            ]
            if units := self._in_turns(leaders, turns):
                return units
        best, *others = sorted(leaders, key=lambda one: one.speed(turns), reverse=True)
        close = [one for one in others if max(one.among(turns)) > min(best.among(turns))]
        return self._in_turns([best, *close], range(turns.stop, turns.stop + MORE_TURNS)) if close else []

    def _in_turns(self, trials: list[Trial], repeats: range) -> list[list[Task]]:
        """Whichever runs second may read slow, so each turn begins with another."""
        starts = [repeat % max(len(trials), 1) for repeat in repeats]
        turns = [
            self._units(trials[start:] + trials[:start], range(repeat, repeat + 1))
            for start, repeat in zip(starts, repeats, strict=True)
        ]
        return [units for units in turns if units]
