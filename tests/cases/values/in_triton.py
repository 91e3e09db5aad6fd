"""Right Triton kernels, and the library's fp8 product, over x[ROWS][WIDTH]."""

import torch
import triton
import triton.language as tl


@triton.jit
def _softmax(x, out, WIDTH: tl.constexpr):
    at = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
    tl.store(out + at, tl.softmax(8 * tl.load(x + at).to(tl.float32)))


@triton.jit
def _gram(x, out, WIDTH: tl.constexpr):
    rows = tl.program_id(0) * 64 + tl.arange(0, 64)
    columns = tl.program_id(1) * 64 + tl.arange(0, 64)
    total, depths = tl.zeros((64, 64), tl.float32), tl.arange(0, 64)
    for at in range(0, WIDTH, 64):
        left = tl.load(x + rows[:, None] * WIDTH + at + depths)
        right = tl.load(x + columns * WIDTH + at + depths[:, None])
        total = tl.dot(left, right, total, input_precision="ieee")
    tl.store(out + rows[:, None] * WIDTH + columns, total / 16)


def softmax(x, out):
    _softmax[(len(x),)](x, out, x.shape[1])


def gram(x, out):
    _gram[len(x) // 64, len(x) // 64](x, out, x.shape[1])


def library_gram(x, out):
    scale = torch.full((), 0.25, device=x.device)
    return torch._scaled_mm(x, x.T, scale, scale, out_dtype=torch.bfloat16).to(out.dtype)
