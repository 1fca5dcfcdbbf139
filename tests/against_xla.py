"""Runs a JAX function on hotplate and on XLA:CPU, and compares the results."""

import jax
import numpy as np


def on_xla(function, *args):
    with jax.default_device(jax.devices("cpu")[0]):
        return jax.jit(function)(*args)


def check_against_xla(function, *args, tolerance=1e-5):
    """Takes NumPy arguments, and returns hotplate's results."""
    found, expected = jax.jit(function)(*args), on_xla(function, *args)
    for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        assert (ours.device.platform, theirs.device.platform) == ("hotplate", "cpu")
        np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance, strict=True)
    return found
