"""Checks an installed wheel against NumPy, with nothing but its own dependencies. It takes a C compiler.

python -W error -P tests/install/wheel_check.py
"""

import math
import platform
import tempfile

import ml_dtypes
import numpy as np
from numpy.testing import assert_allclose

import fandhe as fd
import fandhe.numpy as xp
from fandhe import nn, random
from fandhe.backends.cpu import library

rng = np.random.default_rng(0)
a, x = rng.normal(size=(200, 200)), rng.normal(size=200)


def native_kernels(a, x):
    half = xp.astype(xp.astype(a, xp.float32), xp.bfloat16)
    return (
        a @ a,
        xp.tanh(a) + xp.exp(a),
        xp.linalg.solve(a, x),
        xp.fft.rfft(a),
        xp.sort(a),
        nn.softmax(a),
        xp.astype(half, xp.float64),
    )


wanted = (
    a @ a,
    np.tanh(a) + np.exp(a),
    np.linalg.solve(a, x),
    np.fft.rfft(a),
    np.sort(a),
    np.exp(a) / np.exp(a).sum(1, keepdims=True),
    a.astype(np.float32).astype(ml_dtypes.bfloat16).astype(float),
)
for run in (native_kernels, fd.jit(native_kernels)):
    for got, want in zip(run(xp.asarray(a), xp.asarray(x)), wanted, strict=True):
        assert_allclose(got, want, rtol=1e-9, atol=1e-9)


def plain_loop(x):
    total = 0.0
    for i in range(len(x)):
        if x[i] > 0:
            total += math.sin(x[i])
    return total


assert_allclose(fd.jit(fd.grad(fd.adapt(plain_loop)))(x), np.cos(x) * (x > 0))
assert_allclose(fd.jit(lambda x: fd.pure_callback(np.cumsum, x, x))(x), np.cumsum(x))
np.testing.assert_raises(IndexError, fd.jit(lambda x, i: x[i]), x, np.array(200))

# The first block of Threefry-2x32 for a zero key and counter, from the algorithm's published test vectors.
assert np.asarray(random.split(random.key(0))[0]).tolist() == [0x6B200159, 0x99BA4EFE]

with tempfile.TemporaryDirectory() as folder:
    fd.save(f"{folder}/a.safetensors", {"a": a})
    assert np.array_equal(fd.load(f"{folder}/a.safetensors")["a"], a)

# The wheel must carry the headers that GPU sources start with.
for device in ("cuda", "metal"):
    assert "kernel" in fd.jit(xp.tanh).lower(np.float32(x), device=device).source

print(f"fandhe works on {platform.platform()}, with the {library.variants()[0]} kernels")
