"""A cursor over HLO text that reads its words, types and bracketed values."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import TypeAlias, TypeVar

from hotplate.ir.types import DEVICE_MEMORY, DTYPES, ArrayType

MAX_NESTING = 64
MAX_RANK = 64
MAX_ELEMENTS = 2**62

NestedType: TypeAlias = "ArrayType | list[NestedType]"
T = TypeVar("T")

STRING = r'"(?:[^"\\]|\\.)*+"'
_STRING_OR_COMMENT = re.compile(rf'({STRING}|".*)|//[^\n]*|/\*.*?(\*/|\Z)', re.DOTALL)
_SPACE = re.compile(r"\s*")
_NAME = re.compile(r"%?([A-Za-z_][\w.\-]*)", re.ASCII)
_ARRAY = re.compile(r"(\w+)\[([^\]\n]*)\](?:\{([\d,\s]*)(?::([^{}]*))?\})?", re.ASCII)
_PIECE = re.compile(rf'{STRING}|[\[\](){{}}]|[^\[\](){{}}"\s,]+', re.DOTALL)
_INNER_PIECE = re.compile(rf'{STRING}|[\[\](){{}}]|[^\[\](){{}}"]+', re.DOTALL)
_CLOSERS = {"(": ")", "[": "]", "{": "}"}


class ParseError(ValueError):
    """Text that is not a program that we can read."""

    def __init__(self, reason: str, line: int, column: int) -> None:
        super().__init__(f"line {line}, column {column}: {reason}")
        self.reason = reason
        self.line = line
        self.column = column


class Scanner:
    """Reads text from left to right. `position` always rests on the start of a token."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.position = 0
        self._types: dict[str, ArrayType] = {}
        self._advance(0)

    @classmethod
    def without_comments(cls, text: str) -> Scanner:
        """Comments become blanks of the same shape, which keeps lines and columns right."""

        def blank(match: re.Match[str]) -> str:
            kept = match[1] or match[2] == ""  # A string, or a comment that never ends.
            return match[0] if kept else re.sub(r"[^\n]", " ", match[0])

        return cls(_STRING_OR_COMMENT.sub(blank, text))

    def error(
        self, reason: str, position: int | None = None, kind: Callable[..., ParseError] = ParseError
    ) -> ParseError:
        position = self.position if position is None else position
        line_start = self.text.rfind("\n", 0, position) + 1
        return kind(reason, self.text.count("\n", 0, position) + 1, position - line_start + 1)

    def expected(self, what: str) -> ParseError:
        found = self.text[self.position : self.position + 20].split()
        return self.error(f"expected {what}, found {repr(found[0]) if found else 'the end'}")

    def _advance(self, position: int) -> None:
        self.position = _SPACE.match(self.text, position).end()  # type: ignore[union-attr]

    @property
    def done(self) -> bool:
        return self.position == len(self.text)

    def match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        """Takes what a pattern matches here, if it does."""
        if found := pattern.match(self.text, self.position):
            self._advance(found.end())
        return found

    def at(self, token: str) -> bool:
        return self.text.startswith(token, self.position)

    def at_type(self) -> bool:
        return self.at("(") or bool(_ARRAY.match(self.text, self.position))

    def take(self, token: str) -> bool:
        if found := self.at(token):
            self._advance(self.position + len(token))
        return found

    def expect(self, token: str) -> None:
        if not self.take(token):
            raise self.expected(repr(token))

    def name(self, what: str) -> str:
        if not (found := self.match(_NAME)):
            raise self.expected(what)
        return found[1]

    def until(self, closer: str, item: Callable[[], T]) -> list[T]:
        """Items between commas, up to and including a closing bracket."""
        items: list[T] = []
        while not self.take(closer):
            if items and not self.take(","):
                raise self.expected(f"',' or {closer!r}")
            items.append(item())
        return items

    def raw(self) -> str:
        """The text up to the next blank or comma that is outside brackets and strings."""
        start = end = self.position
        closers: list[str] = []
        while found := (_INNER_PIECE if closers else _PIECE).match(self.text, end):
            piece = found[0]
            if piece in _CLOSERS:
                closers.append(_CLOSERS[piece])
                if len(closers) > MAX_NESTING + MAX_RANK:
                    raise self.error("brackets are nested too deeply", end)
            elif piece in ")]}":
                if not closers or closers[-1] != piece:
                    break
                closers.pop()
            end = found.end()
        self._advance(end)
        if closers or end == start:
            raise self.expected(repr(closers[-1]) if closers else "a value")
        return self.text[start:end]

    def type(self, depth: int = 0) -> NestedType:
        if depth > MAX_NESTING:
            raise self.error(f"tuples are nested more than {MAX_NESTING} deep")
        if self.take("("):
            return self.until(")", lambda: self.type(depth + 1))
        if not (found := self.match(_ARRAY)):
            raise self.expected("a type")
        if found[0] not in self._types:
            try:
                self._types[found[0]] = _array_type(*found.groups())
            except ValueError as error:
                raise self.error(str(error), found.start()) from None
        return self._types[found[0]]


def _array_type(element: str, extents: str, order: str | None, details: str | None) -> ArrayType:
    if element not in DTYPES:
        raise ValueError(f"unknown element type {element!r}")
    if "<" in extents or "?" in extents:
        raise ValueError("dynamic shapes are not supported")
    words = [word.strip() for word in extents.split(",")] if extents.strip() else []
    if not all(word.isdecimal() for word in words):
        raise ValueError(f"[{extents}] is not a list of sizes")
    if len(words) > MAX_RANK:
        raise ValueError(f"an array has at most {MAX_RANK} dimensions")
    space = re.search(r"S\((\d+)\)", details or "")
    type_ = ArrayType(
        DTYPES[element], tuple(map(int, words)), space=int(space[1]) if space else DEVICE_MEMORY
    )
    if max((type_.size, *type_.shape)) > MAX_ELEMENTS:
        raise ValueError("an array has at most 2^62 elements")
    if order is None:
        return type_
    layout = [int(word) for word in re.findall(r"\d+", order)]
    if sorted(layout) != list(range(type_.rank)):
        raise ValueError(f"{{{order}}} is not an order of {type_.rank} dimensions")
    return type_.with_layout(layout)
