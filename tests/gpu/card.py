"""Helpers for the `on_card_*.py` tests, which need a GPU: a real one, or a simulated one.

`make test-gpu` runs those files on the machine's card, and `test_simulated.py` on the simulators.
"""

import contextlib
import os
from pathlib import Path

import hlo
import jax
import numpy as np
import pytest

from hotplate import compiler, frontend, runtime, settings
from hotplate.ir.evaluator import evaluate
from hotplate.passes.context import PassContext
from hotplate.passes.pipeline import Pipeline

only_simulated = pytest.mark.skipif(
    "SIMULATOR_LOG" not in os.environ, reason="only a stand-in driver logs what it is asked"
)


def device(ordinal=0):
    return runtime.default_devices(ordinal + 1, settings.current().target)[ordinal]


def compiled(program, **options):
    chosen = settings.Settings(verify=True, cache_dir=settings.current().cache_dir, **options)
    return compiler.compile_module(hlo.module(program), device().target, chosen)


def run(program, inputs, **options):
    return runtime.execute(compiled(program, **options), inputs, device())


def check(program, inputs=None, tolerance=None, **options):
    """Runs HLO on the card, and compares it with the evaluator."""
    inputs = hlo.arguments(program) if inputs is None else inputs
    found = run(program, inputs, **options)
    hlo.assert_agree(found, evaluate(hlo.module(program), inputs), tolerance)


def check_jax(function, *arguments, tolerance=1e-5):
    """Runs a function through JAX, on the card and on XLA's CPU."""
    found = jax.tree.leaves(jax.jit(function)(*arguments))
    with jax.default_device(jax.devices("cpu")[0]):
        expected = jax.tree.leaves(jax.jit(function)(*arguments))
    assert {one.platform for x in found for one in x.devices()} == {"hotplate"}
    hlo.assert_agree(list(map(np.asarray, found)), list(map(np.asarray, expected)), tolerance)


def optimised(function, *arguments, target=None):
    """A JAX function's module after a GPU's passes."""
    module = frontend.import_program(jax.jit(function).lower(*arguments).as_text())
    target = target or device().target
    return Pipeline.default(target.vendor).run(module, PassContext(target, settings.Settings()))


def kernel_kinds(function, *arguments, target=None):
    ops = optimised(function, *arguments, target=target).entry.ops
    return [op.attrs["kind"] for op in ops if op.opcode == "fusion"]


def normal(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


@contextlib.contextmanager
def driver_log():
    """Fills a list with what the stand-in driver is asked meanwhile, as (word, fields) pairs."""
    path, calls = Path(os.environ["SIMULATOR_LOG"]), []
    path.write_text("")
    yield calls
    for word, *fields in map(str.split, path.read_text().splitlines()):
        calls.append((word, dict(field.split("=") for field in fields)))
