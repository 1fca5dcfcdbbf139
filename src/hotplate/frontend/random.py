"""Importers of the random number generators, with the same bits as XLA's."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import ml_dtypes
from jaxlib.mlir import ir

from hotplate.frontend.decoding import enum_name
from hotplate.frontend.scope import Importer, Scope
from hotplate.ir.builder import Builder
from hotplate.ir.graph import Op
from hotplate.ir.opcodes import SEED_TARGET
from hotplate.ir.types import F32, F64, U32, U64, ArrayType, DType, Shape, integer_type

_PHILOX_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_PHILOX_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
_PHILOX_ROUNDS = 10

Generator = Callable[[Builder, Sequence[Op], Shape, DType], tuple[Op, list[Op]]]
"""From the words of a state, gives u32 or u64 bits in some shape, and the next state."""


def _halves(b: Builder, x: Op) -> list[Op]:
    high = b.binary("shift-right-logical", x, b.full_like(x, 32))
    return [b.convert(x, U32), b.convert(high, U32)]


def _whole(b: Builder, low: Op, high: Op) -> Op:
    low, high = b.convert(low, U64), b.convert(high, U64)
    return b.binary("or", low, b.binary("shift-left", high, b.full_like(high, 32)))


def _interleave(b: Builder, xs: Sequence[Op], dimension: int, size: int) -> Op:
    """Elements taken from each array in turn along a dimension, until it has `size` of them."""
    before, after = xs[0].shape[: dimension + 1], xs[0].shape[dimension + 1 :]
    stacked = b.concatenate([b.reshape(x, (*before, 1, *after)) for x in xs], dimension + 1)
    merged = b.reshape(stacked, (*before[:-1], before[-1] * len(xs), *after))
    return b.slice_along(merged, dimension, 0, size)


def _threefry(b: Builder, state: Sequence[Op], shape: Shape, dtype: DType) -> tuple[Op, list[Op]]:
    key, counter, *unused = state
    sizes = list(shape or (1,))
    even = [d for d, size in enumerate(sizes) if size % 2 == 0]
    split = even[0] if even else sizes.index(max(sizes))
    wanted = sizes[split]
    if dtype is U32:
        sizes[split] = -(-wanted // 2)
    count = math.prod(sizes)
    counters = b.reshape(b.add(b.iota([count], 0, U64), b.broadcast(counter, [count])), sizes)
    words = [*_halves(b, b.broadcast(key, sizes)), *_halves(b, counters)]
    pair = b.emit_many("threefry", words, [words[0].array] * 2)
    bits = _interleave(b, pair, split, wanted) if dtype is U32 else _whole(b, *pair)
    return b.reshape(bits, shape), [key, b.add(counter, b.constant(count, U64)), *unused]


def _add_wide(b: Builder, low: Op, high: Op, amount: Op) -> list[Op]:
    """A 128-bit number plus an array of 64-bit ones."""
    total = b.add(b.broadcast(low, amount.shape), amount)
    carry = b.convert(b.compare("LT", total, amount), U64)
    return [total, b.add(b.broadcast(high, amount.shape), carry)]


def _philox(b: Builder, state: Sequence[Op], shape: Shape, dtype: DType) -> tuple[Op, list[Op]]:
    key, low, high = (*state, state[0])[:3]
    size = math.prod(shape)
    count = -(-size * dtype.bits // 128)
    counters = _add_wide(b, low, high, b.iota([count], 0, U64))
    words = [half for counter in counters for half in _halves(b, counter)]
    keys = _halves(b, b.broadcast(key, [count]))
    for _ in range(_PHILOX_ROUNDS):
        (low0, high0), (low1, high1) = (
            _halves(b, b.multiply(b.convert(word, U64), b.full([count], multiplier, U64)))
            for word, multiplier in zip(words[::2], _PHILOX_MULTIPLIERS)
        )
        mixed = [
            b.binary("xor", b.binary("xor", product, word), round_key)
            for product, word, round_key in zip((high1, high0), words[1::2], keys)
        ]
        words = [mixed[0], low1, mixed[1], low0]
        keys = [b.add(k, b.full_like(k, step)) for k, step in zip(keys, _PHILOX_KEY_STEPS)]
    if dtype is U64:
        words = [_whole(b, *words[:2]), _whole(b, *words[2:])]
    following = [key, *_add_wide(b, low, high, b.constant(count, U64))]
    return b.reshape(_interleave(b, words, 0, size), shape), following[: len(state)]


def _generate(b: Builder, generator: Generator, state: Op, type_: ArrayType) -> list[Op]:
    words = [b.reshape(b.slice_along(state, 0, i, i + 1), ()) for i in range(state.shape[0])]
    bits, words = generator(b, words, type_.shape, U64 if type_.dtype.bits == 64 else U32)
    narrowed = b.convert(bits, integer_type(type_.dtype.bits, signed=False))
    following = b.concatenate([b.reshape(word, [1]) for word in words], 0)
    return [following, b.bitcast_convert(narrowed, type_.dtype)]


def _bit_generator(scope: Scope, op: ir.Operation, state: Op) -> list[Op]:
    generator = _threefry if enum_name(op.attributes["rng_algorithm"]) == "THREE_FRY" else _philox
    return _generate(scope, generator, state, scope.leaf_types(op.results, op)[1])


def _stateful(b: Scope, op: ir.Operation, first: Op, second: Op, shape: Op) -> Op:
    """`rng` has no state to show, so it asks the runtime for a fresh one."""
    type_ = b.result_type(op)
    (seed,) = b.emit_many(
        "custom-call",
        [],
        [ArrayType(U64, (2,))],
        custom_call_target=SEED_TARGET,
        has_side_effect=True,
    )
    seed, bits = _generate(b, _threefry, seed, ArrayType(U64, type_.shape))
    first, second = b.broadcast(first, type_.shape), b.broadcast(second, type_.shape)
    if not type_.dtype.is_float:
        span = b.subtract(b.convert(second, U64), b.convert(first, U64))
        return b.add(first, b.convert(b.binary("remainder", bits, span), type_.dtype))
    wide = F64 if type_.dtype is F64 else F32
    if enum_name(op.attributes["rng_distribution"]) == "UNIFORM":
        fraction = b.convert(_fraction(b, bits, type_.dtype, wide), type_.dtype)
        value = b.add(first, b.multiply(fraction, b.subtract(second, first)))
        return b.select(b.compare("LT", value, second), value, first)  # It may have rounded up.
    # Box and Muller's transform.
    _, more = _generate(b, _threefry, seed, bits.array)
    u, v = _fraction(b, bits, wide, wide), _fraction(b, more, wide, wide)
    logarithm = b.unary("log-plus-one", b.unary("negate", u))
    radius = b.unary("sqrt", b.multiply(logarithm, b.full_like(u, -2)))
    normal = b.multiply(radius, b.unary("cosine", b.multiply(v, b.full_like(v, math.tau))))
    return b.add(first, b.multiply(b.convert(normal, type_.dtype), second))


def _fraction(b: Builder, bits: Op, precision: DType, dtype: DType) -> Op:
    """A number in [0, 1) that `precision` holds exactly."""
    digits = int(ml_dtypes.finfo(precision.numpy).nmant) + 1
    top = b.convert(b.binary("shift-right-logical", bits, b.full_like(bits, 64 - digits)), dtype)
    return b.multiply(top, b.full_like(top, 2.0**-digits))


IMPORTERS: dict[str, Importer] = {
    "stablehlo.rng": _stateful,
    "stablehlo.rng_bit_generator": _bit_generator,
}
