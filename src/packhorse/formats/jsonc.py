"""Edits JSON that has comments and trailing commas, and leaves the rest of its text as it is."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from packhorse.model import limits
from packhorse.model.errors import InvalidInput

Place = Sequence[str | int]  # The keys and indexes that lead to a value.

_GAP = re.compile(r"(?>[\s\ufeff]|//[^\r\n]*|/\*.*?\*/)*+", re.DOTALL)
_INDENT = re.compile(r"[ \t]*")
_CLOSERS = {"{": "}", "[": "]"}
_DECODER = json.JSONDecoder(strict=False)


@dataclass(slots=True)
class _Node:
    value: Any
    start: int
    end: int
    children: list["_Node"] = field(default_factory=list)
    key: str | int = 0
    key_start: int = 0  # In an array, the same as `start`.
    comma: int | None = None  # Where the one after it is.


class Document:
    def __init__(self, text: str, source: str) -> None:
        """`source` names it in errors. One with no value, only comments, stands for `{}`."""
        self._source = source
        self._newline = "\r\n" if "\r\n" in text else "\n"
        first_indent = re.search(r'^([ \t]+)"', text, re.MULTILINE)
        self._unit = first_indent[1] if first_indent else "    "
        if _skip(text, 0) == len(text):
            ends_line = not text.lstrip("\ufeff") or text.endswith("\n")
            text += ("" if ends_line else self._newline) + "{}" + self._newline
        self._load(text)

    @property
    def value(self) -> Any:
        return self._root.value

    def set(self, place: Place, key: str, value: Any) -> None:
        """In the object at `place`."""
        parent = self._find(place)
        if key not in parent.value:
            self._add(parent, f"{json.dumps(key)}: ", value)
        elif (old := self._find([*place, key])).value != value:
            new = self._written(value, self._indent_at(old.key_start))
            self._load(self.text[: old.start] + new + self.text[old.end :])

    def append(self, place: Place, value: Any) -> None:
        """To the array at `place`."""
        self._add(self._find(place), "", value)

    def remove(self, place: Place, key: str) -> None:
        while key in (parent := self._find(place)).value:  # It may be there twice.
            old, text = self._find([*place, key]), self.text
            before, after = text[: old.key_start], text[old.end :]
            if old.comma is not None:
                after = text[old.end : old.comma] + text[old.comma + 1 :]
            elif len(parent.children) > 1 and (comma := parent.children[-2].comma):
                before = before[:comma] + before[comma + 1 :]
            if re.match(r"[ \t]*\r?\n", after) and before.rstrip(" \t").endswith("\n"):
                before, after = before.rstrip(" \t"), after.partition("\n")[2]
            self._load(before + after)

    def _load(self, text: str) -> None:
        try:
            root = _parse(text, _skip(text, 0))
            if (rest := _skip(text, root.end)) < len(text):
                raise json.JSONDecodeError("Expecting the end", text, rest)
        except json.JSONDecodeError as error:
            problem = error.msg.removesuffix(" starting at").lower()
            cause = f"{self._source}, line {error.lineno}, column {error.colno}: {problem}."
            raise InvalidInput("bad-json", cause, "Correct it; nothing was changed.") from None
        except ValueError:
            cause = f"{self._source} has too long a number."
            raise InvalidInput("bad-json", cause, "Correct it; nothing was changed.") from None
        self.text, self._root = text, root

    def _find(self, place: Place) -> _Node:
        node = self._root
        for key in place:
            node = next(child for child in reversed(node.children) if child.key == key)
        return node

    def _add(self, parent: _Node, label: str, value: Any) -> None:
        text, last = self.text, parent.children[-1] if parent.children else None
        outer = self._indent_at(parent.start)
        has_own_line = last and "\n" in text[parent.start : last.key_start]
        indent = self._indent_at(last.key_start) if last and has_own_line else outer + self._unit
        before = text[: parent.end - 1].rstrip()  # After any comment on the last one.
        after = text[len(before) :]
        new = self._newline + indent + label + self._written(value, indent)
        if last and last.comma is None:
            before = f"{before[: last.end]},{before[last.end :]}"
        elif last:
            new += ","
        if "\n" not in text[len(text) - len(after) : parent.end]:
            after = self._newline + outer + after.lstrip()
        self._load(before + new + after)

    def _indent_at(self, position: int) -> str:
        indent = _INDENT.match(self.text, self.text.rfind("\n", 0, position) + 1)
        return indent[0] if indent else ""

    def _written(self, value: Any, indent: str) -> str:
        unit = self._unit if isinstance(value, dict) else None
        text = json.dumps(value, indent=unit, ensure_ascii=False)
        return text.replace("\n", self._newline + indent)


def _skip(text: str, position: int) -> int:
    gap = _GAP.match(text, position)
    return gap.end() if gap else position


def _parse(text: str, start: int, depth: int = 1) -> _Node:
    if not (closer := _CLOSERS.get(text[start : start + 1])):
        value, end = _DECODER.raw_decode(text, start)
        return _Node(value, start, end)
    if depth > limits.JSON_DEPTH:
        raise json.JSONDecodeError(
            f"It is nested over {limits.JSON_DEPTH} levels deep", text, start
        )
    children: list[_Node] = []
    at = _skip(text, start + 1)
    while not text.startswith(closer, at):
        if children and children[-1].comma is None:
            raise json.JSONDecodeError(f"Expecting ',' or '{closer}'", text, at)
        key, value_start = _parse_key(text, at) if closer == "}" else (len(children), at)
        children.append(child := _parse(text, value_start, depth + 1))
        child.key, child.key_start = key, at
        at = _skip(text, child.end)
        if text.startswith(",", at):
            child.comma, at = at, _skip(text, at + 1)
    values = {child.key: child.value for child in children}
    return _Node(values if closer == "}" else list(values.values()), start, at + 1, children)


def _parse_key(text: str, start: int) -> tuple[str | int, int]:
    """With the start of its value."""
    if not text.startswith('"', start):
        raise json.JSONDecodeError("Expecting a name in double quotes", text, start)
    key, end = _DECODER.raw_decode(text, start)
    if not text.startswith(":", colon := _skip(text, end)):
        raise json.JSONDecodeError("Expecting ':'", text, colon)
    return key, _skip(text, colon + 1)
