"""Operations that make or move elements without computing with them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from hotplate.ir.attributes import IndexingDimensions, WindowDimension
from hotplate.ir.evaluator.elementwise import Array, Function, bits_of, convert, widen
from hotplate.ir.graph import Op
from hotplate.ir.types import Shape


def positions(shape: Shape, dimension: int) -> Array:
    """Each element's index along a dimension, in an array that broadcasts to the shape."""
    return np.arange(shape[dimension]).reshape([-1] + [1] * (len(shape) - dimension - 1))


def pad(x: Array, value: Any, padding: Iterable[tuple[int, int, int]]) -> Array:
    for axis, (low, high, interior) in enumerate(padding):
        if low or high or interior:
            size = x.shape[axis]
            extent = max(low + high + size + max(size - 1, 0) * interior, 0)
            places = low + np.arange(size) * (interior + 1)
            kept = (places >= 0) & (places < extent)
            padded = np.full((*x.shape[:axis], extent, *x.shape[axis + 1 :]), value, x.dtype)
            padded.swapaxes(0, axis)[places[kept]] = x.swapaxes(0, axis)[kept]
            x = padded
    return x


def taps(
    x: Array, value: Any, window: Sequence[WindowDimension], counts: Shape
) -> Iterable[tuple[Shape, Array]]:
    """For each offset within a window, the element there at every position of the window."""
    padded = pad(x, value, [(w.low, w.high, w.base_dilation - 1) for w in window])
    for offset in np.ndindex(*(w.size for w in window)):
        ranges = (
            slice(tap * w.window_dilation, tap * w.window_dilation + count * w.stride, w.stride)
            for tap, w, count in zip(offset, window, counts)
        )
        yield offset, np.asarray(padded[tuple(ranges)])


def window_coordinates(
    indexing: IndexingDimensions, indices: Array, shape: Shape, rank: int, limits: Shape | None
) -> list[tuple[Array, Any]]:
    """Where each element of a gather's result, or of a scatter's updates, lies in the operand.

    For each of the operand's dimensions: the start of the element's window, clamped if there are
    limits, and its offset from there.
    """
    if indexing.index_vector == indices.ndim:
        indices = indices[..., None]
    indices = widen(indices)
    if indices.dtype == np.uint64:
        indices = np.minimum(indices, 2**62)
    vectors = np.moveaxis(indices.astype(np.int64), indexing.index_vector, 0)
    batch = [d for d in range(len(shape)) if d not in indexing.window]
    starts: dict[int, Any] = {
        dimension: np.expand_dims(vector, indexing.window)
        for dimension, vector in zip(indexing.index_map, vectors)
    }
    if limits is not None:
        starts = {d: np.clip(start, 0, limits[d]) for d, start in starts.items()}
    for dimension, source in zip(indexing.operand_batch, indexing.indices_batch):
        starts[dimension] = positions(shape, batch[source - (source > indexing.index_vector)])
    spanned = [d for d in range(rank) if d not in indexing.collapsed + indexing.operand_batch]
    offsets = {d: positions(shape, position) for d, position in zip(spanned, indexing.window)}
    return [(np.asarray(starts.get(d, 0)), offsets.get(d, 0)) for d in range(rank)]


def _gather(op: Op, x: Array, indices: Array) -> Array:
    if not op.array.size or not x.size:
        return np.zeros(op.shape, x.dtype)
    limits = tuple(n - max(size, 1) for n, size in zip(x.shape, op.attrs["slice_sizes"]))
    coordinates = window_coordinates(op.attrs["indexing"], indices, op.shape, x.ndim, limits)
    return np.broadcast_to(x[tuple(start + offset for start, offset in coordinates)], op.shape)


def _clamped_window(x: Array, shape: Shape, starts: Sequence[Array]) -> tuple[slice, ...]:
    lows = [min(max(int(start), 0), n - size) for start, n, size in zip(starts, x.shape, shape)]
    return tuple(slice(low, low + size) for low, size in zip(lows, shape))


def _dynamic_update_slice(op: Op, x: Array, update: Array, *starts: Array) -> Array:
    result = x.copy()
    result[_clamped_window(x, update.shape, starts)] = update
    return result


def _broadcast(op: Op, x: Array) -> Array:
    dimensions = op.attrs["dimensions"]
    added = [d for d in range(len(op.shape)) if d not in dimensions]
    return np.broadcast_to(np.expand_dims(x.transpose(np.argsort(dimensions)), added), op.shape)


def _bitcast(op: Op, x: Array) -> Array:
    memory = x.transpose(op.operands[0].array.major_to_minor).ravel().view(op.dtype.numpy)
    order = op.array.major_to_minor
    return memory.reshape([op.shape[d] for d in order]).transpose(np.argsort(order))


def _bitcast_convert(op: Op, x: Array) -> Array:
    old, new = op.operands[0].dtype.bits, op.dtype.bits
    if min(old, new) >= 8:
        return x.ravel().view(op.dtype.numpy).reshape(op.shape)
    bits: Array = bits_of(x).astype(np.uint64)
    shifts = np.arange(0, max(old, new), min(old, new), dtype=np.uint64)
    if new < old:
        bits = bits[..., None] >> shifts & ((1 << new) - 1)
    elif new > old:
        bits = (bits << shifts).sum(axis=-1)
    return np.asarray(bits, f"u{op.dtype.itemsize}").view(op.dtype.numpy)


def _iota(op: Op) -> Array:
    line = positions(op.shape, op.attrs["iota_dimension"])
    return np.broadcast_to(convert(line, op.dtype), op.shape)


FUNCTIONS: dict[str, Function] = {
    "bitcast": _bitcast,
    "bitcast-convert": _bitcast_convert,
    "broadcast": _broadcast,
    "concatenate": lambda op, *xs: np.concatenate(xs, op.attrs["dimension"]),
    "constant": lambda op: op.attrs["value"].array,
    "dynamic-slice": lambda op, x, *starts: x[_clamped_window(x, op.shape, starts)],
    "dynamic-update-slice": _dynamic_update_slice,
    "gather": _gather,
    "get-tuple-element": lambda op, values: values[op.attrs["index"]],
    "iota": _iota,
    "pad": lambda op, x, value: pad(x, value, op.attrs["padding"]),
    "reshape": lambda op, x: x.reshape(op.shape),
    "reverse": lambda op, x: np.flip(x, op.attrs["dimensions"]),
    "slice": lambda op, x: x[tuple(slice(*bounds) for bounds in op.attrs["slice"])],
    "transpose": lambda op, x: x.transpose(op.attrs["dimensions"]),
}
