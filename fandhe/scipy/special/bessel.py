"""Bessel, Hankel, Airy and Struve functions. The rules are from chapters 9 to 11 of the DLMF."""

from __future__ import annotations

import math

import fandhe.numpy as xp
from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ArgumentError
from fandhe.primitives.formulas import horner
from fandhe.primitives.special.partials import NEIGHBOURS
from fandhe.scipy.special.definitions import (
    Function,
    formula,
    frozen,
    is_complex,
    native,
    parity,
    select,
    slope,
    times,
    ufunc,
    with_slopes,
)
from fandhe.scipy.special.gamma_functions import rgamma

__all__ = [
    "airy", "airye", "h1vp", "h2vp", "hankel1", "hankel1e", "hankel2", "hankel2e", "i0", "i0e", "i1", "i1e",
    "iv", "ive", "ivp", "j0", "j1", "jn", "jv", "jve", "jvp", "k0", "k0e", "k1", "k1e", "kn", "kv", "kve",
    "kvp", "modstruve", "spherical_in", "spherical_jn", "spherical_kn", "spherical_yn", "struve", "y0", "y1",
    "yn", "yv", "yve", "yvp",
]  # fmt: skip

# J1(x) / x as a series in -x**2, and I1(x) / x in x**2.
_FIRST_OVER_X = [0.5 / (4**k * math.factorial(k) * math.factorial(k + 1)) for k in range(15)]
# Past this, plus four times the order's square, the slope of a scaled function is that of its expansion.
_FAR = 100


def _cylinder(name: str, doc: str | None, order_slope: str | None) -> Function:
    """A function of an order and `z`. If it is scaled, its slope holds the scale fixed: see `_rescaled`."""
    below, above = NEIGHBOURS[name[0]]
    kernel: Function = ufunc(
        f"{name} v z",
        doc,
        native(order_slope, 0) if order_slope else None,
        lambda out, v, z: below * kernel(v - 1, z) + above * kernel(v + 1, z),
    )
    return kernel


_ORDER = " It is differentiable in `v` where `z` is real and positive."
jv = jn = _cylinder("jv", f"The Bessel function of the first kind.{_ORDER}", "jv")
yv = _cylinder("yv", f"The Bessel function of the second kind.{_ORDER}", "yv")
iv = _cylinder("iv", f"The modified Bessel function of the first kind.{_ORDER}", "iv")
kv = _cylinder("kv", f"The modified Bessel function of the second kind.{_ORDER}", "kv")
hankel1 = _cylinder("hankel1", "`jv(v, z) + 1j * yv(v, z)`. It is not differentiable in `v`.", None)
hankel2 = _cylinder("hankel2", "`jv(v, z) - 1j * yv(v, z)`. It is not differentiable in `v`.", None)
_jve, _yve = _cylinder("jve", None, "jv"), _cylinder("yve", None, "yv")
_ive, _kve = _cylinder("ive", None, "ive"), _cylinder("kve", None, "kve")
_hankel1e, _hankel2e = _cylinder("hankel1e", None, None), _cylinder("hankel2e", None, None)


def _moving_scale(log_scale: Array) -> Array:
    """1, with the derivatives that the scale factor adds."""
    return xp.exp(xp.where(xp.isfinite(log_scale), log_scale - frozen(log_scale), 0))


def _rescaled(fixed: Array, log_scale: Array) -> Array:
    return with_slopes(fixed, lambda: fixed * _moving_scale(log_scale))


def _expansion(v: ArrayLike, x: Array, sign: int) -> Array:
    """Hankel's expansion of `kve` if `sign` is 1, and of `ive` if it is -1."""
    total: Array = xp.ones_like(x)
    for k in range(12, 0, -1):
        total = 1 + total * ((4 * v * v - (2 * k - 1) ** 2) * (sign / (8 * k))) / x
    return total * math.sqrt(math.pi / 2 if sign > 0 else 0.5 / math.pi) / xp.sqrt(x)


def _modified(fixed: Array, v: Array, z: Array, log_scale: Array, sign: int) -> Array:
    """Far out, the slopes of the function and of its scale would cancel."""
    if is_complex(z):
        return _rescaled(fixed, log_scale)
    far = z > _FAR + 4 * v * v
    return with_slopes(
        fixed, lambda: select(far, lambda: _expansion(v, z, sign), lambda: fixed * _moving_scale(log_scale))
    )


@formula(real=False)
def jve(v: Array, z: Array) -> Array:
    """`jv(v, z) * exp(-abs(z.imag))`."""
    return _rescaled(_jve(v, z), -xp.abs(xp.imag(z))) if is_complex(z) else _jve(v, z)


@formula(real=False)
def yve(v: Array, z: Array) -> Array:
    """`yv(v, z) * exp(-abs(z.imag))`."""
    return _rescaled(_yve(v, z), -xp.abs(xp.imag(z))) if is_complex(z) else _yve(v, z)


