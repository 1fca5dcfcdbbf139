"""Every elementwise operation, on every CPU target, against NumPy and Python's integers."""

import math

import accuracy
import ml_dtypes
import numpy as np
import pytest
from native import TARGETS, mapped, run_module
from sampling import FULL

from hotplate.backends.cpu import elementwise
from hotplate.backends.cpu.llvm import Module
from hotplate.ir import types
from hotplate.ir.types import DTYPES, F32, F64, PRED, from_numpy
from hotplate.kernel.expansions import is_narrow
from hotplate.targets.cpu import runs_here

pytestmark = [
    pytest.mark.parametrize("target", TARGETS),
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
]

FLOATS = (np.float32, np.float64)
NARROW_FLOATS = [dtype for dtype in DTYPES.values() if dtype.is_float and is_narrow(dtype)]
INTEGERS = [dtype for dtype in DTYPES.values() if dtype.is_integer]


def check(target, inputs, cases, **options):
    """Each case is an opcode, its number of operands, the expected array and any attribute."""

    def compute(b, *values):
        return [
            elementwise.apply(b, opcode, values[:arity], from_numpy(expected.dtype), *attribute)
            for opcode, arity, expected, *attribute in cases
        ]

    results = mapped(compute, target, inputs, [case[2].dtype for case in cases], **options)
    for (opcode, _, expected, *attribute), actual in zip(cases, results):
        unsigned = f"u{actual.itemsize}"
        same = actual.view(unsigned) == expected.view(unsigned)
        same |= np.isnan(actual.astype(float)) & np.isnan(expected.astype(float))
        wrong = np.flatnonzero(~same)[:4]
        assert same.all(), (opcode, attribute, [x[wrong] for x in (*inputs, actual, expected)])


def pairs(values):
    return [each.ravel() for each in np.meshgrid(values, values)]


@pytest.mark.parametrize("opcode", accuracy.REFERENCES)
@pytest.mark.parametrize("dtype", FLOATS)
def test_math_is_within_three_ulps(target, opcode, dtype):
    error, where = accuracy.worst_error(opcode, dtype, target, 2000)
    assert error <= 3, where


@pytest.mark.parametrize(
    ("opcode", "limit"), [("tan", 2**18), ("erf", 5), ("tanh", 10), ("logistic", 87)]
)
def test_the_tightest_f32_functions_against_their_f64_forms(target, opcode, limit):
    """A full run tries every f32 from 2^-13 up to the limit, with either sign."""
    b = Module(target).kernel()
    worst = b.variable(b.const(0.0, F64, 8))
    first, last = np.float32([2**-13, limit]).view(np.int32).tolist()
    step = 4 if FULL and runs_here(target) else 40_009
    with b.loop(b.const(first, types.S32), last, step) as bits:
        x = (b.vector([0, 1, 2, 3] * 2, types.S32) + bits).view(F32)
        x *= b.vector([1] * 4 + [-1] * 4, F32)
        found, exact = (elementwise.apply(b, opcode, [x.to(t)], t).to(F64) for t in (F32, F64))
        ulp = (exact.view(types.U64) & 0x7FF << 52).view(F64) * 2.0**-23
        worst.value = elementwise.apply(b, "maximum", [worst.value, abs(found - exact) / ulp], F64)
    b.store(b.argument(0, F64), worst.value)
    errors = np.zeros(8)
    run_module(b.module, [errors])
    assert 0 < errors.max() <= 2.75


@pytest.mark.parametrize("dtype", FLOATS)
def test_math_does_not_depend_on_lanes_or_code_level(target, dtype):
    def compute(b, x, y):
        return [
            elementwise.apply(b, "sine", [x], x.dtype),
            elementwise.apply(b, "power", [x, y], x.dtype),
        ]

    inputs = accuracy.arguments("power", dtype, 50)
    sine, power = mapped(compute, target, inputs, [dtype] * 2)
    for lanes, level in ((1, 0), (3, 1)):
        check(target, inputs, [("sine", 1, sine), ("power", 2, power)], lanes=lanes, level=level)


