"""`workers.ops.linear` beside `F.linear`, as a model meets them. It needs a Hopper GPU and torch.

    python benchmarks/linear.py [layers] [rows] [model] [eager] [--static]

layers  torch alone times both in turns: in a CUDA graph, on cold weights, each call after a small kernel
rows    the `gemm` workload's rows beside that timing, and its e4m3 rows beside cuBLAS's
model   one token through a stack of decoder layers, both ways
eager   the host's time for a call outside a graph
The planner was fitted to none of these layers, but for those of the model.
"""

import statistics
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from itertools import product

import torch
import torch.nn.functional as F
from tcsweep.kernels.workloads import WORKLOADS
from tcsweep.workers import ops
from tcsweep.workers.cuda.context import describe_card
from tcsweep.workers.cuda_device import CudaDevice

# N and K of Qwen2.5 7B, Mistral Small, Llama 3 70B over 4 GPUs and Qwen3 4B, and of routers and latents.
USUAL = [(4608, 3584), (3584, 18944), (37888, 3584), (5120, 4096), (2560, 8192), (8192, 2048)]
USUAL += [(6144, 2560), (2560, 9728)]
NARROW = [(32, 2880), (160, 5120), (384, 7168), (512, 2048), (576, 5120)]
DECODE, PREFILL = (1, 2, 4, 8, 16, 32, 64, 128), (192, 384, 768)
TURNS, REST_CYCLES = 5, 4_000_000
GPU = describe_card()[0]
ours = partial(ops.linear, static_weight="--static" in sys.argv)


def normal(*shape: int) -> torch.Tensor:
    return torch.randn(shape, dtype=torch.bfloat16, device="cuda")


def in_turns(works: Sequence[Callable[[], object]]) -> list[float]:
    """The median µs of a graph of each."""
    graphs, stream = [torch.cuda.CUDAGraph() for _ in works], capturing_stream()
    torch.cuda.synchronize()
    for graph, work in zip(graphs, works, strict=True):
        with torch.cuda.stream(stream):
            graph.capture_begin()
            work()
            graph.capture_end()

    def replayed_us(graph: torch.cuda.CUDAGraph) -> float:
        first, last = (torch.cuda.Event(enable_timing=True) for _ in "ab")
        torch.cuda._sleep(REST_CYCLES)  # the host gets ahead, so that its pace is not timed
        graph.replay()
        # Loads that are marked evict-first never push out the weights that the last graph left in the L2.
        other_data().max()
        first.record()
        graph.replay()
        last.record()
        last.synchronize()
        return 1e3 * first.elapsed_time(last)

    turns = [{graph: replayed_us(graph) for graph in graphs[:: (-1) ** turn]} for turn in range(TURNS)]
    return [statistics.median(turn[graph] for turn in turns) for graph in graphs]


@cache
def other_data() -> torch.Tensor:
    return torch.zeros(GPU.l2_bytes, device="cuda")  # of 4 bytes each


@cache
def capturing_stream() -> torch.cuda.Stream:
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        F.linear(normal(8, 64), normal(64, 64))  # gives cuBLAS its workspace
    return stream


