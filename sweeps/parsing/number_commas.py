"""Tells the comma in 4,096 from the one between two values, or refuses to guess."""

import re
from itertools import pairwise
from math import gcd

_TIGHT = re.compile(r"(?<![\w.])[0-9]+(?:,[0-9]+)+(?!\w|\.(?![0-9]))")  # digits with bare commas between them
_GROUPED = re.compile(r"(?<![0-9])[1-9][0-9]{0,2}(?:,[0-9]{3})+(?![0-9])")


def resolve_commas(text: str) -> str:
    """Joins each number that has separators, and puts a space after the other commas between integers.

    A group with a leading zero is a number's. Any other could be either, and raises a ValueError, unless
    it is part of a whole list that is plainly a series.
    """

    def number(found: re.Match[str]) -> str:
        joined, apart = found[0].replace(",", ""), found[0].replace(",", ", ")
        if ",0" in found[0]:
            return joined
        raise ValueError(f"{found[0]} may be one number or several; write {joined} or {apart}")

    def run(found: re.Match[str]) -> str:
        before, after = text[: found.start()].rstrip()[-1:], text[found.end() :].lstrip()[:1]
        is_series = before + after in ("[]", "()", "{}") and _is_series(found[0])
        return (found[0] if is_series else _GROUPED.sub(number, found[0])).replace(",", ", ")

    return _TIGHT.sub(run, text)


def _is_series(text: str) -> bool:
    """Powers of two; or values in order that cannot be one number, or are three or more round ones."""
    if re.search(",0[0-9]", text):
        return False
    values = [int(digits) for digits in text.split(",")]
    if all(value.bit_count() == 1 for value in values):
        return True
    is_ordered = len({first < second for first, second in pairwise(values)}) == 1
    return is_ordered and (not _GROUPED.fullmatch(text) or (len(values) > 2 and gcd(*values) >= 10))
