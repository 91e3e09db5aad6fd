"""Whether one run is slower than another, point by point, and why. The rules are in sql/compare.sql."""

import json
import secrets
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ...kernels.errors import BadInput, Exit
from ...sweeps.search import ROUNDS
from .. import sql
from ..db import Connection, fetch
from ..descriptions import POINT_COLUMNS, describe
from ..lazy import pa, pd
from ..store import Store, newest, noting_damage
from ..store.schema import ENVIRONMENT_COLUMNS, Record
from ..thresholds import Thresholds
from ..words import counted, tally
from . import Verdict
from .matching import Counterparts, counterparts, matches
from .medians import MEASURES, Sides, pooled

VERDICTS = ("same", "faster", "slower", "inconclusive", "missing")
MIN_SHIFT_PAIRS = 3
LINES_A_SHIFT = 5
JOINED_PAIRS = 100_000  # with their rows at a time, which must fit in memory
BATCH_PAIRS = 20_000

_COLUMNS = (*POINT_COLUMNS, *ENVIRONMENT_COLUMNS, "run_id", "problem_id", "turn")
_COLUMNS += ("speed", "tflops", "model_error", "sass_hash", "gpu_model")
_MEASURES = (*MEASURES, "per_cycle", "tflops")
_FACTS = ("sm_count", "by_winner", "hash(workload, instruction, sweep) AS kind", "hash(point_id) AS point_id")
_FACTS += ("if(sass_hash IS NULL, NULL, hash(sass_hash)) AS sass_hash", "is_predicted", "model_error")
_SHARED_POINT = "SELECT point FROM matched GROUP BY ALL HAVING min(side) < max(side) LIMIT 1"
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
_OF_PREDICTIONS = {
    "inconclusive": ("pair", "{} cannot be judged from a prediction: measure both sides."),
    "without_baseline": ("pair", "A has no time for {}; `cause` says why."),
    "same": ("pair", "A pair is `same` if the prediction's error covers the change; --all shows each."),
}


@dataclass(frozen=True)
class PairFiles:
    """The judged pairs. They may be millions, so they stay on disk, with hashes for texts, until read."""

    sides: Sides
    source: str  # SQL that reads them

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
        file = f"ordered-{secrets.token_hex(4)}"  # several listings may be under way
        fragments = {
            "ordered": self.sides.read(file),
            "changed": [f"if(a.{name} <> b.{name}, '{name}', NULL)" for name in ENVIRONMENT_COLUMNS],
            "point": [f"{name} := if(b.row_id IS NULL, a.{name}, b.{name})" for name in POINT_COLUMNS],
        }
        with self.sides.connect() as connection:
            ordered = f"FROM ({chosen}) ORDER BY sort_key, is_pooled, row_id_a, row_id_b"
            count = self.sides.write(connection, ordered, file)
            for first in range(0, count, JOINED_PAIRS):
                lines = sql.load("pair_listing", first=first, last=first + JOINED_PAIRS - 1, **fragments)
                yield from connection.sql(lines).to_arrow_reader(BATCH_PAIRS)


