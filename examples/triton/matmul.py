"""D = A times the transpose of B, by a Triton kernel and by torch."""

import torch
import triton
import triton.language as tl

BAND = 8  # tile rows that are walked together, so that their part of B stays in the L2


@triton.jit
def product(a, b, d, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, BAND: tl.constexpr):
    band, place = tl.program_id(1), tl.program_id(0)
    rows = (band * BAND + place % BAND) * BM + tl.arange(0, BM)
    columns = place // BAND * BN + tl.arange(0, BN)
    if (band * BAND + place % BAND) * BM < M:
        depths = tl.arange(0, BK)
        # Rows past the edge wrap around. They are read, and never stored.
        from_a = a + (rows % M)[:, None] * K + depths[None, :]
        from_b = b + (columns % N)[None, :] * K + depths[:, None]
        total = tl.zeros((BM, BN), tl.float32)
        for start in range(0, K, BK):
            total = tl.dot(tl.load(from_a + start), tl.load(from_b + start), total)
        is_inside = (rows < M)[:, None] & (columns < N)[None, :]
        tl.store(d + rows[:, None] * N + columns[None, :], total, is_inside)


def grid(M, N, BM, BN):
    return BAND * triton.cdiv(N, BN), triton.cdiv(M, BAND * BM)


def by_triton(a, b, d, M, N, K, BM, BN, BK, warps_per_block, STAGES):
    product[grid(M, N, BM, BN)](
        a, b, d, M, N, K, BM, BN, BK, BAND, num_warps=warps_per_block, num_stages=STAGES
    )


def by_torch(a, b):
    return torch.matmul(a, b.T)


def reference(a, b):
    return a.double() @ b.double().T
