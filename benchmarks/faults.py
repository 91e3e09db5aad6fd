"""Seeded faults under one run, on stock Ray on test hosts and a real bucket. No row may be lost or doubled.

    python benchmarks/faults.py [FAULTS [SEED [SECONDS_APART]]]

It needs root and `minio`. The cards are the tests' stand-ins. Faults overlap, and one that finds nothing to
hit is not counted. The driver runs on each of two hosts in turn, so a successor must wait out its lease.
The fault `upkeep` kills a merge, an upgrade or a deletion, in a store on a disk and in one in the bucket.
"""

import os
import random
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import pandas as pd
import psutil
from tcsweep import results
from tcsweep.results.store import locate

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from bucket import Bucket
from hosts import OWN_IP, TCSWEEP, Host, isolate, until, write_spec

WEIGHTS = {"actor": 40, "node": 5, "partition": 25, "driver": 14, "driver's partition": 10, "bucket": 6}
WEIGHTS["upkeep"] = 15
GRAVE = (
    "driver",
    "driver's partition",
    "bucket",
)  # these wait for new rows, or no driver would get to make any
BUCKET_AWAY_S = 30
CARDS_EACH = 2
POINT_S = 0.02
LEASE_S = 6
OLDER_STORE = Path(__file__).parents[1] / "tests" / "store_v2"  # its newest run has several parts
UPKEEP = """
import itertools, os, pathlib, sys
from tcsweep import results
from tcsweep.results.store import BucketPath
(store, victim, last), steps = sys.argv[1:], itertools.count(1)
def fatal(step):
    return lambda *a, **k: os.kill(os.getpid(), 9) if next(steps) == int(last) else step(*a, **k)
for kind, name in itertools.product((pathlib.Path, BucketPath), ("replace", "unlink")):
    setattr(kind, name, fatal(getattr(kind, name)))
results.delete(victim, store) if victim else results.upgrade(store)
"""


def kill_upkeep(store: str, chance: random.Random) -> int:
    """Kills `upgrade` or `delete` on older runs, and has it finish. Counts rows that are lost or doubled."""

    def plain_rows(folder: object) -> Counter[tuple[object, ...]]:
        columns = ["run_id", "point_id", "started_at"]
        return Counter(pd.read_parquet(str(folder), columns=columns).itertuples(index=False, name=None))

    for file in OLDER_STORE.glob("*/*"):
        target = locate(store) / file.parent.name / file.name
        if isinstance(target, Path):
            target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(file.read_bytes())
    victim = chance.choice(["", max(OLDER_STORE.glob("2*")).name])
    before = plain_rows(OLDER_STORE)
    kept = Counter({row: count for row, count in before.items() if row[0] != victim})
    command = [sys.executable, "-c", UPKEEP, store, victim]
    subprocess.run([*command, str(chance.randint(1, 20 if isinstance(locate(store), Path) else 8))])
    halfway = plain_rows(store)
    subprocess.run([*command, "0"], stderr=subprocess.DEVNULL)  # it finds no run if the first had ended
    after = plain_rows(store)
    return ((kept - halfway) + (halfway - before) + (kept - after) + (after - kept)).total()


class Cluster:
    def __init__(self, head: Host, spare: Host, nodes: list[Host], bucket: Bucket, seed: int) -> None:
        self.head, self.spare, self.nodes, self.bucket = head, spare, nodes, bucket
        self.store = f"{bucket.url}/runs"
        self.chance = random.Random(seed + 1)
        self.point_s = POINT_S
        self.drivers = self.upkeeps = self.miscounted = 0
        self.endings = Counter[int | None]()  # exit codes; None for a driver that was cut off
        self.finished = threading.Event()
        self._absent: set[object] = set()

    def keep_driving(self) -> None:
        """Resumes the run whenever its driver has ended short of the end, as a user would."""
        while not self.finished.is_set():
            host = (self.head, self.spare)[self.drivers % 2]
            host = self.head if host in self._absent else host
            command = ["resume", "latest"] if self.drivers else ["run", "spec.yaml"]
            self.drivers += 1
            options = ["--store", self.store, "--address", f"{self.head.ip}:6379", "--wait", 600]
            driver = host.start(*TCSWEEP, *command, *options, env={"STAND_IN_POINT_S": str(self.point_s)})
            while driver.poll() is None and host not in self._absent:  # one that is cut off gets a rival
                time.sleep(0.2)
            self.endings[driver.poll()] += 1
            if driver.poll() in (0, 1) and self.point_s == 0:
                self.finished.set()

    def inflict(self, kind: str) -> bool:
        node = self.chance.choice(self.nodes)
        match kind:
            case "actor" if actors := [p for host in self.nodes for p in host.processes("ray::Actor")]:
                with suppress(psutil.NoSuchProcess):
                    self.chance.choice(actors).kill()
                    return True
            case "driver":
                return self.kill_drivers() > 0
            case "node" if node.processes("raylet/raylet"):
                node.kill()
                node.start_node(self.head, CARDS_EACH)
                return True
            case "partition":  # Ray outlasts the shorter ones, and gives the node up in the longer
                return self._remove(node, self.chance.choice([1, 1, 1, 2, 2, 15]), node.connect)
            case "driver's partition" if self.spare.processes("stand_in.py"):
                return self._remove(self.spare, 3 * LEASE_S, self.spare.connect)
            case "upkeep" if not self.lacks(self.bucket):
                for store in (f"upkeep-{self.upkeeps}", f"{self.bucket.url}/upkeep-{self.upkeeps}"):
                    self.miscounted += kill_upkeep(store, self.chance)
                self.upkeeps += 1
                return True
            case "bucket":
                return self._remove(self.bucket, BUCKET_AWAY_S, self._switch_bucket)
        return False

    def kill_drivers(self) -> int:
        return self.head.kill("stand_in.py") + self.spare.kill("stand_in.py")

    def lacks(self, what: object) -> bool:
        return what in self._absent

    def is_whole(self) -> bool:
        return not self._absent

    def _switch_bucket(self, on: bool) -> None:
        self.bucket.start() if on else self.bucket.stop()

    def _remove(self, what: object, seconds: float, switch: Callable[[bool], None]) -> bool:
        def restore() -> None:
            switch(True)
            self._absent.remove(what)

        if what in self._absent:
            return False
        self._absent.add(what)
        switch(False)
        threading.Timer(seconds, restore).start()
        return True


