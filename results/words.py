"""Counts in words. Every command uses them, so this imports next to nothing."""

from collections.abc import Mapping

from ..kernels.row import Status


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def tally(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)


def by_status(counts: Mapping[str, int]) -> dict[str, int]:
    """The statuses that occur, in their usual order."""
    return {status.value: counts[status] for status in Status if counts.get(status)}
