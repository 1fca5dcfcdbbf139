"""Rules that keep a long dimension last, where vectors run, in place of a very short one.

`vmap` of a matrix-vector product gives a tall matrix with a few columns. We compute its transpose,
and push the transposition through the arithmetic that follows, where it usually meets another.
"""

from __future__ import annotations

from hotplate.ir.attributes import DotDimensions
from hotplate.ir.graph import Op
from hotplate.ir.opcodes import ELEMENTWISE
from hotplate.ir.rewriting import Replacement
from hotplate.ir.types import ArrayType, Shape
from hotplate.passes.simplify.engine import Rules, Simplifier

RULES = Rules()

_MOST_COLUMNS = 8
_FEWEST_ROWS = 64


def _is_narrow(shape: Shape) -> bool:
    return len(shape) == 2 and 1 < shape[1] <= _MOST_COLUMNS and shape[0] >= _FEWEST_ROWS


@RULES.on("dot")
def turn_narrow_product(b: Simplifier, op: Op) -> Replacement:
    x, y = op.operands
    numbers = op.attrs["dimensions"]
    if not _is_narrow(op.shape) or numbers.lhs_batch or len(x.shape) != len(y.shape):
        return None
    swapped = DotDimensions(numbers.rhs_contracting, numbers.lhs_contracting)
    type_ = ArrayType(op.dtype, op.shape[::-1])
    return b.transpose(b.emit("dot", (y, x), type_, **{**op.attrs, "dimensions": swapped}), (1, 0))


@RULES.on(*ELEMENTWISE)
def compute_before_turning(b: Simplifier, op: Op) -> Replacement:
    """f(transpose(x), broadcast(y)) = transpose(f(x, broadcast(y)))"""
    if not _is_narrow(op.shape):
        return None
    if {x.opcode for x in op.operands} - {"broadcast"} != {"transpose"}:
        return None
    turned = [b.transpose(x, (1, 0)) for x in op.operands]
    type_ = ArrayType(op.dtype, op.shape[::-1])
    return b.transpose(b.emit(op.opcode, turned, type_, **op.attrs), (1, 0))


@RULES.on("reduce")
def reduce_before_turning(b: Simplifier, op: Op) -> Replacement:
    x, *inits = op.operands
    if len(inits) != 1 or x.opcode != "transpose" or not _is_narrow(x.shape):
        return None
    dimensions = [1 - d for d in op.attrs["dimensions"]]
    return b.reduce(x.operands, inits, dimensions, op.attrs["to_apply"]) if dimensions else None
