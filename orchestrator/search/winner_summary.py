"""A search's lines of a run's summary: each problem's winner, its gain over the default, and its ties."""

import json

from ...results import best
from ...results.db import Connection, fetch
from ...results.descriptions import describe
from ...results.store.schema import Record
from ...results.words import counted
from ...sweeps.search import Problems, spelled

MAX_LINES = 60
_TIES_NAMED = 2
_LAST_COLUMNS = ("over default", "points", "ties with")


def winners(connection: Connection, problems: Problems) -> tuple[list[Record], list[str]]:
    """Each winner's row, with cells to stand before and after its figures, and notes of what is left."""
    found = fetch(
        connection,
        """WITH tried AS (
            SELECT gpu_name, problem_id, count(DISTINCT step) AS points FROM results
            WHERE problem_id IS NOT NULL GROUP BY ALL)
        FROM tried LEFT JOIN (FROM _ranked JOIN _searches USING (problem, problem_id, point_id)
            WHERE is_median QUALIFY row_number() OVER (PARTITION BY point_key, problem_id) = 1)
        USING (gpu_name, problem_id)""",
    )
    order = {key: at for at, key in enumerate(problems.by_id)}
    found.sort(key=lambda row: (row["gpu_name"], order[row["problem_id"]]))
    won, lost = [row for row in found if row["point_id"]], [row for row in found if not row["point_id"]]
    names = problems.names()
    notes = [f"... and {len(won) - MAX_LINES} more; see the `best` view"] if len(won) > MAX_LINES else []
    for row in lost[:MAX_LINES]:
        notes.append(f"No winner for {names[row['problem_id']] or 'the search'} on {row['gpu_name']}.")
    if early := sum(row["status"] == "ok" and not row["confirmed"] for row in won):
        notes.append(f"In {counted(early, 'problem')} the fastest points have not been measured again yet.")
    if won and problems.default:
        hint = "" if problems.search.default else ", the first values listed; `search.default` names another"
        notes.append(f"The default is {spelled(problems.default)}{hint}.")
    if without := sum(row["gain"] is None for row in won):
        notes.append(f"In {counted(without, 'problem')} the default is ruled out or gave no number.")

    lines = [row | _words(row, names[row["problem_id"]], problems) for row in won[:MAX_LINES]]
    singles = f"""SELECT DISTINCT ON (problem) * FROM _ranked WHERE is_median AND problem_id IS NULL
        ORDER BY problem, {best.PLACE} LIMIT {MAX_LINES}"""
    for row in fetch(connection, singles):  # included points of no problem, such as a baseline
        words = {"GPU": row["gpu_name"], "problem": describe(row), "winner": "(included)"}
        lines.append(row | {"words": words, "last_words": dict.fromkeys(_LAST_COLUMNS)})
    return lines, notes


def _words(row: Record, problem: str, problems: Problems) -> Record:
    def named(config: str) -> str:
        values = json.loads(config)
        return spelled({name: values[name] for name in problems.axes if name in values}) or "the default"

    ties = list(map(named, row["ties"] or ()))
    more = [f"{len(ties) - _TIES_NAMED} more"] if len(ties) > _TIES_NAMED else []
    words = {"GPU": row["gpu_name"], "problem": problem or None, "winner": named(row["config"])}
    gain = None if row["gain"] is None else f"{row['gain']:+.1%}"
    last = gain, row["points"], "; ".join([*ties[:_TIES_NAMED], *more]) or None
    return {"words": words, "last_words": dict(zip(_LAST_COLUMNS, last, strict=True))}
