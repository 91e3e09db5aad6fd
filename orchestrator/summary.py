"""A finished run in a screenful: the best settings, what gave no number and why, and the time spent."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field

from ..kernels import instructions
from ..kernels.errors import Unavailable
from ..kernels.workloads import DEFAULT, WORKLOADS
from ..results import best as ranking
from ..results import descriptions as words
from ..results.db import Connection, fetch
from ..results.model_time import has_layers, totals
from ..results.queries import ask
from ..results.sql import one_of
from ..results.store import StoredRun
from ..results.store.schema import Record
from ..results.verdicts import health
from ..results.words import by_status, counted, tally
from ..sweeps import Sweep
from ..workers.device import TRIED_ARCHITECTURES
from .cli.output import WARNING, print_note, print_summary, print_table
from .errors import describe_card
from .model_table import HEADING, model_table
from .result import Run
from .search import winner_summary

MAX_LINES = 20
MAX_REASONS = 5
REASON_CHARS = 240
# A line for each problem, or else for each of the first of these that makes the table short enough.
_FORM = ("instruction", "input_type", "accumulate_type")
_KINDS = (("instruction", "shape", *_FORM[1:]), _FORM, _FORM[:2], _FORM[:1])
_COLUMNS = (
    *words.POINT_COLUMNS,
    *("tflops", "fma_per_clk_per_sm", "bytes_per_clk_per_sm", "model_fma_per_clk_per_sm", "time_us"),
    *("gpu_name", "path", "fraction_of_peak", "peak_fma_per_clk_per_sm", "by_time", "unverified"),
    *("fraction_of_roof", "bound", "model_time_us", "model_tflops", "model_error", "sm_count", "waves"),
)
_KINDS_OF_PREDICTION = """
SELECT workload, gpu_name, reason, path, instruction = 'cublas' AS is_cublas, count(*) AS rows,
    max(groups) > 1 AS has_groups, list_sort(list(DISTINCT concat_ws(' ', instruction, shape)))[:3] AS forms,
    kernel_hash IS NOT NULL AS has_kernel, coalesce(model_fma_per_clk_per_sm, model_tflops) > 0 AS has_rate
FROM results WHERE status = 'predicted' GROUP BY ALL ORDER BY ALL"""
_REASONS = """
SELECT status, reason, count(*) AS rows, count(*) OVER () AS reasons,
    arg_min(struct_pack({point}), point_id) AS example
