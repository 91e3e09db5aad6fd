"""Runs the report's SQL, which chooses rows of a store and makes marks of them, for all runs and for each."""

import json
from collections import defaultdict
from collections.abc import Sequence

from ...kernels.errors import BadInput
from ...kernels.hardware import GPUS
from ...kernels.hardware.dtypes import DTYPES
from ...kernels.instructions import INSTRUCTIONS
from ...kernels.workloads import WORKLOADS
from ...sweeps.search import spelled
from .. import sql
from ..best import LOOP_RATES, PLACE, filled
from ..db import Connection, fetch
from ..descriptions import POINT_COLUMNS, conditions, describe, param_words, rate_unit, subject, unusual
from ..published.figures import published_rows
from ..queries import ask
from ..sql import literal, one_of
from ..store import StoredRun
from ..store.schema import PLAIN_PROBLEM, SETUP_COLUMNS, Record
from .findings import model_marks, row_findings, setup_words

LIMITS = {"max_cells": 10_000, "max_dots": 1_000, "max_searches": 400, "max_reasons": 1_000}
MAX_SCOPED_ROWS = 30_000  # in all the runs and tags that the filter offers

_POINT = (*POINT_COLUMNS, "kernel", "config", "rate_column")
# The page has these of each row, for its filters, tooltips and CSV files.
_DETAILS = """gpu, status, workload, instruction, input_type, verified, reason, fma_per_clk_per_sm, tflops,
    bytes_per_clk_per_sm, time_us, gb_per_s, fraction_of_roof, model_fma_per_clk_per_sm, model_tflops,
    model_time_us, model_error, bound, path, occupancy, sm_clock_mhz, power_w, throttle_reasons, flags, host,
    gpu_uuid, run_id, point_id"""
# Rows compete only under one `gpu_name`. So each scope gets a copy of its rows under names of its own, and
# is ranked as its own report would be.
_SCOPED = """WITH results AS NOT MATERIALIZED (FROM _stored),
wanted AS NOT MATERIALIZED (SELECT *, gpu_name AS gpu, ({where}\n) IS TRUE AS is_wanted FROM results)
SELECT *, 0 AS scope FROM wanted UNION ALL SELECT * REPLACE (scope || chr(31) || gpu AS gpu_name)
FROM wanted JOIN (VALUES {members}) members(run_id, scope) USING (run_id) WHERE run_id IN {run_ids}"""
_TABLES = r"SELECT table_name AS name FROM duckdb_tables() WHERE estimated_size > 0 AND name LIKE '%_marks'"
_LEFT_OUT = """SELECT EXISTS (FROM lots WHERE NOT is_kept) OR (SELECT sum(size) FROM reasons)
    < (SELECT sum(size) FROM counts WHERE status NOT IN ('ok', 'predicted')) AS is_thinned"""


class Selection:
    """The `marks` of each block, the `rows` that they stand for, and the `counts` of all rows."""

    def __init__(self, runs: Sequence[StoredRun], where: str | None) -> None:
        self._is_tuned = any(run.kernel or run.spec.get("search") for run in runs)
        self.choices, members = _scopes(runs)
        values, run_ids = ", ".join(map(one_of, members)) or "('', 0)", one_of(dict(members))
        source = _SCOPED.format(where=where or "true", members=values, run_ids=run_ids)
        ask(runs, self._read, where="is_wanted", source=source)
        if not self.counts:
            raise BadInput(f"no row matches {where!r}" if where else "these runs have no rows yet")
        self.marks |= model_marks(runs, where, members)

    def _read(self, connection: Connection) -> None:
        connection.execute(_choosing(self._is_tuned))
        points = fetch(
            connection, f"SELECT DISTINCT ON (words_key) words_key, {', '.join(_POINT)} FROM sample"
        )
        self.counts = fetch(connection, "FROM counts WHERE scope = 0")
        nothing = dict.fromkeys(("words_key", *_POINT)) | {"workload": ""}  # a table needs a row
        _create(connection, "words", list(map(_words, points or [nothing])), words_key="UBIGINT")
        has_loops = any(one["rate_column"] == LOOP_RATES[0] for one in points)
        _create(connection, "figures", _figures(has_loops), published="DOUBLE")
        by_warp_groups = one_of({form.family for form in INSTRUCTIONS if form.is_async})
        types = list(map(literal, DTYPES))
        connection.execute(sql.load("report_marks", types=types, by_warp_groups=by_warp_groups))
        self.marks = row_findings(fetch(connection, "FROM headlines ORDER BY position"))
        for table in fetch(connection, _TABLES):
            marks = fetch(connection, f"SELECT origin.*, * EXCLUDE (origin) FROM {table['name']}")
            self.marks[table["name"].removesuffix("_marks").replace("_", "-")] = marks
        self.rows = fetch(
            connection, f"SELECT DISTINCT ON (row_id) point, {_DETAILS} FROM shown ORDER BY row_id"
        )
        self.is_thinned = fetch(connection, _LEFT_OUT)[0]["is_thinned"]


