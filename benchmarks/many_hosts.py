"""How busy one driver keeps the cards of many hosts, on stock Ray, and where this machine's cores go.

    python benchmarks/many_hosts.py [HOSTS [CARDS_EACH [MILLISECONDS_A_POINT [SECONDS]]]]

It needs root and `minio`. The hosts are test hosts, and the cards the tests' stand-ins, which sleep.
"""

import os
import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pandas as pd
import psutil

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from bucket import Bucket
from hosts import OWN_IP, TCSWEEP, isolate, until, write_spec

ROLES = {"stand_in.py": "driver", "ray::": "actors", "minio": "bucket", "ray": "Ray"}


def cpu_seconds() -> Counter[str]:
    spent: Counter[str] = Counter()
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            command = " ".join(process.cmdline())
            role = next((role for word, role in ROLES.items() if word in command), "other")
            spent[role] += sum(process.cpu_times()[:2])
    return spent


def main(hosts: int = 8, cards_each: int = 8, point_ms: int = 50, seconds: int = 60) -> None:
    folder, (head, *nodes) = isolate(hosts + 1)
    print(f"{len(os.sched_getaffinity(0))} cores, load {os.getloadavg()[0]:.1f} before the start")
    cards, point_s = hosts * cards_each, point_ms / 1000
    write_spec(points := round(cards * seconds / point_s))
    with Bucket(folder / "bucket", OWN_IP) as bucket:
        os.environ |= bucket.env | {"STAND_IN_POINT_S": str(point_s)}
        head.start_head(missed_after_s=120)  # all the hosts start on the same few cores
        for node in nodes:
            node.start_node(head, cards_each)
        options = ["--store", bucket.url, "--address", "auto", "--gpus", cards, "--wait", 300]
        driver = head.start(*TCSWEEP, "run", "spec.yaml", *options)
        until(lambda: list(folder.glob("bucket/data/*/*/part-000002*")), "the first rows", limit_s=400)
        before, began = cpu_seconds(), time.monotonic()
        time.sleep(seconds / 2)
        cores = {role: cpu_s / (time.monotonic() - began) for role, cpu_s in (cpu_seconds() - before).items()}
        assert driver.wait() == 0
        frame = pd.read_parquet(bucket.url, columns=["started_at", "gpu_uuid", "point_id"])
    assert (len(frame), frame.point_id.nunique(), frame.gpu_uuid.nunique()) == (points, points, cards)
    span_s = (frame.started_at.max() - frame.started_at.min()).total_seconds() + point_s
    print(
        f"{cards} cards on {hosts} hosts, {points:,} points of {point_ms} ms in {span_s:.2f} s: "
        f"busy {points * point_s / cards / span_s:.1%} by the points' nominal time"
    )
    print("cores in use:", ", ".join(f"{role} {share:.2f}" for role, share in cores.items()))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
