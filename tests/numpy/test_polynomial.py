"""`numpy.polynomial`: each family against NumPy's, and derivatives against finite differences."""

import inspect
import pickle
import re

import numpy as np
import pytest

import fandhe as fd
import fandhe.numpy as xp
from tests.numpy.expressions import X, as_function, assert_traces, assert_values_and_derivatives, lines
from tests.numpy.support import assert_same, central_differences

FAMILIES = {
    "polynomial": ("poly", "Polynomial"),
    "chebyshev": ("cheb", "Chebyshev"),
    "legendre": ("leg", "Legendre"),
    "hermite": ("herm", "Hermite"),
    "hermite_e": ("herme", "HermiteE"),
    "laguerre": ("lag", "Laguerre"),
}
# `F` stands for the family's prefix, and `C` is its class.
FUNCTIONS = lines("""
Fadd(v, w[:2]), Fsub(2, w), Fmulx(v), Fmul(v, w[:3]), Fdiv(v, w[:2]), Fdiv(v, w[0]), Fpow(v[:2], 3),
    Fline(*v[:2])
Fval(w, v), Fval(w[:2], x), Fval(v, x, False), Fval(v, 2), Fder(x, 2, w[0], 1), Fder(v, 5),
    Fint(x, 2, [1, v[0]], 0.5, 2, 1)
Ffromroots(v[:3]), Fcompanion(v), Froots(v), Froots(v[:2]), Fvander(x, 3),
    Ffit(v, x.T, [0, 2], w=abs(w), full=True)
""")
SHARED = lines("""
Fval2d(v, w, x), Fval3d(*x, x.reshape(2, 3, 2)), Fgrid2d(v, w[:2], x), Fgrid3d(v, 1.0, w, x.reshape(2, 3, 2))
Fvander2d(v, w, [1, 2]), Fvander3d(*x, [1, 0, 2]), Fdiv(v[:2], w), Ffit(v, w, 2), Fint(v, 0), Fpow(v, 0)
(p := C(v, [w[0], 5], [0, 1]))(w), ((2 * p - p**2 + w[0]) / v[0]).deriv().coef, p.integ(1, 2, 0.5)(w),
    p.roots()
(C(v) // C(w[:2])).coef, (w[0] * C(v) % w[:2]).coef, C(v)(C(w[:2])).coef, C(v, [0, 2]).linspace(3)
C(v, [0, 2]).convert(kind=lib.polynomial.Laguerre).coef, C.cast(lib.polynomial.Hermite(v), [1, 2]).coef
(p := C.fit(v, w, 2)).coef, p.domain, p.convert().coef, C.fromroots(v, None).coef,
    C.fit(v, w, 1, [], full=True)[1]
U.mapdomain(x, v[:2], w[:2]), U.mapparms(v[:2], [0, 1]), U.getdomain(v + 1j * w), U.as_series([v, 2]),
    U.trimseq(v)
""")
OWN = {
    "polynomial": "Fvalfromroots(w, x), Fvalfromroots(w, x, False), Fpow(v[:1], 17)",
    "chebyshev": "Finterpolate(lambda t, a: lib.sin(a * t), 4, (v[0],)), "
    "C.interpolate(lib.exp, 3, v[:2]).coef",
}
ORTHOGONAL = "F2poly(v), poly2F(v), Fweight(x / 4)"


def both(text, family):
    prefix, cls = FAMILIES[family]
    for lib in (xp, np):
        module = getattr(lib.polynomial, family)
        names = {name: getattr(module, name) for name in getattr(np.polynomial, family).__all__}
        yield as_function(
            re.sub("F(?!alse)", prefix, text), lib, C=names[cls], U=lib.polynomial.polyutils, **names
        )


CASES = [(text, family) for family in FAMILIES for text in FUNCTIONS]
CASES += [(ORTHOGONAL, family) for family in FAMILIES if family != "polynomial"]
CASES += [(text, family) for family, text in OWN.items()] + [(text, "legendre") for text in SHARED]


