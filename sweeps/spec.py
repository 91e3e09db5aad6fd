"""A sweep: what a spec says, checked, and the points that it stands for."""

import os
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_serializer, model_validator
from pydantic.json_schema import SkipJsonSchema

from ..kernels.axes import Choice
from ..kernels.errors import BadInput
from ..kernels.point import Point, Timing
from ..kernels.workloads import DEFAULT, WORKLOADS
from .cases.case import DIMENSIONS
from .cases.sources import as_served, read_cases
from .expansion import Expansion
from .kernel import KernelSection
from .kernel.axis_checks import AxisChecks, names_used
from .parsing.errors import SpecError, under
from .parsing.fields import ENTRIES, PAIRS, Section, as_list, decimal, matching, read_as, whole
from .parsing.load import SpecFile
from .parsing.values import compact, parse, resolve_commas
from .search import Problems, Search

PLACEMENT = Choice("", "Whether a point runs on each GPU model or GPU.", choices=("per_model", "every_gpu"))

Line = Annotated[str, matching(".+", "a line of text; write one, or remove this")]
WorkloadName = Annotated[str, BeforeValidator(lambda raw: parse(Choice("", "", choices=(*WORKLOADS,)), raw))]
Entries = Annotated[list[dict[str, Any]], Field(fail_fast=True), ENTRIES]
Condition = Annotated[Line, AfterValidator(resolve_commas)]
Conditions = Annotated[list[Condition], Field(max_length=200), ENTRIES]


def _complete(point: Mapping[str, Any], axes: Mapping[str, Any]) -> dict[str, Any]:
    """An included point with a null for each axis that it does without, so that it takes none from `axes`."""
    lacking = [name for name in axes if name not in point and not (name in DIMENSIONS and "shape" in point)]
    return dict(point) | dict.fromkeys(lacking)


def stored_spec(data: Mapping[str, Any], version: int) -> dict[str, Any]:
    """A manifest's spec, such that it gives the points that it gave when it was stored."""
    if version > 2 or not data:
        return dict(data)
    spec = {"stored_format": version, **data}
    if spec.get("include"):
        spec["include"] = [_complete(point, spec.get("axes", {})) for point in spec["include"]]
    if spec.get("where"):
        spec["where"] = [re.sub(",(?=[0-9])", ", ", condition) for condition in spec["where"]]
    return spec


class Protocol(Section):
    warmup: Annotated[int, whole(0, 1_000_000)] | None = Field(None, description="Untimed launches first.")
    launches: Annotated[int, whole(1, 1_000_000)] | None = Field(None, description="Timed launches.")
    idle_s: Annotated[float, decimal(0, 3600)] | None = Field(None, description="A pause before each point.")

    def fixed(self) -> Timing | None:
        asked = self.model_dump(exclude_none=True)
        return Timing(**asked) if asked else None


