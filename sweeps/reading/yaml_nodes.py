"""YAML as dicts, lists and text, with the line of everything in it.

Scalars stay text, since YAML's own typing reads `010` as 8, `1:8` as 68 and `yes` as true. Nodes are
composed here from the parser's events, so that depth and the growth of aliases are bounded as they are read.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from ...kernels.errors import BadInput
from .errors import Keys

MAX_BYTES = 2**20
MAX_DEPTH = 16
MAX_SIZE = 100_000  # nodes once aliases are written out; a long scalar counts as several

_Parser = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_TAGS = {None, "!", *(f"tag:yaml.org,2002:{tag}" for tag in ("str", "int", "float", "bool", "seq", "map"))}


class Malformed(BadInput):
    def __init__(self, cause: str, line: int) -> None:
        super().__init__(cause, line)
        self.cause = cause
        self.line = line


@dataclass(slots=True)
class Node:
    data: Any
    line: int
    children: dict[str | int, tuple[int, "Node"]] | None = None  # each with the line of its key
    depth: int = 0

    def line_of(self, keys: Keys) -> int:
        """The line of the last of these keys that the document has."""
        node, line = self, self.line
        for key in keys:
            if not node.children or key not in node.children:
                break
            line, node = node.children[key]
        return line


def read_text(path: Path) -> str:
    """A file's text without a byte-order mark and with plain newlines. Raises ValueError with the cause."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
    if len(data) > MAX_BYTES:
        raise ValueError(f"{path} is over the limit of 1 MiB")
    return plain_newlines(data.decode(json.detect_encoding(data), errors="replace"))


def plain_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def compose(text: str) -> Node:
    """The one document in `text`. Raises `Malformed`."""
    text = text.replace("\xa0", " ")  # text copied from a web page has non-breaking spaces
    try:
        return _Composer(yaml.parse(text, _Parser)).document()
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, text.split("\n")) from None
    except (yaml.YAMLError, UnicodeError):
        found = yaml.reader.Reader.NON_PRINTABLE.search(text)
        assert found, "the only other errors are about characters"
        line = text.count("\n", 0, found.start()) + 1
        raise Malformed(f"the character {found[0]!r} cannot stand in a YAML file", line) from None


def _syntax_error(error: yaml.MarkedYAMLError, lines: list[str]) -> Malformed:
    index = min(error.problem_mark.line if error.problem_mark else 0, len(lines) - 1)
    if "\t" in lines[index]:
        return Malformed("YAML allows no tab here; use spaces", index + 1)
    if lines[index].startswith("```"):
        return Malformed("this is a Markdown fence, not YAML; remove the line", index + 1)
    cause = f"not valid YAML: {error.problem}"
    if error.context and error.context_mark:
        cause += f" {error.context} that starts on line {min(error.context_mark.line + 1, len(lines))}"
    return Malformed(cause, index + 1)


class _Composer:
    def __init__(self, events: Iterator[Any]) -> None:
        self._events = events
        self._anchors: dict[str, tuple[Node, int]] = {}  # each with its size
        self._size = 0

    def document(self) -> Node:
        nodes: list[Node] = []
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                node = self._node(next(self._events), 0)
                if node.data is not None:
                    nodes.append(node)
                if len(nodes) > 1:
                    raise Malformed("a second document starts here; a file holds one sweep", node.line)
        return nodes[0] if nodes else Node(None, 1)

    def _node(self, event: Any, depth: int) -> Node:
        line, before = event.start_mark.line + 1, self._size
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise Malformed(f"*{event.anchor} has no anchor &{event.anchor} that ends before it", line)
            node, size = self._anchors[event.anchor]
            self._grow(size, depth + node.depth, line)
            return node
        if event.tag not in _TAGS:
            raise Malformed(f"the tag {event.tag[:80]!r} has no meaning in a spec; remove it", line)
        if isinstance(event, yaml.ScalarEvent):
            self._grow(1 + len(event.value) // 64, depth, line)
            node = self._scalar(event, line)
        else:
            self._grow(1, depth, line)
            is_list = isinstance(event, yaml.SequenceStartEvent)
            children = self._entries(depth + 1) if is_list else self._pairs(depth + 1)
            data = {key: child.data for key, (_, child) in children.items()}
            below = max((child.depth for _, child in children.values()), default=0)
            node = Node(list(data.values()) if is_list else data, line, children, below + 1)
        if event.anchor:
            self._anchors[event.anchor] = node, self._size - before
        return node

    def _grow(self, size: int, depth: int, line: int) -> None:
        self._size += size
        if self._size > MAX_SIZE:
            raise Malformed(f"the spec passes {MAX_SIZE:,} keys and values here, aliases included", line)
        if depth > MAX_DEPTH:
            raise Malformed(f"this is nested more than {MAX_DEPTH} deep", line)

    def _scalar(self, event: Any, line: int) -> Node:
        if "\ufffd" in event.value:
            raise Malformed("this line has bytes that are not UTF-8; save the file as UTF-8", line)
        is_null = not event.style and event.value in ("", "~", "null", "Null", "NULL")
        return Node(None if is_null else event.value, line)

    def _entries(self, depth: int) -> dict[str | int, tuple[int, Node]]:
        entries: dict[str | int, tuple[int, Node]] = {}
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            entries[len(entries)] = event.start_mark.line + 1, self._node(event, depth)
        return entries

    def _pairs(self, depth: int) -> dict[str | int, tuple[int, Node]]:
        pairs: dict[str | int, tuple[int, Node]] = {}
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            line, key = event.start_mark.line + 1, self._node(event, depth).data
            if not isinstance(key, str):
                raise Malformed("a key must be a name", line)
            if key in pairs:
                cause = f"duplicate key {key[:80]!r}, first given on line {pairs[key][0]}"
                raise Malformed(f"{cause}; keep one, or join their values in a list", line)
            pairs[key] = line, self._node(next(self._events), depth)
        if "<<" not in pairs:
            return pairs
        line, merge = pairs.pop("<<")
        is_list = isinstance(merge.data, list)
        merged: dict[str | int, tuple[int, Node]] = {}
        for source in [node for _, node in (merge.children or {}).values()] if is_list else [merge]:
            if not isinstance(source.data, dict):
                raise Malformed("<< merges a mapping or a list of mappings", line)
            for key, pair in (source.children or {}).items():
                merged.setdefault(key, pair)
        return merged | pairs
