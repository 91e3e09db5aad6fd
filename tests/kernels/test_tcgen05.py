"""`tcgen05` compiles and passes its audit, wrong kernels do not, and tensor memory limits residency."""

import re
from functools import cache

import pytest
from measuring import mma, own_points, point, predictor, row, spoil
from tcsweep.kernels.hardware.gpus import GPUS, identify
from tcsweep.kernels.instructions import INSTRUCTIONS, find, ptx
from tcsweep.kernels.instructions.tcgen05 import Tcgen05
from tcsweep.kernels.toolchain import compiler
from tcsweep.kernels.toolchain.audit import ExpectedWork, audit
from tcsweep.kernels.toolchain.compiler import Kernel
from tcsweep.kernels.toolchain.sass import Line, RegisterValues
from tcsweep.kernels.workloads import WORKLOADS
from tcsweep.kernels.workloads.microbench.prediction import estimate_native
from tcsweep.sweeps import Sweep
from test_table_audit import build_together

FORMS = [op for op in INSTRUCTIONS if isinstance(op, Tcgen05)]
TARGETS = pytest.mark.parametrize("sm", [100, 103, 110], ids="sm_{}".format)
MICROBENCH = WORKLOADS["microbench"]


def tcgen05(shape="m128n256k16", **axes):
    return point(instruction="tcgen05", shape=shape, **axes)


def asking(op, **axes):
    types = {"input_type": op.input_type, "accumulate_type": op.accumulate_type}
    return point(
        instruction=op.family, shape=str(op.shape), scaling=op.scaling, cluster=op.cluster, **types, **axes
    )


def plan_on(sm, asked):
    return MICROBENCH.plan(asked, identify("a card", sm, 148))


@TARGETS
def test_every_form_compiles_to_what_it_says(sm):
    """N changes only the descriptor. The forms stand in a row, in one kernel for blocks and one for pairs."""
    ops = [op for op in FORMS if op.runs_on(sm) and op.shape.n == {100: 256, 103: 96, 110: 32}[sm]]
    uses = [[(op, source) for op in ops for source in op.sources if op.cluster == size] for size in (1, 2)]
    kernels = []
    for some in uses:
        structs = [
            f"namespace n{i} {{ {ptx.struct([op.issue(source)])} }}" for i, (op, source) in enumerate(some)
        ]
        calls = " ".join(f"n{i}::Op::issue(x, y, y, x, x, x);" for i in range(len(some)))
        entry = f'extern "C" __global__ void k(u32 x, u64 y) {{ if (elect()) {{ {calls} }} }}'
        kernels.append(Kernel("\n".join(['#include "tcgen05.cuh"', *structs, entry]), "k", f"sm_{sm}a"))
    for some, binary in zip(uses, build_together(kernels), strict=True):
        assert set(audit(binary.code, ExpectedWork()).tensors) == {
            op.described(source) for op, source in some
        }


def test_every_descriptor_reads_back():
    units = {"f16": "UTCHMMA", "tf32": "UTCHMMA", "i8": "UTCIMMA", "mxf4": "UTCOMMA", "mxf4nvf4": "UTCOMMA"}
    for op in FORMS:
        opcode = units.get(op.kind, "UTCQMMA") + ".2CTA" * (op.cluster == 2)
        operands = "gdesc[], gdesc[], tmem[], tmem[], idesc[]" + ", tmem[]" * bool(op.scales)
        assert Tcgen05.decode(opcode, op.descriptor, operands) == op.described("shared"), op


@TARGETS
def test_whole_microbenchmarks_pass_their_audit(sm):
    """Each layout of tensor memory, with the kinds and the other axes in turn."""
    by_layout = {}
    for op in FORMS:
        if op.runs_on(sm) and op.shape.n in (8, 16, 96, 128):
            by_layout.setdefault((op.cluster, op.rows, op.is_sparse, bool(op.scales)), []).append(op)
    launches = [{}, {"ilp": 3, "steps_per_commit": 1}, {"warps_per_block": 8, "steps_per_commit": 96}]
    asked = [
        asking(ops[(7 * i + sm) % len(ops)], operands=Tcgen05.sources[i % 2], **launches[i % 3])
        for i, ops in enumerate(by_layout.values())
    ]
    plans = [plan_on(sm, each) for each in (asked if sm == 100 else asked[4::6])]
    for plan, binary in zip(plans, build_together([plan.kernel for plan in plans]), strict=True):
        found = audit(binary.code, plan.expected)
        assert (found.mismatch, found.path, binary.spill_bytes) == (None, "native", 0), plan.chains
        assert binary.tensor_memory_columns == plan.chains.tensor_memory_columns
        # After the commit comes a wait that can give up.
        after = " ".join(line.opcode for line in binary.code).partition("UTCBAR")[2]
        assert re.search(r"TRYWAIT.*BPT\.TRAP.*LDTM", after)


