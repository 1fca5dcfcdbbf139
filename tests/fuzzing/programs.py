"""Random programs, built so that one answer is right and a difference is always a fault.

Rounding makes most float programs ambiguous: an FMA or another order of summation can flip a
comparison, and everything after it. So every float value carries a `Range`. While it is *exact* (a
multiple of a power of two, small enough for its type), any order of evaluation gives the same bits
and it may go anywhere. Once a function such as `tanh` has rounded it, it only goes through
operations that do not amplify its error, and the result is compared within a tolerance.
"""

import math
import random
from typing import NamedTuple

import ml_dtypes
import numpy as np

from hotplate.ir import types as t
from hotplate.ir.builder import Builder
from hotplate.ir.types import ArrayType

COMMON_TYPES = [t.F32] * 10 + [t.S32] * 4 + [t.F64, t.F64, t.BF16, t.BF16, t.F16, t.U32, t.PRED]
OTHER_TYPES = [t.S8, t.U8, t.S16, t.U16, t.S64, t.U64, t.C64]
RARE_TYPES = [d for d in t.DTYPES.values() if d not in (t.TOKEN, t.F8E8M0FNU)]
TYPES = COMMON_TYPES * 6 + OTHER_TYPES * 3 + RARE_TYPES

SMALL_EXTENTS = (1, 1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8)
VECTOR_EXTENTS = (9, 12, 15, 16, 17, 24, 31, 32, 33, 48, 63, 64, 65, 100, 128, 130)
LONG_EXTENTS = (257, 512, 1000, 1024, 1031, 2048, 2051, 4099)
MAX_ELEMENTS = 400_000


class Range(NamedTuple):
    """Elements are at most `bound` in magnitude. Exact ones are multiples of `2**-fraction`.

    `error` bounds how far two right answers may be apart, and is 0 for an exact value.
    """

    bound: float
    fraction: int = 0
    error: float = 0.0

    def plus(self, other):
        fraction = max(self.fraction, other.fraction)
        return Range(self.bound + other.bound, fraction, self.error + other.error)

    def times(self, other):
        error = self.error * (other.bound + other.error) + other.error * self.bound
        return Range(self.bound * other.bound, self.fraction + other.fraction, error)

    def either(self, other):
        return Range(*map(max, self, other))

    def summed(self, count):
        return Range(self.bound * max(count, 1), self.fraction, self.error * max(count, 1))


class Unsuitable(Exception):
    """A step cannot use the values that it drew, and is dropped."""


def need(condition):
    if not condition:
        raise Unsuitable


def is_inexact(dtype):
    return dtype.kind in ("float", "complex")


def holds_exactly(dtype, range_):
    limits = ml_dtypes.finfo(dtype.numpy)
    return (
        range_.bound * 2**range_.fraction <= 2 ** (limits.nmant + 1)
        and range_.bound <= float(limits.max)
        and range_.fraction <= min(-limits.minexp, 20)
    )


def input_range(dtype):
    return Range(2 if dtype.bits < 16 else 4)


def random_input(type_, generator, has_nans=False):
    """Small whole floats. Integers are small too, or half of the time cover their whole type."""
    dtype, shape = type_.dtype, type_.shape
    if is_inexact(dtype):
        bound = input_range(dtype).bound // (2 if dtype.kind == "complex" else 1)
        values = generator.integers(-bound, bound + 1, shape)
        if dtype.kind == "complex":
            values = values + 1j * generator.integers(-bound, bound + 1, shape)
        elif has_nans:
            is_special = generator.random(shape) < min(0.2, 3 / (type_.size + 1))
            values = np.where(
                is_special, generator.choice([np.nan, np.inf, -np.inf], shape), values
            )
    elif dtype is t.PRED:
        values = generator.integers(0, 2, shape)
    else:
        values = generator.integers(-3 if dtype.kind == "signed" else 0, 10, shape)
        if generator.random() < 0.5:
            limits = ml_dtypes.iinfo(dtype.numpy)
            edges = np.array([limits.min, limits.max, 2**64 - 1], object) % 2**64
            wild = generator.integers(0, 2**64, shape, np.uint64)
            choices = [np.asarray(values).astype(np.uint64), wild, *edges.astype(np.uint64)]
            values = np.choose(generator.choice(5, shape, p=[0.4, 0.45, 0.05, 0.05, 0.05]), choices)
    return np.asarray(values).astype(dtype.numpy)


