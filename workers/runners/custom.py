"""The runner of the `custom` workload."""

from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...kernels.analysis import Analysis
from ...kernels.dtypes import DTYPES
from ...kernels.errors import Failed
from ...kernels.problems import SEED
from ...kernels.user_kernel import Argument, UserPlan
from ...kernels.values import draw
from ...results.schema import Row
from .. import events, proof
from ..context import POISON, address, upload
from .bench import Bench


def custom(bench: Bench, analysis: Analysis, row: Row) -> None:
    plan, definition = analysis.plan, analysis.point.definition
    assert isinstance(plan, UserPlan) and definition and analysis.audit and analysis.binary
    function = bench.load(analysis, row)
    given = {argument.name: _first_value(argument, index) for index, argument in enumerate(plan.arguments)}
    buffers = {argument.name: upload(given[argument.name]) for argument in plan.arguments if argument.size}
    arguments = tuple(address(buffers[name]) if name in buffers else value for name, value in given.items())
    taken, passed = list(analysis.binary.parameter_bytes), [argument.nbytes for argument in arguments]
    if taken != passed:
        raise Failed(f"the kernel's parameters have {taken} bytes, and the spec's arguments {passed}")
    launch = partial(function, plan.grid, plan.block, arguments, plan.dynamic_smem_bytes)

    launch()
    if reference := definition["reference"]:
        names = [argument.name for argument in plan.arguments if argument.output]
        outputs = {name: buffers[name].get().view(given[name].dtype) for name in names}
        known = {**analysis.settings, "sm_count": bench.context.gpu.sm_count, **_as_numbers(plan, given)}
        for name, answer in _answers(reference, known, outputs).items():
            _verify(row, outputs[name].astype(np.float64), answer, definition["tolerance"])

    events.time_launches(
        bench, launch, plan.flops or 0.0, analysis.settings["mode"], analysis.point.timing, row
    )
    is_sparse = any(".SP." in opcode for opcode in analysis.audit.tensor_counts)
    events.bound_by_clock(
        bench, row, analysis.settings.get("input_type") or analysis.audit.tensor_type, is_sparse
    )


@lru_cache(16)
def _first_value(argument: Argument, index: int) -> NDArray[Any]:
    dtype = np.dtype(DTYPES[argument.type].numpy)
    if argument.size is None:
        return np.array([argument.value], dtype)  # CuPy passes an array of one element by value
    if argument.fill is None:
        return np.full(argument.size * dtype.itemsize, POISON, np.uint8).view(dtype)
    return draw(np.random.default_rng([SEED, index]), (argument.size,), argument.type, argument.fill).astype(
        dtype
    )


def _as_numbers(plan: UserPlan, given: Mapping[str, NDArray[Any]]) -> dict[str, Any]:
    """Copies for the reference, with floats in f64 so that its own rounding does not count."""
    numbers = {}
    for argument in plan.arguments:
        value = given[argument.name].astype(np.float64 if DTYPES[argument.type].is_float else np.int64)
        numbers[argument.name] = value if argument.size else value.item()
    return numbers


@lru_cache(4)
def _load(source: str, name: str) -> Callable[..., Any]:
    namespace: dict[str, Any] = {"__name__": "reference"}
    exec(compile(source, "reference.py", "exec"), namespace)
    return namespace[name]


def _answers(
    reference: Mapping[str, str], known: Mapping[str, Any], outputs: Mapping[str, NDArray[Any]]
) -> dict[str, NDArray[np.float64]]:
    try:
        returned = _load(reference["source"], reference["function"])(**known)
        if not isinstance(returned, Mapping) and len(outputs) == 1:
            returned = dict.fromkeys(outputs, returned)
        answers = {name: np.asarray(returned[name], np.float64).ravel() for name in outputs}
    except Exception as error:
        raise Failed(f"the reference failed: {type(error).__name__}: {error}") from error
    for name, answer in answers.items():
        if answer.size != outputs[name].size:
            raise Failed(
                f"the reference gave {answer.size} values for {name}, which has {outputs[name].size}"
            )
        if not np.isfinite(answer).all():
            raise Failed(f"the reference gave values for {name} that are not finite")
    return answers


def _verify(row: Row, out: NDArray[np.float64], answer: NDArray[np.float64], tolerance: float) -> None:
    worst = row.get("max_rel_error") or 0.0
    error = np.nan_to_num(np.abs(out - answer)).max()
    found = proof.Comparison(
        float(error), float(np.abs(answer).max()), int(np.isinf(out).sum()), int(np.isnan(out).sum())
    )
    proof.verify(row, found, tolerance)
    row["max_rel_error"] = max(worst, row["max_rel_error"])
