"""The crossing of a spec's axes, less what no GPU has and what is excluded. It is counted without a visit.

Only the workload's coupled axes decide what exists, so only their combinations are tried. The others are
free: their values multiply. Exclude rules are bits of a mask, which holds the rules that still match
after the axes seen so far. A point is excluded if a bit is left at the end.
"""

import random
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import product
from math import prod
from typing import Any

from ..kernels.axes import Value
from ..kernels.workloads import Workload
from .combinations import verdicts
from .reading.errors import Fault

MAX_POINTS = 2_000_000
TOO_MANY = f"the sweep expands past the limit of {MAX_POINTS:,} points; split it, or shorten an axis"
# These two bound the time that it takes to refuse a spec.
_MAX_TRIED = 100_000
_MAX_COUNTING_STEPS = 2_000_000

Axes = Mapping[str, Sequence[Value]]


class Crossing:
    def __init__(self, workload: Workload, axes: Axes, exclude: Sequence[Axes]) -> None:
        """`axes` is in the order of expansion."""
        self.workload = workload
        self.axes = axes
        self.coupled = [name for name in axes if name in workload.coupled]
        self.free = [name for name in axes if name not in workload.coupled]
        self.count = 0
        self.excluded = 0
        self.left_out: Counter[str] = Counter()  # crossings by the reason that no GPU has them
        # The combinations of coupled values that have points, with their masks.
        self.combinations: dict[tuple[Value, ...], int] = {}
        self._rules = _Rules(exclude)
        self._groups = [self._rules.group(name, axes[name]) for name in self.free]
        self._kept_memo: dict[tuple[int, int], int] = {}
        self._steps = 0
        self._matched = 0
        self._live_groups: set[tuple[int, int]] = set()
        self._live_coupled: set[tuple[str, Value]] = set()
        self._masks_by_point: dict[tuple[Value | None, ...], int] = {}
        self._combine()

    def _combine(self) -> None:
        workload, rules = self.workload, self._rules
        each = prod(len(self.axes[name]) for name in self.free)
        fixed = [name for name in rules.names if name not in self.free]
        may_be_too_large = prod(map(len, self.axes.values())) > MAX_POINTS
        coupled = {name: self.axes[name] for name in self.coupled}
        for tried, (asked, reason, covered) in enumerate(verdicts(workload, coupled)):
            if may_be_too_large and tried > _MAX_TRIED:
                raise Fault(TOO_MANY, "axes")
            if reason:
                self.left_out[reason] += each * covered
                continue
            point = workload.point(asked).axes
            mask = rules.matching(workload.settings(point), fixed) if fixed else rules.every
            if kept := self._kept(0, mask):
                self._live_coupled.update(asked.items())
            identity = self._identity(point)
            if identity in self._masks_by_point:
                continue
            self._masks_by_point[identity] = mask
            self.count += kept
            self.excluded += each - kept
            if kept:
                self.combinations[tuple(asked.values())] = mask
            if self.count > MAX_POINTS:
                raise Fault(TOO_MANY, "axes")

    def _identity(self, asked: Mapping[str, Value]) -> tuple[Value | None, ...]:
        return tuple(map(asked.get, self.workload.coupled))

    def _kept(self, depth: int, mask: int) -> int:
        """How many combinations of the free axes from `depth` on escape the rules in `mask`."""
        if depth == len(self.free):
            self._matched |= mask
            return 0 if mask else 1
        if (depth, mask) not in self._kept_memo:
            self._steps += 10 + len(self._groups[depth])
            if self._steps > _MAX_COUNTING_STEPS:
                raise Fault("these rules overlap in too many ways to count; use fewer", "exclude")
            total = 0
            for group, values in self._groups[depth].items():
                if kept := self._kept(depth + 1, mask & group):
                    self._live_groups.add((depth, group))
                    total += kept * len(values)
            self._kept_memo[depth, mask] = total
        return self._kept_memo[depth, mask]

    def unused(self, name: str) -> set[Value]:
        """The values of an axis that are in no point."""
        if name in self.coupled:
            return {value for value in self.axes[name] if (name, value) not in self._live_coupled}
        depth = self.free.index(name)
        dead = [
            values for mask, values in self._groups[depth].items() if (depth, mask) not in self._live_groups
        ]
        return set().union(*dead)

    def idle_rules(self) -> list[int]:
        """The indices of the exclude rules that match nothing."""
        return [i for i in range(self._rules.every.bit_length()) if not self._matched >> i & 1]

    def has(self, asked: Mapping[str, Value]) -> bool:
        """Whether the point with these axes, as `Workload.point` gives them, is in the crossing."""
        settings = self.workload.settings(asked)
        mask = self._masks_by_point.get(self._identity(asked))
        return (
            mask is not None
            and all(name in self.axes or name in self.workload.coupled for name in asked)
            and all(settings.get(name) in values for name, values in self._free_sets.items())
            and not mask & self._rules.matching(settings, self.free)
        )

    @cached_property
    def _free_sets(self) -> dict[str, frozenset[Value]]:
        return {name: frozenset(self.axes[name]) for name in self.free}

    def __iter__(self) -> Iterator[dict[str, Value]]:
        names = list(self.axes)
        # A tree of the coupled values, with the masks for leaves, lets the walk skip what does not exist.
        tree: dict[Any, Any] = {}
        for values, mask in self.combinations.items():
            *path, leaf = (None, *values)
            node = tree
            for value in path:
                node = node.setdefault(value, {})
            node[leaf] = mask
        for head in self._heads(names, (), tree[None], self._rules.every) if tree else ():
            for tail in product(*(self.axes[name] for name in names[len(head) :])):
                yield dict(zip(names, head + tail, strict=True))

    def _heads(
        self, names: list[str], head: tuple[Value, ...], node: dict[Value, Any] | int, mask: int
    ) -> Iterator[tuple[Value, ...]]:
        """The shortest runs of leading values that any values of the other axes make into a point."""
        if isinstance(node, int) and not mask & node:
            yield head
        elif len(head) < len(names):
            name = names[len(head)]
            if isinstance(node, dict) and name in self.coupled:
                for value, child in node.items():
                    yield from self._heads(names, (*head, value), child, mask)
            elif not (isinstance(node, int) and not self._kept(self.free.index(name), mask & node)):
                for value in self.axes[name]:
                    yield from self._heads(names, (*head, value), node, mask & self._rules.mask(name, value))

    def sample(self, size: int) -> Iterator[dict[str, Value]]:
        """Points drawn evenly, the same ones each time."""
        draw = random.Random(0)
        combinations = list(self.combinations.items())
        weights = [self._kept(0, mask) for _, mask in combinations]
        for values, mask in draw.choices(combinations, weights, k=size):
            asked = dict(zip(self.coupled, values, strict=True))
            for depth, (name, groups) in enumerate(zip(self.free, self._groups, strict=True)):
                shares = [len(group) * self._kept(depth + 1, mask & key) for key, group in groups.items()]
                (key,) = draw.choices(list(groups), shares)
                asked[name] = draw.choice(groups[key])
                mask &= key
            yield asked