class Scope:
    """A computation under construction, and the values that its next step may draw."""

    def __init__(self, seed, parent=None):
        self.random = parent.random if parent else random.Random(seed)
        self.generator = parent.generator if parent else np.random.default_rng(seed)
        self.ranges = parent.ranges if parent else {}
        self.depth = parent.depth + 1 if parent else 0
        self.builder = Builder()
        self.values = []
        self.counter = None
        if parent:
            self.extents, self.dtypes = parent.extents, parent.dtypes
            self.types, self.has_nans = parent.types, parent.has_nans
        else:
            # A few extents and types serve a whole program, so that its values fit one another.
            kinds = self.choice([(0, 0, 0), (0, 0, 1), (0, 0, 1), (0, 1, 1), (0, 0, 2), (0, 1, 2)])
            pools = SMALL_EXTENTS, VECTOR_EXTENTS, LONG_EXTENTS
            self.extents = [self.choice(pools[kind]) for kind in kinds]
            # Infinities and NaNs spread alike in any order, but not through complex products.
            self.has_nans = self.chance(0.12)
            self.types = COMMON_TYPES if self.has_nans else TYPES
            self.dtypes = [self.choice(self.types)] * 4 + [self.choice(self.types)]

    def choice(self, options):
        options = list(options)
        need(options)
        return self.random.choice(options)

    def chance(self, probability):
        return self.random.random() < probability

    def integer(self, low, high):
        need(low <= high)
        return self.random.randint(low, high)

    def subset(self, options, probability=0.5):
        return [option for option in options if self.chance(probability)]

    def shuffled(self, options):
        options = list(options)
        return self.random.sample(options, len(options))

    def extent(self):
        return self.choice(self.extents if self.chance(0.8) else SMALL_EXTENTS)

    def shape(self):
        rank = self.choice((0, 1, 1, 2, 2, 2, 2, 2, 3, 3, 3, 3, 4, 5, 7))
        shape = (self.shuffled(self.extents) + [self.integer(1, 3) for _ in range(4)])[:rank]
        if rank and self.chance(0.01):
            shape[0] = 0
        while math.prod(shape) > MAX_ELEMENTS // 2:
            shape.pop()
        return tuple(self.shuffled(shape))

    def range(self, x):
        return self.ranges.get(x, Range(math.inf))

    def is_exact(self, x):
        return not self.range(x).error

    def keep(self, x, range_=None, roundings=1):
        """Offers a new value to later steps. `roundings` is how many it suffers if not exact."""
        need(x.array.size <= MAX_ELEMENTS and len(x.shape) <= 8)
        if is_inexact(x.dtype):
            if range_.error or not holds_exactly(x.dtype, range_):
                need(not self.has_nans)  # A rounded value may be 0, or not, times infinity.
                limits = ml_dtypes.finfo(x.dtype.numpy)
                rounding = range_.bound * float(limits.eps) + float(limits.tiny)
                range_ = range_._replace(error=range_.error + roundings * rounding)
                need(range_.bound < min(float(limits.max) / 2, 1e12))
                need(range_.error < 0.05 * range_.bound)
            self.ranges[x] = range_
        self.values.append(x)
        return x

    def pick(self, condition=lambda x: True):
        """A value, more likely a recent one. Now and then it is a new parameter."""
        candidates = [x for x in self.values if condition(x)]
        if not self.depth and (not candidates or self.chance(0.08)):
            x = self.source(self.choice(self.dtypes), self.shape())
            need(condition(x))
            return x
        return self.choice(candidates[-3:] if self.chance(0.6) else candidates)

    def constant(self, dtype, shape=()):
        need(math.prod(shape) <= MAX_ELEMENTS)
        x = self.builder.constant(random_input(ArrayType(dtype, shape), self.generator))
        self.ranges[x] = input_range(dtype)
        return x

    def source(self, dtype, shape):
        """A new parameter or, where there can be none, a constant."""
        shape = tuple(shape)
        need(math.prod(shape) <= MAX_ELEMENTS)
        if self.depth or (math.prod(shape) < 50 and self.chance(0.15)):
            x = self.constant(dtype, shape if math.prod(shape) < 200 else shape[-1:])
            x = self.builder.broadcast(x, shape)
        else:
            x = self.builder.parameter(ArrayType(dtype, shape))
        return self.keep(x, input_range(dtype))

    def like(self, dtype, shape, exact=False):
        """A value of a given type: an old one, perhaps reshaped or broadcast, or a new one."""
        shape, b = tuple(shape), self.builder
        candidates = [
            x for x in self.values if x.dtype is dtype and (not exact or self.is_exact(x))
        ]
        if self.chance(0.75):
            for x in self.shuffled(candidates):
                if x.shape == shape:
                    return x
                if sorted(x.shape) == sorted(shape) and self.chance(0.8):
                    order = np.argsort(x.shape)[np.argsort(np.argsort(shape))].tolist()
                    return self.keep(b.transpose(x, order), self.range(x), 0)
                if x.array.size == math.prod(shape) and self.chance(0.5):
                    return self.keep(b.reshape(x, shape), self.range(x), 0)
                remaining = iter(self.shuffled(range(len(shape))))
                places = [next((d for d in remaining if shape[d] == n), None) for n in x.shape]
                if None not in places and self.chance(0.7):
                    return self.keep(b.broadcast(x, shape, places), self.range(x), 0)
        if self.chance(0.6):
            return self.source(dtype, shape)
        places = self.subset(range(len(shape)), 0.4)
        x = self.source(dtype, [shape[d] for d in places])
        return self.keep(b.broadcast(x, shape, places), self.range(x))

    def indices(self, shape, limit):
        """Integers that mostly lie in [0, limit], and sometimes just outside or far outside."""
        b = self.builder
        dtype = self.choice((t.S32,) * 6 + (t.S64, t.U32, t.U8, t.S16))
        if not shape and self.counter is not None and self.chance(0.8):
            return b.add(self.counter, b.constant(self.integer(-1, 1), t.S32))
        if math.prod(shape) < 300 and self.chance(0.3):
            values = self.generator.integers(-(dtype.kind == "signed"), limit + 2, shape)
            return b.constant(values, dtype)
        x = self.like(dtype, shape)
        if self.chance(0.2):
            return x
        x = b.binary(
            "remainder", x, b.full_like(x, min(limit + 2, 120 if dtype.bits < 32 else 9999))
        )
        return b.unary("abs", x) if dtype.kind == "signed" and self.chance(0.7) else x

    def results(self):
        """The values that nothing reads, and a few that something does."""
        read = {operand for op in self.builder.ops for operand in op.operands}
        unread = [x for x in dict.fromkeys(self.values) if x not in read and x.operands]
        return unread[-5:] + self.subset(self.values, 0.06) or self.values[-1:]
