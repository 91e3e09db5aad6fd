"""Fits the model of a cuBLAS GEMM's time, and finds its error on times that it has not seen. It needs no GPU.

    python benchmarks/gemm_time_model.py                      # the errors, in two minutes
    python benchmarks/gemm_time_model.py --write [STORE ...]  # fits, and takes our own rows from the stores

Each line leaves something out of the fit and of the corrections alike. Errors are the median and the 90th
percentile in %, and then the share of predictions that lie within their `model_error`.
"""

import argparse
import json
from dataclasses import replace
from unittest import mock

import numpy as np
import pandas as pd
from scipy.optimize import least_squares
from tcsweep.kernels.hardware import GPUS, Gpu
from tcsweep.kernels.workloads import WORKLOADS
from tcsweep.kernels.workloads.gemm import time_model
from tcsweep.kernels.workloads.gemm.time_model import TimeModel, model_of
from tcsweep.kernels.workloads.gemm.time_model.formula import Constants, estimate
from tcsweep.kernels.workloads.gemm.time_model.neighbours import FOLDER, Neighbours, Published
from tcsweep.orchestrator.calibration import measured_times

START = Constants(2.5, 0.82, 0.87, 50, 130, 1000, 0.4, 0.6, 0.15, 3, 30)
# How firmly each constant is kept near its start. Some GPUs never meet their power limit.
FIRMNESS = Constants(0.05, 2, 0.05, 0.2, 0.05, 0.05, 0.05, 1.0, 0.1, 0.05, 0.02)
FOLDS, TESTED, FITTED = 10, 3000, 2000
GEMM = WORKLOADS["gemm"]
AXES = [
    name for name in (*GEMM.problem, *GEMM.conditions) if name not in ("instruction", "fill_scale", "overlap")
]


TABLE = pd.read_parquet(FOLDER / "published.parquet")
SHAPES = TABLE[["m", "n", "k"]].to_numpy(float).T
KEYS = list(TABLE.columns[3:])
IS_LARGE = (SHAPES[1:] >= 1024).all(axis=0)
EVERY = np.ones_like(IS_LARGE)


def fit(key: str, known: np.ndarray) -> Published:
    """A GPU's constants and corrections from these of its times."""
    times_us, chances = TABLE[key].to_numpy(float), np.where(IS_LARGE, 3, 1) * known
    drawn = np.random.default_rng(0).choice(len(known), FITTED, replace=False, p=chances / chances.sum())
    sample = Published(GPUS[key], START, SHAPES[:, drawn], times_us[drawn])

    def misses(logs: np.ndarray) -> np.ndarray:
        time_us, *_ = estimate(Constants(*np.exp(logs) * START), sample.gpu, sample.work)
        return np.concatenate([np.log(time_us / sample.times_us), logs * FIRMNESS])

    highest = [
        -np.log(one) if name in ("whole_waves", "peak_share") else 3 for name, one in START._asdict().items()
    ]
    logs = least_squares(
        misses, np.zeros(len(START)), bounds=(-3, highest), loss="soft_l1", f_scale=0.05, ftol=1e-4
    ).x
    constants = Constants(*(float(f"{value:.3g}") for value in np.exp(logs) * START))
    return Published(GPUS[key], constants, SHAPES[:, known], times_us[known])


def points(key: str, among: np.ndarray, count: int, seed: int = 0) -> list[tuple[dict, float]]:
    drawn = np.random.default_rng(seed).choice(np.flatnonzero(among), count, replace=False)
    shapes = ["m{:.0f}n{:.0f}k{:.0f}".format(*shape) for shape in SHAPES.T[drawn]]
    settings = [GEMM.settings({"shape": shape, "input_type": "bf16"}) for shape in shapes]
    return list(zip(settings, TABLE[key].to_numpy(float)[drawn], strict=True))


def errors(
    model: TimeModel, tested: list[tuple[dict, float]], measured: Neighbours | None = None
) -> list[tuple[float, float]]:
    """Each prediction's error, and the one that it claims."""
    found = [(model.predict(settings, measured), time_us) for settings, time_us in tested]
    return [(abs(one.time_us / time_us - 1), one.error) for one, time_us in found]


