"""Whole programs through JAX: training, control flow, offloading, and saved executables."""

import os
import shutil
import subprocess
import sys

import hlo
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gpu import card
from gpu.card import check_jax, normal
from jax import lax
from jax.ad_checkpoint import checkpoint_name
from jax.sharding import SingleDeviceSharding

import hotplate
from hotplate import compiler
from hotplate.plan.executable import AsyncStart, Program, walk
from hotplate.settings import Settings


def _training_step(loss):
    @jax.default_matmul_precision("highest")
    def step(parameters, *data):
        value, gradients = jax.value_and_grad(loss)(parameters, *data)
        return value, jax.tree.map(lambda p, g: p - 0.5 * g, parameters, gradients)

    return step


def _cross_entropy(logits, labels):
    return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[..., None], -1).mean()


def test_a_transformer_training_step():
    def loss(p, tokens):
        x = p["tokens"][tokens[:, :-1]]
        q, k, v = jnp.split((jax.nn.standardize(x) @ p["qkv"]).reshape(2, 16, 6, 8), 3, 2)
        x += jax.nn.dot_product_attention(q, k, v, is_causal=True).reshape(x.shape)
        x += jax.nn.gelu(x @ p["up"]) @ p["down"]
        return _cross_entropy(x @ p["tokens"].T, tokens[:, 1:])

    shapes = {"tokens": (32, 16), "qkv": (16, 48), "up": (16, 32), "down": (32, 16)}
    parameters = {name: normal(*shape, seed=len(name)) / 4 for name, shape in shapes.items()}
    tokens = np.random.default_rng(0).integers(32, size=(2, 17), dtype=np.int32)
    check_jax(_training_step(loss), parameters, tokens, tolerance=1e-4)


def test_a_convolutional_training_step():
    def convolve(x, filters, stride):
        numbers = ("NHWC", "HWIO", "NHWC")
        return lax.conv_general_dilated(x, filters, (stride,) * 2, "SAME", None, None, numbers)

    def loss(p, images, labels):
        x = jax.nn.relu(convolve(images, p[0], 1))
        x = lax.reduce_window(x, -np.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
        return _cross_entropy(convolve(x, p[1], 1).mean((1, 2)), labels)

    parameters = [normal(3, 3, 3, 8) / 4, normal(3, 3, 8, 5) / 4]
    check_jax(
        _training_step(loss), parameters, normal(2, 8, 8, 3), np.int32([1, 4]), tolerance=1e-4
    )


def test_a_while_loop_with_a_branch():
    def body(state):
        count, x = state
        return count + 1, lax.cond(count % 2 == 0, lambda: x * 1.5, lambda: x[::-1] + 1)

    check_jax(lambda x: lax.while_loop(lambda s: s[1].sum() < 2e4, body, (0, x)), abs(normal(5000)))


def test_offloaded_activations():
    policy = jax.checkpoint_policies.save_and_offload_only_these_names(
        names_which_can_be_saved=[],
        names_which_can_be_offloaded=["hidden"],
        offload_src="device",
        offload_dst="pinned_host",
    )

    def loss(x):
        hidden = checkpoint_name(jnp.exp(x), "hidden")
        return (hidden * hidden).sum()

    gradient, x = jax.grad(jax.checkpoint(loss, policy=policy)), normal(8, 32)
    np.testing.assert_allclose(jax.jit(gradient)(x), 2 * np.exp(2 * x), 1e-5)
    program = Program(jax.jit(gradient).lower(x).as_text().encode())
    thunks = walk(compiler.compile_program(program, card.device().target).main)
    assert sum(isinstance(thunk, AsyncStart) for thunk in thunks) == 2


def test_a_scan_stacks_its_residuals_on_the_host():
    def forward(x, _):
        return x + 1, jax.device_put(x * 2, jax.memory.Space.Host)

    def backward(total, row):
        return total * 0.5 + jax.device_put(row, jax.memory.Space.Device), None

    def f(x):
        return jax.lax.scan(backward, *jax.lax.scan(forward, x, length=3), reverse=True)[0]

    x = normal(40)
    np.testing.assert_allclose(jax.jit(f)(x), 3.625 * x + 2.375, 1e-5, 1e-6)


def test_a_result_in_pinned_memory_is_complete_when_it_is_read():
    pinned = SingleDeviceSharding(jax.devices()[0], memory_kind="pinned_host")
    x = normal(300)
    result = jax.jit(lambda x: x + 1, out_shardings=pinned)(x)
    assert result.sharding.memory_kind == "pinned_host"
    np.testing.assert_array_equal(result, x + 1)


def test_a_host_callback_sees_finished_work():
    def through_host(x):
        return jax.pure_callback(np.flip, x, x + 1) + 1

    x = normal(300)
    np.testing.assert_array_equal(jax.jit(through_host)(x), x[::-1] + 1 + 1)


@pytest.mark.skipif(len(jax.devices()) < 2, reason="needs two cards")
def test_collectives_copy_between_cards():
    mesh = jax.make_mesh((2,), ("cards",), (jax.sharding.AxisType.Auto,), devices=jax.devices()[:2])
    split = jax.sharding.PartitionSpec("cards")
    total = jax.shard_map(
        lambda x: lax.psum(x + 1, "cards"), mesh=mesh, in_specs=split, out_specs=split
    )
    x = normal(2, 300)
    np.testing.assert_allclose(jax.jit(total)(x), np.tile((x + 1).sum(0), (2, 1)), 1e-6)


_LOADER = """
import sys
import numpy as np
import hotplate
from hotplate import compiler, runtime, settings

(device,) = runtime.default_devices(1, settings.current().target)
executable = compiler.deserialize(sys.stdin.buffer.read(), device.target)
print(*runtime.execute(executable, [np.float32([1, 2, 3])], device)[0])
print(hotplate.cache_stats()["kernels_compiled"])
"""


def test_an_executable_of_cache_hits_outlives_the_cache(tmp_path):
    def compiled(addend):
        program = f"""x = f32[3] parameter(0) c = f32[] constant({addend})
            b = f32[3] broadcast(c), dimensions={{}} ROOT r = f32[3] add(x, b)"""
        chosen = Settings(cache_dir=str(tmp_path / "cache"))
        return compiler.compile_module(hlo.module(program), card.device().target, chosen)

    compiled(3)
    before = hotplate.cache_stats()
    saved = compiler.serialize(compiled(5))
    after = hotplate.cache_stats()
    assert after["kernel_hits"] - before["kernel_hits"] == 1
    assert after["kernels_compiled"] == before["kernels_compiled"]
    shutil.rmtree(tmp_path / "cache")
    environment = {**os.environ, "HOTPLATE_CACHE_DIR": str(tmp_path / "cache")}
    loader = [sys.executable, "-c", _LOADER]
    output = subprocess.run(
        loader, input=saved, env=environment, stdout=subprocess.PIPE, check=True
    )
    assert output.stdout.split() == [b"6.0", b"7.0", b"8.0", b"0"]
