"""A GEMM's matrices in memory, which every implementation shares."""

import random
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from math import ceil, sqrt
from typing import NamedTuple

import numpy as np

from ...axes import Settings, Shape
from ...hardware import DTYPES, FP8, SEED, ceil_div, round_up

# The most that rounding to a type can cost, relative to the value.
ROUNDING = {"f16": 2.0**-11, "bf16": 2.0**-8, "f32": 2.0**-24, "s32": 0.0}
SCALE_BLOCK = 128
_SCALE_SLACK = 1024  # scales after the last, which the tiles of a cluster may read and do not use
_AXES = ("input_type", "accumulate_type", "output_type", "fast_accumulate")  # as `Layout`'s fields follow
_AXES += ("layout", "batch", "groups", "routing", "scaling")


class Operand(NamedTuple):
    """Where A or B lies, in elements. Its rows run along M or N, whichever way it is stored."""

    rows: int  # of all its matrices, with their padding
    pitch: int  # rows from one matrix to the next
    stride: int  # K with its padding
    across: int  # 1 where K is contiguous. Otherwise `pitch`, and a matrix is stored K x `pitch`
    scales: int  # f32 values, which follow the matrices

    @property
    def steps(self) -> tuple[int, int]:
        """The elements to the next row, and to the next K."""
        return (self.stride, 1) if self.across == 1 else (1, self.across)


class Product(NamedTuple):
    """One member of a batch, or one group: its rows, and where they begin in each matrix and its scales."""

    rows: int
    a_row: int
    b_row: int
    d_row: int
    a_scale: int
    b_scale: int


