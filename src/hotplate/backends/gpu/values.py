"""Writes scalar expressions as Triton statements over whole tiles."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from hotplate.backends.gpu import operations
from hotplate.backends.gpu.writer import Writer, stored_type, type_name, viewed
from hotplate.ir.types import PRED, S64, U32, DType, integer_type
from hotplate.kernel.expansions import expand
from hotplate.kernel.expressions import Combiner, Expr, Expressions, Slot, walk


class Value(NamedTuple):
    text: str
    """A name or a call."""
    dimensions: int = 0
    """A bit for each dimension of the tile along which it varies. With none, it is a scalar."""
    as_index: str = ""
    """For an s64 that may be an offset: the same in the kernel's index type, if it has one."""
    fits: bool = False
    """Whether `as_index` has lost no bits."""


def dimensions_of(values: Iterable[Value]) -> int:
    dimensions = 0
    for value in values:
        dimensions |= value.dimensions
    return dimensions


def loaded(pointer: str, dtype: DType, mask: str | None) -> str:
    """The text of a load, which gives zero where it is masked off."""
    text = f"tl.load({pointer}, {mask}, 0)" if mask else f"tl.load({pointer})"
    return f"{text} != 0" if dtype is PRED else text


def stored(pointer: str, value: str, dtype: DType, mask: str | None) -> str:
    if dtype is PRED:
        value = f"{value}.to({type_name(stored_type(dtype))})"
    return f"tl.store({pointer}, {value}, {mask})" if mask else f"tl.store({pointer}, {value})"


class Values:
    """Knows which expressions have a variable already. Subclasses add the leaves of their kind."""

    def __init__(self, writer: Writer, divisible: Collection[int] = ()) -> None:
        self.writer = writer
        self.known: dict[Expr, Value] = {}
        self.several: dict[Expr, list[Value]] = {}
        self._divisible = divisible
        self._expansions = Expressions()

    def __call__(self, root: Expr) -> Value:
        # A fold writes its own arguments, inside its loop.
        for expr in walk([root], lambda expr: expr in self.known or expr.op == "fold"):
            if expr not in self.known:
                self.known[expr] = self.compute(expr)
        return self.known[root]

    def bind(self, exprs: Iterable[Expr], values: Iterable[Value]) -> None:
        self.known.update(zip(exprs, values, strict=True))

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """What is defined meanwhile is forgotten afterwards."""
        count = len(self.known)
        yield
        while len(self.known) > count:
            self.known.popitem()

    def let(self, text: str, *sources: Value) -> Value:
        return Value(self.writer.let(text), dimensions_of(sources))

    def parameter(self, slot: Slot) -> str:
        dtype = slot.dtype
        if dtype.bits >= 32:
            divisible = dtype is S64 and slot.position in self._divisible
            return self.writer.number(slot.position, dtype, divisible=divisible)
        word = self.writer.number(slot.position, U32)
        bits = f"{word}.to({type_name(integer_type(8 * dtype.itemsize, signed=False))})"
        return f"({bits} != 0)" if dtype is PRED else viewed(bits, dtype)

    def compute(self, expr: Expr) -> Value:
        """The value of an expression whose arguments are known."""
        if expr.op == "parameter":
            return Value(self.parameter(expr.attr))
        if expr.op == "result":
            return self.several[expr.args[0]][int(expr.attr)]
        native = expr.op == "convert" and operations.is_native_conversion(
            expr.args[0].dtype, expr.dtype
        )
        if not native and (
            plain := expand(self._expansions, expr.op, expr.dtype, expr.args, expr.attr)
        ):
            self.several[expr] = [self(part) for part in plain]
            return self.several[expr][0]
        args = [self.known[arg] for arg in expr.args]
        return self.let(operations.apply(expr, [arg.text for arg in args]), *args)

    def combine(self, combiner: Combiner, *groups: Sequence[Value]) -> list[Value]:
        """A combiner's results, written in line."""
        with self.scope():
            self.bind(combiner.arguments, [value for group in groups for value in group])
            return [self(result) for result in combiner.results]

    def combining_function(self, combiner: Combiner) -> tuple[str, list[Value]]:
        """A function for `tl.reduce` or a scan, and extra operands that it must be given.

        Such a function sees nothing but its operands, so numbers that it uses pass through it.
        """
        writer, count = self.writer, len(combiner.results)
        captured = [expr for expr in walk(combiner.results) if expr.op == "parameter"]
        left, right = ([writer.name() for _ in range(count + len(captured))] for _ in range(2))
        name, inner = writer.name("combine"), Values(writer)
        with writer.function(name, left + right):
            inner.bind(captured, map(Value, left[count:]))
            results = inner.combine(combiner, [Value(x) for x in left[:count] + right[:count]])
            writer.line(f"return {', '.join([x.text for x in results] + left[count:])}")
        return name, [self(expr) for expr in captured]
