"""The eigenproblem of a general square matrix."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fandhe.core import dtypes
from fandhe.core.lowering import Lowering
from fandhe.core.primitive import Flags
from fandhe.core.spec import Spec, Value
from fandhe.primitives import layout
from fandhe.primitives.arithmetic import absolute
from fandhe.primitives.contraction import matmul
from fandhe.primitives.elementwise import chain, conj, constant, convert, plus, where
from fandhe.primitives.linalg import matrices as m
from fandhe.primitives.linalg import routines
from fandhe.primitives.linalg.decomposition import Decomposition, mask_with_nan
from fandhe.primitives.linalg.eigenproblems import gaps_and_ties, rounding
from fandhe.primitives.linalg.matrices import as_column, as_row, dagger, product
from fandhe.primitives.linalg.solve import solve
from fandhe.primitives.reduction import total


def _ties(a: Value, w: Value, v: Value) -> Value:
    """Where two eigenvalues are closer than rounding the elements of `a` could move them."""
    gaps, ties = gaps_and_ties(w)
    left = absolute(solve(v, m.identity(v), adjoint=True))
    drift = rounding(a.dtype) * m.column_dots(left, matmul(absolute(a), absolute(v)))
    return ties | (~(absolute(gaps) > as_row(drift) + as_column(drift)) & ~m.diagonal_mask(w))


def _with_flags(a: Value, parts: Sequence[Value], order: int) -> list[Value]:
    """The results of `Eigen`, from the values and perhaps the vectors."""
    out = [convert(part, dtypes.complex_dtype(a.dtype)) for part in parts]
    if len(out) == 1:
        return out
    w, v = out
    ties = harmful = _ties(a, w, v) if order else np.zeros(a.shape, bool)
    if order == 1 and m.may_hold(ties):
        # A first derivative survives a tie unless the matrix is defective: two eigenvectors coincide.
        harmful = ties & ~(absolute(matmul(dagger(v), v)) < 1 - float(np.finfo(a.dtype).eps) ** 0.5)
    return [w, v, layout.broadcast(as_column(total(harmful, (a.ndim - 2, a.ndim - 1))), w.shape), ties]


def _over_gaps(x: Value, w: Value, ties: Value) -> Value:
    """`x[i, j] / (w[j] - w[i])`, with a diagonal of zeros. At a tie it is NaN, unless `x[i, j]` is zero."""
    gaps = as_row(w) - as_column(w)
    size = m.magnitude(gaps)
    gaps = where(ties, constant(np.nan, w), where(m.diagonal_mask(w), constant(1, w), gaps / size))
    return m.masked(~m.diagonal_mask(w), chain(1 / gaps, x / size))


def _across(v: Value, x: Value) -> Value:
    """Each column of `x` without its part along that of `v`, whose length is fixed."""
    return x - chain(v, as_row(m.column_dots(v, x)))


class Eigen(Decomposition):
    """Complex eigenvalues and unit eigenvectors. As for `eigh`, the caller fixes the phases.

    A last result says which pairs of eigenvalues are tied. The rules invert the whole matrix of
    eigenvectors, so one unusable column spoils every derivative.
    """

    def evaluate(self, a: Value, *, vectors: int, order: int) -> list[Value]:
        def factorise(finite: Value) -> list[Value]:
            parts = np.linalg.eig(finite) if vectors else [np.linalg.eigvals(finite)]
            return [part.astype(dtypes.complex_dtype(a.dtype)) for part in parts]

        return _with_flags(a, m.on_finite(factorise, a), order)

    def infer(self, a: Spec, *, vectors: int, order: int) -> list[Spec]:
        w = Spec(a.shape[:-1], dtypes.complex_dtype(a.dtype))
        rest = [Spec(a.shape, w.dtype), Spec(w.shape, dtypes.BOOL), Spec(a.shape, dtypes.BOOL)]
        return [w, *rest] if vectors else [w]

    def jvp(self, tangents: Sequence[Value], out: Sequence[Value], a: Value, **params: Any) -> list[Any]:
        w, v, ties = out[0], mask_with_nan(out[1], out[2]), out[3]
        moved = solve(v, product(convert(tangents[0], v.dtype), v))
        dw = total(m.masked(m.diagonal_mask(w), moved), (w.ndim - 1,))
        if not params["vectors"]:
            return [dw]
        return [dw, _across(v, product(v, _over_gaps(moved, w, ties))), None, None]

    def saves(self, needs: Flags) -> Flags:
        return True, False

    def vjp(
        self, cotangent: Sequence[Any], needs: Flags, out: Sequence[Value], a: Spec, **_: Any
    ) -> list[Any]:
        w, v, ties, (dw, dv) = out[0], mask_with_nan(out[1], out[2]), out[3], cotangent[:2]
        moved = None if dw is None else m.masked(m.diagonal_mask(w), as_row(dw))
        if dv is not None:
            turned = _over_gaps(product(dagger(v), _across(v, dv)), conj(w), ties)
            if dw is not None:
                # In `v @ f(w) @ inv(v)` the cotangent at a tie cancels to zero, where the slope of f belongs.
                turned = where(ties, constant(np.nan, v), turned)
            moved = plus(moved, turned)
        return [convert(solve(dagger(v), product(moved, dagger(v))), a.dtype)]

    def lower(self, a: Spec, *, vectors: int, order: int) -> Lowering:
        def native(a: Value, **_: Any) -> list[Value]:
            return _with_flags(a, routines.eig(routines.widened(a), vectors=bool(vectors)), order)

        return routines.by_routines(self, native)


eig_p = Eigen("eig")
