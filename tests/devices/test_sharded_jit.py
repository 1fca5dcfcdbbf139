"""Sharded programs give what one XLA device gives, and work on shards where a rule says so."""

import itertools
import random
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental.custom_partitioning import custom_partitioning
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from sampling import sample

rng = np.random.default_rng(0)
A, B = rng.standard_normal((2, 8, 16), np.float32)
IMAGES = rng.standard_normal((8, 6, 6, 8), np.float32)
FILTERS = rng.standard_normal((2, 2, 8, 8), np.float32)
MATRICES = A.reshape(8, 4, 4) @ A.reshape(8, 4, 4).mT + np.eye(4, dtype=np.float32)
ROWS = rng.integers(-2, 10, (8, 8), np.int32)
COLUMNS = rng.integers(16, size=(8, 8), dtype=np.int32)


def convolve(x, w):
    return lax.conv_general_dilated(
        x, w, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
    )


def pool(x):
    return lax.reduce_window(x, -jnp.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")


PROGRAMS = {
    "elementwise": (lambda a, b: jnp.where(a > b, lax.erf(a), a * b), A, B),
    "product": (lambda a, b: a @ b.T, A, B),
    "product over rows": (lambda a, b: a.T @ b, A, B),
    "batched product": (lambda a, b: jnp.einsum("bi,bj->bij", a, b), A, B),
    "convolution": (convolve, IMAGES, FILTERS),
    "filter gradient": (jax.grad(lambda w, x: jnp.sin(convolve(x, w)).mean()), FILTERS, IMAGES),
    "pooling gradient": (jax.grad(lambda x: (pool(x) ** 2).sum()), IMAGES),
    "reductions": (lambda a: (a.sum(0), a.max(1), a.argmin(0), a.argmax(), (a > 2).any()), A),
    "softmax": (jax.nn.softmax, A),
    "reshapes": (lambda a: (a.ravel(), a.reshape(2, 4, 2, 8), a.reshape(32, 4), a.T[:, None]), A),
    "slices": (
        lambda a: (a[1:7:2], a[:, ::-1], jnp.pad(a, ((0, 0), (3, 1))), jnp.roll(a, 3, 0)),
        A,
    ),
    "concatenation": (lambda a, b: (jnp.vstack([a, b]), jnp.hstack([a, b])), A, B),
    "iota": (lambda a: a + jnp.arange(16) * jnp.arange(8)[:, None], A),
    "gather": (
        lambda a, i: (a.at[i].get(mode="clip"), a.at[i].get(mode="fill", fill_value=7)),
        A,
        ROWS,
    ),
    "batched gather": (lambda a, i: jnp.take_along_axis(a, i, 1), A, COLUMNS),
    "gather of points": (lambda a, i, j: a[i, j], A, ROWS, COLUMNS),
    "scatter": (lambda a, i: (a.at[i].add(1.0), a.at[i].max(0.5), a.at[i, i].add(i)), A, ROWS),
    "sorting": (lambda a: (jnp.argsort(a, 0), lax.top_k(a, 3), a.cumsum(1)), A),
    "loop": (lambda a, b: lax.fori_loop(0, 3, lambda i, c: jnp.tanh(c @ b.T @ b / 9), a), A, B),
    "scan": (lambda a, b: lax.scan(lambda c, row: (c + row, c.sum(0)), a, b), A, B),
    "branch": (lambda a, b: lax.cond(a.sum() > 0, lambda: a + b, lambda: a - b.mean()), A, B),
    "random bits": (lambda a: jax.random.bits(jax.random.key(1), a.shape) ^ a.view("uint32"), A),
    "linear algebra": (lambda m: (jnp.linalg.eigvalsh(m), jnp.linalg.cholesky(m)), MATRICES),
    "fourier transform": (lambda a: jnp.fft.rfft(a).real, A),
    "uneven": (lambda a: constrain(a[:7, :6] * 2, P("x", "y")).sum(1), A),
}
DIVISIONS = [None, "x", "y", ("x", "y"), ("y", "x")]


def mesh():
    return Mesh(np.reshape(jax.devices(), (4, 2)), ("x", "y"))


def constrain(x, spec):
    if jax.sharding.get_abstract_mesh().empty:
        return x
    return lax.with_sharding_constraint(x, spec)


def specs_for(shape):
    for entries in itertools.product(DIVISIONS, repeat=len(shape)):
        axes = "".join("".join(entry or "") for entry in entries)
        pieces = [4 ** ("x" in (e or "")) * 2 ** ("y" in (e or "")) for e in entries]
        if len(set(axes)) == len(axes) and not np.mod(shape, pieces).any():
            yield P(*entries)


def place(value, spec):
    return jax.device_put(value, NamedSharding(mesh(), spec))


def assert_shards_match(actual, expected):
    """Every device's shard is checked, so copies that differ cannot hide behind the first."""
    for ours, theirs in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        for shard in ours.addressable_shards:
            tolerance = 2e-5 if ours.dtype.kind == "f" else 0
            wanted = np.asarray(theirs)[shard.index]
            np.testing.assert_allclose(shard.data, wanted, rtol=tolerance, atol=tolerance)


CASES = [(name, seed) for name in PROGRAMS for seed in sample(range(20), 2)]


@pytest.mark.parametrize(("name", "seed"), CASES)
def test_any_shardings_give_the_same_values(name, seed):
    function, *arguments = PROGRAMS[name]
    expected = jax.jit(function)(*jax.device_put(arguments, jax.devices("cpu")[0]))
    choose = random.Random(f"{name}{seed}").choice
    sharded = [place(x, choose(list(specs_for(x.shape))[1:])) for x in arguments]
    wanted = jax.tree.map(lambda x: choose([None, choose(list(specs_for(x.shape)))]), expected)
    with jax.set_mesh(mesh()):
        actual = jax.jit(function, out_shardings=wanted)(*sharded)
    assert_shards_match(actual, expected)


@pytest.mark.parametrize("before", sample(specs_for(A.shape), 5), ids=str)
def test_resharding(before):
    targets = [NamedSharding(mesh(), spec) for spec in specs_for(A.shape)]
    results = jax.jit(lambda a: [a] * len(targets), out_shardings=targets)(place(A, before))
    assert_shards_match(results, [A] * len(targets))


def explained(function, *arguments):
    return jax.jit(function, compiler_options={"hotplate_explain": True})(*arguments)


ON_SHARDS = [
    "elementwise", "batched product", "product over rows", "softmax", "reductions", "iota",
    "gather", "batched gather", "loop", "random bits", "pooling gradient", "convolution",
    "linear algebra", "fourier transform",
]  # fmt: skip


@pytest.mark.parametrize("name", ON_SHARDS)
def test_a_batch_is_not_gathered(name, caplog):
    function, first, *others = PROGRAMS[name]
    explained(function, place(first, P("x")), *others)
    assert "gathered" not in caplog.text


def test_gathering_is_explained_with_the_line(caplog):
    result = explained(lambda a: lax.sort(a, dimension=0), place(A, P("x")))
    np.testing.assert_array_equal(result, np.sort(A, 0))
    (line,) = [line for line in caplog.text.splitlines() if "gathered" in line]
    assert "sort" in line and "test_sharded_jit.py:" in line


def test_random_bits_are_made_in_shards():
    target = NamedSharding(mesh(), P(("x", "y")))
    draw = jax.jit(lambda key: jax.random.normal(key, (512, 512)), out_shardings=target)
    memory = draw.lower(jax.random.key(0)).compile().memory_analysis()
    assert memory.output_size_in_bytes + memory.temp_size_in_bytes < 512 * 512 * 4 / 2


def test_explicit_axes_can_leave_a_sum_for_later():
    with jax.set_mesh(jax.make_mesh((4, 2), ("x", "y"))):
        a, b = jax.device_put(A, P("x", "y")), jax.device_put(B.T, P("y"))
        terms = jax.jit(partial(jnp.dot, out_sharding=P("x", unreduced={"y"})))(a, b)
        total = jax.jit(lambda terms: jax.reshard(terms, P("x")))(terms)
    first_term = terms.addressable_shards[0].data
    np.testing.assert_allclose(first_term, A[:2, :8] @ B.T[:8], atol=1e-5)
    assert_shards_match(total, A @ B.T)


def test_a_callback_outside_shard_map_runs_once_on_whole_arrays():
    seen = []

    def record(a):
        seen.append(a.shape)
        return np.asarray(a)[::-1]

    result = jax.jit(lambda a: jax.pure_callback(record, a, a) + a)(place(A, P("x", "y")))
    assert_shards_match(result, A[::-1] + A)
    assert seen == [A.shape]


def test_a_callback_does_not_inherit_the_mesh():
    def body(a):
        return jax.pure_callback(lambda a: a + 1, jax.ShapeDtypeStruct.like(a), a)

    with jax.set_mesh(mesh()):
        result = jax.jit(jax.shard_map(body, in_specs=P("x"), out_specs=P("x")))(A)
    assert_shards_match(result, A + 1)


def test_a_program_may_have_no_results():
    assert jax.jit(lambda a: None, keep_unused=True)(place(A, P("x"))) is None


def test_custom_partitioning_is_computed_as_written():
    doubled = custom_partitioning(lambda a: 2 * a)
    doubled.def_partition(partition=None, sharding_rule="i j -> i j")
    assert_shards_match(jax.jit(doubled)(place(A, P("x"))), 2 * A)
