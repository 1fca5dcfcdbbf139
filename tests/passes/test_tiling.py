"""Chains of products become loops over tiles, with the same values and far less memory."""

import hlo
import jax
import jax.numpy as jnp
import pytest

from hotplate.frontend import import_program
from hotplate.passes import tiling
from hotplate.passes.simplify import simplify


def causal(q, k, v):
    return jax.nn.dot_product_attention(q, k, v, is_causal=True)


def biased(q, k, v, bias):
    return jax.nn.softmax(jnp.einsum("bqd,bkd->bqk", q, k) + bias) @ v


def program(function, *shapes):
    arguments = [jax.ShapeDtypeStruct(shape, jnp.float32) for shape in shapes]
    module = import_program(jax.jit(function).lower(*arguments).as_text())
    return hlo.transform(simplify, module, evaluated=False)


@pytest.fixture
def small_caches(monkeypatch):
    monkeypatch.setattr(tiling, "LARGE_BYTES", 8192)
    monkeypatch.setattr(tiling, "TILE_BYTES", 4096)


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (causal, [(2, 60, 3, 4)] * 3),
        (biased, [(3, 48, 4), (3, 70, 4), (3, 70, 5), (48, 70)]),
        (lambda x, up, down: jax.nn.gelu(x @ up) @ down, [(300, 4), (4, 32), (32, 4)]),
        (lambda x, w: jnp.exp(x @ x.T / 9) @ w, [(96, 3), (96,)]),
    ],
)
def test_a_chain_becomes_a_loop(small_caches, function, shapes):
    before = program(function, *shapes)
    after = hlo.transform(tiling.tile_chains, before)
    assert hlo.opcodes(after)["while"] == 1
    assert not any(op.opcode == "dot" for op in after.entry.ops)
    hlo.check_runs(before)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (s := x @ x.T, s @ x),  # The scores are a result.
        lambda x: jax.nn.softmax(x @ x.T, axis=0) @ x[:, 0],  # Every row needs all the others.
        lambda x: ((s := jnp.sin(x @ x.T)) + s.T) @ x[:, 0],
    ],
)
def test_a_chain_that_cannot_be_cut_is_unchanged(small_caches, function):
    hlo.assert_unchanged(tiling.tile_chains, program(function, (96, 3)))


def test_long_attention_never_holds_its_scores():
    x = jax.ShapeDtypeStruct((1, 4096, 2, 32), jnp.float32)
    memory = jax.jit(causal).lower(x, x, x).compile().memory_analysis()
    assert memory.temp_size_in_bytes < 2 * 4096 * 4096 * 4 / 10
