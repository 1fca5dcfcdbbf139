"""Each kind of kernel, at sizes that leave partial tiles."""

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from fuzzing.trial import fault, random_case
from gpu import card
from gpu.card import check_jax, normal
from jax import lax
from sampling import FULL, sample

CORNERS = [
    0.0,
    -0.0,
    0.5,
    -0.5,
    1.0,
    -1.0,
    1.5,
    2.5,
    -2.5,
    27.0,
    1e10,
    -3e38,
    np.inf,
    -np.inf,
    np.nan,
]
FLOAT_OPERATIONS = {
    "exact": (
        "abs negate ceil floor sign round-nearest-afz round-nearest-even sqrt",
        "add subtract multiply divide maximum minimum",
    ),
    "exponential": (
        "exponential exponential-minus-one log log-plus-one logistic tanh erf rsqrt",
        "",
    ),
    "periodic": ("sine cosine tan", "remainder"),
    "powers": ("cbrt", "power atan2"),
}
INTEGER_OPERATIONS = (
    "negate not popcnt count-leading-zeros sign abs",
    "add multiply divide remainder maximum power "
    "shift-left shift-right-logical shift-right-arithmetic",
)


def check_all_pairs(name, values, unary, binary, tolerance):
    x, y = (grid.ravel() for grid in np.meshgrid(values, values))
    shape = f"{name}[{x.size}]"
    calls = [f"{op}(x)" for op in unary.split()] + [f"{op}(x, y)" for op in binary.split()]
    lines = [f"x = {shape} parameter(0)", f"y = {shape} parameter(1)"]
    lines += [f"r{n} = {shape} {call}" for n, call in enumerate(calls)]
    results = ", ".join(f"r{n}" for n in range(len(calls)))
    program = "\n".join(
        [*lines, f"ROOT all = ({', '.join([shape] * len(calls))}) tuple({results})"]
    )
    found = card.run(program, [x, y])
    for call, one, expected in zip(calls, found, card.evaluate(card.hlo.module(program), [x, y])):
        if tolerance is None:
            np.testing.assert_array_equal(one, expected, call)
            continue
        np.testing.assert_allclose(one, expected, tolerance, 1e-37, err_msg=call)
        assert (np.signbit(one) == np.signbit(expected))[expected == 0].all(), call


@pytest.mark.parametrize(
    ("bits", "family"),
    [(32, "exact"), *sample([(n, f) for n in (32, 64) for f in FLOAT_OPERATIONS][1:], 1)],
)
def test_float_operations_in_their_corners(bits, family):
    values = np.array(CORNERS, f"float{bits}")
    tolerance = 0 if family == "exact" else 8 * np.finfo(values.dtype).eps
    check_all_pairs(f"f{bits}", values, *FLOAT_OPERATIONS[family], tolerance)


@pytest.mark.parametrize(
    "dtype", sample([f"{u}int{n}" for u in ("", "u") for n in (8, 16, 32, 64)], 1)
)
def test_integer_operations_in_their_corners(dtype):
    limits = np.iinfo(dtype)
    values = np.array([0, 1, 2, 3, 7, limits.bits, limits.max, limits.min, limits.max - 1], dtype)
    values = np.concatenate([values, ~values[:3]])
    name = f"{'s' if limits.min else 'u'}{limits.bits}"
    check_all_pairs(name, values, *INTEGER_OPERATIONS, None)


def test_conversions_saturate_and_round():
    types = ("int8", "uint32", "int32", "bool", "float16", "bfloat16", ml_dtypes.float8_e4m3fn)
    x = np.array([*CORNERS, 127.5, -129, 2**31, 449, 465, 65520, 1.00390625], np.float32)
    check_jax(lambda x: [x.astype(t).astype(np.float32) for t in types], x, tolerance=0)


def _indices(count, limit):
    return np.random.default_rng(count).integers(-2, limit + 2, count, np.int32)


def _with_nan(x):
    x.flat[3] = np.nan
    return x


