"""Steps that compute element by element."""

import math

from fuzzing.programs import Range, is_inexact, need
from fuzzing.steps.growing import (
    BITWISE,
    DIRECTIONS,
    SHIFTS,
    has_rank,
    is_comparable,
    is_real,
    moved,
    step,
)
from hotplate.ir import types as t


@step(22)
def binary(s, b):
    x = s.pick()
    y = s.like(x.dtype, x.shape)
    if s.chance(0.5):
        x, y = y, x
    opcodes = ["add", "multiply"] + ["maximum", "minimum"] * is_real(x)
    opcodes += BITWISE if x.dtype is t.PRED else ["add", "subtract"]
    if x.dtype.is_integer:
        opcodes += [*BITWISE, *SHIFTS, "divide", "remainder"]
    opcode = s.choice(opcodes)
    rule = {"add": Range.plus, "subtract": Range.plus, "multiply": Range.times}
    s.keep(b.binary(opcode, x, y), rule.get(opcode, Range.either)(s.range(x), s.range(y)), 3)


@step(7)
def unary(s, b):
    x = s.pick()
    opcodes = {
        "pred": ["not"],
        "unsigned": ["not", "negate", "popcnt", "count-leading-zeros"],
        "signed": ["not", "negate", "popcnt", "count-leading-zeros", "abs", "sign"],
        "float": ["negate", "abs"],
        "complex": ["negate", "real", "imag"],
    }[x.dtype.kind]
    range_ = s.range(x)
    if x.dtype.is_float and s.is_exact(x) and s.chance(0.4):
        opcodes = ["sign", "floor", "ceil", "round-nearest-afz", "round-nearest-even"]
        range_ = Range(math.ceil(range_.bound))
    s.keep(b.unary(s.choice(opcodes), x), range_, 0)


@step(3)
def scale(s, b):
    x = s.pick(lambda x: x.dtype.is_float)
    opcode, value, factor = s.choice((("multiply", 0.5, 0.5), ("divide", 4, 0.25)))
    s.keep(b.binary(opcode, x, b.full_like(x, value)), s.range(x).times(Range(factor, 2)))


@step(5)
def smooth_function(s, b):
    """Each has a slope of at most 1, and values of at most 1, where it is applied."""
    x = s.pick(lambda x: x.dtype.is_float and x.dtype.bits >= 16)
    range_, one = s.range(x), b.full_like(x, 1)
    opcode = s.choice(("tanh", "sine", "cosine", "logistic", "exponential", "rsqrt", "divide"))
    if opcode == "exponential":
        x = b.unary("negate", b.unary("abs", x))
    elif opcode in ("rsqrt", "divide"):
        x = b.add(b.unary("abs", x), one)
    result = b.divide(one, x) if opcode == "divide" else b.unary(opcode, x)
    s.keep(result, Range(1, error=range_.error + 1e-300), 5)


@step(7)
def choose(s, b):
    x = s.pick(is_comparable(s))
    predicate = s.keep(b.compare(s.choice(DIRECTIONS), x, s.like(x.dtype, x.shape, exact=True)))
    if s.chance(0.85):
        dtype = s.choice([x.dtype, *s.dtypes])
        y, z = s.like(dtype, x.shape), s.like(dtype, x.shape)
        moved(s, b.select(predicate, y, z), y, z)


@step(1)
def clamp(s, b):
    x = s.pick(is_real)
    low, high = (s.like(x.dtype, s.choice(((), x.shape))) for _ in range(2))
    moved(s, b.clamp(low, x, high), low, x, high)


@step(6)
def convert(s, b):
    x, dtype = s.pick(), s.choice(s.dtypes if s.chance(0.6) else s.types)
    need(dtype is not x.dtype and (is_inexact(dtype) or s.is_exact(x)))
    need(is_real(x) or dtype.kind == "complex")
    range_ = s.range(x)
    if is_inexact(dtype) and not is_inexact(x.dtype):
        if x.dtype.bits > 2:
            x = b.binary("remainder", x, b.full_like(x, 5))
        range_ = Range(4)
    s.keep(b.convert(x, dtype), range_)


@step(1)
def reinterpret(s, b):
    x = s.pick(lambda x: x.dtype.is_integer and x.dtype.bits >= 8)
    dtype = t.integer_type(s.choice((8, 16, 32, 64)), signed=s.chance(0.5))
    need(dtype.bits <= x.dtype.bits or x.shape[-1:] == (dtype.bits // x.dtype.bits,))
    s.keep(b.bitcast_convert(x, dtype))


@step(2)
def iota(s, b):
    x = s.pick(has_rank)
    axis = s.integer(0, len(x.shape) - 1)
    dtype = s.choice((t.S32, x.dtype))
    need(dtype is not t.PRED and dtype.bits >= 8)
    s.keep(b.iota(x.shape, axis, dtype), Range(x.shape[axis]))
