"""Takes what a user's `setup` returned apart: into buffers of bytes, and a tree that says what lies in them.

A launch gets the same tree over its own copies of the buffers. Views of one array stay views, strides stay as
they are, and a table of addresses points into the copies.
"""

from bisect import bisect_right
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import permutations
from math import prod
from typing import Any, NamedTuple

import numpy as np

from ...kernels.errors import Failed
from ...kernels.hardware import DTYPES
from ...kernels.workloads.custom.arguments import Argument

FROM_SETUP = "setup"  # as an argument's `fill`
NO_OUTPUT = "the function returns no array, so nothing can be checked; return what it writes"
ALIGNMENT = 16  # that an array keeps, since compilers specialise on it
MAX_ADDRESSES = 2**20  # in a table
TYPE_NAMES = {dtype.numpy: name for name, dtype in DTYPES.items() if dtype.bits >= 8 and name != "tf32"}


@dataclass(frozen=True)
class Layout:
    """An array within a buffer. Its offset and strides are in bytes, and without strides it is row-major."""

    buffer: str
    dtype: str  # its name in torch and NumPy
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None = None
    offset: int = 0
    requires_grad: bool = False

    @classmethod
    def of(cls, argument: Argument) -> "Layout":
        return cls(argument.name, DTYPES[argument.type].numpy, argument.shape)


@dataclass(frozen=True)
class AddressTable:
    """An array of addresses, each as a buffer and an offset. Without a buffer, the offset is the value."""

    dtype: str
    shape: tuple[int, ...]
    entries: tuple[tuple[str | None, int], ...]

    def values(self, address_of: Callable[[str], int]) -> np.ndarray:
        values = [offset + (address_of(buffer) if buffer else 0) for buffer, offset in self.entries]
        return np.array(values, self.dtype)


class Span(NamedTuple):
    """Memory of the host or the GPU that becomes a buffer, after `lead` bytes."""

    start: int
    end: int
    lead: int
    argument: Argument


class SetupResult:
    """One call's result. It keeps the arrays alive, so that its `spans` may be copied."""

    def __init__(
        self, returned: object, declared: Sequence[Argument], is_gpu_address: Callable[[int], bool]
    ) -> None:
        values = checked(returned, declared)
        buffers = {one.name: one for one in declared if one.size and one.name in values}
        values |= {name: _converted(values[name], one) for name, one in buffers.items()}
        values = map_leaves(_with_positive_strides, values)
        self._arrays = {path: leaf for path, leaf in leaves(values) if is_array(leaf)}

        self._declared = {name: Span(*_extent(values[name]), 0, one) for name, one in buffers.items()}
        for first, second in permutations(self._declared.values(), 2):
            if first.argument.output and first.start < second.end and second.start < first.end:
                names = f"{first.argument.name} and {second.argument.name}"
                raise Failed(f"setup gave {names} the same memory, and each argument has its own; copy one")
        self._others = _merged({path: array for path, array in self._arrays.items() if path not in buffers})
        self.spans = [*self._declared.values(), *sorted(self._others, key=lambda span: span.argument.name)]
        self._is_gpu_address = is_gpu_address
        paths = iter(self._arrays)
        self.tree: dict[str, Any] = map_leaves(
            lambda leaf: self._place(next(paths)) if is_array(leaf) else leaf, values
        )

    def _place(self, path: str) -> Layout | AddressTable:
        array = self._arrays[path]
        if table := self._as_table(path, array):
            return table
        if path in self._declared:
            return Layout.of(self._declared[path].argument)
        start, end = _extent(array)
        span = next(one for one in self._others if one.start <= start and end <= one.end)
        offset, requires_grad = span.lead + start - span.start, getattr(array, "requires_grad", False)
        kind = dtype_name(array), tuple(array.shape), strides_of(array)
        return Layout(span.argument.name, *kind, offset, requires_grad)

    def _as_table(self, path: str, array: Any) -> AddressTable | None:
        if dtype_name(array) not in ("int64", "uint64") or not 0 < prod(array.shape) <= MAX_ADDRESSES:
            return None
        values = _on_host(array).ravel()
        if not self._locate(largest := int(values.max()))[0] and not self._is_gpu_address(largest):
            return None
        entries = tuple(map(self._locate, values.tolist()))
        if any(not buffer and self._is_gpu_address(value) for buffer, value in entries):
            raise Failed(
                f"setup's {path} has the address of an array that setup does not return; return that too"
            )
        return AddressTable(dtype_name(array), tuple(array.shape), entries)

    def _locate(self, address: int) -> tuple[str | None, int]:
        before = bisect_right(self._others, address, key=lambda one: one.start)
        for span in (*self._declared.values(), *self._others[before - 1 : before]):
            if span.start <= address < span.end:
                return span.argument.name, span.lead + address - span.start
        return None, address


def checked(returned: object, declared: Sequence[Argument]) -> dict[str, Any]:
    """The result with its scalar arguments as numbers, or raises `Failed` if it does not fit them."""
    if not isinstance(returned, Mapping) or not all(isinstance(name, str) for name in returned):
        raise Failed(f"setup must return a dict of arrays and scalars by name, not {type(returned).__name__}")
    values = dict(returned)
    for one in declared:
        if one.name not in values:
            if one.value is None and not one.size:
                raise Failed(f"{one.name} has no size and no value, and setup does not return it")
            continue
        value = values[one.name]
        shape = tuple(value.shape if is_array(value) else np.shape(value))
        if prod(shape) != (one.size or 1) or (len(shape) == len(one.shape) and shape != one.shape):
            raise Failed(f"setup gave {one.name} the shape {list(shape)}, and `arguments` {list(one.shape)}")
        if not one.size:
            kind = float if DTYPES[one.type].is_float else object
            values[one.name] = _converted(value, one).astype(kind).item()
    return values


