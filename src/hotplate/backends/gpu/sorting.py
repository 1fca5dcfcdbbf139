"""Sort, argsort and top-k, as one bitonic network over keys and their original positions.

Rows are padded to a power of two in the workspace. A block takes every step whose pairs lie within
its tile, with a barrier after each, and a step across tiles is a launch of its own. Positions break
ties, which makes the order stable.
"""

from __future__ import annotations

import struct
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from hotplate.backends.gpu.tiling import power_of_two, warps_for
from hotplate.backends.gpu.values import Value, Values, loaded, stored
from hotplate.backends.gpu.writer import Writer, pointing_to, type_name
from hotplate.backends.protocol import Launch, Launches, Source, Unit
from hotplate.ir.types import PRED, S32, S64, U8, DType, integer_type
from hotplate.kernel.arithmetic import Arithmetic
from hotplate.kernel.expansions.terms import Term
from hotplate.kernel.expressions import Combiner, Expr
from hotplate.kernel.form import KernelCall
from hotplate.kernel.sorting import EXTENTS, Argsort, Sort, Step, TopK
from hotplate.targets.gpu import GpuTarget

Ordering: TypeAlias = Sort | Argsort | TopK


class Network(NamedTuple):
    tile: int
    warps: int


class Pass(NamedTuple):
    """A launch's numbers. Level `l` makes sorted runs of 2**l, by steps from l - 1 down to 0."""

    elements: int
    length: int
    kept: int
    levels: int
    first_level: int
    last_level: int
    first_step: int
    last_step: int
    fills: int
    collects: int


def _keys(kernel: Ordering) -> tuple[DType, ...]:
    return kernel.operands if isinstance(kernel, Argsort) else (kernel.dtype,)


def schedules(call: KernelCall, target: GpuTarget, strict: bool) -> Iterable[Network]:
    rows, length, _ = EXTENTS.unpack(call.constants)
    for tile in (256,) if rows * length <= 256 else (2048, 1024, 4096):
        yield Network(tile, warps_for(tile, target))


