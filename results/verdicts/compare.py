"""Whether one run is slower than another, point by point, and why. The rules are in sql/compare.sql."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ...kernels.errors import BadInput, Exit
from ...sweeps.search import ROUNDS
from .. import sql
from ..db import Connection, Scratch, fetch
from ..descriptions import POINT_COLUMNS, describe
from ..lazy import pa, pd
from ..store.locations import Store
from ..store.part import noting_damage
from ..store.runs import StoredRun, newest
from ..store.schema import ENVIRONMENT_COLUMNS, Record
from ..thresholds import Thresholds
from ..words import counted, tally
from . import Verdict
from .matching import Counterparts, counterparts, matches
from .medians import MEASURES, copy_rows, pooled, rows_view, slices

VERDICTS = ("same", "faster", "slower", "inconclusive", "missing")
MIN_SHIFT_PAIRS = 3
LINES_A_SHIFT = 5
JOINED_PAIRS = 100_000  # with their rows at a time, which must fit in memory
BATCH_PAIRS = 20_000

_COLUMNS = (*POINT_COLUMNS, *ENVIRONMENT_COLUMNS, "run_id", "problem_id", "turn")
_COLUMNS += ("speed", "tflops", "model_error", "sass_hash")
_MEASURES = (*MEASURES, "per_cycle", "tflops")
_FACTS = ("sm_count", "by_winner", "hash(workload, instruction, sweep) AS kind", "hash(point_id) AS point_id")
_FACTS += ("if(sass_hash IS NULL, NULL, hash(sass_hash)) AS sass_hash", "is_predicted", "model_error")
_PREDICTED = "SELECT DISTINCT upper(side) AS side FROM rows WHERE is_predicted ORDER BY 1"
_SHARED_POINT = "SELECT point FROM pairable GROUP BY ALL HAVING min(side) < max(side) LIMIT 1"
# What the summary says of each count that is not 0.
_NOTES = {
    "unmeasured": ("pair", "B has no measurement in {} that it needs."),
    "inconclusive": ("pair", "{} cannot be judged: run both again, with more `repeats`, on an idle GPU."),
    "without_baseline": ("pair", "A has no measurement for {}: run B's spec as the baseline too."),
    "edited": ("pair", "The kernel or its winning settings changed in {}, which met by their axes."),
    "unverified": ("pair", "B is unverified in {}: it may be wrong."),
    "lost_proof": ("pair", "A verified {} among them, so those fail."),
    "pending": ("row", "B is unfinished: it lacks {}; see `tcsweep resume`."),
    "unconfirmed": ("problem", "A search has no winner yet in {}; see `tcsweep resume`."),
    "missing_cards": ("GPU", "B lacks {} that A has; see `tcsweep fleet`."),
}
_OF_PREDICTIONS = {"inconclusive": ("pair", "{} cannot be judged from a prediction: measure both sides.")}


class PairFiles:
    """The judged pairs. They may be millions, so they stay on disk, with hashes for texts, until read."""

    def __init__(self, scratch: Scratch, pattern: str) -> None:
        self._scratch = scratch
        self.source = scratch.read(pattern)

    def batches(self) -> Iterator["pa.Table"]:
        """Every pair, with the points in the order of A's rows and then of B's."""
        firsts = f"SELECT point, min(least(row_id_a, row_id_b)) AS sort_key FROM {self.source} GROUP BY point"
        for batch in self._read(f"FROM {self.source} JOIN ({firsts}) USING (point)"):
            words = pa.array(map(describe, batch["point"].to_pylist()), pa.string())
            yield pa.table(batch).set_column(batch.schema.get_field_index("point"), "point", words)

    def worst(self, limit: int, everything: bool) -> list[Record]:
        """The pairs by their change, with a few for each shift. Of more than `limit`, failures are kept."""
        few = f"""SELECT unnest(arg_min(row_id_b, change, {LINES_A_SHIFT})) FROM {self.source}
            WHERE shift IS NOT NULL GROUP BY shift"""
        batches = self._read(
            f"""SELECT *, change AS sort_key FROM {self.source}
            WHERE {everything} OR (verdict <> 'same' OR lost_proof) AND (shift IS NULL OR row_id_b IN ({few}))
            ORDER BY fails DESC, change, row_id_a, row_id_b LIMIT {limit}"""
        )
        return [pair | {"point": describe(pair["point"])} for batch in batches for pair in batch.to_pylist()]

    def _read(self, chosen: str) -> Iterator["pa.RecordBatch"]:
        """The chosen pairs, each with the columns of its `point`."""
        own = Scratch()
        fragments = {
            "ordered": own.read("ordered.parquet"),
            "changed": [f"if(a.{name} <> b.{name}, '{name}', NULL)" for name in ENVIRONMENT_COLUMNS],
            "point": [f"{name} := if(b.row_id IS NULL, a.{name}, b.{name})" for name in POINT_COLUMNS],
        }
        with own.connect() as connection:
            connection.execute(rows_view(self._scratch))
            ordered = f"FROM ({chosen}) ORDER BY sort_key, is_pooled, row_id_a, row_id_b"
            count = own.write(connection, ordered, "ordered.parquet")
            for first in range(0, count, JOINED_PAIRS):
                lines = sql.load("pair_listing", first=first, last=first + JOINED_PAIRS - 1, **fragments)
                yield from connection.sql(lines).to_arrow_reader(BATCH_PAIRS)


@dataclass(frozen=True)
class Comparison(Verdict):
    runs_a: list[str]
    runs_b: list[str]
    totals: dict[str, int]  # how many pairs are of each kind in sql/verdict_counts.sql
    shifts: list[str]  # the losses that many pairs share, in words
    environment: dict[str, tuple[list[Any], list[Any]]]  # what differs, with A's values and B's
    pending: int  # rows that B asked for and does not hold
    missing_cards: int  # GPU models that B lacks; where it ran on every GPU, the GPUs
    predicted: list[str]  # the sides, "A" and "B", that are predictions
    unconfirmed: int  # searches' problems whose winner has not been measured again
    damaged: frozenset[str]  # files that were left out
    files: PairFiles

    @cached_property
    def pairs(self) -> "pd.DataFrame":
        return pa.concat_tables(self.files.batches()).to_pandas()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"pairs": self.pairs, "files": None}  # a copy may outlive the files

    @property
    def counts(self) -> dict[str, int]:
        return {verdict: self.totals[verdict] for verdict in VERDICTS}

    @property
    def exit_code(self) -> Exit:
        totals = self.totals
        undecided = totals["inconclusive"] or totals["without_baseline"] or not totals["measured"]
        failed = totals["fails"] or self.missing_cards or self.damaged
        return Exit.of(failed=failed, unjudged=undecided or self.pending)

    def summary(self) -> Iterator[str]:
        """The outcome in words, with what would settle each doubt, and what differs between the runs."""
        totals = self.totals
        yield f"A: {', '.join(self.runs_a)}\nB: {', '.join(self.runs_b)}"
        yield from (f"{side} is predicted, not measured." for side in self.predicted)
        yield f"{counted(sum(self.counts.values()), 'pair')}: {tally(self.counts)}."
        yield from self.shifts
        for name, (noun, note) in (_NOTES | _OF_PREDICTIONS if self.predicted else _NOTES).items():
            if count := (totals | vars(self))[name]:
                yield note.format(counted(count, noun))
        if self.runs_a == self.runs_b:
            yield "A and B are the same run."
        if not totals["measured"]:
            yield "No point was measured in both runs, so nothing was compared."
        for name, (before, after) in self.environment.items():
            yield f"Changed {name}: {_listed(before)} -> {_listed(after)}"
        if not self.environment:
            yield "The environment did not change."
        if totals["sass_changed"]:
            yield f"The SASS changed in {totals['sass_changed']:,} of {counted(totals['with_sass'], 'pair')}."
        else:
            yield "The SASS did not change." if totals["with_sass"] else "No pair has SASS to compare."


def compare(
    a: str,
    b: str,
    store: Store = "runs",
    *,
    thresholds: Thresholds | None = None,
    store_a: Store | None = None,
    strict: bool = False,
) -> Comparison:
    """Judges run `b` against run `a`, which may lie in another store.

    With `strict`, a point of `a` fails too if `b` never asked for it.
    """
    scratch, limits = Scratch(), (thresholds or Thresholds()).in_order()
    with noting_damage() as damaged:
        sides = {"a": newest(store_a or store, a), "b": newest(store, b)}
        stored = copy_rows(scratch, sides, {"a": _COLUMNS, "b": _COLUMNS})
    pending = {side: sum(run.expected_rows for run in sides[side]) - stored[side] for side in sides}
    if [run.path for run in sides["a"]] == [run.path for run in sides["b"]] and (a != b or strict):
        raise BadInput(f"{a!r} and {b!r} are the same run; `previous` names the one before `latest`")
    if pending["a"] > 0 and not damaged:
        raise BadInput(f"the run {a!r} is unfinished, so it is no baseline; resume it, or name another")
    on_every_gpu = [run for run in sides["b"] if run.placement == "every_gpu" and not run.is_prediction]
    related = counterparts(sides["a"], sides["b"])

    with scratch.connect() as connection:
        connection.execute(rows_view(scratch))
        machines = fetch(connection, f"SELECT DISTINCT side, {', '.join(ENVIRONMENT_COLUMNS)} FROM rows")
        predicted = [one["side"] for one in fetch(connection, _PREDICTED)]
        environment = _environment(machines, related)
        with (scratch.folder / "matches.json").open("w") as file:
            file.writelines(f"{json.dumps(match)}\n" for match in matches(related))
        names = _real_names([*sides["a"], *sides["b"]])
        whens = " ".join(f"WHEN {sql.literal(one)} THEN {sql.literal(names[one])}" for one in names)
        source = scratch.pattern("matches.json")
        connection.execute(sql.load("matching", matches=source, turns=ROUNDS, real_names=whens))
        models_a, models_b = ([names.get(one, one) for one in side] for side in environment["gpu_name"])
        judging = sql.load(
            "compare",
            **{name: float(limit) for name, limit in vars(limits).items()},
            pool_models=pooled("models", "alike", "side, point, gpu_name", _MEASURES, limits.clock),
            shared_models=["NULL", *(f"hash({sql.literal(name)})" for name in models_a if name in models_b)],
            on_every_gpu=bool(on_every_gpu),
            strict=bool(strict),
            is_modelled=bool(predicted),
        )
        count = sum(stored.values())
        parts = slices(scratch, connection, "FROM pairable", count, _MEASURES, *_FACTS, max_dip=limits.clock)
        for number in parts:
            connection.execute(judging)
            scratch.write(connection, "FROM judged_pairs", f"pairs-{number}.parquet")
        files, shifts = PairFiles(scratch, "pairs-*.parquet"), []
        if not predicted:  # a model's errors are alike from point to point
            files, shifts = _with_shifts(scratch, connection, limits, files)
        verdicts = [f"count(*) FILTER (verdict = '{verdict}') AS {verdict}" for verdict in VERDICTS]
        [totals] = fetch(connection, sql.load("verdict_counts", verdicts=verdicts, pairs=files.source))
        totals["unverified"] = 0 if "B" in predicted else totals["unverified"]
        is_shared = totals["measured"] or fetch(connection, _SHARED_POINT)
        unconfirmed = len(fetch(connection, "SELECT DISTINCT gpu_name, point FROM won WHERE unconfirmed"))

    if stored["b"] and not (is_shared or damaged or pending["b"] > 0):
        subjects = " and ".join(dict.fromkeys(repr(run.subject) for runs in sides.values() for run in runs))
        raise BadInput(f"the runs {a!r} and {b!r}, of {subjects}, share no point; compare runs of one sweep")
    unopened = sum(len(run.unopened) for run in on_every_gpu)
    has_all_gpus = not predicted and (on_every_gpu or pending["b"] <= 0)  # else more may come
    return Comparison(
        runs_a=[run.id for run in sides["a"]],
        runs_b=[run.id for run in sides["b"]],
        totals=totals,
        shifts=shifts,
        environment={name: values for name, values in environment.items() if values[0] != values[1]},
        pending=max(pending["b"], 0),
        missing_cards=max(unopened, _cards_short(machines, bool(on_every_gpu)) if has_all_gpus else 0),
        predicted=predicted,
        unconfirmed=unconfirmed,
        damaged=frozenset(damaged),
        files=files,
    )


def _real_names(runs: Sequence[StoredRun]) -> dict[str, str]:
    """For the name of each predicted GPU model, what the driver calls the measured ones of that model."""
    cards = [card for run in runs for card in run.cards if card.get("gpu_model")]
    real = {card["gpu_model"]: card["gpu_name"] for card in cards if card["gpu_uuid"]}
    predicted = [card for card in cards if not card["gpu_uuid"] and card["gpu_model"] in real]
    return {card["gpu_name"]: real[card["gpu_model"]] for card in predicted}


def _with_shifts(
    scratch: Scratch, connection: Connection, limits: Thresholds, files: PairFiles
) -> tuple[PairFiles, list[str]]:
    """Fails the pairs that share a loss, and words each such finding."""
    shifts = sql.load("shared_shifts", pairs=files.source, time=float(limits.time), min_pairs=MIN_SHIFT_PAIRS)
    if not connection.execute(shifts).execute("FROM shifts LIMIT 1").fetchall():
        return files, []
    scratch.write(connection, "FROM shifted", "shifted.parquet")
    files = PairFiles(scratch, "shifted.parquet")
    connection.execute(f"CREATE OR REPLACE VIEW shifted AS FROM {files.source}")
    return files, list(map(_shift_words, fetch(connection, "FROM largest_shifts")))


def _shift_words(shift: Record) -> str:
    scopes = {
        None: "",
        "instruction": f" of {shift['instruction'] or shift['sweep']}",
        "gpu": f" on {shift['gpu_uuid']} ({shift['host']})",
        "point": f" of {describe(shift)}",
    }
    pairs = f"{shift['pairs']:,} of {shift['total']:,} pairs{scopes[shift['scope']]}"
    return f"{pairs} share a loss of {-shift['change']:.1%}: {shift['factors']}."


def _listed(values: Sequence[Any]) -> str:
    return f"{len(values)} values" if len(values) > 4 else ", ".join(map(str, values)) or "none"


def _cards_short(machines: Sequence[Record], counts_each: bool) -> int:
    """How many fewer GPUs or GPU models B has than A. One of a new model may replace one of any."""
    cards = {(one["side"], one["gpu_name"], counts_each and one["gpu_uuid"]) for one in machines}
    a, b = (Counter(model for side, model, _ in cards if side == wanted) for wanted in "ab")
    of_new_models = sum(count for model, count in b.items() if model not in a)
    return max((a - b).total() - of_new_models, 0)


def _environment(machines: Sequence[Record], related: Counterparts) -> dict[str, tuple[list[Any], list[Any]]]:
    def values(name: str, side: str) -> list[Any]:
        return sorted({machine[name] for machine in machines if machine["side"] == side} - {None})

    found = {name: (values(name, "a"), values(name, "b")) for name in ENVIRONMENT_COLUMNS}
    kernels = [(a.spec["kernel"], b.spec["kernel"]) for a, b in related if a.kernel and b.kernel]
    return found | {
        key: ([a.get(key) for a, _ in kernels], [b.get(key) for _, b in kernels])
        for key in ("entry", "flops")
    }
