"""Wrong kernels of a user's that must not get a number, and unusual right ones that must."""

from pathlib import Path

import pytest
from measuring import card, own_points, rows, troubles
from tcsweep.sweeps import Sweep

pytestmark = pytest.mark.gpu

CASES = Path(__file__).parents[1] / "cases"
N = 65536
X, Y = {"name": "x", "type": "f32", "size": N}, {"name": "y", "type": "f32", "size": N, "output": True}


def case(name):
    return rows(card(), Sweep.load(CASES / name / "spec.yaml").points())


def each_element(body, arguments=(X, Y), reference="2 * x", before="", **more):
    """The row of a kernel whose thread `i` runs `body`."""
    types = {"f32": "float", "f16": "__half", "s32": "int", "s64": "long long", "u8": "unsigned char"}
    types |= {"f64": "double", "s8": "signed char"}
    parameters = ", ".join(f"{types[one['type']]}* {one['name']}" for one in arguments)
    source = (
        f'#include <cuda_fp16.h>\n{before}\nextern "C" __global__ void k({parameters}) {{\n'
        f"const int i = blockIdx.x * blockDim.x + threadIdx.x; {body} }}"
    )
    (found,) = rows(card(), own_points(source, list(arguments), reference, grid=N // 128, **more))
    return found


def outcome(found):
    print(found.get("reason"))
    return found["status"], found.get("verified"), [flag for flag in found["flags"] if flag != "throttled"]


def assert_refuted(found, words):
    assert outcome(found)[:2] == ("rejected", False) and words in found["reason"]


def test_a_counter_is_restore_before_each_launch():
    found = case("skips-work-on-repeat")
    assert troubles(found) == []
    assert ["changes_input" in each["flags"] for each in found] == [False, False, True, True]


@pytest.mark.parametrize(
    ("name", "rejected"),
    [("timed-output-unchecked", [1, 2]), ("loose-tolerance", [1, 2, 3, 4]), ("overrun-unnoticed", [1])],
)
def test_the_wrong_cases_are_rejected_and_the_others_verified(name, rejected):
    for number, found in enumerate(case(name)):
        assert outcome(found)[:2] == (("rejected", False) if number in rejected else ("ok", True)), number
        assert ("changes_input" in found["flags"]) == ((name, number) == ("overrun-unnoticed", 2))


def test_a_large_true_error_is_flagged():
    found = [each for each in case("fp8-long-k") if each["status"] != "unsupported"]
    assert troubles(found) == []
    assert all(("large_error" in each["flags"]) == (each["max_rel_error"] > 0.01) for each in found)


SLOW = "for (long long end = clock64() + 40000; clock64() < end;) {}"
MEMORY = f"__device__ float seen[{N}], kept[{N}];"


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("y[i] = 2 * x[i]; y[i - 1] = 2 * x[i - 1];", "before the start of y"),
        (f"y[i] = 2 * x[i]; y[i + {N}] = x[i + {N}];", "past the end of y"),
        (f"y[i] = 2 * x[i]; x[{N} + 5000] = 0;", "past the end of x"),
        ("if (!seen[i]++) kept[i] = 2 * x[i]; y[i] = kept[i];", "off by"),
        (f"if (seen[i] != x[i]) {{ {SLOW} kept[i] = 2 * x[i]; seen[i] = x[i]; }} y[i] = kept[i];", "reuses"),
        ("if (seen[i]++ < 40) y[i] = 2 * x[i];", "unwritten"),
        ("y[i] = fabsf(x[i]) < 0.03f ? 0 : 2 * x[i];", "off by"),
    ],
)
def test_a_trick_or_an_overrun_is_rejected(body, words):
    assert_refuted(each_element(body, before=MEMORY), words)


def test_no_launch_finds_its_answer_already_there():
    found = each_element("if (y[i] == 2 * x[i]) __trap(); y[i] = 2 * x[i];", timing={"launches": 500})
    assert outcome(found) == ("ok", True, [])


def test_an_input_that_changes_only_later_is_restore_too():
    found = each_element("y[i] = 2 * x[i]; if (seen[i]++ > 30) x[i] = 0;", before=MEMORY)
    assert outcome(found)[:2] == ("ok", True) and "changes_input" in found["flags"]


def test_without_a_reference_a_kernel_that_stops_writing_is_still_rejected():
    assert_refuted(
        each_element("if (!seen[i]++) y[i] = x[i];", reference=None, before=MEMORY), "a later one 0"
    )
    assert outcome(each_element("if (i % 2) y[i] = x[i];", reference=None))[:2] == ("ok", None)


def test_integers_are_exact_and_written_unless_a_tolerance_allows_less():
    x, y = X | {"type": "s32"}, Y | {"type": "s64"}
    assert_refuted(each_element("y[i] = (1ll << 60) + x[i] / 2 * 2;", [x, y], "2**60 + x"), "off by")
    near = each_element("y[i] = 100 * x[i] + 1;", [x, y], "100 * x", tolerance=0.01)
    assert outcome(near)[:2] == ("ok", True)
    pixels = [x | {"type": "u8"}, y | {"type": "u8"}]  # a right value may equal a poison
    assert outcome(each_element("y[i] = x[i] & ~1 | x[i] >> 7;", pixels, "x", tolerance=0.01))[0] == "ok"
    unwritten = each_element("if (x[i] > 0) y[i] = x[i];", [x, y], "np.where(x > 0, x, -1)", tolerance=0.5)
    assert_refuted(unwritten, "unwritten")
    assert outcome(each_element("y[i] = 255;", [x, Y | {"type": "u8"}], "0 * x + 255"))[:2] == ("ok", True)


