"""Trains a deep model that does not fit in device memory, by keeping activations on the host.

    python examples/offloading.py

The model is run unrolled and under `scan`, with one checkpoint policy: keep each layer's
activation. Kept on the device, the activations exceed the limit. Offloaded, they fit.
"""

import argparse
import functools
import os
import pickle
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
from jax.ad_checkpoint import checkpoint_name

from hotplate.runtime.tracing import trace

MB = 10**6


def layer(x, weights):
    x = checkpoint_name(x, "activation")
    return x + jnp.tanh(x @ weights)


def loss(weights, x, y, *, scanned, offloaded):
    policy = jax.checkpoint_policies.save_and_offload_only_these_names(
        names_which_can_be_saved=[] if offloaded else ["activation"],
        names_which_can_be_offloaded=["activation"] if offloaded else [],
        offload_src="device",
        offload_dst="pinned_host",
    )
    checkpointed = jax.checkpoint(layer, policy=policy)
    if scanned:
        x, _ = jax.lax.scan(lambda x, w: (checkpointed(x, w), None), x, weights)
    else:
        for w in weights:
            x = checkpointed(x, w)
    return jnp.mean((x - y) ** 2)


def train(options, scanned, offloaded):
    """A few steps. The last is traced, and its gradients are returned."""
    random = np.random.default_rng(0)
    shape = (options.layers, options.width, options.width)
    weights = 0.1 * random.standard_normal(shape, np.float32) / options.width**0.5
    x = random.standard_normal((options.batch, options.width), np.float32)
    weights, x, y = jax.device_put((weights if scanned else list(weights), x, np.sin(x)))

    @jax.jit
    def step(weights, x, y):
        model = functools.partial(loss, scanned=scanned, offloaded=offloaded)
        value, gradients = jax.value_and_grad(model)(weights, x, y)
        return jax.tree.map(lambda w, g: w - 0.1 * g, weights, gradients), value, gradients

    losses = []
    for _ in range(options.steps):
        with trace() as last:
            weights, value, gradients = jax.block_until_ready(step(weights, x, y))
        losses.append(float(value))
        gradients = np.array(gradients)
    peak = jax.devices()[0].memory_stats()["peak_bytes_in_use"]
    return {"losses": losses, "gradients": gradients, "peak": peak, "overlap": overlap(last.spans)}


def overlap(spans):
    """How many copies ran while a kernel did, and how many there were."""
    kernels = [s for s in spans if s.stream == 0 and type(s.thunk).__name__ == "Kernel"]
    copies = [s for s in spans if s.stream != 0]
    hidden = sum(
        any(k.start_ns < c.end_ns and c.start_ns < k.end_ns for k in kernels) for c in copies
    )
    return hidden, len(copies)


def in_new_process(scanned, offloaded, limit):
    """The limit is read when JAX starts, so each run has a process of its own."""
    environment = os.environ | {"JAX_PLATFORMS": "hotplate", "HOTPLATE_MEMORY_LIMIT": str(limit)}
    command = [sys.executable, *sys.argv, "--run", f"{scanned:d}", f"{offloaded:d}"]
    done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True)
    return pickle.loads(done.stdout)


def compare(scanned):
    print("scanned:" if scanned else "unrolled:")
    free = in_new_process(scanned, offloaded=False, limit="")
    limit = free["peak"] // 2
    print(f"  on the device, no limit: peak {free['peak'] / MB:.1f} MB")

    refused = in_new_process(scanned, offloaded=False, limit=limit)
    if not refused.get("error", "").startswith("RESOURCE_EXHAUSTED"):
        sys.exit(f"the model was expected not to fit in {limit} bytes")
    print(f"  on the device, limit {limit / MB:.1f} MB: RESOURCE_EXHAUSTED")

    run = in_new_process(scanned, offloaded=True, limit=limit)
    if "error" in run:
        sys.exit(run["error"])
    difference = np.abs(run["gradients"] - free["gradients"]).max()
    print(f"  offloaded, limit {limit / MB:.1f} MB: peak {run['peak'] / MB:.1f} MB")
    print(f"    loss {run['losses'][0]:.4f} -> {run['losses'][-1]:.4f}")
    print(f"    largest difference from the unlimited run's gradients: {difference:g}")
    print("    {} of {} copies overlapped with kernels".format(*run["overlap"]))
    np.testing.assert_allclose(run["gradients"], free["gradients"], rtol=1e-5, atol=1e-8)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--layers", type=int, default=48)
    parser.add_argument("--width", type=int, default=128)
    parser.add_argument("--batch", type=int, default=4096)
    parser.add_argument("--steps", type=int, default=3)
    parser.add_argument("--run", type=int, nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.run is None:
        compare(scanned=False)
        compare(scanned=True)
        return
    try:
        outcome = train(options, *options.run)
    except jax.errors.JaxRuntimeError as error:
        outcome = {"error": str(error)}
    pickle.dump(outcome, sys.stdout.buffer)


if __name__ == "__main__":
    main()