def require_axes_kept(made: Collection[str], axes: Collection[str], takes: Callable[[str], bool]) -> None:
    """Refuses a result that replaces an axis unseen, since the row would name a value that nothing got."""
    for name in made:
        if name in axes and name not in ("cache", "mode") and not takes(name):
            raise Failed(f"setup returns {name}, which would hide the axis of that name; rename one of them")


def require_alike(first: Mapping[str, Any], second: Mapping[str, Any]) -> None:
    """One captured launch serves both sets of inputs, so only the contents of arrays may differ."""
    ours, theirs = dict(leaves(first)), dict(leaves(second))
    for path in ours | theirs:
        if path not in ours or path not in theirs or not _are_equal(ours[path], theirs[path]):
            raise Failed(
                f"setup's {path} differs between two seeds in more than an array's values; return "
                "what varies as an array of one shape, in no class of yours, and draw sizes from a fixed seed"
            )


def _are_equal(first: Any, second: Any) -> bool:
    try:
        return bool(first == second or (first != first and second != second))  # the second is for NaN
    except (RuntimeError, ValueError):  # an object that compares the arrays in it
        return False


def is_array(value: object) -> bool:
    """Of NumPy, CuPy or torch. Their scalars and dtypes have a shape too, and no data."""
    is_on_gpu = hasattr(type(value), "__cuda_array_interface__")
    return is_on_gpu or isinstance(value, np.ndarray) or hasattr(value, "data_ptr")


def dtype_name(array: Any) -> str:
    return str(array.dtype).removeprefix("torch.")


def leaves(tree: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """What the dicts, lists and tuples of a tree hold, each with a name such as `weights[0]`."""
    if not isinstance(tree, Mapping | list | tuple):
        yield path, tree
        return
    for key, branch in tree.items() if isinstance(tree, Mapping) else enumerate(tree):
        yield from leaves(branch, f"{path}[{key!r}]" if path else str(key))


def map_leaves(change: Callable[[Any], Any], tree: Any) -> Any:
    if isinstance(tree, Mapping):
        return {key: map_leaves(change, branch) for key, branch in tree.items()}
    if not isinstance(tree, list | tuple):
        return change(tree)
    return getattr(tree, "_make", type(tree))([map_leaves(change, branch) for branch in tree])


def buffers_under(tree: Any) -> set[str]:
    """The buffers that a tree's arrays lie in, or point into."""
    found = {leaf.buffer for _, leaf in leaves(tree) if isinstance(leaf, Layout)}
    tables = (leaf for _, leaf in leaves(tree) if isinstance(leaf, AddressTable))
    return found | {buffer for table in tables for buffer, _ in table.entries if buffer}


def _converted(value: Any, argument: Argument) -> Any:
    """Row-major values of the argument's type: the array itself, if it has them."""
    dtype = DTYPES[argument.type]
    if is_array(value) and argument.size and dtype_name(value) == dtype.numpy:
        is_torchs = hasattr(value, "contiguous")
        return value.contiguous() if is_torchs else value.astype(value.dtype, "C", copy=False)
    given = _on_host(value)
    if given.dtype.kind in "OSUc":
        raise Failed(f"setup gave {argument.name} as {given.dtype}, and not as real numbers")
    with np.errstate(all="ignore"):
        converted = given.astype(dtype.numpy, "C")
    has_same_bits = given.dtype.kind in "iu" and given.itemsize == converted.itemsize
    if not (dtype.is_float or has_same_bits or (converted == given).all()):
        raise Failed(f"setup gave {argument.name} values that {argument.type} cannot hold")
    return converted


def _on_host(value: Any) -> np.ndarray:
    if hasattr(value, "detach"):  # torch's, whose narrow floats NumPy does not take
        return (value.double() if value.is_floating_point() else value).detach().cpu().numpy()
    return value.get() if is_array(value) and not isinstance(value, np.ndarray) else np.asarray(value)


def _with_positive_strides(leaf: Any) -> Any:
    return leaf.copy() if is_array(leaf) and min(strides_of(leaf), default=0) < 0 else leaf


def strides_of(array: Any) -> tuple[int, ...]:
    return (
        tuple(step * array.itemsize for step in array.stride()) if hasattr(array, "stride") else array.strides
    )


def _extent(array: Any) -> tuple[int, int]:
    """The address of its first byte, and the one after its last."""
    if isinstance(array, np.ndarray):
        start = array.ctypes.data
    else:
        start = array.data_ptr() if hasattr(array, "data_ptr") else array.data.ptr
    return start, start + span_bytes(array.shape, strides_of(array), array.itemsize)


def span_bytes(shape: Sequence[int], strides: Sequence[int], itemsize: int) -> int:
    last = sum((extent - 1) * stride for extent, stride in zip(shape, strides, strict=True))
    return last + itemsize if all(shape) else 0


def _merged(arrays: Mapping[str, Any]) -> list[Span]:
    """A span for each set of arrays that overlap, named after its first, by rising address."""
    spans: list[Span] = []
    for path, array in sorted(arrays.items(), key=lambda item: _extent(item[1])[0]):
        start, end = _extent(array)
        if spans and start < spans[-1].end:
            spans[-1] = spans[-1]._replace(end=max(end, spans[-1].end))
        else:
            buffer = Argument(f"setup's {path}", TYPE_NAMES.get(dtype_name(array), "u8"))
            spans.append(Span(start, end, start % ALIGNMENT, buffer))
    return [span._replace(argument=_sized(span)) for span in spans]


def _sized(span: Span) -> Argument:
    size = max(1, -(-8 * (span.lead + span.end - span.start) // DTYPES[span.argument.type].bits))
    return replace(span.argument, size=size, shape=(size,))
