"""A finished run in a screenful: the best settings, what gave no number and why, and the time spent."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

from ..kernels import instructions
from ..kernels.errors import Unavailable
from ..kernels.workloads import DEFAULT, WORKLOADS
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
from .result import Run
from .summary_tables import best_table, model_table, search_table

MAX_REASONS = 5
REASON_CHARS = 240
_MODELS_HEADING = "Time in GEMMs for one pass of M tokens, in ms, from each layer's best time"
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
_LOOPS = f"SELECT DISTINCT instruction FROM _winners WHERE workload = '{DEFAULT.name}'"
_NOT_RUN = {"unsupported", "infeasible"}
_NO_RATE = {"cuda_cores": "they run on the CUDA cores", "emulated": "other tensor instructions emulate them"}
_NOTHING = (
    "No point of this sweep can run here. The sweeps `quickstart` and `gemm` have points for every GPU."
)
_NO_TOTAL = "The layers make no one total: name variants in `layer_of`, and give experts `rows_per_token`."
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
    for heading, table in ((summary.heading, summary.best), (f"\n{_MODELS_HEADING}", summary.models)):
        if table:
            print(f"{heading}\n")
            print_table(table)
    print_summary("\n".join(summary.notes))


def summarise(run: Run) -> Summary:
    """Sums a run up. DuckDB reduces the rows, so that a long run needs little memory."""
    if not (run.counts and run.cards):  # it has no rows, or only its job server has told of them
        return Summary("", [], [f"Rows in {run.path}: {tally(by_status(run.counts)) or 'none'}"])
    stored = StoredRun.read(run.path)
    return ask([stored], partial(_summary, run, stored))


def _summary(run: Run, stored: StoredRun, connection: Connection) -> Summary:
    predicted = any(card.gpu_uuid is None for card in run.cards)
    heading = "Predicted by the model, not measured: the best settings" if predicted else "The best settings"
    models, about_models = model_table(totals(connection, stored.spec))
    if "search" in stored.spec and (problems := Sweep.from_data(stored.spec).problems):
        best, left_out = search_table(connection, problems, predicted)
        heading += " that the search found"
    else:
        best, left_out, kind = best_table(connection, predicted)
        heading += f" for each {', '.join(kind)}" if kind else ""
        if predicted and models and kind:  # the fastest of many layers says nothing
            best, left_out = [], []
    filled = [name for name in (best[0] if best else ()) if any(line.get(name) is not None for line in best)]
    if best and all(line["proof"] for line in best):
        heading += " (all unverified: no answer was checked)"
        filled.remove("proof")

    notes = [*about_models, *left_out, *(_caveats(connection) if predicted else ())]
    if has_layers(stored.spec) and not (models or about_models or run.pending):
        notes.append(_NO_TOTAL)
    notes += _about_architectures(connection, {card.arch for card in run.cards})
    notes += ["", f"{counted(sum(run.counts.values()), 'row')}: {tally(by_status(run.counts))}"]
    has_gaps = run.idle_models or (predicted and has_layers(stored.spec))  # a table's, which need a reason
    notes += _reason_lines(connection, ["rejected", "failed", *(_NOT_RUN if has_gaps else ())])
    if not run.pending and run.counts.keys() <= _NOT_RUN:
        notes.append(_NOTHING)
    notes += [f"Retired: {describe_card(card)}" for card in run.retired]
    troubled = [gpu for gpu in health.gpus(stored) if not gpu["unopened"] and any(health.troubles(gpu, None))]
    if troubled:
        notes.append(f"{counted(len(troubled), 'GPU')} had a fault; see `tcsweep fleet`")
    if not run.was_followed:
        notes.append(_time_spent(run, predicted))
    report = shlex.join(["tcsweep", "report", run.id, "--store", str(run.path.parent), "-o", "report.html"])
    notes += [f"Rows are in {run.path}", f"Charts: {report}"]
    return Summary(heading, [{name: line.get(name) for name in filled} for line in best], notes, models)


def _about_architectures(connection: Connection, archs: set[str]) -> Iterator[str]:
    largest = (instructions.largest(int(arch.removeprefix("sm_")), "f16", "f32") for arch in archs)
    if any(op and op.family == "tcgen05" for op in largest):
        loops = {row["instruction"] for row in fetch(connection, _LOOPS)}
        if loops and loops <= {"wmma", "mma", "mma.sp"}:
            yield "On sm_100, 103 and 110 only tcgen05 reaches the peak: the sweep `blackwell` has it."
    if untried := sorted(archs.difference(TRIED_ARCHITECTURES), key=lambda arch: (len(arch), arch)):
        yield f"tcsweep has never been run on {' or '.join(untried)}, so those rows have the flag `untried`."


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
