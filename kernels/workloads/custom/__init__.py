"""The `custom` workload. A user's axes become macros and template arguments, and its expressions a launch."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from math import prod
from typing import Any

from ... import expressions
from ...axes import Settings, Shape
from ...errors import Failed, Infeasible, Unsupported
from ...hardware import DTYPES, MAX_WARPS_PER_BLOCK, Gpu, ceil_div, natural_accumulator
from ...plan import Analysis, Plan
from ...point import Point
from ...row import Row
from ...toolchain import Audit, Binary, ExpectedWork
from ...toolchain.cubin import Cubin
from ...toolchain.user_compilation import UserSource, without_comments
from ...user_kernel import UserKernel
from .. import advice
from ..base import ACCUMULATE_TYPE, BLOCKS, INPUT_TYPE, MODE, WARPS, Workload
from .arguments import Argument, Numbers, TensorMap
from .type_checks import check_labels

CACHE_MODES = ("cold", "warm")
MAX_CLUSTER = 16
MAX_THREADS = 32 * MAX_WARPS_PER_BLOCK
_FOR_THE_PEAK = "For the peak and the bound. By default read from the SASS."


@dataclass(frozen=True, kw_only=True)
class UserPlan(Plan):
    arguments: tuple[Argument, ...]  # the buffers and scalars
    parameters: tuple[Argument | TensorMap, ...] = ()  # what the kernel is passed, in order
    cluster: tuple[int, ...] = ()
    labels: tuple[str | None, str | None] = (None, None)  # `input_type` and `accumulate_type`

    def check(self, binary: Binary, audit: Audit) -> None:
        taken, passed = list(binary.parameter_bytes), [one.parameter_bytes for one in self.parameters]
        if taken != passed:
            sizes = f"the kernel's parameters have {taken} bytes, and the spec's arguments {passed}"
            remedy = "see the arguments' order and types, and with tensor maps `pointer` and `passed: false`"
            raise Failed(f"{sizes}; {remedy}")
        for one in self.arguments:
            if one.symbol:
                symbol_of(one, binary)
        check_labels(*self.labels, self.arguments, audit)


class Custom(Workload):
    name = "custom"
    has_kernel_section = True
    axes = (
        replace(INPUT_TYPE, description=_FOR_THE_PEAK, default=None),
        replace(ACCUMULATE_TYPE, description="Its accumulator."),
        WARPS,
        BLOCKS,
        MODE,
    )
    problem = ("input_type", "accumulate_type")
    unpredicted = "A prediction tries a Python function on tensors without values; only a GPU can check it."

    def problem_axes(self, spec: Mapping[str, Any]) -> set[str]:
        """Those that `problem` lists, or else those of `flops` and of a random input's size and type."""
        kernel = spec.get("kernel", {})
        if "problem" in kernel:
            return {*self.problem, *kernel["problem"]}
        arguments = kernel.get("arguments", [])
        inputs = [one for one in arguments if not one.get("output") and one.get("fill") != "zeros"]
        sizes = [one.get("shape") or [one.get("size")] for one in inputs if "tensor_map" not in one]
        texts = [kernel.get("flops"), *(text for extents in sizes for text in extents)]
        used = {name for text in texts if text for name in expressions.names(str(text))}
        used |= {one["type"] for one in inputs if one.get("type", "f32") not in DTYPES}
        for scalar in reversed(arguments):  # its value may name the scalars before it
            if scalar["name"] in used:
                used = used - {scalar["name"]} | expressions.names(str(scalar["value"]))
        return set(self.problem) | used - {"sm_count", WARPS.name, BLOCKS.name}

    def burst_s(self, settings: Settings) -> float:
        return 0.15

    def plan(self, point: Point, gpu: Gpu) -> UserPlan:
        kernel, settings = point.kernel, self.settings(point.axes)
        assert kernel, "a custom sweep has a kernel section"
        numbers = Numbers({**settings, "sm_count": gpu.sm_count})
        given = numbers.arguments(kernel.arguments)
        arguments = tuple(one for one in given if isinstance(one, Argument))
        expect = kernel.expect.items()
        counts = tuple((prefix, numbers.whole(f"expect {prefix}", text, 0)) for prefix, text in expect)
        flops = float(numbers.number("flops", kernel.flops)) if kernel.flops else None
        stated = kernel.bytes
        traffic = numbers.number("bytes", stated) if stated else sum(one.bytes for one in arguments)
        if traffic < 0:
            raise Failed(f"bytes: {stated} is {traffic:g}, and cannot be under 0")
        input_type, accumulate_type = settings.get("input_type"), settings.get("accumulate_type")
        peak = input_type and gpu.peak(input_type, accumulate_type or natural_accumulator(input_type))
        cache = "cold" if str(settings.get("cache")).lower() == "cold" else "warm"
        columns: Row = {"cache": cache, "overlap": False, "peak_fma_per_clk_per_sm": peak}
        if kernel.source.is_python and WARPS.name not in (kernel.source.parameters or settings):
            columns["warps_per_block"] = None  # until a launch shows it
        _require_possible(given, gpu)
        work = UserPlan(
            kernel=None,
            expected=ExpectedWork(input_type=input_type, opcodes=counts) if counts else None,
            flops=flops,
            bytes=float(traffic) if stated or kernel.is_declared else None,
            bytes_are_guessed=not stated,
            arguments=arguments,
            labels=(input_type, accumulate_type),
            parameters=tuple(one for one in given if isinstance(one, TensorMap) or one.passed),
            columns=columns | _as_product(numbers.variables, flops),
        )
        if kernel.source.is_python:  # which makes its own launches
            return work
        source = _source(kernel, settings, gpu)
        if kernel.is_host_function:  # likewise
            sizes = tuple(one.parameter_bytes for one in work.parameters)
            return replace(work, kernel=replace(source, host_parameter_bytes=sizes))

        grid = numbers.wholes("grid", kernel.grid, most=2**31 - 1)
        block = numbers.wholes("block", kernel.block)
        cluster = numbers.wholes("cluster", kernel.cluster)
        cluster = cluster if prod(cluster) > 1 else ()
        if cluster and gpu.sm < 90:
            raise Unsupported(f"clusters need sm_90 or later; this GPU is {gpu.arch}")
        if prod(cluster) > MAX_CLUSTER or any(a % b for a, b in zip((*grid, 1, 1), cluster, strict=False)):
            cause = f"clusters of {list(cluster)} must tile the grid {list(grid)}"
            raise Infeasible(f"{cause}, with up to {MAX_CLUSTER} blocks")
        if prod(block) > MAX_THREADS and list(kernel.block) != ["32 * warps_per_block"]:
            raise Infeasible(f"its block has {prod(block)} threads, and may have {MAX_THREADS}")
        columns = work.columns | {"warps_per_block": ceil_div(prod(block), 32), "grid_blocks": prod(grid)}
        if cluster:
            columns["cluster"] = prod(cluster)
        fills_the_card = prod(grid) == gpu.sm_count * settings["blocks_per_sm"]
        return replace(
            work,
            kernel=source,
            grid=grid,
            block=block,
            cluster=cluster,
            dynamic_smem_bytes=numbers.whole("smem_bytes", kernel.smem_bytes, 0),
            blocks_per_sm=settings["blocks_per_sm"] if fills_the_card else None,
            columns=columns,
        )

    def written_bytes(self, plan: Plan) -> float | None:
        assert isinstance(plan, UserPlan)
        return sum(one.bytes for one in plan.arguments if one.output or one.fill == "zeros") or None

    def advise(self, analysis: Analysis, gpu: Gpu, row: Mapping[str, Any]) -> Iterator[str]:
        return advice.advise(analysis, gpu, row)


