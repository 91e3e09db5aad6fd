"""`ops.linear` beside torch's."""

import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pytest

pytestmark = pytest.mark.gpu
torch = pytest.importorskip("torch")
F = torch.nn.functional


@pytest.fixture(scope="module")
def linear():
    from tcsweep.workers.ops import linear

    if torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("our kernels need sm_90")
    return linear


def normal(*shape, dtype=torch.bfloat16):
    return torch.randn(shape, device="cuda").to(dtype)


def assert_right(found, x, weight, bias=None):
    exact = F.linear(x.double(), weight.double(), None if bias is None else bias.double())
    assert (found.shape, found.dtype) == (exact.shape, x.dtype)
    step = max(torch.finfo(x.dtype).eps, 1e-5)
    torch.testing.assert_close(found.double(), exact, rtol=step, atol=4 * step * x.shape[-1] ** 0.5)


def kernels_of(call):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        call()
        torch.cuda.synchronize()
    return {event.name for event in profile.events()}


def test_500_shapes_strides_and_biases_agree_with_torch(linear):
    def check(seed):
        rng = random.Random(seed)
        dtype = rng.choice([torch.bfloat16] * 6 + [torch.float16] * 3 + [torch.float32])
        m = rng.randint(1, rng.choice([4, 16, 128, 1000]))
        n, k = (rng.choice([8] * 15 + [1]) * rng.randint(1, rng.choice([10, 100, 800])) for _ in "nk")
        x, weight = normal(m, k, dtype=dtype), normal(n, k, dtype=dtype)
        bias = normal(n, dtype=dtype) if rng.random() < 0.5 else None
        match rng.randrange(16):
            case 0:
                x = normal(m, k + 8, dtype=dtype)[:, :k]
            case 1:
                weight = weight.T.contiguous().T
            case 2:
                x = normal(m * k + 1, dtype=dtype)[1:].view(m, k)
            case 3:
                bias = normal(2 * n + 1, dtype=dtype)[1 :: rng.choice([1, 2])][:n]
            case 4:
                x = x[0]
            case 5:
                x = normal(2, m, k, dtype=dtype)
            case 6:
                x = x[:0]
        assert_right(linear(x, weight, bias, static_weight=False), x, weight, bias)

    with ThreadPoolExecutor() as threads:
        list(threads.map(check, range(500)))


@pytest.mark.parametrize("m", [1, 16, 64])
@pytest.mark.parametrize("static", [False, True])
def test_a_chain_is_right_in_graphs_on_two_streams_from_its_first_call(linear, m, static):
    weight, bias = normal(2056, 2056) / 45, normal(2056)
    streams, runs = [torch.cuda.Stream(), torch.cuda.Stream()], []
    for _ in streams:
        steps = [normal(m, 2056)]
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            for _ in range(6):
                steps.append(linear(steps[-1], weight, bias, static_weight=static))
        runs.append((graph, steps))
    for _ in range(20):
        for stream, (graph, steps) in zip(streams, runs, strict=True):
            with torch.cuda.stream(stream):
                steps[0].normal_()
                graph.replay()
    torch.cuda.synchronize()
    for _, steps in runs:
        for x, found in pairwise(steps):
            assert_right(found, x, weight, bias)


def test_it_is_our_kernel_under_torch_compile_too(linear):
    x, weight = normal(4, 1024), normal(512, 1024)
    compiled = torch.compile(lambda x: linear(x, weight), fullgraph=True, backend="aot_eager")
    assert_right(compiled(x), x, weight)
    assert "gemm" in kernels_of(lambda: compiled(x))


def test_gradients_autocast_and_refusals_are_torchs(linear):
    x, weight = normal(4, 64), normal(8, 64).requires_grad_()
    linear(x, weight).sum().backward()
    torch.testing.assert_close(weight.grad, x.sum(0).expand(8, 64))
    with torch.no_grad(), torch.autocast("cuda", torch.float16):
        assert linear(x, weight).dtype == torch.float16
    with torch.no_grad(), pytest.raises(RuntimeError, match="shapes cannot be multiplied"):
        linear(normal(4, 32), weight)
    assert linear(x.cpu(), weight.cpu()).device.type == "cpu"


def test_it_imports_no_ray():
    subprocess.run(
        [sys.executable, "-c", "import sys, tcsweep.workers.ops; assert 'ray' not in sys.modules"], check=True
    )
