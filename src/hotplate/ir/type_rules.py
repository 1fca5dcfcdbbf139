"""What each operation requires of its operands, attributes and result.

A rule raises `ValueError`. Layouts and memory spaces are free to differ, so only element types and
shapes are compared. The rules are written apart from the builder's inference, which they check.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence

from hotplate.ir.attributes import IndexingDimensions, WindowDimension
from hotplate.ir.builder import COMPLEX_TYPE, COMPONENT_TYPE
from hotplate.ir.graph import Computation, Op
from hotplate.ir.opcodes import BINARY, ELEMENTWISE, UNARY
from hotplate.ir.types import PRED, S32, U32, ArrayType, DType, Shape, TupleType, leaves

Rule = Callable[[Op], None]
RULES: dict[str, Rule] = {}

_INTEGER = ("signed", "unsigned")
_INEXACT = ("float", "complex")
_NUMBER = (*_INTEGER, *_INEXACT)
_KINDS = {
    **dict.fromkeys(ELEMENTWISE, _INEXACT),
    **dict.fromkeys(("abs", "divide", "negate", "power", "remainder", "sign", "subtract"), _NUMBER),
    **dict.fromkeys(
        ("add", "clamp", "compare", "convert", "maximum", "minimum", "multiply", "select"),
        (*_NUMBER, "pred"),
    ),
    **dict.fromkeys(("and", "not", "or", "xor"), (*_INTEGER, "pred")),
    **dict.fromkeys(("count-leading-zeros", "popcnt", "shift-left"), _INTEGER),
    **dict.fromkeys(("shift-right-arithmetic", "shift-right-logical"), _INTEGER),
    **dict.fromkeys(("ceil", "complex", "erf", "floor", "fma", "is-finite"), ("float",)),
    **dict.fromkeys(("reduce-precision", "round-nearest-afz", "round-nearest-even"), ("float",)),
}


def require(condition: object, reason: str) -> None:
    if not condition:
        raise ValueError(reason)


def rule(*opcodes: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(opcodes, function))
        return function

    return register


def _plain(values: Iterable[Op | ArrayType]) -> list[ArrayType]:
    return [ArrayType(value.dtype, value.shape) for value in values]


def _scalars(values: Iterable[Op]) -> list[ArrayType]:
    return [ArrayType(value.dtype, ()) for value in values]


def _same(what: str, found: Iterable[Op | ArrayType], expected: Iterable[Op | ArrayType]) -> None:
    found, expected = _plain(found), _plain(expected)
    if found != expected:
        raise ValueError(f"{what} should be {str(expected)[1:-1] or 'nothing'}")


def _operands(op: Op, count: int) -> tuple[Op, ...]:
    require(len(op.operands) == count, f"it takes {count} operand{'s' * (count != 1)}")
    return op.operands


def _gives(op: Op, shape: Iterable[int], *dtypes: DType) -> None:
    shape = tuple(shape)
    require(isinstance(op.type, TupleType) == (len(dtypes) > 1), "only several results are a tuple")
    _same("the result", leaves(op.type), [ArrayType(dtype, shape) for dtype in dtypes])


def _gives_tuple(op: Op, values: Iterable[Op]) -> None:
    require(isinstance(op.type, TupleType), "the result should be a tuple")
    _same("the result", leaves(op.type), values)


def _signature(
    callee: Computation, parameters: Iterable[Op | ArrayType], results: Iterable[Op | ArrayType]
) -> None:
    _same(f"the parameters of {callee.name}", callee.parameters, parameters)
    _same(f"the result of {callee.name}", callee.results, results)


def _others(rank: int, dimensions: Sequence[int]) -> list[int]:
    """The dimensions that are not among some distinct, valid ones."""
    others = [d for d in range(rank) if d not in dimensions]
    if len(others) + len(dimensions) != rank or any(type(d) is not int for d in dimensions):
        raise ValueError(f"{list(dimensions)} are not distinct dimensions below {rank}")
    return others


def _pick(shape: Shape, dimensions: Iterable[int]) -> Shape:
    return tuple(shape[d] for d in dimensions)


def _common_shape(values: Sequence[Op]) -> Shape:
    require(len({value.shape for value in values}) == 1, "the operands' shapes differ")
    return values[0].shape


def _one_each(entries: Sequence[object], shape: Shape) -> None:
    require(len(entries) == len(shape), f"it needs one entry for each of {len(shape)} dimensions")


def _integers(op: Op, *names: str) -> None:
    require(all(type(op.attrs[name]) is int for name in names), f"{names[0]} should be an integer")


def _flags(op: Op, *names: str) -> None:
    require(all(op.attrs[name] in (0, 1) for name in names), f"{names[0]} should be true or false")


@rule("after-all", "copy-done", "copy-start", "custom-call", "parameter")
def _anything(op: Op) -> None:
    pass


@rule(*ELEMENTWISE)
def _elementwise(op: Op) -> None:
    opcode = op.opcode
    values = _operands(op, 1 if opcode in UNARY else 2 if opcode in BINARY else 3)
    shape = _common_shape(values)
    if opcode == "select":
        require(values[0].dtype is PRED, "the first operand should be a predicate")
        values = values[1:]
    dtype = values[0].dtype
    require(all(value.dtype is dtype for value in values), "the operands' element types differ")
    require(dtype.kind in _KINDS[opcode], "it is not defined for this element type")
    if opcode == "compare":
        require(op.attrs["direction"] in ("EQ", "NE", "LT", "LE", "GT", "GE"), "bad direction")
        require(op.attrs.get("type") in (None, "TOTALORDER"), "bad type of comparison")
    elif opcode == "reduce-precision":
        _integers(op, "exponent_bits", "mantissa_bits")
        require(op.attrs["exponent_bits"] > 0 <= op.attrs["mantissa_bits"], "too few bits")
    if opcode in ("compare", "is-finite"):
        dtype = PRED
    elif opcode in ("abs", "real", "imag"):
        dtype = COMPONENT_TYPE.get(dtype, dtype)
    elif opcode == "complex":
        dtype = COMPLEX_TYPE[dtype]
    _gives(op, shape, op.dtype if opcode == "convert" else dtype)


@rule("threefry")
def _threefry(op: Op) -> None:
    require(all(word.dtype is U32 for word in _operands(op, 4)), "the words should be u32")
    _gives(op, _common_shape(op.operands), U32, U32)


@rule("constant")
def _constant(op: Op) -> None:
    array = op.attrs["value"].array
    require((array.dtype, array.shape) == (op.dtype.numpy, op.shape), "its value has another type")


@rule("iota")
def _iota(op: Op) -> None:
    _operands(op, 0)
    _others(len(op.shape), [op.attrs["iota_dimension"]])


@rule("partition-id", "replica-id")
def _device_number(op: Op) -> None:
    _gives(op, (), U32)


@rule("get-tuple-element")
def _get_tuple_element(op: Op) -> None:
    source = _operands(op, 1)[0].type
    require(isinstance(source, TupleType) and op.attrs["index"] >= 0, "it reads no element")
    _same("the result", [op], [leaves(source)[op.attrs["index"]]])


@rule("bitcast")
def _bitcast(op: Op) -> None:
    require(_operands(op, 1)[0].array.nbytes == op.array.nbytes, "the sizes in bytes differ")


@rule("bitcast-convert")
def _bitcast_convert(op: Op) -> None:
    narrow, wide = sorted((_operands(op, 1)[0], op), key=lambda value: value.dtype.bits)
    ratio = wide.dtype.bits // narrow.dtype.bits
    require(narrow.shape == wide.shape + (ratio,) * (ratio > 1), "the numbers of bits differ")


@rule("broadcast")
def _broadcast(op: Op) -> None:
    _others(len(op.shape), op.attrs["dimensions"])
    kept = ArrayType(op.dtype, _pick(op.shape, op.attrs["dimensions"]))
    _same("the operand", _operands(op, 1), [kept])


@rule("concatenate")
def _concatenate(op: Op) -> None:
    dimension = op.attrs["dimension"]
    others = _others(len(op.shape), [dimension])
    expected = (op.dtype, len(op.shape), _pick(op.shape, others))
    require(
        {(x.dtype, len(x.shape), _pick(x.shape, others)) for x in op.operands} == {expected}
        and sum(x.shape[dimension] for x in op.operands) == op.shape[dimension],
        "the operands do not add up to the result",
    )


@rule("copy", "collective-broadcast", "collective-permute", "sharding-constraint")
def _unchanged(op: Op) -> None:
    _same("the result", [op], _operands(op, 1))


def _window_at(x: Op, shape: Shape, starts: Sequence[Op]) -> None:
    _one_each(starts, x.shape)
    _fits(shape, x.shape)
    require(all(s.dtype.is_integer and not s.shape for s in starts), "a start is an integer scalar")


def _fits(window: Shape, shape: Shape) -> None:
    _one_each(window, shape)
    require(all(0 <= w <= n for w, n in zip(window, shape)), "the window does not fit the operand")


@rule("dynamic-slice")
def _dynamic_slice(op: Op) -> None:
    _window_at(op.operands[0], op.shape, op.operands[1:])
    _gives(op, op.shape, op.operands[0].dtype)


@rule("dynamic-update-slice")
def _dynamic_update_slice(op: Op) -> None:
    x, update = op.operands[0], op.operands[1]
    _window_at(x, update.shape, op.operands[2:])
    _same("the operand", [x], [op])
    _gives(op, x.shape, update.dtype)


def _check_indexing(x: Op, indices: Op, indexing: IndexingDimensions) -> tuple[Shape, list[int]]:
    """Gives the shape of the batch of windows, and the operand's dimensions that windows span."""
    require(indices.dtype.is_integer, "the indices should be integers")
    padded = (*indices.shape, 1)
    batch = _others(len(padded), [indexing.index_vector])
    require(padded[indexing.index_vector] == len(indexing.index_map), "wrong number of indices")
    _others(len(x.shape), indexing.index_map + indexing.operand_batch)
    _others(len(padded), (*indexing.indices_batch, indexing.index_vector))
    require(
        _pick(x.shape, indexing.operand_batch) == _pick(indices.shape, indexing.indices_batch),
        "the batching dimensions differ",
    )
    spanned = _others(len(x.shape), indexing.collapsed + indexing.operand_batch)
    require(len(spanned) == len(indexing.window), "wrong number of window dimensions")
    require(sorted(indexing.window) == list(indexing.window), "window dimensions are not in order")
    return _pick(indices.shape, (d for d in batch if d < len(indices.shape))), spanned


