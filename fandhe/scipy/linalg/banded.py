"""Banded systems and factorisations. They and their derivatives take time in proportion to the rows."""

from __future__ import annotations

import operator
from dataclasses import dataclass
from typing import Any

import numpy as np

import fandhe.numpy as xp
from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ShapeError
from fandhe.core.spec import Value, describe
from fandhe.primitives import concatenation, layout
from fandhe.primitives.arithmetic import stop_gradient
from fandhe.primitives.elementwise import chain, conj
from fandhe.primitives.indexing import cut, paste
from fandhe.primitives.linalg import matrices as m
from fandhe.primitives.linalg import structured
from fandhe.primitives.linalg.routines import widened
from fandhe.primitives.linalg.structured_solve import Structure, structured_solve_p
from fandhe.primitives.linalg.unrolled import raise_if
from fandhe.primitives.reduction import total
from fandhe.scipy.linalg.operands import arrays, matrices, solve_for
from fandhe.transforms.control.loops import scan
from fandhe.transforms.jit import jit

__all__ = ["cho_solve_banded", "cholesky_banded", "solve_banded", "solveh_banded"]

# From this many rows, compiling the steps of a factorisation soon repays itself.
_ROWS_TO_COMPILE = 100
_INDEFINITE = "Matrix is not positive definite."


@dataclass(frozen=True)
class Band(Structure):
    """Element `(i, j)` is at `[upper + i - j, j]` of the entries. The extras come from `factorise`."""

    lower: int
    upper: int

    def factorise(self, band: Value, *, definite: bool = False) -> list[Value]:
        """The factors, the swaps, and whether each matrix is singular or not `definite`."""
        params = {"lower": self.lower, "upper": self.upper, "definite": definite}
        if not band.size:
            return list(map(layout.zeros, structured.band_lu.infer(band, **params)))
        return list(structured.band_lu(widened(stop_gradient(band)), **params))

    def solve(self, entries: Value, b: Value, *extras: Value, adjoint: bool) -> Value:
        factors, swaps = extras
        return structured.band_substitute(
            factors, b, swaps, lower=self.lower, upper=self.upper, adjoint=adjoint
        )[0]

    def _spans(self, n: int) -> list[tuple[range, range]]:
        """The rows and the columns that each diagonal runs through."""
        shifts = (max(-n, min(n, d)) for d in range(-self.upper, self.lower + 1))
        return [(range(max(d, 0), n + min(d, 0)), range(max(-d, 0), n - max(d, 0))) for d in shifts]

    def product(self, entries: Value, x: Value, *extras: Value, adjoint: bool) -> Value:
        axis, out = x.ndim - 2, layout.zeros(x)
        for d, (rows, cols) in enumerate(self._spans(x.shape[-2])):
            diagonal = m.as_column(cut(cut(entries, axis, d), axis, cols))
            if adjoint:
                diagonal, rows, cols = conj(diagonal), cols, rows
            out = paste(out, axis, rows, chain(diagonal, cut(x, axis, cols)), add=True)
        return out

    def outer(self, y: Value, x: Value, *extras: Value) -> Value:
        axis, zeros = x.ndim - 2, layout.full(x.shape[:-1], 0, x.dtype)
        diagonals = [
            paste(zeros, axis, cols, total(chain(cut(y, axis, rows), conj(cut(x, axis, cols))), (axis + 1,)))
            for rows, cols in self._spans(x.shape[-2])
        ]
        return concatenation.stack(diagonals, axis)

    def solver(self, operation: str | None, band: Array, *, definite: bool = False) -> Any:
        """The function `solve(b, adjoint=False)`. With no `operation`, a singular matrix gives NaN."""
        *extras, failed = self.factorise(band._value, definite=definite)
        if operation:
            raise_if(failed, f"{operation}: {_INDEFINITE if definite else 'singular matrix.'}")

        def solve(b: Array, adjoint: bool = False) -> Array:
            def by_columns(columns: Value, entries: Value, *rest: Value) -> Value:
                return structured_solve_p(entries, columns, *rest, structure=self, adjoint=adjoint)

            return solve_for(operation or "solve", band.shape[-1], b, by_columns, band._value, *extras)

        return solve


