"""Train the transformer on four devices in several ways, and compare each with one device.

In one process, or in two processes of two devices each:

    JAX_PLATFORMS=hotplate python examples/distributed.py
    JAX_PLATFORMS=hotplate mpirun -n 2 python examples/distributed.py --coordinator localhost:29500
"""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

import transformer

DEVICES = 4


class Strategy(NamedTuple):
    """How a batch is divided among the devices, and how each matrix is, given its name."""

    batch: P
    matrix: Callable[[str], P]


def split_heads_and_hidden_units(name: str) -> P:
    if name in ("query", "key", "value", "up"):
        return P(None, "devices")
    return P("devices") if name in ("out", "down") else P()


STRATEGIES = {
    "data": Strategy(P("devices"), lambda name: P()),
    "tensor": Strategy(P(), split_heads_and_hidden_units),
    "fully-sharded": Strategy(P("devices"), lambda name: P("devices")),
}


def place(value: np.ndarray, sharding: NamedSharding) -> jax.Array:
    """Every process has the whole value, and takes the shards of its own devices."""
    return jax.make_array_from_callback(value.shape, sharding, lambda index: value[index])


def prepare(
    strategy: Strategy, devices: list[Any], layers: int, steps: int
) -> tuple[Any, transformer.State, Iterator[jax.Array]]:
    """The jitted step, the sharded state and the sharded batches."""
    mesh = Mesh(devices, "devices")

    def sharding_of(path: Any, value: np.ndarray) -> NamedSharding:
        return NamedSharding(mesh, strategy.matrix(path[-1].key) if value.ndim else P())

    state = transformer.initial_state(layers)
    shardings = jax.tree.map_with_path(sharding_of, state)
    of_batch = NamedSharding(mesh, strategy.batch)
    step = partial(transformer.step, sharding=of_batch)
    update = jax.jit(step, donate_argnums=0, out_shardings=(shardings, None))
    data = (place(batch, of_batch) for batch in transformer.batches(steps))
    return update, jax.tree.map(place, state, shardings), data


def join_processes(coordinator: str) -> int:
    """Meet the other processes that mpirun started, and count them all."""
    from mpi4py import MPI

    world = MPI.COMM_WORLD
    jax.distributed.initialize(
        coordinator, world.size, world.rank, coordinator_bind_address=coordinator
    )
    return world.size


def main() -> None:
    parser = transformer.command_line(__doc__, steps=10)
    parser.add_argument("--coordinator", metavar="HOST:PORT", help="where process 0 listens")
    parser.add_argument("--only", choices=STRATEGIES, nargs="+", default=list(STRATEGIES))
    options = parser.parse_args()
    processes = join_processes(options.coordinator) if options.coordinator else 1
    if DEVICES % processes:
        parser.error(f"{DEVICES} devices cannot be divided among {processes} processes")
    jax.config.update("jax_num_cpu_devices", DEVICES // processes)

    def run(name: str, strategy: Strategy, devices: list[Any]) -> list[float]:
        prepared = prepare(strategy, devices, options.layers, options.steps)
        losses, seconds = transformer.train(*prepared)
        if jax.process_index() == 0:
            figures = f"loss {losses[0]:.5f} -> {losses[-1]:.5f}, {seconds * 1e3:.1f} ms a step"
            print(f"{name:<14} on {len(devices)} of {jax.device_count()} devices: {figures}")
        return losses

    expected = run("unsharded", STRATEGIES["data"], jax.local_devices()[:1])
    for name in options.only:
        if not np.allclose(run(name, STRATEGIES[name], jax.devices()), expected, rtol=1e-4):
            sys.exit(f"{name}: the losses differ from one device's by more than rounding")


if __name__ == "__main__":
    main()
