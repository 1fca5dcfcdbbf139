"""Products, convolutions, factorisations and Fourier transforms."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from hotplate.ir.evaluator.elementwise import Array, Function, convert, narrow, widen
from hotplate.ir.evaluator.movement import taps
from hotplate.ir.graph import Op


def _factor(op: Op, x: Array) -> Array:
    """An operand in the type in which products are summed."""
    sum_type = widen(np.zeros((), op.dtype.numpy)).dtype
    return widen(convert(x, op.dtype) if op.dtype.is_integer else x).astype(sum_type)


def _as_matrices(x: Array, batch: Sequence[int], contracting: Sequence[int]) -> Array:
    free = [d for d in range(x.ndim) if d not in (*batch, *contracting)]
    shape = [math.prod(x.shape[d] for d in group) for group in (batch, free, contracting)]
    return x.transpose((*batch, *free, *contracting)).reshape(shape)


def _dot(op: Op, x: Array, y: Array) -> Array:
    dimensions = op.attrs["dimensions"]
    left = _as_matrices(_factor(op, x), dimensions.lhs_batch, dimensions.lhs_contracting)
    right = _as_matrices(_factor(op, y), dimensions.rhs_batch, dimensions.rhs_contracting)
    return narrow(left @ right.mT, op.dtype).reshape(op.shape)


def _convolution(op: Op, x: Array, kernel: Array) -> Array:
    if not op.array.size or not kernel.size:
        return np.zeros(op.shape, op.dtype.numpy)
    labels, window = op.attrs["dim_labels"], op.attrs["window"]
    x = _factor(op, x).transpose((*labels.input_spatial, labels.input_batch, labels.input_feature))
    kernel = _factor(op, kernel).transpose(
        (*labels.kernel_spatial, labels.kernel_input_feature, labels.kernel_output_feature)
    )
    kernel = np.flip(kernel, tuple(d for d, w in enumerate(window) if w.reversed))
    counts = tuple(op.shape[d] for d in labels.output_spatial)
    batch, features = op.shape[labels.output_batch], kernel.shape[-2]
    batch_groups, feature_groups = op.attrs["batch_group_count"], op.attrs["feature_group_count"]
    groups = batch_groups * feature_groups
    total = np.zeros((groups, math.prod(counts) * batch, kernel.shape[-1] // groups), x.dtype)
    for offset, tap in taps(x, 0, window, counts):
        split = tap.reshape(-1, batch_groups, batch, feature_groups, features)
        rows = split.transpose(1, 3, 0, 2, 4).reshape(groups, -1, features)
        total += rows @ kernel[offset].reshape(features, groups, -1).swapaxes(0, 1)
    order = (*labels.output_spatial, labels.output_batch, labels.output_feature)
    result = total.swapaxes(0, 1).reshape(*counts, batch, -1)
    return narrow(result.transpose(np.argsort(order)), op.dtype)


def _cholesky(op: Op, a: Array) -> Array:
    a = widen(a) if op.attrs["lower"] else widen(a).mT
    factor = np.zeros_like(a)
    for j in range(a.shape[-1]):
        column = a[..., j:, j] - (factor[..., j:, :j] * factor[..., j, None, :j].conj()).sum(-1)
        factor[..., j:, j] = column / np.sqrt(column[..., :1].real)
    failed = np.isnan(factor).any(axis=(-2, -1), keepdims=True)
    factor = np.where(failed, np.nan, factor)
    return narrow(factor if op.attrs["lower"] else factor.mT, op.dtype)


def _triangular_solve(op: Op, a: Array, b: Array) -> Array:
    a, x, lower, left = widen(a), widen(b), op.attrs["lower"], op.attrs["left_side"]
    if op.attrs["transpose_a"] == "ADJOINT":
        a = a.conj()
    if (op.attrs["transpose_a"] != "NO_TRANSPOSE") == left:
        a, lower = a.mT, not lower
    rows = x if left else x.mT
    order = a.shape[-1]
    for i in range(order) if lower else reversed(range(order)):
        solved = slice(0, i) if lower else slice(i + 1, order)
        rows[..., i, :] -= (a[..., i, solved, None] * rows[..., solved, :]).sum(-2)
        if not op.attrs["unit_diagonal"]:
            rows[..., i, :] /= a[..., i, i, None]
    return narrow(x, op.dtype)


def _fft(op: Op, x: Array) -> Array:
    if not x.size or not op.array.size:
        return np.zeros(op.shape, op.dtype.numpy)
    lengths = op.attrs["fft_length"]
    transform = getattr(np.fft, f"{op.attrs['fft_type'].lower()}n")
    return narrow(transform(widen(x), lengths, tuple(range(-len(lengths), 0))), op.dtype)


FUNCTIONS: dict[str, Function] = {
    "cholesky": _cholesky,
    "convolution": _convolution,
    "dot": _dot,
    "fft": _fft,
    "triangular-solve": _triangular_solve,
}
