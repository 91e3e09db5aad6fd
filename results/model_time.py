"""A model's time in GEMMs: each layer's best time, as often as the model has it, for each count of tokens."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from math import inf, prod
from operator import or_
from typing import Any

from ..sweeps.cases.case import without
from .db import Connection, fetch
from .store.schema import AXIS_COLUMNS, SETUP_COLUMNS, Record

# What the layers of one total agree on, apart from what a layer's case fixes for itself.
SETUP = ("gpu_name", "instruction", *SETUP_COLUMNS, "n", "k")
_ABOUT = ("label", "layer_of", "layers", "rows_per_token", "expert_parallel", "m")
_WEIGHTS = ("layers", "groups", "n", "k")
# Every point that was asked for, and then those that have a time.
_ROWS = """
SELECT DISTINCT {0}, 'inf'::DOUBLE AS time_us, 0 AS error FROM _scored WHERE is_chosen
UNION ALL SELECT {0}, time_us, 0 FROM _winners WHERE by_time AND status = 'ok'
UNION ALL SELECT {0}, model_time_us, model_error FROM _scored WHERE is_chosen AND model_time_us IS NOT NULL"""

Setup = frozenset[tuple[str, Any]]
Sum = tuple[float, float]  # a time and its error, both in µs


@dataclass(frozen=True)
class Total:
    model: str  # with the layers that the run left out
    tokens: int
    setup: Mapping[str, Any]
    weights: int  # how many its layers have, which tells two models of one name apart
    time_us: float | None  # measured or predicted. None where a layer has neither
    error: float | None = None  # of a prediction


def has_layers(spec: Mapping[str, Any]) -> bool:
    """Whether a run of this spec can have totals."""
    return "kernel" not in spec and any("layers" in case for case in spec.get("cases") or ())


def totals(connection: Connection, spec: Mapping[str, Any]) -> list[Total]:
    """The totals of one run, whose spec this is. The cases that have `layers` are a model's."""
    if not has_layers(spec):
        return []
    columns = [name for name in SETUP if name not in spec.get("search", {}).get("over", ())]
    rows = fetch(connection, _ROWS.format(", ".join([*columns, "m", "label"])))
    found, uncounted = [], [case for case in spec["cases"] if "layers" not in case]
    for model, shared, listed in _models(spec):
        layers = [(layer, _times(layer, rows, columns)) for layer in listed]
        left_out = [one for one in uncounted if (one.get("layer_of") or spec["name"]) == model]
        for present, tokens in _passes(layers).items():
            lacking = [layer for at, layer in enumerate(listed) if at not in present]
            sums = _added([layers[at][1] for at in present])
            sums = {setup | shared: sums[setup] for setup in sums if dict(setup)["tokens"] in tokens}
            found += _named(model, [listed[at] for at in present], lacking, left_out, sums)
    order = list(dict.fromkeys(total.model for total in found))
    return sorted(found, key=lambda one: (one.setup["gpu_name"], order.index(one.model), one.tokens))


def _models(spec: Mapping[str, Any]) -> Iterator[tuple[str, Setup, list[Record]]]:
    """Each model's name and layers. If all are listed in each of several setups, each is a model."""
    models: dict[str | None, dict[Setup, Counter[Setup]]] = defaultdict(lambda: defaultdict(Counter))
    for case in (case for case in spec["cases"] if "layers" in case):
        layer = frozenset(item for item in case.items() if item[0] in (*_ABOUT, *_WEIGHTS))
        models[case.get("layer_of")][frozenset(case.items()) - layer][layer] += 1
    for model, setups in models.items():
        first, *others = setups.values()
        if not (others and all(one == first for one in others)):
            mixed = {layer | setup: count for setup in setups for layer, count in setups[setup].items()}
            # Where only some layers have several setups, those may be a model's parts or its variants.
            is_one = model or len(mixed) == len(set().union(*setups.values()))
            setups = {frozenset(): Counter(mixed)} if is_one else {}
        yield from ((model or spec["name"], setup, _once(layers, setup)) for setup, layers in setups.items())


def _once(listed: Counter[Setup], setup: Setup) -> list[Record]:
    """The layers without `m`. Equal ones with the same `m` are several.

    There are none if only experts have some `m`, which then counts their rows, and not tokens.
    """
    by_m: dict[Any, Counter[Setup]] = defaultdict(Counter)
    for layer, count in listed.items():
        by_m[dict(layer).get("m")][frozenset(item for item in layer | setup if item[0] != "m")] = count
    layers = list(map(dict, reduce(or_, by_m.values()).elements()))
    counts_rows = any(m and all(_is_bare_expert(dict(one)) for one in by_m[m]) for m in by_m)
    return [] if counts_rows and not all(map(_is_bare_expert, layers)) else layers


