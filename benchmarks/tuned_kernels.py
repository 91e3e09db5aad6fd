"""Three autotuned Triton kernels for tuning.py, each with its inputs and its reference.

Run as a program with a kernel's name, it lets `triton.autotune` tune that kernel, and prints the winner.
"""

import json
import sys
from itertools import product

import torch
import triton
import triton.language as tl


def configs(**values):
    combinations = (dict(zip(values, one, strict=True)) for one in product(*values.values()))
    return [
        triton.Config(num_warps=one.pop("num_warps"), num_stages=one.pop("num_stages"), kwargs=one)
        for one in combinations
    ]


def normal(seed, *shapes):
    generator = torch.Generator("cuda").manual_seed(seed)
    return [torch.randn(shape, generator=generator, device="cuda", dtype=torch.float16) for shape in shapes]


@triton.autotune(
    configs(BM=[64, 128], BN=[64, 128, 256], BK=[32, 64], num_warps=[4, 8], num_stages=[3, 4]), key=["K"]
)
@triton.jit
def matmul_kernel(a, b, d, N, K: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    rows, columns = tl.program_id(0) * BM + tl.arange(0, BM), tl.program_id(1) * BN + tl.arange(0, BN)
    from_a = a + rows[:, None] * K + tl.arange(0, BK)[None, :]
    from_b = b + columns[None, :] * K + tl.arange(0, BK)[:, None]
    total = tl.zeros((BM, BN), tl.float32)
    for start in range(0, K, BK):
        total = tl.dot(tl.load(from_a + start), tl.load(from_b + start), total)
    tl.store(d + rows[:, None] * N + columns[None, :], total)


def matmul(a, b):
    (m, k), n = a.shape, len(b)
    d = a.new_empty(m, n)
    matmul_kernel[lambda tile: (m // tile["BM"], n // tile["BN"])](a, b, d, n, k)
    return d


def matmul_setup(seed, SIZE):
    return dict(zip("ab", normal(seed, (SIZE, SIZE), (SIZE, SIZE)), strict=True))


def matmul_reference(a, b):
    return a.float() @ b.float().T


@triton.autotune(
    configs(BM=[64, 128], BN=[32, 64, 128], num_warps=[4, 8], num_stages=[1, 2, 3, 4]), key=["S"]
)
@triton.jit
def attention_kernel(
    q, k, v, out, scale, S: tl.constexpr, D: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr
):
    head = tl.program_id(1) * S * D + tl.arange(0, D)[None, :]
    rows = head + (tl.program_id(0) * BM + tl.arange(0, BM))[:, None] * D
    queries, total = tl.load(q + rows), tl.zeros((BM, D), tl.float32)
    largest, weight = tl.full((BM,), -float("inf"), tl.float32), tl.zeros((BM,), tl.float32)
    for start in range(0, S, BN):
        keys = head + (start + tl.arange(0, BN))[:, None] * D
        scores = tl.dot(queries, tl.trans(tl.load(k + keys))) * scale
        larger = tl.maximum(largest, tl.max(scores, 1))
        shares, kept = tl.exp(scores - larger[:, None]), tl.exp(largest - larger)
        total = tl.dot(shares.to(tl.float16), tl.load(v + keys), total * kept[:, None])
        largest, weight = larger, weight * kept + tl.sum(shares, 1)
    tl.store(out + rows, total / weight[:, None])


def attention(q, k, v):
    (heads, length, width), out = q.shape, torch.empty_like(q)
    attention_kernel[lambda tile: (length // tile["BM"], heads)](q, k, v, out, width**-0.5, length, width)
    return out


def attention_setup(seed, SIZE):
    return dict(zip("qkv", normal(seed, *[(16, SIZE, 64)] * 3), strict=True))


def attention_reference(q, k, v):
    return (q.float() @ k.float().mT / q.shape[-1] ** 0.5).softmax(-1) @ v.float()


@triton.autotune(
    configs(ROWS=[1, 2, 4], BN=[256, 512, 1024, 2048], num_warps=[2, 4, 8, 16], num_stages=[1]), key=["N"]
)
@triton.jit
def norm_kernel(x, gain, out, N: tl.constexpr, ROWS: tl.constexpr, BN: tl.constexpr):
    columns = tl.arange(0, BN)[None, :]
    places = (tl.program_id(0) * ROWS + tl.arange(0, ROWS))[:, None] * N + columns
    squares = tl.zeros((ROWS, BN), tl.float32)
    for start in range(0, N, BN):
        values = tl.load(x + places + start).to(tl.float32)
        squares += values * values
    scale = tl.rsqrt(tl.sum(squares, 1) / N)[:, None]
    for start in range(0, N, BN):
        tl.store(out + places + start, tl.load(x + places + start) * scale * tl.load(gain + columns + start))


def norm(x, gain):
    out = torch.empty_like(x)
    norm_kernel[lambda tile: (len(x) // tile["ROWS"],)](x, gain, out, x.shape[1])
    return out


def norm_setup(seed, SIZE):
    return dict(zip(("x", "gain"), normal(seed, (SIZE, SIZE), (SIZE,)), strict=True))


def norm_reference(x, gain):
    return x.float() * x.float().square().mean(1, keepdim=True).rsqrt() * gain


if __name__ == "__main__":
    name, size, count = sys.argv[1], *map(int, sys.argv[2:])
    tuner = globals()[f"{name}_kernel"]
    del tuner.configs[count:]
    globals()[name](**globals()[f"{name}_setup"](0, size))
    torch.cuda.synchronize()
    print(json.dumps(tuner.best_config.all_kwargs()))
