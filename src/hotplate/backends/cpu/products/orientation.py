"""The ways to lay a contraction out: which operand is which, and what vectors run along."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from hotplate.backends.cpu.products.routines import ACROSS_RUN, Copying, Form
from hotplate.kernel.contraction import (
    LHS,
    RHS,
    Contraction,
    Dimension,
    merged,
    size_of,
    trailing_run,
)

FEW_ROWS = 16
"""Up to this many rows, reading the right operand once is all that matters."""
_MOST_LANES = 16


class Orientation(NamedTuple):
    """`lhs` and `rhs` are positions among the arrays, as the operands may have changed places."""

    form: Form
    lhs: int
    rhs: int
    batch: tuple[Dimension, ...]
    rows: tuple[Dimension, ...]
    columns: tuple[Dimension, ...]
    """At least one. To every array but the right operand, several are as one."""
    depth: tuple[Dimension, ...]

    @property
    def column(self) -> Dimension:
        """The columns as one dimension."""
        return Dimension(size_of(self.columns), self.columns[-1].strides)

    @property
    def is_rhs_direct(self) -> bool:
        """Whether a vector of columns can be read where it lies."""
        (extent, strides), *others = self.columns
        return not others and (extent == 1 or strides[self.rhs] == 1)

    def is_contiguous_in_depth(self, array: int) -> bool:
        return _in_runs(self.depth, array, _MOST_LANES)

    def rhs_copying(self, lanes: int) -> Copying:
        if self.is_rhs_direct or _in_runs(self.columns, self.rhs, lanes):
            return "along"
        long_enough = min(size_of(self.depth), lanes) >= ACROSS_RUN
        return (
            "across" if long_enough and _in_runs(self.depth, self.rhs, ACROSS_RUN) else "scattered"
        )

    def lhs_copying(self, lanes: int) -> tuple[Copying, bool]:
        """How to copy, and whether the depth is the inner side."""
        if _in_runs(self.depth, self.lhs, lanes):
            return "along", True
        if self.form == "outer" and _in_runs(self.rows, self.lhs, lanes):
            return "along", False
        return "scattered", True


@functools.lru_cache(maxsize=256)
def orientations(problem: Contraction) -> tuple[Orientation, ...]:
    """Those that are worth a look."""
    found = []
    for channel in problem.batch:
        if channel.strides[LHS] == 1 and (problem.edges or channel.strides[RHS] == 1):
            others = (*[d for d in problem.batch if d is not channel], *problem.columns)
            found.append(
                Orientation("channels", LHS, RHS, others, problem.rows, (channel,), problem.depth)
            )
    if not problem.edges:
        found += _along_columns(problem, LHS, problem.rows, problem.columns)
        found += _along_columns(problem, RHS, problem.columns, problem.rows)
    return tuple(found)


def _along_columns(
    problem: Contraction, lhs: int, rows: tuple[Dimension, ...], free: tuple[Dimension, ...]
) -> Iterator[Orientation]:
    """Free dimensions of the right operand that are not chosen as columns join the batch."""
    rhs = 1 - lhs
    choices: list[tuple[Dimension, ...]] = [
        (d,) for d in free if d is free[-1] or d.strides[rhs] == 1
    ]
    if len(run := trailing_run(free)) > 1:
        choices.append(run)
    for columns in choices or [(Dimension(1, (0,) * len(problem.arrays)),)]:
        batch = (*problem.batch, *[d for d in free if d not in columns])
        leading = lhs if columns[-1].strides[rhs] == 1 else rhs
        depth = merged(sorted(problem.depth, key=lambda d: d.strides[leading] == 1))
        way = Orientation("outer", lhs, rhs, batch, rows, columns, depth)
        yield way
        if len(columns) == 1 and size_of(rows) <= FEW_ROWS and way.is_contiguous_in_depth(rhs):
            yield way._replace(form="inner")


def walk_of(dimensions: Sequence[Dimension], array: int) -> tuple[Dimension, ...]:
    """Some dimensions as one array sees them."""
    return merged([Dimension(d.extent, (d.strides[array],)) for d in dimensions])


def _in_runs(dimensions: Sequence[Dimension], array: int, run: int) -> bool:
    """Whether each aligned group of `run` points is contiguous."""
    walk = walk_of(dimensions, array)
    return bool(walk) and walk[-1].strides == (1,) and (len(walk) == 1 or not walk[-1].extent % run)