def part_count(folder: Path) -> int:
    """From the server's own disk, which answers also while the bucket is away."""
    return len(list(folder.glob("bucket/data/*/runs/*/part-*")))


def main(faults: int = 200, seed: int = 0, apart_s: int = 2) -> None:
    folder, (head, spare, *nodes) = isolate(5)
    points = faults * apart_s * 250
    write_spec(points)
    with Bucket(folder / "bucket", OWN_IP) as bucket:
        os.environ |= bucket.env | {"TCSWEEP_LEASE_S": str(LEASE_S)}
        head.start_head()
        spare.start_node(head, 0)
        for node in nodes:
            node.start_node(head, CARDS_EACH)
        cluster = Cluster(head, spare, nodes, bucket, seed)
        until(lambda: all(host.processes("raylet/raylet") for host in (spare, *nodes)), "the nodes")
        threading.Thread(target=cluster.keep_driving, daemon=True).start()
        until(lambda: part_count(folder) > 2, "the first rows")

        kinds, made, began = random.Random(seed), Counter[str](), time.monotonic()
        seen: set[tuple[str, pd.Timestamp]] = set()  # a row that was once stored must stay, as it was
        parts_then = 0
        while made.total() < faults:
            assert not cluster.endings[0], "the run ended before the faults did"
            (kind,) = kinds.choices(list(WEIGHTS), list(WEIGHTS.values()))
            if kind in GRAVE:
                if part_count(folder) < parts_then + 4 or cluster.lacks(bucket):
                    continue
                stored = results.load(cluster.store, columns=["point_id", "started_at"])
                seen |= set(zip(stored.point_id, stored.started_at, strict=True))
            if cluster.inflict(kind):
                parts_then = part_count(folder) if kind in GRAVE else parts_then
                made[kind] += 1
                if made.total() % 20 == 0:
                    print(
                        f"{made.total()} faults in {time.monotonic() - began:.0f} s; {len(seen):,} rows seen"
                    )
                time.sleep(max(began + made.total() * apart_s - time.monotonic(), 0))
            else:
                time.sleep(0.2)
        calm = pd.Timestamp.now("UTC")
        until(cluster.is_whole, "the last faults to pass")
        cluster.point_s = 0
        cluster.kill_drivers()  # its successor does the rest at full speed
        until(cluster.finished.is_set, "the run's end")

        frame = pd.read_parquet(cluster.store)  # a plain reader, which would show a doubled row
    lost = len(set(range(1, points + 1)) - set(frame.iterations))
    vanished = len(seen - set(zip(frame.point_id, frame.started_at, strict=True)))
    doubled = int(frame.iterations.duplicated().sum())
    print(f"seed {seed}: {made.total()} faults, {dict(made)}")
    print(f"{cluster.drivers} drivers, by exit code: {dict(cluster.endings)}")
    print(f"{len(frame):,} rows, {(frame.started_at < calm).sum():,} of them made under faults")
    print(f"{frame.status.value_counts().to_dict()}; {lost} missing, {vanished} vanished, {doubled} doubled")
    print(f"{2 * cluster.upkeeps} merges, upgrades and deletions: {cluster.miscounted} rows lost or doubled")
    sys.exit(bool(lost or vanished or doubled or cluster.miscounted))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