def launches(call: KernelCall, network: Network) -> Launches:
    rows, length, kept = EXTENTS.unpack(call.constants)
    levels, local = power_of_two(length).bit_length() - 1, network.tile.bit_length() - 1
    elements = rows << levels
    spans = [(1, min(levels, local), local - 1, 0)]
    for level in range(local + 1, levels + 1):
        spans += [(level, level, step, step) for step in range(level - 1, local - 1, -1)]
        spans.append((level, level, local - 1, 0))
    unit, grid = Unit(call.kernel, network), (-(-elements // network.tile), 1, 1)
    passes = [
        Pass(elements, length, kept, levels, *span, n == 0, n == len(spans) - 1)
        for n, span in enumerate(spans)
    ]
    steps = tuple(Launch(unit, struct.pack(f"<{len(one)}q", *one), grid) for one in passes)
    return Launches(steps, 8 * elements * (len(_keys(call.kernel)) + 1))


def _step(make: Arithmetic, step: Step, args: tuple[Expr, ...]) -> Expr:
    if step.opcode == "constant":
        bits = integer_type(8 * step.dtype.itemsize, signed=False)
        value = make.constant(bits, np.frombuffer(step.attr, bits.numpy).item())
        return make.make("bitcast", step.dtype, (value,))
    if step.opcode in ("bitcast", "convert", "select"):
        return make.make(step.opcode, step.dtype, args)
    wide = tuple(map(make.widen, args))
    dtype = PRED if step.dtype is PRED else wide[0].dtype
    return make.convert(make.make(step.opcode, dtype, wide, step.attr), step.dtype)


def _comparator(kernel: Ordering) -> Combiner:
    """Whether the first keys go strictly before the second."""
    make, keys = Arithmetic(), _keys(kernel)
    arguments = make.arguments(keys * 2)
    if isinstance(kernel, Argsort):
        steps: list[Expr] = []
        for step in kernel.comparator:
            if step.opcode == "parameter":
                steps.append(arguments[step.attr // 2 + step.attr % 2 * len(keys)])
            else:
                steps.append(_step(make, step, tuple(steps[n] for n in step.operands)))
        return Combiner(arguments, (steps[-1],))
    x, y = (Term(make, make.widen(argument)) for argument in arguments)
    if isinstance(kernel, TopK):
        before = x.apply("compare", y, dtype=PRED, attr=("GT" if kernel.largest else "LT", True))
    else:
        before = (x < y) | (x.eq(x) & y.compare("NE", y))
    return Combiner(arguments, (before.expr,))


def emit(kernel: Ordering, network: Network, target: GpuTarget) -> Source:
    emitter = _Emitter(kernel, network.tile)
    writer = emitter.writer
    with writer.block("if fills != 0"):
        emitter.fill()
    with (
        writer.block("for level in range(first_level, last_level + 1)"),
        writer.block("for step in range(tl.minimum(level - 1, first_step), last_step - 1, -1)"),
    ):
        emitter.exchange()
    with writer.block("if collects != 0"):
        emitter.collect()
    return writer.finish("sort", len(Pass._fields), network.warps)


class _Emitter:
    def __init__(self, kernel: Ordering, tile: int) -> None:
        self.writer = writer = Writer()
        self._kernel, self._tile, self._keys = kernel, tile, _keys(kernel)
        self._comparator = _comparator(kernel)
        for position, name in enumerate(Pass._fields):
            writer.line(f"{name} = {writer.number(position, S32 if position else S64)}")
        workspace = writer.pointer(len(self._keys) + 1 + isinstance(kernel, TopK), U8)
        # A plane for each key, and the last for the positions.
        self._types = (*self._keys, S32)
        self._planes = [
            writer.let(pointing_to(f"({workspace} + elements * {8 * n})", dtype))
            for n, dtype in enumerate(self._types)
        ]
        writer.line("start = tl.program_id(0).to(tl.int64)")
        writer.line(f"at = start * {tile} + tl.arange(0, {tile})")
        writer.line("row = at >> levels")
        writer.line("column = (at - (row << levels)).to(tl.int32)")

    def _load(self, at: str, mask: str) -> list[str]:
        planes = zip(self._planes, self._types)
        return [self.writer.let(loaded(f"{plane} + {at}", dtype, mask)) for plane, dtype in planes]

    def _store(self, at: str, values: Sequence[str], mask: str) -> None:
        for plane, value, dtype in zip(self._planes, values, self._types):
            self.writer.line(stored(f"{plane} + {at}", value, dtype, mask))

    def fill(self) -> None:
        writer, mask = self.writer, "(at < elements) & (column < length)"
        keys = [
            writer.let(loaded(f"{writer.pointer(n, dtype)} + (row * length + column)", dtype, mask))
            for n, dtype in enumerate(self._keys)
        ]
        self._store("at", [*keys, "column"], "at < elements")
        writer.barrier()

    def exchange(self) -> None:
        writer, pairs = self.writer, self._tile // 2
        pair = writer.let(f"start * {pairs} + tl.arange(0, {pairs})")
        low = writer.let(f"{pair} + ({pair} >> step << step)")
        high = writer.let(f"{low} + (1 << step)")
        mask = writer.let(f"{high} < elements", "m")
        first, second = self._load(low, mask), self._load(high, mask)
        (*a, i), (*b, j) = ([Value(name) for name in side] for side in (first, second))
        values = Values(writer)
        (in_order,), (reversed_,) = (
            values.combine(self._comparator, *keys) for keys in ((a, b), (b, a))
        )
        # Padding goes last, and a comparator that holds both ways, such as `<=`, sees a tie.
        by_key = (
            f"tl.where({in_order.text} == {reversed_.text}, {j.text} < {i.text}, {reversed_.text})"
        )
        padded = f"tl.maximum({i.text}, {j.text}) >= length"
        wrong = writer.let(f"tl.where({padded}, {j.text} < {i.text}, {by_key})")
        descending = f"((level < levels) & (({low} >> level & 1) != 0))"
        swap = writer.let(f"{mask} & ({wrong} ^ {descending})", "m")
        self._store(low, second, swap)
        self._store(high, first, swap)
        writer.barrier()

    def collect(self) -> None:
        kernel, writer = self._kernel, self.writer
        mask = writer.let("(at < elements) & (column < kept)", "m")
        key, *_, position = self._load("at", mask)
        if isinstance(kernel, Argsort):
            results = [(f"{position}.to({type_name(kernel.index)})", kernel.index)]
        else:
            results = [(key, kernel.dtype)] + [(position, S32)] * isinstance(kernel, TopK)
        for n, (value, dtype) in enumerate(results, len(self._keys)):
            writer.line(
                stored(f"{writer.pointer(n, dtype)} + (row * kept + column)", value, dtype, mask)
            )
