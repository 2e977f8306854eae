import itertools

import numpy as np
import pytest
from scipy import signal

import fandhe as fd
from fandhe.scipy import signal as ours
from tests.scipy.signal.checks import check, noise, same

X, LONG = noise(2, 40), noise(300)
B, A = np.array([0.3, -0.2, 0.5]), np.array([2.0, -0.6, 0.4, 0.1, -0.2, 0.1])
PADS = ("constant", "edge", "reflect", "symmetric", "wrap")
SOS = signal.butter(3, 0.3, output="sos")


def both(name, *args, tolerance=1e-11, **kwargs):
    same(getattr(ours, name)(*args, **kwargs), getattr(signal, name)(*args, **kwargs), tolerance)


def sections(free):
    return np.insert(free, 3, 1.0, axis=1)


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
def test_convolutions(mode):
    shapes = [
        ((9,), (4,)),
        ((3,), (8,)),
        ((5, 6), (2, 3)),
        ((2, 3), (4, 6)),
        ((4, 1), (4, 5)),
        ((4, 3, 5), (2, 3, 4)),
    ]
    for a, b in (
        (noise(*first), noise(*second) * (1 + 1j if len(first) < 2 else 1)) for first, second in shapes
    ):
        for name, method in itertools.product(["convolve", "correlate"], ["direct", "fft"]):
            both(name, a, b, mode, method)
        both("oaconvolve", a, b, mode)
        both("convolve", (9 * a).astype(int), (9 * b.real).astype(np.int32), mode)
        for name, boundary in itertools.product(["convolve2d", "correlate2d"], ["fill", "wrap", "symm"]):
            if a.ndim == 2:
                both(name, a, b * (1 + 2j), mode, boundary, 0.7)
    both("fftconvolve", X, noise(1, 5), mode, axes=1)
    both("fftconvolve", X[:1], noise(3, 5), mode, axes=-1)
    both("convolve", noise(3000), noise(1000), mode)


def test_recursive_filters():
    for b, a in [(B, A), (A, B[::-1] + 1), (B, [2]), (3, A), (B * 1j, A + 0.1j), ([1], [1, -1])]:
        order = max(np.size(b), np.size(a)) - 1
        both("lfilter", b, a, X)
        both("lfilter", b, a, X, 0, noise(order, 1))
        both("lfilter", b, a, X, zi=noise(2, order))
    both("lfilter", *(x.astype(np.float32) for x in (B, A, X)), tolerance=1e-5)
    both("lfilter", [1, 2], [1.0, -1], np.arange(5))
    same(ours.lfilter_zi(B, [0, *A]), signal.lfilter_zi(B, A))  # SciPy drops the zero only before 1.18.
    both("sosfilt", SOS, X.T, 0, noise(2, 2, 2))
    both("sosfilt_zi", SOS)
    for padtype, padlen in itertools.product(["odd", "even", "constant", None], [None, 0, 39]):
        both("filtfilt", B, A, X, padtype=padtype, padlen=padlen)
        both("sosfiltfilt", SOS, X.T, 0, padtype, padlen)


@pytest.mark.parametrize(("up", "down"), [(1, 3), (3, 2), (7, 1)])
def test_upfirdn(up, down):
    for mode in (*PADS, "antireflect", "antisymmetric", "line", "smooth"):
        both("upfirdn", A, X.T, up, down, 0, mode, 0.5)


@pytest.mark.parametrize("btype", ["low", "high", "band", "stop"])
def test_butter(btype):
    for n, w in itertools.product([1, 2, 5], [[0.1, 0.25], [0.15, 0.8], [0.6, 0.7]]):
        w = w if btype in ("band", "stop") else w[0]
        both("butter", n, w, btype)
        both("butter", n, w, btype, analog=True)
        z, p, k = ours.butter(n, w, btype, output="zpk", fs=3)
        same(signal.zpk2tf(np.asarray(z), np.asarray(p), float(k)), signal.butter(n, w, btype, fs=3))
        both("butter", n, w, btype, output="sos")


def test_spectra():
    both("welch", LONG)
    both("welch", X.astype(np.float32), nperseg=8, tolerance=1e-5)
    both("welch", X.T * (1 + 1j), 3.0, ("tukey", 0.3), 9, 2, 12, "linear", axis=0, average="median")
    both("csd", X, LONG[:40], 2.0, np.hanning(7), detrend=False, scaling="spectrum", average="median")
    both("csd", LONG[:30], LONG[::-1], nperseg=16, return_onesided=False, detrend=lambda x: x - 1)
    both("detrend", X.T, 0, bp=[7, 8, 20])


