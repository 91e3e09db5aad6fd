"""Checks a kernel section against the spec's axes: every name is known, and every axis reaches the kernel."""

import re
from collections.abc import Collection, Iterator, Mapping
from difflib import get_close_matches
from typing import Any

from ...kernels import expressions
from ...kernels.axes import Integer, suggest
from ...kernels.errors import Failed
from ...kernels.hardware import DTYPES
from ...kernels.user_kernel import Code, UserKernel
from ...kernels.workloads.custom.arguments import ARGUMENT_TYPE, Numbers, TensorMap
from ...kernels.workloads.custom.planner import CACHE_MODES
from ..expansion import Expansion
from ..parsing.errors import Keys, SpecError, unknown
from ..parsing.values import IDENTIFIER
from .sources import require_parameters

MAX_TRIED = 5_000  # points, in search of one whose tensor maps are right


def names_used(kernel: UserKernel) -> list[str]:
    """What its expressions, macros and entry may take from the axes."""
    arguments = {argument.name for argument in kernel.arguments if argument.value != argument.name}
    named = {name for _, text in _expressions(kernel) for name in expressions.names(text)}
    in_entry = re.findall(IDENTIFIER, kernel.source.entry.partition("<")[2])
    named |= set(kernel.setup.parameters or ()) - {"seed"} if kernel.setup else set()
    return [*sorted(named - arguments - {"sm_count"}), *(kernel.defines or ()), *in_entry]


def compiled_axes(kernel: UserKernel, expansion: Expansion) -> list[str]:
    """The axes that are macros or stand in its entry."""
    own = [name for name in expansion.own if name != "cache" or not _is_cache_ours(expansion)]
    macros = own if kernel.defines is None else kernel.defines
    return [*macros, *re.findall(r"(?<![:\w])\w+", kernel.source.entry)]


def check_names(kernel: UserKernel, expansion: Expansion) -> None:
    """Raises a `SpecError` unless every name in an expression is a number at every point."""
    built_in = [axis.name for axis in expansion.workload.axes]
    axes = [*expansion.own, *built_in]
    for name, keys in expansion.own.items():
        if name == "sm_count":
            raise SpecError("sm_count is the GPU's own; give the axis another name", *keys)
        typo = get_close_matches(name.lower(), built_in, n=1, cutoff=0.8)
        if typo and not _is_used(kernel, name, expansion):
            raise SpecError(f"the kernel never uses {name}; the nearest built-in axis is {typo[0]}", *keys)
    for index, name in enumerate(kernel.defines or ()):
        if name not in axes:
            raise SpecError(unknown(name, axes, "axis"), "kernel", "defines", index)

    taken = {"sm_count", *axes}
    buffers = [one.name for one in kernel.arguments if not one.tensor_map and (one.size or one.shape)]
    for index, argument in enumerate(kernel.arguments):
        keys = ("kernel", "arguments", index)
        if argument.name in taken and argument.value != argument.name:
            raise SpecError(f"the name {argument.name} is taken; give the argument another", *keys, "name")
        if argument.tensor_map and argument.tensor_map not in buffers:
            cause = f"there is no buffer {argument.tensor_map} among: {', '.join(buffers)}"
            raise SpecError(cause, *keys, "tensor_map")
        if not (argument.tensor_map or argument.type in DTYPES):
            _check_type_axis(argument.type, expansion, (*keys, "type"))
        taken.add(argument.name)
    numeric = {"sm_count", *_numeric_axes(expansion)}
    for keys, text in _expressions(kernel):
        earlier = kernel.arguments[: int(keys[1])] if keys[0] == "arguments" else kernel.arguments
        numbers = numeric | {one.name for one in earlier if one.value}
        for name in sorted(expressions.names(text) - numbers):
            raise SpecError(_why_no_number(name, numbers, axes, taken), "kernel", *keys)

    _check_functions(kernel, axes, taken)
    _check_maps(kernel, expansion)


def _check_type_axis(name: str, expansion: Expansion, keys: Keys) -> None:
    values = [*expansion.values_of(name), *(asked[name] for asked in expansion.include if name in asked)]
    for value in values or [name]:
        try:
            ARGUMENT_TYPE.parse(str(value))
        except ValueError as error:
            raise SpecError(f"of the axis {name}, {error}" if values else str(error), *keys) from None


