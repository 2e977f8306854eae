"""Time greedy decoding with SmolLM2-135M's architecture and random weights, in fandhe, JAX and PyTorch.

    python decode.py                         # one sequence
    python decode.py --batch 8 --length 512  # eight, each with room for 512 tokens

Each case runs in a process of its own. It decodes given tokens from the middle of a cache of random keys
and values, one call for each, and the table has the median time. Its last scores must agree with those of
PyTorch in float32. Then fandhe's cases and the fastest peer take turns, so that they meet the same noise,
and the speed-ups are from the medians over all turns.
"""

from __future__ import annotations

import argparse
import functools
import multiprocessing
import os
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

import numpy as np

LAYERS, WIDTH, HEADS, KV_HEADS, HEAD, HIDDEN, VOCABULARY = 30, 576, 9, 3, 64, 1536, 49152
FREQUENCIES = (1e5 ** -(np.arange(0, HEAD, 2) / HEAD)).astype(np.float32)
MATRICES = {
    "q": (WIDTH, WIDTH),
    "k": (KV_HEADS * HEAD, WIDTH),
    "v": (KV_HEADS * HEAD, WIDTH),
    "o": (WIDTH, WIDTH),
    "gate": (HIDDEN, WIDTH),
    "up": (HIDDEN, WIDTH),
    "down": (WIDTH, HIDDEN),
}
# The largest error in the scores over their largest size, for each dtype of the activations.
TOLERANCES = {"float32": 1e-3, "bfloat16": 0.1}

# From the tokens and their position to the scores of the next ones.
Step = Callable[[np.ndarray, int], Any]


class Case(NamedTuple):
    library: str
    weights: str
    activations: str
    layout: str = "x @ W.T"


CASES = [
    Case("torch", "float32", "float32"),
    Case("torch", "bfloat16", "bfloat16"),
    *(Case("jax", dtype, dtype, layout) for dtype in TOLERANCES for layout in ("x @ W.T", "x @ W")),
    Case("fandhe", "bfloat16", "float32"),
    Case("fandhe", "bfloat16", "bfloat16"),
    Case("fandhe", "bfloat16", "bfloat16", "x @ W"),
]


def arrays(case: Case, batch: int, length: int, put: Callable[[np.ndarray, str], Any]) -> tuple[Any, Any]:
    """The parameters and the cache. Their values are the same in every case, and exact in bfloat16."""
    rng = np.random.default_rng(0)

    def draw(*shape: int) -> np.ndarray:
        return rng.integers(-127, 128, shape, np.int8) * np.float32(2**-11)

    def layer() -> dict[str, Any]:
        weights = {name: draw(*shape) for name, shape in MATRICES.items()}
        if case.layout == "x @ W":
            weights = {name: np.ascontiguousarray(w.T) for name, w in weights.items()}
        weights |= {name: np.ones(WIDTH, np.float32) for name in ("norm1", "norm2")}
        return {name: put(w, case.weights) for name, w in weights.items()}

    params = {
        "embedding": put(draw(VOCABULARY, WIDTH), case.weights),
        "norm": put(np.ones(WIDTH, np.float32), case.weights),
        "layers": [layer() for _ in range(LAYERS)],
    }
    shape = (batch, KV_HEADS, length, HEAD)
    return params, [[put(16 * draw(*shape), case.activations) for _ in "kv"] for _ in range(LAYERS)]


