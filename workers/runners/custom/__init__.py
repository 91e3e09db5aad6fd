"""The runner of the `custom` workload."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial

from ....kernels.errors import Failed
from ....kernels.hardware import DTYPES
from ....kernels.plan import Analysis
from ....kernels.row import Row
from ....kernels.workloads.custom.planner import Argument, UserPlan
from ... import proof
from ...cuda import events
from ...cuda.context import Buffer, address, elapsed_us
from ...cuda.tools import Tools
from .inputs import Inputs, Reference, are_equal, scalar
from .launches import Bind, Launches, NewChange, Tolerance, Uploaded
from .timer import SpanSampler

MEMORY_MARGIN = 1.1  # by which new inputs may take longer than the same inputs, written again


def custom(tools: Tools, analysis: Analysis, row: Row) -> None:
    plan, point, mode = analysis.plan, analysis.point, analysis.settings["mode"]
    assert isinstance(plan, UserPlan) and point.definition and analysis.audit
    tolerance = Tolerance(point.definition["tolerance"], point.has_default_tolerance)
    launches = Launches(tools, plan.arguments, _binder(tools, analysis, row), tolerance, row)
    known = {**analysis.settings, "sm_count": tools.context.gpu.sm_count}
    reference = Reference(point.definition["reference"], plan.arguments, known)
    drawn = [reference.inputs(draw) for draw in (0, 1)]
    timed = list(map(launches.upload, drawn))
    launch_us = _prove(tools, launches, timed, row)

    zeroed = [one for one in plan.arguments if one.fill == "zeros" and one.name not in launches.changed]
    operands = reference.zeroed_operands(drawn[0])
    random = _randomised(reference, operands)
    if random:
        _prove(tools, launches, list(map(launches.upload, random)), row)
    says_nothing = zeroed and are_equal(drawn[0].answers, drawn[1].answers)
    # A wide integer that the kernel changes is a sum or a count, which may stay zero.
    untried = [one for one in operands if (not random if _may_be_random(one) else one in zeroed)]
    is_shown = not untried and bool(random or not says_nothing)
    if any(_may_be_random(one) and (one in operands or not drawn[0].answers) for one in zeroed):
        row["fill"] = "zeros"

    while "time_us" not in row:
        with suppress(NewChange):
            sampler = SpanSampler(tools, launches, timed, mode, launch_us)
            events.time_samples(sampler, plan.flops or 0.0, mode, point.timing, row)
    launches.check_guards()
    if not is_shown:
        row |= {"verified": None, "max_rel_error": None}
    input_type = analysis.settings.get("input_type") or analysis.audit.tensor_type
    events.bound_by_clock(tools, row, input_type, analysis.audit.sparsity)


def _binder(tools: Tools, analysis: Analysis, row: Row) -> Bind:
    plan = analysis.plan
    assert isinstance(plan, UserPlan) and analysis.binary
    taken = list(analysis.binary.parameter_bytes)
    passed = [8 if argument.size else scalar(argument).nbytes for argument in plan.arguments]
    if taken != passed:
        raise Failed(f"the kernel's parameters have {taken} bytes, and the spec's arguments {passed}")
    function = tools.load(analysis, row)

    def bind(buffers: Mapping[str, Buffer]) -> Callable[[], None]:
        values = tuple(address(buffers[one.name]) if one.size else scalar(one) for one in plan.arguments)
        return partial(function, plan.grid, plan.block, values, plan.dynamic_smem_bytes)

    return bind


def _prove(tools: Tools, launches: Launches, inputs: Sequence[Uploaded], row: Row) -> float:
    """Lone launches with every buffer written anew, on each set of inputs twice in turn. Returns their µs."""
    marks = tools.context.events(2 * (proof.CHECKED_LAUNCHES + 1))
    spans = list(zip(marks[::2], marks[1::2], strict=True))
    for number, (first, last) in enumerate(spans):
        launches.load(inputs[(number + 1) // 2 % 2])
        launches.put_back(1)
        with tools.support.gate():
            first.record()
            launches.launch(1)
            last.record()
        launches.check(1)
        launches.watch_inputs()
        if number in (0, proof.CHECKED_LAUNCHES):  # most wrong kernels are spared the rest
            launches.check_guards()
            launches.settle()
    launches.notice_changes()
    times = [elapsed_us(*span) for span in spans[1:]]
    proof.no_shortcut(row, times[::2], times[1::2], MEMORY_MARGIN)
    return min(times)


def _may_be_random(argument: Argument) -> bool:
    """Wide integers may be indices, which random values would send astray."""
    return DTYPES[argument.type].is_float or DTYPES[argument.type].bits == 8


def _randomised(reference: Reference, operands: Sequence[Argument]) -> list[Inputs]:
    """Inputs with random values in place of zeros, unless the reference has no answer for those."""
    names = [operand.name for operand in operands if _may_be_random(operand)]
    try:
        return [reference.inputs(draw, names) for draw in (0, 1)] if names else []
    except Failed:
        return []
