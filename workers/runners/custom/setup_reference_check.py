"""Calls a user's `setup`, `reference` and `check`, on NumPy's, CuPy's or torch's arrays."""

import sys
import traceback
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import count
from typing import Any, NamedTuple

import cupy
import numpy as np

from ....kernels.errors import Failed, Infeasible, Unavailable
from ....kernels.hardware import SEED
from ....kernels.python import loader
from ....kernels.user_kernel import Code
from ....kernels.workloads.custom.arguments import Argument
from ...cuda.context import Buffer, is_gpu_address, is_usable, runtime
from ...cuda.run_context import RunContext
from ...device import DeviceFault
from ...python import global_state
from ...python.setup_buffers import SetupResult, Span, require_alike
from ...timing.events import COOLDOWN
from .array_libraries import library

_serials = count(1)


class UntimedFunction:
    role: str  # in messages

    def __init__(self, code: Code, arrays: str) -> None:
        self._library = library(arrays)
        with global_state.preserved(), self._as_failure():
            self._function = loader.Function(code)
        self.takes, self.required = self._function.takes, self._function.required

    def handed(self, value: Any, buffer_of: Callable[[str], Buffer]) -> Any:
        return self._library.resolve(value, buffer_of, is_timed=False)

    def _call(self, given: Mapping[str, Any]) -> Any:
        with global_state.preserved():
            self._library.use_full_precision()
            return self._function(given)

    @contextmanager
    def _as_failure(self) -> Iterator[None]:
        try:
            yield
        except (Failed, Unavailable):
            raise
        except (Exception, SystemExit) as error:
            cause = f"{self.role} failed: {type(error).__name__}: {error}{_place_of(error)}"
            if "CUDA" in cause and not is_usable():
                raise DeviceFault(cause) from error
            raise (Infeasible if type(error).__name__ == "OutOfMemoryError" else Failed)(cause) from error


class MadeInputs(NamedTuple):
    """What `setup` gave for two seeds."""

    tree: dict[str, Any]
    buffers: Sequence[Argument]
    values: Sequence[Mapping[str, Buffer]]
    serial: int  # tells it from another run of `setup`, which may have given other values


NO_SETUP = MadeInputs({}, (), ({}, {}), 0)


class Setup(UntimedFunction):
    role = "setup"

    def made(self, context: RunContext, axes: Mapping[str, Any], declared: Sequence[Argument]) -> MadeInputs:
        """Runs the function, unless it has run on all that it takes of this point."""
        given = {name: value for name, value in axes.items() if self.takes(name)}
        named = context.keep(key := repr((self._function.code, given)), set[str])  # by earlier runs

        def make() -> MadeInputs:
            tree, buffers, first = self._run(given, SEED, declared)
            other, _, second = self._run(given, SEED + 1, declared)
            require_alike(tree, other)
            named.update(tree)
            COOLDOWN.after()
            return MadeInputs(tree, buffers, (first, second), next(_serials))

        def whole_key() -> tuple[str, str]:
            supplied = [one for one in declared if one.name in named or (one.value is None and not one.size)]
            return key, repr(supplied)

        fresh = None if named else make()
        made = context.remember(whole_key(), 0, lambda: fresh or make())
        context.set_size(whole_key(), 2 * sum(one.bytes for one in made.buffers))
        return made

    def _run(
        self, given: Mapping[str, Any], seed: int, declared: Sequence[Argument]
    ) -> tuple[dict[str, Any], list[Argument], dict[str, Buffer]]:
        with global_state.preserved(), warnings.catch_warnings(), self._as_failure():
            if torch := sys.modules.get("torch"):
                # This fills `torch.empty`, which could otherwise hold an earlier reference's answer.
                torch.set_deterministic_debug_mode("warn")
                warnings.filterwarnings("ignore", "(?is).*deterministic")
            result = SetupResult(self._function({"seed": seed, **given}), declared, is_gpu_address)
            runtime.deviceSynchronize()
        buffers = [span.argument for span in result.spans]
        return result.tree, buffers, {span.argument.name: _uploaded(span) for span in result.spans}


class Reference(UntimedFunction):
    role = "the reference"

    def answers(
        self, given: Mapping[str, Any], outputs: Collection[str], order: Sequence[str]
    ) -> dict[str, Any]:
        """What it returns, by name. `order` names a tuple's entries."""
        with self._as_failure():
            returned = self._call(given)
        if isinstance(returned, tuple | list) and len(returned) != len(order):
            order = [name for name in order if name in outputs]  # without a backward pass's Nones
        is_sequence = isinstance(returned, tuple | list) and len(returned) == len(order)
        if is_sequence and (len(order) > 1 or hasattr(returned[0], "shape")):
            returned = dict(zip(order, returned, strict=True))
        elif not isinstance(returned, Mapping):
            returned = dict.fromkeys(outputs, returned) if len(outputs) == 1 else {}
        return {name: answer for name, answer in returned.items() if answer is not None}

    def values(self, output: Argument, answer: Any) -> Any:
        """An answer as an array of NumPy's or CuPy's."""
        name = output.name
        with self._as_failure():
            if hasattr(answer, "detach"):  # torch's
                answer = answer.detach().double() if answer.is_floating_point() else answer.detach().long()
                answer = cupy.from_dlpack(answer.contiguous()) if answer.is_cuda else answer.numpy()
            answer = answer if isinstance(answer, cupy.ndarray) else np.asanyarray(answer)
        if answer.size != output.size:
            raise Failed(f"the reference gave {answer.size} values for {name}, which has {output.size}")
        if answer.ndim == len(output.shape) and answer.shape != output.shape:
            raise Failed(f"the reference gave {answer.shape} for {name}, whose shape is {output.shape}")
        if answer.dtype.kind in "OSUc":
            raise Failed(f"the reference gave {name} as {answer.dtype}, and not as real numbers")
        return answer


class Check(UntimedFunction):
    role = "the check"

    def objection(self, given: Mapping[str, Any]) -> str | None:
        name = self._function.code.entry
        with self._as_failure():
            try:
                verdict = self._call(given)
            except AssertionError as error:
                return f"{name}: {str(error).strip() or 'an assertion failed'}{_place_of(error)}"
            if verdict is None:
                return None
            if not (isinstance(verdict, bool) or str(getattr(verdict, "dtype", "")).endswith("bool")):
                raise Failed(f"{name} returned a {type(verdict).__name__}; return True or False, or assert")
            return None if verdict else f"{name} returned False"


def _uploaded(span: Span) -> Buffer:
    buffer = cupy.zeros(span.argument.bytes, np.uint8)
    runtime.memcpy(buffer.data.ptr + span.lead, span.start, span.end - span.start, runtime.memcpyDefault)
    return buffer


def _place_of(error: BaseException) -> str:
    own = [one for one in traceback.extract_tb(error.__traceback__) if loader.FOLDER_PREFIX in one.filename]
    lines = [frame.lineno for frame in own if frame.filename == own[0].filename]
    return f" (on its line {lines[-1]})" if lines else ""
