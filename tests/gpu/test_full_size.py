"""Problems that fill a real GPU, where blocks run side by side and races show.

The emulator gets small ones, and only from `make check-gpu ARGS=--emulate`, since other files cover those.
"""

import os

import numpy as np
import pytest

import fandhe as fd
import fandhe.numpy as xp
from fandhe import nn
from tests.gpu.comparing import normal

pytestmark = pytest.mark.usefixtures("one_architecture")


def with_gradients(function):
    def work(*args):
        out, pullback = fd.vjp(function, *args)
        return out, pullback(xp.cos(out))

    return work


def reductions(x):
    return xp.sum(x * x), xp.sum(x, axis=0), xp.max(x, axis=1), nn.softmax(x), xp.cumsum(xp.abs(x), axis=0)


def factorisations(x):
    a = x @ x.mT / x.shape[-1] + xp.eye(x.shape[-1], dtype=x.dtype)
    return xp.linalg.solve(a, x), xp.linalg.cholesky(a), xp.linalg.qr(a), xp.linalg.eigvalsh(a)


layer = with_gradients(lambda x, w: xp.tanh(x @ w / 32))
attention = with_gradients(lambda x: nn.scaled_dot_product_attention(x, x[::-1], x / 2, is_causal=True))
convolution = with_gradients(lambda x, w: nn.conv2d(x, w / 16, padding=1))
# The function, and the shapes of its arguments on hardware and on the emulator.
CASES = {
    "reductions": (reductions, [(3001, 4100)], [(9, 40)]),
    "small_products": (layer, [(250, 300), (300, 500)], [(20, 30), (30, 17)]),
    "large_products": (layer, [(2050, 1024), (1024, 3000)], [(20, 30), (30, 17)]),
    "attention": (attention, [(4, 8, 1000, 64)], [(2, 1, 20, 4)]),
    "convolution": (convolution, [(32, 32, 56, 56), (64, 32, 3, 3)], [(1, 2, 5, 5), (4, 2, 3, 3)]),
    "sorting": (lambda x: (xp.argsort(x), xp.top_k(x, 10)), [(3, 1_000_003)], [(3, 40)]),
    "fourier": (lambda x: xp.fft.irfft2(xp.fft.rfft2(x)[::-1]), [(1009, 1024)], [(5, 8)]),
    "many_matrices": (factorisations, [(300, 40, 40)], [(2, 5, 5)]),
    "one_matrix": (factorisations, [(1, 700, 700)], [(2, 5, 5)]),
}


@pytest.fixture
def is_real(request):
    if not (request.config.getoption("device") or os.environ.get("FANDHE_TEST_EMULATE")):
        pytest.skip("it is for make check-gpu")
    return bool(request.config.getoption("device"))


@pytest.mark.parametrize("case", CASES)
def test_it_agrees_with_the_cpu_and_with_itself(is_real, device, case):
    function, large, small = CASES[case]
    args = [normal(*shape, seed=i) for i, shape in enumerate(large if is_real else small)]
    compiled, there = fd.jit(function), fd.device_put(args, device)
    runs = [fd.tree.leaves(compiled(*there)) for _ in range(4 if is_real else 2)]
    wanted = fd.tree.leaves(function(*fd.device_put([x.astype(float) for x in args], "cpu")))
    for want, first, *others in zip(map(np.asarray, wanted), *runs, strict=True):
        # Long sums cancel, so an element is only as good as the largest.
        tolerance = 1e-4 * abs(want).max() if want.dtype.kind == "f" else 0
        np.testing.assert_allclose(np.asarray(first), want, rtol=0, atol=tolerance)
        for other in others:
            np.testing.assert_array_equal(np.asarray(other), np.asarray(first))


def test_positions_past_32_bits(is_real, device):
    def work(x):
        y = xp.reshape(x[::-1] + 1, (-1, 8))
        return xp.sum(x, dtype=xp.int64), xp.max(y, axis=0), y[0], y[-1]

    x = np.zeros((1 << 31 if is_real else 64) + 40, np.int8)
    x[0], x[-2] = 5, 7
    try:
        total, *rows = map(np.asarray, fd.jit(work)(fd.device_put(x, device)))
    except MemoryError:
        pytest.skip("it takes 4 GiB")
    assert total == 12
    assert np.array_equal(rows, [[1, 8, 1, 1, 1, 1, 1, 6], [1, 8, *[1] * 6], [*[1] * 7, 6]])
