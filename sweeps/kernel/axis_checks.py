"""Checks a kernel section against the spec's axes: every name is known, and every axis reaches the kernel."""

import re
from collections.abc import Collection, Iterator
from difflib import get_close_matches
from typing import Any

from ...kernels import expressions
from ...kernels.axes import Integer, suggest
from ...kernels.errors import Failed
from ...kernels.hardware import DTYPES
from ...kernels.user_kernel import Code, UserKernel
from ...kernels.workloads.custom import CACHE_MODES
from ...kernels.workloads.custom.arguments import ARGUMENT_TYPE, Numbers, TensorMap
from ..expansion import Expansion
from ..parsing.errors import Keys, SpecError, under, unknown
from ..parsing.fields import as_list
from ..parsing.values import IDENTIFIER
from .sources import require_parameters

MAX_TRIED = 5_000  # points, in search of one whose tensor maps are right


def names_used(kernel: UserKernel) -> list[str]:
    """What its expressions, macros and entry may take from the axes."""
    arguments = {argument.name for argument in kernel.arguments if argument.value != argument.name}
    named = {name for _, names in _expressions(kernel) for name in names}
    in_entry = re.findall(IDENTIFIER, kernel.source.entry.partition("<")[2])
    named |= set(kernel.setup.parameters or ()) - {"seed"} if kernel.setup else set()
    return [*sorted(named - arguments - {"sm_count"}), *(kernel.defines or ()), *in_entry]


