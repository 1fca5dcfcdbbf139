"""Quantum circuits, fluids, tabulated rates and quantised inference."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from registry import Program, Tree, workload


@workload()
def quantum_circuit(edited: bool) -> Program:
    """An expectation on 14 qubits, and its gradient. Edit: measure another qubit."""
    qubits = 14
    controlled_not = np.eye(4, dtype=np.complex64)[[0, 1, 3, 2]].reshape(2, 2, 2, 2)

    def apply(gate: Array, state: Array, *wires: int) -> Array:
        count = len(wires)
        turned = jnp.tensordot(gate, state, (list(range(count, 2 * count)), list(wires)))
        return jnp.moveaxis(turned, range(count), wires)

    def probability(angles: Array) -> Array:
        state = jnp.zeros((2,) * qubits, jnp.complex64).at[(0,) * qubits].set(1)
        for wire, (tilt, phase) in enumerate(angles):
            a, b = jnp.cos(tilt), jnp.sin(tilt) * jnp.exp(1j * phase)
            state = apply(jnp.array([[a, -b.conj()], [b, a]]), state, wire)
        for wire in range(0, qubits, 2):
            state = apply(controlled_not, state, wire, wire + 1)
        return jnp.sum(abs(state[:, 0] if edited else state[..., 0]) ** 2)

    angles = np.random.default_rng(30).standard_normal((qubits, 2), np.float32)
    return jax.value_and_grad(probability), (angles,)


@workload()
def spectral_flow(edited: bool) -> Program:
    """Twenty steps of vorticity on a periodic grid, by FFT. Edit: more viscosity."""
    size = 128

    def simulate(vorticity: Array) -> Array:
        k = jnp.fft.fftfreq(size, 1 / size)
        kx, ky = k[:, None], k[: size // 2 + 1]
        squared = (kx**2 + ky**2).at[0, 0].set(1)

        def step(_: Array, spectrum: Array) -> Array:
            stream = spectrum / squared
            u, v, dx, dy = (
                jnp.fft.irfft2(1j * x)
                for x in (ky * stream, kx * stream, kx * spectrum, ky * spectrum)
            )
            damping = (3e-5 if edited else 1e-5) * squared
            return spectrum * (1 - damping) - 1e-3 * jnp.fft.rfft2(u * dx - v * dy)

        return jnp.fft.irfft2(lax.fori_loop(0, 20, step, jnp.fft.rfft2(vorticity)))

    return simulate, (np.random.default_rng(31).standard_normal((size, size), np.float32),)


@workload()
def tabulated_rates(edited: bool) -> Program:
    """5000 steps of a reactor whose rates are interpolated from tables. Edit: more cooling."""

    def simulate(grid: Array, tables: Array) -> Array:
        def step(state: Array, _: None) -> Tree:
            heat, fuel = state
            burn, loss = (jnp.interp(heat, grid, table) for table in tables)
            change = jnp.array(
                [burn * fuel - (1.5 if edited else 1) * loss * heat, 1 - burn * fuel]
            )
            return state + 1e-3 * change, state

        return lax.scan(step, jnp.ones(2), length=5000)[1]

    grid = np.linspace(0, 4, 200, dtype=np.float32)
    return simulate, (grid, np.stack([1 + np.sin(grid) / 2, 0.5 + grid / 4]))


@workload()
def quantised_layers(edited: bool) -> Program:
    """Four int8 layers with integer requantisation. Edit: a lower ceiling."""

    def predict(x: Array, weights: Array) -> Array:
        for layer in weights:
            total = jnp.dot(x, layer, preferred_element_type=jnp.int32)
            x = jnp.clip(total >> 10, 0, 63 if edited else 127).astype(jnp.int8)
        return x

    rng = np.random.default_rng(32)
    x, weights = (rng.integers(-127, 128, s, np.int8) for s in ((256, 512), (4, 512, 512)))
    return predict, (x, weights)
