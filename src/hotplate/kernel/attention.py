"""The form of attention: two contractions with a softmax between, whose scores are never stored.

for each point of the batch and the queries:
    scores[key] = epilogue(the sum, over the depth, of query * key)
    output[feature] = the sum, over the keys, of softmax(scores)[key] * value
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from hotplate.ir.graph import Computation
from hotplate.ir.types import DType
from hotplate.kernel.contraction import LHS, RHS, Array, Contraction, Dimension, Epilogue, merged
from hotplate.kernel.contraction_lowering import lower_contraction
from hotplate.kernel.form import KernelCall
from hotplate.kernel.views import NotStrided

QUERY, KEY, VALUE, OUTPUT = 0, 1, -2, -1


@dataclass(frozen=True)
class Attention:
    batch: tuple[Dimension, ...]
    queries: tuple[Dimension, ...]
    keys: tuple[Dimension, ...]
    depth: tuple[Dimension, ...]
    features: tuple[Dimension, ...]
    arrays: tuple[Array, ...]
    """The queries, the keys, the epilogue's inputs, the values and the output."""
    multiplied_as: tuple[DType, DType]
    """The type of the operands of each product."""
    precisions: tuple[object, object]
    epilogue: Epilogue


def lower_attention(body: Computation) -> KernelCall:
    """From a body of two contraction fusions, the second of which takes the weights first.

    Raises `NotStrided` if the two do not walk the scores in ways that fit together.
    """
    first, second = (op for op in body.ops if op.opcode == "fusion")
    call = lower_contraction(first.attrs["calls"])
    scoring: Contraction = call.kernel
    mixing: Contraction = lower_contraction(second.attrs["calls"]).kernel
    weights, values = (LHS, RHS) if mixing.arrays[LHS].argument == 0 else (RHS, LHS)
    arrays = [
        array._replace(argument=fusion.operands[array.argument].attrs["number"])
        for fusion, array in [(first, a) for a in scoring.arrays[:-1]]
        + [(second, mixing.arrays[values])]
    ]
    arrays.append(mixing.arrays[-1]._replace(argument=len(body.parameters)))

    # Each loop over the scores, with their stride first.
    free = (*mixing.batch, *mixing.rows, *mixing.columns)
    writes = _picked((*scoring.batch, *scoring.rows, *scoring.columns), -1, *range(len(arrays) - 2))
    reads = _picked([d for d in (*free, *mixing.depth) if d.strides[weights]], weights, values, -1)
    loops = list(_joined(writes, reads))
    keys = [d for d in loops if not d.strides[OUTPUT]]
    depth = [Dimension(d.extent, (*d.strides[:-1], 0, 0)) for d in scoring.depth]
    if all(d.strides[QUERY] for d in keys):  # The first product has its keys on the left.
        order = (KEY, QUERY, *range(2, len(arrays)))
        loops, keys, depth = (_picked(group, *order) for group in (loops, keys, depth))
        arrays = [arrays[n] for n in order]
    if any(d.strides[QUERY] for d in keys):
        raise NotStrided
    outer = [d for d in loops if d.strides[OUTPUT]]
    unmoved = (0,) * (len(arrays) - 2)
    kernel = Attention(
        batch=merged(d for d in outer if d.strides[KEY] or d.strides[VALUE]),
        queries=merged(d for d in outer if not (d.strides[KEY] or d.strides[VALUE])),
        keys=merged(keys),
        depth=tuple(depth),
        features=merged(
            Dimension(d.extent, (*unmoved, d.strides[values], d.strides[-1]))
            for d in free
            if not d.strides[weights]
        ),
        arrays=tuple(arrays),
        multiplied_as=(scoring.multiplied_as[LHS], mixing.multiplied_as[values]),
        precisions=(scoring.precision, mixing.precision),
        epilogue=scoring.epilogue,
    )
    return KernelCall(kernel, call.constants, (), call.flops + 2 * mixing.multiply_adds)


def _picked(loops: Sequence[Dimension], *arrays: int) -> list[Dimension]:
    return [Dimension(d.extent, tuple(d.strides[n] for n in arrays)) for d in loops]


def _joined(*walks: Sequence[Dimension]) -> Iterator[Dimension]:
    """Loops that make several walks over one dense array, whose strides come first, together."""
    cuts = {d.strides[0] * factor for walk in walks for d in walk for factor in (1, d.extent)}
    for outer, inner in itertools.pairwise(sorted(cuts, reverse=True)):
        if outer % inner:
            raise NotStrided
        strides: list[int] = []
        for walk in walks:
            step, *others = max(d.strides for d in walk if d.strides[0] <= inner)
            strides += [stride * (inner // step) for stride in others]
        yield Dimension(outer // inner, tuple(strides))
