"""Builds a stage for each value of a fusion that needs one. The rest are computed where read."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from hotplate.ir.graph import Computation, Op
from hotplate.ir.types import leaves
from hotplate.kernel.expressions import Axis, Expr, mask_of
from hotplate.kernel.folding import Combination
from hotplate.kernel.form import Buffer, Reduction, Sink, Stage, Statement, Store
from hotplate.kernel.indices import Index, shifted
from hotplate.kernel.locality import (
    UNROLLED_EXTENT,
    edge_limit,
    is_view,
    own_limit,
    reduce_mode,
    rereading,
    shape_of,
    stage_limit,
    updated_operands,
)
from hotplate.kernel.policy import Policy
from hotplate.kernel.reading import InMemory
from hotplate.kernel.staging import Local, Staging, Visit, loop_strides
from hotplate.kernel.updating import scatter, select_and_scatter, update_slice

DEEPEST_EXPRESSION = 48
"""Reading an expression recurses, so a longer chain is cut by a stage, which costs nothing."""
MOST_CHUNKS = 64
CHUNK_ELEMENTS = 16384

Outputs = dict[Op, list[InMemory]]


class Materialiser:
    def __init__(self, staging: Staging, policy: Policy) -> None:
        self.staging = staging
        self.reader = staging.reader
        self.policy = policy
        self.chunks: Axis | None = None
        self.opening: list[Statement] = []
        self.closing: list[Statement] = []
        self._written: set[Op] = set()

    def run(self, computation: Computation, outputs: Outputs, kept: Sequence[Op] = ()) -> None:
        """Stores `outputs`, and leaves `kept` in local buffers."""
        self.reader.enter(computation)
        reads = self._aligned_reads(computation, [*outputs, *kept])
        depth: dict[Op, int] = {}
        for op in computation.ops:
            depth[op] = 1 + max([depth[x] for x in op.operands], default=0)
            count, targets = reads.get(op), outputs.get(op, ())
            if count is None:
                continue
            if self._has_own_stage(op, outputs):
                self._written.add(op)
                continue
            wanted = bool(targets) or op in kept
            worthwhile = (count > 1 and not _is_free(op)) or depth[op] > DEEPEST_EXPRESSION
            if wanted or (worthwhile and op not in self.reader.sources and self._fits(op)):
                self.store(op, targets)
                depth[op] = 0

    def forget(self, computation: Computation) -> None:
        """Lets a computation be built again, for other arguments."""
        self._written.difference_update(computation.ops)
        self.reader.forget(computation)

    def _fits(self, op: Op) -> bool:
        return math.prod(shape_of(op)) <= self.reader.rows * self.policy.row_elements

    def _aligned_reads(self, computation: Computation, roots: Sequence[Op]) -> dict[Op, int]:
        """For each value that is read within the current row: once, or more than once."""
        rows, reads = self.reader.rows, dict.fromkeys(roots, 1)
        for op in reversed(computation.ops):
            if op in reads:
                each = reads[op] if _is_free(op) else 1
                for position, operand in enumerate(op.operands):
                    if op.opcode == "get-tuple-element":
                        reads[operand] = max(reads.get(operand, 0), each)
                    elif rows == 1 or stage_limit(op, position, self.policy) % rows == 0:
                        touched = math.prod(shape_of(op)) * rereading(op, position)
                        again = touched > operand.array.size
                        reads[operand] = min(reads.get(operand, 0) + each + again, 2)
        return reads

    def _has_own_stage(self, op: Op, outputs: Outputs) -> bool:
        """Builds the stages of an operation that is not computed point by point.

        Returns whether that also wrote its outputs.
        """
        opcode, rows = op.opcode, self.reader.rows
        if opcode == "get-tuple-element":
            return op.operands[0] in self._written
        if opcode == "reduce":
            mode = reduce_mode(op, self.policy)
            if mode == "total" and rows > 1:
                self._total(op, _outputs_by_result(op, outputs))
                return True
            looped = rereading(op, 0) > UNROLLED_EXTENT
            if mode != "fold" and looped and edge_limit(op, 0) % rows == 0:
                self._reduce(op)
        elif opcode == "cumulative":
            self._scan(op, _outputs_by_result(op, outputs))
            return True
        elif opcode == "concatenate":
            if own_limit(op, self.policy) % rows == 0 and (op in outputs or not is_view(op)):
                self._concatenate(op, outputs.get(op, ()))
                return True
        elif opcode == "select-and-scatter":
            select_and_scatter(self.staging, op, outputs[op][0])
            return True
        elif updated_operands(op):
            targets = [each[0] for each in _outputs_by_result(op, outputs) if each]
            if opcode == "scatter":
                alone = len(outputs) == len(targets) and not self.staging.statements
                large = op.operands[-1].array.size >= self.policy.shared_scatter
                scatter(self.staging, op, targets, shared=alone and large)
            elif targets:
                update_slice(self.staging, op, targets[0])
            return True
        return False

    def store(self, op: Op, targets: Sequence[InMemory]) -> None:
        row = self.staging.row_shape(shape_of(op))
        local = Local(self.staging, row, [leaf.dtype for leaf in leaves(op.type)])

        def sinks_of(visit: Visit) -> list[Sink]:
            sinks: list[Sink] = []
            for point in visit.points:
                values = self.reader.read_all(op, point)
                sinks += local.stores(point.coordinates, values)
                sinks += self._stores(targets, point.coordinates, values[0])
            return sinks

        self.staging.visit(row, sinks_of)
        self.reader.sources[op] = local

    def _stores(
        self, targets: Sequence[InMemory], coordinates: Sequence[Index], value: Expr
    ) -> list[Sink]:
        expression = self.reader.indexing.expression
        return [Store(t.buffer, expression(t.offset(coordinates)), value) for t in targets]

    def _concatenate(self, op: Op, targets: Sequence[InMemory]) -> None:
        local = Local(self.staging, self.staging.row_shape(op.shape), [op.dtype])
        d, start = op.attrs["dimension"], 0
        for piece in op.operands:

            def sinks_of(visit: Visit, piece: Op = piece, start: int = start) -> list[Sink]:
                sinks: list[Sink] = []
                for point in visit.points:
                    value, place = self.reader.read(piece, point), list(point.coordinates)
                    place[d] = shifted(place[d], start)
                    sinks += local.stores(place, [value]) + self._stores(targets, place, value)
                return sinks

            self.staging.visit(self.staging.row_shape(piece.shape), sinks_of)
            start += piece.shape[d]
        self.reader.sources[op] = local

    def _scan(self, op: Op, targets: list[list[InMemory]]) -> None:
        reader, d, shape = self.reader, op.attrs["dimension"], shape_of(op)
        row = self.staging.row_shape(shape, looped=[d])
        local = Local(self.staging, row, [leaf.dtype for leaf in leaves(op.type)])

        def sinks_of(visit: Visit) -> list[Sink]:
            combination = Combination(reader, op)
            sinks: list[Sink] = []
            for point in visit.points:
                place = list(point.coordinates)
                if op.attrs["reverse"]:
                    place[d] = reader.indexing.combine([place[d]], [-1], shape[d] - 1)
                at = reader.point(place)
                inputs = op.operands[: combination.inputs]
                args = (
                    *combination.initials,
                    *combination.widen([reader.read(x, at) for x in inputs]),
                )
                if d in visit.axes:
                    varies = self.staging.varies | mask_of([*visit.axes.values(), *args])
                    attr = (visit.axes[d], combination.combiner)
                    node = Expr("scan", args[0].dtype, args, attr, varies)
                    totals = reader.arithmetic.results(
                        node, [x.dtype for x in combination.initials]
                    )
                else:
                    totals = reader.arithmetic.substitute(combination.combiner, args)
                values = combination.finish(totals)
                sinks += local.stores(place, values)
                for own, value in zip(targets, values):
                    sinks += self._stores(own, place, value)
            return sinks

        self.staging.visit(row, sinks_of, scanned=d if shape[d] > 1 else None)
        reader.sources[op] = local

    def _accumulate(
        self,
        op: Op,
        combination: Combination,
        buffers: tuple[Buffer, ...],
        offset_of: Callable[[Sequence[Index]], Index],
    ) -> None:
        reader, reduced = self.reader, op.attrs["dimensions"]

        def sinks_of(visit: Visit) -> list[Sink]:
            partial: dict[Index, Sequence[Expr]] = {}
            for point in visit.points:
                inputs = op.operands[: combination.inputs]
                values = combination.widen([reader.read(x, point) for x in inputs])
                offset = offset_of([c for d, c in enumerate(point.coordinates) if d not in reduced])
                if offset in partial:
                    args = [*partial[offset], *values]
                    values = reader.arithmetic.substitute(combination.combiner, args)
                partial[offset] = values
            fixed = (combination.combiner, tuple(combination.initials))
            return [
                Reduction(buffers, reader.indexing.expression(offset), *fixed, tuple(values))
                for offset, values in partial.items()
            ]

        self.staging.visit(self.staging.row_shape(op.operands[0].shape), sinks_of)

    def _combination(self, op: Op) -> Combination:
        if any(
            x.opcode not in ("constant", "parameter") for x in op.operands[len(op.operands) // 2 :]
        ):
            self.staging.close()  # The initial values are needed before the loops begin.
        return Combination(self.reader, op, any_order=True)

    def _reduce(self, op: Op) -> None:
        combination = self._combination(op)
        dtypes = [initial.dtype for initial in combination.initials]
        row = self.staging.row_shape(shape_of(op))
        local = Local(self.staging, row, dtypes, combination.finish)
        self._accumulate(op, combination, local.buffers, local.offset)
        self.reader.sources[op] = local

    def _total(self, op: Op, targets: list[list[InMemory]]) -> None:
        reader, shape = self.reader, shape_of(op)
        indexing, arithmetic, size = reader.indexing, reader.arithmetic, math.prod(shape)
        if self.chunks is None:
            self.chunks = arithmetic.axis(
                _chunk_count(reader.rows, op.operands[0].array.size, size)
            )
        combination, count = self._combination(op), self.chunks.extent
        assert isinstance(count, int)
        # Each chunk has cache lines of its own.
        step, strides = (
            -(-size // 64) * 64,
            loop_strides(shape, [n <= UNROLLED_EXTENT for n in shape]),
        )
        buffers = tuple(Buffer(x.dtype, "shared", 0, count * step) for x in combination.initials)

        def offset_in(chunk: Axis, coordinates: Sequence[Index]) -> Index:
            return indexing.combine(
                [indexing.term(chunk, 0, MOST_CHUNKS), *coordinates], (step, *strides)
            )

        chunk = self.chunks
        self._accumulate(op, combination, buffers, lambda kept: offset_in(chunk, kept))
        for statements in (self.opening, self.closing):
            axes = [arithmetic.axis(extent) for extent in shape]
            place = [indexing.along(axis) for axis in axes]
            if statements is self.opening:
                offset = indexing.expression(offset_in(chunk, place))
                sinks: list[Sink] = [
                    Store(b, offset, x) for b, x in zip(buffers, combination.initials)
                ]
            else:
                each = arithmetic.axis(count)
                parts = [reader.load(b, offset_in(each, place), arithmetic.true) for b in buffers]
                totals = arithmetic.fold([each], combination.combiner, combination.initials, parts)
                results = zip(targets, combination.finish(totals))
                sinks = [sink for own, x in results for sink in self._stores(own, place, x)]
            statements.append(Stage([axis for axis in axes if axis.extent != 1], sinks))


def _is_free(op: Op) -> bool:
    return is_view(op) or op.opcode in ("constant", "get-tuple-element", "parameter")


def _outputs_by_result(op: Op, outputs: Outputs) -> list[list[InMemory]]:
    if op in outputs:
        return [outputs[op]]
    found: list[list[InMemory]] = [[] for _ in leaves(op.type)]
    for result, targets in outputs.items():
        if result.opcode == "get-tuple-element" and result.operands[0] is op:
            found[result.attrs["index"]] += targets
    return found


def _chunk_count(rows: int, elements: int, results: int) -> int:
    """Enough for every thread, while combining the partial results stays cheap."""
    most = min(rows, MOST_CHUNKS, elements // CHUNK_ELEMENTS, max(elements // results // 32, 2))
    return 1 << max(most, 1).bit_length() - 1
