"""Puts loops round values: the rows of a kernel, its stages and its local buffers."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple

from hotplate.ir.types import DType, Shape
from hotplate.kernel.expressions import Axis, Expr, mask_of
from hotplate.kernel.form import Buffer, Sink, Stage, Statement, Store, buffers_of
from hotplate.kernel.indices import ZERO, Index, fixed
from hotplate.kernel.locality import UNROLLED_EXTENT
from hotplate.kernel.reading import Point, Reader

MOST_UNROLLED = 16
FEWEST_LANES = 8


class Unfinished(Exception):
    """A value was asked of the stage that is still computing it."""


class Visit(NamedTuple):
    """What a stage sees of an array: a point for each step of the unrolled dimensions."""

    points: list[Point]
    axes: dict[int, Axis]
    """The loop of each dimension that has one."""


class RowShape(NamedTuple):
    """One row of an array. `extents[0]` is what the rows leave of the first `split` dimensions."""

    shape: Shape
    split: int
    extents: Shape
    unrolled: tuple[bool, ...]


def loop_strides(extents: Shape, unrolled: Sequence[bool]) -> list[int]:
    """Strides that put unrolled dimensions outermost, so that the loops are contiguous."""
    strides, step = [0] * len(extents), 1
    for d in sorted(range(len(extents)), key=lambda d: (unrolled[d], -d)):
        strides[d] = step
        step *= extents[d]
    return strides


class Staging:
    def __init__(self, reader: Reader, shapes: Iterable[Shape]) -> None:
        self.reader = reader
        self.statements: list[Statement] = []
        self.most_unrolled, self.fewest_lanes = MOST_UNROLLED, FEWEST_LANES
        extents = _row_extents(reader.rows, shapes)
        self.rows = [reader.arithmetic.axis(extent) for extent in extents]
        self.row = reader.indexing.flatten([reader.indexing.along(a) for a in self.rows], extents)
        self.varies = mask_of(self.rows)
        """The loops at each step of which a local buffer holds something new."""
        self._open: Stage | None = None
        self._scanned: Axis | None = None
        self._unfinished: set[Buffer] = set()
        self._forwarded: dict[tuple[Buffer, Index], Expr] = {}

    def row_shape(self, shape: Shape, looped: Collection[int] = ()) -> RowShape:
        rows, split = self.reader.rows, 0
        while math.prod(shape[:split]) % rows:
            split += 1
        extents = (math.prod(shape[:split]) // rows, *shape[split:])
        unrolled, copies = [False] * len(extents), 1
        for d in reversed(range(len(extents))):
            copies *= extents[d]
            if (
                extents[d] > UNROLLED_EXTENT
                or copies > self.most_unrolled
                or math.prod(shape) < copies * self.fewest_lanes
                or d + split - 1 in looped
            ):
                break
            unrolled[d] = True
        return RowShape(shape, split, extents, tuple(unrolled))

    def visit(
        self,
        row: RowShape,
        sinks_of: Callable[[Visit], list[Sink]],
        *,
        scanned: int | None = None,
    ) -> None:
        """Adds the sinks for one row of an array to the last stage if they fit, or to a new one."""
        looped = [d for d, extent in enumerate(row.extents) if extent > 1 and not row.unrolled[d]]
        extents = [row.extents[d] for d in looped]
        last = self._open
        along = None if scanned is None else looped.index(scanned + 1 - row.split)
        if last is not None and (not looped or [axis.extent for axis in last.axes] == extents):
            axes = last.axes if looped else []
            if along is None or self._scanned in (None, axes[along]):
                try:
                    sinks = sinks_of(self.points(row, dict(zip(looped, axes))))
                except Unfinished:
                    pass
                else:
                    if last.axes and not looped:
                        self.statements.insert(-1, Stage([], sinks))
                        self._forward(sinks)
                    else:
                        self._add(last, sinks, along)
                    return
        self.close()
        stage = Stage([self.reader.arithmetic.axis(extent) for extent in extents])
        sinks = sinks_of(self.points(row, dict(zip(looped, stage.axes))))
        self.statements.append(stage)
        self._add(stage, sinks, along)

    def close(self) -> None:
        self._open = self._scanned = None
        self._unfinished.clear()

    def take(self) -> list[Statement]:
        """The statements so far, after which there are none."""
        self.close()
        statements, self.statements = self.statements, []
        return statements

    def stop_forwarding(self) -> None:
        """Makes later reads of local buffers real loads."""
        self._forwarded.clear()
        self.reader.forget_values()

    def _add(self, stage: Stage, sinks: list[Sink], scanned: int | None) -> None:
        self._open = stage
        stage.sinks += sinks
        if scanned is not None:
            self._scanned = stage.axes[scanned]
        for sink in sinks:
            self._unfinished.update(buffers_of(sink))
        self._forward(sinks)

    def _forward(self, sinks: list[Sink]) -> None:
        for sink in sinks:
            if isinstance(sink, Store) and sink.buffer.role == "local":
                coefficients, offset = sink.offset.attr
                index = (tuple(zip(sink.offset.args, coefficients)), offset)
                self._forwarded[sink.buffer, index] = sink.value

    def points(self, row: RowShape, axes: dict[int, Axis]) -> Visit:
        indexing = self.reader.indexing
        choices = [
            [indexing.along(axes[d])] if d in axes else [fixed(i) for i in range(extent)]
            for d, extent in enumerate(row.extents)
        ]
        points = []
        for first, *rest in itertools.product(*choices):
            position = indexing.combine([self.row, first], (row.extents[0], 1))
            leading = indexing.unflatten(position, row.shape[: row.split])
            points.append(self.reader.point([*leading, *rest]))
        return Visit(points, {d + row.split - 1: axis for d, axis in axes.items()})

    def load(self, buffer: Buffer, offset: Index, guard: Expr) -> Expr:
        value = self._forwarded.get((buffer, offset))
        if value is not None:
            return value
        if buffer in self._unfinished:
            raise Unfinished
        return self.reader.load(buffer, offset, guard, self.varies)


class Local:
    """The current row of an operation's results, kept for later stages."""

    def __init__(
        self,
        staging: Staging,
        row: RowShape,
        dtypes: Sequence[DType],
        finish: Callable[[Sequence[Expr]], Sequence[Expr]] = tuple,
    ) -> None:
        self._staging = staging
        self._row = row
        self._strides = loop_strides(row.extents, row.unrolled)
        self._finish = finish
        self.buffers = tuple(Buffer(dtype, "local", 0, math.prod(row.extents)) for dtype in dtypes)

    def offset(self, coordinates: Sequence[Index]) -> Index:
        row, indexing = self._row, self._staging.reader.indexing
        first = ZERO
        if row.extents[0] > 1:
            position = indexing.flatten(coordinates[: row.split], row.shape[: row.split])
            first = indexing.combine([position, self._staging.row], (1, -row.extents[0]))
        return indexing.combine([first, *coordinates[row.split :]], self._strides)

    def stores(self, coordinates: Sequence[Index], values: Sequence[Expr]) -> list[Sink]:
        offset = self._staging.reader.indexing.expression(self.offset(coordinates))
        return [Store(buffer, offset, value) for buffer, value in zip(self.buffers, values)]

    def at(self, point: Point) -> Sequence[Expr] | None:
        if not point.aligned:
            return None
        offset = self.offset(point.coordinates)
        return self._finish([self._staging.load(b, offset, point.guard) for b in self.buffers])


def _row_extents(rows: int, shapes: Iterable[Shape]) -> list[int]:
    """Cuts the rows at as many of the shapes' boundaries as fit, so that few indices divide."""
    cuts = [1, rows]
    for shape in shapes:
        for cut in itertools.accumulate(shape, lambda a, b: a * b):
            if rows % cut == 0 and all(cut % c == 0 or c % cut == 0 for c in cuts):
                cuts.append(cut)
    return [b // a for a, b in itertools.pairwise(sorted(set(cuts)))]
