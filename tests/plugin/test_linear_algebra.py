"""Factorisations and transforms, unrolled and through LAPACK, against XLA."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from against_xla import check_against_xla
from jax.lax import linalg
from processes import run_python
from sampling import FULL, sample

from hotplate.runtime.library import fourier

DTYPES = ("float32", "float64", "complex64", "complex128")


def matrices(dtype, *shape):
    real, imaginary = np.random.default_rng(0).normal(size=(2, *shape))
    return (real + 1j * imaginary if dtype.startswith("complex") else real).astype(dtype)


def dominant(a):
    return a + 2 * a.shape[-1] * jnp.eye(a.shape[-1], dtype=a.dtype)


def schur_without_signs(a):
    """LAPACKs differ in the Schur vectors' signs, which only the product checks."""
    t, z = linalg.schur(a)
    return abs(t), abs(z), z @ t @ z.conj().mT


ROUTINES = {
    "cholesky": lambda a: jnp.linalg.cholesky(dominant(a + a.conj().mT)),
    "eig": lambda a: linalg.eig(a),
    "eigh": lambda a: jnp.linalg.eigh(a),
    "hessenberg": lambda a: linalg.hessenberg(a),
    "lu": lambda a: (linalg.lu(a[..., 1:]), linalg.lu(a[..., 1:, :])),
    "ormqr": lambda a: linalg.ormqr(a, a[..., 0] / 9, a / 9, transpose=True),
    "pivoted qr": lambda a: jax.scipy.linalg.qr(a, pivoting=True),
    "qr": lambda a: jnp.linalg.qr(a[..., 1:]),
    "schur": schur_without_signs,
    "solve gradient": jax.grad(lambda a: abs(jnp.linalg.solve(dominant(a), a[..., :2])).sum()),
    "svd": lambda a: (jnp.linalg.svd(a[..., 1:]), jnp.linalg.svd(a, compute_uv=False)),
    "svd by qr": lambda a: linalg.svd(a, full_matrices=False, algorithm=linalg.SvdAlgorithm.QR),
    "tridiagonal": lambda a: linalg.tridiagonal(a),
    "tridiagonal solve": lambda a: linalg.tridiagonal_solve(a[:, 0], a[:, 1] + 5, a[:, 2], a),
    "tridiagonal solve, perturbed": lambda a: linalg.tridiagonal_solve(
        *a.swapaxes(0, 1)[:3], a, perturb_singular=True
    ),
}
CASES = [
    (name, dtype, size)
    for index, name in enumerate(ROUTINES)
    for dtype in (DTYPES if FULL else [DTYPES[index % 4]])
    for size in ((3, 14) if name in ("cholesky", "lu") else (5,))
]


@pytest.mark.parametrize(("name", "dtype", "size"), CASES)
def test_batched_routines(name, dtype, size):
    with jax.enable_x64():
        tolerance = 1e4 * np.finfo(dtype).eps
        check_against_xla(ROUTINES[name], matrices(dtype, 2, size, size), tolerance=tolerance)


@pytest.mark.parametrize(
    ("size", "flags"),
    [
        (n, flags)
        for n in (3, 14)
        for flags in sample(itertools.product([False, True], repeat=5), 3)
    ],
)
def test_triangular_solves(size, flags):
    names = ("left_side", "lower", "transpose_a", "conjugate_a", "unit_diagonal")
    options = dict(zip(names, flags))
    a = (matrices("complex64", size, size) / size + np.eye(size)).astype("complex64")
    b = matrices("complex64", *((size, 2) if options["left_side"] else (2, size)))
    check_against_xla(lambda a, b: linalg.triangular_solve(a, b, **options), a, b)


@pytest.mark.parametrize("size", [2, 14])
def test_only_the_indefinite_matrix_of_a_batch_gives_nan(size):
    pair = np.stack([np.eye(size), np.ones((size, size))]).astype("f")
    good, bad = np.asarray(check_against_xla(jnp.linalg.cholesky, pair))
    assert not np.isnan(good).any() and np.isnan(bad[0, 0])


def test_iterative_routines_return_from_infinity():
    a = np.full((3, 3), np.inf, "f")
    results = jax.jit(lambda a: (jnp.linalg.svd(a)[1], jnp.linalg.eigvals(a)))(a)
    assert np.isnan(results).all()


def test_a_large_batch_is_shared_between_threads():
    check_against_xla(jnp.linalg.eigvalsh, matrices("float32", 500, 4, 4), tolerance=1e-4)


def test_fourier_transforms():
    def transforms(x):
        spectrum = jnp.fft.rfftn(x, axes=(1, 2))
        return spectrum, jnp.fft.irfft(spectrum, 7), jnp.fft.fft2(x), jnp.fft.ifft(x, axis=0)

    check_against_xla(transforms, matrices("float32", 3, 4, 7))


def test_a_routine_that_is_called_by_name():
    a = matrices("float32", 4, 4)
    packed, _ = jax.ffi.ffi_call("lapack_sgeqrf_ffi", (a, a[0]))(a.T)  # It promises no aliasing.
    np.testing.assert_allclose(np.triu(np.asarray(packed).T), np.linalg.qr(a, "r"), atol=1e-5)
    with pytest.raises(jax.errors.JaxRuntimeError, match="cannot take these arrays"):
        jax.ffi.ffi_call("lapack_dgeqrf_ffi", (a, a[0]))(a)[0].block_until_ready()


@pytest.mark.parametrize("kind", ["FFT", "IFFT", "RFFT", "IRFFT"])
def test_scipys_extension_and_its_package_transform_alike(kind):
    x = matrices("float32" if kind == "RFFT" else "complex64", 3, 4, 7)
    lengths = (4, 13 if kind == "IRFFT" else 7)
    expected = getattr(np.fft, f"{kind.lower()}n")(x, lengths, (1, 2))
    for way in fourier._direct, fourier._through_package:
        result = np.empty_like(expected)
        way(kind, lengths, (1, 2), 1)(x, result)
        np.testing.assert_allclose(result, expected, atol=1e-4)


def test_scipys_packages_are_neither_imported_nor_spoilt():
    program = """
        assert jnp.fft.fft(np.ones(4))[0] == 4 and jnp.linalg.cholesky(9 * np.eye(20))[0, 0] == 3
        assert not {"scipy.fft", "scipy.linalg"} & set(sys.modules)
        import scipy.fft, scipy.linalg
        assert "spotrf" in scipy.linalg.cython_lapack.__pyx_capi__
        print(scipy.fft.fft(np.ones(4))[0].real, scipy.linalg.cholesky(9 * np.eye(2))[0, 0])
    """
    assert run_python(program) == "4.0 3.0"
