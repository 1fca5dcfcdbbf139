"""Host memory inside a program, from JAX's annotations and from HLO text."""

import functools
import subprocess
import sys
from pathlib import Path

import hlo
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.ad_checkpoint import checkpoint_name

from hotplate import runtime
from hotplate.ir.types import DEVICE_MEMORY
from hotplate.passes.offloading import offload
from hotplate.plan.executable import AsyncDone, AsyncStart, Kernel, Sequence, walk
from hotplate.plugin.programs import find_program
from hotplate.settings import Settings

LAYERS, BATCH, WIDTH = 16, 512, 16
RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((BATCH, WIDTH), np.float32)
WEIGHTS = RANDOM.standard_normal((LAYERS, WIDTH, WIDTH), np.float32) / WIDTH
policies = jax.checkpoint_policies


def by_name(offloaded):
    return policies.save_and_offload_only_these_names(
        names_which_can_be_saved=[] if offloaded else ["input", "product"],
        names_which_can_be_offloaded=["input", "product"] if offloaded else [],
        offload_src="device",
        offload_dst="pinned_host",
    )


def layer(x, w):
    x = checkpoint_name(x, "input")
    return x + jnp.tanh(checkpoint_name(x @ w, "product"))


def unrolled(policy, weights, x):
    return functools.reduce(jax.checkpoint(layer, policy=policy), weights, x).sum()


def whole(policy, weights, x):
    return jax.checkpoint(lambda w, x: functools.reduce(layer, w, x).sum(), policy=policy)(
        weights, x
    )


def scanned(policy, weights, x, unroll=1):
    step = jax.checkpoint(layer, policy=policy)
    return jax.lax.scan(lambda x, w: (step(x, w), None), x, weights, unroll=unroll)[0].sum()


def nested(policy, weights, x):
    step = jax.checkpoint(layer, policy=policy)

    def block(x, ws):
        return jax.lax.scan(lambda x, w: (step(x, w), None), x, ws)[0], None

    return jax.lax.scan(block, x, weights.reshape(4, -1, WIDTH, WIDTH))[0].sum()


def gradient(model, policy, x=X):
    return jax.jit(jax.grad(functools.partial(model, policy))).lower(WEIGHTS, x).compile()


def executable_of(compiled):
    return find_program(compiled.runtime_executable().fingerprint).executable


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("model", [unrolled, whole, scanned])
def test_offloading_halves_the_memory_and_keeps_the_gradient(model):
    kept, offloaded = (gradient(model, by_name(choice)) for choice in (False, True))
    assert_close(offloaded(WEIGHTS, X), kept(WEIGHTS, X))
    before, after = kept.memory_analysis(), offloaded.memory_analysis()
    assert before.host_temp_size_in_bytes == 0
    assert after.host_temp_size_in_bytes >= LAYERS * X.nbytes
    assert after.temp_size_in_bytes <= before.temp_size_in_bytes / 2

    executable = executable_of(offloaded)
    on_device = [b for b in executable.buffers if not executable.allocations[b.allocation].space]
    assert max(buffer.size for buffer in on_device) < LAYERS * X.nbytes


@pytest.mark.parametrize("model", [unrolled, scanned])
def test_kernels_run_between_a_start_and_its_done(model):
    executable = executable_of(gradient(model, by_name(True)))
    hidden = {1: [], 2: []}
    for sequence in (each for each in walk(executable.main) if type(each) is Sequence):
        thunks = sequence.thunks
        for i, start in enumerate(thunks):
            if isinstance(start, AsyncStart) and (
                model is unrolled or sequence is not executable.main
            ):
                between = thunks[i : thunks.index(AsyncDone(start.event))]
                hidden[start.stream].append(any(isinstance(each, Kernel) for each in between))
    for stream in hidden.values():
        assert stream and sum(stream) >= 0.9 * len(stream)


@pytest.mark.parametrize("model", [unrolled, scanned])
def test_delays_change_nothing(model):
    compiled = gradient(model, by_name(True))
    expected = np.asarray(compiled(WEIGHTS, X))
    device = runtime.Device(settings=Settings(stream_delays=True, poison=True))
    for _ in range(20):
        (found,) = runtime.execute(executable_of(compiled), [WEIGHTS, X], device)
        np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("model", [nested, functools.partial(scanned, unroll=3)])
