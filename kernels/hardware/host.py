"""How many cores this process may use."""

import math
import os
from contextlib import suppress
from pathlib import Path


def usable_cores(groups: Path = Path("/sys/fs/cgroup"), own: Path = Path("/proc/self/cgroup")) -> int:
    """The cores of its affinity mask, or fewer under a CPU quota. A container's mask is the whole host's."""
    cores = len(os.sched_getaffinity(0))
    for line in own.read_text().splitlines() if own.exists() else ():
        _, controllers, name = line.split(":", 2)
        files = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]  # cgroup v1 or v2
        group = Path(name.lstrip("/"))
        for level in (group, *group.parents):  # each may have a quota, and a container sees only the last
            with suppress(OSError, ValueError):  # no quota is "max" in v2, and -1 in v1
                texts = [(groups / controllers / level / file).read_text() for file in files]
                quota, period = map(int, " ".join(texts).split())
                if quota > 0:
                    cores = min(cores, math.ceil(quota / period))
    return cores
