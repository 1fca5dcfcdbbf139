"""Makes hotplate one of JAX's platforms."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable

import jax
from jax._src import distributed, stages, xla_bridge

from hotplate.plugin import PLATFORM, forks, lowering, persistent_cache
from hotplate.plugin.client import Client
from hotplate.plugin.programs import find_program
from hotplate.runtime import _core


def register(platforms: list[str]) -> None:
    configure: Callable[[str, object], None] = jax.config.update
    if "cpu" not in platforms:  # JAX keeps the arguments of callbacks, and more, on cpu devices.
        configure("jax_platforms", ",".join([*platforms, "cpu"]))
        if distributed.global_state.client is not None:  # Those devices need no sockets.
            configure("jax_cpu_collectives_implementation", None)
    xla_bridge._nonexperimental_plugins.add(PLATFORM)
    xla_bridge.register_plugin(PLATFORM, c_api=_core.pjrt_api(Client))
    lowering.register()
    persistent_cache.register(PLATFORM)
    forks.register(PLATFORM)
    _print_our_hlo()
    # After each LAPACK call, OpenBLAS's threads would spin for 2**26 cycles on our kernels' cores.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")


def _print_our_hlo() -> None:
    """Have `Compiled.as_text` show what our passes made, which XLA's printer cannot."""
    original = stages.Executable.as_text

    @functools.wraps(original)
    def as_text(self: stages.Executable) -> str:
        program = find_program(getattr(self.xla_extension_executable(), "fingerprint", b""))
        return program.optimized_text() if program else original(self)

    stages.Executable.as_text = as_text  # type: ignore[method-assign]
