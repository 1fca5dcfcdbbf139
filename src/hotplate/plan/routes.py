"""Which bytes a collective moves.

Passes leave three collectives, each with one row-major operand and no arithmetic: `all-gather` and
`all-to-all` along dimension 0, and `collective-permute`, in which a source may have several
targets. All three are one exchange: operand and result are cut into equal chunks, and each chunk
of each partition's result is a copy of some chunk of some partition's operand.
"""

from __future__ import annotations

from typing import NamedTuple

from hotplate.plan.executable import Collective


class Route(NamedTuple):
    """One chunk's way. At most one leads from any partition to any other."""

    source: int
    source_chunk: int
    target: int
    target_chunk: int


def routes(thunk: Collective) -> tuple[int, list[Route]]:
    """The bytes in a chunk, and all routes. A partition that none leads to gets zeros."""
    size = thunk.result_types[0].nbytes
    if thunk.opcode == "collective-permute":
        pairs = thunk.attrs["source_target_pairs"]
        return size, [Route(source, 0, target, 0) for source, target in pairs]
    groups, deals = thunk.attrs["replica_groups"], thunk.opcode == "all-to-all"
    return size // len(groups[0]), [
        Route(source, target_rank if deals else 0, target, source_rank)
        for group in groups
        for source_rank, source in enumerate(group)
        for target_rank, target in enumerate(group)
    ]