@cache
def times_us(m: int, n: int, k: int) -> tuple[float, float]:
    """Ours and torch's, less the small kernel's time."""
    copies = min(200, max(4, 8 * GPU.l2_bytes // (2 * n * k)))
    x, weights = normal(m, k), normal(copies, n, k).unbind()
    torch.testing.assert_close(ours(x, weights[0]), F.linear(x, weights[0]), rtol=0.02, atol=0.02 * k**0.5)

    def calls(function: Callable) -> None:
        for weight in weights:
            function(x.neg_(), weight)

    mine, theirs, alone = in_turns([partial(calls, one) for one in (ours, F.linear, lambda *_: None)])
    times = (mine - alone) / copies, (theirs - alone) / copies
    assert 2 * n * k / min(times) / 1e3 < GPU.bandwidth_gb_per_s, "quicker than the memory"
    return times


def summary(ratios: Sequence[float]) -> str:
    return f"{statistics.geometric_mean(ratios):.3f}, worst {min(ratios):.3f}"


def layers() -> None:
    shapes = [(m, *layer) for m, layer in product(DECODE + PREFILL, USUAL + NARROW)]
    with ThreadPoolExecutor() as compilers:
        list(compilers.map(lambda shape: ours(normal(shape[0], shape[2]), normal(*shape[1:])).shape, shapes))
    for name, group in {"usual": USUAL, "narrow": NARROW}.items():
        ratios = {}
        for m in DECODE + PREFILL:
            times = [times_us(m, *layer) for layer in group]
            ratios[m] = [theirs / mine for mine, theirs in times]
            print(f"{name}, M = {m}: {summary(ratios[m])};", *(f"{a:.1f}/{b:.1f}" for a, b in times))
        print(f"{name}, M of 1 to 128: {summary([one for m in DECODE for one in ratios[m]])}", flush=True)


def rows() -> None:
    device, shapes = CudaDevice(), [(m, *layer) for m, layer in product(DECODE, USUAL[::2])]

    def rows_us(instruction: str, input_type: str) -> list[float]:
        axes = {"instruction": instruction, "input_type": input_type}
        points = [WORKLOADS["gemm"].point(axes | {"shape": "m{}n{}k{}".format(*shape)}) for shape in shapes]
        device.prepare(points)
        return [device.measure(point)["time_us"] for point in points]

    gaps = [us / times_us(*shape)[0] - 1 for us, shape in zip(rows_us("wgmma", "bf16"), shapes, strict=True)]
    print("a row beside the operator's time:", *(f"{gap:+.1%}" for gap in gaps))
    ratios = [
        theirs / mine
        for mine, theirs in zip(rows_us("wgmma", "e4m3"), rows_us("cublas", "e4m3"), strict=True)
    ]
    print(f"e4m3 rows over cuBLAS's: {summary(ratios)};", *(f"{one:.2f}" for one in ratios), flush=True)


def model(depth: int = 32, width: int = 4096, inner: int = 14336, heads: int = 32, kv: int = 8) -> None:
    """Llama 3 8B's sizes, with 1,024 tokens in the cache."""

    def weight(n: int, k: int) -> torch.Tensor:
        return normal(n, k).div_(k**0.5)

    sizes = ((heads + 2 * kv) * 128, width), (width, width), (2 * inner, width), (width, inner)
    stack = [([weight(*size) for size in sizes], normal(2, 1, kv, 1024, 128)) for _ in range(depth)]
    head, token = weight(128256, width), normal(1, width)

    def logits(linear: Callable) -> torch.Tensor:
        x = token
        for (to_qkv, to_out, up, down), past in stack:
            q, new = linear(F.rms_norm(x, (width,)), to_qkv).split([heads * 128, 2 * kv * 128], 1)
            past[..., -1, :] = new.view(2, 1, kv, 128)
            seen = F.scaled_dot_product_attention(q.view(1, kv, -1, 128), *past)
            x = x + linear(seen.reshape(1, width), to_out)
            gate, value = linear(F.rms_norm(x, (width,)), up).chunk(2, 1)
            x = x + linear(F.silu(gate) * value, down)
        return linear(F.rms_norm(x, (width,)), head).float()

    exact = logits(lambda x, w: F.linear(x.float(), w.float()).bfloat16())
    mine, theirs = (((logits(one) - exact).norm() / exact.norm()).item() for one in (ours, F.linear))
    print(f"the logits' error against f32 products: ours {mine:.2%}, torch's {theirs:.2%}")
    mine, theirs = in_turns([partial(logits, one) for one in (ours, F.linear)])
    print(f"one token: ours {mine:.0f} µs, torch's {theirs:.0f}, {theirs / mine:.3f} times", flush=True)


def eager(calls: int = 500) -> None:
    for m, (name, function) in product((1, 64, 2048), {"ours": ours, "torch's": F.linear}.items()):
        x, weight = normal(m, 512), normal(512, 512)
        function(x, weight)
        began = time.perf_counter()
        for _ in range(calls):
            function(x, weight)
        print(f"M = {m}, {name}: {1e6 * (time.perf_counter() - began) / calls:.1f} µs a call")
        torch.cuda.synchronize()


if __name__ == "__main__":
    print(torch.cuda.get_device_name())
    for part in [word for word in sys.argv[1:] if word != "--static"] or ("layers", "rows", "model", "eager"):
        globals()[part]()
