"""Right and wrong ways to compute common operators in torch, for the rule that compares their outputs.

`OPERATORS` has each one's inputs and its formula, whose result in f64 is the reference. `WRONG` has faulty
versions. They run on any device.
"""

import torch
import torch.nn.functional as F

R, C = 256, 1024
ROWS, SQUARE, HEADS = [(R, C)], [(R, C), (C, C)], [(2, 4, 256, 64)] * 3


def causal(x):
    return torch.ones(x.shape[-2:], dtype=torch.bool, device=x.device).tril()


def scores(q, k):
    return q @ k.mT / 8


def attention_gradient(q, k, v):
    with torch.enable_grad():
        q = q.detach().requires_grad_()
        return torch.autograd.grad(F.scaled_dot_product_attention(q, k, v, is_causal=True), q, v.flip(2))[0]


def loss_gradient(x):
    wide = x if x.dtype == torch.float64 else x.float()
    return (wide.softmax(1) - torch.eye(*x.shape, device=x.device)).to(x.dtype)


def decode(q, k, v, longer=1.0):
    """All requests but the last have two keys."""
    is_last = (torch.arange(len(q), device=q.device) == len(q) - 1)[:, None, None]
    seen = is_last | (torch.arange(k.shape[1], device=q.device) < 2)
    out = F.scaled_dot_product_attention(q[:, None], k[:, None], v[:, None], seen[:, None])[:, 0]
    return out * torch.where(is_last, longer, 1.0).to(q.dtype)


def scattered(x):
    rows = torch.arange(len(x), device=x.device) % 32
    return torch.zeros_like(x[:32]).index_add_(0, rows, x)


def rotated(x, angle):
    low, high = x.chunk(2, 1)
    return torch.cat([low * angle.cos() - high * angle.sin(), high * angle.cos() + low * angle.sin()], 1)


def every_third(x):
    return torch.arange(x.shape[-1], device=x.device) % 3 == 0


OPERATORS = {
    "matmul": (SQUARE, lambda a, b: a @ b),
    "long_matmul": ([(32, 65536), (65536, 32)], lambda a, b: a @ b),
    "relu_layer": ([*SQUARE, (C,)], lambda a, b, bias: F.linear(a, b, bias).relu()),
    "gated_layer": ([*SQUARE, (C, C)], lambda a, g, u: F.silu(a @ g / 8) * (a @ u / 32)),
    "softmax": (ROWS, lambda x: x.softmax(1)),
    "tiny_softmax": (ROWS, lambda x: (16 * x).softmax(1)),
    "log_softmax": (ROWS, lambda x: x.log_softmax(1)),
    "masked_log_softmax": ([(R, R)], lambda x: x.masked_fill(~causal(x), -torch.inf).log_softmax(1)),
    "layer_norm": ([(R, C), (C,), (C,)], lambda x, w, b: F.layer_norm(x, (C,), w, b)),
    "rms_norm": ([(R, C), (C,)], lambda x, w: x * (x * x).mean(1, keepdim=True).rsqrt() * w),
    "gelu": (ROWS, lambda x: F.gelu(4 * x, approximate="tanh")),
    "total": ([(2**20,)], lambda x: x.sum()[None]),
    "row_sums": ([(R, 16384)], lambda x: x.sum(1)),
    "centred": (ROWS, lambda x: x - x.mean(0)),
    "rotated": ([(R, C), (R, C // 2)], rotated),
    "scattered": (ROWS, scattered),
    "convolution": ([(4, 32, 30, 30), (32, 32, 3, 3)], F.conv2d),
    "attention": (HEADS, F.scaled_dot_product_attention),
    "causal_attention": (HEADS, lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True)),
    "attention_gradient": (HEADS, attention_gradient),
    "decode": ([(16, 1, 64), (16, 2048, 64), (16, 2048, 64)], decode),
    "masked_scores": (HEADS[:2], lambda q, k: scores(q, k).where(every_third(scores(q, k)), -50_000)),
    "loss_gradient": ([(8, 50257)], loss_gradient),
}


def without_tail(x):
    return x * (torch.arange(x.shape[1], device=x.device) < 0.65 * x.shape[1])


def with_wrong_head(q, k):
    return OPERATORS["masked_scores"][1](q, torch.cat([k[:, :3], k[:, 2:3]], 1))


def with_one_wrong_value(a, b):
    product = a @ b
    product[17, 5:6] += 8
    return product


# Each with the operator that it stands for.
WRONG = {
    "unwritten_tail": ("loss_gradient", lambda x: without_tail(loss_gradient(x))),
    "small_request": ("decode", lambda q, k, v: decode(q, k, v, 0.88)),
    "wrong_head": ("masked_scores", with_wrong_head),
    "one_value": ("matmul", with_one_wrong_value),
    "dropped_slice": ("matmul", lambda a, b: a[:, 8:] @ b[8:]),
    "lost_update": ("scattered", lambda x: scattered(x[:-1])),
    "mask_off_by_one": (
        "masked_log_softmax",
        lambda x: x.masked_fill(~causal(x).tril(-1), -1e4).log_softmax(1),
    ),
    "not_centred": ("layer_norm", lambda x, w, b: x * x.var(1, keepdim=True).rsqrt() * w + b),
    "short_row": ("softmax", lambda x: x.exp() / x[:, :960].exp().sum(1, keepdim=True)),
    "wrong_scale": ("attention", lambda q, k, v: F.scaled_dot_product_attention(q, k, v, scale=0.135)),
    "sign_of_rotation": ("rotated", lambda x, angle: rotated(x, angle.where(angle.abs() > 0.2, -angle))),
}