def _source(kernel: UserKernel, settings: Settings, gpu: Gpu) -> UserSource:
    code, macros = kernel.source, kernel.defines
    if macros is None:
        # `cache` is ours as well as a name that a kernel may use, so it is a macro only if the code has it.
        own = (name for name in settings if all(name != axis.name for axis in Custom.axes))
        texts = (code.text, *code.files.values())
        macros = [name for name in own if name != "cache" or any(map(_has_cache, texts))]

    def value(word: re.Match[str]) -> str:
        found = settings.get(word[2], word[2])
        is_member = word[1] and not isinstance(found, str)  # since no number can follow ::
        return word[0] if is_member else f"{word[1]}{found}"

    return UserSource(
        code.text,
        re.sub(r"(::|\b)([A-Za-z_]\w*)", value, code.entry),
        gpu.target,
        path=code.path,
        macros=tuple((name, str(settings[name])) for name in macros if name in settings),
        options=tuple(kernel.options),
        compiler=kernel.compiler,
        search=tuple(code.search),
        headers_hash=kernel.identity.get("headers", ""),
        headers=code.files,
        system_include=tuple(kernel.system_include.items()),
    )


def symbol_of(argument: Argument, binary: Binary) -> str:
    """The name in the cubin of the variable that an argument is."""
    symbol, size = Cubin(binary.cubin).variable(argument.name)
    if size < argument.bytes:
        absent = "the source has no such `__constant__` or `__device__` variable"
        found = f"it has only {size}" if symbol else absent
        raise Failed(f"the symbol {argument.name} is to hold {argument.bytes} bytes, and {found}")
    return symbol


class _Truth(str):
    """The word `true` or `false`, which is also what it says."""

    def __bool__(self) -> bool:
        return self == "true"


def python_values(kernel: UserKernel, settings: Settings, gpu: Gpu) -> dict[str, Any]:
    """What a reference or a function may take beside the arguments."""
    truth = (lambda word: word == "true") if kernel.source.is_python else _Truth
    values = {name: truth(value) if value in ("true", "false") else value for name, value in settings.items()}
    return values | {"sm_count": gpu.sm_count}


@lru_cache(4096)
def _has_cache(text: str) -> bool:
    return bool(re.search(r"\bcache\b", without_comments(text)))


def _require_possible(given: Sequence[Argument | TensorMap], gpu: Gpu) -> None:
    for one in (one for one in given if isinstance(one, TensorMap)):
        if gpu.sm < 90:
            raise Unsupported(f"tensor maps need sm_90 or later; this GPU is {gpu.arch}")
        if one.error:
            raise Infeasible(f"the tensor map {one.name} cannot be made: {one.error}")
    needed, there = sum(one.bytes for one in given if isinstance(one, Argument)), gpu.memory_bytes
    if there and needed > there:
        raise Infeasible(f"the buffers need {needed / 2**30:.1f} GiB, and the GPU has {there / 2**30:.1f}")


def _as_product(variables: Mapping[str, Any], flops: float | None) -> Row:
    """A kernel whose work is 2 × M × N × K gets that shape, and so a place beside the GEMMs."""
    m, n, k = (variables.get(name.upper(), variables.get(name, 0)) for name in "mnk")
    if not flops or flops != 2 * m * n * k:
        return {}
    shape = Shape(int(m), int(n), int(k))
    return {"shape": str(shape), "m": shape.m, "n": shape.n, "k": shape.k}
