"""Devices, buffers and executables, as JAX sees them."""

import ctypes
import gc
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from jax.experimental import serialize_executable
from jax.experimental.layout import Format, Layout
from jaxlib import xla_client

from hotplate.plugin.programs import find_program, split_saved
from hotplate.runtime import RuntimeFailure

X = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


def in_memory(kind, device=0):
    mesh = jax.sharding.Mesh([jax.devices()[device]], "x")
    return jax.NamedSharding(mesh, jax.P(), memory_kind=kind)


def test_devices_have_two_memories():
    assert [(d.platform, d.id) for d in jax.devices()] == [("hotplate", i) for i in range(8)]
    assert [m.kind for m in jax.devices()[3].addressable_memories()] == ["device", "pinned_host"]


@pytest.mark.parametrize(
    "values",
    [
        X.T,
        X[::-1, :, ::-2],
        np.broadcast_to(X[0, :, :1], (5, 3, 70)),
        X[:0],
        X[1, 2, 3],
        X.astype(np.complex64).transpose(1, 0, 2),
        X.astype(ml_dtypes.bfloat16).T,
        (X % 16 - 8).astype(ml_dtypes.int4).T,
        np.arange(1 << 20, dtype=np.int32)[3:],
    ],
    ids=lambda values: f"{values.dtype}{values.shape}",
)
def test_any_strides_arrive_whole(values):
    np.testing.assert_array_equal(np.asarray(jax.device_put(values)), values, strict=True)


def test_numpy_views_an_array_without_a_copy_and_outlives_it():
    x = jax.device_put(X)
    view = np.asarray(x)
    assert view.ctypes.data == x.unsafe_buffer_pointer()
    x.delete()
    others = [jax.device_put(-X) for _ in range(4)]
    assert x.is_deleted() and all(view.ctypes.data != y.unsafe_buffer_pointer() for y in others)
    np.testing.assert_array_equal(view, X)


def test_arrays_move_between_devices_and_memories():
    x = jax.device_put(X)
    for kind, device in ("pinned_host", 0), ("pinned_host", 2), ("device", 5):
        x = jax.device_put(x, in_memory(kind, device))
        assert (x.sharding.memory_kind, x.devices()) == (kind, {jax.devices()[device]})
    y = x + 1
    assert y.devices() == {jax.devices()[5]}
    np.testing.assert_array_equal(y, X + 1)


@pytest.mark.parametrize("kind", ["device", "pinned_host"])
@pytest.mark.parametrize(
    "values", [X, X * 1j, X[:, :0], X[:1, :1]], ids=["real", "complex", "empty", "row"]
)
def test_arguments_and_results_take_the_users_layouts(values, kind):
    given, wanted = (Format(Layout(order), in_memory(kind)) for order in [(2, 0, 1), (1, 2, 0)])
    x = jax.device_put(jax.device_put(values, in_memory(kind)), given)
    assert x.format.layout.major_to_minor == (2, 0, 1)
    np.testing.assert_array_equal(x, values)
    y = jax.jit(lambda x: x[::-1] + x, out_shardings=wanted)(x)
    assert y.format.layout.major_to_minor == (1, 2, 0)
    np.testing.assert_array_equal(y, values[::-1] + values)
    stored = ctypes.string_at(y.unsafe_buffer_pointer(), y.nbytes)
    assert stored == np.asarray(y).transpose(1, 2, 0).tobytes()


def test_a_donated_array_gives_its_memory():
    add = jax.jit(lambda a, b: a + b, donate_argnums=0)
    a, b = jnp.array(X), jnp.array(X)
    address = a.unsafe_buffer_pointer()
    total = add(a, b)
    assert total.unsafe_buffer_pointer() == address and a.is_deleted()
    np.testing.assert_array_equal(total, 2 * X)
    with pytest.raises((ValueError, RuntimeError), match="deleted"):
        add(a, b)


def test_donated_memory_that_is_still_read_is_not_written():
    f = jax.jit(lambda a, b: a + b[::-1], donate_argnums=0)
    twice = jnp.array(X)
    with pytest.raises(RuntimeError, match="arguments 0 and 1 are one array"):
        f(twice, twice)
    np.testing.assert_array_equal(twice, X)
    viewed = jnp.array(X)
    view = np.asarray(viewed)
    np.testing.assert_array_equal(f(viewed, X), X + X[::-1])
    np.testing.assert_array_equal(view, X)


def test_memory_stats_follow_arrays():
    device = jax.devices()[7]
    jax.device_put(X, device).delete()  # jaxlib lets go of its own garbage here.
    gc.collect()
    before = device.memory_stats()
    x = jax.device_put(np.zeros(1 << 20, np.uint8), device)
    after = device.memory_stats()
    assert after["bytes_in_use"] - before["bytes_in_use"] == x.nbytes
    assert after["num_allocs"] == before["num_allocs"] + 1
    assert x.nbytes <= after["largest_alloc_size"] <= after["peak_bytes_in_use"]
    assert {"bytes_limit", "bytes_reserved", "largest_free_block_bytes", "pool_bytes"} < set(after)