def _pooled(x):
    return lax.reduce_window(x, -np.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME")


def _ordered_by_remainder(x):
    return lax.sort((x % 7, x, jnp.arange(x.size)), num_keys=1)


def _small_loop(x):
    def body(state):
        count, total, v = state
        return count + 1, total + v.sum(), (v[::-1] * 0.5 + 1).at[count].set(total)

    return lax.while_loop(lambda state: state[1] < 2000, body, (0, 0.0, x))


KERNELS = {
    "small loop": (_small_loop, normal(200)),
    "transpose": (lambda x: x.transpose(2, 0, 1) + 1, normal(3, 37, 41)),
    "softmax": (jax.nn.softmax, normal(9, 100)),
    "maximum with a NaN": (lambda x: (x.max(1), x.argmin(1)), _with_nan(normal(5, 70))),
    "column sums": (lambda x: x.sum(0), normal(75, 40)),
    "split sum": (lambda x: (x * x).sum(), normal(20011)),
    "cumulative": (lambda x: jnp.cumsum(x, 1), normal(2, 1100)),
    "scatter": (lambda x, i: jnp.zeros((9, 5)).at[i].add(x), normal(40, 5), _indices(40, 9)),
    "sort": (jnp.sort, _with_nan(normal(3, 50))),
}
MORE_KERNELS = {
    "bf16 layer norm": (
        lambda x: jax.nn.standardize(x.astype("f")).astype(x.dtype),
        normal(7, 96, dtype=jnp.bfloat16),
    ),
    "long rows": (jax.nn.log_softmax, normal(2, 4500)),
    "softmax of columns": (lambda x: jax.nn.softmax(x, 0), normal(300, 33)),
    "split argmax": (jnp.argmax, normal(20011)),
    "split column sums": (lambda x: x.sum((0, 1)), normal(7, 500, 8)),
    "split scan": (lambda x: lax.cummax(x, reverse=True) + jnp.cumsum(x > 0), normal(20011)),
    "column scan": (lambda x: lax.cumlogsumexp(x, 0), normal(40, 35)),
    "any": (lambda x: (x > 2).any(1), normal(30, 60)),
    "gather": (lambda x, i: x[i] * 2, normal(11, 6), _indices(50, 11)),
    "pad and join": (
        lambda x: jnp.concatenate([jnp.pad(x, 2)[::-1], jnp.tile(x[:, :4], 4)]),
        normal(9, 12),
    ),
    "update a slice": (
        lambda x, i: lax.dynamic_update_slice(x, x[:3, :5] * 2, (i, i)),
        normal(9, 12),
        np.int32(7),
    ),
    "scatter extremes": (
        lambda x, i: (jnp.zeros(9).at[i].max(x), jnp.zeros(9).at[i].min(x)),
        _with_nan(normal(40)),
        _indices(40, 9),
    ),
    "scatter in order": (
        lambda x, i: jnp.ones((9, 70)).at[i].multiply(x),
        normal(20, 70),
        _indices(20, 9),
    ),
    "bf16 scatter": (lambda i: jnp.zeros(9, "bfloat16").at[i].add(1), _indices(40, 9)),
    "pooling and its gradient": (
        jax.value_and_grad(lambda x: (_pooled(x) ** 2).sum()),
        normal(2, 9, 9, 3),
    ),
    "depthwise": (
        lambda x, w: lax.conv_general_dilated(x, w, (1, 1), "SAME", feature_group_count=4),
        normal(1, 4, 8, 8),
        normal(4, 1, 3, 3),
    ),
    "random": (lambda seed: jax.random.normal(jax.random.key(seed), (70,)), np.int32(3)),
    "sort across blocks": (jnp.argsort, normal(2500).round(1)),
    "sort with payloads": (_ordered_by_remainder, _indices(90, 50)),
    "top k": (lambda x: lax.top_k(x, 5), normal(3, 90).round(1)),
    "complex": (lambda x: abs(jnp.exp(x * 1j) + x), normal(40)),
    "library call": (lambda x: jnp.linalg.solve(x + 9 * jnp.eye(6), x), normal(6, 6)),
}


@pytest.mark.parametrize("name", [*KERNELS, *sample(MORE_KERNELS, 2)])
def test_kernel(name):
    function, *arguments = (KERNELS | MORE_KERNELS)[name]
    check_jax(function, *arguments, tolerance=1e-2 if "bf16" in name else 1e-5)


def test_any_comparator_sorts():
    card.check("""HloModule m
        nearer { a = s32[] parameter(0) b = s32[] parameter(1) d = s32[] subtract(a, b)
                 z = s32[] constant(0) ROOT r = pred[] compare(d, z), direction=GT }
        ENTRY e { x = s32[3,21] parameter(0)
                  ROOT s = s32[3,21] sort(x), dimensions={1}, is_stable=true, to_apply=nearer }""")


def test_a_strict_scatter_goes_in_order():
    card.check(
        """HloModule m
        last { a = f32[] parameter(0) ROOT b = f32[] parameter(1) }
        ENTRY e { x = f32[4] parameter(0) i = s32[50,1] parameter(1) u = f32[50] parameter(2)
          ROOT s = f32[4] scatter(x, i, u), update_window_dims={}, inserted_window_dims={0},
            scatter_dims_to_operand_dims={0}, index_vector_dim=1, to_apply=last }""",
        strict=True,
    )


@pytest.mark.parametrize("seed", range(60 if FULL else 4))
def test_a_fuzzed_program(seed):
    # Strict, so that scatters that overwrite do so in the evaluator's order.
    assert fault(random_case(seed)[0], lambda *program: card.run(*program, strict=True)) is None
