"""NumPy's older functions on polynomials, whose coefficients start with the highest power.

A traced coefficient is kept even if it is 0, where NumPy would trim it, because it has a derivative.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from fandhe.core.array import Array, ArrayLike
from fandhe.core.devices import is_traced
from fandhe.core.errors import ArgumentError, DTypeError, ShapeError
from fandhe.core.spec import describe
from fandhe.numpy import linalg
from fandhe.numpy.arithmetic import elementwise_standard as ew
from fandhe.numpy.arrays import creation, datatypes, manipulation
from fandhe.numpy.compaction import is_known_true, known_elements
from fandhe.numpy.error_names import names_its_errors
from fandhe.numpy.indexing import sorting
from fandhe.numpy.numerics import convolve, polynomials
from fandhe.numpy.operands import common_dtype, working_dtype
from fandhe.numpy.rearranging import joining
from fandhe.primitives.arithmetic import stop_gradient
from fandhe.primitives.checks import require

__all__ = [
    "poly", "poly1d", "polyadd", "polyder", "polydiv", "polyfit", "polyint", "polymul", "polysub", "roots",
]  # fmt: skip


def floating(x: ArrayLike) -> Array:
    return creation.as_inexact("polynomial", x)


def without_leading_zeros(p: Array, *, even_if_traced: bool = False) -> Array:
    """`p` from its first nonzero coefficient, or else its last. A compiled or batched `p` is left whole."""
    known = known_elements(p._value) if even_if_traced or not is_traced(p._value) else None
    return p if known is None else p[np.flatnonzero(np.append(known[:-1] != 0, True))[0] :]


def eigenvalues(matrix: Array) -> Array:
    """Real if they are known to be, as NumPy's are."""
    found = linalg.eigvals(matrix)
    return found.real.copy() if matrix.dtype.kind != "c" and is_known_true(found.imag == 0) else found


def _coefficients(p: ArrayLike) -> Array:
    array: Array = manipulation.atleast_1d(p.coeffs if isinstance(p, np.poly1d) else p)
    if array.ndim != 1:
        raise ShapeError(f"polynomial: the coefficients {describe(array)} are not a vector.")
    return array


def _like(result: Array, *operands: Any) -> Any:
    return poly1d(result) if any(isinstance(each, np.poly1d) for each in operands) else result


def _termwise(combine: Callable[[Array, Array], Array], a1: ArrayLike, a2: ArrayLike) -> Any:
    pair = _coefficients(a1), _coefficients(a2)
    padded = (joining.concat([creation.zeros(max(map(len, pair)) - len(p), p.dtype), p]) for p in pair)
    return _like(combine(*padded), a1, a2)


@names_its_errors
def polyadd(a1: ArrayLike, a2: ArrayLike) -> Any:
    """The sum of two polynomials.

    >>> polyadd([1, 2, 3], [10, 20])
    Array([ 1, 12, 23], dtype=int64)
    """
    return _termwise(ew.add, a1, a2)


@names_its_errors
def polysub(a1: ArrayLike, a2: ArrayLike) -> Any:
    """The difference of two polynomials."""
    return _termwise(ew.subtract, a1, a2)


@names_its_errors
def polymul(a1: ArrayLike, a2: ArrayLike) -> Any:
    """The product of two polynomials.

    >>> polymul([1, 1], [1, -1])
    Array([ 1,  0, -1], dtype=int64)
    """
    first, second = (without_leading_zeros(_coefficients(p)) for p in (a1, a2))
    return _like(convolve.convolve(first, second), a1, a2)


@names_its_errors
def polydiv(u: ArrayLike, v: ArrayLike) -> tuple[Any, Any]:
    """The quotient and the remainder of two polynomials.

    >>> polydiv([1, 0, 1], [1, 1])
    (Array([ 1., -1.], dtype=float64), Array([2.], dtype=float64))
    """
    top, bottom = floating(_coefficients(u)), floating(_coefficients(v))
    rest, steps = creation.astype(top, common_dtype(top, bottom)), max(len(top) - len(bottom) + 1, 0)
    quotient = creation.zeros(max(steps, 1), rest.dtype)
    for k in range(steps):
        quotient[k] = rest[k] / bottom[0]
        rest[k : k + len(bottom)] -= quotient[k] * bottom
    rest = rest[min(steps, len(rest) - 1) :]
    while len(rest) > 1 and not is_traced(rest._value) and abs(rest[0]) <= 1e-8:
        rest = rest[1:]
    return _like(quotient, u, v), _like(rest, u, v)


