"""Emits expressions, each once, in the outermost loop in which it varies."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from hotplate.backends.cpu import elementwise
from hotplate.backends.cpu.llvm import Builder, KernelBuilder, Pointer, Value, Variable
from hotplate.backends.cpu.nest.memory import Address, Memory
from hotplate.ir.types import PRED, S32, S64, U32, U64
from hotplate.kernel.expressions import Axis, Combiner, Expr, Number, Slot, Threads, walk
from hotplate.kernel.form import Buffer

_OWN_ARGUMENTS = frozenset({"affine", "fold", "load", "modulo", "quotient"})
"""These evaluate their arguments themselves, and not always as plain values."""


class Vector(NamedTuple):
    """The open vector loop. `active` is the mask of its lanes, or None if all are."""

    axis: Axis
    lanes: int
    active: Value | None


class _Frame(NamedTuple):
    axes: int
    depth: int
    known: dict[Expr, Sequence[Value]]


def combine(b: Builder, combiner: Combiner, args: Sequence[Value]) -> list[Value]:
    values = dict(zip(combiner.arguments, args))
    for node in walk(combiner.results, values.__contains__):
        if node.op == "constant":
            values[node] = b.const(node.attr, node.dtype)
        else:
            operands = [values[arg] for arg in node.args]
            values[node] = elementwise.apply(b, node.op, operands, node.dtype, node.attr)
    lanes = max([arg.lanes for arg in args])
    return [b.splat(values[result], lanes) for result in combiner.results]


class Values:
    def __init__(self, b: KernelBuilder, *, wide: bool) -> None:
        self.b = b
        self.memory = Memory(b)
        self.vector: Vector | None = None
        self.bases: dict[str, Pointer] = {}
        """Where the `local` and the `shared` buffers begin."""
        self.lane_locals = 0
        """With rows in lanes, each element of a local buffer is a vector of this many."""
        self.carries: dict[Expr, list[Variable[Value]]] = {}
        self._lane_index = S64 if wide else S32
        self._frames = [_Frame(-1, b.depth, {})]

    @contextmanager
    def inside(self, counters: dict[Axis, Value], vector: Vector | None = None) -> Iterator[None]:
        """The body of a loop. A vector axis's counter is that of its first lane."""
        axes = sum([axis.axes for axis in counters])
        self._frames.append(_Frame(axes, self.b.depth, {a: (x,) for a, x in counters.items()}))
        outer, self.vector = self.vector, vector or self.vector
        yield
        self.vector = outer
        self._frames.pop()

    def start_here(self) -> None:
        """Hoists nothing above this point, where memory may not be ready."""
        self._frames = [_Frame(-1, self.b.depth, {})]

    def bind(self, node: Expr, value: Value) -> None:
        self._frame(node).known[node] = (value,)

    def number(self, number: Number) -> Value:
        if isinstance(number, Threads):
            with self.b.at(0):
                threads, count = self.b.threads(), self.b.const(1)
                for power in range(1, number.value.bit_length()):
                    count = self.b.select(threads >= 1 << power, 1 << power, count)
            return count
        if isinstance(number, Slot):
            return self.b.slot(8 * number.position, number.dtype)
        return self.b.const(number)

    def lanes_of(self, node: Expr) -> int:
        return self.vector.lanes if self.vector and node.axes & self.vector.axis.axes else 1

    def __call__(self, root: Expr) -> Value:
        stack, b = [root], self.b
        while stack:
            node = stack[-1]
            frame = self._frame(node)
            if node not in frame.known:
                if node.op not in _OWN_ARGUMENTS:
                    waiting = [arg for arg in node.args if arg not in self._frame(arg).known]
                    if waiting:
                        stack += reversed(waiting)
                        continue
                if frame is self._frames[-1] and frame.depth == b.depth:
                    frame.known[node] = self._emit(node)
                else:
                    with self._outside(frame):
                        frame.known[node] = self._emit(node)
            stack.pop()
        return self._frame(root).known[root][0]

    @contextmanager
    def _outside(self, frame: _Frame) -> Iterator[None]:
        """Emits into an enclosing frame, as if the loops inside it had not begun."""
        kept = next(i for i, each in enumerate(self._frames, 1) if each is frame)
        inner, self._frames[kept:] = self._frames[kept:], []
        with self.b.at(frame.depth):
            yield
        self._frames += inner

    def _frame(self, node: Expr) -> _Frame:
        for frame in reversed(self._frames):
            if frame.axes & node.axes:
                return frame
        return self._frames[0]

    def _emit(self, node: Expr) -> Sequence[Value]:
        b, op = self.b, node.op
        if op == "constant":
            return (b.const(node.attr, node.dtype),)
        if op == "parameter":
            return (self.number(node.attr),)
        if op == "affine":
            return (self._index(node),)
        if op in ("quotient", "modulo"):
            dividend = self(node.args[0])
            unsigned = dividend.view(U64 if dividend.dtype is S64 else U32)
            result = unsigned // node.attr if op == "quotient" else unsigned % node.attr
            return (result.view(dividend.dtype),)
        if op == "load":
            return (self._load(node),)
        if op == "fold":
            return self._fold(node)
        if op == "result":
            return (self._frame(node.args[0]).known[node.args[0]][node.attr],)
        args = [self._frame(arg).known[arg][0] for arg in node.args]
        if op == "threefry":
            return elementwise.threefry(b, b.align(*args))
        if op == "scan":
            return self._scan(node, args[len(args) // 2 :])
        if op == "compare" and node.args[0].op == "affine":  # Its lanes may be narrower than s64.
            args[1] = args[1].to(args[0].dtype)
        elif op == "convert" and node.args[0].op == "affine" and args[0].dtype is node.dtype:
            return args
        return (elementwise.apply(b, op, args, node.dtype, node.attr),)

    # Indices and memory.

    def _terms(self, offset: Expr) -> tuple[list[Value], Number, Value | None]:
        """An `affine` as scalars to add, a step from lane to lane, and a vector to add."""
        scalars, step, varying = [self.number(offset.attr[1])], 0, None
        for term, coefficient in zip(offset.args, offset.attr[0]):
            if self.vector and term is self.vector.axis:
                step = coefficient
            elif self.lanes_of(term) > 1:
                narrow = term.args[0] if term.op == "convert" else term
                scale = self.number(coefficient).to(self._lane_index)
                part = self(narrow).to(self._lane_index) * scale
                varying = part if varying is None else varying + part
                continue
            scalars.append(self(term) * self.number(coefficient))
        return sorted(scalars, key=lambda value: value.depth), step, varying

    def _ramp(self, step: Number, varying: Value | None) -> Value | None:
        if self.vector is None or step == 0:
            return varying
        lanes, dtype = self.vector.lanes, self._lane_index
        if isinstance(step, int):
            ramp = self.b.vector([lane * step for lane in range(lanes)], dtype)
        else:
            ramp = self.b.iota(lanes, dtype) * self.number(step).to(dtype)
        return ramp if varying is None else ramp + varying

    def _index(self, node: Expr) -> Value:
        scalars, step, varying = self._terms(node)
        total, ramp = sum(scalars[1:], scalars[0]), self._ramp(step, varying)
        return total if ramp is None else ramp + total.to(ramp.dtype)

    def address(self, buffer: Buffer, offset: Expr) -> Address:
        scalars, step, varying = self._terms(offset)
        width = self.lane_locals if buffer.role == "local" and self.lane_locals else 1
        if buffer.role == "argument":
            assert isinstance(buffer.place, int)
            pointer = self.b.argument(buffer.place, buffer.dtype)
        else:
            start = self.bases[buffer.role] + self.number(buffer.place) * width
            pointer = start.view(buffer.dtype)
        for scalar in scalars:
            pointer += scalar * width
        if width > 1:
            ramp = self._ramp(step, varying)
            own = None if ramp is None else ramp * width + self.b.iota(width, ramp.dtype)
            return Address(pointer, width, 1, own)
        if self.vector is None or (step == 0 and varying is None):
            return Address(pointer, 1, 0, None)
        if varying is None and isinstance(step, int) and abs(step) == 1:
            return Address(pointer, self.vector.lanes, step, None)
        known = step if varying is None and isinstance(step, int) else 0
        return Address(pointer, self.vector.lanes, known, self._ramp(step, varying))

    def active(self, address: Address, buffer: Buffer) -> Value | None:
        """The lanes that may touch an address. Locals in lanes have room for all."""
        spare = self.lane_locals and buffer.role == "local" and address.offsets is None
        return self.vector.active if self.vector and address.lanes > 1 and not spare else None

    def load_record(self, fields: Sequence[Expr]) -> None:
        first = fields[0]
        if first not in self._frame(first).known:
            with self._outside(self._frame(first)):
                loaded = self.memory.load_record(self.address(first.attr, first.args[0]))
            for field, value in zip(fields, loaded):
                self.bind(field, value)

    def _load(self, node: Expr) -> Value:
        b, address = self.b, self.address(node.attr, node.args[0])
        mask = self.active(address, node.attr)
        if len(node.args) > 1:
            guard = self(node.args[1])
            if address.lanes == 1 and guard.lanes > 1:
                assert self.vector is not None
                active = self.vector.active
                guard = b.any(guard if active is None else guard & active)
            mask = guard if mask is None else mask & guard
        return self.memory.load(address, mask)

    # Values that are carried from step to step.

    def _fold(self, node: Expr) -> Sequence[Value]:
        axes, combiner = node.attr
        count, lanes = len(combiner.results), self.lanes_of(node)
        totals = [self.b.variable(self.b.splat(self(x), lanes)) for x in node.args[:count]]

        def loop(axes: Sequence[Axis]) -> None:
            if not axes:
                values = [self(x) for x in node.args[count:]]
                results = combine(self.b, combiner, [*(total.value for total in totals), *values])
                for total, result in zip(totals, results):
                    total.value = result
                return
            with (
                self.b.loop(0, self.number(axes[0].extent), nonempty=True) as counter,
                self.inside({axes[0]: counter}),
            ):
                loop(axes[1:])

        loop(axes)
        return [total.value for total in totals]

    def begin_scan(self, node: Expr, lanes: int) -> None:
        initials = node.args[: len(node.args) // 2]
        self.carries[node] = [self.b.variable(self.b.splat(self(x), lanes)) for x in initials]

    def _scan(self, node: Expr, values: Sequence[Value]) -> Sequence[Value]:
        b, (axis, combiner), carries = self.b, node.attr, self.carries[node]
        along = self.vector is not None and self.vector.axis is axis
        lanes, distance = carries[0].initial.lanes, 1
        values = [b.splat(value, lanes) for value in values]
        while along and distance < lanes:
            earlier = [b.shuffle(x, [max(i - distance, 0) for i in range(lanes)]) for x in values]
            reached = b.vector([i >= distance for i in range(lanes)], PRED)
            combined = combine(b, combiner, [*earlier, *values])
            values = [b.select(reached, new, old) for new, old in zip(combined, values)]
            distance *= 2
        results = combine(b, combiner, [*(carry.value for carry in carries), *values])
        for carry, result in zip(carries, results):
            carry.value = b.shuffle(result, [lanes - 1] * lanes) if along else result
        return results
