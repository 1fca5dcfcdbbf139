"""Makes hotplate one of JAX's platforms."""

from __future__ import annotations

import jax
from jax._src import distributed, xla_bridge

from hotplate.plugin import PLATFORM, lowering
from hotplate.plugin.client import Client
from hotplate.runtime import _core


def register(platforms: list[str]) -> None:
    if "cpu" not in platforms:  # JAX keeps the arguments of callbacks, and more, on cpu devices.
        jax.config.update("jax_platforms", ",".join([*platforms, "cpu"]))
        if distributed.global_state.client is not None:  # Those devices need no sockets.
            jax.config.update("jax_cpu_collectives_implementation", None)
    xla_bridge._nonexperimental_plugins.add(PLATFORM)
    xla_bridge.register_plugin(PLATFORM, c_api=_core.pjrt_api(Client))
    lowering.register()
