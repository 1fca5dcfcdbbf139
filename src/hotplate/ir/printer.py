"""Modules as HLO text.

Our values are flat, but XLA's loops, branches and barriers take one tuple and its computations
have one root. The printer adds those tuples and the parser removes them, so a program of standard
operations prints as text that XLA accepts.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from hotplate.ir.graph import Computation, Module, Op
from hotplate.ir.literals import quote, write_elements
from hotplate.ir.syntax import write_attributes
from hotplate.ir.types import TupleType

_TAKES_A_TUPLE = ("conditional", "opt-barrier", "while")
_GIVES_A_TUPLE = ("body", "branch_computations", "calls")


class _Signature(NamedTuple):
    """A computation, and where its caller needs tuples."""

    computation: Computation
    tuple_parameter: bool = False
    tuple_root: bool = False


def to_text(program: Module | Computation, *, locations: bool = False) -> str:
    """The HLO text of a module, or of a computation as if it were a module's entry."""
    module = program if isinstance(program, Module) else Module(program.name, program)
    printer = _Printer(locations)
    printer.define(_Signature(module.entry), "ENTRY ")
    return "\n\n".join([_header(module), *printer.definitions]) + "\n"


def _identifier(name: str) -> str:
    name = re.sub(r"[^A-Za-z0-9_.]", "_", name)
    return name if re.match(r"[A-Za-z_]", name) else f"_{name}"


def _header(module: Module) -> str:
    several = len(module.entry.results) != 1
    aliases = [
        f"{{{result if several else ''}}}: ({parameter}, {{}}, may-alias)"
        for parameter, result in module.donated.items()
        if result is not None
    ]
    donors = [f"({number}, {{}})" for number, result in module.donated.items() if result is None]
    parts = [f"HloModule {_identifier(module.name)}"]
    for name, entries in (("input_output_alias", aliases), ("buffer_donor", donors)):
        if entries:
            parts.append(f"{name}={{ {', '.join(entries)} }}")
    if module.partitions != 1:
        parts.append(f"num_partitions={module.partitions}")
    return ", ".join(parts)


def _tuple_type(values: Sequence[Op]) -> TupleType:
    return TupleType(tuple(value.array for value in values))


class _Printer:
    """Collects the text of computations, callees first."""

    def __init__(self, locations: bool) -> None:
        self.locations = locations
        self.definitions: list[str] = []
        self.names: dict[_Signature, str] = {}
        self.taken: set[str] = set()

    def define(self, signature: _Signature, prefix: str = "") -> str:
        if signature not in self.names:
            body = "\n  ".join(self._lines(signature))
            name = _identifier(signature.computation.name)
            while name in self.taken:
                name = f"{name}.{len(self.taken)}"
            self.taken.add(name)
            self.names[signature] = f"%{name}"
            self.definitions.append(f"{prefix}%{name} {{\n  {body}\n}}")
        return self.names[signature]

    def _lines(self, signature: _Signature) -> list[str]:
        computation = signature.computation
        names: dict[Op, str] = {}
        lines: list[str] = []

        def add(stem: str, text: str) -> str:
            name = f"%{stem}.{len(lines)}"
            lines.append(f"{name} = {text}")
            return name

        def pack(values: Sequence[Op]) -> str:
            elements = ", ".join(names[value] for value in values)
            return add("tuple", f"{_tuple_type(values)!r} tuple({elements})")

        if signature.tuple_parameter:
            state = add("state", f"{_tuple_type(computation.parameters)!r} parameter(0)")
        for number, op in enumerate(computation.parameters):
            if signature.tuple_parameter:
                text = f"get-tuple-element({state}), index={number}"
            else:
                text = f"parameter({number})"
            names[op] = add("p", f"{op.type!r} {text}")

        for op in computation.ops:
            if op in names:
                continue
            if op.opcode == "constant":
                operands = [write_elements(op.attrs["value"].array)]
            elif op.opcode == "conditional":
                packed = [pack(op.operands[1:])] * len(op.attrs["branch_computations"])
                operands = [names[op.operands[0]], *packed]
            elif op.opcode in _TAKES_A_TUPLE:
                operands = [pack(op.operands)]
            else:
                operands = [names[operand] for operand in op.operands]
            text = f"{op.type!r} {op.opcode}({', '.join(operands)})"
            stem = "element" if op.opcode == "get-tuple-element" else op.opcode
            names[op] = add(stem, ", ".join([text, *self._attributes(op)]))

        single = len(computation.results) == 1 and not signature.tuple_root
        root = names[computation.results[0]] if single else pack(computation.results)
        position = int(root.rpartition(".")[2])
        lines[position] = f"ROOT {lines[position]}"
        return lines

    def _attributes(self, op: Op) -> list[str]:
        def name_of(attribute: str, callee: Computation) -> str:
            tuple_root = attribute in _GIVES_A_TUPLE or op.opcode == "call"
            return self.define(_Signature(callee, op.opcode in _TAKES_A_TUPLE, tuple_root))

        parts = [f"{name}={text}" for name, text in write_attributes(op, name_of).items()]
        if self.locations and op.location and (source := op.location.resolve()):
            parts.append(
                f"metadata={{op_name={quote(source.name)} source_file={quote(source.file)}"
                f" source_line={source.line}}}"
            )
        return parts
