"""The audit can fail: kernels that the compiler has thinned out are rejected, with no GPU."""

from dataclasses import replace

import pytest
from measuring import mma, point, predictor, row
from tcsweep.kernels.instructions import decode
from tcsweep.kernels.toolchain import sass
from tcsweep.kernels.toolchain.audit import ExpectedWork, audit
from tcsweep.kernels.toolchain.compiler import HEADERS
from tcsweep.kernels.workloads.microbench import chains
from tcsweep.results.store.schema import MEASURED


@pytest.fixture
def spoil(monkeypatch):
    """Replaces text in the microbenchmark's CUDA source."""
    generate, header = chains.kernel, HEADERS["microbench.cuh"].read_text().replace("#pragma once", "")

    def spoil(old, new):
        def spoiled(*arguments):
            kernel = generate(*arguments)
            source = kernel.source.replace('#include "microbench.cuh"', header)
            assert old in source
            return replace(kernel, source=source.replace(old, new))

        monkeypatch.setattr(chains, "kernel", spoiled)

    return spoil


def test_a_deleted_chain_is_rejected(spoil):
    spoil("Operands<Op>::store_accumulator(d[chain]", "if (chain) Operands<Op>::store_accumulator(d[chain]")
    found = row(predictor("h100"), mma(ilp=4))
    assert (found["status"], found["audited"]) == ("rejected", False)
    assert found["reason"] == "audit: expected 64 HMMA.16816.F32 in the timed loop, found 48"
    assert "model_fma_per_clk_per_sm" not in found


def test_a_folded_emulation_is_rejected(spoil):
    spoil("LOWERED = 1", "LOWERED = 0")
    found = row(predictor("h100"), mma(shape="m16n8k32", input_type="e4m3", ilp=4))
    assert found["status"] == "rejected" and found["reason"].startswith("audit:")


def test_hoisted_loads_are_rejected(spoil):
    spoil("address += args.zero", "address")
    found = row(predictor("h100"), point(instruction="wmma", shape="m16n16k16", operands="shared"))
    assert found["status"] == "rejected" and "bytes from shared memory" in found["reason"]


def test_a_loop_outside_the_clock_readings_is_rejected(spoil):
    spoil("start_together(args);", "")
    found = row(predictor("h100"), mma())
    assert found["status"] == "rejected" and "no timed loop" in found["reason"]


@pytest.mark.parametrize(
    ("model", "shape", "input_type", "path"),
    [
        ("t4", "m8n8k4", "f16", "native"),
        ("a100", "m8n8k4", "f16", "cuda_cores"),
        ("rtx4090", "m16n8k32", "e4m3", "native"),
        ("h100", "m16n8k32", "e4m3", "emulated"),
        ("a100", "m16n8k64", "s4", "native"),
        ("h100", "m16n8k64", "s4", "emulated"),
    ],
)
def test_the_path_is_read_from_the_machine_code(model, shape, input_type, path):
    found = row(predictor(model), mma(shape=shape, input_type=input_type))
    assert (found["status"], found["audited"], found["path"]) == ("predicted", True, path)
    assert not set(found) & set(MEASURED)


@pytest.mark.parametrize(
    ("opcode", "fma"),
    [
        ("HMMA.1688.F32", 1024),
        ("HMMA.884.F32.F32.STEP3", 256),
        ("HMMA.884.F16.F16.STEP0", 512),
        ("IMMA.SP.16864.S8.S8", 8192),
        ("BMMA.88128.XOR.POPC", 8192),
        ("DMMA.16x8x16", 2048),
        ("QGMMA.64x256x32.F32.E4M3.E4M3", 524288),
        ("HFMA2.MMA", 0),
    ],
)
def test_the_work_of_an_opcode(opcode, fma):
    assert (decode(opcode).fma if decode(opcode) else 0) == fma


@pytest.mark.parametrize(
    ("opcode", "input_type"), [("UTCHMMA.2CTA", None), ("HMMA.NEW", "f16"), ("QMMA.16832.F32.NEW", None)]
)
def test_what_an_opcode_does_not_say_is_unknown(opcode, input_type):
    code = [sass.Line(0, "", opcode, ""), sass.Line(16, "@P0", "BRA", "0x0")]
    found = audit(code, ExpectedWork(fma=1))
    assert (found.tensor_counts, found.tensor_type) == ({opcode: 1}, input_type)
    assert decode(opcode) and found.mismatch
    assert (found.path is None) == (input_type is None)
