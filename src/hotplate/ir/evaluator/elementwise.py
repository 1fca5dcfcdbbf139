"""Operations on single elements. None of them reads its operation's shape."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

from hotplate.ir.graph import Op
from hotplate.ir.types import F16, PRED, DType, from_numpy

Array: TypeAlias = np.ndarray[Any, Any]
Function: TypeAlias = Callable[..., Any]


def widen(x: Array) -> Array:
    """The same values in a type that NumPy computes with, and for floats a more precise one."""
    dtype = from_numpy(x.dtype)
    if dtype.is_integer and dtype.bits < 8:
        return x.astype(np.int8 if dtype.kind == "signed" else np.uint8)
    if dtype.kind == "complex":
        return x.astype(np.complex128)
    return x.astype(np.float64) if dtype.is_float else x


def narrow(x: Any, dtype: DType) -> Array:
    """Wide values in their own type: floats are rounded, and integers wrap."""
    return np.asarray(x).astype(dtype.numpy, copy=False)


def bits_of(x: Array) -> Array:
    """The bits of each element, as an unsigned integer."""
    bits = from_numpy(x.dtype).bits
    raw = x.view(f"u{x.itemsize}")
    return np.asarray(raw & ((1 << bits) - 1)) if bits < 8 else raw


def total_order(x: Array) -> Array:
    """Unsigned keys that order floats as -NaN < -inf < -0 < +0 < inf < NaN."""
    bits = bits_of(x)
    if ml_dtypes.finfo(x.dtype).min > 0:
        return bits
    sign = 1 << (from_numpy(x.dtype).bits - 1)
    keys = np.where(bits & sign, ~bits & (sign - 1), bits | sign)
    if np.isnan(np.asarray(sign, bits.dtype).view(x.dtype)):  # The only NaN takes the place of -0.
        keys = np.where(bits == sign, 0, keys)
    return np.asarray(keys, bits.dtype)


def convert(x: Array, dtype: DType) -> Array:
    """Floats saturate when they become integers, and NaN becomes 0."""
    x = widen(x)
    if dtype is PRED:
        return np.asarray(x != 0)
    if dtype.kind != "complex":
        x = x.real
    if dtype.is_integer and x.dtype.kind == "f":
        limits = ml_dtypes.iinfo(dtype.numpy)
        inside = (x > limits.min) & (x < limits.max)
        wide = np.where(inside, x, 0).astype(np.int64 if limits.min else np.uint64)
        x = np.where(x >= limits.max, limits.max, np.where(x <= limits.min, limits.min, wide))
    elif dtype.is_float and dtype.bits < 32 and dtype is not F16 and x.dtype.kind != "f":
        x = x.astype(np.float32)
    return narrow(x, dtype)


def _is_integer(x: Array) -> bool:
    return x.dtype.kind in "iu"


def _remainder(x: Array, y: Array) -> Any:
    if not _is_integer(x):
        return np.fmod(x, y)
    return np.where(y == 0, x, np.fmod(x, np.where((y == 0) | (y == -1), 1, y)))


def _divide(x: Array, y: Array) -> Any:
    if not _is_integer(x):
        return x / y
    quotient = (x - _remainder(x, y)) // np.where((y == 0) | (y == -1), 1, y)
    return np.where(y == 0, ~np.zeros_like(x), np.where(y == -1, -x, quotient))


def _power(x: Array, y: Array) -> Any:
    if not _is_integer(x):
        return np.power(x, y)
    return np.where(y < 0, np.where((x == 1) | (x == -1), x ** (y & 1), 0), x ** np.maximum(y, 0))


def _extreme(function: Function, prefers_negative_zero: bool) -> Function:
    def choose(x: Array, y: Array) -> Any:
        if x.dtype.kind != "f":
            return function(x, y)
        return np.where((x == y) & (np.signbit(x) == prefers_negative_zero), x, (
            np.where(x == y, y, function(x, y))
        ))  # fmt: skip

    return choose


_maximum, _minimum = _extreme(np.maximum, False), _extreme(np.minimum, True)


def _round_half_away(x: Array) -> Any:
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


def _logistic(x: Array) -> Any:
    return np.where(x.real < 0, np.exp(x) / (1 + np.exp(x)), 1 / (1 + np.exp(-x)))


def _atan2(y: Array, x: Array) -> Any:
    if x.dtype.kind == "c":
        return -1j * np.log((x + 1j * y) / np.sqrt(x * x + y * y))
    return np.arctan2(y, x)


def _fma(x: float, y: float, z: float) -> float:
    rounded_twice = float(x) * float(y) + float(z)
    if not math.isfinite(rounded_twice) or not x * y:
        return rounded_twice
    from fractions import Fraction  # Slow to import, and seldom needed.

    return float(Fraction(float(x)) * Fraction(float(y)) + Fraction(float(z)))


def _complex(real: Array, imaginary: Array) -> Array:
    result = np.empty(np.broadcast(real, imaginary).shape, np.complex128)
    result.real, result.imag = real, imaginary
    return result


_ARITHMETIC: dict[str, Function] = {
    "abs": np.abs,
    "add": np.add,
    "and": np.bitwise_and,
    "atan2": _atan2,
    "cbrt": lambda x: x ** (1 / 3) if x.dtype.kind == "c" else np.cbrt(x),
    "ceil": np.ceil,
    "clamp": lambda low, x, high: _minimum(_maximum(low, x), high),
    "complex": _complex,
    "cosine": np.cos,
    "divide": _divide,
    "erf": np.vectorize(math.erf, otypes=[float]),
    "exponential": np.exp,
    "exponential-minus-one": np.expm1,
    "floor": np.floor,
    "fma": np.vectorize(_fma, otypes=[float]),
    "imag": np.imag,
    "is-finite": np.isfinite,
    "log": np.log,
    "log-plus-one": np.log1p,
    "logistic": _logistic,
    "maximum": _maximum,
    "minimum": _minimum,
    "multiply": np.multiply,
    "negate": np.negative,
    "not": np.invert,
    "or": np.bitwise_or,
    "power": _power,
    "real": np.real,
    "remainder": _remainder,
    "round-nearest-afz": _round_half_away,
    "round-nearest-even": np.rint,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sign": lambda x: np.where(x == 0, x, np.sign(x)),
    "sine": np.sin,
    "sqrt": np.sqrt,
    "subtract": np.subtract,
    "tan": np.tan,
    "tanh": np.tanh,
    "xor": np.bitwise_xor,
}
_DIRECTIONS = {
    name.upper(): getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")
}


def _arithmetic(op: Op, *operands: Array) -> Array:
    return narrow(_ARITHMETIC[op.opcode](*map(widen, operands)), op.dtype)


def _compare(op: Op, x: Array, y: Array) -> Any:
    key = total_order if op.attrs.get("type") and from_numpy(x.dtype).is_float else widen
    return _DIRECTIONS[op.attrs["direction"]](key(x), key(y))


def _shift(op: Op, x: Array, amount: Array) -> Array:
    width, bits, count = op.dtype.bits, bits_of(x), bits_of(amount)
    safe = np.minimum(count, width - 1)
    if op.opcode == "shift-right-arithmetic":
        spare = 8 * x.itemsize - width
        signed = np.asarray(bits << spare).view(f"i{x.itemsize}") >> spare
        return narrow(signed >> safe.astype(signed.dtype), op.dtype)
    shifted = bits << safe if op.opcode == "shift-left" else bits >> safe
    return narrow(np.where(count < width, shifted, 0), op.dtype)


def _count_leading_zeros(op: Op, x: Array) -> Array:
    smeared = bits_of(x)
    for distance in (1, 2, 4, 8, 16, 32):
        smeared = smeared | smeared >> distance
    return narrow(op.dtype.bits - np.bitwise_count(smeared), op.dtype)


def _reduce_precision(op: Op, x: Array) -> Array:
    own = ml_dtypes.finfo(x.dtype)
    wide = result = widen(x)
    if (mantissa := op.attrs["mantissa_bits"]) < own.nmant:
        exponent = np.maximum(np.frexp(wide)[1] - 1, own.minexp)
        scaled = np.ldexp(wide, mantissa - exponent)
        # Without mantissa bits, a tie goes to the even stored exponent.
        offset = 0 if mantissa else np.where(np.abs(scaled) < 1, 0, (exponent - own.minexp) % 2)
        rounded = np.copysign(np.rint(np.abs(scaled) - offset) + offset, wide)
        result = np.ldexp(rounded, exponent - mantissa)
    if op.attrs["exponent_bits"] < own.nexp:
        bias = (1 << (op.attrs["exponent_bits"] - 1)) - 1
        result = np.where(np.abs(result) >= 2.0 ** (bias + 1), np.copysign(np.inf, wide), result)
        result = np.where(np.abs(result) < 2.0 ** (1 - bias), np.copysign(0.0, wide), result)
    return narrow(result, op.dtype)


def _threefry(op: Op, key0: Array, key1: Array, x: Any, y: Any) -> tuple[Array, Array]:
    keys = [key0, key1, key0 ^ key1 ^ np.uint32(0x1BD11BDA)]
    x, y = x + key0, y + key1
    for block in range(1, 6):
        for distance in (13, 15, 26, 6) if block % 2 else (17, 29, 16, 24):
            x = x + y
            y = x ^ (y << distance | y >> (32 - distance))
        x, y = x + keys[block % 3], y + keys[(block + 1) % 3] + block
    return np.asarray(x), np.asarray(y)


FUNCTIONS: dict[str, Function] = {
    **dict.fromkeys(_ARITHMETIC, _arithmetic),
    **dict.fromkeys(("shift-left", "shift-right-arithmetic", "shift-right-logical"), _shift),
    "compare": _compare,
    "convert": lambda op, x: convert(x, op.dtype),
    "count-leading-zeros": _count_leading_zeros,
    "popcnt": lambda op, x: narrow(np.bitwise_count(bits_of(x)), op.dtype),
    "reduce-precision": _reduce_precision,
    "select": lambda op, predicate, x, y: np.where(predicate, x, y),
    "threefry": _threefry,
}
