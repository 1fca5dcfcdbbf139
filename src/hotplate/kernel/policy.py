"""How much a target wants in one kernel."""

from __future__ import annotations

import math
from typing import NamedTuple

from hotplate.targets.base import Target


class Policy(NamedTuple):
    row_elements: int
    """The longest array of one row that stages may pass to each other. It should stay in cache."""
    serial_elements: int
    """The largest array that is not worth splitting over threads."""
    totals: bool
    """Whether a kernel may reduce across its rows, through chunks."""
    shared_scatter: float
    """The fewest updated elements for which threads share a scatter, each with its own targets."""
    loop_work: int
    """The most scalar operations in one step of a while loop that becomes a single kernel."""
    nested_loops: bool
    """Whether such a kernel may hold further loops."""


CPU_POLICY = Policy(
    row_elements=16384, serial_elements=4096, totals=True, shared_scatter=2**16, loop_work=12000,
    nested_loops=True,
)  # fmt: skip
GPU_POLICY = Policy(
    row_elements=4096, serial_elements=1, totals=False, shared_scatter=math.inf, loop_work=12000,
    nested_loops=False,
)  # fmt: skip


def policy_for(target: Target) -> Policy:
    return CPU_POLICY if target.family == "cpu" else GPU_POLICY
