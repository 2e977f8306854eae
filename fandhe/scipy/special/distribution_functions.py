"""The incomplete gamma and beta functions, the distribution functions made of them, and their inverses.

Each is differentiable in all of its real arguments, unless its docstring says otherwise.
"""

from __future__ import annotations

import math

import fandhe.numpy as xp
from fandhe.core.array import Array, ArrayLike
from fandhe.numpy.special import xlogy
from fandhe.primitives.special import beta, incomplete_gamma
from fandhe.scipy.special.bessel import ive
from fandhe.scipy.special.definitions import Function, formula, implicit, partials_of, select, slope, ufunc
from fandhe.scipy.special.gamma_functions import gammaln, poch

__all__ = [
    "bdtr", "bdtrc", "betainc", "betaincc", "betainccinv", "betaincinv", "btdtria", "btdtrib", "chdtr",
    "chdtrc", "chdtri", "chdtriv", "chndtr", "chndtrix", "fdtr", "fdtrc", "fdtri", "gammainc", "gammaincc",
    "gammainccinv", "gammaincinv", "gdtr", "gdtrc", "gdtria", "gdtrib", "gdtrix", "nbdtr", "nbdtrc", "pdtr",
    "pdtrc", "pdtri", "pdtrik", "stdtr", "stdtridf", "stdtrit",
]  # fmt: skip

gammainc = ufunc(
    "gammainc a x",
    "The regularised lower incomplete gamma function.",
    *partials_of(incomplete_gamma.gammainc),
)
gammaincc = ufunc(
    "gammaincc a x",
    "`1 - gammainc(a, x)`, accurate where it is small.",
    *partials_of(incomplete_gamma.gammaincc),
)
betainc = ufunc("betainc a b x", "The regularised incomplete beta function.", *partials_of(beta.betainc))
betaincc = ufunc(
    "betaincc a b x", "`1 - betainc(a, b, x)`, accurate where it is small.", *partials_of(beta.betaincc)
)


def _inverse(signature: str, of: str, residual: Function) -> Function:
    return ufunc(signature, f"The inverse of {of}.", *implicit(residual))


gammaincinv = _inverse("gammaincinv a y", "`gammainc` in `x`", lambda x, a, y: gammainc(a, x) - y)
gammainccinv = _inverse("gammainccinv a y", "`gammaincc` in `x`", lambda x, a, y: gammaincc(a, x) - y)
betaincinv = _inverse("betaincinv a b y", "`betainc` in `x`", lambda x, a, b, y: betainc(a, b, x) - y)
betainccinv = _inverse("betainccinv a b y", "`betaincc` in `x`", lambda x, a, b, y: betaincc(a, b, x) - y)
btdtria = _inverse("btdtria p b x", "`betainc` in `a`", lambda a, p, b, x: betainc(a, b, x) - p)
btdtrib = _inverse("btdtrib a p x", "`betainc` in `b`", lambda b, a, p, x: betainc(a, b, x) - p)
chdtri = _inverse("chdtri v p", "`chdtrc` in `x`", lambda x, v, p: chdtrc(v, x) - p)
chdtriv = _inverse("chdtriv p x", "`chdtr` in `v`", lambda v, p, x: chdtr(v, x) - p)
chndtrix = _inverse("chndtrix p df nc", "`chndtr` in `x`", lambda x, p, df, nc: chndtr(x, df, nc) - p)
fdtri = _inverse("fdtri dfn dfd p", "`fdtr` in `x`", lambda x, dfn, dfd, p: fdtr(dfn, dfd, x) - p)
gdtria = _inverse("gdtria p b x", "`gdtr` in `a`", lambda a, p, b, x: gdtr(a, b, x) - p)
gdtrib = _inverse("gdtrib a p x", "`gdtr` in `b`", lambda b, a, p, x: gdtr(a, b, x) - p)
gdtrix = _inverse("gdtrix a b p", "`gdtr` in `x`", lambda x, a, b, p: gdtr(a, b, x) - p)
pdtrik = _inverse("pdtrik p m", "`pdtr` in a real `k`", lambda k, p, m: gammaincc(k + 1, m) - p)
stdtrit = _inverse("stdtrit df p", "`stdtr` in `t`", lambda t, df, p: stdtr(df, t) - p)
stdtridf = _inverse("stdtridf p t", "`stdtr` in `df`", lambda df, p, t: stdtr(df, t) - p)


@formula()
def chdtr(v: Array, x: Array) -> Array:
    """The chi-square distribution function, for `v` degrees of freedom."""
    return xp.asarray(gammainc(v / 2, x / 2))


@formula()
def chdtrc(v: Array, x: Array) -> Array:
    """`1 - chdtr(v, x)`, accurate where it is small."""
    return xp.asarray(gammaincc(v / 2, x / 2))


@formula()
def gdtr(a: Array, b: Array, x: Array) -> Array:
    """The gamma distribution function, for rate `a` and shape `b`."""
    return xp.asarray(gammainc(b, a * x))


@formula()
def gdtrc(a: Array, b: Array, x: Array) -> Array:
    """`1 - gdtr(a, b, x)`, accurate where it is small."""
    return xp.asarray(gammaincc(b, a * x))


def beta_of_odds(a: Array, b: Array, part: ArrayLike, rest: ArrayLike) -> Array:
    """`betainc(a, b, part / (part + rest))`, from whichever of the two shares has its digits."""
    return select(
        part <= rest,
        lambda: betainc(a, b, part / (part + rest)),
        lambda: betaincc(b, a, rest / (part + rest)),
    )


