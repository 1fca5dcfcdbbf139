"""Brings a freshly lowered nest to its simplest shape: no dead stores, and few, long loops."""

from __future__ import annotations

from collections.abc import Sequence

from hotplate.kernel.expressions import Axis, Expr, mask_of, value_of, walk
from hotplate.kernel.form import Buffer, Loop, Nest, Reduction, Stage, Statement, Store, buffers_of


def tidy(nest: Nest) -> list[Expr]:
    """Changes a nest in place, and returns all its expressions."""
    live: dict[Expr, None] = {}
    loaded: set[Buffer] = set()
    for statements in (nest.closing, nest.body, nest.opening):
        _drop_dead_stores(statements, live, loaded)
    nodes = list(live)
    _widen_rows(nest, nodes)
    affine = [node for node in nodes if node.op == "affine" and node.args]
    scanned = mask_of(node.attr[0] for node in nodes if node.op == "scan")
    _merge_axes(nest.rows, affine, scanned)
    for statement in nest.statements():
        if isinstance(statement, Stage):
            _merge_axes(statement.axes, affine, scanned)
    return nodes


def _drop_dead_stores(
    statements: list[Statement], live: dict[Expr, None], loaded: set[Buffer]
) -> None:
    def need(roots: Sequence[Expr]) -> None:
        for node in walk(roots, live.__contains__):
            live[node] = None
            if node.op == "load":
                loaded.add(node.attr)

    for statement in reversed(statements):
        if isinstance(statement, Loop):
            need(list(statement.expressions()))
            for part in (statement.commit, statement.body, statement.test):
                _drop_dead_stores(part, live, loaded)
        else:
            statement.sinks = [
                sink
                for sink in statement.sinks
                if any(buffer.role != "local" or buffer in loaded for buffer in buffers_of(sink))
            ]
            need(list(statement.expressions()))
    statements[:] = [each for each in statements if isinstance(each, Loop) or each.sinks]


def _widen_rows(nest: Nest, nodes: list[Expr]) -> None:
    """A kernel with one stage can run all of that stage's independent axes in parallel."""
    if len(nest.body) != 1 or nest.chunks is not None or isinstance(nest.body[0], Loop):
        return
    if any(axis.ordered for axis in nest.rows):
        return
    stage = nest.body[0]
    serial = mask_of(node.attr[0] for node in nodes if node.op == "scan")
    assert not any(isinstance(sink, Reduction) for sink in stage.sinks)
    free = [axis for axis in stage.axes if not axis.ordered and not axis.axes & serial]
    if not all(isinstance(sink, Store) for sink in stage.sinks):
        # Updates walk along their windows inside the loop that chooses them.
        first = next((i for i, axis in enumerate(stage.axes) if axis.ordered), len(stage.axes))
        free = stage.axes[:first]
    nest.rows += free
    stage.axes = [axis for axis in stage.axes if axis not in free]


def _merge_axes(axes: list[Axis], affine: list[Expr], fixed: int) -> None:
    """Joins neighbouring loops that every index steps through as one."""
    for position in reversed(range(1, len(axes))):
        outer, inner = axes[position - 1], axes[position]
        both = outer.axes | inner.axes
        if both & fixed or outer.ordered != inner.ordered:
            continue
        users = [(node, dict(zip(node.args, node.attr[0]))) for node in affine if node.axes & both]
        length = value_of(inner.extent)
        if all(terms.get(outer, 0) == terms.get(inner, 0) * length for _, terms in users):
            for node, terms in users:
                terms.pop(outer, None)
                node.args, node.attr = tuple(terms), (tuple(terms.values()), node.attr[1])
            inner.extent = length * value_of(outer.extent)
            del axes[position - 1]
