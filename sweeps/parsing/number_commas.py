"""Tells the comma in 4,096 from the one between two values, or refuses to guess."""

import re
from itertools import pairwise
from math import gcd

DOUBTFUL = "\ue000"  # stands for a comma that may be part of a number, so that YAML does not split there
_TIGHT = r"(?<![\w.])[0-9]+,[0-9][0-9,]*(?<!,)(?!\w|\.(?![0-9]))"  # digits with bare commas between them
_RUN = re.compile(rf"(?P<whole>[\[({{]\s*{_TIGHT}\s*[\])}}])|{_TIGHT}")
_PLAIN = re.compile("0|[1-9][0-9]{0,30}")
_GROUPED = re.compile(r"(?<![0-9])[1-9][0-9]{0,2}(?:,[0-9]{3})+(?![0-9])")


def mark_doubtful(text: str) -> str:
    def marked(run: re.Match[str]) -> str:
        return run[0] if _is_series(run) else run[0].replace(",", DOUBTFUL)

    return _RUN.sub(marked, text) if "," in text else text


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

    def resolved(run: re.Match[str]) -> str:
        return (run[0] if _is_series(run) else _GROUPED.sub(number, run[0])).replace(",", ", ")

    return _RUN.sub(resolved, text) if "," in text else text


def _is_series(run: re.Match[str]) -> bool:
    """A whole list of powers of two; or of values in order that cannot be one number, or are 3 round ones."""
    text = run[0][1:-1].strip()
    groups = text.split(",")
    if not (run["whole"] and all(map(_PLAIN.fullmatch, set(groups)))):
        return False
    if all(int(digits).bit_count() == 1 for digits in set(groups)):
        return True
    values = list(map(int, groups))
    is_ordered = len({first < second for first, second in pairwise(values)}) == 1
    return is_ordered and (not _GROUPED.fullmatch(text) or (len(values) > 2 and gcd(*values) >= 10))
