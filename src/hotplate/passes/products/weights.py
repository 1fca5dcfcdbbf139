"""Transposes a loop's weights once, before the loop, where a kernel would do so on every trip."""

from __future__ import annotations

from hotplate.ir.attributes import DotDimensions
from hotplate.ir.builder import Builder
from hotplate.ir.graph import Computation, Module, Op
from hotplate.ir.rewriting import Replacement, rebuild, rewrite_module, with_attrs
from hotplate.passes.context import PassContext
from hotplate.passes.hoist import move_out
from hotplate.passes.products.capabilities import capabilities_of, deserves_kernel

_LEAST_TRIPS = 4
_MOST_BYTES = 16 << 20
"""Larger weights come from main memory, which is no faster for either order."""
_MANY_ROWS = 128
"""With this many rows to multiply, packing costs next to nothing."""


def pack_weights(module: Module, context: PassContext) -> Module:
    capabilities = capabilities_of(context.target)

    def visit(b: Builder, loop: Op) -> Replacement:
        body = loop.attrs["body"]
        has_work = any(op.opcode in ("dot", "while") for op in body.ops)
        if not has_work or (loop.attrs.get("trip_count") or _LEAST_TRIPS) < _LEAST_TRIPS:
            return None
        unchanging = {x for x, y in zip(body.parameters, body.results) if x is y}
        packed: dict[Op, Op] = {}

        def use_packed(inner: Builder, op: Op) -> Replacement:
            if op.opcode != "dot" or not deserves_kernel(op, capabilities):
                return None
            for side in (1, 0):
                weights = op.operands[side]
                if weights in unchanging and _gains(op, side):
                    if weights not in packed:
                        packed[weights] = inner.transpose(weights, (1, 0))
                    return _with_transposed(inner, op, side, packed[weights])
            return None

        body = rebuild(body, use_packed)
        moved = [*packed.values(), *_packed_for_inner_loops(body, unchanging)]
        if not moved:
            return None
        moved = list(dict.fromkeys(moved))
        return move_out(b, with_attrs(loop, body=body), [*body.parameters, *moved], moved)

    return rewrite_module(module, {"while": visit})


def _gains(dot: Op, side: int) -> bool:
    """Whether an operand is a matrix, for a few rows of the other, that is better transposed."""
    weights, numbers = dot.operands[side], dot.attrs["dimensions"]
    if len(weights.shape) != 2 or numbers.lhs_batch or len(numbers[side]) != 1:
        return False
    (summed,) = numbers[side]
    depth, columns = weights.shape[summed], weights.shape[1 - summed]
    rows = dot.array.size // columns
    if rows >= min(columns, _MANY_ROWS) or weights.array.nbytes > _MOST_BYTES:
        return False
    # Vectors can run along long sums as well as along columns, and better if those are few.
    long_sums = depth >= 128 and rows <= 8
    return not long_sums if summed == 1 else long_sums and columns < 48


def _with_transposed(b: Builder, dot: Op, side: int, weights: Op) -> Op:
    operands, contracting = list(dot.operands), list(dot.attrs["dimensions"][:2])
    operands[side], contracting[side] = weights, (1 - contracting[side][0],)
    return b.insert(with_attrs(dot.with_operands(operands), dimensions=DotDimensions(*contracting)))


def _packed_for_inner_loops(body: Computation, unchanging: set[Op]) -> list[Op]:
    loops = [op for op in body.ops if op.opcode == "while"]
    transposes = [x for loop in loops for x in loop.operands if x.opcode == "transpose"]
    return [x for x in transposes if x.operands[0] in unchanging]
