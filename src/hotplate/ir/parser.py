"""Reads HLO text: ours, or XLA's from before or after optimisation.

XLA's tuples are flattened on the way in. While a computation is read, a name stands for an
operation or for a nested list of them, so `tuple` and most `get-tuple-element`s leave no trace.
Every operation is verified as it is read, and each fault is reported with its line and column.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

from hotplate.ir.attributes import Literal
from hotplate.ir.builder import Builder
from hotplate.ir.graph import Computation, Module, Op, SourceLine
from hotplate.ir.literals import read_elements, unquote
from hotplate.ir.opcodes import ATTRIBUTES
from hotplate.ir.scanner import MAX_NESTING, STRING, NestedType, ParseError, Scanner
from hotplate.ir.syntax import VERBATIM, Fields, read_attributes
from hotplate.ir.types import PRED, S32, U32, ArrayType, TupleType, Type
from hotplate.ir.verifier import verify_op

__all__ = ["MAX_CHARACTERS", "Foreign", "ParseError", "parse"]

MAX_CHARACTERS = 256 * 2**20

_ALWAYS_A_TUPLE = ("call", "conditional", "custom-call", "fusion", "opt-barrier", "while")
_LIBRARY_CONVENTIONS = frozenset(
    {"api_version", "called_computations", "operand_layout_constraints"}
)
_TABLE = re.compile(r"(FileNames|FunctionNames|FileLocations|StackFrames)\b(?!\s*[({])")
_NUMBER = re.compile(r"\d{1,9}\b", re.ASCII)
_ALIAS = re.compile(r"(?:\{([\d,\s]*)\}\s*:\s*)?\(\s*(\d+)\s*,\s*\{([\d,\s]*)\}")
_PAIR = re.compile(rf"(\w++)=({STRING}|\d{{1,9}})|{STRING}|\w+")
_KEYWORDS = {word: re.compile(rf"{word}\s") for word in ("ENTRY", "HloModule", "ROOT")}


class Foreign(ParseError):
    """Text that XLA may well accept, but that has no direct form in our IR."""


class _Element(NamedTuple):
    """One of an operation's several results, which gets an operation of its own when read."""

    source: Op
    position: int


Value: TypeAlias = "Op | _Element | list[Value]"


def parse(text: str, *, keep_foreign: bool = False) -> Module:
    """The module that HLO text describes. The `HloModule` line and `ENTRY` are optional.

    With `keep_foreign`, what would raise `Foreign` is kept as written, fit only to be printed.
    """
    if len(text) > MAX_CHARACTERS:
        raise ParseError(f"HLO text is limited to {MAX_CHARACTERS >> 20} MiB", 1, 1)
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    return _ModuleParser(Scanner.without_comments(text), keep_foreign).parse()


def _flatten(nested: Any) -> list[Any]:
    if not isinstance(nested, list):
        return [nested]
    return [leaf for item in nested for leaf in _flatten(item)]


def _nest_like(pattern: Any, leaves: Iterator[Any]) -> Any:
    if isinstance(pattern, list):
        return [_nest_like(item, leaves) for item in pattern]
    return next(leaves)


def _outline(nested: NestedType | Value) -> str:
    """Element types and shapes. Layouts are often left out where they can be inferred."""
    if isinstance(nested, list):
        return f"({', '.join(map(_outline, nested))})"
    if isinstance(nested, _Element):
        nested = nested.source.type.elements[nested.position]  # type: ignore[union-attr]
    return repr(ArrayType(nested.dtype, nested.shape))


def _pairs(text: str) -> Fields:
    return {name: value for name, value in _PAIR.findall(text) if name}


def _string(text: str) -> str:
    return unquote(text).decode(errors="replace")


class _Definition(NamedTuple):
    computation: Computation
    parameter_types: list[NestedType]
    root_type: NestedType
    depth: int


