"""Small updates in a loop must not touch the whole array, or the loop takes quadratic time."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from hotplate.plan.executable import Copy, Kernel, While, walk
from hotplate.plugin.programs import find_program

ROWS, COLUMNS, TRIPS = 64, 4096, 9
TABLE = np.arange(ROWS * COLUMNS, dtype=np.float32).reshape(ROWS, COLUMNS) % 7


def write_row(i, x):
    return x.at[i].set(jnp.flip(x[i + 1]) + 1)


UPDATES = {
    "slice": write_row,
    "scatter": lambda i, x: x.at[jnp.stack([i, 2 * i + 1])].add(1.0),
    "cond": lambda i, x: lax.cond(i % 2 == 0, write_row, lambda _, x: x, i, x),
    "switch": lambda i, x: lax.switch(
        i % 3, [lambda x: x, lambda x: write_row(i, x), lambda x: x.at[i, 0].add(2.0)], x
    ),
    "where": lambda i, x: jnp.where(i % 2 == 0, write_row(i, x), x),
    "where-not": lambda i, x: jnp.where(i % 2 == 0, x, write_row(i, x)),
    "nested": lambda i, x: lax.fori_loop(0, i, write_row, x),
}


@pytest.mark.parametrize("name", UPDATES)
def test_a_loop_of_updates_keeps_one_array(name):
    loop = jax.jit(lambda x: lax.fori_loop(0, TRIPS, UPDATES[name], x))
    compiled = loop.lower(TABLE).compile()
    on_xla = loop(jax.device_put(TABLE, jax.devices("cpu")[0]))
    np.testing.assert_array_equal(compiled(TABLE), on_xla)
    executable = find_program(compiled.runtime_executable().fingerprint).executable
    assert compiled.memory_analysis().temp_size_in_bytes < TABLE.nbytes // 4
    loops = [thunk for thunk in walk(executable.main) if isinstance(thunk, While)]
    for thunk in walk(loops[0]) if loops else ():
        if isinstance(thunk, Copy):
            assert executable.buffers[thunk.source].size < TABLE.nbytes
        elif isinstance(thunk, Kernel):
            assert thunk.flops < TABLE.size


def test_the_analyses_give_true_figures():
    def step(w, x):
        return w + 1, lax.fori_loop(0, 5, lambda _, x: x @ w, x)

    w, x = np.eye(256, dtype=np.float32), np.ones((128, 256), np.float32)
    compiled = jax.jit(step, donate_argnums=0).lower(w, x).compile()
    memory, cost = compiled.memory_analysis(), compiled.cost_analysis()
    assert memory.argument_size_in_bytes == memory.output_size_in_bytes == w.nbytes + x.nbytes
    assert memory.alias_size_in_bytes == w.nbytes
    assert x.nbytes <= memory.temp_size_in_bytes <= 2 * (x.nbytes + w.nbytes)
    assert cost["flops"] == pytest.approx(5 * 2 * 128 * 256 * 256, rel=0.01)
    assert cost["bytes accessed"] >= 5 * (w.nbytes + 2 * x.nbytes)
    assert "fusion(" in compiled.as_text()
