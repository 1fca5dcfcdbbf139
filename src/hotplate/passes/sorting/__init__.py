"""Reduces every sort and top-k to the kernels of `kernel/sorting.py`.

Those sort one array of plain numbers, which is what vector units are good at. A sort of several
operands becomes a sort of words that hold a key above an index, then a gather of each operand. Keys
wider than 32 bits are sorted a digit at a time, least significant first. All the packing is
ordinary elementwise work, so it fuses with its neighbours.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from hotplate.ir.attributes import IndexingDimensions
from hotplate.ir.builder import Builder, trace
from hotplate.ir.graph import Computation, Module, Op
from hotplate.ir.rewriting import inline, live_ops, rewrite_module
from hotplate.ir.types import F32, F64, S32, S64, U32, U64, ArrayType, DType, integer_type
from hotplate.kernel.sorting import LARGEST_K
from hotplate.passes.context import PassContext
from hotplate.passes.sorting.comparators import compute, is_numpy_order, keys_of

_ALONG_ROWS = IndexingDimensions((), (1,), (1,), 2, (0,), (0,))


def wrap_sorts(module: Module, context: PassContext) -> Module:
    return rewrite_module(module, {"sort": functools.partial(_sort, set()), "topk": _top_k})


def _sort(permutations: set[tuple[Op, int]], b: Builder, op: Op) -> list[Op]:
    """`permutations` has each array that earlier sorts made a permutation, and along what."""
    dimension, comparator, shape = op.attrs["dimension"], op.attrs["to_apply"], op.operands[0].shape
    order = [d for d in range(len(shape)) if d != dimension] + [dimension]
    rows = [_as_rows(b, b.transpose(x, order)) for x in op.operands]
    keys = keys_of(comparator) if shape[dimension] < 1 << 31 else None

    def restored(x: Op) -> Op:
        back = [order.index(d) for d in range(len(shape))]
        return b.transpose(b.reshape(x, [shape[d] for d in order]), back)

    if keys and len(keys) == len(rows) == 1:
        if rows[0].dtype in (F32, F64) and is_numpy_order(keys[0]):
            return [restored(_sort_rows(b, rows[0], comparator))]
        if not rows[0].dtype.is_float and keys[0].value.opcode == "parameter":
            return [restored(_sort_integers(b, rows[0], keys[0].descending))]

    if not keys:
        permutation = _argsort(b, rows, comparator)
    elif (
        keys[0].value is comparator.parameters[0]
        and not keys[0].descending
        and (op.operands[0], dimension) in permutations
    ):
        permutation = _inverse(b, b.convert(rows[0], S32))  # Ranks: an argsort of an argsort.
    else:
        words = [
            _ordered_word(b, compute(b, comparator, key, rows), key.descending, key.total)
            for key in keys
        ]
        permutation = _permutation(b, words, shape[dimension])

    results = []
    for x, row in zip(op.operands, rows):
        if x.dtype in (S32, S64) and _counts_along(x, dimension):
            results.append(restored(b.convert(permutation, x.dtype)))
            permutations.add((results[-1], dimension))
        else:
            results.append(restored(_take(b, row, permutation)))
    return results


def _top_k(b: Builder, op: Op) -> list[Op]:
    k, x = op.attrs["k"], _as_rows(b, op.operands[0])
    if k <= LARGEST_K:
        types = [ArrayType(dtype, (x.shape[0], k)) for dtype in (x.dtype, S32)]
        calls = trace(
            "topk",
            [ArrayType(x.dtype, x.shape)],
            lambda b, x: b.emit_many("topk", [x], types, **op.attrs),
        )
        values, indices = b.fusion("topk", calls, [x])
    else:
        indices = _permutation(b, [_ordered_word(b, x, op.attrs["largest"], True)], k)
        values = _take(b, x, indices)
    return [b.reshape(each, (*op.operands[0].shape[:-1], k)) for each in (values, indices)]


def _as_rows(b: Builder, x: Op) -> Op:
    return b.reshape(x, (math.prod(x.shape[:-1]), x.shape[-1]))


def _counts_along(x: Op, dimension: int) -> bool:
    if x.opcode == "broadcast" and x.attrs["dimensions"] == (dimension,):
        x, dimension = x.operands[0], 0
    return x.opcode == "iota" and x.attrs["iota_dimension"] == dimension


def _take(b: Builder, x: Op, indices: Op) -> Op:
    operands = x, b.reshape(indices, (*indices.shape, 1))
    type_ = ArrayType(x.dtype, indices.shape)
    return b.emit("gather", operands, type_, indexing=_ALONG_ROWS, slice_sizes=(1, 1))


def _inverse(b: Builder, permutation: Op) -> Op:
    indices = b.reshape(permutation, (*permutation.shape, 1))
    operands = b.full_like(permutation, 0), indices, b.iota(permutation.shape, 1)
    assign = trace("assign", [ArrayType(S32, ())] * 2, lambda b, old, new: new)
    type_ = ArrayType(S32, permutation.shape)
    return b.emit(
        "scatter", operands, type_, indexing=_ALONG_ROWS, to_apply=assign, unique_indices=True
    )


def _with(b: Builder, opcode: str, x: Op, number: int) -> Op:
    return b.binary(opcode, x, b.full_like(x, number))


def _sort_rows(
    b: Builder, x: Op, comparator: Computation | None = None, kept: int | None = None
) -> Op:
    scalars = [ArrayType(x.dtype, ())] * 2
    less = comparator or trace("less", scalars, lambda b, x, y: b.compare("LT", x, y))

    def body(b: Builder, x: Op) -> Op:
        ordered = b.emit("sort", [x], x.type, dimension=1, is_stable=True, to_apply=less)
        return b.slice_along(ordered, 1, 0, kept or x.shape[1])

    return b.fusion("sort", trace("sort", [ArrayType(x.dtype, x.shape)], body), [x])[0]


def _sort_integers(b: Builder, x: Op, descending: bool) -> Op:
    word = b.convert(x, S64 if x.dtype.bits == 64 else S32)
    flip = (-1 << x.dtype.bits - 1 if x.dtype in (U32, U64) else 0) ^ -descending
    if not flip:
        return b.convert(_sort_rows(b, word), x.dtype)
    return b.convert(_with(b, "xor", _sort_rows(b, _with(b, "xor", word, flip)), flip), x.dtype)


def _ordered_word(b: Builder, x: Op, descending: bool, total: bool) -> Op:
    """An s16, s32 or s64 that ascends as `x` is to be sorted."""
    if x.dtype.is_float:
        x = b.convert(x, F32) if x.dtype.bits < 16 else x
        if not total:
            zero = b.full_like(x, 0)
            x = b.select(b.compare("EQ", x, zero), zero, x)
            x = b.select(b.compare("NE", x, x), b.full_like(x, math.nan), x)
        bits = x.dtype.bits
        word = b.bitcast_convert(x, integer_type(bits, signed=True))
        negative = _with(b, "shift-right-arithmetic", word, bits - 1)
        word = b.binary("xor", word, _with(b, "shift-right-logical", negative, 1))
    else:
        word = b.convert(x, integer_type(max(x.dtype.bits, 16), signed=True))
        if x.dtype.kind == "unsigned" and x.dtype.bits >= 16:
            word = _with(b, "xor", word, -1 << x.dtype.bits - 1)
    return b.unary("not", word) if descending else word


def _permutation(b: Builder, words: Sequence[Op], kept: int) -> Op:
    """The first `kept` indices of each row in the stable order of its keys."""
    digits = []
    for word in words:
        if word.dtype is S64:
            digits.append(b.convert(_with(b, "shift-right-arithmetic", word, 32), S32))
            word = _with(b, "xor", b.convert(word, S32), -1 << 31)
        digits.append(word)
    permutation = _order_of(b, digits[-1], kept if len(digits) == 1 else None)
    for place in range(len(digits) - 2, -1, -1):
        order = _order_of(b, _take(b, digits[place], permutation), None if place else kept)
        permutation = _take(b, permutation, order)
    return permutation


def _order_of(b: Builder, digit: Op, kept: int | None) -> Op:
    packed: DType = S32 if digit.dtype.bits == 16 and digit.shape[1] <= 1 << 16 else S64
    half = packed.bits // 2
    high = _with(b, "shift-left", b.convert(digit, packed), half)
    ordered = _sort_rows(b, b.binary("or", high, b.iota(digit.shape, 1, packed)), kept=kept)
    return b.convert(_with(b, "and", ordered, (1 << half) - 1), S32)


def _argsort(b: Builder, rows: Sequence[Op], comparator: Computation) -> Op:
    """The permutation for any comparator. The kernel is given only the operands that it reads."""
    read = live_ops(comparator, comparator.results)
    used = sorted({p.attrs["number"] // 2 for p in comparator.parameters if p in read}) or [0]
    index = S32 if rows[0].shape[1] < 1 << 31 else S64
    dtypes = [*(rows[i].dtype for i in used), index]

    def compare(b: Builder, *sides: Op) -> list[Op]:
        places = [2 * used.index(i) if i in used else 0 for i in range(len(rows))]
        return inline(b, comparator, [sides[place + side] for place in places for side in (0, 1)])

    def body(b: Builder, *operands: Op) -> Op:
        operands = (*operands, b.iota(rows[0].shape, 1, index))
        less = trace("less", [ArrayType(dtype, ()) for dtype in dtypes for _ in "lr"], compare)
        types = [x.array for x in operands]
        return b.emit_many("sort", operands, types, dimension=1, is_stable=True, to_apply=less)[-1]

    calls = trace("argsort", [ArrayType(dtype, rows[0].shape) for dtype in dtypes[:-1]], body)
    return b.fusion("argsort", calls, [rows[i] for i in used])[0]
