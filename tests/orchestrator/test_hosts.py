"""The scenarios on stock Ray on separate test hosts. Each is a program, as it needs its own namespaces."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from bucket import needs_minio
from hosts import can_make_hosts

TESTS = Path(__file__).parents[1]

pytestmark = pytest.mark.hosts
needs_slurm = pytest.mark.skipif(
    not all(map(shutil.which, ("slurmctld", "slurmd", "sbatch", "munged"))), reason="needs Slurm and MUNGE"
)


@pytest.mark.parametrize(
    "command",
    [
        pytest.param("walk_away.py 6000", marks=needs_minio),
        "two_nodes.py",
        pytest.param("slurm.py", marks=needs_slurm),
    ],
)
def test_scenario(command):
    if not can_make_hosts():
        pytest.skip("needs root, and `unshare`, `nsenter` and `ip`")
    name, *arguments = command.split()
    env = os.environ | {"PYTHONPATH": os.pathsep.join([str(TESTS), *filter(None, [os.getenv("PYTHONPATH")])])}
    assert (
        subprocess.call([sys.executable, TESTS / "scenarios" / name, *arguments], env=env, timeout=600) == 0
    )
