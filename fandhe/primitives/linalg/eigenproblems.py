"""The Hermitian eigenproblem and the SVD, seen as one problem so that they can share their rules.

Both find columns `z` and values `w` with `H(a) z = w z`. For `eigh`, `H(a)` is `a`. For the SVD it is
`[[0, a], [dagger(a), 0]]`, and `z` is the left singular vector on top of the right one.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar, Literal

import numpy as np

from fandhe.core import dtypes
from fandhe.core.dtypes import DType
from fandhe.core.spec import Spec, Value
from fandhe.primitives import arithmetic, concatenation
from fandhe.primitives.elementwise import chain, constant, convert, where
from fandhe.primitives.layout import keep_axes
from fandhe.primitives.linalg import matrices as m
from fandhe.primitives.linalg.matrices import as_column, as_row, dagger, product
from fandhe.primitives.reduction import max_p, total


def rounding(dtype: DType) -> float:
    """The relative gap that rounding alone can open between equal values.

    NumPy factorises float32 matrices in float64, so for them only the rounding of the elements counts.
    """
    return float(np.finfo(dtype).eps) * (4 if dtypes.real_dtype(dtype) == dtypes.FLOAT32 else 16)


def resolution(w: Value) -> Value:
    """For each spectrum, the gap up to which values count as equal."""
    sizes, last = arithmetic.absolute(w), (w.ndim - 1,)
    return rounding(w.dtype) * keep_axes(max_p(sizes, axes=last), w.shape, last) if w.size else sizes


def gaps_and_ties(w: Value) -> tuple[Value, Value]:
    """`w[j] - w[i]` at `[i, j]`, and where two different positions hold the same value."""
    gaps = as_row(w) - as_column(w)
    return gaps, (arithmetic.absolute(gaps) <= as_column(resolution(w))) & ~m.diagonal_mask(w)


def exact_ties(w: Value) -> Value:
    """Where two different positions hold the very same number."""
    return (as_row(w) == as_column(w)) & ~m.diagonal_mask(w)


class Symmetric:
    """The problem that `eigh` solves. `a` and its tangents must be Hermitian."""

    # One over the squared length of a column of `z`.
    weight: ClassVar[float] = 1.0
    ascending: ClassVar[bool] = True

    def __repr__(self) -> str:
        return type(self).__name__

    def shape(self, a: Spec) -> tuple[int, int]:
        """The shape of the vectors `z`."""
        return a.shape[-2], a.shape[-1]

    def factorise(self, a: Value, vectors: bool, upper: bool) -> Sequence[Value]:
        """The triangle that LAPACK starts from decides the signs of the vectors."""
        uplo: Literal["L", "U"] = "U" if upper else "L"
        return np.linalg.eigh(a, uplo) if vectors else [np.linalg.eigvalsh(a, uplo)]

    def vanishing(self, w: Value) -> Value:
        """Which values are repeated by an eigenvalue of `H(a)` that is not in `w`."""
        return np.zeros(w.shape, bool)

    def repeated_outside(self, a: Spec, w: Value) -> Value:
        """Which values exactly equal an eigenvalue of `H(a)` that is not in `w`, and couple with it."""
        return np.zeros(w.shape, bool)

    def apply(self, a: Value, z: Value) -> Value:
        """`H(a) @ z`."""
        return product(a, z)

    def slopes(self, z: Value, moved: Value) -> Value:
        """How the values change along `da`, where `moved` is `apply(da, z)`."""
        return self.weight * m.real_part(m.column_dots(z, moved))

    def weighted(self, z: Value, g: Value) -> Value:
        """The adjoint of `slopes` in `moved`."""
        return chain(z, as_row(convert(self.weight * g, z.dtype)))

    def outer(self, a: Value, y: Value, z: Value) -> Value:
        """The adjoint of `apply` in `a`, at the cotangent `y`."""
        return product(y, dagger(z))

    def resolve(self, a: Value, w: Value, z: Value, b: Value, first: bool, span: bool) -> Value:
        """The result of `Resolvent`."""
        return product(z, _over_gaps(product(dagger(z), b), w, b, span))


class Singular(Symmetric):
    """The problem that the SVD solves. `H(a)` also has the eigenvalues `-w`, and zeros if `a` is oblong."""

    weight = 0.5
    ascending = False

    def shape(self, a: Spec) -> tuple[int, int]:
        return sum(a.shape[-2:]), min(a.shape[-2:])

    def factorise(self, a: Value, vectors: bool, upper: bool) -> Sequence[Value]:
        if not vectors:
            return [np.linalg.svdvals(a)]
        u, s, vh = np.linalg.svd(a, full_matrices=False)
        return s, np.concatenate([u, dagger(vh)], -2)

    def vanishing(self, w: Value) -> Value:
        return w <= resolution(w)

    def repeated_outside(self, a: Spec, w: Value) -> Value:
        if a.shape[-2] != a.shape[-1] or a.dtype.kind == "c":
            return w == 0
        return (w == 0) & total(exact_ties(w), (w.ndim,))

    def split(self, a: Value, z: Value) -> tuple[Value, Value]:
        return m.rows(z, 0, a.shape[-2]), m.rows(z, a.shape[-2])

    def apply(self, a: Value, z: Value) -> Value:
        u, v = self.split(a, z)
        return concatenation.concat([product(a, v), product(dagger(a), u)], a.ndim - 2)

    def outer(self, a: Value, y: Value, z: Value) -> Value:
        (yu, yv), (u, v) = self.split(a, y), self.split(a, z)
        return product(yu, dagger(v)) + product(u, dagger(yv))

    def resolve(self, a: Value, w: Value, z: Value, b: Value, first: bool, span: bool) -> Value:
        sides = list(zip(self.split(a, z), self.split(a, b), strict=True))
        left, right = (product(dagger(basis), part) for basis, part in sides)
        zero = self.vanishing(w)
        together = _over_gaps((left + right) / 2, w, b, span)
        apart = chain(
            (left - right) / 2, _inverse(as_row(w) + as_column(w), as_row(zero) & as_column(zero), b)
        )
        if first and a.dtype.kind != "c":
            # This part would lengthen `u` and shorten `v`. It drops out of a first derivative.
            apart = m.masked(~m.diagonal_mask(w), apart)
        parts = []
        for (basis, part), inside, sign in zip(sides, (left, right), (1, -1), strict=True):
            x = product(basis, together + sign * apart)
            if basis.shape[-2] > basis.shape[-1]:
                x = x + chain(part - product(basis, inside), as_row(_inverse(w, zero, b)))
            parts.append(x)
        return concatenation.concat(parts, a.ndim - 2)


def _inverse(x: Value, undefined: Value, like: Value) -> Value:
    return convert(where(undefined, constant(np.nan, x), 1 / x), like.dtype)


def _over_gaps(c: Value, w: Value, b: Value, span: bool) -> Value:
    """`c[i, j] / (w[j] - w[i])`, with a diagonal of zeros. At a tie it is NaN, unless `c[i, j]` is zero."""
    gaps, ties = gaps_and_ties(w)
    if span and m.may_hold(ties):
        # A function of the space that tied columns span does not change when they rotate within it.
        sizes = max_p(arithmetic.absolute(b), axes=(b.ndim - 2,))
        noise = float(np.finfo(w.dtype).eps) ** (2 / 3) * (as_row(sizes) + as_column(sizes))
        c = m.masked(~(ties & (arithmetic.absolute(c - dagger(c)) <= noise)), c)
    gaps = convert(where(ties, constant(np.nan, w), gaps), c.dtype)
    return m.masked(~m.diagonal_mask(w), where(c == 0, c, c / gaps))
