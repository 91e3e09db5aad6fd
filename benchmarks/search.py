"""How near a search comes to the optimum of complete, public tuning spaces, beside other tuners.

    python benchmarks/search.py SPACES [--seeds 10] [--tuners ours,prior,random,optuna,kernel_tuner]

SPACES is a folder of KERNEL_GPU.parquet, with a column for each parameter and `time_ms`, and a where.json
with each kernel's conditions; docs/speed.md names their source. The peers need `optuna` and `kernel_tuner`.

A figure is the best found over the optimum, after so many distinct points. A failed point counts, and one
that the conditions rule out does not. `prior` is ours with all of another GPU's rows in its memory.
"""

import argparse
import json
import random
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import fmean

import pandas as pd
from tcsweep.orchestrator.search.warm_start import WarmStart
from tcsweep.sweeps import Sweep

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from replay import card_named, own_search, replay, row_of, timed

Values = tuple[int, ...]


@dataclass
class Space:
    path: Path
    budget: int

    def __post_init__(self) -> None:
        self.kernel, _, self.gpu = self.path.stem.partition("_")
        self.where = json.loads(self.path.with_name("where.json").read_text())[self.kernel]
        frame = pd.read_parquet(self.path)
        times = [None if pd.isna(one) else float(one) for one in frame.pop("time_ms")]
        self.axes = {name: sorted(frame[name].unique().tolist()) for name in frame}
        self.times: dict[Values, float | None] = dict(
            zip(map(tuple, frame.values.tolist()), times, strict=True)
        )
        self.optimum = min(filter(None, times))

    def sweep(self, seed: int = 0) -> Sweep:
        return own_search(self.axes, where=self.where, budget=self.budget, seed=seed)

    @cached_property
    def memory(self) -> WarmStart | None:
        """The rows of the kernel's next file, as a grid on that GPU would have stored them."""
        files = sorted(self.path.parent.glob(f"{self.kernel}_*.parquet"))
        other, sweep = Space(files[(files.index(self.path) + 1) % len(files)], self.budget), self.sweep()
        card = card_named(other.gpu)
        rows = (
            row_of(sweep.point(dict(zip(other.axes, values, strict=True))), timed(taken), card)
            | {"arch": "other"}
            for values, taken in other.times.items()
        )
        return WarmStart(sweep, rows) if len(files) > 1 else None

    def share(self, tried: Iterable[Values], points: int) -> float:
        times = [self.times[values] for values in list(dict.fromkeys(tried))[:points]]
        return self.optimum / min(filter(None, times), default=float("inf"))


def ours(space: Space, seed: int, memory: WarmStart | None = None) -> list[Values]:
    tried = []

    def measure(point: object) -> dict:
        tried.append(tuple(point.axes[name] for name in space.axes))
        return timed(space.times[tried[-1]])

    replay(space.sweep(seed), measure, card_named(space.gpu), memory=memory or ())
    return tried


def prior(space: Space, seed: int) -> list[Values]:
    return ours(space, seed, space.memory) if space.memory else []


def by_chance(space: Space, seed: int) -> list[Values]:
    return random.Random(seed).sample(list(space.times), space.budget)


def by_optuna(space: Space, seed: int) -> list[Values]:
    """TPE on categorical axes. A repeated or ruled-out trial is free, up to five trials for each point."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study, tried = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed)), {}
    for _ in range(5 * space.budget):
        trial = study.ask()
        values = tuple(trial.suggest_categorical(name, choices) for name, choices in space.axes.items())
        study.tell(trial, space.times.get(values) or float("inf"))
        if values in space.times:
            tried[values] = None
        if len(tried) == space.budget:
            break
    return [*tried, *by_chance(space, seed)]


def by_kernel_tuner(space: Space, seed: int) -> list[Values]:
    """Its genetic algorithm, in its own simulation mode."""
    import kernel_tuner

    entries = {
        ",".join(map(str, values)): dict(zip(space.axes, values, strict=True))
        | ({"time": taken} if taken else {"time": "RuntimeFailedConfig", "__error__": "RuntimeFailedConfig"})
        for values, taken in space.times.items()
    }
    head = {"device_name": space.gpu, "kernel_name": "k", "problem_size": 1, "objective": "time"}
    head |= {"tune_params_keys": list(space.axes), "tune_params": space.axes}
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        (cache := Path(folder, "cache.json")).write_text(json.dumps(head | {"cache": entries}))
        results, _ = kernel_tuner.tune_kernel(
            *("k", "__global__ void k() {}", 1, [], space.axes),
            restrictions=space.where or None,
            strategy="genetic_algorithm",
            strategy_options={"max_fevals": space.budget},
            cache=str(cache),
            simulation_mode=True,
            quiet=True,
            seed=seed,
        )
    return [tuple(result[name] for name in space.axes) for result in results]


TUNERS: dict[str, Callable[[Space, int], list[Values]]] = {
    **{"ours": ours, "prior": prior, "random": by_chance},
    **{"optuna": by_optuna, "kernel_tuner": by_kernel_tuner},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("spaces", type=Path)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--tuners", default=",".join(TUNERS))
    parser.add_argument(
        "--points", default="50,100,200", help="a search's first points do not depend on its budget"
    )
    parser.add_argument(
        "--chosen", action="store_true", help="only the half that the settings were chosen on"
    )
    asked = parser.parse_args()
    marks, seeds = (
        list(map(int, asked.points.split(","))),
        range(asked.first_seed, asked.first_seed + asked.seeds),
    )
    files = sorted(asked.spaces.glob("*.parquet"))
    spaces = [Space(path, max(marks)) for path in (files[::2] if asked.chosen else files)]
    groups = {
        "chosen on": files[::2],
        "held out": files[1::2],
        "with a prior": [
            path for path in files if len(list(path.parent.glob(f"{path.stem.split('_')[0]}_*"))) > 1
        ],
        "all": files,
    }
    for name in asked.tuners.split(","):
        began, shares = time.process_time(), {}
        for space in spaces:
            if all(runs := [TUNERS[name](space, seed) for seed in seeds]):
                shares[space.path] = [fmean(space.share(tried, points) for tried in runs) for points in marks]
        print(
            f"\n{name:24}",
            *(f"{points:6}" for points in marks),
            f"  {time.process_time() - began:.0f} s of CPU",
        )
        for title, paths in ({path.stem: [path] for path in shares} | groups).items():
            if lines := [shares[path] for path in paths if path in shares]:
                print(
                    f"  {title:22}",
                    *(f"{fmean(column):6.3f}" for column in zip(*lines, strict=True)),
                    flush=True,
                )


if __name__ == "__main__":
    main()
