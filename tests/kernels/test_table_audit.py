"""Every row of the instruction table compiles and passes its audit on every target that has it."""

import os
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from measuring import point
from tcsweep.kernels.errors import Unsupported
from tcsweep.kernels.hardware.gpus import GPUS, LIMITS
from tcsweep.kernels.instructions import INSTRUCTIONS
from tcsweep.kernels.toolchain import compiler
from tcsweep.kernels.toolchain.audit import audit
from tcsweep.kernels.toolchain.compiler import Kernel
from tcsweep.kernels.workloads import WORKLOADS

TARGETS = {gpu.sm: gpu for gpu in GPUS.values()}
# These compile as sm_80, sm_100 or sm_120 does. They add minutes, so they need TCSWEEP_TEST_ALL_TARGETS=1.
SIBLINGS = () if os.environ.get("TCSWEEP_TEST_ALL_TARGETS") else (87, 103, 110, 121)
BY_TARGET = pytest.mark.parametrize("sm", [sm for sm in LIMITS if sm not in SIBLINGS], ids="sm_{}".format)


def gpu_of(sm):
    try:
        compiler.build(Kernel('extern "C" __global__ void empty() {}', "empty", TARGETS[sm].target))
    except Unsupported as lack:
        pytest.skip(str(lack))
    return TARGETS[sm]


def build_together(kernels):
    """As one file, since nvdisasm spends half a second on starting."""
    includes, bodies = zip(*(kernel.source.split("\n", 1) for kernel in kernels), strict=True)
    renamed = [
        body.replace(f" {kernel.entry}(", f" entry{i}(")
        for i, (kernel, body) in enumerate(zip(kernels, bodies, strict=True))
    ]
    source = "\n".join([*set(includes), *(f"namespace n{i} {{ {body} }}" for i, body in enumerate(renamed))])
    cubin, log, *_ = Kernel(source, "", kernels[0].target).compile()
    assert not re.findall(r"warning #.*|C75\d\d.*", log)  # such as a serialised wgmma
    functions = compiler.disassemble(cubin, kernels[0].target)
    return [compiler.extract(f"entry{i}", cubin, functions) for i in range(len(kernels))]


def audits(gpu, points):
    plans = {}
    for each in points:
        workload = WORKLOADS[each.workload]
        if not workload.why_not(workload.settings(each.axes)):
            try:
                plans[str(each.axes)] = workload.plan(each, gpu)
            except Unsupported:
                continue
    kernels = [plan.kernel for plan in plans.values()]
    with ThreadPoolExecutor(2) as pool:
        halves = pool.map(build_together, [kernels[: len(kernels) // 2], kernels[len(kernels) // 2 :]])
    binaries = [binary for half in halves for binary in half]
    found = {
        name: audit(binary.code, plan.expected)
        for (name, plan), binary in zip(plans.items(), binaries, strict=True)
    }
    assert {name: each.mismatch for name, each in found.items() if each.mismatch} == {}
    return list(found.values())


@BY_TARGET
def test_every_instruction(sm):
    gpu = gpu_of(sm)
    ops = [op for op in INSTRUCTIONS if op.runs_on(sm) and "registers" in op.sources]  # see test_tcgen05.py
    ops = [op for op in ops if not op.is_async or op.shape.n in (8, 96, 256)]

    def points(operands, **axes):
        for op in ops:
            if (
                operands != "registers" and op.first_sm == 120 and op.element_bits == 8
            ):  # they load as fp8 does
                continue
            types = {
                "input_type": op.input_type,
                "accumulate_type": op.accumulate_type,
                "scaling": op.scaling,
            }
            ilp = 1 if op.shape.n == 256 else 2
            yield point(
                instruction=op.family, shape=str(op.shape), operands=operands, ilp=ilp, **types, **axes
            )

    for op, found in zip(ops, audits(gpu, points("registers")), strict=True):
        lowered = "cuda_cores" if op.is_quad_pair else "emulated"
        assert found.path == (lowered if op.is_lowered_on(sm) else "native"), op
    # Two steps a trip are enough to tempt the compiler, and quicker to build.
    assert len(audits(gpu, [*points("shared", iterations=2), *points("global", iterations=2)])) > len(ops)


@BY_TARGET
def test_every_shared_load_and_gemm(sm):
    gpu = gpu_of(sm)
    loads = [
        point("ldmatrix", instruction=name, matrices=matrices, transpose=transpose, ilp=2)
        for name in ("ldmatrix", "ld.shared")
        for matrices in ("x1", "x2", "x4")
        for transpose in (False, True)
    ]
    types = [{"input_type": name} for name in ("f16", "bf16", "tf32", "s8", "e4m3")]
    types += [{"accumulate_type": "f16"}, {"input_type": "e4m3", "fast_accumulate": False}]
    gemms = [
        point(
            "gemm", instruction=name, shape="m4096n4096k4096" if name == "wgmma" else "m512n512k512", **each
        )
        for name in ("wmma", "mma", "wgmma")
        for each in types
    ]
    assert len(audits(gpu, loads + gemms)) >= 5


@pytest.mark.parametrize("sm", SIBLINGS, ids="sm_{}".format)
def test_one_form_of_each_warp_family_on_the_siblings(sm):
    forms = {"wmma": "m16n16k16", "mma": "m16n8k16", "mma.sp": "m16n8k32"}
    points = [point(instruction=name, shape=shape, iterations=2) for name, shape in forms.items()]
    assert [found.path for found in audits(gpu_of(sm), points)] == ["native"] * len(forms)
