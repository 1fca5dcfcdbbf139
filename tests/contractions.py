"""Runs the contractions of a program as machine code, for any CPU target and any schedule."""

import ctypes
import functools
import mmap
import struct

import hlo
import native
import numpy as np

from hotplate.backends.cpu.backend import CpuBackend
from hotplate.backends.cpu.linker import link
from hotplate.backends.cpu.llvm import SCRATCH_BYTES
from hotplate.ir.evaluator import evaluate, evaluate_op
from hotplate.kernel.contraction_lowering import lower_contraction
from hotplate.passes.products.prepare import prepare_products
from hotplate.passes.products.rewrite import rewrite_products
from hotplate.targets.cpu import runs_here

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
    if runs_here(target) and target.architecture == "x86_64":
        _run_between_fences(image, step.constants, [*operands, *(r[:-GUARD] for r in results)])
    return tuple(
        result[:-GUARD].view(t.dtype.numpy).reshape(t.shape)
        for result, t in zip(results, op.type.elements)
    )


def _run_between_fences(image, constants, arrays):
    """With each array against a page that cannot be read, so that a stray load is a crash."""
    libc, page = ctypes.CDLL(None), mmap.PAGESIZE

    def address(memory):
        return ctypes.addressof(ctypes.c_char.from_buffer(memory))

    code = mmap.mmap(-1, len(image.code), prot=mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC)
    code[:] = image.code
    for offset, symbol in image.imports:
        struct.pack_into("Q", code, offset, ctypes.cast(libc[symbol], ctypes.c_void_p).value)
    kernel = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3)(address(code) + image.entries[0])
    scratch = mmap.mmap(-1, SCRATCH_BYTES)
    one_thread = struct.pack("5Q", 0, 0, address(scratch), 0, 1)
    for at_end in (True, False):
        memories, starts = [], []
        for data in (array.tobytes() for array in arrays):
            size = len(data) + -len(data) % page
            memories.append(memory := mmap.mmap(-1, size + 2 * page))
            start = page + (size - len(data)) * at_end
            memory[start : start + len(data)] = data
            starts.append(address(memory) + start)
            for fence in (0, page + size):
                assert libc.mprotect(ctypes.c_void_p(address(memory) + fence), page, 0) == 0
        kernel(struct.pack(f"{len(starts)}Q", *starts), constants, one_thread)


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
