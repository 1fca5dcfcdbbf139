"""Chooses which operations share a kernel.

The walk goes from the last operation to the first, so each value is computed as late as it can be.
An operation joins the first group that reads it, in one of two ways. If each element is wanted
about once, it is *inlined*, at whatever index the reader asks for. Otherwise it is *kept* for the
row, which is possible if the group's rows divide the limit of every path to it (`locality.py`), and
may cost the group some of its rows. Then groups that read the same large value merge, so that it
crosses memory once, or not at all.

Each choice looks only at an operation's neighbours, so an edit elsewhere does not change it.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter
from typing import NamedTuple

from hotplate.ir.graph import Computation, Op
from hotplate.ir.types import leaves
from hotplate.kernel.locality import (
    POINTWISE,
    UNROLLED_EXTENT,
    is_view,
    own_limit,
    reduce_mode,
    rereading,
    stage_limit,
    updated_operands,
)
from hotplate.kernel.policy import Policy
from hotplate.passes.fusion.groups import Group, Order
from hotplate.passes.fusion.traits import (
    ends_kernel,
    fits_in_nest,
    is_cheap,
    is_scalar_constant,
    iteration_size,
    repeatable,
)

MOST_MEMBERS = 400
DEEPEST_INLINING = 64
MOST_INLINED_COPIES = 4
LARGE_ENOUGH_TO_SHARE = 4096
GATHER_PENALTY = 4


class Demand(NamedTuple):
    """What one group wants of a value."""

    points: dict[object, int]
    """For each different index, how many elements are read."""
    limit: int
    """Of all paths from the value to the group's results. Zero if it must come from memory."""
    depth: int = 0

    def __or__(self, other: Demand) -> Demand:
        limit = math.gcd(self.limit, other.limit) if self.limit and other.limit else 0
        return Demand(self.points | other.points, limit, max(self.depth, other.depth))


FROM_MEMORY = Demand({}, 0)


class Grouped(NamedTuple):
    groups: list[Group]
    homes: dict[Op, Group]
    """The group whose result each stored value is."""