def _check_functions(kernel: UserKernel, axes: Collection[str], known: Collection[str]) -> None:
    outputs = {argument.name for argument in kernel.arguments if argument.output}
    for key, code in kernel.functions.items():
        if key == "setup":
            require_parameters(code, {"seed", "sm_count", *axes}, "kernel", key)
        elif kernel.is_declared and not outputs:
            raise SpecError("nothing to check; mark a buffer with `output: true`", "kernel", key)
        elif not kernel.setup:  # whose names are known only once it has run
            require_parameters(code, known, "kernel", key)
    if kernel.source.is_python and not kernel.setup:
        require_parameters(kernel.source, known, "kernel", "entry")
    if outputs and kernel.check and outputs.isdisjoint(_read_by(kernel.check, outputs)):
        raise SpecError(f"{kernel.check.entry} takes none of {', '.join(sorted(outputs))}", "kernel", "check")


def problem_axes(kernel: UserKernel, section: Mapping[str, Any], expansion: Expansion) -> list[str]:
    """The own axes that state the problem: those that `problem` lists, or else that the inputs depend on.

    Such an axis with one value need not be listed, unless only `setup` and the entry read it.
    """
    workload, stated = expansion.workload, section.get("problem")
    own = [name for name in expansion.own if name not in workload.conditions]
    derived = workload.problem_axes({"kernel": {key: section[key] for key in section if key != "problem"}})
    derived |= _read_by(kernel.reference, own) | _read_by(kernel.check, own)
    if stated is None:
        derived |= _read_by(kernel.setup, own)
        return [name for name in own if name in derived - {*expansion.searched, *kernel.tuned_axes}]
    for index, name in enumerate(stated):
        if name not in (*own, *workload.problem, *workload.conditions):
            raise SpecError(unknown(name, own, "axis of the kernel's"), "kernel", "problem", index)
        if name in expansion.searched:
            raise SpecError(f"{name} states the problem, so it cannot be searched", "search", "over")
    constants = {name for name in own if len(expansion.values_of(name)) < 2}
    for name in sorted(expressions.names(kernel.flops or "0").intersection(own) - constants - set(stated)):
        raise SpecError(f"the work depends on {name}, so list it here; count no padding", "kernel", "problem")
    derived |= _read_by(kernel.setup, own) - (
        _read_by(kernel.source, own) if kernel.source.is_python else set(own)
    )
    return [name for name in own if name in stated or name in derived & constants]


def _read_by(code: Code | None, names: Collection[str]) -> set[str]:
    return {name for name in names if code and (code.parameters is None or name in code.parameters)}


def check_received(kernel: UserKernel, expansion: Expansion) -> None:
    """Refuses an axis that does not reach a Python entry, which would be timed under several labels."""
    if kernel.source.parameters is None:
        return
    received = {*kernel.source.parameters, *kernel.tuned_axes, *(one.type for one in kernel.arguments)}
    received |= _read_by(kernel.setup, [*expansion.axes, *expansion.own])
    for keys, text in reversed(list(_expressions(kernel))):
        argument = keys[0] == "arguments" and kernel.arguments[int(keys[1])]
        if argument and (argument.value is None or argument.name in received):
            received |= expressions.names(text)
    if _is_cache_ours(expansion):
        received.add("cache")
    axes = {name: ("axes", name) for name in expansion.axes if name != "mode"} | expansion.own
    for name, keys in axes.items():
        # A type's label, a constant, or a column of the cases may serve `flops` or the reference alone.
        describes = name in expansion.workload.problem or _describes(kernel, name, expansion)
        if name not in received and not (describes and len(expansion.axes.get(name, ())) < 2):
            cause = f"{kernel.source.entry} never receives {name}"
            raise SpecError(f"{cause}; add it to its parameters, or drop the axis", *keys)


