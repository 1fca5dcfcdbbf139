"""The value of an operation at one point, as an expression over what is already in memory."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

from hotplate.ir.errors import UnsupportedError
from hotplate.ir.graph import Computation, Op
from hotplate.ir.types import S32, S64, ArrayType, Shape
from hotplate.kernel.arithmetic import Arithmetic
from hotplate.kernel.expressions import Combiner, Expr
from hotplate.kernel.form import Buffer
from hotplate.kernel.indices import Index, Indexing
from hotplate.kernel.locality import POINTWISE, UNROLLED_EXTENT, edge_limit


class Point:
    """Coordinates in an array, and the values found there so far.

    They are in range wherever `guard` holds. A point is `aligned` if it lies in the current row,
    so that what earlier stages left for that row can be used.
    """

    __slots__ = ("aligned", "coordinates", "guard", "results", "values")

    def __init__(self, coordinates: tuple[Index, ...], guard: Expr, aligned: bool) -> None:
        self.coordinates = coordinates
        self.guard = guard
        self.aligned = aligned
        self.values: dict[Op, Expr] = {}
        self.results: dict[Op, Sequence[Expr]] = {}


class Source(Protocol):
    """Where the results of an operation can be had without computing them."""

    def at(self, point: Point) -> Sequence[Expr] | None: ...


Rule = Callable[["Reader", Op, Point], Sequence[Expr]]


class Reader:
    def __init__(self, rules: dict[str, Rule], rows: int, *, contract: bool) -> None:
        self.arithmetic = Arithmetic()
        self.indexing = Indexing(self.arithmetic)
        self.rows = rows
        self.sources: dict[Op, Source] = {}
        self._rules = rules
        self.contract = contract
        self._points: dict[tuple[object, ...], Point] = {}
        self._uses: Counter[Op] = Counter()

    def enter(self, computation: Computation) -> None:
        self._uses.update(operand for op in computation.ops for operand in op.operands)
        self._uses.update(computation.results)

    def forget(self, computation: Computation) -> None:
        for op in computation.ops:
            self.sources.pop(op, None)
            self._uses.pop(op, None)
        self.forget_values()

    def forget_values(self) -> None:
        self._points.clear()

    def point(
        self, coordinates: Sequence[Index], guard: Expr | None = None, aligned: bool = True
    ) -> Point:
        key = (tuple(coordinates), guard or self.arithmetic.true, aligned)
        found = self._points.get(key)
        if found is None:
            found = self._points[key] = Point(*key)
        return found

    def read(self, op: Op, at: Point) -> Expr:
        value = at.values.get(op)
        if value is None:
            value = at.values[op] = self.read_all(op, at)[0]
        return value

    def read_all(self, op: Op, at: Point) -> Sequence[Expr]:
        results = at.results.get(op)
        if results is None:
            source = self.sources.get(op)
            results = (source and source.at(at)) or self.compute(op, at)
            at.results[op] = results
        return results

    def compute(self, op: Op, at: Point) -> Sequence[Expr]:
        rule = self._rules.get(op.opcode)
        if rule is not None:
            return rule(self, op, at)
        if op.opcode not in POINTWISE:
            raise UnsupportedError(f"{op.opcode} inside a kernel", op)
        if self.contract and op.opcode in ("add", "subtract"):
            fused = self._multiply_add(op, at)
            if fused is not None:
                return (fused,)
        return (self.arithmetic.apply(op, [self.read(x, at) for x in op.operands]),)

    def _multiply_add(self, op: Op, at: Point) -> Expr | None:
        # A product that others read too is rounded for all, so that x * y - x * y stays zero.
        dtype, make = op.dtype, self.arithmetic.make
        if not dtype.is_float or dtype.bits < 32:
            return None
        for position, product in enumerate(op.operands):
            if product.opcode == "multiply" and self._uses[product] == 1:
                x, y = (self.read(factor, at) for factor in product.operands)
                z = self.read(op.operands[1 - position], at)
                if op.opcode == "subtract" and position:
                    x = make("negate", dtype, (x,))
                elif op.opcode == "subtract":
                    z = make("negate", dtype, (z,))
                return make("fma", dtype, (x, y, z))
        return None

    def operand(
        self,
        op: Op,
        position: int,
        coordinates: Sequence[Index],
        at: Point,
        conditions: Sequence[Expr] = (),
    ) -> Expr:
        """An operand, at coordinates that are in range if `conditions` hold as well."""
        aligned = self.rows == 1 or (at.aligned and edge_limit(op, position) % self.rows == 0)
        guard = self.arithmetic.all_of([at.guard, *conditions]) if coordinates else None
        return self.read(op.operands[position], self.point(coordinates, guard, aligned))

    def scalar(self, op: Op) -> Expr:
        return self.read(op, self.point((), None, self.rows == 1))

    def load(self, buffer: Buffer, offset: Index, guard: Expr, varies: int = 0) -> Expr:
        args = [self.indexing.expression(offset)]
        if guard is not self.arithmetic.true:
            low, high = self.indexing.bounds(offset)
            if low < 0 or high >= buffer.size:
                args.append(guard)
        return self.arithmetic.make("load", buffer.dtype, tuple(args), buffer, varies)

    def clamped(self, start: Expr, limit: int) -> tuple[Index, Expr]:
        """An integer brought into [0, limit], and whether it was there already."""
        arithmetic = self.arithmetic
        if start.op == "constant":
            inside = 0 <= start.attr <= limit
            return ((), min(max(start.attr, 0), limit)), (
                arithmetic.true if inside else arithmetic.false
            )
        if start.dtype.bits < 32:
            start = arithmetic.convert(start, S32)
        limit = min(limit, int(np.iinfo(start.dtype.numpy).max))
        value = arithmetic.binary("minimum", start, arithmetic.constant(start.dtype, limit))
        if start.dtype.kind == "signed":
            value = arithmetic.binary("maximum", value, arithmetic.constant(start.dtype, 0))
        unchanged = arithmetic.make("compare", arithmetic.true.dtype, (value, start), ("EQ", False))
        return self.indexing.term(arithmetic.convert(value, S64), 0, limit), unchanged

    def starts(self, starts: Sequence[Op], shape: Shape, window: Shape) -> list[Index]:
        """Where a dynamic slice or update begins."""
        return [
            self.clamped(self.scalar(start), size - length)[0] if size > length else ((), 0)
            for start, size, length in zip(starts, shape, window)
        ]

    def fold(
        self,
        extents: Shape,
        combiner: Combiner,
        initials: Sequence[Expr],
        values_at: Callable[[Sequence[Index]], Sequence[Expr]],
        *,
        ordered: bool = False,
    ) -> Sequence[Expr]:
        """Combines values in row-major order, written out if there are few.

        A GPU may take a long fold in another order, unless it is `ordered`.
        """
        if math.prod(extents) <= UNROLLED_EXTENT:
            for step in itertools.product(*map(range, extents)):
                values = values_at([((), i) for i in step])
                initials = self.arithmetic.substitute(combiner, [*initials, *values])
            return initials
        axes = [self.arithmetic.axis(extent, ordered=ordered) for extent in extents]
        values = values_at([self.indexing.along(axis) for axis in axes])
        looped = [axis for axis in axes if axis.extent != 1]
        return self.arithmetic.fold(looped, combiner, initials, values)


class InMemory:
    """An array in one of the kernel's arguments."""

    def __init__(self, reader: Reader, buffer: Buffer, type_: ArrayType, varies: int = 0) -> None:
        self.reader = reader
        self.buffer = buffer
        self.strides = type_.strides
        self.varies = varies

    def offset(self, coordinates: Sequence[Index]) -> Index:
        return self.reader.indexing.combine(coordinates, self.strides)

    def at(self, point: Point) -> Sequence[Expr]:
        offset = self.offset(point.coordinates)
        return (self.reader.load(self.buffer, offset, point.guard, self.varies),)
