"""A scenario on stock Ray on separate test hosts. It is a program, as it needs its own namespaces."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from bucket import needs_minio
from hosts import can_make_hosts

TESTS = Path(__file__).parents[1]

pytestmark = pytest.mark.hosts


@needs_minio
def test_a_laptop_submits_and_walks_away():
    if not can_make_hosts():
        pytest.skip("needs root, and `unshare`, `nsenter` and `ip`")
    env = os.environ | {"PYTHONPATH": os.pathsep.join([str(TESTS), *filter(None, [os.getenv("PYTHONPATH")])])}
    command = [sys.executable, TESTS / "scenarios/walk_away.py", "6000"]
    assert subprocess.call(command, env=env, timeout=600) == 0
