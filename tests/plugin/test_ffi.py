"""A C++ handler, built against JAX's headers and registered for the CPU, runs unchanged."""

import ctypes
import subprocess
from pathlib import Path

import jax
import numpy as np
import pytest

X = np.arange(6, dtype="f").reshape(2, 3)


@pytest.fixture(scope="module", autouse=True)
def handlers(tmp_path_factory):
    library = tmp_path_factory.mktemp("ffi") / "handlers.so"
    source = Path(__file__).with_name("handlers.cc")
    flags = ["-std=c++17", "-shared", "-fPIC", "-w", f"-I{jax.ffi.include_dir()}"]
    subprocess.run(["c++", *flags, source, "-o", library], check=True)
    loaded = ctypes.CDLL(str(library))
    jax.ffi.register_ffi_target("double", jax.ffi.pycapsule(loaded.double_in_place))
    capsule = jax.ffi.pycapsule(loaded.polynomial)
    for platform in "cpu", "hotplate":
        jax.ffi.register_ffi_target(f"polynomial_{platform}", capsule, platform=platform)


def call(target, x, order="descending", **options):
    function = jax.ffi.ffi_call(target, jax.ShapeDtypeStruct(x.shape, x.dtype), **options)
    coefficients = np.array([1, 0, 3], np.int32)
    return np.asarray(function(x, scale=np.float32(2), coefficients=coefficients, order=order))


def test_handlers():
    """One test, so that the handlers are built once however tests are shared among processes."""
    double = jax.ffi.ffi_call("double", X, input_output_aliases={0: 0})
    np.testing.assert_array_equal(jax.jit(lambda x: double(x) + x)(X), X * 3)
    for target in "polynomial_cpu", "polynomial_hotplate":
        np.testing.assert_array_equal(call(target, X), (X * X + 3) * 2)
    by_columns = call("polynomial_cpu", X, input_layouts=[(1, 0)])
    np.testing.assert_array_equal(by_columns, (X * X + 3).T.reshape(2, 3) * 2)
    with pytest.raises(jax.errors.JaxRuntimeError, match="INVALID_ARGUMENT: the order is unknown"):
        call("polynomial_cpu", X, order="sideways")
    with pytest.raises(jax.errors.JaxRuntimeError, match="expected F32 but got S32"):
        call("polynomial_cpu", X.astype("i"))
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"unregistered.*test_ffi\.py:\d+"):
        call("unregistered", X)
