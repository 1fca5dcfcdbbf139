"""The instructions that compute within one thread. Approximate ones are computed exactly."""

from __future__ import annotations

import operator
from collections.abc import Callable

import ml_dtypes
import numpy as np

from simulators.ptx.parser import Instruction
from simulators.ptx.threads import (
    HANDLERS,
    PRED,
    TYPES,
    U32,
    U64,
    UNSIGNED,
    Threads,
    handles,
    types_of,
)

Function = Callable[..., np.ndarray]


def _is_float(dtype: np.dtype) -> bool:
    return dtype.kind not in "iub"


def _flushed(values: np.ndarray, instruction: Instruction) -> np.ndarray:
    if "ftz" in instruction.modifiers and values.dtype == np.float32:
        return np.where(np.abs(values) < np.finfo(np.float32).tiny, values * np.float32(0), values)
    return values


def _rounded(exact: np.ndarray, dtype: np.dtype, instruction: Instruction) -> np.ndarray:
    """A wider value as a float type, under the instruction's rounding and saturation."""
    modifiers = instruction.modifiers
    if "sat" in modifiers:
        exact = np.clip(np.nan_to_num(exact), 0, 1)
    if "satfinite" in modifiers:
        largest = float(ml_dtypes.finfo(dtype).max)
        exact = np.clip(exact, -largest, largest)
    nearest = exact.astype(dtype)
    for mode, toward in (("rz", 0.0), ("rm", -np.inf), ("rp", np.inf)):
        if mode in modifiers:
            wide = nearest.astype(exact.dtype)
            overshot = abs(wide) > abs(exact) if mode == "rz" else (wide - exact) * toward < 0
            nearest = np.where(overshot, np.nextafter(nearest, dtype.type(toward)), nearest)
    return _flushed(nearest, instruction)


def _elements(threads: Threads, operand: str | int, name: str) -> np.ndarray:
    """An operand's value; a packed pair has a last axis of two."""
    dtype = TYPES[name.removesuffix("x2")]
    if name.endswith("x2"):
        return threads.read(operand, UNSIGNED[2 * dtype.itemsize]).view(dtype).reshape(-1, 2)
    return threads.read(operand, dtype)


def _packed(values: np.ndarray) -> np.ndarray:
    if values.ndim == 1:
        return values
    return np.ascontiguousarray(values).view(UNSIGNED[values.itemsize * values.shape[1]])


