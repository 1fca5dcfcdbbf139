"""Strided views: where each element lies after transposes, slices, reshapes and broadcasts."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias

from hotplate.ir.graph import Op
from hotplate.ir.types import ArrayType, Shape
from hotplate.kernel.contraction import Dimension, Start

VIEW_OPCODES = frozenset({"broadcast", "reshape", "reverse", "slice", "transpose"})

Factors: TypeAlias = tuple[tuple[int, int], ...]
"""The (extent, stride) pairs of one dimension, major first. An extent of 1 has none."""


class NotStrided(Exception):
    """No strides describe what was asked for."""


class View(NamedTuple):
    dimensions: tuple[Factors, ...]
    offset: int = 0
    starts: tuple[Start, ...] = ()

    @classmethod
    def of(cls, type_: ArrayType) -> View:
        return cls.strided(type_.shape, type_.strides)

    @classmethod
    def strided(cls, shape: Shape, strides: Iterable[int]) -> View:
        return cls(tuple([factor(*pair) for pair in zip(shape, strides)]))

    def stride(self, dimension: int) -> int:
        """The step of a dimension that has only one."""
        factors = self.dimensions[dimension]
        if len(factors) > 1:
            raise NotStrided
        return factors[0][1] if factors else 0

    def transposed(self, permutation: Iterable[int]) -> View:
        return self._replace(dimensions=tuple([self.dimensions[d] for d in permutation]))

    def reshaped(self, shape: Shape) -> View:
        runs = _joined(itertools.chain(*self.dimensions))
        return self._replace(dimensions=split(runs, shape))

    def sliced(self, dimension: int, start: int, extent: int, step: int = 1) -> View:
        if (start, extent) == (0, _extent(self.dimensions[dimension])):
            return self
        stride = self.stride(dimension)
        dimensions = list(self.dimensions)
        dimensions[dimension] = factor(extent, stride * step)
        return View(tuple(dimensions), self.offset + start * stride, self.starts)

    def reversed(self, axes: Iterable[int]) -> View:
        dimensions, offset = list(self.dimensions), self.offset
        for d in axes:
            offset += sum((extent - 1) * stride for extent, stride in dimensions[d])
            dimensions[d] = tuple([(extent, -stride) for extent, stride in dimensions[d]])
        return View(tuple(dimensions), offset, self.starts)

    def through(self, op: Op) -> View:
        """The view of an operation's result, given that of its operand.

        The starts of a `dynamic-slice` must be parameters.
        """
        view = self
        match op.opcode:
            case "transpose":
                return self.transposed(op.attrs["dimensions"])
            case "reshape":
                return self.reshaped(op.shape)
            case "reverse":
                return self.reversed(op.attrs["dimensions"])
            case "broadcast":
                kept = dict(zip(op.attrs["dimensions"], self.dimensions))
                dimensions = [kept.get(d, factor(size, 0)) for d, size in enumerate(op.shape)]
                return self._replace(dimensions=tuple(dimensions))
            case "slice":
                for d, (start, _, step) in enumerate(op.attrs["slice"]):
                    view = view.sliced(d, start, op.shape[d], step)
            case "dynamic-slice":
                source, *indices = op.operands
                for d, index in enumerate(indices):
                    if limit := source.shape[d] - op.shape[d]:
                        start = Start(
                            index.attrs.get("number", -1), index.dtype, limit, view.stride(d)
                        )
                        view = view.sliced(d, 0, op.shape[d])._replace(starts=(*view.starts, start))
        return view


def factor(extent: int, stride: int) -> Factors:
    return ((extent, stride),) if extent > 1 else ()


def split(factors: Factors, shape: Sequence[int]) -> tuple[Factors, ...]:
    """One dimension as several."""
    remaining = list(factors)
    dimensions = []
    for size in reversed(shape):
        taken = []
        while size > 1:
            extent, stride = remaining.pop()
            if size % extent:
                if extent % size:
                    raise NotStrided
                remaining.append((extent // size, stride * size))
                extent = size
            taken.append((extent, stride))
            size //= extent
        dimensions.append(tuple(reversed(taken)))
    return tuple(reversed(dimensions))


def common_dimensions(arrays: Sequence[Factors]) -> list[Dimension]:
    """Loops that walk one dimension of several arrays together. Those with no factor stay still."""
    cuts = {1}
    for factors in arrays:
        cut = 1
        for extent, _ in reversed(factors):
            cut *= extent
            cuts.add(cut)
    if len(cuts) == 2:
        return [Dimension(max(cuts), tuple([f[0][1] if f else 0 for f in arrays]))]
    pairs = list(itertools.pairwise(sorted(cuts, reverse=True)))
    if any(outer % inner for outer, inner in pairs):
        raise NotStrided
    shape = [outer // inner for outer, inner in pairs]
    strides = [[part[0][1] for part in split(f, shape)] if f else [0] * len(shape) for f in arrays]
    return [Dimension(extent, column) for extent, column in zip(shape, zip(*strides))]


def _extent(factors: Factors) -> int:
    return math.prod([extent for extent, _ in factors])


def _joined(factors: Iterable[tuple[int, int]]) -> Factors:
    runs: list[tuple[int, int]] = []
    for extent, stride in factors:
        if runs and runs[-1][1] == extent * stride:
            extent *= runs.pop()[0]
        runs.append((extent, stride))
    return tuple(runs)
