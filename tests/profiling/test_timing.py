"""What is flushed and when, and what is counted. No test depends on how long anything takes."""

import ctypes
import itertools
from types import SimpleNamespace

import hlo
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import hotplate
from hotplate import compiler
from hotplate.backends.cpu import linker, toolchain
from hotplate.runtime import Device, default_devices, load
from hotplate.runtime.everywhere import OnEveryThread
from hotplate.settings import Settings
from hotplate.targets.cpu import host_target
from hotplate.tuning import timing
from hotplate.tuning.flush import icache_flusher
from hotplate.tuning.isolation import isolate


def test_code_runs_once_on_each_thread():
    seen = np.zeros(8, np.int64)
    text = f"""
        define void @{linker.ENTRY}() nounwind {{
          %seen = inttoptr i64 {seen.ctypes.data} to ptr
          %slot = atomicrmw add ptr %seen, i64 1 seq_cst
          %place = getelementptr [1 x i64], ptr %seen, i64 1, i64 %slot
          %function = inttoptr i64 {_address_of("pthread_self")} to ptr
          %thread = call i64 %function()
          store i64 %thread, ptr %place
          ret void
        }}"""
    image, (offset,), _ = linker.link([toolchain.compile_object(text, host_target())])
    visit = OnEveryThread(Device(settings=Settings(threads=4)), image, offset)
    # A thread that a busy machine keeps waiting for a second is passed over.
    while visit() < 4:
        seen[:] = 0
    assert seen[0] == 4 and len(set(seen[1:5])) == 4


def _address_of(name):
    return ctypes.cast(ctypes.CDLL(None)[name], ctypes.c_void_p).value


def test_programs_run_after_a_flush():
    double = jax.jit(lambda x: x + x)
    assert double(2.0) == 4
    assert hotplate.flush_icache() is None
    assert icache_flusher(default_devices()[0])() >= 1
    assert double(3.0) == 6


def test_a_flush_is_refused_on_another_platform():
    with jax.default_device(jax.devices("cpu")[0]), pytest.raises(RuntimeError, match="on cpu"):
        hotplate.flush_icache()


@pytest.mark.parametrize(
    ("flush", "nbytes", "consumes", "expected"),
    [
        ((), 800, False, "0 1 1 1 1"),
        ((), 800, True, "0 1 2 3 4"),
        (("icache",), 800, False, "0 flush 1 flush 1 flush 1 flush 1"),
        (("data",), 800, False, "0 1 2 3 1"),
        (("data",), 1, False, "0 sweep 1 2 3 sweep 1"),
    ],
)
def test_the_order_of_flushes_and_copies(monkeypatch, flush, nbytes, consumes, expected):
    log = []
    sweep = SimpleNamespace(run=lambda _: log.append("sweep"))
    monkeypatch.setattr(timing, "icache_flusher", lambda _: lambda: log.append("flush"))
    monkeypatch.setattr(timing, "data_cache_bytes", lambda _: 1000)
    monkeypatch.setattr(timing, "large_copy", lambda _: sweep)
    monkeypatch.setattr(timing, "MAX_COPIES", 3)
    runs = timing.runs(
        default_devices()[0], itertools.count().__next__, lambda copy: log.append(str(copy)) or 7.0,
        nbytes=nbytes, flush=flush, consumes=consumes,
    )  # fmt: skip
    assert list(itertools.islice(runs, 4)) == [7.0] * 4
    assert " ".join(log) == expected


def test_median_and_spread_ignore_an_outlier():
    result = timing.Timing((9, 10, 1000, 11, 8))
    assert (result.median, result.spread) == (10, 0.2)


def test_an_isolated_kernel_gets_its_real_operands_every_time():
    module = hlo.module("""
        x = f32[3000] parameter(0)  y = f32[3000] negate(x)  z = f32[3000] opt-barrier(y)
        w = f32[3000] add(z, z)  kept = f32[3000] opt-barrier(w)""")
    device, x = default_devices()[0], np.arange(3000, dtype="f4")
    _, doubling = isolate(compiler.compile_module(module), [x], device)
    loaded = load(doubling.executable, [device])
    arrays = loaded.put(doubling.arguments)
    for _ in range(2):
        operand = arrays[doubling.executable.main.thunks[0].reads[0]]
        assert np.array_equal(operand.read().view("f4"), -x)
        loaded.run(arrays)


def test_benchmark_counts_work_and_names_lines():
    def layers(weights, x, count, key):
        x += jax.random.uniform(key)
        return jax.lax.fori_loop(0, count, lambda _, x: jnp.tanh(x @ weights["w"]), x)

    x = np.ones((64, 64))
    result = hotplate.benchmark(layers, {"w": x}, x, 3, jax.random.key(0), kernels=True, seconds=0)
    (product,) = [kernel for kernel in result.kernels if kernel.name.startswith("contraction")]
    assert (result.name, product.calls) == ("layers", 3)
    assert product.source == f"{__file__}:{layers.__code__.co_firstlineno + 2}"
    assert 2 * 64**3 <= round(product.gflops * 1e9 * product.median) < 3 * 64**3
    assert f"3 x {product.name}" in str(result)


def test_an_unknown_flush_is_refused():
    with pytest.raises(ValueError, match="cannot flush 'code'"):
        hotplate.benchmark(jnp.sin, np.ones(3), flush="code")