@pytest.mark.parametrize("dtype", FLOATS)
def test_round_numbers_are_exact(target, dtype):
    zero, one = np.zeros(1, dtype), np.ones(1, dtype)
    check(target, [zero], [("exponential", 1, one), ("cosine", 1, one), ("logistic", 1, one / 2)])
    check(target, [one * 30], [("tanh", 1, one), ("erf", 1, one)])
    x, y = pairs(np.arange(8, dtype=dtype))
    check(target, [x**3], [("cbrt", 1, x)])
    check(target, [x, y], [("power", 2, x**y)])


@pytest.mark.parametrize("dtype", FLOATS)
def test_exact_float_operations(target, dtype):
    x, y = pairs(np.append(accuracy.special_values(dtype), dtype(0.5) - np.finfo(dtype).epsneg / 2))
    zeros, negative = (x == 0) & (y == 0), np.signbit(x)
    rank = {n: np.where(np.isnan(v), np.copysign(1, v), 0) for n, v in (("x", x), ("y", y))}
    before = np.where(rank["x"] != rank["y"], rank["x"] < rank["y"], x < y)
    away = np.trunc(x) + np.copysign(abs(x - np.trunc(x)) >= 0.5, x).astype(dtype)
    check(
        target,
        [x, y],
        [
            ("floor", 1, np.floor(x)),
            ("ceil", 1, np.ceil(x)),
            ("round-nearest-even", 1, np.rint(x)),
            ("round-nearest-afz", 1, away),
            ("sign", 1, np.where(x == 0, x, np.sign(x))),
            ("is-finite", 1, np.isfinite(x)),
            ("maximum", 2, np.where(zeros, np.where(negative, y, x), np.maximum(x, y))),
            ("minimum", 2, np.where(zeros, np.where(negative, x, y), np.minimum(x, y))),
            ("compare", 2, x != y, ("NE", False)),
            ("compare", 2, x >= y, ("GE", False)),
            ("compare", 2, before | (zeros & negative & ~np.signbit(y)), ("LT", True)),
        ],
    )


def test_extremes_with_a_constant_match_those_with_a_variable(target):
    x = accuracy.special_values(np.float32)
    cases = [(name, c) for name in ("maximum", "minimum") for c in (0.0, -0.0, 1.0, math.nan)]
    constants = [np.full_like(x, c) for _, c in cases]

    def compute(b, x, *loaded):
        return [
            elementwise.apply(b, name, [x, y], F32)
            for (name, c), variable in zip(cases, loaded)
            for y in (b.const(c, F32), variable)
        ]

    results = mapped(compute, target, [x, *constants], [np.float32] * 2 * len(cases))
    for folded, general in zip(results[::2], results[1::2]):
        assert list(map(str, folded)) == list(map(str, general))


