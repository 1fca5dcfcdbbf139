"""Makes a nest serve many programs, by moving numbers from its code to its constants.

Float scalars always move, one slot for each use, so that a new learning rate is the same kernel
even if it happens to equal another constant. In a kernel with any long loop, so do the extents and
the large strides: a new batch size is then the same kernel too.
"""

from __future__ import annotations

import math
import struct
from typing import Any

from hotplate.ir.types import F32, F64, S64, DType
from hotplate.kernel.expressions import Axis, Combiner, Expr, Number, Slot, Threads, value_of, walk
from hotplate.kernel.form import Buffer, Loop, Nest, Stage, Statement, Store, buffers_of, flatten
from hotplate.kernel.locality import UNROLLED_EXTENT

LONG = 32
"""An innermost loop this long gains nothing from a known extent."""
LARGE = 32
"""A stride, offset or integer this large probably follows the shape."""
MULTIPLES = (64, 16)
"""Knowing that one of these divides an extent spares the code for a partial vector."""
SHORT_BODY = 12
"""A map with this few values is bound by memory, and serves every length."""
CACHED_BYTES = 2**20
WIDE = 2**30
"""Below this, even the sum of two indices fits in 32 bits."""
SHAPE_DEPENDENT = frozenset({"add", "clamp", "compare", "maximum", "minimum", "select", "subtract"})


def generalise(nest: Nest, nodes: list[Expr]) -> bytes:
    """Changes a nest in place, gives it its text, and returns its constants."""
    stages = [each for each in nest.statements() if isinstance(each, Stage)]
    folds = [list(node.attr[0]) for node in nodes if node.op == "fold"]
    nests = [nest.rows, *(stage.axes for stage in stages), *folds]
    general = nest.tasks != 1 or any(value_of(a.extent) >= LONG for axes in nests for a in axes)
    numbers: dict[int, Slot] = {}

    def number(value: int) -> Number:
        if not general or abs(value) < LARGE:
            return value
        return numbers.get(value) or numbers.setdefault(value, Slot(S64, value))

    buffers = {b: None for stage in stages for sink in stage.sinks for b in buffers_of(sink)}
    buffers |= {node.attr: None for node in nodes if node.op == "load"}
    nest.wide |= any(buffer.size >= WIDE for buffer in buffers)
    local_bytes, shared_bytes = (
        _place(buffers, "local", general),
        _place(buffers, "shared", general),
    )
    nest.large_locals = local_bytes > CACHED_BYTES
    nest.local_bytes = Slot(S64, local_bytes) if general and local_bytes else local_bytes
    nest.shared_bytes = Slot(S64, shared_bytes) if general and shared_bytes else shared_bytes
    for node in nodes:
        if node.op == "affine":
            coefficients, offset = node.attr
            nest.wide |= abs(offset) >= WIDE
            node.attr = (tuple(map(number, coefficients)), number(offset))
        elif node.op not in ("fold", "scan", "load"):
            node.args = tuple([_lifted(arg, node.op in SHAPE_DEPENDENT) for arg in node.args])
    for stage in stages:
        stage.sinks = [
            sink._replace(value=_lifted(sink.value, True)) if isinstance(sink, Store) else sink
            for sink in stage.sinks
        ]
    nest.wide |= any(value_of(axis.extent) >= WIDE for axes in nests for axis in axes)
    if general:
        _open_extents(nest, nests[1:], any_length=len(nodes) <= SHORT_BODY)
    writer = _Writer()
    nest.text = writer.nest(nest)
    return b"".join(_packed(slot.dtype, slot.value) for slot in writer.slots)


def _open_extents(nest: Nest, inner: list[list[Axis]], any_length: bool) -> None:
    def open_last(axis: Axis, *, any_length: bool = False) -> None:
        extent = value_of(axis.extent)
        if extent >= LONG:
            axis.extent = Slot(S64, extent)
            axis.multiple = next((m for m in MULTIPLES if extent % m == 0 and not any_length), 1)

    outer = list(nest.rows)
    if outer and isinstance(outer[0].extent, Threads):
        nest.tasks = outer.pop().extent
    else:
        nest.tasks = Slot(S64, nest.tasks) if nest.rows else 1
    body = [stage for stage in flatten(nest.body) if isinstance(stage, Stage)]
    if outer and all(value_of(axis.extent) < MULTIPLES[-1] for s in body for axis in s.axes):
        open_last(outer.pop(), any_length=any_length and len(nest.rows) == 1)
    if nest.chunks is not None:
        nest.chunks.extent = nest.tasks
        closing = walk(x for stage in nest.closing for x in stage.expressions())
        outer += [node.attr[0][0] for node in closing if node.op == "fold"]
    for axis in outer:
        axis.extent = Slot(S64, value_of(axis.extent))
    for axes in inner:
        for axis in axes:
            if isinstance(axis.extent, int) and axis is axes[-1]:
                open_last(axis)
            elif isinstance(axis.extent, int) and axis.extent > UNROLLED_EXTENT:
                axis.extent = Slot(S64, axis.extent)


