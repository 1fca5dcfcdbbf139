"""Shortens start-up, most of which is importing the compiler and loading LLVM."""

from __future__ import annotations

import contextlib
import importlib
import threading
from collections.abc import Iterator

from hotplate import settings
from hotplate.backends.cpu import toolchain
from hotplate.collector import collector_paused
from hotplate.targets.cpu import host_target

# An extension that is loaded while LLVM is would wait for the dynamic loader's lock.
_EXTENSIONS = ("hotplate.runtime._core", "jaxlib.mlir._mlir_libs._mlirHlo", "queue")


@contextlib.contextmanager
def loading_llvm() -> Iterator[None]:
    """Loading needs no GIL, so it overlaps with the block's imports. It ends with the block."""
    for name in _EXTENSIONS:
        importlib.import_module(name)
    thread = threading.Thread(target=_load, name="hotplate-toolchain")
    with contextlib.suppress(RuntimeError):  # With no thread to be had, the client loads it.
        thread.start()
    try:
        with collector_paused():
            yield
    finally:
        if thread.is_alive():
            thread.join()


def _load() -> None:
    with contextlib.suppress(Exception):  # The client meets the same fault, and reports it.
        if settings.current().target == "host":
            toolchain.warm_up(host_target())
