import numpy as np
import pytest
from fandhe.errors import TracerConversionError, UnsupportedError
from scipy import ndimage

import fandhe as fd
from fandhe.scipy import ndimage as ours
from fandhe.scipy.ndimage import ranks
from tests.scipy.signal.checks import check, noise, same

X, CUBE, W = noise(6, 7), noise(4, 5, 3), noise(2, 3)
BYTES = (np.sin(X) * 120 + 125).astype(np.uint8)
MODES = ["reflect", "mirror", "nearest", "wrap", "constant", "grid-wrap", "grid-constant", "grid-mirror"]
CROSS = np.array([[0, 1, 1, 0], [1, 1, 0, 1], [0, 1, 0, 0]])
POINTS = 3 + 7 * noise(2, 30)
LABELS = np.arange(42).reshape(6, 7) % 4


def both(name, *args, tolerance=1e-11, **kwargs):
    same(getattr(ours, name)(*args, **kwargs), getattr(ndimage, name)(*args, **kwargs), tolerance)


@pytest.mark.parametrize("mode", MODES[:5])
def test_filters(mode):
    options = {"mode": mode, "cval": 0.7}
    for name in ("correlate", "convolve"):
        both(name, X, W, origin=(-1, 1), **options)
        both(name, CUBE, W * (1 + 1j), axes=(0, 2), **options)
        both(name + "1d", X + 1j, noise(16), 0, origin=3, **options)
    both("gaussian_filter", CUBE, (1.5, 0, 0.7), (1, 1, 3), **options)
    both("gaussian_filter1d", X, 2.0, 0, 2, radius=3, **options)
    both("uniform_filter", X, (4, 3), origin=(1, -1), **options)
    both("uniform_filter1d", X, 9, **options)
    for name in ("sobel", "prewitt", "laplace"):
        both(name, CUBE, **options)
    both("gaussian_laplace", X, (1.0, 0.6), truncate=3, **options)
    both("gaussian_laplace", CUBE, (1.0, 0.6), axes=(2, 0), **options)
    both("maximum_filter", CUBE, (2, 3), axes=(2, 0), origin=(0, 1), **options)
    both("gaussian_gradient_magnitude", CUBE, 0.8, axes=(0, 2), **options)
    for name in ("minimum_filter", "maximum_filter", "median_filter", "grey_erosion", "grey_dilation"):
        both(name, X, (4, 5), origin=(0, 1), **options)
        both(name, CUBE, footprint=CROSS, axes=(0, 1), origin=(1, -1), **options)
    for name in ("grey_erosion", "grey_dilation"):
        both(name, X, footprint=CROSS, structure=noise(3, 4), **options)
    both("maximum_filter1d", X, 6, 0, origin=-2, **options)
    both("minimum_filter1d", X, 11, **options)
    both("rank_filter", X[0], -2, 5, **options)
    both("percentile_filter", X, -30, footprint=CROSS, **options)


@pytest.mark.parametrize("mode", MODES)
def test_interpolation(mode):
    halves = np.stack(np.meshgrid(np.arange(-13, 19, 0.5), [0, 2.5, 6]))
    for order in range(6):
        options = {"order": order, "mode": mode, "cval": 0.7}
        both("map_coordinates", X, POINTS, **options)
        both("map_coordinates", X, halves, prefilter=False, **options)
        both("map_coordinates", X[:1, :2], POINTS / 9, **options)
        both("shift", CUBE, (0.3, -1, 4.2), **options)
        both("spline_filter1d", X, order, 0, mode=mode)
    options = {"mode": mode, "cval": 0.7}
    both("zoom", X, (1.7, 0.6), **options)
    both("zoom", X, 2, grid_mode=mode not in ("constant", "wrap"), **options)
    both("rotate", CUBE, 33, (2, 0), **options)
    both("rotate", X + 1j * X[::-1], -90, **options)
    both("affine_transform", X, W, output_shape=(3, 4), **options)
    both("affine_transform", X, [0.7, 1.2], (0.1, -0.4), **options)


def test_dtypes():
    for x in (BYTES, BYTES.astype(np.int16) - 99, X.astype(np.float32)):
        for name, *args in [("sobel",), ("uniform_filter",), ("median_filter", 3), ("gaussian_filter", 1.0)]:
            both(name, x, *args, tolerance=1e-5)
        both("shift", x, 0.3, tolerance=1e-5)
        both("laplace", x, float)
    both("maximum_filter", X > 1, 3)


def test_a_zero_weight_hides_a_nan():
    both("correlate", np.where(LABELS + X > 4, np.nan, X), CROSS)


