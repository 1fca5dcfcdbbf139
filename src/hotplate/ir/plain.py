"""Takes a compiler's decisions back out of a module, so that it can be compiled afresh."""

from __future__ import annotations

from dataclasses import replace

from hotplate.ir.builder import Builder
from hotplate.ir.graph import Computation, Module, Op
from hotplate.ir.rewriting import computations, map_called
from hotplate.ir.types import ArrayType, TupleType, Type


def plain_module(module: Module) -> Module:
    """The same program without fusions or layouts, and with copies only between memory spaces."""
    done: dict[Computation, Computation] = {}
    for computation in computations(module.entry):
        builder = Builder()
        values: dict[Op, Op] = {}
        for op in computation.parameters:
            builder.location = op.location
            values[op] = builder.parameter(op.array._replace(layout=None), op.attrs)
        for op in computation.ops:
            if op not in values:
                builder.location = op.location
                operands = [values[operand] for operand in op.operands]
                values[op] = _plain_op(builder, map_called(op, done.__getitem__), operands)
        done[computation] = builder.build(
            computation.name, map(values.__getitem__, computation.results)
        )
    return replace(module, entry=done[module.entry])


def _plain_type(type_: Type) -> Type:
    if isinstance(type_, TupleType):
        return TupleType(tuple(each._replace(layout=None) for each in type_.elements))
    return type_._replace(layout=None)


def _plain_op(b: Builder, op: Op, operands: list[Op]) -> Op:
    if op.opcode in ("copy", "copy-done", "copy-start"):
        x, space = operands[0], op.array.space
        return x if x.array.space == space else b.copy(x, x.array._replace(space=space))
    if op.opcode == "bitcast":
        return _bitcast(b, operands[0], op.operands[0].array, op.array)
    if op.opcode == "custom-call":  # A library's layouts are not ours to choose.
        return b.insert(op.with_operands(operands))
    if op.opcode == "fusion":
        return b.emit("call", operands, _plain_type(op.type), to_apply=op.attrs["calls"])
    return b.emit(op.opcode, operands, _plain_type(op.type), **op.attrs)


def _bitcast(b: Builder, x: Op, source: ArrayType, target: ArrayType) -> Op:
    """Puts the elements in memory order, and reads them out in the target's."""
    x = b.transpose(x, source.major_to_minor)
    if (ratio := target.dtype.itemsize // source.dtype.itemsize) > 1:
        x = b.reshape(x, (target.size, ratio))
    x = b.bitcast_convert(x, target.dtype)
    order = target.major_to_minor
    x = b.reshape(x, (target.shape[d] for d in order))
    return b.transpose(x, map(order.index, range(target.rank)))
