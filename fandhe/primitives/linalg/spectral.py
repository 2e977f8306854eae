"""The Hermitian eigenproblem and the SVD, which share their rules.

Both find columns `z` and values `w` with `H(a) z = w z`. For `eigh`, `H(a)` is `a`. For the SVD it is
`[[0, a], [dagger(a), 0]]`, and `z` is the left singular vector on top of the right one.

Every rule treats each column by itself. So a repeated value puts NaN in its own columns only, and the others
keep their derivatives to any order. The rules keep `dagger(z) @ dz` zero, which leaves the phase of a
complex column to the caller to fix.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from fandhe.core import dtypes
from fandhe.core.ownership import Snapshots
from fandhe.core.primitive import QUIET, Flags, Pullback
from fandhe.core.spec import Spec, Value, spec_of
from fandhe.core.trace import Params
from fandhe.primitives import arithmetic, layout
from fandhe.primitives.elementwise import chain, constant, convert, where
from fandhe.primitives.linalg.matrices import (
    Stacked,
    as_column,
    as_row,
    column_dots,
    dagger,
    diagonal_mask,
    masked,
    on_finite,
    plus,
    product,
    real_part,
    rows,
)
from fandhe.primitives.reduction import keep_axes, max_p


def resolution(w: Value) -> Value:
    """For each spectrum, the gap that rounding alone can open between equal values.

    NumPy factorises float32 matrices in float64, so for them only the rounding of the elements counts.
    """
    sizes = arithmetic.absolute(w)
    if not w.size:
        return sizes
    noise = float(np.finfo(w.dtype).eps) * (4 if sizes.dtype == dtypes.FLOAT32 else 16)
    return noise * keep_axes(max_p(sizes, axes=(w.ndim - 1,)), w.shape, (w.ndim - 1,))


def gaps_and_ties(w: Value) -> tuple[Value, Value]:
    """`w[j] - w[i]` at `[i, j]`, and where two different positions hold the same value."""
    gaps = as_row(w) - as_column(w)
    return gaps, (arithmetic.absolute(gaps) <= as_column(resolution(w))) & ~diagonal_mask(w)


def spoil(z: Value, unusable: Value) -> Value:
    """`z` with NaN in the columns that a rule must not use. A tangent passes, and so meets the NaN."""
    return z + as_row(where(unusable, constant(np.nan, z), constant(0, z)))


class Counted(Stacked):
    """A primitive whose parameter `order` counts the derivatives being taken of it, up to two.

    At a repeated eigenvalue, some first derivatives are right whose own derivatives would not be.
    """

    def deeper(self, params: Params) -> Params:
        return params | {"order": min(params["order"] + 1, 2)}

    def push(self, args: Sequence[Value], tangents: Sequence[Any], params: Params) -> tuple[Any, Any]:
        return super().push(args, tangents, self.deeper(params))

    def pull(self, args: Sequence[Value], needs: Flags, params: Params, keep: Snapshots) -> tuple[Any, Any]:
        return super().pull(args, needs, self.deeper(params), keep)


class Decomposition(Counted):
    """The values `w`, and with `vectors` also the columns `z` and flags for those that rules cannot use."""

    multiple = True

    def push(self, args: Sequence[Value], tangents: Sequence[Any], params: Params) -> tuple[Any, Any]:
        if params["vectors"]:
            return super().push(args, tangents, params)
        out = self(*args, **self.deeper(params) | {"vectors": True})
        return out[:1], QUIET.copy().run(self.jvp, tangents, out, *args, **params)

    def pull(
        self, args: Sequence[Value], needs: Flags, params: Params, keep: Snapshots
    ) -> tuple[Any, Pullback]:
        out, pullback = super().pull(args, needs, params | {"vectors": True}, keep)
        if params["vectors"]:
            return out, pullback
        return out[:1], lambda cotangent: pullback([*cotangent, None, None])


class Symmetric:
    """The problem that `eigh` solves. `a` and its tangents must be Hermitian."""

    # One over the squared length of a column of `z`.
    weight: ClassVar[float] = 1.0

    def shape(self, a: Spec) -> tuple[int, int]:
        """That of `z`."""
        return a.shape[-2], a.shape[-1]

    def factorise(self, a: Value, vectors: bool) -> Sequence[Value]:
        return np.linalg.eigh(a) if vectors else [np.linalg.eigvalsh(a)]

    def repeated(self, w: Value) -> Value:
        return gaps_and_ties(w)[1].any(-1)

    def apply(self, a: Value, z: Value) -> Value:
        """`H(a) @ z`."""
        return product(a, z)

    def outer(self, a: Value, y: Value, z: Value) -> Value:
        """The adjoint of `apply` in `a`, at the cotangent `y`."""
        return product(y, dagger(z))

    def resolve(self, a: Value, w: Value, z: Value, b: Value, first: bool, span: bool) -> Value:
        """The kernel of `Resolvent`."""
        return product(z, _over_gaps(product(dagger(z), b), w, b, span))


class Singular(Symmetric):
    """The problem that the SVD solves. `H(a)` also has the eigenvalues `-w`, and zeros if `a` is oblong."""

    weight = 0.5

    def shape(self, a: Spec) -> tuple[int, int]:
        return sum(a.shape[-2:]), min(a.shape[-2:])

    def factorise(self, a: Value, vectors: bool) -> Sequence[Value]:
        if not vectors:
            return [np.linalg.svdvals(a)]
        u, s, vh = np.linalg.svd(a, full_matrices=False)
        return s, np.concatenate([u, dagger(vh)], -2)

    def repeated(self, w: Value) -> Value:
        return super().repeated(w) | (w <= resolution(w))

    def split(self, a: Value, z: Value) -> tuple[Value, Value]:
        return rows(z, 0, a.shape[-2]), rows(z, a.shape[-2])

    def apply(self, a: Value, z: Value) -> Value:
        u, v = self.split(a, z)
        return layout.concat([product(a, v), product(dagger(a), u)], a.ndim - 2)

    def outer(self, a: Value, y: Value, z: Value) -> Value:
        (yu, yv), (u, v) = self.split(a, y), self.split(a, z)
        return product(yu, dagger(v)) + product(u, dagger(yv))

    def resolve(self, a: Value, w: Value, z: Value, b: Value, first: bool, span: bool) -> Value:
        sides = list(zip(self.split(a, z), self.split(a, b), strict=True))
        left, right = (product(dagger(basis), part) for basis, part in sides)
        zero = w <= resolution(w)
        together = _over_gaps((left + right) / 2, w, b, span)
        sums = np.where(as_row(zero) & as_column(zero), np.nan, as_row(w) + as_column(w))
        apart = chain((left - right) / 2, 1 / sums)
        if first and a.dtype.kind != "c":
            # This part would lengthen `u` and shorten `v`. It drops out of a first derivative.
            apart = masked(~diagonal_mask(w), apart)
        parts = []
        for (basis, part), inside, sign in zip(sides, (left, right), (1, -1), strict=True):
            x = product(basis, together + sign * apart)
            if basis.shape[-2] > basis.shape[-1]:
                x = x + chain(part - product(basis, inside), as_row(np.where(zero, np.nan, 1 / w)))
            parts.append(x)
        return np.concatenate(parts, -2)


def _over_gaps(c: Value, w: Value, b: Value, span: bool) -> Value:
    """`c[i, j] / (w[j] - w[i])`, with a diagonal of zeros. At a tie it is NaN, unless `c[i, j]` is zero."""
    gaps, ties = gaps_and_ties(w)
    if span and ties.any():
        # A function of the space that tied columns span does not change when they rotate within it.
        sizes = np.abs(b).max(-2)
        noise = np.finfo(w.dtype).eps ** (2 / 3) * (as_row(sizes) + as_column(sizes))
        c = masked(~(ties & (np.abs(c - dagger(c)) <= noise)), c)
    return masked(~diagonal_mask(w), np.where(c == 0, c, c / np.where(ties, np.nan, gaps)))


class Resolvent(Counted):
    """For each column, the `x` orthogonal to `z` for which `(w - H(a)) x - b` is a multiple of `z`.

    The kernel expands `b` in all the columns of `z`, but the rules differentiate the equation itself. With
    `span`, `b` is the cotangent of a function that does not read `w`.
    """

    def __init__(self, name: str, problem: Symmetric) -> None:
        super().__init__(name)
        self.problem = problem

    def evaluate(self, a: Value, w: Value, z: Value, b: Value, *, order: int, span: bool) -> Value:
        return self.problem.resolve(a, w, z, b, not order, span and not order)

    def infer(self, a: Spec, w: Spec, z: Spec, b: Spec, **params: Any) -> Spec:
        return spec_of(b)

    def _along(self, x: Value, y: Value, z: Value) -> Value:
        """Each column of `x` times the inner product of those of `y` and `z`."""
        return chain(x, as_row(self.problem.weight * column_dots(y, z)))

    def jvp(self, tangents: Sequence[Any], out: Value, *args: Value, **params: Any) -> Value:
        (a, w, z, b), (da, dw, dz, db) = args, tangents
        change = plus(db, None if da is None else self.problem.apply(da, out))
        if dw is not None:
            change = plus(change, -chain(out, as_row(convert(dw, z.dtype))))
        if dz is None:
            return self(a, w, z, change, **params)
        return self(a, w, z, plus(change, -self._along(dz, z, b)), **params) - self._along(z, dz, out)

    def vjp(self, cotangent: Value, needs: Flags, out: Value, *args: Value, **params: Any) -> list[Any]:
        a, w, z, b = args
        y = self(a, w, z, cotangent, **params)
        return [
            self.problem.outer(a, y, out) if needs[0] else None,
            -real_part(column_dots(y, out)) if needs[1] else None,
            -(self._along(y, b, z) + self._along(out, cotangent, z)) if needs[2] else None,
            y,
        ]


class Spectrum(Decomposition):
    def __init__(self, name: str, problem: Symmetric) -> None:
        super().__init__(name)
        self.problem = problem
        self.resolvent = Resolvent(f"{name}_resolvent", problem)

    def evaluate(self, a: Value, *, vectors: bool, order: int) -> list[Value]:
        out = on_finite(lambda finite: self.problem.factorise(finite, vectors), a)
        if not vectors:
            return out
        return [*out, self.problem.repeated(out[0]) if order > 1 else np.zeros(out[0].shape, bool)]

    def infer(self, a: Spec, *, vectors: bool, order: int) -> list[Spec]:
        length, count = self.problem.shape(a)
        w = Spec((*a.shape[:-2], count), dtypes.real_dtype(a.dtype))
        return [w, Spec((*a.shape[:-2], length, count), a.dtype), Spec(w.shape, dtypes.BOOL)][
            : 1 + 2 * vectors
        ]

    def jvp(self, tangents: Sequence[Value], out: Sequence[Value], a: Value, **params: Any) -> list[Any]:
        w, z, unusable = out
        usable = spoil(z, unusable)
        moved = self.problem.apply(tangents[0], usable)
        dw = self.problem.weight * real_part(column_dots(usable, moved))
        return [dw, self.resolvent(a, w, z, moved, order=0, span=False), None] if params["vectors"] else [dw]

    def vjp(
        self, cotangent: Sequence[Any], needs: Flags, out: Sequence[Value], a: Value, **_: Any
    ) -> list[Any]:
        (w, z, unusable), (dw, dz) = out, cotangent[:2]
        usable = spoil(z, unusable)
        moved = plus(
            None if dw is None else chain(usable, as_row(convert(self.problem.weight * dw, z.dtype))),
            None if dz is None else self.resolvent(a, w, z, dz, order=0, span=dw is None),
        )
        return [self.problem.outer(a, moved, usable)]


eigh_p = Spectrum("eigh", Symmetric())
svd_p = Spectrum("svd", Singular())