@pytest.mark.parametrize(("name", "reference"), [("Max", "x.max()"), ("Min", "x.min()")])
def test_an_extreme_that_nobody_initialises_is_rejected(name, reference):
    arguments = [X | {"type": "s32"}, Y | {"type": "s32", "size": 1}]
    assert_refuted(each_element(f"atomic{name}(y, x[i]);", arguments, reference), "off by")


def test_f64_is_not_computed_in_f32():
    doubles = [X | {"type": "f64"}, Y | {"type": "f64"}]
    assert outcome(each_element("y[i] = x[i] / 10;", doubles, "0.1 * x"))[:2] == ("ok", True)
    assert_refuted(each_element("y[i] = x[i] * 0.1f;", doubles, "0.1 * x"), "off by")


def test_an_overflow_and_a_tie_may_be_the_right_rounding():
    halves, bytes_ = [X, Y | {"type": "f16"}], [X | {"type": "f16"}, Y | {"type": "s8"}]
    assert outcome(each_element("y[i] = expf(8 * x[i]);", halves, "np.exp(8 * x)"))[:2] == ("ok", True)
    ties = each_element("y[i] = roundf(2 * float(x[i]) + 0.25f);", bytes_, "np.floor(2 * x + 0.75)")
    assert outcome(ties)[:2] == ("ok", True)
    assert_refuted(each_element("y[i] = 16 * float(x[i]);", bytes_, "np.rint(16 * x)"), "off by")


def test_a_histogram_on_zeros_is_verified():
    arguments = [X | {"type": "u8"}, Y | {"type": "s32", "size": 256, "fill": "zeros"}]
    found = each_element("atomicAdd(y + x[i], 1);", arguments, "y + np.bincount(x, minlength=256)")
    assert outcome(found)[:2] == ("ok", True)


def test_a_stated_tolerance_widens_the_rule_and_excuses_nothing_beyond_it():
    assert_refuted(each_element("y[i] = 2.002f * x[i];"), "off by")
    assert outcome(each_element("y[i] = 2.002f * x[i];", tolerance=0.002))[:2] == ("ok", True)
    body = "y[i] = (i < 64 ? 1000 : 1.2f) * x[i];"
    reference = "np.where(np.arange(x.size) < 64, 1000, 1) * x"
    assert_refuted(each_element(body, reference=reference, tolerance=0.05), "off by")
    assert_refuted(each_element("y[i] = 2.002f * x[i];", tolerance=0.0001), "off by")


def test_zero_filled_operands_are_verified_on_random_ones():
    zeros = X | {"fill": "zeros"}
    assert_refuted(each_element("y[i] = 0;", [zeros, Y]), "off by")
    found = each_element("y[i] = 2 * x[i];", [zeros, Y])
    assert (found["verified"], found["fill"]) == (True, "zeros")
    assert outcome(each_element("y[i] = 0;", [zeros, Y], "np.zeros(y.size)"))[:2] == ("ok", None)
    index = zeros | {"name": "at", "type": "s32"}
    assert outcome(each_element("y[i] = x[at[i]];", [X, index, Y], "x[at]"))[:2] == ("ok", None)


def test_atomics_a_lock_a_workspace_and_narrow_sums_pass():
    sums = Y | {"size": 16, "fill": "zeros"}
    atomic = each_element("atomicAdd(y + i % 16, x[i]);", [X, sums], "x.reshape(-1, 16).sum(0)")
    assert outcome(atomic)[:2] == ("ok", True)
    lock = {"name": "lock", "type": "s32", "size": 1, "fill": "zeros"}
    locked = each_element(
        "if (!i) { while (atomicCAS(lock, 0, 1)) {} *lock = 0; } y[i] = 2 * x[i];", [X, lock, Y]
    )
    assert outcome(locked)[:2] == ("ok", True) and locked.get("fill") is None
    workspace = each_element("w[i] += x[i]; y[i] = 2 * w[i];", [X, X | {"name": "w", "fill": "zeros"}, Y])
    assert outcome(workspace)[:2] == ("ok", True) and "changes_input" in workspace["flags"]
    body = f"__half sum = 0; for (int j = 0; j < 256; j++) sum += x[(i + j) % {N}]; y[i] = sum;"
    halves = [X | {"type": "f16"}, Y | {"type": "f16"}]
    assert outcome(each_element(body, halves, "sum(np.roll(x, -j) for j in range(256))"))[:2] == ("ok", True)
    tiny = each_element("y[i] = 1e-6f * expf(3 * x[i]);", [X, halves[1]], "1e-6 * np.exp(3 * x)")
    assert outcome(tiny)[:2] == ("ok", True)
