"""Splits a grid by its cases, and finds the combinations of each subgrid that some GPU has."""

from collections import Counter, UserDict, defaultdict
from collections.abc import Collection, Iterator, Sequence
from math import prod
from typing import Any

from ...kernels.axes import Settings, Value
from ...kernels.workloads import Workload
from ..cases.case import Case, dimension_axes
from ..parsing.errors import SpecError
from ..parsing.values import MAX_POINTS, TOO_MANY, Axes

_MAX_TRIED = 150_000  # bounds the time that it takes to refuse a spec


class Subgrid:
    """The product of some axes' values, less what no GPU has.

    Only the workload's coupled axes decide that, so only their combinations are tried. An axis with one value
    counts as coupled too, and the others are free.
    """

    def __init__(self, workload: Workload, axes: Axes, cases: list[tuple[Case, ...]]) -> None:
        self.axes = axes
        self.cases = cases  # of each of its shapes
        self.free = [name for name in axes if name not in workload.coupled and len(axes[name]) > 1]
        self.existing: list[tuple[int, Settings]] = []  # combinations of the coupled axes, with shapes' codes
        self.left_out: Counter[str] = Counter()  # the other combinations, by the reason that no GPU has them
        coupled = {name: values for name, values in axes.items() if name not in self.free}
        each = prod(len(axes[name]) for name in self.free)
        sizes = [len(values) for values in coupled.values()]
        strides = {name: prod(sizes[at + 1 :]) for at, name in enumerate(coupled)}
        index, tried, total = 0, 0, prod(sizes)
        while index < total:
            codes = {name: index // strides[name] % len(values) for name, values in coupled.items()}
            asked = _Watched({name: axes[name][code] for name, code in codes.items()})
            settings = _Watched(workload.defaults(asked) | asked.data)
            covered, reason = 1, workload.why_not(settings)
            if reason:
                # A refusal that read only the leading axes stands for every value of the rest. `all` on
                # several axes makes millions of combinations, of which a few thousand exist.
                read = settings.read if settings.read <= axes.keys() else settings.read | asked.read
                stride = min((strides[name] for name in read if name in strides), default=total)
                covered = stride - index % stride
                self.left_out[reason] += each * covered
            else:
                self.existing.append((codes.get("shape", 0), settings.data))
            index, tried = index + covered, tried + 1
            if tried > _MAX_TRIED and each * total > MAX_POINTS:
                raise SpecError(TOO_MANY, "axes")
        self.count = each * len(self.existing)


def split_by_cases(
    workload: Workload, names: Sequence[str], axes: Axes, cases: Sequence[Case], labels: Collection[Value]
) -> Iterator[Subgrid]:
    """A subgrid for each set of cases that differ only in shape and label.

    Cases with one shape share a slot, but for the `labels` that rules name, which may remove one of them.
    """
    has_shapes = bool(dimension_axes(workload))
    groups: dict[Any, dict[Any, tuple[Case, ...]]] = defaultdict(dict)
    count = 0
    for case in cases:
        fixed = tuple((name, (case.axes[name],)) for name in names if name in case.axes)
        alone, label = (case,), case.label if case.label in labels else None
        slots = groups[fixed, None if has_shapes else label]  # without shapes, a subgrid has one slot
        for shape in case.shapes(axes) if has_shapes else [None]:
            slot = (shape, label) if label else shape
            slots[slot] = slots.get(slot, ()) + alone
            count += 1
        if count > MAX_POINTS:
            raise SpecError(TOO_MANY, "cases")
    for (fixed, _), slots in groups.items():
        values = {**axes, **dict(fixed)}
        if has_shapes:
            values["shape"] = [slot[0] if isinstance(slot, tuple) else slot for slot in slots]
        yield Subgrid(workload, {name: values[name] for name in names if name in values}, [*slots.values()])


class _Watched(UserDict[str, Any]):
    """A dict that notes which of its values are read."""

    def __init__(self, values: dict[str, Any]) -> None:
        self.data = values
        self.read: set[str] = set()

    def __getitem__(self, name: str) -> Any:
        self.read.add(name)
        return self.data[name]
