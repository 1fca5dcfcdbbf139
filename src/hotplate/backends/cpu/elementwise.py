"""Every elementwise operation, with XLA's semantics, at any number of lanes."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from hotplate.backends.cpu.llvm import Builder, Value
from hotplate.backends.cpu.math import exponential, floats, logarithm, trigonometry
from hotplate.ir.types import F16, F32, F64, PRED, S32, U32, DType, integer_type
from hotplate.kernel.expansions import expand, is_narrow
from hotplate.kernel.expressions import Expr, Expressions, walk


def apply(b: Builder, opcode: str, args: Sequence[Value], dtype: DType, attr: Any = None) -> Value:
    """One operation of `kernel.expressions`. Scalars may be mixed with vectors."""
    if opcode == "select":
        return b.select(*args)
    if opcode == "convert":
        return convert(args[0], dtype)
    if opcode in ("bitcast", "bitcast-convert"):
        return args[0].view(dtype)
    if opcode == "reduce-precision":
        return _expanded(opcode, args, dtype, tuple(attr))[0]
    if len(args) > 1:
        args = b.align(*args)
    if opcode == "compare":
        direction, total = attr
        x, y = map(total_order, args) if total and args[0].dtype.is_float else args
        return b.compare(direction.lower(), x, y)
    return _OPERATIONS[args[0].dtype.kind][opcode](*args)


def threefry(b: Builder, args: Sequence[Value]) -> list[Value]:
    """Two words from two keys and two counters."""
    return _expanded("threefry", args, U32, None)


def total_order(x: Value) -> Value:
    """A signed integer that orders floats from -NaN, through -0 and 0, to NaN."""
    bits = x.view(integer_type(x.dtype.bits, signed=True))
    return bits ^ bits >> x.dtype.bits - 1 & (1 << x.dtype.bits - 1) - 1


def convert(x: Value, dtype: DType) -> Value:
    """Between any two real types. A float saturates as an integer, and NaN becomes zero."""
    b, source = x.builder, x.dtype
    if source is dtype:
        return x
    if b.target.has_half_conversion:
        if source is F16:
            return convert(_cast_half(x, F32), dtype)
        if dtype is F16 and source is not F64:
            return _cast_half(convert(x, F32), F16)
    if is_narrow(source) or is_narrow(dtype):
        return _expanded("convert", [x], dtype, None)[0]
    if source.is_float and dtype.is_integer:
        return _saturate(x, dtype)
    return x.to(dtype)


def _cast_half(x: Value, dtype: DType) -> Value:
    b, lanes = x.builder, x.lanes
    half = "half" if lanes == 1 else f"<{lanes} x half>"
    first, second = ("bitcast", "fpext") if dtype is F32 else ("fptrunc", "bitcast")
    name, depth = b.pure_name(f"{first} {x} to {half}", x.depth)
    return b.pure(
        f"{second} {half} {name} to {b.undefined(dtype, lanes).type}", dtype, lanes, depth
    )


def _saturate(x: Value, dtype: DType) -> Value:
    b = x.builder
    limit = 1 << dtype.bits - (dtype.kind == "signed")
    least = -limit if dtype.kind == "signed" else 0
    if dtype.bits < 32:
        clamped = b.minimum(b.maximum(x, float(least)), float(limit - 1))
        return b.select(x.ne(x), 0, clamped.to(S32)).to(dtype)
    whole = b.select(x >= float(limit), limit - 1, b.maximum(x, float(least)).to(dtype))
    return b.select(x.ne(x), 0, whole) if least else whole


@functools.cache
def _expansion(
    opcode: str, sources: tuple[DType, ...], dtype: DType, attr: Any
) -> tuple[list[Expr], list[Expr], tuple[Expr, ...]]:
    expressions = Expressions()
    arguments = [expressions.make("argument", source, (), i) for i, source in enumerate(sources)]
    results = expand(expressions, opcode, dtype, arguments, attr)
    assert results is not None
    return arguments, walk(results, lambda node: node.op == "argument"), results


def _expanded(opcode: str, args: Sequence[Value], dtype: DType, attr: Any) -> list[Value]:
    b = args[0].builder
    arguments, steps, results = _expansion(opcode, tuple(x.dtype for x in args), dtype, attr)
    values = dict(zip(arguments, args))
    for step in steps:
        if step.op == "constant":
            values[step] = b.const(step.attr, step.dtype)
        else:
            values[step] = apply(b, step.op, [values[x] for x in step.args], step.dtype, step.attr)
    return [values[result] for result in results]


def _float_extreme(x: Value, y: Value, *, greater: bool) -> Value:
    """IEEE 754's maximum or minimum: NaN wins, and -0 is less than 0."""
    b = x.builder
    if b.target.architecture == "aarch64":
        return b.intrinsic("maximum" if greater else "minimum", x, y)
    pick = b.maximum if greater else b.minimum
    if x.known is not None:
        x, y = y, x
    if y.known is not None and not math.isnan(y.known):
        if y.known != 0 or (math.copysign(1, y.known) < 0) == greater:
            return pick(y, x)
        return b.select(x <= y if greater else x >= y, y, x)
    # The two orders differ only where one is NaN, or both are zero.
    one, other = floats.bits_of(pick(x, y)), floats.bits_of(pick(y, x))
    either = one | other
    return (either ^ (one ^ other) & 1 << x.dtype.bits - 1 if greater else either).view(x.dtype)


