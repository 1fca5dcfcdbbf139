"""Attention with a running softmax: a block holds some queries, and the keys stream past it."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import NamedTuple

from hotplate.backends.gpu import matrices
from hotplate.backends.gpu.matrices import SMALLEST_TILE, Multiplication
from hotplate.backends.gpu.strided import Geometry, Position, Walker, lift
from hotplate.backends.gpu.tiling import power_of_two
from hotplate.backends.gpu.values import Value
from hotplate.backends.protocol import Launch, Launches, Source, Unit
from hotplate.ir.types import F32
from hotplate.kernel.attention import KEY, OUTPUT, QUERY, VALUE, Attention
from hotplate.kernel.contraction import Epilogue, size_of
from hotplate.kernel.form import KernelCall
from hotplate.targets.gpu import GpuTarget


class Tiling(NamedTuple):
    queries: int
    keys: int
    depth: int
    features: int
    warps: int
    stages: int
    scoring: Multiplication
    mixing: Multiplication


class Attending(NamedTuple):
    """Attention without its sizes."""

    geometry: Geometry
    epilogue: Epilogue


def _covering(size: int) -> int:
    return max(SMALLEST_TILE, power_of_two(size))


def schedules(call: KernelCall, target: GpuTarget, strict: bool) -> Iterable[Tiling]:
    kernel: Attention = call.kernel
    scoring, mixing = (
        matrices.multiplication((dtype, dtype), (dtype, dtype), F32, precision, target, strict)
        for dtype, precision in zip(kernel.multiplied_as, kernel.precisions)
    )
    depth, features = _covering(size_of(kernel.depth)), _covering(size_of(kernel.features))
    itemsize = max(scoring.itemsize, mixing.itemsize) * (1 + (scoring.precision == "tf32x3"))
    for queries, keys, warps in itertools.product((64, 128), (64, 32, 128), (4, 8)):
        queries = min(queries, _covering(size_of(kernel.queries)))
        keys, stages = min(keys, _covering(size_of(kernel.keys))), 2
        while (
            itemsize * (stages * keys * (depth + features) + queries * (depth + keys))
            > target.shared_bytes
        ):
            if max(queries, keys) == SMALLEST_TILE:
                stages = 1
                break
            queries, keys = (queries // 2, keys) if queries > keys else (queries, keys // 2)
        yield Tiling(
            queries, keys, depth, features, min(warps, queries // 16), stages, scoring, mixing
        )


def launches(call: KernelCall, tiling: Tiling) -> Launches:
    kernel: Attention = call.kernel
    groups = (kernel.batch, kernel.queries, kernel.keys, kernel.depth, kernel.features)
    geometry, constants = lift(groups, kernel.arrays, call.constants)
    blocks = size_of(kernel.batch) * -(-size_of(kernel.queries) // tiling.queries)
    unit = Unit(Attending(geometry, kernel.epilogue), tiling)
    return Launches((Launch(unit, constants, (blocks, 1, 1)),))


def emit(problem: Attending, tiling: Tiling, target: GpuTarget) -> Source:
    emitter = _Emitter(problem, tiling)
    emitter.attend()
    return emitter.writer.finish("attention", problem.geometry.numbers, tiling.warps, tiling.stages)


class _Emitter(Walker):
    def __init__(self, problem: Attending, tiling: Tiling) -> None:
        super().__init__(problem.geometry)
        batch, queries, self._keys, self._depth, features = problem.geometry.groups
        self._epilogue, self._tiling = problem.epilogue, tiling
        block, count = self.block(), self.tile_count(queries, tiling.queries)
        self._batch = self.point(batch, self.writer.let(f"{block} // {count}"))
        self._rows = self.tile(queries, f"{block} % {count} * {tiling.queries}", tiling.queries, 0)
        self._features = self.tile(features, "0", tiling.features, 1)

    def _factor(
        self, number: int, how: Multiplication, shape: tuple[int, int], *at: Position
    ) -> str:
        tile = self.tile_of(number, shape, self._batch, *at)
        return matrices.load_factor(self.values, *tile, self.operands[number].dtype, how.factors[0])

    def attend(self) -> None:
        line, tiling = self.writer.line, self._tiling
        depth = self.tile(self._depth, "0", tiling.depth, 1)
        queries = self._factor(
            QUERY, tiling.scoring, (tiling.queries, tiling.depth), self._rows, depth
        )
        shape = (tiling.queries, tiling.features)
        line(f'largest = tl.full(({tiling.queries}, 1), float("-inf"), tl.float32)')
        line(f"total = tl.zeros(({tiling.queries}, 1), tl.float32)")
        line(f"mixed = tl.zeros({shape}, tl.float32)")
        with self.loop(f"0, {self.number(self._keys.size)}, {tiling.keys}"):
            self._score(queries)
            self._mix()
        output = matrices.converted(
            self.values, self.writer.let("mixed / total"), F32, self.operands[OUTPUT].dtype
        )
        self.store(OUTPUT, output, shape, self._batch, self._rows, self._features)

    def _score(self, queries: str) -> None:
        tiling, epilogue = self._tiling, self._epilogue
        columns = self.tile(self._keys, "at", tiling.keys, 1)
        depth = self.tile(self._depth, "0", tiling.depth, 0)
        keys = self._factor(KEY, tiling.scoring, (tiling.depth, tiling.keys), depth, columns)
        zeros = self.writer.let(f"tl.zeros({tiling.queries, tiling.keys}, tl.float32)")
        product = self.writer.let(
            matrices.product_added(tiling.scoring, queries, keys, zeros, tiling.depth)
        )
        inputs = [
            self.load(2 + n, self._batch, self._rows, columns) for n in range(len(epilogue.inputs))
        ]
        self.values.bind([epilogue.product, *epilogue.inputs], map(Value, [product, *inputs]))
        scores = self.values(epilogue.outputs[0]).text
        self.writer.line(
            f'scores = tl.where({columns.inside}, {scores}.to(tl.float32), float("-inf"))'
        )

    def _mix(self) -> None:
        line, tiling = self.writer.line, self._tiling
        line("larger = tl.maximum(largest, tl.max(scores, 1, keep_dims=True))")
        # While every key so far is masked, there is nothing to subtract.
        line('shift = tl.where(larger == float("-inf"), 0.0, larger)')
        line("weights = tl.exp(scores - shift)")
        line("decay = tl.exp(largest - shift)")
        line("largest = larger")
        line("total = total * decay + tl.sum(weights, 1, keep_dims=True)")
        line("mixed = mixed * decay")
        keys = self.tile(self._keys, "at", tiling.keys, 0)
        values = self._factor(
            VALUE, tiling.mixing, (tiling.keys, tiling.features), keys, self._features
        )
        weights = matrices.converted(self.values, "weights", F32, tiling.mixing.factors[0])
        mixed = matrices.product_added(tiling.mixing, weights, values, "mixed", tiling.keys)
        line(f"mixed = {mixed}")
