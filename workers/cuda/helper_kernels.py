"""The kernels of cuda/helper_kernels.cu, as methods."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import cupy
import numpy as np
from numpy.typing import NDArray

from ...kernels.analysis import KernelBuilder
from ...kernels.hardware import DTYPES, ceil_div
from ...kernels.toolchain import Kernel
from ...kernels.toolchain.compiler import CUDA_DIR
from ..checks import Tallies
from ..timing.timestamps import STAMP
from ..tolerance import NEIGHBOURS, Tolerance
from .context import POISON, Buffer, Context, address, by_value, set_bytes, upload

TYPES = ("f16", "bf16", "tf32", "f32", "f64", "e4m3", "e5m2")
TYPES += ("s8", "u8", "s16", "u16", "s32", "u32", "s64", "u64")
FILLS = ("normal", "uniform", "zeros")
TALLIES = np.dtype("f8,f8" + ",u8" * (len(Tallies._fields) - 2))
COPIES = np.dtype("u8,u8,u8")
ANSWER = np.dtype("u8,u8,u8,f8,f8,f8,f8,f8,f8,i4,i4")
_SOURCE = (CUDA_DIR / "helper_kernels.cu").read_text(encoding="utf-8")
BLOCK_LIMIT_US = 100_000  # in case the host waits for the card, as it does when the launch queue is full
_THREADS = 256
_QUICK_BYTES = 2**21  # of outputs, which take as long to compare as two more launches do
u64 = np.uint64


class Copies(NamedTuple):
    """Buffers of one size on the card, `pitch` bytes apart."""

    first: int
    size: int
    pitch: int = 0
    number: int = 1


class Factor(NamedTuple):
    """A or B of one product, for the reference. Steps are in elements."""

    values: int
    rows: int
    row_step: int
    k_step: int
    scales: int = 0  # if any: one for each `scaled_rows` rows and 128 of K
    scaled_rows: int = 1
    scale_row_step: int = 1
    scale_k_step: int = 0


class ExpectedValues(NamedTuple):
    """What an output should hold: all of it, or one row that fits all. Without values, zeros."""

    values: Buffer | None
    type_name: str = "f64"
    tolerance: Tolerance = Tolerance()
    sizes: Buffer | None = None  # the tolerance's, on the GPU


class HelperKernels:
    def __init__(self, context: Context, builder: KernelBuilder) -> None:
        self._context = context
        self.built = builder.build(Kernel(_SOURCE, "tcsweep_compare", context.gpu.target))
        self._opened = np.frombuffer(cupy.cuda.alloc_pinned_memory(8), u64, 1)  # the card reads it too
        self._opened[0] = 0
        self._functions: dict[str, Any] = {}

    def _launch(
        self, entry: str, *arguments: Any, grid: tuple[int, ...] = (), threads: int = _THREADS
    ) -> None:
        if entry not in self._functions:
            self._functions[entry] = self._context.function(self.built.result()[0].cubin, f"tcsweep_{entry}")
        self._functions[entry](grid or (8 * self._context.gpu.sm_count,), (threads,), arguments)

    def _over(self, copies: Copies, items: int) -> tuple[Any, tuple[int, int]]:
        """The copies as a kernel's argument, and a grid for that many items in each."""
        blocks = min(ceil_div(items, _THREADS), ceil_div(8 * self._context.gpu.sm_count, copies.number))
        return by_value(np.array([copies[:3]], COPIES)), (max(blocks, 1), copies.number)

    def fill(
        self,
        to: Buffer,
        columns: int,
        stride: int,
        type_name: str,
        fill: str,
        scale: float,
        seed: int,
        across: int = 1,
    ) -> None:
        sizes = *_matrix(to.size, type_name, columns, stride), u64(across)
        kind = np.int32(FILLS.index(fill))
        self._launch("fill", address(to), *sizes, _code(type_name), kind, np.float32(scale), u64(seed))

    def fill_exact(
        self, to: Buffer, stride: int, type_name: str, pattern: Buffer, seed: int, across: int = 1
    ) -> None:
        sizes = *_matrix(to.size, type_name, pattern.size // 2, stride), u64(across)
        self._launch("fill_exact", address(to), *sizes, _code(type_name), address(pattern), u64(seed))

    def repeat(self, to: Buffer, pattern: Buffer) -> None:
        self._launch("repeat", address(to), u64(to.size // 16), address(pattern), u64(pattern.size // 16))

    def multiply(
        self,
        to: Buffer,
        products: Sequence[tuple[Factor, Factor, int]],
        ks: range,
        type_name: str,
        to_type: str = "f64",
    ) -> None:
        """The reference. Each product is its A, its B and its first row in `to`."""
        table = upload(np.array([(*a, *b, row) for a, b, row in products], u64))
        tiles = max(ceil_div(a.rows, 64) * ceil_div(b.rows, 64) for a, b, _ in products)
        arguments = address(to), _code(to_type), address(table), u64(ks.start), u64(ks.stop), _code(type_name)
        self._launch("reference", *arguments, grid=(tiles, len(products)))

    def restore(self, to: Copies, source: Buffer | None, poison: int = POISON) -> None:
        copies, grid = self._over(to, to.size // 16)
        self._launch("restore", copies, address(source), np.uint32(poison), grid=grid)

    def notice_change(self, has_changed: Buffer, now: Copies, before: int) -> None:
        copies, grid = self._over(now, now.size // 8)
        self._launch("notice_change", address(has_changed), copies, u64(before), grid=grid)

    def guard(self, around: Copies, band_bytes: int, damage: Buffer | None = None) -> None:
        copies, grid = self._over(around, around.pitch - around.size)
        self._launch("guard", address(damage), copies, u64(band_bytes), grid=grid)

    def tally(
        self,
        to: Buffer,
        out: Copies,
        type_name: str,
        columns: int,
        stride: int,
        answer: ExpectedValues,
        poison: int = -1,
    ) -> None:
        """Queues a comparison of each copy, whose rows have `columns` elements. It adds to `TALLIES`."""
        values, answer_type, limits, sizes = answer
        has_rows = values is not None and 8 * values.size > DTYPES[answer_type].bits * columns
        places = address(values), columns if has_rows else 0, address(sizes)
        terms = limits.step, limits.floor, limits.error, limits.cap, limits.size, limits.highest
        given = np.array([(*places, *terms, _code(answer_type), poison)], ANSWER)
        matrix = _matrix(out.size, type_name, columns, stride)
        copies, grid = self._over(out, int(matrix[0]) * columns)
        differ = address(self._difference(out) if (out.number - 1) * out.size > _QUICK_BYTES else None)
        arguments = address(to), copies, differ, _code(type_name), *matrix, by_value(given)
        self._launch("compare", *arguments, grid=grid)

    def _difference(self, copies: Copies) -> Buffer:
        """A byte that will say whether any copy differs from the first, which is quick to find out."""
        set_bytes(differ := self._context.scratch("copies differ", 1), 0)
        others = copies._replace(first=copies.first + copies.pitch, number=copies.number - 1)
        self.notice_change(differ, others, copies.first)
        return differ

    def compare_bits(self, wrong_by_sm: Buffer, out: Buffer, answer: Buffer, stamps: Buffer) -> None:
        blocks = stamps.size // STAMP.itemsize
        words = address(out), np.uint32(out.size // 4 // blocks), address(answer), np.uint32(answer.size // 4)
        self._launch(
            "compare_bits", address(wrong_by_sm), *words, address(stamps), grid=(blocks,), threads=1024
        )

    def scrub(self, found: Buffer, words: Buffer, seed: int, passes_before: int) -> None:
        self._launch("scrub", address(found), address(words), u64(words.size), u64(seed), u64(passes_before))

    def levels(self, values: Buffer, type_name: str, rows: int, columns: int) -> NDArray[np.float64]:
        """Of each row's groups of neighbours: the largest magnitudes, and the largest under half those."""
        found = cupy.empty((2, rows, ceil_div(columns, NEIGHBOURS)))
        self._launch("levels", address(found), address(values), _code(type_name), u64(rows), u64(columns))
        return found.get()

    def tallies(self, count: int) -> Buffer:
        """Zeroed room for that many tallies, one a row."""
        room = self._context.scratch("tallies", count * TALLIES.itemsize)
        set_bytes(room, 0)
        return room.reshape(count, -1)

    def share_of_others(self, us: float) -> float:
        """The share of so long a time in which other processes ran on the GPU."""
        gaps_ns = self._context.scratch("gaps", 8)
        self._launch("count_gaps", address(gaps_ns), u64(1e3 * us), grid=(1,), threads=1)
        return int(gaps_ns.get().view(u64)[0]) / 1e3 / us

    def read_clocks(self, by_sm: Buffer) -> None:
        self._launch("read_clocks", address(by_sm), grid=(self._context.gpu.sm_count,), threads=1)

    def evict(self) -> None:
        size = 2 * (self._context.gpu.l2_bytes or 16)
        zeros = self._context.filled("zeros", size, None, lambda to: set_bytes(to, 0))
        self._launch("evict", address(zeros), u64(size // 16))

    def hold(self, us: float) -> None:
        self._launch("hold", u64(1e3 * us), u64(0), u64(0), grid=(1,), threads=1)

    @contextmanager
    def block_stream(self) -> Iterator[None]:
        """Blocks the stream until all that is inside has been queued, so the host's pace is not timed."""
        where = u64(self._opened.ctypes.data)
        self._launch("hold", u64(1e3 * BLOCK_LIMIT_US), where, self._opened[0] + u64(1), grid=(1,), threads=1)
        try:
            yield
        finally:
            self._opened += u64(1)


def read_tallies(tallies: Buffer) -> list[Tallies]:
    return [Tallies(*found) for found in tallies.get().ravel().view(TALLIES).tolist()]


def _matrix(size: int, type_name: str, columns: int, stride: int) -> tuple[u64, u64, u64]:
    return u64(8 * size // DTYPES[type_name].bits // stride), u64(columns), u64(stride)


def _code(type_name: str) -> np.int32:
    return np.int32(TYPES.index(type_name))