FROM results WHERE status IN {statuses} GROUP BY status, reason
ORDER BY rows DESC, status, reason LIMIT {limit}"""
_NO_RATE = {"cuda_cores": "they run on the CUDA cores", "emulated": "other tensor instructions emulate them"}
_NOTHING = (
    "No point of this sweep can run here. The sweeps `quickstart` and `gemm` have points for every GPU."
)
_OF_KERNELS = "A prediction compiles and audits a whole kernel, but only a GPU can give its time."
_OF_GROUPS = "cuBLAS makes a call for each expert, so a server's grouped kernel is faster than this."
_OF_CUBLAS = "A predicted cuBLAS time is what a framework gets; a measurement takes the best of 8 algorithms."


@dataclass(frozen=True)
class Summary:
    heading: str  # of `best`
    best: list[Record]
    notes: list[str]
    models: list[Record] = field(default_factory=list)  # their time in GEMMs


def print_run(run: Run) -> None:
    """Prints the summary if it can. A store that is out of reach must not hide how the run ended."""
    try:
        summary = summarise(run)
    except Unavailable as error:
        return print_note(str(error), WARNING)
    for heading, table in ((summary.heading, summary.best), (f"\n{HEADING}", summary.models)):
        if table:
            print(f"{heading}\n")
            print_table(table)
    print_summary("\n".join(summary.notes))


def summarise(run: Run) -> Summary:
    """Sums a run up. DuckDB reduces the rows, so that a long run needs little memory."""
    if not (run.counts and run.cards):  # it has no rows, or only its job server has told of them
        return Summary("", [], [f"Rows in {run.path}: {tally(by_status(run.counts)) or 'none'}"])
    predicted = any(card.gpu_uuid is None for card in run.cards)
    stored = StoredRun.read(run.path)
    has_gaps = run.idle_models or (predicted and has_layers(stored.spec))  # a table's, which need a reason
    explained = ["rejected", "failed", *(("unsupported", "infeasible") if has_gaps else ())]
    problems = Sweep.from_data(stored.spec).problems if "search" in stored.spec else None
    (winners, left_out, kind), reasons, (models, about_models), unmodelled = ask(
        [stored],
        lambda connection: (
            (*winner_summary.winners(connection, problems), ()) if problems else _winners(connection),
            list(_reason_lines(connection, explained)),
            model_table(totals(connection, stored.spec)),
            _caveats(connection) if predicted else [],
        ),
    )

    if predicted and models and kind:  # the fastest of many layers says nothing
        winners, left_out = [], []
    all_unverified = bool(winners) and all(row["unverified"] for row in winners)
    best = [_line(row, predicted, all_unverified) for row in winners]
    filled = [name for name in (best[0] if best else ()) if any(line[name] is not None for line in best)]
    heading = "Predicted by the model, not measured: the best settings" if predicted else "The best settings"
    if problems:
        heading += " that the search found"
    if kind:
        heading += f" for each {', '.join(kind)}"
    if all_unverified:
        heading += " (all unverified: no answer was checked)"
    report = shlex.join(["tcsweep", "report", run.id, "--store", str(run.path.parent), "-o", "report.html"])
    archs = {card.arch for card in run.cards}.difference(TRIED_ARCHITECTURES)
    notes = [*about_models, *left_out, *unmodelled]
    if has_layers(stored.spec) and not (models or about_models or run.pending):
        notes.append("There is no total, since the layers have no M and setup in common.")
    loops = {row["instruction"] for row in winners if row["workload"] == DEFAULT.name}
    largest = (instructions.largest(int(card.arch.removeprefix("sm_")), "f16", "f32") for card in run.cards)
    if loops and loops <= {"wmma", "mma", "mma.sp"} and any(op and op.family == "tcgen05" for op in largest):
        notes.append("On sm_100, 103 and 110 only tcgen05 reaches the peak: the sweep `blackwell` has it.")
    if archs:
        untried = " or ".join(sorted(archs, key=lambda arch: (len(arch), arch)))
        notes.append(f"tcsweep has never been run on {untried}, so those rows have the flag `untried`.")
    statuses = tally(by_status(run.counts))
    troubled = [gpu for gpu in health.gpus(stored) if not gpu["unopened"] and any(health.troubles(gpu, None))]
    notes += [
        "",
        f"{counted(sum(run.counts.values()), 'row')}: {statuses or 'none'}",
        *reasons,
        *([_NOTHING] if not run.pending and run.counts.keys() <= {"unsupported", "infeasible"} else []),
        *(f"Retired: {describe_card(card)}" for card in run.retired),
        *([f"{counted(len(troubled), 'GPU')} had a fault; see `tcsweep fleet`"] if troubled else []),
        *([] if run.was_followed else [_time_spent(run, predicted)]),
        f"Rows are in {run.path}",
        f"Charts: {report}",
    ]
    return Summary(heading, [{name: line[name] for name in filled} for line in best], notes, models)


def _caveats(connection: Connection) -> list[str]:
    """What the predictions rest on, and which have no rate, and so no line in the table."""
    notes = []
    for row in fetch(connection, _KINDS_OF_PREDICTION):
        where = f"{counted(row['rows'], 'row')} of the {row['gpu_name']}"
        workload, cause = WORKLOADS.get(row["workload"]), _NO_RATE.get(row["path"], "it lacks constants")
        if row["reason"]:
            notes.append(f"{where}: {row['reason']}.")
        if row["has_rate"]:
            notes.append(_OF_CUBLAS if row["is_cublas"] else "Predicted rates are at the datasheet's clock.")
            notes += [_OF_GROUPS] if row["is_cublas"] and row["has_groups"] else []
        elif workload is DEFAULT:
            notes.append(f"The model has no rate for {where} ({', '.join(row['forms'])}): {cause}.")
        elif workload and workload.rate == "tflops":
            notes.append(_OF_KERNELS if row["has_kernel"] else workload.unpredicted)
    return list(dict.fromkeys(notes))


def _winners(connection: Connection) -> tuple[list[Record], list[str], tuple[str, ...]]:
    """The table's rows, notes of what is left, and the kind that each row stands for if not one problem."""
    columns = ", ".join(dict.fromkeys([*_COLUMNS, "problem"]))
    connection.execute(f"CREATE TABLE winners AS SELECT {columns}, {ranking.PLACE} AS place FROM _winners")
    kind, lines, count = (), "", 0
    for kind in ((), *_KINDS):
        keys = ", ".join(["gpu_name", "by_time", *(kind or ["problem"])])
        lines = f"FROM (SELECT unnest(arg_min(one, place)) FROM winners one GROUP BY {keys})"
        [(count,)] = connection.sql(f"SELECT count(*) {lines}").fetchall()
        if count <= MAX_LINES:
            break
    order = "gpu_name, instruction, len(shape), shape, input_type, accumulate_type, by_time, problem"
    shown = fetch(connection, f"SELECT {', '.join(_COLUMNS)} {lines} ORDER BY {order} LIMIT {MAX_LINES}")
    return shown, [f"... and {count - MAX_LINES} more"] if count > MAX_LINES else [], kind


