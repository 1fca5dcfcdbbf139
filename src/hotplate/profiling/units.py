"""Quantities as people read them."""

from __future__ import annotations


def duration(seconds: float) -> str:
    for unit, scale in (("s", 1.0), ("ms", 1e-3), ("us", 1e-6)):
        if seconds >= scale:
            return f"{figure(seconds / scale)} {unit}"
    return f"{seconds * 1e9:.0f} ns"


def figure(value: float) -> str:
    """About three significant digits, and never an exponent."""
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"