def test_other_loops(model):
    dots = policies.offload_dot_with_no_batch_dims("device", "pinned_host")
    expected = gradient(scanned, by_name(False))(WEIGHTS, X)
    for policy in dots, by_name(True):
        compiled = gradient(model, policy)
        assert_close(compiled(WEIGHTS, X), expected)
        assert compiled.memory_analysis().host_temp_size_in_bytes >= LAYERS // 2 * X.nbytes


def test_each_device_offloads_its_own_shard():
    x = jax.device_put(X, jax.NamedSharding(jax.sharding.Mesh(jax.devices()[:4], "i"), jax.P("i")))
    sharded, single = gradient(scanned, by_name(True), x), gradient(scanned, by_name(True))
    assert_close(sharded(WEIGHTS, x), single(WEIGHTS, X))
    host = [each.memory_analysis().host_temp_size_in_bytes for each in (sharded, single)]
    assert host[0] == host[1] / 4


def to_host(x):
    return jax.device_put(x, jax.memory.Space.Host)


def to_device(x):
    return jax.device_put(x, jax.memory.Space.Device)


def accumulate_rows(x):
    return jax.lax.scan(lambda total, row: (total + to_device(row), None), jnp.zeros(4), x)[0]


SMALL = np.arange(12, dtype=np.float32).reshape(3, 4)
PROGRAMS = {
    "unchanged": (lambda x: x, SMALL),
    "reshaped": (lambda x: to_device(x.reshape(-1)) + 1, SMALL.ravel() + 1),
    "scanned": (accumulate_rows, SMALL.sum(0)),
    "a row": (lambda x: to_device(x[1]), SMALL[1]),
    "empty": (lambda x: to_device(x)[:0], SMALL[:0]),
    "zeros": (lambda x: jnp.zeros((2, 2)), np.zeros((2, 2))),
    "complex": (lambda x: to_device(to_host(to_device(x) * 1j)) + 1, SMALL * 1j + 1),
    "a branch": (
        lambda x: jax.lax.cond(to_device(x)[0, 1] > 0, lambda: to_host(-to_device(x)), lambda: x),
        -SMALL,
    ),
}


@pytest.mark.parametrize("kind", ["device", "pinned_host"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_arguments_and_results_in_host_memory(name, kind):
    function, expected = PROGRAMS[name]
    sharding = jax.NamedSharding(jax.sharding.Mesh(jax.devices()[:1], "i"), jax.P())
    x = jax.device_put(SMALL, sharding.with_memory_kind("pinned_host"))
    result = jax.jit(function, out_shardings=sharding.with_memory_kind(kind))(x)
    assert result.sharding.memory_kind == kind
    np.testing.assert_array_equal(result, expected)


ROUND_TRIP = """
    x = f32[300] parameter(0)
    y = f32[300] exponential(x)
    out = (f32[300]{0:S(5)}, f32[300]{0}, u32[]) copy-start(y)
    z = f32[300] negate(x)
    host = f32[300]{0:S(5)} copy-done(out)
    in = (f32[300]{0}, f32[300]{0:S(5)}, u32[]) copy-start(host)
    back = f32[300]{0} copy-done(in)
    ROOT sum = f32[300] add(back, z)
"""


def test_transfers_in_text_run():
    hlo.check_runs(ROUND_TRIP)
    hlo.assert_unchanged(offload, ROUND_TRIP)


def test_a_copy_between_spaces_becomes_a_transfer():
    text = """
        x = f32[8] parameter(0)
        host = f32[8]{0:S(5)} copy(x)
        back = f32[8] copy(host)
        ROOT y = f32[8] negate(back)
    """
    result = hlo.transform(offload, text)
    assert hlo.opcodes(result) == {"copy-start": 2, "copy-done": 2, "negate": 1}
    assert result.entry.results[0].operands[0].array.space == DEVICE_MEMORY
    hlo.check_runs(text)


def test_the_example_trains_under_half_the_memory():
    example = Path(__file__).parents[2] / "examples/offloading.py"
    sizes = ["--layers", "24", "--width", "16", "--batch", "1024", "--steps", "2"]
    printed = subprocess.check_output([sys.executable, example, *sizes], text=True)
    assert printed.count("RESOURCE_EXHAUSTED") == printed.count("copies overlapped") == 2
