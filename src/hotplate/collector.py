"""Keeps Python's garbage collector from spending time on the compiler's objects."""

from __future__ import annotations

import contextlib
import gc
import os
import threading
from collections.abc import Iterator

_pausing: set[int] = set()
"""The thread that turned the collector off, if any."""


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """A compile makes many objects and few cycles, so collecting as it goes only wastes time.

    As a decorator, it also outlasts the function's variables, which are then never traversed.
    """
    if not gc.isenabled():  # By the user, or by a compile on another thread.
        yield
        return
    _pausing.add(threading.get_ident())
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
        _pausing.discard(threading.get_ident())


def age_all_objects() -> None:
    """Move everything to the oldest generation, which takes no time.

    The modules just loaded would otherwise count as growth, and bring on a full collection.
    """
    if not gc.get_freeze_count():  # What the user froze stays frozen.
        gc.freeze()
        gc.unfreeze()


def _resume_collector() -> None:
    """The compile that paused it has no thread in the child, unless it forked itself."""
    if _pausing and threading.get_ident() not in _pausing:
        _pausing.clear()
        gc.enable()


os.register_at_fork(after_in_child=_resume_collector)
