"""torch's two ways to ask for TF32, which raise when they disagree."""

import pytest
from tcsweep.workers.python.global_state import preserved, turn_off_tf32

torch = pytest.importorskip("torch")


def precisions():
    backends = torch.backends
    owners = (backends, backends.cudnn, backends.cudnn.conv, backends.cuda.matmul, backends.mkldnn.matmul)
    return [owner.fp32_precision for owner in owners]


@pytest.mark.parametrize(
    "setting",
    [
        "pass",
        "torch.backends.cuda.matmul.allow_tf32 = True",
        "torch.backends.fp32_precision = 'tf32'",
        "torch.backends.cudnn.conv.fp32_precision = 'ieee'",
        "torch.set_float32_matmul_precision('medium')",
    ],
)
def test_a_reference_may_read_either_whatever_the_kernel_has_set(setting):
    at_first = precisions()
    with preserved():
        exec(setting)
        as_set = precisions()
        with preserved():
            turn_off_tf32(torch)
            with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
                assert not (torch.backends.cudnn.allow_tf32 or torch.backends.cuda.matmul.allow_tf32)
            assert torch.get_float32_matmul_precision() == "highest" and "tf32" not in precisions()
        assert precisions() == as_set
    assert precisions() == at_first and torch.backends.cudnn.allow_tf32