def test_ranks_in_blocks(monkeypatch):
    monkeypatch.setattr(ranks, "_BLOCK", 100)
    both("median_filter", X, 3)


def into_buffer(x):
    out = np.zeros(x.shape)
    ndimage.sobel(x, 0, out)
    ndimage.gaussian_filter(out, 1.0, output=out)
    return out


CASES = {
    "weights": (lambda x, w, c: ndimage.convolve(x, w, mode="constant", cval=c), X, W, 0.3),
    "sigma": (lambda x, s: ndimage.gaussian_filter(x, s, (0, 2)), X, [0.8, 1.3]),
    "edges": (lambda x, s: ndimage.gaussian_gradient_magnitude(x, s), X, 0.8),
    "ranks": (lambda x: (ndimage.median_filter(x, 3), ndimage.maximum_filter(x, 3)), X),
    "opening": (lambda x, s: ndimage.grey_opening(x, structure=s), X, W),
    "tophat": (lambda x: ndimage.white_tophat(x, 3), X),
    "generic": (lambda x: ndimage.generic_gradient_magnitude(x, ndimage.sobel), X),
    "fourier_shift": (lambda x, s: ndimage.fourier_shift(np.fft.fftn(x), s), X, [0.3, -1.2]),
    "fourier_gaussian": (lambda x, s: ndimage.fourier_gaussian(np.fft.rfftn(x), s, 7), X, 0.8),
    "buffer": (into_buffer, X),
    "linear": (lambda x, p: ndimage.map_coordinates(x, p, order=1, mode="nearest"), X, POINTS),
    "cubic": (lambda x, p, c: ndimage.map_coordinates(x, p, cval=c), X, POINTS / 4, 0.5),
    "quintic": (lambda x, p: ndimage.map_coordinates(x, p, order=5, mode="reflect"), X, POINTS),
    "shift": (lambda x, s: ndimage.zoom(ndimage.shift(x, s, mode="grid-wrap"), 1.5), X, [0.3, -1.2]),
    "angle": (lambda x, a: ndimage.rotate(x, a, mode="mirror"), X, 200.0),
    "right angle": (lambda a: ndimage.rotate(X, a, reshape=False, mode="mirror"), 90.0),
    "affine": (
        lambda m, t: ndimage.affine_transform(X, m, t, order=4, mode="grid-constant"),
        W[:, :2],
        W[:, 2],
    ),
    "centres": (lambda x: (ndimage.center_of_mass(x), ndimage.center_of_mass(x, LABELS, [3, 1, 1])), X**2),
    "regions": (
        lambda x: (ndimage.sum(x, LABELS, [9, 2]), ndimage.mean(x, LABELS), ndimage.mean(x, LABELS, 2)),
        X,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_derivatives(name):
    check(*CASES[name], second=True)


def test_the_slope_at_the_last_element_is_from_inside():
    slope = fd.grad(lambda t: ours.map_coordinates([0.0, 1.0, 4.0], t, order=1).sum())
    same(slope(np.array([[0.0, 2.0]])), np.array([[1.0, 3.0]]))


@pytest.mark.parametrize("mode", MODES[:5])
def test_a_batch_of_sigmas(mode):
    def blur(sigma):
        return ndimage.gaussian_filter(X, sigma, (1, 0), mode=mode, cval=0.3)

    sigmas = np.array([0.0, 0.4, 2.1])
    same(fd.vmap(fd.adapt(blur))(sigmas), np.stack(list(map(blur, sigmas))))


def test_a_window_needs_its_axes_in_order():
    with pytest.raises(UnsupportedError, match="increasing order"):
        ours.median_filter(CUBE, (2, 3), axes=(2, 0))


def test_a_flat_image_has_a_finite_gradient():
    assert np.isfinite(fd.grad(lambda x: ours.gaussian_gradient_magnitude(x, 1.0).sum())(0 * X)).all()


def test_an_angle_that_sets_the_shape_cannot_be_batched():
    with pytest.raises(TracerConversionError, match="reshape"):
        fd.vmap(lambda angle: ours.rotate(X, angle))(np.ones(2))


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("correlate", (X, W[0])),
        ("correlate", (X, W, None, "edge")),
        ("convolve1d", (X, W[0], 0, None, "wrap", 0.0, 2)),
        ("gaussian_filter", (X, (1, 2, 3))),
        ("median_filter", (X,)),
        ("rank_filter", (X, 9, 3)),
        ("map_coordinates", (X, POINTS[:1])),
        ("shift", (X, 1.0, None, 6)),
        ("affine_transform", (X, np.ones((3, 3)))),
    ],
)
def test_bad_input(name, args):
    with pytest.raises(ValueError, match=f"{name}: "):
        getattr(ours, name)(*args)
