"""Wraps each sizeable product, with the work that `selection.py` gives it, in a fusion."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

from hotplate.ir.builder import Builder
from hotplate.ir.graph import Computation, Module, Op
from hotplate.ir.rewriting import map_computations, remove_dead_code, reopened, structure
from hotplate.ir.types import ArrayType
from hotplate.kernel.contraction import MOST_ARRAYS, Contraction, size_of, trailing_run
from hotplate.kernel.contraction_lowering import PRODUCTS, lower_contraction
from hotplate.kernel.views import NotStrided
from hotplate.passes.context import PassContext
from hotplate.passes.products.capabilities import (
    Capabilities,
    capabilities_of,
    deserves_kernel,
    is_depthwise,
)
from hotplate.passes.products.selection import Group, Selection

_LONG_RUN = 32


class _Kernel(NamedTuple):
    body: Computation
    operands: list[Op]
    outputs: list[Op]
    product: Op


def rewrite_products(module: Module, context: PassContext) -> Module:
    capabilities = capabilities_of(context.target)
    bodies: dict[Hashable, Computation] = {}

    def rewrite(computation: Computation) -> Computation:
        products = [
            op for op in computation.ops if op.opcode in PRODUCTS and _is_ready(op, capabilities)
        ]
        if not products:
            return computation
        selection = Selection(computation, set(products), capabilities)
        kernels = [_choose(selection, product, bodies) for product in products]
        return _replace(computation, {op: kernel for kernel in kernels for op in kernel.outputs})

    return map_computations(module, rewrite)


def _is_ready(op: Op, capabilities: Capabilities) -> bool:
    """Whether a product deserves a kernel, and is as `prepare.py` leaves those that do."""
    window = op.attrs.get("window", ())
    if any(w.reversed or w.base_dilation > 1 for w in window):
        return False
    if any(w.low or w.high for w in window) and not is_depthwise(op):
        return False
    return deserves_kernel(op, capabilities)


def _choose(selection: Selection, product: Op, bodies: dict[Hashable, Computation]) -> _Kernel:
    best: tuple[int, Group, Computation, list[Op]] | None = None
    for group in selection.choices(product):
        body, operands = _extract(group, selection.position, bodies)
        try:
            kernel = lower_contraction(body).kernel
        except NotStrided:
            continue
        run = _minor_run(kernel)
        if len(kernel.arrays) <= MOST_ARRAYS and (best is None or run > best[0]):
            best = run, group, body, operands
        if best and best[0] == _LONG_RUN:
            break
    assert best, "a product alone always has strides"
    _, group, body, operands = best
    selection.accept(group)
    return _Kernel(body, operands, group.outputs, product)


def _minor_run(kernel: Contraction) -> int:
    """How many outputs can be stored together, up to enough. An epilogue may not chop that up."""
    output = len(kernel.arrays) - 1
    for group in (kernel.rows, kernel.columns):
        run = trailing_run(group)
        if run != group and run[-1].strides[output] == 1:
            return min(size_of(run), _LONG_RUN)
    return _LONG_RUN


def _extract(
    group: Group, position: dict[Op, int], bodies: dict[Hashable, Computation]
) -> tuple[Computation, list[Op]]:
    """A group as a function, and its arguments. Equal groups share a body, lowered once."""
    b = Builder()
    outside: dict[Op, Op] = {}

    def argument(x: Op) -> Op:
        if x not in outside:
            outside[x] = b.parameter(ArrayType(x.dtype, x.shape))
        return outside[x]

    def copy(op: Op, values: dict[Op, Op]) -> None:
        viewed = 1 if op.opcode == "dynamic-slice" else len(op.operands)
        operands = [values.get(x) or argument(x) for x in op.operands[:viewed]]
        values[op] = b.insert(op.with_operands([*operands, *map(argument, op.operands[viewed:])]))

    factors = []
    for operand, chain in zip(group.product.operands, group.chains):
        views: dict[Op, Op] = {}
        for op in reversed(chain):
            copy(op, views)
        factors.append(views.get(operand) or argument(operand))
    inside = {group.product: b.insert(group.product.with_operands(factors))}
    for op in sorted(group.epilogue, key=position.__getitem__):
        copy(op, inside)
    body = b.build("product", [inside[op] for op in group.outputs])
    return bodies.setdefault(structure(body), body), list(outside)


def _replace(computation: Computation, kernels: dict[Op, _Kernel]) -> Computation:
    """The computation with fusions. What one reads may have come later, and is then moved up."""
    b, values = reopened(computation)
    absorbed = {kernel.product: kernel for kernel in kernels.values()}
    for op in computation.ops:
        stack = [absorbed[op].outputs[0] if op in absorbed else op]
        while stack:
            top = stack[-1]
            kernel = kernels.get(top)
            operands = kernel.operands if kernel else top.operands
            if top in values:
                stack.pop()
            elif missing := [x for x in reversed(operands) if x not in values]:
                stack += missing
            elif kernel:
                b.location = kernel.product.location
                results = b.fusion("contraction", kernel.body, [values[x] for x in operands])
                values.update(zip(kernel.outputs, results))
            else:
                values[top] = b.insert(top.with_operands([values[x] for x in operands]))
    return remove_dead_code(b.build(computation.name, [values[op] for op in computation.results]))
