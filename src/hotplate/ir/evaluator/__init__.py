"""What every operation means, in NumPy: the reference for tests and for constant folding.

It aims to be right and plain rather than quick. Floats are computed in a wider type and rounded
once for each operation; denormals are kept. It evaluates the program of a single device.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from hotplate.ir.errors import UnsupportedError
from hotplate.ir.evaluator import combining, elementwise, linear_algebra, movement
from hotplate.ir.evaluator.elementwise import Array
from hotplate.ir.graph import Computation, Module, Op
from hotplate.ir.opcodes import COLLECTIVES, ELEMENTWISE
from hotplate.ir.types import TupleType, leaves

_FUNCTIONS = elementwise.FUNCTIONS | movement.FUNCTIONS | linear_algebra.FUNCTIONS
_LANE_WISE = ELEMENTWISE | {"constant", "get-tuple-element", "parameter", "threefry"}


def evaluate(program: Module | Computation, arguments: Sequence[Any]) -> list[Array]:
    """The results of a program."""
    computation = program.entry if isinstance(program, Module) else program
    arrays = [np.asarray(argument) for argument in arguments]
    expected = [(op.dtype.numpy, op.shape) for op in computation.parameters]
    if [(array.dtype, array.shape) for array in arrays] != expected:
        types = ", ".join(repr(op.type) for op in computation.parameters)
        raise ValueError(f"{computation.name} takes arguments of types ({types})")
    with np.errstate(all="ignore"):
        return _run(computation, arrays)


def evaluate_op(op: Op, operands: Sequence[Any]) -> Any:
    """The value of one operation: an array, or a tuple of them if its type is a tuple."""
    with np.errstate(all="ignore"):
        return _value(op, operands)


def _run(computation: Computation, arguments: Sequence[Array]) -> list[Array]:
    last_user = {operand: op for op in computation.ops for operand in op.operands}
    last_user.update(dict.fromkeys(computation.results))  # type: ignore[arg-type]
    values: dict[Op, Any] = dict(zip(computation.parameters, arguments))
    for op in computation.ops:
        if op.opcode != "parameter":
            values[op] = _value(op, [values[operand] for operand in op.operands])
            for operand in op.operands:
                if last_user[operand] is op:
                    values.pop(operand, None)
    return [values[result] for result in computation.results]


def _value(op: Op, operands: Sequence[Any]) -> Any:
    if op.opcode in _FUNCTIONS:
        result = _FUNCTIONS[op.opcode](op, *operands)
        return result if isinstance(op.type, TupleType) else np.asarray(result)
    if op.opcode in combining.FUNCTIONS:
        results = combining.FUNCTIONS[op.opcode](op, _apply, operands)
    else:
        results = _control(op, operands)
    return tuple(results) if isinstance(op.type, TupleType) else np.asarray(results[0])


def _control(op: Op, operands: Sequence[Array]) -> Sequence[Array]:
    match op.opcode:
        case "call" | "fusion":
            return _run(next(op.called()), operands)
        case "conditional":
            branches, index = op.attrs["branch_computations"], int(operands[0])
            return _run(branches[index if 0 <= index < len(branches) else -1], operands[1:])
        case "while":
            while _run(op.attrs["condition"], operands)[0]:
                operands = _run(op.attrs["body"], operands)
            return operands
        case "after-all" | "partition-id" | "replica-id":
            return [np.zeros((), op.dtype.numpy)]
        case "custom-call" if op.attrs["custom_call_target"] != "Sharding":
            raise UnsupportedError(f"evaluating a call of {op.attrs['custom_call_target']}", op)
        case "collective-permute" if not op.attrs["source_target_pairs"]:
            return [np.zeros_like(operands[0])]
    if op.opcode in COLLECTIVES:
        groups = op.attrs.get("replica_groups") or op.attrs.get("source_target_pairs", ())
        if any(any(group) for group in groups) or leaves(op.type)[0].shape != operands[0].shape:
            raise UnsupportedError(f"evaluating {op.opcode} over several devices", op)
    return operands


def _is_lane_wise(computation: Computation) -> bool:
    """Whether a function of scalars gives the right results when it is handed whole arrays."""
    return all(
        _is_lane_wise(next(op.called()))
        if op.opcode in ("call", "fusion")
        else op.opcode in _LANE_WISE and not any(leaf.shape for leaf in leaves(op.type))
        for op in computation.ops
    )


def _apply(computation: Computation, arguments: Sequence[Array]) -> list[Array]:
    """A function of scalars, at each position of some arrays."""
    arguments = np.broadcast_arrays(*arguments)
    shape = arguments[0].shape
    if _is_lane_wise(computation):
        return [np.broadcast_to(result, shape) for result in _run(computation, arguments)]
    results = [np.empty(shape, result.dtype.numpy) for result in computation.results]
    for index in np.ndindex(shape):
        scalars = _run(computation, [np.asarray(argument[index]) for argument in arguments])
        for result, scalar in zip(results, scalars):
            result[index] = scalar
    return results
