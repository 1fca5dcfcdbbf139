"""Complex functions in terms of real ones. Branch cuts and most special values are C99's.

The hyperbolic tangent and the square root are after Kahan, "Branch cuts for complex elementary
functions".
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from hotplate.passes.complex.reals import (
    Real,
    compensated_sum,
    is_zero_constant,
    scaled_hypot,
    square_in_parts,
)


class Complex(NamedTuple):
    re: Real
    im: Real

    def replaced(self, condition: Real, re: Real | float, im: Real | float) -> Complex:
        return Complex(self.re.replaced(condition, re), self.im.replaced(condition, im))

    def is_zero(self) -> Real:
        return self.re.eq(0) & self.im.eq(0)

    def is_finite(self) -> Real:
        return self.re.apply("is-finite") & self.im.apply("is-finite")

    def is_infinite(self) -> Real:
        return self.re.is_infinite() | self.im.is_infinite()


def add(z: Complex, w: Complex) -> Complex:
    return Complex(z.re + w.re, z.im + w.im)


def multiply(z: Complex, w: Complex) -> Complex:
    return Complex(z.re * w.re - z.im * w.im, z.re * w.im + z.im * w.re)


def divide(z: Complex, w: Complex) -> Complex:
    """Smith's method, which divides through by the denominator's larger part."""
    if is_zero_constant(w.im.op):
        return Complex(z.re / w.re, z.im / w.re)
    steep = abs(w.re) < abs(w.im)
    (a, b), (c, d) = z.replaced(steep, z.im, -z.re), w.replaced(steep, w.im, -w.re)
    ratio = d / c
    denominator = c + d * ratio
    result = Complex((a + b * ratio) / denominator, (b - a * ratio) / denominator)

    # Where that gave NaN twice, a zero or an infinity may still decide the result.
    lost = result.re.compare("NE", result.re) & result.im.compare("NE", result.im)
    huge, tiny, by_zero = (
        z.is_infinite() & w.is_finite(),
        w.is_infinite() & z.is_finite(),
        w.is_zero(),
    )
    w = w.replaced(by_zero, c.like(1).with_sign_of(w.re), 0)
    direction = multiply(_direction(z), _direction(Complex(w.re, -w.im)))
    size = c.like(math.inf).replaced(tiny, 0)
    return result.replaced(lost & (huge | tiny | by_zero), size * direction.re, size * direction.im)


def _direction(z: Complex) -> Complex:
    """An infinite number as one of size about 1, and any other as it is."""
    re, im = (x.like(0).replaced(x.is_infinite(), 1).with_sign_of(x) for x in z)
    return z.replaced(z.is_infinite(), re, im)


def magnitude(z: Complex) -> Real:
    size, scale = scaled_hypot(*z)
    return size / scale


def sign(z: Complex) -> Complex:
    size, scale = scaled_hypot(*z)
    return Complex(z.re * scale / size, z.im * scale / size).replaced(size.eq(0), 0, 0)


def sqrt(z: Complex) -> Complex:
    size, scale = scaled_hypot(*z)
    larger = ((abs(z.re) * scale + size) * 0.5).apply("sqrt") / scale.apply("sqrt")
    smaller = (abs(z.im) / (larger + larger)).replaced(size.eq(0), 0)
    smaller = smaller.replaced(abs(z.im).eq(math.inf), math.inf)
    larger = larger.replaced(abs(z.im).eq(math.inf), math.inf)
    re, im = Complex(larger, smaller).replaced(z.re < 0, smaller, larger)
    return Complex(re, im.with_sign_of(z.im))


def rsqrt(z: Complex) -> Complex:
    (size, scale), root = scaled_hypot(*z), sqrt(z)
    result = Complex(root.re / size * scale, -root.im / size * scale)
    result = result.replaced(z.is_infinite(), 0, size.like(0).with_sign_of(-z.im))
    return result.replaced(size.eq(0), math.inf, math.nan)


def _times_exp(x: Real, factors: Complex, weight: float = 1) -> Complex:
    """`weight * exp(x) * factors`, which may be finite though exp(x) is not."""
    whole, half = x.apply("exponential"), (x * 0.5).apply("exponential")
    overflows = whole.eq(math.inf)
    first, second = whole.replaced(overflows, half) * weight, x.like(1).replaced(overflows, half)
    return Complex(first * factors.re * second, first * factors.im * second)


def _turn(angle: Real) -> Complex:
    return Complex(angle.apply("cosine"), angle.apply("sine"))


def exp(z: Complex) -> Complex:
    re, im = _times_exp(z.re, _turn(z.im))
    no_angle = ~z.im.apply("is-finite")
    result = Complex(
        re.replaced(z.re.eq(math.inf) & no_angle, math.inf), im.replaced(z.im.eq(0), z.im)
    )
    return result.replaced(z.re.eq(-math.inf) & no_angle, 0, 0)


def expm1(z: Complex) -> Complex:
    whole, half_sine = exp(z), (z.im * 0.5).apply("sine")
    near = z.re.apply("exponential-minus-one") * z.im.apply("cosine") - half_sine * half_sine * 2
    result = Complex(near.replaced(abs(z.re) > 1, whole.re - 1), whole.im)
    return result.replaced(~z.im.apply("is-finite"), math.nan, math.nan)


def _log_magnitude(z: Complex, excess: list[Real]) -> Real:
    """log |z|, given exact terms whose sum is |z|² - 1, for use where that is small."""
    size, scale = scaled_hypot(*z)
    near = compensated_sum(excess).apply("log-plus-one") * 0.5
    is_near = (size > 0.7) & (size < 1.5) & scale.eq(1)
    return (size.apply("log") - scale.apply("log")).replaced(is_near, near)


def _squares(z: Complex) -> list[Real]:
    return [term for pair in zip(*map(square_in_parts, z)) for term in pair]


def log(z: Complex) -> Complex:
    return Complex(_log_magnitude(z, [z.re.like(-1), *_squares(z)]), z.im.apply("atan2", z.re))


def log1p(z: Complex) -> Complex:
    w = Complex(z.re + 1, z.im)
    return Complex(_log_magnitude(w, [z.re + z.re, *_squares(z)]), w.im.apply("atan2", w.re))


def power(z: Complex, w: Complex) -> Complex:
    size, angle = magnitude(z), z.im.apply("atan2", z.re)
    is_real = w.im.eq(0)
    length = size.apply("power", w.re) * (-w.im * angle).apply("exponential")
    phase = w.re * angle + (w.im * size.apply("log")).replaced(is_real, 0)
    re, im = _turn(phase)
    result = Complex(length * re, (length * im).replaced(phase.eq(0), phase))
    result = result.replaced(size.eq(0) & (w.re > 0), 0, 0)
    result = result.replaced(size.eq(0) & (w.re < 0), math.nan, math.nan)
    return result.replaced(w.is_zero() | (z.re.eq(1) & z.im.eq(0)), 1, 0)


def _sinh_cosh(x: Real) -> tuple[Real, Real]:
    grown = abs(x).apply("exponential-minus-one")
    sinh = (grown + grown / (grown + 1)) * 0.5
    return sinh.with_sign_of(x), sinh + x.like(1) / (grown + 1)


def _saturates(x: Real) -> Real:
    """Where exp(-|x|) is lost beside exp(|x|)."""
    return abs(x) > -math.log(x.limits.eps) / 2 + 2


def _hyperbolic(x: Real, for_cosh: Real, for_sinh: Real) -> Complex:
    """`cosh(x) * for_cosh` and `sinh(x) * for_sinh`, where a zero factor beats an overflow."""
    sinh, cosh = _sinh_cosh(x)
    signed = for_sinh * x.like(1).with_sign_of(x)
    far = _times_exp(abs(x), Complex(for_cosh, signed), 0.5)
    re, im = Complex(cosh * for_cosh, sinh * for_sinh).replaced(_saturates(x), *far)
    return Complex(
        re.replaced(for_cosh.eq(0), for_cosh),
        im.replaced(signed.eq(0), signed).replaced(x.eq(0) & ~signed.apply("is-finite"), x),
    )


def sin(z: Complex) -> Complex:
    return _hyperbolic(z.im, z.re.apply("sine"), z.re.apply("cosine"))


def cos(z: Complex) -> Complex:
    return _hyperbolic(z.im, z.re.apply("cosine"), -z.re.apply("sine"))


def tanh(z: Complex) -> Complex:
    tangent, (sinh, cosh) = z.im.apply("tan"), _sinh_cosh(z.re)
    secant_squared = tangent * tangent + 1
    denominator = secant_squared * sinh * sinh + 1
    near = Complex(secant_squared * cosh * sinh / denominator, tangent / denominator)
    decay = (-abs(z.re)).apply("exponential")
    fading = tangent / secant_squared * 4 * decay * decay
    fading = fading.replaced(z.re.is_infinite() & ~z.im.apply("is-finite"), 0)
    re, im = near.replaced(_saturates(z.re), z.re.like(1).with_sign_of(z.re), fading)
    re = re.replaced(~z.im.apply("is-finite") & ~z.re.is_infinite(), math.nan)
    return Complex(re, im.replaced(z.im.eq(0), z.im))


def tan(z: Complex) -> Complex:
    im, re = tanh(Complex(z.im, z.re))
    return Complex(re, im)


def logistic(z: Complex) -> Complex:
    re, im = exp(Complex(-z.re, -z.im))
    return divide(Complex(re.like(1), re.like(0)), Complex(re + 1, im))


def cbrt(z: Complex) -> Complex:
    length, (re, im) = magnitude(z).apply("cbrt"), _turn(z.im.apply("atan2", z.re) / 3)
    return Complex(length * re, length * im)


def atan2(y: Complex, x: Complex) -> Complex:
    """-i log((x + iy) / sqrt(x² + y²))"""
    radius = sqrt(add(multiply(x, x), multiply(y, y)))
    re, im = log(divide(Complex(x.re - y.im, x.im + y.re), radius))
    return Complex(im, -re)


def compare(direction: str, z: Complex, w: Complex) -> Real:
    """The order is by real part, and then by imaginary part."""
    re, im = z.re.compare(direction, w.re), z.im.compare(direction, w.im)
    if direction == "NE":
        return re | im
    return re.replaced(z.re.eq(w.re), im)


def maximum(z: Complex, w: Complex) -> Complex:
    return w.replaced(compare("GE", z, w), *z)


def minimum(z: Complex, w: Complex) -> Complex:
    return w.replaced(compare("LE", z, w), *z)


FUNCTIONS: dict[str, Callable[..., Complex | Real]] = {
    "abs": magnitude,
    "atan2": atan2,
    "cbrt": cbrt,
    "clamp": lambda low, z, high: minimum(maximum(z, low), high),
    "cosine": cos,
    "divide": divide,
    "exponential": exp,
    "exponential-minus-one": expm1,
    "imag": lambda z: z.im,
    "log": log,
    "log-plus-one": log1p,
    "logistic": logistic,
    "maximum": maximum,
    "minimum": minimum,
    "multiply": multiply,
    "power": power,
    "real": lambda z: z.re,
    "rsqrt": rsqrt,
    "sign": sign,
    "sine": sin,
    "sqrt": sqrt,
    "tan": tan,
    "tanh": tanh,
}
