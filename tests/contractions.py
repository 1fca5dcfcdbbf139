"""Runs the contractions of a program as machine code, for any CPU target and any schedule."""

import functools

import hlo
import native
import numpy as np

from hotplate.backends.cpu.backend import CpuBackend
from hotplate.backends.cpu.linker import link
from hotplate.ir.evaluator import evaluate, evaluate_op
from hotplate.kernel.contraction_lowering import lower_contraction
from hotplate.passes.products.prepare import prepare_products
from hotplate.passes.products.rewrite import rewrite_products

GUARD = 64


def rewriter(module, context):
    return rewrite_products(prepare_products(module, context), context)


def rewritten(program, target=None, **options):
    return hlo.transform(rewriter, program, target, **options)


def kernels(module):
    fusions = [op for op in module.entry.ops if op.opcode == "fusion"]
    return [lower_contraction(op.attrs["calls"]).kernel for op in fusions]


@functools.cache
def _compiled(unit, target):
    backend = CpuBackend(target, strict=False)
    return backend.compile(backend.emit(unit))


def run_fusion(op, operands, target, choose=None):
    """`choose` picks a schedule from the candidates."""
    backend, call = CpuBackend(target, strict=False), lower_contraction(op.attrs["calls"])
    (step,) = backend.launches(call, choose and choose(backend.candidates(call))).steps
    routines = [_compiled(unit, target) for unit in backend.routines(step.unit)]
    image = link([_compiled(step.unit, target)], routines)
    results = [np.full(t.nbytes + GUARD, 0xFF, np.uint8) for t in op.type.elements]
    native.run_image(image, target, [*map(np.array, operands), *results], step.constants)
    assert all((result[-GUARD:] == 0xFF).all() for result in results), "wrote out of bounds"
    return tuple(
        result[:-GUARD].view(t.dtype.numpy).reshape(t.shape)
        for result, t in zip(results, op.type.elements)
    )


def check(program, target, choose=None, inputs=None, tolerance=None):
    """Compares a program, with its contractions compiled, to the evaluator. Returns its kernels."""
    module = rewritten(program, target, evaluated=False)
    inputs = hlo.arguments(program) if inputs is None else inputs
    values = dict(zip(module.entry.parameters, inputs))
    for op in module.entry.ops:
        operands = [values[x] for x in op.operands]
        if op.opcode == "fusion":
            values[op] = run_fusion(op, operands, target, choose)
        elif op.opcode == "get-tuple-element":
            values[op] = operands[0][op.attrs["index"]]
        elif op.opcode != "parameter":
            values[op] = evaluate_op(op, operands)
    found = [np.asarray(values[op]) for op in module.entry.results]
    hlo.assert_agree(found, evaluate(hlo.module(program), inputs), tolerance)
    return kernels(module)
