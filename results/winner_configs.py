"""The tuning axes of each problem's verified winner, for a program that launches the kernel itself."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from math import inf, isfinite
from numbers import Real
from typing import Any

from ..kernels.axes import Settings, suggest
from ..kernels.errors import BadInput, Exit, TcsweepError
from ..kernels.hardware.gpus import is_model
from ..kernels.user_kernel import UNSET
from ..sweeps import Sweep
from ..sweeps.cases.case import dimension_axes, with_dimensions
from ..sweeps.search import spelled
from .best import PLACE
from .db import fetch
from .queries import ask
from .sql import literal
from .store import Store, StoredRun, newest, noting_damage, status_counts, stored_runs
from .store.schema import TUNING_COLUMNS, Record

_WINNERS = f"""SELECT gpu_name, coalesce(problem_id, point_id) AS id, coalesce(config, '{{}}') AS config,
    params, verified, {", ".join(TUNING_COLUMNS)}, row_number() OVER (ORDER BY {PLACE}) AS place
    FROM _winners WHERE status = 'ok'"""
_UNVERIFIED = "no answer was checked; see `reference` and `check` in the manual", Exit.UNJUDGED


class NoWinner(TcsweepError, LookupError):
    def __init__(self, message: str, exit_code: Exit = Exit.UNJUDGED) -> None:
        super().__init__(message)
        self.exit_code = exit_code


@dataclass
class _Problem:
    axes: dict[str, Any]  # with `gpu_name` and `gpu_model`
    lack: tuple[str, Exit] | None  # why it has no winner
    config: dict[str, Any] = field(default_factory=dict)
    place: float = inf  # of its winner, among all

    def has(self, name: str, text: str) -> bool:
        if name == "gpu_model":
            return is_model(text, self.axes["gpu_name"], self.axes["gpu_model"])
        return str(self.axes.get(name)).lower() == text.lower()


def best_configs(run: str, store: Store, keys: Sequence[str], gpu_model: str | None = None) -> dict[str, Any]:
    """The winners, nested by the text of their problems' values for `keys`. Raises unless all have one."""
    problems = _problems(run, store, keys, {"gpu_model": gpu_model} if gpu_model else {}, "add that to --key")
    _require_winners(problems, keys)
    if not keys:
        return problems[0].config
    nested: dict[str, Any] = {}
    for problem in sorted(problems, key=lambda one: [_order(one.axes.get(key)) for key in keys]):
        *outer, last = (
            one if isinstance(one, str) else json.dumps(one) for one in map(problem.axes.get, keys)
        )
        level = nested
        for value in outer:
            level = level.setdefault(value, {})
        level[last] = problem.config
    return nested


def best_config(run: str = "latest", store: Store = "runs", **problem: Any) -> dict[str, Any]:
    """The winner's tuning axes for the measured problem that is nearest to this one.

    Words must match. Numbers count by their difference, relative to the one that is asked for.
    """
    words = {name: value for name, value in problem.items() if isinstance(value, str | bool)}
    numbers = {name: value for name, value in problem.items() if name not in words}

    def distance(measured: _Problem) -> float:
        return sum(abs(measured.axes[name] - value) / (abs(value) or 1) for name, value in numbers.items())

    problems = _problems(run, store, list(problem), words, "give that too")
    for name, value in numbers.items():
        if not (isinstance(value, Real) and isfinite(value)):
            raise BadInput(f"{name} is {value!r}; give a number or text")
        if not all(isinstance(one.axes.get(name), int | float) for one in problems):
            raise BadInput(f"{name} is not a number in every problem; give one of its values as text")
    nearest = min(problems, key=distance)
    _require_winners([nearest], list(problem))
    return nearest.config


def _problems(run: str, store: Store, keys: Sequence[str], fixed: Settings, remedy: str) -> list[_Problem]:
    """The run's problems that have the `fixed` values. The keys must tell them apart."""
    problems = _read(newest(store, run), store)
    names = list(dict.fromkeys(name for one in problems for name in one.axes))
    for key in keys:
        if key not in names:
            raise BadInput(f"{key} is no axis of the run's problems{suggest(key, names, 'one')}")
    for name, value in fixed.items():
        values = sorted({str(one.axes.get(name)) for one in problems})
        problems = [one for one in problems if one.has(name, str(value))]
        if not problems:
            raise BadInput(f"no problem of the run has {name} {value}; there is {', '.join(values)}")
    seen: dict[tuple[Any, ...], _Problem] = {}
    pairs = [(one.axes, seen.setdefault(tuple(map(one.axes.get, keys)), one).axes) for one in problems]
    if loose := [name for name in names if any(one.get(name) != other.get(name) for one, other in pairs)]:
        how = "choose a GPU model" if "gpu_model" in loose else remedy
        raise BadInput(f"the run's problems also differ in {', '.join(loose)}; {how}")
    return problems


