"""Products, convolutions, their epilogues, and attention."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gpu import card
from gpu.card import check_jax, normal
from jax import lax
from sampling import sample

A, B = normal(40, 48, dtype=np.float16), normal(48, 24, dtype=np.float16)
MATRIX, VECTOR = normal(40, 24), normal(24)


def product(a, b):
    return jnp.dot(a, b, preferred_element_type=np.float32)


def _gelu_and_its_input(a, b):
    x = product(a, b) + VECTOR
    return jax.nn.gelu(x), x


EPILOGUES = {
    "alpha and both biases, relu": lambda a, b: jax.nn.relu(0.3 * product(a, b) + MATRIX + VECTOR),
    "gelu with its input": _gelu_and_its_input,
    "silu": lambda a, b: jax.nn.silu(product(a, b) + VECTOR),
}


@pytest.mark.parametrize("name", EPILOGUES)
def test_an_epilogue_runs_in_the_products_kernel(name):
    check_jax(EPILOGUES[name], A, B)
    assert card.kernel_kinds(EPILOGUES[name], A, B) == ["contraction"]


# Each target multiplies at most one of these as it is, and widens the other.
@pytest.mark.parametrize("fp8", [jnp.float8_e4m3fn, jnp.float8_e4m3fnuz])
def test_fp8_with_scales_and_amax(fp8):
    largest = float(jnp.finfo(fp8).max)

    def scaled(a, b, a_scale, b_scale, scale):
        x = jnp.dot(a.astype("f") * a_scale, b.astype("f") * b_scale)
        return jnp.clip(x / scale, -largest, largest).astype(fp8), abs(x).max()

    # Small whole numbers and powers of two leave nothing to round but the result.
    a, b = (x.round().astype(fp8) for x in (A, B))
    arguments = (a, b, *np.float32([0.5, 2, 1 / 16]))
    check_jax(scaled, *arguments, tolerance=0)
    assert card.kernel_kinds(scaled, *arguments) == ["contraction"]


def test_precision_is_honoured():
    a, b = normal(32, 64), normal(64, 32)
    exact = a.astype("d") @ b
    default, highest = (
        abs(np.asarray(jax.jit(lambda a, b, p=p: jnp.dot(a, b, precision=p))(a, b)) - exact).max()
        for p in ("default", "highest")
    )
    assert highest < 2e-5
    assert (
        1e-3 < default < 0.1 if card.device().target.f32_products[0] == "tf32" else default < 2e-5
    )


def _exactly(function):
    return jax.default_matmul_precision("highest")(function)


def _whole(*shape, dtype):
    return (normal(*shape) * 30).astype(dtype)


PRODUCTS = {
    "bf16, batched and transposed": (
        lambda a, b: jnp.einsum("bkm,bnk->nbm", a, b, preferred_element_type="f"),
        normal(2, 64, 80, dtype=jnp.bfloat16),
        normal(2, 72, 64, dtype=jnp.bfloat16),
    ),
    "split depth": (product, normal(16, 2200, dtype="e"), normal(2200, 16, dtype="e")),
}
MORE_PRODUCTS = {
    "s8": (
        lambda a, b: jnp.dot(a, b, preferred_element_type="i"),
        _whole(64, 64, dtype="b"),
        _whole(64, 32, dtype="b"),
    ),
    "s32": (jnp.dot, _whole(20, 30, dtype="i"), _whole(30, 20, dtype="i")),
    "vector": (_exactly(jnp.dot), normal(70, 50), normal(50)),
    "high precision": (
        lambda a, b: jnp.dot(a, b, precision="high"),
        normal(64, 40),
        normal(40, 64),
    ),
    "many tiles": (product, normal(600, 16, dtype="e"), normal(16, 130, dtype="e")),
    "grouped, strided, dilated": (
        _exactly(
            lambda x, w: lax.conv_general_dilated(
                x, w, (2, 1), "SAME", None, (1, 2), feature_group_count=2
            )
        ),
        normal(2, 6, 9, 9),
        normal(8, 3, 3, 3),
    ),
    "transposed convolution": (
        _exactly(lambda x, w: lax.conv_transpose(x, w, (2, 2), "SAME")),
        normal(1, 5, 5, 8),
        normal(3, 3, 8, 8),
    ),
}


@pytest.mark.parametrize("name", [*PRODUCTS, *sample(MORE_PRODUCTS, 1)])
def test_product(name):
    check_jax(*(PRODUCTS | MORE_PRODUCTS)[name])


@pytest.mark.parametrize("dtype", sample(["f64", "s64"], 1))
def test_a_wide_product(dtype):
    card.check(f"""a = {dtype}[20,30] parameter(0) b = {dtype}[30,20] parameter(1)
        ROOT c = {dtype}[20,20] dot(a, b),
            lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}""")


def _masked_by_hand(q, k, v):
    # The first row is masked whole, and the others' first tile of keys is.
    allowed = (jnp.arange(q.shape[1])[:, None] > 0) & (jnp.arange(k.shape[1]) > 65)
    scores = jnp.where(allowed, jnp.einsum("bqhd,bkhd->bhqk", q, k) / 4, -np.inf)
    return jnp.einsum("bhqk,bkhd->bqhd", jax.nn.softmax(scores), v)


ATTENTIONS = {
    "causal, grouped": (
        lambda *x: jax.nn.dot_product_attention(*x, is_causal=True),
        4,
        jnp.bfloat16,
        2e-2,
    ),
    "masked": (_exactly(_masked_by_hand), 2, np.float32, 1e-5),
}


@pytest.mark.parametrize("name", sample(ATTENTIONS, 1))
def test_attention(name):
    function, heads, dtype, tolerance = ATTENTIONS[name]
    q, k, v = (normal(1, 70, n, 16, dtype=dtype, seed=s) for s, n in enumerate((heads, 2, 2)))
    check_jax(function, q, k, v, tolerance=tolerance)
    assert "attention" in card.kernel_kinds(function, q, k, v)
