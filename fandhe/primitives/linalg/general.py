"""The eigenproblem of a general square matrix."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fandhe.core import dtypes
from fandhe.core.primitive import Flags
from fandhe.core.spec import Spec, Value
from fandhe.primitives.elementwise import chain, conj, constant, convert, where
from fandhe.primitives.linalg.matrices import (
    as_row,
    column_dots,
    dagger,
    diagonal_mask,
    masked,
    on_finite,
    plus,
    product,
)
from fandhe.primitives.linalg.spectral import Decomposition, gaps_and_ties, spoil
from fandhe.primitives.linalg.systems import solve
from fandhe.primitives.reduction import total


def _inverse_gaps(w: Value) -> Value:
    gaps, ties = gaps_and_ties(w)
    apart = where(ties | diagonal_mask(w), constant(np.nan, w), gaps)
    return masked(~diagonal_mask(w), 1 / apart)


def _across(v: Value, x: Value) -> Value:
    """Each column of `x` without its part along that of `v`, whose length is fixed."""
    return x - chain(v, as_row(column_dots(v, x)))


class Eigen(Decomposition):
    """Complex eigenvalues and unit eigenvectors. As for `eigh`, the caller fixes the phases.

    The rules invert the whole matrix of eigenvectors, so one unusable column spoils every derivative.
    """

    def evaluate(self, a: Value, *, vectors: bool, order: int) -> list[Value]:
        def factorise(finite: Value) -> list[Value]:
            parts = np.linalg.eig(finite) if vectors else [np.linalg.eigvals(finite)]
            return [part.astype(dtypes.complex_dtype(a.dtype)) for part in parts]

        out = on_finite(factorise, a)
        if not vectors:
            return out
        w, v = out
        ties = gaps_and_ties(w)[1]
        if order < 2 and ties.any():
            # A first derivative survives a tie unless the matrix is defective: two eigenvectors coincide.
            ties &= np.abs(dagger(v) @ v) > 1 - np.sqrt(np.finfo(a.dtype).eps)
        return [w, v, np.broadcast_to(ties.any((-2, -1))[..., None], w.shape).copy()]

    def infer(self, a: Spec, *, vectors: bool, order: int) -> list[Spec]:
        w = Spec(a.shape[:-1], dtypes.complex_dtype(a.dtype))
        return [w, Spec(a.shape, w.dtype), Spec(w.shape, dtypes.BOOL)][: 1 + 2 * vectors]

    def jvp(self, tangents: Sequence[Value], out: Sequence[Value], a: Value, **params: Any) -> list[Any]:
        w, v = out[0], spoil(*out[1:])
        moved = solve(v, product(convert(tangents[0], v.dtype), v))
        dw = total(masked(diagonal_mask(w), moved), (w.ndim - 1,))
        return (
            [dw, _across(v, product(v, chain(_inverse_gaps(w), moved))), None] if params["vectors"] else [dw]
        )

    def saves(self, needs: Flags) -> Flags:
        return True, False

    def vjp(
        self, cotangent: Sequence[Any], needs: Flags, out: Sequence[Value], a: Spec, **_: Any
    ) -> list[Any]:
        w, v, (dw, dv) = out[0], spoil(*out[1:]), cotangent[:2]
        moved = None if dw is None else masked(diagonal_mask(w), as_row(dw))
        if dv is not None:
            turned = chain(conj(_inverse_gaps(w)), product(dagger(v), _across(v, dv)))
            if dw is not None:
                # In `v @ f(w) @ inv(v)` the cotangent at a tie cancels to zero, where the slope of f belongs.
                turned = where(gaps_and_ties(w)[1], constant(np.nan, v), turned)
            moved = plus(moved, turned)
        return [convert(solve(dagger(v), product(moved, dagger(v))), a.dtype)]


eig_p = Eigen("eig")
