"""The gamma and beta functions."""

from __future__ import annotations

import math

from fandhe.core.array import Array, ArrayLike
from fandhe.core.dtypes import FLOAT64
from fandhe.core.errors import DTypeError
from fandhe.core.spec import Value, describe
from fandhe.numpy.float_operands import evaluate
from fandhe.numpy.operands import value_of
from fandhe.numpy.ragged.elementwise import maps_ragged
from fandhe.primitives import layout
from fandhe.primitives.elementwise import Elementwise, constant, convert, where
from fandhe.primitives.special import beta, incomplete_gamma
from fandhe.primitives.special import gamma as table

__all__ = [
    "betainc", "betaincc", "betaln", "chdtr", "chdtrc", "digamma", "gamma", "gammainc", "gammaincc",
    "gammaln", "polygamma", "psi",
]  # fmt: skip


def gamma(z: ArrayLike, /) -> Array:
    """The gamma function of a real `z`.

    >>> gamma(5)
    Array(24., dtype=float64)
    """
    return evaluate("gamma", table.gamma, z)


def gammaln(x: ArrayLike, /) -> Array:
    """`log(abs(gamma(x)))`.

    >>> gammaln(3.0)
    Array(0.69314718, dtype=float64)
    """
    return evaluate("gammaln", table.gammaln, x)


def digamma(z: ArrayLike, /) -> Array:
    """The derivative of `gammaln`, for real `z`.

    >>> digamma(1.0)
    Array(-0.57721566, dtype=float64)
    """
    return evaluate("digamma", table.digamma, z)


# SciPy looks for it under this name.
psi = digamma


@maps_ragged
def polygamma(n: ArrayLike, x: ArrayLike) -> Array:
    """The `n`th derivative of `digamma`, or NaN where the integer `n` is negative.

    >>> polygamma(1, 1.0)
    Array(1.64493407, dtype=float64)
    """
    orders = value_of("polygamma", n)
    if orders.dtype.kind not in "iu":
        raise DTypeError(f"polygamma: the order n must be an integer, not {describe(orders)}.")

    def formula(x: Value) -> Value:
        layout.broadcast_shapes("polygamma", orders.shape, x.shape)
        order, x = convert(orders, FLOAT64), convert(x, FLOAT64)
        higher = table.polygamma(where(order > 0, order, constant(1, x)), x)
        return where(order > 0, higher, where(order == 0, table.digamma(x), constant(math.nan, x)))

    return evaluate("polygamma", formula, x)


def _in_double(primitive: Elementwise, *xs: ArrayLike) -> Array:
    return evaluate(primitive.name, lambda *values: primitive(*(convert(v, FLOAT64) for v in values)), *xs)


def betaln(a: ArrayLike, b: ArrayLike, /) -> Array:
    """`log(abs(beta(a, b)))`, accurate also where one argument dwarfs the other.

    >>> betaln(1.0, math.e)
    Array(-1., dtype=float64)
    """
    # Near its zeros the three logarithms cancel, which would leave float32 with few digits.
    return _in_double(beta.betaln, a, b)


def betainc(a: ArrayLike, b: ArrayLike, x: ArrayLike, /) -> Array:
    """The regularised incomplete beta function.

    >>> betainc(2.0, 1.0, 0.5)
    Array(0.25, dtype=float64)
    """
    return _in_double(beta.betainc, a, b, x)


def betaincc(a: ArrayLike, b: ArrayLike, x: ArrayLike, /) -> Array:
    """`1 - betainc(a, b, x)`, accurate where it is small."""
    return _in_double(beta.betaincc, a, b, x)


def gammainc(a: ArrayLike, x: ArrayLike, /) -> Array:
    """The regularised lower incomplete gamma function.

    >>> gammainc(1.0, 1.0)
    Array(0.63212056, dtype=float64)
    """
    return _in_double(incomplete_gamma.gammainc, a, x)


def gammaincc(a: ArrayLike, x: ArrayLike, /) -> Array:
    """`1 - gammainc(a, x)`, accurate where it is small."""
    return _in_double(incomplete_gamma.gammaincc, a, x)


def _chi_square(operation: str, tail: Elementwise, v: ArrayLike, x: ArrayLike) -> Array:
    return evaluate(operation, lambda *values: tail(*(convert(each, FLOAT64) / 2 for each in values)), v, x)


def chdtr(v: ArrayLike, x: ArrayLike, /) -> Array:
    """The chi-square distribution function, for `v` degrees of freedom."""
    return _chi_square("chdtr", incomplete_gamma.gammainc, v, x)


def chdtrc(v: ArrayLike, x: ArrayLike, /) -> Array:
    """`1 - chdtr(v, x)`, accurate where it is small.

    >>> chdtrc(2, 2.0)
    Array(0.36787944, dtype=float64)
    """
    return _chi_square("chdtrc", incomplete_gamma.gammaincc, v, x)
