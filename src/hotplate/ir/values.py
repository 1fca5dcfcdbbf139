"""Seeded arguments for a program, and the comparison of its results."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import ml_dtypes
import numpy as np

from hotplate.ir.evaluator.elementwise import Array, widen
from hotplate.ir.types import ArrayType, DType, from_numpy


def random_array(type_: ArrayType, generator: np.random.Generator) -> Array:
    """Floats in (-1, 1), and small integers that make plausible indices and counts."""
    dtype, shape = type_.dtype, type_.shape
    values: Array
    if dtype.kind == "complex":
        values = generator.uniform(-1, 1, (*shape, 2)) @ np.array([1, 1j])
    elif dtype.is_float:
        values = generator.uniform(max(-1, float(ml_dtypes.finfo(dtype.numpy).min)), 1, shape)
    else:
        values = generator.integers(0, min(10, 2**dtype.bits), shape, np.uint8)
    return np.asarray(values).astype(dtype.numpy)


def random_arrays(types: Iterable[ArrayType], seed: int = 0) -> list[Array]:
    generator = np.random.default_rng(seed)
    return [random_array(type_, generator) for type_ in types]


def default_tolerance(dtype: DType) -> float:
    """Room for another order of summation, and for intermediate values of higher precision."""
    if dtype.kind not in ("float", "complex"):
        return 0.0
    limits = ml_dtypes.finfo(dtype.numpy)
    return {64: 1e-9, 32: 1e-4}.get(limits.bits, float(limits.eps) * (4 if dtype.bits > 8 else 1))


def difference(found: Array, expected: Array, tolerance: float | None = None) -> str | None:
    """How two arrays differ, in words, or None if they agree.

    Integers must be equal. Floats may differ by the tolerance times the sum of the expected
    element's magnitude and the array's mean magnitude. NaN agrees with NaN.
    """
    types = [ArrayType(from_numpy(array.dtype), array.shape) for array in (found, expected)]
    if types[0] != types[1]:
        return f"it is {types[0]!r}, not {types[1]!r}"
    with np.errstate(all="ignore"):
        x, y = widen(found), widen(expected)
        agree = (x == y) | ((x != x) & (y != y))
        if tolerance is None:
            tolerance = default_tolerance(types[1].dtype)
        if x.dtype.kind in "fc" and not agree.all():
            finite = np.isfinite(y)
            typical = np.sum(np.abs(y[finite]) / max(finite.sum(), 1))
            agree |= finite & (np.abs(x - y) <= tolerance * np.abs(y) + tolerance * typical)
    if agree.all():
        return None
    first = tuple(np.argwhere(~agree)[0].tolist())
    return (
        f"{np.count_nonzero(~agree)} of {agree.size} elements differ;"
        f" at {list(first)} it is {found[first]!s}, not {expected[first]!s}"
    )


def differences(
    found: Sequence[Array], expected: Sequence[Array], tolerance: float | None = None
) -> list[str]:
    """A sentence for each result that differs."""
    if len(found) != len(expected):
        return [f"there are {len(found)} results, not {len(expected)}"]
    faults = (difference(np.asarray(x), np.asarray(y), tolerance) for x, y in zip(found, expected))
    return [f"result {number}: {fault}" for number, fault in enumerate(faults) if fault]