DESCRIPTOR = f"{find('tcgen05', 'm128n256k16', 'f16', 'f32').descriptor:#010x}u"
SPOILED = {
    "half the width": (DESCRIPTOR, "0x08200010u", "is m128n128k16 f16 into f32"),
    "as much work in another shape": (DESCRIPTOR, "0x10200010u", "is m256n128k16 f16 into f32"),
    "another type": (DESCRIPTOR, "0x08400490u", "is m128n256k16 bf16 into f32"),
    "a transposed B": (DESCRIPTOR, "0x08410010u", "and the bits 0x10000"),
    "a type that does not exist": (DESCRIPTOR, "0x08400390u", "no valid one"),
    "a descriptor made at run time": (DESCRIPTOR, "d", "no constant"),
    "a dropped instruction": (
        "int i = 0; i < Op::UNROLL * Op::ILP",
        "int i = 1; i < Op::UNROLL * Op::ILP",
        "expected 32 UTCHMMA in the timed loop, found 31",
    ),
}


@cache
def spoiled_audits():
    plans = []
    for old, new, _ in SPOILED.values():
        with pytest.MonkeyPatch.context() as patch:
            spoil(patch, "microbench", (old, new))
            plans.append(plan_on(100, tcgen05()))
    source = "\n".join(
        f"namespace n{i} {{ {plan.kernel.source.replace(' microbench(', f' k{i}(')} }}"
        for i, plan in enumerate(plans)
    )
    functions = compiler.disassemble(Kernel(source, "", "sm_100a").compile().cubin, "sm_100a")
    return {name: audit(functions[f"k{i}"], plans[i].expected) for i, name in enumerate(SPOILED)}


@pytest.mark.parametrize("name", SPOILED)
def test_the_audit_objects_to(name):
    assert SPOILED[name][2] in spoiled_audits()[name].mismatch


def test_a_wrong_descriptor_makes_a_rejected_row(monkeypatch):
    spoil(monkeypatch, "microbench", SPOILED["another type"][:2])
    found = row(predictor("b200"), tcgen05())
    assert (found["status"], found["audited"]) == ("rejected", False)
    assert "model_fma_per_clk_per_sm" not in found


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("UMOV UR5, 0x10; UMOV UR7, UR5; UMOV UR5, 0x20", 0x10),
        ("UMOV UR7, 0x10; @UP0 UMOV UR7, 0x20", None),
        ("UMOV UR7, 0x10; @P0 BRA 0x30; UMOV UR7, 0x20", None),
        ("UMOV UR7, 0x10; @P0 BRA 0x40; UMOV UR7, 0x20; EXIT -", 0x10),
        ("UMOV UR7, 0x10; LDCU.64 UR6, c[0x0][0x380]", None),
        ("UMOV UR7, 0x10; USE -; UIADD3 UR7, UPT, UPT, UR7, 0x1, URZ; @P0 BRA 0x10", None),
        ("IMAD.MOV.U32 R3, RZ, RZ, -0x1; R2UR UR7, R3", 0xFFFFFFFF),
    ],
)
def test_a_descriptor_is_known_only_if_every_path_brings_it(text, value):
    parts = (re.fullmatch(r"(@\S+)? ?(\S+) (.*)", part).groups("") for part in f"{text}; USE -".split("; "))
    code = [Line(16 * i, *part) for i, part in enumerate(parts)]
    assert RegisterValues(code).before(next(line for line in code if line.opcode == "USE"), "UR7") == value


def test_tensor_memory_limits_the_blocks():
    two = row(predictor("b200"), tcgen05(blocks_per_sm=2))
    assert (two["status"], two["max_blocks_per_sm"], two["occupancy_limiter"]) == (
        "predicted",
        2,
        "tensor_memory",
    )
    assert two["model_fma_per_clk_per_sm"] == 4096
    three = row(predictor("b200"), tcgen05(blocks_per_sm=3))
    assert three["status"] == "infeasible"
    assert "256 columns of tensor memory of an SM's 512; blocks_per_sm 2 would fit" in three["reason"]


@pytest.mark.parametrize(
    ("model", "asked", "status", "words"),
    [
        ("b200", tcgen05(ilp=3), "infeasible", "warps_per_block 4 with ilp 2 would fit"),
        (
            "b200",
            tcgen05(operands="tensor_memory", warps_per_block=8),
            "infeasible",
            "warps_per_block 4 with ilp 1",
        ),
        ("b200", tcgen05(warps_per_block=1), "infeasible", "warps_per_block 4 would fit"),
        ("b200", tcgen05(cluster=2, grid_blocks=7), "infeasible", "grid_blocks 8 would fit"),
        ("b200", tcgen05(steps_per_commit=8, iterations=20), "infeasible", "iterations 24 would fit"),
        (
            "b200",
            tcgen05("m256n256k96", input_type="e2m1", scaling="mx", cluster=2),
            "unsupported",
            "needs sm_103;",
        ),
        ("b300", tcgen05("m128n256k32", input_type="s8"), "unsupported", "needs sm_100 or sm_110;"),
        ("h100", tcgen05(), "unsupported", "needs sm_100 or sm_103 or sm_110;"),
        ("rtx5090", tcgen05(), "unsupported", "this GPU is sm_120"),
        (
            "b200",
            point(instruction="mma", shape="m16n8k32", input_type="e2m1"),
            "unsupported",
            "sm_120 or sm_121",
        ),
    ],
)
def test_a_refusal_says_what_would_work(model, asked, status, words):
    found = row(predictor(model), asked)
    assert found["status"] == status and words in found["reason"]


