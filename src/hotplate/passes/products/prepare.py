"""Gives each product the operands that its target's kernels take.

FP8 operands are freed of their scales, `(a * s) @ (b * t)` becoming `(a @ b) * s * t`, or widened
where the target cannot multiply them. Convolutions are normalised, and a long sum with few results
is cut into parts.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from hotplate.ir.attributes import DotDimensions
from hotplate.ir.builder import Builder
from hotplate.ir.graph import Module, Op
from hotplate.ir.rewriting import rewrite_module
from hotplate.ir.types import BF16, F8E8M0FNU, F32, F64, PRED, ArrayType, DType
from hotplate.kernel.arithmetic import working_type
from hotplate.kernel.contraction_lowering import PRODUCTS, REARRANGING, accumulator_of
from hotplate.kernel.locality import UNROLLED_EXTENT, rereading
from hotplate.passes.context import PassContext
from hotplate.passes.products.capabilities import (
    FP8_TYPES,
    Capabilities,
    capabilities_of,
    deserves_kernel,
)
from hotplate.passes.products.convolutions import normalise

_FEW_RESULTS = 1024
_LEAST_PART = 4096
_MOST_PARTS = 64


def prepare_products(module: Module, context: PassContext) -> Module:
    capabilities = capabilities_of(context.target)

    def prepare(b: Builder, op: Op) -> Op | None:
        if not deserves_kernel(op, capabilities):
            return _as_sum(b, op) if op.opcode == "dot" else None
        found = [_quantised(operand) for operand in op.operands]
        both = [each for each in found if each is not None]
        exact = not any(each.scaling for each in both)
        if len(both) == 2 and op.dtype is not F64 and (exact or not context.settings.strict):
            return _scaled_product(b, op, both, capabilities)
        operands = [
            b.convert(x, BF16) if _must_widen(x.dtype, capabilities) else x for x in op.operands
        ]
        return _product(b, op.with_operands(operands), capabilities)

    return rewrite_module(module, dict.fromkeys(PRODUCTS, prepare))


def _as_sum(b: Builder, dot: Op) -> Op | None:
    """Inner products as a reduction, which a loop nest runs in vectors along the sum."""
    numbers, dtype = dot.attrs["dimensions"], working_type(dot.dtype)
    depth = rereading(dot, 0)
    is_inner = all(x.array.size == dot.array.size * depth for x in dot.operands)
    if not is_inner or depth <= UNROLLED_EXTENT or dtype is PRED:
        return None
    factors = []
    for side, x in enumerate(dot.operands):
        bound = numbers[2 + side] + numbers[side]
        ordered = b.transpose(x, (*bound, *[d for d in range(x.array.rank) if d not in bound]))
        factors.append(b.convert(b.reshape(ordered, (*dot.shape, depth)), dtype))
    return b.convert(b.reduce_with("add", b.multiply(*factors), 0, [dot.array.rank]), dot.dtype)


def _must_widen(dtype: DType, capabilities: Capabilities) -> bool:
    # E8M0 has no zero, with which a kernel could fill the lanes that it does not load.
    lone = dtype.is_float and dtype.bits <= 8 and capabilities.fp8_operands != FP8_TYPES
    return lone or dtype is F8E8M0FNU


def _product(b: Builder, op: Op, capabilities: Capabilities) -> Op:
    if op.opcode == "convolution":
        return normalise(b, op, capabilities)
    parts = 1 if capabilities.splits_depth else _parts_of_depth(op)
    return _in_parts(b, op, parts) if parts > 1 else b.insert(op)


def _parts_of_depth(dot: Op) -> int:
    """Into how many equal parts to cut a sum whose results are too few to share among threads."""
    lhs, numbers = dot.operands[0], dot.attrs["dimensions"]
    if dot.array.size > _FEW_RESULTS or dot.dtype is not accumulator_of(dot):
        return 1
    extent = lhs.shape[numbers.lhs_contracting[0]]
    most = min(
        math.prod([lhs.shape[d] for d in numbers.lhs_contracting]) // _LEAST_PART, _MOST_PARTS
    )
    return next((parts for parts in range(most, 1, -1) if extent % parts == 0), 1)


def _in_parts(b: Builder, dot: Op, parts: int) -> Op:
    """The sum of a batch of shorter products."""
    numbers, operands, summed, batch = dot.attrs["dimensions"], [], [], []
    for side, x in enumerate(dot.operands):
        cut = numbers[side][0]
        operands.append(
            b.reshape(x, (*x.shape[:cut], parts, x.shape[cut] // parts, *x.shape[cut + 1 :]))
        )
        summed.append(tuple(d + (d >= cut) for d in numbers[side]))
        batch.append((cut, *[d + (d > cut) for d in numbers[2 + side]]))
    attrs = {**dot.attrs, "dimensions": DotDimensions(*summed, *batch)}
    partial = b.emit("dot", operands, ArrayType(dot.dtype, (parts, *dot.shape)), **attrs)
    return b.reduce_with("add", partial, 0, [0])


class _Quantised(NamedTuple):
    """An operand that is FP8 values, perhaps converted and scaled, and then rearranged."""

    values: Op
    scaling: tuple[str, Op] | None
    rearranging: list[Op]


def _quantised(operand: Op) -> _Quantised | None:
    rearranging: list[Op] = []
    while operand.opcode in REARRANGING:
        rearranging.insert(0, operand)
        operand = operand.operands[0]
    scaling = None
    if operand.opcode in ("multiply", "divide"):
        x, y = operand.operands
        if operand.opcode == "multiply" and _is_splat(x):
            x, y = y, x
        if not _is_splat(y):
            return None
        scaling, operand = (operand.opcode, y.operands[0]), x
    if operand.opcode == "convert" and operand.dtype.is_float and operand.dtype.bits >= 16:
        operand = operand.operands[0]
    elif scaling:
        return None
    return _Quantised(operand, scaling, rearranging) if operand.dtype in FP8_TYPES else None


def _is_splat(op: Op) -> bool:
    return op.opcode == "broadcast" and not op.operands[0].shape


def _scaled_product(b: Builder, op: Op, pair: list[_Quantised], capabilities: Capabilities) -> Op:
    types = [each.values.dtype for each in pair]
    native = capabilities.fp8_operands.issuperset(types) and (
        capabilities.two_e5m2 or not all("e5m2" in dtype.name for dtype in types)
    )
    if op.attrs.get("precision") == "highest" and capabilities.fp8_operands != FP8_TYPES:
        native = False  # FP8 matrix instructions may keep their sums in less than f32.
    operands = []
    for each in pair:
        x = each.values
        for step in each.rearranging:
            x = b.emit(step.opcode, (x,), ArrayType(x.dtype, step.shape), **step.attrs)
        operands.append(x if native else b.convert(x, BF16))
    wide = Op(op.opcode, tuple(operands), ArrayType(F32, op.shape), op.attrs, op.location)
    result = _product(b, wide, capabilities)
    for opcode, scale in [each.scaling for each in pair if each.scaling]:
        result = b.binary(opcode, result, b.broadcast(b.convert(scale, F32), op.shape))
    return b.convert(result, op.dtype)
