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

    def __init__(
        self, workload: Workload, axes: Axes, cases: list[tuple[Case, ...]], first_slot: int
    ) -> None:
        self.axes = axes
        self.cases = cases  # of each of its shapes
        self.slots = range(first_slot, first_slot + len(cases))
        self.free = [name for name in axes if name not in workload.coupled and len(axes[name]) > 1]
        # The slot and the settings of each combination of the coupled axes that exists.
        self.existing: list[tuple[int, Settings]] = []
        self.left_out: Counter[str] = Counter()  # the other combinations, by the reason that no GPU has them
        coupled = {name: values for name, values in axes.items() if name not in self.free}
        each = prod(len(axes[name]) for name in self.free)
        may_be_too_large = prod(map(len, axes.values())) > MAX_POINTS
        for tried, (codes, settings, reason, covered) in enumerate(_verdicts(workload, coupled)):
            if may_be_too_large and tried > _MAX_TRIED:
                raise SpecError(TOO_MANY, "axes")
            if reason:
                self.left_out[reason] += each * covered
            else:
                self.existing.append((first_slot + codes.get("shape", 0), settings))
        self.count = each * len(self.existing)


def split_by_cases(
    workload: Workload,
    names: Sequence[str],
    axes: Axes,
    cases: Sequence[Case],
    ruled_labels: Collection[Value],
) -> list[Subgrid]:
    """A subgrid for each set of cases that differ only in shape and label.

    Cases with one shape share a slot, unless a rule names a label, and so may remove one without the other.
    """
    has_shapes = bool(dimension_axes(workload))
    groups: dict[Any, dict[Any, tuple[Case, ...]]] = defaultdict(dict)
    count = 0
    for case in cases:
        fixed = tuple((name, case.axes[name]) for name in names if name in case.axes)
        alone, label = (case,), case.label if case.label in ruled_labels else None
        by_shape = groups[fixed, None if has_shapes else label]  # without shapes, a subgrid has one slot
        for shape in case.shapes(axes) if has_shapes else [None]:
            slot = (shape, label) if label else shape
            by_shape[slot] = by_shape.get(slot, ()) + alone
            count += 1
        if count > MAX_POINTS:
            raise SpecError(TOO_MANY, "cases")
    subgrids: list[Subgrid] = []
    for (fixed, _), by_shape in groups.items():
        values = {**axes, **{name: [value] for name, value in fixed}}
        if has_shapes:
            values["shape"] = [slot[0] if isinstance(slot, tuple) else slot for slot in by_shape]
        ordered = {name: values[name] for name in names if name in values}
        first_slot = subgrids[-1].slots.stop if subgrids else 0
        subgrids.append(Subgrid(workload, ordered, list(by_shape.values()), first_slot))
    return subgrids


def _verdicts(workload: Workload, axes: Axes) -> Iterator[tuple[dict[str, int], Settings, str | None, int]]:
    """Each combination's codes and settings, why no GPU has it, and how many that verdict covers.

    A refusal that read only the leading axes holds for every value of the rest, which are then skipped.
    `all` on several axes makes millions of combinations, of which a few thousand exist.
    """
    sizes = [len(values) for values in axes.values()]
    strides = {name: prod(sizes[position + 1 :]) for position, name in enumerate(axes)}
    index, total = 0, prod(sizes)
    while index < total:
        codes = {name: index // strides[name] % len(values) for name, values in axes.items()}
        asked = _Watched({name: axes[name][code] for name, code in codes.items()})
        settings = _Watched(workload.defaults(asked) | asked.data)
        covered = 1
        reason = workload.why_not(settings)
        if reason:
            read = settings.read if settings.read <= axes.keys() else settings.read | asked.read
            stride = min((strides[name] for name in read if name in strides), default=total)
            covered = stride - index % stride
        yield codes, settings.data, reason, covered
        index += covered


class _Watched(UserDict[str, Any]):
    """A dict that notes which of its values are read."""

    def __init__(self, values: dict[str, Any]) -> None:
        self.data = values
        self.read: set[str] = set()

    def __getitem__(self, name: str) -> Any:
        self.read.add(name)
        return self.data[name]
