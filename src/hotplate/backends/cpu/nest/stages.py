"""Emits statements: the loops of stages, their sinks, and while loops."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

from hotplate.backends.cpu.llvm import Value, Variable
from hotplate.backends.cpu.nest.scheduling import Loops, loaded_records, stored_records
from hotplate.backends.cpu.nest.values import Values, Vector, combine
from hotplate.kernel.expressions import Axis, Expr, mask_of, walk
from hotplate.kernel.form import Loop, Reduction, Sink, Stage, Statement, Store, Update


class Stages:
    def __init__(self, values: Values, schedules: dict[Stage, Loops]) -> None:
        self.values = values
        self.b = values.b
        self._schedules = schedules
        self._totals: dict[Reduction, list[Variable[Value]]] = {}

    def run(self, statements: Sequence[Statement]) -> None:
        for statement in statements:
            if isinstance(statement, Loop):
                self._while(statement)
            else:
                self._stage(statement)

    # Loops.

    def loop(
        self,
        axis: Axis,
        lanes: int,
        body: Callable[[], None],
        bounds: tuple[Value, Value] | None = None,
    ) -> None:
        """A loop over all of an axis, or a part that is not empty and begins at a whole vector."""
        b, values = self.b, self.values
        start, stop = bounds or (b.const(0), values.number(axis.extent))

        def step(counter: Value, active: Value | None) -> None:
            with values.inside({axis: counter}, Vector(axis, lanes, active) if lanes > 1 else None):
                body()

        def whole_vectors(stop: Value, *, nonempty: bool) -> None:
            if start.known is not None and stop.known == start.known + lanes:
                step(start, None)
            else:
                with b.loop(start, stop, lanes, nonempty=nonempty) as counter:
                    step(counter, None)

        extent = axis.extent
        if (extent if isinstance(extent, int) else axis.multiple) % lanes == 0:
            whole_vectors(stop, nonempty=True)
        elif isinstance(extent, int) and extent < lanes:
            step(b.const(0), b.first_lanes(extent, lanes))
        elif b.target.has_masks and not self._has_records(axis):
            with b.loop(start, stop, lanes, nonempty=True) as counter:
                step(counter, b.first_lanes(b.minimum(stop - counter, lanes), lanes))
        else:
            even = stop & -lanes
            whole_vectors(even, nonempty=False)
            with b.if_(even < stop):
                step(even, b.first_lanes(stop - even, lanes))

    def _has_records(self, axis: Axis) -> bool:
        """Whether whole vectors along an axis are much quicker than masked ones."""
        return any(
            stored_records(stage.sinks, axis) or loaded_records(walk(stage.expressions()), axis)
            for stage in self._schedules
        )

    def _stage(self, stage: Stage) -> None:
        order, vector, lanes = self._schedules[stage]
        loops = [(stage.axes[i], lanes if i == vector else 1) for i in order]
        outer = self.values.vector
        width = outer.lanes if outer else lanes
        # A total stays in registers through the innermost loops that do not move its offset.
        starts: dict[Reduction, int] = {}
        for sink in stage.sinks:
            if isinstance(sink, Reduction) and sink not in self._totals:
                moving = [i + 1 for i, (a, _) in enumerate(loops) if a.axes & sink.offset.axes]
                starts[sink] = max(moving, default=0)
                if sink.buffers[0].role == "local" and len(moving) < starts[sink]:
                    self._fill(sink, [loops[i - 1] for i in moving])
        scans = [node for node in walk(stage.expressions()) if node.op == "scan"] if loops else []

        def nest(level: int) -> None:
            opening = [sink for sink, start in starts.items() if start == level]
            revisited = mask_of(axis for axis, _ in loops[:level])
            with self.totals(opening, width, revisited):
                if level == len(loops):
                    self._sinks(stage.sinks)
                    return
                if level == len(loops) - 1:
                    for scan in scans:
                        self.values.begin_scan(scan, width)
                self.loop(*loops[level], lambda: nest(level + 1))

        nest(0)

    def _fill(self, sink: Reduction, loops: list[tuple[Axis, int]]) -> None:
        if loops:
            self.loop(*loops[0], lambda: self._fill(sink, loops[1:]))
        else:
            self._sinks([Store(b, sink.offset, x) for b, x in zip(sink.buffers, sink.initials)])

    def _while(self, loop: Loop) -> None:
        b, values = self.b, self.values
        variables = [b.variable(values(initial)) for initial in loop.initials]
        scope = ExitStack()

        def test() -> Value:
            scope.enter_context(values.inside({loop.step: b.const(0)}))
            for node, variable in zip(loop.variables, variables):
                values.bind(node, variable.value)
            self.run(loop.test)
            return values(loop.condition) & ~b.cancelled()

        with b.while_(test), scope:
            self.run(loop.body)
            following = [values(node) for node in loop.following]
            self.run(loop.commit)
            for variable, value in zip(variables, following):
                variable.value = value
        for node, variable in zip(loop.variables, variables):
            values.bind(node, variable.value)

    # Sinks.

    @contextmanager
    def totals(self, sinks: Sequence[Reduction], lanes: int, outside: int = 0) -> Iterator[None]:
        """Keeps reductions in registers. `outside` has the stage's loops that are open already."""
        b, values = self.b, self.values
        for sink in sinks:
            self._totals[sink] = [b.variable(b.splat(values(x), lanes)) for x in sink.initials]
        yield
        for sink in sinks:
            totals = [total.value for total in self._totals.pop(sink)]
            addresses = [values.address(buffer, sink.offset) for buffer in sink.buffers]
            while totals[0].lanes > addresses[0].lanes:
                half = totals[0].lanes // 2
                parts = [range(half), range(half, 2 * half)]
                halves = [b.shuffle(total, part) for part in parts for total in totals]
                totals = combine(b, sink.combiner, halves)
            mask = values.active(addresses[0], sink.buffers[0])
            if sink.buffers[0].role == "shared" or outside & ~sink.offset.axes:
                earlier = [values.memory.load(address, mask) for address in addresses]
                totals = combine(b, sink.combiner, [*earlier, *totals])
            for address, total in zip(addresses, totals):
                values.memory.store(address, total, mask)

    def _sinks(self, sinks: Sequence[Sink]) -> None:
        values, vector = self.values, self.values.vector
        whole = vector is not None and vector.active is None
        if vector and whole:
            needed = walk((x for sink in sinks for x in sink.expressions()), _is_fold)
            for loads in loaded_records(needed, vector.axis):
                values.load_record(loads)
        for sink in sinks:
            for node in sink.expressions()[1:]:
                values(node)
            for term in sink.offset.args:
                values(term.args[0] if term.op == "convert" else term)
        for stores in stored_records(sinks, vector.axis) if vector and whole else ():
            first = values.address(stores[0].buffer, stores[0].offset)
            values.memory.store_record(first, [values(store.value) for store in stores])
            sinks = [sink for sink in sinks if sink not in stores]
        for sink in sinks:
            if isinstance(sink, Store):
                address = values.address(sink.buffer, sink.offset)
                values.memory.store(
                    address, values(sink.value), values.active(address, sink.buffer)
                )
            elif isinstance(sink, Reduction):
                self._accumulate(sink)
            else:
                self._update(sink)

    def _accumulate(self, sink: Reduction) -> None:
        b, totals, vector = self.b, self._totals[sink], self.values.vector
        before = [total.value for total in totals]
        after = combine(b, sink.combiner, [*before, *map(self.values, sink.values)])
        active = vector.active if vector and not sink.offset.axes & vector.axis.axes else None
        for total, old, new in zip(totals, before, after):
            total.value = new if active is None else b.select(active, new, old)

    def _update(self, sink: Update) -> None:
        values = self.values
        addresses = [values.address(buffer, sink.offset) for buffer in sink.buffers]
        wanted, mask = values(sink.mask), values.active(addresses[0], sink.buffers[0])
        new = [values(value) for value in sink.values]

        def update(mask: Value | None) -> None:
            old = [values.memory.load(address, mask) for address in addresses]
            for address, result in zip(addresses, combine(self.b, sink.combiner, [*old, *new])):
                values.memory.store(address, result, mask)

        if wanted.lanes > 1:
            update(wanted if mask is None else wanted & mask)
        else:
            with self.b.if_(wanted):
                update(mask)


def _is_fold(node: Expr) -> bool:
    return node.op == "fold"
