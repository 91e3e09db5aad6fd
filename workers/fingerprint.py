"""A hash of the code that can change a number: what plans, compiles, times and proves a point."""

import re
from functools import cache
from pathlib import Path

from ..kernels.toolchain.compiler import KERNELS_DIR, digest

_ONLY_WORDS = {"advice.py", "diagnosis"}
# Text in quotes is matched first, so that a comment's sign inside it is left alone.
_QUOTED = r"""("(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*')"""
_HASHED, _SLASHED = rf'^ *"{{3}}(?s:.*?)"{{3}}|{_QUOTED}|#.*', rf"{_QUOTED}|//.*|/\*(?s:.*?)\*/"
_COMMENTS = {".py": _HASHED, ".yaml": _HASHED, ".cu": _SLASHED, ".cuh": _SLASHED}


@cache
def kernels_hash(folders: tuple[Path, ...] = (KERNELS_DIR, Path(__file__).parent)) -> str:
    """Comments, docstrings and blank lines do not count."""
    texts = [
        re.sub(_COMMENTS[path.suffix], r"\1", path.read_text(encoding="utf-8"), flags=re.MULTILINE)
        for folder in folders
        for path in sorted(folder.rglob("*"))
        if path.suffix in _COMMENTS and _ONLY_WORDS.isdisjoint(path.relative_to(folder).parts)
    ]
    return digest("\n".join(line.rstrip() for text in texts for line in text.splitlines() if line.strip()))