@pytest.mark.parametrize(
    ("axes", "words"),
    [
        ({"shape": "m256n256k16"}, "needs cluster: 2"),
        ({"shape": "m128n256k64", "input_type": "fp4"}, "needs scaling: mx, or scaling: nv"),
        ({"shape": "m128n256k16", "scaling": "mx"}, "needs scaling: none"),
        ({"shape": "m128n256k16", "operands": "registers"}, "cannot take operands from registers"),
        ({"instruction": "wgmma", "shape": "m64n8k16", "steps_per_commit": 1}, "applies only to tcgen05"),
    ],
)
def test_a_spec_is_told_what_its_form_needs(axes, words):
    with pytest.raises(ValueError, match=words):
        Sweep(axes={"instruction": "tcgen05"} | axes)


def test_a_pair_counts_its_work_once():
    one, pair = (
        plan_on(100, tcgen05(f"m{128 * size}n256k16", cluster=size, iterations=64)) for size in (1, 2)
    )
    assert one.flops == pair.flops == 2 * 128 * 256 * 16 * 64 * 148
    assert (one.fma_per_step, one.out_bytes_per_block) == (pair.fma_per_step, pair.out_bytes_per_block)


def test_rows_say_what_has_never_met_its_hardware():
    rows = [row(predictor(model), tcgen05()) for model in ("b200", "a100", "h100")]
    assert [each["flags"] for each in rows] == [["untried"], ["untried"], []]
    assert predictor("b200").card.columns()["flags"] == ["untried"]  # for the row of a fault


@pytest.mark.parametrize(
    ("model", "asked", "rate", "bound"),
    [
        ("b200", tcgen05(), 4096, "issue"),
        ("b200", tcgen05(warps_per_block=8, steps_per_commit=2), 4096, "issue"),
        ("b200", tcgen05(steps_per_commit=1), 128 * 256 * 16 / 264, "latency"),
        ("b200", tcgen05("m128n96k32", input_type="s8"), 128 * 96 * 32 / 56, "shared_memory"),
        ("b300", tcgen05("m256n256k96", input_type="e2m1", scaling="mx", cluster=2), 24576, "issue"),
        ("rtx5090", mma(shape="m16n8k32", input_type="e4m3", scaling="mx", ilp=4), 1024, "issue"),
        ("rtx5090", mma(shape="m16n8k32", input_type="e2m1", scaling="mx", ilp=4), 512, "issue"),
    ],
)
def test_the_model(model, asked, rate, bound):
    plan = MICROBENCH.plan(asked, GPUS[model])
    found = estimate_native(plan.chains, GPUS[model], plan.chains.op.shape, plan.warps)
    assert (found.fma_per_clk_per_sm, found.bound) == (pytest.approx(rate), bound)


OWN = """#include "tcgen05.cuh"
extern "C" __global__ void k(float* out, unsigned descriptor) {
  __shared__ unsigned slot;
  allocate_columns<1>(shared_address(&slot), 128);
  if (elect())
    for (int i = 0; i < gridDim.x; i++)
      asm volatile("{ .reg .pred p; setp.eq.b32 p, 0, 0;"
                   "tcgen05.mma.cta_group::1.kind::f8f6f4 [%0], %1, %1, %2, p; }"
                   :: "r"(slot), "l"(u64(i)), "r"(DESCRIPTOR));
  free_columns<1>(slot, 128);
}"""


@pytest.mark.parametrize(
    ("descriptor", "path", "fastest"),
    [("0x08201690", "native", ("e2m1", 1)), ("descriptor", None, ("e4m3", 2))],
)
def test_an_own_kernel_gets_its_opcode_occupancy_and_bound(descriptor, path, fastest):
    arguments = [
        {"name": "out", "type": "f32", "size": 1, "output": True},
        {"name": "descriptor", "type": "u32", "value": 0},
    ]
    [asked] = own_points(OWN.replace("DESCRIPTOR", descriptor), arguments, grid=148, block=32)
    found = {}
    analysis = predictor("b200")._builder.analyse(asked, found)
    assert (found["tensor_opcode"], found["path"], found["max_blocks_per_sm"]) == ("UTCQMMA", path, 4)
    assert analysis.audit.fastest == fastest
