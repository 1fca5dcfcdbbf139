"""What is compiled, and what is reused, as a program is edited, moved and run on new shapes."""

import errno
import io
import os
import shutil
import sys
import warnings
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import serialize_executable

from hotplate import compiler, report, runtime
from hotplate.cache import store
from hotplate.cache.folder import Folder
from hotplate.plan.executable import Kernel, Program, walk
from hotplate.plan.saved import SavedFormError
from hotplate.plugin.programs import find_program
from hotplate.targets.cpu import CPU_TARGETS, host_target

ONE = np.ones(3, np.float32)
KERNELS = ("kernels_compiled", "kernel_hits")


def compiled(function, *arguments):
    return jax.jit(lambda *xs: function(*xs)).lower(*arguments).compile()


def executable_of(function, *arguments):
    loaded = compiled(function, *arguments).runtime_executable()
    return find_program(loaded.fingerprint).executable


def saved_and_loaded(function):
    return serialize_executable.deserialize_and_load(
        *serialize_executable.serialize(compiled(function, ONE)),
        execution_devices=jax.devices()[:1],
    )


def train(rate=0.1, batch=256, activations=(jnp.tanh, jnp.sin, jax.nn.relu)):
    def loss(weights, x):
        for w, activation in zip(weights, activations):
            x = activation(x @ w)
        return jnp.mean(x * x)

    def step(weights, x):
        return [w - rate * g for w, g in zip(weights, jax.grad(loss)(weights, x))]

    weights = [np.ones(shape, np.float32) for shape in ((64, 128), (128, 96), (96, 64))]
    return compiled(step, weights, np.ones((batch, 64), np.float32))


def test_an_edit_compiles_only_what_changed(cache):
    train()
    (whole,) = cache.counts("kernels_compiled")
    cache.restart()
    train(rate=0.03)
    assert cache.counts(*KERNELS, "module_hits") == (0, whole, 0)
    train(activations=(jnp.tanh, jnp.exp, jax.nn.relu))
    changed, reused = cache.counts(*KERNELS)
    assert 0 < changed <= 3 < reused
    train(batch=384)
    changed, reused = cache.counts(*KERNELS)
    assert changed < reused


def test_eager_code_meets_new_shapes_with_old_kernels(cache):
    def cell(rows):
        x = jnp.asarray(np.ones((rows, 160), np.float32))
        assert float(jnp.sum(jnp.exp(x * 0) + x)) == 320 * rows
        return cache.counts(*KERNELS)

    cell(1201)
    changed, reused = cell(1333)
    assert changed < reused


def test_moved_and_renamed_code_is_a_module_hit_with_its_own_lines(cache):
    def first(x):
        return jnp.cos(x) * 5

    def second(x):
        return jnp.cos(x) * 5

    for function, counts in ((first, (1, 0)), (second, (0, 1))):
        loaded = jax.jit(function).lower(ONE).compile().runtime_executable()
        executable = find_program(loaded.fingerprint).executable
        (kernel,) = (thunk for thunk in walk(executable.main) if isinstance(thunk, Kernel))
        assert cache.counts("kernels_compiled", "module_hits") == counts
        assert executable.name == f"jit_{function.__name__}"
        assert kernel.source.line == function.__code__.co_firstlineno + 1
        del loaded
        jax.clear_caches()


def test_programs_that_differ_slightly_are_not_confused(cache):
    table = np.arange(5000, dtype=np.float32)
    other = np.where(table == 2500, -1, table)
    for constant in (table, other, table):
        assert (
            compiled(lambda x, c=constant: x * jnp.asarray(c), table)(table).tolist()[2500]
            == 2500 * constant[2500]
        )
    for zero in (0.0, -0.0):
        assert np.signbit(compiled(lambda x, z=zero: x * z, ONE)(ONE).tolist()[0]) == np.signbit(
            zero
        )


def test_both_caches_together(cache):
    programs = (lambda x: x + 1, lambda x: x + 2, lambda x: x + 2)
    assert [saved_and_loaded(f)(ONE).tolist()[0] for f in programs] == [2, 3, 3]
    cache.restart(module_cache=0)
    seen = [
        (saved_and_loaded(f)(3 * ONE).tolist()[0], *cache.counts(*KERNELS, "module_hits"))
        for f in (lambda x: x + 1, lambda x: x * x, lambda x: x * x)
    ]
    assert seen == [(4, 0, 1, 0), (9, 1, 0, 0), (9, 0, 1, 0)]


