"""Arithmetic on series, for any family of polynomials that has a three-term recurrence."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ArgumentError, ShapeError
from fandhe.numpy.arrays import creation
from fandhe.numpy.numerics.polynomial_algebra import eigenvalues, floating, without_leading_zeros
from fandhe.numpy.operands import as_integers
from fandhe.numpy.polynomial.polyutils import as_series, as_variable, trimseq
from fandhe.numpy.rearranging import joining
from fandhe.primitives.checks import require

Rule = Callable[[int], tuple[float, float, float]]
TimesX = Callable[[Any], Any]


def as_degree(name: str, given: Any) -> int:
    (degree,) = as_integers("polynomial", [given])
    if degree < 0:
        raise ArgumentError(f"polynomial: {name} must not be negative, but is {degree}.")
    return degree


def _padded(c: Array, length: int) -> Array:
    return joining.concat([c, creation.zeros(length - len(c), c.dtype)])


def _over(x: Any, divisor: float) -> Any:
    return x if divisor == 1 else x / divisor


@dataclass(frozen=True)
class Algebra:
    """The polynomials `P[n]` with `P[0] = 1` and `x * P[n] = a * P[n+1] + b * P[n] + c * P[n-1]`.

    `recurrence(n)` gives `(a, b, c)`.
    """

    recurrence: Rule

    def _table(self, length: int) -> Any:
        """The vectors of `a`, `b` and `c`."""
        return np.array([self.recurrence(n) for n in range(length)], float).T

    def _raised(self, times_x: TimesX, n: int, p: Any) -> Any:
        """`(x - b) * p`."""
        b = self.recurrence(n)[1]
        return times_x(p) - b * p if b else times_x(p)

    def _multiples(self, times_x: TimesX, first: Array, count: int) -> list[Array]:
        """`P[n] * first`, for each `n` below `count`. `times_x` says what multiplying by `x` means."""
        found = [first]
        for n in range(count - 1):
            a, _, c = self.recurrence(n)
            step = self._raised(times_x, n, found[n])
            found.append(_over(step - c * found[n - 1] if n and c else step, a))
        return found

    def _sum(self, times_x: TimesX, terms: list[Any]) -> Any:
        """The sum of `P[n] * terms[n]`, by Clenshaw's recurrence."""
        total, previous = terms[-1], None
        for n in reversed(range(len(terms) - 1)):
            new = _over(self._raised(times_x, n, total), self.recurrence(n)[0]) + terms[n]
            a, _, c = self.recurrence(n + 1)
            total, previous = new - c / a * previous if c and previous is not None else new, total
        return total

    def _shift(self, series: Array) -> Array:
        """`x` times a series whose last coefficient is 0, at the same length."""
        a, b, c = self._table(len(series)).astype(series.dtype)
        zero = creation.zeros(1, series.dtype)
        found = joining.concat([zero, (series * a)[:-1]])
        found = found + series * b if b.any() else found
        return found + joining.concat([(series * c)[1:], zero]) if c.any() else found

    def line(self, off: ArrayLike, scl: ArrayLike) -> Array:
        """The series of `off + scl * x`."""
        a, b, _ = self.recurrence(0)
        return trimseq(creation.asarray([off + b * scl if b else off, a * scl]))

    def add(self, c1: ArrayLike, c2: ArrayLike) -> Array:
        """The sum of two series."""
        first, second = as_series([c1, c2])
        length = max(len(first), len(second))
        return trimseq(_padded(first, length) + _padded(second, length))

    def sub(self, c1: ArrayLike, c2: ArrayLike) -> Array:
        """The difference of two series."""
        first, second = as_series([c1, c2])
        return self.add(first, -second)

    def mulx(self, c: ArrayLike) -> Array:
        """`x` times a series."""
        (series,) = as_series([c])
        return trimseq(self._shift(_padded(series, len(series) + 1)))

    def mul(self, c1: ArrayLike, c2: ArrayLike) -> Array:
        """The product of two series."""
        short, long = sorted(as_series([c1, c2]), key=len)
        long = _padded(long, len(short) + len(long) - 1)
        return trimseq(self._sum(self._shift, [each * long for each in short]))

    def div(self, c1: ArrayLike, c2: ArrayLike) -> tuple[Array, Array]:
        """The quotient and the remainder of two series."""
        rest, divisor = as_series([c1, c2])
        divisor = without_leading_zeros(divisor[::-1], even_if_traced=True)[::-1]
        require("div", (divisor[-1] != 0)._value, "the divisor's last coefficient is 0.", ZeroDivisionError)
        if (degree := len(divisor) - 1) >= len(rest):
            return rest[:1] * 0, rest
        if not degree:
            return rest / divisor[0], rest[:1] * 0
        multiples = self._multiples(self._shift, _padded(divisor, len(rest)), len(rest) - degree)
        quotient = []
        for n in reversed(range(len(multiples))):
            quotient.append(rest[-1] / multiples[n][n + degree])
            rest = rest[:-1] - quotient[-1] * multiples[n][: n + degree]
        return joining.stack(quotient[::-1]), trimseq(rest)

    def pow(self, c: ArrayLike, pow: int, maxpower: int | None = 16) -> Array:
        """A series to a whole power, which must be at most `maxpower`."""
        (series,) = as_series([c])
        if int(pow) != pow or not 0 <= pow <= (math.inf if maxpower is None else maxpower):
            raise ArgumentError(f"pow: the power must be a whole number, at most {maxpower}, not {pow}.")
        result = creation.ones(1, series.dtype)
        for _ in range(int(pow)):
            result = self.mul(result, series)
        return result

    def fromroots(self, roots: ArrayLike) -> Array:
        """The series of the product of `x - r`, over the `roots`."""
        if not len(roots):
            return creation.ones(1)
        (zeros,) = as_series([roots], trim=False)
        zeros.sort()
        factors = [self.line(-root, 1) for root in zeros]
        # Pairing distant roots keeps the partial products balanced.
        while half := len(factors) // 2:
            factors = [*map(self.mul, factors[:half], factors[half : 2 * half]), *factors[2 * half :]]
        return factors[0]

    def convert(self, target: Algebra, c: ArrayLike) -> Array:
        """The same polynomial as a series of the family `target`."""
        (series,) = as_series([c])
        one = creation.eye(1, len(series), dtype=series.dtype)[0]
        return trimseq(self._sum(target._shift, [each * one for each in series]))

    def companion(self, c: ArrayLike) -> Array:
        """A matrix whose eigenvalues are the roots. In an orthogonal family it is symmetric for `P[n]`."""
        series = without_leading_zeros(as_series([c])[0][::-1], even_if_traced=True)[::-1]
        if len(series) < 2:
            raise ShapeError("companion: the series must have a degree of at least 1.")
        a, b, below = self._table(len(series) - 1)
        ratios = np.where(below[1:] == 0, 1, np.sqrt(below[1:] / a[:-1]))
        fixed = np.diag(b) + np.diag(a[:-1] * ratios, -1) + np.diag(below[1:] / ratios, 1)
        scales = a[-1] * np.append(np.cumprod(1 / ratios[::-1])[::-1], 1)
        matrix = creation.asarray(fixed, series.dtype)
        matrix[:, -1] -= series[:-1] / series[-1] * scales.astype(series.dtype)
        return matrix

    def roots(self, c: ArrayLike) -> Array:
        """The sorted roots. Compiled or batched, they are complex, and `c[-1]` must not be 0."""
        series = without_leading_zeros(as_series([c])[0][::-1], even_if_traced=True)[::-1]
        if len(series) < 2:
            return creation.zeros(0, series.dtype)
        require("roots", (series[-1] != 0)._value, "under jit or vmap the last coefficient must not be 0.")
        # Turned by half a circle, the matrix gives smaller errors.
        matrix = self.companion(series)[::-1, ::-1]
        found = creation.copy(matrix[0]) if len(matrix) == 1 else eigenvalues(matrix)
        found.sort()
        return found

    def val(self, x: ArrayLike, c: ArrayLike, tensor: bool = True) -> Any:
        """The series at `x`. Further axes of `c` hold other series.

        With `tensor` each of them is taken at every point, and otherwise they broadcast with `x`.
        """
        point, series = as_variable(x), floating(creation.array(c, copy=None, ndmin=1))
        if not len(series):
            raise ShapeError("val: the series has no coefficients.")
        if tensor and isinstance(point, Array):
            series = series[(..., *[None] * point.ndim)]
        terms = list(series)
        return point * 0 + terms[0] if len(terms) == 1 else self._sum(lambda p: point * p, terms)
