"""What a cubin says of its kernels. It is an ELF file, in whose `.nv.info` sections ptxas leaves attributes.

The compiler's log has most of this too, but NVRTC's own cache returns a cubin without a log.
"""

import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

# The attributes' numbers, under the names that nvdisasm prints.
_KPARAM_INFO, _REGCOUNT, _KPARAM_INFO_V2, _ANNOTATIONS = 0x17, 0x2F, 0x45, 0x55
_SIZED = 4  # the one format of attribute that has a payload
_SPILL = 1  # the annotation of a spill's store or load
_IS_ENTRY = 0x10  # in a symbol's `st_other`
# From sm_90 on, a kernel's shared section begins with what the driver reserves for each block.
_RESERVED_SMEM_BYTES = 1024


class Resources(NamedTuple):
    registers_per_thread: int
    smem_bytes: int  # static
    spill_addresses: frozenset[int]  # of the instructions that store and load spilled registers
    parameter_bytes: list[int]


def kernels(cubin: bytes) -> dict[str, Resources]:
    """Each `__global__` function, by its symbol."""
    sections, sizes = _sections(cubin)
    register_counts = _attributes(sections.get(".nv.info"), _REGCOUNT)
    registers = dict(struct.unpack("<II", found) for found in register_counts)
    reserved = _RESERVED_SMEM_BYTES if any(name.startswith(".nv.shared.reserved") for name in sections) else 0
    found = {}
    for index, (name, other, *_) in enumerate(_symbols(sections)):
        if other & _IS_ENTRY and f".text.{name}" in sections:
            info = sections.get(f".nv.info.{name}")
            smem_bytes = max(0, sizes.get(f".nv.shared.{name}", 0) - reserved)
            found[name] = Resources(registers[index], smem_bytes, _spills(info), _parameters(info))
    return found


def variable_bytes(cubin: bytes) -> int:
    """The size of its `__device__` variables."""
    _, sizes = _sections(cubin)
    return sum(size for name, size in sizes.items() if name.startswith(".nv.global"))


def variable(cubin: bytes, name: str) -> tuple[str, int] | None:
    """The symbol and size of a `__device__` or `__constant__` variable, which may be in a namespace."""
    sections, _ = _sections(cubin)
    mangled = re.compile(rf"{name}|_ZN?\w*?{len(name)}{name}E?")
    return next(((one, size) for one, _, _, size in _symbols(sections) if mangled.fullmatch(one)), None)


def pointed_at(cubin: bytes, variable: str) -> str | None:
    """The symbol whose address a `__device__` pointer starts with."""
    sections, _ = _sections(cubin)
    symbols = _symbols(sections)
    places = [place for name, _, place, _ in symbols if name == variable]
    relocations = (
        *struct.iter_unpack("<Q4xI", sections.get(".rel.nv.global.init", b"")),
        *struct.iter_unpack("<Q4xI8x", sections.get(".rela.nv.global.init", b"")),
    )
    return next((symbols[index][0] for place, index in relocations if place in places), None)


def _symbols(sections: dict[str, bytes]) -> list[tuple[str, int, int, int]]:
    """Each one's name, `st_other`, place in its section and size."""
    entries = struct.iter_unpack("<IxB2xQQ", sections[".symtab"])
    return [(_text(sections[".strtab"], name), other, place, size) for name, other, place, size in entries]


def _spills(info: bytes | None) -> frozenset[int]:
    pairs = (pair for found in _attributes(info, _ANNOTATIONS) for pair in struct.iter_unpack("<II", found))
    return frozenset(address for kind, address in pairs if kind == _SPILL)


def _parameters(info: bytes | None) -> list[int]:
    """Each parameter's size. Kernels with over 4 KiB of them have the attribute's second form."""
    sizes = {}
    for attribute, shift, mask in ((_KPARAM_INFO, 18, 0x3FFF), (_KPARAM_INFO_V2, 0, 0xFFFF)):
        for found in _attributes(info, attribute):
            ordinal, bits = struct.unpack("<4xH2xI", found)
            sizes[ordinal] = bits >> shift & mask
    return [sizes[ordinal] for ordinal in sorted(sizes)]


def _attributes(info: bytes | None, wanted: int) -> Iterator[bytes]:
    at = 0
    while info and at < len(info):
        form, attribute, size = struct.unpack_from("<BBH", info, at)
        end = at + 4 + (size if form == _SIZED else 0)
        if attribute == wanted:
            yield info[at + 4 : end]
        at = end


def _sections(cubin: bytes) -> tuple[dict[str, bytes], dict[str, int]]:
    """Each section's contents, and its size, which for shared memory is all that it has."""
    table_at, header_bytes, count, names_index = struct.unpack_from("<Q10xHHH", cubin, 0x28)
    headers = [struct.unpack_from("<I20xQQ", cubin, table_at + i * header_bytes) for i in range(count)]
    named = {_text(cubin, headers[names_index][1] + name_at): (at, size) for name_at, at, size in headers}
    contents = {name: cubin[at : at + size] for name, (at, size) in named.items()}
    return contents, {name: size for name, (_, size) in named.items()}


def _text(table: bytes, at: int) -> str:
    return table[at : table.index(0, at)].decode()
