"""YAML as dicts, lists and text, with the line of everything in it.

Scalars stay text, since YAML's own typing reads `010` as 8, `1:8` as 68 and `yes` as true. They are put
together here from the parser's events: PyYAML's composer overflows the stack on deep nesting, puts no bound
on what aliases stand for, and refuses an anchor that is defined again.
"""

from itertools import takewhile
from typing import Any

import yaml

from .errors import Keys
from .values import DOUBTFUL, mark_doubtful, resolve_commas

MAX_DEPTH = 16
MAX_SIZE = 100_000  # keys and values once aliases are written out; a long scalar counts as several

_Parser = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_TAGS = {None, "!", *(f"tag:yaml.org,2002:{tag}" for tag in ("str", "int", "float", "bool", "seq", "map"))}


def _is_child(event: Any) -> bool:
    return not isinstance(event, yaml.CollectionEndEvent)


class Document:
    """The one document of a text. After a ValueError from `read`, `line` is the line that it is about."""

    def __init__(self) -> None:
        self.line = 1
        self._lines: dict[Keys, int] = {(): 1}
        self._anchors: dict[str, Any] = {}
        self._size = 0

    def line_of(self, keys: Keys) -> int:
        """The line of the last of these keys that the document has."""
        return self._lines.get(keys) or self.line_of(keys[:-1])

    def read(self, text: str) -> Any:
        text, data = text.replace("\xa0", " "), None  # text from a web page has non-breaking spaces
        if bad := yaml.reader.Reader.NON_PRINTABLE.search(text):
            self.line = text.count("\n", 0, bad.start()) + 1
            raise ValueError(f"the character {bad[0]!r} cannot stand in a YAML file")
        self._events: Any = yaml.parse(mark_doubtful(text), _Parser)
        try:
            for event in self._events:
                if isinstance(event, yaml.DocumentStartEvent):
                    found = self._value(root := next(self._events), ())
                    if found is not None:
                        self.line = self._lines[()] = root.start_mark.line + 1
                        if data is not None:
                            raise ValueError("a second document starts here; a file has one sweep")
                        data = found
        except yaml.MarkedYAMLError as error:
            raise ValueError(self._syntax_error(error, text.split("\n"))) from None
        return data

    def _syntax_error(self, error: yaml.MarkedYAMLError, lines: list[str]) -> str:
        self.line = min(error.problem_mark.line + 1 if error.problem_mark else 1, len(lines))
        if "\t" in lines[self.line - 1]:
            return "YAML allows no tab here; use spaces"
        start = error.context_mark and min(error.context_mark.line + 1, len(lines))
        context = f" {error.context} that starts on line {start}" if error.context and start else ""
        return f"not valid YAML: {error.problem}{context}"

    def _value(self, event: Any, keys: Keys) -> Any:
        self.line = event.start_mark.line + 1
        self._lines.setdefault(keys, self.line)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise ValueError(f"*{event.anchor} has no anchor &{event.anchor} that ends before it")
            self._count(self._anchors[event.anchor], len(keys))
            return self._anchors[event.anchor]
        if event.tag not in _TAGS:
            raise ValueError(f"the tag {event.tag[:80]!r} has no meaning in a spec; remove it")
        self._count(getattr(event, "value", ""), len(keys))
        if not isinstance(event, yaml.ScalarEvent):
            data = self._list(event, keys) if isinstance(event, yaml.SequenceStartEvent) else self._dict(keys)
        elif "\ufffd" in event.value:
            raise ValueError("this line has bytes that are not UTF-8; save the file as UTF-8")
        else:
            is_null = not event.style and event.value in ("", "~", "null", "Null", "NULL")
            data = None if is_null else event.value.replace(DOUBTFUL, ",")
        self._anchors[event.anchor] = data
        return data

    def _count(self, data: Any, depth: int) -> None:
        self._size += 1 + (len(data) // 64 if isinstance(data, str) else 0)
        if self._size > MAX_SIZE:
            raise ValueError(f"the spec passes {MAX_SIZE:,} keys and values here, aliases included")
        if depth > MAX_DEPTH:
            raise ValueError(f"this is nested more than {MAX_DEPTH} deep")
        if data and not isinstance(data, str):
            for child in [*data, *data.values()] if isinstance(data, dict) else data:
                self._count(child, depth + 1)

    def _list(self, start: Any, keys: Keys) -> list[Any]:
        entries: list[Any] = []
        for event in takewhile(_is_child, self._events):
            entries.append(self._value(event, (*keys, len(entries))))
            if DOUBTFUL in getattr(event, "value", "") and start.flow_style and not event.style:
                values = resolve_commas(entries.pop()).split(", ")
                entries += values
                self._anchors[event.anchor] = values[0]
        return entries

    def _dict(self, keys: Keys) -> dict[str, Any]:
        pairs: dict[str, Any] = {}
        for event in takewhile(_is_child, self._events):
            key = self._value(event, (*keys, -1))
            if not isinstance(key, str):
                raise ValueError("a key must be a name")
            if key in pairs:
                cause = f"duplicate key {key[:80]!r}, first given on line {self._lines[*keys, key]}"
                raise ValueError(f"{cause}; keep one, or join their values in a list")
            self._lines[*keys, key] = self.line
            pairs[key] = self._value(next(self._events), (*keys, key))
        merged, sources = {}, pairs.pop("<<", [])
        for source in sources if isinstance(sources, list) else [sources]:
            if not isinstance(source, dict):
                raise ValueError("<< merges a mapping or a list of mappings")
            merged |= source | merged
        return merged | pairs
