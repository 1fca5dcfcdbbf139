"""The walk over MLIR's functions and regions.

Two things change on the way in. Tuples are flattened: while importing, one is a Python tuple of
values. And a region no longer sees the values around it: what it captures becomes a parameter.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

from jaxlib.mlir import ir

from hotplate.frontend.decoding import MlirLocation, array_type, integers
from hotplate.ir.builder import Builder
from hotplate.ir.errors import CompileError, UnsupportedError
from hotplate.ir.graph import Computation, Op
from hotplate.ir.types import ArrayType

T = TypeVar("T")
Value: TypeAlias = "Op | tuple[Value, ...]"
Importer: TypeAlias = Callable[..., Op | Sequence[Value]]
"""`importer(scope, op, *operands)` gives the one result of an MLIR operation, or all of them."""

TERMINATORS = frozenset({"func.return", "stablehlo.return", "sdy.return", "mhlo.return"})


class Program:
    """What all scopes share: the functions, each imported once, and the decoded attributes."""

    def __init__(
        self, source: ir.Module, importers: Mapping[str, Importer], partitions: int
    ) -> None:
        self.source = source
        self.importers = importers
        self.partitions = partitions
        self.symbols: dict[str, ir.Operation] = {
            op.attributes["sym_name"].value: op.operation
            for op in source.body.operations
            if "sym_name" in op.attributes
        }
        self.decoded: dict[Any, Any] = {}
        self._functions: dict[str, Computation | None] = {}

    def main(self) -> ir.Operation:
        functions = [op for op in self.symbols.values() if op.name == "func.func"]
        if "main" not in self.symbols and len(functions) != 1:
            raise CompileError("the program has no function named main")
        return self.symbols["main"] if "main" in self.symbols else functions[0]

    def function(self, name: str) -> Computation:
        if name not in self._functions:
            op = self.symbols[name]
            if op.name != "func.func" or not len(op.regions[0].blocks):
                raise CompileError(f"the function {name} has no body")
            self._functions[name] = None
            self._functions[name] = Scope(self, None, op.regions[0]).close(name)
        function = self._functions[name]
        if function is None:
            raise UnsupportedError(f"the recursive function {name}")
        return function


class Scope(Builder):
    """One region, imported on construction. `close` turns it into a computation."""

    def __init__(self, program: Program, parent: Scope | None, region: ir.Region) -> None:
        super().__init__()
        self.program = program
        self.parent = parent
        self.captured: dict[Op, Op] = {}
        """For each value of the parent that the region reads, what stands for it here."""
        self.values: dict[ir.Value, Value] = {}
        block, owner = region.blocks[0], region.owner.operation
        arguments = list(block.arguments)
        leaves = [self.parameter(leaf) for leaf in self.leaf_types(arguments, owner)]
        self.values.update(zip(arguments, nest(arguments, leaves)))
        self.results = flatten(self.import_block(block))

    def import_block(self, block: ir.Block) -> list[Value]:
        """Imports a block whose arguments are already in `values`, and gives what it returns."""
        values, importers = self.values, self.program.importers
        for view in block.operations:
            op = view.operation
            name = op.name
            operands = [values.get(operand) or self.lookup(operand) for operand in op.operands]
            self.location = MlirLocation(op, self.program.source)
            importer = importers.get(name)
            if importer is None:
                if name in TERMINATORS:
                    return operands
                raise UnsupportedError(f"the operation {name}", self.location)
            result = importer(self, op, *operands)
            if isinstance(result, Op):
                values[op.result] = result
            else:
                values.update(zip(op.results, result))
        raise CompileError("a block of the program does not end in a return")

    def lookup(self, value: ir.Value) -> Value:
        if value not in self.values:
            assert self.parent is not None
            self.values[value] = self._capture(self.parent.lookup(value))
        return self.values[value]

    def _capture(self, outer: Value) -> Value:
        if isinstance(outer, tuple):
            return tuple(map(self._capture, outer))
        if outer.opcode == "constant":
            return self.insert(outer.with_operands(()))
        if outer not in self.captured:
            self.captured[outer] = Op("parameter", (), outer.type)
        return self.captured[outer]

    def close(self, name: str, captures: Iterable[Op] = (), *, carry: bool = False) -> Computation:
        """The computation, with a parameter for each capture. `carry` returns them too."""
        own = list(self.parameters)
        for outer in captures:
            inner = self.captured.get(outer) or Op("parameter", (), outer.type)
            inner.attrs = {"number": len(self.parameters)}
            self.parameters.append(inner)
        added = self.parameters[len(own) :]
        self.ops[len(own) : len(own)] = added
        return self.build(name, [*self.results, *added] if carry else self.results)

    def region(self, op: ir.Operation, index: int = 0) -> Computation:
        """A region that stands alone, such as a reducer or a comparator."""
        scope = Scope(self.program, self, op.regions[index])
        if scope.captured:
            what = f"a region of {op.name} that reads a variable from outside"
            raise UnsupportedError(what, self.location)
        return scope.close(op.name.rpartition(".")[2])

    # Types and attributes. MLIR interns them, so each distinct one is decoded once.

    def type_of(self, type_: ir.Type, user: ir.Operation) -> ArrayType:
        decoded: ArrayType | None = self.program.decoded.get(type_)
        if decoded is None:
            decoded = self.program.decoded[type_] = array_type(type_, user)
        return decoded

    def result_type(self, op: ir.Operation) -> ArrayType:
        return self.type_of(op.result.type, op)

    def leaf_types(self, values: Iterable[ir.Value], user: ir.Operation) -> list[ArrayType]:
        return [self.type_of(leaf, user) for value in values for leaf in _leaves(value.type)]

    def attribute(self, op: ir.Operation, name: str, decode: Callable[[Any], T]) -> T:
        attribute = op.attributes[name]
        decoded: T | None = self.program.decoded.get((attribute, decode))
        if decoded is None:
            decoded = self.program.decoded[attribute, decode] = decode(attribute)
        return decoded

    def integers(
        self, op: ir.Operation, name: str, default: tuple[int, ...] | None = None
    ) -> tuple[int, ...]:
        if default is not None and name not in op.attributes:
            return default
        return self.attribute(op, name, integers) or default or ()


def scalar_attribute(op: ir.Operation, name: str, default: Any = None) -> Any:
    """A number, flag or string, or `default` if the operation has none."""
    return op.attributes[name].value if name in op.attributes else default


def flatten(values: Iterable[Value]) -> list[Op]:
    flat: list[Op] = []
    for value in values:
        flat += [value] if isinstance(value, Op) else flatten(value)
    return flat


def nest(values: Iterable[ir.Value], leaves: Iterable[Op]) -> list[Value]:
    """Groups flat values as the types of `values` do. Leaves left over are dropped."""
    remaining = iter(leaves)
    return [_nest(value.type, remaining) for value in values]


def _nest(type_: ir.Type, leaves: Iterator[Op]) -> Value:
    if isinstance(type_, ir.TupleType):
        return tuple(_nest(type_.get_type(i), leaves) for i in range(type_.num_types))
    return next(leaves)


def _leaves(type_: ir.Type) -> list[ir.Type]:
    if isinstance(type_, ir.TupleType):
        return [leaf for i in range(type_.num_types) for leaf in _leaves(type_.get_type(i))]
    return [type_]
