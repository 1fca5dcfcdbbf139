"""hotplate: a compiler and runtime that runs unmodified JAX programs.

JAX imports this package in every process, so it loads nothing until it is asked.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from collections.abc import Callable, Collection

    from hotplate.profiling.benchmarks import Measurement

__version__ = "0.1.0"
__all__ = ["benchmark", "cache_stats", "flush_icache"]


def cache_stats() -> dict[str, int]:
    """What this process has compiled and reused, once its cache writes have finished.

    `kernels_compiled` and `kernel_hits` count the distinct kernels of each program that was
    compiled, and `module_hits` the programs that were loaded whole from hotplate's cache.
    """
    from hotplate.cache import counters, store

    store.flush()
    return counters.snapshot()


def benchmark(
    function: Callable[..., Any],
    *arguments: Any,
    flush: str | Collection[str] = (),
    kernels: bool = False,
    seconds: float = 1.0,
) -> Measurement:
    """Compiles a JAX function and times it on the current device, for about `seconds`.

    `flush` names the caches to empty before each run, outside the time: `"icache"`, `"data"` or
    `"both"`. With `kernels`, each kernel is also timed alone. Arguments that are not arrays are
    constants of the program.
    """
    from hotplate.profiling import functions

    if isinstance(flush, str):
        flush = ("icache", "data") if flush == "both" else (flush,)
    return functions.benchmark(function, arguments, flush, kernels, seconds)


def flush_icache() -> None:
    """Empties the instruction caches of JAX's current device: on a CPU, for every pool thread."""
    from hotplate.profiling.functions import current_device
    from hotplate.tuning.flush import icache_flusher

    icache_flusher(current_device())()