def compiled_step(case: Case, batch: int, length: int, jit: Any, xp: Any, nn: Any) -> Step:
    """One program for JAX and fandhe."""

    def linear(x: Any, w: Any) -> Any:
        return x @ (w if case.layout == "x @ W" else w.T)

    def norm(x: Any, gain: Any) -> Any:
        wide = x.astype("float32")
        return (wide / xp.sqrt(xp.mean(wide * wide, axis=-1, keepdims=True) + 1e-5)).astype(x.dtype) * gain

    def forward(params: Any, cache: Any, tokens: Any, position: Any) -> tuple[Any, Any]:
        angles = xp.asarray(position, "float32") * FREQUENCIES
        cos, sin = (f(angles).astype(case.activations) for f in (xp.cos, xp.sin))

        def rotate(x: Any) -> Any:
            a, b = x[..., : HEAD // 2], x[..., HEAD // 2 :]
            return xp.concatenate([a * cos - b * sin, b * cos + a * sin], axis=-1)

        x, updated = params["embedding"][tokens].astype(case.activations), []
        for w, (keys, values) in zip(params["layers"], cache, strict=True):
            h = norm(x, w["norm1"])
            q = rotate(linear(h, w["q"]).reshape(batch, KV_HEADS, -1, HEAD))
            k, v = (linear(h, w[name]).reshape(batch, KV_HEADS, HEAD) for name in "kv")
            keys, values = keys.at[:, :, position].set(rotate(k)), values.at[:, :, position].set(v)
            updated.append([keys, values])
            scores = xp.einsum("bkgd,bksd->bkgs", q, keys).astype("float32") * HEAD**-0.5
            weights = nn.softmax(xp.where(xp.arange(length) <= position, scores, -xp.inf), axis=-1)
            mixed = xp.einsum("bkgs,bksd->bkgd", weights.astype(x.dtype), values)
            x = x + linear(mixed.reshape(batch, WIDTH), w["o"])
            h = norm(x, w["norm2"])
            x = x + linear(nn.silu(linear(h, w["gate"])) * linear(h, w["up"]), w["down"])
        return (norm(x, params["norm"]) @ params["embedding"].T).astype("float32"), updated

    params, cache = arrays(case, batch, length, lambda x, dtype: xp.asarray(x).astype(dtype))
    compiled = jit(forward, donate_argnums=1)

    def step(tokens: np.ndarray, position: int) -> Any:
        nonlocal cache
        scores, cache = compiled(params, cache, tokens, position)
        return scores

    return step


def torch_step(case: Case, batch: int, length: int) -> Step:
    """Op by op, with fused norms and attention, which reads only the filled part of the cache."""
    import torch
    import torch.nn.functional as F

    params, cache = arrays(case, batch, length, lambda x, dtype: torch.tensor(x).to(getattr(torch, dtype)))

    @torch.inference_mode()
    def step(tokens: np.ndarray, position: int) -> Any:
        x = params["embedding"][torch.from_numpy(tokens)]
        angles = position * torch.from_numpy(FREQUENCIES)
        cos, sin = angles.cos().to(x.dtype), angles.sin().to(x.dtype)

        def rotate(x: Any) -> Any:
            a, b = x.chunk(2, -1)
            return torch.cat([a * cos - b * sin, b * cos + a * sin], -1)

        for w, (keys, values) in zip(params["layers"], cache, strict=True):
            h = F.rms_norm(x, (WIDTH,), w["norm1"], 1e-5)
            q = rotate(F.linear(h, w["q"]).view(batch, KV_HEADS, -1, HEAD))
            k, v = (F.linear(h, w[name]).view(batch, KV_HEADS, HEAD) for name in "kv")
            keys[:, :, position], values[:, :, position] = rotate(k), v
            mixed = F.scaled_dot_product_attention(
                q, keys[:, :, : position + 1], values[:, :, : position + 1]
            )
            x = x + F.linear(mixed.reshape(batch, WIDTH), w["o"])
            h = F.rms_norm(x, (WIDTH,), w["norm2"], 1e-5)
            x = x + F.linear(F.silu(F.linear(h, w["gate"])) * F.linear(h, w["up"]), w["down"])
        return F.linear(F.rms_norm(x, (WIDTH,), params["norm"], 1e-5), params["embedding"]).float()

    return step


@functools.cache
def make_step(case: Case, batch: int, length: int) -> Step:
    if case.library == "torch":
        return torch_step(case, batch, length)
    if case.library == "jax":
        import jax

        return compiled_step(case, batch, length, jax.jit, jax.numpy, jax.nn)
    import fandhe

    return compiled_step(case, batch, length, fandhe.jit, fandhe.numpy, fandhe.nn)


def measure(case: Case, batch: int, length: int, count: int) -> tuple[list[float], np.ndarray]:
    """The seconds of a first call and of `count` more, and the last scores."""
    step, times = make_step(case, batch, length), []
    for i, tokens in enumerate(np.random.default_rng(1).integers(VOCABULARY, size=(count + 1, batch))):
        start = time.perf_counter()
        scores = np.asarray(step(tokens, length // 2 + i))
        scores.argmax(axis=-1)
        times.append(time.perf_counter() - start)
    return times, scores


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--length", type=int, default=256, help="the tokens that the cache has room for")
    parser.add_argument("--tokens", type=int, default=12, help="how many to time in each turn")
    parser.add_argument("--turns", type=int, default=10)
    options = parser.parse_args()
    if options.turns < 1 or not 0 < options.tokens < options.length // 2:
        parser.error("--turns and --tokens must be positive, and the tokens must fit in half the cache")
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):  # They would hold a peer to older kernels.
        os.environ.pop(name, None)
    processes: dict[Case, ProcessPoolExecutor] = {}

    def run(case: Case) -> tuple[list[float], np.ndarray]:
        if case not in processes:
            processes[case] = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        return processes[case].submit(measure, case, options.batch, options.length, options.tokens).result()

    print("| Library | Weights | Activations | Layout | ms a token | First call, s | Error |")
    print("| --- | --- | --- | --- | --: | --: | --: |")
    reference, seconds = None, {}
    for case in CASES:
        (first, *later), scores = run(case)
        reference, seconds[case] = scores if reference is None else reference, statistics.median(later)
        error = np.abs(scores - reference).max() / np.abs(reference).max()
        print(f"| {' | '.join(case)} | {1e3 * seconds[case]:.1f} | {first:.1f} | {error:.0e} |", flush=True)
        if not error < TOLERANCES[case.activations]:
            raise SystemExit(f"{case} disagrees with {CASES[0]}.")
        peer, *slower = sorted((each for each in processes if each.library != "fandhe"), key=seconds.get)
        for each in slower:
            processes.pop(each).shutdown()
    times: dict[Case, list[float]] = {case: [] for case in processes}
    for case in list(processes) * options.turns:
        times[case] += run(case)[0][1:]
    print("\n| Library | Weights | Activations | Layout | ms a token, in turns | Speed-up |")
    print("| --- | --- | --- | --- | --: | --: |")
    for case, process in processes.items():
        own = statistics.median(times[case])
        print(f"| {' | '.join(case)} | {1e3 * own:.1f} | {statistics.median(times[peer]) / own:.2f} |")
        process.shutdown()


if __name__ == "__main__":
    main()
