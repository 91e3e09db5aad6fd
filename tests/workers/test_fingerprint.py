import shutil
from pathlib import Path

import pytest
from tcsweep.workers.fingerprint import kernels_hash

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("name", "old", "new", "matters"),
    [
        ("workers/timing/protocol.py", "FIRST_SAMPLES = 3", "FIRST_SAMPLES = 4", True),
        ("workers/checks.py", "1.01", "1.02", True),
        ("kernels/cuda/timed.cuh", "u32 trips;", "u64 trips;", True),
        ("kernels/workloads/microbench/chains.py", '#include "{op.header}', '#include "other', True),
        ("kernels/hardware/gpus.yaml", "f64: 128", "f64: 64", True),
        ("workers/timing/protocol.py", "FIRST_SAMPLES = 3", "# Why.\n\nFIRST_SAMPLES = 3  # it's so", False),
        ("workers/timing/protocol.py", "The timing protocols", "Other\nwords", False),
        ("kernels/cuda/timed.cuh", "u32 trips;", "u32 trips;  // don't\n/* or\nthis */", False),
        ("kernels/workloads/microbench/advice.py", "1.05", "1.5", False),
    ],
)
def test_only_what_can_change_a_number_changes_the_hash(tmp_path, name, old, new, matters):
    folders = tuple(shutil.copytree(ROOT / folder, tmp_path / folder) for folder in ("kernels", "workers"))
    text = (tmp_path / name).read_text()
    assert old in text
    (tmp_path / name).write_text(text.replace(old, new))
    assert (kernels_hash(folders) != kernels_hash()) == matters
