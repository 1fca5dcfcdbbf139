"""Compile time on shapes that the cache has not seen, once it has seen others, beside XLA's.

    python benchmarks/new_shapes.py [CASE ...] [--at-least 5]

Each case runs on one set of shapes to fill the cache, and then on another in a new process. The
figure is the time that JAX reports for compiling in the back end. Results must agree with XLA's.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile

import jax
import jax.numpy as jnp
import numpy as np

WIDTH, HEADS, LAYERS, VOCABULARY = 128, 4, 3, 512


def normalise(x):
    return (x - x.mean(-1, keepdims=True)) * jax.lax.rsqrt(x.var(-1, keepdims=True) + 1e-5)


def loss(parameters, tokens):
    embedding, layers = parameters
    x = embedding[tokens]
    batch, length = tokens.shape
    for qkv, mix, up, down in layers:
        q, k, v = jnp.unstack((normalise(x) @ qkv).reshape(batch, length, 3, HEADS, -1), axis=2)
        x += jax.nn.dot_product_attention(q, k, v, is_causal=True).reshape(x.shape) @ mix
        x += jax.nn.gelu(normalise(x) @ up) @ down
    scores = jax.nn.log_softmax(normalise(x) @ embedding.T)
    return -jnp.take_along_axis(scores, jnp.roll(tokens, -1, 1)[..., None], -1).mean()


@jax.jit
def step(parameters, tokens):
    gradients = jax.grad(loss)(parameters, tokens)
    return jax.tree.map(lambda p, g: p - 0.1 * g, parameters, gradients)


def train(batch, length):
    """Two steps of a small transformer."""
    random = np.random.default_rng(0)

    def weights(rows, columns):
        return random.normal(0, 0.05, (rows, columns)).astype(np.float32)

    shapes = [(WIDTH, 3 * WIDTH), (WIDTH, WIDTH), (WIDTH, 4 * WIDTH), (4 * WIDTH, WIDTH)]
    parameters = weights(VOCABULARY, WIDTH), [[weights(*s) for s in shapes] for _ in range(LAYERS)]
    tokens = random.integers(0, VOCABULARY, (batch, length), np.int32)
    return np.asarray(step(step(parameters, tokens), tokens)[0])[:, 0].tolist()


def notebook(*row_counts):
    """Eager code that explores some tables: each operation on each shape is a compile."""
    answers = []
    for rows in row_counts:
        random = np.random.default_rng(rows)
        table = jnp.asarray(random.normal(size=(rows, 24)).astype(np.float32))
        labels = jnp.asarray(random.integers(0, 2, rows).astype(np.float32))
        scaled = (table - table.mean(0)) / table.std(0)
        covariance = scaled.T @ scaled / rows
        weights = jnp.zeros(24)
        for _ in range(3):
            guesses = jax.nn.sigmoid(scaled @ weights)
            weights -= 0.5 * (guesses - labels) @ scaled / rows
        errors = -jnp.where(labels > 0, jnp.log(guesses), jnp.log1p(-guesses))
        norms = jnp.sqrt(jnp.sum(scaled**2, axis=1))
        figures = [
            errors.mean(), jnp.abs(covariance).max(), jnp.sort(norms)[rows // 2],
            jnp.cumsum(errors)[-1], norms[jnp.argmax(errors)], jnp.clip(scaled, -1, 1).var(),
            jax.nn.softmax(scaled, axis=1)[:, 0].sum(), jnp.concatenate([norms, errors]).min(),
        ]  # fmt: skip
        answers += map(float, figures)
    return answers


CASES = {  # The function, the shapes that fill the cache, and the new ones.
    "batch_size": (train, (32, 64), (48, 64)),
    "sequence_length": (train, (8, 128), (8, 192)),
    "notebook": (notebook, (1000, 1501), (1200, 1777, 2048, 3001)),
}


def measure(case, is_new):
    seconds = []

    def listen(event, duration, **_):
        if event.endswith("backend_compile_duration"):
            seconds.append(duration)

    jax.monitoring.register_event_duration_secs_listener(listen)
    function, *shapes = CASES[case]
    answers = function(*shapes[is_new])
    print(json.dumps({"compiles": len(seconds), "seconds": sum(seconds), "answers": answers}))


def in_new_process(case, shapes, platform, folder):
    environment = os.environ | {"JAX_PLATFORMS": platform, "HOTPLATE_CACHE_DIR": folder}
    environment.pop("JAX_COMPILATION_CACHE_DIR", None)
    command = [sys.executable, __file__, case, "--shapes", shapes]
    return json.loads(subprocess.check_output(command, env=environment))


def compare(case):
    """XLA's time over ours. XLA has no cache that other shapes could fill."""
    with tempfile.TemporaryDirectory() as folder:
        cold, ours = (in_new_process(case, s, "hotplate", folder) for s in ("first", "new"))
        xla = in_new_process(case, "new", "cpu", folder)
    np.testing.assert_allclose(ours["answers"], xla["answers"], rtol=2e-3, atol=1e-4)
    ratio = xla["seconds"] / ours["seconds"]
    times = "".join(f"{1e3 * each['seconds']:12.0f}" for each in (cold, ours, xla))
    print(f"{case:16}{ours['compiles']:9}{times}{ratio:8.1f}", flush=True)
    return ratio


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--at-least", type=float, default=5, help="exit with 1 below this ratio")
    parser.add_argument("--shapes", choices=["first", "new"], help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"there is no case {unknown.pop()!r}: choose from {', '.join(CASES)}")
    if options.shapes:
        return measure(*options.cases, options.shapes == "new")
    print(f"{'':16}{'compiles':>9}{'first, ms':>12}{'new, ms':>12}{'XLA, ms':>12}{'ratio':>8}")
    return int(min(map(compare, options.cases or CASES)) < options.at_least)


if __name__ == "__main__":
    sys.exit(main())
