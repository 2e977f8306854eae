"""Plain SciPy under `fd.adapt`, against its own values and their differences."""

import numpy as np
import pytest
from fandhe.errors import UnsupportedError
from numpy.testing import assert_allclose
from scipy import interpolate

import fandhe as fd
from fandhe.scipy import interpolate as ours

RNG = np.random.default_rng(0)
X, Y = np.cumsum(RNG.uniform(0.5, 1.5, 8)), RNG.normal(size=(8, 2))
AT = np.array([[-0.3, 2.1, 4.2], [5.3, 7.1, 11.0]])
INSIDE = np.clip(AT, 1.9, 6.6)


def closed(y):
    return np.concatenate([y[:-1], y[:1]])


def surface(y):
    return np.sin(y[:, :1] + y[:6, 1])


def pairs(t):
    return t, 7 - t / 2


CASES = {
    "not-a-knot": lambda m, x, y, t: m.CubicSpline(x, y.T, axis=1)(t),
    "natural": lambda m, x, y, t: m.CubicSpline(x, y, bc_type="natural", extrapolate=False)(t, 1),
    "mixed": lambda m, x, y, t: m.CubicSpline(x, y, bc_type=((2, y[0]), (1, y[1]))).derivative(2)(t),
    "periodic": lambda m, x, y, t: m.CubicSpline(x, closed(y), bc_type="periodic").integrate(
        t[0, 0], 3 * t[1, 2]
    ),
    "two points": lambda m, x, y, t: m.CubicSpline(x[:2], y[:2], bc_type=("not-a-knot", "natural"))(t),
    "three points": lambda m, x, y, t: m.CubicSpline(x[:3], y[:3, 0]).antiderivative(2)(t),
    "hermite": lambda m, x, y, t: m.CubicHermiteSpline(x, y[:, 0], y[:, 1])(t),
    "pchip": lambda m, x, y, t: m.PchipInterpolator(x, y)(t),
    "akima": lambda m, x, y, t: m.Akima1DInterpolator(x, y)(t),
    "makima": lambda m, x, y, t: m.Akima1DInterpolator(x, y, method="makima", extrapolate=True)(t),
    **{f"degree {k}": lambda m, x, y, t, k=k: m.make_interp_spline(x, y, k)(t) for k in (0, 1, 2, 5)},
    **{
        f"periodic degree {k}": lambda m, x, y, t, k=k: m.make_interp_spline(
            x, closed(y), k, bc_type="periodic"
        )(t)
        for k in (2, 5)
    },
    "clamped": lambda m, x, y, t: m.make_interp_spline(x, y.T, bc_type=("clamped", [(2, y[0])]), axis=1)(
        t, 2
    ),
    "B-spline calculus": lambda m, x, y, t: m.BSpline(x, y, 2).derivative().antiderivative(2)(t),
    "B-spline integral": lambda m, x, y, t: m.BSpline(x, y, 2, False).integrate(t[0, 0], t[0, 2]),
    "linear": lambda m, x, y, t: m.interp1d(x[::-1], y.T, fill_value="extrapolate")(t),
    **{
        kind: lambda m, x, y, t, kind=kind: m.interp1d(x, y, kind, 0, True, False, (1.0, [2, 3]))(t)
        for kind in ("nearest", "previous", "next", "quadratic", "cubic")
    },
    "splev": lambda m, x, y, t: m.splev(t, m.splrep(x, y[:, 0], k=2), ext=3),
    "univariate": lambda m, x, y, t: m.InterpolatedUnivariateSpline(x, y[:, 0], ext=1)(t),
    "its integral": lambda m, x, y, t: m.UnivariateSpline(x, y[:, 0], s=0).integral(t[0, 0], t[1, 0]),
    "bivariate": lambda m, x, y, t: m.RectBivariateSpline(x, x[:6], surface(y), ky=2).ev(*pairs(t)),
    "on a grid": lambda m, x, y, t: m.RectBivariateSpline(x, x[:6], surface(y))(t[0], t[1] / 2, dy=1),
    "grid": lambda m, x, y, t: m.RegularGridInterpolator((x, x[5::-1]), surface(y), "linear", False, None)(
        pairs(t)
    ),
    "nearest on a grid": lambda m, x, y, t: m.RegularGridInterpolator((x,), y, "nearest", False)(t[0]),
    "interpn": lambda m, x, y, t: m.interpn((x, x[:6]), surface(y), t.T / 2 + 1, "splinef2d", False, 9.0),
}


