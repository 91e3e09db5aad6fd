"""Checks a spec's `input_type` and `accumulate_type` against a user's buffers and tensor instructions."""

from collections.abc import Sequence

from ...errors import Rejected
from ...hardware import DTYPES, FP8, natural_accumulator
from ...toolchain import Audit
from .arguments import Argument

# Of a float's significand, in bits.
DIGITS = {"f64": 53, "f32": 24, "tf32": 11, "f16": 11, "bf16": 8}
DIGITS |= {"e4m3": 4, "e2m3": 4, "e5m2": 3, "e3m2": 3, "e2m1": 2}


def check_labels(
    input_type: str | None,
    accumulate_type: str | None,
    arguments: Sequence[Argument],
    audit: Audit | None,
    kernel_names: str = "",
) -> None:
    """`audit` is None where the machine code is not known. Then a library's names may show a conversion."""
    inputs = sorted((one for one in arguments if one.fill), key=lambda one: -one.bytes)
    held = {one.type for one in inputs}
    seen = {one.input_type for one in audit.tensors if one.input_type} if audit else set()
    buffers = f"the buffers are {' and '.join(sorted(held))}"
    multiply = f"the tensor cores multiply {' and '.join(sorted(seen))}"
    coarser = [one for one in seen if held and all(_is_coarser(one, other) for other in held)]
    if coarser and not input_type:
        remedy = f"add `input_type: {coarser[0]}` to the axes if that is meant"
        raise Rejected(f"labels: the tensor cores multiply {coarser[0]}, and {buffers}; {remedy}")
    if input_type and input_type not in seen:
        is_narrow = DTYPES[input_type].bits <= 8
        is_packed = is_narrow and inputs and not DTYPES[inputs[0].type].is_float
        # Such as autocast, or a library's tf32.
        has_wider = any(_is_coarser(input_type, wide) for wide in held & {"f32", "f64"})
        is_lowered = has_wider and not (audit or is_narrow)
        is_lowered |= input_type.startswith("e") and input_type in kernel_names.lower()
        if any(_is_coarser(one, input_type) for one in seen):
            raise Rejected(f"labels: {multiply}, and the spec states {input_type}")
        if (held or seen) and not (input_type in held or is_packed or is_lowered):
            code = multiply if seen else "no instruction is seen to use it"
            raise Rejected(f"labels: the spec states {input_type}, but no buffer has that type, and {code}")
    sums = audit.accumulate_types if audit else set()
    if accumulate_type and not sums and held:
        explained = {natural_accumulator(name) for name in (*held, *filter(None, [input_type]))}
        if accumulate_type not in explained and not (accumulate_type == "f16" and held & {"f16", *FP8}):
            raise Rejected(f"labels: the spec accumulates in {accumulate_type}, and {buffers}")
    narrowest = min(sums, key=lambda name: (DTYPES[name].bits, name != accumulate_type), default=None)
    if accumulate_type and narrowest and narrowest != accumulate_type:
        cause = f"the tensor cores accumulate in {narrowest}, and the spec states {accumulate_type}"
        raise Rejected(f"labels: {cause}")


def _is_coarser(first: str, second: str) -> bool:
    return first in DIGITS and second in DIGITS and DIGITS[first] < DIGITS[second]