def _order(m: int) -> int:
    if int(m) < 0:
        raise ArgumentError(f"polynomial: the order m must not be negative, but is {m}.")
    return int(m)


@names_its_errors
def polyder(p: ArrayLike, m: int = 1) -> Any:
    """The `m`th derivative of a polynomial.

    >>> polyder([1, 1, 1])
    Array([2, 1], dtype=int64)
    """
    found = _coefficients(p)
    for _ in range(_order(m)):
        found = found[:-1] * np.arange(len(found) - 1, 0, -1)
    return _like(found, p)


@names_its_errors
def polyint(p: ArrayLike, m: int = 1, k: ArrayLike = None) -> Any:
    """The `m`th antiderivative of a polynomial, with one constant `k`, or one for each integration.

    >>> polyint([2, 1], k=5)
    Array([1., 1., 5.], dtype=float64)
    """
    found, constants = _coefficients(p), _coefficients(0.0 if k is None else k)
    if len(constants) != 1 and len(constants) < m:
        raise ShapeError(f"polyint: k must be one constant, or {m}, not {len(constants)}.")
    for step in range(_order(m)):
        found = joining.concat([found / np.arange(len(found), 0, -1), constants[step % len(constants), None]])
    return _like(found, p)


@names_its_errors
def poly(seq_of_zeros: ArrayLike) -> Array:
    """The polynomial with these roots, or the characteristic polynomial of a square matrix.

    It is real if the roots are in conjugate pairs, unless they are compiled or batched.

    >>> poly([1, 2])
    Array([ 1., -3.,  2.], dtype=float64)
    """
    given = floating(manipulation.atleast_1d(seq_of_zeros))
    if given.ndim > 1 and not (given.ndim == 2 and given.shape[0] == given.shape[1] > 0):
        raise ShapeError(f"poly: {describe(given)} is not a vector or a square matrix.")
    zeros = given if given.ndim == 1 else linalg.eigvals(given)
    if not len(zeros):
        return creation.asarray(1.0)
    found, zero = creation.ones(1, zeros.dtype), creation.zeros(1, zeros.dtype)
    for root in zeros:
        found = joining.concat([found, zero]) - root * joining.concat([zero, found])
    is_real = given.dtype.kind != "c" or is_known_true(sorting.sort(zeros) == sorting.sort(zeros.conj()))
    return creation.copy(found.real) if is_real else found


def _following(p: Array, zeros: Array) -> Array:
    """The roots `zeros`, with derivatives in all of `p`. Three Newton steps are exact to order seven."""
    slope = creation.astype(polyder(p), p.dtype)
    for _ in range(3):
        divisor = polynomials.polyval(slope, zeros)
        step = polynomials.polyval(p, zeros) / ew.where(divisor == 0, np.inf, divisor)
        zeros = zeros - (step - Array(stop_gradient(step._value)))
    return zeros


@names_its_errors
def roots(p: ArrayLike) -> Array:
    """The roots of a polynomial. Compiled or batched, they are complex, and `p[0]` must not be 0.

    >>> roots([1, -3, 2])
    Array([2., 1.], dtype=float64)
    """
    whole = without_leading_zeros(floating(_coefficients(p)), even_if_traced=True)
    # Each zero at the end is an exact root at 0.
    inner = without_leading_zeros(whole[::-1], even_if_traced=True)[::-1]
    found = creation.zeros(0)
    if (degree := len(inner) - 1) > 0:
        require("roots", (inner[0] != 0)._value, "under jit or vmap the first coefficient must not be 0.")
        shift = creation.eye(degree - 1, degree, dtype=inner.dtype)
        found = eigenvalues(joining.concat([-inner[None, 1:] / inner[0], shift]))
    found = joining.concat([found, creation.zeros(len(whole) - len(inner), found.dtype)])
    return _following(whole, found) if len(inner) < len(whole) and is_traced(whole._value) else found


