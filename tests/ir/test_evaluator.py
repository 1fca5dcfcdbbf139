"""The evaluator is everybody's reference, so it is checked against XLA and against definitions."""

import itertools

import hlo
import ml_dtypes
import numpy as np
import pytest
from fuzzing.trial import fault, on_xla, random_case, suits_xla
from sampling import sample

from hotplate.ir import types as t
from hotplate.ir.builder import Builder
from hotplate.ir.evaluator import evaluate
from hotplate.ir.graph import Module
from hotplate.ir.opcodes import BINARY, UNARY
from hotplate.ir.types import ArrayType
from hotplate.ir.values import difference
from hotplate.ir.verifier import VerificationError, verify_op

FLOATS = [0, -0.0, 0.5, -0.5, 1, -1, 1.5, 2.5, -2.5, 3, 100, -100, np.inf, -np.inf, np.nan]


def edge_values(dtype):
    if dtype.is_float:
        return np.array(FLOATS).astype(dtype.numpy)
    limits = ml_dtypes.iinfo(dtype.numpy)
    values = [0, 1, 2, 3, 7, -1, -2, dtype.bits - 1, dtype.bits, limits.min, limits.max]
    return np.array([v for v in values if limits.min <= v <= limits.max], dtype.numpy)


def agrees_with_xla(program, inputs=None, tolerance=None):
    inputs = hlo.arguments(program) if inputs is None else inputs
    found = evaluate(hlo.module(program), inputs)
    hlo.assert_agree(found, hlo.run_on_xla(program, inputs), tolerance)


@pytest.mark.parametrize(
    "dtype", sample([t.F32, t.F64, t.BF16, t.S8, t.S32, t.U8, t.U64], 3), ids=str
)
def test_elementwise_operations_at_their_edges(dtype):
    x, y = (grid.ravel() for grid in np.meshgrid(*[edge_values(dtype)] * 2))
    b = Builder()
    p, q = (b.parameter(ArrayType(dtype, x.shape)) for _ in range(2))
    results = [b.unary(name, p) for name in sorted(UNARY - {"convert", "reduce-precision"})]
    results += [b.binary(name, p, q) for name in sorted(BINARY - {"compare", "complex", "power"})]
    results += [b.convert(p, to) for to in (t.PRED, t.S8, t.U32, t.S64, t.F16, t.BF16, t.F8E5M2)]
    results += [b.compare(direction, p, q) for direction in ("EQ", "NE", "LT", "GE")]
    valid = []
    for op in results:
        try:
            verify_op(op)
        except VerificationError:
            continue
        if dtype.kind != "unsigned" or op.opcode not in ("abs", "sign"):
            valid.append(op)
    b.ops = [op for op in b.ops if op in valid or op in (p, q)]
    module = Module("edges", b.build("main", valid))
    for op, found, expected in zip(valid, evaluate(module, [x, y]), hlo.run_on_xla(module, [x, y])):
        assert not difference(found, expected), op


def test_integer_powers_wrap_and_negative_ones_truncate():
    pairs = list(itertools.product((-2, -1, 0, 1, 3), (-3, -2, 0, 1, 5, 70)))
    program = "x = s8[30] parameter(0)  y = s8[30] parameter(1)  z = s8[30] power(x, y)"
    (found,) = evaluate(hlo.module(program), list(np.int8(pairs).T))
    exact = [x**y if y >= 0 else x**-y * (abs(x) == 1) for x, y in pairs]
    assert found.tolist() == [(value + 128) % 256 - 128 for value in exact]


@pytest.mark.parametrize(("exponent", "mantissa"), [(5, 10), (8, 7), (4, 0), (2, 1)])
def test_reduce_precision(exponent, mantissa):
    x = np.float32([*FLOATS, 6, 12, 0.75, 0.375, 65519, 65520, 1e-5, 1.00390625, 3.4e38])
    agrees_with_xla(
        f"x = f32[{x.size}] parameter(0)  y = f32[{x.size}] reduce-precision(x),"
        f" exponent_bits={exponent}, mantissa_bits={mantissa}",
        [x],
        tolerance=0,
    )


