"""A hash of the code that can change a number: what plans, compiles, times and proves a point.

It leaves out comments, docstrings, prose in quotes, and the way that lines are wrapped. It reads text and
not syntax trees, which take twenty times as long and differ between versions of Python.
"""

import re
from functools import cache
from pathlib import Path

from ..kernels.toolchain.compiler import KERNELS_DIR, digest

_LEFT_OUT = {"advice.py", "refusal_advice.py", "llm"}  # a run stores a model's layers, and not its config
_WRITES_PTX = "instructions"  # the folder in which no text in quotes is prose
# Text in quotes is matched whole, so that a comment's sign inside it is left alone.
_TRIPLE = r'"""(?s:.*?)"""'
_QUOTED = "|".join(rf"{q}[^{q}\\\n]*(?:\\.[^{q}\\\n]*)*{q}" for q in "\"'")
_SLASHED = rf"{_QUOTED}|//.*|/\*(?s:.*?)\*/"
_HASHED = rf"\n *{_TRIPLE}|{_TRIPLE}|(?:{_QUOTED})(?:\s+f?(?:{_QUOTED}))*|#.*"
_TOKENS = {".py": _HASHED, ".yaml": _HASHED, ".cu": _SLASHED, ".cuh": _SLASHED}
# Prose has a word beside a space, and none of the marks of CUDA, arithmetic or a regular expression.
_WORD, _CODE = re.compile(r"[a-z]{2}[:;,]? | [a-z]{2}"), re.compile(r"[#\\*]|__|::|long long")


@cache
def kernels_hash(folders: tuple[Path, ...] = (KERNELS_DIR, Path(__file__).parent)) -> str:
    texts = [
        _code(path)
        for folder in folders
        for path in sorted(folder.rglob("*"))
        if path.suffix in _TOKENS and _LEFT_OUT.isdisjoint(path.relative_to(folder).parts)
    ]
    return digest("\n".join(line.rstrip() for text in texts for line in text.splitlines() if line.strip()))


def _code(path: Path) -> str:
    has_prose = path.suffix == ".py" and path.parent.name != _WRITES_PTX

    def kept(token: re.Match[str]) -> str:
        text = token[0]
        if text[0] not in "\"'":  # a comment or a docstring
            return ""
        return "$" if has_prose and _WORD.search(text) and not _CODE.search(text) else text

    text = re.sub(_TOKENS[path.suffix], kept, "\n" + path.read_text(encoding="utf-8"))
    # A longer message makes the formatter break its line inside brackets, or add some.
    text = re.sub(r"([([{,])\s+", r"\1", re.sub(r"(?:,\n|\n) *(?=[])}])", "", text))
    return text.replace("f$", "$").replace("($)", "$")
