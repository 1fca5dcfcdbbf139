"""One test for each private hook of JAX's that the plugin uses."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from against_xla import check_against_xla
from jax import lax
from jax.experimental import checkify, io_callback
from jax.experimental.layout import Format, Layout


def text_of(function, *args):
    return jax.jit(function).lower(*args).as_text()


def bits(seed):
    return jax.random.bits(jax.random.key(seed), (3, 5))


def test_threefry_is_one_operation_with_xlas_bits():
    assert "hotplate_threefry" in text_of(bits, 1)
    check_against_xla(bits, 1, tolerance=0)


def test_an_exported_program_has_no_call_of_ours():
    def program(a):
        return bits(0), jnp.linalg.det(a)

    a = np.eye(4, dtype="f")
    exported = jax.export.export(jax.jit(program))(a)
    assert "hotplate_lu" in text_of(program, a) and "hotplate_" not in exported.mlir_module()
    np.testing.assert_array_equal(exported.call(a)[0], bits(0))


@pytest.mark.skipif(not hasattr(lax, "fma"), reason="this JAX has no lax.fma")
def test_fma_rounds_once():
    x = np.float32(1 + 2**-12)
    assert lax.fma(x, x, -(x * x)) == 2**-24


def test_a_denormal_constant_is_kept():
    assert np.asarray(jnp.spacing(jnp.bfloat16(0))).view("uint16") == 1


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_layouts_of_arguments_and_results(dtype):
    values = np.arange(24).reshape(2, 3, 4).astype(dtype)
    wanted = Format(Layout((2, 0, 1)), jnp.zeros(()).sharding)
    x = jax.jit(lambda x: x + 1, out_shardings=wanted)(values)
    assert x.format.layout.major_to_minor == (2, 0, 1)
    np.testing.assert_array_equal(x, values + 1)
    np.testing.assert_array_equal(x * 2, values * 2 + 2)


def test_donation():
    x = jnp.ones(4)
    jax.jit(lambda x: x + 1, donate_argnums=0)(x)
    assert x.is_deleted()


def test_a_move_to_host_memory_reaches_the_compiler():
    text = text_of(lambda x: jax.device_put(x, jax.memory.Space.Host), 1.0)
    assert "annotate_device_placement" in text


def test_a_sharding_can_be_inspected():
    mesh = jax.sharding.Mesh(jax.devices()[:2], "x")
    sharding, seen = jax.NamedSharding(mesh, jax.P(None, "x")), []
    x = jax.device_put(np.ones((3, 4)), sharding)
    jax.jit(lambda x: jax.debug.inspect_array_sharding(x + 1, callback=seen.append) or x)(x)
    assert [each.is_equivalent_to(sharding, 2) for each in seen] == [True]


def test_approximate_top_k_is_exact():
    x = np.random.default_rng(0).permutation(200).reshape(50, 4).astype("f")
    values, places = lax.approx_min_k(x, 3, reduction_dimension=0)
    np.testing.assert_array_equal(values, np.sort(x, 0)[:3])
    np.testing.assert_array_equal(places, np.argsort(x, 0)[:3])


def test_the_stateful_generator_moves_on():
    draw = jax.jit(lambda: lax.rng_uniform(2.0, 3.0, (1000,)))
    first, second = np.asarray(draw()), np.asarray(draw())
    assert 2 <= first.min() < 2.1 and 2.9 < first.max() < 3 and (first != second).any()


def test_a_pure_callback_may_call_jax():
    outside = jnp.arange(3.0)

    def host(x):
        return np.sin(x) + np.asarray(outside * 2)

    found = jax.jit(lambda x: jax.pure_callback(host, x, x + 1) * 3)(jnp.zeros(3))
    np.testing.assert_allclose(found, (np.sin(1) + np.arange(3) * 2) * 3, rtol=1e-6)


def test_ordered_effects_in_a_loop():
    seen = []

    def step(total, x):
        io_callback(seen.append, None, x, ordered=True)
        io_callback(seen.append, None, total, ordered=True)
        return total + x, None

    jax.jit(lambda xs: lax.scan(step, 10, xs))(np.arange(3))
    jax.effects_barrier()
    assert [int(x) for x in seen] == [0, 10, 1, 10, 2, 11]


def test_callbacks_from_one_line_stay_apart():
    def adding(n):
        return jax.jit(lambda x: jax.pure_callback(lambda x: x + n, x, x))

    assert [int(adding(n)(np.int32(0))) for n in (1, 2)] == [1, 2]


def test_debug_print(capsys):
    jax.jit(lambda x: jax.debug.print("x is {}", x * 2))(21)
    jax.effects_barrier()
    assert capsys.readouterr().out == "x is 42\n"


def test_an_exception_in_a_callback_reaches_the_caller():
    def host(x):
        raise ValueError("no such luck")

    with pytest.raises(jax.errors.JaxRuntimeError, match="no such luck"):
        jax.jit(lambda x: jax.pure_callback(host, x, x))(1.0).block_until_ready()


def test_checkify():
    def log(x):
        checkify.check(x > 0, "{} is not positive", x)
        return jnp.log(x)

    checked = jax.jit(checkify.checkify(log))
    assert checked(1.0)[0].get() is None
    assert "-1.0 is not positive" in checked(-1.0)[0].get()


def test_dlpack_out_shares_memory():
    x = jnp.arange(1000.0) * 2
    exported = np.from_dlpack(x)
    assert np.shares_memory(exported, np.asarray(x))
    del x
    np.testing.assert_array_equal(exported, np.arange(1000) * 2)


def test_dlpack_in_lands_on_hotplate():
    values = np.arange(6, dtype="f").reshape(2, 3)
    for source in values, values.T, jnp.asarray(values, jnp.bfloat16):
        imported = jnp.from_dlpack(source)
        assert imported.device.platform == "hotplate"
        np.testing.assert_array_equal(np.asarray(imported), np.asarray(source))
