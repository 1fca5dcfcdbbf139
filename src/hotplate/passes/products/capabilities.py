"""What each target's product kernels can do, by architecture and toolkit version."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple, cast

from hotplate.ir.graph import Op
from hotplate.ir.types import DTYPES, F8E8M0FNU, F16, F32, DType

if TYPE_CHECKING:
    from hotplate.targets.base import Target
    from hotplate.targets.gpu import GpuTarget

FP8_TYPES = frozenset(t for t in DTYPES.values() if t.is_float and t.bits == 8) - {F8E8M0FNU}
LEAST_MULTIPLY_ADDS = 1000
"""A product with less work for each element of its batch is left to the loop nests."""

LEAST_MATRIX = 17
"""So is one with a smaller operand, such as a rotation of many points."""


class Capabilities(NamedTuple):
    fp8_operands: frozenset[DType]
    """The FP8 types that are multiplied as they are. Others are widened."""
    two_e5m2: bool
    """Whether both operands may have two bits of significand."""
    fp8_results: frozenset[DType] | None
    """The float types in which a product of FP8 operands may be stored. None is all."""
    depthwise: bool
    """Whether there is a kernel for depthwise convolutions, which also does their padding."""
    dynamic_starts: bool
    """Whether a `dynamic-slice` can be read in place."""
    splits_depth: bool
    """Whether the back end itself shares out a long sum that has few results."""


_CPU = Capabilities(FP8_TYPES, True, None, depthwise=True, dynamic_starts=True, splits_depth=False)

# For each vendor, newest first: the least toolkit, whether it has FP8, and `fp8_results`.
_TOOLKITS = {
    "nvidia": (((12, 0), True, None), ((0, 0), False, None)),
    "amd": (((6, 2), True, None), ((6, 0), True, frozenset({F16, F32})), ((0, 0), False, None)),
}


def capabilities_of(target: Target) -> Capabilities:
    if target.family == "cpu":
        return _CPU
    gpu = cast("GpuTarget", target)
    _, has_fp8, results = next(row for row in _TOOLKITS[gpu.vendor] if gpu.toolkit >= row[0])
    operands = frozenset(gpu.fp8_types if has_fp8 else ())
    return Capabilities(
        operands, False, results, depthwise=False, dynamic_starts=False, splits_depth=True
    )


def is_depthwise(op: Op) -> bool:
    """Whether this is a convolution of many groups with one channel each, or its gradient."""
    if op.opcode != "convolution":
        return False
    groups = op.attrs["feature_group_count"] * op.attrs["batch_group_count"]
    return bool(groups >= 4 and groups == op.operands[0].shape[grouped_dimension(op)])


def grouped_dimension(convolution: Op) -> int:
    """The dimension of a convolution's input that its groups divide."""
    labels = convolution.attrs["dim_labels"]
    by_batch = convolution.attrs["batch_group_count"] > 1
    return int(labels.input_batch if by_batch else labels.input_feature)


def deserves_kernel(op: Op, capabilities: Capabilities) -> bool:
    """Whether a dot or a convolution is better as a contraction than as a loop nest."""
    lhs, rhs = op.operands
    if op.dtype.kind == "complex" or any(x.dtype.is_float != op.dtype.is_float for x in (lhs, rhs)):
        return False
    if op.opcode == "dot":
        numbers = op.attrs["dimensions"]
        depth = math.prod([lhs.shape[d] for d in numbers.lhs_contracting])
        outputs = math.prod(op.shape[len(numbers.lhs_batch) :])
        batch = op.array.size // max(outputs, 1)
        if min(lhs.array.size, rhs.array.size) < batch * LEAST_MATRIX:
            return False
    else:
        if is_depthwise(op) and not capabilities.depthwise:
            return False
        depth = rhs.array.size // max(op.shape[op.attrs["dim_labels"].output_feature], 1)
        outputs = op.array.size
    return depth > 1 and outputs > 1 and depth * outputs >= LEAST_MULTIPLY_ADDS