@formula(real=False)
def ive(v: Array, z: Array) -> Array:
    """`iv(v, z) * exp(-abs(z.real))`."""
    return _modified(_ive(v, z), v, z, -xp.abs(xp.real(z)), -1)


@formula(real=False)
def kve(v: Array, z: Array) -> Array:
    """`kv(v, z) * exp(z)`."""
    return _modified(_kve(v, z), v, z, z, 1)


@formula(real=False)
def hankel1e(v: Array, z: Array) -> Array:
    """`hankel1(v, z) * exp(-1j * z)`. It is not differentiable in `v`."""
    return _rescaled(_hankel1e(v, z), -1j * z)


@formula(real=False)
def hankel2e(v: Array, z: Array) -> Array:
    """`hankel2(v, z) * exp(1j * z)`. It is not differentiable in `v`."""
    return _rescaled(_hankel2e(v, z), 1j * z)


def _over_x(first: Array, x: Array, sign: int) -> Array:
    return select(xp.abs(x) < 2, lambda: horner(sign * x * x, _FIRST_OVER_X), lambda: first / x)


def _scaled_slope(v: int, sign: int, near: Function) -> Function:
    def far(x: Array) -> Array:
        return _expansion(v, x, sign) if sign > 0 else _expansion(v, xp.abs(x), sign) * xp.sign(x) ** v

    return lambda out, x: select(
        (x if sign > 0 else xp.abs(x)) > _FAR, lambda: slope(far, 0, x), lambda: near(out, x)
    )


def _i1e_slope(out: Array, x: Array) -> Array:
    small = xp.abs(x) < 2
    ratio = select(small, lambda: horner(x * x, _FIRST_OVER_X) * xp.exp(-xp.abs(x)), lambda: out / x)
    return xp.subtract(i0e(x) - ratio, xp.sign(x) * out)


j0: Function = ufunc("j0 x", "`jv(0, x)`, for real `x`.", lambda out, x: -j1(x))
j1: Function = ufunc("j1 x", "`jv(1, x)`, for real `x`.", lambda out, x: j0(x) - _over_x(out, x, -1))
y0: Function = ufunc("y0 x", "`yv(0, x)`, for real `x`.", lambda out, x: -y1(x))
y1: Function = ufunc(
    "y1 x", "`yv(1, x)`, for real `x`.", lambda out, x: xp.where(x == 0, math.inf, y0(x) - out / x)
)
i0: Function = ufunc("i0 x", "`iv(0, x)`, for real `x`.", lambda out, x: i1(x))
i1: Function = ufunc(
    "i1 x",
    "`iv(1, x)`, for real `x`.",
    lambda out, x: xp.where(xp.isinf(out), math.inf, i0(x) - _over_x(out, x, 1)),
)
k0: Function = ufunc("k0 x", "`kv(0, x)`, for real `x`.", lambda out, x: -k1(x))
k1: Function = ufunc("k1 x", "`kv(1, x)`, for real `x`.", lambda out, x: -k0(x) - out / x)
i0e: Function = ufunc(
    "i0e x", "`ive(0, x)`, for real `x`.", _scaled_slope(0, -1, lambda out, x: i1e(x) - xp.sign(x) * out)
)
i1e: Function = ufunc("i1e x", "`ive(1, x)`, for real `x`.", _scaled_slope(1, -1, _i1e_slope))
k0e: Function = ufunc("k0e x", "`kve(0, x)`, for real `x`.", _scaled_slope(0, 1, lambda out, x: out - k1e(x)))
k1e: Function = ufunc(
    "k1e x", "`kve(1, x)`, for real `x`.", _scaled_slope(1, 1, lambda out, x: out - k0e(x) - out / x)
)
_yn: Function = ufunc("yn n x", None, None, lambda out, n, x: (_yn(n - 1, x) - _yn(n + 1, x)) / 2, whole="n")


@formula()
def yn(n: Array, x: Array) -> Array:
    """`yv(n, x)`, for real `x`. The order is truncated to an integer."""
    return xp.asarray(_yn(xp.astype(n, xp.int64), x))


@formula()
def kn(n: Array, x: Array) -> Array:
    """`kv(n, x)`, for real `x`. The order is truncated to an integer."""
    return xp.asarray(kv(xp.astype(n, xp.int64), x))


def _differences(name: str, function: Function, v: ArrayLike, z: ArrayLike, n: int) -> Array:
    if n != int(n) or n < 0:
        raise ArgumentError(f"{name}: n must be a non-negative integer, not {n!r}.")
    (below, above), n = NEIGHBOURS[name[0]], int(n)
    v = v if isinstance(v, int | float) else xp.asarray(v) * 1.0
    terms = [math.comb(n, i) * below ** (n - i) * above**i * function(v - n + 2 * i, z) for i in range(n + 1)]
    return xp.asarray(sum(terms[1:], terms[0]))


def jvp(v: ArrayLike, z: ArrayLike, n: int = 1) -> Array:
    """The `n`th derivative of `jv` in `z`."""
    return _differences("jvp", jv, v, z, n)


