"""Chooses the operations that join a product in its kernel.

Products are numbered in order, and each value is labelled with the latest product that it depends
on. A kernel takes only values with its own label, and reads only values with earlier ones, so no
choice can close a cycle.

Of the pointwise work after a product, a kernel takes whatever leads to a value that has to be
stored anyway, and its *stem*: the run of single uses, such as a scale and a bias, right after it.
Whoever needs some other value in between recomputes it from the stem's end, which then becomes an
output too. That is how GELU's input reaches its gradient.
"""

from __future__ import annotations

import functools
import heapq
from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple

import ml_dtypes

from hotplate.ir.graph import Computation, Op
from hotplate.ir.opcodes import ELEMENTWISE
from hotplate.ir.types import F8E8M0FNU, F32, PRED, S32, S64, ArrayType, DType
from hotplate.kernel.arithmetic import plain_combiner
from hotplate.kernel.contraction_lowering import PRODUCTS, REARRANGING
from hotplate.kernel.views import VIEW_OPCODES, NotStrided, View
from hotplate.passes.products.capabilities import Capabilities, is_depthwise

MOST_OPERATIONS = 96

_POINTWISE = ELEMENTWISE | {"bitcast-convert"}
_STEM = REARRANGING | {
    "add", "clamp", "convert", "divide", "maximum", "minimum", "multiply", "negate", "subtract",
}  # fmt: skip
# The loop nests can compute the operands of these on the way.
_ABSORBING = (
    _POINTWISE
    | VIEW_OPCODES
    | {"concatenate", "cumulative", "dynamic-slice", "dynamic-update-slice", "pad", "reduce"}
)


class Group(NamedTuple):
    """A kernel's operations. Those that others need, apart from `outputs`, also stay outside."""

    product: Op
    chains: tuple[list[Op], ...]
    """For each operand, what it is read through, the last one first."""
    epilogue: set[Op]
    outputs: list[Op]


class Selection:
    def __init__(
        self, computation: Computation, products: Collection[Op], capabilities: Capabilities
    ) -> None:
        self.capabilities = capabilities
        self.users = computation.users()
        self.results = set(computation.results)
        self.position = {op: i for i, op in enumerate(computation.ops)}
        self.latest: dict[Op, int] = {}
        for op, position in self.position.items():
            earlier = max([self.latest[x] for x in op.operands], default=-1)
            self.latest[op] = position if op in products else earlier
        self.outputs: set[Op] = set()
        """What the kernels so far store."""
        self.recomputed: set[Op] = set()
        """What they compute and do not store."""

    def choices(self, product: Op) -> Iterator[Group]:
        """Groups for a product, the most ambitious first. The last needs no view to compose."""
        operands = (self.operand_chain(product, 0), self.operand_chain(product, 1))
        members = self.followers(product)
        if len(members) > 1:
            kept, outputs = self.worth_keeping(product, members)
            yield Group(
                product, operands, kept - {product} | self.side_inputs(kept, product), outputs
            )
        yield Group(product, operands, set(), [product])
        yield Group(product, ([], []), set(), [product])

    def accept(self, group: Group) -> None:
        self.outputs.update(group.outputs)
        label = self.latest[group.product]
        self.recomputed.update(op for op in group.epilogue if self.latest[op] == label)

    def operand_chain(self, product: Op, side: int) -> list[Op]:
        """The views and exact conversions through which an operand is read, the last one first."""
        # The depthwise kernel needs both operands to move along contiguous channels.
        allowed = ({"reverse", "slice"} if side else set()) if is_depthwise(product) else None
        chain: list[Op] = []
        op = product.operands[side]
        while op not in self.outputs and _is_plain(op) and len(chain) < 8:
            exact = op.opcode == "convert" and _widens(op.operands[0].dtype, op.dtype)
            if not (exact or (self.is_view(op) if allowed is None else op.opcode in allowed)):
                break
            chain.append(op)
            op = op.operands[0]
        while chain and not _composes(chain):
            chain.pop()
        return chain

    def is_view(self, op: Op) -> bool:
        if op.opcode == "dynamic-slice":
            indices = op.operands[1:]
            return self.capabilities.dynamic_starts and all(i.dtype in (S32, S64) for i in indices)
        return op.opcode in VIEW_OPCODES

    def followers(self, product: Op) -> dict[Op, tuple[Any, ...]]:
        """What is pointwise in a product, in order, and how each has been rearranged."""
        members: dict[Op, tuple[Any, ...]] = {product: ()}
        label, storable = self.latest[product], self.storable_types(product)
        waiting = _Frontier(self.position, self.users[product], 1)
        for op in waiting:
            if self.latest[op] != label or not _is_plain(op) or len(members) >= MOST_OPERATIONS:
                continue
            if storable is not None and op.dtype.is_float and op.dtype not in storable:
                continue
            arrangements = {members.get(x) for x in op.operands if self.latest[x] == label}
            if len(arrangements) > 1 or (arrangement := arrangements.pop()) is None:
                continue
            if op.opcode in REARRANGING:
                members[op] = (*arrangement, op.shape, op.attrs.get("dimensions"))
            elif op.opcode in _POINTWISE:
                members[op] = arrangement
            elif _is_largest_magnitude(op):
                members[op] = arrangement
                continue
            else:
                continue
            waiting.extend(self.users[op])
        return members

    def storable_types(self, product: Op) -> frozenset[DType] | None:
        fp8 = all(x.dtype in self.capabilities.fp8_operands for x in product.operands)
        return self.capabilities.fp8_results if fp8 else None

    def worth_keeping(self, product: Op, members: Collection[Op]) -> tuple[set[Op], list[Op]]:
        """The followers that the kernel computes, and those that it stores."""
        anchors = [op for op in members if op.opcode == "reduce" or self.is_stored(op, members)]
        kept = _ancestors(anchors, members)
        end = product
        while end not in anchors and len(set(self.users[end])) == 1:
            following = self.users[end][0]
            wanted = following in kept or (following.opcode in _STEM and following in members)
            if not wanted or following.opcode == "reduce":
                break
            kept.add(end)
            end = following
        kept.add(end)
        needed = [op for op in kept if any(user not in kept for user in self.users[op])]
        between = {op for op in kept if op not in anchors}
        only_maxima = all(op.opcode == "reduce" for op in anchors)
        if end not in anchors and (only_maxima or end in _ancestors(needed, between)):
            anchors.append(end)
        return kept, anchors

    def is_stored(self, op: Op, members: Collection[Op]) -> bool:
        """Whether something needs a value in memory, directly or through further views."""
        pending = [op]
        while pending:
            value = pending.pop()
            if value in self.results:
                return True
            for user in self.users[value]:
                if user.opcode not in _ABSORBING:
                    return True
                if user.opcode in VIEW_OPCODES and user not in members:
                    pending.append(user)
        return False

    def side_inputs(self, kept: set[Op], product: Op) -> set[Op]:
        """Views of what the epilogue reads, and pointwise work that nothing else would store."""
        taken: set[Op] = set()
        owned = set(kept)
        operands = [x for op in kept if op is not product for x in op.operands if x not in kept]
        waiting = _Frontier(self.position, operands, -1)
        for op in waiting:
            if op in self.outputs or not _is_plain(op) or len(taken) >= MOST_OPERATIONS:
                continue
            alone = op not in self.results and all(user in owned for user in self.users[op])
            if op.opcode in _POINTWISE:
                whole = op.array.size == product.array.size
                if not (whole and (alone or op in self.recomputed)) and not (
                    alone and op.opcode == "convert"
                ):
                    continue
            elif not (self.is_view(op) or (op.opcode == "constant" and not op.shape)):
                continue
            taken.add(op)
            if alone:
                owned.add(op)
            waiting.extend(op.operands[:1] if op.opcode == "dynamic-slice" else op.operands)
        return taken


