"""Checks that a module is well formed: its order, its attributes and its types."""

from __future__ import annotations

from hotplate.ir.graph import Computation, Module, Op
from hotplate.ir.opcodes import ATTRIBUTES
from hotplate.ir.type_rules import RULES, require
from hotplate.ir.types import ArrayType, TupleType

_REQUIRED = {
    opcode: frozenset(name for name in names if not name.endswith("?"))
    for opcode, names in ATTRIBUTES.items()
}


class VerificationError(ValueError):
    """A graph breaks a rule of the IR."""


def verify(program: Module | Computation) -> None:
    """Raises `VerificationError` at the first fault in a program or in anything that it calls."""
    pending = [program.entry if isinstance(program, Module) else program]
    seen = set(pending)
    while pending:
        computation = pending.pop()
        try:
            _verify_computation(computation)
        except ValueError as error:
            raise VerificationError(f"in {computation.name}: {error}") from None
        for op in computation.ops:
            pending += [callee for callee in dict.fromkeys(op.called()) if callee not in seen]
            seen.update(op.called())


def _verify_computation(computation: Computation) -> None:
    defined: set[Op] = set()
    for op in computation.ops:
        if op in defined or not defined.issuperset(op.operands):
            raise ValueError(f"{op!r} is listed twice, or before one of its operands")
        verify_op(op)
        defined.add(op)
    parameters = computation.parameters
    require(
        {op for op in defined if op.opcode == "parameter"} == set(parameters)
        and [op.attrs["number"] for op in parameters] == list(range(len(parameters))),
        "the parameters are not the listed ones, numbered in order",
    )
    require(defined.issuperset(computation.results), "a result is not among the operations")
    require(
        all(isinstance(op.type, ArrayType) for op in computation.results), "a result is a tuple"
    )


def verify_op(op: Op) -> None:
    """Checks one operation against its operands and its callees' signatures."""
    try:
        require(op.opcode in RULES, "there is no such operation")
        if missing := _REQUIRED[op.opcode] - op.attrs.keys():
            raise ValueError(f"the attribute {min(missing)} is missing")
        if op.opcode != "get-tuple-element":
            require(not any(isinstance(x.type, TupleType) for x in op.operands), "it reads a tuple")
        RULES[op.opcode](op)
    except ValueError as error:
        raise _fault(op, str(error)) from None
    except (ArithmeticError, AttributeError, LookupError, TypeError):
        # A rule reads operands and attributes as if they had the right number and form.
        raise _fault(op, "its operands, attributes and result do not fit together") from None


def _fault(op: Op, reason: str) -> VerificationError:
    operands = ", ".join(repr(operand.type) for operand in op.operands)
    return VerificationError(f"{op.type!r} {op.opcode}({operands}): {reason}")