CASES = {
    "lfilter": (lambda b, a, x, zi: signal.lfilter(b, a, x, zi=zi), B, A, X, noise(2, 5)),
    "complex": (lambda b, a, x: signal.lfilter(b * 1j, a + 0.1j * a[::-1], x, 0), B, A, X.T),
    "filtfilt": (lambda b, a, x: signal.filtfilt(b, a, x), B, A, X),
    "sosfilt": (
        lambda s, x: signal.sosfilt(sections(s), x, zi=signal.sosfilt_zi(sections(s))),
        np.delete(SOS, 3, 1),
        X[0],
    ),
    "cutoff": (lambda w, x: signal.sosfiltfilt(signal.butter(3, w, output="sos"), x), 0.3, X),
    "band": (lambda w: signal.lfilter(*signal.cheby2(2, 30, w, "band"), X), [0.2, 0.5]),
    "ripple": (lambda r, w: signal.cheby1(3, r, w), 0.5, 0.3),
    "convolve": (lambda x, k: (signal.convolve(x, k, "same"), signal.fftconvolve(x, k)), X, noise(2, 5)),
    "fill": (lambda x, k, c: signal.correlate2d(x, k, fillvalue=c), X, noise(2, 5), 0.3),
    "welch": (lambda x, fs: signal.welch(x, fs, nperseg=16), X, 2.0),
}
FOLLOWED = {
    "gust": lambda x: signal.filtfilt(B, A, x, method="gust"),
    "savgol_filter": lambda x: (signal.savgol_filter(x, 7, 2), signal.savgol_filter(x, 5, 3, 1, mode="wrap")),
    "medfilt": lambda x: (signal.medfilt(x[0], 5), signal.medfilt2d(x, [1, 3])),
    "wiener": lambda x: signal.wiener(x[0], 5),
    "hilbert": lambda x: signal.hilbert(x),
    "resample": lambda x: (signal.resample(x, 25, axis=1), signal.resample(x[0], 64)),
    "resample_poly": lambda x: signal.resample_poly(x, 3, 2, axis=1, padtype="mean"),
    "decimate": lambda x: (signal.decimate(x, 3), signal.decimate(x, 2, ftype="fir")),
    "freqz": lambda x: (signal.freqz(x[0, :4], A + x[1, 0] / 9, 9), signal.freqz(x[0, :4], worN=8)),
    "freqz_sos": lambda x: signal.freqz_sos(signal.butter(4, 0.3 + x[0, 0] / 99, output="sos"), 9),
    "periodogram": lambda x: signal.periodogram(x, 2.0),
    "spectrogram": lambda x: signal.spectrogram(x, nperseg=16),
    "stft": lambda x: signal.istft(signal.stft(x, nperseg=16)[2]),
    "coherence": lambda x: signal.coherence(x[0], x[1], nperseg=8),
    "deconvolve": lambda x: signal.deconvolve(x[0, :9], A[:3]),
    "find_peaks": lambda x: signal.find_peaks(x[0], height=0.1, distance=3)[1],
    "lfiltic": lambda x: signal.lfiltic(B, A, x[0, :5]),
}


@pytest.mark.parametrize("name", CASES)
def test_derivatives(name):
    check(*CASES[name], second=True)


@pytest.mark.parametrize("name", FOLLOWED)
def test_what_is_followed(name):
    check(FOLLOWED[name], X)


def test_the_leading_one_of_a_section_stays():
    assert not np.any(fd.grad(lambda sos: ours.sosfilt(sos, X).sum())(SOS)[:, 3])


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("lfilter", (B, [0.0, 1.0], X)),
        ("lfilter", (B, A, X, -1, np.zeros(5))),
        ("lfilter_zi", (B, [1.0, -1.0])),
        ("sosfilt", (2 * SOS, X)),
        ("filtfilt", (B, A, X, 0)),
        ("convolve", (X, X.T, "valid")),
        ("convolve2d", (X, B)),
        ("butter", (2, 1.5)),
        ("butter", (2, [0.5, 0.2], "band")),
        ("welch", (X, 1.0, "hann", 8, 8)),
    ],
)
def test_bad_input(name, args):
    with pytest.raises(ValueError, match=f"{name}: "):
        getattr(ours, name)(*args)
