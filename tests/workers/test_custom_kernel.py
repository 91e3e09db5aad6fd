import shutil
from pathlib import Path

import pytest
from measuring import card, predictor, row, rows, troubles
from tcsweep.sweeps import Sweep

EXAMPLE = Path(__file__).parents[2] / "examples"
STORED = "for (int chain = 0; chain < ILP; chain++) {\n    float2*"


def edited(folder, name="chains.cu", old="", new=""):
    """The example's first point, with one change to one of its files."""
    shutil.copytree(EXAMPLE, folder, dirs_exist_ok=True)
    text = (folder / name).read_text()
    assert old in text
    (folder / name).write_text(text.replace(old, new))
    return next(Sweep.load(folder / "chains.yaml").points())


@pytest.fixture(params=["predicted", pytest.param("measured", marks=pytest.mark.gpu)])
def device(request):
    return card() if request.param == "measured" else predictor("a100")


def test_the_example_is_audited(tmp_path):
    found = row(predictor("a100"), edited(tmp_path))
    assert (found["status"], found["audited"], found["path"]) == ("predicted", True, "native")
    assert (found["grid_blocks"], found["params"]) == (108, '{"ILP": 2}')


def test_an_unstored_accumulator_is_rejected_with_both_counts(tmp_path, device):
    found = row(device, edited(tmp_path, old=STORED, new=STORED.replace("< ILP", "< ILP - 1")))
    assert (found["status"], found["reason"]) == ("rejected", "audit: expected 16 HMMA in the loop, found 8")


def test_a_compile_error_names_the_users_line(tmp_path):
    found = row(predictor("a100"), edited(tmp_path, old="a[32 + lane]", new="a[32 + lain]"))
    assert found["status"] == "failed"
    assert '(5): error: identifier "lain" is undefined' in found["reason"]


def test_a_missing_entry_names_the_kernels_there_are(tmp_path):
    found = row(predictor("a100"), edited(tmp_path, old="void chains", new="void chained"))
    assert found["status"] == "failed" and found["reason"].endswith("its kernels are: chained")


def test_a_size_that_is_not_whole_fails_its_point(tmp_path):
    found = row(predictor("a100"), edited(tmp_path, "chains.yaml", "size: 8 * 8", "size: 7 / ILP"))
    assert found["status"] == "failed" and "the size of b: 7 / ILP is 3.5" in found["reason"]


def test_the_toolkits_headers_can_be_included(tmp_path):
    included = edited(tmp_path, old='extern "C"', new='#include <cuda_fp16.h>\nextern "C"')
    assert troubles([row(predictor("a100"), included)], ("predicted",)) == []


def test_without_expectations_the_audit_is_null(tmp_path):
    found = row(predictor("a100"), edited(tmp_path, "chains.yaml", "  expect: {HMMA: 8 * ILP}\n", ""))
    assert (found.get("audited"), found["tensor_opcode"]) == (None, "HMMA.1688.F32")


@pytest.mark.gpu
def test_the_example_runs():
    found = rows(card(), Sweep.load(EXAMPLE / "chains.yaml").points())
    assert troubles(found) == []
    assert all(each["audited"] and each["verified"] and each["bounded"] for each in found)
    assert all(each.get("resident") is None for each in found)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("name", "old", "new", "status", "reason"),
    [
        ("chains.py", "steps * product", "(steps - 8) * product", "rejected", "verification"),
        ("chains.py", "np.tile", "np.tiles", "failed", "the reference failed: AttributeError"),
        ("chains.cu", "int steps", "long steps", "failed", "the kernel's parameters have [8, 8, 8, 8] bytes"),
        ("chains.yaml", "flops: 2 *", "flops: 200 *", "rejected", "bound"),
    ],
)
def test_a_false_claim_is_caught(tmp_path, name, old, new, status, reason):
    found = row(card(), edited(tmp_path, name, old, new))
    assert found["status"] == status and found["reason"].startswith(reason)
    assert "tflops" not in found
