"""Measures the package's data set on the GPU of this machine: every bundled sweep, and `reproduce`.

    python benchmarks/data_set.py STORE

Runs are tagged with the card's model and the sweep, as `h100-quickstart`. The data set in results/builtin
is the runs of such a store.
"""

import sys

from tcsweep.orchestrator import cards, cluster, run
from tcsweep.orchestrator.reproduce import reproduce
from tcsweep.sweeps import bundled


def main() -> None:
    options = {"store": sys.argv[1], "gpus": 1, "progress": False}
    with cluster():
        model = cards(gpus=1)[0].gpu_model
        reproduce(tag=f"{model}-reproduce", **options)
        # The sweep that heats the card for seconds comes last.
        for name in sorted(bundled(), key=lambda name: name == "fleet-check"):
            print(name, dict(run(name, tag=f"{model}-{name}", **options).counts), flush=True)


if __name__ == "__main__":
    main()