class _ModuleParser:
    def __init__(self, scanner: Scanner, keeps_foreign: bool) -> None:
        self.scanner = scanner
        self.keeps_foreign = keeps_foreign
        self.definitions: dict[str, _Definition] = {}
        self.tables: dict[tuple[str, str], str] = {}

    def parse(self) -> Module:
        scanner = self.scanner
        name, header = None, {}
        if scanner.match(_KEYWORDS["HloModule"]):
            name, header = scanner.name("the module's name"), self.fields()
        while table := scanner.match(_TABLE):
            while row := scanner.match(_NUMBER):
                self.tables[table[0], row[0]] = scanner.raw()

        entry = last = None
        while last is None or not scanner.done:
            start = scanner.position
            is_entry = scanner.match(_KEYWORDS["ENTRY"])
            if is_entry and entry:
                raise scanner.error("a module has only one ENTRY", start)
            last = _ComputationParser(self).parse()
            if last.computation.name in self.definitions:
                raise scanner.error(f"{last.computation.name} is defined twice", start)
            self.definitions[last.computation.name] = last
            entry = last if is_entry else entry
        entry = entry or last
        try:
            return Module(
                name or entry.computation.name,
                entry.computation,
                _donations(header, entry),
                int(header.get("num_partitions", 1)),
            )
        except (ValueError, IndexError, TypeError):
            raise scanner.error("the module's aliases or partitions make no sense", 0) from None

    def fields(self) -> Fields:
        fields: Fields = {}
        while self.scanner.take(","):
            start = self.scanner.position
            name = self.scanner.name("an attribute")
            if name in fields:
                raise self.scanner.error(f"{name} is given twice", start)
            self.scanner.expect("=")
            fields[name] = self.scanner.raw()
        return fields

    def source_line(self, metadata: str) -> SourceLine:
        pairs = _pairs(metadata)
        file, line = pairs.get("source_file", '""'), pairs.get("source_line", "")
        if frame := self.tables.get(("StackFrames", pairs.get("stack_frame_id", ""))):
            place = _pairs(frame).get("file_location_id", "")
            location = _pairs(self.tables.get(("FileLocations", place), ""))
            file = self.tables.get(("FileNames", location.get("file_name_id", "")), file)
            line = location.get("line", line)
        number = int(line) if line.isdecimal() else 0
        return SourceLine(_string(file), number, _string(pairs.get("op_name", '""')))


def _donations(header: Fields, entry: _Definition) -> dict[int, int | None]:
    def flat_index(nested: Any, path: str) -> int:
        numbered = _nest_like(nested, iter(range(len(_flatten(nested)))))
        for index in re.findall(r"\d+", path):
            numbered = numbered[int(index)]
        return int(numbered)

    donated: dict[int, int | None] = {}
    for name in ("buffer_donor", "input_output_alias"):
        for alias in _ALIAS.finditer(header.get(name, "")):
            parameter = flat_index(entry.parameter_types, f"{alias[2]},{alias[3]}")
            donated[parameter] = None if alias[1] is None else flat_index(entry.root_type, alias[1])
    return donated


