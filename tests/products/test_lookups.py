"""Products of gathered rows, through JAX and against XLA."""

import hlo
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from hotplate.frontend import import_program
from hotplate.passes.products.lookups import multiply_tables
from hotplate.passes.simplify import simplify

NODES, EDGES, WIDTH = 50, 2200, 48


def messages(table, weights, extra, senders, receivers):
    pairs = jnp.concatenate([table[senders], extra, table[receivers]], -1)
    return jnp.tanh(pairs @ weights).sum()


def arguments(edges=(EDGES,), nodes=NODES):
    rng = np.random.default_rng(0)
    shapes = (nodes, WIDTH), (2 * WIDTH + 3, WIDTH), (*edges, 3)
    table, weights, extra = (0.2 * rng.standard_normal(shape, "f4") for shape in shapes)
    senders, receivers = rng.integers(0, nodes, (2, *edges), "i4")
    senders[senders == 7] = -3 * nodes
    receivers[receivers == 7] = 2 * nodes
    table[7] = np.nan  # No index names this row.
    return table, weights, extra, senders, receivers


def dots(function, inputs, **settings):
    """The operands' shapes of each product that is left."""
    text = jax.jit(function).lower(*inputs).as_text()
    module = hlo.transform(simplify, import_program(text), evaluated=False)
    module = hlo.transform(multiply_tables, module, evaluated=False, **settings)
    return [[x.shape for x in op.operands] for op in module.entry.ops if op.opcode == "dot"]


@pytest.mark.parametrize("edges", [(EDGES,), (11, 200)])
def test_values_and_gradients_with_indices_out_of_range_and_an_unused_nan(edges):
    function, inputs = jax.value_and_grad(messages, (0, 1)), arguments(edges)
    found, expected = (
        [np.asarray(x) for x in jax.tree.leaves(jax.jit(function)(*jax.device_put(inputs, device)))]
        for device in (jax.devices("hotplate")[0], jax.devices("cpu")[0])
    )
    assert all(np.isfinite(x).all() for x in expected)
    hlo.assert_agree(found, expected)
    long = [shapes for shapes in dots(function, inputs) if shapes[0][:-1] == edges]
    assert all(any(3 in shape for shape in shapes) for shapes in long)


def test_strict_mode_and_large_tables_keep_their_product():
    whole = [[(EDGES, 2 * WIDTH + 3), (2 * WIDTH + 3, WIDTH)]]
    assert dots(messages, arguments(), strict=True) == whole
    assert dots(messages, arguments(nodes=EDGES)) == whole


def test_a_row_that_no_index_names_keeps_its_negative_zeros():
    def add_messages(table, rows, weights, places):
        return table.at[places].add(rows @ weights), table[places]

    table, rows = np.full((NODES, WIDTH), -0.0, "f4"), np.ones((EDGES, WIDTH), "f4")
    inputs = table, rows, rows[:WIDTH], np.zeros(len(rows), "i4")
    assert dots(add_messages, inputs) == [[table.shape, (WIDTH, WIDTH)]]
    assert np.signbit(np.asarray(jax.jit(add_messages)(*inputs)[0])[1:]).all()
