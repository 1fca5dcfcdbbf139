"""Questions that several families of rules ask about a value."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from hotplate.ir.graph import Op
from hotplate.ir.types import Shape


def uniform(x: Op) -> Op | None:
    """The scalar that fills `x`, if one does."""
    if x.opcode == "broadcast":
        x = x.operands[0]
    return None if x.shape else x


def splat(x: Op) -> Any:
    """The Python number that fills `x`, or None."""
    if x.opcode == "broadcast":
        x = x.operands[0]
    return x.attrs["value"].array.item() if x.opcode == "constant" and not x.shape else None


def expansion(x: Op) -> tuple[Op, Shape] | None:
    """The source of `x` and where its dimensions went, if `x` only adds dimensions to it."""
    if x.opcode == "broadcast":
        return x.operands[0], x.attrs["dimensions"]
    if x.opcode == "reshape":
        source = x.operands[0]
        if len(source.shape) < len(x.shape):
            dimensions = _find_in_order(source.shape, x.shape)
            if dimensions is not None:
                return source, dimensions
    return None


def _find_in_order(sizes: Shape, shape: Shape) -> Shape | None:
    found: list[int] = []
    for dimension, size in enumerate(shape):
        if len(found) < len(sizes) and size == sizes[len(found)]:
            found.append(dimension)
        elif size != 1:
            return None
    return tuple(found) if len(found) == len(sizes) else None


def pick(values: Sequence[Any], dimensions: Sequence[int]) -> tuple[Any, ...]:
    return tuple([values[d] for d in dimensions])
