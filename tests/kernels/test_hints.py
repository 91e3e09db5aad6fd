import pytest
from tcsweep.kernels.axes import near, suggest

KEYS = [
    "timing",
    "repeats",
    "ILP",
    "m",
    "stages",
    "groups",
    "input_type",
    "accumulate_type",
    "warps_per_block",
]


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("ipl", "ILP"),
        ("M", "m"),
        ("repeat", "repeats"),
        ("Warps-Per-Block", "warps_per_block"),
        ("accumulator_type", "accumulate_type"),
        ("accum", "accumulate_type"),
        ("num_stages", "stages"),
    ],
)
def test_a_slip_or_a_part_is_near(text, meant):
    assert near(text, KEYS) == meant


@pytest.mark.parametrize("text", ["timeout", "gpus", "x", "", "description", "retries", "colour", "é" * 5000])
def test_another_word_is_not(text):
    assert near(text, KEYS) is None
    assert suggest(text, KEYS[:2]) == "; use one of timing, repeats" and suggest(text, []) == ""
