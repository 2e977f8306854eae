"""NumPy's less common functions: values against NumPy, and derivatives against finite differences."""

import mpmath
import numpy as np
import pytest
from fandhe.errors import FandheError

import fandhe as fd
import fandhe.numpy as xp
from tests.numpy.expressions import X, as_function, assert_traces, assert_values_and_derivatives, lines
from tests.numpy.support import assert_same

# These also run as `np.name`, through NumPy's protocols.
DISPATCHED = lines("""
lib.frexp(x), lib.ldexp(x, [1, -2, 3, 0]), lib.spacing(x), lib.i0(x), lib.i0(9 * x) / lib.cosh(9 * x)
lib.nanprod(h, 1), lib.nancumsum(h, 0), lib.nancumprod(h), lib.nanargmax(h, 1),
    lib.nanargmin(h, keepdims=True)
lib.nanmedian(h), lib.nanmedian(h, 1, keepdims=True), lib.nanmedian(h[::2], 0),
    lib.nanquantile(h[::2], 0.3, 0)
lib.nanquantile(h, [0.2, 0.9], axis=1), lib.nanpercentile(h, 40 + w[0], method="hazen"),
    lib.nanpercentile(h, 0)
lib.nanquantile(h, 0.6, 0, method="nearest"), lib.quantile(x, [[0.1], [0.7]], (0, 1), keepdims=True)
lib.quantile(x, [0, 0.4, 1], axis=1, method="inverted_cdf", weights=[0, 2, 1, 4])
lib.nanpercentile(h, 55, method="inverted_cdf", weights=abs(x))
lib.partition(x, 1)[:, 1], lib.argpartition(x, 0, axis=0)[0], lib.lexsort((v, w > 1)), lib.lexsort(x[None], 0)
lib.sort_complex(v), lib.sort_complex(v.round() + 1j * w), x.argpartition(2, None)[2]
(y := x.copy(), y.partition([0, 1], axis=0))[0], x.compress([True, False, True], 0), (v > 0).choose([v, w])
lib.choose([2, 0, 1, 1], x), lib.choose(lib.argsort(v), [w, 5.0], mode="wrap"),
    lib.compress([0, 1], x, axis=1)
(y := x.copy(), lib.place(y, x > 0.6, v[:3]))[0], lib.extract(np.eye(3, 4), x)
lib.piecewise(x, [x < 0, x > 1], [lambda t: t**2, 3.0, lib.sqrt]), lib.piecewise(v[0], v[0] > 0, [lib.sin])
lib.piecewise(v, v > 0, [lambda t, a: a * lib.log(t), w[0]], 2.0)
lib.resize(x, (5, 3)), lib.resize(v, 0), lib.rollaxis(x[None], 2, 1), lib.diagflat(x[:2, :2], -1)
lib.dsplit(x[None], 2), lib.apply_over_axes(lib.sum, x**2, [0, -1]), lib.array_equiv(x, v),
    lib.array_equiv(v, v[None])
lib.ediff1d(x, w[0], [1, 2]), lib.unwrap(3 * x), lib.unwrap(x, axis=0, period=w[3]), lib.unwrap(3 * v, 12.0)
lib.delete(x, lib.argmax(v), 1),
    lib.insert(v, lib.argsort(w), w)
lib.histogram2d(v, w, (2, 3), [(-3, 3), (-3, 4)], weights=x[2]),
    lib.histogram2d(v, w, [-3, 0, 4], density=True)
lib.histogramdd(x.T, 2, density=True), lib.histogramdd(v, [[-3, 0, 3]]), lib.histogram_bin_edges(x, 3)
lib.diag_indices_from(x[:, 1:]), lib.tril_indices_from(x), lib.triu_indices_from(x, 1)
lib.ravel_multi_index((lib.argsort(v), [0, 1, 2, 7]), (4, 3), ("raise", "clip"), "F")
[lib.pad(x, ((1, 2), (2, 1)), mode) for mode in ("maximum", "mean", "median", "minimum", "linear_ramp")]
lib.pad(x, 2, "mean", stat_length=((1, 2), (3, 9))), lib.pad(v, (0, 3), "linear_ramp", end_values=(1, 5))
lib.pad(x, 1, lambda line, width, axis, options: line.__setitem__(0, options["k"] * line[1]), k=2)
lib.add.reduceat(x, [0, 3, 1, 1], axis=1), lib.maximum.reduceat(x, [0, 2]), lib.subtract.reduceat(v, [1])
lib.emath.sqrt(x), lib.emath.log(x), lib.emath.log2(abs(x)), lib.emath.log10(x), lib.emath.logn(3, x)
lib.emath.power(x, 1.5), lib.emath.arccos(x), lib.emath.arcsin(x / 4), lib.emath.arctanh(x),
    lib.real_if_close(x + 0j)
lib.lib.stride_tricks.sliding_window_view(x, (2, 3)), lib.lib.stride_tricks.sliding_window_view(x.T, 2, 0)
lib.einsum("ij,kj,k", x, x, x[:, 0], optimize=lib.einsum_path("ij,kj,k", x, x, x[:, 0])[0])
lib.polyadd(v, w[:2]), lib.polysub(2, w), lib.polymul(v, [0, 1, 2]),
    lib.polydiv(x.ravel()[:6], [2, 1, 3] * w[:3] / w[0])
lib.polydiv(v[:2], w), lib.polyder(v, 2), lib.polyint(v, 2, w[:2]), lib.polyint(v), lib.poly(v),
    lib.poly(x[:, 1:])
lib.poly(v + 1j * w), lib.sort_complex(lib.roots(v)), lib.roots(v[:2]), lib.sort(lib.roots(lib.poly(w)).real)
lib.polyfit(v, w, 2, cov=True), lib.polyfit(v, x.T, 1, w=abs(w), cov="unscaled"),
    lib.polyfit(v, w, 1, full=True)
""")
DISPATCHED += ["lib.matvec(x, v), lib.vecmat(v * 1j + w, x.T)"] * hasattr(np, "matvec")
DIRECT = lines("""
lib.kaiser(5, w[0]), lib.kaiser(1, 2.0), lib.hanning(4), lib.hamming(4), lib.blackman(4), lib.bartlett(4)
lib.asarray_chkfinite([v, w]), lib.require(x, requirements="FW"), lib.fromiter(iter(v), float, 3)
lib.fromfunction(lambda i, j, k: i * v + j * k, (2, 4), k=w[0]), [y for _, y in lib.ndenumerate(x[:2, :2])]
lib.mgrid[0 : w[0] : 3j, 0:2], lib.ogrid[v[0] : 4 : 3j, 0:2], lib.mgrid[0:1:0.25], lib.broadcast(x, v).shape
lib.vectorize(lambda a, b: (a * b, a + b))(v, x[:, :1]), lib.vectorize(lib.polyval, excluded=[0])(v, x=w)
lib.vectorize(lambda a, b: a[:2] * b, signature="(n),()->(k)")(x, w[:3])
lib.lib.stride_tricks.as_strided(v * 2, (3, 2), v.strides * 2),
    lib.lib.stride_tricks.as_strided(x[:, 1], (2, 2), (32, 32))
(p := lib.poly1d(v))(w), (p * p - 2 * p + 1).deriv()(w), (p**2 / w[0]).integ(k=1).coeffs,
    p(lib.poly1d(w[:2])).c, p[1]
[each.coeffs for each in lib.poly1d(v, r=True) / lib.poly1d(w)], np.poly1d(v).deriv()(0.3)
""")
# The shapes of these depend on the elements.
VARYING = lines("""
lib.compress(w > 0, x, 1), lib.extract(x > 0, x), lib.trim_zeros(lib.pad(v, 2)),
    lib.trim_zeros(lib.pad(v, 1), "b")
lib.union1d(x, v), lib.intersect1d(x[:2], x[1:], return_indices=True), lib.setxor1d(x[:2], x[1:])
lib.setdiff1d(x, w), lib.setdiff1d(x, w, assume_unique=True), lib.union1d(h, h), lib.setxor1d(h, h[:1])
lib.intersect1d(v, v[:0], return_indices=True), lib.trim_zeros(0 * v), lib.argwhere(v[0]),
    lib.argwhere(0 * v[0])
lib.roots(lib.concat([[0], v[:2], [0, 0]])), lib.roots(0 * v), lib.roots(v[:1])
""")


