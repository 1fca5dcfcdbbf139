"""The part of a loop nest that one launch runs, and what may run at once within it.

A nest with enough rows is one launch. With few rows and long stages, each stage is a launch of its
own. A stage that is alone in its launch spreads its independent axes over the grid, as more rows.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from hotplate.ir.types import BF16, F16
from hotplate.kernel.expressions import Axis, Combiner, Expr, walk
from hotplate.kernel.form import (
    Buffer,
    Nest,
    Reduction,
    Stage,
    Statement,
    Update,
    buffers_of,
    flatten,
)

_ATOMIC = frozenset({"add", "and", "maximum", "minimum", "or", "xor"})


class Selection(NamedTuple):
    """A part, as data."""

    stage: int | None
    """The only stage that runs, or None for them all."""
    spread: tuple[bool, ...]
    """For each axis of a stage that is alone, whether it counts as a row."""


class Part(NamedTuple):
    rows: list[Axis]
    body: list[Statement]

    @classmethod
    def of(cls, nest: Nest, selection: Selection) -> Part:
        if selection.stage is None:
            return cls(nest.rows, nest.body)
        stage = nest.body[selection.stage]
        assert isinstance(stage, Stage)
        spread = [axis for axis, chosen in zip(stage.axes, selection.spread) if chosen]
        inner = Stage([axis for axis in stage.axes if axis not in spread], stage.sinks)
        return cls(nest.rows + spread, [inner])

    @property
    def stages(self) -> list[Stage]:
        return [statement for statement in flatten(self.body) if isinstance(statement, Stage)]


WHOLE = Selection(None, ())


def by_stage(nest: Nest, strict: bool) -> list[Selection] | None:
    """A part for each stage, unless the nest has a while loop."""
    stages = [statement for statement in nest.body if isinstance(statement, Stage)]
    if len(stages) < len(nest.body):
        return None
    return [Selection(n, _independent(stage, strict)) for n, stage in enumerate(stages)]


def _independent(stage: Stage, strict: bool) -> tuple[bool, ...]:
    ordered = [axis.ordered for axis in stage.axes]
    if all(isinstance(sink, Update) and _may_race(sink, strict) for sink in stage.sinks):
        return (True,) * len(ordered)
    scanned = [scan.attr[0] for scan in scans_of(stage)]
    kept = [sink.offset.axes for sink in stage.sinks if isinstance(sink, Reduction)]
    return tuple(
        not any(ordered[: n + 1]) and axis not in scanned and all(axis.axes & each for each in kept)
        for n, axis in enumerate(stage.axes)
    )


def _may_race(update: Update, strict: bool) -> bool:
    operation = atomic_operation(update.combiner)
    varies = operation == "replace" or (operation == "add" and update.values[0].dtype.is_float)
    return operation is not None and not (varies and strict)


def plain_operation(combiner: Combiner) -> str | None:
    """The opcode, if a combiner is one operation on all its arguments."""
    result, *others = combiner.results
    return result.op if not others and set(result.args) == set(combiner.arguments) else None


def atomic_operation(combiner: Combiner) -> str | None:
    """The opcode with which racing updates give a right answer, or `replace` for a plain store."""
    result, *others = combiner.results
    if others:
        return None
    if result is combiner.arguments[1]:
        return "replace"
    if result.dtype in (F16, BF16) and result.op == "convert" and result.args[0].op == "add":
        widened = {arg.args[0] for arg in result.args[0].args if arg.op == "convert"}
        return "add" if widened == set(combiner.arguments) else None
    operation = plain_operation(combiner)
    return operation if operation in _ATOMIC and result.dtype.bits >= 32 else None


def scans_of(stage: Stage) -> list[Expr]:
    return [expr for expr in walk(stage.expressions()) if expr.op == "scan"]


def folds_of(stage: Stage) -> list[Expr]:
    """Those that lie inside no other."""
    outside = walk(stage.expressions(), lambda expr: expr.op == "fold")
    results = (expr.args[0] for expr in outside if expr.op == "result")
    return list(dict.fromkeys(source for source in results if source.op == "fold"))


def fold_axes(stages: Sequence[Stage]) -> list[Axis]:
    return [axis for stage in stages for fold in folds_of(stage) for axis in fold.attr[0]]


def accesses(statements: Iterable[Statement]) -> Iterator[tuple[Buffer, Expr, bool]]:
    """The buffer and offset of each access, and whether it writes. Writes come before reads."""
    for statement in statements:
        for sink in statement.sinks if isinstance(statement, Stage) else ():
            for buffer in buffers_of(sink):
                yield buffer, sink.offset, True
        for expr in walk(statement.expressions()):
            if expr.op == "load":
                yield expr.attr, expr.args[0], False