class Sweep(Section):
    """Once made, its sections have canonical values, with ranges, `all` and the cases written out."""

    name: Line = Field("sweep", description="The `sweep` column of the rows. By default the file's stem.")
    description: Line | None = Field(None, description="One line on what the sweep is for.")
    workload: WorkloadName = Field(DEFAULT.name, description="What to measure.")
    axes: Annotated[dict[str, Any], PAIRS] = Field({}, description="The values to combine.")
    cases: Any = Field(None, description="Values to combine with the axes: a list, a CSV file or a model.")
    exclude: Entries = Field([], description="Combinations to leave out.")
    where: Conditions | None = Field(None, description="Conditions that every combination must meet.")
    search: Search | None = Field(None, description="Finds each problem's best point without the whole grid.")
    include: Entries = Field([], description="Single points to add.")
    repeats: Annotated[int, whole(1, 1_000_000)] = Field(1, description="How often each point is measured.")
    duration_s: Annotated[float, decimal(0.001, 1e7)] | None = Field(None, description="A burn-in's length.")
    timeout_s: Annotated[float, decimal(0.001, 86_400)] = Field(60.0, description="The limit for one point.")
    placement: Annotated[str, read_as(PLACEMENT)] = Field("per_model", description=PLACEMENT.description)
    timing: Protocol | None = Field(None, description="A fixed protocol, in place of the timer's choices.")
    kernel: KernelSection | None = Field(None, description="Your kernel, if the workload takes one.")
    # Of a stored run whose format is older than the rules above. It keeps the meaning that it had.
    stored_format: SkipJsonSchema[int | None] = Field(None, repr=False)

    @classmethod
    def load(cls, spec: str | os.PathLike[str], overrides: Sequence[str] = ()) -> Self:
        """Reads a file or a bundled sweep. Each override is `AXIS=VALUES`. Raises `BadInput`."""
        return cls._from_file(SpecFile.read(spec), overrides)

    @classmethod
    def from_data(cls, data: Mapping[str, Any], overrides: Sequence[str] = ()) -> Self:
        """Reads what `to_data` gave, or a spec as a dict. Raises `BadInput`."""
        return cls._from_file(SpecFile(data), overrides)

    @classmethod
    def _from_file(cls, file: SpecFile, overrides: Sequence[str]) -> Self:
        file.override(overrides)
        context = {"folder": file.path.parent, "overridden": file.overrides}
        try:
            with under():
                sweep = cls.model_validate(file.data, context=context)
        except SpecError as error:
            raise BadInput(file.locate(error)) from None
        if file.document:
            unused = AxisChecks(sweep.kernel.frozen, sweep.expansion).unused_axes() if sweep.kernel else ()
            # A rule that an override has made idle is not the spec's mistake.
            stated_rules = 0 if overrides else len(as_list(file.data.get("exclude")))
            for warning in (*sweep.expansion.idle_rules(stated_rules), *unused):
                warnings.warn(file.locate(warning), stacklevel=3)
        return sweep

    def to_data(self) -> dict[str, Any]:
        """JSON data that needs no file, and that `from_data` turns into the same points."""
        return self.model_dump(mode="json", exclude_none=True)

    def stored_files(self) -> list[str]:
        """The user's files whose text goes into the store with a run."""
        codes = (self.kernel.frozen.source, *self.kernel.frozen.functions.values()) if self.kernel else ()
        return list(dict.fromkeys(path for code in codes for path in (code.path, *code.files)))

    def count(self) -> int:
        """The number of distinct points, without repeats. Of a search, the most that it measures."""
        return self.problems.count if self.problems else self.expansion.count

    def expected_rows(self) -> int:
        """For one GPU model or GPU. A search corrects the figure as it goes."""
        again = sum(map(self.problems.final_rows, self.problems.by_id.values())) if self.problems else 0
        return self.count() * self.repeats + again

    def points(self) -> Iterator[Point]:
        """The distinct points in a fixed order, in which those of one kernel are adjacent."""
        if self.search:
            raise BadInput(f"{self.name} is a search, which chooses its points as it runs")
        return map(self.point, self.expansion)

    def point(self, axes: Mapping[str, Any]) -> Point:
        """The point for canonical axis values, with this sweep's timing, kernel and label."""
        expansion, kernel = self.expansion, self.kernel and self.kernel.frozen
        point = expansion.workload.point(expansion.with_shape(axes), self._timing, kernel)
        label = expansion.label_of(point.axes)
        if self.stored_format:
            point = expansion.workload.point(expansion.workload.as_stored(point.axes), self._timing, kernel)
        return replace(point, label=label) if label else point

    @cached_property
    def _timing(self) -> Timing | None:
        return self.timing and self.timing.fixed()

    @cached_property
    def expansion(self) -> Expansion:
        return self._expand()

    @cached_property
    def problems(self) -> Problems | None:
        """The problems of a search."""
        return self.search and Problems(self.search, self.expansion, self._timing)

    def _expand(self, overridden: Sequence[str] = (), folder: Path = Path()) -> Expansion:
        workload, kernel = WORKLOADS[self.workload], self.kernel and self.kernel.frozen
        own = [*self.axes, *names_used(kernel)] if kernel else ()
        cases = read_cases(self.cases, workload, folder, own, self.axes)
        autotune = self.kernel and self.kernel.autotune
        pairs, searched = [case.pairs for case in cases], self.search.over if self.search else ()
        given = self.axes.keys() | (set.intersection(*map(set, pairs)) if pairs else set())
        tuned, rules = (autotune.values(), autotune.rules()) if autotune else as_served(cases, self.axes)
        implied = {name: tuned[name] for name in tuned if name not in given}
        sections = self.axes | implied, cases, self.exclude + rules, self.where or (), self.include
        expansion = Expansion(workload, *sections, overridden, searched, implied)
        if autotune:
            autotune.require_known(expansion)
        if kernel:
            AxisChecks(kernel, expansion).check(is_stored=bool(self.stored_format))
        return expansion

    @model_validator(mode="after")
    def _check_points(self, info: Any) -> Self:
        takers = [name for name, workload in WORKLOADS.items() if workload.has_kernel_section]
        if self.kernel and self.workload not in takers:
            raise SpecError(f"only `workload: {'` or `'.join(takers)}` has a kernel section", "kernel")
        if self.workload in takers and not self.kernel:
            raise SpecError(f"{self.workload} needs a kernel section, with source and entry", "workload")
        if self.search and self.placement != "per_model":
            cause = "a search shares its points among the GPUs of a model, so it cannot run on every GPU"
            raise SpecError(f"{cause}; run its winners as a sweep of their own", "placement")
        expansion = vars(self)["expansion"] = self._expand(**(info.context or {}))
        if self.duration_s and (self.search or "sustained" not in expansion.all_values_of("mode")):
            raise SpecError("a burn-in needs points with mode: sustained, and no search", "duration_s")
        if (section := self.kernel) and (section.problem is not None or section.setup or not section.flops):
            stated = section.model_dump(exclude_none=True)
            problem = AxisChecks(section.frozen, expansion).problem_axes(stated)
            vars(self)["kernel"] = section.model_copy(update={"problem": problem})
        vars(self).update(
            problems=self.problems,
            axes={name: list(values) for name, values in expansion.axes.items()},
            cases=[case.to_data() for case in expansion.cases] or None,
            exclude=[{name: list(values) for name, values in rule.items()} for rule in expansion.exclude],
            where=[condition.text for condition in expansion.where] or None,
            include=[_complete(single.to_data(), expansion.axes) for single in expansion.singles],
        )
        return self

    @field_serializer("axes")
    def _with_ranges(self, axes: dict[str, Any]) -> dict[str, Any]:
        return {name: compact(values) for name, values in axes.items()}

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """Checks and expands the copy, which pydantic would give this sweep's points."""
        return self.from_data(self.to_data() | dict(update or {}))
