"""What to run next, after a run that found nothing to measure on its GPUs, or could not reach their peak."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from ..kernels import instructions
from ..kernels.errors import NoMeasurement
from ..kernels.hardware import Gpu, gpus
from ..kernels.workloads import DEFAULT, WORKLOADS
from ..results.store.schema import Record
from ..sweeps import Sweep
from ..workers.device import Card

GENERAL = ("quickstart", "gemm", "ldmatrix")  # one for each workload that needs no kernel of the user's


def has_point_for(sweep: Sweep, gpu: Gpu) -> bool:
    for point in sweep.points():
        with suppress(NoMeasurement):
            WORKLOADS[point.workload].plan(point, gpu)
            return True
    return False


def proposals(cards: Sequence[Card], workload: str | None) -> Iterator[str]:
    """For each GPU model a bundled sweep, of the same workload if there is one."""
    sweeps = sorted(map(Sweep.load, GENERAL), key=lambda sweep: sweep.workload != workload)
    for card in {card.gpu_name: card for card in cards}.values():
        sm = int(card.arch.removeprefix("sm_"))
        gpu = gpus.identify(card.gpu_name, sm, card.sm_count)
        sweep = next((sweep for sweep in sweeps if has_point_for(sweep, gpu)), None)
        if not sweep:
            continue
        command = f"tcsweep run {sweep.name}" + ("" if card.gpu_uuid else f" --predict {card.gpu_model}")
        lacks_volta = sm < 75 and not card.nvrtc_version.startswith("12.")
        first = ", once the cuda12 extra is installed and a CUDA 12 nvdisasm is on PATH"
        yield f"`{command}` has points for the {card.gpu_name} ({card.arch}){first if lacks_volta else ''}."


def way_to_peak(cards: Sequence[Card], winners: Sequence[Record]) -> list[str]:
    """Where `tcgen05` exists, the older instructions stop at a quarter of the peak."""
    tried = {row["instruction"] for row in winners if row["workload"] == DEFAULT.name}
    largest = (instructions.largest(int(card.arch.removeprefix("sm_")), "f16", "f32") for card in cards)
    if tried and tried <= {"wmma", "mma", "mma.sp"} and any(op and op.family == "tcgen05" for op in largest):
        return ["On sm_100, 103 and 110 only tcgen05 reaches the peak: the sweep `blackwell` has it."]
    return []