class _Rules:
    def __init__(self, rules: Sequence[Axes]) -> None:
        self.every = (1 << len(rules)) - 1
        self._silent: dict[str, int] = {}  # by axis, the rules that do not name it and so match any value
        self._naming: dict[str, dict[Any, int]] = {}  # by axis and value, the rules that name the value
        for index, rule in enumerate(rules):
            bit = 1 << index
            for name, values in rule.items():
                self._silent[name] = self._silent.get(name, self.every) & ~bit
                naming = self._naming.setdefault(name, {})
                for value in values:
                    naming[value] = naming.get(value, 0) | bit
        self.names = list(self._silent)

    def mask(self, name: str, value: Value | None) -> int:
        if name not in self._silent:
            return self.every
        return self._silent[name] | self._naming[name].get(value, 0)

    def matching(self, settings: Mapping[str, Value], names: Sequence[str]) -> int:
        mask = self.every
        for name in names:
            mask &= self.mask(name, settings.get(name))
        return mask

    def group(self, name: str, values: Sequence[Value]) -> Mapping[int, Sequence[Value]]:
        """An axis's values, by the rules that they match."""
        if name not in self._silent:
            return {self.every: values}
        silent, naming = self._silent[name], self._naming[name]
        groups: dict[int, list[Value]] = defaultdict(list)
        for value in values:
            groups[silent | naming[value] if value in naming else silent].append(value)
        return groups
