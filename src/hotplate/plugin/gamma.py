"""`lgamma` and `digamma` for f32 and narrower types, by plain formulas in f64.

The spare digits absorb the cancellation near these functions' zeros. JAX's own f32 expansions are
either less accurate or several times as long, depending on its release.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import jax
import numpy as np
from jax import Array, lax
from jax._src.lax import special

_SHIFT = 8.0
"""Smaller arguments are moved up by this, to where Stirling's series is accurate."""
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)
_ZERO_GIVES_INFINITY = hasattr(special, "digamma_impl")
"""As in the installed JAX, whose older releases give NaN for digamma(0)."""


def _series(x: Array, coefficients: Sequence[float]) -> Array:
    total = lax.full_like(x, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = lax.add(lax.mul(total, x), coefficient)
    return total


def _where(condition: Array, number: float, otherwise: Array) -> Array:
    return lax.select(condition, lax.full_like(otherwise, number), otherwise)


def _shifted(z: Array) -> tuple[Array, Array, Array]:
    """Where z is small; a large argument for Stirling's series; and u = z (z + 7)."""
    is_small = lax.lt(z, _SHIFT)
    return is_small, lax.select(is_small, lax.add(z, _SHIFT), z), lax.mul(z, lax.add(z, 7.0))


def _rising(u: Array) -> Array:
    """z (z + 1) ... (z + 7), with its factors taken in pairs from both ends."""
    return _series(u, (720.0, 252.0, 28.0, 1.0)) * u


def _angle(x: Array) -> Array:
    """πx, less a whole number of half turns."""
    return (x - lax.round(x, lax.RoundingMethod.TO_NEAREST_EVEN)) * math.pi


def lgamma(narrow: Array) -> Array:
    with jax.enable_x64(True):
        x = lax.convert_element_type(narrow, np.float64)
        z, is_negative = lax.abs(x), x < 0
        is_small, w, u = _shifted(z)
        terms = [b / (2 * n * (2 * n - 1)) for n, b in enumerate(_BERNOULLI, 1)]
        inverse = 1 / w
        tail = _series(inverse * inverse, terms) * inverse + (math.log(2 * math.pi) - 1) / 2
        stirling = (w - 0.5) * (lax.log(w) - 1) + tail
        # Γ(x) Γ(-x) = -π / (x sin πx), and that factor shares a logarithm with the shift's.
        reflection = _where(~is_negative, 1, lax.abs(x * lax.sin(_angle(x))) * (1 / math.pi))
        difference = stirling - lax.log(_where(~is_small, 1, _rising(u)) / reflection)
        result = _where((x == 1) | (x == 2), 0, lax.select(is_negative, -difference, difference))
        return lax.convert_element_type(_where(z == math.inf, math.inf, result), narrow.dtype)


def digamma(narrow: Array) -> Array:
    with jax.enable_x64(True):
        x = lax.convert_element_type(narrow, np.float64)
        is_negative = x < 0
        z = lax.select(is_negative, 1 - x, x)
        is_small, w, u = _shifted(z)
        terms = [b / (2 * n) for n, b in enumerate(_BERNOULLI, 1)]
        inverse = 1 / w
        result = lax.log(w) - inverse * (0.5 + inverse * _series(inverse * inverse, terms))
        slope = _series(u, (720.0, 504.0, 84.0, 4.0)) * (2 * z + 7)
        result -= _where(~is_small, 0, slope / _rising(u))
        angle = _angle(x)
        result -= _where(~is_negative, 0, math.pi / lax.tan(angle))
        is_pole = (is_negative if _ZERO_GIVES_INFINITY else x <= 0) & (angle == 0)
        return lax.convert_element_type(_where(is_pole, math.nan, result), narrow.dtype)
