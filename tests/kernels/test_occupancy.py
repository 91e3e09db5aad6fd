import random
import shutil
import subprocess

import pytest
from cuda.pathfinder import find_nvidia_header_directory
from measuring import mma, point, predictor, row
from tcsweep.kernels.hardware.gpus import GPUS, LIMITS
from tcsweep.kernels.hardware.occupancy import Footprint, max_blocks

ORACLE = r"""
#include <cstdio>
#include <cuda_occupancy.h>

int main() {
  cudaOccDeviceProp card;
  cudaOccFuncAttributes kernel;
  cudaOccDeviceState state;
  int sm, warps, block, smem, reserved, bytes;
  while (scanf("%d%d%d%d%d%d%d", &sm, &warps, &smem, &reserved, &block, &kernel.numRegs, &bytes) > 6) {
    card.computeMajor = sm / 10, card.computeMinor = sm % 10, card.numSms = 1, card.warpSize = 32;
    card.maxThreadsPerBlock = 1024, card.maxThreadsPerMultiprocessor = 32 * warps;
    card.regsPerBlock = card.regsPerMultiprocessor = 65536;
    card.sharedMemPerBlock = 48 * 1024, card.sharedMemPerMultiprocessor = smem;
    card.sharedMemPerBlockOptin = smem - reserved, card.reservedSharedMemPerBlock = reserved;
    kernel.maxThreadsPerBlock = 1024, kernel.numBlockBarriers = 1;
    kernel.shmemLimitConfig = FUNC_SHMEM_LIMIT_OPTIN, kernel.maxDynamicSharedSizeBytes = smem - reserved;
    cudaOccResult result;
    if (cudaOccMaxActiveBlocksPerMultiprocessor(&result, &card, &kernel, &state, 32 * block, bytes))
      return 1;
    printf("%d\n", result.activeBlocksPerMultiprocessor);
  }
}
"""


@pytest.mark.skipif(not shutil.which("g++"), reason="needs g++ to build cuda_occupancy.h")
def test_it_equals_the_toolkits_calculator_on_every_architecture(tmp_path):
    include = find_nvidia_header_directory("cudart")
    subprocess.run(
        ["g++", "-x", "c++", f"-I{include}", "-o", tmp_path / "oracle", "-"],
        input=ORACLE,
        text=True,
        check=True,
    )
    rng, gpus, cases = random.Random(4), {gpu.sm: gpu for gpu in GPUS.values()}, []
    for sm, limits in LIMITS.items():
        for _ in range(3000):
            smem = rng.choice([0, rng.randint(0, 8192), rng.randint(0, limits.smem_per_sm + 512)])
            cases.append(
                (
                    sm,
                    Footprint(
                        rng.randint(1, rng.choice([3, 34])), rng.randint(1, rng.choice([40, 255])), smem
                    ),
                )
            )
    lines = [
        f"{sm} {LIMITS[sm].warps_per_sm} {LIMITS[sm].smem_per_sm} {LIMITS[sm].smem_reserved} "
        f"{block.warps} {block.registers_per_thread} {block.smem_bytes}"
        for sm, block in cases
    ]
    answers = subprocess.check_output([tmp_path / "oracle"], input="\n".join(lines), text=True).split()
    ours = [max_blocks(gpus[sm], block)[0] for sm, block in cases]
    assert [
        case for case, blocks, answer in zip(cases, ours, answers, strict=True) if blocks != int(answer)
    ] == []


@pytest.mark.parametrize(
    ("model", "asked", "status", "words"),
    [
        (
            "h100",
            mma(warps_per_block=32, blocks_per_sm=4),
            "infeasible",
            "blocks_per_sm 2 or warps_per_block 16",
        ),
        ("h100", mma(warps_per_block=40), "infeasible", "warps_per_block 32 would fit"),
        ("h100", mma(ilp=64), "infeasible", "ilp 56 would fit"),
        (
            "h100",
            point(instruction="wgmma", shape="m64n8k16", warps_per_block=6),
            "infeasible",
            "warps_per_block 8",
        ),
        (
            "h100",
            point(instruction="wgmma", shape="m64n256k16", warps_per_block=16),
            "infeasible",
            "registers",
        ),
        ("a100", point(instruction="wgmma", shape="m64n256k16"), "unsupported", "needs sm_90"),
        ("t4", mma(), "unsupported", "needs sm_80 or later"),
    ],
)
def test_a_refusal_says_what_would_work(model, asked, status, words):
    found = row(predictor(model), asked)
    assert found["status"] == status and words in found["reason"]