def _require_winners(problems: Sequence[_Problem], keys: Sequence[str]) -> None:
    lacking = [({key: one.axes.get(key) for key in keys}, *one.lack) for one in problems if one.lack]
    if lacking:
        named = "; ".join(f"{spelled(axes) or 'the problem'} ({cause})" for axes, cause, _ in lacking)
        raise NoWinner(f"no verified winner for {named}", min(code for *_, code in lacking))


def _read(runs: Sequence[StoredRun], store: Store) -> list[_Problem]:
    run, *others = runs
    if others:
        raise BadInput(f"these are runs of several sweeps: {', '.join(run.id for run in runs)}; name one")
    if run.is_prediction or not run.spec:
        cause = "it is a prediction, and only a measurement can win" if run.spec else "its manifest is lost"
        raise BadInput(f"the run {run.id} has no winners: {cause}")
    with noting_damage() as damaged:
        [counts], own = status_counts(runs), f"run_id = {literal(run.run_id)}"
        rows = ask([*_with_rejections(store, run), run], lambda db: fetch(db, _WINNERS), where=own)
    if counts.total() < (run.expected_rows or 1):
        cause = f"the run {run.id} is not finished, so a faster point may follow; resume it"
        raise NoWinner(cause, Exit.of(failed=damaged, unjudged=True))
    has_faults = counts["rejected"] or counts["failed"]
    no_row = "none of its points is ok in every run", Exit.of(failed=has_faults, unjudged=True)

    sweep = Sweep.from_data(run.spec)
    workload = sweep.expansion.workload
    dimensions = [axis.name for axis in dimension_axes(workload)]
    stated = {*workload.problem_axes(run.spec), *workload.conditions, *dimensions}
    planned = [] if sweep.kernel else [axis.name for axis in workload.axes if axis.name in TUNING_COLUMNS]
    autotune = sweep.kernel and sweep.kernel.autotune
    words = {"true": True, "false": False} | (autotune.originals if autotune else {})
    models = {card["gpu_name"]: card["gpu_model"] for card in run.cards}

    def config(axes: Settings, row: Record) -> dict[str, Any]:
        tuning = {key: row[key] for key in planned if row[key] is not None}
        tuning |= {key: axes[key] for key in axes if key not in stated}
        tuning |= json.loads(row["config"])
        return {key: words.get(one, one) for key, one in tuning.items() if one != UNSET}

    problems: dict[frozenset[Any], _Problem] = {}
    for asked, winners in _points(sweep, rows):
        axes = with_dimensions(asked) if dimensions else asked
        for name, model in models.items():
            own = {key: axes[key] for key in axes if key in stated} | {"gpu_model": model, "gpu_name": name}
            problem = problems.setdefault(frozenset(own.items()), _Problem(own, no_row))
            for row in winners:
                if row["gpu_name"] == name and row["place"] < problem.place:
                    problem.config, problem.place = config(axes, row), row["place"]
                    problem.lack = None if row["verified"] else _UNVERIFIED
    return list(problems.values())


def _with_rejections(store: Store, run: StoredRun) -> list[StoredRun]:
    """The store's other runs that may have seen one of this run's points give a wrong answer."""
    alike = [
        other
        for other in stored_runs(store)
        if all(other.spec.get(key) == run.spec.get(key) for key in ("workload", "kernel"))
        if other.run_id != run.run_id and not other.is_prediction
    ]
    return [other for other, counts in zip(alike, status_counts(alike), strict=True) if counts["rejected"]]


def _points(sweep: Sweep, winners: Sequence[Record]) -> Iterator[tuple[Settings, list[Record]]]:
    """The axes of each point or search problem as the spec gives them, and which of the winners are its."""
    by_id: dict[str, list[Record]] = {}
    for row in winners:
        by_id.setdefault(row["id"], []).append(row)
    if sweep.problems:
        yield from ((problem.axes, by_id.get(key, [])) for key, problem in sweep.problems.by_id.items())
        return
    # An id takes long where it covers a kernel's text, so only points with a winner's own axes get one.
    own = sweep.expansion.own
    likely = {tuple(map(json.loads(row["params"] or "{}").get, own)) for row in winners}
    for asked in sweep.expansion:
        yield asked, by_id.get(sweep.point(asked).id, []) if tuple(map(asked.get, own)) in likely else []


def _order(value: Any) -> tuple[float, str]:
    return (value, "") if isinstance(value, int | float) else (0, str(value))
