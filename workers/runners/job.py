"""What a runner supplies for a whole kernel: buffers, a launch, and the expected answers."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple

import cupy
import numpy as np

from ...kernels.hardware import DTYPES
from ...kernels.row import Row
from ...kernels.toolchain import Audit
from ..cuda import graphs
from ..cuda.context import Buffer, upload
from ..cuda.helper_kernels import ExpectedValues, HelperKernels
from ..tolerance import UNDEFINED, Tolerance, row_length

Buffers = Mapping[str, Buffer]


class BufferSpec(NamedTuple):
    """A buffer of the launch. An output's first `rows` rows of `columns` values are compared."""

    name: str
    type: str
    bytes: int
    rows: int = 0
    columns: int = 0
    stride: int = 0  # between rows, in values


@dataclass(frozen=True, eq=False)
class InputSet:
    """One set of inputs. An output that has no values here is poisoned before each launch."""

    values: Buffers
    answers: Mapping[str, ExpectedValues]  # empty if they are not known
    words: str = ""  # for messages, where the inputs are unusual


class LaunchSeries(NamedTuple):
    """Launches in a row, and what has to be queued around them, untimed, for their outputs to be ours."""

    launch: Callable[[], None]
    before: Callable[[], None] = lambda: None
    after: Callable[[], None] = lambda: None


class Job:
    arrays: Sequence[BufferSpec] = ()
    cases: Sequence[InputSet] = (InputSet({}, {}),)  # to check and time; two expose a remembered answer
    audit: Audit | None = None  # of all that a launch runs, where that is known
    input_type: str | None = None  # that bounds the rate where the machine code does not say
    stamps: Buffer | None = None  # that its blocks write
    # Says what is wrong with a launch's outputs, beside or in place of the answers.
    judge: Callable[[InputSet, Buffers], str | None] | None = None
    variables: Mapping[str, int] = {}  # the address of each buffer that is a variable, and so has no copies
    remedy = ""  # ends the message of a wrong value
    is_scalar = False  # it has no tensor instruction, though there is no audit to show that
    is_checkable = True  # a wrong kernel could not give the expected answers too
    is_pure = False  # it is ours, and overwrites its outputs whatever they hold, so it may run unbroken
    has_own_data = False  # it reads memory besides its buffers, of which no copies can be made
    may_overlap = False  # a launch may start before the one ahead has ended

    def launcher(self, buffers: Buffers) -> Callable[[], object]:
        """What queues one launch on CuPy's current stream, while a graph is captured."""
        raise NotImplementedError

    def begin(self, buffers: Buffers, reset: Callable[[], None]) -> None:
        """Prepares for the first `bind`. It may launch, each time after `reset` has filled the buffers."""

    def bind(self, calls: Sequence[Buffers]) -> LaunchSeries:
        """Captures one launch on each set of buffers."""
        launchers = list(map(self.launcher, calls))
        graph = graphs.capture(lambda: [launch() for launch in launchers])
        return LaunchSeries(graph.launcher(1 if self.may_overlap else len(calls), keep=launchers))

    def more_cases(self, changed: Collection[str]) -> Iterable[Sequence[InputSet]]:
        """Further cases to check, in ones or twos, once it is known which buffers a launch changes."""
        return ()

    def finish(self, row: Row) -> None:
        """Adds to the row of a job that has been timed."""

    def close(self) -> None:
        """Frees what it holds, after the last launch."""


def output_array(name: str, type_name: str, shape: Sequence[int]) -> BufferSpec:
    size, columns = prod(shape), row_length(shape)
    return BufferSpec(name, type_name, size * DTYPES[type_name].bits // 8, size // columns, columns, columns)


def answers_of(
    helpers: HelperKernels,
    expected: Sequence[Mapping[str, Any]],
    outputs: Sequence[BufferSpec],
    input_types: Collection[str],
    terms: float,
    accumulate_type: str | None,
    stated: Mapping[str, float | None] = {},
    are_types_stated: bool = True,
) -> list[dict[str, ExpectedValues]]:
    """Uploads each input set's expected values, NumPy's or CuPy's, with their tolerances.

    `terms` is the number of values that all the sums of a launch add up, and `stated` a user's tolerances.
    """
    answers: list[dict[str, ExpectedValues]] = [{} for _ in expected]
    for output in outputs:
        arrays = [_uploaded(one[output.name], output) for one in expected]
        levels = [helpers.levels(*array, output.rows, output.columns) for array in arrays]
        length = max(1.0, terms / (output.rows * output.columns))
        asked = accumulate_type, stated.get(output.name), are_types_stated
        limits = Tolerance.of(levels, output.type, input_types, length, *asked)
        sizes = None if limits.sizes is None else upload(limits.sizes)
        for case, array in zip(answers, arrays, strict=True):
            case[output.name] = ExpectedValues(*array, limits, sizes)
    return answers


def _uploaded(values: Any, output: BufferSpec) -> tuple[Buffer, str]:
    """A copy on the GPU, and its type: f64, unless whole numbers are to be compared with whole numbers."""
    if np.ma.is_masked(values):
        values = np.where(values.mask, UNDEFINED.view(np.float64), values.data.astype(np.float64))
    values = values if isinstance(values, cupy.ndarray) else np.asarray(values)
    are_whole = values.dtype.kind in "iub" and not DTYPES[output.type].is_float
    type_name = "f64" if not are_whole else "u64" if output.type == "u64" else "s64"
    values = values.astype(DTYPES[type_name].numpy, order="C", copy=False)
    if isinstance(values, np.ndarray):
        return upload(values), type_name
    return values.ravel().view(np.uint8).copy(), type_name  # as bytes, or CuPy would compile a kernel to copy