def _is_bare_expert(layer: Record) -> bool:
    return layer.get("groups", 1) > 1 and "rows_per_token" not in layer


def _passes(layers: Sequence[tuple[Record, Mapping[Setup, Sum]]]) -> dict[tuple[int, ...], set[int]]:
    """The counts of tokens, by the layers that were run for them, where those are at least half."""
    counts = [{dict(setup)["tokens"] for setup in times} for _, times in layers]
    exact = [own for own, (layer, _) in zip(counts, layers, strict=True) if "expert_parallel" not in layer]
    passes = defaultdict(set)
    for tokens in sorted(set().union(*(exact if any(exact) else counts))):
        present = tuple(at for at, own in enumerate(counts) if tokens in own)
        if 2 * len(present) >= sum(map(bool, counts)):
            passes[present].add(tokens)
    return passes


def _named(
    model: str, layers: list[Record], lacking: list[Record], left_out: list[Record], sums: Mapping[Setup, Sum]
) -> Iterator[Total]:
    """The sums, under a name that tells what they lack. Their type is that of most of the weights."""
    model = without(model, [one.get("label") for one in lacking + left_out])
    weights = [prod(layer.get(key, 1) for key in _WEIGHTS) for layer in layers + lacking]
    most = max(zip(layers, weights, strict=False), key=lambda pair: pair[1])[0].get("input_type")
    types = {layer.get("input_type") for layer in layers}
    experts = [layer for layer in layers if layer.get("groups", 1) > 1]
    for setup, (time_us, error_us) in sorted(sums.items(), key=lambda one: sorted(map(str, one[0]))):
        settings = {"input_type": most, **dict(setup)}
        if (settings.get("groups") or 1) == 1:  # only the experts' routing matters
            settings["routing"] = experts[0].get("routing", settings.get("routing")) if experts else None
        known = (time_us, error_us / time_us or None) if time_us < inf else (None, None)
        others = types - {None, settings["input_type"]}
        name = f"{model}, partly {' and '.join(sorted(map(str, others)))}" if others else model
        yield Total(name, settings.pop("tokens"), settings, sum(weights), *known)


def _added(layers: Sequence[Mapping[Setup, Sum]]) -> Mapping[Setup, Sum]:
    """The natural join of the layers' times: a setup stays only if every layer has one that fits it."""
    sums = layers[0] if layers else {}
    for times in layers[1:]:
        shared = dict(next(iter(sums), ())).keys() & dict(next(iter(times))).keys()
        fitting: dict[Setup, list[Setup]] = defaultdict(list)
        for setup in times:
            fitting[frozenset(pair for pair in setup if pair[0] in shared)].append(setup)
        sums = {
            earlier | setup: (time_us + times[setup][0], error_us + times[setup][1])
            for earlier, (time_us, error_us) in sums.items()
            for setup in fitting[frozenset(pair for pair in earlier if pair[0] in shared)]
        }
    return sums


def _times(layer: Record, rows: Sequence[Record], columns: Sequence[str]) -> dict[Setup, Sum]:
    """A layer's best time in each setup, as often as the model has it."""
    fixed = {name: value for name, value in layer.items() if name in columns}
    left = set(columns) - set(fixed)
    if "input_type" in fixed:  # which decides these
        left -= {"accumulate_type", "output_type"}
    if fixed.keys() & {"input_type", "scaling"} or layer.keys() - {*AXIS_COLUMNS, *_ABOUT}:
        left -= {"params"}
    visits, gpus, times = layer.get("rows_per_token", 1), layer.get("expert_parallel", 1), {}
    for row in rows:
        is_labelled = "label" not in layer or f", {layer['label']}, " in f", {row['label']}, "
        if is_labelled and all(row[name] == value for name, value in fixed.items()):
            time_us = layer["layers"] * row["time_us"]
            # The counts of tokens that give so many rows. The other layers say which were asked for.
            for tokens in range((row["m"] - 1) * gpus // visits + 1, row["m"] * gpus // visits + 1):
                setup = frozenset([("tokens", tokens), *((name, row[name]) for name in left)])
                times[setup] = min((time_us, time_us * (row["error"] or 0)), times.get(setup, (inf, 0)))
    return times
