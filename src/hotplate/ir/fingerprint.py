"""A hash of what a module computes, which ignores names and source locations."""

from __future__ import annotations

import hashlib
import marshal
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from hotplate.ir.attributes import Literal
from hotplate.ir.graph import Computation, Location, Module
from hotplate.ir.rewriting import computations
from hotplate.ir.types import Type

_MARSHAL_WITHOUT_REFERENCES = 2
"""Later versions write equal values differently, by which objects are shared."""
_PLAIN = (int, bool, str, type(None))


class Fingerprint(NamedTuple):
    """Modules with one `digest` have `locations` that correspond, one for each operation."""

    digest: str
    locations: list[Location | None]


def fingerprint(module: Module) -> Fingerprint:
    walk = _Walk()
    for computation in computations(module.entry):
        walk.number(computation)
    rest = walk.plain((module.donated, module.partitions, module.attrs))
    walk.hash.update(repr((list(walk.types), rest)).encode())
    return Fingerprint(walk.hash.hexdigest(), walk.locations)


class _Walk:
    def __init__(self) -> None:
        self.hash = hashlib.sha256()
        self.numbers: dict[Computation, int] = {}
        self.types: dict[Type, int] = {}
        self.attrs: dict[int, str] = {}
        self.locations: list[Location | None] = []

    def number(self, computation: Computation) -> int:
        if computation not in self.numbers:
            ops, types, attrs = computation.ops, self.types, self.attrs
            position = {op: i for i, op in enumerate(ops)}
            rows: list[object] = [[position[op] for op in computation.parameters]]
            for op in ops:
                if id(op.attrs) not in attrs:
                    attrs[id(op.attrs)] = repr(self._mapping(op.attrs))
                operands = [position[operand] for operand in op.operands]
                type_ = types.setdefault(op.type, len(types))
                rows.append((op.opcode, operands, type_, attrs[id(op.attrs)]))
            rows.append([position[op] for op in computation.results])
            self.hash.update(marshal.dumps(rows, _MARSHAL_WITHOUT_REFERENCES))
            self.locations += [op.location for op in ops]
            self.numbers[computation] = len(self.numbers)
        return self.numbers[computation]

    def _mapping(self, mapping: Mapping[Any, Any]) -> dict[Any, object]:
        return {k: v if type(v) in _PLAIN else self.plain(v) for k, v in mapping.items()}

    def plain(self, value: Any) -> object:
        """A stand-in for an attribute, whose `repr` says all about it."""
        if isinstance(value, tuple | list):
            return [item if type(item) in _PLAIN else self.plain(item) for item in value]
        if isinstance(value, Literal | np.ndarray):
            array = value.array if isinstance(value, Literal) else value
            return array.dtype.type, array.shape, hashlib.sha256(array.tobytes()).digest()
        if isinstance(value, Computation):
            return (self.number(value),)
        if isinstance(value, Mapping):
            return self._mapping(value)
        return value