@pytest.mark.parametrize("change", ["deleted", "damaged", "extended"])
def test_a_saved_executable_needs_nothing_from_the_cache(cache, change):
    data = compiler.serialize(executable_of(lambda x: x * x + 7, ONE))
    for path in cache.files() if change == "damaged" else ():
        path.write_bytes(b"rubbish")
    if change == "deleted" and cache.files():
        shutil.rmtree(cache.folder)
    if change == "extended":
        compiled(jnp.sqrt, ONE)
    cache.restart()
    assert runtime.execute(compiler.deserialize(data), [ONE])[0].tolist() == [8, 8, 8]
    assert cache.counts(*KERNELS, "executables_loaded") == (0, 0, 1)


def test_saving_loses_nothing():
    def function(x, n):
        x = jax.lax.while_loop(lambda x: x.sum() < n, lambda x: jnp.linalg.qr(x)[1] + 1, x)
        return jax.lax.cond(n > 0, jnp.sort, lambda x: x + np.arange(64.0), x)

    executable = executable_of(function, np.ones((64, 64), np.float32), 3)
    assert compiler.deserialize(compiler.serialize(executable)) == executable


def test_executables_from_another_release_or_cpu_are_compiled_again(cache):
    old = (Path(__file__).parent / "format_1.executable").read_bytes()
    executable = compiler.deserialize(old)
    other = next(target for target in CPU_TARGETS.values() if target is not host_target())
    foreign = compiler.serialize(compiler.compile_program(executable.program, other))
    for each in (executable, compiler.deserialize(foreign)):
        assert runtime.execute(each, [3 * ONE])[0].tolist() == [12, 12, 12]
    assert cache.counts("executables_loaded", "modules_compiled") == (0, 2)


def test_what_is_not_a_whole_executable_is_refused():
    text = b"HloModule m ENTRY e { x = f32[3] parameter(0) ROOT y = f32[3] negate(x) }"
    data = compiler.serialize(compiler.compile_program(Program(text, "hlo")))
    newer = data[:20] + b"\x63" + data[21:]
    for bad, message in ((b"", "not an executable"), (data[:-1], "damaged"), (newer, "format 99")):
        with pytest.raises(SavedFormError, match=message):
            compiler.deserialize(bad)


def test_exported_programs_run():
    exported = jax.export.export(jax.jit(lambda x: jnp.cumsum(x) * 2))(ONE)
    assert exported.call(ONE).tolist() == [2, 4, 6]


def test_damaged_entries_are_replaced(cache):
    compiled(jnp.negative, ONE)
    for path in cache.files():
        path.write_bytes(path.read_bytes()[:-1])
    for expected in ((1, 0), (0, 1)):
        cache.restart()
        assert compiled(jnp.negative, ONE)(ONE).tolist()[0] == -1
        assert cache.counts("kernels_compiled", "module_hits") == expected


def test_a_cache_of_no_size_writes_nothing(cache):
    cache.restart(cache_size=0)
    assert compiled(jnp.negative, ONE)(ONE).tolist()[0] == -1
    assert not cache.files()


@pytest.mark.parametrize("fault", ["file", "open", "read-only"])
def test_an_unusable_folder_is_one_warning(cache, monkeypatch, fault):
    def refuse(*_):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    if fault == "file":
        cache.folder.touch()
    elif fault == "open":
        cache.folder.mkdir()
        cache.folder.chmod(0o777)
    else:
        monkeypatch.setattr(Folder, "_replace", refuse)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for n in (2, 3):
            assert compiled(lambda x, n=n: x * n, ONE)(ONE).tolist()[0] == n
            store.flush()
    assert len([warning for warning in caught if "cache" in str(warning.message)]) == 1


def test_the_kernels_in_memory_are_bounded():
    tier = store.Store(None)
    tier.put({f"{n}.kernel": bytes(store.MEMORY_BYTES // 4) for n in range(9)})
    tier.flush()
    assert list(tier.get(f"{n}.kernel" for n in range(9))) == [f"{n}.kernel" for n in (5, 6, 7, 8)]


def test_explain_names_the_lines_behind_misses(cache, caplog):
    def function(x):
        return jnp.tan(x) - x

    cache.restart(explain=1)
    for _ in range(2):
        compiled(function, ONE)
    miss, hit = caplog.messages
    line = function.__code__.co_firstlineno + 1
    assert f"0 kernels reused, 1 compiled for {__file__}:{line}" in miss and "passes" in miss
    assert hit.endswith("module cache hit")


@pytest.mark.parametrize("is_terminal", [True, False])
def test_a_long_compile_shows_progress_on_a_terminal(cache, monkeypatch, is_terminal):
    screen = io.StringIO()
    screen.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setattr(report, "PROGRESS_AFTER_SECONDS", 0)
    compiled(jnp.abs, ONE)
    assert ("1 of 1 kernels" in screen.getvalue()) == is_terminal
    assert screen.getvalue().endswith("\r\x1b[K") == is_terminal