class _ComputationParser:
    def __init__(self, module: _ModuleParser) -> None:
        self.module = module
        self.scanner = module.scanner
        self.builder = Builder()
        self.values: dict[str, Value] = {}
        self.parameters: dict[int, tuple[NestedType, Value]] = {}
        self.depth = 0

    def parse(self) -> _Definition:
        scanner = self.scanner
        start = scanner.position
        name = scanner.name("a computation")
        if scanner.take("("):
            scanner.until(")", self._declaration)
            scanner.expect("->")
            scanner.type()
        scanner.expect("{")
        root = last = None
        while last is None or not scanner.take("}"):
            if root and scanner.at("ROOT "):
                raise scanner.error("a computation has only one ROOT")
            is_root = scanner.match(_KEYWORDS["ROOT"])
            last = self._instruction()
            root = last if is_root else root
        self.module.fields()
        if sorted(self.parameters) != list(range(len(self.parameters))):
            raise scanner.error(f"the parameters of {name} are not numbered 0, 1, 2...", start)

        in_order = [self.parameters[number] for number in range(len(self.parameters))]
        parameters = _flatten([value for _, value in in_order])
        for number, parameter in enumerate(parameters):
            parameter.attrs = {"number": number}
        root_type, root_value = root or last
        results = self._arrays([root_value])
        computation = Computation(name, parameters, parameters + self.builder.ops, results)
        return _Definition(computation, [type_ for type_, _ in in_order], root_type, self.depth)

    def _declaration(self) -> None:
        self.scanner.name("a parameter")
        self.scanner.expect(":")
        self.scanner.type()

    def _instruction(self) -> tuple[NestedType, Value]:
        scanner = self.scanner
        start = scanner.position
        name = scanner.name("an operation or '}'")
        if name in self.values:
            raise scanner.error(f"{name} is defined twice", start)
        scanner.expect("=")
        type_ = scanner.type()
        start = scanner.position
        opcode = scanner.name("an opcode")
        text, operands = "", []
        if opcode in ("constant", "parameter") and scanner.at("("):
            text = scanner.raw()[1:-1]
        else:
            scanner.expect("(")
            operands = scanner.until(")", self._operand)
        fields = self.module.fields()
        if opcode == "custom-call" and fields.get("custom_call_target") == '"TopK"':
            extents = [extent for leaf in _flatten(type_) for extent in leaf.shape]
            opcode, fields = "topk", {"k": str(extents[-1] if extents else 0)}
        is_known = opcode in ATTRIBUTES or opcode in ("tuple", "add-dependency")
        is_foreign = not is_known or not _LIBRARY_CONVENTIONS.isdisjoint(fields)
        if is_foreign and not self.module.keeps_foreign:
            what = "XLA's conventions for libraries" if is_known else f"the operation {opcode}"
            raise scanner.error(f"hotplate does not know {what}", start, Foreign)
        metadata = fields.get("metadata")
        self.builder.location = self.module.source_line(metadata) if metadata else None
        try:
            if is_foreign:
                fields.pop("metadata", None)
                if aliases := fields.get(
                    "output_to_operand_aliasing"
                ):  # The result is a tuple now.
                    fields["output_to_operand_aliasing"] = aliases.replace("{}:", "{0}:")
                attrs = {VERBATIM: tuple(fields.items())}
                value = self._emit(opcode, self._arrays(operands), type_, attrs)
            else:
                value = self._define(opcode, type_, text, operands, fields)
            if not (isinstance(value, Op) and value.type is type_):
                found = _outline(value)
                if found != _outline(type_):
                    raise ValueError(f"the result is {found}, not {_outline(type_)}")
        except (ValueError, OverflowError) as error:
            raise scanner.error(str(error), start) from None
        self.values[name] = value
        return type_, value

    def _operand(self) -> Value:
        scanner = self.scanner
        if scanner.at_type():
            scanner.type()
        start = scanner.position
        name = scanner.name("an operand")
        if name not in self.values:
            raise scanner.error(f"{name} is not defined", start)
        return self.values[name]

    def _callee(self, name: str) -> Computation:
        name = name.strip().removeprefix("%")
        if not (definition := self.module.definitions.get(name)):
            raise ValueError(f"the computation {name} is not defined")
        self.depth = max(self.depth, definition.depth + 1)
        if self.depth > MAX_NESTING:
            raise ValueError(f"computations are nested more than {MAX_NESTING} deep")
        return definition.computation

    def _arrays(self, values: list[Value]) -> list[Op]:
        return [
            self.builder.element(*leaf) if isinstance(leaf, _Element) else leaf
            for leaf in _flatten(values)
        ]

    def _define(
        self, opcode: str, type_: NestedType, text: str, operands: list[Value], fields: Fields
    ) -> Value:
        match opcode, operands:
            case "parameter", _:
                if int(text) in self.parameters:
                    raise ValueError(f"parameter {text} is defined twice")
                location = self.builder.location
                leaves = (Op(opcode, (), leaf, location=location) for leaf in _flatten(type_))
                self.parameters[int(text)] = type_, _nest_like(type_, leaves)
                return self.parameters[int(text)][1]
            case "constant", _:
                return self._constant(type_, text)
            case "tuple", _:
                return operands
            case "get-tuple-element", [list(elements)]:
                index = read_attributes(opcode, fields, self._callee)["index"]
                if type(index) is not int or index not in range(len(elements)):
                    raise ValueError(f"a tuple of {len(elements)} has no element {index}")
                element = elements[index]
                return self._arrays([element])[0] if isinstance(element, _Element) else element
            case "get-tuple-element", _:
                raise ValueError("get-tuple-element reads one tuple")
            case ("add-dependency", [value, _]) | ("copy", [list() as value]):
                return value
            case "custom-call", [value] if fields.get("custom_call_target") == '"Sharding"' and (
                not isinstance(type_, list)
            ):
                return value
            case "copy-start", [Op() as source] if isinstance(type_, list) and type_:
                # XLA's result also holds the source and a context.
                started = self._emit(opcode, [source], type_[0], {})
                return [started, source, self.builder.constant(0, U32)]
            case "copy-done", [[started, _, _]]:
                operands = [started]
            case "add-dependency", _:
                raise ValueError("add-dependency takes a value and a token")
            case "conditional", [index, *arguments]:
                return self._conditional(type_, self._arrays([index]), arguments, fields)
        if opcode not in _ALWAYS_A_TUPLE and any(isinstance(value, list) for value in operands):
            raise ValueError(f"{opcode} does not take a tuple")
        arrays = self._arrays(operands)
        if opcode == "select" and len(arrays) == 3:
            arrays[0] = self._stretch(arrays[0], arrays[1])
        elif opcode == "clamp" and len(arrays) == 3:
            arrays = [self._stretch(array, arrays[1]) for array in arrays]
        return self._emit(opcode, arrays, type_, read_attributes(opcode, fields, self._callee))

    def _stretch(self, x: Op, like: Op) -> Op:
        return x if x.shape else self.builder.broadcast(x, like.shape)

    def _constant(self, type_: NestedType, text: str) -> Value:
        if not isinstance(type_, list):
            value = Literal(read_elements(text, type_))
            return self.builder.emit("constant", (), type_, value=value)
        inner = Scanner(text)
        try:
            inner.expect("(")
            parts = inner.until(")", inner.raw)
        except ParseError as error:
            raise ValueError(error.reason) from None
        return [self._constant(element, part) for element, part in zip(type_, parts, strict=True)]

    def _emit(
        self, opcode: str, operands: Sequence[Op], type_: NestedType, attrs: dict[str, Any]
    ) -> Value:
        flat: Type = TupleType(tuple(_flatten(type_)))
        if opcode not in _ALWAYS_A_TUPLE and not isinstance(type_, list):
            flat = type_
        op = self.builder.emit(opcode, operands, flat, **attrs)
        if VERBATIM not in attrs:
            verify_op(op)
        if not isinstance(flat, TupleType):
            return op
        if not isinstance(type_, list):
            return self.builder.element(op, 0)
        value: Value = _nest_like(type_, (_Element(op, i) for i in range(len(flat.elements))))
        return value

    def _conditional(
        self, type_: NestedType, index: list[Op], arguments: list[Value], fields: Fields
    ) -> Value:
        """XLA gives each branch its own operand, and may choose by a predicate."""
        if len(index) != 1:
            raise ValueError("a conditional chooses by one scalar")
        if "true_computation" in fields:
            names = fields.pop("true_computation"), fields.pop("false_computation", "")
            fields["branch_computations"] = ",".join(names)
        if index[0].dtype is PRED:
            index = [self.builder.convert(self.builder.unary("not", index[0]), S32)]
        branches = read_attributes("conditional", fields, self._callee)["branch_computations"]
        if len(branches) != len(arguments):
            raise ValueError("a conditional takes one operand for each branch")
        if all(argument is arguments[0] for argument in arguments):
            operands = self._arrays(arguments[:1])
        else:
            groups = [self._arrays([argument]) for argument in arguments]
            operands = _flatten(groups)
            branches = tuple(_taking_all(groups, *each) for each in enumerate(branches))
        return self._emit("conditional", index + operands, type_, {"branch_computations": branches})


def _taking_all(groups: list[list[Op]], own: int, branch: Computation) -> Computation:
    """A branch that receives every group of operands, and reads its own."""
    builder = Builder()
    parameters = [[builder.parameter(operand.array) for operand in group] for group in groups]
    results = builder.call(branch, parameters[own])
    verify_op(builder.ops[len(builder.parameters)])
    return builder.build(branch.name, results)
