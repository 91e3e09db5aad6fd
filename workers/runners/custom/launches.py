"""Launches of a user's kernel. Each starts from buffers that were put back, and is checked on the card."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import NamedTuple

from ....kernels.hardware import DTYPES
from ....kernels.row import Flag, Row
from ....kernels.toolchain import Audit
from ....kernels.workloads.custom.arguments import Argument
from ... import proof
from ...cuda.context import POISON, Buffer, set_bytes
from ...cuda.guards import Guarded
from ...cuda.support import Answer, comparisons
from ...cuda.tools import Tools
from ...proof import Comparison
from .inputs import SMALL, Inputs

Buffers = Mapping[str, Buffer]

# The bytes that outputs are filled with, in turn: NaN, and each type's two ends. Every answer is far from
# one of them, and no maximum or minimum can do without its first value.
POISONS = {"float": (POISON, 0x7F, 0xFE), "s": (0x80, 0x7F), "u": (0xFF, 0x00)}
MOST_CHECKS = 1024  # launches between two calls of `settle`


class Series(NamedTuple):
    """Launches in a row, and what has to be queued around them, untimed, for their outputs to be ours."""

    launch: Callable[[], None]
    before: Callable[[], None] = lambda: None
    after: Callable[[], None] = lambda: None
    keep: object = None


class Program(ABC):
    """What the user brought: a kernel or a function."""

    audit: Audit | None = None  # where its machine code is known

    def begin(self, buffers: Buffers, reset: Callable[[], None]) -> None:  # noqa: B027
        """Before the first `bind`. It may run on the buffers, each time after `reset` has filled them."""

    @abstractmethod
    def bind(self, calls: Sequence[Buffers]) -> Series:
        """One launch on each set of buffers."""

    def queued(self, work: Callable[[], None]) -> Callable[[], None]:
        """Launches of ours, reaching the card in the way that its own do."""
        return work

    def close(self) -> None:  # noqa: B027
        """After the last launch."""


class Tolerance(NamedTuple):
    of_largest: float
    is_default: bool


class _Check(NamedTuple):
    launch: int
    output: Argument
    poison: int
    inputs: Inputs


class NewChange(Exception):
    """The kernel changed a buffer that was not being put back, so the launches since then do not count."""


class Launches:
    def __init__(
        self, tools: Tools, arguments: Sequence[Argument], program: Program, tolerance: Tolerance, row: Row
    ) -> None:
        self._tools, self.program, self._tolerance, self._row = tools, program, tolerance, row
        self._buffers = {argument.name: argument for argument in arguments if argument.size}
        self._outputs = [argument for argument in arguments if argument.output]
        self.changed = {output.name for output in self._outputs}
        self._changes = tools.context.scratch("changes", len(self._buffers) + 1)
        set_bytes(self._changes, 0)
        self._guarded: dict[str, Guarded] = {}
        self._tallies = tools.support.tallies(MOST_CHECKS * len(self._outputs) or 1)
        self._pending: list[_Check] = []
        self._written: dict[Hashable, int] = {}
        self._count, self._turn = 0, -1
        self.arrange(1)

    @property
    def changed_bytes(self) -> int:
        return sum(self._buffers[name].bytes for name in self.changed)

    @property
    def read_bytes(self) -> int:
        return sum(argument.bytes for argument in self._buffers.values()) - self.changed_bytes

    def arrange(self, in_a_row: int, is_cold: bool = False) -> None:
        """Gives that many launches their own copies of the buffers that change, or if cold of all."""
        self.check_guards()
        self._guarded = {
            name: Guarded(
                self._tools,
                f"argument {index}",
                argument.bytes,
                in_a_row if is_cold or name in self.changed else 1,
            )
            for index, (name, argument) in enumerate(self._buffers.items())
        }
        self._series: dict[int, Series] = {}

    def begin(self, inputs: Inputs) -> None:
        def reset() -> None:
            self.load(inputs)
            self._restore(1)

        self.program.begin(self._copy(0), reset)
        self.prepare([1])

    def prepare(self, counts: Collection[int]) -> None:
        """Binds series of these lengths, which takes too long for a gate to wait."""
        for count in set(counts) - self._series.keys():
            self._series[count] = self.program.bind(list(map(self._copy, range(count))))

    def load(self, inputs: Inputs) -> None:
        """Writes the buffers that the kernel only reads."""
        self._inputs = inputs
        for name, guarded in self._guarded.items():
            if name not in self.changed:
                self._tools.support.restore(guarded.copies, inputs.values[name])

    def put_back(self, count: int) -> None:
        self._turn += 1
        self._restore(count)
        self._series[count].before()

    def launch(self, count: int) -> None:
        self._series[count].launch()
        self._count += count

    def check(self, count: int) -> None:
        """Queues the comparisons of the latest launches."""
        self._series[count].after()
        for output in self._outputs:
            name, size = output.name, output.size or 0
            answer = self._inputs.answers.get(name, Answer(None))
            poison = -1 if output.fill or DTYPES[output.type].is_float else self._poison(name)
            to, copies = self._tallies[len(self._pending)], self._guarded[name].first(count)
            self._tools.support.tally(to, copies, output.type, size, size, answer, poison)
            self._pending += [
                _Check(self._count - ago, output, self._poison(name), self._inputs)
                for ago in reversed(range(count))
            ]

    def watch_inputs(self) -> None:
        for index, (name, guarded) in enumerate(self._guarded.items()):
            if name not in self.changed:
                self._tools.support.notice_change(
                    self._changes[index:], guarded.copies, self._inputs.values[name]
                )

    def notice_changes(self) -> bool:
        """Whether more buffers have to be put back than was known."""
        changed = {name for name, has in zip(self._buffers, self._changes.get(), strict=False) if has}
        if is_news := bool(changed - self.changed):
            self.changed |= changed
            proof.flag(self._row, Flag.CHANGES_INPUT)
        return is_news

    def settle(self, are_valid: bool = True) -> None:
        """Waits for the queued comparisons, and judges them."""
        pending, self._pending = self._pending, []
        if not pending:
            return
        tallies = self._tallies[: len(pending)]
        found = comparisons(tallies)
        set_bytes(tallies, 0)
        for (number, output, poison, inputs), comparison in (
            zip(pending, found, strict=True) if are_valid else ()
        ):
            if inputs.answers:
                self._verify(comparison, output, f"{output.name}, after launch {number},")
            elif not output.fill:
                self._require_as_much_written(comparison, output, (output.name, poison, inputs))

    def check_guards(self) -> None:
        for name, guarded in self._guarded.items():
            guarded.require_intact(self._row, name)

    def _copy(self, index: int) -> Buffers:
        return {name: guarded[index] for name, guarded in self._guarded.items()}

    def _restore(self, count: int) -> None:
        for name in self.changed:
            source = self._inputs.values.get(name)
            self._tools.support.restore(self._guarded[name].first(count), source, self._poison(name))

    def _poison(self, name: str) -> int:
        dtype = DTYPES[self._buffers[name].type]
        poisons = POISONS["float" if dtype.is_float else dtype.name[0]]
        # An untimed launch may go before each span, so every poison stands for two turns.
        return poisons[self._turn // 2 % len(poisons)]

    def _verify(self, found: Comparison, output: Argument, words: str) -> None:
        tolerance, is_default = self._tolerance if output.tolerance is None else (output.tolerance, False)
        is_exact = is_default and not DTYPES[output.type].is_float
        proof.verify(self._row, found, 0.0 if is_exact else tolerance, output=words)
        if found.largest_error and not DTYPES[output.type].is_float:
            proof.flag(self._row, Flag.INEXACT_INTEGERS)
        if loss := proof.lost_small_values(found):
            if is_default or tolerance < SMALL:
                proof.refute(
                    self._row, f"{words} is wrong: {loss}; state `tolerance: {SMALL}` if that is meant"
                )
            proof.flag(self._row, Flag.SMALL_VALUES_WRONG)

    def _require_as_much_written(self, found: Comparison, output: Argument, alike: Hashable) -> None:
        """Without a reference, a launch can still be held against the first one on the same inputs."""
        written = (output.size or 0) - found.nans - found.poisoned
        first = self._written.setdefault(alike, written)
        if 2 * written < first:
            proof.refute(
                self._row, f"one launch wrote {first} values of {output.name}, and a later one {written}"
            )
