"""The `tcgen05` kernel's own addressing, run on the host: all that it is given lands where its MMAs look."""

import ctypes
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from measuring import point
from tcsweep.kernels.hardware import DTYPES, GPUS
from tcsweep.kernels.instructions import tcgen05
from tcsweep.kernels.instructions.tcgen05 import A_OFFSET_BYTES
from tcsweep.kernels.plan import CHECKED_TRIPS
from tcsweep.kernels.toolchain.compiler import HEADERS
from tcsweep.kernels.workloads import WORKLOADS
from tcsweep.kernels.workloads.microbench import inputs

pytestmark = pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")

NV = {"input_type": "e2m1", "scaling": "nv"}
FROM_TENSOR_MEMORY = {"operands": "tensor_memory"}
CASES = [
    {"shape": "m128n256k16", "ilp": 2},
    {"shape": "m64n24k16", "accumulate_type": "f16", "ilp": 3, "warps_per_block": 8} | FROM_TENSOR_MEMORY,
    {"shape": "m128n48k64", "cluster": 2, "ilp": 2, "warps_per_block": 12} | NV | FROM_TENSOR_MEMORY,
    {"instruction": "tcgen05.sp", "shape": "m128n32k32", "cluster": 2, "ilp": 2, "steps_per_commit": 1},
    {"instruction": "tcgen05.sp", "shape": "m256n256k128", "cluster": 2} | NV | FROM_TENSOR_MEMORY,
    {"shape": "m256n64k96", "cluster": 2, "input_type": "e2m1", "scaling": "mx"} | FROM_TENSOR_MEMORY,
]
PLANS = [
    WORKLOADS["microbench"].plan(point(**{"instruction": "tcgen05", "grid_blocks": 4} | axes), GPUS["b300"])
    for axes in CASES
]


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    parts = [Path(__file__).with_name("host_block.hpp").read_text()]
    ours = [HEADERS["tensor_memory.cuh"].read_text()]
    for i, plan in enumerate(PLANS):
        source = re.sub(
            r"asm volatile.*\);", "note({d, a, b, metadata, a_scales, b_scales});", plan.kernel.source
        )
        ours.append(f"namespace n{i} {{\n{source.replace(' microbench(', f' k{i}(')} }}")
    parts += [re.sub(r"#include .*|#pragma .*", "", text) for text in ours]
    library = tmp_path_factory.mktemp("host") / "kernels.so"
    command = ["g++", "-std=c++17", "-shared", "-fPIC", "-x", "c++", "-o", library, "-"]
    subprocess.run(command, input="\n".join(parts), text=True, check=True)
    return ctypes.CDLL(str(library))


@pytest.mark.parametrize("number", range(len(PLANS)), ids=[axes["shape"] for axes in CASES])
def test_operands_are_placed_and_accumulators_read_back(host, number):
    plan, chains, op = PLANS[number], PLANS[number].chains, PLANS[number].chains.op
    data, out = inputs.checked(chains), np.zeros(plan.blocks * plan.out_bytes_per_block, np.uint8)
    pointers = [array.ctypes.data for array in (data.operands, data.initial, data.metadata, out)]
    arguments = (ctypes.c_uint64 * 5)(*pointers, CHECKED_TRIPS)
    memory = np.ctypeslib.as_array((ctypes.c_uint32 * 128 * 1024).in_dll(host, "tensor_memory"))
    issued = np.ctypeslib.as_array((ctypes.c_uint64 * 6 * 1024).in_dll(host, "issued"))
    element = f"u{DTYPES[op.accumulate_type].bits // 8}"
    initial = data.initial.view(element).reshape(chains.ilp, op.cluster, op.d_columns, -1)

    for block in range(plan.blocks):
        host.run_block(getattr(host, f"k{number}"), arguments, block, plan.block[0])
        issues, strays, commits = (
            ctypes.c_uint64.in_dll(host, name).value for name in ("issues", "strays", "commits")
        )
        rank = block % op.cluster
        assert strays == 0
        if rank:
            assert issues == commits == 0
        else:
            assert issues == CHECKED_TRIPS * chains.unroll * chains.ilp * chains.issuers
            assert commits == chains.issuers * (CHECKED_TRIPS if chains.steps_per_commit else 1)
            accumulators = sorted(set(issued[:issues, 0].tolist()))
            _, a, b, metadata, a_scales, b_scales = issued[0].tolist()
        assert len(accumulators) == chains.issuers * chains.ilp
        for i, d in enumerate(accumulators):
            assert (memory[d : d + op.d_columns, op.lanes] == initial[i % chains.ilp, rank]).all()

        given = np.split(data.operands, op.cluster)[rank]
        tile_bytes = 128 * max(op.rows, op.shape.n // op.cluster)
        assert (
            ctypes.string_at(ctypes.c_void_p.in_dll(host, "tile"), tile_bytes) == given[:tile_bytes].tobytes()
        )
        assert b == tcgen05.TILE + 1024 // 16
        if chains.operands == "shared":
            assert a == b + A_OFFSET_BYTES // 16
        else:
            assert memory[a : a + op.a_row_bytes // 4].tobytes() == given[tile_bytes:].tobytes()
        if op.is_sparse:
            assert (memory[metadata : metadata + 2] == data.metadata[:128]).all() and metadata % 4 == 0
        if op.scales:
            words = data.metadata[128:].reshape(op.cluster, 12, 128)[rank]
            assert (np.concatenate([memory[a_scales:][:4], memory[b_scales:][:8]]) == words).all()
    assert (out.reshape(-1, data.initial.size) == data.initial).all()
