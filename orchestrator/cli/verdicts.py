"""The commands that judge runs: `compare`, `fleet` and `reproduce`."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from ... import results
from ...kernels.errors import BadInput, Exit
from ...results.thresholds import FLEET_THRESHOLD, Thresholds
from ...results.words import counted, tally
from . import options
from .options import DEFAULT_STORE, RUN_HELP, Format, FormatOption, RunArgument, StoreOption
from .output import escape_controls, print_note, print_summary, print_table, reads_store

MAX_PAIRS = 5_000  # in a table, which is aligned in memory
SOURCE_HELP = "Only this source: luo, sun, semianalysis, datasheet, mamf and so on."

FleetFormat = StrEnum("FleetFormat", ["table", "csv", "json", "prometheus"])
BaselineStoreOption = Annotated[
    list[str] | None, typer.Option(metavar="DIR", help="The baseline's store, if it is another.")
]


@reads_store()
def compare(
    a: Annotated[str, typer.Argument(metavar="A", help=f"The baseline. {RUN_HELP}")],
    b: Annotated[str, typer.Argument(metavar="B", help="The run to judge.")],
    work_threshold: Annotated[
        float, typer.Option(help="The loss per clock cycle that counts, as a fraction.")
    ] = Thresholds.work,
    clock_threshold: Annotated[
        float, typer.Option(help="The loss that counts even if a lower clock explains it.")
    ] = Thresholds.clock,
    time_threshold: Annotated[
        float,
        typer.Option(help="The loss that counts if the clock does not explain it, or many pairs share it."),
    ] = Thresholds.time,
    everything: Annotated[bool, typer.Option("--all", help="List the pairs that are `same` too.")] = False,
    store: StoreOption = DEFAULT_STORE,
    store_a: BaselineStoreOption = None,
    format: FormatOption = Format.table,
    strict: Annotated[bool, typer.Option("--strict", help="Also fail if B omits a point of A.")] = False,
) -> None:
    """Say whether run B is slower than run A, and why. Exit 1 if it is, and 4 if that cannot be judged."""
    thresholds = Thresholds(work_threshold, clock_threshold, time_threshold)
    comparison = results.compare(a, b, store, thresholds=thresholds, store_a=store_a, strict=strict)
    totals = comparison.totals
    if format != Format.table:
        print_table((pair for batch in comparison.files.batches() for pair in batch.to_pylist()), format)
    elif count := sum(comparison.counts.values()) if everything else totals["notable"]:
        lines = comparison.files.worst(MAX_PAIRS, everything)
        changes = ["change", *(["time_change"] if comparison.predicted else ["work_change", "clock_change"])]
        for line in lines:
            line |= {name: f"{line[name]:+.1%}" for name in changes if line[name] is not None}
        cards = [name for name in ("gpu_name_a", "gpu_name_b", "gpu_uuid_b") if totals[f"several_{name}"]]
        print_table(lines, format, ["point_id", "verdict", "cause", *changes, *cards, "point"])
        more = count - len(lines)
        print(f"... and {more:,} more; --all or --format csv has every pair\n" if more else "")
    print_summary("\n".join(comparison.summary()), format)
    raise typer.Exit(comparison.exit_code)


@reads_store()
def fleet(
    run: RunArgument = "latest",
    threshold: Annotated[
        float, typer.Option(help="How far under its model's norm a GPU is slow, as a fraction.")
    ] = FLEET_THRESHOLD,
    store: StoreOption = DEFAULT_STORE,
    format: Annotated[FleetFormat, typer.Option(help="How to print the verdicts.")] = FleetFormat.table,
    baseline: Annotated[
        str | None, typer.Option(metavar="RUN", help="A run of known good GPUs, to compare every GPU with.")
    ] = None,
    store_a: BaselineStoreOption = None,
) -> None:
    """Name the slow, failed or missing GPUs of a run. Exit 0 only if every GPU is `ok`."""
    verdicts = results.fleet(run, store, threshold=threshold, baseline=baseline, store_a=store_a)
    lines, plain = verdicts.cards.to_dict("records"), Format.__members__.get(format, Format.csv)
    if format == FleetFormat.prometheus:
        print("\n".join(_metrics(lines, verdicts.exit_code)))
    else:
        hidden = ("pci_address", "serial", "run_id", "run_time") if plain == Format.table else ()
        print_table(lines, plain, [name for name in verdicts.cards if name not in hidden])
    if verdicts.baseline:
        print_summary(f"Baseline: {', '.join(verdicts.baseline)}", plain)
    print_summary(f"{counted(len(lines), 'GPU')}: {tally(verdicts.counts)}.", plain)
    for run_id, began in verdicts.runs.items():
        print_note(f"Run {run_id} began {(datetime.now(UTC) - began).total_seconds() / 3600:,.1f} hours ago.")
    raise typer.Exit(verdicts.exit_code)


def _metrics(lines: Sequence[Mapping[Any, Any]], exit_code: int) -> Iterator[str]:
    """Prometheus's text format. GPUs of which too little is known to tell them apart are counted together."""
    names = ("host", "gpu_uuid", "gpu_index", "pci_address", "serial", "gpu_name")
    gpus, rates = Counter[str](), {}
    for line in lines:
        known = {key: escape_controls(str(line[key])) for key in names if isinstance(line[key], str | int)}
        labels = [f"{name}={json.dumps(text, ensure_ascii=False)}" for name, text in known.items()]
        gpus["{" + ",".join([*labels, f'verdict="{line["verdict"]}"']) + "}"] += 1
        if (line["relative_rate"] or 0) > 0:
            rates["{" + ",".join(labels) + "}"] = line["relative_rate"]
    series = {"gpu_verdict": gpus, "gpu_relative_rate": rates, "fleet_exit_code": {"": int(exit_code)}}
    series["fleet_run_timestamp_seconds"] = {"": int(lines[0]["run_time"].timestamp())}
    for name, values in series.items():
        yield f"# TYPE tcsweep_{name} gauge"
        yield from (f"tcsweep_{name}{labelled} {value}" for labelled, value in values.items())


