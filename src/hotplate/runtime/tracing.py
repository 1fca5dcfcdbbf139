"""Records when each thunk runs, on every device and stream of the process."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from hotplate.plan.executable import Executable, Thunk
from hotplate.runtime import _core


class Span(NamedTuple):
    """Stream 0 is the main one. Times are on the clock of `time.monotonic_ns`."""

    executable: Executable
    thunk: Thunk
    device: int
    stream: int
    start_ns: int
    end_ns: int


@dataclass
class Trace:
    spans: list[Span] = field(default_factory=list)
    """In the order in which they ended, so a loop follows its body."""
    dropped: int = 0
    """How many came after the first 2**20."""


@contextlib.contextmanager
def trace() -> Iterator[Trace]:
    """Trace the block. The result is filled in at its end; synchronize a GPU before that."""
    result = Trace()
    _core.start_trace()
    try:
        yield result
    finally:
        spans, result.dropped = _core.stop_trace()
        result.spans = [Span(*span) for span in reversed(spans)]
