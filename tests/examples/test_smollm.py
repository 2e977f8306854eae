"""The language model at a tiny size, with random weights. tests/models compares it with transformers."""

import numpy as np

import fandhe.numpy as xp
from examples import smollm

CONFIG = {
    "num_hidden_layers": 1,
    "hidden_size": 32,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "rms_norm_eps": 1e-5,
    "rope_theta": 100,
    "eos_token_id": 0,
}


def random_params():
    shapes = {f"self_attn.{name}_proj": (16 if name in "kv" else 32, 32) for name in "qkvo"}
    shapes |= {"mlp.gate_proj": (48, 32), "mlp.up_proj": (48, 32), "mlp.down_proj": (32, 48)}
    shapes |= {"input_layernorm": (32,), "post_attention_layernorm": (32,)}
    shapes = {f"layers.0.{name}": shape for name, shape in shapes.items()}
    shapes |= {"embed_tokens": (50, 32), "norm": (32,)}
    rng = np.random.default_rng(0)
    return {
        f"model.{name}.weight": xp.asarray(rng.normal(len(shape) == 1, 0.2, shape).astype(xp.bfloat16))
        for name, shape in shapes.items()
    }


def test_the_cache_changes_nothing_and_adapters_teach_a_reply():
    model, params, prompt, reply = smollm.Llama(CONFIG), random_params(), [5, 9, 2], [7, 30, 11, 0]
    adapters, losses = smollm.fine_tune(model, params, prompt, reply, steps=60, rate=2e-2)
    assert losses[-1] < losses[0] / 5
    assert model.generate(params, adapters, prompt, 8) == reply
    made = model.generate(params, adapters, [4, 4, 1], 8)
    scores = model.logits(params, adapters, np.array([4, 4, 1, *made[:-1]]), 2)
    assert made == xp.argmax(scores, axis=1).tolist()
