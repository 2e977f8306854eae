"""DistilGPT2 as a pure function: it generates text with a key-value cache, and is fine-tuned.

Needs `pip install huggingface_hub tokenizers`, and downloads 350 MB of weights on its first run.
"""

import json
import sys
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import fandhe as fd
import fandhe.numpy as xp
from fandhe import nn, optim, random

REPOSITORY = "distilbert/distilgpt2"
LESSON = (
    "A derivative tells how fast a function changes. The chain rule finds the derivative of a long program "
    "from those of its steps, and a compiler turns the result into one fast loop."
)


class GPT2:
    """The architecture. The parameters are a flat dict, under the names that the checkpoint uses."""

    def __init__(self, config):
        self.layers, self.heads, self.width = config["n_layer"], config["n_head"], config["n_embd"]
        self.eps = config["layer_norm_epsilon"]
        self.advance = fd.jit(self._advance)

    def empty_cache(self, length):
        """Room for the keys and values of `length` tokens in each layer."""
        shape = (self.heads, length, self.width // self.heads)
        return [(xp.zeros(shape, xp.float32), xp.zeros(shape, xp.float32)) for _ in range(self.layers)]

    def features(self, params, tokens, cache=None, start=0):
        """The last hidden state of each token, and the cache with those tokens put in from `start` on."""

        def pair(name):
            return params[f"{name}.weight"], params[f"{name}.bias"]

        positions = start + xp.arange(len(tokens))
        x = nn.embedding(tokens, params["wte.weight"]) + nn.embedding(positions, params["wpe.weight"])
        new_cache = []
        for i in range(self.layers):
            qkv = nn.linear(nn.layer_norm(x, *pair(f"h.{i}.ln_1"), self.eps), *pair(f"h.{i}.attn.c_attn"))
            q, k, v = xp.permute_dims(xp.reshape(qkv, (len(tokens), 3, self.heads, -1)), (1, 2, 0, 3))
            if cache is not None:
                k, v = cache[i][0].at[:, positions].set(k), cache[i][1].at[:, positions].set(v)
            new_cache.append((k, v))
            mixed = nn.scaled_dot_product_attention(q, k, v, xp.arange(k.shape[1]) <= positions[:, None])
            x = x + nn.linear(xp.reshape(xp.swapaxes(mixed, 0, 1), x.shape), *pair(f"h.{i}.attn.c_proj"))
            wide = nn.linear(nn.layer_norm(x, *pair(f"h.{i}.ln_2"), self.eps), *pair(f"h.{i}.mlp.c_fc"))
            x = x + nn.linear(nn.gelu(wide, approximate="tanh"), *pair(f"h.{i}.mlp.c_proj"))
        return nn.layer_norm(x, *pair("ln_f"), self.eps), new_cache

    def logits(self, params, tokens):
        """For each token, the scores of the next one."""
        return self.features(params, tokens)[0] @ params["wte.weight"].T

    def _advance(self, params, tokens, cache, start, key, temperature):
        x, cache = self.features(params, tokens, cache, start)
        scores = params["wte.weight"] @ x[-1]
        token = xp.argmax(scores) if key is None else random.categorical(key, scores / temperature)
        return token[None], cache

    def generate(self, params, prompt, count, key=None, temperature=0.7):
        """`count` more tokens: sampled if there is a key, or else the likeliest.

        The cache has a fixed size and the position is traced, so this compiles twice: for the prompt, and
        for one token.
        """
        cache, tokens, start, made = self.empty_cache(len(prompt) + count), xp.asarray(prompt), 0, []
        for step in range(count):
            noise = None if key is None else random.fold_in(key, step)
            following, cache = self.advance(params, tokens, cache, start, noise, temperature)
            tokens, start = following, start + len(tokens)
            made.append(following.item())
        return made


def load():
    """The model, its pretrained parameters and its tokenizer."""
    config, weights, vocabulary = (
        hf_hub_download(REPOSITORY, name) for name in ("config.json", "model.safetensors", "tokenizer.json")
    )
    # The checkpoint also holds each layer's causal mask, as `attn.bias`.
    params = {
        name.removeprefix("transformer."): tensor
        for name, tensor in fd.load(weights).items()
        if not name.endswith(".attn.bias")
    }
    return GPT2(json.loads(Path(config).read_text())), params, Tokenizer.from_file(vocabulary)


def fine_tune(model, params, tokens, steps=8):
    """Every parameter trained on one text, and the loss before each step."""
    opt = optim.adamw(1e-4)

    @fd.jit
    def step(params, state, tokens):
        loss, grads = fd.value_and_grad(lambda p: nn.cross_entropy(model.logits(p, tokens[:-1]), tokens[1:]))(
            params
        )
        updates, state = opt.update(optim.clip_grad_norm(grads, 1.0), state, params)
        return optim.apply_updates(params, updates), state, loss

    state, losses = opt.init(params), []
    for _ in range(steps):
        params, state, loss = step(params, state, np.asarray(tokens))
        losses.append(float(loss))
    return params, losses


def main(prompt="The meaning of life is"):
    model, params, tokenizer = load()
    print(prompt + tokenizer.decode(model.generate(params, tokenizer.encode(prompt).ids, 30, random.key(0))))
    lesson = tokenizer.encode(LESSON).ids
    params, losses = fine_tune(model, params, lesson)
    print("\nfine-tuning loss:", " ".join(f"{loss:.3f}" for loss in losses))
    print(tokenizer.decode(lesson[:4] + model.generate(params, lesson[:4], 30)))


if __name__ == "__main__":
    main(*sys.argv[1:2])
