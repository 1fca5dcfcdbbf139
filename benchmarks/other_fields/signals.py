"""Images, sound and sequences."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from registry import Program, Tree, workload


@workload()
def edge_detection(edited: bool) -> Program:
    """Blur, Sobel gradients and a tone curve on colour images. Edit: another gamma."""

    def detect(images: Array) -> Array:
        grey = images @ jnp.array([0.299, 0.587, 0.114])
        padded = jnp.pad(grey, ((0, 0), (2, 2), (2, 2)), mode="edge")
        rows = (padded[:, :-2] + 2 * padded[:, 1:-1] + padded[:, 2:]) / 4
        blur = (rows[..., :-2] + 2 * rows[..., 1:-1] + rows[..., 2:]) / 4
        across = blur[:, 1:-1, 2:] - blur[:, 1:-1, :-2]
        down = blur[:, 2:, 1:-1] - blur[:, :-2, 1:-1]
        strength = jnp.hypot(across, down) ** (0.6 if edited else 0.45)
        return images * strength[..., None]

    return detect, (np.random.default_rng(0).random((4, 384, 512, 3), np.float32),)


@workload()
def mel_spectrogram(edited: bool) -> Program:
    """Log-mel features of ten seconds of sound. Edit: a higher floor."""
    size, hop = 512, 160

    def features(sound: Array, filters: Array) -> Array:
        starts = hop * jnp.arange((len(sound) - size) // hop)
        frames = sound[starts[:, None] + jnp.arange(size)] * jnp.hanning(size)
        power = jnp.abs(jnp.fft.rfft(frames)) ** 2
        return jnp.log(power @ filters + (1000.0 if edited else 1e-6))

    rng = np.random.default_rng(1)
    return features, (rng.standard_normal(160_000, np.float32), rng.random((257, 80), np.float32))


@workload()
def hidden_markov(edited: bool) -> Program:
    """The forward algorithm and Viterbi's path, in log space. Edit: sharper emissions."""

    def decode(transitions: Array, emissions: Array) -> Tree:
        emissions = emissions * (2 if edited else 1)

        def step(beliefs: Tree, emission: Array) -> Tree:
            total, best = beliefs
            paths = best[:, None] + transitions
            total = jax.nn.logsumexp(total[:, None] + transitions, 0) + emission
            return (total, paths.max(0) + emission), paths.argmax(0)

        (total, best), back = lax.scan(step, (emissions[0], emissions[0]), emissions[1:])
        path = lax.scan(lambda s, row: (row[s], s), best.argmax(), back, reverse=True)[1]
        return jax.nn.logsumexp(total), path

    rng = np.random.default_rng(2)
    transitions = np.log(rng.dirichlet(np.ones(24), 24)).astype(np.float32)
    return decode, (transitions, rng.standard_normal((3000, 24), np.float32))


@workload()
def edit_distance(edited: bool) -> Program:
    """Levenshtein distances of 256 pairs of strings. Edit: dearer substitutions."""

    def distance(a: Array, b: Array) -> Array:
        places = jnp.arange(len(b) + 1)

        def row(above: Array, letter: Array) -> Tree:
            swap = above[:-1] + (2 if edited else 1) * (b != letter)
            best = jnp.concatenate([above[:1] + 1, jnp.minimum(above[1:] + 1, swap)])
            return lax.cummin(best - places) + places, None

        return lax.scan(row, places, a)[0][-1]

    return jax.vmap(distance), tuple(np.random.default_rng(3).integers(4, size=(2, 256, 200)))