@reads_store()
def reproduce(
    source: Annotated[list[str] | None, typer.Option(metavar="NAME", help=SOURCE_HELP)] = None,
    run: Annotated[
        str | None, typer.Option("--run", metavar="RUN", help="Judge this stored run, and measure nothing.")
    ] = None,
    figures: Annotated[Path | None, typer.Option(metavar="FILE", help="Your own figures, as CSV.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="List the figures of other GPUs too.")] = False,
    address: options.AddressOption = None,
    gpus: options.GpusOption = None,
    gpu_model: options.GpuModelOption = None,
    tag: options.TagOption = None,
    store: StoreOption = DEFAULT_STORE,
    format: FormatOption = Format.table,
) -> None:
    """Measure the published figures that apply to these GPUs. Exit 1 if one differs."""
    sources = [name.strip() for names in source or () for name in names.split(",")]
    measuring = {"address": address, "gpus": gpus, "gpu_model": gpu_model, "tag": tag}
    if run is None:
        from ..reproduce import reproduce as measure

        outcome = measure(sources=sources, figures=figures, store=store, **measuring)
    elif set(measuring.values()) == {None}:
        outcome = results.judge_run(run, store, figures=figures, sources=sources)
    else:
        raise BadInput("--run measures nothing, so it takes no --address, --gpus, --gpu-model or --tag")
    if format == Format.table:
        _print_figures(outcome.lines, everything)
    else:
        print_table(outcome.lines, format)
    notes = [f"{counted(len(outcome.lines), 'figure')}: {tally(outcome.counts)}."]
    if outcome.runs:
        notes.append(f"Runs in {', '.join(store)}: {', '.join(outcome.runs)}")
    remedy = "measure them with `tcsweep reproduce`"
    if outcome.unjudged:
        lack = f"{counted(outcome.unjudged, 'figure')} of these GPUs could not be judged"
        notes.append(f"{lack}: {remedy}, or leave them out with --source.")
    elif outcome.exit_code == Exit.UNJUDGED:
        notes.append(f"No figure could be compared: {remedy}, choose another --source, or give --figures.")
    print_summary("\n".join(notes), format)
    raise typer.Exit(outcome.exit_code)


def _print_figures(lines: list[dict], everything: bool) -> None:
    """Most figures are of other GPUs. They would bury the rest, so they are only counted."""
    from ...results.verdicts.reproduce import NOT_MEASURED

    shown, aside = [], Counter[str]()
    for line in lines:
        if everything or (line["applies"] and line["reason"] != NOT_MEASURED):
            ratio = line["ratio"] and f"{line['ratio']:.3f}"
            shown.append(line | {"ratio": ratio, "tolerance": f"{line['tolerance']:.1%}"})
        else:
            aside["not in this run" if line["applies"] else "for other GPUs"] += 1
    if shown:
        idle = {name for name in ("at_datasheet_clock", "reason") if not any(line[name] for line in shown)}
        idle |= {"gpu_name"} if len({line["gpu_name"] for line in lines}) == 1 else set()
        names = "id source gpu_name published measured at_datasheet_clock unit ratio tolerance verdict reason"
        print_table(shown, columns=[name for name in names.split() if name not in idle])
        print()
    if aside:
        print_summary(f"Not listed: {tally(aside)}. --all lists them, each with its reason.")
