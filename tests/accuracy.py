"""Sweeps each math function against a wider reference. Run it to print docs/numerics.md's table."""

import sys

import numpy as np
import scipy.special
from native import EMULATED, mapped

from hotplate.backends.cpu import elementwise
from hotplate.targets.cpu import CPU_TARGETS, runs_here


def _erf(x):
    if x.dtype == np.float64:
        return scipy.special.erf(x)
    result = scipy.special.erf(x.astype(float)).astype(x.dtype)
    result[abs(x) < 1e-10] = x[abs(x) < 1e-10] / np.sqrt(np.arctan(x.dtype.type(1)))
    # A series whose terms are all positive, so that nothing cancels.
    near = (abs(x) >= 1e-10) & (abs(x) < 7)
    total = term = y = x[near]
    for n in range(1, 200):
        term = term * 2 * y * y / (2 * n + 1)
        total = total + term
    result[near] = total * np.exp(-y * y) / np.sqrt(np.arctan(x.dtype.type(1)))
    return result


REFERENCES = {
    "atan2": np.arctan2,
    "cbrt": np.cbrt,
    "cosine": np.cos,
    "erf": _erf,
    "exponential": np.exp,
    "exponential-minus-one": np.expm1,
    "log": np.log,
    "log-plus-one": np.log1p,
    "logistic": lambda x: 1 / (1 + np.exp(-x)),
    "power": np.power,
    "remainder": np.fmod,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sine": np.sin,
    "sqrt": np.sqrt,
    "tan": np.tan,
    "tanh": np.tanh,
}
BINARY = ("atan2", "power", "remainder")


def special_values(dtype):
    info = np.finfo(dtype)
    sizes = [0, info.tiny, info.eps, 0.5, 1 - info.epsneg, 1, 1 + info.eps, 1.5, 2, 2.5, 3]
    sizes += [1 / info.eps - 0.5, 1 / info.eps + 1, 2 / info.eps, 1e30, info.max, np.inf, np.nan]
    return np.array(sizes + [-size for size in sizes], dtype)


def samples(dtype, count, rng):
    """Every exponent, the range where most happens, and the neighbours of each hard point."""
    info, unsigned = np.finfo(dtype), f"u{np.dtype(dtype).itemsize}"
    anywhere = np.frombuffer(rng.bytes(count * np.dtype(dtype).itemsize), dtype)
    moderate = rng.choice([-1, 1], 2 * count) * np.exp2(rng.uniform(-8, 11, 2 * count))
    turns = np.floor(np.exp2(rng.uniform(0, 21, count // 2))) * (np.pi / 2)
    edges = rng.choice([1, -1, np.log(info.max), np.log(info.tiny), -np.log(info.tiny)], count // 2)
    hard = np.concatenate([turns, edges]).astype(dtype).view(unsigned)
    steps = rng.choice([-1, 1], len(hard)) * np.exp2(rng.uniform(-2, 20, len(hard)))
    hard = (hard + steps.astype(np.int64).astype(unsigned)).view(dtype)
    x = np.concatenate([anywhere, moderate.astype(dtype), hard])
    return rng.permutation(x[~(abs(x) < info.tiny)])


def arguments(opcode, dtype, count):
    rng, special = np.random.default_rng(0), special_values(dtype)
    x = samples(dtype, count, rng)
    if opcode not in BINARY:
        return [np.concatenate([special, x])]
    y = rng.permutation(x)
    if opcode == "power":  # Mostly exponents that give a finite result, some of them whole.
        finite = rng.uniform(-1, 1, len(x)) * np.log(np.finfo(dtype).max) / np.log(abs(x))
        y = np.choose(rng.integers(4, size=len(x)), [y, finite, finite, np.round(finite)])
    pairs = np.meshgrid(special, special)
    return [np.concatenate([p.ravel(), each.astype(dtype)]) for p, each in zip(pairs, (x, y))]


def ulp_errors(actual, exact):
    """Infinite where a special value or a sign is wrong. Near a denormal, zero is right too."""
    info, rounded = np.finfo(actual.dtype), exact.astype(actual.dtype)
    ulp = np.ldexp(exact.dtype.type(1), np.frexp(exact)[1] - 1 - info.nmant)
    errors = abs(actual - exact) / ulp
    errors[(actual == rounded) & ~np.isfinite(rounded)] = 0
    errors[(abs(exact) < info.tiny * (1 + 3 * info.eps)) & (actual == 0)] = 0
    errors[(np.signbit(actual) != np.signbit(exact)) | np.isnan(errors)] = np.inf
    errors[np.isnan(actual) & np.isnan(exact)] = 0
    return errors


def worst_error(opcode, dtype, target, count):
    """The largest error in ulps, and the arguments that give it."""
    with np.errstate(all="ignore"):
        inputs = arguments(opcode, dtype, count)
        (actual,) = mapped(
            lambda b, *x: [elementwise.apply(b, opcode, x, x[0].dtype)], target, inputs, [dtype]
        )
        wide = np.float64 if dtype == np.float32 else np.longdouble
        errors = ulp_errors(actual, REFERENCES[opcode](*(x.astype(wide) for x in inputs)))
    worst = errors.argmax()
    return float(errors[worst]), [x[worst] for x in inputs]


def main(count):
    targets = [target for target in CPU_TARGETS.values() if runs_here(target) or EMULATED]
    print("| Function | f32 | f64 | f32, no FMA | f64, no FMA |\n|---|---|---|---|---|")
    for opcode in REFERENCES:
        cells = [
            max(worst_error(opcode, dtype, t, count)[0] for t in targets if t.has_fma == fma)
            for fma in (True, False)
            for dtype in (np.float32, np.float64)
        ]
        print(f"| `{opcode}` |", " | ".join(f"{cell:.2f}" for cell in cells), "|", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 250_000)