def solve_banded(
    l_and_u: tuple[int, int],
    ab: ArrayLike,
    b: ArrayLike,
    overwrite_ab: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Array:
    """The `x` with `a @ x == b`, where `a` has `l` lower and `u` upper diagonals: `ab[u + i - j, j]`.

    >>> solve_banded((1, 0), [[2.0, 1.0], [1.0, 0.0]], [2.0, 4.0])
    Array([1., 3.], dtype=float64)
    """
    lower, upper = map(operator.index, l_and_u)
    band, sides = arrays("solve_banded", ab, b, finite=check_finite)
    if band.ndim < 2 or min(lower, upper) < 0 or band.shape[-2] != lower + upper + 1:
        raise ShapeError(
            f"solve_banded: {describe(band)} must have a row for each of the {lower} lower diagonals, the "
            f"main one and the {upper} upper ones."
        )
    x: Array = Band(lower, upper).solver("solve_banded", band)(sides)
    return x


def _mirrored(band: Array, lower: bool) -> Array:
    """The conjugate transpose of a triangular band: the upper form from the `lower` one, or the reverse."""
    height, n = band.shape[-2:]
    out = xp.zeros_like(band)
    for d in range(min(height, n)):
        below, above = (..., d, slice(n - d)), (..., height - 1 - d, slice(d, None))
        out[above if lower else below] = xp.conj(band[below if lower else above])
    return out


def _triangular_band(operation: str, band: Array) -> Array:
    if band.ndim < 2 or not band.shape[-2]:
        raise ShapeError(f"{operation}: {describe(band)} must have a row for each diagonal.")
    return band


def whole_band(operation: str, band: Array, lower: bool) -> Array:
    """All the diagonals of the Hermitian matrix that has this triangular band."""
    other = _mirrored(_triangular_band(operation, band), lower)
    above, below = (other, band) if lower else (band, other)
    main = xp.astype(xp.real(below[..., :1, :]), band.dtype)
    return xp.concat([above[..., :-1, :], main, below[..., 1:, :]], axis=-2)


def solveh_banded(
    ab: ArrayLike,
    b: ArrayLike,
    overwrite_ab: bool = False,
    overwrite_b: bool = False,
    lower: bool = False,
    check_finite: bool = True,
) -> Array:
    """`solve_banded` for a positive definite matrix, of which `ab` has the upper or the `lower` diagonals."""
    half, sides = arrays("solveh_banded", ab, b, finite=check_finite)
    band = whole_band("solveh_banded", half, lower)
    width = band.shape[-2] // 2
    x: Array = Band(width, width).solver("solveh_banded", band, definite=True)(sides)
    return x


def _eliminate(block: Array, row: Array) -> tuple[Array, Array]:
    """One column of the factor, from the lower triangle of the active block and the row that joins it."""
    whole = xp.zeros((*row.shape, row.shape[-1]), row.dtype)
    whole[..., :-1, :-1], whole[..., -1, :] = block, row
    pivot = xp.sqrt(xp.real(whole[..., :1, 0]))
    below = whole[..., 1:, 0] / pivot
    rest = whole[..., 1:, 1:] - below[..., :, None] * xp.conj(below)[..., None, :]
    return rest, xp.concat([pivot, below], axis=-1)


def _lower_factor(upper: Array) -> Array:
    """Rows of the identity stand before and after those of the matrix, so that every step is alike."""
    *batch, height, _ = upper.shape
    width = height - 1
    after = xp.broadcast_to(np.eye(height, dtype=upper.dtype)[:, -1:], (*batch, height, width))
    rows = xp.moveaxis(xp.concat([xp.conj(upper), after], axis=-1), -1, 0)
    before = xp.broadcast_to(np.eye(width, dtype=upper.dtype), (*batch, width, width))
    return xp.moveaxis(scan(_eliminate, before, rows)[1][width:], 0, -1)


_compiled_lower_factor = jit(_lower_factor)


def cholesky_banded(
    ab: ArrayLike, overwrite_ab: bool = False, lower: bool = False, check_finite: bool = True
) -> Array:
    """The Cholesky factor of a positive definite banded matrix, in the upper or `lower` form of `ab`."""
    (band,) = matrices("cholesky_banded", ab, finite=check_finite, square=False)
    height, n = _triangular_band("cholesky_banded", band).shape[-2:]
    in_upper = np.arange(n) >= np.arange(height)[::-1, None]
    factorise = _lower_factor if n < _ROWS_TO_COMPILE else _compiled_lower_factor
    factor = factorise(_mirrored(band, True) if lower else xp.where(in_upper, band, 0))
    raise_if((~(xp.real(factor[..., 0, :]) > 0))._value, f"cholesky_banded: {_INDEFINITE}")
    # As in LAPACK, the corner that is no part of the matrix stays as it was.
    if lower:
        return xp.where(in_upper[::-1, ::-1], factor, band)
    return xp.where(in_upper, _mirrored(factor, True), band)


def cho_solve_banded(
    cb_and_lower: tuple[ArrayLike, bool], b: ArrayLike, overwrite_b: bool = False, check_finite: bool = True
) -> Array:
    """The `x` with `a @ x == b`, from the result of `cholesky_banded(a)` and its `lower`."""
    factor, sides = arrays("cho_solve_banded", cb_and_lower[0], b, finite=check_finite)
    band = Band(0, _triangular_band("cho_solve_banded", factor).shape[-2] - 1)
    solve = band.solver("cho_solve_banded", _mirrored(factor, True) if cb_and_lower[1] else factor)
    if sides.ndim == 1:
        return xp.squeeze(solve(solve(sides[:, None], adjoint=True)), -1)
    x: Array = solve(solve(sides, adjoint=True))
    return x
