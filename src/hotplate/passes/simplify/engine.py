"""The rewrite engine: a builder that simplifies each operation as it is added.

When an operation arrives its operands are already in their final form, so one walk is enough. The
builder first looks for an identical operation, then tries the rules for the opcode in order. A rule
builds its replacement with the same builder, which simplifies that in turn.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from hotplate.ir.builder import Builder
from hotplate.ir.graph import Computation, Op
from hotplate.ir.opcodes import COLLECTIVES
from hotplate.ir.rewriting import (
    CALLERS,
    CONTROL,
    Replacement,
    attribute_keys,
    computations,
    has_side_effect,
    inline,
    map_called,
    remove_dead_code,
    structure,
)
from hotplate.ir.types import ArrayType, TupleType
from hotplate.passes.simplify.ranges import Range, Ranges

Rule: TypeAlias = Callable[["Simplifier", Op], Replacement]
"""Gives a replacement for an operation, or None to decline."""

_WITH_COMBINER = CALLERS - CONTROL - {"fusion"}
_NEVER_MERGED = CONTROL | COLLECTIVES | {"copy", "copy-start", "copy-done", "opt-barrier"}
_SPECIAL = _WITH_COMBINER | _NEVER_MERGED | {"custom-call"}
_KEPT_WHEN_EMPTY = CONTROL | {"constant", "custom-call", "opt-barrier", "copy-start"}


class Rules(list[tuple[Iterable[str], Rule]]):
    """A family of rules. `@rules.on("add")` adds one."""

    def on(self, *opcodes: str) -> Callable[[Rule], Rule]:
        def register(rule: Rule) -> Rule:
            self.append((opcodes, rule))
            return rule

        return register


def index_rules(*families: Rules) -> dict[str, list[Rule]]:
    index = defaultdict(list)
    for family in families:
        for opcodes, rule in family:
            for opcode in opcodes:
                index[opcode].append(rule)
    return dict(index)


class Session:
    """What is remembered across the computations of one module."""

    def __init__(self, rules: Mapping[str, Sequence[Rule]]) -> None:
        self.rules = rules
        self.finished: set[Computation] = set()
        """Bodies and branches that cannot be improved without news about their arguments."""
        self._callees: dict[Computation, Computation | None] = {}
        self._combiners: dict[Hashable, Computation] = {}
        self.lacks_lines = functools.cache(_lacks_lines)

    def simplify(
        self,
        computation: Computation,
        bind: Callable[[Simplifier, list[Op]], Sequence[Op]] | None = None,
    ) -> Computation:
        """The simplest form. `bind` may give better values to stand for the parameters."""
        builder = Simplifier(self)
        parameters = [builder.parameter(p.array, p.attrs) for p in computation.parameters]
        arguments = bind(builder, parameters) if bind else parameters
        results = inline(builder, computation, arguments)
        return remove_dead_code(builder.build(computation.name, results))

    def callee(self, computation: Computation) -> Computation:
        """What to inline for a call. Simplifying a callee first pays only if it is called again."""
        if computation not in self._callees:
            self._callees[computation] = None
            return computation
        simplified = self._callees[computation] or self.simplify(computation)
        self._callees[computation] = simplified
        return simplified

    def combiner(self, computation: Computation) -> Computation:
        """One simplified instance for all reducers or comparators that are alike."""
        if computation not in self._combiners:
            written = structure(computation)
            if written not in self._combiners:
                simplified = self.simplify(computation)
                shared = self._combiners.setdefault(structure(simplified), simplified)
                self._combiners[written] = self._combiners[shared] = shared
            self._combiners[computation] = self._combiners[written]
        return self._combiners[computation]


class Simplifier(Builder):
    def __init__(self, session: Session) -> None:
        super().__init__()
        self.session = session
        self._rules = session.rules
        self._known: dict[Hashable, Op] = {}
        self._loops: dict[tuple[Op, ...], list[Op]] = {}
        self._ranges = Ranges()

    def insert(self, op: Op) -> Op:
        opcode = op.opcode
        if opcode in _SPECIAL:
            if opcode in _WITH_COMBINER:
                op = map_called(op, self.session.combiner)
            if opcode in _NEVER_MERGED or has_side_effect(op):
                return self._rewrite(op)
        key = (opcode, op.operands, op.type, *op.attrs.items())
        known = self._known.get(key)
        if known is None:
            known = self._known[key] = self._rewrite(op)
        return known

    def keep(self, op: Op) -> Op:
        """Adds an operation as it is, for a rule whose output would match the rule again."""
        self.ops.append(op)
        return op

    def keep_loop(self, loop: Op) -> Op:
        """Like `keep`, but gives an earlier loop if that computes the same."""
        earlier = self._loops.setdefault(loop.operands, [])
        for other in earlier:
            if attribute_keys(other) == attribute_keys(loop) and not has_side_effect(loop):
                return other
        earlier.append(loop)
        return self.keep(loop)

    def range(self, x: Op) -> Range:
        """The least and greatest values that an integer can have."""
        return self._ranges.of(x)

    def assume(self, x: Op, known: Range) -> None:
        self._ranges[x] = known

    def _rewrite(self, op: Op) -> Op:
        type_ = op.type
        if isinstance(type_, TupleType):
            if op.opcode not in _KEPT_WHEN_EMPTY and not any(t.size for t in type_.elements):
                return _bundle(op, [self._empty(element) for element in type_.elements])
        elif 0 in type_.shape and op.opcode != "constant":
            return self._empty(type_)
        for rule in self._rules.get(op.opcode, ()):
            replacement = rule(self, op)
            if replacement is not None:
                return replacement if isinstance(replacement, Op) else _bundle(op, replacement)
        self.ops.append(op)
        return op

    def _empty(self, type_: ArrayType) -> Op:
        return self.constant(np.zeros(type_.shape, type_.dtype.numpy))


def _lacks_lines(function: Computation) -> bool:
    located = (op.location for c in computations(function, CONTROL) for op in c.ops)
    sources = (location.resolve() for location in located if location)
    return not any(source and source.file for source in sources)


def _bundle(op: Op, values: Sequence[Op]) -> Op:
    """Several values in place of a tuple. This never enters the graph: its readers look inside."""
    return Op("bundle", tuple(values), op.type) if isinstance(op.type, TupleType) else values[0]
