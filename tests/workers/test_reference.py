"""A user's reference on NumPy's arrays, which needs no card."""

import numpy as np
import pytest
from tcsweep.kernels.errors import Failed
from tcsweep.kernels.user_kernel import Code
from tcsweep.kernels.workloads.custom.arguments import Argument
from tcsweep.workers.runners.custom.setup_reference_check import Reference

Y, Z = (Argument(name, "f32", size=2, shape=(2,), output=True) for name in "yz")


def answers(body, outputs, modules=None):
    given = Code("reference.py", f"def reference(x):\n    {body}", "reference", modules or {})
    named = {one.name: one for one in outputs}
    reference = Reference(given, "numpy")
    found = reference.answers({"x": np.array([1.0, 2.0])}, named, list(named))
    return {name: reference.values(named[name], answer) for name, answer in found.items()}


def test_several_outputs_may_be_a_tuple_and_a_sibling_may_help():
    found = answers("from scales import TWO; return x, TWO * x", [Y, Z], {"scales.py": "TWO = 2"})
    assert {name: list(values) for name, values in found.items()} == {"y": [1, 2], "z": [2, 4]}


@pytest.mark.parametrize(
    ("body", "words"),
    [("return x[5]", r"IndexError.*\(on its line 2\)"), ("return x + 1j", "complex")],
)
def test_a_wrong_reference_is_named(body, words):
    with pytest.raises(Failed, match=words):
        answers(body, [Y])


@pytest.mark.parametrize("body", ["return x, 2 * x", "return x, None, 2 * x, None"])
def test_a_reference_may_leave_out_the_nones_of_a_backward_pass(body):
    reference = Reference(Code("reference.py", f"def reference(x):\n    {body}", "reference", {}), "numpy")
    found = reference.answers({"x": np.ones(2)}, ["y", "z"], ["y", "none", "z", "another"])
    assert {name: list(values) for name, values in found.items()} == {"y": [1, 1], "z": [2, 2]}
