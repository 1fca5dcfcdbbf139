"""Fuses `softmax(f(q @ k)) @ v` into one kernel, so that the scores never reach memory.

`f` is any pointwise work, such as a scale, a bias and a mask. Nothing else may read the scores or
the weights: a training step keeps its weights for the backward pass, and so is left alone.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Collection, Mapping, Sequence

from hotplate.ir.builder import Builder
from hotplate.ir.graph import Computation, Module, Op
from hotplate.ir.opcodes import ELEMENTWISE
from hotplate.ir.rewriting import inline, map_computations, remove_dead_code, reopened
from hotplate.ir.types import BF16, F16, F32, ArrayType
from hotplate.kernel.arithmetic import identity_of, plain_combiner
from hotplate.kernel.attention import lower_attention
from hotplate.kernel.contraction import size_of
from hotplate.kernel.contraction_lowering import REARRANGING
from hotplate.kernel.views import NotStrided, View, factor
from hotplate.passes.context import PassContext

LARGEST_HEAD = 256
_LONGEST_CHAIN = 10
_TYPES = (F16, BF16, F32)


class _Mismatch(Exception):
    """This is not attention."""


def fuse_attention(module: Module, context: PassContext) -> Module:
    # The running softmax rounds otherwise than the plain one.
    return module if context.settings.strict else map_computations(module, _fuse_all)


def _fuse_all(computation: Computation) -> Computation:
    if not any(op.opcode == "dot" for op in computation.ops):
        return computation
    users = computation.users()
    for result in computation.results:
        users[result].append(result)
    b, values = reopened(computation)
    fused: set[Op] = set()
    for op in computation.ops:
        if op.opcode == "dot" and (found := _attention(op, users, fused)):
            fused.add(op)
            b.location = op.location
            (values[op],) = b.fusion("attention", found[0], [values[x] for x in found[1]])
        elif op not in values:
            values[op] = b.insert(op.with_operands([values[x] for x in op.operands]))
    if not fused:
        return computation
    return remove_dead_code(b.build(computation.name, [values[op] for op in computation.results]))


def _attention(
    mix: Op, users: Mapping[Op, list[Op]], fused: Collection[Op]
) -> tuple[Computation, list[Op]] | None:
    """The body and operands of the fusion that ends in a product, if there is one."""
    for side in (0, 1):
        try:
            weights, views = _behind(mix.operands[side], {"convert", *REARRANGING})
            scores, dimension, softmax = _softmax(weights)
            chain = _from_product(scores, _LONGEST_CHAIN)
            inside = {*chain, *softmax, *views, mix}
            escapes = any(
                user not in inside or user is op for op in inside - {mix} for user in users[op]
            )
            types = [x.dtype for op in (chain[0], mix) for x in (op, *op.operands)]
            _require(not escapes and chain[0] not in fused and mix.operands[1 - side] not in inside)
            _require(all(t in _TYPES for t in types) and types[1::3] == types[2::3])
            _require(_summed_length(mix, side, views, dimension) == scores.shape[dimension] > 1)
            body, operands = _body(chain, softmax, [*views, mix])
            kernel = lower_attention(body).kernel
            _require(max(size_of(kernel.depth), size_of(kernel.features)) <= LARGEST_HEAD)
            return body, operands
        except (_Mismatch, NotStrided):
            continue
    return None


def _require(condition: object) -> None:
    if not condition:
        raise _Mismatch


def _behind(op: Op, opcodes: Collection[str]) -> tuple[Op, list[Op]]:
    """What some operations begin with, and those operations in order."""
    passed: list[Op] = []
    while op.opcode in opcodes and op.dtype in _TYPES:
        passed.insert(0, op)
        op = op.operands[0]
    return op, passed


def _is_number(op: Op, value: float) -> bool:
    op, _ = _behind(op, {"broadcast"})
    return (
        op.opcode == "constant" and op.array.size == 1 and op.attrs["value"].array.item() == value
    )


def _along_rows(op: Op, opcode: str) -> tuple[Op, int, list[Op]]:
    """For a reduction that is broadcast back: its input, its dimension, and the operations."""
    passing = {"broadcast", "convert", "reshape"}
    reduce, after = _behind(op, passing)
    if reduce.opcode == "maximum":  # JAX takes the maximum with -inf once more.
        rest = [x for x in reduce.operands if not _is_number(x, -math.inf)]
        _require(len(rest) == 1)
        (reduce, before), after = _behind(rest[0], passing), [reduce, *after]
        after = before + after
    _require(reduce.opcode == "reduce" and plain_combiner(reduce.attrs["to_apply"]) == opcode)
    _require(len(reduce.attrs["dimensions"]) == 1 and reduce.operands[0].shape == op.shape)
    _require(_is_number(reduce.operands[1], identity_of(opcode, F32)))
    (dimension,) = reduce.attrs["dimensions"]
    expected = list(View.of(reduce.array).dimensions)
    expected.insert(dimension, factor(op.shape[dimension], 0))
    _require(
        functools.reduce(View.through, after, View.of(reduce.array)).dimensions == tuple(expected)
    )
    source, before = _behind(reduce.operands[0], {"convert"})
    return source, dimension, [*before, reduce, *after]


def _softmax(weights: Op) -> tuple[Op, int, list[Op]]:
    """The input of a softmax, its dimension, and its operations in order."""
    _require(weights.opcode == "divide")
    powers, total = weights.operands
    _require(powers.opcode == "exponential" and powers.operands[0].opcode == "subtract")
    scores, largest = powers.operands[0].operands
    summed, dimension, summing = _along_rows(total, "add")
    searched, same_dimension, searching = _along_rows(largest, "maximum")
    _require(summed is powers and dimension == same_dimension)
    _require(searched is _behind(scores, {"convert"})[0])
    return scores, dimension, [*searching, powers.operands[0], powers, *summing, weights]


def _from_product(op: Op, steps: int) -> list[Op]:
    """A product, and the pointwise operations that lead from it to `op`."""
    if op.opcode == "dot":
        return [op]
    if steps and (op.opcode in ELEMENTWISE or op.opcode in REARRANGING):
        for operand in op.operands:
            try:
                return [*_from_product(operand, steps - 1), op]
            except _Mismatch:
                continue
    raise _Mismatch


def _summed_length(mix: Op, side: int, views: Sequence[Op], dimension: int) -> int:
    """The length of a product's sum, which must run along that dimension of the weights."""
    weights = View.of((views[0].operands[0] if views else mix.operands[side]).array)
    viewed = functools.reduce(View.through, views, weights)
    summed = mix.attrs["dimensions"][side]
    _require([viewed.dimensions[d] for d in summed] == [weights.dimensions[dimension]])
    return int(mix.operands[side].shape[summed[0]])


