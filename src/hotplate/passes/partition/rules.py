"""Along which dimensions each operation can work on shards.

A rule labels dimensions, as in an einsum. Dimensions with one label are divided alike, a label
that the result lacks is reduced over, and a dimension labelled None must be whole. An operation
with several results has one row of labels for all of them, and may leave out whole ones at the end.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from typing import NamedTuple

from hotplate.ir.attributes import IndexingDimensions, WindowDimension
from hotplate.ir.graph import Computation, Op
from hotplate.ir.opcodes import ELEMENTWISE
from hotplate.ir.types import leaves

Labels = Sequence[Hashable | None]


class Rule(NamedTuple):
    operands: Sequence[Labels]
    result: Labels


class Indexed(NamedTuple):
    """The label of a dimension in which a gather or a scatter picks single positions."""

    dimension: int


def is_sum(combiner: Computation) -> bool:
    root = combiner.results[0]
    return root.opcode == "add" and set(root.operands) == set(combiner.parameters)


def _rank(op: Op) -> int:
    return leaves(op.type)[0].rank


def _parallel(op: Op, whole: Iterable[int] = ()) -> Rule:
    """Operands line up with the result, except for scalars and for the `whole` dimensions."""
    whole = set(whole)
    labels = [None if d in whole else d for d in range(_rank(op))]
    return Rule([labels if x.shape else () for x in op.operands], labels)


def _along(*names: str) -> Callable[[Op], Rule]:
    return lambda op: _parallel(op, [op.attrs[name] for name in names])


def _batched(op: Op, inner: int) -> Rule:
    return _parallel(op, range(_rank(op) - inner, _rank(op)))


def _resized(op: Op, part: Op) -> Rule:
    return _parallel(op, [d for d, n in enumerate(op.operands[0].shape) if n != part.shape[d]])


def _windows(op: Op) -> Rule:
    return _parallel(op, [d for d, w in enumerate(op.attrs["window"]) if w != WindowDimension(1)])


def _pad(op: Op) -> Rule:
    return _parallel(op, [d for d, padding in enumerate(op.attrs["padding"]) if any(padding)])


def _bitcast_convert(op: Op) -> Rule:
    before, after = len(op.operands[0].shape), len(op.shape)
    labels = [*range(min(before, after)), None]
    return Rule([labels[:before]], labels[:after])


def _reduce(op: Op) -> Rule:
    labels = range(len(op.operands[0].shape))
    kept = [d for d in labels if d not in op.attrs["dimensions"]]
    return Rule([labels if x.shape else () for x in op.operands], kept)


def _dot(op: Op) -> Rule:
    numbers = op.attrs["dimensions"]
    left = range(len(op.operands[0].shape))
    bound = dict(
        zip(
            numbers.rhs_batch + numbers.rhs_contracting, numbers.lhs_batch + numbers.lhs_contracting
        )
    )
    right = [bound.get(d, len(left) + d) for d in range(len(op.operands[1].shape))]
    free = [label for label in (*left, *right) if label not in bound.values()]
    return Rule([left, right], [*numbers.lhs_batch, *free])


def _convolution(op: Op) -> Rule:
    numbers = op.attrs["dim_labels"]
    rows: list[list[str | None]] = [[None] * _rank(op) for _ in range(3)]
    image, kernel, result = rows
    if op.attrs["batch_group_count"] == 1:
        image[numbers.input_batch] = result[numbers.output_batch] = "batch"
        if op.attrs["feature_group_count"] == 1:
            image[numbers.input_feature] = kernel[numbers.kernel_input_feature] = "in"
            kernel[numbers.kernel_output_feature] = result[numbers.output_feature] = "out"
    return Rule(rows[:2], result)


def _indexing(
    numbers: IndexingDimensions, array: Op, indices: Op, windows: Sequence[int]
) -> tuple[Labels, Labels, Labels]:
    """The labels of the indexed array, the indices, and the windows, whose shape is given."""
    positions = [None if d == numbers.index_vector else d for d in range(len(indices.shape))]
    batches = iter(label for label in positions if label is not None)
    of_windows: list[Hashable] = [
        None if d in numbers.window else next(batches) for d in range(len(windows))
    ]
    of_array: list[Hashable] = []
    window_dimensions = iter(numbers.window)
    for d, extent in enumerate(array.shape):
        if d in numbers.operand_batch:
            of_array.append(numbers.indices_batch[numbers.operand_batch.index(d)])
        elif d in numbers.collapsed:
            of_array.append(Indexed(d) if d in numbers.index_map else None)
        else:
            partner = next(window_dimensions)
            if windows[partner] == extent and d not in numbers.index_map:
                of_windows[partner] = ("window", d)
            of_array.append(of_windows[partner])
    return of_array, positions, of_windows


def _gather(op: Op) -> Rule:
    array, indices = op.operands
    of_array, of_indices, of_result = _indexing(op.attrs["indexing"], array, indices, op.shape)
    return Rule([of_array, of_indices], of_result)


def _without(labels: Labels, banned: Collection[Hashable]) -> Labels:
    return [None if label in banned else label for label in labels]


def _scatter(op: Op) -> Rule:
    count = len(op.operands) // 2
    array, indices, updates = op.operands[0], op.operands[count], op.operands[-1]
    of_array, of_indices, of_updates = _indexing(
        op.attrs["indexing"], array, indices, updates.shape
    )
    # Only sums can take their updates in separate lots.
    lots = () if is_sum(op.attrs["to_apply"]) else set(of_indices) - set(of_array)
    of_indices, of_updates = _without(of_indices, lots), _without(of_updates, lots)
    return Rule([*[of_array] * count, of_indices, *[of_updates] * count], of_array)


def _library_call(op: Op) -> Rule:
    batch = op.attrs.get("batch_rank", 0)
    rows = [[d if d < batch else None for d in range(len(x.shape))] for x in op.operands]
    return Rule(rows, range(batch))


RULES: dict[str, Callable[[Op], Rule]] = {
    **dict.fromkeys(ELEMENTWISE, _parallel),
    **dict.fromkeys(("copy", "iota", "threefry"), _parallel),
    "bitcast-convert": _bitcast_convert,
    "broadcast": lambda op: Rule([op.attrs["dimensions"]], range(_rank(op))),
    "concatenate": _along("dimension"),
    "dynamic-slice": lambda op: _resized(op, op),
    "dynamic-update-slice": lambda op: _resized(op, op.operands[1]),
    "gather": _gather,
    "pad": _pad,
    "reverse": lambda op: _parallel(op, op.attrs["dimensions"]),
    "scatter": _scatter,
    "slice": lambda op: _resized(op, op),
    "transpose": lambda op: Rule([range(_rank(op))], op.attrs["dimensions"]),
    "cumulative": _along("dimension"),
    "reduce": _reduce,
    "reduce-window": _windows,
    "select-and-scatter": _windows,
    "sort": _along("dimension"),
    "topk": lambda op: _batched(op, 1),
    "cholesky": lambda op: _batched(op, 2),
    "custom-call": _library_call,
    "convolution": _convolution,
    "dot": _dot,
    "fft": lambda op: _batched(op, len(op.attrs["fft_length"])),
    "triangular-solve": lambda op: _batched(op, 2),
    # The user's own collectives, in a shard_map that leaves some axes to the compiler.
    **dict.fromkeys(("all-reduce", "collective-broadcast", "collective-permute"), _parallel),
    "all-gather": _along("dimension"),
    "all-to-all": _along("split_dimension", "concat_dimension"),
    "reduce-scatter": _along("dimension"),
}


def rule_for(op: Op) -> Rule:
    """An operation's rule. One that has none needs every operand whole."""
    if op.opcode in RULES:
        return RULES[op.opcode](op)
    return Rule([[None] * len(x.shape) for x in op.operands], ())
