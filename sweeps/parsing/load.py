"""Where a spec comes from: a file, a bundled sweep or plain data, with `--set` overrides on top."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...kernels.axes import suggest
from ...kernels.errors import BadInput
from .errors import SpecError
from .yaml_document import Document


def bundled() -> dict[str, Path]:
    """The sweeps that ship with tcsweep, by name."""
    return {path.stem: path for path in sorted(Path(__file__).parents[1].glob("bundled/*.yaml"))}


def read_bytes(path: Path, most: int = -1) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(most)
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from None


def read_text(path: Path, max_mib: int = 1) -> str:
    """A file's text without a byte-order mark and with plain newlines. Raises `BadInput`."""
    data = read_bytes(path, max_mib * 2**20 + 1)
    if len(data) > max_mib * 2**20:
        raise BadInput(f"{path} is over the limit of {max_mib} MiB")
    return data.decode(json.detect_encoding(data), errors="replace").replace("\r\n", "\n").replace("\r", "\n")


def resolve_path(folder: Path, name: str) -> Path:
    """A path that a spec gives, on any system. pathlib would raise for a `~name` that is no user's."""
    return folder / os.path.expanduser(name.replace("\\", "/"))  # noqa: PTH111


@dataclass
class SpecFile:
    data: Any
    path: Path = Path()
    document: Document | None = None
    overrides: dict[str, str] = field(default_factory=dict)  # by axis, the option as it was typed

    @classmethod
    def read(cls, spec: str | os.PathLike[str]) -> "SpecFile":
        path = _find(os.fspath(spec))
        text, document = read_text(path), Document()
        try:
            data = document.read(text)
        except ValueError as error:
            raise BadInput(f"{path}:{document.line}: {error}") from None
        if not isinstance(data, dict):
            cause = "the file is empty" if data is None else "this is not a spec"
            raise BadInput(f"{path}:{document.line_of(())}: {cause}; a spec has keys such as name and axes")
        return cls(data | {"name": data.get("name") or path.stem}, path, document)

    def override(self, options: Sequence[str]) -> None:
        """Replaces or adds axes, or `duration_s`, each given as `AXIS=VALUES`."""
        for option in options:
            name, equals, text = (part.strip() for part in option.partition("="))
            if not name or not equals:
                raise BadInput(f"--set {option}: write AXIS=VALUES, such as ilp=1,2,4")
            if name in self.overrides:
                raise BadInput(f"--set {option}: {name} is set twice; give its values once, with commas")
            has_grid = self.data.get("axes") or self.data.get("cases") or not self.data.get("include")
            if not has_grid and name != "duration_s":
                raise BadInput(f"--set {option}: this sweep has only single points, and no axes to change")
            try:
                values = Document().read(f"[{text}]")
            except ValueError as error:
                forms = "write a value, a list such as 1,2,4, or a range such as '{from: 1, to: 8}'"
                raise BadInput(f"--set {option}: {error}; {forms}") from None
            self.overrides[name] = option
            axes = self.data.get("axes") or {}
            if name == "duration_s":
                self.data = {**self.data, name: text}
            elif isinstance(axes, Mapping):  # otherwise validation reports it
                self.data = {**self.data, "axes": {**axes, name: values}}

    def locate(self, error: SpecError) -> str:
        """The error's message, after the file and line or the option that it is about."""
        match error.keys:
            case ("axes", str(name), *_) | ("duration_s" as name,) if name in self.overrides:
                return f"--set {self.overrides[name]}: {error.cause}"
        return f"{self.path}:{self.document.line_of(error.keys)}: {error}" if self.document else str(error)


def _find(spec: str) -> Path:
    # The os.path tests answer False for a name that the system refuses, where pathlib's raise.
    sweeps, exists, is_folder = bundled(), os.path.exists(spec), os.path.isdir(spec)  # noqa: PTH110, PTH112
    if spec in sweeps and (is_folder or not exists):
        return sweeps[spec]
    if not exists:
        raise BadInput(f"{spec}: no such file or bundled sweep{suggest(spec[:200], sweeps, 'bundled one')}")
    return Path(spec)
