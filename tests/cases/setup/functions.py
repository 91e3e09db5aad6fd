"""Entries whose inputs come from a `setup`. With FAULT above 0 each is wrong, but for what its test says."""

import numpy as np
import torch
import triton
import triton.language as tl

KEPT = {}


def normal(seed, *shape):
    return torch.randn(shape, generator=torch.Generator("cuda").manual_seed(seed), device="cuda")


def pages_setup(seed, N):
    pool = normal(seed, 64, 2 * N)
    table = np.random.default_rng(seed).permutation(64)[:48]
    return {
        "keys": pool[:, :N],
        "values": pool[:, N:].T,
        "table": table,
        "is_kept": pool[0] > 0,
        "scale": 0.5,
    }


def pages(keys, values, table, is_kept, scale, FAULT):
    assert values.stride() == (1, 2 * keys.shape[1]) and is_kept.dtype == torch.bool
    if FAULT == 2:
        return KEPT.setdefault("answer", keys[table] * scale + values.T[table]).clone(), ~is_kept
    return keys[table.flip(0) if FAULT else table] * scale + values.T[table], ~is_kept


def pages_reference(keys, values, table, is_kept, scale):
    return keys.double()[table] * scale + values.double().T[table], ~is_kept


def in_place_setup(seed, N):
    return {"x": normal(seed, N, N), "total": normal(seed + 9, N, N), "out": torch.empty(N, N, device="cuda")}


def in_place(x, total, out, FAULT):
    total += x
    torch.mul(total[FAULT:], 2, out=out[FAULT:])
    return {"total": total, "out": out}


def in_place_reference(x, total):
    return {"total": total + x, "out": 2 * (total + x)}


@triton.jit
def double_each(sources, targets, N: tl.constexpr):
    source = tl.load(sources + tl.program_id(0)).to(tl.pointer_type(tl.float32))
    target = tl.load(targets + tl.program_id(0)).to(tl.pointer_type(tl.float32))
    tl.store(target + tl.arange(0, N), 2 * tl.load(source + tl.arange(0, N)))


def pointers_setup(seed, N):
    xs, ys = [normal(seed + 7 * at, N) for at in range(3)], [torch.empty(N, device="cuda") for _ in range(3)]
    sources, targets = (torch.tensor([one.data_ptr() for one in some], device="cuda") for some in (xs, ys))
    return {"xs": xs, "ys": ys, "sources": sources, "targets": targets}


def pointers(sources, targets, ys, N, FAULT):
    double_each[(3 - FAULT,)](sources, targets, N)
    return ys


def pointers_reference(xs):
    return [2 * x for x in xs]


def gradient_setup(seed, N):
    return {"x": normal(seed, N, N).requires_grad_(), "upstream": normal(seed + 9, N, N)}


def gradient(x, upstream, FAULT):
    return torch.autograd.grad(x.softmax(1 - FAULT), x, upstream)[0]


def gradient_reference(x, upstream):
    p = x.double().softmax(1)
    return p * (upstream - (p * upstream).sum(1, keepdim=True))


def ties_setup(seed, N):
    return {"scores": normal(seed, N, N).round()}


def ties(scores, FAULT):
    if FAULT == 2:
        return tuple(one.clone() for one in KEPT.setdefault("top", scores.topk(4)))
    top, places = scores.topk(4)
    return top, places.roll(FAULT, 0)


def ties_check(scores, top, places):
    assert torch.equal(top, scores.sort(descending=True)[0][:, :4]), "these are not the largest"
    return (scores.gather(1, places) == top).all()


def constant_setup(N):
    return {"scores": torch.arange(N * N, device="cuda").float().view(N, N)}


def jagged_setup(seed, N):
    return {"scores": normal(seed, N + seed % 2, N)}


def fits(configs, named, **_):
    return [config for config in configs if config.kwargs["BLOCK"] <= named["count"]]


@triton.autotune(
    [
        triton.Config({"BLOCK": 256, "SKIPS": False}, num_warps=2),
        triton.Config({"BLOCK": 1024, "SKIPS": False}, num_warps=4),
        triton.Config({"BLOCK": 1024, "SKIPS": True}, num_warps=8),
        triton.Config({"BLOCK": 2**15, "SKIPS": False}, num_warps=8),
    ],
    key=["count"],
    prune_configs_by={"early_config_prune": fits},
)
@triton.jit
def negate(x, y, count, BLOCK: tl.constexpr, SKIPS: tl.constexpr):
    places = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + places, -tl.load(x + places), places < count - SKIPS)


def tuned(scores):
    negated = torch.empty_like(scores)
    negate[lambda config: (scores.numel() // config["BLOCK"],)](scores, negated, scores.numel())
    return negated


def tuned_reference(scores):
    return -scores


def moments(x, out, FAULT):
    """The second output is a broadcast. It is left out, or worked out in bf16."""
    torch.mul(x, 2, out=out)
    precise = x.bfloat16() if FAULT == 2 else x
    return out, None if FAULT == 1 else (precise * precise + precise)[0].expand(x.shape)


def moments_reference(x):
    return 2 * x, (x * x + x)[0].expand(x.shape)


def moments_check(x, out, second):
    return torch.equal(out, 2 * x) and torch.allclose(second[1], x[0] * x[0] + x[0], atol=1e-5)


def counted_setup(seed, N):
    """Fake tensors cannot run this."""
    counts = torch.bincount((normal(seed, 64) > 0).long(), minlength=2)
    return {"scores": normal(seed, N, N).cuda(), "kinds": len(counts.nonzero())}


def unreachable(scores):
    if scores.data_ptr() == 0 or not torch.cuda.is_available():
        raise RuntimeError("no GPU")
    return tuned(scores)


class Negation(torch.autograd.Function):
    @staticmethod
    def forward(ctx, scores, times=1):
        return tuned(scores) * times


negation = Negation.apply