def share_out(rows: int, groups: int, routing: str) -> list[int]:
    """Each group's rows. Skewed shares follow an exponential distribution, and an eighth are emptied."""
    if routing == "random":
        # As many groups get a row as chance would reach, whatever the seed. A token's experts differ, so up.
        reached = min(rows, ceil(groups * (1 - (1 - 1 / groups) ** rows)))
        rng = np.random.RandomState(SEED)  # whose stream no NumPy release changes
        shares = 1 + rng.multinomial(rows - reached, [1 / reached] * reached)
        return rng.permutation([*shares, *[0] * (groups - reached)]).tolist()
    weights = [1] * groups
    if routing == "skewed" and groups > 1:
        skew = random.Random(SEED)
        weights = [1 + int(1000 * skew.expovariate(1)) for _ in weights]
        for group in sorted(range(groups), key=lambda _: skew.random())[: ceil_div(groups, 8)]:
            weights[group] = 0
    total = sum(weights)
    ends = (rows * so_far // total for so_far in accumulate(weights, initial=0))
    return [end - first for first, end in pairwise(ends)]


@dataclass(unsafe_hash=True)  # nothing changes one once it is made
class Layout:
    """D = A x B. D is M x N and row-major, with the members of a batch one below another.

    Every contiguous run of A and B is padded to 128 bytes, and K with zeros.
    """

    shape: Shape
    input_type: str
    accumulate_type: str
    output_type: str
    fast_accumulate: bool
    order: str = "tn"  # the axis `layout`
    batch: int = 1
    groups: int = 1
    routing: str = "even"
    scaling: str = "none"
    is_callers: bool = False  # a program's own matrices, which have no padding, and no workspace beside them
    has_bias: bool = False

    def __post_init__(self) -> None:
        (m, n, k), is_blocked = self.shape, self.scaling == "block"
        self.rows = share_out(m, self.groups, self.routing) * self.batch  # of each member or group
        self.row_counts = Counter(filter(None, self.rows))  # how many products have each number of rows
        self.scales_along_k = {"none": 0, "row": 1, "block": ceil_div(k, SCALE_BLOCK)}[self.scaling]
        self.element_bytes = DTYPES[self.input_type].bits // 8
        self.row_bytes = round_up(k * self.element_bytes, 1 if self.is_callers else 128)
        self.stride = self.row_bytes // self.element_bytes

        self.d_rows, self.d_stride = self.batch * m, round_up(n, 1 if self.is_callers else 64)
        self.output_bytes = DTYPES[self.output_type].bits // 8
        self.d_row_bytes = self.d_stride * self.output_bytes
        # For block scales cuBLAS takes rows in fours, and may pass the end by 3.
        padded_rows = round_up(self.d_rows + (3 if is_blocked else 0), 16)
        self.d_bytes = padded_rows * self.d_row_bytes

        self.a, self.b = self._place_a(padded_rows), self._place_b()
        self.a_bytes, self.b_bytes = (
            self.scales_at(one) + (one.scales and 4 * round_up(one.scales + _SCALE_SLACK, 256))
            for one in (self.a, self.b)
        )
        # The random operands, the exact ones and a launch's copy, with outputs, and the f64 product.
        self.total_bytes = 3 * (self.a_bytes + self.b_bytes) + 2 * self.d_bytes + 8 * self.d_rows * n

        self.flops = 2.0 * self.d_rows * n * k
        # Each element that counts, read or written once.
        bs, b_scale_rows = self.row_counts.total(), ceil_div(n, SCALE_BLOCK) if is_blocked else n
        self.traffic_bytes = (self.d_rows + bs * n) * k * self.element_bytes
        self.traffic_bytes += self.d_rows * n * self.output_bytes
        self.traffic_bytes += 4 * self.scales_along_k * (self.d_rows + bs * b_scale_rows)

    @classmethod
    def of(cls, settings: Settings) -> "Layout":
        return cls(Shape.parse(settings["shape"]), *(settings[name] for name in _AXES))

    def _place_a(self, padded_rows: int) -> Operand:
        """A product's scales are [K block][row], with its rows padded to 4: cuBLAS's order."""
        scales = self.scales_along_k * sum(round_up(rows, 4) for rows in self.rows)
        if self.order[0] == "t":
            return Operand(padded_rows, self.shape.m, self.stride, 1, scales)
        pitch = round_up(self.shape.m, 128 // self.element_bytes)
        return Operand(self.batch * pitch, pitch, self.stride, pitch, scales)

    def _place_b(self) -> Operand:
        """A product's block scales are [N block][K block], with the K blocks padded to 4."""
        is_across, count = self.order[1] == "t", len(self.rows)
        pitch = round_up(self.shape.n, 128 // self.element_bytes if is_across else 16)
        scales = pitch * self.scales_along_k
        if self.scaling == "block":
            scales = ceil_div(self.shape.n, SCALE_BLOCK) * round_up(self.scales_along_k, 4)
        return Operand(count * pitch, pitch, self.stride, pitch if is_across else 1, count * scales)

    def scales_at(self, operand: Operand) -> int:
        """Where its scales begin, in bytes from the operand's start."""
        return operand.rows * self.row_bytes

    @cached_property
    def products(self) -> list[Product]:
        """The products that have rows."""
        products, d_row, a_scale, b_scales = [], 0, 0, self.b.scales // len(self.rows)
        for at, rows in enumerate(self.rows):
            a_row = at * self.a.pitch if self.batch > 1 else d_row
            products.append(Product(rows, a_row, at * self.b.pitch, d_row, a_scale, at * b_scales))
            d_row, a_scale = d_row + rows, a_scale + round_up(rows, 4) * self.scales_along_k
        return [product for product in products if product.rows]

    @property
    def summing_error(self) -> float:
        """What the accumulator may cost, relative to the largest answer.

        Rounding errors add as a random walk. Those of truncation, which is how tensor cores add into f32,
        add in proportion to the steps. At a long K this proves little; hence exact_operands.py.
        """
        if self.accumulate_type == "s32":
            return 0.0
        steps = ceil_div(self.shape.k * self.element_bytes, 32)
        summing = 2.0**-10 * (2 + sqrt(steps)) if self.accumulate_type == "f16" else 2.0**-22 * (4 + steps)
        if self.input_type in FP8:
            summing += 2.0**-13 * (16 + steps if self.fast_accumulate else 16)
        return min(summing, 0.5)
