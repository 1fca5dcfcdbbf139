"""Structured control flow, and variables that become phis.

Each open loop or branch is a scope with its own lines, which join its parent's when it closes.
Until then, whatever is appended to the parent lands before it: that is all there is to hoisting.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Generic, TypeVar, cast

from hotplate.backends.cpu.llvm.values import Value

V = TypeVar("V", bound=Value)

UNLIKELY = '!{!"branch_weights", i32 1, i32 2000}'


class Scope:
    __slots__ = ("block", "floor", "is_loop", "label", "lines", "phis", "seen", "values")

    def __init__(self, label: str, floor: int, *, is_loop: bool) -> None:
        self.label = label
        self.block = label
        """The label of the block that is being filled."""
        self.floor = floor
        """The depth of the innermost branch: nothing is lifted out of that unasked."""
        self.is_loop = is_loop
        self.lines: list[str] = []
        self.seen: dict[str, str] = {}
        """The name of each pure expression that was computed here."""
        self.values: dict[Variable[Any], Value] = {}
        """The variables that were assigned here."""
        self.phis: dict[Variable[Any], Value] = {}
        """The variables that a loop read before assigning them."""

    def start_block(self, label: str) -> None:
        self.lines.append(f"{label}:")
        self.block = label


class Variable(Generic[V]):
    """A mutable value. Read and assign `value` anywhere inside the scope that made it."""

    __slots__ = ("depth", "flow", "initial")

    def __init__(self, flow: ControlFlow, initial: V) -> None:
        self.flow = flow
        self.depth = flow.depth
        self.initial = initial
        self.value = initial

    @property
    def value(self) -> V:
        scopes = self.flow.scopes
        for depth in range(len(scopes) - 1, self.depth, -1):
            scope = scopes[depth]
            if self in scope.values:
                return cast(V, scope.values[self])
            if scope.is_loop:
                if self not in scope.phis:
                    scope.phis[self] = self.initial.renamed(self.flow.fresh(), depth)
                return cast(V, scope.phis[self])
        return cast(V, scopes[self.depth].values[self])

    @value.setter
    def value(self, value: V) -> None:
        if value.type != self.initial.type:
            raise TypeError(f"a variable of {self.initial.type} cannot hold {value.type}")
        self.flow.scopes[-1].values[self] = value


class ControlFlow:
    """The part of the builder that keeps the blocks of one function."""

    def __init__(self) -> None:
        self.scopes = [Scope("entry", 0, is_loop=False)]
        self._count = 0

    @property
    def depth(self) -> int:
        """How many loops and branches are open."""
        return len(self.scopes) - 1

    def fresh(self) -> str:
        self._count += 1
        return f"%v{self._count}"

    def emit(self, line: str) -> None:
        """Append an instruction that has no result."""
        self.scopes[-1].lines.append(line)

    def variable(self, initial: V) -> Variable[V]:
        return Variable(self, initial)

    @contextmanager
    def at(self, depth: int) -> Iterator[None]:
        """Emit into an enclosing scope, just before the loop or branch that is open in it.

        What is emitted there runs even if that loop makes no trip.
        """
        inner = self.scopes[depth + 1 :]
        del self.scopes[depth + 1 :]
        yield
        self.scopes += inner

    @contextmanager
    def if_(self, condition: Value, *, unlikely: bool = False) -> Iterator[None]:
        with self.if_else(condition, unlikely=unlikely) as (then, _), then:
            yield

    @contextmanager
    def if_else(
        self, condition: Value, *, unlikely: bool = False
    ) -> Iterator[tuple[AbstractContextManager[None], AbstractContextManager[None]]]:
        """`with b.if_else(c) as (then, otherwise):`, and inside it `with then:` and so on."""
        arms = [Scope(self._label(), len(self.scopes), is_loop=False) for _ in range(2)]
        yield self._inside(arms[0]), self._inside(arms[1])
        outer, done = self.scopes[-1], self._label()
        weights = f", !prof {UNLIKELY}" if unlikely else ""
        if not arms[1].lines:  # Each block costs compile time, even an empty one.
            arms[1].label, arms[1].block = done, outer.block
        self.emit(f"br {condition}, label %{arms[0].label}, label %{arms[1].label}{weights}")
        for arm in arms:
            if arm.label != done:
                outer.lines += (f"{arm.label}:", *arm.lines, f"br label %{done}")
        outer.start_block(done)
        for variable in self._outliving(arms[0].values | arms[1].values):
            paths = [(arm.values.get(variable, variable.value), arm.block) for arm in arms]
            variable.value = self._merge(paths)

    @contextmanager
    def while_(self, condition: Callable[[], Value]) -> Iterator[None]:
        """Loop while `condition` holds. It is called once, and may emit code and read variables."""
        loop, body, done = self._loop_scope(), self._label(), self._label()
        with self._inside(loop):
            self.emit(f"br {condition()}, label %{body}, label %{done}")
            at_exit = dict(loop.values)
            loop.start_block(body)
            yield
            self.emit(f"br label %{loop.label}")
        assigned = self._outliving(loop.values)
        for variable in assigned:
            if variable not in loop.phis:
                loop.phis[variable] = variable.initial.renamed(self.fresh(), self.depth)
        self._attach(loop, f"br label %{loop.label}", done)
        for variable in assigned:
            last = at_exit.get(variable, loop.phis[variable])
            variable.value = last.renamed(last.name, self.depth)

    @contextmanager
    def do_while(
        self, condition: Callable[[], Value], enter: Value | None = None
    ) -> Iterator[None]:
        """A loop that tests at its end. With `enter`, it is skipped unless that holds."""
        loop, done = self._loop_scope(), self._label()
        with self._inside(loop):
            yield
            self.emit(f"br {condition()}, label %{loop.label}, label %{done}")
        before, start = self.scopes[-1].block, f"label %{loop.label}"
        jump = f"br {start}" if enter is None else f"br {enter}, {start}, label %{done}"
        self._attach(loop, jump, done)
        for variable in self._outliving(loop.values):
            skipped = [] if enter is None else [(variable.value, before)]
            variable.value = self._merge([(loop.values[variable], loop.block), *skipped])

    def _label(self) -> str:
        self._count += 1
        return f"b{self._count}"

    def _loop_scope(self) -> Scope:
        return Scope(self._label(), self.scopes[-1].floor, is_loop=True)

    @contextmanager
    def _inside(self, scope: Scope) -> Iterator[None]:
        self.scopes.append(scope)
        yield
        self.scopes.pop()

    def _outliving(self, assigned: dict[Variable[Any], Value]) -> list[Variable[Any]]:
        return [variable for variable in assigned if variable.depth < len(self.scopes)]

    def _merge(self, paths: list[tuple[Value, str]]) -> Value:
        if len(paths) == 1:
            return paths[0][0].renamed(paths[0][0].name, self.depth)
        merged = paths[0][0].renamed(self.fresh(), self.depth)
        self.emit(_phi(merged, paths))
        return merged

    def _attach(self, loop: Scope, jump: str, done: str) -> None:
        outer = self.scopes[-1]
        outer.lines += (jump, f"{loop.label}:")
        for variable, phi in loop.phis.items():
            again = loop.values.get(variable, phi)
            outer.lines.append(_phi(phi, [(variable.value, outer.block), (again, loop.block)]))
        outer.lines += loop.lines
        outer.start_block(done)


def _phi(result: Value, paths: list[tuple[Value, str]]) -> str:
    sources = ", ".join(f"[{value.name}, %{block}]" for value, block in paths)
    return f"{result.name} = phi {result.type} {sources}"
