"""A mixture-of-experts layer: two grouped products in Triton, with a gated activation between them.

A slot is one token's visit to one expert. `order` lists the slots by expert, and `starts` says where each
expert's begin.
"""

import torch
import triton
import triton.language as tl


@triton.jit(do_not_specialize=["tiles_m", "slots_per_row", "band"])
def grouped_product(
    a, b, d, order, starts, N, K, tiles_m, slots_per_row, band,
    E: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr,
):  # fmt: skip
    # A band of tile rows is walked together, so that its part of the weights stays in the L2.
    place, per_band = tl.program_id(0), band * tl.cdiv(N, BN)
    top = place // per_band * band
    height = tl.minimum(band, tiles_m - top)
    tile_m, tile_n = top + place % per_band % height, place % per_band // height

    # Each expert's slots fill whole tiles. The grid has room for the worst case, so some tiles are idle.
    experts = tl.arange(0, E)
    tiles = tl.cdiv(tl.load(starts + experts + 1) - tl.load(starts + experts), BM)
    is_before = tl.cumsum(tiles, 0) <= tile_m
    expert = tl.sum(is_before.to(tl.int32), 0)
    if expert < E:
        first = tl.load(starts + expert) + (tile_m - tl.sum(tl.where(is_before, tiles, 0), 0)) * BM
        places = first + tl.arange(0, BM)
        is_slot = places < tl.load(starts + expert + 1)
        slots = tl.load(order + places, is_slot, 0)
        columns, depths = tile_n * BN + tl.arange(0, BN), tl.arange(0, BK)
        from_a = a + (slots // slots_per_row)[:, None] * K + depths[None, :]
        from_b = b + expert.to(tl.int64) * N * K + columns[None, :] * K + depths[:, None]
        total = tl.zeros((BM, BN), tl.float32)
        for start in range(0, K, BK):
            total = tl.dot(tl.load(from_a + start), tl.load(from_b + start), total)
        tl.store(d + slots[:, None] * N + columns[None, :], total, is_slot[:, None])


def layer(
    x, up, down, gates, order, starts,
    BLOCK_SIZE_M, BLOCK_SIZE_N, BLOCK_SIZE_K, GROUP_SIZE_M, num_warps, num_stages,
):  # fmt: skip
    (tokens, top), slots = gates.shape, gates.numel()

    def product(a, b, slots_per_row):
        experts, n, k = b.shape
        tiles_m = slots // BLOCK_SIZE_M + min(experts, slots)
        d = a.new_empty(slots, n)
        grouped_product[(tiles_m * triton.cdiv(n, BLOCK_SIZE_N),)](
            a, b, d, order, starts, n, k, tiles_m, slots_per_row, GROUP_SIZE_M,
            experts, BLOCK_SIZE_M, BLOCK_SIZE_N, BLOCK_SIZE_K, num_warps=num_warps, num_stages=num_stages,
        )  # fmt: skip
        return d

    gate, value = product(x, up, top).chunk(2, 1)
    hidden = torch.nn.functional.silu(gate) * value * gates.view(slots, 1)
    return product(hidden, down, 1).view(tokens, top, -1).sum(1)


def setup(seed, M, E, N, K, TOP):
    generator = torch.Generator("cuda").manual_seed(seed)

    def normal(*shape):
        return torch.randn(shape, generator=generator, device="cuda", dtype=torch.bfloat16)

    scores, chosen = normal(M, E).float().topk(TOP)
    by_expert, order = chosen.flatten().sort()
    return {
        "x": normal(M, K),
        "up": normal(E, 2 * N, K) / K**0.5,
        "down": normal(E, K, N) / N**0.5,
        "gates": scores.softmax(1).bfloat16(),
        "chosen": chosen,
        "order": order.int(),
        "starts": torch.searchsorted(by_expert, torch.arange(E + 1, device="cuda")).int(),
    }


def reference(x, up, down, gates, chosen):
    total = torch.zeros_like(x, dtype=torch.float32)
    for expert in chosen.unique().tolist():
        tokens, ranks = (chosen == expert).nonzero(as_tuple=True)
        gate, value = (x[tokens].float() @ up[expert].float().T).chunk(2, 1)
        hidden = torch.nn.functional.silu(gate) * value * gates[tokens, ranks, None]
        total[tokens] += hidden @ down[expert].float().T
    return total
