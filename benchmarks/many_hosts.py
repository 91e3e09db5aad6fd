"""How busy one driver keeps the cards of many hosts, on stock Ray, and where this machine's cores go.

    python benchmarks/many_hosts.py [HOSTS [CARDS_EACH [MILLISECONDS_A_POINT [SECONDS]]]]

It needs root and `minio`. The hosts are test hosts, and the cards the tests' stand-ins, which sleep.
The hosts join a run that is under way, and the time counts once all are at work.
"""

import os
import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pandas as pd
import psutil
from tcsweep.orchestrator import cancel
from tcsweep.results.store import select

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


def card_count(store: str) -> int:
    time.sleep(1)  # reading the bucket takes from the cores too
    return len(select(store)[0].cards)


def main(hosts: int = 8, cards_each: int = 8, point_ms: int = 50, seconds: int = 20) -> None:
    folder, (head, *nodes) = isolate(hosts + 1)
    cards, point_s = hosts * cards_each, point_ms / 1000
    write_spec(1_000_000)
    with Bucket(folder / "bucket", OWN_IP) as bucket:
        (joining := folder / "joining").touch()  # the first cards must leave the cores to those that start
        os.environ |= bucket.env | {"STAND_IN_POINT_S": str(point_s), "STAND_IN_SLOW_WHILE": str(joining)}
        head.start_head(missed_after_s=120)
        driver = head.start(
            *TCSWEEP, "run", "spec.yaml", "--store", bucket.url, "--address", "auto", "--wait", 300
        )
        until(lambda: list(folder.glob("bucket/data/*/*/_manifest.json")), "the run")
        # A few hosts at a time: all their actors at once would not start in time on a few cores.
        for number, node in enumerate(nodes):
            node.start_node(head, cards_each)
            until(lambda least=number * cards_each: card_count(bucket.url) >= least, "the host before")
        until(lambda: card_count(bucket.url) == cards, "the last host")
        joining.unlink()
        time.sleep(8)
        before, began = cpu_seconds(), pd.Timestamp.now("UTC")
        time.sleep(seconds)
        spent, ended = cpu_seconds() - before, pd.Timestamp.now("UTC")
        cancel(store=bucket.url)
        assert driver.wait() == 130
        frame = pd.read_parquet(bucket.url, columns=["started_at", "gpu_uuid", "point_id"])
    rows, span_s = frame[frame.started_at.between(began, ended)], (ended - began).total_seconds()
    assert frame.point_id.is_unique and rows.gpu_uuid.nunique() == cards
    print(
        f"{cards} cards on {hosts} hosts, {len(rows):,} points of {point_ms} ms in {span_s:.2f} s: "
        f"busy {len(rows) * point_s / cards / span_s:.1%} by the points' nominal time"
    )
    shares = ", ".join(f"{role} {cpu_s / span_s:.2f}" for role, cpu_s in spent.items())
    print(f"of {len(os.sched_getaffinity(0))} cores: {shares}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