def _lifted(value: Expr, follows_shape: bool) -> Expr:
    if value.op != "constant":
        return value
    if value.dtype.is_float:
        varies = value.attr != 0 and math.isfinite(value.attr)
    else:
        varies = follows_shape and value.dtype.bits >= 32 and abs(value.attr) >= LARGE
    return Expr("parameter", value.dtype, (), Slot(value.dtype, value.attr), 0) if varies else value


def _place(buffers: dict[Buffer, None], role: str, general: bool) -> int:
    """Lays buffers end to end. Small ones go first, so that their places are always the same."""
    end, known = 0, True
    for buffer in sorted((b for b in buffers if b.role == role), key=lambda b: b.size >= LONG):
        buffer.place = end if known else Slot(S64, end)
        end += -(-buffer.size * buffer.dtype.itemsize // 64) * 64
        known = not general or (known and role == "local" and buffer.size < LONG)
    return end


def _packed(dtype: DType, value: Any) -> bytes:
    if dtype.is_float:
        return struct.pack({F32: "<f4x", F64: "<d"}[dtype], value)
    return int(value % 2**64).to_bytes(8, "little")


class _Writer:
    """Writes a nest's text, naming everything in the order in which it appears."""

    def __init__(self) -> None:
        self.slots: list[Slot] = []
        self._lines: list[str] = []
        self._names: dict[Expr, str] = {}

    def nest(self, nest: Nest) -> str:
        flags = " wide" * nest.wide + " large_locals" * nest.large_locals
        sizes = f"local {self._show(nest.local_bytes)} shared {self._show(nest.shared_bytes)}"
        self._lines.append(f"nest tasks {self._show(nest.tasks)} {sizes}{flags}")
        self._lines.append(f"chunks {self._axes([nest.chunks] if nest.chunks else [])}")
        self._lines.append(f"rows {self._axes(nest.rows)}")
        for part in ("opening", "body", "closing"):
            self._statements(part, getattr(nest, part))
        return "\n".join(self._lines)

    def _statements(self, title: str, statements: list[Statement]) -> None:
        if statements:
            self._lines.append(f"{title}:")
        for statement in statements:
            if isinstance(statement, Loop):
                start = self._show((tuple(statement.variables), tuple(statement.initials)))
                self._lines.append(f"loop {start}")
                self._statements("test", statement.test)
                self._lines.append(f"while {self._show(statement.condition)}")
                self._statements("step", statement.body)
                self._lines.append(f"next {self._show(tuple(statement.following))}")
                self._statements("commit", statement.commit)
                self._lines.append("end")
            else:
                self._lines.append(f"stage {self._axes(statement.axes)}")
                for sink in statement.sinks:
                    self._lines.append(f"  {type(sink).__name__.lower()}{self._show(tuple(sink))}")

    def _axes(self, axes: list[Axis]) -> str:
        return " ".join(map(self._show, axes))

    def _show(self, item: Any) -> str:
        if isinstance(item, Expr):
            return self._names.get(item) or self._define(item)
        if isinstance(item, Combiner):
            return f"{self._show(item.arguments)}->{self._show(item.results)}"
        if isinstance(item, tuple):
            return f"({','.join(map(self._show, item))})"
        if type(item) is Slot and item.position < 0:
            item.position = len(self.slots)
            self.slots.append(item)
        if isinstance(item, Buffer):
            return f"{item.role}:{item.dtype}@{self._show(item.place)}"
        return repr(item)

    def _define(self, root: Expr) -> str:
        names = self._names
        for node in walk([root], names.__contains__):
            if isinstance(node, Axis):
                text = f"{self._show(node.extent)}%{node.multiple}{' ordered' * node.ordered}"
            else:
                text = " ".join([names[arg] for arg in node.args])
                if node.attr is not None:
                    text += f" {self._show(node.attr)}"
            names[node] = f"v{len(names)}"
            self._lines.append(f"  {names[node]} = {node.op}.{node.dtype.name} {text}")
        return names[root]
