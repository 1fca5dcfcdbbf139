"""Rules for calls, tuples and conditionals."""

from __future__ import annotations

from collections.abc import Sequence

from hotplate.ir.builder import Builder
from hotplate.ir.graph import Computation, Location, Op
from hotplate.ir.opcodes import ELEMENTWISE
from hotplate.ir.rewriting import Replacement, Rewrite, inline, map_called, rebuild, with_attrs
from hotplate.ir.types import TOKEN, leaves
from hotplate.passes.simplify.engine import Rules, Simplifier
from hotplate.passes.simplify.folding import MOST_ELEMENTS
from hotplate.passes.simplify.patterns import splat

RULES = Rules()

_SPECULATED = ELEMENTWISE | {
    "bitcast-convert", "broadcast", "concatenate", "constant", "dynamic-slice",
    "dynamic-update-slice", "iota", "pad", "parameter", "reduce", "reshape", "reverse", "slice",
    "transpose",
}  # fmt: skip
_MOST_SPECULATED_ELEMENTS = 1024


def is_free(x: Op) -> bool:
    """Whether a value costs nothing to make again inside a body or a branch."""
    while x.opcode == "broadcast":
        x = x.operands[0]
    return x.opcode == "iota" or (x.opcode == "constant" and x.array.size <= MOST_ELEMENTS)


def remake(b: Simplifier, x: Op) -> Op:
    """A value that `is_free`, in another computation."""
    return b.insert(x.with_operands([remake(b, operand) for operand in x.operands]))


@RULES.on("get-tuple-element")
def element_of_bundle(b: Simplifier, op: Op) -> Replacement:
    (source,) = op.operands
    return source.operands[op.attrs["index"]] if source.opcode == "bundle" else None


@RULES.on("call")
def inline_call(b: Simplifier, op: Op) -> Replacement:
    callee = op.attrs["to_apply"]
    at_call = _locating_at(op.location) if b.session.lacks_lines(callee) else None
    return inline(b, b.session.callee(callee), op.operands, at_call)


def _locating_at(location: Location | None) -> Rewrite:
    """JAX's own jitted functions name no line of the user's, so they take that of their call."""

    def locate(b: Builder, op: Op) -> Op:
        b.location = op.location = location
        if op.opcode not in ("conditional", "while"):
            return op
        return b.insert(map_called(op, lambda part: rebuild(part, locate)))

    return locate


@RULES.on("conditional")
def known_branch(b: Simplifier, op: Op) -> Replacement:
    index, *operands = op.operands
    branches = op.attrs["branch_computations"]
    chosen = 0 if len(branches) == 1 else splat(index)
    if chosen is None:
        return None
    return inline(b, branches[chosen if 0 <= chosen < len(branches) else -1], operands)


@RULES.on("conditional")
def simplify_branches(b: Simplifier, op: Op) -> Replacement:
    """Branches learn their constant arguments. If all are cheap, all run and one is selected."""
    index, *operands = op.operands

    def bind(inner: Simplifier, parameters: list[Op]) -> list[Op]:
        first = dict(zip(reversed(operands), reversed(parameters)))
        return [remake(inner, x) if is_free(x) else first[x] for x in operands]

    branches = op.attrs["branch_computations"]
    if not b.session.finished.issuperset(branches) or any(map(is_free, operands)):
        branches = tuple(b.session.simplify(branch, bind) for branch in branches)
        b.session.finished.update(branches)
    if not _are_cheap(branches) or any(type_.dtype is TOKEN for type_ in leaves(op.type)):
        return b.keep(with_attrs(op, branch_computations=branches))
    results = inline(b, branches[-1], operands)
    for number, branch in enumerate(branches[:-1]):
        candidates = inline(b, branch, operands)
        taken = b.compare("EQ", index, b.full_like(index, number))
        results = [b.select(taken, x, other) for x, other in zip(candidates, results)]
    return results


def _are_cheap(branches: Sequence[Computation]) -> bool:
    work = 0
    for branch in branches:
        for op in branch.ops:
            if op.opcode not in _SPECULATED:
                return False
            if op.opcode == "reduce":
                work += op.operands[0].array.size
            elif op.opcode not in ("parameter", "constant", "broadcast", "reshape"):
                work += op.array.size
        work += sum(result.array.size for result in branch.results)
    return work <= _MOST_SPECULATED_ELEMENTS