@rule("gather")
def _gather(op: Op) -> None:
    x, indices = _operands(op, 2)
    indexing, sizes = op.attrs["indexing"], op.attrs["slice_sizes"]
    batch, spanned = _check_indexing(x, indices, indexing)
    _fits(sizes, x.shape)
    require(all(sizes[d] <= 1 for d in _others(len(sizes), spanned)), "a collapsed size exceeds 1")
    shape = list(batch)
    for position, size in zip(indexing.window, _pick(sizes, spanned)):
        shape.insert(position, size)
    _others(len(shape), indexing.window)
    _gives(op, shape, x.dtype)


@rule("scatter")
def _scatter(op: Op) -> None:
    count = len(op.operands) // 2
    _operands(op, 2 * count + 1)
    inputs, updates = op.operands[:count], op.operands[count + 1 :]
    indexing, shape = op.attrs["indexing"], _common_shape(updates)
    batch, spanned = _check_indexing(inputs[0], op.operands[count], indexing)
    require(_pick(shape, _others(len(shape), indexing.window)) == batch, "wrong number of updates")
    _fits(_pick(shape, indexing.window), _pick(inputs[0].shape, spanned))
    _signature(op.attrs["to_apply"], _scalars((*inputs, *updates)), _scalars(inputs))
    _gives(op, _common_shape(inputs), *(x.dtype for x in inputs))