def _divide(x: Value, y: Value) -> Value:
    """Division by zero gives all ones, and the one overflow wraps."""
    if y.known is not None and y.known not in (0, -1):
        return x // y
    b = x.builder
    quotient = _quotient(x, _safe_divisor(y))
    if x.dtype.kind == "signed":
        quotient = b.select(y.eq(-1), -x, quotient)
    return b.select(y.eq(0), -1, quotient)


def _remainder(x: Value, y: Value) -> Value:
    if y.known is not None and y.known not in (0, -1):
        return x % y
    divisor = _safe_divisor(y)
    return x.builder.select(y.eq(0), x, x - _quotient(x, divisor) * divisor)


def _safe_divisor(y: Value) -> Value:
    return y.builder.select(y.eq(0) | y.eq(-1) if y.dtype.kind == "signed" else y.eq(0), 1, y)


def _quotient(x: Value, y: Value) -> Value:
    if x.lanes == 1 or x.dtype.bits == 64:
        return x // y
    # No target divides vectors of integers, but a float with twice the bits does it exactly.
    if x.dtype.bits == 32:
        return (x.to(F64) / y.to(F64)).to(x.dtype)
    return (x.to(F32) / y.to(F32)).to(S32).to(x.dtype)


def _integer_power(x: Value, y: Value) -> Value:
    b, unsigned = x.builder, integer_type(x.dtype.bits, signed=False)
    negative = y < 0
    result, base = b.variable(b.const(1, x.dtype, x.lanes)), b.variable(x)
    exponent = b.variable(b.select(negative, y & 1, y).view(unsigned))
    with b.do_while(lambda: b.any(exponent.value.ne(0))):
        result.value = b.select((exponent.value & 1).ne(0), result.value * base.value, result.value)
        base.value *= base.value
        exponent.value >>= 1
    return b.select(negative & x.ne(1) & x.ne(-1), 0, result.value)


def _shift(x: Value, count: Value, *, left: bool = False, arithmetic: bool = False) -> Value:
    """The count is read as unsigned, and past the width every bit is shifted out."""
    b, bits = x.builder, x.dtype.bits
    unsigned = integer_type(bits, signed=False)
    shifted, count = x.view(integer_type(bits, signed=arithmetic)), count.to(unsigned)
    if arithmetic:
        return (shifted >> b.minimum(count, bits - 1)).view(x.dtype)
    return b.select(count < bits, shifted << count if left else shifted >> count, 0).view(x.dtype)


def _float_sign(x: Value) -> Value:
    return x.builder.select(abs(x) > 0.0, floats.copysign(1.0, x), x)


def _clamp(low: Value, x: Value, high: Value) -> Value:
    operations = _OPERATIONS[x.dtype.kind]
    return operations["minimum"](operations["maximum"](x, low), high)


_Table = dict[str, Callable[..., Value]]

_ANY: _Table = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negate": operator.neg,
    "clamp": _clamp,
    "fma": lambda x, y, addend: x.builder.fma(x, y, addend),
}
_FLOAT: _Table = _ANY | {
    "abs": abs,
    "atan2": trigonometry.atan2,
    "cbrt": logarithm.cbrt,
    "ceil": lambda x: floats.to_integer(x, "ceil"),
    "cosine": trigonometry.cos,
    "divide": operator.truediv,
    "erf": exponential.erf,
    "exponential": exponential.exp,
    "exponential-minus-one": exponential.expm1,
    "floor": lambda x: floats.to_integer(x, "floor"),
    "is-finite": lambda x: abs(x) < math.inf,
    "log": logarithm.log,
    "log-plus-one": logarithm.log1p,
    "logistic": exponential.logistic,
    "maximum": functools.partial(_float_extreme, greater=True),
    "minimum": functools.partial(_float_extreme, greater=False),
    "power": logarithm.power,
    "remainder": floats.remainder,
    "round-nearest-afz": floats.round_half_away,
    "round-nearest-even": lambda x: floats.to_integer(x, "roundeven"),
    "rsqrt": lambda x: 1.0 / floats.sqrt(x),
    "sign": _float_sign,
    "sine": trigonometry.sin,
    "sqrt": floats.sqrt,
    "tan": trigonometry.tan,
    "tanh": exponential.tanh,
}
_BITWISE: _Table = _ANY | {
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "not": operator.invert,
}
_PREDICATE: _Table = _BITWISE | {
    "add": operator.or_,
    "maximum": operator.or_,
    "multiply": operator.and_,
    "minimum": operator.and_,
    "fma": lambda x, y, addend: x & y | addend,
}
_UNSIGNED: _Table = _BITWISE | {
    "abs": lambda x: x,
    "count-leading-zeros": lambda x: x.builder.intrinsic("ctlz", x, x.builder.const(0, PRED)),
    "divide": _divide,
    "maximum": lambda x, y: x.builder.maximum(x, y),
    "minimum": lambda x, y: x.builder.minimum(x, y),
    "popcnt": lambda x: x.builder.intrinsic("ctpop", x),
    "power": _integer_power,
    "remainder": _remainder,
    "shift-left": functools.partial(_shift, left=True),
    "shift-right-arithmetic": functools.partial(_shift, arithmetic=True),
    "shift-right-logical": _shift,
    "sign": lambda x: x.builder.minimum(x, 1),
}
_SIGNED: _Table = _UNSIGNED | {
    "abs": abs,
    "sign": lambda x: x.builder.maximum(x.builder.minimum(x, 1), -1),
}
_OPERATIONS = {"float": _FLOAT, "pred": _PREDICATE, "signed": _SIGNED, "unsigned": _UNSIGNED}
