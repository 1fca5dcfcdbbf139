"""The instructions of one function: arithmetic, vectors, memory and calls."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from hotplate.backends.cpu.llvm.control import ControlFlow
from hotplate.backends.cpu.llvm.values import (
    Operand,
    Pointer,
    Value,
    literal_text,
    type_text,
    wrapped,
)
from hotplate.ir.types import F64, PRED, S32, S64, U8, DType

if TYPE_CHECKING:
    from hotplate.backends.cpu.llvm.module import Module

# The instruction for floats, for signed integers, and for unsigned ones and predicates.
_INSTRUCTIONS = {
    "+": ("fadd", "add", "add"),
    "-": ("fsub", "sub", "sub"),
    "*": ("fmul", "mul", "mul"),
    "/": ("fdiv", "sdiv", "udiv"),
    "%": ("frem", "srem", "urem"),
    "&": ("and", "and", "and"),
    "|": ("or", "or", "or"),
    "^": ("xor", "xor", "xor"),
    "<<": ("shl", "shl", "shl"),
    ">>": ("", "ashr", "lshr"),
}
_COLUMN = {"float": 0, "signed": 1, "unsigned": 2, "pred": 2}
_FOLDS: dict[str, Callable[[Any, Any], int]] = {
    "+": operator.add, "-": operator.sub, "*": operator.mul,
    "&": operator.and_, "|": operator.or_, "^": operator.xor,
}  # fmt: skip
_RIGHT_IDENTITY = {"+": 0, "-": 0, "*": 1, "/": 1, "|": 0, "^": 0, "<<": 0, ">>": 0}
_LEFT_IDENTITY = {"+": 0, "*": 1, "|": 0, "^": 0}


class Builder(ControlFlow):
    """Builds one function. Get one from `Module.function`, `Module.kernel` or `Module.task`."""

    def __init__(self, module: Module, name: str) -> None:
        super().__init__()
        self.module = module
        self.target = module.target
        self.name = name
        self.parameters: list[Any] = []
        """A `Value` or a `Pointer` for each."""
        self.returned: Value | None = None
        """Set this to return a value at the function's end."""
        self.allocas: list[str] = []

    # Instructions in general.

    def pure_name(self, text: str, depth: int) -> tuple[str, int]:
        """The name and depth of an expression that reads only values defined by `depth`."""
        scopes = self.scopes
        floor = scopes[-1].floor
        if depth < floor:
            for outer in range(depth, floor):
                if text in scopes[outer].seen:
                    return scopes[outer].seen[text], outer
            depth = floor
        scope = scopes[depth]
        name = scope.seen.get(text)
        if name is None:
            name = scope.seen[text] = self.fresh()
            scope.lines.append(f"{name} = {text}")
        return name, depth

    def pure(self, text: str, dtype: DType, lanes: int, depth: int) -> Value:
        """An instruction that cannot fault and has no effect, so it is reused and hoisted."""
        name, depth = self.pure_name(text, depth)
        return Value(self, name, dtype, lanes, depth)

    def instruction(self, text: str, dtype: DType, lanes: int = 1) -> Value:
        """An instruction that stays where it is."""
        name = self.fresh()
        self.scopes[-1].lines.append(f"{name} = {text}")
        return Value(self, name, dtype, lanes, len(self.scopes) - 1)

    def intrinsic(
        self, name: str, *arguments: Value, dtype: DType | None = None, lanes: int | None = None
    ) -> Value:
        """A pure `llvm.<name>`, without suffixes. By default it has its first argument's type."""
        dtype, lanes = dtype or arguments[0].dtype, lanes or arguments[0].lanes
        text = f"call {type_text(dtype, lanes)} @llvm.{name}({', '.join(map(str, arguments))})"
        return self.pure(text, dtype, lanes, max([value.depth for value in arguments]))

    def call(self, symbol: str, *arguments: Value | int) -> None:
        """Call a function of this module, a shared routine or the C library. An int is an s64."""
        self.emit(self._call_text(symbol, "void", arguments))

    def call_for(self, dtype: DType, lanes: int, symbol: str, *arguments: Value | int) -> Value:
        """Call a function that returns a value."""
        text = self._call_text(symbol, type_text(dtype, lanes), arguments)
        return self.instruction(text, dtype, lanes)

    def _call_text(self, symbol: str, result: str, arguments: Sequence[Value | int]) -> str:
        values = [self.index(argument) for argument in arguments]
        self.module.declare(symbol, result, [value.type for value in values])
        return f'call {result} @"{symbol}"({", ".join(map(str, values))})'

    # Constants.

    def const(self, number: float, dtype: DType = S64, lanes: int = 1) -> Value:
        text = literal_text(number, dtype)
        known = number if dtype.is_float else int(text)
        if lanes > 1:
            text = f"splat ({type_text(dtype)} {text})"
        return Value(self, text, dtype, lanes, 0, known)

    def index(self, number: Value | int) -> Value:
        """A value as it is, and a Python integer as an s64."""
        return number if isinstance(number, Value) else self.const(number)

    def vector(self, numbers: Sequence[float], dtype: DType) -> Value:
        """A constant with a number for each lane."""
        if len(numbers) == 1:
            return self.const(numbers[0], dtype)
        scalar = type_text(dtype)
        text = ", ".join([f"{scalar} {literal_text(number, dtype)}" for number in numbers])
        return Value(self, f"<{text}>", dtype, len(numbers), 0)

    def iota(self, lanes: int, dtype: DType = S32) -> Value:
        return self.vector(range(lanes), dtype)

    def undefined(self, dtype: DType, lanes: int = 1) -> Value:
        return Value(self, "undef", dtype, lanes, 0)

    def first_lanes(self, count: Value | int, lanes: int) -> Value:
        """The mask of the lanes below `count`, which must fit an s32."""
        if isinstance(count, int):
            return self.vector([lane < count for lane in range(lanes)], PRED)
        return self.iota(lanes) < count.to(S32)

    # Arithmetic.

    def align(self, *operands: Operand, lanes: int = 1) -> list[Value]:
        """The operands as values of one type and one length."""
        dtype = S64
        for operand in reversed(operands):
            if isinstance(operand, Value):
                dtype = operand.dtype
                if operand.lanes > lanes:
                    lanes = operand.lanes
        return [
            self.splat(x, lanes) if isinstance(x, Value) else self.const(x, dtype, lanes)
            for x in operands
        ]

    def binary(self, symbol: str, left: Operand, right: Operand) -> Value:
        x, y = self.align(left, right)
        dtype = x.dtype
        if x.type != y.type:
            raise TypeError(f"{x.type} {symbol} {y.type}")
        text = f"{_INSTRUCTIONS[symbol][_COLUMN[dtype.kind]]} {x.type} {x.name}, {y.name}"
        if not dtype.is_float:
            if y.known is not None:
                if x.known is not None and symbol in _FOLDS:
                    return self.const(_FOLDS[symbol](x.known, y.known), dtype, x.lanes)
                if y.known == _RIGHT_IDENTITY.get(symbol):
                    return x
                if y.known == 0 and symbol in ("*", "&"):
                    return y.view(dtype)
            elif x.known is not None and x.known == _LEFT_IDENTITY.get(symbol):
                return y.view(dtype)
            if symbol in ("/", "%") and (y.known is None or y.known <= 0):
                return self.pure(text, dtype, x.lanes, self.depth)  # It may trap: no hoisting.
        return self.pure(text, dtype, x.lanes, max(x.depth, y.depth))

    def compare(self, relation: str, left: Operand, right: Operand) -> Value:
        """`relation` is eq, ne, lt, le, gt or ge. Only ne holds for NaN."""
        x, y = self.align(left, right)
        if x.dtype.is_float:
            test = "fcmp une" if relation == "ne" else f"fcmp o{relation}"
        elif x.known is not None and y.known is not None:
            return self.const(getattr(operator, relation)(x.known, y.known), PRED, x.lanes)
        elif relation in ("eq", "ne"):
            test = f"icmp {relation}"
        else:
            test = f"icmp {'s' if x.dtype.kind == 'signed' else 'u'}{relation}"
        return self.pure(f"{test} {x}, {y.name}", PRED, x.lanes, max(x.depth, y.depth))

    def select(self, condition: Value, if_true: Operand, if_false: Operand) -> Value:
        x, y = self.align(if_true, if_false, lanes=condition.lanes)
        if condition.known is not None:
            return x if condition.known else y
        depth = max(condition.depth, x.depth, y.depth)
        return x.renamed(*self.pure_name(f"select {condition}, {x}, {y}", depth))

    def minimum(self, left: Operand, right: Operand) -> Value:
        """The lesser. If either is NaN, or they are equal, it is `right`."""
        return self._extreme("min", "lt", left, right)

    def maximum(self, left: Operand, right: Operand) -> Value:
        """The greater. If either is NaN, or they are equal, it is `right`."""
        return self._extreme("max", "gt", left, right)

    def _extreme(self, name: str, relation: str, left: Operand, right: Operand) -> Value:
        x, y = self.align(left, right)
        if x.dtype.is_float or (x.known is not None and y.known is not None):
            return self.select(self.compare(relation, x, y), x, y)
        return self.intrinsic(("s" if x.dtype.kind == "signed" else "u") + name, x, y)

    def fma(self, x: Operand, y: Operand, addend: Operand) -> Value:
        """`x * y + addend`, rounded once where the target can."""
        x, y, addend = self.align(x, y, addend)
        if self.target.has_fma and x.dtype.is_float:
            return self.intrinsic("fma", x, y, addend)
        return x * y + addend

    def cast(self, value: Value, dtype: DType) -> Value:
        """Convert among predicates, whole-byte integers, f32 and f64. Floats must be in range."""
        source = value.dtype
        if source is dtype:
            return value
        if dtype is PRED:
            return value.ne(0)
        if value.known is not None and source.is_integer and dtype.is_integer:
            return self.const(wrapped(int(value.known), dtype), dtype, value.lanes)
        if source.is_float and dtype.is_float:
            how = "fpext" if dtype is F64 else "fptrunc"
        elif source.is_float:
            how = "fptosi" if dtype.kind == "signed" else "fptoui"
        elif dtype.is_float:
            how = "sitofp" if source.kind == "signed" else "uitofp"
        elif source.bits == dtype.bits:
            return self.bitcast(value, dtype)
        elif source.bits > dtype.bits:
            how = "trunc"
        else:
            how = "sext" if source.kind == "signed" else "zext"
        text = f"{how} {value} to {type_text(dtype, value.lanes)}"
        return self.pure(text, dtype, value.lanes, value.depth)

    def bitcast(self, value: Value, dtype: DType) -> Value:
        if value.dtype is dtype:
            return value
        lanes = value.lanes * _register_bits(value.dtype) // _register_bits(dtype)
        if (text := type_text(dtype, lanes)) == value.type:
            return Value(self, value.name, dtype, lanes, value.depth)
        return self.pure(f"bitcast {value} to {text}", dtype, lanes, value.depth)

    # Vectors.

    def splat(self, value: Value, lanes: int) -> Value:
        """A scalar in every lane. A vector of that length is returned as it is."""
        if value.lanes == lanes:
            return value
        if value.lanes != 1:
            raise TypeError(f"{value.type} where {lanes} lanes are needed")
        if value.known is not None:
            return Value(self, f"splat ({value})", value.dtype, lanes, 0, value.known)
        vector = type_text(value.dtype, lanes)
        first = f"insertelement {vector} poison, {value}, i32 0"
        name, depth = self.pure_name(first, value.depth)
        text = f"shufflevector {vector} {name}, {vector} poison, <{lanes} x i32> zeroinitializer"
        return self.pure(text, value.dtype, lanes, depth)

    def extract(self, vector: Value, lane: Value | int) -> Value:
        if vector.lanes == 1:
            return vector
        lane = self.index(lane)
        text = f"extractelement {vector}, {lane}"
        return self.pure(text, vector.dtype, 1, max(vector.depth, lane.depth))

    def insert(self, vector: Value, lane: Value | int, element: Value) -> Value:
        if vector.lanes == 1:
            return element
        lane = self.index(lane)
        depth = max(vector.depth, lane.depth, element.depth)
        text = f"insertelement {vector}, {element}, {lane}"
        return self.pure(text, vector.dtype, vector.lanes, depth)

    def pack(self, elements: Sequence[Value]) -> Value:
        """A vector of scalars."""
        vector = self.undefined(elements[0].dtype, len(elements))
        for lane, element in enumerate(elements):
            vector = self.insert(vector, lane, element)
        return vector

    def shuffle(self, first: Value, lanes: Sequence[int], second: Value | None = None) -> Value:
        """Chosen lanes of `first` followed by `second`, which has its type. -1 is any value."""
        if second is None:
            second = self.undefined(first.dtype, first.lanes)
        if first.lanes == 1 or len(lanes) == 1:
            size = first.lanes
            return self.pack(
                [self.extract(second if i >= size else first, i % size) for i in lanes]
            )
        if list(lanes) == list(range(first.lanes)):
            return first
        order = ", ".join([f"i32 {lane}" if lane >= 0 else "i32 undef" for lane in lanes])
        text = f"shufflevector {first}, {second}, <{len(lanes)} x i32> <{order}>"
        return self.pure(text, first.dtype, len(lanes), max(first.depth, second.depth))

    def concatenate(self, parts: Sequence[Value]) -> Value:
        if len(parts) == 1:
            return parts[0]
        half = (len(parts) + 1) // 2
        low, high = self.concatenate(parts[:half]), self.concatenate(parts[half:])
        size = max(low.lanes, high.lanes)
        order = [*range(low.lanes), *range(size, size + high.lanes)]
        return self.shuffle(self.resize(low, size), order, self.resize(high, size))

    def resize(self, vector: Value, lanes: int) -> Value:
        """The first lanes of a vector, or all of it followed by any values."""
        return self.shuffle(vector, [i if i < vector.lanes else -1 for i in range(lanes)])

    def fold(self, vector: Value, combine: Callable[[Value, Value], Value]) -> Value:
        """Combine all lanes into a scalar, half against half."""
        if vector.lanes == 1:
            return vector
        half = vector.lanes // 2
        low, high = self.shuffle(vector, range(half)), self.shuffle(vector, range(half, 2 * half))
        total = self.fold(combine(low, high), combine)
        return combine(total, self.extract(vector, 2 * half)) if vector.lanes % 2 else total

    def any(self, mask: Value) -> Value:
        return mask if mask.lanes == 1 else self.intrinsic("vector.reduce.or", mask, lanes=1)

    # Memory. Nothing is assumed to be aligned beyond its element.

    def offset(self, pointer: Pointer, count: Operand) -> Pointer:
        count = count.to(S64) if isinstance(count, Value) else self.const(count)
        if count.known == 0:
            return pointer
        if count.lanes != 1:
            raise TypeError("a vector of offsets needs a gather or a scatter")
        text = f"getelementptr {type_text(_stored(pointer.dtype))}, {pointer}, {count}"
        return pointer.renamed(*self.pure_name(text, max(pointer.depth, count.depth)))

    def alloca(self, dtype: DType, count: int) -> Pointer:
        """Stack memory that lasts until the function returns, aligned for any vector."""
        name = self.fresh()
        self.allocas.append(f"{name} = alloca [{count * dtype.itemsize} x i8], align 64")
        return Pointer(self, name, dtype, 0)

    def table(self, numbers: Sequence[float], dtype: DType) -> Pointer:
        """Read-only data."""
        return Pointer(self, self.module.table(numbers, dtype), dtype, 0)

    def load(
        self, pointer: Pointer, lanes: int = 1, mask: Value | None = None, other: Operand = 0
    ) -> Value:
        """Consecutive elements. A lane that `mask` turns off touches no memory and is `other`."""
        dtype = _stored(pointer.dtype)
        if mask is None or mask.known:
            text = f"load {type_text(dtype, lanes)}, {pointer}, align {dtype.itemsize}"
            return self.instruction(text, dtype, lanes).to(pointer.dtype)
        if lanes == 1:
            loaded = self.variable(self._filler(other, pointer.dtype, 1))
            with self.if_(mask):
                loaded.value = self.load(pointer)
            return loaded.value
        address = f"ptr align {dtype.itemsize} {pointer.name}"
        return self._masked_read("load", address, pointer.dtype, self.splat(mask, lanes), other)

    def store(self, pointer: Pointer, value: Value, mask: Value | None = None) -> None:
        value = value.to(_stored(value.dtype))
        size = value.dtype.itemsize
        if mask is None or mask.known:
            self.emit(f"store {value}, {pointer}, align {size}")
        elif mask.lanes == 1:
            with self.if_(mask):
                self.store(pointer, value)
        else:
            value, address = self.splat(value, mask.lanes), f"ptr align {size} {pointer.name}"
            if self.target.has_masks and size < (8 if value.dtype.is_integer else 4):
                # If LLVM sees that the mask has a single lane, and the value was just narrowed,
                # it stores that lane at its old width, over whatever comes next.
                mask &= self.pure('call i32 asm "", "=r,0"(i32 1) nounwind', S32, 1, 0) > 0
            self.emit(f"call void @llvm.masked.store({value}, {address}, {mask})")

    def gather(
        self, base: Pointer, offsets: Value, mask: Value | None = None, other: Operand = 0
    ) -> Value:
        """The elements at signed offsets from `base`."""
        if offsets.lanes == 1:
            return self.load(base + offsets, 1, mask, other)
        mask = self.splat(self.const(1, PRED) if mask is None else mask, offsets.lanes)
        return self._masked_read("gather", self._addresses(base, offsets), base.dtype, mask, other)

    def scatter(
        self, base: Pointer, offsets: Value, value: Value, mask: Value | None = None
    ) -> None:
        """Store at signed offsets from `base`. Where lanes collide, the last one wins."""
        if offsets.lanes == 1:
            return self.store(base + offsets, value, mask)
        mask = self.splat(self.const(1, PRED) if mask is None else mask, offsets.lanes)
        value = self.splat(value.to(_stored(value.dtype)), offsets.lanes)
        self.emit(
            f"call void @llvm.masked.scatter({value}, {self._addresses(base, offsets)}, {mask})"
        )

    def load_pointer(self, table: Pointer, index: Value | int, dtype: DType) -> Pointer:
        """An entry of an array of pointers."""
        address = self.instruction(f"load ptr, {table.view(S64) + index}", dtype)
        return Pointer(self, address.name, dtype, address.depth)

    def store_pointer(self, table: Pointer, index: Value | int, pointer: Pointer) -> None:
        self.emit(f"store {pointer}, {table.view(S64) + index}")

    def address(self, pointer: Pointer) -> Value:
        """A pointer as an integer."""
        return self.pure(f"ptrtoint {pointer} to i64", S64, 1, pointer.depth)

    def copy(self, target: Pointer, source: Pointer, count: Value | int) -> None:
        """Copy `count` elements between ranges that do not overlap."""
        size = self.index(count) * source.dtype.itemsize
        self.emit(f"call void @llvm.memcpy({target}, {source}, {size}, i1 false)")

    def clear(self, target: Pointer, count: Value | int) -> None:
        size = self.index(count) * target.dtype.itemsize
        self.emit(f"call void @llvm.memset({target}, i8 0, {size}, i1 false)")

    def prefetch(self, pointer: Pointer, *, write: bool = False, locality: int = 3) -> None:
        self.emit(f"call void @llvm.prefetch({pointer}, i32 {int(write)}, i32 {locality}, i32 1)")

    def _filler(self, other: Operand, dtype: DType, lanes: int) -> Value:
        return self.splat(other if isinstance(other, Value) else self.const(other, dtype), lanes)

    def _addresses(self, base: Pointer, offsets: Value) -> str:
        if offsets.dtype.kind != "signed":
            offsets = offsets.to(S64)
        text = f"getelementptr {type_text(_stored(base.dtype))}, {base}, {offsets}"
        name, _ = self.pure_name(text, self.depth)  # Beside its use, it folds into the instruction.
        return f"<{offsets.lanes} x ptr> align {base.dtype.itemsize} {name}"

    def _masked_read(
        self, how: str, where: str, dtype: DType, mask: Value, other: Operand
    ) -> Value:
        filler = self._filler(other, dtype, mask.lanes).to(_stored(dtype))
        text = f"call {filler.type} @llvm.masked.{how}({where}, {mask}, {filler})"
        return self.instruction(text, filler.dtype, mask.lanes).to(dtype)

    # Counted loops.

    @contextmanager
    def loop(
        self,
        start: Value | int,
        stop: Value | int,
        step: Value | int = 1,
        *,
        nonempty: bool = False,
    ) -> Iterator[Value]:
        """As Python's `range`. A step that is not a constant must be positive."""
        start, stop, step = self.align(start, stop, step)
        relation = "gt" if step.known is not None and step.known < 0 else "lt"
        enter = None if nonempty else self.compare(relation, start, stop)
        counter = self.variable(start)
        with self.do_while(
            lambda: self.compare(relation, counter.value, stop),
            None if enter is None or enter.known else enter,
        ):
            current = counter.value
            yield current
            no_wrap = "nsw" if current.dtype.kind == "signed" else ""
            counter.value = self.instruction(f"add {no_wrap} {current}, {step.name}", current.dtype)


def _stored(dtype: DType) -> DType:
    return U8 if dtype is PRED else dtype


def _register_bits(dtype: DType) -> int:
    return 1 if dtype is PRED else 8 * dtype.itemsize
