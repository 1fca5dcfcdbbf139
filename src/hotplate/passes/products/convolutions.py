"""Brings a convolution to the form that a contraction takes: a plain window over a whole input."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from hotplate.ir.attributes import ConvolutionDimensions, WindowDimension
from hotplate.ir.builder import Builder
from hotplate.ir.graph import Op
from hotplate.ir.types import ArrayType
from hotplate.passes.products.capabilities import (
    Capabilities,
    deserves_kernel,
    grouped_dimension,
    is_depthwise,
)

# An edge's coordinates must fit a third of a word.
_MOST_EDGES = 3
_LARGEST_EDGE = 1 << 18


def normalise(b: Builder, op: Op, capabilities: Capabilities) -> Op:
    """The same values, from convolutions with no reversal, no holes and, mostly, no padding."""
    labels, window = op.attrs["dim_labels"], op.attrs["window"]
    x, kernel = op.operands
    kernel = b.reverse(kernel, [d for d, w in zip(labels.kernel_spatial, window) if w.reversed])
    window = [w._replace(reversed=False) for w in window]
    dilated = [w for w in window if w.base_dilation > 1]
    if dilated and all(w.stride == w.window_dilation == 1 for w in dilated):
        return _by_phases(b, op, kernel, window, capabilities)
    if is_depthwise(op):
        x, labels = _made_minor(b, x, labels, grouped_dimension(op))
    elif _has_few_channels(op) and any(w.low > 0 or w.high > 0 for w in window):
        x, labels = _made_minor(b, x, labels, labels.input_spatial[-1])
    if dilated or not (is_depthwise(op) and _fits_edges(x, labels, window)):
        x = _padded(b, x, labels.input_spatial, window)
        window = [w._replace(low=0, high=0, base_dilation=1) for w in window]
    attrs = {**op.attrs, "dim_labels": labels, "window": tuple(window)}
    return b.emit("convolution", (x, kernel), op.type, **attrs)


def _has_few_channels(op: Op) -> bool:
    """Whether only positions can fill a vector. They are then made contiguous, while padding."""
    labels, groups = op.attrs["dim_labels"], op.attrs["feature_group_count"]
    inputs = op.operands[1].shape[labels.kernel_input_feature]
    return bool(op.shape[labels.output_feature] <= 4 * groups and inputs < 16)


def _made_minor(
    b: Builder, x: Op, labels: ConvolutionDimensions, minor: int
) -> tuple[Op, ConvolutionDimensions]:
    order = [d for d in range(len(x.shape)) if d != minor] + [minor]
    return b.transpose(x, order), labels._replace(
        input_batch=order.index(labels.input_batch),
        input_feature=order.index(labels.input_feature),
        input_spatial=tuple(map(order.index, labels.input_spatial)),
    )


def _fits_edges(x: Op, labels: ConvolutionDimensions, window: Sequence[WindowDimension]) -> bool:
    spans = [
        x.shape[d] + abs(w.low) + abs(w.high)
        for d, w in zip(labels.input_spatial, window)
        if w.low or w.high
    ]
    return len(spans) <= _MOST_EDGES and max(spans, default=0) < _LARGEST_EDGE


def _padded(b: Builder, x: Op, spatial: Sequence[int], window: Sequence[WindowDimension]) -> Op:
    padding = [(0, 0, 0)] * len(x.shape)
    for d, w in zip(spatial, window):
        padding[d] = (w.low, w.high, w.base_dilation - 1)
    if any(low > 0 or high > 0 or holes for low, high, holes in padding):
        return b.pad(x, b.constant(0, x.dtype), padding)
    return b.slice(x, [(-low, size + high, 1) for size, (low, high, _) in zip(x.shape, padding)])


class _Phases(NamedTuple):
    """Consecutive phases along one dimension, which have the same number of taps."""

    first: int
    size: int
    taps: int


def _by_phases(
    b: Builder, op: Op, kernel: Op, window: Sequence[WindowDimension], capabilities: Capabilities
) -> Op:
    """A transposed convolution that never multiplies by the holes in its input.

    With the kernel w reversed, and the input x dilated by s, the whole result is

        full[s * j + p] = sum over a of w[p + s * a] * x[j - a]

    So each phase p is a plain convolution, and phases with equally many taps are one, with more
    output features. They are interleaved, and the part that the padding asks for is cut out.
    """
    labels, rank = op.attrs["dim_labels"], len(window)
    groups = op.attrs["feature_group_count"] * op.attrs["batch_group_count"]
    batch, features = op.shape[labels.output_batch], op.shape[labels.output_feature]
    order = (*labels.kernel_spatial, labels.kernel_input_feature, labels.kernel_output_feature)
    kernel = b.transpose(kernel, order)
    x = op.operands[0]

    # Along each dimension: the steps j, where the result starts among them, and the widest window.
    steps, skipped, widest = [], [], []
    for i, w in enumerate(window):
        s, size = w.base_dilation, op.shape[labels.output_spatial[i]]
        first, skip = divmod(w.size - 1 - w.low, s) if s > 1 else (0, 0)
        steps.append(-(-(skip + size) // s))
        skipped.append(skip)
        taps, high = -(-w.size // s), first + steps[-1] - x.shape[labels.input_spatial[i]]
        widest.append(WindowDimension(taps, 1, taps - 1 - first, high) if s > 1 else w)
    if not is_depthwise(op):  # One padded copy serves every phase.
        x = _padded(b, x, labels.input_spatial, widest)
        widest = [w._replace(low=0, high=0) for w in widest]

    def convolve(chosen: Sequence[_Phases]) -> Op:
        """Some phases, as [batch, j, p, j, p, ..., feature]."""
        sizes = [phases.size for phases in chosen]
        shape = (batch, *itertools.chain(*zip(steps, sizes)), features)
        if not all(phases.taps for phases in chosen):
            return b.full(shape, 0, op.dtype)
        weights = _phase_weights(b, kernel, window, chosen, groups)
        own = [w._replace(size=p.taps, low=w.low - w.size + p.taps) for w, p in zip(widest, chosen)]
        spatial = tuple(range(rank))
        own_labels = labels._replace(
            kernel_input_feature=rank, kernel_output_feature=rank + 1, kernel_spatial=spatial,
            output_batch=0, output_feature=rank + 1, output_spatial=tuple(range(1, rank + 1)),
        )  # fmt: skip
        type_ = ArrayType(op.dtype, (batch, *steps, weights.shape[-1]))
        attrs = {**op.attrs, "dim_labels": own_labels, "window": tuple(own)}
        part = Op("convolution", (x, weights), type_, attrs, op.location)
        part = (
            normalise(b, part, capabilities)
            if deserves_kernel(part, capabilities)
            else b.insert(part)
        )
        part = b.reshape(part, (batch, *steps, groups, *sizes, features // groups))
        paired = itertools.chain(*[(1 + i, rank + 2 + i) for i in spatial])
        return b.reshape(b.transpose(part, (0, *paired, rank + 1, 2 * rank + 2)), shape)

    def assemble(chosen: tuple[_Phases, ...]) -> Op:
        if len(chosen) == rank:
            return convolve(chosen)
        options = _phases_of(window[len(chosen)], singly=is_depthwise(op))
        return b.concatenate([assemble((*chosen, p)) for p in options], 2 * len(chosen) + 2)

    whole = [count * w.base_dilation for count, w in zip(steps, window)]
    result = b.reshape(assemble(()), (batch, *whole, features))
    for i, skip in enumerate(skipped):
        result = b.slice_along(result, 1 + i, skip, skip + op.shape[labels.output_spatial[i]])
    places = (labels.output_batch, *labels.output_spatial, labels.output_feature)
    return b.transpose(result, map(places.index, range(rank + 2)))


def _phases_of(w: WindowDimension, *, singly: bool) -> list[_Phases]:
    taps, longer = divmod(w.size, w.base_dilation)
    if singly:
        return [_Phases(p, 1, taps + (p < longer)) for p in range(w.base_dilation)]
    both = (_Phases(0, longer, taps + 1), _Phases(longer, w.base_dilation - longer, taps))
    return [phases for phases in both if phases.size]


def _phase_weights(
    b: Builder,
    kernel: Op,
    window: Sequence[WindowDimension],
    chosen: Sequence[_Phases],
    groups: int,
) -> Op:
    """Some phases' taps, from [spatial..., in, out] to [taps..., in, (group, phases..., out)]."""
    rank = len(window)
    inputs, outputs = kernel.shape[rank:]
    dilated = [i for i, w in enumerate(window) if w.base_dilation > 1]
    kernel = b.reverse(kernel, dilated)
    if all(phases.size == 1 for phases in chosen):
        bounds = [(p.first, w.size, w.base_dilation) for w, p in zip(window, chosen)]
        return b.reverse(b.slice(kernel, [*bounds, (0, inputs, 1), (0, outputs, 1)]), dilated)
    padding = [(0, -w.size % w.base_dilation, 0) for w in window]
    kernel = b.pad(kernel, b.constant(0, kernel.dtype), [*padding, (0, 0, 0), (0, 0, 0)])
    pairs = [(size // w.base_dilation, w.base_dilation) for size, w in zip(kernel.shape, window)]
    kernel = b.reshape(kernel, (*itertools.chain(*pairs), inputs, groups, outputs // groups))
    for i, phases in enumerate(chosen):
        kernel = b.slice_along(kernel, 2 * i, 0, phases.taps)
        kernel = b.slice_along(kernel, 2 * i + 1, phases.first, phases.first + phases.size)
    kernel = b.reverse(kernel, [2 * i for i in dilated])
    taps, phase_dimensions = range(0, 2 * rank, 2), range(1, 2 * rank, 2)
    kernel = b.transpose(kernel, (*taps, 2 * rank, 2 * rank + 1, *phase_dimensions, 2 * rank + 2))
    leading = kernel.shape[: rank + 1]
    return b.reshape(kernel, (*leading, math.prod(kernel.shape[rank + 1 :])))
