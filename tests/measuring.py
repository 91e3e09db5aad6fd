"""Takes points straight to a device, without Ray."""

from functools import cache

from tcsweep.kernels.workloads import WORKLOADS
from tcsweep.results.schema import point_columns
from tcsweep.workers.predictor import Predictor


@cache
def card():
    from tcsweep.workers.cuda_device import CudaDevice

    return CudaDevice()


predictor = cache(Predictor)


def point(workload="microbench", **axes):
    return WORKLOADS[workload].point(axes)


def mma(**axes):
    return point(**{"instruction": "mma", "shape": "m16n8k16", **axes})


def rows(device, points):
    points = list(points)
    device.prepare(points)
    return [point_columns(each) | device.measure(each) for each in points]


def row(device, one):
    return rows(device, [one])[0]


def troubles(found, expected=("ok",)):
    names = ("instruction", "shape", "input_type", "accumulate_type", "operands", "params", "tile", "reason")
    lines = [[each.get(name) for name in names] for each in found if each["status"] not in expected]
    print(*lines, sep="\n")  # in full, which pytest's comparison would not be
    return lines