class Grouping:
    def __init__(self, computation: Computation, policy: Policy) -> None:
        self._computation = computation
        self._policy = policy
        self._order = Order()
        self._demands: dict[Op, list[tuple[Group, Demand]]] = {op: [] for op in computation.ops}
        self._homes: dict[Op, Group] = {}
        self._results = set(computation.results)
        self._uses = Counter([x for op in computation.ops for x in op.operands])
        self._repeatable = repeatable(computation, self._uses)
        self._next_effect: Group | None = None

    def run(self) -> Grouped:
        for op in reversed(self._computation.ops):
            demands = self._demands_on(op)
            if op.opcode == "get-tuple-element":
                source = op.operands[0]
                self._demands[source] += demands.items()
                if op in self._results:
                    self._results.add(source)
                if not fits_in_nest(source):
                    self._merge_readers(op, demands)
            elif is_scalar_constant(op) or op in self._repeatable:
                self._repeat(op, demands)
            elif fits_in_nest(op):
                self._place(op, demands)
            else:
                self._keep_apart(op, demands)
                if op.opcode in ("bitcast", "parameter"):
                    self._merge_readers(op, demands)
        homes = {op: group.current() for op, group in self._homes.items()}
        return Grouped(list(self._order), homes)

    def _demands_on(self, op: Op) -> dict[Group, Demand]:
        demands: dict[Group, Demand] = {}
        for group, demand in self._demands.pop(op):
            group = group.current()
            demands[group] = demands[group] | demand if group in demands else demand
        return demands

    # The four fates of an operation.

    def _keep_apart(self, op: Op, demands: dict[Group, Demand]) -> None:
        group = self._homes[op] = self._order.prepend(0, 0)
        group.members.add(op)
        group.consumers = dict.fromkeys(demands, 0)
        for operand in op.operands:
            self._demands[operand].append((group, FROM_MEMORY))
        if op.attrs.get("has_side_effect") or op.opcode in ("conditional", "while"):
            if self._next_effect is not None:
                group.feed(self._next_effect, 0)
            self._next_effect = group

    def _repeat(self, op: Op, demands: dict[Group, Demand]) -> None:
        unserved = {
            group: demand
            for group, demand in demands.items()
            if not demand.limit or demand.depth > DEEPEST_INLINING or _reads_overwritten(op, group)
        }
        stored = bool(unserved) or op in self._results
        if stored and op.opcode in POINTWISE:
            self._place(op, demands)
            return
        for group, demand in demands.items():
            if group not in unserved:
                self._add(op, group, demand)
        if stored and (op.opcode == "constant" or is_bitcast(op)):
            self._keep_apart(op, unserved)
        elif stored:
            self._settle(op, self._start(op), unserved)

    def _place(self, op: Op, demands: dict[Group, Demand]) -> None:
        first = max(demands, key=lambda group: group.place, default=None)
        shared = len(demands) > 1 or op in self._results
        if first is not None and self._join(op, first, demands[first], shared=shared):
            del demands[first]
        else:
            first = self._start(op)
        self._settle(op, first, demands)

    def _start(self, op: Op) -> Group:
        group = self._order.prepend(own_limit(op, self._policy), iteration_size(op))
        bases = op.operands[: updated_operands(op)]
        group.overwritten = {_memory_of(base) for base in bases}
        # Among several readers of what it overwrites, it has to stay the last.
        contested = any(self._uses[base] > 1 or base.opcode == "reshape" for base in bases)
        group.alone = contested or op.opcode in ("scatter", "select-and-scatter")
        self._add(op, group, Demand({op: _size(op)}, group.rows))
        return group

    def _join(self, op: Op, group: Group, demand: Demand, *, shared: bool) -> bool:
        if not demand.limit or ends_kernel(op) or len(group.members) >= MOST_MEMBERS:
            return False
        one_thread = group.rows == 1 and group.widest > self._policy.serial_elements
        if _reads_overwritten(op, group) or (one_thread and not is_cheap(op)):
            return False
        size, widest = _size(op), max(group.widest, iteration_size(op))
        if widest > max(16 * group.widest, self._policy.serial_elements) and self._has_sibling(op):
            return False  # Sharing its large operand saves more than sharing its small result.
        limit = math.gcd(demand.limit, self._limit_as_input(op))
        rows = math.gcd(group.rows, limit)
        streams = op.opcode in POINTWISE and list(demand.points.values()) == [size]
        aligned = rows == group.rows and (streams or self._suits(rows, iteration_size(op), group))
        if not shared and self._can_inline(op, demand, aligned=aligned):
            self._add(op, group, demand._replace(depth=0) if aligned else demand)
            return True
        if not aligned and not self._suits(rows, widest, group):
            return False
        group.rows, group.widest = rows, widest
        self._add(op, group, Demand({op: size}, limit))
        return True

    def _has_sibling(self, op: Op) -> bool:
        if op.opcode != "reduce":
            return False
        source = op.operands[0]
        while self._uses[source] == 1 and (is_cheap(source) or source.opcode == "reshape"):
            source = source.operands[0]
        return self._uses[source] > 1 and fits_in_nest(source) and not is_view(source)

    def _limit_as_input(self, op: Op) -> int:
        """What the rows must divide if later stages of the same kernel are to read `op`."""
        if op.opcode == "reduce" and reduce_mode(op, self._policy) == "total":
            return 1
        return 0 if ends_kernel(op) else own_limit(op, self._policy)

    def _can_inline(self, op: Op, demand: Demand, *, aligned: bool) -> bool:
        if op.opcode == "cumulative" or (demand.depth > DEEPEST_INLINING and not aligned):
            return False
        if op.opcode == "concatenate" and op.shape[op.attrs["dimension"]] > UNROLLED_EXTENT:
            return False
        looped = rereading(op, 0) > UNROLLED_EXTENT
        if op.opcode == "reduce" and looped and reduce_mode(op, self._policy) != "fold":
            return False
        size = _size(op)
        if size == 1:
            return not looped
        reads = sum(demand.points.values())
        return len(demand.points) <= MOST_INLINED_COPIES and reads <= size + size // 2 * is_cheap(
            op
        )

    def _suits(self, rows: int, widest: int, *groups: Group) -> bool:
        """Whether rows of this number stay in cache, and leave the threads something to share."""
        if rows == 1 and any(group.rows > 1 for group in groups):
            return widest <= self._policy.serial_elements
        return widest <= rows * self._policy.row_elements

    def _add(self, op: Op, group: Group, demand: Demand) -> None:
        group.members.add(op)
        points, limit, depth = demand
        if op.opcode in POINTWISE:
            inner = Demand(points, limit, depth + 1)
            for operand in op.operands:
                self._demands[operand].append((group, inner))
            return
        overwritten, reads = updated_operands(op), sum(points.values())
        for position, operand in enumerate(op.operands):
            inner = FROM_MEMORY
            if position >= overwritten:
                share = _share(op, position, reads)
                seen: dict[object, int] = {
                    (op, position, point): count * share // reads or 1
                    for point, count in points.items()
                }
                own = stage_limit(op, position, self._policy)
                inner = Demand(seen, math.gcd(limit, own), depth + 1)
            self._demands[operand].append((group, inner))

    # Merging.

    def _settle(self, op: Op, home: Group, readers: dict[Group, Demand]) -> None:
        """Records who reads an operation from memory, and spares them that where it can."""
        self._homes[op] = home
        own = self._limit_as_input(op)
        for reader, demand in readers.items():
            cut = own and demand.limit and not _reads_overwritten(op, reader)
            home.feed(reader, math.gcd(own, demand.limit) if cut else 0)
        for reader in sorted(readers, key=lambda group: -group.place):
            self._merge(home.current(), reader.current(), home.current().rows, _size(op))

    def _merge_readers(self, op: Op, demands: dict[Group, Demand]) -> None:
        if len(demands) < 2 or op.array.size < LARGE_ENOUGH_TO_SHARE:
            return
        readers = sorted((g for g in demands if demands[g].limit), key=lambda group: -group.place)
        for first, second in itertools.pairwise(readers):
            limit = math.gcd(demands[first].limit, demands[second].limit)
            self._merge(first.current(), second.current(), limit, op.array.size)

    def _merge(self, first: Group, second: Group, limit: int, shared_size: int) -> None:
        if first is second or first.alone or second.alone:
            return
        early, late = (first, second) if first.place > second.place else (second, first)
        widest, between = max(early.widest, late.widest), early.readers().get(late, limit)
        rows = math.gcd(early.rows, late.rows, limit, between)
        if (
            between
            and 4 * shared_size >= widest
            and len(early.members) + len(late.members) <= MOST_MEMBERS
            and self._suits(rows, widest, early, late)
            and self._order.merge(early, late)
        ):
            early.rows, early.widest = rows, widest


def is_bitcast(op: Op) -> bool:
    return op.opcode == "reshape" and op.array.layout is op.operands[0].array.layout is None


def _size(op: Op) -> int:
    return leaves(op.type)[0].size


def _share(op: Op, position: int, reads: int) -> int:
    """How many elements of an operand are read, when so many of the result are."""
    size = op.operands[position].array.size
    if op.opcode == "gather":
        return reads * GATHER_PENALTY if position == 0 else reads * size // _size(op)
    if op.opcode == "concatenate" or ends_kernel(op):
        return reads * size * rereading(op, position) // _size(op)
    return reads * rereading(op, position)


def _memory_of(op: Op) -> Op:
    while op.opcode in ("bitcast", "reshape"):
        op = op.operands[0]
    return op


def _reads_overwritten(op: Op, group: Group) -> bool:
    """Whether computing `op` in a group would read an array while the group updates it."""
    if not group.overwritten:
        return False
    for operand in op.operands:
        while _memory_of(operand) not in group.overwritten:
            if not (is_view(operand) and operand.operands):
                break
            operand = operand.operands[0]
        else:
            return True
    return False
