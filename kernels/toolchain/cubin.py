"""What a cubin says of its kernels. It is an ELF file, in whose `.nv.info` sections ptxas leaves attributes.

The compiler's log has most of this too, but NVRTC's own cache returns a cubin without a log.
"""

import re
import struct
from collections import defaultdict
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
    spill_addresses: set[int]  # of the instructions that store and load spilled registers
    parameter_bytes: list[int]


class Cubin:
    def __init__(self, cubin: bytes) -> None:
        table_at, header_bytes, count, names_index = struct.unpack_from("<Q10xHHH", cubin, 0x28)
        headers = [struct.unpack_from("<I20xQQ", cubin, table_at + i * header_bytes) for i in range(count)]
        named = {_text(cubin, headers[names_index][1] + name): (at, size) for name, at, size in headers}
        self._sections = sections = {name: cubin[at : at + size] for name, (at, size) in named.items()}
        self._sizes = {name: size for name, (_, size) in named.items()}  # which is all that shared memory has
        self.variable_bytes = sum(size for name, size in self._sizes.items() if name.startswith(".nv.global"))
        # Each symbol's name, `st_other`, place in its section and size.
        entries = struct.iter_unpack("<IxB2xQQ", sections[".symtab"])
        self._symbols = [(_text(sections[".strtab"], name), *rest) for name, *rest in entries]

    def kernels(self) -> dict[str, Resources]:
        """Each `__global__` function, by its symbol."""
        sections, found = self._sections, {}
        registers = dict(struct.iter_unpack("<II", _attributes(sections.get(".nv.info", b""))[_REGCOUNT]))
        has_reserved = any(name.startswith(".nv.shared.reserved") for name in sections)
        reserved = _RESERVED_SMEM_BYTES if has_reserved else 0
        for index, (name, other, *_) in enumerate(self._symbols):
            if other & _IS_ENTRY and f".text.{name}" in sections:
                own = _attributes(sections.get(f".nv.info.{name}", b""))
                smem_bytes = max(0, self._sizes.get(f".nv.shared.{name}", 0) - reserved)
                spills = {at for kind, at in struct.iter_unpack("<II", own[_ANNOTATIONS]) if kind == _SPILL}
                found[name] = Resources(registers[index], smem_bytes, spills, _parameters(own))
        return found

    def variable(self, name: str) -> tuple[str, int]:
        """The symbol and size of a `__device__` or `__constant__` variable, in any namespace; or "" and 0."""
        mangled = re.compile(rf"{name}|_ZN?\w*?{len(name)}{name}E?")
        return next(((one, size) for one, _, _, size in self._symbols if mangled.fullmatch(one)), ("", 0))

    def pointed_at(self, variable: str) -> str | None:
        """The symbol whose address a `__device__` pointer starts with."""
        places = [place for name, _, place, _ in self._symbols if name == variable]
        relocations = [*struct.iter_unpack("<Q4xI", self._sections.get(".rel.nv.global.init", b""))]
        relocations += struct.iter_unpack("<Q4xI8x", self._sections.get(".rela.nv.global.init", b""))
        return next((self._symbols[index][0] for place, index in relocations if place in places), None)


def _parameters(attributes: dict[int, bytes]) -> list[int]:
    """Each parameter's size. Kernels with over 4 KiB of them have the attribute's second form."""
    sizes = {}
    for attribute, shift, mask in ((_KPARAM_INFO, 18, 0x3FFF), (_KPARAM_INFO_V2, 0, 0xFFFF)):
        for ordinal, bits in struct.iter_unpack("<4xH2xI", attributes[attribute]):
            sizes[ordinal] = bits >> shift & mask
    return [sizes[ordinal] for ordinal in sorted(sizes)]


def _attributes(info: bytes) -> dict[int, bytes]:
    """For each attribute's number, its payloads end to end."""
    payloads, at = defaultdict(bytes), 0
    while at < len(info):
        form, attribute, size = struct.unpack_from("<BBH", info, at)
        end = at + 4 + (size if form == _SIZED else 0)
        payloads[attribute] += info[at + 4 : end]
        at = end
    return payloads


def _text(table: bytes, at: int) -> str:
    return table[at : table.index(0, at)].decode()
