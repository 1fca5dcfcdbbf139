"""pmap and shard_map give what they give on XLA's devices."""

import threading
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P

X = np.random.default_rng(0).standard_normal((8, 8, 16), np.float32)
GROUPS = [[6, 0, 3, 5], [1, 7, 2, 4]]


def on_grid(platform, function, in_specs, out_specs, **options):
    mesh = Mesh(np.reshape(jax.devices(platform), (4, 2)), ("x", "y"))
    return jax.shard_map(function, mesh=mesh, in_specs=in_specs, out_specs=out_specs, **options)


def assert_as_on_xla(program, *arguments):
    ours, theirs = (program(platform)(*arguments) for platform in ("hotplate", "cpu"))
    for actual, expected in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        assert {device.platform for device in actual.devices()} == {"hotplate"}
        np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5, strict=True)


@pytest.mark.parametrize("groups", [None, GROUPS], ids=["all", "groups"])
def test_each_collective(groups):
    def body(x):
        over = {"axis_name": "i", "axis_index_groups": groups}
        return (
            lax.psum((x, (x * 9).astype(int), lax.complex(x, -x)), **over),
            lax.pmax(x, **over),
            lax.all_gather(x, axis=1, tiled=True, **over),
            lax.psum_scatter(x, scatter_dimension=1, tiled=True, **over),
            lax.all_to_all(x, split_axis=1, concat_axis=0, tiled=True, **over),
            lax.ppermute(x, "i", [(0, 3), (3, 0), (5, 5), (1, 2)]),
            lax.axis_index("i"),
        )

    assert_as_on_xla(lambda platform: jax.pmap(body, "i", devices=jax.devices(platform)), X)


def test_groups_of_different_sizes():
    groups = [[0], [3, 1], [2, 4, 5, 6, 7]]
    result = jax.pmap(partial(lax.pmin, axis_name="i", axis_index_groups=groups), "i")(X)
    for group in groups:
        np.testing.assert_array_equal(np.asarray(result)[group], [X[group].min(0)] * len(group))


@pytest.mark.parametrize("size", [5, 50_001])
def test_sums_are_taken_in_rank_order(size):
    rng = np.random.default_rng(1)
    x = (rng.standard_normal((8, size)) * 10.0 ** rng.integers(8, size=(8, size))).astype("float32")
    result = jax.pmap(lambda x: lax.psum(x, "i"), "i")(x)
    np.testing.assert_array_equal(result, [sum(x[1:], x[0])] * 8)


def test_narrow_floats_are_rounded_once():
    x = np.array([256] + [1] * 6 + [0], jnp.bfloat16)
    np.testing.assert_array_equal(jax.pmap(lambda x: lax.psum(x, "i"), "i")(x), [262] * 8)


def test_broadcast():
    from hotplate.ir.parser import parse
    from hotplate.passes.collectives import lower_collectives

    text = """HloModule m, num_partitions=4
    ENTRY main {
      x = f32[2] parameter(0)
      ROOT y = f32[2] collective-broadcast(x), replica_groups={{2,0,1}}
    }"""
    (permute,) = lower_collectives(parse(text), None).entry.results
    assert permute.attrs["source_target_pairs"] == ((2, 2), (2, 0), (2, 1))


def test_nested_and_partly_manual():
    def inner(x):
        return lax.psum(x * lax.axis_index("y"), "y")

    def outer(x):
        y = jax.shard_map(inner, in_specs=P(None, "y"), out_specs=P(), axis_names={"y"})(x)
        return lax.psum(y.sum(2), "x"), x * 2

    def program(platform):
        return jax.jit(on_grid(platform, outer, P("x"), (P(), P("x")), axis_names={"x"}))

    assert_as_on_xla(program, X)


def test_groups_may_loop_different_numbers_of_times():
    def body(x):
        return lax.fori_loop(0, lax.axis_index("x"), lambda _, x: lax.pmean(x, "y") + x, x)

    spec = P(("x", "y"))
    result = jax.jit(on_grid("hotplate", body, spec, spec, check_vma=False))(X)
    expected = X.reshape(4, 2, -1).copy()
    for first in range(1, 4):
        expected[first:] += expected[first:].mean(1, keepdims=True)
    np.testing.assert_allclose(result, expected.reshape(X.shape), atol=1e-5)


def test_many_collectives_from_many_threads_do_not_deadlock():
    ring = [(i, (i + 1) % 8) for i in range(8)]
    spin = jax.pmap(
        lambda x: lax.fori_loop(0, 201, lambda _, x: lax.ppermute(x, "i", ring), x), "i"
    )
    results = []
    threads = [threading.Thread(target=lambda: results.append(spin(X))) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    np.testing.assert_array_equal(results, [np.roll(X, 201, 0)] * 4)


def test_a_failure_on_one_device_frees_the_others():
    def check(index):
        if index == 5:
            raise ValueError("device five objects")
        return index

    def body(x):
        index = lax.axis_index("i")
        return lax.psum(x + jax.pure_callback(check, index, index), "i")

    with pytest.raises(Exception, match="device five objects"):
        jax.block_until_ready(jax.pmap(body, "i")(X))
    np.testing.assert_array_equal(jax.pmap(lambda x: lax.psum(x, "i"), "i")(np.ones(8)), [8] * 8)


def test_clear_caches_frees_the_executables_of_pmap():
    client = jax.devices()[0].client
    jax.clear_caches()
    before = len(client.live_executables())
    total = jax.pmap(lambda x: lax.psum(x, "i"), "i")
    total(X)
    assert len(client.live_executables()) > before
    jax.clear_caches()
    assert len(client.live_executables()) == before


def test_each_shard_draws_from_its_own_key():
    def program(platform):
        draw = on_grid(platform, lambda keys: jax.random.normal(keys[0])[None], P("x"), P("x"))
        return jax.jit(lambda: draw(jax.random.split(jax.random.key(0), 4)))

    assert_as_on_xla(program)


@pytest.mark.parametrize(("manual", "distinct"), [("", 1), ("x", 4), ("xy", 8)])
def test_copies_of_a_stateful_draw_agree(manual, distinct):
    def draw():
        return lax.rng_uniform(0.0, 1.0, (1, 3))

    mesh = Mesh(np.reshape(jax.devices(), (4, 2)), ("x", "y"))
    spec = P(tuple(manual))
    if manual:
        draw = on_grid("hotplate", draw, (), spec, axis_names=set(manual), check_vma=False)
    result = jax.jit(draw, out_shardings=jax.NamedSharding(mesh, spec))()
    assert (
        len({np.asarray(shard.data).tobytes() for shard in result.addressable_shards}) == distinct
    )
