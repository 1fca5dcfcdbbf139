"""Generate text with GPT-2, in plain JAX, from weights on Hugging Face.

pip install '.[examples]'
JAX_PLATFORMS=hotplate python examples/gpt2.py "The meaning of life is"
"""

import argparse
import json
import sys
import time
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from huggingface_hub import hf_hub_download
from jax import Array, lax
from safetensors.numpy import load_file
from tokenizers import Tokenizer

Weights = dict[str, Array]
Cache = list[tuple[Array, Array]]


def fetch(model: str, name: str) -> str:
    """The path of one of a model's files. `model` is a folder, or a name on the hub."""
    return str(Path(model, name)) if Path(model).is_dir() else hf_hub_download(model, name)


def load_weights(model: str) -> Weights:
    tensors = load_file(fetch(model, "model.safetensors"))
    return {name.removeprefix("transformer."): jax.device_put(t) for name, t in tensors.items()}


def forward(
    config: dict[str, Any], weights: Weights, tokens: Array, start: Any, cache: Cache
) -> tuple[Array, Cache]:
    """Read `tokens`, which begin at position `start`, and give the likeliest next one."""

    def dense(name: str, x: Array) -> Array:
        return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def norm(name: str, x: Array) -> Array:
        scale = lax.rsqrt(x.var(-1, keepdims=True) + config["layer_norm_epsilon"])
        centred = x - x.mean(-1, keepdims=True)
        return centred * scale * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    positions = start + jnp.arange(len(tokens))
    x = weights["wte.weight"][tokens] + weights["wpe.weight"][positions]
    updated = []
    for layer, (keys, values) in enumerate(cache):
        qkv = dense(f"h.{layer}.attn.c_attn", norm(f"h.{layer}.ln_1", x))
        q, k, v = (part.reshape(len(x), config["n_head"], -1) for part in jnp.split(qkv, 3, -1))
        keys = lax.dynamic_update_slice_in_dim(keys, k, start, 0)
        values = lax.dynamic_update_slice_in_dim(values, v, start, 0)
        updated.append((keys, values))
        scores = jnp.einsum("qhd,khd->hqk", q, keys) * q.shape[-1] ** -0.5
        visible = jnp.arange(len(keys)) <= positions[:, None]
        mixed = jnp.einsum("hqk,khd->qhd", jax.nn.softmax(scores, where=visible), values)
        x += dense(f"h.{layer}.attn.c_proj", mixed.reshape(x.shape))
        hidden = jax.nn.gelu(dense(f"h.{layer}.mlp.c_fc", norm(f"h.{layer}.ln_2", x)))
        x += dense(f"h.{layer}.mlp.c_proj", hidden)
    return jnp.argmax(weights["wte.weight"] @ norm("ln_f", x[-1])), updated


def generate(config: dict[str, Any], count: int, weights: Weights, prompt: Array) -> Array:
    """The `count` tokens that greedy decoding puts after the prompt."""
    heads = config["n_head"]
    empty = jnp.zeros((len(prompt) + count, heads, config["n_embd"] // heads))
    first, cache = forward(config, weights, prompt, 0, [(empty, empty)] * config["n_layer"])

    def advance(state: tuple[Array, Cache], position: Array) -> tuple[tuple[Array, Cache], Array]:
        token, cache = forward(config, weights, state[0][None], position, state[1])
        return (token, cache), token

    _, rest = lax.scan(advance, (first, cache), len(prompt) + jnp.arange(count - 1))
    return jnp.concatenate([first[None], rest])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("prompt", nargs="?", default="The meaning of life is")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="hub name or folder")
    parser.add_argument("--tokens", type=int, default=40, help="how many to generate")
    options = parser.parse_args()

    config = json.loads(Path(fetch(options.model, "config.json")).read_text())
    if config.get("model_type") != "gpt2":
        parser.error(f"{options.model} is not a GPT-2 model")
    tokenizer = Tokenizer.from_file(fetch(options.model, "tokenizer.json")).compile()
    prompt = np.array(tokenizer.encode(options.prompt).ids or [config["bos_token_id"]], np.int32)
    room = config["n_positions"] - len(prompt)
    if not 1 <= options.tokens <= room:
        parser.error(f"after this prompt the model has room for 1 to {max(room, 0)} tokens")

    weights = load_weights(options.model)
    lowered = jax.jit(partial(generate, config, options.tokens)).lower(weights, prompt)
    began = time.perf_counter()
    compiled = lowered.compile()
    compiled_at = time.perf_counter()
    tokens = np.asarray(compiled(weights, prompt)).tolist()
    rate = len(tokens) / (time.perf_counter() - compiled_at)
    print(options.prompt + tokenizer.decode(tokens))
    report = f"compiled in {compiled_at - began:.2f} s, {rate:.1f} tokens a second"
    print(f"{jax.default_backend()}: {report}", file=sys.stderr)


if __name__ == "__main__":
    main()
