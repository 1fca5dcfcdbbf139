"""Each elementwise operation as a Triton expression, with HLO's meaning in every corner."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from hotplate.backends.gpu.writer import literal, type_name, viewed
from hotplate.ir.errors import UnsupportedError
from hotplate.ir.types import BF16, F16, F32, F64, PRED, DType, integer_type
from hotplate.kernel.expansions import is_narrow
from hotplate.kernel.expressions import Expr

RELATIONS = {"EQ": "==", "NE": "!=", "LT": "<", "LE": "<=", "GT": ">", "GE": ">="}

_COMMON = {"add": "{0} + {1}", "subtract": "{0} - {1}", "multiply": "{0} * {1}"}
_BITWISE = {"and": "{0} & {1}", "or": "{0} | {1}", "xor": "{0} ^ {1}", "not": "~{0}"}
_MAXIMUM = "tl.maximum({0}, {1}, tl.PropagateNan.ALL)"
_MINIMUM = "tl.minimum({0}, {1}, tl.PropagateNan.ALL)"
_LIBRARY = {
    "cosine": "cos", "erf": "erf", "exponential": "exp",
    "log": "log", "rsqrt": "rsqrt", "sine": "sin", "tan": "tan",
    "tanh": "tanh",
}  # fmt: skip
_F64 = {
    **_COMMON,
    **{opcode: f"libdevice.{name}({{0}})" for opcode, name in _LIBRARY.items()},
    # AMD's library loses the sign of zero in these two.
    "exponential-minus-one": "tl.where({0} == 0, {0}, libdevice.expm1({0}))",
    "log-plus-one": "tl.where({0} == 0, {0}, libdevice.log1p({0}))",
    "abs": "tl.abs({0})",
    "atan2": "libdevice.atan2({0}, {1})",
    "cbrt": "cube_root({0})",
    "ceil": "tl.ceil({0})",
    "clamp": _MINIMUM.format(_MAXIMUM, "{2}"),
    "divide": "{0} / {1}",
    "floor": "tl.floor({0})",
    "fma": "tl.fma({0}, {1}, {2})",
    "is-finite": "{0} - {0} == 0",
    "logistic": "1 / (1 + libdevice.exp(-{0}))",
    "maximum": _MAXIMUM,
    "minimum": _MINIMUM,
    "negate": "negate({0})",
    "power": "libdevice.pow({0}, {1})",
    "remainder": "libdevice.fmod({0}, {1})",
    "round-nearest-afz": "round_away({0})",
    "round-nearest-even": "round_to_even({0})",
    "sign": "tl.where({0} > 0, 1, tl.where({0} < 0, -1, {0}))",
    "sqrt": "tl.sqrt({0})",
}
# Triton's plain f32 division and square root are approximate.
_F32 = {**_F64, "divide": "tl.div_rn({0}, {1})", "sqrt": "tl.sqrt_rn({0})"}
_IN_RANGE = "{1}.to({unsigned}) < {bits}"
_INTEGER = {
    **_COMMON,
    **_BITWISE,
    "abs": "tl.abs({0})",
    "clamp": "tl.minimum(tl.maximum({0}, {1}), {2})",
    "count-leading-zeros": "count_leading_zeros({0}.to({unsigned})).to({type})",
    "divide": "quotient({0}, {1})",
    "fma": "{0} * {1} + {2}",
    "maximum": "tl.maximum({0}, {1})",
    "minimum": "tl.minimum({0}, {1})",
    "negate": "0 - {0}",
    "popcnt": "count_ones({0}.to({unsigned})).to({type})",
    "power": "integer_power({0}, {1})",
    "remainder": "remainder({0}, {1})",
    "shift-left": f"tl.where({_IN_RANGE}, {{0}} << {{1}}, 0)",
    "shift-right-arithmetic": (
        f"({{0}}.to({{signed}}) >> tl.where({_IN_RANGE}, {{1}}, {{bits}} - 1).to({{signed}}))"
        ".to({type})"
    ),
    "shift-right-logical": (
        f"tl.where({_IN_RANGE}, {{0}}.to({{unsigned}}) >> {{1}}.to({{unsigned}}), 0).to({{type}})"
    ),
    "sign": "({0} > 0).to({type}) - ({0} < 0).to({type})",
}
_PRED = {
    **_BITWISE,
    **dict.fromkeys(("add", "maximum"), "{0} | {1}"),
    **dict.fromkeys(("minimum", "multiply"), "{0} & {1}"),
    "clamp": "({0} | {1}) & {2}",
    "fma": "{0} & {1} | {2}",
    "subtract": "{0} ^ {1}",
}


def is_native_conversion(source: DType, dtype: DType) -> bool:
    """Whether Triton converts as HLO does. It saturates to FP8, and rounds f64 to f16 twice."""
    lacking = (is_narrow(one) and one not in (F16, BF16) for one in (source, dtype))
    return not any(lacking) and (source, dtype) != (F64, F16)


def convert(value: str, source: DType, dtype: DType) -> str:
    if source is dtype:
        return value
    if F32 not in (source, dtype) and {source, dtype} & {F16, BF16}:
        return convert(f"({convert(value, source, F32)})", F32, dtype)
    if dtype is PRED:
        return f"{value} != 0"
    if source.is_float and dtype.is_integer:
        limits = np.iinfo(dtype.numpy)
        return f"saturate({value}, {type_name(dtype)}, {limits.min}, {limits.max})"
    return f"{value}.to({type_name(dtype)})"


def _compare(expr: Expr, x: str, y: str) -> str:
    direction, total = expr.attr
    dtype = expr.args[0].dtype
    form = (
        "{}.to(tl.uint8)"
        if dtype is PRED
        else "total_order({})"
        if total and dtype.is_float
        else "{}"
    )
    return f"{form.format(x)} {RELATIONS[direction]} {form.format(y)}"


def apply(expr: Expr, args: Sequence[str]) -> str:
    """`args` must be names or calls, which need no brackets."""
    op = expr.op
    if op == "constant":
        return literal(expr.dtype, expr.attr)
    dtype = expr.args[0].dtype
    if op == "select":
        return "tl.where({}, {}, {})".format(*args)
    if op == "compare":
        return _compare(expr, *args)
    if op == "convert" or (op == "bitcast" and PRED in (dtype, expr.dtype)):
        return convert(args[0], dtype, expr.dtype)
    if op == "bitcast":
        return viewed(args[0], expr.dtype)
    table = {F32: _F32, F64: _F64, PRED: _PRED}.get(dtype, _INTEGER)
    if op not in table:
        raise UnsupportedError(f"{op} of {dtype} on a GPU")
    if table is not _INTEGER:
        return table[op].format(*args)
    signed, unsigned = (type_name(integer_type(dtype.bits, signed=sign)) for sign in (True, False))
    return table[op].format(
        *args, type=type_name(dtype), signed=signed, unsigned=unsigned, bits=dtype.bits
    )