@dataclass(frozen=True)
class Comparison(Verdict):
    runs_a: list[str]
    runs_b: list[str]
    totals: dict[str, int]  # those of sql/verdict_counts.sql, and what B lacks
    shifts: list[str]  # the losses that many pairs share, in words
    environment: dict[str, tuple[list[Any], list[Any]]]  # what differs, with A's values and B's
    predicted: list[str]  # the sides, "A" and "B", that are predictions
    files: PairFiles

    @cached_property
    def pairs(self) -> "pd.DataFrame":
        return pa.concat_tables(self.files.batches()).to_pandas()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"pairs": self.pairs, "files": None}  # a copy may outlive the files

    def summary(self) -> Iterator[str]:
        """The outcome in words, with what would settle each doubt, and what differs between the runs."""
        totals = self.totals
        yield f"A: {', '.join(self.runs_a)}\nB: {', '.join(self.runs_b)}"
        yield from (f"{side} is predicted, not measured." for side in self.predicted)
        yield f"{counted(sum(self.counts.values()), 'pair')}: {tally(self.counts)}."
        yield from self.shifts
        for name, (noun, note) in (_NOTES | _OF_PREDICTIONS if self.predicted else _NOTES).items():
            if count := totals[name]:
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
    limits = (thresholds or Thresholds()).in_order()
    with noting_damage() as damaged:
        runs_a, runs_b = newest(store_a or store, a), newest(store, b)
        sides = Sides({"a": runs_a, "b": runs_b}, {"a": _COLUMNS, "b": _COLUMNS})
    if [run.path for run in runs_a] == [run.path for run in runs_b] and (a != b or strict):
        raise BadInput(f"{a!r} and {b!r} are the same run; `previous` names the one before `latest`")
    if sides.counts["a"] < sum(run.expected_rows for run in runs_a) and not damaged:
        raise BadInput(f"the run {a!r} is unfinished, so it is no baseline; resume it, or name another")
    pending = max(sum(run.expected_rows for run in runs_b) - sides.counts["b"], 0)
    on_every_gpu = [run for run in runs_b if run.placement == "every_gpu" and not run.is_prediction]
    related = counterparts(runs_a, runs_b)

    with sides.connect() as connection:
        with (sides.folder / "matches").open("w") as file:
            file.writelines(f"{json.dumps(match)}\n" for match in matches(related))
        source = sides.pattern("matches")
        connection.execute(sql.load("matching", matches=source, turns=ROUNDS, machine=ENVIRONMENT_COLUMNS))
        machines = fetch(connection, "FROM machines")
        predicted = sorted({one["side"].upper() for one in machines if one["is_predicted"]})
        judging = sql.load(
            "compare",
            **{name: float(limit) for name, limit in vars(limits).items()},
            pool_models=pooled("models", "alike", "side, point, gpu_name", _MEASURES, limits.clock),
            on_every_gpu=bool(on_every_gpu),
            strict=bool(strict),
            is_modelled=bool(predicted),
        )
        for number in sides.slices(connection, "FROM pairable", _MEASURES, _FACTS, limits.clock):
            sides.write(connection.execute(judging), "FROM judged_pairs", f"pairs-{number}")
        # A model's errors are alike from point to point, so a prediction has no shifts.
        shifts = [] if predicted else _shifts(sides, connection, limits)
        files = PairFiles(sides, sides.read("shifted" if shifts else "pairs-*"))
        verdicts = [f"count(*) FILTER (verdict = '{verdict}') AS {verdict}" for verdict in VERDICTS]
        [totals] = fetch(connection, sql.load("verdict_counts", verdicts=verdicts, pairs=files.source))
        is_shared = totals["measured"] or fetch(connection, _SHARED_POINT)

    if sides.counts["b"] and not (is_shared or damaged or pending):
        subjects = " and ".join(dict.fromkeys(repr(run.subject) for run in runs_a + runs_b))
        raise BadInput(f"the runs {a!r} and {b!r}, of {subjects}, share no point; compare runs of one sweep")
    missing_cards = sum(len(run.unopened) for run in on_every_gpu)
    if not predicted and (on_every_gpu or not pending):  # else more may come
        missing_cards = max(missing_cards, _cards_short(machines, bool(on_every_gpu)))
    totals |= {"pending": pending, "missing_cards": missing_cards}
    if "B" in predicted:
        totals["unverified"] = 0
    undecided = totals["inconclusive"] or totals["without_baseline"] or not totals["measured"] or pending
    return Comparison(
        counts={verdict: totals[verdict] for verdict in VERDICTS},
        exit_code=Exit.of(failed=totals["fails"] or missing_cards or damaged, unjudged=undecided),
        runs_a=[run.id for run in runs_a],
        runs_b=[run.id for run in runs_b],
        totals=totals,
        shifts=shifts,
        environment=_changes(machines, related),
        predicted=predicted,
        files=files,
    )


def _shifts(sides: Sides, connection: Connection, limits: Thresholds) -> list[str]:
    """The losses that many pairs share, in words. If there are any, the file `shifted` fails those pairs."""
    pairs, time = sides.read("pairs-*"), float(limits.time)
    connection.execute(sql.load("shared_shifts", pairs=pairs, time=time, min_pairs=MIN_SHIFT_PAIRS))
    if not fetch(connection, "FROM shifts LIMIT 1"):
        return []
    sides.write(connection, "FROM shifted", "shifted")
    connection.execute(f"CREATE OR REPLACE VIEW shifted AS FROM {sides.read('shifted')}")
    return list(map(_shift_words, fetch(connection, "FROM largest_shifts")))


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


def _changes(machines: Sequence[Record], related: Counterparts) -> dict[str, tuple[list[Any], list[Any]]]:
    def values(name: str, side: str) -> list[Any]:
        return sorted({machine[name] for machine in machines if machine["side"] == side} - {None})

    found = {name: (values(name, "a"), values(name, "b")) for name in ENVIRONMENT_COLUMNS}
    kernels = [(a.spec["kernel"], b.spec["kernel"]) for a, b in related if a.kernel and b.kernel]
    for key in ("entry", "flops"):
        found[key] = [a.get(key) for a, _ in kernels], [b.get(key) for _, b in kernels]
    return {name: (before, after) for name, (before, after) in found.items() if before != after}