@pytest.mark.parametrize(("text", "family"), CASES)
def test_against_numpy(text, family):
    ours, theirs = both(text, family)
    assert_values_and_derivatives(ours, theirs)
    if family == "legendre" or text in OWN.values():
        assert_traces(ours, theirs)


@pytest.mark.parametrize(
    "text", [*FUNCTIONS[:2], "Ftrim([1, 2, 1e-9, 0], 1e-6), Fadd([1, 2], [1, -2]), Fint([0])"]
)
def test_dtypes_and_trimming_are_numpys(text):
    ours, theirs = both(text, "chebyshev")
    for x in (X.astype(np.float32), (4 * X).astype(np.int64), X + 1j * X[::-1]):
        assert_same(ours(xp.asarray(x)), theirs(x), 1e-4)


@pytest.mark.parametrize("family", FAMILIES)
def test_signatures_are_numpys(family):
    ours, theirs = getattr(xp.polynomial, family), getattr(np.polynomial, family)
    for name in ours.__all__:
        mine, original = (inspect.signature(getattr(each, name)).parameters for each in (ours, theirs))
        assert list(mine) == list(original), name
        assert all(mine[key].default == each.default for key, each in original.items() if key != "k"), name
        assert pickle.loads(pickle.dumps(getattr(ours, name))) is getattr(ours, name)


def test_a_last_coefficient_of_zero_keeps_its_derivative():
    def square(c):
        series = xp.polynomial.Polynomial(c) + 1
        return (series * series)(2.0)

    assert fd.grad(square)(np.zeros(3)).tolist() == [2, 4, 8]


def test_a_series_is_numpys_and_a_pytree():
    theirs = np.polynomial.Chebyshev.fit(X[0], X[1], 2)
    ours = fd.jit(lambda x: xp.polynomial.Chebyshev(x, theirs.domain).deriv())(theirs.coef)
    assert isinstance(ours, np.polynomial.Chebyshev)
    assert_same((ours + theirs)(0.3), (theirs.deriv() + theirs)(0.3), 1e-14)
    copy = pickle.loads(pickle.dumps(xp.polynomial.Chebyshev(theirs.coef, theirs.domain)))
    assert (str(copy), repr(copy), copy == copy.copy()) == (str(theirs), repr(theirs), True)


def test_adapted_code_reaches_these_functions():
    def converted(y):
        fitted = np.polynomial.Chebyshev.fit(X[0], y, 2)
        return fitted(np.polynomial.Polynomial(y[:2])).coef[:3] + fitted.convert().coef

    assert_same(fd.jacrev(fd.adapt(converted))(X[1]), central_differences(converted, X[1]), 1e-7)


def test_a_poor_fit_warns():
    with pytest.warns(np.exceptions.RankWarning):
        xp.polynomial.legendre.legfit([0, 1], [1, 2], 3)


@pytest.mark.parametrize(
    "text",
    """
    Fadd(x, v); Fmul([], v); Fdiv(v, 0); Fpow(v, 17); Fpow(v, 0.5); Fder(v, -1); Fder(v, 1.5); Fder(v, axis=1)
    Fint(v, 1, [1, 2]); Fint(v, lbnd=w); Fvander(v, -1); Fval2d(v, w[1:], x); Ffit(v, w[1:], 1)
    Ffit(v, w, [])
    Ffit(v, w, 1, w=v[1:]); Fcompanion([1]); Ftrim(v, -1); C(v, v); C(v) + C(v, [0, 1]); C(v) / C(v)
    """.replace("\n", ";")
    .strip("; ")
    .split(";"),
)
def test_errors_are_of_numpys_class(text):
    ours, theirs = both(text.strip(), "hermite")
    with pytest.raises((TypeError, ValueError, ZeroDivisionError)) as caught:
        theirs(X)
    with pytest.raises(caught.type):
        ours(xp.asarray(X))
