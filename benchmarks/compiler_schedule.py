"""The cycles that ptxas schedules for each native `mma`: a source of constants in model.yaml.

    python benchmarks/compiler_schedule.py a100

It needs no GPU. From Volta on, bits 105 to 108 of an instruction say how long its warp waits after it.
Their sum over a loop of one chain is the latency, and over a loop of eight the issue interval. A card that
runs a type at a reduced rate waits longer than this, and f64 waits on a scoreboard instead.
"""

import re
import subprocess
import sys
import tempfile

from tcsweep.kernels.hardware import Gpu, gpus
from tcsweep.kernels.instructions import INSTRUCTIONS
from tcsweep.kernels.instructions.base import Instruction
from tcsweep.kernels.toolchain import compiler
from tcsweep.kernels.workloads import WORKLOADS

ENCODED = re.compile(r"/\*[0-9a-f]{4}\*/\s+(.*?);.*?\n\s+/\* (0x[0-9a-f]{16}) \*/")


def cycles(op: Instruction, gpu: Gpu, ilp: int) -> float:
    workload = WORKLOADS["microbench"]
    types = {"input_type": op.input_type, "accumulate_type": op.accumulate_type, "scaling": op.scaling}
    plan = workload.plan(
        workload.point({"instruction": op.family, "shape": str(op.shape), "ilp": ilp} | types), gpu
    )
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(plan.kernel.compile().cubin)
        file.flush()
        listing = subprocess.check_output(
            [compiler._nvdisasm(gpu.target), "-c", "-hex", file.name], text=True
        )
    code = [("MMA." in text, int(high, 16) >> 41 & 15) for text, high in ENCODED.findall(listing)]
    tensor = [index for index, (is_tensor, _) in enumerate(code) if is_tensor]
    # The loop's last wait is spread over its branch, so the last instruction of the trip is left out.
    instructions = plan.unroll * ilp
    last = tensor[-(len(tensor) // instructions)]
    return sum(wait for _, wait in code[tensor[0] : last]) / (instructions - 1)


def main() -> None:
    gpu = gpus.by_key(sys.argv[1])
    for op in INSTRUCTIONS:
        is_fixed = op.family in ("mma", "mma.sp") and op.input_type != "f64"
        if is_fixed and op.runs_on(gpu.sm) and not op.is_lowered_on(gpu.sm):
            print(f"{op!s:48} latency {cycles(op, gpu, 1):4.1f}  issue {cycles(op, gpu, 8):4.1f}")


if __name__ == "__main__":
    main()
