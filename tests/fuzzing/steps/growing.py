"""How steps are registered and drawn, and what they share."""

from fuzzing.programs import Unsuitable
from hotplate.ir import types as t
from hotplate.ir.types import ArrayType

STEPS = []
DIRECTIONS = ("EQ", "NE", "LT", "LE", "GT", "GE")
BITWISE = ("and", "or", "xor")
SHIFTS = ("shift-left", "shift-right-arithmetic", "shift-right-logical")


def step(weight):
    def register(function):
        STEPS.extend([function] * weight)
        return function

    return register


def grow(s, count):
    for _ in range(count * 5):
        b = s.builder
        sizes = len(b.ops), len(b.parameters), len(s.values)
        try:
            s.choice(STEPS)(s, b)
        except Unsuitable:
            del b.ops[sizes[0] :], b.parameters[sizes[1] :], s.values[sizes[2] :]
        else:
            if not (count := count - 1):
                return


def is_real(x):
    return x.dtype.kind != "complex"


def has_rank(x):
    return bool(x.shape) and x.array.size > 0


def is_comparable(s):
    return lambda x: is_real(x) and s.is_exact(x)


def is_orderable(s):
    return lambda x: is_comparable(s)(x) and not (s.has_nans and x.dtype.is_float)


def moved(s, result, *sources):
    range_ = s.range(sources[0])
    for source in sources[1:]:
        range_ = range_.either(s.range(source))
    return s.keep(result, range_, 0)


def scalar(x):
    return ArrayType(x.dtype, ())


def is_number(x):
    return x.dtype is not t.PRED and x.dtype.bits >= 8
