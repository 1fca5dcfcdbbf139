"""Matrix products and convolutions, as one implicit GEMM with its epilogue.

A product with few outputs and a long sum, such as a filter's gradient, would leave most cores idle.
Its depth is then split: one launch leaves partial sums in the workspace, and a second adds them in
a fixed order and runs the epilogue.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import Literal, NamedTuple

from hotplate.backends.gpu import matrices
from hotplate.backends.gpu.matrices import SMALLEST_TILE, Multiplication
from hotplate.backends.gpu.strided import Geometry, Position, Walker, inside_all, lift
from hotplate.backends.gpu.tiling import power_of_two
from hotplate.backends.gpu.values import Value
from hotplate.backends.gpu.writer import type_name
from hotplate.backends.protocol import Launch, Launches, Source, Unit
from hotplate.ir.types import F32, S32
from hotplate.kernel.contraction import LHS, RHS, Contraction, Epilogue, size_of
from hotplate.kernel.form import KernelCall
from hotplate.targets.gpu import GpuTarget

_BAND = 8
"""Blocks go down so many rows of tiles before they move along, so neighbours share the cache."""
_LEAST_STEPS_OF_SPLIT = 16


class Tiling(NamedTuple):
    rows: int
    columns: int
    depth: int
    warps: int
    stages: int
    splits: int
    how: Multiplication


class Product(NamedTuple):
    """A contraction without its sizes, and which part of it a launch does."""

    geometry: Geometry
    epilogue: Epilogue
    part: Literal["whole", "partial", "total", "clear"]


def _tile_count(kernel: Contraction, rows: int, columns: int) -> int:
    down, along = -(-size_of(kernel.rows) // rows), -(-size_of(kernel.columns) // columns)
    return size_of(kernel.batch) * down * along


def _fitted(
    kernel: Contraction, how: Multiplication, target: GpuTarget, shape: Iterable[int], stages: int
) -> Tiling:
    """A tiling near the one asked for that suits the problem and fits in shared memory."""
    extents = map(size_of, (kernel.rows, kernel.columns, kernel.depth))
    least = (SMALLEST_TILE, SMALLEST_TILE, how.least_depth)
    rows, columns, depth = (
        max(low, min(size, power_of_two(extent)))
        for low, size, extent in zip(least, shape, extents)
    )
    # A sum of three products keeps its split operands beside the loaded ones.
    copies = stages + 2 * (how.precision == "tf32x3")
    while copies * (rows + columns) * depth * how.itemsize > target.shared_bytes:
        if depth > how.least_depth:
            depth //= 2
        else:
            rows, columns = (max(SMALLEST_TILE, size // 2) for size in (rows, columns))
    steps = size_of(kernel.depth) // depth
    wanted = min(target.cores // _tile_count(kernel, rows, columns), steps // _LEAST_STEPS_OF_SPLIT)
    splits = 1 << max(wanted, 1).bit_length() - 1
    warps = 8 if rows * columns >= 128 * 128 else 4 if rows * columns >= 1024 else 1
    return Tiling(rows, columns, depth, warps, stages, splits, how)


def schedules(call: KernelCall, target: GpuTarget, strict: bool) -> Iterable[Tiling]:
    kernel: Contraction = call.kernel
    stored = kernel.arrays[LHS].dtype, kernel.arrays[RHS].dtype
    how = matrices.multiplication(
        stored, kernel.multiplied_as, kernel.accumulator, kernel.precision, target, strict
    )
    if how.precision is None:
        for side, depth in ((32, 4), (16, 8), (64, 2)):
            yield _fitted(kernel, how, target, (side, side, depth), 1)
        return
    # Without matrix instructions a thread holds every operand of its outputs, so tiles are smaller.
    plain = how.factors[0].itemsize >= 4 and how.precision == "ieee"
    depth = 16 if plain else 128 // how.itemsize
    side = 128 if not plain and _tile_count(kernel, 128, 128) >= target.cores else 64
    stages = target.pipeline_stages
    yield _fitted(kernel, how, target, (side, side, depth), stages)
    shapes = ((128, 128), (64, 64), (128, 64), (64, 128), (128, 256), (256, 128), (32, 32))
    for shape, steps, more in itertools.product(shapes, (depth, depth // 2), (0, 1)):
        tiling = _fitted(kernel, how, target, (*shape, steps), stages + more)
        yield from (tiling, tiling._replace(warps=4), tiling._replace(splits=1))


def launches(call: KernelCall, tiling: Tiling) -> Launches:
    kernel: Contraction = call.kernel
    groups = (kernel.batch, kernel.rows, kernel.columns, kernel.depth)
    geometry, constants = lift(groups, kernel.arrays, call.constants)
    tiles = _tile_count(kernel, tiling.rows, tiling.columns)

    def launch(part: Literal["whole", "partial", "total", "clear"], blocks: int) -> Launch:
        return Launch(
            Unit(Product(geometry, kernel.epilogue, part), tiling), constants, (blocks, 1, 1)
        )

    steps = [launch("clear", 1)] if kernel.epilogue.maxima else []
    if tiling.splits == 1:
        return Launches((*steps, launch("whole", tiles)))
    steps += launch("partial", tiles * tiling.splits), launch("total", tiles)
    partial_bytes = tiling.rows * tiling.columns * kernel.accumulator.itemsize
    return Launches(tuple(steps), tiles * tiling.splits * partial_bytes)


def emit(product: Product, tiling: Tiling, target: GpuTarget) -> Source:
    emitter = _Emitter(product, tiling)
    if product.part == "clear":
        emitter.clear_maxima()
    else:
        emitter.compute(product.part)
    return emitter.writer.finish("product", product.geometry.numbers, tiling.warps, tiling.stages)


class _Emitter(Walker):
    def __init__(self, product: Product, tiling: Tiling) -> None:
        super().__init__(product.geometry)
        self._batch, self._rows, self._columns, self._depth = product.geometry.groups
        self._epilogue = product.epilogue
        self._first_output = 2 + len(product.epilogue.inputs)
        self._tiling = tiling
        self._shape = tiling.rows, tiling.columns

    def _maximum(self, output: int) -> str:
        """Magnitudes are ordered as their bits are, with NaN above all."""
        return self.writer.pointer(self.operands[self._first_output + output].argument, S32)

    def clear_maxima(self) -> None:
        for output in self._epilogue.maxima:
            self.writer.line(f"tl.store({self._maximum(output)}, 0)")

    def compute(self, part: str) -> None:
        writer, splits = self.writer, self._tiling.splits
        block = self.block()
        positions = self._positions(
            writer.let(f"{block} // {splits}") if part == "partial" else block
        )
        total = writer.let(
            f"tl.zeros({self._shape}, {type_name(self._tiling.how.accumulator)})", "a"
        )
        if part == "total":
            with writer.block(f"for split in range({splits})"):
                writer.line(f"{total} += tl.load({self._partial(f'{block} * {splits} + split')})")
        else:
            self._multiply(total, f"{block} % {splits}", *positions)
        if part == "partial":
            writer.line(f"tl.store({self._partial(block)}, {total})")
        else:
            self._finish(total, positions)

    def _positions(self, tile: str) -> tuple[Position, Position, Position]:
        let, (height, width) = self.writer.let, self._shape
        down, along = self.tile_count(self._rows, height), self.tile_count(self._columns, width)
        within = let(f"{tile} % ({down} * {along})")
        top = let(f"{within} // ({_BAND} * {along}) * {_BAND}")
        band, place = (
            let(f"tl.minimum({down} - {top}, {_BAND})"),
            let(f"{within} - {top} * {along}"),
        )
        return (
            self.point(self._batch, let(f"{tile} // ({down} * {along})")),
            self.tile(self._rows, f"({top} + {place} % {band}) * {height}", height, 0),
            self.tile(self._columns, f"{place} // {band} * {width}", width, 1),
        )

    def _partial(self, number: str) -> str:
        workspace = 1 + max(operand.argument for operand in self.operands)
        height, width = self._shape
        within = f"tl.arange(0, {height})[:, None] * {width} + tl.arange(0, {width})[None, :]"
        pointer = self.writer.pointer(workspace, self._tiling.how.accumulator)
        return f"{pointer} + (({number}) * {height * width} + {within})"

    def _multiply(
        self, total: str, split: str, batch: Position, rows: Position, columns: Position
    ) -> None:
        height, width, depth, _, _, splits, how = self._tiling
        bounds = f"{split} * {depth}, {self.number(self._depth.size)}, {splits * depth}"
        with self.loop(bounds):
            left = self.tile_of(
                LHS, (height, depth), batch, rows, self.tile(self._depth, "at", depth, 1)
            )
            right = self.tile_of(
                RHS, (depth, width), batch, self.tile(self._depth, "at", depth, 0), columns
            )
            a, b = (
                matrices.load_factor(self.values, *tile, operand.dtype, dtype)
                for tile, operand, dtype in zip((left, right), self.operands, how.factors)
            )
            self.writer.line(f"{total} = {matrices.product_added(how, a, b, total, depth)}")

    def _finish(self, total: str, positions: tuple[Position, ...]) -> None:
        epilogue, values = self._epilogue, self.values
        inputs = [self.load(number, *positions) for number in range(2, self._first_output)]
        values.bind([epilogue.product, *epilogue.inputs], map(Value, [total, *inputs]))
        results = [values(output).text for output in epilogue.outputs]
        if inputs and len(results) > 1:  # An output may overwrite an input that another needs.
            self.writer.barrier()
        for output, (result, expr) in enumerate(zip(results, epilogue.outputs)):
            if output not in epilogue.maxima:
                self.store(self._first_output + output, result, self._shape, *positions)
                continue
            bits = f"bits_of(tl.abs({matrices.converted(values, result, expr.dtype, F32)}))"
            largest = f"tl.max(tl.where({inside_all(*positions)}, {bits}, 0))"
            self.writer.line(f'tl.atomic_max({self._maximum(output)}, {largest}, sem="relaxed")')