class AxisChecks:
    def __init__(self, kernel: UserKernel, expansion: Expansion) -> None:
        self._kernel, self._expansion, own = kernel, expansion, expansion.own
        self._built_in = [axis.name for axis in expansion.workload.axes]
        self._axes = [*own, *self._built_in]
        self._expressions = list(_expressions(kernel))
        self._compared = {name for condition in expansion.where for name in condition.variables}
        is_cache_ours = all(str(value).lower() in CACHE_MODES for value in expansion.all_values_of("cache"))
        self._for_us = {"cache"} if is_cache_ours else set()  # the own axes that need not reach the kernel
        macros = own.keys() - self._for_us if kernel.defines is None else kernel.defines
        self.compiled = [*macros, *re.findall(r"(?<![:\w])\w+", kernel.source.entry)]  # these make a kernel

    def check(self, is_stored: bool) -> None:
        """Raises a `SpecError` for the first thing wrong. A name in an expression must be a number."""
        kernel, expansion, axes = self._kernel, self._expansion, self._axes
        for name, keys in expansion.own.items():
            if name == "sm_count":
                raise SpecError("sm_count is the GPU's own; give the axis another name", *keys)
            typo = get_close_matches(name.lower(), self._built_in, n=1, cutoff=0.8)
            if typo and not self._is_used(name):
                raise SpecError(f"nothing uses {name}; the nearest built-in axis is {typo[0]}", *keys)
        for index, name in enumerate(kernel.defines or ()):
            if name not in axes:
                raise SpecError(unknown(name, axes, "axis"), "kernel", "defines", index)
        taken = self._check_arguments()
        numeric = {"sm_count", *(one.name for one in expansion.workload.axes if isinstance(one, Integer))}
        numeric |= {name for name in expansion.own if str not in map(type, expansion.all_values_of(name))}
        for keys, names in self._expressions:
            earlier = kernel.arguments[: int(keys[1])] if keys[0] == "arguments" else kernel.arguments
            numbers = numeric | {one.name for one in earlier if one.value}
            for name in sorted(names - numbers):
                cause = f"{name} is no numeric axis or earlier scalar{suggest(name, sorted(numbers))}"
                raise SpecError(cause, "kernel", *keys)
        self._check_functions(taken)
        self._check_maps()
        if kernel.source.parameters is not None and not is_stored:
            self._check_received(kernel.source.parameters)

    def _check_arguments(self) -> set[str]:
        """Returns the names of the axes and the arguments."""
        taken, arguments = {"sm_count", *self._axes}, self._kernel.arguments
        buffers = [one.name for one in arguments if not one.tensor_map and (one.size or one.shape)]
        for index, one in enumerate(arguments):
            keys = ("kernel", "arguments", index)
            if one.name in taken and one.value != one.name:
                raise SpecError(f"the name {one.name} is taken; give the argument another", *keys, "name")
            if one.tensor_map and one.tensor_map not in buffers:
                cause = f"there is no buffer {one.tensor_map} among: {', '.join(buffers)}"
                raise SpecError(cause, *keys, "tensor_map")
            if not (one.tensor_map or one.type in DTYPES):
                values = self._expansion.all_values_of(one.type)
                with under(*keys, "type", about=f"of the axis {one.type}, " if values else ""):
                    for value in values or [one.type]:
                        ARGUMENT_TYPE.parse(str(value))
            taken.add(one.name)
        return taken

    def _check_functions(self, known: Collection[str]) -> None:
        kernel = self._kernel
        outputs = {argument.name for argument in kernel.arguments if argument.output}
        for key, code in kernel.functions.items():
            if key == "setup":
                require_parameters(code, {"seed", "sm_count", *self._axes}, "kernel", key)
            elif kernel.is_declared and not outputs:
                raise SpecError("nothing to check; mark a buffer with `output: true`", "kernel", key)
            elif not kernel.setup:  # whose names are known only once it has run
                require_parameters(code, known, "kernel", key)
            if key == "check" and outputs and not _read_by(code, outputs):
                raise SpecError(f"{code.entry} takes none of {', '.join(sorted(outputs))}", "kernel", key)
        if kernel.source.is_python and not kernel.setup:
            require_parameters(kernel.source, known, "kernel", "entry")

    def _check_maps(self) -> None:
        """A tensor map that is wrong at every point is the spec's mistake. At some, those are infeasible."""
        specs, expansion, errors = self._kernel.arguments, self._expansion, []
        if not any(one.tensor_map for one in specs) or expansion.count > MAX_TRIED:
            return
        for asked in expansion.extra_points if expansion.searched else expansion:
            try:
                found = Numbers(expansion.workload.settings(asked)).arguments(specs)
            except Failed:  # it may need the GPU's sm_count
                return
            wrong = [(at, one) for at, one in enumerate(found) if isinstance(one, TensorMap) and one.error]
            if not wrong:
                return
            errors += wrong
        for index, one in errors:
            raise SpecError(f"{one.name} cannot be made: {one.error}", "kernel", "arguments", index)

    def _check_received(self, parameters: Collection[str]) -> None:
        """An axis must reach a Python entry, or one function would be timed under several labels."""
        kernel, expansion = self._kernel, self._expansion
        received = {*parameters, *kernel.tuned_axes, *(one.type for one in kernel.arguments)}
        received |= _read_by(kernel.setup, self._axes) | self._for_us
        # A type's label, a constant, or a column of the cases may serve `flops` or the reference alone.
        describing = {*expansion.workload.problem, *self._compared, *self._read_by_judges()}
        for keys, names in reversed(self._expressions):
            argument = keys[0] == "arguments" and kernel.arguments[int(keys[1])]
            if not argument:
                describing |= names
            elif argument.value is None or argument.name in received:
                received |= names
        axes = {name: ("axes", name) for name in expansion.axes if name != "mode"} | expansion.own
        for name, keys in axes.items():
            if name not in received and not (name in describing and len(expansion.axes.get(name, ())) < 2):
                cause = f"{kernel.source.entry} never receives {name}"
                raise SpecError(f"{cause}; add it to its parameters, or drop the axis", *keys)

    def unused_axes(self) -> Iterator[SpecError]:
        for name, keys in self._expansion.own.items():
            if not (name in self._for_us or self._is_used(name)):
                cause = f"neither the source nor an expression uses {name}"
                yield SpecError(f"{cause}, and it is not cold or warm" if name == "cache" else cause, *keys)

    def problem_axes(self, section: dict[str, Any]) -> list[str]:
        """The own axes that state the problem: those that `problem` lists, or that the inputs depend on.

        Such an axis with one value need not be listed, unless only `setup` and the entry read it.
        """
        kernel, expansion, stated = self._kernel, self._expansion, section.pop("problem", None)
        workload = expansion.workload
        own = [name for name in expansion.own if name not in workload.conditions]
        derived = workload.problem_axes({"kernel": section}) | self._read_by_judges()
        if stated is None:
            derived |= _read_by(kernel.setup, own)
            return [name for name in own if name in derived - {*expansion.searched, *kernel.tuned_axes}]
        for index, name in enumerate(stated):
            if name not in (*own, *workload.problem, *workload.conditions):
                raise SpecError(unknown(name, own, "axis of the kernel's"), "kernel", "problem", index)
            if name in expansion.searched:
                raise SpecError(f"{name} states the problem, so it cannot be searched", "search", "over")
        constants = {name for name in own if len(expansion.values_of(name)) < 2}
        for name in sorted(expressions.names(kernel.flops or "0") & {*own} - constants - {*stated}):
            cause = f"the work depends on {name}, so list it here; count no padding"
            raise SpecError(cause, "kernel", "problem")
        derived |= _read_by(kernel.setup, own) - _read_by(kernel.source, own)
        return [name for name in own if name in stated or name in derived & constants]

    def _read_by_judges(self) -> set[str]:
        return _read_by(self._kernel.reference, self._axes) | _read_by(self._kernel.check, self._axes)

    def _is_used(self, name: str) -> bool:
        kernel = self._kernel
        texts = [kernel.source.text, kernel.source.entry, *kernel.source.files.values(), *kernel.tuned_axes]
        texts += [*(code.text for code in kernel.functions.values()), *(one.type for one in kernel.arguments)]
        is_named = name in self._compared or any(name in names for _, names in self._expressions)
        return is_named or any(name in text and re.search(rf"\b{name}\b", text) for text in texts)


def _read_by(code: Code | None, names: Collection[str]) -> set[str]:
    return {name for name in names if code and (code.parameters is None or name in code.parameters)}


def _expressions(kernel: UserKernel) -> Iterator[tuple[Keys, set[str]]]:
    """The keys of each in the section, and the names in it."""
    launch = ("grid", "block", "cluster", "smem_bytes", "flops", "bytes")
    places: dict[Keys, Any] = {
        ("arguments", index, key): getattr(argument, key)
        for index, argument in enumerate(kernel.arguments)
        for key in ("size", "value", "shape", "box", "strides")
    }
    places |= {(key,): getattr(kernel, key) for key in launch}
    places |= {("expect", opcode): text for opcode, text in kernel.expect.items()}
    for keys, texts in places.items():
        yield from (((*keys, at), expressions.names(text)) for at, text in enumerate(as_list(texts)))