def _fused(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
    """a * b + c. Halves of f64 have exact products in extended precision, so nothing cancels."""
    if a.dtype != np.longdouble:
        return a * b + c
    a_high, b_high = (x * (2**38 + 1) - (x * (2**38 + 1) - x) for x in (a, b))
    a_low, b_low = a - a_high, b - b_high
    exact = (a_high * b_high + c) + (a_high * b_low + a_low * b_high) + a_low * b_low
    return np.where(np.isfinite(exact) & (exact != 0), exact, a * b + c)


def _extreme(prefer_number: Function, prefer_nan: Function, zeros: Function) -> Function:
    def extreme(a: np.ndarray, b: np.ndarray, *, nan: bool) -> np.ndarray:
        chosen = (prefer_nan if nan else prefer_number)(a, b)
        return np.where((a == 0) & (b == 0), zeros(a, b), chosen)

    return extreme


_EXTREMES = {
    "max": _extreme(np.fmax, np.maximum, operator.add),
    "min": _extreme(np.fmin, np.minimum, lambda a, b: -(-a + -b)),
}
_FLOAT: dict[str, Function] = {
    "abs": np.abs, "add": np.add, "copysign": lambda a, b: np.copysign(b, a), "cos": np.cos,
    "div": np.divide, "ex2": np.exp2, "fma": _fused, "lg2": np.log2, "mad": _fused,
    "mul": np.multiply, "neg": np.negative, "rcp": np.reciprocal,
    "rsqrt": lambda a: 1 / np.sqrt(a), "sin": np.sin, "sqrt": np.sqrt, "sub": np.subtract,
    "tanh": np.tanh,
}  # fmt: skip
_INTEGER: dict[str, Function] = {
    "abs": np.abs, "add": np.add, "and": np.bitwise_and, "max": np.maximum, "min": np.minimum,
    "div": lambda a, b: (a - np.fmod(a, b)) // b, "neg": np.negative, "not": np.invert,
    "or": np.bitwise_or, "rem": np.fmod, "sub": np.subtract, "xor": np.bitwise_xor,
}  # fmt: skip


@handles(*_FLOAT, *_INTEGER)
def _compute(threads: Threads, instruction: Instruction) -> None:
    name, (type_name,) = instruction.name, types_of(instruction)
    dtype = TYPES[type_name.removesuffix("x2")]
    result, *sources = instruction.operands
    if not _is_float(dtype) and (name in ("mul", "mad") or "cc" in instruction.modifiers):
        return _wide_integers(threads, instruction)
    values = [_elements(threads, source, type_name) for source in sources]
    if not _is_float(dtype):
        value = _INTEGER[name](*values)
        if "relu" in instruction.modifiers:
            value = np.maximum(value, 0)
        return threads.write(result, _packed(value))
    directed = {"rz", "rm", "rp"}.intersection(instruction.modifiers) or name in ("fma", "mad")
    wide = np.longdouble if dtype.itemsize == 8 and directed else np.float64
    values = [_flushed(value, instruction).astype(wide) for value in values]
    if name in _EXTREMES:
        exact = _EXTREMES[name](*values, nan="NaN" in instruction.modifiers)
    else:
        exact = _FLOAT[name](*values)
    return threads.write(result, _packed(_rounded(exact, dtype, instruction)))


@handles("addc", "subc", "madc")
def _wide_integers(threads: Threads, instruction: Instruction) -> None:
    """Products, and sums that carry. Python's integers stand in where 64 bits are too few."""
    name, modifiers = instruction.name, instruction.modifiers
    dtype = TYPES[modifiers[-1]]
    out = np.dtype(f"{dtype.kind}{2 * dtype.itemsize}") if "wide" in modifiers else dtype
    result, first, second, *addend = instruction.operands
    a, b = threads.read(first, dtype), threads.read(second, dtype)
    if name in ("mul", "mad") and "hi" not in modifiers and "cc" not in modifiers:
        product = a.astype(out) * b.astype(out)
        return threads.write(result, product + threads.read(addend[0], out) if addend else product)
    bits, unsigned = 8 * out.itemsize, UNSIGNED[out.itemsize]
    if name.startswith("m"):
        product = a.astype(object) * b.astype(object)
        total = (product >> bits if "hi" in modifiers else product) % 2**bits
        total = total + sum(threads.read(x, unsigned).astype(object) for x in addend)
    else:
        a, b = (x.view(unsigned).astype(object) for x in (a, b))
        total = a - b if name.startswith("sub") else a + b
    if name.endswith("c"):
        carry = threads.read("%carry", PRED).astype(object)
        total = total - carry if name == "subc" else total + carry
    if "cc" in modifiers:
        threads.write("%carry", (total >> bits).astype(bool))
    return threads.write(result, (total % 2**bits).astype(unsigned))


_RELATIONS = {
    "eq": np.equal, "ne": lambda a, b: (a < b) | (a > b), "lt": np.less, "le": np.less_equal,
    "gt": np.greater, "ge": np.greater_equal, "lo": np.less, "ls": np.less_equal,
    "hi": np.greater, "hs": np.greater_equal, "num": lambda a, b: (a == a) & (b == b),
    "nan": lambda a, b: (a != a) | (b != b),
}  # fmt: skip


@handles("setp")
def _compare(threads: Threads, instruction: Instruction) -> None:
    relation, type_name = instruction.modifiers[0], instruction.modifiers[-1]
    results, *sources = instruction.operands
    a, b = (_flushed(_elements(threads, x, type_name), instruction) for x in sources)
    if relation in _RELATIONS:
        holds = _RELATIONS[relation](a, b)
    else:  # The unordered forms, such as `ltu`.
        holds = _RELATIONS[relation[:-1]](a, b) | _RELATIONS["nan"](a, b)
    for result, value in zip(results.split("|"), holds.reshape(threads.count, -1).T, strict=True):
        threads.write(result, value)


@handles("selp")
def _select(threads: Threads, instruction: Instruction) -> None:
    result, a, b, choice = instruction.operands
    dtype = TYPES[instruction.modifiers[-1]]
    chosen = np.where(threads.read(choice, PRED), threads.read(a, dtype), threads.read(b, dtype))
    threads.write(result, chosen)


@handles("mov", "cvta")
def _move(threads: Threads, instruction: Instruction) -> None:
    result, source = instruction.operands
    dtype = TYPES[instruction.modifiers[-1]]
    if isinstance(source, tuple):
        part = UNSIGNED[dtype.itemsize // len(source)]
        threads.write(result, _packed(np.stack([threads.read(x, part) for x in source], 1)))
    elif isinstance(result, tuple):
        parts = threads.read(source, dtype).view(UNSIGNED[dtype.itemsize // len(result)])
        for register, part in zip(result, parts.reshape(threads.count, -1).T):
            threads.write(register, part)
    else:
        threads.write(result, threads.read(source, dtype))


_TO_INTEGRAL = {"rni": np.rint, "rzi": np.trunc, "rmi": np.floor, "rpi": np.ceil}


@handles("cvt")
def _convert(threads: Threads, instruction: Instruction) -> None:
    to, source = types_of(instruction)
    result, *operands = instruction.operands
    dtype = TYPES[to.removesuffix("x2")]
    values = [_flushed(_elements(threads, x, source), instruction) for x in operands]
    value = values[0] if len(values) == 1 else np.stack(values[::-1], 1)
    if to == "tf32":
        return threads.write(result, (value.view(U32) + np.uint32(0x1000)) & np.uint32(0xFFFFE000))
    if not _is_float(value.dtype) and not _is_float(dtype) and "sat" not in instruction.modifiers:
        return threads.write(result, value.astype(dtype))
    if _is_float(value.dtype):
        value = value.astype(np.float64)
    if not _is_float(dtype) or value.dtype.kind in "iu":
        value = value.astype(np.longdouble)
    for mode in _TO_INTEGRAL.keys() & instruction.modifiers:
        value = _TO_INTEGRAL[mode](value)
    if _is_float(dtype):
        value = value if dtype.kind == "f" and dtype.itemsize > 2 else value.astype(np.float64)
        return threads.write(result, _packed(_rounded(value, dtype, instruction)))
    limits = np.iinfo(dtype)
    clipped = np.clip(np.nan_to_num(value), np.longdouble(limits.min), np.longdouble(limits.max))
    return threads.write(result, clipped.astype(dtype))


def _bit_instruction(name: str, counts: int = 0) -> Callable[[Function], Function]:
    """Registers a function of the operands, of which the last `counts` are u32 bit counts."""

    def register(function: Function) -> Function:
        def handler(threads: Threads, instruction: Instruction) -> None:
            dtype = TYPES[types_of(instruction)[0]]
            result, *sources = instruction.operands
            data = len(sources) - counts
            values = [threads.read(x, dtype if n < data else U32) for n, x in enumerate(sources)]
            threads.write(result, function(instruction.modifiers, *values))

        HANDLERS[name] = handler
        return function

    return register


def _count(bits: np.ndarray, like: np.ndarray) -> np.ndarray:
    """A shift count in the type of what is shifted. NumPy shifts everything out at the width."""
    return np.minimum(bits, 8 * like.itemsize).astype(like.dtype)


def _low_bits(length: np.ndarray, like: np.ndarray) -> np.ndarray:
    return ~(~np.zeros_like(like) << _count(length, like))


@_bit_instruction("shl", 1)
def _shift_left(_, a, bits):
    return a << _count(bits, a)


@_bit_instruction("shr", 1)
def _shift_right(_, a, bits):
    return a >> _count(bits, a)


@_bit_instruction("shf", 1)
def _funnel_shift(modifiers, low, high, bits):
    pair = high.astype(U64) << np.uint64(32) | low
    bits = bits % 32 if "wrap" in modifiers else np.minimum(bits, 32)
    return (pair >> (32 - bits if "l" in modifiers else bits)).astype(U32)


@_bit_instruction("bfe", 2)
def _extract_field(_, a, start, length):
    spare = _count(8 * a.itemsize - np.minimum(length, 8 * a.itemsize), a)
    return (a >> _count(start, a)) << spare >> spare


@_bit_instruction("bfi", 2)
def _insert_field(_, field, base, start, length):
    mask = _low_bits(length, base) << _count(start, base)
    return base & ~mask | (field << _count(start, base)) & mask


@_bit_instruction("popc")
def _population(_, a):
    return np.bitwise_count(a).astype(U32)


@_bit_instruction("clz")
def _leading_zeros(_, a):
    for step in (1, 2, 4, 8, 16, 32):
        a = a | a >> step
    return np.bitwise_count(~a).astype(U32)


@_bit_instruction("prmt")
def _permute_bytes(_, a, b, selector):
    pair = np.stack([a, b], 1).view(np.uint8)
    nibbles = selector[:, None] >> np.arange(0, 16, 4) & 15
    picked = np.take_along_axis(pair, nibbles & 7, 1)
    return _packed(np.where(nibbles & 8, (picked >> 7) * np.uint8(255), picked))


@_bit_instruction("lop3")
def _lookup(_, a, b, c, table):
    result = np.zeros_like(a)
    for row in range(8):
        if table[0] >> row & 1:
            result |= (a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c)
    return result


@handles("dp4a", "dp2a")
def _byte_dot(threads: Threads, instruction: Instruction) -> None:
    result, a, b, addend = instruction.operands
    a_kind, b_kind = (TYPES[name].kind for name in types_of(instruction))
    lanes = int(instruction.name[2])
    a = threads.read(a, U32).view(f"{a_kind}{4 // lanes}").reshape(-1, lanes)
    b = threads.read(b, U32).view(f"{b_kind}1").reshape(-1, 4)
    b = b[:, 2:] if "hi" in instruction.modifiers else b[:, :lanes]
    threads.write(result, (a.astype(np.int64) * b).sum(1).astype(U32) + threads.read(addend, U32))