def words(pairs: list[tuple[float, float]]) -> str:
    real, claimed = np.array(pairs).T
    return f"{100 * np.median(real):.1f}, {100 * np.quantile(real, 0.9):.1f}, {np.mean(real <= claimed):.0%}"


def groups_out(key: str, groups: np.ndarray, among: np.ndarray) -> list[tuple[float, float]]:
    """Leaves out each tenth of the groups in turn."""
    names = np.random.default_rng(0).permutation(np.unique(groups[among]))
    found = []
    for fold in range(FOLDS):
        is_out = np.isin(groups, names[fold::FOLDS])
        model = TimeModel(GPUS[key], {key: fit(key, ~is_out)})
        found += errors(model, points(key, is_out & among, TESTED // FOLDS))
    return found


def unmeasured(key: str) -> Gpu:
    """The GPU under a key that none of our own rows has."""
    return replace(GPUS[key], key=None)


def published_errors() -> None:
    whole = {key: fit(key, EVERY) for key in KEYS}
    pairs = SHAPES[1] * 1e6 + SHAPES[2]
    print("| GPU | (N, K) pairs | Values of N | Small pairs | The GPU | Its architecture | With 32 rows |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for key in KEYS:
        gpu, tested = unmeasured(key), points(key, IS_LARGE, TESTED)
        family = [
            other for other in KEYS if time_model._architecture(GPUS[other]) == time_model._architecture(gpu)
        ]
        sibling = TimeModel(gpu, {other: whole[other] for other in KEYS if other != key})
        stranger = TimeModel(gpu, {other: whole[other] for other in KEYS if other not in family})
        taught = []
        for seed in range(10):
            drawn = points(key, IS_LARGE, 32 + TESTED // 10, seed)
            taught += errors(stranger, drawn[32:], stranger.learn(drawn[:32]))
        cells = [
            words(groups_out(key, pairs, IS_LARGE)),
            words(groups_out(key, SHAPES[1], IS_LARGE)),
            words(groups_out(key, pairs, ~IS_LARGE)),
            words(errors(sibling, tested)) if len(family) > 1 else "",
            words(errors(stranger, tested)),
            words(taught),
        ]
        print(f"| {key} | {' | '.join(cells)} |", flush=True)


def own_errors() -> None:
    """Our own rows, with each (N, K) pair left out on both GPUs."""
    (columns, *lines), found = json.loads((FOLDER / "own_rows.json").read_text()), {}
    rows = [dict(zip(columns, values, strict=True)) for values in lines]
    rows = [(row, row["shape"].partition("n")[2]) for row in rows]
    gpus = {row["gpu"] for row, _ in rows}
    base = [model_of(row["gpu"]).from_published(row) for row, _ in rows]
    for pair in {pair for _, pair in rows}:
        rest = time_model._corrections(
            (one, row["time_us"]) for one, (row, other) in zip(base, rows, strict=True) if other != pair
        )
        with mock.patch.object(time_model, "_own_rows", lambda rest=rest: (rest, gpus)):
            for row in (row for row, other in rows if other == pair):
                kind = row["input_type"] + (", experts" if row["groups"] > 1 else "")
                kind += "" if row["scaling"] == "none" else ", scaled"
                found.setdefault(kind, []).extend(errors(model_of(row["gpu"]), [(row, row["time_us"])]))
    for kind, pairs in sorted(found.items()):
        print(f"our own {len(pairs)} rows of {kind}: {words(pairs)}")


def write(stores: list[str]) -> None:
    lines = [f"{json.dumps(key)}: {json.dumps(fit(key, EVERY).constants._asdict())}" for key in KEYS]
    (FOLDER / "constants.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    rows = [
        [key, round(time_us, 2), *(settings[name] for name in AXES)]
        for store in stores
        for key in ("h100", "h200")
        for settings, time_us in measured_times(store, key)
    ]
    if rows:
        lines = map(json.dumps, [["gpu", "time_us", *AXES], *sorted(rows, key=lambda row: row[:1] + row[2:])])
        (FOLDER / "own_rows.json").write_text("[\n" + ",\n".join(lines) + "\n]\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--write", nargs="*", metavar="STORE")
    stores = parser.parse_args().write
    if stores is None:
        published_errors()
        own_errors()
    else:
        write(stores)


if __name__ == "__main__":
    main()
