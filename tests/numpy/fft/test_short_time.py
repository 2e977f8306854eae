import numpy as np
import pytest

import fandhe as fd
import fandhe.numpy as xp
from fandhe.core.errors import ArgumentError, DTypeError, ShapeError
from tests.numpy.linalg.samples import assert_close, draw

WINDOW = np.hamming(6)


def test_against_the_definition():
    x = draw(2, 20)
    padded, window = np.pad(x, ((0, 0), (4, 4)), "reflect"), np.pad(WINDOW, 1)
    waves = np.exp(-2j * np.pi * np.outer(np.arange(8), np.arange(5)) / 8)
    want = np.stack([(padded[:, i : i + 8] * window) @ waves for i in range(0, 21, 3)], -1)
    assert_close(xp.fft.stft(x, 8, 3, 6, WINDOW), want)


@pytest.mark.parametrize("dtype", ["f4", "f8", "c16"])
@pytest.mark.parametrize("options", [{}, {"normalized": True, "onesided": False}, {"center": False}])
@pytest.mark.parametrize("n_fft", [7, 8])
def test_round_trip(n_fft, options, dtype):
    x = draw(2, 1, n_fft + 12, dtype=dtype)
    options = options | {"n_fft": n_fft, "hop_length": 3, "window": np.hamming(n_fft).astype(x.real.dtype)}
    back = xp.fft.istft(
        xp.fft.stft(x, **options), **options, length=n_fft + 12, return_complex=dtype == "c16"
    )
    assert back.dtype == x.dtype
    assert_close(back, x, 100 * np.finfo(dtype).eps)


def filtered(x, window):
    spectra = xp.fft.stft(x, 6, 2, window=window)
    return xp.fft.istft(spectra * abs(spectra), 6, 2, window=window)


def test_derivatives_in_the_signal_and_the_window():
    fd.gradcheck(lambda s, t: filtered(draw(10) + s * draw(10, seed=1), WINDOW + t * draw(6)), (0.1, 0.1))


def test_batched_and_compiled():
    x = draw(2, 10)
    assert_close(fd.jit(fd.vmap(filtered, (0, None)))(x, WINDOW), filtered(x, WINDOW))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: xp.fft.stft(np.ones(4), 8, center=False), ShapeError, "stft: .* too short"),
        (lambda: xp.fft.stft(np.ones(9), 8, window=WINDOW), ShapeError, "stft: the window"),
        (lambda: xp.fft.stft(np.ones(9), 8, 0), ArgumentError, "stft: .* positive"),
        (lambda: xp.fft.stft(1j * np.ones(9), 8, onesided=True), DTypeError, "stft: .* one-sided"),
        (lambda: xp.fft.istft(np.ones((4, 3)), 8), ShapeError, "istft: .* shape"),
        (lambda: xp.fft.istft(np.ones((5, 3)), 8, 9), ArgumentError, "istft: .* 2 samples uncovered"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()
