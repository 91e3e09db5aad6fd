"""A job's buffers on the GPU: their copies, restoring them between launches, and comparing the outputs."""

from collections.abc import Collection
from typing import NamedTuple

from ...kernels.hardware import DTYPES
from ..checks import CheckedOutput, Evidence
from ..cuda.context import POISON, Buffer, set_bytes
from ..cuda.guard_bands import GuardedBuffer
from ..cuda.helper_kernels import Copies, ExpectedValues, read_tallies
from ..cuda.run_context import RunContext
from .job import BufferSpec, InputSet, Job, LaunchSeries

# The bytes that outputs are filled with, in turn: NaN, and each type's two ends. Every answer is far from
# one of them, and no maximum or minimum can do without its first value.
POISONS = {"float": (POISON, 0x7F, 0xFE), "s": (0x80, 0x7F), "u": (0xFF, 0x00)}


class _Slot(NamedTuple):
    """Launches whose comparisons are tallied together."""

    case: InputSet
    output: BufferSpec
    poison: int
    is_first: bool  # of an output without an answer, whose later launches must write about as much


class JobBuffers:
    def __init__(self, context: RunContext, job: Job) -> None:
        self._context, self._helpers, self._job = context, context.helpers, job
        self._outputs = [array for array in job.arrays if array.rows]
        self.changed = {output.name for output in self._outputs}  # by a launch, as far as has been seen
        self.series: dict[int, LaunchSeries] = {}  # by their number of launches
        self._tallies = context.helpers.tallies(4 * len(POISONS["float"]) * len(self._outputs) + 1)
        self._slots: dict[_Slot, int] = {}  # each with its launches, in the order of the tallies
        self._first_written: dict[_Slot, float] = {}
        # Three words for each array: whether it has changed, and the damage to its two guard bands.
        self._marks = context.scratch("marks", 24 * len(job.arrays) + 24).reshape(-1, 24)
        set_bytes(self._marks, 0)
        self._guarded: dict[str, GuardedBuffer] = {}
        self._loaded: InputSet | None = None
        self._turn = -1
        self._unjudged: dict[InputSet, dict[str, Buffer]] = {}  # the latest outputs on each set

    @property
    def changed_bytes(self) -> int:
        return sum(array.bytes for array in self._job.arrays if array.name in self.changed)

    @property
    def may_repeat(self) -> bool:
        """Whether launches may follow one another with nothing restored in between."""
        return self.changed.isdisjoint(self._job.variables)

    def begin(self) -> None:
        def reset() -> None:
            self.load(self._job.cases[0], again=True)
            self._restore(1)

        self.make_copies(1)
        self._job.begin(self._copy(0), reset)

    def make_copies(self, count: int, of_all: bool = False) -> None:
        """Gives that many launches their own copies of the buffers that change, or of all."""
        self._watch_buffers()
        self._guarded, self.series, self._loaded = {}, {}, None
        for index, array in enumerate(self._job.arrays):
            number = count if of_all or array.name in self.changed else 1
            self._guarded[array.name] = GuardedBuffer(self._context, f"argument {index}", array.bytes, number)

    def _copy(self, index: int) -> dict[str, Buffer]:
        return {name: guarded[index] for name, guarded in self._guarded.items()}

    def bind(self, counts: Collection[int]) -> None:
        """Captures series of these lengths, which takes too long for a blocked stream to wait."""
        for count in set(counts) - self.series.keys():
            self.series[count] = self._job.bind(list(map(self._copy, range(count))))

    def load(self, case: InputSet, again: bool = False) -> None:
        """Writes the buffers that the kernel only reads."""
        if again or case is not self._loaded:
            self._watch_inputs()
            for name in self._guarded.keys() - self.changed:
                self._helpers.restore(self._guarded[name].copies, case.values[name])
            self._loaded = case

    def _restore(self, count: int) -> None:
        assert self._loaded
        for array in self._job.arrays:
            if array.name in self.changed:
                copies, values = self._guarded[array.name].first(count), self._loaded.values.get(array.name)
                self._helpers.restore(copies, values, self._poison(array))

    def restore_outputs(self, count: int) -> None:
        self._turn += 1
        self._restore(count)
        self.series[count].before()

    def _poison(self, array: BufferSpec) -> int:
        poisons = POISONS["float" if DTYPES[array.type].is_float else array.type[0]]
        # An untimed launch may go before each span, so every poison stands for two turns.
        return poisons[self._turn // 2 % len(poisons)]

    def compare(self, count: int) -> None:
        """Queues the comparisons of the latest launches."""
        case = self._loaded
        assert case
        self.series[count].after()
        if self._job.judge:
            self._keep_outputs(case, count - 1)
        for output in self._outputs:
            poison = -1 if output.name in case.values else self._poison(output)
            later, first = _Slot(case, output, poison, False), _Slot(case, output, poison, True)
            is_known = output.name in case.answers or later in self._first_written or first in self._slots
            slot = later if is_known else first
            copies = self._guarded[output.name].first(count)
            self._slots[slot] = self._slots.get(slot, 0) + copies.number
            compared = copies._replace(size=output.rows * output.stride * DTYPES[output.type].bits // 8)
            tally = self._tallies[list(self._slots).index(slot)]
            answer = case.answers.get(output.name, ExpectedValues(None))
            self._helpers.tally(tally, compared, output.type, output.columns, output.stride, answer, poison)

    def _keep_outputs(self, case: InputSet, index: int) -> None:
        kept = self._unjudged.setdefault(case, {})
        for number, output in enumerate(self._outputs):
            room = f"output {number} of set {list(self._unjudged).index(case)}"
            kept[output.name] = to = self._context.scratch(room, output.bytes)
            self._helpers.restore(Copies(to.data.ptr, to.size), self._guarded[output.name][index])

    def _watch_inputs(self) -> None:
        for marks, (name, guarded) in zip(self._marks, self._guarded.items(), strict=False):
            if self._loaded and name not in self.changed:
                self._helpers.notice_change(marks, guarded.copies, self._loaded.values[name].data.ptr)

    def _watch_buffers(self) -> None:
        """Queues a look at the guard bands, and at the inputs."""
        self._watch_inputs()
        for marks, guarded in zip(self._marks, self._guarded.values(), strict=False):
            guarded.count_damage(marks[8:])

    def notice_changes(self) -> bool:
        """Whether more buffers have to be restored before each launch than was known."""
        self._watch_inputs()
        seen = zip(self._job.arrays, self._marks.get()[:, 0], strict=False)
        news = {array.name for array, has_changed in seen if has_changed} - self.changed
        self.changed |= news
        return bool(news)

    def evidence(self) -> Evidence:
        """Waits for the queued comparisons, and begins new tallies."""
        self.notice_changes()
        self._watch_buffers()
        outputs = []
        for (slot, launches), found in zip(self._slots.items(), read_tallies(self._tallies), strict=False):
            written = None
            if slot.output.name not in slot.case.answers:
                mean = slot.output.rows * slot.output.columns - found.unwritten / launches
                written = self._first_written.setdefault(slot._replace(is_first=False), mean), mean
            name = slot.output.name + slot.case.words
            outputs.append(CheckedOutput(name, slot.output.type, found, written, self._job.remedy))
        self._slots.clear()
        set_bytes(self._tallies, 0)
        damage = self._marks.get().view("u8")[:, 1:].tolist()
        verdicts = [self._job.judge(*launch) for launch in self._unjudged.items() if self._job.judge]
        self._unjudged.clear()
        return Evidence(outputs, dict(zip(self._guarded, damage, strict=False)), verdicts)
