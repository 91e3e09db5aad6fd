"""What a workload owns: its axes, which of their combinations exist, and the plan for a point on a GPU."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from math import gcd
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..axes import Axis, Choice, Integer, Settings, Value
from ..errors import BadInput, Failed
from ..hardware import TYPE_ALIASES, Gpu
from ..instructions import INPUT_TYPES
from ..plan import Analysis, Plan
from ..point import Point, Timing
from ..row import Row
from ..toolchain import Audit
from ..user_kernel import UserKernel

INPUT_TYPE = Choice(
    "input_type", "The type of A and B.", choices=INPUT_TYPES, aliases=TYPE_ALIASES, default="f16"
)
ACCUMULATE_TYPE = Choice(
    "accumulate_type",
    "The accumulator's type. By default f32, s32 for integers, and f64 for f64.",
    choices=("f16", "f32", "f64", "s32"),
    aliases=TYPE_ALIASES,
)
FILL = Choice(
    "fill",
    "Operand values, seeded. Uniform is -0.5 to 0.5. Zeros draw less power, so the clock stays higher.",
    choices=("normal", "uniform", "zeros"),
    aliases={"zero": "zeros", "randn": "normal"},
    default="normal",
)
MODE = Choice(
    "mode",
    "A burst is timed at once; sustained is timed after the clock has settled under this load.",
    choices=("burst", "sustained"),
    default="burst",
)
WARPS = Integer("warps_per_block", "Warps in a block.", maximum=1024, default=4)
BLOCKS = Integer("blocks_per_sm", "Blocks that every SM holds at once.", maximum=1024, default=1)
SMEM_PADDING = Integer(
    "smem_padding",
    "Bytes after each 128-byte row of shared memory. 16 avoids bank conflicts; 0 makes them 8-way.",
    minimum=0,
    maximum=256,
    multiple_of=16,
    default=16,
)
SMEM_ROW_BYTES = 128  # as in a GEMM's tile of 64 halves, which unpadded puts every row on the same banks
SETTLE_S = 3.0  # NVIDIA's advice for GEMM benchmarks
SUSTAIN_S = 2.6  # two swings of an H100's power controller, which moves the clock by some percent


def conflict_ways(pitch_bytes: int) -> int:
    """How many of a matrix's 8 rows of 16 bytes fall on the same banks of shared memory."""
    return gcd(pitch_bytes // 16, 8)


class Output(NamedTuple):
    """A buffer that a kernel writes: its element type, such as `f32`, and the values that it should get."""

    type: str
    expected: ArrayLike


class Workload(ABC):
    name: str
    # In the order of expansion. Axes that change the kernel come first, so its points stay together.
    axes: tuple[Axis, ...]
    # The only axes that `defaults` and `why_not` read, so a large sweep is counted without visiting it.
    coupled: tuple[str, ...] = ()
    # The axes whose values decide the kernel's source, to estimate how many kernels a sweep compiles.
    compiled: tuple[str, ...] = ()
    plans_own_tiles = False  # then the card and the other axes may bring more kernels than that
    # Whether a spec brings the kernel, in its `kernel` section, and may then add axes of its own.
    has_kernel_section = False

    # Rows compete for `best` when they agree on the axes of `problem`. Every other axis only tunes.
    problem: tuple[str, ...] = ("instruction", "shape", "input_type", "accumulate_type")
    # These move a time and not the work per cycle, so only rows that are ranked by time must agree on them.
    conditions: tuple[str, ...] = ("fill", "cache", "mode")
    # The column that ranks and charts its rows: `tflops`, or for a loop that counts its own cycles,
    # `fma_per_clk_per_sm` or `bytes_per_clk_per_sm`.
    rate = "tflops"
    # The `instruction` that the report holds the others against, and its name in words.
    baseline: tuple[str, str] | None = None
    # Where tuning can change a launch's flops, rows that differ in them are different problems.
    tuning_changes_flops: bool = True
    # What a prediction cannot tell of a point that has neither a model nor a kernel, for a run's summary.
    unpredicted = "Only a GPU can time a library's call."

    def __init_subclass__(cls) -> None:
        """Refuses a misspelt name, which would let different problems compete, or match nothing."""
        columns = Row.__annotations__.keys()
        known = {axis.name for axis in getattr(cls, "axes", ())} | columns
        unknown = {*cls.coupled, *cls.compiled, *cls.problem, *cls.conditions} - known | {cls.rate} - columns
        if unknown:
            raise TypeError(f"{cls.__name__} names {min(unknown)}, which is no axis of it and no column")

    @property
    def is_builtin(self) -> bool:
        """Whether it is part of the package, and so on every node. Any other travels with the run."""
        return type(self).__module__.startswith("tcsweep.")

    def problem_axes(self, spec: Mapping[str, Any]) -> set[str]:
        """The axes that state the problem in a sweep, given as `Sweep.to_data()`."""
        return set(self.problem)

    def defaults(self, axes: Settings) -> dict[str, Value]:
        """What stands for an axis that a point leaves out."""
        return {axis.name: axis.default for axis in self.axes if axis.default is not None}

    def settings(self, axes: Settings) -> Settings:
        return {**self.defaults(axes), **axes}

    def point(self, axes: Settings, timing: Timing | None = None, kernel: UserKernel | None = None) -> Point:
        """The point for canonical axis values. Writing a default out gives the same point as omitting it."""
        defaults = self.defaults(axes)
        asked = {name: value for name, value in axes.items() if value != defaults.get(name)}
        return Point(self.name, asked, timing, kernel)

    def as_stored(self, axes: Settings) -> Settings:
        """What these axes meant in a run of store format 1 or 2."""
        return axes

    def why_not(self, settings: Settings) -> str | None:
        """Why no GPU has this combination, or None if some GPU does."""
        return None

    def layers(self, config: Any, tensor_parallel: int, **options: Any) -> list[dict[str, Value]]:
        """The cases that a model's config.json stands for. Raises `BadInput`."""
        other = next(other.name for other in Workload.__subclasses__() if "layers" in vars(other))
        raise BadInput(f"a model's layers are no cases of {self.name}; use `workload: {other}`")

    def burst_s(self, settings: Settings) -> float:
        """A rough time for one point in burst mode with its kernel built, to estimate a run's length."""
        return 0.003

    def estimate_s(self, point: Point) -> float:
        settings = self.settings(point.axes)
        idle_s = (point.timing and point.timing.idle_s) or 0.0
        load_s = settings.get("load_s", SETTLE_S + SUSTAIN_S) if settings.get("mode") == "sustained" else 0.0
        return self.burst_s(settings) + idle_s + load_s

    @abstractmethod
    def plan(self, point: Point, gpu: Gpu) -> Plan:
        """The kernel and launch for a point. Pure. Raises `Unsupported` or `Infeasible`."""

    def arguments(self, settings: Settings, plan: Plan, rng: np.random.Generator) -> dict[str, Any]:
        """The kernel's parameters in order: NumPy arrays and scalars, and an `Output` for each result.

        It is called twice, and should draw its inputs from `rng`. One with a runner needs none.
        """
        raise Failed(f"the workload {self.name} has no `arguments`, so nothing can be launched and checked")

    def guess_us(self, point: Point, gpu: Gpu) -> float | None:
        """A rough time for a point that `plan` accepts. A search tries the fastest first; no row holds it."""
        return None

    def written_bytes(self, plan: Plan) -> float | None:
        """Of the plan's `bytes`, those that it writes, which may stay in the L2. None if that is unknown."""
        return None

    def model(self, plan: Plan, gpu: Gpu, audit: Audit | None, warps_per_sm: int) -> Row:
        """The model's columns for a planned point, where the workload has a model."""
        return {}

    def predict(self, analysis: Analysis, gpu: Gpu, row: Row) -> Row:
        """The columns that only a prediction gets, given the rest of its row: its time, rate and error."""
        return {}

    def smoke_tests(self, gpu: Gpu) -> dict[str, Point]:
        """The points that `doctor` measures on a GPU, by the name under which it shows them."""
        return {}

    def explain_model(self, analysis: Analysis, gpu: Gpu, warps_per_sm: int) -> Iterable[str]:
        return ()

    def advise(self, analysis: Analysis, gpu: Gpu, row: Mapping[str, Any]) -> Iterable[str]:
        """What to change about a point, given its stored row."""
        return ()
