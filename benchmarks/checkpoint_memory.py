"""Peak memory for the gradient of a chain of 64 layers, with and without 8 checkpointed segments.

Op by op it is the peak that tracemalloc sees. Compiled, it is the size of the program's arena.
"""

import tracemalloc

import numpy as np

import fandhe as fd
import fandhe.numpy as xp

LAYERS, SEGMENTS = 64, 8


def problem(batch=4096, width=64):
    rng = np.random.default_rng(0)
    weights = rng.normal(size=(LAYERS, width, width)).astype(np.float32) / width**0.5
    return list(map(xp.asarray, weights)), xp.asarray(rng.normal(size=(batch, width)).astype(np.float32))


def segment(weights, x):
    for weight in weights:
        x = xp.tanh(x @ weight)
    return x


def gradient(checkpointed):
    apply, size = fd.checkpoint(segment) if checkpointed else segment, LAYERS // SEGMENTS

    def loss(weights, x):
        for start in range(0, LAYERS, size):
            x = apply(weights[start : start + size], x)
        return xp.mean(x * x)

    return fd.grad(loss)


def peak_bytes(function, *args):
    """The most memory that Python and NumPy hold at once during a call, beyond what they held before."""
    tracemalloc.start()
    try:
        function(*args)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def compiled_bytes(function, *args):
    return fd.jit(function).lower(*args).program.arena_bytes


def main():
    args = problem()
    print(f"{'':10}{'plain':>12}{'checkpoint':>12}{'ratio':>8}")
    for name, measure in (("op by op", peak_bytes), ("compiled", compiled_bytes)):
        whole, segmented = (measure(gradient(flag), *args) / 2**20 for flag in (False, True))
        print(f"{name:10}{whole:8.1f} MiB{segmented:8.1f} MiB{whole / segmented:8.1f}")


if __name__ == "__main__":
    main()
