"""Applies a function of scalars, such as a reducer, to whole arrays."""

from __future__ import annotations

from collections.abc import Sequence

from hotplate.ir.builder import Builder
from hotplate.ir.graph import Computation, Op
from hotplate.ir.opcodes import ELEMENTWISE
from hotplate.ir.rewriting import inline
from hotplate.ir.types import ArrayType

_ALLOWED = ELEMENTWISE | {"bitcast-convert", "constant", "parameter"}


def is_elementwise(function: Computation) -> bool:
    return all(op.opcode in _ALLOWED and not op.shape for op in function.ops)


def apply_elementwise(builder: Builder, function: Computation, arrays: Sequence[Op]) -> list[Op]:
    """A function that `is_elementwise`, on each position of some arrays of one shape."""
    shape = arrays[0].shape

    def widen(b: Builder, op: Op) -> Op:
        if op.opcode == "constant":
            return b.broadcast(b.insert(op), shape)
        return b.emit(op.opcode, op.operands, ArrayType(op.dtype, shape), **op.attrs)

    location = builder.location
    results = inline(builder, function, arrays, widen)
    builder.location = location
    return results
