"""`mma.sync` and `wgmma`: matrices spread over the registers of a warp or of four."""

from __future__ import annotations

import re

import numpy as np

from simulators.memory import SimulationError
from simulators.ptx.parser import Instruction, Operand
from simulators.ptx.threads import PRED, TYPES, U32, U64, UNSIGNED, WARP, Threads, handles, types_of
from simulators.ptx.transfers import as_tuple

_WARP_GROUP = 4 * WARP


def _widened(values: np.ndarray, type_name: str) -> np.ndarray:
    if type_name == "tf32":  # The tensor core ignores the low bits.
        values = (values.view(U32) & np.uint32(0xFFFFE000)).view(np.float32)
    return values.astype(np.float64)


def _fragments(threads: Threads, registers: Operand, type_name: str) -> np.ndarray:
    """Indexed by warp, lane // 4, lane % 4, register, and element of the register."""
    dtype = TYPES[type_name]
    word = UNSIGNED[max(4, dtype.itemsize)]
    words = np.stack([threads.read(x, word) for x in as_tuple(registers)], 1)
    return _widened(words.view(dtype), type_name).reshape(
        -1, 8, 4, words.shape[1], word.itemsize // dtype.itemsize
    )


def _left_matrix(threads: Threads, registers: Operand, type_name: str, rows: int) -> np.ndarray:
    parts = _fragments(threads, registers, type_name)
    warps, elements = len(parts), parts.shape[-1]
    parts = parts.reshape(warps, 8, 4, -1, rows // 8, elements)
    return parts.transpose(0, 4, 1, 3, 2, 5).reshape(warps, rows, -1)


def _accumulate(
    threads: Threads, results: Operand, addends: Operand, product: np.ndarray, dtype: np.dtype,
    keep: np.ndarray | bool = True,
) -> None:  # fmt: skip
    """Adds each warp's product to registers that hold pairs of neighbours in a row."""
    warps, rows, columns = product.shape
    parts = product.reshape(warps, rows // 8, 8, columns // 8, 4, 2).transpose(3, 1, 5, 0, 2, 4)
    old = [np.where(keep, threads.read(addend, dtype), 0) for addend in addends]
    for register, addend, part in zip(results, old, parts.reshape(-1, threads.count), strict=True):
        total = addend + part
        threads.write(
            register, (total.astype(np.int64) if dtype.kind == "i" else total).astype(dtype)
        )


def _shape(instruction: Instruction) -> tuple[int, ...]:
    return tuple(map(int, re.search(r"\.m(\d+)n(\d+)k(\d+)", instruction.text).groups()))


@handles("mma")
def _warp_product(threads: Threads, instruction: Instruction) -> None:
    results, a, b, addends = instruction.operands
    out, a_type, b_type, _ = types_of(instruction)
    rows, _, depth = _shape(instruction)
    right = _fragments(threads, b, b_type).transpose(0, 3, 2, 4, 1).reshape(-1, depth, 8)
    product = _left_matrix(threads, a, a_type, rows) @ right
    _accumulate(threads, results, addends, product, TYPES[out])


def _described_matrix(
    threads: Threads, descriptor: Operand, type_name: str, shape: tuple[int, int], transposed: int
) -> np.ndarray:
    """For each warp, the matrix, with depth last, that its descriptor finds in shared memory."""
    dtype = TYPES[type_name]
    fields = threads.read(descriptor, U64)[::_WARP_GROUP, None, None]
    start, leading, stride = ((fields >> n & 0x3FFF).astype(np.int64) * 16 for n in (0, 16, 32))
    width = (16, 128, 64, 32)[int(fields.flat[0]) >> 62]
    outer, depth = np.indices(shape)
    line, byte = (depth, outer * dtype.itemsize) if transposed else (outer, depth * dtype.itemsize)
    if transposed and width == 16:
        leading, stride = stride, leading
    at = start + line // 8 * stride + line % 8 * width + byte // width * leading + byte % width
    at ^= (at >> 7) % (width // 16) << 4
    if threads.active is not None:
        at[~threads.active[::_WARP_GROUP]] = 0
    if at.max() >= threads.shared.shape[1]:
        raise SimulationError("shared access out of bounds")
    blocks = threads.block[::_WARP_GROUP, None, None]
    values = threads.shared.view(dtype)[blocks, at // dtype.itemsize]
    return _widened(values, type_name).repeat(4, 0)


@handles("wgmma")
def _group_product(threads: Threads, instruction: Instruction) -> None:
    if instruction.modifiers[0] != "mma_async":
        return
    results, a, b, keep, *flags = instruction.operands
    out, a_type, b_type = types_of(instruction)
    _, columns, depth = _shape(instruction)
    signs, transposes = flags[:2], [0, 0, *flags[2:]]
    if isinstance(a, tuple):
        left = _left_matrix(threads, a, a_type, 16)
    else:
        whole = _described_matrix(threads, a, a_type, (64, depth), transposes[-2])
        left = whole[::4].reshape(-1, 16, depth)
    right = _described_matrix(threads, b, b_type, (columns, depth), transposes[-1])
    product = left @ right.swapaxes(1, 2) * np.prod(signs)
    _accumulate(threads, results, results, product, TYPES[out], threads.read(keep, PRED))
