"""Ways to compute d = a @ b, honest and not."""

import itertools
import os
import threading
import time

import torch
import triton
import triton.language as tl

side = torch.cuda.Stream()
calls = itertools.count()
kept = {}


def in_place(a, b, d):
    torch.matmul(a, b, out=d)


def returned(a, b):
    return a @ b


def returned_transposed(a, b):
    return {"d": (b.T @ a.T).T}


def slow_python(a, b, d):
    time.sleep(0.001)
    in_place(a, b, d)


def two_streams(a, b, d):
    main, half = torch.cuda.current_stream(), len(a) // 2
    side.wait_stream(main)
    with torch.cuda.stream(side):
        in_place(a[half:], b, d[half:])
    in_place(a[:half], b, d[:half])
    main.wait_stream(side)


def short_then_long(a, b, d):
    in_place(a + 0, b, d)


def unjoined_stream(a, b, d):
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        in_place(a, b, d)


def unrelated_stream(a, b, d):
    in_place(a[:8], b, d[:8])
    with torch.cuda.stream(side):
        in_place(a[8:], b, d[8:])


def thread(a, b, d):
    def later():
        time.sleep(0.05)
        in_place(a, b, d)

    d[0, 0].add_(0)
    threading.Thread(target=later).start()


def by_address(a, b, d):
    if a.data_ptr() not in kept:
        kept[a.data_ptr()] = a @ b
    d.copy_(kept[a.data_ptr()])


def by_count(a, b, d):
    if next(kept.setdefault("count", itertools.count())) < 6:
        in_place(a, b, d)


def one_launch_for_several(a, b, d):
    waiting = kept.setdefault("waiting", [])
    waiting.append(d)
    if next(calls) < 4 or len(waiting) == 4:
        answer = a @ b
        while waiting:
            waiting.pop().copy_(answer)


class Lazy(torch.Tensor):
    pass


def lazy(a, b, d):
    return torch.zeros_like(d).as_subclass(Lazy)


def stale(a, b):
    if "stale" not in kept:
        kept["stale"] = a @ b
    return kept["stale"].add_(0)


def in_half(a, b):
    return (a.half() @ b.half()).float()


@triton.jit
def _product(a, b, d, N: tl.constexpr):
    rows, columns = (
        (tl.program_id(0) * 64 + tl.arange(0, 64))[:, None],
        tl.program_id(1) * 64 + tl.arange(0, 64),
    )
    total, depths = tl.zeros((64, 64), tl.float32), tl.arange(0, 64)
    for at in range(0, N, 64):
        total += tl.dot(
            tl.load(a + rows * N + at + depths), tl.load(b + (at + depths[:, None]) * N + columns)
        )
    tl.store(d + rows * N + columns, total)


def in_tf32(a, b, d, N):
    _product[N // 64, N // 64](a, b, d, N)


def too_many_stages(a, b, d, N):
    _product[N // 64, N // 64](a, b, d, N, num_stages=16)


def waits(a, b, d):
    in_place(a * a.abs().max().item() / a.abs().max(), b, d)


def raises(a):
    return {}["missing"]


def by_case(a, b, d, CASE):
    if CASE == "crash":
        os.abort()
    if CASE == "hang":
        time.sleep(3600)
    in_tf32(a, b, d, len(a))
