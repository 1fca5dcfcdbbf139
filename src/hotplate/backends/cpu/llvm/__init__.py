"""A small, fast builder of LLVM IR text.

No LLVM pass runs on what is built, so the builder does the few things that matter itself: it turns
variables into phis, folds integer constants, reuses equal expressions, and lifts pure operations
out of the loops that they do not depend on. It does not remove dead code, nor move or merge loads.

    module = Module(target)
    b = module.kernel()
    source, result = b.argument(0, F32), b.argument(1, F32)
    total = b.variable(b.const(0.0, F32, 8))
    with b.loop(0, b.slot(0, S64), 8) as i:
        total.value += b.load(source + i, 8) * 2.0
    b.store(result, b.fold(total.value, operator.add))
    text = module.text()
"""

from hotplate.backends.cpu.llvm.builder import Builder
from hotplate.backends.cpu.llvm.control import Variable
from hotplate.backends.cpu.llvm.module import SCRATCH_BYTES, KernelBuilder, Module
from hotplate.backends.cpu.llvm.values import Operand, Pointer, Value

__all__ = [
    "SCRATCH_BYTES",
    "Builder",
    "KernelBuilder",
    "Module",
    "Operand",
    "Pointer",
    "Value",
    "Variable",
]
