"""Lowers the rank of operations on arrays with many short dimensions, such as a quantum state.

Neighbouring dimensions that an operation treats alike become one. Its loops are then long enough
for vectors, and operations that differ only in which dimension they touch share a kernel.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from hotplate.ir.attributes import DotDimensions
from hotplate.ir.builder import Builder
from hotplate.ir.graph import Module, Op
from hotplate.ir.opcodes import ELEMENTWISE
from hotplate.ir.rewriting import CONTROL, Replacement, computations, rewrite_module
from hotplate.ir.types import ArrayType, Shape, leaves
from hotplate.passes.context import PassContext
from hotplate.passes.simplify import simplify

HIGH_RANK = 7


def lower_ranks(module: Module, context: PassContext) -> Module:
    ops = (op for computation in computations(module.entry, CONTROL) for op in computation.ops)
    if not any(isinstance(op.type, ArrayType) and len(op.shape) >= HIGH_RANK for op in ops):
        return module
    return simplify(rewrite_module(module, dict.fromkeys(_RULES, _lower)), context)


def _lower(b: Builder, op: Op) -> Replacement:
    types = [*leaves(op.type), *(x.array for x in op.operands)]
    plain = isinstance(op.type, ArrayType) and all(
        t.size and t == ArrayType(t.dtype, t.shape) for t in types
    )
    if not plain or max(type_.rank for type_ in types) < HIGH_RANK:
        return None
    return b.reshape(_RULES[op.opcode](b, op), op.shape)


class _Runs:
    """The dimensions of a shape, with neighbours of the same kind joined."""

    def __init__(self, shape: Shape, kinds: Iterable[object]) -> None:
        labelled = itertools.groupby(enumerate(kinds), key=lambda pair: pair[1])
        self.runs = [[d for d, _ in run] for _, run in labelled]
        self.shape = self.joined(shape)

    def joined(self, shape: Shape) -> Shape:
        return tuple(math.prod([shape[d] for d in run]) for run in self.runs)

    def places(self, dimensions: Iterable[int]) -> tuple[int, ...]:
        """The runs that some dimensions fall in, in their order and each once."""
        run_of = {d: number for number, run in enumerate(self.runs) for d in run}
        return tuple(dict.fromkeys(run_of[d] for d in dimensions))


def _emit(b: Builder, op: Op, operands: Sequence[Op], shape: Shape, **attrs: Any) -> Op:
    return b.emit(op.opcode, operands, ArrayType(op.dtype, shape), **{**op.attrs, **attrs})


def _elementwise(b: Builder, op: Op) -> Op:
    sources = (x.operands[0].shape for x in op.operands if x.opcode == "reshape")
    shape = next((each for each in sources if len(each) < HIGH_RANK), (op.array.size,))
    return _emit(b, op, [b.reshape(x, shape) for x in op.operands], shape)


def _transpose(b: Builder, op: Op) -> Op:
    (x,), order = op.operands, op.attrs["dimensions"]
    runs = _Runs(x.shape, [order.index(d) - d for d in range(len(order))])
    return b.transpose(b.reshape(x, runs.shape), runs.places(order))


def _broadcast(b: Builder, op: Op) -> Op:
    (x,), kept = op.operands, op.attrs["dimensions"]
    if x.shape != tuple(op.shape[d] for d in kept):
        return b.insert(op)
    runs = _Runs(op.shape, [kept.index(d) - d if d in kept else None for d in range(len(op.shape))])
    places = runs.places(kept)
    return b.broadcast(b.reshape(x, [runs.shape[d] for d in places]), runs.shape, places)


def _reduce(b: Builder, op: Op) -> Op:
    (x, initial), reduced = op.operands, op.attrs["dimensions"]
    runs = _Runs(x.shape, [d in reduced for d in range(len(x.shape))])
    places = runs.places(sorted(reduced))
    shape = tuple(size for d, size in enumerate(runs.shape) if d not in places)
    return _emit(b, op, [b.reshape(x, runs.shape), initial], shape, dimensions=places)


def _apart(x: Op, touched: Iterable[bool]) -> _Runs:
    """Joins only the dimensions that are not touched."""
    return _Runs(x.shape, [d if is_touched else None for d, is_touched in enumerate(touched)])


def _slice(b: Builder, op: Op) -> Op:
    (x,), bounds = op.operands, op.attrs["slice"]
    touched = [old != new for old, new in zip(x.shape, op.shape)]
    runs = _apart(x, touched)
    joined = [bounds[r[0]] if touched[r[0]] else (0, n, 1) for r, n in zip(runs.runs, runs.shape)]
    return b.slice(b.reshape(x, runs.shape), joined)


def _pad(b: Builder, op: Op) -> Op:
    (x, value), padding = op.operands, op.attrs["padding"]
    runs = _apart(x, map(any, padding))
    return b.pad(b.reshape(x, runs.shape), value, [padding[run[0]] for run in runs.runs])


def _reverse(b: Builder, op: Op) -> Op:
    (x,), flipped = op.operands, op.attrs["dimensions"]
    runs = _Runs(x.shape, [d in flipped for d in range(len(x.shape))])
    return b.reverse(b.reshape(x, runs.shape), runs.places(flipped))


def _concatenate(b: Builder, op: Op) -> Op:
    along = op.attrs["dimension"]
    runs = _apart(op, [d == along for d in range(len(op.shape))])
    parts = [b.reshape(x, runs.joined(x.shape)) for x in op.operands]
    return b.concatenate(parts, *runs.places([along]))


def _dot(b: Builder, op: Op) -> Op:
    numbers = op.attrs["dimensions"]
    kinds: list[list[object]] = [[None] * len(x.shape) for x in op.operands]
    for group in numbers[:2], numbers[2:]:
        # A run goes on while both operands go on to their next dimension.
        for position, (left, right) in enumerate(zip(*group)):
            kinds[0][left] = kinds[1][right] = (group, left - position, right - position)
    sides = [_Runs(x.shape, kind) for x, kind in zip(op.operands, kinds)]
    joined = DotDimensions(*[sides[i % 2].places(listed) for i, listed in enumerate(numbers)])
    shape = [sides[0].shape[d] for d in joined.lhs_batch]
    for i, side in enumerate(sides):
        shape += [n for d, n in enumerate(side.shape) if d not in joined[i] + joined[2 + i]]
    operands = [b.reshape(x, side.shape) for x, side in zip(op.operands, sides)]
    return _emit(b, op, operands, tuple(shape), dimensions=joined)


_RULES: dict[str, Callable[[Builder, Op], Op]] = {
    **dict.fromkeys(ELEMENTWISE, _elementwise),
    "broadcast": _broadcast,
    "concatenate": _concatenate,
    "dot": _dot,
    "pad": _pad,
    "reduce": _reduce,
    "reverse": _reverse,
    "slice": _slice,
    "transpose": _transpose,
}
