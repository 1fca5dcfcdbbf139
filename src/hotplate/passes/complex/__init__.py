"""Splits complex arrays into real and imaginary ones, so that kernels see only real numbers.

Each operation is rewritten to give `complex(re, im)`, which its users look through. Loop states,
reducers and comparators get two parameters for one. What needs the interleaved form (the program's
own parameters and results, library calls, transfers) gets a `bitcast` of a real array whose last
dimension is 2.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from hotplate.ir.builder import COMPLEX_TYPE, COMPONENT_TYPE, Builder
from hotplate.ir.errors import UnsupportedError
from hotplate.ir.graph import Computation, Module, Op
from hotplate.ir.opcodes import ELEMENTWISE
from hotplate.ir.rewriting import (
    CALLERS,
    Replacement,
    computations,
    inline,
    map_called,
    rebuild,
    remove_dead_code,
    rewrite_module,
)
from hotplate.ir.types import DEVICE_MEMORY, PRED, ArrayType, leaves
from hotplate.passes.complex.functions import FUNCTIONS, Complex, compare
from hotplate.passes.complex.reals import Real, is_zero_constant
from hotplate.passes.context import PassContext
from hotplate.passes.simplify import simplify

# These treat the two parts alike and apart.
_LINEAR = frozenset({
    "add", "broadcast", "concatenate", "dynamic-slice", "dynamic-update-slice", "gather", "negate",
    "pad", "reshape", "reverse", "select", "slice", "subtract", "transpose",
})  # fmt: skip
# These take any number of arrays, so the parts can be two of them.
_VARIADIC = frozenset({
    "call", "conditional", "cumulative", "opt-barrier", "reduce", "reduce-window", "scatter",
    "sort", "while",
})  # fmt: skip
_FLEXIBLE_CALLERS = CALLERS & _VARIADIC


def split_complex(module: Module, context: PassContext) -> Module:
    order = computations(module.entry, _FLEXIBLE_CALLERS)
    affected: set[Computation] = set()
    for computation in order:
        if any(
            _holds_complex(op) or (op.opcode in CALLERS and not affected.isdisjoint(op.called()))
            for op in computation.ops
        ):
            affected.add(computation)
    if not affected:
        return module
    module = replace(module, entry=rebuild(module.entry, _Splitter(affected).rewrite))
    return simplify(rewrite_module(module, {"complex": _interleave}), context)


def _holds_complex(op: Op) -> bool:
    if isinstance(op.type, ArrayType):
        return op.type.dtype in COMPONENT_TYPE
    return any(leaf.dtype in COMPONENT_TYPE for leaf in op.type.elements)


def _splits(type_: ArrayType) -> bool:
    return type_.dtype in COMPONENT_TYPE and type_.space == DEVICE_MEMORY


def _part_types(type_: ArrayType) -> list[ArrayType]:
    return [ArrayType(COMPONENT_TYPE[type_.dtype], type_.shape)] * 2 if _splits(type_) else [type_]


def _as_pairs(b: Builder, x: Op) -> Op:
    layout = x.array.layout and (x.array.rank, *x.array.layout)
    return b.bitcast(x, ArrayType(COMPONENT_TYPE[x.dtype], (*x.shape, 2), layout))


def _parts(b: Builder, x: Op) -> Sequence[Op]:
    """The two parts of a complex array, or any other array alone."""
    if not _splits(x.array):
        return [x]
    if x.opcode == "complex":
        return x.operands
    if x.opcode == "constant":
        array = x.attrs["value"].array
        return [b.constant(array.real.copy()), b.constant(array.imag.copy())]
    pairs = _as_pairs(b, x)
    return [b.reshape(b.slice_along(pairs, len(x.shape), i, i + 1), x.shape) for i in (0, 1)]


def _flatten(b: Builder, xs: Iterable[Op]) -> list[Op]:
    return [part for x in xs for part in _parts(b, x)]


def _regroup(b: Builder, parts: Iterable[Op], types: Iterable[ArrayType]) -> list[Op]:
    rest = iter(parts)
    return [
        b.binary("complex", next(rest), next(rest)) if _splits(t) else next(rest) for t in types
    ]


def _interleave(b: Builder, op: Op) -> Op:
    parts = [b.reshape(x, (*op.shape, 1)) for x in op.operands]
    return b.bitcast(b.concatenate(parts, len(op.shape)), ArrayType(op.dtype, op.shape))


class _Splitter:
    def __init__(self, affected: set[Computation]) -> None:
        self.affected = affected
        self.done: dict[tuple[Computation, bool], Computation] = {}

    def rewrite(self, b: Builder, op: Op) -> Replacement:
        opcode = op.opcode
        if opcode in _VARIADIC:
            return self._variadic(b, op)
        if opcode in ("complex", "get-tuple-element") or not any(
            map(_holds_complex, (op, *op.operands))
        ):
            return None
        if opcode in _LINEAR and _splits(op.array):
            return _linear(b, op)
        if opcode in ("dot", "convolution"):
            return _product(b, op)
        if opcode == "convert":
            return _convert(b, op)
        if opcode == "bitcast-convert":
            return _reinterpret(b, op)
        if opcode == "iota":
            re = b.iota(op.shape, op.attrs["iota_dimension"], COMPONENT_TYPE[op.dtype])
            return b.binary("complex", re, b.full_like(re, 0))
        if opcode in FUNCTIONS or opcode == "compare":
            return _function(b, op)
        if opcode in ELEMENTWISE or opcode in ("select-and-scatter", "topk"):
            raise UnsupportedError(f"{opcode} of complex numbers", op)
        return None

    def _variadic(self, b: Builder, op: Op) -> Replacement:
        if self.affected.isdisjoint(op.called()) and not _holds_complex(op):
            return None
        attrs = map_called(op, lambda callee: self._callee(callee, op.opcode == "sort")).attrs
        types = [part for leaf in leaves(op.type) for part in _part_types(leaf)]
        emit = b.emit_variadic if isinstance(op.type, ArrayType) else b.emit_many
        return _regroup(
            b, emit(op.opcode, _flatten(b, op.operands), types, **attrs), leaves(op.type)
        )

    def _callee(self, callee: Computation, is_comparator: bool) -> Computation:
        if callee not in self.affected:
            return callee
        if (callee, is_comparator) not in self.done:
            b, types = Builder(), [parameter.array for parameter in callee.parameters]
            if is_comparator:  # Its parameters come in pairs, left and right, for each operand.
                parts = []
                for type_ in types[::2]:
                    sides = [b.parameter(part) for part in _part_types(type_) for _ in "lr"]
                    parts += sides[::2] + sides[1::2]
            else:
                parts = [b.parameter(part) for type_ in types for part in _part_types(type_)]
            results = inline(b, callee, _regroup(b, parts, types), self.rewrite)
            split = b.build(callee.name, _flatten(b, results))
            self.done[callee, is_comparator] = remove_dead_code(split)
        return self.done[callee, is_comparator]


def _linear(b: Builder, op: Op) -> Op:
    operands, type_ = [_parts(b, x) for x in op.operands], _part_types(op.array)[0]
    re, im = (b.emit(op.opcode, [x[i] for x in operands], type_, **op.attrs) for i in (0, -1))
    return b.binary("complex", re, im)


def _function(b: Builder, op: Op) -> Op:
    operands = [Complex(*(Real(b, part) for part in _parts(b, x))) for x in op.operands]
    if op.opcode == "compare":
        return compare(op.attrs["direction"], *operands).op
    result = FUNCTIONS[op.opcode](*operands)
    return result.op if isinstance(result, Real) else b.binary("complex", *(x.op for x in result))


def _product(b: Builder, op: Op) -> Op:
    component = COMPONENT_TYPE.get(op.dtype, op.dtype)
    left, right = (
        [b.convert(x, component) for x in (parts[:1] if is_zero_constant(parts[-1]) else parts)]
        for parts in [_parts(b, operand) for operand in op.operands]
    )
    # Each real product, under the power of i that it carries.
    terms: list[list[Op]] = [[], [], []]
    for i, x in enumerate(left):
        for j, y in enumerate(right):
            terms[i + j].append(
                b.emit(op.opcode, (x, y), ArrayType(component, op.shape), **op.attrs)
            )
    re = b.subtract(terms[0][0], terms[2][0]) if terms[2] else terms[0][0]
    if op.dtype is component:
        return re
    im = b.add(*terms[1]) if terms[2] else (terms[1] or [b.full_like(re, 0)])[0]
    return b.binary("complex", re, im)


def _convert(b: Builder, op: Op) -> Op:
    parts = [
        b.convert(x, COMPONENT_TYPE.get(op.dtype, op.dtype)) for x in _parts(b, op.operands[0])
    ]
    if op.dtype is PRED:
        return b.binary("or", *parts)
    if op.dtype not in COMPONENT_TYPE:
        return parts[0]
    return b.binary("complex", parts[0], parts[1] if parts[1:] else b.full_like(parts[0], 0))


def _reinterpret(b: Builder, op: Op) -> Op:
    (x,) = op.operands
    if x.dtype in COMPONENT_TYPE:
        x = b.copy(_as_pairs(b, x), ArrayType(COMPONENT_TYPE[x.dtype], (*x.shape, 2)))
    dtype = COMPONENT_TYPE.get(op.dtype, op.dtype)
    if (ratio := dtype.bits // x.dtype.bits) > 1:
        x = b.reshape(x, (x.array.size // ratio, ratio))
    x = b.bitcast_convert(x, dtype)
    if dtype is op.dtype:
        return b.reshape(x, op.shape)
    return b.bitcast(b.reshape(x, (*op.shape, 2)), ArrayType(COMPLEX_TYPE[dtype], op.shape))
