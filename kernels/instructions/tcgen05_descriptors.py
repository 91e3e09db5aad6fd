"""The descriptors of `tcgen05`, written for a kernel and read back for its audit.

The fields are those of the PTX ISA manual, "Instruction descriptor" and "Shared memory descriptor".
"""

from math import prod

from ..axes import Shape
from ..hardware import DTYPES
from .base import TensorOpcode

# A K-major tile of 128-byte rows under the 128-byte swizzle, less its address. From the top: the swizzle,
# the version, the stride of 8 rows and the stride along K, both in 16 bytes.
TILE = 2 << 61 | 1 << 46 | 1024 // 16 << 32 | 1 << 16

# By opcode, the types of A and B in the order of their numbers.
_INPUTS = {
    "UTCHMMA": ("f16", "bf16", "tf32"),
    "UTCQMMA": ("e4m3", "e5m2", None, "e2m3", "e3m2", "e2m1"),
    "UTCIMMA": ("u8", "s8"),
    "UTCOMMA": (None, "e2m1"),
}
_ACCUMULATORS = ("f16", "f32", "s32")
_SCALINGS = ("nv", "mx")
# Each field's lowest bit, and its width. With block scaling, `accumulator` selects B's scales instead.
_FIELDS = {
    "sparse": (2, 1),
    "accumulator": (4, 2),
    "a": (7, 3),
    "b": (10, 3),
    "n": (17, 6),
    "scaling": (23, 1),
    "m": (24, 5),
    "long_k": (31, 1),
}


def encode(unit: str, what: TensorOpcode) -> int:
    assert what.shape
    fields = {"m": what.shape.m // 16, "n": what.shape.n // 8, "sparse": what.sparsity == 2}
    fields["a"] = fields["b"] = _INPUTS[unit].index(what.input_type)
    if what.scaling == "none":
        fields["accumulator"] = _ACCUMULATORS.index(what.accumulate_type)
    else:
        fields |= {"scaling": _SCALINGS.index(what.scaling), "long_k": what.shape.k == 96}
    return sum(value << _FIELDS[name][0] for name, value in fields.items())


def decode(unit: str, descriptor: int, is_scaled: bool) -> TensorOpcode | None:
    """What an instruction descriptor says, or None if it names a type or a size that does not exist."""
    fields = {name: descriptor >> low & (1 << width) - 1 for name, (low, width) in _FIELDS.items()}
    a, b = (dict(enumerate(_INPUTS[unit])).get(fields[matrix]) for matrix in "ab")
    accumulator = "f32" if is_scaled else dict(enumerate(_ACCUMULATORS)).get(fields["accumulator"])
    if not (a and b and accumulator and fields["m"] and fields["n"]):
        return None
    sparsity = 1 + fields["sparse"]
    if unit == "UTCOMMA":
        k = 96 if fields["long_k"] else 64 * sparsity
    else:
        k = 256 // max(8, DTYPES[a].bits) * sparsity
    shape = Shape(16 * fields["m"], 8 * fields["n"], k)
    wider = max(a, b, key=lambda name: DTYPES[name].bits)
    scaling = _SCALINGS[fields["scaling"]] if is_scaled else "none"
    found = TensorOpcode(shape, prod(shape), wider, sparsity, accumulator, scaling)
    return found._replace(other_bits=descriptor ^ encode(unit, found))
