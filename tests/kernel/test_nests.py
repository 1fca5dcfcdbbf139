"""Each kind of loop nest, through JAX, against XLA."""

import hlo
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax


def layer_norm(x):
    return (x - x.mean(-1, keepdims=True)) * lax.rsqrt(x.var(-1, keepdims=True) + 1e-5)


def max_pool(x):
    return lax.reduce_window(x, -jnp.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME")


def pair_energy(x):
    return jnp.sum(jnp.exp(-jnp.sum((x[:, None] - x) ** 2, -1)))


def places(x, count):
    return (jnp.abs(x) * 1000).astype(jnp.int32) % count


def small_scan(a, xs):
    def step(state, x):
        state = jnp.tanh(a @ state + x)
        return state, (state, state.sum())

    return lax.scan(step, xs[0], xs)


def predators(y):
    def step(state):
        t, y = state
        return t + 0.1 + y[0] ** 2, y + 0.1 * jnp.stack([-y[1], y[0]])

    return lax.while_loop(lambda state: state[0] < 2, step, (0.0, y))


def shifted_recurrence(x):
    return lax.fori_loop(1, len(x), lambda i, x: x.at[i].set(x[i - 1] / 2 + x[i]), x)


def tabulated_steps(table, xs):
    """Each step searches a constant grid twice, with one function, and has a loop of its own."""
    grid = np.linspace(-3, 3, len(table), dtype=np.float32)

    def step(y, x):
        slope = jnp.interp(y[0], grid, table) - jnp.interp(x, grid, table[::-1])
        root = lax.while_loop(
            lambda r: abs(r * r - 1 - y * y).max() > 1e-3,
            lambda r: (r + (1 + y * y) / r) / 2,
            1 + y * y,
        )
        y = jnp.sin(root[::-1] * slope / 9 + x)
        return y, y

    return lax.scan(step, xs[:2], xs)


def loops_in_loops(x):
    def outer(i, x):
        def middle(j, total):
            return total / 2 + lax.fori_loop(0, j, lambda k, t: t + x[k] * x[i], x[j]) / 9

        return x.at[i].set(jnp.tanh(lax.fori_loop(0, i % 7, middle, 1.0)))

    return lax.fori_loop(0, len(x), outer, x)


def loop_in_condition(x):
    def smoothed(y):
        def step(i, y):
            return (y + jnp.tanh(jnp.cumsum(x * y[0])[i] + x[:9] @ x[9:18])[None] * y[::-1]) / 2

        return lax.fori_loop(0, 3, step, y)

    def step(state):
        count, y = state
        return count + 1, smoothed(y + x[count]) * x.max() / 9

    return lax.while_loop(lambda s: s[0] + smoothed(s[1]).sum() < 20, step, (0, x[:3]))


CASES = {
    "records of 16": (lambda x: jnp.tanh(x.mT) * x.sum(1)[..., None], (100, 4, 4)),
    "records of 12": (lambda x: jnp.tanh(x.mT) * x.sum(1)[..., None], (100, 3, 4)),
    "map": (lambda x, y: jnp.tanh(x) * y + 2, (67, 129), (67, 129)),
    "long map": (lambda x: x * x, (100_003,)),
    "scalar": (lambda x: x + 1, ()),
    "broadcasts": (lambda x, y, z: x + y + z[:, None], (300, 70), (70,), (300,)),
    "short rows": (lambda x, w: x * w[:, None], (100, 3), (100,)),
    "softmax": (jax.nn.softmax, (3, 50, 77)),
    "softmax of pairs": (jax.nn.softmax, (333, 2)),
    "softmax of columns": (lambda x: jax.nn.softmax(x, 0), (100, 200)),
    "short log-sums": (lambda x: jnp.log(jnp.exp(x).sum(1)), (1200, 10)),
    "norm": (layer_norm, (257, 128)),
    "norm gradient": (jax.grad(lambda x, w: (layer_norm(x) * w).sum(), (0, 1)), (300, 96), (96,)),
    "sums": (lambda x: (x.sum(), x.sum(0), x.sum(1), x.max((0, 2))), (65, 33, 50)),
    "few long rows": (lambda x: (x.sum(0), x.sum(1)), (3, 30_001)),
    "middle sum": (lambda x: x.sum(1), (5, 100, 70)),
    "argmax": (lambda x: (x.argmax(1), x.argmin(0), x.argmax()), (130, 259)),
    "cumulative": (lambda x: (x.cumsum(0), x.cumsum(1), lax.cummax(x, 1, True)), (70, 99)),
    "transpose": (lambda x: x.T + 1, (130, 259)),
    "square transposes": (lambda x: (x.T + x, x.astype(jnp.bfloat16).T), (160, 160)),
    "permutation": (lambda x: x.transpose(2, 0, 3, 1).reshape(-1, 6), (4, 6, 35, 18)),
    "rolls": (lambda x: jnp.roll(x, 1, 0) + jnp.roll(x, -3, 1) - x[::-1, ::-1], (64, 80)),
    "strides": (lambda x: x[:, ::2] + x[:, 1::2], (9, 202)),
    "concatenate": (lambda x, y: jnp.concatenate([jnp.sin(x), y, x], 1), (40, 33), (40, 7)),
    "pad": (lambda x: lax.pad(x, 2.0, [(1, -2, 0), (3, 4, 2)]), (20, 37)),
    "gates": (lambda x: jnp.prod(jnp.stack(jnp.split(jnp.tanh(x), 4, 1)), 0), (32, 256)),
    "gather": (lambda x, i: (x[places(i, 50)], x[:, 0][places(i, 50)]), (50, 40), (123,)),
    "scatter": (lambda x, i: jax.ops.segment_sum(x, places(i, 60), 50), (900, 70), (900,)),
    "shared scatter": (lambda x, i: x.at[places(i, 990)].max(x[::-1]), (1100, 70), (1100,)),
    "histogram": (lambda x: jnp.bincount(places(x, 9), length=9), (1000,)),
    "update": (lambda x, y: lax.dynamic_update_slice(x, 2 * y, (3, 5)), (40, 70), (9, 41)),
    "overlapping update": (lambda x: x.at[1:].set(2 * x[:-1]), (300,)),
    "pool": (max_pool, (2, 11, 12, 20)),
    "pool gradient": (jax.grad(lambda x: (max_pool(x) ** 2).sum()), (2, 11, 12, 20)),
    "pairs": (jax.value_and_grad(pair_energy), (200, 3)),
    "tiny products": (lambda x, y: x @ y @ x, (100, 3, 3), (100, 3, 3)),
    "inner products": (
        lambda x, y: (jnp.einsum("ab,ba", x, y), jnp.vecdot(x, y.T)),
        (9, 50),
        (50, 9),
    ),
    "random": (lambda x: x + jax.random.normal(jax.random.key(0), x.shape), (50, 41)),
    "bfloat16": (lambda x: (x.astype(jnp.bfloat16) * 3).max(1), (33, 65)),
    "small loop": (small_scan, (3, 3), (50, 3)),
    "vector loop": (lambda a, xs: small_scan(a / 9, xs), (20, 20), (50, 20)),
    "batched loop": (jax.vmap(predators), (600, 2)),
    "searches in a loop": (tabulated_steps, (30,), (40,)),
    "loops in loops": (loops_in_loops, (100,)),
    "loop in a condition": (loop_in_condition, (40,)),
    "recurrence": (shifted_recurrence, (200,)),
}


@pytest.mark.parametrize("name", CASES)
def test_it_agrees_with_xla(name):
    function, *shapes = CASES[name]
    rng = np.random.default_rng(0)
    arguments = [rng.standard_normal(shape, np.float32) for shape in shapes]
    found, expected = (
        jax.jit(function)(*jax.device_put(arguments, jax.devices(platform)[0]))
        for platform in ("hotplate", "cpu")
    )
    for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        theirs = np.asarray(theirs, np.float64)
        bound = 1e-5 * max(np.abs(theirs).max(), 1)
        np.testing.assert_allclose(np.asarray(ours, np.float64), theirs, rtol=1e-5, atol=bound)


@pytest.mark.parametrize("name", ["searches in a loop", "loops in loops", "loop in a condition"])
def test_small_loops_inside_one_another_are_one_kernel(name):
    function, *shapes = CASES[name]
    text = jax.jit(function).lower(*[np.ones(x, np.float32) for x in shapes]).compile().as_text()
    entry = text.partition("ENTRY")[2]
    assert text.count(" while(") >= 3 and " while(" not in entry


def test_an_index_into_an_array_that_is_never_stored_may_pass_32_bits():
    program = """all = s64[4294967296] iota(), iota_dimension=0
        square = s64[65536,65536] reshape(all)
        ROOT some = s64[16,64] slice(square), slice={[0:65536:4096], [0:64]}"""
    (found,) = hlo.run_compiled(program, [])
    np.testing.assert_array_equal(found, np.arange(16)[:, None] * 2**28 + np.arange(64))