@pytest.mark.parametrize("text", DISPATCHED + DIRECT + VARYING)
def test_against_numpy(text):
    ours, theirs = as_function(text, xp), as_function(text, np)
    assert_values_and_derivatives(ours, theirs)
    if text not in VARYING:
        assert_traces(theirs if text in DISPATCHED else ours, theirs)


def test_dtypes_are_numpys():
    """A call that NumPy refuses for a dtype is left out."""
    compared = 0
    for text in DISPATCHED + VARYING:
        for x in (X.astype(np.float32), (4 * X + 0.5).astype(np.int64)):
            try:
                want = as_function(text, np)(x.copy())
            except (TypeError, ValueError):
                continue
            assert_same(as_function(text, xp)(xp.asarray(x)), want, 1e-3)
            compared += 1
    assert compared > 60


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_floats_come_apart_exactly(dtype):
    limits = np.finfo(dtype)
    x = np.array(
        [0, limits.smallest_subnormal, 3 * limits.tiny / 4, 0.5, 1 - limits.epsneg, limits.max], dtype
    )
    x = np.concatenate([x, -x, np.array([np.inf, np.nan], dtype)])
    powers = np.array([-9999, -2100, -1074, -150, -25, -1, 0, 1, 16, 277, 1024, 2097, 9999])[:, None]

    def parts(x):
        return np.frexp(x), np.ldexp(x, powers), np.spacing(x[1:6])

    with np.errstate(all="ignore"):
        want = parts(x)
    assert_same((fd.jit(parts) if dtype is np.float64 else parts)(xp.asarray(x)), want)


