import itertools

import numpy as np
import pytest
from fandhe.errors import UnsupportedError
from scipy import fft, fftpack

from fandhe.scipy import fft as ours
from tests.scipy.signal.checks import check, noise, same

X = noise(3, 4, 5)


@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"])
def test_fourier_transforms(name):
    x = X if name in ("rfft", "ihfft") else X + 1j * X[::-1]
    for suffix, args in [
        ("", ()),
        ("", (7, 1, "ortho")),
        ("2", ((3, 6),)),
        ("n", ()),
        ("n", (4, 0, "forward")),
    ]:
        same(getattr(ours, name + suffix)(x, *args), getattr(fft, name + suffix)(x, *args))
    check(lambda x: getattr(fft, name + "n")(x, (5, -1), workers=2), X)


@pytest.mark.parametrize("name", ["dct", "idct", "dst", "idst"])
@pytest.mark.parametrize("kind", [1, 2, 3, 4])
def test_cosine_and_sine_transforms(name, kind):
    lengths = (2, 3, 4, 7) if kind == 1 else (1, 2, 3, 4, 7)
    options = [(None, None), ("forward", True), ("ortho", None), ("ortho", False)]
    for n, (norm, orthogonalize) in itertools.product(lengths, options):
        args = X, kind, n, 1, norm, False, None, orthogonalize
        same(getattr(ours, name)(*args), getattr(fft, name)(*args))
    for x in (X.astype(np.float32), X + 1j, (9 * X).astype(int)):
        same(getattr(ours, name + "n")(x, kind, (-1, 6)), getattr(fft, name + "n")(x, kind, (-1, 6)), 1e-5)
    check(lambda x: getattr(fft, name + "n")(x, kind, norm="ortho"), X[0])


def test_helpers():
    for n, real in itertools.product([0, 1, 13, 97, 1021, 99991], [False, True]):
        assert ours.next_fast_len(n, real) == fft.next_fast_len(n, real)
        assert ours.prev_fast_len(n, real) == fft.prev_fast_len(n, real)
    check(lambda x, d: (fft.fftshift(x), fft.ifftshift(x, 1), fft.fftfreq(5, d), fft.rfftfreq(4, d)), X, 0.3)
    check(lambda x: (fft.fht(x, 0.1, 0.5, bias=0.2), fft.ifht(x, 0.1, 1.0)), X[0])


@pytest.mark.parametrize("n", [4, 5])
def test_fftpack(n):
    def transforms(x):
        return [
            *(fftpack.fft(x), fftpack.ifft2(x, shape=(2, 3)), fftpack.fftn(x, None, 0, True)),
            *(
                fftpack.rfft(x),
                fftpack.irfft(x),
                fftpack.rfft(x, 7, 0),
                fftpack.irfft(x, 3),
                fftpack.irfft(x, 8),
            ),
            *(
                fftpack.dct(x),
                fftpack.idct(x),
                fftpack.idst(x, 1, None, 0, None),
                fftpack.idctn(x, norm="ortho"),
            ),
            *(fftpack.diff(x[0]), fftpack.diff(x[0], 2, 3 + x[1, 0]), fftpack.diff(x[0], -1)),
            *(fftpack.hilbert(x[0]), fftpack.ihilbert(x[0])),
        ]

    check(transforms, X[0, :, :n])


def test_bad_options():
    with pytest.raises(UnsupportedError, match="fft: the option plan"):
        ours.fft(X, plan=object())
    with pytest.raises(ValueError, match="dct: type must be"):
        ours.dct(X, 5)
    with pytest.raises(ValueError, match="dct: 1 points"):
        ours.dct([1.0], 1)