def _line(row: Record, predicted: bool, all_unverified: bool) -> Record:
    """A winner's cells. A search's winner brings its own words. A column that no line fills is dropped."""
    path = f" ({row['path']})" if row["path"] not in (None, "native") else ""
    what = {"instruction": words.subject(row) + path, "settings": words.conditions(row)}
    line = dict(row.get("words") or {"GPU": row["gpu_name"], "label": row["label"], **what})
    if predicted:
        rate, peak = row["model_fma_per_clk_per_sm"], row["peak_fma_per_clk_per_sm"]
        grid = row["grid_blocks"] if row["waves"] not in (None, 1) else None
        line["predicted µs"] = row["model_time_us"] if grid or not rate else None
        line |= {"predicted TFLOP/s": row["model_tflops"], "predicted FMA/clk/SM": rate}
        line["of peak"] = peak and rate and words.share_words(rate / peak)
        line |= {"error": row["model_error"] and f"{row['model_error']:.0%}", "bound": row["bound"]}
        line["SMs"] = grid and f"{min(grid, row['sm_count'])} of {row['sm_count']}"
    else:
        line |= {"µs": row["time_us"] if row["by_time"] else None, "TFLOP/s": row["tflops"]}
        line["FMA/clk/SM"] = row["fma_per_clk_per_sm"]
        line["bytes/clk/SM"] = row["bytes_per_clk_per_sm"] if row["tflops"] is None else None
        for name, share in (("of peak", row["fraction_of_peak"]), ("of roof", row["fraction_of_roof"])):
            line[name] = share and words.share_words(share)
        line["bound"] = line["of roof"] and row["bound"]
    line |= row.get("last_words", {})
    line["proof"] = "unverified" if row["unverified"] and not all_unverified else None
    return {name: round(cell, 1) if isinstance(cell, float) else cell for name, cell in line.items()}


def _reason_lines(connection: Connection, statuses: list[str]) -> Iterator[str]:
    point = ", ".join(words.POINT_COLUMNS)
    reasons = fetch(connection, _REASONS.format(point=point, statuses=one_of(statuses), limit=MAX_REASONS))
    for reason in reasons:
        text = " ".join((reason["reason"] or "no reason was given").partition("\nTraceback")[0].split())
        text = f"{text[:REASON_CHARS]}..." if len(text) > REASON_CHARS else text
        yield f"  {reason['rows']:,} {reason['status']}: {text}"
        yield f"    {'such as' if reason['rows'] > 1 else 'at'} {words.describe(reason['example'])}"
    if reasons and (others := reasons[0]["reasons"] - len(reasons)):
        yield f"  ... and {counted(others, 'other reason')}, in the `reason` column"


def _time_spent(run: Run, predicted: bool) -> str:
    times = run.times
    if not times.sweep_s:
        return "Nothing was left to do."
    shares = (
        f"waiting for compiles {times.compiling_s:.2f} s, "
        f"{'modelling' if predicted else 'measuring'} {times.measuring_s:.2f} s"
        f"{', mean of the GPUs' if len(run.cards) > 1 else ''}"
    )
    return f"Time: start-up {times.startup_s:.1f} s, first point to last row {times.sweep_s:.2f} s ({shares})"
