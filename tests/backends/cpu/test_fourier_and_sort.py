"""The native FFT and argsort on every instruction set, against NumPy."""

import numpy as np

import fandhe as fd
import fandhe.numpy as xp
from fandhe.backends.cpu.native_calls import native_kernel
from fandhe.primitives.fourier import fourier_p
from fandhe.primitives.sort import argsort_p
from tests.compiler.helpers import assert_compiles_right, normal
from tests.compiler.test_complex import assert_no_python_calls, gaussian, grid

fourier, argsort = native_kernel(fourier_p), native_kernel(argsort_p)
# Every radix, both sides of each threshold, primes for Bluestein's method, and a line that threads share.
LENGTHS = (
    *range(1, 19),
    25,
    32,
    47,
    48,
    49,
    61,
    64,
    67,
    96,
    100,
    122,
    134,
    243,
    512,
    1001,
    1009,
    4096,
    30000,
)


def test_transforms(dtype):
    for n in LENGTHS:
        layouts = [(3 + n % 2 * 16, 1), (2, 3), (2, 19)] if n < 600 else [(1, 1)]
        for (outer, inner), norm in zip(layouts, ("backward", "ortho", "forward"), strict=False):
            z = gaussian(outer, n, inner).astype(np.result_type(dtype, 1j))
            for kind, x in (("fft", z), ("ifft", z), ("rfft", z.real), ("irfft", z[:, : n // 2 + 1])):
                got = fourier(x, kind=kind, n=n, axis=1, norm=norm)
                want = getattr(np.fft, kind)(x.astype(np.result_type(x, np.float64)), n, 1, norm)
                error = np.linalg.norm(got - want) / np.linalg.norm(want)
                assert error < 6 * np.finfo(dtype).eps, (n, outer, inner, kind)
                if kind == "rfft":
                    assert not got[:, [0, n // 2 * (1 - n % 2)]].imag.any()


def test_a_nan_stays_in_its_line():
    for n in (8, 67, 256):
        z = gaussian(5, n)
        z[2, 3] = np.nan
        spoilt = np.isnan(fourier(z, kind="fft", n=n, axis=1, norm="backward"))
        assert spoilt.tolist() == [[row == 2] * n for row in range(5)]


def test_threads_change_no_bit_of_a_transform(set_threads):
    for z in (gaussian(1, 1 << 16), gaussian(1, 20011), gaussian(300, 200)):
        results = set()
        for threads in (1, 3):
            set_threads(threads)
            results.add(fourier(z, kind="fft", n=z.shape[1], axis=1, norm="ortho").tobytes())
        assert len(results) == 1


def hard_keys(rng, shape):
    """Arrays with ties, special values, and numbers that differ only in their last bits."""
    special = [0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf, 5e-324, -1.0, 1.0]
    close = 1 + rng.integers(0, 50, shape) * 2.0**-52
    yield from (rng.normal(size=shape), rng.choice(special, shape), close * rng.choice([-1e300, 1], shape))
    yield from (rng.choice(special, shape).astype(np.float32), rng.random(shape) < 0.5, np.ones(shape))
    for dtype in (np.int8, np.uint16, np.int32, np.int64, np.uint64):
        yield rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def test_argsort(variant):
    rng = np.random.default_rng(0)
    for n in (0, 1, 2, 12, 13, 33, 64, 65, 200, 500, 1024, 5000):
        for i, x in enumerate(hard_keys(rng, (2, n, 1 + n % 3))):
            for count in {n, n // 16, min(n, 1)}:
                params = {"axis": 1, "descending": (i + n + count) % 2 == 1, "count": count}
                np.testing.assert_array_equal(
                    argsort(x, **params), argsort_p.evaluate(x, **params), strict=True
                )


def test_complex_numbers_sort_as_in_numpy():
    z = np.random.default_rng(0).permutation(grid([0, 1, np.inf, np.nan], complex))
    np.testing.assert_array_equal(fd.jit(xp.argsort)(z), np.argsort(z, stable=True))


def test_compiled_code_calls_them_without_python():
    def work(x):
        def loss(x):
            smooth = xp.fft.irfft2(xp.fft.rfft2(x) / (1 + np.arange(36)))
            return xp.sum(xp.sort(smooth, axis=0) * x) + xp.sum(xp.topk(x, 3).values)

        return fd.value_and_grad(loss)(x), xp.fft.fft(x[:0]), xp.argsort(x[:, :0])

    assert_no_python_calls(work, normal(6, 70))
    assert_compiles_right(work, normal(6, 70))
