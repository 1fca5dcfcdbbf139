"""Importers of calls, composites, loops, branches, tuples and tokens."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from jaxlib.mlir import ir

from hotplate.frontend.operations import top_k
from hotplate.frontend.scope import Importer, Scope, Value, flatten, nest
from hotplate.ir.graph import Op
from hotplate.ir.types import S32, TOKEN_TYPE


def _call(scope: Scope, op: ir.Operation, *operands: Value, key: str = "callee") -> list[Value]:
    callee = scope.program.function(op.attributes[key].value)
    return nest(op.results, scope.call(callee, flatten(operands)))


def _composite(scope: Scope, op: ir.Operation, *operands: Value) -> Op | Sequence[Value]:
    name = op.attributes["name"].value
    if name == "chlo.erf":
        return scope.unary("erf", *flatten(operands))
    if name == "chlo.top_k":
        return top_k(scope, op, *flatten(operands))
    return _call(scope, op, *operands, key="decomposition")


def _regions(scope: Scope, regions: Iterable[ir.Region]) -> tuple[list[Scope], list[Op]]:
    """Sibling regions, and everything that any of them captures."""
    inner = [Scope(scope.program, scope, region) for region in regions]
    return inner, list(dict.fromkeys(value for region in inner for value in region.captured))


def _while(scope: Scope, op: ir.Operation, *state: Value) -> list[Value]:
    (condition, body), captures = _regions(scope, op.regions)
    results = scope.while_loop(
        condition.close("condition", captures),
        body.close("body", captures, carry=True),
        [*flatten(state), *captures],
    )
    return nest(op.results, results)


def _branch(scope: Scope, op: ir.Operation, index: Op, regions: list[ir.Region]) -> list[Value]:
    inner, captures = _regions(scope, regions)
    branches = [branch.close("branch", captures) for branch in inner]
    return nest(op.results, scope.conditional(scope.convert(index, S32), branches, captures))


def _barrier(scope: Scope, op: ir.Operation, *operands: Value) -> list[Value]:
    flat = flatten(operands)
    return nest(op.results, scope.emit_many("opt-barrier", flat, [x.array for x in flat]))


def _after_all(scope: Scope, op: ir.Operation, *tokens: Op) -> Op:
    return scope.emit("after-all", tokens, TOKEN_TYPE)


IMPORTERS: dict[str, Importer] = {
    "func.call": _call,
    "stablehlo.after_all": _after_all,
    "stablehlo.case": lambda scope, op, index: _branch(scope, op, index, list(op.regions)),
    "stablehlo.composite": _composite,
    "stablehlo.create_token": _after_all,
    "stablehlo.get_tuple_element": lambda scope, op, x: [x[op.attributes["index"].value]],
    "stablehlo.if": lambda scope, op, flag: _branch(scope, op, flag, list(op.regions)[::-1]),
    "stablehlo.optimization_barrier": _barrier,
    "stablehlo.tuple": lambda scope, op, *elements: [elements],
    "stablehlo.while": _while,
}
