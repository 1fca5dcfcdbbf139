"""Train a small transformer, in plain JAX, to predict the next byte of this file.

JAX_PLATFORMS=hotplate python examples/transformer.py
"""

import argparse
import json
import statistics
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

Tree = Any
VOCABULARY, WIDTH, HEADS, LAYERS, CONTEXT, BATCH = 256, 128, 4, 4, 64, 16
LEARNING_RATE = 1e-3


class State(NamedTuple):
    """The parameters, and Adam's running moments of their gradients."""

    count: Any
    params: Tree
    mean: Tree
    variance: Tree


def initial_state(layers: int = LAYERS) -> State:
    rng = np.random.default_rng(0)

    def matrix(rows: int, columns: int) -> np.ndarray:
        return rng.standard_normal((rows, columns), np.float32) * rows**-0.5

    def block() -> Tree:
        attention = {name: matrix(WIDTH, WIDTH) for name in ("query", "key", "value", "out")}
        return attention | {"up": matrix(WIDTH, 4 * WIDTH), "down": matrix(4 * WIDTH, WIDTH)}

    params = {
        "tokens": matrix(VOCABULARY, WIDTH),
        "positions": matrix(CONTEXT, WIDTH),
        "blocks": [block() for _ in range(layers)],
        "head": matrix(WIDTH, VOCABULARY),
    }
    mean, variance = (jax.tree.map(np.zeros_like, params) for _ in range(2))
    return State(np.int32(0), params, mean, variance)


def batches(count: int) -> Iterator[np.ndarray]:
    text = np.frombuffer(Path(__file__).read_bytes(), np.uint8).astype(np.int32)
    rng = np.random.default_rng(1)
    for _ in range(count):
        starts = rng.integers(len(text) - CONTEXT, size=(BATCH, 1))
        yield text[starts + np.arange(CONTEXT + 1)]


def normalise(x: jax.Array) -> jax.Array:
    return (x - x.mean(-1, keepdims=True)) * jax.lax.rsqrt(x.var(-1, keepdims=True) + 1e-5)


def attend(block: Tree, x: jax.Array) -> jax.Array:
    q, k, v = ((x @ block[n]).reshape(*x.shape[:2], HEADS, -1) for n in ("query", "key", "value"))
    scores = jnp.einsum("bqhd,bkhd->bhqk", q, k) * q.shape[-1] ** -0.5
    causal = jnp.tril(jnp.ones((CONTEXT, CONTEXT), bool))
    weights = jax.nn.softmax(jnp.where(causal, scores, -1e30))
    return jnp.einsum("bhqk,bkhd->bqhd", weights, v).reshape(x.shape) @ block["out"]


def loss_of(params: Tree, tokens: jax.Array, z_loss: bool, sharding: Any) -> jax.Array:
    def pin(x: jax.Array) -> jax.Array:
        return x if sharding is None else jax.lax.with_sharding_constraint(x, sharding)

    x = pin(params["tokens"][tokens[:, :-1]]) + params["positions"]
    for block in params["blocks"]:
        x = pin(x + attend(block, normalise(x)))
        x = pin(x + jax.nn.gelu(normalise(x) @ block["up"]) @ block["down"])
    logits = normalise(x) @ params["head"]
    loss = -jnp.take_along_axis(jax.nn.log_softmax(logits), tokens[:, 1:, None], -1).mean()
    if z_loss:
        loss += 1e-2 * jnp.mean(jax.nn.logsumexp(logits, -1) ** 2)
    return loss


def step(
    state: State, tokens: jax.Array, z_loss: bool = False, sharding: Any = None
) -> tuple[State, jax.Array]:
    """One update by Adam, and the loss before it. `sharding` is that of the activations."""
    loss, grads = jax.value_and_grad(loss_of)(state.params, tokens, z_loss, sharding)
    count = state.count + 1
    mean = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, state.mean, grads)
    variance = jax.tree.map(lambda v, g: 0.99 * v + 0.01 * g**2, state.variance, grads)
    rate = LEARNING_RATE * jnp.sqrt(1 - 0.99**count) / (1 - 0.9**count)
    params = jax.tree.map(
        lambda p, m, v: p - rate * m / (jnp.sqrt(v) + 1e-6), state.params, mean, variance
    )
    return State(count, params, mean, variance), loss


def train(
    update: Callable[..., Any], state: State, data: Iterable[Any]
) -> tuple[list[float], float]:
    """The loss at each step, and the median seconds that a step took."""
    losses, seconds = [], []
    for tokens in data:
        began = time.perf_counter()
        state, loss = jax.block_until_ready(update(state, tokens))
        seconds.append(time.perf_counter() - began)
        losses.append(float(loss))
    return losses, statistics.median(seconds)


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def command_line(description: str, steps: int) -> argparse.ArgumentParser:
    """The options that the examples built on this model have in common."""
    parser = argparse.ArgumentParser(description=description.splitlines()[0])
    parser.add_argument("--steps", type=positive, default=steps)
    parser.add_argument("--layers", type=positive, default=LAYERS)
    return parser


def main() -> None:
    parser = command_line(__doc__, steps=40)
    parser.add_argument("--z-loss", action="store_true", help="add a term to the loss")
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")
    options = parser.parse_args()

    state = jax.device_put(initial_state(options.layers))
    update = jax.jit(partial(step, z_loss=options.z_loss), donate_argnums=0)
    lowered = update.lower(state, next(batches(1)))
    began = time.perf_counter()
    compiled = lowered.compile()
    compile_seconds = time.perf_counter() - began
    losses, step_seconds = train(compiled, state, batches(options.steps))

    if options.json:
        print(json.dumps({"losses": losses, "compile": compile_seconds, "step": step_seconds}))
    else:
        print(f"{jax.default_backend()}: compiled in {compile_seconds:.2f} s")
        print(f"loss {losses[0]:.4f} -> {losses[-1]:.4f}, {step_seconds * 1e3:.1f} ms a step")


if __name__ == "__main__":
    main()