class _Frontier:
    """Visits operations once each, forwards (1) or backwards (-1), while more are added."""

    def __init__(self, position: dict[Op, int], ops: Iterable[Op], direction: int) -> None:
        self.position, self.direction = position, direction
        self.heap: list[tuple[int, Op]] = []
        self.seen: set[Op] = set()
        self.extend(ops)

    def extend(self, ops: Iterable[Op]) -> None:
        for op in ops:
            if op not in self.seen:
                self.seen.add(op)
                heapq.heappush(self.heap, (self.direction * self.position[op], op))

    def __iter__(self) -> Iterator[Op]:
        while self.heap:
            yield heapq.heappop(self.heap)[1]


def _ancestors(roots: Iterable[Op], within: Collection[Op]) -> set[Op]:
    found = {op for op in roots if op in within}
    pending = list(found)
    while pending:
        op = pending.pop()
        for x in () if op.opcode in PRODUCTS else op.operands:
            if x in within and x not in found:
                found.add(x)
                pending.append(x)
    return found


def _is_plain(op: Op) -> bool:
    """Whether a value is one real array, row-major and in the device's memory."""
    type_ = op.type
    return (
        isinstance(type_, ArrayType)
        and not (type_.layout or type_.space)
        and type_.dtype.kind != "complex"
    )


def _composes(chain: list[Op]) -> bool:
    try:
        functools.reduce(View.through, reversed(chain), View.of(chain[-1].operands[0].array))
    except NotStrided:
        return False
    return True


def _is_largest_magnitude(op: Op) -> bool:
    """Whether an operation is the maximum of a whole f32 array that cannot be negative."""
    if op.opcode != "reduce" or op.shape or op.dtype is not F32:
        return False
    values, initial = op.operands
    rectified = values.opcode == "maximum" and any(_number(x) == 0 for x in values.operands)
    return (
        plain_combiner(op.attrs["to_apply"]) == "maximum"
        and _number(initial) <= 0
        and (values.opcode == "abs" or rectified)
    )


def _number(op: Op) -> float:
    """The value of a constant scalar or of its broadcast, and otherwise NaN."""
    op = op.operands[0] if op.opcode == "broadcast" else op
    is_number = op.opcode == "constant" and not op.shape
    return float(op.attrs["value"].array) if is_number else float("nan")


@functools.cache
def _widens(source: DType, target: DType) -> bool:
    """Whether every value of one type is a value of another."""
    if source is F8E8M0FNU or target is F8E8M0FNU or PRED in (source, target):
        return source is PRED and target.bits >= 8 and target is not F8E8M0FNU
    if source.bits >= target.bits or "complex" in (source.kind, target.kind):
        return False
    if target.is_integer:
        return source.is_integer and (source.kind == "unsigned" or target.kind == "signed")
    digits = source.bits - 1 if source.is_integer else ml_dtypes.finfo(source.numpy).nmant
    return target.bits >= 16 and bool(digits <= ml_dtypes.finfo(target.numpy).nmant)