@rule("pad")
def _pad(op: Op) -> None:
    x, value = _operands(op, 2)
    _same("the padding value", [value], _scalars([x]))
    _one_each(op.attrs["padding"], x.shape)
    require(all(interior >= 0 for *_, interior in op.attrs["padding"]), "negative interior padding")
    pairs = zip(x.shape, op.attrs["padding"])
    _gives(op, (low + _dilated(n, gap + 1) + high for n, (low, high, gap) in pairs), x.dtype)


@rule("reshape")
def _reshape(op: Op) -> None:
    (x,) = _operands(op, 1)
    require(x.array.size == op.array.size, "the numbers of elements differ")
    _gives(op, op.shape, x.dtype)


@rule("reverse")
def _reverse(op: Op) -> None:
    _others(len(op.shape), op.attrs["dimensions"])
    _unchanged(op)


@rule("slice")
def _slice(op: Op) -> None:
    (x,), bounds = _operands(op, 1), op.attrs["slice"]
    _one_each(bounds, x.shape)
    for size, (start, limit, stride) in zip(x.shape, bounds):
        require(0 <= start <= limit <= size and stride > 0, "the slice is out of range")
    _gives(op, (len(range(*bound)) for bound in bounds), x.dtype)


@rule("transpose")
def _transpose(op: Op) -> None:
    (x,) = _operands(op, 1)
    require(not _others(len(x.shape), op.attrs["dimensions"]), "it needs every dimension")
    _gives(op, _pick(x.shape, op.attrs["dimensions"]), x.dtype)


