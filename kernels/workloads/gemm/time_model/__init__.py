"""The time of a cuBLAS GEMM on a GPU that is not here: a formula, corrected by the nearest measured times.

Those are NVIDIA's published bf16 times, then our own rows for the forms that these lack, then the user's
rows. benchmarks/gemm_time_model.py fits the constants and finds the errors.
"""

import json
from collections.abc import Iterable, Mapping
from functools import cache
from math import exp, hypot, log
from typing import NamedTuple

import numpy as np

from ....axes import Settings
from ....hardware import DTYPES, GPUS, Gpu
from ....roofline import predicted
from ....row import Row
from ..layout import Layout
from ..tiling import GemmPlan, peak_column
from .formula import Array, Work, estimate
from .neighbours import FOLDER, Neighbours, Published, places, published_times

STREAMS = 4  # on which cuBLAS's calls for a model's experts run side by side
# Errors that add in quadrature. A GPU without published times has a close sibling, or is a stranger.
SIBLING_ERROR, STRANGER_ERROR, FORM_ERROR, UNSEEN_FORM_ERROR = 0.09, 0.33, 0.12, 0.3
SCALES_ERROR, CALLS_ERROR = 0.35, 0.2
OWN_SHARE = 1 / 3  # the weight of our rested bursts beside the published times, on a GPU that has both
# The form of the published times. A GEMM's place has a coordinate for each way to depart from it.
_PLAIN = {"accumulate_type": "f32", "fast_accumulate": True, "layout": "tn", "scaling": "none"}
_PLAIN |= {"fill": "normal", "cache": "cold", "mode": "burst"}


class Prediction(NamedTuple):
    time_us: float
    error: float  # that nine in ten stay within
    place: Array  # GEMMs that are near each other behave alike, on any GPU
    is_plain: bool
    cold_us: float  # the least that its bytes need. The published times are under it where the L2 holds them


