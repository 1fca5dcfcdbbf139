"""Chooses a nest's loop order, and which loop runs in the lanes of a vector.

Vectors run either *across* rows, each lane a row of its own, or *within* a row, along an axis that
each stage picks. The first suits maps and batches of small arrays, and the second long rows.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeVar

from hotplate.kernel.costs import COSTS
from hotplate.kernel.expressions import Axis, Expr, Number, mask_of, value_of, walk
from hotplate.kernel.form import (
    Buffer,
    KernelCall,
    Loop,
    Nest,
    Reduction,
    Sink,
    Stage,
    Store,
    buffers_of,
    flatten,
)
from hotplate.targets.cpu import CpuTarget

T = TypeVar("T")

LONGEST_SHUFFLED_STRIDE = 4
"""Up to here, whole vectors are loaded and the wanted elements picked out."""
LONGEST_RECORD = 16
SMALLEST_TILE = 8
WHOLE_POINTS = 1024
"""Loops with no more points than this are not split between threads."""
LANE_LOCAL_BYTES = 8192
LIGHT_BODY = 24
HEAVY_BODY = 400
SHORT_RUNNING = 4000
LONG_RUNNING = 4_000_000
TRIVIAL_WORK = 128


class Loops(NamedTuple):
    """The order of some axes, outermost first, and the one among them that is a vector."""

    order: tuple[int, ...]
    vector: int | None = None
    lanes: int = 1


class Schedule(NamedTuple):
    rows: Loops
    split: int
    """How many of the outer row loops are shared out among threads."""
    stages: tuple[Loops, ...]
    """One for each stage, in the order of `Nest.statements`."""
    level: int
    tiled: bool = False
    """Whether loads that are contiguous along the last row loop but one go through square tiles."""


def stride_along(offset: Expr, axis: Axis) -> Number | None:
    """The step of an `affine` along an axis, or None if it has no one step."""
    stride: Number = 0
    for term, coefficient in zip(offset.args, offset.attr[0]):
        if term is axis:
            stride = coefficient
        elif term.axes & axis.axes:
            return None
    return stride


def records(accesses: Iterable[tuple[Buffer, Expr, T]], vector: Axis) -> list[list[T]]:
    """Strided accesses that together cover consecutive memory, as the fields of a record do."""
    fields: dict[tuple[object, ...], dict[int, T]] = {}
    for buffer, offset, access in accesses:
        stride, (coefficients, start) = stride_along(offset, vector), offset.attr
        if isinstance(stride, int) and isinstance(start, int) and 1 < stride <= LONGEST_RECORD:
            fields.setdefault((stride, buffer, offset.args, coefficients), {})[start] = access
    return [
        [found[start] for start in sorted(found)]
        for (stride, *_), found in fields.items()
        if len(found) == stride == max(found) - min(found) + 1
    ]


def loaded_records(nodes: Iterable[Expr], vector: Axis) -> list[list[Expr]]:
    plain = [x for x in nodes if x.op == "load" and len(x.args) == 1 and x.attr.role != "local"]
    return records([(load.attr, load.args[0], load) for load in plain], vector)


def stored_records(sinks: Iterable[Sink], vector: Axis) -> list[list[Store]]:
    stores = [x for x in sinks if isinstance(x, Store) and x.buffer.role != "local"]
    return records([(store.buffer, store.offset, store) for store in stores], vector)


def is_transposed(node: Expr, along: Axis, across: Axis) -> bool:
    """Whether a value is a plain load, contiguous along one axis and far apart in another."""
    if node.op != "load" or len(node.args) > 1 or stride_along(node.args[0], along) != 1:
        return False
    stride = stride_along(node.args[0], across)
    return stride is not None and value_of(stride) > LONGEST_SHUFFLED_STRIDE


class _Body:
    """What one stage computes, and what that costs with each choice of vector."""

    def __init__(self, stage: Stage, rows: Sequence[Axis], repeats: int, target: CpuTarget) -> None:
        self.stage = stage
        self.repeats = repeats
        self.nodes = walk(stage.expressions())
        self.axes = [*rows, *stage.axes]
        self.folded = [axis for node in self.nodes if node.op == "fold" for axis in node.attr[0]]
        self.scanned = next((node.attr[0] for node in self.nodes if node.op == "scan"), None)
        self.reductions = [sink for sink in stage.sinks if isinstance(sink, Reduction)]
        self.points = math.prod([value_of(axis.extent) for axis in self.axes])
        self.weight = sum([COSTS.get(node.op, 1) for node in self.nodes if node.axes])
        self.work = self.weight
        if self.folded:
            self.work = sum([COSTS.get(x.op, 1) * self._times(x) for x in self.nodes if x.axes])
        self.loads = [node for node in self.nodes if node.op == "load"]
        sizes = [x.dtype.itemsize for x in self.nodes if x.axes and not _is_index(x)]
        sizes += [b.dtype.itemsize for sink in stage.sinks for b in buffers_of(sink)]
        widest = max(sizes)
        if widest == 8 and 8 * sizes.count(8) < self.weight:  # A few wide steps take two registers.
            widest = 4
        self.register_lanes = target.vector_bytes // widest

    def _times(self, node: Expr) -> int:
        """How often a value is computed at one point of the stage."""
        return math.prod([value_of(axis.extent) for axis in self.folded if axis.axes & node.axes])

    def cost(self, vector: Axis | None, *, across: bool = False) -> float:
        """Cycles, roughly."""
        if vector is None:
            return self.points * (self.work + len(self.stage.sinks))
        extent, lanes = value_of(vector.extent), self.register_lanes
        used = min(extent, lanes)
        cost = self.work
        fields = {x for record in loaded_records(self.loads, vector) for x in record}
        for load in self.loads:
            access = (
                3 if load in fields else self._access(load.attr, load.args[0], vector, across, used)
            )
            cost += access * self._times(load)
        stored = [x for record in stored_records(self.stage.sinks, vector) for x in record]
        for sink in self.stage.sinks:
            buffer = buffers_of(sink)[0]
            if isinstance(sink, Reduction) and not sink.offset.axes & vector.axes:
                if across and buffer.role == "shared" and self.stage.axes:
                    cost += 12
            else:
                stride = stride_along(sink.offset, vector)
                plain = stride in (1, -1) or (across and buffer.role == "local")
                cost += 1 if plain else 4 if sink in stored else 3 * used
        steps = self.points / extent * -(-extent // lanes)
        leaving = self.points / extent * (2 + 10 * len(self.reductions) * (not across))
        return steps * (cost + 12 * (self.scanned is vector)) + leaving

    def _access(self, buffer: Buffer, offset: Expr, vector: Axis, across: bool, used: int) -> int:
        stride = stride_along(offset, vector)
        if stride in (0, 1, -1) or (across and buffer.role == "local" and stride is not None):
            return 0
        shuffled = isinstance(stride, int) and 1 < stride <= LONGEST_SHUFFLED_STRIDE
        return 2 * value_of(stride or 0) if shuffled else 2 * used

    def _is_scattered(self, vector: Axis) -> bool:
        """Whether some access goes lane by lane, which no more registers would speed up."""
        offsets = [x.args[0] for x in self.loads] + [sink.offset for sink in self.stage.sinks]
        return any(stride_along(offset, vector) not in (0, 1, -1) for offset in offsets)

    def best_within(self) -> tuple[float, int | None]:
        choices = [i for i, axis in enumerate(self.stage.axes) if not axis.ordered]
        costs = [(self.cost(self.stage.axes[i]), i) for i in reversed(choices)]
        return min([*costs, (self.cost(None), None)], key=lambda pair: pair[0])

    def lanes(self, vector: Axis) -> int:
        """Several registers at once give independent chains, which hide latency."""
        chained = self.reductions or self.folded or self.scanned not in (None, vector)
        work = self.points * self.work * self.repeats
        if work < SHORT_RUNNING or self._is_scattered(vector):
            registers = 1
        elif self.weight <= LIGHT_BODY:
            registers = 4 if chained and self.scanned is not vector else 1
        elif self.weight <= HEAVY_BODY:  # Compile time grows with the registers, so it must pay.
            long_chain = self.weight > 4 * LIGHT_BODY and work >= 25 * LONG_RUNNING
            registers = 4 if long_chain else 2 if work >= LONG_RUNNING else 1
        else:
            registers = 1
        lanes, extent = self.register_lanes * registers, value_of(vector.extent)
        while lanes > self.register_lanes and (vector.multiple % lanes and extent < 8 * lanes):
            lanes //= 2
        return min(lanes, 1 << (extent - 1).bit_length())

    def loops(self, choice: int | None) -> Loops:
        axes = self.stage.axes
        last = [] if choice is None else [choice]
        if choice is not None and self.reductions and len(self.reductions) == len(self.stage.sinks):
            # Short reductions go inside a kept vector, so that their totals stay in registers.
            kept = mask_of(sink.offset for sink in self.reductions)
            reduced = [i for i, axis in enumerate(axes) if not axis.axes & kept]
            if choice not in reduced and math.prod(value_of(axes[i].extent) for i in reduced) <= 64:
                last += reduced
        if self.scanned is not None:
            along = axes.index(self.scanned)
            last = [*(i for i in last if i != along), along]
        order = (*(i for i in range(len(axes)) if i not in last), *last)
        return Loops(order, choice, 1 if choice is None else self.lanes(axes[choice]))


def _is_index(node: Expr) -> bool:
    return node.op in ("affine", "axis", "modulo", "quotient") or (
        node.op == "convert" and node.dtype.is_integer and node.dtype.bits == 64
    )


def schedule(call: KernelCall, target: CpuTarget) -> Schedule:
    nest: Nest = call.kernel
    in_body = {each for each in flatten(nest.body) if isinstance(each, Stage)}
    bodies = [
        _Body(each, nest.rows if each in in_body else (), call.repeats, target)
        for each in nest.statements()
        if isinstance(each, Stage)
    ]
    main = [body for body in bodies if body.stage in in_body]
    if len(bodies) == 1 and (tiled := _tiled(nest, bodies[0])):
        return tiled
    within = {body: body.best_within() for body in bodies}
    best, across = sum(within[body][0] for body in main), None
    if value_of(nest.local_bytes) <= LANE_LOCAL_BYTES and not any(a.ordered for a in nest.rows):
        for position in reversed(range(len(nest.rows))):
            cost = sum(body.cost(nest.rows[position], across=True) for body in main)
            if cost < best or (across is None and not any(body.stage.axes for body in main)):
                best, across = cost, position
    order = [i for i in range(len(nest.rows)) if i != across]
    if across is None:
        rows = Loops(tuple(order))
    else:
        heaviest = max(main, key=lambda body: body.weight * body.points)
        lanes = heaviest.lanes(nest.rows[across])
        if sum(body.weight for body in main) > HEAVY_BODY:
            lanes = min(lanes, heaviest.register_lanes)
        rows = Loops((*order, across), across, lanes)
    stages = tuple(
        body.loops(None if across is not None and body in main else within[body][1])
        for body in bodies
    )
    loops = any(isinstance(each, Loop) for each in nest.body)
    static = all(isinstance(axis.extent, int) for body in bodies for axis in body.axes)
    trivial = (
        static
        and not loops
        and call.repeats == 1
        and call.flops <= TRIVIAL_WORK
        and rows.lanes <= 4
    )
    return Schedule(rows, _split(nest, rows, main), stages, level=0 if trivial else 1)


def _tiled(nest: Nest, body: _Body) -> Schedule | None:
    rows = nest.rows
    long = [i for i, axis in enumerate(rows) if value_of(axis.extent) >= SMALLEST_TILE]
    if len(long) < 2 or body.stage.axes or body.folded or isinstance(nest.tasks, int):
        return None
    across = next((i for i in long if stride_along(body.stage.sinks[0].offset, rows[i]) == 1), None)
    for along in long if across is not None else ():
        assert across is not None
        if any(is_transposed(load, rows[along], rows[across]) for load in body.loads):
            order = (*(i for i in range(len(rows)) if i not in (along, across)), along, across)
            shortest = min(value_of(rows[along].extent), value_of(rows[across].extent))
            side = min(body.register_lanes, 16 if shortest >= 16 else SMALLEST_TILE)
            return Schedule(Loops(order, across, side), len(rows) - 1, (Loops(()),), 1, tiled=True)
    return None


def _split(nest: Nest, rows: Loops, bodies: list[_Body]) -> int:
    """Leaves short inner loops whole, while the others still give every task something."""
    extents = [value_of(nest.rows[i].extent) for i in rows.order]
    if isinstance(nest.tasks, int) and nest.chunks is None:
        return 0
    split = len(extents)
    while (
        split > 1
        and math.prod(extents[split - 1 :]) <= WHOLE_POINTS
        and math.prod(extents[: split - 1]) >= min(value_of(nest.tasks), 16)
    ):
        split -= 1
    return split