@pytest.mark.parametrize("dtype", [dtype for dtype in INTEGERS if not is_narrow(dtype)], ids=str)
def test_integer_operations(target, dtype):
    info, bits = np.iinfo(dtype.numpy), dtype.bits
    modulus = 1 << bits
    numbers = [0, 1, 2, 3, 7, bits - 1, bits, 100, -1, -2, -7, info.min, info.max, info.max // 3]

    def array(values):
        return np.array([v % modulus for v in values], f"u{dtype.itemsize}").view(dtype.numpy)

    def truncated(x, y):
        return abs(x) // abs(y) * (1 if (x < 0) == (y < 0) else -1)

    def signed(x):
        return (x + modulus // 2) % modulus - modulus // 2

    rules = {
        "divide": lambda x, y: truncated(x, y) if y else -1,
        "remainder": lambda x, y: x - truncated(x, y) * y if y else x,
        "power": lambda x, y: pow(x, abs(y), modulus) if y >= 0 or abs(x) == 1 else 0,
        "shift-left": lambda x, y: x << min(y % modulus, bits),
        "shift-right-logical": lambda x, y: x % modulus >> min(y % modulus, bits),
        "shift-right-arithmetic": lambda x, y: signed(x) >> min(y % modulus, bits),
        "maximum": max,
        "abs": lambda x, _: abs(x),
        "sign": lambda x, _: (x > 0) - (x < 0),
        "popcnt": lambda x, _: (x % modulus).bit_count(),
        "count-leading-zeros": lambda x, _: bits - (x % modulus).bit_length(),
    }
    x, y = pairs(array(numbers))
    cases = [
        (name, 1 if i >= 7 else 2, array(map(rule, x.tolist(), y.tolist())))
        for i, (name, rule) in enumerate(rules.items())
    ]
    check(target, [x, y], cases, lanes=4 if bits < 64 else 1)


@pytest.mark.parametrize("source", FLOATS)
def test_floats_saturate_as_integers(target, source):
    powers = np.exp2([1, 2, 3, 4, 7, 8, 15, 16, 31, 32, 63, 64]).astype(source)
    edges = np.concatenate([powers, np.nextafter(powers, 0), powers + 1])
    x = np.concatenate([accuracy.special_values(source), edges, -edges])
    cases = [("convert", 1, x != 0)]
    for dtype in INTEGERS:
        info = ml_dtypes.iinfo(dtype.numpy)
        whole = [int(min(max(v, info.min), info.max)) if v == v else 0 for v in x.tolist()]
        cases.append(("convert", 1, np.array(whole, dtype.numpy)))
    check(target, [x], cases, lanes=4)


@pytest.mark.parametrize("dtype", NARROW_FLOATS, ids=str)
def test_narrow_floats_convert_as_in_ml_dtypes(target, dtype):
    every = np.arange(1 << dtype.bits).astype(f"u{dtype.itemsize}").view(dtype.numpy)
    check(target, [every], [("convert", 1, every.astype(np.float32))], lanes=4)
    exact = np.unique(every.astype(np.float64))[:: 1 if dtype.bits < 16 else 7]
    exact = exact[np.isfinite(exact)]
    ties = np.concatenate([exact, (exact[1:] + exact[:-1]) / 2, exact[-1] * np.linspace(1, 2, 65)])
    x = np.concatenate([ties.astype(np.float32), accuracy.special_values(np.float32)])
    x = np.concatenate([x, np.nextafter(x, np.inf), np.nextafter(x, -np.inf)])
    x = x[(x == 0) | ~(abs(x) < np.finfo(np.float32).tiny)]
    for source in FLOATS:
        check(target, [x.astype(source)], [("convert", 1, x.astype(dtype.numpy))], lanes=4)


def test_f64_rounds_to_f16_once(target):
    x = np.array([1 + 2**-11 + 2**-40, 1 + 3 * 2**-11 - 2**-40])
    check(target, [x], [("convert", 1, np.float16([1 + 2**-10] * 2))])


def test_sub_byte_integers_wrap_and_extend(target):
    x = np.arange(-20, 20, dtype=np.int32)
    for dtype in (types.S4, types.U2):
        narrow = x.astype(dtype.numpy)
        check(target, [x], [("convert", 1, narrow)])
        wider = (types.S32, F64, PRED, types.BF16)
        values = narrow.astype(np.int8)
        check(target, [narrow], [("convert", 1, values.astype(t.numpy)) for t in wider], lanes=4)


def test_reduce_precision_matches_a_round_trip(target):
    x = accuracy.arguments("exponential", np.float32, 500)[0]
    half = x.astype(np.float16).astype(np.float32)
    half = np.where(abs(x) < 2.0**-14 * (1 - 2.0**-12), np.copysign(np.float32(0), x), half)
    brain = x.astype(ml_dtypes.bfloat16).astype(np.float32)
    check(
        target,
        [x],
        [("reduce-precision", 1, half, (5, 10)), ("reduce-precision", 1, brain, (8, 7))],
    )


def test_threefry_gives_the_published_words(target):
    words = np.uint32([[0, 0, 0, 0], [0x13198A2E, 0x03707344, 0x243F6A88, 0x85A308D3]])
    results = mapped(
        lambda b, *x: elementwise.threefry(b, x), target, list(words.T), [np.uint32] * 2
    )
    assert np.transpose(results).tolist() == [[0x6B200159, 0x99BA4EFE], [0xC4923A9C, 0x483DF7A0]]
