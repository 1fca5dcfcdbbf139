"""Multiplies a table's rows once each, and not once for each time that they are looked up.

Embeddings and message passing gather many more rows than their table has, and so:

    table[i] @ w                   becomes  (table @ w)[i]
    table[i].T @ g                 becomes  table.T @ totals
    zeros.at[i].add(g @ w)         becomes  totals @ w

where `totals` adds up the rows of g that have the same index. Gathered rows may also be
concatenated with others. Rows that no index names are masked, so an infinity or a NaN reaches just
the results that it did before. The rounding changes, so strict mode leaves all this out.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator

from hotplate.ir.attributes import DotDimensions, IndexingDimensions
from hotplate.ir.builder import Builder, binary_computation
from hotplate.ir.graph import Computation, Module, Op
from hotplate.ir.rewriting import map_computations, rebuild
from hotplate.ir.types import F32, F64, S32, S64, ArrayType
from hotplate.kernel.arithmetic import plain_combiner
from hotplate.passes.context import PassContext

LEAST_REPEATS = 3
LEAST_WIDTH = 16
LEAST_MULTIPLY_ADDS = 1 << 22


def multiply_tables(module: Module, context: PassContext) -> Module:
    return module if context.settings.strict else map_computations(module, _transform)


def _transform(computation: Computation) -> Computation:
    if not any(_is_lookup(op) for op in computation.ops if op.opcode == "gather"):
        return computation
    return rebuild(computation, _Rewriter(computation))


def _by_rows(table: Op, indices: Op, rows: Op, how: IndexingDimensions) -> bool:
    """Whether `rows` are whole rows of a matrix, and many more than it has."""
    last = len(rows.shape) - 1
    return (
        len(table.shape) == 2
        and table.dtype in (F32, F64)
        and indices.dtype in (S32, S64)
        and how == IndexingDimensions((last,), (0,), (0,), last)
        and rows.shape[last] == table.shape[1] >= LEAST_WIDTH
        and rows.array.size >= LEAST_REPEATS * table.array.size
    )


def _is_lookup(op: Op) -> bool:
    return op.opcode == "gather" and _by_rows(
        op.operands[0], op.operands[1], op, op.attrs["indexing"]
    )


def _parts(op: Op) -> tuple[Op, ...]:
    """The pieces that an operand's rows consist of, if any of them is a lookup."""
    joined = op.opcode == "concatenate" and op.attrs["dimension"] == len(op.shape) - 1
    parts = op.operands if joined else (op,)
    return parts if len(parts) <= 4 and any(map(_is_lookup, parts)) else ()


def _is_large(dot: Op) -> bool:
    lhs, rhs = dot.operands
    numbers = dot.attrs["dimensions"]
    depth = math.prod([lhs.shape[d] for d in numbers.lhs_contracting])
    alike = lhs.dtype is rhs.dtype is dot.dtype
    return alike and not numbers.lhs_batch and depth * dot.array.size >= LEAST_MULTIPLY_ADDS


def _transforms_rows(op: Op) -> bool:
    """Whether an operation is `rows @ matrix`."""
    if op.opcode != "dot" or not _is_large(op):
        return False
    rows, matrix = op.operands
    return len(matrix.shape) == 2 and op.attrs["dimensions"][0] == (len(rows.shape) - 1,)


def _scattered_product(scatter: Op) -> tuple[Op, int] | None:
    """The product whose rows a scatter adds to a table, and its first column that is used."""
    if scatter.opcode != "scatter" or len(scatter.operands) != 3:
        return None
    table, indices, rows = scatter.operands
    adds = plain_combiner(scatter.attrs["to_apply"]) == "add"
    if not adds or not _by_rows(table, indices, rows, scatter.attrs["indexing"]):
        return None
    first = 0
    if rows.opcode == "slice" and rows.shape[:-1] == rows.operands[0].shape[:-1]:
        first, _, step = rows.attrs["slice"][-1]
        rows = rows.operands[0] if step == 1 else rows
    narrow = _transforms_rows(rows) and rows.operands[0].shape[-1] <= 2 * table.shape[1]
    return (rows, first) if narrow else None


def _replaceable_scatters(computation: Computation) -> Iterator[bool]:
    """For each scatter in turn, whether nothing but such scatters needs its product."""
    users, results = computation.users(), set(computation.results)

    def is_only_scattered(op: Op) -> bool:
        return op not in results and all(
            is_only_scattered(user)
            if user.opcode == "slice" and op.opcode == "dot"
            else _scattered_product(user) is not None and user.operands[2] is op
            for user in users[op]
        )

    for op in computation.ops:
        if op.opcode == "scatter":
            found = _scattered_product(op)
            yield found is not None and is_only_scattered(found[0])


