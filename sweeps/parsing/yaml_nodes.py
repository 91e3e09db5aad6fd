"""YAML as dicts, lists and text, with the line of everything in it.

Scalars stay text, since YAML's own typing reads `010` as 8, `1:8` as 68 and `yes` as true. Nodes are
composed here from the parser's events: PyYAML's composer overflows the stack on deep nesting, puts no bound
on what aliases stand for, and refuses an anchor that is defined again.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import Any

import yaml

from ...kernels.errors import BadInput
from .errors import Keys
from .number_commas import resolve_commas

MAX_DEPTH = 16
MAX_SIZE = 100_000  # nodes once aliases are written out; a long scalar counts as several

_Parser = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_OPENING = (yaml.FlowSequenceStartToken, yaml.FlowMappingStartToken)
_CLOSING = (yaml.FlowSequenceEndToken, yaml.FlowMappingEndToken)
_TAGS = {None, "!", *(f"tag:yaml.org,2002:{tag}" for tag in ("str", "int", "float", "bool", "seq", "map"))}


class Malformed(BadInput):
    def __init__(self, cause: str, line: int) -> None:
        super().__init__(cause, line)
        self.cause = cause
        self.line = line


@dataclass(slots=True)
class Node:
    data: Any
    line: int  # of its key, where it has one
    children: dict[Any, "Node"] = field(default_factory=dict)
    depth: int = 0

    def line_of(self, keys: Keys) -> int:
        """The line of the last of these keys that the document has."""
        child = self.children.get(keys[0]) if keys else None
        return child.line_of(keys[1:]) if child else self.line


def compose(text: str) -> Node:
    """The one document in `text`. Raises `Malformed`."""
    text = text.replace("\xa0", " ")  # text copied from a web page has non-breaking spaces
    try:
        return _Composer(yaml.parse(_with_plain_numbers(text), _Parser)).document()
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, text.split("\n")) from None
    except (yaml.YAMLError, UnicodeError):
        found = yaml.reader.Reader.NON_PRINTABLE.search(text)
        assert found, "the only other errors are about characters"
        line = text.count("\n", 0, found.start()) + 1
        raise Malformed(f"the character {found[0]!r} cannot stand in a YAML file", line) from None


def _with_plain_numbers(text: str) -> str:
    """Resolves the commas between the integers inside each `[ ]` and `{ }`, before YAML splits at them."""
    if not re.search("[0-9],[0-9]", text):
        return text
    pieces, done, start, depth = [], 0, 0, 0
    for token in yaml.scan(text, _Parser):
        depth += isinstance(token, _OPENING) - isinstance(token, _CLOSING)
        is_quoted = isinstance(token, yaml.ScalarToken) and not token.plain
        if start and (is_quoted or not depth):
            end = token.start_mark.index if is_quoted else token.end_mark.index
            pieces += [text[done : start - 1], _resolved(text, start - 1, end)]
            done, start = end, 0
        elif depth and not (start or is_quoted):
            start = token.start_mark.index + 1
        if depth > MAX_DEPTH:
            break
    return "".join([*pieces, text[done:]])


def _resolved(text: str, start: int, end: int) -> str:
    """Line by line, without the comments."""
    lines = []
    for number, line in enumerate(text[start:end].split("\n"), text.count("\n", 0, start) + 1):
        try:
            lines.append(resolve_commas(re.sub(r"(^|\s)#.*", "", line)))
        except ValueError as error:
            raise Malformed(str(error), number) from None
    return "\n".join(lines)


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
            return replace(node, line=line)
        if event.tag not in _TAGS:
            raise Malformed(f"the tag {event.tag[:80]!r} has no meaning in a spec; remove it", line)
        if isinstance(event, yaml.ScalarEvent):
            self._grow(1 + len(event.value) // 64, depth, line)
            node = self._scalar(event, line)
        else:
            self._grow(1, depth, line)
            node = self._collection(event, depth + 1, line)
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

    def _collection(self, start: Any, depth: int, line: int) -> Node:
        events = takewhile(lambda event: not isinstance(event, yaml.CollectionEndEvent), self._events)
        nodes = (self._node(event, depth) for event in events)
        is_list = isinstance(start, yaml.SequenceStartEvent)
        children = dict(enumerate(nodes)) if is_list else _pairs(nodes)
        data = {key: child.data for key, child in children.items()}
        below = max((child.depth for child in children.values()), default=0)
        return Node(list(data.values()) if is_list else data, line, children, below + 1)


def _pairs(nodes: Iterator[Node]) -> dict[Any, Node]:
    """A mapping's values by their keys, after those that `<<` merges in."""
    pairs: dict[str, Node] = {}
    for key in nodes:
        if not isinstance(key.data, str):
            raise Malformed("a key must be a name", key.line)
        if key.data in pairs:
            cause = f"duplicate key {key.data[:80]!r}, first given on line {pairs[key.data].line}"
            raise Malformed(f"{cause}; keep one, or join their values in a list", key.line)
        pairs[key.data] = replace(next(nodes), line=key.line)
    merged: dict[str | int, Node] = {}
    if merge := pairs.pop("<<", None):
        for source in merge.children.values() if isinstance(merge.data, list) else [merge]:
            if not isinstance(source.data, dict):
                raise Malformed("<< merges a mapping or a list of mappings", merge.line)
            for name, node in source.children.items():
                merged.setdefault(name, node)
    return merged | pairs
