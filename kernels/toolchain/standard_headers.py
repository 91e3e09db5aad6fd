"""The usual C and C++ headers for NVRTC, which has none. They are the toolkit's libcu++ by other names."""

import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

_INTEGERS = {"8": "char", "16": "short", "32": "int", "64": "long long", "ptr": "long long"}  # as libcu++'s
_TYPEDEFS = "".join(
    f"typedef signed {kind} int{bits}_t; typedef unsigned {kind} uint{bits}_t;\n"
    for bits, kind in _INTEGERS.items()
)
_NAME = r"u?int(\d+|ptr)_t\b"
_OWN_INTEGER = re.compile(rf"typedef\b[^;]*\b{_NAME}\s*;|using\s+{_NAME}\s*=|#\s*define\s+{_NAME}")
_C = ("assert", "float", "limits", "math", "stddef", "stdint", "stdlib", "string")
_CXX = ("array", "bit", "concepts", "functional", "limits", "numeric", "tuple", "type_traits", "utility")


def _from_libcudacxx(name: str) -> str:
    header = f"<cuda/std/{name}>"
    return f"#pragma once\n#if __has_include({header})\n#include {header}\n{_AS_STD}#endif\n"


_AS_STD = "namespace std { using namespace ::cuda::std; }\n"
TEXTS = {
    "tcsweep_integers.h": _TYPEDEFS,
    **{name: _from_libcudacxx(name) for name in (*_CXX, *(f"c{name}" for name in _C))},
    **{f"{name}.h": _from_libcudacxx(f"c{name}") for name in _C},
    # NVRTC has printf and assert built in, and the rest of these is for the host.
    **dict.fromkeys(("stdio.h", "cstdio", "stdbool.h"), ""),
}


@contextmanager
def provided(texts: Iterable[str]) -> Iterator[list[str]]:
    """The options that make them known to a compile of these texts."""
    with tempfile.TemporaryDirectory() as folder:
        for name, text in TEXTS.items():
            Path(folder, name).write_text(text, encoding="utf-8")
        # Under nvcc, uint32_t and its like need no header. A file for NVRTC may define its own.
        yield [
            f"-I{folder}",
            *["--pre-include=tcsweep_integers.h"] * (not any(map(_OWN_INTEGER.search, texts))),
        ]