class _Rewriter:
    """Totals have a spare row at each end, for indices out of range.

    A scatter drops those, whereas a gather clamps them, and so one array of totals serves both.
    """

    def __init__(self, computation: Computation) -> None:
        self.scatters = _replaceable_scatters(computation)
        self.places = functools.cache(self._places)
        self.totals = functools.cache(self._totals)

    def __call__(self, b: Builder, op: Op) -> Op | None:
        if op.opcode == "scatter":
            found = next(self.scatters) and _scattered_product(op)
            return self.scatter(b, op, *found) if found else None
        if op.opcode != "dot" or not _is_large(op):
            return None
        if _transforms_rows(op) and _parts(op.operands[0]):
            return self.transform(b, op)
        for side, operand in enumerate(op.operands):
            leading = tuple(range(len(operand.shape) - 1))
            other = op.operands[1 - side]
            over_rows = op.attrs["dimensions"][:2] == (leading, leading) and len(op.shape) == 2
            if over_rows and _parts(operand) and other.shape[-1] <= 2 * operand.shape[-1]:
                return self.correlate(b, op, side)
        return None

    def transform(self, b: Builder, dot: Op) -> Op:
        rows, matrix = dot.operands
        (along,), start, terms = dot.attrs["dimensions"].rhs_contracting, 0, []
        for part in _parts(rows):
            weights = b.slice_along(matrix, along, start, start + part.shape[-1])
            start += part.shape[-1]
            if _is_lookup(part):
                table, indices = part.operands
                product = _dot(b, dot, table, weights, (1,), (along,))
                attrs = {**part.attrs, "slice_sizes": (1, dot.shape[-1])}
                terms.append(b.emit("gather", (product, indices), dot.type, **attrs))
            else:
                terms.append(_dot(b, dot, part, weights, *dot.attrs["dimensions"][:2]))
        return functools.reduce(b.add, terms)

    def correlate(self, b: Builder, dot: Op, side: int) -> Op:
        blocks = []
        for part in _parts(dot.operands[side]):
            other, summed = dot.operands[1 - side], dot.attrs["dimensions"].lhs_contracting
            if _is_lookup(part):
                table, indices = part.operands
                count = table.shape[0]
                ends = b.slice_along(table, 0, 0, 1), b.slice_along(table, 0, count - 1, count)
                part = _masked(
                    b,
                    b.concatenate([ends[0], table, ends[1]], 0),
                    self.places(b, indices, count)[1],
                )
                other, summed = self.totals(b, other, indices, count), (0,)
            pair = (other, part) if side else (part, other)
            blocks.append(_dot(b, dot, *pair, summed, summed))
        return b.concatenate(blocks, side)

    def scatter(self, b: Builder, scatter: Op, dot: Op, first: int) -> Op:
        (table, indices, _), (rows, matrix) = scatter.operands, dot.operands
        count, width = table.shape
        (along,) = dot.attrs["dimensions"].rhs_contracting
        weights = b.slice_along(matrix, 1 - along, first, first + width)
        totals = b.slice_along(self.totals(b, rows, indices, count), 0, 1, count + 1)
        named = b.slice_along(self.places(b, indices, count)[1], 0, 1, count + 1)
        return b.add(table, _masked(b, _dot(b, dot, totals, weights, (1,), (along,)), named))

    def _places(self, b: Builder, indices: Op, count: int) -> tuple[Op, Op]:
        """Each index's row among the totals, and for each such row, whether any index names it."""
        clamped = b.clamp(b.constant(-1, indices.dtype), indices, b.constant(count, indices.dtype))
        places = b.reshape(b.add(clamped, b.full_like(indices, 1)), (indices.array.size, 1))
        uses = _added_at(b, places, b.full((indices.array.size,), 1, F32), count + 2)
        return places, b.compare("GT", uses, b.full_like(uses, 0))

    def _totals(self, b: Builder, rows: Op, indices: Op, count: int) -> Op:
        rows = b.reshape(rows, (indices.array.size, rows.shape[-1]))
        return _added_at(b, self.places(b, indices, count)[0], rows, count + 2)


def _added_at(b: Builder, places: Op, values: Op, count: int) -> Op:
    type_ = ArrayType(values.dtype, (count, *values.shape[1:]))
    how = IndexingDimensions(tuple(range(1, type_.rank)), (0,), (0,), 1)
    operands = (b.full(type_.shape, 0, type_.dtype), places, values)
    return b.emit(
        "scatter", operands, type_, indexing=how, to_apply=binary_computation("add", type_.dtype)
    )


def _masked(b: Builder, table: Op, named: Op) -> Op:
    """Other rows are -0, the one number whose addition changes nothing."""
    return b.select(b.broadcast(named, table.shape, [0]), table, b.full_like(table, -0.0))


def _dot(b: Builder, like: Op, x: Op, y: Op, *summed: tuple[int, ...]) -> Op:
    """A product with another's precision."""
    attrs = {name: value for name, value in like.attrs.items() if name != "dimensions"}
    return b.dot(x, y, DotDimensions(*summed), **attrs)
