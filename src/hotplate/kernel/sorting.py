"""The kernels that order rows. `passes/sorting` reduces every sort and top-k to these three.

Operands are row-major `[rows, length]`. Each kernel's constants are the number of rows, their
length, and how many leading elements of each the results keep.
"""

from __future__ import annotations

import struct
from dataclasses import dataclass
from typing import Any, NamedTuple

from hotplate.ir.errors import CompileError
from hotplate.ir.graph import Computation, Op
from hotplate.ir.opcodes import ELEMENTWISE
from hotplate.ir.types import DType, leaves
from hotplate.kernel.form import KernelCall

LARGEST_K = 64
"""The most that `TopK` selects."""

EXTENTS = struct.Struct("<3q")
RETYPINGS = frozenset({"bitcast", "bitcast-convert", "broadcast", "copy", "reshape"})
"""On scalars, these keep the bits."""


@dataclass(frozen=True)
class Sort:
    """Ascending s32, s64, f32 or f64. NaNs come last; they, and zeros, keep their order."""

    dtype: DType
    partial: bool


class Step(NamedTuple):
    """An operation of a comparator, on the values of earlier steps."""

    opcode: str
    dtype: DType
    operands: tuple[int, ...]
    attr: Any


@dataclass(frozen=True)
class Argsort:
    """The stable permutation that any comparator gives. The last step is its result."""

    operands: tuple[DType, ...]
    index: DType
    comparator: tuple[Step, ...]


@dataclass(frozen=True)
class TopK:
    """The best few in total order, and where they are. Of equals, the earlier is better."""

    dtype: DType
    largest: bool


def lower_sorting(fusion: Op) -> KernelCall:
    kind, calls = fusion.attrs["kind"], fusion.attrs["calls"]
    (rows, length), result = fusion.operands[0].shape, leaves(fusion.type)[0]
    kept = result.shape[1]
    extents = EXTENTS.pack(rows, length, kept)
    op = next(op for op in calls.ops if op.opcode in ("sort", "topk"))
    if kind == "topk":
        return KernelCall(TopK(result.dtype, bool(op.attrs["largest"])), extents)
    if kind == "argsort":
        dtypes = tuple(operand.dtype for operand in fusion.operands)
        return KernelCall(Argsort(dtypes, result.dtype, _steps(op.attrs["to_apply"])), extents)
    in_place = result.dtype.is_integer and kept == length
    return KernelCall(Sort(result.dtype, kept < length), extents, ((0, 0),) * in_place)


def _steps(comparator: Computation) -> tuple[Step, ...]:
    numbers: dict[Op, int] = {}
    steps: list[Step] = []
    (result,) = comparator.results
    used = {operand for op in comparator.ops for operand in op.operands} | {result}
    for op in comparator.ops:
        if op not in used:
            continue
        opcode, attr = op.opcode, None
        if opcode == "parameter":
            attr = op.attrs["number"]
        elif opcode == "constant" and op.array.size == 1:
            attr = op.attrs["value"].array.tobytes()
        elif opcode == "compare":
            attr = op.attrs["direction"], op.attrs.get("type") == "TOTALORDER"
        elif opcode == "reduce-precision":
            attr = op.attrs["exponent_bits"], op.attrs["mantissa_bits"]
        elif opcode in RETYPINGS and op.array.size == 1:
            opcode = "bitcast"
        elif opcode not in ELEMENTWISE:
            raise CompileError(f"a sort's comparator must be elementwise, and this has {opcode}")
        numbers[op] = len(steps)
        steps.append(Step(opcode, op.dtype, tuple(numbers[x] for x in op.operands), attr))
    return tuple(steps[: numbers[result] + 1])
