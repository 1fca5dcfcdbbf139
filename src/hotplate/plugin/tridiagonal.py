"""`tridiagonal_solve(perturb_singular=True)`, which neither LAPACK nor JAX's lowering has."""

from __future__ import annotations

import jax.numpy as jnp
from jax import Array, lax

Row = tuple[Array, Array, Array, Array]
"""An equation: its coefficient on the diagonal, the two after that, and its right-hand sides."""


def solve_perturbed(lower: Array, diagonal: Array, upper: Array, rhs: Array) -> Array:
    """Elimination with partial pivoting, and no pivot left tiny beside the largest entry."""
    if not rhs.size:
        return rhs
    upper = upper.at[..., -1].set(0)
    lower, diagonal, upper, rhs = (
        jnp.moveaxis(x, -2, 0)
        for x in (lower[..., None], diagonal[..., None], upper[..., None], rhs)
    )
    zero = jnp.zeros_like(diagonal[0])

    def eliminate(current: Row, following: Row) -> tuple[Row, Row]:
        swap = abs(following[0]) > abs(current[0])
        a, b, c, y = (jnp.where(swap, p, q) for p, q in zip(following, current))
        d, e, f, z = (jnp.where(swap, q, p) for p, q in zip(following, current))
        ratio = d / jnp.where(a == 0, 1, a)
        return (e - ratio * b, f - ratio * c, zero, z - ratio * y), (a, b, c, y)

    first = (diagonal[0], upper[0], zero, rhs[0])
    last, rows = lax.scan(eliminate, first, (lower[1:], diagonal[1:], upper[1:], rhs[1:]))
    pivots, near, far, rhs = (jnp.concatenate([x, y[None]]) for x, y in zip(rows, last))

    largest = abs(jnp.concatenate([pivots, near, far])).max(0, keepdims=True)
    least = jnp.finfo(rhs.dtype).eps * jnp.where(largest == 0, 1, largest)
    nudged = jnp.where(pivots.real < 0, -least, least).astype(rhs.dtype)
    pivots = jnp.where(abs(pivots) < least, nudged, pivots)

    def substitute(known: tuple[Array, Array], row: Row) -> tuple[tuple[Array, Array], Array]:
        x = (row[3] - row[1] * known[0] - row[2] * known[1]) / row[0]
        return (x, known[0]), x

    beyond = jnp.zeros_like(rhs[0])
    _, solution = lax.scan(substitute, (beyond, beyond), (pivots, near, far, rhs), reverse=True)
    return jnp.moveaxis(solution, 0, -2)