def least_squares_fit(
    basis: Callable[[Array], Array], x: ArrayLike, y: ArrayLike, w: ArrayLike, rcond: Any, full: bool
) -> tuple[Array, list[Any], Array, Array]:
    """The coefficients of the columns of `basis(x)` that fit `y`, and NumPy's diagnostics.

    Also returns the weighted matrix, whose columns have been scaled to length 1, and their lengths.
    """
    points, targets = floating(x), floating(y)
    if points.ndim != 1 or not points.size or targets.ndim not in (1, 2) or len(targets) != len(points):
        raise DTypeError(
            f"fit: x must be a vector that is not empty, and y a vector or matrix of the same length, "
            f"not {describe(points)} and {describe(targets)}."
        )
    matrix = basis(points)
    if w is not None:
        if (weights := floating(w)).shape != points.shape:
            raise DTypeError(f"fit: the weights {describe(weights)} must be a vector as long as x.")
        matrix, targets = matrix * weights[:, None], (targets.T * weights).T
    rcond = len(points) * np.finfo(working_dtype(points.dtype)).eps if rcond is None else rcond
    lengths = linalg.vector_norm(matrix, axis=0)
    lengths = ew.where(lengths == 0, 1, lengths)
    matrix = matrix / lengths
    solution, residuals, rank, singular_values = linalg.lstsq(matrix, targets, rcond)
    if not full and is_known_true(rank < len(lengths)):
        warnings.warn("The fit may be poorly conditioned", np.exceptions.RankWarning, stacklevel=2)
    diagnostics = [residuals, creation.astype(rank, np.int32), singular_values, rcond]
    return (solution.T / lengths).T, diagnostics, matrix, lengths


@names_its_errors
def polyfit(
    x: ArrayLike,
    y: ArrayLike,
    deg: int,
    rcond: Any = None,
    full: bool = False,
    w: ArrayLike = None,
    cov: bool | str = False,
) -> Any:
    """The polynomial of degree `deg` that fits `y` at `x`, by least squares with weights `w`.

    `full` adds the residuals, rank, singular values and `rcond`. `cov` adds the covariance of the
    coefficients, scaled by the residuals unless it is "unscaled".

    >>> polyfit([0, 1, 2], [1, 3, 5], 1)
    Array([2., 1.], dtype=float64)
    """
    if (count := int(deg) + 1) < 1:
        raise ArgumentError(f"polyfit: the degree must not be negative, but is {deg}.")
    found, diagnostics, matrix, lengths = least_squares_fit(
        lambda points: polynomials.vander(points, count), x, y, w, rcond, full
    )
    if full or not cov:
        return (found, *diagnostics) if full else found
    unscaled = linalg.inv(matrix.T @ matrix) / (lengths[:, None] * lengths)
    if cov != "unscaled" and len(matrix) <= count:
        raise ShapeError("polyfit: to scale the covariance, there must be more points than coefficients.")
    factor = 1 if cov == "unscaled" else diagnostics[0] / (len(matrix) - count)
    return found, (unscaled if found.ndim == 1 else unscaled[..., None]) * factor


def _keeps_class(name: str) -> Callable[..., Any]:
    def method(self: poly1d, *args: Any, **kwargs: Any) -> Any:
        result = getattr(np.poly1d, name)(self, *args, **kwargs)
        return tuple(map(poly1d, result)) if isinstance(result, tuple) else poly1d(result)

    return method


class poly1d(np.poly1d):
    """NumPy's `poly1d`, whose coefficients, or with `r` roots, may be traced.

    >>> poly1d([1, 0, -1]).deriv()(3)
    Array(6, dtype=int64)
    """

    def __init__(self, c_or_r: Any, r: bool = False, variable: str | None = None) -> None:
        if isinstance(c_or_r, np.poly1d):
            c_or_r, r, variable = c_or_r.coeffs, False, variable or c_or_r.variable
        found = without_leading_zeros(_coefficients(poly(c_or_r) if r else c_or_r))
        vars(self).update(coeffs=creation.copy(found) if len(found) else creation.zeros(1, found.dtype))
        self._variable = variable or "x"

    def __array__(self, t: Any = None, copy: Any = None) -> Any:
        return np.asarray(self.coeffs, t, copy=copy)

    def __call__(self, val: Any) -> Any:
        return polynomials.polyval(self, val)

    def __truediv__(self, other: Any) -> Any:
        if isinstance(other, np.poly1d) or datatypes.ndim(other):
            return polydiv(self, other)
        return poly1d(self.coeffs / other)

    def __pow__(self, val: Any) -> Any:
        if int(val) != val or val < 0:
            raise ArgumentError(f"poly1d: the power must be a whole number, not {val}.")
        result = poly1d([1])
        for _ in range(int(val)):
            result = result * self
        return result

    __neg__, __add__, __radd__ = map(_keeps_class, ("__neg__", "__add__", "__radd__"))
    __sub__, __rsub__, __rtruediv__ = map(_keeps_class, ("__sub__", "__rsub__", "__rtruediv__"))
    __mul__, __rmul__, deriv, integ = map(_keeps_class, ("__mul__", "__rmul__", "deriv", "integ"))
