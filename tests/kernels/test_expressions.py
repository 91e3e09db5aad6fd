import pytest
from tcsweep.kernels.expressions import canonical, evaluate, names

VARIABLES = {"ILP": 4, "sm_count": 132, "half": 0.5, "LAYOUT": "row"}


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("2 * 2048 * ILP * sm_count", 2_162_688),
        ("sm_count / ILP", 33),
        ("(2**60 + 4) / ILP", 2**58 + 1),
        ("1 / ILP", 0.25),
        ("7 // 2 + 7 % 2 - -1", 5),
        ("min(ILP, 3, 9) + max(ILP, 8)", 11),
        ("ceil(7 * half) * floor(7 * half)", 12),
        ("ceil_div(sm_count, 5)", 27),
        ("010 + 100 + 1.05", 111.05),
        (" 2 ×\n ILP", 8),
        ("1 ** (2 ** 100)", 1),
    ],
)
def test_value(text, value):
    found = evaluate(text, VARIABLES)
    assert (found, type(found)) == (value, type(value))


def test_names_leave_out_functions():
    assert names("min(a, b) * ceil_div(c, 2) + a") == {"a", "b", "c"}


def test_spacing_does_not_change_the_canonical_form():
    assert canonical("2*(ILP+1)") == canonical(" 2 * ( ILP + 01 )") == "2 * (ILP + 1)"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("9 ** 9 ** 9 ** 9", "too large"),
        ("half ** -10000", "too large"),
        ("2**100 * 2**100", "too large"),
        ("1e999", "too large"),
        ("ILP / (ILP - 4)", "divides by zero"),
        ("(-1) ** half", "root of a negative"),
        ("sm_cuont", "nearest name is sm_count"),
        ("LAYOUT * 2", "'row', not a number"),
        ("2 ^ 3", r"\*\*"),
        ("ceildiv(1, 2)", "nearest is ceil_div"),
        ("ceil(1, 2)", "one argument, not 2"),
        ("min(1)", "two or more"),
        ("__import__('os')", "no function"),
        ("2 # 3", "not arithmetic"),
        ("", "not arithmetic"),
        ("ILP.real", "only plain arithmetic"),
        ("[1][0]", "only plain arithmetic"),
        ("True", "only plain arithmetic"),
        ("min(*ILP, 1)", "only plain arithmetic"),
        ("-" * 400 + "1", "operations in a row"),
        ("1+" * 1000 + "1", "at most 500 characters"),
    ],
)
def test_refusal_gives_the_cause(text, cause):
    with pytest.raises(ValueError, match=cause):
        evaluate(text, VARIABLES)
