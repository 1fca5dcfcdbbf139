"""Gives parameters and results the layouts that the caller asked for.

Inside, such an array is the row-major array that its memory holds, transposed, so no other pass
needs to know.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from hotplate.ir.attributes import Literal
from hotplate.ir.builder import Builder
from hotplate.ir.graph import Module, Op
from hotplate.ir.rewriting import inline
from hotplate.ir.types import ArrayType, Shape
from hotplate.passes.context import PassContext


def apply_boundary_layouts(module: Module, context: PassContext) -> Module:
    attrs, entry, b = dict(module.attrs), module.entry, Builder()
    inputs = attrs.pop("parameter_layouts", None)
    outputs = attrs.pop("result_layouts", None)
    if not (inputs or outputs):
        return module
    parameters = [
        b.parameter(x.array.with_layout(layout) if layout else x.array, x.attrs)
        for x, layout in zip(entry.parameters, inputs or [()] * len(entry.parameters))
    ]
    results = inline(b, entry, [_row_major(b, x) for x in parameters])
    if outputs:
        results = [_stored(b, x, layout) if layout else x for x, layout in zip(results, outputs)]
    return replace(module, entry=b.build(entry.name, results), attrs=attrs)


def _row_major(b: Builder, x: Op) -> Op:
    if x.array.layout is None:
        return x
    order = x.array.layout[::-1]
    memory = b.bitcast(x, ArrayType(x.dtype, tuple(x.shape[d] for d in order)))
    return b.transpose(memory, map(order.index, sorted(order)))


def _stored(b: Builder, x: Op, layout: Shape) -> Op:
    type_ = x.array.with_layout(layout)
    if not type_.size:  # Whatever else is empty is folded to a row-major constant.
        return b.emit("constant", (), type_, value=Literal(np.empty(x.shape, x.dtype.numpy)))
    return b.bitcast(b.transpose(x, layout[::-1]), type_)