def _choosing(is_tuned: bool) -> str:
    baselines = [one_of([name, one.baseline[0]]) for name, one in WORKLOADS.items() if one.baseline]
    columns = {*_POINT, *_DETAILS.replace(",", " ").split()}
    return sql.load(
        "report_rows",
        columns=sorted(columns),
        point=_POINT,
        setup=[name for name in SETUP_COLUMNS if name != "params"],
        filled=[f"{filled(name)} AS {name}" for name in PLAIN_PROBLEM],
        is_plain=f"({', '.join(PLAIN_PROBLEM)}) = {one_of(PLAIN_PROBLEM.values())}",
        baselines=f"({', '.join(baselines)})",
        loop_rates=one_of(LOOP_RATES),
        is_tuned=is_tuned,
        place=PLACE,
        **LIMITS,
    )


def _scopes(runs: Sequence[StoredRun]) -> tuple[list[Record], list[tuple[str, int]]]:
    """The newest tags and runs, each with its scope, and the pairs of a run and a scope that includes it."""
    named: dict[tuple[str, str | None], list[StoredRun]] = defaultdict(list)
    for run in reversed(runs):
        named["Tag", run.tag].append(run)
        named["Run", run.id].append(run)
    scopes = {frozenset(run.run_id for run in runs): 0}
    choices, room = [], MAX_SCOPED_ROWS
    for (group, name), members in named.items():
        key = frozenset(run.run_id for run in members)
        size = sum(max(run.expected_rows, 400) for run in members)  # so that there are few scopes
        if name and key not in scopes and size <= room:
            scopes[key], room = len(scopes), room - size
        if name and key in scopes:
            choices.append({"group": group, "name": name, "sweep": members[0].sweep, "scope": scopes[key]})
    return choices, [(run_id, scope) for key, scope in scopes.items() if scope for run_id in key]


def _create(connection: Connection, name: str, records: Sequence[Record], **types: str) -> None:
    """Makes a table, whose columns are text unless `types` says otherwise. Arrow would import pandas."""
    structure = literal(json.dumps([{column: types.get(column, "TEXT") for column in records[0]}]))
    rows = f"from_json({literal(json.dumps(records))}, {structure})"
    connection.execute(f"CREATE TABLE {name} AS SELECT unnest({rows}, recursive := true)")


def _words(row: Record) -> Record:
    """A point in words. A custom kernel's problems may differ only in `params`."""
    params, searched = json.loads(row["params"] or "{}"), json.loads(row["config"] or row["params"] or "{}")
    problem = row["kernel"] and spelled({name: one for name, one in params.items() if name not in searched})
    loop = unusual(row, ["operands", "smem_padding", "cluster"])
    loop += param_words(row["params"]) if row["rate_column"] == LOOP_RATES[1] else []
    return {
        **{"words_key": row["words_key"], "unit": rate_unit(row)},
        **{"subject": subject(row), "point": describe(row), "settings": conditions(row)},
        **{"setup_words": setup_words(row), "loop_words": ", ".join(loop)},
        "problem_words": ", ".join(filter(None, (row["label"], subject(row), problem))),
    }


def _figures(are_needed: bool) -> list[Record]:
    """The best published rate per clock of each instruction and type, for every GPU of its class."""
    rates = [one for one in (published_rows() if are_needed else ()) if one["metric"] == "rate"]
    best: dict[tuple, tuple] = {("", "", ""): (0.0, "")}  # a table needs a row
    for one in sorted(rates, key=lambda one: one["fma_per_clk_per_sm"]):
        for gpu in (gpu for gpu in GPUS.values() if gpu.rate_class == GPUS[one["gpu_model"]].rate_class):
            best[gpu.key, one["instruction"], one["input_type"]] = one["fma_per_clk_per_sm"], one["citation"]
    names = ["gpu_model", "instruction", "input_type", "published", "source"]
    return [dict(zip(names, key + value, strict=True)) for key, value in best.items()]
