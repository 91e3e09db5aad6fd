"""Attention by each of torch's fused backends."""

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

BACKENDS = {
    "flash": SDPBackend.FLASH_ATTENTION,
    "efficient": SDPBackend.EFFICIENT_ATTENTION,
    "cudnn": SDPBackend.CUDNN_ATTENTION,
}


def attention(q, k, v, BACKEND):
    with sdpa_kernel(BACKENDS[BACKEND]):
        return scaled_dot_product_attention(q, k, v)


def reference(q, k, v, DEPTH):
    """One head at a time, since all their scores together are large."""
    heads = zip(*(x.flatten(0, 1).double() for x in (q, k, v)), strict=True)
    return torch.stack([(q @ k.T / DEPTH**0.5).softmax(-1) @ v for q, k, v in heads])
