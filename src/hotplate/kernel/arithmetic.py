"""Elementwise operations as expressions, in the types that hardware computes in."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from hotplate.ir.errors import UnsupportedError
from hotplate.ir.graph import Computation, Op
from hotplate.ir.opcodes import ELEMENTWISE
from hotplate.ir.types import BF16, F32, PRED, S8, U8, DType, integer_type
from hotplate.kernel.expressions import Combiner, Expr, Expressions, walk

SCALAR_IDENTITIES = frozenset({"bitcast", "broadcast", "copy", "reshape"})


def working_type(dtype: DType) -> DType:
    """The type in which arithmetic on `dtype` is done."""
    if dtype.is_float and dtype.bits < 32:
        return F32
    if dtype.is_integer and dtype.bits < 8:
        return S8 if dtype.kind == "signed" else U8
    return dtype


def plain_combiner(computation: Computation) -> str | None:
    """The opcode, if the computation is one operation whose identity is known."""
    if len(computation.results) != 1 or len(computation.parameters) != 2:
        return None
    (result,) = computation.results
    known = result.opcode in ("add", "and", "maximum", "minimum", "multiply", "or", "xor")
    exact = not (result.dtype.is_integer and result.dtype.bits < 8)
    if known and exact and set(result.operands) == set(computation.parameters):
        return result.opcode
    return None


def identity_of(opcode: str, dtype: DType) -> Any:
    if dtype is PRED:
        return opcode in ("and", "minimum", "multiply")
    if dtype.is_float:
        return {"add": 0.0, "multiply": 1.0, "maximum": -math.inf, "minimum": math.inf}[opcode]
    limits = np.iinfo(dtype.numpy)
    ones = -1 if limits.min else limits.max
    return {"multiply": 1, "and": ones, "maximum": limits.min, "minimum": limits.max}.get(opcode, 0)


class Arithmetic(Expressions):
    def __init__(self) -> None:
        super().__init__()
        self.true = self.constant(PRED, True)
        self.false = self.constant(PRED, False)

    def literal(self, op: Op) -> Expr:
        """The value of a `constant` with one element."""
        array, dtype = op.attrs["value"].array, op.dtype
        wide = working_type(dtype)
        value = array.astype(wide.numpy).item()
        # A Python float would lose a NaN's payload, and narrowing would flush a denormal.
        if (value != value and dtype.bits >= 8) or (dtype is BF16 and 0 < abs(value) < 2**-126):
            bits = integer_type(dtype.bits, signed=False)
            return self.make(
                "bitcast", dtype, (self.constant(bits, array.view(bits.numpy).item()),)
            )
        return self.convert(self.constant(wide, value), dtype)

    def convert(self, value: Expr, dtype: DType) -> Expr:
        if value.dtype is dtype:
            return value
        if dtype is F32 and value.op == "convert" and value.args[0].dtype is F32:
            source = value.args[0]
            if source.op == "constant" and value.dtype.is_float and value.dtype.bits == 16:
                with np.errstate(over="ignore"):
                    rounded = np.float32(source.attr).astype(value.dtype.numpy)
                return self.constant(F32, float(rounded))
            if value.dtype is BF16:  # Rounding in place saves narrowing and widening the lanes.
                return self.make("reduce-precision", F32, (source,), (8, 7))
        return self.make("convert", dtype, (value,))

    def widen(self, value: Expr) -> Expr:
        return self.convert(value, working_type(value.dtype))

    def select(self, condition: Expr, if_true: Expr, if_false: Expr) -> Expr:
        if condition.op == "constant" or if_true is if_false:
            return if_true if condition.attr else if_false
        return self.make("select", if_true.dtype, (condition, if_true, if_false))

    def all_of(self, conditions: Sequence[Expr]) -> Expr:
        result = self.true
        for condition in conditions:
            if condition is not self.true:
                both = (result, condition)
                result = condition if result is self.true else self.make("and", PRED, both)
        return result

    def binary(self, opcode: str, x: Expr, y: Expr) -> Expr:
        return self.make(opcode, x.dtype, (x, y))

    def apply(self, op: Op, args: Sequence[Expr]) -> Expr:
        """An elementwise operation, or a `bitcast-convert`."""
        opcode, dtype = op.opcode, op.dtype
        if opcode == "select":
            return self.select(*args)
        if opcode == "convert":
            return self.convert(args[0], dtype)
        if opcode == "bitcast-convert":
            return self.make("bitcast", dtype, (args[0],))
        attr = None
        if opcode == "compare":
            attr = (op.attrs["direction"], op.attrs.get("type") == "TOTALORDER")
        elif opcode == "reduce-precision":
            attr = (op.attrs["exponent_bits"], op.attrs["mantissa_bits"])
        narrow = args[0].dtype
        if narrow.bits >= 32 or working_type(narrow) is narrow:
            return self.make(opcode, dtype, tuple(args), attr)
        wide = [self.widen(arg) for arg in args]
        if opcode in ("count-leading-zeros", "popcnt", "shift-right-logical"):
            own_bits = self.constant(wide[0].dtype, 2**narrow.bits - 1)
            wide[0] = self.binary("and", wide[0], own_bits)
        elif opcode == "shift-right-arithmetic" and narrow.kind == "unsigned":
            signed = self.convert(args[0], integer_type(narrow.bits, signed=True))
            wide[0] = self.convert(self.widen(signed), U8)
        result = self.make(opcode, working_type(dtype), tuple(wide), attr)
        if opcode == "count-leading-zeros":
            result = self.binary("subtract", result, self.constant(result.dtype, 8 - narrow.bits))
        return self.convert(result, dtype)

    def call(self, computation: Computation, args: Sequence[Expr]) -> list[Expr]:
        """The results of a function of scalars."""
        values = dict(zip(computation.parameters, args))
        for op in computation.ops:
            if op.opcode in ELEMENTWISE or op.opcode == "bitcast-convert":
                values[op] = self.apply(op, [values[operand] for operand in op.operands])
            elif op.opcode == "constant" and op.array.size == 1:
                values[op] = self.literal(op)
            elif op.opcode in SCALAR_IDENTITIES and op.array.size == 1:
                values[op] = values[op.operands[0]]
            elif op.opcode != "parameter":
                raise UnsupportedError(f"{op.opcode} inside a combining function", op.location)
        return [values[result] for result in computation.results]

    def arguments(self, dtypes: Sequence[DType], axes: int = 0) -> tuple[Expr, ...]:
        return tuple(Expr("argument", dtype, (), None, axes) for dtype in dtypes)

    def combiner(self, computation: Computation) -> Combiner:
        arguments = self.arguments([parameter.dtype for parameter in computation.parameters])
        # It shares no expression with the kernel, whose constants will become parameters.
        return Combiner(arguments, tuple(Arithmetic().call(computation, arguments)))

    def operator(self, opcode: str, dtype: DType) -> Combiner:
        """The combiner that is one operation, or `fma`, which takes two new values."""
        total, *new = self.arguments([dtype] * (3 if opcode == "fma" else 2))
        args = (*new, total) if opcode == "fma" else (total, *new)
        return Combiner((total, *new), (self.make(opcode, dtype, args),))

    def substitute(self, combiner: Combiner, args: Sequence[Expr]) -> list[Expr]:
        """A combiner's results for given arguments."""
        values = dict(zip(combiner.arguments, args))
        for node in walk(combiner.results, values.__contains__):
            new_args = tuple([values[arg] for arg in node.args])
            values[node] = self.make(node.op, node.dtype, new_args, node.attr) if new_args else node
        return [values[result] for result in combiner.results]