def _reduction(op: Op) -> tuple[Shape, list[DType]]:
    """Checks inputs, initial values and the combiner. Gives their shape and element types."""
    count = len(op.operands) // 2
    inputs, initial = _operands(op, 2 * count)[:count], op.operands[count:]
    _same("the initial values", initial, _scalars(inputs))
    _signature(op.attrs["to_apply"], initial * 2, initial)
    return _common_shape(inputs), [x.dtype for x in inputs]


@rule("reduce")
def _reduce(op: Op) -> None:
    shape, dtypes = _reduction(op)
    _gives(op, _pick(shape, _others(len(shape), op.attrs["dimensions"])), *dtypes)


@rule("cumulative")
def _cumulative(op: Op) -> None:
    shape, dtypes = _reduction(op)
    _others(len(shape), [op.attrs["dimension"]])
    _flags(op, "reverse")
    _gives(op, shape, *dtypes)


def _dilated(size: int, dilation: int) -> int:
    return max((size - 1) * dilation + 1, 0)


def window_positions(shape: Shape, window: Sequence[WindowDimension]) -> Shape:
    """How many times a window fits along each dimension."""
    _one_each(window, shape)
    counts = []
    for size, w in zip(shape, window):
        require(min(w.size + 1, w.stride, w.base_dilation, w.window_dilation) > 0, "bad window")
        padded = w.low + _dilated(size, w.base_dilation) + w.high
        counts.append(max((padded - _dilated(w.size, w.window_dilation)) // w.stride + 1, 0))
    return tuple(counts)


@rule("reduce-window")
def _reduce_window(op: Op) -> None:
    shape, dtypes = _reduction(op)
    _gives(op, window_positions(shape, op.attrs["window"]), *dtypes)


@rule("select-and-scatter")
def _select_and_scatter(op: Op) -> None:
    x, source, initial = _operands(op, 3)
    positions = ArrayType(source.dtype, window_positions(x.shape, op.attrs["window"]))
    _same("the source and the initial value", [source, initial], [positions, *_scalars([source])])
    _signature(op.attrs["select"], _scalars([x, x]), [ArrayType(PRED, ())])
    _signature(op.attrs["scatter"], [initial, initial], [initial])
    _gives(op, x.shape, source.dtype)


@rule("sort")
def _sort(op: Op) -> None:
    shape = _common_shape(op.operands)
    _others(len(shape), [op.attrs["dimension"]])
    _flags(op, "is_stable")
    pairs = _scalars(x for x in op.operands for _ in range(2))
    _signature(op.attrs["to_apply"], pairs, [ArrayType(PRED, ())])
    _gives(op, shape, *(x.dtype for x in op.operands))


@rule("topk")
def _topk(op: Op) -> None:
    (x,) = _operands(op, 1)
    _flags(op, "largest")
    _integers(op, "k")
    require(op.attrs["k"] <= x.shape[-1], "k exceeds the last dimension")
    _gives(op, (*x.shape[:-1], op.attrs["k"]), x.dtype, S32)


def _square(x: Op) -> None:
    require(x.shape[-1] == x.shape[-2] and x.dtype.kind in _INEXACT, "it needs square matrices")


@rule("cholesky")
def _cholesky(op: Op) -> None:
    _flags(op, "lower")
    _square(op)
    _unchanged(op)


@rule("triangular-solve")
def _triangular_solve(op: Op) -> None:
    a, b = _operands(op, 2)
    _square(a)
    _flags(op, "left_side", "lower", "unit_diagonal")
    require(op.attrs["transpose_a"] in ("NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"), "bad transpose_a")
    order = b.shape[-2 if op.attrs["left_side"] else -1]
    _same("the matrices", [a], [ArrayType(b.dtype, (*b.shape[:-2], order, order))])
    _gives(op, b.shape, b.dtype)


@rule("fft")
def _fft(op: Op) -> None:
    (x,), kind, lengths = _operands(op, 1), op.attrs["fft_type"], op.attrs["fft_length"]
    require(kind in ("FFT", "IFFT", "RFFT", "IRFFT"), "bad fft_type")
    signal, spectrum = (op, x) if kind.startswith("I") else (x, op)
    require(lengths and signal.shape[-len(lengths) :] == lengths, "the lengths do not fit")
    expected = signal.array
    if "R" in kind:
        half = lengths[-1] and lengths[-1] // 2 + 1
        expected = ArrayType(COMPLEX_TYPE[signal.dtype], (*signal.shape[:-1], half))
    require(expected.dtype.kind == "complex", "the signal should be complex")
    _same("the spectrum", [spectrum], [expected])


@rule("dot")
def _dot(op: Op) -> None:
    (x, y), dimensions = _operands(op, 2), op.attrs["dimensions"]
    left = dimensions.lhs_batch + dimensions.lhs_contracting
    right = dimensions.rhs_batch + dimensions.rhs_contracting
    free = _pick(x.shape, _others(len(x.shape), left)) + _pick(
        y.shape, _others(len(y.shape), right)
    )
    require(
        len(dimensions.lhs_batch) == len(dimensions.rhs_batch)
        and _pick(x.shape, left) == _pick(y.shape, right),
        "the batch or contracting dimensions differ",
    )
    _gives(op, _pick(x.shape, dimensions.lhs_batch) + free, op.dtype)


@rule("convolution")
def _convolution(op: Op) -> None:
    (x, kernel), labels, window = _operands(op, 2), op.attrs["dim_labels"], op.attrs["window"]
    _integers(op, "feature_group_count", "batch_group_count")
    feature_groups, batch_groups = op.attrs["feature_group_count"], op.attrs["batch_group_count"]
    require(len(x.shape) == len(kernel.shape) == len(op.shape) == len(window) + 2, "ranks differ")
    features, batch = kernel.shape[labels.kernel_output_feature], x.shape[labels.input_batch]
    require(
        min(feature_groups, batch_groups) == 1
        and x.shape[labels.input_feature]
        == kernel.shape[labels.kernel_input_feature] * feature_groups
        and features % (feature_groups * batch_groups) == batch % batch_groups == 0,
        "the features do not fit the groups",
    )
    sizes = tuple(w.size for w in window)
    require(_pick(kernel.shape, labels.kernel_spatial) == sizes, "the window is not the kernel's")
    positions = window_positions(_pick(x.shape, labels.input_spatial), window)
    shape = dict(zip(labels.output_spatial, positions))
    shape.update({labels.output_batch: batch // batch_groups, labels.output_feature: features})
    _gives(op, (shape[d] for d in range(len(op.shape))), op.dtype)


@rule("call", "fusion")
def _call(op: Op) -> None:
    (callee,) = op.called()
    _signature(callee, op.operands, callee.results)
    _gives_tuple(op, callee.results)


@rule("manual-computation")
def _manual_computation(op: Op) -> None:
    body = op.attrs["to_apply"]
    arguments = [s.local(x.array) for s, x in zip(op.attrs["in_shardings"], op.operands)]
    results = [s.local(type_) for s, type_ in zip(op.attrs["out_shardings"], leaves(op.type))]
    _signature(body, arguments, results)


@rule("conditional")
def _conditional(op: Op) -> None:
    _same("the index", op.operands[:1], [ArrayType(S32, ())])
    for branch in op.attrs["branch_computations"]:
        _signature(branch, op.operands[1:], leaves(op.type))
    _gives_tuple(op, op.attrs["branch_computations"][0].results)


@rule("opt-barrier")
def _opt_barrier(op: Op) -> None:
    _gives_tuple(op, op.operands)


@rule("while")
def _while(op: Op) -> None:
    _signature(op.attrs["condition"], op.operands, [ArrayType(PRED, ())])
    _signature(op.attrs["body"], op.operands, op.operands)
    _gives_tuple(op, op.operands)


@rule("all-gather", "all-reduce", "all-to-all", "reduce-scatter")
def _collective(op: Op) -> None:
    require(len(op.operands) == len(leaves(op.type)), "it gives one result for each operand")
    groups = op.attrs["replica_groups"]
    for x, result in zip(op.operands, leaves(op.type)):
        shape = list(x.shape)
        # Without groups every device takes part, and only the shapes tell how many there are.
        sizes = sorted((math.prod(shape) or 1, result.size or 1))
        count = len(groups[0]) if groups else sizes[1] // sizes[0]
        if op.opcode == "all-gather":
            shape[op.attrs["dimension"]] *= count
        elif op.opcode == "reduce-scatter":
            shape[op.attrs["dimension"]] //= count
        elif op.opcode == "all-to-all":
            shape[op.attrs["split_dimension"]] //= count
            shape[op.attrs["concat_dimension"]] *= count
        _same("the result", [result], [ArrayType(x.dtype, tuple(shape))])
