import shutil
from pathlib import Path

import pytest
from tcsweep.workers.fingerprint import kernels_hash

ROOT = Path(__file__).parents[2]
CHAINS = "kernels/workloads/microbench/chains.py"
WRAPPED = '\n            "an odd number of blocks "\n            f"makes no pairs; try {axis}"\n        '
ARGUMENTS = '\n    "How many warps a block has.",\n    maximum=1024,\n    default=4,\n'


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
        ("kernels/workloads/gemm/llm/config.py", "2**24", "2**25", False),
        ("kernels/workloads/gemm/hopper/cost_model.py", "0.0163", "0.0164", True),
        ("kernels/workloads/gemm/hopper/choice.py", '!= "l2"', '!= "cluster"', True),
        ("kernels/workloads/gemm/tiling.py", "const __grid_constant__", "const", True),
        ("kernels/instructions/wgmma.py", "setp.ne.b32 p", "setp.eq.b32 p", True),
        ("kernels/toolchain/audit.py", "no timed loop with the counted work", "no loop", False),
        ("kernels/analysis.py", 'Rejected(f"audit: {found', 'Failed(f"audit: {found', True),
        (CHAINS, 'f"{blocks} blocks do not make pairs; {axis} would fit"', '"the grid is odd"', False),
        (CHAINS, 'f"{blocks} blocks do not make pairs; {axis} would fit"', WRAPPED, False),
        (CHAINS, '"an even blocks_per_sm"', f"({WRAPPED})", False),
        ("kernels/workloads/base.py", '"Warps in a block.", maximum=1024, default=4', ARGUMENTS, False),
    ],
)
def test_only_what_can_change_a_number_changes_the_hash(tmp_path, name, old, new, matters):
    folders = tuple(shutil.copytree(ROOT / folder, tmp_path / folder) for folder in ("kernels", "workers"))
    text = (tmp_path / name).read_text()
    assert old in text
    (tmp_path / name).write_text(text.replace(old, new))
    assert (kernels_hash(folders) != kernels_hash()) == matters
