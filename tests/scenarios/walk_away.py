"""A laptop submits to a cluster with no GPUs and goes away. Cards come and go, and the run ends in a bucket.

PYTHONPATH=tests python tests/scenarios/walk_away.py [POINTS]
"""

import os
import sys
import time
from pathlib import Path

import duckdb
import pandas as pd
import pyarrow.dataset
from bucket import Bucket
from hosts import OWN_IP, TCSWEEP, isolate, until, write_spec
from tcsweep import results
from tcsweep.orchestrator import wait

POINTS = int(sys.argv[1]) if sys.argv[1:] else 20_000
folder, (head, laptop, first, second) = isolate(4)
began = time.monotonic()


def step(text):
    print(f"{time.monotonic() - began:5.0f} s  {text}")


with Bucket(folder / "bucket", OWN_IP) as bucket:
    os.environ |= bucket.env
    store, server = f"{bucket.url}/runs", f"http://{head.ip}:8265"

    def listed():
        return results.list_runs(store)[-1]

    def rows_from(host):
        return (results.load(store, columns=["host"]).host == host.name).sum()

    head.start_head(job_server=True)
    write_spec(POINTS)
    submit = [*TCSWEEP, "submit", "spec.yaml", "--address", server, "--wait", 600]
    assert "vanish" in laptop.run(*submit, code=2)[1]
    output, _ = laptop.run(*submit, "--store", store, env={"STAND_IN_POINT_S": "0.02"})
    laptop.kill()
    laptop.connect(False)
    Path("spec.yaml").unlink()
    assert (listed()["run_id"], listed()["state"]) == (output.strip(), "waiting")
    until(lambda: "{'GPU': 1.0} * 1" in head.run("ray", "status")[0], "the autoscaler to see the demand")
    step(f"submitted {output.strip()}, which waits and has told the autoscaler")

    first.start_node(head, gpus=2)
    until(lambda: listed()["state"] == "running" and listed()["eta_s"] and rows_from(first), "the first rows")
    first.connect(False)
    until(lambda: listed()["state"] == "waiting", "the run to miss its only host")
    before = rows_from(first)
    step(f"{first.name} made {before} rows and is cut off; the run waits")

    second.start_node(head, gpus=2)
    first.connect()
    until(lambda: rows_from(second) and rows_from(first) > before, "rows from both hosts")
    second.kill()
    assert listed()["state"] == "running"
    step(f"{first.name} is back; {second.name} joined and is killed")

    done = wait(output.strip(), store=store)
    assert (done.exit_code, done.counts, listed()["state"]) == (0, {"ok": POINTS}, "finished")
    frame = pd.read_parquet(store)
    assert sorted(frame.iterations) == list(range(1, POINTS + 1))
    rows = pyarrow.dataset.dataset(store)
    assert duckdb.sql("SELECT count(*), count(DISTINCT point_id) FROM rows").fetchall() == [(POINTS, POINTS)]
    step(f"finished with each row once: {frame.groupby('gpu_uuid').size().to_dict()}")

    # A store on the head, which the laptop cannot see, and so reaches through the job server.
    laptop.connect()
    write_spec(POINTS)
    head.run("sh", "-c", f"mkdir {folder}/own && mount -t tmpfs tmpfs {folder}/own")
    there = ["--store", folder / "own", "--address", server]
    run_id = laptop.run(*submit, *there, env={"STAND_IN_POINT_S": "1"})[0].strip()
    until(lambda: head.run("find", folder / "own", "-name", "part-000001*")[0], "rows on the head")
    assert f"tcsweep resume {run_id}" in laptop.run(*TCSWEEP, "cancel", run_id, *there)[0]
    laptop.run(*TCSWEEP, "wait", run_id, *there, code=130)
    laptop.run(*TCSWEEP, "resume", run_id, *there, "--wait", 60)
    step("a run in the head's own store was cancelled and resumed from the laptop")
