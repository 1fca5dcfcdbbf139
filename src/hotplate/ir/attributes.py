"""The structured attributes of operations. All are hashable."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from hotplate.ir.types import Shape


class Literal:
    """The value of a constant. Literals are equal when their bits are."""

    __slots__ = ("_hash", "array")

    def __init__(self, array: np.ndarray[Any, Any]) -> None:
        self.array = array
        self._hash: int | None = None

    def __hash__(self) -> int:
        if self._hash is None:
            self._hash = hash((self.array.shape, self.array.flat[:64].tobytes()))
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, Literal)
            and (self.array.dtype, self.array.shape) == (other.array.dtype, other.array.shape)
            and self.array.tobytes() == other.array.tobytes()
        )


class WindowDimension(NamedTuple):
    """How a window moves along one dimension."""

    size: int
    stride: int = 1
    low: int = 0
    high: int = 0
    base_dilation: int = 1
    window_dilation: int = 1
    reversed: bool = False


class DotDimensions(NamedTuple):
    """The result has the batch dimensions, then the left's free ones, then the right's."""

    lhs_contracting: Shape
    rhs_contracting: Shape
    lhs_batch: Shape = ()
    rhs_batch: Shape = ()


class ConvolutionDimensions(NamedTuple):
    input_batch: int
    input_feature: int
    input_spatial: Shape
    kernel_input_feature: int
    kernel_output_feature: int
    kernel_spatial: Shape
    output_batch: int
    output_feature: int
    output_spatial: Shape


class IndexingDimensions(NamedTuple):
    """How a gather reads, or a scatter writes, windows of an operand at positions in an array.

    The fields are named after neither: in HLO's words they are, in order, `offset_dims` or
    `update_window_dims`, `collapsed_slice_dims` or `inserted_window_dims`, `start_index_map` or
    `scatter_dims_to_operand_dims`, `index_vector_dim`, and the two lists of batching dimensions.
    """

    window: Shape
    collapsed: Shape
    index_map: Shape
    index_vector: int
    operand_batch: Shape = ()
    indices_batch: Shape = ()
