"""Measures the package's data set on the GPU of this machine: every bundled sweep, and `reproduce`.

    python benchmarks/data_set.py STORE

Runs are tagged with the card's model and the sweep, as `h100-quickstart`. The data set in results/builtin
is the runs of such a store.
"""

import sys

import pyarrow.parquet as pq
from tcsweep.orchestrator import cards, cluster, run
from tcsweep.orchestrator.reproduce import reproduce
from tcsweep.results.store import parts, read_run, run_dirs
from tcsweep.sweeps import bundled


def compact(store: str) -> None:
    """One part a run, since each part spends 14 kB on its schema."""
    for run_dir in run_dirs(store):
        table, old = read_run(run_dir), parts(run_dir)
        pq.write_table(table, run_dir / "part-000000.parquet", compression="zstd", write_page_checksum=True)
        for path in [*old, *run_dir.glob("_*.lock")]:
            path.unlink()


def main() -> None:
    options = {"store": sys.argv[1], "gpus": 1, "progress": False}
    with cluster():
        model = cards(gpus=1)[0].gpu_model
        reproduce(tag=f"{model}-reproduce", **options)
        # The sweep that heats the card for seconds comes last.
        for name in sorted(bundled(), key=lambda name: name == "fleet-check"):
            print(name, dict(run(name, tag=f"{model}-{name}", **options).counts), flush=True)
    compact(sys.argv[1])


if __name__ == "__main__":
    main()
