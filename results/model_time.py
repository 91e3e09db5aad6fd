"""A model's time in GEMMs: each layer's best time, as often as the model has it, for each count of tokens."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .db import Connection, fetch
from .store.schema import AXIS_COLUMNS, SETUP_COLUMNS, Record

# What the layers of one total agree on, apart from what a layer's case fixes for itself.
SETUP = ("gpu_name", "instruction", *SETUP_COLUMNS, "n", "k")
_ABOUT = ("label", "layer_of", "layers", "rows_per_token", "m")

Setup = frozenset[tuple[str, Any]]


@dataclass(frozen=True)
class Total:
    model: str  # with the layers that the run left out
    tokens: int
    setup: Mapping[str, Any]
    time_us: float | None  # None where a layer has no measurement
    error: float | None = None  # of a prediction


def has_layers(spec: Mapping[str, Any]) -> bool:
    """Whether a run of this spec can have totals."""
    return "kernel" not in spec and any("layers" in case for case in spec.get("cases") or ())


def totals(connection: Connection, spec: Mapping[str, Any]) -> list[Total]:
    """The totals of one run, whose spec this is. The cases that have `layers` are a model's."""
    # A layer stands once for each `m` that it is listed with. Equal ones with the same `m` are several.
    listed: dict[tuple[str, Setup], Counter[int | None]] = defaultdict(Counter)
    for case in spec.get("cases") or ():
        if "layers" in case and "kernel" not in spec:
            layer = frozenset(item for item in case.items() if item[0] != "m")
            listed[case.get("layer_of") or spec["name"], layer][case.get("m")] += 1
    models: dict[str, list[Record]] = defaultdict(list)
    for (model, layer), counts in listed.items():
        models[model] += [dict(layer)] * max(counts.values())
    if not models:
        return []
    searched = spec.get("search", {}).get("over", ())
    columns = [name for name in SETUP if name not in searched]
    asked = fetch(connection, f"SELECT DISTINCT {', '.join(columns)}, m, label FROM results")
    winners = fetch(connection, f"SELECT {', '.join(columns)}, m, label, time_us FROM _winners WHERE by_time")
    found = []
    for model, layers in models.items():
        run = [layer for layer in layers if any(_rows_of(layer, asked, columns))]
        lacking = [layer.get("label", "a layer") for layer in layers if layer not in run]
        if lacking:
            model += f" without {', '.join(lacking)}"
        times = _added(run, winners, columns)
        for setup in _added(run, asked, columns) if run else ():
            settings = dict(setup)
            found.append(Total(model, settings.pop("tokens"), settings, times.get(setup)))
    order = list(dict.fromkeys(total.model for total in found))
    return sorted(found, key=lambda one: (one.setup["gpu_name"], order.index(one.model), one.tokens))


def _added(layers: Sequence[Record], rows: Sequence[Record], columns: Sequence[str]) -> dict[Setup, float]:
    """The natural join of the layers' rows: a setup stays only if every layer has a row that fits it."""
    sums: dict[Setup, float] = {frozenset(): 0.0}
    known: set[str] = set()
    for layer in layers:
        by_shared: dict[Setup, list[tuple[Setup, float]]] = defaultdict(list)
        names: set[str] = set()
        for setup, time_us in _rows_of(layer, rows, columns):
            names = {name for name, _ in setup}
            by_shared[_only(setup, known)].append((setup, layer["layers"] * time_us))
        joined: dict[Setup, float] = {}
        for earlier, so_far in sums.items():
            for setup, time_us in by_shared[_only(earlier, names)]:
                joined[earlier | setup] = min(so_far + time_us, joined.get(earlier | setup, float("inf")))
        sums, known = joined, known | names
    return sums


def _only(setup: Setup, names: set[str]) -> Setup:
    return frozenset(pair for pair in setup if pair[0] in names)


def _rows_of(layer: Record, rows: Sequence[Record], columns: Sequence[str]) -> Iterator[tuple[Setup, float]]:
    fixed = {name: value for name, value in layer.items() if name in columns}
    left = set(columns) - set(fixed)
    if "input_type" in fixed:  # which decides these
        left -= {"accumulate_type", "output_type"}
    if fixed.keys() & {"input_type", "scaling"} or layer.keys() - {*AXIS_COLUMNS, *_ABOUT}:
        left -= {"params"}
    for row in rows:
        tokens, rest = divmod(row["m"], layer.get("rows_per_token", 1))
        is_labelled = "label" not in layer or f", {layer['label']}, " in f", {row['label']}, "
        if is_labelled and not rest and all(row[name] == value for name, value in fixed.items()):
            setup = frozenset([("tokens", tokens), *((name, row[name]) for name in left)])
            yield setup, row.get("time_us", 0.0)
