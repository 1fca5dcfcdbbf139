"""Decides which values live in host memory.

A value goes there when it is annotated so, and stays through whatever only passes it on: reshapes,
barriers, loops, branches and slices. An update that is bound for the host takes its whole array
there, which is how `scan` stacks residuals. Any other use brings a value to the device first.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple, TypeAlias

from hotplate.ir.builder import Builder
from hotplate.ir.errors import UnsupportedError
from hotplate.ir.graph import Computation, Op
from hotplate.ir.rewriting import CONTROL, remove_dead_code
from hotplate.ir.types import (
    DEVICE_MEMORY,
    MEMORY_KINDS,
    PINNED_HOST_MEMORY,
    Shape,
    TupleType,
    leaves,
)
from hotplate.passes.fresh_state import overwrites
from hotplate.passes.offloading import transfers

ANNOTATION = "annotate_device_placement"


class Outbound(NamedTuple):
    """A value on the device that belongs on the host. Its users decide how it gets there."""

    value: Op


class Window(NamedTuple):
    """A slice of a host array, reshaped, that nobody has asked for yet."""

    slicing: Op
    shape: Shape


Home: TypeAlias = Op | Outbound | Window


def space_named(kind: str) -> int:
    for space, name in MEMORY_KINDS.items():
        if name == kind:
            return space
    raise UnsupportedError(f"the memory kind {kind!r}, only {' and '.join(MEMORY_KINDS.values())}")


def concerns_host(computation: Computation, affected: Collection[Computation]) -> bool:
    """Whether a computation moves a value between spaces, or calls one in `affected`."""
    for op in computation.ops:
        if op.opcode == "custom-call":
            if op.attrs["custom_call_target"] == ANNOTATION:
                return True
        elif op.opcode == "copy":
            if op.array.space != op.operands[0].array.space:
                return True
        elif op.opcode in CONTROL and any(callee in affected for callee in op.called()):
            return True
    return False


def _space_of(home: Home) -> int:
    """The space in which a value crosses a loop's or a branch's boundary."""
    if isinstance(home, Op):
        return home.array.space
    return PINNED_HOST_MEMORY if isinstance(home, Outbound) else DEVICE_MEMORY


class Placer:
    """One computation, given its parameters' spaces. `finish` is then told its results'."""

    def __init__(
        self, computation: Computation, spaces: Sequence[int], affected: Collection[Computation]
    ) -> None:
        self.b = b = Builder()
        self.name = computation.name
        self.affected = affected
        self.moved: dict[Home, Op] = {}
        self.elements: dict[Op, Sequence[Home]] = {}
        self.homes: dict[Op, Home] = {}
        for op, space in zip(computation.parameters, spaces):
            b.location = op.location
            self.homes[op] = b.parameter(op.array._replace(space=space), op.attrs)
        for op in computation.ops:
            b.location = op.location
            if op.opcode == "get-tuple-element" and op.operands[0] in self.elements:
                self.homes[op] = self.elements[op.operands[0]][op.attrs["index"]]
            elif op.opcode != "parameter":
                operands = [self.homes[operand] for operand in op.operands]
                placed = _RULES.get(op.opcode, Placer._compute)(self, op, operands)
                if isinstance(placed, list):
                    self.elements[op] = placed
                else:
                    self.homes[op] = placed
        self.results = [self.homes[op] for op in computation.results]

    def finish(self, spaces: Sequence[int]) -> Computation:
        results = list(map(self._in, self.results, spaces))
        return remove_dead_code(self.b.build(self.name, results))

    def _in(self, home: Home, space: int) -> Op:
        return self._on_device(home) if space == DEVICE_MEMORY else self._on_host(home)

    def _on_device(self, home: Home) -> Op:
        if isinstance(home, Outbound):
            return home.value
        if isinstance(home, Op) and (isinstance(home.type, TupleType) or not home.type.space):
            return home
        if home not in self.moved:
            self.moved[home] = (
                transfers.copy_to(self.b, home, DEVICE_MEMORY)
                if isinstance(home, Op)
                else transfers.read_slice(self.b, *home)
            )
        return self.moved[home]

    def _on_host(self, home: Home) -> Op:
        if isinstance(home, Op) and home.array.space:
            return home
        value = self._on_device(home)
        if value.opcode == "broadcast" and not value.operands[0].shape:
            return transfers.fill(self.b, value.operands[0], value.shape, PINNED_HOST_MEMORY)
        if value not in self.moved:
            self.moved[value] = transfers.copy_to(self.b, value, PINNED_HOST_MEMORY)
        return self.moved[value]

    def _move(self, home: Home, space: int) -> Home:
        if space == DEVICE_MEMORY:
            return self._on_device(self._on_host(home) if isinstance(home, Outbound) else home)
        return Outbound(home) if isinstance(home, Op) and not home.array.space else home

    def _keep(self, op: Op, operands: Sequence[Op]) -> Op:
        return self.b.insert(op.with_operands(operands))

    # The rules, which take an operation and the homes of its operands.

    def _compute(self, op: Op, homes: list[Home]) -> Home:
        return self._keep(op, [self._on_device(home) for home in homes])

    def _as_written(self, op: Op, homes: list[Home]) -> Home:
        """What HLO text has placed already reads its operands where they are."""
        return self._keep(
            op, [h if isinstance(h, Op) else self._in(h, _space_of(h)) for h in homes]
        )

    def _custom_call(self, op: Op, homes: list[Home]) -> Home | list[Home]:
        if op.attrs["custom_call_target"] != ANNOTATION:
            return self._compute(op, homes)
        moved = self._move(homes[0], space_named(op.attrs["backend_config"]))
        return [moved] if isinstance(op.type, TupleType) else moved

    def _copy(self, op: Op, homes: list[Home]) -> Home:
        source = op.operands[0].array
        if op.array.space == source.space:
            return self._rearrange(op, homes)
        if op.array.layout != source.layout:
            homes = [self.b.copy(self._on_device(homes[0]), op.array._replace(space=DEVICE_MEMORY))]
        return self._move(homes[0], op.array.space)

    def _rearrange(self, op: Op, homes: list[Home]) -> Home:
        """Outbound values are rearranged before they leave."""
        value = self._compute(op, homes)
        assert isinstance(value, Op)
        return Outbound(value) if all(isinstance(home, Outbound) for home in homes) else value

    def _reshape(self, op: Op, homes: list[Home]) -> Home:
        (home,) = homes
        if isinstance(home, Window) and op.opcode == "reshape":
            return home._replace(shape=op.shape)
        if isinstance(home, Op) and home.array.space:
            is_free = op.opcode == "bitcast" or not (home.array.layout or op.array.layout)
            if is_free:
                return self.b.bitcast(home, op.array._replace(space=home.array.space))
        return self._rearrange(op, homes)

    def _slice(self, op: Op, homes: list[Home]) -> Home:
        if _space_of(homes[0]) == DEVICE_MEMORY:
            return self._compute(op, homes)
        operands = [self._on_host(homes[0]), *map(self._on_device, homes[1:])]
        return Window(op.with_operands(operands), op.shape)

    def _update(self, op: Op, homes: list[Home]) -> Home:
        array, update, *starts = homes
        if _space_of(array) == DEVICE_MEMORY and _space_of(update) == DEVICE_MEMORY:
            return self._compute(op, homes)
        indices = list(map(self._on_device, starts))
        return transfers.write_slice(self.b, self._on_host(array), self._on_device(update), indices)

    def _barrier(self, op: Op, homes: list[Home]) -> Home | list[Home]:
        held = [self._in(h, _space_of(h)) for h in homes if not isinstance(h, Window)]
        outputs = iter(self.b.emit_many("opt-barrier", held, [x.array for x in held]))
        placed = [home if isinstance(home, Window) else next(outputs) for home in homes]
        return list(placed) if isinstance(op.type, TupleType) else placed[0]

    def _is_untouched(self, op: Op, homes: list[Home]) -> bool:
        return not any(map(_space_of, homes)) and not any(c in self.affected for c in op.called())

    def _while(self, op: Op, homes: list[Home]) -> Home | list[Home]:
        if self._is_untouched(op, homes):
            return self._compute(op, homes)
        spaces: list[int] = []
        widened = list(map(_space_of, homes))
        while widened != spaces:
            spaces = widened
            body = Placer(op.attrs["body"], spaces, self.affected)
            widened = [space or _space_of(home) for space, home in zip(spaces, body.results)]
        condition = Placer(op.attrs["condition"], spaces, self.affected).finish([DEVICE_MEMORY])
        attrs = {**op.attrs, "condition": condition, "body": body.finish(spaces)}
        state = [
            transfers.reserve(self.b, op.operands[i].array._replace(space=space))
            if space and overwrites(op, i)
            else self._in(home, space)
            for i, (home, space) in enumerate(zip(homes, spaces))
        ]
        return list(self.b.emit_many("while", state, [x.array for x in state], **attrs))

    def _conditional(self, op: Op, homes: list[Home]) -> Home | list[Home]:
        if self._is_untouched(op, homes):
            return self._compute(op, homes)
        given = list(map(_space_of, homes[1:]))
        placers = [Placer(each, given, self.affected) for each in op.attrs["branch_computations"]]
        columns = zip(*(placer.results for placer in placers))
        spaces = [max(map(_space_of, column)) for column in columns]
        branches = tuple(placer.finish(spaces) for placer in placers)
        operands = [self._on_device(homes[0]), *map(self._in, homes[1:], given)]
        types = [type_._replace(space=space) for type_, space in zip(leaves(op.type), spaces)]
        return list(self.b.emit_many("conditional", operands, types, branch_computations=branches))


_RULES: dict[str, Callable[[Placer, Op, list[Home]], Home | list[Home]]] = {
    "custom-call": Placer._custom_call,
    "copy": Placer._copy,
    "dynamic-update-slice": Placer._update,
    "opt-barrier": Placer._barrier,
    "while": Placer._while,
    "conditional": Placer._conditional,
    **dict.fromkeys(("bitcast", "reshape"), Placer._reshape),
    **dict.fromkeys(("concatenate", "transpose"), Placer._rearrange),
    **dict.fromkeys(("dynamic-slice", "slice"), Placer._slice),
    **dict.fromkeys(("copy-start", "copy-done", "fusion"), Placer._as_written),
}
