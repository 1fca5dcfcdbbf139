"""Fits the polynomials of the CPU's math functions, by Remez's exchange on a grid.

python scripts/fit_polynomials.py
"""

import sys
from pathlib import Path
from typing import NamedTuple

import mpmath as mp
import numpy as np

OUTPUT = Path(__file__).parents[1] / "src/hotplate/backends/cpu/math/coefficients.py"
mp.mp.dps = 70
LN2, ROOT2 = mp.log(2), mp.sqrt(2)
QUARTER_TURN = (mp.pi / 4 * 1.01) ** 2


class Fit(NamedTuple):
    """`weight` turns an error in the polynomial into a relative error in the final result."""

    meaning: str
    function: object
    weight: object
    interval: tuple
    terms: tuple


def of_root(function):
    return lambda z: function(mp.sqrt(z))


def centred(weight):
    """Arguments past half of ln 2 occur only just short of overflow, so they count for less."""
    return lambda r: weight(r) / (1 if r < 0.35 else 3)


def exp_tail(r):
    return (mp.expm1(r) - r) / r**2


FITS = {
    "EXP": Fit(
        "exp(r) = 1 + r + r^2 P(r)", exp_tail, centred(lambda r: r * r / mp.exp(r)),
        (-LN2 / 2, LN2), (5, 11),
    ),
    "EXPM1": Fit(
        "expm1(r) = r + r^2 P(r)", exp_tail, centred(lambda r: r * r / mp.expm1(r)),
        (-LN2 / 2, LN2), (6, 11),
    ),
    "SMALL_EXPM1": Fit(
        "The same, for |r| <= ln(2) / 2 only", exp_tail, lambda r: r * r / mp.expm1(r),
        (-LN2 / 2, LN2 / 2 * 1.001), (5, 10),
    ),
    "LOG1P": Fit(
        "log(1 + f) = f + f^2 P(f)", lambda f: (mp.log1p(f) - f) / f**2,
        lambda f: f * f / mp.log1p(f), (1 / ROOT2 - 1, ROOT2 - 1), (8, 0),
    ),
    "ATANH": Fit(
        "2 atanh(s) = 2s + s^3 P(s^2)", of_root(lambda s: 2 * (mp.atanh(s) - s) / s**3),
        lambda z: z / 2, (0, (3 - 2 * ROOT2) ** 2), (0, 7),
    ),
    "SHORT_ATANH": Fit(
        "The same, as closely as a power in f32 needs",
        of_root(lambda s: 2 * (mp.atanh(s) - s) / s**3),
        lambda z: z / 2, (0, (3 - 2 * ROOT2) ** 2), (0, 4),
    ),
    "LONG_ATANH": Fit(
        "2 atanh(s) = 2s + 2s^3 / 3 + s^5 P(s^2)",
        of_root(lambda s: 2 * (mp.atanh(s) - s - s**3 / 3) / s**5),
        lambda z: z * z / 2, (0, (3 - 2 * ROOT2) ** 2), (0, 7),
    ),
    "SINE": Fit(
        "sin(r) = r + r^3 P(r^2)", of_root(lambda r: (mp.sin(r) - r) / r**3),
        of_root(lambda r: r**3 / mp.sin(r)), (0, QUARTER_TURN), (3, 6),
    ),
    "COSINE": Fit(
        "cos(r) = 1 + r^2 P(r^2)", of_root(lambda r: (mp.cos(r) - 1) / r**2),
        of_root(lambda r: r**2 / mp.cos(r)), (0, QUARTER_TURN), (4, 7),
    ),
    "TANGENT": Fit(
        "tan(r) = r + r^3 P(r^2)", of_root(lambda r: (mp.tan(r) - r) / r**3),
        of_root(lambda r: r**3 / mp.tan(r)), (0, QUARTER_TURN), (7, 15),
    ),
    "ARCTANGENT": Fit(
        "atan(q) = q + q^3 P(q^2)", of_root(lambda q: (mp.atan(q) - q) / q**3),
        of_root(lambda q: q**3 / mp.atan(q)), (0, 1), (8, 20),
    ),
    "ERF": Fit(
        "erf(x) = 1 - exp(-x - x P(x))", lambda x: -mp.log(mp.erfc(x)) / x - 1,
        lambda x: x * mp.erfc(x) / mp.erf(x), ((0, 4), (0, 6)), (8, 23),
    ),
}  # fmt: skip


def remez(fit, interval, terms):
    low, high = map(mp.mpf, interval)
    points = 60 * terms
    grid = [low + (high - low) * mp.sin(mp.pi * (i + 0.5) / points / 2) ** 2 for i in range(points)]
    values, weights = [fit.function(x) for x in grid], [abs(fit.weight(x)) for x in grid]
    reference = [int(points * (i + 0.6) / (terms + 1.3)) for i in range(terms + 1)]
    for _ in range(40):
        rows = [
            [grid[i] ** power for power in range(terms)] + [(-1) ** k / weights[i]]
            for k, i in enumerate(reference)
        ]
        *coefficients, level = mp.lu_solve(rows, [values[i] for i in reference])
        errors = [
            w * (y - mp.polyval(coefficients[::-1], x)) for x, y, w in zip(grid, values, weights)
        ]
        worst = max(map(abs, errors))
        if worst < 1.01 * abs(level):
            return coefficients, worst
        reference = alternating_peaks(errors, terms + 1)
    raise ArithmeticError(f"no convergence: {fit.meaning}")


def alternating_peaks(errors, count):
    peaks = [0]
    for i, error in enumerate(errors):
        if error * errors[peaks[-1]] < 0:
            peaks.append(i)
        elif abs(error) > abs(errors[peaks[-1]]):
            peaks[-1] = i
    while len(peaks) > count:
        peaks.pop(0 if abs(errors[peaks[0]]) < abs(errors[peaks[-1]]) else -1)
    return peaks


def main():
    lines = [
        '"""Minimax polynomials, lowest power first. Written by scripts/fit_polynomials.py."""',
        "\nfrom hotplate.ir.types import F32, F64\n",
    ]
    for name, fit in FITS.items():
        lines.append(f"# {fit.meaning}\n{name} = {{")
        intervals = fit.interval if isinstance(fit.interval[0], tuple) else [fit.interval] * 2
        for dtype, interval, terms in zip(("F32", "F64"), intervals, fit.terms):
            if terms:
                coefficients, error = remez(fit, interval, terms)
                print(f"{name} {dtype}: {float(error):.1e}", file=sys.stderr)
                texts = [str((np.float32 if dtype == "F32" else float)(c)) for c in coefficients]
                width = 6 if dtype == "F32" else 3
                rows = [", ".join(texts[i : i + width]) for i in range(0, terms, width)]
                lines.append(f"    {dtype}: (\n        " + ",\n        ".join(rows) + ",\n    ),")
        lines.append("}  # fmt: skip\n")
    OUTPUT.write_text("\n".join(lines))


if __name__ == "__main__":
    main()
