"""hotplate: a compiler and runtime that runs unmodified JAX programs.

JAX imports this package in every process, so it loads nothing until it is asked.
"""

__version__ = "0.1.0"
__all__ = ["cache_stats"]


def cache_stats() -> dict[str, int]:
    """What this process has compiled and reused, once its cache writes have finished.

    `kernels_compiled` and `kernel_hits` count the distinct kernels of each program that was
    compiled, and `module_hits` the programs that were loaded whole from hotplate's cache.
    """
    from hotplate.cache import counters, store

    store.flush()
    return counters.snapshot()