def yvp(v: ArrayLike, z: ArrayLike, n: int = 1) -> Array:
    """The `n`th derivative of `yv` in `z`."""
    return _differences("yvp", yv, v, z, n)


def ivp(v: ArrayLike, z: ArrayLike, n: int = 1) -> Array:
    """The `n`th derivative of `iv` in `z`."""
    return _differences("ivp", iv, v, z, n)


def kvp(v: ArrayLike, z: ArrayLike, n: int = 1) -> Array:
    """The `n`th derivative of `kv` in `z`."""
    return _differences("kvp", kv, v, z, n)


def h1vp(v: ArrayLike, z: ArrayLike, n: int = 1) -> Array:
    """The `n`th derivative of `hankel1` in `z`."""
    return _differences("h1vp", hankel1, v, z, n)


def h2vp(v: ArrayLike, z: ArrayLike, n: int = 1) -> Array:
    """The `n`th derivative of `hankel2` in `z`."""
    return _differences("h2vp", hankel2, v, z, n)


def _spherical(letter: str, sign_of_even: int) -> Function:
    """`sign_of_even` says how an even order reflects. With 0, the real axis is reached through the plane."""
    below, above = NEIGHBOURS[letter]

    def rate(out: Array | None, n: Array, z: Array) -> Array:
        # This form does not divide by `z`, and so holds at 0.
        lower = times(below * n, kernel(xp.where(n == 0, 0, n - 1), z))
        return xp.divide(lower + above * (n + 1) * kernel(n + 1, z), n + 0.5)

    kernel: Function = ufunc(f"_spherical_{letter}n n z", None, None, rate, whole="n")

    def function(n: ArrayLike, z: ArrayLike, derivative: bool) -> Array:
        order, x = xp.astype(xp.asarray(n), xp.int64), xp.asarray(z)

        def at(x: Array) -> Array:
            return rate(None, order, x) if derivative else xp.asarray(kernel(order, x))

        if is_complex(x):
            return at(x)
        if not sign_of_even:
            return select(x < 0, lambda: xp.real(at(x + 0j)), lambda: at(x))
        sign = parity(order) * (-sign_of_even if derivative else sign_of_even)
        return at(xp.where(x < 0, -x, x)) * xp.where(x < 0, sign, 1)

    return function


_jn, _yn_spherical, _in, _kn = _spherical("j", 1), _spherical("y", -1), _spherical("i", 1), _spherical("k", 0)


def spherical_jn(n: ArrayLike, z: ArrayLike, derivative: bool = False) -> Array:
    """The spherical Bessel function of the first kind, or its derivative.

    >>> spherical_jn(1, 0.0, derivative=True)
    Array(0.33333333, dtype=float64)
    """
    return xp.asarray(_jn(n, z, derivative))


def spherical_yn(n: ArrayLike, z: ArrayLike, derivative: bool = False) -> Array:
    """The spherical Bessel function of the second kind, or its derivative."""
    return xp.asarray(_yn_spherical(n, z, derivative))


def spherical_in(n: ArrayLike, z: ArrayLike, derivative: bool = False) -> Array:
    """The modified spherical Bessel function of the first kind, or its derivative."""
    return xp.asarray(_in(n, z, derivative))


def spherical_kn(n: ArrayLike, z: ArrayLike, derivative: bool = False) -> Array:
    """The modified spherical Bessel function of the second kind, or its derivative."""
    return xp.asarray(_kn(n, z, derivative))


def _airy_slopes(out: tuple[Array, ...], z: Array) -> tuple[Array, ...]:
    return out[1], z * out[0], out[3], z * out[2]


airy = ufunc("airy z", "The Airy functions and their derivatives: `(Ai, Ai', Bi, Bi')`.", _airy_slopes)
_airye = ufunc("airye z", None, _airy_slopes)


@formula(real=False)
def airye(z: Array) -> tuple[Array, ...]:
    """`airy(z)`, scaled: the first two by `exp(w)`, the others by `exp(-abs(w.real))`.

    `w` is `2 / 3 * z**1.5`.
    """
    w = (z if is_complex(z) else xp.where(z < 0, 0, z)) ** 1.5 * (2 / 3)
    decay = -xp.abs(xp.real(w))
    return tuple(map(_rescaled, _airye(z), (w, w, decay, decay)))


def _struve(name: str, doc: str, sign: int) -> Function:
    def rate(out: Array, v: Array, x: Array) -> Array:
        source = times(rgamma(v + 1.5) / math.sqrt(math.pi), (x / 2) ** v)
        return xp.divide(kernel(v - 1, x) + sign * kernel(v + 1, x) + source, 2)

    kernel: Function = ufunc(f"{name} v x", f"{doc} It is not differentiable in `v`.", None, rate)
    return kernel


struve = _struve("struve", "The Struve function.", -1)
modstruve = _struve("modstruve", "The modified Struve function.", 1)
