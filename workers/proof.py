"""The verdicts of the proof's steps on the card: verification, bound and residency.

Each step records its outcome on the row and raises `Rejected` if it fails.
"""

from typing import NamedTuple

from ..kernels.errors import Rejected
from ..results.schema import Row
from .stamps import Placement

BOUND_MARGIN = 1.01


class Comparison(NamedTuple):
    largest_error: float
    largest_answer: float
    infinities: int
    nans: int  # which is what poison reads as


def verify(row: Row, found: Comparison, tolerance: float, least_scale: float = 0.0) -> None:
    """`least_scale` is the answers' typical size, for when a few of them all cancel to nearly nothing."""
    require_finite(row, found, "the checked launch")
    scale = max(found.largest_answer, least_scale)
    row["verified"] = found.largest_error <= tolerance * scale
    if not row["verified"]:
        raise Rejected(
            f"verification: the output is off by up to {found.largest_error:.4g} where the reference reaches "
            f"{found.largest_answer:.4g}; {tolerance * scale:.4g} is allowed"
        )
    if found.largest_answer or not found.largest_error:
        row["max_rel_error"] = found.largest_error and found.largest_error / found.largest_answer


def require_finite(row: Row, found: Comparison, launch: str) -> None:
    if found.nans or found.infinities:
        row["verified"] = False
        raise Rejected(
            f"verification: {launch} left {found.nans} outputs unwritten or NaN, "
            f"and {found.infinities} infinite"
        )


def bound(row: Row, rate: float, ceiling: float | None, unit: str, peak: float | None = None) -> None:
    """A rate over the card's own peak is only flagged, since the table can be wrong about a card."""
    if ceiling is None:
        return
    row["bounded"] = rate <= ceiling * BOUND_MARGIN
    if not row["bounded"]:
        raise Rejected(f"bound: {rate:.1f} {unit} is more than this architecture can do, {ceiling:g}")
    if peak and rate > peak * BOUND_MARGIN:
        flag(row, "over_tabled_peak")


def residency(row: Row, seen: Placement, blocks_per_sm: int, sm_count: int) -> None:
    row["resident"] = seen.all_overlap
    if not seen.all_overlap:
        raise Rejected(
            f"residency: {blocks_per_sm} blocks an SM were to run together, but some waited for others; "
            f"on average {seen.blocks_per_sm:.2f} ran together on {seen.sms_used} SMs"
        )
    if not seen.is_even or seen.sms_used != sm_count:
        flag(row, "uneven_placement")


def within_occupancy(row: Row, seen: Placement) -> None:
    """For a grid whose blocks come and go: no more were seen together than the row says an SM holds."""
    row["resident"] = seen.blocks_per_sm <= row["blocks_per_sm"]
    if not row["resident"]:
        raise Rejected(
            f"residency: {seen.blocks_per_sm:.2f} blocks an SM ran together, not {row['blocks_per_sm']}"
        )


def flag(row: Row, name: str) -> None:
    row["flags"] = [*row.get("flags", ()), name]