@pytest.mark.parametrize(
    "program",
    [
        "x = f32[2,6,8] parameter(0)  y = c64[2,6,5] fft(x), fft_type=RFFT, fft_length={6,8}",
        "x = c64[2,5] parameter(0)  y = c64[2,5] fft(x), fft_type=IFFT, fft_length={5}",
        "x = u8[3,4] parameter(0)  y = u32[3] bitcast-convert(x)",
        "x = f32[4,9] parameter(0)  y = (f32[4,3], s32[4,3]) topk(x), k=3, largest=true",
    ],
)
def test_operations_that_the_fuzzer_leaves_out(program):
    agrees_with_xla(program)


def test_cholesky_and_triangular_solves_undo_products():
    root = np.tril(np.random.default_rng(0).uniform(1, 2, (2, 3, 3)))
    (factor,) = evaluate(
        hlo.module("a = f64[2,3,3] parameter(0)  l = f64[2,3,3] cholesky(a), lower=false"),
        [root @ root.mT],
    )
    np.testing.assert_allclose(factor, root.mT)
    for left, transpose in itertools.product(("true", "false"), ("NO_TRANSPOSE", "TRANSPOSE")):
        program = f"""a = f64[2,3,3] parameter(0)  b = f64[2,3,3] parameter(1)
            x = f64[2,3,3] triangular-solve(a, b), left_side={left}, lower=true,
                transpose_a={transpose}"""
        (x,) = evaluate(hlo.module(program), [root + np.triu(root.mT, 1), root + 1])
        a = root.mT if transpose == "TRANSPOSE" else root
        np.testing.assert_allclose(a @ x if left == "true" else x @ a, root + 1)


def test_threefry_gives_the_published_answer():
    words = " ".join(f"w{n} = u32[] parameter({n})" for n in range(4))
    module = hlo.module(f"{words} r = (u32[], u32[]) threefry(w0, w1, w2, w3)")
    found = evaluate(module, np.uint32([0x13198A2E, 0x03707344, 0x243F6A88, 0x85A308D3]))
    assert found == [0xC4923A9C, 0x483DF7A0]


def test_a_combiner_may_be_any_computation():
    program = """
    odd {
      x = s32[] parameter(0)  y = s32[] parameter(1)  zero = s32[] constant(0)
      xs = s32[1] reshape(x)  ys = s32[1] reshape(y)
      both = s32[2] concatenate(xs, ys), dimensions={0}
      ROOT sum = s32[] reduce(both, zero), dimensions={0}, to_apply=add_s32
    }
    ENTRY main {
      x = s32[2,3] iota(), iota_dimension=1  one = s32[] constant(1)
      y = s32[2] reduce(x, one), dimensions={1}, to_apply=odd
    }"""
    assert evaluate(hlo.module(program), [])[0].tolist() == [4, 4]


def test_arguments_are_checked():
    with pytest.raises(ValueError, match=r"f32\[2\]"):
        evaluate(hlo.module("x = f32[2] parameter(0)"), [np.zeros(2)])


@pytest.mark.parametrize("seed", sample(range(100), 16))
def test_random_programs_agree_with_xla(seed):
    case, _ = random_case(seed)
    if seed in (63, 93):
        pytest.skip("XLA is wrong here: docs/fuzzing.md has the unsigned start and the lost NaN")
    if not suits_xla(case):
        pytest.skip("XLA lacks one of its operations")
    assert not fault(case, on_xla)


def test_differences_are_found():
    x = np.float32([1, np.nan, np.inf, 0])
    assert not difference(x * np.float32(1.00001), x)
    for wrong in ([1.01, np.nan, np.inf, 0], [1, 0, np.inf, 0], [1, np.nan, 3e38, 0]):
        assert "1 of 4 elements" in difference(np.float32(wrong), x)
    assert difference(np.int64([2**60 + 1]), np.int64([2**60]))
    assert difference(x, x.astype("f8")) == "it is f32[4], not f64[4]"