def check(f, *point):
    ways = [np.cos(1 + np.arange(x.size)).reshape(x.shape) for x in point]
    ahead, behind = (f(*(x + h * way for x, way in zip(point, ways, strict=True))) for h in (1e-6, -1e-6))
    value, slope = fd.jvp(fd.adapt(f), point, tuple(ways))
    assert value.shape == np.shape(ahead)
    assert_allclose(value, f(*point), rtol=1e-9, atol=1e-12)
    is_set = ~np.isnan(value)
    assert_allclose(slope[is_set], np.asarray((ahead - behind) / 2e-6)[is_set], rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("name", CASES)
def test_values_and_slopes_in_the_grid_the_data_and_the_points(name):
    check(lambda x, y, t: CASES[name](interpolate, x, y, t), X, Y, AT)
    check(lambda t: CASES[name](interpolate, X, Y, t), AT)


def test_a_cubic_grid_is_exact_for_a_cubic():
    grid = ours.RegularGridInterpolator((X, X[:6]), X[:, None] ** 3 * X[:6] ** 2, "cubic")
    assert_allclose(fd.hessian(lambda p: grid(p)[0])(np.array([2.0, 3.0])), [[108, 72], [72, 16]])


def test_they_compile_in_a_batch():
    def total(x, y, t):
        names = ["not-a-knot", "degree 2", "grid"]
        return sum(np.sum(CASES[name](interpolate, x, y, t) ** 2) for name in names)

    slopes = fd.grad(fd.adapt(total), (0, 1, 2))
    found = fd.jit(fd.vmap(slopes, (0, None, None)))(np.array([X, 1.1 * X]), Y, AT)
    for batch, wanted in zip(found, slopes(1.1 * X, Y, AT), strict=True):
        assert_allclose(batch[1], wanted, rtol=1e-9)


def test_an_interpolant_is_a_pytree():
    for curve in (ours.CubicSpline(X, Y), ours.interp1d(X, Y.T, "cubic")):
        assert_allclose(fd.jit(lambda curve: curve(INSIDE))(curve), curve(INSIDE))


def test_the_place_of_a_peak_has_a_derivative():
    def peak(a):
        return interpolate.CubicSpline(X, np.exp(-((X - a) ** 2) / 9)).derivative().roots(extrapolate=False)

    check(peak, np.array(4.0))


def test_bad_input_raises():
    with pytest.raises(ValueError, match="outside the interpolation range"):
        fd.vmap(ours.interp1d(X, Y[:, 0]))(AT)
    with pytest.raises(ValueError, match="strictly increasing"):
        ours.CubicSpline(X[::-1], Y)
    with pytest.raises(ValueError, match="out of bounds"):
        ours.interpn((X,), Y, [99.0])
    with pytest.raises(UnsupportedError, match="s other than 0"):
        ours.UnivariateSpline(X, Y[:, 0])


@pytest.mark.parametrize("method", ["linear", "nearest"])
@pytest.mark.parametrize("rescale", [False, True])
def test_griddata(method, rescale):
    cloud = np.random.default_rng(1).uniform(size=(30, 3)) * [1, 9, 1]

    def sampled(p):
        points, values = cloud + p * np.sin(9 * cloud), np.cos(p * cloud)
        x, y = np.linspace(-0.2, 0.8, 4)[:, None] + p, np.array([2.0, 5.0])
        return (
            interpolate.griddata(tuple(points.T[:2]), values, (x, y), method, p, rescale),
            interpolate.griddata(points, values[:, 0], (0.5, 4.0, 0.5), method, 0, rescale),
            interpolate.griddata(points, values[:, 0], [0.5, 4.0, 0.5], method, 0, rescale),
            interpolate.griddata(points[:, 1], values, y, method),
        )

    values, slopes = fd.jvp(fd.adapt(sampled), (0.1,), (1.0,))
    batch = fd.vmap(fd.adapt(sampled))(np.array([0.2, 0.1]))
    for k, (wanted, ahead, behind) in enumerate(
        zip(*map(sampled, 0.1 + np.array([0, 1e-6, -1e-6])), strict=True)
    ):
        assert_allclose(values[k], wanted, atol=1e-12, strict=True)
        assert_allclose(batch[k][1], wanted, atol=1e-12)
        assert_allclose(slopes[k], (ahead - behind) / 2e-6, atol=1e-7)
    with pytest.raises(UnsupportedError, match="cubic"):
        ours.griddata(cloud[:, :2], cloud[:, 2], (0.5, 4.0), "cubic")