class TimeModel:
    def __init__(self, gpu: Gpu, published: Mapping[str, Published] | None = None) -> None:
        """Takes the constants of this GPU, or else of its architecture, or else of each architecture."""
        self.gpu, known = gpu, list((published or published_times()).values())
        alike = [one for one in known if _architecture(one.gpu) == _architecture(gpu)]
        close = [one for one in alike if 2 / 3 < one.gpu.power_w / gpu.power_w < 3 / 2]
        same = [one for one in close if one.gpu.key == gpu.key]
        self._donors, self._is_close = [], bool(close)
        for donor in same or close or alike or {_architecture(one.gpu): one for one in known}.values():
            # In one architecture, more power for each SM goes mostly into a higher voltage.
            more = gpu.power_w / gpu.sm_count / (donor.gpu.power_w / donor.gpu.sm_count) if alike else 1
            efficiency = donor.constants.tflop_per_joule * more**-0.6
            l2_mb = donor.constants.l2_mb if close else 0
            self._donors.append((donor, donor.constants._replace(tflop_per_joule=efficiency, l2_mb=l2_mb)))
        self._gpu_error = 0.0 if same else SIBLING_ERROR if close else STRANGER_ERROR

    def predict(self, settings: Settings, measured: Neighbours | None = None) -> Prediction | None:
        """None where the GPU's peak for the type is not known. `measured` comes from `learn`."""
        found = self.from_published(settings)
        if not found:
            return None
        own, gpus = _own_rows()
        near, time_us, error = own.at(found.place), found.time_us, found.error
        if not found.is_plain:
            error = hypot(error, FORM_ERROR, (1 - near.trust) * UNSEEN_FORM_ERROR)
            time_us = max(time_us * exp(near.trust * near.shift), found.cold_us)
        elif self.gpu.key in gpus:
            time_us *= exp(OWN_SHARE * near.trust * near.shift)
        if measured:
            near = measured.at(found.place)
            own_error = 0.08 + 1.4 * near.spread + 0.01 * near.distance
            error = near.trust * own_error + (1 - near.trust) * (error + abs(near.shift))
            time_us *= exp(near.trust * near.shift)
        return found._replace(time_us=time_us, error=error)

    def columns(self, settings: Settings, measured: Neighbours | None = None) -> Row:
        found = self.predict(settings, measured)
        if not found:
            return {}
        plan = GemmPlan(kernel=None, layout=Layout.of(settings))
        row = predicted(plan, self.gpu, {**settings, **peak_column(plan.layout, self.gpu)}, *found[:2])
        if plan.layout.scaling != "none" and self.gpu.sm != 90:
            row["reason"] = "cuBLAS 13.1 has such scales only on Hopper, so this stands for another library"
        # The power limit keeps some GPUs so far under their peak that a long GEMM seems bound by latency.
        if row.get("bound", "latency") == "latency" and found.time_us > 100 and plan.layout.groups == 1:
            row["bound"] = "compute"
        return row

    def learn(self, measured: Iterable[tuple[Settings, float]]) -> Neighbours | None:
        """The corrections that these points give, with their times in µs on this GPU."""
        return _corrections((self.predict(settings), time_us) for settings, time_us in measured)

    def from_published(self, settings: Settings) -> Prediction | None:
        layout = Layout.of(settings)
        peak = _peak(self.gpu, layout.input_type, layout.accumulate_type)
        if not peak:
            return None
        products, (_, n, k), scale = len(layout.products), layout.shape, layout.element_bytes / 2
        sizes = np.array([[layout.d_rows / products], [n], [k * scale], [layout.traffic_bytes / products]])
        alone = Work(*sizes, peak=peak * scale)
        # The products of a batch are as one with a wider B.
        time_us, error, place = self._time(alone._replace(n=alone.n * products, bytes=alone.bytes * products))
        is_scaled = layout.scaling != "none"
        has_several_calls = products > 1 and (is_scaled or len(set(layout.rows)) > 1)
        if has_several_calls:
            serial_us = products * self._time(alone)[0]
            is_padded = layout.scaling == "block" and any(rows % 4 for rows in layout.row_counts)
            # Calls of many rows take large tiles, which leave the other streams less of each SM.
            serial_share = 1 / min(STREAMS, products) + 0.4 * min(alone.m[0] / 128, 1)
            time_us = serial_us if is_padded else hypot(time_us, min(serial_share, 1) * serial_us)
        form = [settings[name] != value for name, value in _PLAIN.items()]
        form += [4 * is_scaled, 4 * (layout.scaling == "block"), layout.output_bytes > 2, log(scale, 2)]
        form += [products > 1, 2 * has_several_calls]
        error = hypot(error, SCALES_ERROR * is_scaled, CALLS_ERROR * has_several_calls)
        gb_per_s = self.gpu.memory_gb_s if settings["cache"] == "cold" else None
        cold_us = layout.traffic_bytes / gb_per_s / 1e3 if gb_per_s else 0
        return Prediction(time_us, error, np.append(place, 4.0 * np.array(form)), not any(form), cold_us)

    def _time(self, work: Work) -> tuple[float, float, Array]:
        """The mean over the GPUs that lend their constants: one call's time, its error and its place."""
        found = []
        for donor, constants in self._donors:
            time_us, compute, memory = estimate(constants, self.gpu, work)
            shift = error = 0.0
            if self._is_close:
                near = donor.neighbours.at(places(work, compute, memory)[0])
                shift, error = near.shift, 0.06 + 1.8 * near.spread + 0.01 * min(near.distance, 6)
            found.append([log(time_us[0]) + shift, error, compute[0], memory[0]])
        log_us, error, compute, memory = np.mean(found, axis=0)
        place = np.array([2 * log_us, 6 * compute, 6 * memory, *(0.8 * np.log(work[:3]).ravel())])
        return exp(log_us), hypot(error, self._gpu_error), place


@cache
def model_of(key: str) -> TimeModel:
    return TimeModel(GPUS[key])


def _architecture(gpu: Gpu) -> object:
    """Equal for GPUs that run the same kernels at the same rate, as sm_100 and sm_103 do."""
    return gpu.sm // 10, gpu.limits, gpu.peak("f16", "f32")


def _peak(gpu: Gpu, input_type: str, accumulate_type: str) -> float | None:
    """The table's peak. Where a float's is missing, another float's stands in, scaled by their widths."""
    others = (("f16", "f32"), ("f16", "f16"), ("e2m1", "f32")) if DTYPES[input_type].is_float else ()
    for name, accumulator in ((input_type, accumulate_type), *others):
        if peak := gpu.peak(name, accumulator):
            return peak * DTYPES[name].bits / DTYPES[input_type].bits
    return None


def _corrections(pairs: Iterable[tuple[Prediction | None, float]]) -> Neighbours | None:
    known = [(found.place, log(time_us / found.time_us)) for found, time_us in pairs if found]
    return Neighbours(*map(np.array, zip(*known, strict=True))) if known else None


@cache
def _own_rows() -> tuple[Neighbours, set[str]]:
    """Their corrections, and the GPUs that they are from."""
    columns, *table = json.loads((FOLDER / "own_rows.json").read_text(encoding="utf-8"))
    rows = [dict(zip(columns, values, strict=True)) for values in table]
    found = _corrections((model_of(row["gpu"]).from_published(row), row["time_us"]) for row in rows)
    assert found
    return found, {row["gpu"] for row in rows}