@formula()
def fdtr(dfn: Array, dfd: Array, x: Array) -> Array:
    """The F distribution function."""
    return xp.where((dfn > 0) & (dfd > 0) & (x >= 0), beta_of_odds(dfn / 2, dfd / 2, dfn * x, dfd), math.nan)


@formula()
def fdtrc(dfn: Array, dfd: Array, x: Array) -> Array:
    """`1 - fdtr(dfn, dfd, x)`, accurate where it is small."""
    return xp.where((dfn > 0) & (dfd > 0) & (x >= 0), beta_of_odds(dfd / 2, dfn / 2, dfd, dfn * x), math.nan)


@formula()
def pdtr(k: Array, m: Array) -> Array:
    """The Poisson distribution function, for the mean `m`."""
    return xp.where(k < 0, math.nan, gammaincc(xp.floor(k) + 1, m))


@formula()
def pdtrc(k: Array, m: Array) -> Array:
    """`1 - pdtr(k, m)`, accurate where it is small."""
    return xp.where(k < 0, math.nan, gammainc(xp.floor(k) + 1, m))


@formula()
def pdtri(k: Array, y: Array) -> Array:
    """The inverse of `pdtr` in `m`."""
    return xp.where((k <= -1) | (y >= 1), math.nan, gammainccinv(xp.trunc(k) + 1, y))


def _binomial(tail: Function, whole: int, k: Array, n: Array, p: Array) -> Array:
    k, n = xp.floor(k), xp.trunc(n)
    return xp.where((k <= n) & (p >= 0) & (p <= 1), xp.where(k == n, whole, tail(k + 1, n - k, p)), math.nan)


@formula()
def bdtr(k: Array, n: Array, p: Array) -> Array:
    """The binomial distribution function."""
    return xp.where(k < 0, math.nan, _binomial(betaincc, 1, k, n, p))


@formula()
def bdtrc(k: Array, n: Array, p: Array) -> Array:
    """`1 - bdtr(k, n, p)`, accurate where it is small."""
    return xp.where((k < 0) & (p >= 0) & (p <= 1), 1, _binomial(betainc, 0, k, n, p))


@formula()
def nbdtr(k: Array, n: Array, p: Array) -> Array:
    """The negative binomial distribution function: at most `k` failures before the `n`th success."""
    return xp.where(k <= -1, math.nan, betainc(xp.trunc(n), xp.trunc(k) + 1, p))


@formula()
def nbdtrc(k: Array, n: Array, p: Array) -> Array:
    """`1 - nbdtr(k, n, p)`, accurate where it is small."""
    return xp.where(k <= -1, math.nan, betaincc(xp.trunc(n), xp.trunc(k) + 1, p))


def student_log_density(df: Array, t: Array) -> Array:
    """The logarithm of the slope of `stdtr`."""

    def finite() -> Array:
        z = t / xp.sqrt(df)
        spread = xp.where(xp.abs(z) < 1e100, xp.log1p(z * z), 2 * xp.log(xp.abs(z)))
        return xp.log(poch(df / 2, 0.5) / xp.sqrt(df * math.pi)) - (df + 1) / 2 * spread

    return select(df == math.inf, lambda: xp.zeros_like(df) - (t * t + math.log(2 * math.pi)) / 2, finite)


def _student(df: Array, t: Array) -> Array:
    """`stdtr`, less a constant. About 0, where the beta function is not smooth in `t`, it is a series."""

    def central() -> Array:
        total: Array = xp.ones_like(t)
        for k in range(14, 0, -1):
            total = 1 - total * t * t * ((df + (2 * k - 1)) / df * ((2 * k - 1) / (2 * k * (2 * k + 1))))
        return t * total * xp.exp(student_log_density(df, xp.zeros_like(df)))

    def tails() -> Array:
        return xp.sign(t) * beta_of_odds(df / 2, xp.asarray(0.5), df, t * t) / -2

    return select(100 * t * t < xp.minimum(df, 1), central, tails)


stdtr: Function = ufunc(
    "stdtr df t",
    "Student's t distribution function.",
    lambda out, df, t: xp.where(xp.isinf(df) | xp.isinf(t), 0, slope(_student, 0, df, t)),
    lambda out, df, t: xp.exp(student_log_density(df, t)),
)


def noncentral_log_density(x: Array, df: Array, nc: Array) -> Array:
    """The logarithm of the slope of `chndtr`. Where `nc * x` is small it is a series, which holds at 0."""
    v, product = df / 2 - 1, nc * x

    def near() -> Array:
        total: Array = xp.ones_like(product)
        for k in range(18, 0, -1):
            total = 1 + total * product / (4 * k * (v + k))
        return xlogy(v, x / 2) - (x + nc) / 2 - gammaln(v + 1) + xp.log(total / 2)

    def far() -> Array:
        gap = xp.sqrt(x) - xp.sqrt(nc)
        return v / 2 * xp.log(x / nc) - gap * gap / 2 + xp.log(ive(v, xp.sqrt(product)) / 2)

    return select(product < 4 * (v + 2), near, far)


chndtr: Function = ufunc(
    "chndtr x df nc",
    "The noncentral chi-square distribution function. It is not differentiable in `df`.",
    lambda out, x, df, nc: xp.exp(noncentral_log_density(x, df, nc)),
    None,
    lambda out, x, df, nc: -xp.exp(noncentral_log_density(x, df + 2, nc)),
)
