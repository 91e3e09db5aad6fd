"""The findings in words: the best rate of each instruction and kernel, and a model's time in GEMMs."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ...kernels.workloads import traits
from ..best import SATURATED
from ..descriptions import number, param_words, share_words, unusual
from ..model_time import Total, has_layers, totals
from ..queries import ask
from ..store import StoredRun
from ..store.schema import CONDITION_COLUMNS, PLAIN_PROBLEM, Record
from ..words import counted

MAX_MODEL_RUNS = 12

Marks = dict[str, list[Record]]  # by the name of their block

_PATHS = {
    "emulated": " It is emulated with other tensor instructions.",
    "cuda_cores": " It runs on CUDA cores.",
}


@dataclass(frozen=True)
class Finding:
    gpu_name: str
    predicted: bool
    point_id: str | None  # of the best row
    subject: str
    verb: str
    rate: str
    rest: str
    share_of_peak: float | None = None

    def __str__(self) -> str:
        return f"{self.gpu_name}: {self.subject} {self.verb} {self.rate}{self.rest}"


def row_findings(headlines: Sequence[Record]) -> Marks:
    """A card for each row of the table `headlines` in sql/report_marks.sql."""
    cards: Marks = defaultdict(list)
    for row in headlines:
        share = row["any_fma"] / row["peak"] if row["topic"] == "loops" and row["peak"] else None
        rate, rest = _of_loop(row, share) if row["topic"] == "loops" else _of_kernel(row)
        rest += " Unverified: its answer was not checked." if row["unverified"] else ""
        words = row["subject"], "is predicted to reach" if row["predicted"] else "reaches", rate, rest
        finding = Finding(row["gpu"], row["predicted"], row["point_id"], *words, share)
        panel = f"{row['device']}\n{row['subject']}\n{row['kernel']}"
        cards[f"best-{row['topic']}"].append(
            row["origin"] | {"panel": panel, "turn": row["turn"] + row["is_sparse"], **vars(finding)}
        )
    return cards


def _of_loop(row: Record, share: float | None) -> tuple[str, str]:
    rate, rest = f"{number(row['any_fma'])} FMA/clk/SM", f", {share_words(share)} of peak." if share else "."
    if row["any_tflops"]:
        rate, rest = f"{number(row['any_tflops'])} {row['unit']}", f"{_load(row)}: {rate}{rest}"
    if row["sustained_tflops"] and row["mode"] != "sustained":
        rest += f" Sustained, {number(row['sustained_tflops'])} {row['unit']}."
    if row["least_warps"] and row["least_ilp"]:
        launch = f"{counted(row['least_warps'], 'warp')}/SM × ilp {row['least_ilp']}"
        least = f" Least within {SATURATED:.0%}: {launch} ({row['tried']} tried)."
        rest += least if row["tried"] > 1 else f" Only {launch} has a rate."
    return rate, rest + _PATHS.get(row["path"], "")


def _of_kernel(row: Record) -> tuple[str, str]:
    rest = f" with {row['settings'] or 'its one setting'}"
    if row["topic"] == "loads":
        return f"{number(row['bytes_per_clk_per_sm'])} bytes/clk/SM", f"{rest}."
    baseline = traits(row["workload"]).baseline
    rest = f"{_load(row)}." if baseline else f"{rest}, timed whole." if row["is_loop"] else f"{rest}."
    if row["cases"]:
        share = f"{row['mean_share']:.0%} of {baseline[1] if baseline else 'cuBLAS'}"
        span = f"(geometric mean; from {row['min_share']:.0%} to {row['max_share']:.0%})"
        several = f" Over {row['cases']:,} cases it runs at {share} {span}."
        rest += several if row["cases"] > 1 else f" On the one case that both ran, it is at {share}."
    rate, unit = (row["any_tflops"], row["unit"]) if row["any_tflops"] else (row["any_time_us"], "µs")
    return f"{number(rate)} {unit}", rest


def _load(row: Record) -> str:
    """The conditions on which a rate in TFLOP/s depends, as the clock does, or a prediction's error."""
    if row["predicted"]:
        return f" ±{row['model_error']:.0%}" if row["model_error"] else ""
    words = " sustained" if row["mode"] == "sustained" else " in a burst"
    return words + (" on zeros" if row["on_zeros"] else "") + (" with a warm cache" if row["is_warm"] else "")


