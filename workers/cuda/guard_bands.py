"""Buffers between guard bands, which show a write that missed them."""

from ...kernels.hardware import round_up
from .context import Buffer
from .helper_kernels import Copies
from .run_context import RunContext

# A band is as long as its buffer, within these limits, so that a row or a tile too many lands in it.
MIN_BAND_BYTES, MAX_BAND_BYTES = 2**16, 2**20
ALIGNMENT = 512  # of CuPy's own allocations


class GuardedBuffer:
    """Copies of one buffer. The bands are never rewritten, so one look at the end covers every launch."""

    def __init__(self, context: RunContext, name: str, size: int, number: int = 1) -> None:
        self._context = context
        self._band = min(max(round_up(size, ALIGNMENT), MIN_BAND_BYTES), MAX_BAND_BYTES)
        pitch = round_up(size, ALIGNMENT) + 2 * self._band
        self._room = context.scratch(name, number * pitch)
        self.copies = Copies(self._room.data.ptr + self._band, size, pitch, number)
        context.helpers.guard(self.copies, self._band)

    def __getitem__(self, index: int) -> Buffer:
        return self._room[self._band + index % self.copies.number * self.copies.pitch :][: self.copies.size]

    def first(self, number: int) -> Copies:
        return self.copies._replace(number=min(number, self.copies.number))

    def count_damage(self, to: Buffer) -> None:
        """Queues a count of the changed bytes on each side, into two zeroed words."""
        self._context.helpers.guard(self.copies, self._band, to)
