"""Complex operations become real ones that give the same values."""

import hlo
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from hotplate.ir.rewriting import computations
from hotplate.ir.types import leaves
from hotplate.passes.complex import split_complex

OPERANDS = "z = c64[4,3] parameter(0) w = c64[4,3] parameter(1) i = s32[] parameter(2)\n"
STRUCTURES = [
    "ROOT r = c64[3,4] transpose(z), dimensions={1,0}",
    "c = c64[] constant((1,-2)) ROOT r = c64[6,5] pad(z, c), padding=1_1x0_0_1",
    "ROOT r = c64[2,2] dynamic-slice(z, i, i), dynamic_slice_sizes={2,2}",
    "p = pred[4,3] compare(z, w), direction=NE ROOT r = c64[4,3] select(p, z, w)",
    "c = c64[] constant((1,0)) ROOT r = c64[4] reduce(z, c), dimensions={1}, to_apply=multiply_c64",
    "ROOT r = c64[4,4] dot(z, w), lhs_contracting_dims={1}, rhs_contracting_dims={1}",
    "x = f32[4,3] imag(z) y = c128[4,3] convert(x) v = c128[4,3] convert(w) "
    "ROOT r = c128[4,3] subtract(y, v)",
    "ROOT r = s32[4,3] convert(z)",
    "ROOT r = pred[4,3] convert(z)",
    "ROOT r = c64[4,3] iota(), iota_dimension=1",
]


@pytest.mark.parametrize("lines", STRUCTURES)
def test_only_the_interface_stays_complex(lines):
    result = hlo.transform(split_complex, OPERANDS + lines)
    complex_ops = {
        op.opcode
        for computation in computations(result.entry)
        for op in computation.ops
        if any(leaf.dtype.kind == "complex" for leaf in leaves(op.type))
    }
    assert complex_ops <= {"parameter", "bitcast"}


def test_a_real_program_is_unchanged():
    hlo.assert_unchanged(split_complex, "x = f32[3] parameter(0) ROOT y = f32[3] sine(x)")


def plane(dtype):
    info = np.finfo(dtype)
    sizes = np.array(
        [0, info.tiny * 2**30, 1e-9, 0.3, 0.6, 0.8, 1, 2, 9.5, 30, 89, 1e15, info.max / 2]
    )
    axis = np.concatenate([sizes, -sizes]).astype(info.dtype)
    z = np.empty((len(axis), len(axis)), dtype)
    z.real, z.imag = axis[:, None], axis
    return z.ravel()


FUNCTIONS = {
    "abs": np.abs,
    "cosine": np.cos,
    "exponential": np.exp,
    "exponential-minus-one": lambda z: np.where(z.real > 1, np.exp(z) - 1, np.expm1(z)),
    "log": np.log,
    "rsqrt": lambda z: 1 / np.sqrt(z),
    "sign": np.sign,
    "sine": np.sin,
    "sqrt": np.sqrt,
    "tan": np.tan,
    "tanh": np.tanh,
}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("opcode", FUNCTIONS)
def test_each_part_is_accurate_across_the_plane(opcode):
    z = plane(np.complex64)
    z = z[z != 0] if opcode == "rsqrt" else z
    kind = "f32" if opcode == "abs" else "c64"
    program = f"z = c64[{len(z)}] parameter(0) ROOT r = {kind}[{len(z)}] {opcode}(z)"
    found = hlo.run_compiled(program, [z])[0].copy()
    expected = FUNCTIONS[opcode](z.astype(np.clongdouble)).astype(found.dtype)
    if opcode == "exponential-minus-one":
        # Its real part crosses zero along a curve, so there it is judged by the whole number.
        crossing = abs(z.real) <= 1
        np.testing.assert_allclose(found[crossing], expected[crossing], rtol=1e-6)
        found.real[crossing] = expected.real[crossing]
    for part in (np.real, np.imag):
        np.testing.assert_allclose(part(found), part(expected), rtol=1e-6, atol=1e-37)


def spiral(z):
    def step(carry, row):
        carry = lax.cond(carry.real.sum() > 0, jnp.conj, lambda c: c * 1j, carry)
        return carry * 0.5 + row, jnp.cumprod(carry)

    return lax.scan(step, z[0], z)


PROGRAMS = {
    "control flow": spiral,
    "sort": lambda z: (jnp.sort(z.round()), jnp.argsort(z.round(), axis=0)),
    "indexing": lambda z: z.at[jnp.array([0, 2, 0])].multiply(z[jnp.array([1, 1, 3])]),
    "convolution": lambda z: jnp.convolve(z.ravel(), z[0]),
    "powers": lambda z: (z**z, z**z.real, jnp.log1p(z), 1 / z, jnp.arcsin(z), jnp.arctanh(z)),
    "gradient": jax.grad(lambda z: abs(jnp.tanh(z @ z.T)).sum()),
    "real operands": lambda z: (z @ z.real.T, z.imag.T @ z, z / z.real),
    "view": lambda z: z.view(jnp.float32).view(jnp.complex64),
}


@pytest.mark.parametrize("function", PROGRAMS.values(), ids=PROGRAMS)
def test_programs_agree_with_xla(function):
    z = np.random.default_rng(0).normal(size=(4, 10)).astype(np.float32).view(np.complex64)
    found, expected = (
        jax.tree.leaves(jax.jit(function)(jax.device_put(z, jax.devices(platform)[0])))
        for platform in ("hotplate", "cpu")
    )
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=2e-5, atol=1e-5)


def test_division_by_zero_and_infinity_follows_c99():
    inf = np.inf
    z = np.complex64([1 + 1j, 1 + 1j, complex(inf, inf), 0, 1e38 + 1e38j])
    w = np.complex64([0, complex(inf, inf), 1, 0, 1e38j])
    program = "z = c64[5] parameter(0) w = c64[5] parameter(1) ROOT r = c64[5] divide(z, w)"
    (found,) = hlo.run_compiled(program, [z, w])
    np.testing.assert_array_equal(found.real, [inf, 0, inf, np.nan, 1])
    np.testing.assert_array_equal(found.imag, [inf, 0, inf, np.nan, -1])
