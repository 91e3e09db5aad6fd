"""Calls a user's reference function, on NumPy's, CuPy's or torch's arrays."""

import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import cupy
import numpy as np

from ....kernels.errors import Failed
from ....kernels.hardware import DTYPES
from ....kernels.user_kernel import Code
from ....kernels.workloads.custom.arguments import Argument
from ...cuda.context import Buffer
from ...python import global_state, loader
from .arrays import library


class Reference:
    def __init__(self, code: Code, arrays: str) -> None:
        self._library = None if arrays == "numpy" else library(arrays)
        self._names = code.parameters
        with global_state.preserved(), _as_failure():
            self._function = getattr(loader.load(code), code.entry)

    def reads(self, name: str) -> bool:
        return self._names is None or name in self._names

    def handed(self, argument: Argument, values: Buffer) -> Any:
        """A copy of a buffer in its shape. NumPy's are f64 or int64, so their rounding does not count."""
        dtype = DTYPES[argument.type]
        if not self._library:
            held = values.get().view(dtype.numpy).astype(np.float64 if dtype.is_float else np.int64)
        elif self._library.kind is cupy.ndarray and dtype.is_float and dtype.bits == 8:
            held = cupy.asarray(values.get().view(dtype.numpy).astype(np.float16))  # which holds all of fp8
        else:
            held = self._library.view(argument, values.copy())
        return held.reshape(argument.shape)

    def answers(self, given: Mapping[str, Any], outputs: list[Argument]) -> dict[str, Any]:
        """For each output, an array of NumPy's or CuPy's."""
        with global_state.preserved(), _as_failure():
            if self._library:
                self._library.use_full_precision()
            returned = self._function(**given)
        if isinstance(returned, tuple) and len(returned) == len(outputs) > 1:
            returned = {output.name: answer for output, answer in zip(outputs, returned, strict=True)}
        if not isinstance(returned, Mapping) and len(outputs) == 1:
            returned = {outputs[0].name: returned}
        answers = {}
        for output in outputs:
            if not isinstance(returned, Mapping) or returned.get(output.name) is None:
                raise Failed(
                    f"the reference gave no {output.name}; return it, or a dict of the outputs by name"
                )
            with _as_failure():
                answers[output.name] = _checked(output, returned[output.name])
        return answers


def _checked(output: Argument, answer: Any) -> Any:
    if hasattr(answer, "detach"):  # torch's
        answer = answer.detach().double() if answer.is_floating_point() else answer.detach().long()
        answer = cupy.from_dlpack(answer.contiguous()) if answer.is_cuda else answer.numpy()
    answer = answer if isinstance(answer, cupy.ndarray) else np.asanyarray(answer)
    if answer.size != output.size:
        raise Failed(f"the reference gave {answer.size} values for {output.name}, which has {output.size}")
    if answer.ndim == len(output.shape) and answer.shape != output.shape:
        raise Failed(f"the reference gave {answer.shape} for {output.name}, whose shape is {output.shape}")
    if answer.dtype.kind == "c":
        raise Failed(f"the reference gave complex values for {output.name}")
    if answer.dtype.kind in "OSU":
        raise Failed(f"the reference gave {output.name} as {answer.dtype}, and not as numbers")
    return answer


@contextmanager
def _as_failure() -> Iterator[None]:
    try:
        yield
    except Failed:
        raise
    except (Exception, SystemExit) as error:
        own = [
            one for one in traceback.extract_tb(error.__traceback__) if loader.FOLDER_PREFIX in one.filename
        ]
        lines = [frame.lineno for frame in own if frame.filename == own[0].filename]
        where = f" (on its line {lines[-1]})" if lines else ""
        raise Failed(f"the reference failed: {type(error).__name__}: {error}{where}") from error