def test_running_out_of_memory_names_the_line_and_donates_nothing():
    def too_much(x):
        return x + 1, jnp.full((1 << 25, 1 << 25), x[0, 0, 0])

    x = jnp.array(X)
    line = too_much.__code__.co_firstlineno + 1
    message = rf"(?s)RESOURCE_EXHAUSTED.*4\.0 PiB.*test_pjrt\.py:{line}"
    with pytest.raises(jax.errors.JaxRuntimeError, match=message):
        jax.jit(too_much, donate_argnums=0)(x)
    np.testing.assert_array_equal(x + 1, X + 1)
    with pytest.raises(jax.errors.JaxRuntimeError, match="RESOURCE_EXHAUSTED"):
        jax.device_put(np.broadcast_to(np.float32(1), (1 << 25, 1 << 25)))


def test_only_the_part_of_an_array_that_is_touched_is_counted():
    table, rows = np.ones((1000, 64), np.float32), np.arange(5)
    for function in jnp.take, lambda table, rows, axis: table.at[rows].add(1.0):
        donated = () if function is jnp.take else 0
        f = jax.jit(lambda x, i, function=function: function(x, i, axis=0), donate_argnums=donated)
        accessed = f.lower(table, rows).compile().cost_analysis()["bytes accessed"]
        assert 2 * table[rows].nbytes <= accessed <= 5 * table[rows].nbytes


def test_reports_describe_what_was_compiled():
    compiled = jax.jit(lambda x: jnp.exp(x) + x).lower(X).compile()
    assert "fusion(" in compiled.as_text() and "exponential(" in compiled.as_text()
    memory = compiled.memory_analysis()
    assert (memory.argument_size_in_bytes, memory.output_size_in_bytes) == (X.nbytes, X.nbytes)
    assert compiled.cost_analysis()["bytes accessed"] == 2 * X.nbytes
    assert compiled.output_formats.layout.major_to_minor == (0, 1, 2)


def test_a_saved_executable_runs_on_its_own_device():
    x = jax.device_put(X, jax.devices()[4])
    saved = serialize_executable.serialize(jax.jit(lambda x: x * 3).lower(x).compile())
    result = serialize_executable.deserialize_and_load(*saved, execution_devices=[x.device])(x)
    assert result.device == x.device
    np.testing.assert_array_equal(result, X * 3)


@pytest.mark.parametrize("saved", [b"", b"hotPJRT1" + bytes([4, *[0] * 11]), b"x" * 100])
def test_other_bytes_are_no_executable(saved):
    with pytest.raises(RuntimeFailure, match="not an intact hotplate executable"):
        split_saved(saved)


def test_a_damaged_executable_is_refused_in_one_line():
    device = jax.devices()[0]
    compiled = jax.jit(lambda x: x * 3).lower(X).compile().runtime_executable()
    saved = bytearray(device.client.serialize_executable(compiled))
    saved[-9] ^= 1
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"^INVALID_ARGUMENT: .* is wrong$"):
        device.client.deserialize_executable(bytes(saved), xla_client.DeviceList((device,)), None)


def test_a_call_in_a_callback_is_not_cancelled_with_the_call_around_it():
    devices, started, finished = jax.devices()[:2], threading.Event(), []
    inner = jax.jit(lambda x: x + 1).lower(jax.device_put(X, devices[0])).compile()

    def callback(index):
        if np.asarray(index):
            started.wait()
            raise ValueError("the true cause")
        started.set()
        time.sleep(0.1)  # For the other device to fail.
        finished.append(inner(X))
        return index

    def body():
        index = jax.lax.axis_index("x")
        return jax.pure_callback(callback, index, index)[None]

    mesh = jax.sharding.Mesh(devices, "x")
    outer = jax.shard_map(body, mesh=mesh, in_specs=(), out_specs=jax.P("x"), check_vma=False)
    with pytest.raises(jax.errors.JaxRuntimeError, match="the true cause"):
        jax.jit(outer)()
    np.testing.assert_array_equal(finished, [X + 1])


def test_a_dropped_executable_is_released():
    compiled = jax.jit(lambda x: x * 1.2345 + 5).lower(X).compile()
    program = weakref.ref(find_program(compiled.runtime_executable().fingerprint))
    del compiled
    jax.clear_caches()
    gc.collect()
    jax.jit(lambda x: x - 1).lower(X).compile()  # Any compile lets go of what is waiting.
    assert program() is None


def test_threads_call_at_once():
    f = jax.jit(lambda x, k: x * k)
    x = jnp.ones(1 << 18)
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(lambda k: np.asarray(f(x, float(k))), range(60)))
    assert all((result == k).all() for k, result in enumerate(results))