def unused_axes(kernel: UserKernel, expansion: Expansion) -> Iterator[SpecError]:
    for name, keys in expansion.own.items():
        if _is_used(kernel, name, expansion) or (name == "cache" and _is_cache_ours(expansion)):
            continue
        cause = f"neither the source nor an expression uses {name}"
        yield SpecError(f"{cause}, and it is not cold or warm" if name == "cache" else cause, *keys)


def _expressions(kernel: UserKernel) -> Iterator[tuple[Keys, str]]:
    """Each with its keys in the section."""
    places: list[tuple[Keys, object, tuple[str, ...]]] = [
        (("arguments", index), argument, ("size", "value", "shape", "box", "strides"))
        for index, argument in enumerate(kernel.arguments)
    ]
    places.append(((), kernel, ("grid", "block", "cluster", "smem_bytes", "flops", "bytes")))
    for keys, owner, names in places:
        for name in names:
            texts = getattr(owner, name) or ()
            if isinstance(texts, str):
                yield (*keys, name), texts
            else:
                yield from (((*keys, name, index), text) for index, text in enumerate(texts))
    yield from ((("expect", opcode), text) for opcode, text in kernel.expect.items())


def _why_no_number(name: str, numbers: Collection[str], axes: Collection[str], taken: Collection[str]) -> str:
    if name in axes:
        return f"the axis {name} is not a number at every point"
    if name in taken:
        return f"{name} is not a scalar argument that comes before this"
    return f"unknown name {name!r}{suggest(name, sorted(numbers), 'valid one')}"


def _check_maps(kernel: UserKernel, expansion: Expansion) -> None:
    """A tensor map that is wrong at every point is the spec's mistake. At some, it makes those infeasible."""
    if not any(argument.tensor_map for argument in kernel.arguments) or expansion.count > MAX_TRIED:
        return
    first = None
    for asked in expansion.extra_points if expansion.searched else expansion:
        try:
            found = Numbers(expansion.workload.settings(asked)).arguments(kernel.arguments)
        except Failed:  # it may need the GPU's sm_count
            return
        errors = [(at, one.error) for at, one in enumerate(found) if isinstance(one, TensorMap) and one.error]
        if not errors:
            return
        first = first or errors[0]
    if first:
        index, error = first
        raise SpecError(
            f"{kernel.arguments[index].name} cannot be made: {error}", "kernel", "arguments", index
        )


def _is_cache_ours(expansion: Expansion) -> bool:
    values = [*expansion.values_of("cache"), *(asked.get("cache", "warm") for asked in expansion.include)]
    return all(str(value).lower() in CACHE_MODES for value in values)


def _describes(kernel: UserKernel, name: str, expansion: Expansion) -> bool:
    """Whether a condition, an expression, the reference or the check reads it."""
    is_read = bool(_read_by(kernel.reference, [name]) or _read_by(kernel.check, [name]))
    is_compared = any(name in condition.variables for condition in expansion.where)
    return (
        is_read
        or is_compared
        or any(
            name in expressions.names(text) for keys, text in _expressions(kernel) if keys[0] != "arguments"
        )
    )


def _is_used(kernel: UserKernel, name: str, expansion: Expansion) -> bool:
    texts = [kernel.source.text, kernel.source.entry, *kernel.source.files.values()]
    texts += [text for _, text in _expressions(kernel)]
    texts += [code.text for code in kernel.functions.values()]
    texts += [*kernel.tuned_axes, *(argument.type for argument in kernel.arguments)]
    is_compared = any(name in condition.variables for condition in expansion.where)
    return is_compared or any(name in text and re.search(rf"\b{name}\b", text) for text in texts)


def _numeric_axes(expansion: Expansion) -> Iterator[str]:
    firsts: list[Mapping[str, Any]] = [{**expansion.axes, **case.axes} for case in expansion.cases]
    if expansion.grid and not firsts:
        firsts = [expansion.axes]
    for axis in expansion.workload.axes:
        given = all(axis.name in asked for asked in firsts + expansion.include)
        if isinstance(axis, Integer) and (given or axis.default is not None):
            yield axis.name
    for name in expansion.own:
        values = [*expansion.values_of(name), *(asked[name] for asked in expansion.include)]
        if not any(isinstance(value, str) for value in values):
            yield name
