"""The operations that write or read host memory.

A transfer is a `copy-start`, or a fusion marked `asynchronous`, and the `copy-done` that reads it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from hotplate.ir.builder import Builder
from hotplate.ir.graph import Op
from hotplate.ir.types import DEVICE_MEMORY, ArrayType, Shape, TupleType


def copy_to(b: Builder, x: Op, space: int) -> Op:
    type_ = x.array._replace(space=space)
    if not type_.nbytes:
        return x if x.opcode != "constant" else b.emit("constant", (), type_, **x.attrs)
    return b.emit("copy-done", (b.emit("copy-start", (x,), type_),), type_)


def fill(b: Builder, scalar: Op, shape: Shape, space: int) -> Op:
    """An array of one value, made where it is wanted."""
    fusion = _kernel(b, lambda inner, x: inner.broadcast(x, shape), [scalar], space)
    return b.element(fusion, 0)


def reserve(b: Builder, type_: ArrayType) -> Op:
    """An array that will be written before it is read."""

    def body(inner: Builder) -> Op:
        return inner.full(type_.shape, 0, type_.dtype)

    return b.element(_kernel(b, body, [], type_.space, "allocate"), 0)


def read_slice(b: Builder, slicing: Op, shape: Shape) -> Op:
    """Brings a `slice` or `dynamic-slice` of a host array to the device, in another shape."""

    def body(inner: Builder, *operands: Op) -> Op:
        type_ = ArrayType(slicing.dtype, slicing.shape)
        return inner.reshape(inner.emit(slicing.opcode, operands, type_, **slicing.attrs), shape)

    return finish(b, _kernel(b, body, slicing.operands, DEVICE_MEMORY, asynchronous=True))


def write_slice(b: Builder, array: Op, update: Op, starts: Sequence[Op]) -> Op:
    """Updates a host array in place with values from the device."""

    def body(inner: Builder, array: Op, update: Op, *starts: Op) -> Op:
        return inner.dynamic_update_slice(array, update, starts)

    operands, space = (array, update, *starts), array.array.space
    return finish(b, _kernel(b, body, operands, space, asynchronous=True, aliases=((0, 0),)))


def finish(b: Builder, fusion: Op) -> Op:
    started = b.element(fusion, 0)
    return b.emit("copy-done", (started,), started.type)


def fusion_of(op: Op) -> Op | None:
    """The asynchronous fusion that an operation waits for, if it does."""
    if op.opcode == "copy-done" and op.operands[0].opcode == "get-tuple-element":
        return op.operands[0].operands[0]
    return None


def _kernel(
    b: Builder,
    body: Callable[..., Op],
    operands: Sequence[Op],
    space: int,
    kind: str = "nest",
    **attrs: Any,
) -> Op:
    inner = Builder(b.location)
    result = body(
        inner, *(inner.parameter(x.array._replace(space=DEVICE_MEMORY)) for x in operands)
    )
    type_ = TupleType((result.array._replace(space=space),))
    calls = inner.build("transfer", [result])
    return b.emit("fusion", operands, type_, kind=kind, calls=calls, **attrs)