def _function(
    name: str, ops: Sequence[Op], first: Sequence[Op] = ()
) -> tuple[Computation, list[Op]]:
    """Some operations as a function, with the scalars and broadcasts that they read."""
    b = Builder()
    arguments = list(first)
    values = {x: b.parameter(ArrayType(x.dtype, x.shape)) for x in first}

    def value(x: Op, *, is_factor: bool) -> Op:
        if x in values:
            return values[x]
        if not is_factor and (x.opcode == "broadcast" or (x.opcode == "constant" and not x.shape)):
            return b.insert(x.with_operands([value(y, is_factor=False) for y in x.operands]))
        arguments.append(x)
        return b.parameter(ArrayType(x.dtype, x.shape))

    for op in ops:
        if op not in values:
            operands = [value(x, is_factor=op.opcode == "dot") for x in op.operands]
            values[op] = b.insert(op.with_operands(operands))
    return b.build(name, [values[ops[-1]]]), arguments


def _body(chain: list[Op], softmax: list[Op], mixing: list[Op]) -> tuple[Computation, list[Op]]:
    scoring, operands = _function("scores", chain)
    normalising, others = _function(
        "softmax", [op for op in softmax if op not in chain], chain[-1:]
    )
    mix, (_, values) = _function("mix", mixing, softmax[-1:])
    _require(len(others) == 1)
    b = Builder()
    *factors, last = (b.parameter(ArrayType(x.dtype, x.shape)) for x in (*operands, values))
    weights = inline(b, normalising, b.fusion("contraction", scoring, factors))
    return b.build("attention", b.fusion("contraction", mix, [*weights, last])), [*operands, values]
