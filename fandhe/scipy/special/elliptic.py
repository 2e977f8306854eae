"""Elliptic integrals and functions.

Their slopes are written in Carlson's integrals, which unlike the classical rules do not divide by `m`.
"""

from __future__ import annotations

import math

import fandhe.numpy as xp
from fandhe.core.array import Array
from fandhe.scipy.special.definitions import Function, native, select, slopes_of, times, ufunc

__all__ = [
    "agm", "ellipe", "ellipeinc", "ellipj", "ellipk", "ellipkinc", "ellipkm1", "elliprc", "elliprd",
    "elliprf", "elliprg", "elliprj",
]  # fmt: skip

_REAL = " It is differentiable where its arguments are real."
elliprd = ufunc("elliprd x y z", f"`elliprj(x, y, z, z)`.{_REAL}", *(native("elliprd", i) for i in range(3)))
elliprj = ufunc(
    "elliprj x y z p",
    f"Carlson's symmetric integral of the third kind.{_REAL}",
    *(native("elliprj", i) for i in range(4)),
)
elliprf = ufunc(
    "elliprf x y z",
    "Carlson's symmetric integral of the first kind.",
    lambda out, x, y, z: elliprd(y, z, x) / -6,
    lambda out, x, y, z: elliprd(z, x, y) / -6,
    lambda out, x, y, z: elliprd(x, y, z) / -6,
)


def _rg_slope(x: Array, y: Array, z: Array) -> Array:
    """In `z`. The three terms `x * elliprd(y, z, x)` add up to three times `elliprf`."""
    return (times(x, elliprd(y, z, x)) + times(y, elliprd(z, x, y))) / 12


def _rc(x: Array, y: Array) -> Array:
    """Where `y` is negative it is a principal value."""
    return select(
        xp.real(y) + xp.where(xp.imag(y + 0j) == 0, 0, math.inf) < 0,
        lambda: xp.sqrt(x / (x - y)) * elliprf(x - y, -y, -y),
        lambda: elliprf(x, y, y),
    )


elliprg = ufunc(
    "elliprg x y z",
    "Carlson's symmetric integral of the second kind.",
    lambda out, x, y, z: _rg_slope(y, z, x),
    lambda out, x, y, z: _rg_slope(z, x, y),
    lambda out, x, y, z: _rg_slope(x, y, z),
)
elliprc = ufunc("elliprc x y", "`elliprf(x, y, y)`.", *slopes_of(_rc))
ellipk = ufunc(
    "ellipk m", "The complete elliptic integral of the first kind.", lambda out, m: elliprd(0, 1, 1 - m) / 6
)
ellipkm1 = ufunc(
    "ellipkm1 p", "`ellipk(1 - p)`, accurate for small `p`.", lambda out, p: elliprd(0, 1, p) / -6
)
ellipe = ufunc(
    "ellipe m", "The complete elliptic integral of the second kind.", lambda out, m: elliprd(0, 1 - m, 1) / -6
)


def _mean(a: Array, b: Array) -> Array:
    return xp.divide((a + b) * (math.pi / 4), ellipkm1(4 * (a / (a + b)) * (b / (a + b))))


agm = ufunc("agm a b", "The arithmetic-geometric mean.", *slopes_of(_mean))


def _delta_squared(phi: Array, m: Array) -> Array:
    return xp.cos(phi) ** 2 + (1 - m) * xp.sin(phi) ** 2


def _slope_in_m(integral: Function, phi: Array, m: Array) -> Array:
    """`integral(cos**2, delta**2)` is Carlson's form within a quarter period. Whole periods are added."""
    turns = xp.rint(phi / math.pi)
    sine = xp.sin(phi) * xp.where(turns % 2 == 0, 1, -1)
    part = sine**3 * integral(xp.cos(phi) ** 2, _delta_squared(phi, m))
    return select(turns == 0, lambda: part, lambda: part + 2 * turns * integral(0, 1 - m)) / 6


def _first_slope(out: Array | None, phi: Array, m: Array) -> Array:
    return _slope_in_m(lambda cosine, delta: elliprd(cosine, 1, delta), phi, m)


ellipkinc = ufunc(
    "ellipkinc phi m",
    "The incomplete elliptic integral of the first kind.",
    lambda out, phi, m: 1 / xp.sqrt(_delta_squared(phi, m)),
    _first_slope,
)
ellipeinc = ufunc(
    "ellipeinc phi m",
    "The incomplete elliptic integral of the second kind.",
    lambda out, phi, m: xp.sqrt(_delta_squared(phi, m)),
    lambda out, phi, m: -_slope_in_m(lambda cosine, delta: elliprd(cosine, delta, 1), phi, m),
)


def _ellipj_in_m(out: tuple[Array, ...], u: Array, m: Array) -> tuple[Array, ...]:
    """The amplitude is the inverse of `ellipkinc`."""
    sn, cn, dn, phi = out
    turn = -dn * _first_slope(None, phi, m)
    return cn * turn, -sn * turn, -sn * (sn / 2 + m * cn * turn) / dn, turn


ellipj = ufunc(
    "ellipj u m",
    "Jacobi's elliptic functions and their amplitude: `(sn, cn, dn, ph)`.",
    lambda out, u, m: (out[1] * out[2], -out[0] * out[2], -m * out[0] * out[1], out[2]),
    _ellipj_in_m,
)
