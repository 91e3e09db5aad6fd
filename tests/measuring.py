"""Takes points straight to a device, without Ray."""

import re
from dataclasses import replace
from functools import cache

from tcsweep.kernels.toolchain.compiler import HEADERS
from tcsweep.kernels.workloads import WORKLOADS
from tcsweep.results.store.schema import point_columns
from tcsweep.sweeps import Sweep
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
    names = ("instruction", "shape", "input_type", "accumulate_type", "operands", "params", "tile")
    names += ("layout", "batch", "groups", "scaling", "split_k", "swap", "cluster", "reason")
    lines = [[each.get(name) for name in names] for each in found if each["status"] not in expected]
    print(*lines, sep="\n")  # in full, which pytest's comparison would not be
    return lines


def spoil(monkeypatch, workload, *edits, **changes):
    """Makes a workload plan a wrong kernel. An edit is an old and a new text of its source or headers."""
    plan = WORKLOADS[workload].plan

    def spoiled(point, gpu):
        right = plan(point, gpu)
        source = _with_headers(right.kernel.source, set())
        for old, new in edits:
            assert old in source
            source = source.replace(old, new)
        return replace(right, kernel=replace(right.kernel, source=source), **changes)

    monkeypatch.setattr(WORKLOADS[workload], "plan", spoiled)


def _with_headers(source, seen):
    def header(match):
        if match[1] in seen:
            return ""
        seen.add(match[1])
        return _with_headers(HEADERS[match[1]].read_text().replace("#pragma once", ""), seen)

    return re.sub(r'#include "(.+)"', header, source)


def own_points(source, arguments, reference=None, axes=None, timing=None, **kernel):
    """The points of a kernel `k`, whose reference returns the given expression of its arguments."""
    names = ", ".join(argument["name"] for argument in arguments)
    if isinstance(reference, dict):
        kernel["reference"] = reference
    elif reference:
        text = f"import numpy as np\ndef reference({names}, **_):\n    return {reference}"
        kernel["reference"] = {"text": text}
    kernel = {"source": {"text": source}, "entry": "k", "arguments": arguments, "flops": 1} | kernel
    spec = {"workload": "custom", "kernel": kernel, "axes": axes or {"mode": "burst"}, "timing": timing}
    return list(Sweep.from_data(spec).points())
