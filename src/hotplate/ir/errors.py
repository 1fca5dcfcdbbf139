"""The errors that the compiler reports to its user."""

from __future__ import annotations

from hotplate.ir.graph import Location, Op


class CompileError(Exception):
    """A program cannot be compiled, for a reason that its author can act on."""


class UnsupportedError(CompileError):
    """A program asks for something that hotplate does not implement.

    `where` is the operation at fault, or its location; the message then names the user's line.
    """

    def __init__(self, what: str, where: Op | Location | None = None) -> None:
        super().__init__(f"hotplate does not support {what}{describe_origin(where)}")


def describe_origin(where: Op | Location | None) -> str:
    """A phrase such as ` (jit(f)/add at train.py:12)`, or nothing if the origin is unknown."""
    location = where.location if isinstance(where, Op) else where
    source = location.resolve() if location is not None else None
    if source is None:
        return ""
    line = f"at {source.file}:{source.line}" if source.file else ""
    return f" ({' '.join(part for part in (source.name, line) if part)})"
