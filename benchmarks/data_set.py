"""Makes the package's data set: measured on this machine's GPU, or predicted for the other architectures.

    python benchmarks/data_set.py STORE                    # `reproduce`, the bundled sweeps, sustained GEMMs
    python benchmarks/data_set.py STORE --predict          # one card of each architecture from sm_75 on
    python benchmarks/data_set.py STORE --predict v100     # under the cuda12 extra

Runs are tagged with the card's model and the sweep, as `h100-quickstart` or `predicted-saturation`. The
data set in results/builtin is the runs of such stores.
"""

import argparse
from collections.abc import Sequence

from tcsweep.orchestrator import cards, run
from tcsweep.orchestrator.reproduce import reproduce
from tcsweep.results.store import stored_runs
from tcsweep.sweeps import bundled

PREDICTED = ("t4", "a100", "rtx3090", "orin", "rtx4090", "b200", "b300", "thor", "rtx5090", "gb10")
SUSTAINED = {
    "name": "gemm-sustained",
    "workload": "gemm",
    "axes": {
        "shape": "8192x8192x8192",
        "input_type": ["bf16", "e4m3"],
        "instruction": ["cublas", "wgmma"],
        "mode": "sustained",
    },
}


def drop_locks(store: str) -> None:
    for stored in stored_runs(store):
        for path in [*stored.path.glob("_*.lock"), *stored.path.glob("_driver*")]:
            path.unlink()


def predict(store: str, models: list[str]) -> None:
    for name in ("architectures", "saturation"):
        done = run(name, store=store, predict=models, tag=f"predicted-{name}", progress=False)
        print(name, dict(done.counts), flush=True)


def measure(store: str) -> None:
    """Each run has a new actor, as a command has. What heats the card, or lowers its clock, comes last."""
    options = {"store": store, "gpus": 1, "progress": False}
    model = cards(gpus=1)[0].gpu_model

    def sweep(name: str, spec: str | dict, overrides: Sequence[str] = ()) -> None:
        print(name, dict(run(spec, tag=f"{model}-{name}", overrides=overrides, **options).counts), flush=True)

    for name in bundled():
        if name != "fleet-check":
            sweep(name, name, ["instruction=cublas,wgmma"] if name == "llm" else [])
    reproduce(tag=f"{model}-reproduce", **options)
    sweep("gemm-sustained", SUSTAINED)
    sweep("fleet-check", "fleet-check")


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("store")
    parser.add_argument("--predict", nargs="*", metavar="GPU")
    given = parser.parse_args()
    if given.predict is None:
        measure(given.store)
    else:
        predict(given.store, given.predict or list(PREDICTED))
    drop_locks(given.store)


if __name__ == "__main__":
    main()
