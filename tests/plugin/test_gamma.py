"""The gamma functions of narrow types, against SciPy's in f64."""

import accuracy
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special
from jax import lax

ZEROS = np.float32([1, 2, -2.4570247, -2.7476826, -3.1435809, 1.4616321, -0.504083, -1.5734985])
FUNCTIONS = {lax.lgamma: scipy.special.gammaln, lax.digamma: scipy.special.digamma}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("function", FUNCTIONS)
def test_f32_is_within_three_ulps(function):
    near_zeros = (ZEROS.view(np.int32)[:, None] + np.arange(-20, 21, dtype=np.int32)).ravel()
    x = accuracy.samples(np.float32, 5000, np.random.default_rng(0))
    x = np.concatenate([x[np.isfinite(x)], near_zeros.view(np.float32)])
    errors = accuracy.ulp_errors(np.asarray(function(x)), FUNCTIONS[function](x.astype(float)))
    assert errors.max() <= 3, x[errors.argmax()]


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
@pytest.mark.parametrize("function", FUNCTIONS)
def test_poles_and_infinities_are_xlas(function, dtype):
    x = np.array([0, -0.0, -1, -2, -1e30, np.inf, -np.inf, np.nan], dtype)
    found, expected = function(x), function(jax.device_put(x, jax.devices("cpu")[0]))
    assert found.dtype == dtype
    np.testing.assert_array_equal(np.float32(found), np.float32(expected))


def test_they_work_on_shards_and_under_strict_promotion():
    mesh = jax.make_mesh((2,), ("x",))
    x = np.float32([0.5, 3, 4, 20])
    with jax.set_mesh(mesh), jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        spec, sharded = jax.P("x"), jax.device_put(x, jax.P("x"))
        for function, reference in FUNCTIONS.items():
            for run in (function, jax.shard_map(function, in_specs=spec, out_specs=spec)):
                np.testing.assert_allclose(jax.jit(run)(sharded), reference(x), rtol=1e-6)