def setup_words(row: Record) -> str:
    """The types, and what else is unusual of a timed problem. A custom kernel's `params` mostly tune."""
    words = ["→".join(filter(None, (row.get("input_type"), row.get("accumulate_type"))))]
    if row.get("output_type") not in (None, row.get("input_type")):
        words.append(f"{row['output_type']} out")
    words += unusual(row, [*PLAIN_PROBLEM, *CONDITION_COLUMNS])
    words += [] if row.get("kernel") else param_words(row.get("params"))
    return ", ".join(word for word in words if word not in ("", "cache cold"))


def model_marks(runs: Sequence[StoredRun], where: str | None, members: Sequence[tuple[str, int]]) -> Marks:
    """The cards and charts of the totals that the newest runs of language models printed."""
    marks: Marks = defaultdict(list)
    weights: dict[str, int] = {}  # of the newest model of each name
    for run in [run for run in reversed(runs) if has_layers(run.spec)][:MAX_MODEL_RUNS]:
        series: dict[tuple[str, ...], list[Total]] = defaultdict(list)
        for total in ask([run], lambda db, spec=run.spec: totals(db, spec), where=where):
            if weights.setdefault(total.model, total.weights) != total.weights:
                total = replace(total, model=f"{total.model} of {run.tag or run.id}")
            if total.time_us:
                series[total.model, str(sorted(total.setup.items()))].append(total)
        for scope in (0, *(scope for run_id, scope in members if run_id == run.run_id)):
            origin = {"scope": scope, "run_id": run.id, "workload": "gemm", "predicted": run.is_prediction}
            for own in series.values():
                _add_series(marks, own, origin)
    return {name: sorted(own, key=lambda mark: mark["order"]) for name, own in marks.items()}


def _add_series(marks: Marks, series: list[Total], origin: Record) -> None:
    """Adds the totals of one model, GPU and setup. Bars for the fewest, middling and most tokens lead."""
    first, last, setup, predicted = series[0], series[-1], series[0].setup, origin["predicted"]
    device = setup["gpu_name"].removeprefix("NVIDIA ") + (", predicted" if predicted else "")
    kernel = f"{setup.get('instruction')}{', overlapped' if setup.get('overlap') else ''}"
    words = setup_words({**setup, "overlap": None})
    origin = origin | {name: setup.get(name) for name in ("instruction", "input_type")}
    origin |= {"gpu": setup["gpu_name"], "order": (first.model, words)}
    for total in series:
        mark = origin | {"value": (total.time_us or 0) / 1e3, "error": total.error, "tokens": total.tokens}
        bar = {
            "panel": f"{total.model}, {counted(total.tokens, 'token')}\n{words}",
            "text": _time(total, predicted),
        }
        order = total not in (first, series[len(series) // 2], last), total.model, words, total.tokens
        marks["model"].append(mark | bar | {"label": f"{device} · {kernel}", "order": order})
        line = {"panel": f"{total.model}\n{words}", "series": f"{device} · {kernel}", "x": total.tokens}
        if len(series) > 1:
            marks["tokens"].append(mark | line)
    rest = f" in GEMMs for {counted(first.tokens, 'token')}"
    rest += f", and {_time(last, predicted)} for {last.tokens:,}." if series[1:] else "."
    name, verb = f"{first.model}, {kernel} {words}", "is predicted to spend" if predicted else "spends"
    finding = Finding(setup["gpu_name"], predicted, None, name, verb, _time(first, predicted), rest)
    figures = {"tokens": first.tokens, "value": (first.time_us or 0) / 1e3}
    marks["best-models"].append(origin | {"panel": f"{device}\n{name}", **figures, **vars(finding)})


def _time(total: Total, predicted: bool) -> str:
    time = f"{'≈' if predicted else ''}{number((total.time_us or 0) / 1e3)} ms"
    return f"{time} ±{total.error:.0%}" if total.error else time
