"""Which operations keep rows apart: what fusion and lowering both reason with.

Cut an array, in row-major order, into R equal rows. An operation is *row-local* in an operand if
row r of its result needs only row r of that operand. That holds whenever R divides some number,
the edge's *limit*, so the limit of a path is a greatest common divisor. R = 1 always works.
"""

from __future__ import annotations

import math
from typing import Literal

from hotplate.ir.graph import Computation, Op
from hotplate.ir.opcodes import ELEMENTWISE
from hotplate.ir.types import Shape, leaves
from hotplate.kernel.policy import Policy

POINTWISE = ELEMENTWISE | {"bitcast-convert", "copy", "threefry"}
VIEWS = frozenset({
    "broadcast", "dynamic-slice", "iota", "pad", "reshape", "reverse", "slice", "transpose",
})  # fmt: skip
_SHAPELESS = POINTWISE | {"constant", "get-tuple-element", "parameter", "reshape"}
UNROLLED_EXTENT = 4
"""A last dimension this short is written out, so that vectors can run along a longer one."""
SMALL_UPDATE = 64
"""An array this small is updated by selecting, which fuses, and not in place."""
FEW_ROWS = 32

ReduceMode = Literal["row", "total", "fold"]


def shape_of(op: Op) -> Shape:
    """The shape of an operation's results, which all have the same."""
    return leaves(op.type)[0].shape


def is_roll(op: Op) -> bool:
    """Whether a concatenation only rearranges one array."""
    pieces = op.operands
    sources = {piece.operands[0] if piece.opcode == "slice" else piece for piece in pieces}
    return len(sources) == 1 and len(pieces) <= 3


def is_view(op: Op) -> bool:
    """Whether an operation only moves elements, so that computing it twice costs nothing."""
    return op.opcode in VIEWS or (op.opcode == "concatenate" and is_roll(op))


def is_flat(computation: Computation) -> bool:
    """Whether a fusion treats all of its last dimension alike, so that it joins the one before."""
    return all(op.opcode in _SHAPELESS or _spares_last_dimension(op) for op in computation.ops)


def _spares_last_dimension(op: Op) -> bool:
    if op.opcode == "broadcast":
        return op.operands[0].array.size == 1
    if op.opcode == "pad":
        return bool(op.shape) and op.attrs["padding"][-1] == (0, 0, 0)
    return op.opcode in ("dynamic-slice", "slice") and op.shape[-1:] == op.operands[0].shape[-1:]


def updated_operands(op: Op) -> int:
    """How many of its first operands an operation overwrites with its results."""
    if op.opcode == "scatter":
        return len(op.operands) // 2
    return int(op.opcode == "dynamic-update-slice" and op.array.size > SMALL_UPDATE)


def _leading(shape: Shape, untouched: list[bool]) -> int:
    """The size of the leading dimensions that are untouched or have one element."""
    count = next((d for d, size in enumerate(shape) if size > 1 and not untouched[d]), len(shape))
    return math.prod(shape[:count])


def reduce_mode(op: Op, policy: Policy) -> ReduceMode:
    """Whether a reduction runs along each row, across the rows, or serially for each result."""
    shape, reduced = op.operands[0].shape, op.attrs["dimensions"]
    long = [d for d, size in enumerate(shape) if size > 1]
    length = math.prod(shape[d] for d in reduced)
    if length == 1:
        return "fold"
    keeps_minor = long[-1] not in reduced
    if long[0] in reduced:
        few = length < FEW_ROWS if keeps_minor else length <= UNROLLED_EXTENT
        return "total" if policy.totals and not few else "fold"
    kept_in_row = math.prod(shape) // length // edge_limit(op, 0)
    return "fold" if kept_in_row > policy.row_elements else "row"


def own_limit(op: Op, policy: Policy) -> int:
    """What the number of rows must divide, for an operation to be computed a row at a time."""
    opcode = op.opcode
    if opcode == "reduce":
        mode = reduce_mode(op, policy)
        if mode == "total":
            shape = op.operands[0].shape
            return _leading(shape, [d in op.attrs["dimensions"] for d in range(len(shape))])
        if mode == "row":
            return edge_limit(op, 0)
    elif opcode in ("cumulative", "select-and-scatter", "concatenate"):
        return edge_limit(op, 0)
    elif opcode == "scatter":
        return 1
    elif updated_operands(op):
        return op.operands[1].array.size
    return math.prod(shape_of(op))


