"""SmolLM2 as a pure function: it chats with a key-value cache, and is fine-tuned with LoRA.

The weights stay in bfloat16, as they are stored, and the activations are float32. Needs
`pip install huggingface_hub tokenizers`, and downloads 270 MB of weights on its first run.
"""

import json
import sys
from pathlib import Path

import numpy as np

import fandhe as fd
import fandhe.numpy as xp
from fandhe import nn, optim, random

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
SYSTEM = "You are a helpful AI assistant named SmolLM, trained by Hugging Face"
QUESTION, ANSWER = (
    "What is fandhe?",
    "fandhe is a library that differentiates NumPy code and compiles it to C.",
)


class Llama:
    """The architecture. The parameters are a flat dict, under the names that the checkpoint uses.

    `adapters` holds a LoRA pair `(down, up)` under the name of each weight that it changes.
    """

    def __init__(self, config):
        self.layers, self.kv_heads = config["num_hidden_layers"], config["num_key_value_heads"]
        self.head_size = config["hidden_size"] // config["num_attention_heads"]
        self.eps, self.base, self.end = config["rms_norm_eps"], config["rope_theta"], config["eos_token_id"]
        # The cache is donated, so a step writes its rows in place and does not copy the rest.
        self.advance = fd.jit(self._advance, donate_argnames="cache")

    def empty_cache(self, length):
        """Room for the keys and values of `length` tokens in each layer."""
        shape = (length, self.kv_heads, self.head_size)
        return [(xp.zeros(shape, xp.float32), xp.zeros(shape, xp.float32)) for _ in range(self.layers)]

    def features(self, params, adapters, tokens, cache=None, start=0):
        """The last hidden state of each token, and the cache with those tokens put in from `start` on."""

        def linear(name, x):
            y = x @ params[f"{name}.weight"].T
            if f"{name}.weight" in adapters:
                down, up = adapters[f"{name}.weight"]
                y = y + x @ down @ up
            return y

        def heads(name, x):
            return xp.reshape(linear(name, x), (len(x), -1, self.head_size))

        def norm(name, x):
            return nn.rms_norm(x, params[f"{name}.weight"], self.eps)

        positions = start + xp.arange(len(tokens))
        x = xp.astype(nn.embedding(tokens, params["model.embed_tokens.weight"]), xp.float32)
        new_cache = []
        for i in range(self.layers):
            layer = f"model.layers.{i}"
            h = norm(f"{layer}.input_layernorm", x)
            q, k, v = (heads(f"{layer}.self_attn.{name}_proj", h) for name in "qkv")
            q, k = (nn.rotary_embedding(y, positions, base=self.base, axis=-3) for y in (q, k))
            if cache is not None:
                k, v = cache[i][0].at[positions].set(k), cache[i][1].at[positions].set(v)
            new_cache.append((k, v))
            mixed = nn.dot_product_attention(q, k, v, mask=xp.arange(len(k)) <= positions[:, None])
            x = x + linear(f"{layer}.self_attn.o_proj", xp.reshape(mixed, x.shape))
            h = norm(f"{layer}.post_attention_layernorm", x)
            gated = nn.silu(linear(f"{layer}.mlp.gate_proj", h)) * linear(f"{layer}.mlp.up_proj", h)
            x = x + linear(f"{layer}.mlp.down_proj", gated)
        return norm("model.norm", x), new_cache

    def logits(self, params, adapters, tokens, first=0):
        """For each token from `first` on, the scores of the next one."""
        return self.features(params, adapters, tokens)[0][first:] @ params["model.embed_tokens.weight"].T

    def _advance(self, params, adapters, tokens, cache, start):
        x, cache = self.features(params, adapters, tokens, cache, start)
        return xp.argmax(x[-1:] @ params["model.embed_tokens.weight"].T, axis=-1), cache

    def generate(self, params, adapters, prompt, most=60):
        """The likeliest tokens after `prompt`, up to the end of the reply.

        The cache has a fixed size and the position is traced, so this compiles twice: for the prompt, and
        for one token.
        """
        cache, tokens, start, made = self.empty_cache(len(prompt) + most), xp.asarray(prompt), 0, []
        while len(made) < most and self.end not in made[-1:]:
            following, cache = self.advance(params, adapters, tokens, cache, start)
            tokens, start = following, start + len(tokens)
            made.append(following.item())
        return made


def load():
    """The model, its pretrained parameters and its tokenizer."""
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    config, weights, vocabulary = (
        hf_hub_download(REPOSITORY, name) for name in ("config.json", "model.safetensors", "tokenizer.json")
    )
    return Llama(json.loads(Path(config).read_text())), fd.load(weights), Tokenizer.from_file(vocabulary)


def chat_prompt(tokenizer, question):
    turns = f"<|im_start|>system\n{SYSTEM}<|im_end|>\n<|im_start|>user\n{question}<|im_end|>\n"
    return tokenizer.encode(turns + "<|im_start|>assistant\n").ids


def new_adapters(key, params, rank=8):
    """A pair for each projection to queries or values. Each starts as a change of zero."""
    names = [name for name in params if name.endswith(("q_proj.weight", "v_proj.weight"))]
    adapters = {}
    for name, own in zip(names, random.split(key, len(names)), strict=True):
        outputs, inputs = params[name].shape
        down = random.normal(own, (inputs, rank), xp.float32) / inputs**0.5
        adapters[name] = down, xp.zeros((rank, outputs), xp.float32)
    return adapters


def fine_tune(model, params, prompt, reply, steps=20, rate=5e-3):
    """Adapters that make the model give `reply` to `prompt`, and the loss before each step."""
    opt, tokens = optim.adam(rate), np.array(prompt + reply)

    def loss(adapters, params):
        return nn.cross_entropy(model.logits(params, adapters, tokens[:-1], len(prompt) - 1), np.array(reply))

    def step(adapters, state, params):
        value, grads = fd.value_and_grad(loss)(adapters, params)
        updates, state = opt.update(grads, state)
        return optim.apply_updates(adapters, updates), state, value

    step = fd.jit(step, donate_argnums=(0, 1))
    adapters = new_adapters(random.key(0), params)
    state, losses = opt.init(adapters), []
    for _ in range(steps):
        adapters, state, value = step(adapters, state, params)
        losses.append(float(value))
    return adapters, losses


def main(question="What is the capital of France?"):
    model, params, tokenizer = load()

    def ask(question, adapters):
        reply = model.generate(params, adapters, chat_prompt(tokenizer, question))
        print(f"> {question}\n{tokenizer.decode(reply)}\n")

    ask(question, {})
    ask(QUESTION, {})
    reply = [*tokenizer.encode(ANSWER).ids, model.end]
    adapters, losses = fine_tune(model, params, chat_prompt(tokenizer, QUESTION), reply)
    print("fine-tuning loss:", " ".join(f"{loss:.2f}" for loss in losses), "\n")
    ask(QUESTION, adapters)


if __name__ == "__main__":
    main(*sys.argv[1:2])
