"""Copies a block of an operand into contiguous panels, converting it on the way.

Element (outer, inner) of the block is at the sum of two tables' entries. Lanes of a panel beyond
the block hold anything: they only ever reach sums that are thrown away.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from hotplate.backends.cpu import elementwise
from hotplate.backends.cpu.llvm import Module, Pointer, Value
from hotplate.backends.cpu.products.loops import Fields, beside, each_vector
from hotplate.backends.cpu.products.records import Packing
from hotplate.backends.cpu.products.routines import ACROSS_RUN, Pack
from hotplate.backends.protocol import Source
from hotplate.ir.types import S64, U8, U16, U32
from hotplate.targets.cpu import CpuTarget


def emit(problem: Pack, schedule: None, target: CpuTarget, strict: bool) -> Source:
    module = Module(target)
    block = _Block(module, problem)
    {"along": block.along, "across": block.across, "scattered": block.scattered}[problem.copying]()
    return Source(module.text(), 1)


class _Block:
    def __init__(self, module: Module, pack: Pack) -> None:
        self.b = b = module.function(
            pack.symbol, [[S64], [U8], [S64], S64, [S64], S64], export=True
        )
        self.source, self.dtype = pack.source, pack.working
        self.lanes = module.target.lanes(self.dtype)
        layout = Fields(b, Packing, b.parameters[0])
        self.outer_stride, self.panel_stride = layout.outer_stride, layout.panel_stride
        self.shift = layout.shift
        self.partner = layout.partner if pack.bunching else None
        self.packed: Pointer = b.parameters[1]
        self.outer: Pointer = b.parameters[2]
        self.outer_count: Value = b.parameters[3]
        self.inner: Pointer = b.parameters[4]
        self.inner_count: Value = b.parameters[5]

    def along(self) -> None:
        b = self.b
        with b.loop(0, self.outer_count, nonempty=True) as outer:
            line = b.load_pointer(self.outer, outer, U8)

            def copy(inner: Value, mask: Value | None) -> None:
                place = [self.element(line, inner)]
                value = self.read(place, lambda x: b.load(x, self.lanes, mask), b.concatenate)
                b.store(self.place(outer, inner), value)

            each_vector(b, self.inner_count, self.lanes, copy, ragged=True)

    def across(self) -> None:
        """Reads a short run for each lane, and transposes the runs in groups of four."""
        b, lanes = self.b, self.lanes
        with (
            b.loop(0, self.inner_count, lanes, nonempty=True) as inner,
            b.loop(0, self.outer_count, ACROSS_RUN, nonempty=True) as step,
        ):
            outer = b.minimum(step, self.outer_count - ACROSS_RUN)
            line = b.load_pointer(self.outer, outer, U8)
            runs = [self.element(line, inner, i) for i in range(lanes)]
            vectors = [
                self.read(runs[i::ACROSS_RUN], lambda x: b.load(x, ACROSS_RUN), b.concatenate)
                for i in range(ACROSS_RUN)
            ]
            for width in (1, 2):
                vectors = [
                    self.interleave(x, y, width, half)
                    for x, y in (vectors[:2], vectors[2:])
                    for half in (0, 2)
                ]
                vectors[1:3] = (vectors[2], vectors[1]) if width == 1 else vectors[1:3]
            for i, vector in enumerate(vectors):
                b.store(self.place(outer + i, inner), vector)

    def interleave(self, x: Value, y: Value, width: int, half: int) -> Value:
        """In each group of four lanes, two from each vector, taken `width` at a time."""
        size = x.lanes
        pattern = (0, size, 1, size + 1) if width == 1 else (0, 1, size, size + 1)
        return self.b.shuffle(x, [g + half + i for g in range(0, size, 4) for i in pattern], y)

    def scattered(self) -> None:
        b = self.b
        with (
            b.loop(0, self.inner_count, self.lanes, nonempty=True) as inner,
            b.loop(0, self.outer_count, nonempty=True) as outer,
        ):
            line = b.load_pointer(self.outer, outer, U8)
            places = [self.element(line, inner, i) for i in range(self.lanes)]
            b.store(self.place(outer, inner), self.read(places, b.load, b.pack))

    def read(
        self,
        places: Sequence[Pointer],
        load: Callable[[Pointer], Value],
        join: Callable[[Sequence[Value]], Value],
    ) -> Value:
        """A vector of the working type, joined from what is loaded at some places."""
        vector = join([load(place) for place in places])
        if self.partner is None:
            return elementwise.convert(vector, self.dtype)
        bits = U8 if self.source.bits == 8 else U16
        bunch = vector.view(bits).to(U32)
        for shift in range(bits.bits, 32, bits.bits):
            places = [beside(self.b, place, self.partner, self.source) for place in places]
            bunch |= join([load(place) for place in places]).view(bits).to(U32) << shift
        return bunch.view(self.dtype)

    def element(self, line: Pointer, inner: Value, lane: int = 0) -> Pointer:
        entry = beside(self.b, self.inner + inner, 8 * lane, S64)
        return (line + self.b.load(entry)).view(self.source)

    def place(self, outer: Value, inner: Value) -> Pointer:
        within = (inner & (1 << self.shift) - 1) * self.dtype.itemsize
        panel = self.packed + ((inner >> self.shift) * self.panel_stride + within)
        return (panel + outer * self.outer_stride).view(self.dtype)
