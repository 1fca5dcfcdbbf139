"""The passes that only GPUs have."""

import hlo
import jax
import jax.numpy as jnp
import pytest
from gpu.card import kernel_kinds, normal, optimised

from hotplate.ir.errors import CompileError
from hotplate.passes.pipeline import AMD, NVIDIA, Pass, Pipeline
from hotplate.passes.split_reductions import split_reductions
from hotplate.targets.gpu import GFX942, SM_90

Q, K, V = (normal(2, 12, 8, seed=seed) for seed in range(3))


def scores(q, k):
    return jnp.einsum("bqd,bkd->bqk", q, k) / 3


ATTENTION = {
    "plain": lambda q, k, v: jax.nn.softmax(scores(q, k)) @ v,
    "keys first": lambda q, k, v: jnp.einsum("bkd,bkq->bqd", v, jax.nn.softmax(scores(k, q), 1)),
    "capped and biased": lambda q, k, v: jax.nn.softmax(jnp.tanh(scores(q, k)) + q[0, :, 0]) @ v,
    "library": lambda *x: jax.nn.dot_product_attention(*(y[None] for y in x), is_causal=True),
}


def _weights_too(q, k, v):
    weights = jax.nn.softmax(scores(q, k))
    return weights @ v, weights


def _crossed_sum(q, k, v):
    powers = jnp.exp(scores(q, k) - scores(q, k).max(-1, keepdims=True))
    return powers / powers.sum(-1)[:, None, :] @ v


NEAR_MISSES = {
    "weights are wanted": _weights_too,
    "softmax along the queries": lambda q, k, v: jax.nn.softmax(scores(q, k), 1) @ v,
    "sum broadcast the wrong way": _crossed_sum,
    "weights are changed": lambda q, k, v: jax.nn.softmax(scores(q, k)) ** 2 @ v,
    "training": jax.grad(lambda *x: ATTENTION["plain"](*x).sum()),
}


@pytest.mark.parametrize("name", ATTENTION)
def test_attention_is_one_kernel(name):
    function = ATTENTION[name]
    kinds = kernel_kinds(function, Q, K, V, target=SM_90)
    assert "attention" in kinds
    assert "contraction" not in kinds
    with jax.default_device(jax.devices("cpu")[0]):
        expected = function(Q, K, V)
    found = hlo.evaluate(optimised(function, Q, K, V, target=SM_90), [Q, K, V])
    hlo.assert_agree(found, [jax.device_get(expected)])


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_what_is_nearly_attention_is_left_alone(name):
    assert "attention" not in kernel_kinds(NEAR_MISSES[name], Q, K, V, target=SM_90)


def reduction(shape, result, dimensions):
    return f"""x = s32[{shape}] parameter(0) five = s32[] constant(5)
        ROOT r = s32[{result}] reduce(x, five), dimensions={{{dimensions}}}, to_apply=add_s32"""


@pytest.mark.parametrize(
    "program",
    [
        reduction("20011", "", "0"),
        reduction("3,2000,8", "8", "0,1"),
        reduction("2,20000", "2", "1"),
    ],
)
def test_a_long_reduction_is_split_and_counts_its_initial_value_once(program):
    assert hlo.opcodes(hlo.transform(split_reductions, program, GFX942))["reduce"] == 2


def test_a_long_maximum_is_split_in_a_type_with_no_infinity():
    program = """HloModule test
        larger { x = f8e4m3fn[] parameter(0) y = f8e4m3fn[] parameter(1)
            ROOT z = f8e4m3fn[] maximum(x, y) }
        ENTRY main { x = f8e4m3fn[20011] parameter(0) least = f8e4m3fn[] constant(-448)
            ROOT r = f8e4m3fn[] reduce(x, least), dimensions={0}, to_apply=larger }"""
    assert hlo.opcodes(hlo.transform(split_reductions, program, SM_90))["reduce"] == 2


@pytest.mark.parametrize("reverse", ["true", "false"])
def test_a_long_scan_is_split(reverse):
    program = f"""x = s32[20011] parameter(0) five = s32[] constant(5)
        ROOT r = s32[20011] cumulative(x, five),
            dimensions={{0}}, reverse={reverse}, to_apply=add_s32"""
    assert hlo.opcodes(hlo.transform(split_reductions, program, SM_90))["cumulative"] == 2


@pytest.mark.parametrize(
    "program", [reduction("3000", "", "0"), reduction("600,20000", "600", "1")]
)
def test_a_reduction_that_is_short_or_has_rows_enough_stays(program):
    hlo.assert_unchanged(split_reductions, program, SM_90, evaluated=False)


@pytest.mark.parametrize(("vendor", "others"), [("amd", NVIDIA), ("nvidia", AMD)])
def test_a_pipeline_refuses_the_other_vendors_pass(vendor, others):
    own = Pipeline.default(vendor).passes
    assert "split-reductions" in [step.name for step in own]
    with pytest.raises(CompileError, match=f"'foreign' serves .*, not {vendor}"):
        Pipeline(vendor, [*own, Pass("foreign", split_reductions, others)])
