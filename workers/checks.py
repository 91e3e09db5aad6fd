"""The checks of a measurement: outputs, physical limits and residency.

Each records its outcome on the row, and raises `Rejected` if it fails.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, NoReturn

import numpy as np

from ..kernels.errors import Rejected
from ..kernels.hardware import Gpu
from ..kernels.plan import LoopPlan, Plan
from ..kernels.roofline import Roofline
from ..kernels.row import Flag, Row
from .timing.timestamps import Placement
from .tolerance import STRAGGLERS

BOUND_MARGIN = 1.01


class Tallies(NamedTuple):
    """The tallies of `compare` in kernels/cuda/helper_kernels.cu, over any number of launches."""

    largest_error: float = 0.0
    largest_answer: float = 0.0
    first_found: int = 0  # of the first doubtful value: its index, inverted, above its bits as an f32
    first_expected: int = 0  # likewise
    compared: int = 0  # values whose expected value is defined and finite
    doubtful: int = 0  # beyond the tolerance for their own neighbours
    wrong: int = 0  # beyond that for the output's largest neighbours too
    infinities: int = 0  # among the wrong
    unwritten: int = 0  # values that are not as expected, and hold the poison or a NaN

    @property
    def example(self) -> str:
        found, expected = np.array([self.first_found, self.first_expected], "<u8").view("<f4")[::2]
        return f"value {~self.first_found >> 32 & 0xFFFFFFFF:,} is {found:.6g}, and should be {expected:.6g}"


class CheckedOutput(NamedTuple):
    """What was seen of one output."""

    name: str  # with the inputs that it was launched on, where they are unusual
    type: str
    found: Tallies
    written: tuple[float, float] | None = None  # if it has no answer: by the first launch, and by later ones
    remedy: str = ""  # for a message, should the values be right after all


@dataclass(frozen=True)
class Evidence:
    outputs: Sequence[CheckedOutput] = ()
    overruns: Mapping[str, Sequence[int]] = field(default_factory=dict)  # bytes written before and after
    verdicts: Sequence[str | None] = ()  # of the user's check on some launches: what is wrong, if anything
    # The least time of a launch on new inputs, and the most that this may be unless answers are reused.
    fresh_us: float = 0.0
    fresh_limit_us: float = 0.0


def verify(row: Row, evidence: Evidence) -> int:
    """Rejects a wrong kernel. Returns how many values, or whole launches, were found right."""
    for name, counts in evidence.overruns.items():
        for count, side in zip(counts, ("before the start", "past the end"), strict=True):
            if count:
                _reject(row, f"the kernel wrote {count} bytes {side} of {name}")
    for objection in filter(None, evidence.verdicts):
        _reject(row, objection)
    for output in evidence.outputs:
        if output.written is None:
            _verify_values(row, output)
        elif 2 * output.written[1] < output.written[0]:
            first, later = output.written
            _reject(row, f"one launch wrote {first:.0f} values of {output.name}, and a later one {later:.0f}")
    if evidence.fresh_us > evidence.fresh_limit_us:
        cause = (
            f"a launch takes {evidence.fresh_us:.1f} µs on new inputs, and far less when they are repeated"
        )
        _reject(row, f"{cause}, so the kernel reuses an earlier answer")
    return len(evidence.verdicts) + sum(output.found.compared for output in evidence.outputs)


def _verify_values(row: Row, output: CheckedOutput) -> None:
    found = output.found
    if found.infinities and "f16" in (output.type, row.get("accumulate_type")):
        flag(row, Flag.OVERFLOW)
        _reject(row, f"{output.name} overflowed in {found.infinities:,} values; f16 ends at 65504")
    if found.wrong or found.doubtful > STRAGGLERS * found.compared:
        cause = f"{output.name} is off by more than rounding explains: {found.example}"
        count = f"Of {found.compared:,} values in the checked launches, {found.doubtful:,} failed"
        if found.unwritten:
            _reject(row, f"{cause}. {count}, and {found.unwritten:,} are unwritten or NaN")
        _reject(row, f"{cause}. {count}{output.remedy}")
    if found.largest_answer or (found.compared and not found.largest_error):
        error = found.largest_error and found.largest_error / found.largest_answer
        row["max_rel_error"] = max(error, row.get("max_rel_error") or 0.0)


def _reject(row: Row, why: str) -> NoReturn:
    row["verified"] = False
    raise Rejected(f"verification: {why}")


def bound_rate(
    row: Row, rate_column: str, ceiling: float | None, by_clock: bool, gpu: Gpu, highest_clock_mhz: float
) -> None:
    """Checks the work per cycle or, where no cycles were counted, the rate at the GPU's highest clock.

    A rate over the GPU's own peak is only flagged, since the table can be wrong about a model.
    """
    peak = row.get("peak_fma_per_clk_per_sm")
    if peak and (work := row.get("fma_per_clk_per_sm")):
        row["fraction_of_peak"] = work / peak
    if ceiling is None or (by_clock and row.get("tflops") is None):
        return
    if by_clock:
        rate, unit = row["tflops"] or 0.0, "TFLOP/s"
        ceiling *= 2 * gpu.sm_count * highest_clock_mhz / 1e6
    elif rate_column == "bytes_per_clk_per_sm":
        rate, unit = row["bytes_per_clk_per_sm"], "bytes/clk/SM"
    else:
        rate, unit = row["fma_per_clk_per_sm"], "FMA/clk/SM"
    row["bounded"] = rate <= ceiling * BOUND_MARGIN
    if not row["bounded"]:
        raise Rejected(f"bound: {rate:.1f} {unit} is more than its instructions can do here, {ceiling:.4g}")
    if not by_clock and (row.get("fraction_of_peak") or 0) > BOUND_MARGIN:
        flag(row, Flag.OVER_TABLED_PEAK)


def bound_traffic(row: Row, plan: Plan, gpu: Gpu, written_bytes: float | None) -> None:
    """Checks a whole kernel's traffic against the memory's bandwidth, and places it under the roofs.

    What it writes may stay in the L2, and with a warm cache so may what it reads. Neither counts.
    """
    if plan.bytes is None or not (time_us := row.get("time_us")):
        return
    is_cold, cached = row.get("cache") == "cold", gpu.l2_bytes or 0
    if is_cold and written_bytes is not None and Flag.CHANGES_INPUT not in row.get("flags", ()):
        cached = min(cached, written_bytes)
    rate, bandwidth = (plan.bytes - cached) / time_us / 1e3, gpu.bandwidth_gb_per_s
    if bandwidth and rate > bandwidth * BOUND_MARGIN:
        if plan.bytes_are_guessed:
            flag(row, Flag.UNTOUCHED_BUFFERS)
        elif is_cold:
            row["bounded"] = False
            raise Rejected(
                f"bound: {plan.bytes / 1e6:,.1f} MB in {time_us:,.1f} µs need {rate:,.0f} GB/s beyond what "
                f"the L2 keeps, and the GPU's memory gives {bandwidth:,.0f}; it cannot have moved them"
            )
    if roof := Roofline.of(plan, gpu, row):
        row |= roof.columns(time_us)


def residency(row: Row, seen: Placement, plan: Plan, gpu: Gpu) -> None:
    """Checks that as many blocks ran together as the row says."""
    row |= {"sms_used": seen.sms_used, "observed_blocks_per_sm": seen.blocks_per_sm}
    claimed = row["blocks_per_sm"]
    if isinstance(plan, LoopPlan) and plan.blocks_per_sm:
        row["resident"] = seen.all_overlap
        if not seen.is_even or seen.sms_used != gpu.sm_count:
            flag(row, Flag.UNEVEN_PLACEMENT)
    elif seen.blocks_per_sm >= claimed:  # where blocks come and go, fewer together show nothing
        row["resident"] = seen.blocks_per_sm == claimed
    if row.get("resident") is False:
        raise Rejected(
            f"residency: {claimed} blocks per SM were to run together, "
            f"and on average {seen.blocks_per_sm:.2f} did, on {seen.sms_used} SMs"
        )


def flag(row: Row, name: Flag) -> None:
    row["flags"] = list(dict.fromkeys([*row.get("flags", ()), name]))
