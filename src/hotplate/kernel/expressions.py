"""Scalar expressions: what a kernel computes at one point of its loops.

An expression's `op` is an elementwise opcode of the IR, or one of these:

| op          | args                   | attr                                                    |
|-------------|------------------------|---------------------------------------------------------|
| `constant`  |                        | a Python number                                         |
| `parameter` |                        | its `Slot` in the kernel's constants                    |
| `axis`      |                        | (the expression is an `Axis`)                           |
| `affine`    | s64 terms              | (coefficients, offset), each a `Number`                 |
| `quotient`  | an `affine`            | the divisor; meaningless where the dividend is negative |
| `modulo`    | an `affine`            | likewise                                                |
| `load`      | an `affine`, [a mask]  | the `Buffer`; zero, and no access, where masked off     |
| `bitcast`   | a value                | the same bits under another type                        |
| `fma`       | a, b, c                | a * b + c, rounded once                                 |
| `argument`  |                        | a value that a `Combiner` or a `Loop` binds             |
| `fold`      | initials, then values  | (axes, `Combiner`): combines in order over its own axes |
| `scan`      | initials, then values  | (axis, `Combiner`): combined so far along a stage's axis|
| `threefry`  | two keys, two counters |                                                         |
| `result`    | one of the last three  | which of its results; those three are read no other way |

`compare` has the attribute (direction, total order), and `reduce-precision` has (exponent bits,
mantissa bits). Narrow floats and sub-byte integers appear only in `load`, `convert`, `bitcast`
and `select`: arithmetic on them is done in f32 or a byte, and converted back.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from hotplate.ir.types import S64, DType


@dataclass(eq=False, slots=True)
class Slot:
    """A number known only at run time. It stands at byte `8 * position` of the constants.

    `value` is for whoever launches the kernel. Code must never depend on it, as one kernel's code
    serves every value.
    """

    dtype: DType
    value: Any
    position: int = -1

    def __repr__(self) -> str:
        return f"${self.position}"


class Threads(Slot):
    """A power of two, no greater than `value`, that a back end picks to suit its threads."""

    def __repr__(self) -> str:
        return f"threads{self.value}"


Number: TypeAlias = int | Slot


def value_of(number: Number) -> int:
    """A number's value in this call of the kernel."""
    return number if isinstance(number, int) else int(number.value)


class Expr:
    """One value. `axes` has the bit of each loop in which it varies."""

    __slots__ = ("args", "attr", "axes", "dtype", "op")

    def __init__(self, op: str, dtype: DType, args: tuple[Expr, ...], attr: Any, axes: int) -> None:
        self.op = op
        self.dtype = dtype
        self.args = args
        self.attr = attr
        self.axes = axes


class Axis(Expr):
    """A loop's counter, from 0 to `extent`, which `multiple` is known to divide.

    The steps of an `ordered` axis may touch the same memory, so they run one after another.
    """

    __slots__ = ("extent", "multiple", "ordered")

    def __init__(self, bit: int, extent: Number, *, ordered: bool = False) -> None:
        super().__init__("axis", S64, (), None, bit)
        self.extent = extent
        self.multiple = 1
        self.ordered = ordered


class Combiner(NamedTuple):
    """A function of the accumulated values and as many new ones, which gives the next of each."""

    arguments: tuple[Expr, ...]
    results: tuple[Expr, ...]


def mask_of(axes: Iterable[Expr]) -> int:
    """The bits of some axes, or of all in which some values vary."""
    mask = 0
    for axis in axes:
        mask |= axis.axes
    return mask


class Expressions:
    """Makes expressions, and gives the same object for the same value."""

    def __init__(self) -> None:
        self._known: dict[tuple[Any, ...], Expr] = {}
        self._next_bit = 1

    def make(
        self, op: str, dtype: DType, args: tuple[Expr, ...], attr: Any = None, axes: int = 0
    ) -> Expr:
        """An expression that varies with its arguments, and in `axes` too."""
        key = (op, dtype, args, attr)
        found = self._known.get(key)
        if found is None:
            for arg in args:
                axes |= arg.axes
            found = self._known[key] = Expr(op, dtype, args, attr, axes)
        return found

    def constant(self, dtype: DType, value: Any) -> Expr:
        # Keyed by text, since 0.0 equals -0.0 and NaN equals nothing.
        key = ("constant", dtype, repr(value))
        found = self._known.get(key)
        if found is None:
            found = self._known[key] = Expr("constant", dtype, (), value, 0)
        return found

    def axis(self, extent: int, *, ordered: bool = False) -> Axis:
        bit, self._next_bit = self._next_bit, self._next_bit << 1
        return Axis(bit, extent, ordered=ordered)

    def fold(
        self,
        axes: Sequence[Axis],
        combiner: Combiner,
        initials: Sequence[Expr],
        values: Sequence[Expr],
    ) -> list[Expr]:
        args = (*initials, *values)
        free = mask_of(args) & ~mask_of(axes)
        node = Expr("fold", initials[0].dtype, args, (tuple(axes), combiner), free)
        return self.results(node, [initial.dtype for initial in initials])

    def results(self, node: Expr, dtypes: Sequence[DType]) -> list[Expr]:
        return [self.make("result", dtype, (node,), i) for i, dtype in enumerate(dtypes)]


def walk(roots: Iterable[Expr], skip: Callable[[Expr], bool] | None = None) -> list[Expr]:
    """Everything that `roots` need, arguments first, stopping at what `skip` accepts."""
    order: list[Expr] = []
    seen: set[Expr] = set()
    for root in roots:
        if root in seen or (skip and skip(root)):
            continue
        seen.add(root)
        stack = [(root, iter(root.args))]
        while stack:
            node, args = stack[-1]
            for arg in args:
                if arg not in seen and not (skip and skip(arg)):
                    seen.add(arg)
                    stack.append((arg, iter(arg.args)))
                    break
            else:
                order.append(node)
                stack.pop()
    return order
