"""`fma`: a warp's product on the CUDA cores. It is no tensor instruction, so the table leaves it out."""

from collections.abc import Iterator
from typing import ClassVar, Self

import numpy as np

from ..hardware import Bytes, Gpu
from .mma import Mma

_LANE = np.arange(32)[:, None]


class Fma(Mma):
    """A lane has mma's four elements of D, and so two whole rows of A and two of B."""

    sources: ClassVar = ("registers",)

    @classmethod
    def forms(cls) -> Iterator[Self]:
        for type_name in ("f32", "f64"):
            yield from cls._forms("fma", type_name, type_name, m16n8k8=70)

    @property
    def matrix_bytes(self) -> tuple[int, int, int]:
        return 64 * self.a_row_bytes, 64 * self.b_row_bytes, super().matrix_bytes[2]

    def peak(self, gpu: Gpu) -> None:
        return None

    def ceiling(self, gpu: Gpu) -> int:
        return gpu.cuda_core_ceiling(self.element_bits)

    def loop(self, sm: int, operands: str, pitch_bytes: int) -> tuple[str, list[str]]:
        return "warp_microbench<CudaCores<Op>, MmaOperands>", []

    def lay_out(self, operands: str, a_rows: Bytes, b_rows: Bytes) -> list[Bytes]:
        held = a_rows[_LANE // 4 + [0, 8]], b_rows[_LANE % 4 * 2 + [0, 1]]
        return [lanes.reshape(32, -1, 16).transpose(1, 0, 2) for lanes in held]
