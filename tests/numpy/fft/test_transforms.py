import numpy as np
import pytest

import fandhe as fd
import fandhe.numpy as xp
from fandhe.core.errors import ArgumentError, AxisError, DTypeError, ShapeError
from tests.numpy.linalg.samples import assert_close, draw

ONE_AXIS = [{}, {"n": 3, "norm": "ortho"}, {"n": 6, "axis": 1, "norm": "forward"}, {"n": 1, "axis": 0}]
MANY_AXES = [{}, {"s": (5, 2), "axes": (2, 0), "norm": "ortho"}, {"s": (-1, 3), "axes": (1, 2)}]
CASES = [(name, each) for name in ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"] for each in ONE_AXIS]
CASES += [(name + n, each) for name in ["fft", "ifft", "rfft", "irfft"] for n in "2n" for each in MANY_AXES]
each_case = pytest.mark.parametrize(("name", "options"), CASES, ids=str)


def dtypes_for(name):
    return ["f8", "f4"] if name.startswith(("rfft", "ihfft")) else ["c16", "c8", "f8", "f4"]


@each_case
def test_values_through_numpy(name, options):
    def function(x):
        return getattr(np.fft, name)(x, **options)

    for dtype in dtypes_for(name):
        x = draw(2, 3, 4, dtype=dtype)
        want, got, traced = function(x), function(xp.asarray(x)), fd.eval_shape(function, x)
        assert (got.shape, got.dtype) == (traced.shape, traced.dtype) == (want.shape, want.dtype)
        assert_close(got, want, 10 * np.finfo(dtype).eps)


@each_case
def test_second_derivatives(name, options):
    x, v = (draw(2, 3, 4, dtype=dtypes_for(name)[0], seed=seed) for seed in (0, 1))
    fd.gradcheck(lambda t: getattr(xp.fft, name)(x * t * t + v * t, **options) ** 2, (0.5,), order=2)


def test_batched_and_compiled():
    def loss(x):
        return xp.sum(xp.fft.irfft2(xp.fft.rfft2(x) ** 2, s=x.shape) ** 2)

    x = draw(2, 3, 5, dtype="f4")
    got = fd.jit(fd.vmap(fd.grad(loss)))(x)
    assert got.dtype == x.dtype
    assert_close(got, np.stack([fd.grad(loss)(each.astype("f8")) for each in x]), 1e-5)


def test_empty_batches_integers_and_half_precision():
    assert fd.grad(lambda x: abs(xp.fft.rfft(x)).sum())(np.zeros((0, 4))).shape == (0, 4)
    assert xp.fft.fft(np.zeros(0), n=2).tolist() == [0, 0]
    assert xp.fft.fft([1, 2]).dtype == np.complex128
    assert xp.fft.rfft(np.ones(2, np.float16)).dtype == np.complex64


@pytest.mark.parametrize("n", [1, 4, 5])
def test_frequencies_and_shifts(n):
    for name in ("fftfreq", "rfftfreq"):
        np.testing.assert_array_equal(getattr(xp.fft, name)(n, 0.3), getattr(np.fft, name)(n, 0.3))
    x = draw(n, 3)
    for shift in (np.fft.fftshift, np.fft.ifftshift):
        for axes in (None, 0, (1,)):
            np.testing.assert_array_equal(shift(xp.asarray(x), axes), shift(x, axes))
    assert_close(fd.jacfwd(lambda d: xp.fft.fftfreq(n, d))(0.5), -4 * np.fft.fftfreq(n))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: xp.fft.fft(np.zeros(0)), ShapeError, "fft: .* 0 points"),
        (lambda: xp.fft.irfft(np.ones(1)), ShapeError, "irfft: .* 0 points"),
        (lambda: xp.fft.fft(1.0), AxisError, "fft: axis"),
        (lambda: xp.fft.rfft([1j]), DTypeError, "rfft: .* not real"),
        (lambda: xp.fft.hfft([1, 2], norm="none"), ArgumentError, "hfft: norm"),
        (lambda: xp.fft.fftn(np.eye(2), (2,), (0, 1)), ArgumentError, "fftn: .* same length"),
        (lambda: xp.fft.fftfreq(0), ArgumentError, "fftfreq: n"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()