def stage_limit(op: Op, position: int, policy: Policy) -> int:
    """Like `edge_limit`, but a reduction across rows takes its inputs a row at a time."""
    is_input = op.opcode == "reduce" and position < len(op.operands) // 2
    if is_input and reduce_mode(op, policy) == "total":
        return own_limit(op, policy)
    return edge_limit(op, position)


def edge_limit(op: Op, position: int) -> int:
    """The limit of the edge from one operand."""
    opcode, attrs, shape = op.opcode, op.attrs, op.operands[position].shape
    if opcode in POINTWISE or opcode == "reshape":
        return math.prod(shape)
    result = shape_of(op)
    dimensions = range(len(shape))
    match opcode:
        case "broadcast" | "transpose":
            pairs = enumerate(attrs["dimensions"])
            order = list(pairs) if opcode == "broadcast" else [(b, a) for a, b in pairs]
            return _shared_prefix(shape, result, dict(order))
        case "slice" | "dynamic-slice" | "concatenate" if shape:
            return _until(shape, [a != b for a, b in zip(shape, result)])
        case "pad" if position == 0:
            return _until(shape, [entry != (0, 0, 0) for entry in attrs["padding"]])
        case "reverse" | "reduce":
            return _leading(shape, [d not in attrs["dimensions"] for d in dimensions])
        case "cumulative":
            return _leading(shape, [d != attrs["dimension"] for d in dimensions])
        case "reduce-window" | "select-and-scatter" if shape:
            return _until(shape, [window[:5] != (1, 1, 0, 0, 1) for window in attrs["window"]])
        case "dynamic-update-slice" if position == 0:
            return math.prod(shape)
        case "dynamic-update-slice" if position == 1:
            if updated_operands(op):  # Then the rows are the update's.
                return math.prod(shape)
            return _leading(result, [a == b for a, b in zip(shape, result)])
        case "dot":
            numbers = attrs["dimensions"]
            kept = list(numbers.rhs_batch if position else numbers.lhs_batch)
            if position == 0:
                kept += [d for d in dimensions if d not in (*kept, *numbers.lhs_contracting)]
            return _shared_prefix(shape, result, {d: i for i, d in enumerate(kept)})
        case "gather":
            numbers = attrs["indexing"]
            batch = [d for d in range(len(result)) if d not in numbers.window]
            sources = [d for d in range(op.operands[1].array.rank) if d != numbers.index_vector]
            places = dict(zip(sources, batch))
            if position == 0:
                places = {
                    a: places[b] for a, b in zip(numbers.operand_batch, numbers.indices_batch)
                }
            return _shared_prefix(shape, result, places)
    return 1


def _until(shape: Shape, touched: list[bool]) -> int:
    return math.prod(shape[: touched.index(True)] if True in touched else shape)


def _shared_prefix(shape: Shape, result: Shape, places: dict[int, int]) -> int:
    """The size of the leading dimensions of an operand that are also the result's."""
    limit = 1
    long = (d for d, size in enumerate(shape) if size > 1)
    for d, place in zip(long, (d for d, size in enumerate(result) if size > 1)):
        if places.get(d) != place:
            break
        limit *= shape[d]
    return limit


def rereading(op: Op, position: int) -> int:
    """How many elements of an operand one element of the result needs."""
    opcode = op.opcode
    if opcode == "reduce":
        shape = op.operands[position].shape
        return math.prod(shape[d] for d in op.attrs["dimensions"]) if shape else 1
    if opcode in ("reduce-window", "select-and-scatter"):
        return math.prod(window.size for window in op.attrs["window"])
    if opcode == "dot":
        return math.prod(op.operands[0].shape[d] for d in op.attrs["dimensions"].lhs_contracting)
    if opcode == "convolution":
        kernel = op.operands[1]
        return kernel.array.size // int(kernel.shape[op.attrs["dim_labels"].kernel_output_feature])
    return 1
