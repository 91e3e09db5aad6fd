"""The values that a user's kernel is given, and what its reference makes of them. All on the host."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ....kernels.errors import Failed
from ....kernels.hardware import DTYPES, SEED, draw
from ....kernels.workloads.custom.planner import Argument

Arrays = Mapping[str, NDArray[Any]]


@dataclass(frozen=True)
class Inputs:
    draw: int  # 0 or 1
    values: Arrays  # of the buffers that have a fill; the others are poisoned
    answers: Arrays  # empty without a reference


class Reference:
    """`known` is what the user's function gets beside the arguments."""

    def __init__(
        self, given: Mapping[str, str] | None, arguments: tuple[Argument, ...], known: Mapping[str, Any]
    ) -> None:
        self._given, self._arguments, self._known = given, arguments, known

    def inputs(self, draw: int, random: Collection[str] = ()) -> Inputs:
        """Values by the spec's fills, except that the buffers in `random` are not zeros."""
        values = {
            argument.name: _drawn(
                replace(argument, fill="normal") if argument.name in random else argument, i, draw
            )
            for i, argument in enumerate(self._arguments)
            if argument.fill
        }
        return Inputs(draw, values, self._answers(values) if self._given else {})

    def zeroed_operands(self, timed: Inputs) -> list[Argument]:
        """The zero-filled buffers that the answer depends on. The others are counters and workspaces."""
        zeroed = {argument.name: argument for argument in self._arguments if argument.fill == "zeros"}
        if not (zeroed and timed.answers):
            return []

        def answers(random: Collection[str]) -> Arrays | None:
            try:
                return self.inputs(timed.draw, random).answers if random else timed.answers
            except Failed:
                return None

        full = answers(zeroed)
        if full is not None and are_equal(full, timed.answers):
            return []
        # One at a time among random others, since a product of two zero matrices depends on neither alone.
        return [zeroed[name] for name in zeroed if not are_equal(answers(zeroed.keys() - {name}), full)]

    def _answers(self, values: Arrays) -> Arrays:
        assert self._given
        outputs = [argument for argument in self._arguments if argument.output]
        numbers = {argument.name: _as_numbers(argument, values) for argument in self._arguments}
        try:
            returned = _load(self._given["source"], self._given["function"])(**{**self._known, **numbers})
            if not isinstance(returned, Mapping) and len(outputs) == 1:
                returned = {outputs[0].name: returned}
            answers = {output.name: _as_answer(output, returned[output.name]) for output in outputs}
        except Exception as error:
            raise Failed(f"the reference failed: {type(error).__name__}: {error}") from error
        for output in outputs:
            name, answer = output.name, answers[output.name]
            if answer.size != output.size:
                raise Failed(f"the reference gave {answer.size} values for {name}, which has {output.size}")
            if not np.isfinite(answer).all():
                raise Failed(f"the reference gave values for {name} that are not finite")
        return answers


def are_equal(first: Arrays | None, second: Arrays | None) -> bool:
    return bool(first and second and all(np.array_equal(first[name], second[name]) for name in first))


def scalar(argument: Argument) -> NDArray[Any]:
    return np.array([argument.value], DTYPES[argument.type].numpy)  # CuPy passes one element by value


@lru_cache(16)
def _drawn(argument: Argument, index: int, number: int) -> NDArray[Any]:
    assert argument.size and argument.fill
    rng = np.random.default_rng([SEED, index, number])
    return draw(rng, (argument.size,), argument.type, argument.fill).astype(DTYPES[argument.type].numpy)


def _as_numbers(argument: Argument, values: Arrays) -> Any:
    """A copy for the reference, with floats in f64 so that its own rounding does not count."""
    dtype = DTYPES[argument.type]
    wide = np.float64 if dtype.is_float else np.int64
    if not argument.size:
        return scalar(argument).astype(wide).item()
    if not argument.fill:
        poison = np.nan if dtype.is_float else np.array(-1).astype(dtype.numpy).astype(wide)
        return np.full(argument.size, poison, wide)
    return values[argument.name].astype(wide)


def _as_answer(output: Argument, returned: Any) -> NDArray[Any]:
    """In f64, unless whole numbers are to be held against whole numbers."""
    answer = np.asarray(returned).ravel()
    if DTYPES[output.type].is_float or answer.dtype.kind not in "iub":
        return answer.astype(np.float64, copy=False)
    return answer.astype(np.uint64 if output.type == "u64" else np.int64, copy=False)


@lru_cache(4)
def _load(source: str, name: str) -> Callable[..., Any]:
    namespace: dict[str, Any] = {"__name__": "reference"}
    exec(compile(source, "reference.py", "exec"), namespace)
    return namespace[name]
