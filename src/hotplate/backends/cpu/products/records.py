"""What the driver is told, as 64-bit words. Strides and offsets are in bytes.

A kernel's constants are the epilogue's scalars, if it has any, after a `Header` and before the
lists that the header points to. A *walk* lists dimensions: their number, and then the extent and
stride of each, minor first. A field that names a walk or a list holds its position, in words.
"""

from __future__ import annotations

from typing import Generic, NamedTuple, TypeVar

T = TypeVar("T")

MOST_ENTRIES = 2048
"""The most rows, columns or steps of depth in a block."""
TABLE_WORDS = MOST_ENTRIES + 40
"""A table of addresses. Its last entry is repeated, so that a whole tile may always be read."""
MOST_CHANNEL_DEPTH = 256
EDGE_BITS = 21

# The tables at the start of scratch memory. One of rows for each array follows these.
LHS_DEPTH, RHS_DEPTH, EDGE_DEPTH, RHS_COLUMNS, PACKED_ROWS, SUM_ROWS, ARRAY_ROWS = range(7)

# The rest of the scratch memory, in bytes.
ZEROS = 656 << 10
PACKED_LHS = 768 << 10
PACKED_RHS = 1792 << 10
SUMS = 2880 << 10
AREA_BYTES = 1 << 20


class Packing(NamedTuple, Generic[T]):
    """Element (outer, inner) of a block goes to row `outer` of panel `inner >> shift`."""

    outer_stride: T
    shift: T
    panel_stride: T
    depth: T
    """The walk of the packed block's depth."""
    partner: T
    """In the source, from one element of a bunch to the next."""


class Header(NamedTuple, Generic[T]):
    rows: T
    columns: T
    depth: T
    depth_block: T
    strip: T
    """The rows in a tile."""
    matrix_rows: T
    """A strip ends after each run of this many rows, where the right operand may be another."""
    grids: T
    """A list with a `Grid` for 1, 2, 4 and so on to 2 ** `last_grid` threads."""
    last_grid: T
    arrays: T
    array_count: T
    """With edges, the last is no array but their coordinates, side by side in a word."""
    lhs_depth: T
    rhs_depth: T
    rhs_columns: T
    rhs_panel_stride: T
    lhs_packing: T
    """The position of a `Packing`, or 0 if the operand is read where it lies."""
    lhs_depth_is_inner: T
    packed_rows: T
    rhs_packing: T
    sums: T
    """The table of where sums are kept: `SUM_ROWS`, or an output's own."""
    addend: T
    """The table of what the first block's sums are added to, or 0."""
    sum_rows: T
    edge_depth: T
    """0 if there are no edges."""
    edge_sizes: T
    edge_guards: T


class Grid(NamedTuple, Generic[T]):
    """How the result is cut into tasks: columns vary fastest, then rows, then the batch."""

    block_rows: T
    block_columns: T
    row_blocks: T
    column_blocks: T
    tasks: T
    parallel: T


class Placement(NamedTuple, Generic[T]):
    """Where an array lies."""

    argument: T
    """-1 for the edges' coordinates."""
    offset: T
    column_stride: T
    batch: T
    rows: T
    starts: T
    """A list: its length, and then the argument, bytes, limit and stride of each start."""


HEADER_WORDS = len(Header._fields)
