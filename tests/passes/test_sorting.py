"""Sorts reduce to the kernels that order rows, and give XLA's results to the bit."""

import hlo
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from hotplate.frontend import import_program
from hotplate.passes.simplify import simplify
from hotplate.passes.sorting import wrap_sorts

RNG = np.random.default_rng(0)
FLOATS = RNG.choice(np.float32([0, -0.0, np.nan, np.inf, -np.inf, 1.5, -2, 3]), (3, 70))
INTEGERS = RNG.integers(-3, 3, (3, 70), np.int32) << 29

CASES = {
    "floats": (jnp.sort, FLOATS, 1),
    "first axis": (lambda x: jnp.sort(x, axis=0), FLOATS, 1),
    "unsigned": (jnp.sort, INTEGERS.view(np.uint32), 1),
    "booleans": (jnp.sort, INTEGERS > 0, 1),
    "bf16": (jnp.sort, FLOATS.astype(jnp.bfloat16), 1),
    "argsort": (lambda x: jnp.argsort(x, descending=True), FLOATS, 1),
    "ranks": (lambda x: jnp.argsort(jnp.argsort(x)), FLOATS, 1),
    "ranks across": (lambda x: jnp.argsort(jnp.argsort(x), 0), FLOATS, 3),
    "bytes": (jnp.argsort, (INTEGERS >> 24).astype(np.uint8), 1),
    "two keys": (lambda x: lax.sort((INTEGERS, x, -x), num_keys=2), FLOATS, 2),
    "wide key": (jnp.argsort, FLOATS.astype(np.float64) + RNG.random(70) * 1e-12, 2),
}


def kinds(module):
    return [op.attrs["kind"] for op in module.entry.ops if op.opcode == "fusion"]


def assert_same_bits_as_xla(function, x):
    with jax.enable_x64():
        found, expected = (
            jax.tree.leaves(jax.jit(function)(jax.device_put(x, jax.devices(platform)[0])))
            for platform in ("hotplate", "cpu")
        )
    assert [leaf.tobytes() for leaf in found] == [leaf.tobytes() for leaf in expected]


@pytest.mark.parametrize(("function", "x", "sorts"), CASES.values(), ids=CASES)
def test_jax_comparators_are_recognised(function, x, sorts):
    with jax.enable_x64():
        program = import_program(jax.jit(function).lower(x).as_text())
    assert kinds(hlo.transform(wrap_sorts, hlo.transform(simplify, program))) == ["sort"] * sorts
    assert_same_bits_as_xla(function, x)


@pytest.mark.parametrize(("k", "kind"), [(5, "topk"), (66, "sort")])
def test_top_k(k, kind):
    program = f"""x = f32[3,70] parameter(0)
    ROOT best = (f32[3,{k}], s32[3,{k}]) topk(x), k={k}, largest=false"""
    assert kinds(hlo.transform(wrap_sorts, program)) == [kind]
    hlo.check_runs(program, [FLOATS])
    assert_same_bits_as_xla(lambda x: lax.top_k(x, k), FLOATS)


COMPARATORS = {
    "ROOT r = pred[] compare(b, a), direction=LT": "sort",
    "x = f16[] abs(c) y = f16[] abs(d) ROOT r = pred[] compare(x, y), direction=GT": "sort",
    "x = f16[] subtract(c, d) z = f16[] constant(0) "
    "ROOT r = pred[] compare(x, z), direction=LT": "argsort",
    "x = s8[] minimum(a, b) ROOT r = pred[] compare(x, b), direction=NE": "argsort",
}


@pytest.mark.parametrize(("lines", "kind"), COMPARATORS.items())
def test_any_comparator_on_any_axis(lines, kind):
    program = f"""
    less {{ a = s8[] parameter(0) b = s8[] parameter(1) c = f16[] parameter(2)
      d = f16[] parameter(3) {lines} }}
    ENTRY main {{ x = s8[2,40,3] parameter(0) y = f16[2,40,3] parameter(1)
      ROOT s = (s8[2,40,3], f16[2,40,3]) sort(x, y), dimensions={{1}}, is_stable=true,
        to_apply=less }}
    """
    assert kinds(hlo.transform(wrap_sorts, program)) == [kind]
    hlo.check_runs(program)
