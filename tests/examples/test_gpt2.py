"""The GPT-2 example, on a tiny random model: the real one needs a download."""

import runpy
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

GPT2 = runpy.run_path(str(Path(__file__).resolve().parents[2] / "examples" / "gpt2.py"))
WIDTH, VOCABULARY = 16, 50
CONFIG = {"n_head": 2, "n_embd": WIDTH, "n_layer": 1, "layer_norm_epsilon": 1e-5}
LAYERS = {
    "h.0.ln_1": (WIDTH,),
    "h.0.attn.c_attn": (WIDTH, 3 * WIDTH),
    "h.0.attn.c_proj": (WIDTH, WIDTH),
    "h.0.ln_2": (WIDTH,),
    "h.0.mlp.c_fc": (WIDTH, 4 * WIDTH),
    "h.0.mlp.c_proj": (4 * WIDTH, WIDTH),
    "ln_f": (WIDTH,),
    "wte": (VOCABULARY, WIDTH),
    "wpe": (16, WIDTH),
}


def test_cached_decoding_equals_rereading_the_text_on_xla():
    rng = np.random.default_rng(0)
    weights = {}
    for name, shape in LAYERS.items():
        weights[f"{name}.weight"] = rng.standard_normal(shape, np.float32)
        weights[f"{name}.bias"] = rng.standard_normal(shape[-1], np.float32) / 10
    prompt = np.array([3, 1, 4], np.int32)
    tokens = np.asarray(jax.jit(partial(GPT2["generate"], CONFIG, 6))(weights, prompt))

    @jax.jit
    def last_token(weights, text):
        empty = jnp.zeros((len(text), 2, WIDTH // 2))
        return GPT2["forward"](CONFIG, weights, text, 0, [(empty, empty)])[0]

    on_xla = jax.device_put(weights, jax.devices("cpu")[0])
    assert len(set(tokens)) > 1
    for count in 0, 5:
        assert last_token(on_xla, np.concatenate([prompt, tokens[:count]])) == tokens[count]
