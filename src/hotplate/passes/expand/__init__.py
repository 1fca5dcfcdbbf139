"""Replaces the operations that have no kernel: by simpler ones if small, else by library calls."""

from __future__ import annotations

from hotplate.ir.graph import Module
from hotplate.ir.rewriting import rewrite_module
from hotplate.passes.context import PassContext
from hotplate.passes.expand import factorisations, fourier, lapack

EXPANDERS = {
    "cholesky": factorisations.expand_cholesky,
    "custom-call": lapack.expand_custom_call,
    "fft": fourier.expand_fft,
    "triangular-solve": factorisations.expand_triangular_solve,
}


def expand(module: Module, context: PassContext) -> Module:
    return rewrite_module(module, EXPANDERS)