def test_i0_and_its_derivatives_are_accurate():
    x = np.array([0, 1e-9, 1, -7.5, 19.999, 20, -35, 700])
    function = xp.i0
    for orders in ([0], [1], [0, 2]):
        want = [float(sum(mpmath.besseli(n, each) for n in orders) / len(orders)) for each in x]
        np.testing.assert_allclose(fd.vmap(function)(x), want, rtol=1e-14)
        function = fd.grad(function)


def test_a_leading_coefficient_of_zero_keeps_its_derivative():
    for make in (np.poly1d, xp.poly1d, lambda p: np.poly1d(np.polymul(p, [1]))):
        assert fd.grad(lambda p, make=make: make(p)(2.0))(np.zeros(3)).tolist() == [4, 2, 1]
    assert fd.jit(lambda p: np.poly1d(p)(2.0))(np.ones(3)) == 7


def test_a_root_at_zero_follows_the_last_coefficient():
    # The roots of x**2 - 2 * x + c are 1 + sqrt(1 - c) and 1 - sqrt(1 - c).
    slopes = fd.jacfwd(lambda c: xp.roots(xp.asarray([1, -2, c])))
    assert_same(
        [slopes(0.0), fd.jacfwd(slopes)(0.0)], [np.array([-0.5, 0.5]), np.array([-0.25, 0.25])], 1e-14
    )


def test_attributes_are_numpys():
    def observed(x):
        views = x, x.T, x[:, ::2], np.broadcast_to(x[0], (2, 4)), np.diagonal(x)
        flags = [(y.flags.c_contiguous, y.flags["F_CONTIGUOUS"], y.flags.writeable) for y in views]
        return flags, [y.strides for y in views], x.item(5), x.item(1, 2), x.T.tobytes(), x.T.flags.fnc

    assert observed(xp.asarray(X)) == observed(X)


@pytest.mark.parametrize(
    "text",
    """
    lib.ldexp(x, 0.5); lib.i0(x * 1j); lib.nanargmax(h[::2], 0); lib.partition(x, 4); lib.partition(x, 1.0)
    lib.choose([3], x); lib.choose(v, x); lib.compress([0, 0, 0, 0, 1], v); lib.compress(x > 0, x)
    lib.place(x, v > 0, 1); lib.place(x, x > 0, []); lib.piecewise(v, [v > 0], [1, 2, 3])
    lib.trim_zeros(v, "x")
    lib.resize(x, -1); lib.rollaxis(x, 0, 3); lib.dsplit(x, 1); lib.ediff1d([1, 2], 0.5); lib.insert(v, 5, 0)
    lib.histogram2d(v, w[1:]); lib.histogramdd(x, [2, 2]); lib.ravel_multi_index([[3], [0]], (3, 4))
    lib.quantile(v, 0.5, weights=w * w); lib.quantile(v, 0.5, method="inverted_cdf", weights=w)
    lib.pad(v, 1, "mean", end_values=1); lib.pad(v, 1, "maximum", stat_length=0); lib.add.reduceat(v, [4])
    lib.asarray_chkfinite(h); lib.fromiter(v, float, 5); lib.vectorize(abs, signature="(n)")(v)
    lib.lexsort([])
    lib.vectorize(lib.dot, signature="(n),(n)->()")(v, w[1:]); lib.lib.stride_tricks.sliding_window_view(v, 5)
    lib.polyfit(v, w[1:], 1); lib.polyfit(v, w, -1); lib.polyfit(v, w, 3, cov=True); lib.polyder(v, -1)
    lib.polyint(v, 3, [1, 2]); lib.poly(x); lib.roots(x); lib.poly1d(x); lib.poly1d(v) ** -1
    """.replace("\n", ";")
    .strip("; ")
    .split(";"),
)
def test_errors_are_of_numpys_class(text):
    with pytest.raises((IndexError, TypeError, ValueError)) as theirs:
        as_function(text.strip(), np)(X.copy())
    with pytest.raises(theirs.type):
        as_function(text.strip(), xp)(xp.asarray(X))


@pytest.mark.parametrize(("shape", "strides"), [((4, 2), (8, 8)), ((2,), (4,)), ((2,), (-8,))])
def test_as_strided_stays_inside_its_array(shape, strides):
    with pytest.raises(FandheError, match="reach outside"):
        xp.lib.stride_tricks.as_strided(xp.ones(4), shape, strides)


def test_adapted_code_takes_a_grid_with_a_traced_end():
    def total(end):
        return np.mgrid[0:end:3j, 0:2][0].sum()

    assert fd.grad(fd.adapt(total))(2.0) == 3


def test_cross_of_vectors_in_a_plane():
    """Recent versions of NumPy no longer take them."""
    assert xp.cross([1.0, 2], [3.0, 5]).tolist() == -1
    assert xp.cross([[1.0, 2]], [3.0, 5, 7]).tolist() == [[14, -7, -1]]
    assert fd.grad(lambda v: xp.cross(v, [3.0, 5]))(np.ones(2)).tolist() == [5, -3]
