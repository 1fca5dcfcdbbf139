"""Identities of elementwise arithmetic.

Some tempting ones are absent because they are false for floats: `x + 0` changes -0, `x * 0` and
`x - x` may be NaN, and dividing by a constant is not multiplying by its rounded reciprocal.
"""

from __future__ import annotations

import functools
import math

import ml_dtypes

from hotplate.ir.graph import Op
from hotplate.ir.rewriting import Replacement
from hotplate.ir.types import PRED, DType
from hotplate.passes.simplify.engine import Rules, Simplifier
from hotplate.passes.simplify.patterns import splat
from hotplate.passes.simplify.ranges import Range

RULES = Rules()

_MIRRORED = {"EQ": "EQ", "NE": "NE", "LT": "GT", "LE": "GE", "GT": "LT", "GE": "LE"}


@RULES.on("add", "multiply", "maximum", "minimum", "and", "or", "xor", "compare")
def constant_goes_right(b: Simplifier, op: Op) -> Replacement:
    x, y = op.operands
    if splat(x) is None or splat(y) is not None:
        return None
    if op.opcode == "compare":
        mirrored = {**op.attrs, "direction": _MIRRORED[op.attrs["direction"]]}
        return b.emit("compare", (y, x), op.type, **mirrored)
    return b.binary(op.opcode, y, x)


@RULES.on("add", "subtract")
def add_constant(b: Simplifier, op: Op) -> Replacement:
    x, y = op.operands
    value = splat(y)
    if op.dtype.is_float:
        harmless_sign = -1 if op.opcode == "add" else 1
        return x if value == 0 and math.copysign(1, value) == harmless_sign else None
    if not op.dtype.is_integer:
        return None
    if value is None:
        return b.full_like(x, 0) if x is y and op.opcode == "subtract" else None
    if value == 0:
        return x
    if op.opcode == "subtract" and op.dtype.kind == "signed":
        return b.add(x, b.unary("negate", y))
    if op.opcode == x.opcode == "add" and splat(x.operands[1]) is not None:
        return b.add(x.operands[0], b.add(x.operands[1], y))
    return None


@RULES.on("multiply")
def multiply_by_constant(b: Simplifier, op: Op) -> Replacement:
    x, y = op.operands
    value = splat(y)
    if value is None or op.dtype.kind == "complex":
        return None
    if value == 1:
        return x
    return y if value == 0 and not op.dtype.is_float else None


@RULES.on("divide")
def divide_by_constant(b: Simplifier, op: Op) -> Replacement:
    x, y = op.operands
    value = splat(y)
    if value is None or op.dtype.kind == "complex":
        return None
    if value == 1:
        return x
    is_power_of_two = op.dtype.is_float and math.frexp(value)[0] == 0.5
    if is_power_of_two and op.dtype.bits >= 16 and 2.0**-14 <= value <= 2.0**14:
        return b.multiply(x, b.full_like(x, 1 / value))
    return None


@RULES.on("power")
def small_power(b: Simplifier, op: Op) -> Replacement:
    x, y = op.operands
    if not op.dtype.is_float:
        return None
    match splat(y):
        case 0:
            return b.full_like(x, 1)
        case 1:
            return x
        case 2:
            return b.multiply(x, x)
        case -1:
            return b.divide(b.full_like(x, 1), x)
    return None


@RULES.on("and", "or", "xor")
def bitwise_identity(b: Simplifier, op: Op) -> Replacement:
    x, y = op.operands
    if x is y:
        return b.full_like(x, 0) if op.opcode == "xor" else x
    value = splat(y)
    if value is None:
        return None
    if value == 0:
        return y if op.opcode == "and" else x
    if value == (-1 if op.dtype.kind == "signed" else Range.whole(op.dtype).high):
        return x if op.opcode == "and" else y if op.opcode == "or" else b.unary("not", x)
    return None


@RULES.on("shift-left", "shift-right-arithmetic", "shift-right-logical")
def shift_by_nothing(b: Simplifier, op: Op) -> Replacement:
    return op.operands[0] if splat(op.operands[1]) == 0 else None


@RULES.on("negate", "not")
def involution(b: Simplifier, op: Op) -> Replacement:
    (x,) = op.operands
    return x.operands[0] if x.opcode == op.opcode else None


@RULES.on("real", "imag")
def part_of_complex(b: Simplifier, op: Op) -> Replacement:
    (x,) = op.operands
    if x.opcode == "complex":
        return x.operands[op.opcode == "imag"]
    if x.dtype.kind != "complex":
        return x if op.opcode == "real" else b.full_like(x, 0)
    return None


@RULES.on("maximum", "minimum")
def settled_extreme(b: Simplifier, op: Op) -> Replacement:
    x, y = op.operands
    is_maximum = op.opcode == "maximum"
    if x is y or (op.dtype.is_float and splat(y) == (-math.inf if is_maximum else math.inf)):
        return x
    if op.dtype.is_integer:
        for small, large in (x, y), (y, x):
            if b.range(small).high <= b.range(large).low:
                return large if is_maximum else small
    return None


@RULES.on("clamp")
def needless_clamp(b: Simplifier, op: Op) -> Replacement:
    low, x, high = op.operands
    if op.dtype.is_integer and b.range(x).within(Range(b.range(low).high, b.range(high).low)):
        return x
    return None


@RULES.on("select")
def settled_select(b: Simplifier, op: Op) -> Replacement:
    predicate, on_true, on_false = op.operands
    if on_true is on_false:
        return on_true
    if (value := splat(predicate)) is not None:
        return on_true if value else on_false
    if predicate.opcode == "not":
        return b.select(predicate.operands[0], on_false, on_true)
    return None


@RULES.on("compare")
def settled_comparison(b: Simplifier, op: Op) -> Replacement:
    """Among others, this removes JAX's fix-up of negative indices when they cannot be."""
    x, y = op.operands
    direction = op.attrs["direction"]
    if x.dtype is PRED and direction in ("EQ", "NE") and (value := splat(y)) is not None:
        return x if value == (direction == "EQ") else b.unary("not", x)
    if not x.dtype.is_integer:
        return None
    left, right = b.range(x), b.range(y)
    low, high = (0, 0) if x is y else (left.low - right.high, left.high - right.low)
    # The outcomes for each sign that the difference can have.
    outcomes = set()
    if low < 0:
        outcomes.add(direction in ("LT", "LE", "NE"))
    if low <= 0 <= high:
        outcomes.add(direction in ("LE", "EQ", "GE"))
    if high > 0:
        outcomes.add(direction in ("GT", "GE", "NE"))
    return b.full_like(op, outcomes.pop()) if len(outcomes) == 1 else None


@RULES.on("convert")
def merge_conversions(b: Simplifier, op: Op) -> Replacement:
    (x,) = op.operands
    if x.dtype is op.dtype:
        return x
    if x.opcode == "convert" and _holds_every_value(x.dtype, x.operands[0].dtype):
        return b.convert(x.operands[0], op.dtype)
    return None


@functools.cache
def _holds_every_value(wide: DType, narrow: DType) -> bool:
    if wide.is_integer and (narrow.is_integer or narrow is PRED):
        return Range.whole(narrow).within(Range.whole(wide))
    if wide.is_float and narrow.is_float and wide.bits >= 32:
        return bool(ml_dtypes.finfo(narrow.numpy).nmant <= ml_dtypes.finfo(wide.numpy).nmant)
    return False
