"""Derivatives against mpmath where the usual rules cancel, overflow or divide by zero, and in parameters."""

import mpmath as mp
import numpy as np
import pytest

import fandhe as fd
from fandhe.scipy import special


def upper_gamma(a, x):
    return mp.gammainc(a, x, mp.inf, regularized=True)


def lower_beta(a, b, x):
    return mp.betainc(a, b, 0, x, regularized=True)


def student(df, t):
    return 0.5 + t * mp.rf(df / 2, 0.5) / mp.sqrt(mp.pi * df) * mp.hyp2f1(0.5, (df + 1) / 2, 1.5, -t * t / df)


def voigt(x, sigma, gamma):
    z = (x + 1j * gamma) / (sigma * mp.sqrt(2))
    return (mp.exp(-z * z) * mp.erfc(-1j * z)).real / (sigma * mp.sqrt(2 * mp.pi))


# The name, mpmath's version, the point, and the order of the derivative in each argument.
POINTS = [
    ("j1", lambda x: mp.besselj(1, x), (0.0,), (5,)),
    ("j0", mp.j0, (1e-9,), (2,)),
    ("i0e", lambda x: mp.besseli(0, x) * mp.exp(-x), (1e9,), (2,)),
    ("k1e", lambda x: mp.besselk(1, x) * mp.exp(x), (1e7,), (1,)),
    ("ive", lambda v, x: mp.besseli(v, x) * mp.exp(-x), (2.5, 1e6), (1, 1)),
    ("ive", lambda v, x: mp.besseli(v, x) * mp.exp(-x), (30.5, 900.0), (1, 0)),
    ("kv", mp.besselk, (1.5, 1e-20), (1, 1)),
    ("kv", mp.besselk, (0.3, 600.0), (3, 0)),
    ("jv", mp.besselj, (40.2, 3.0), (2, 0)),
    ("jv", mp.besselj, (-1.7, 300.0), (1, 1)),
    ("yv", mp.bessely, (100.5, 101.0), (1, 0)),
    ("erfcx", lambda x: mp.exp(x * x) * mp.erfc(x), (1e8,), (2,)),
    ("dawsn", lambda x: mp.sqrt(mp.pi) / 2 * mp.exp(-x * x) * mp.erfi(x), (-1e6,), (1,)),
    ("voigt_profile", voigt, (1e4, 0.5, 0.1), (0, 1, 0)),
    ("voigt_profile", voigt, (3.0, 1e-5, 0.1), (1, 0, 1)),
    ("ellipk", mp.ellipk, (0.0,), (4,)),
    ("ellipe", mp.ellipe, (1 - 2.0**-40,), (1,)),
    ("ellipkinc", mp.ellipf, (4.0, 1e-12), (1, 2)),
    ("rgamma", mp.rgamma, (-20.0,), (3,)),
    ("poch", mp.rf, (1e9, 0.5), (1, 0)),
    ("binom", mp.binomial, (1000.0, 480.0), (1, 1)),
    ("zeta", mp.zeta, (-30.5,), (2,)),
    ("zeta", mp.zeta, (3.0, 1e-3), (2, 1)),
    ("exprel", lambda x: mp.hyp1f1(1, 2, x), (0.0,), (4,)),
    ("spence", lambda z: mp.polylog(2, 1 - z), (1.0,), (3,)),
    ("gammaincc", upper_gamma, (3.5, 600.0), (1, 0)),
    ("gammaincc", upper_gamma, (1e-8, 0.5), (2, 0)),
    ("gammaincc", upper_gamma, (10000.5, 10050.0), (2, 1)),
    ("betainc", lower_beta, (300.0, 400.0, 0.4), (1, 1, 1)),
    ("betainc", lower_beta, (2.0, 3.0, 1e-100), (1, 0, 0)),
    ("betainc", lower_beta, (1e-8, 2.0, 0.3), (1, 0, 0)),
    ("stdtr", student, (3.0, 0.0), (1, 1)),
    ("stdtr", student, (3000.0, -2.0), (1, 0)),
    ("hyp0f1", mp.hyp0f1, (-2.5, -400.0), (1, 1)),
    ("hyp1f1", mp.hyp1f1, (0.5, 1.5, -800.0), (1, 0, 0)),
    ("hyp1f1", mp.hyp1f1, (-60.0, 1.5, 200.0), (1, 1, 0)),
    ("hyp2f1", mp.hyp2f1, (0.5, 0.5, 1.1, 1 - 2.0**-30), (0, 0, 1, 0)),
    ("hyp2f1", mp.hyp2f1, (0.3, 2.0, 4.0, -1e6), (1, 1, 0, 0)),
    ("hyp2f1", mp.hyp2f1, (2.0, 7.0, 2.0, -300.0), (0, 1, 0, 0)),
    ("hyp2f1", mp.hyp2f1, (0.3, 0.4, 2.0, 1.0), (1, 0, 0, 0)),
]


@pytest.mark.parametrize(("name", "reference", "point", "orders"), POINTS, ids=[row[0] for row in POINTS])
def test_against_mpmath(name, reference, point, orders):
    function = getattr(special, name)
    for operand, order in enumerate(orders):
        for _ in range(order):
            function = fd.grad(function, operand)
    with mp.workdps(25):
        units = [mp.mpf(min(abs(x), 1) or 1) for x in point]

        def shifted(*steps):
            return reference(*(x + unit * step for x, unit, step in zip(point, units, steps, strict=True)))

        want = mp.diff(shifted, [0] * len(point), orders) / mp.fprod(map(pow, units, orders))
    assert float(function(*point)) == pytest.approx(float(mp.re(want)), rel=2e-11, abs=0)


def test_slopes_at_the_ends_of_a_range():
    assert fd.grad(special.gammainc)(2.0, 0.0) == fd.grad(special.betainc, 1)(2.0, 3.0, 1.0) == 0
    assert fd.grad(special.gammaincinv)(2.0, 0.0) == 0
    assert fd.grad(special.boxcox, 1)(0.0, 2.0) == 0.25
    assert fd.grad(special.lpmv, 2)(2, 3, 1.0) == pytest.approx(-30)
    assert fd.grad(special.voigt_profile, 2)(1.0, 0.0, 2.0) == pytest.approx(-3 / (25 * np.pi))
