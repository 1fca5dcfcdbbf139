"""Which bytes a collective moves.

Passes leave three collectives, each with one row-major operand and no arithmetic: `all-gather` and
`all-to-all` along dimension 0, and `collective-permute`, in which a source may have several
targets. All three are one exchange: operand and result are cut into equal chunks, and each chunk
of each partition's result is a copy of some chunk of some partition's operand.
"""

from __future__ import annotations

from typing import NamedTuple

from hotplate.ir.graph import Op

ZEROS = -1


class Routes(NamedTuple):
    """`table` is row-major [partition][chunk of its result][source partition, source chunk].

    A source partition of `ZEROS` fills the chunk with zero bytes.
    """

    chunk_bytes: int
    chunks: int
    table: tuple[int, ...]


def routes(op: Op, partitions: int) -> Routes:
    """The exchange that a lowered collective stands for."""
    if op.opcode == "collective-permute":
        sources = {target: source for source, target in op.attrs["source_target_pairs"]}
        table = [n for p in range(partitions) for n in (sources.get(p, ZEROS), 0)]
        return Routes(op.array.nbytes, 1, tuple(table))
    groups = op.attrs["replica_groups"]
    rows = {
        partition: [n for peer in group for n in (peer, rank if op.opcode == "all-to-all" else 0)]
        for group in groups
        for rank, partition in enumerate(group)
    }
    chunks = len(groups[0])
    table = [n for partition in range(partitions) for n in rows[partition]]
    return Routes(op.array.nbytes // chunks, chunks, tuple(table))
