"""Plain SciPy under `jit` and `vmap`, against the same calls op by op."""

import numpy as np
import pytest
from scipy import fft, ndimage, signal
from scipy.spatial import distance

import fandhe as fd
from tests.scipy.signal.checks import noise, same, summary

X = noise(2, 6, 20)


def filters(x, t):
    b, a = signal.butter(5, t)
    return (
        signal.lfilter(b, a, x, zi=x[:, :5]),
        signal.sosfiltfilt(signal.butter(3, t, "high", output="sos"), x),
        signal.convolve2d(x, x[:2, :3], "same", "symm"),
        signal.savgol_filter(x[0], 5, 2),
        signal.welch(x, nperseg=8)[1],
        fft.idstn(fft.dct(x), 4),
    )


def images(x, t):
    return (
        ndimage.gaussian_filter1d(x, 4 * t, order=1),
        ndimage.median_filter(x, 3),
        ndimage.rotate(x, 100 * t, reshape=False),
        ndimage.shift(x, t, order=1, mode="mirror"),
        distance.cdist(x, x),
    )


@pytest.mark.parametrize("model", [filters, images])
def test_gradients(model):
    gradient = fd.value_and_grad(lambda x, t: summary(fd.adapt(model)(x, t)), argnums=(0, 1))
    t = np.array([0.3, 0.45])
    expected = [gradient(*each) for each in zip(X, t, strict=True)]
    same([value for value, _ in expected], [summary(model(*each)) for each in zip(X, t, strict=True)], 1e-9)
    same(fd.vmap(gradient)(X, t), fd.tree.map(lambda *parts: np.stack(parts), *expected), 1e-9)
    compiled = fd.jit(gradient)
    same([compiled(*each) for each in zip(X, t, strict=True)], expected, 1e-9)
