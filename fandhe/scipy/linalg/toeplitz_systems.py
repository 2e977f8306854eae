"""Products and systems with Toeplitz and circulant matrices, which are never formed."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

import fandhe.numpy as xp
from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ShapeError
from fandhe.core.spec import Value, describe
from fandhe.numpy import fft
from fandhe.numpy.error_names import names_its_errors
from fandhe.numpy.operands import check_choice
from fandhe.primitives.linalg import structured
from fandhe.primitives.linalg.structured_solve import Structure, structured_solve_p
from fandhe.primitives.linalg.unrolled import raise_if
from fandhe.scipy.linalg.operands import arrays, in_double, like, same_batch, solve_for
from fandhe.transforms.stop_gradient import stop_gradient

__all__ = ["matmul_toeplitz", "solve_circulant", "solve_toeplitz"]


def _convolved(x: Array, y: Array, least: int) -> Array:
    """The circular convolution of columns, with a period of at least `least`."""
    period = 1 << (max(least, 2) - 1).bit_length()
    forward, back = (fft.fft, fft.ifft) if x.dtype.kind == "c" else (fft.rfft, fft.irfft)
    return back(forward(x, period, -2) * forward(y, period, -2), period, -2)


def _product(diagonals: Array, x: Array) -> Array:
    count = diagonals.shape[-2]
    return _convolved(diagonals, x, count)[..., x.shape[-2] - 1 : count, :]


def _adjoint(diagonals: Array) -> Array:
    return xp.conj(diagonals[..., ::-1, :])


@dataclass(frozen=True)
class Toeplitz(Structure):
    """The entries are one column, with the diagonals from the top right corner to the bottom left."""

    def solve(self, entries: Value, b: Value, *extras: Value, adjoint: bool) -> Value:
        diagonals = _adjoint(Array(entries)) if adjoint else Array(entries)
        x, failed = structured.levinson(diagonals[..., 0]._value, b)
        raise_if(failed, "solve_toeplitz: Singular principal minor. Use solve(toeplitz(c, r), b).")
        return x

    def product(self, entries: Value, x: Value, *extras: Value, adjoint: bool) -> Value:
        return _product(_adjoint(Array(entries)) if adjoint else Array(entries), Array(x))._value

    def outer(self, y: Value, x: Value, *extras: Value) -> Value:
        count = 2 * x.shape[-2] - 1
        lagged = _convolved(Array(y), _adjoint(Array(x)), count)[..., :count, :]
        return xp.sum(lagged, axis=-1, keepdims=True)._value


def _operands(operation: str, c_or_cr: Any, b: ArrayLike, finite: bool) -> tuple[Array, int, Array]:
    """The diagonals as one column, the width of the matrix, and `b`."""
    given = c_or_cr if isinstance(c_or_cr, tuple) else (c_or_cr, xp.conj(*arrays(operation, c_or_cr)))
    c, r, sides = map(in_double, arrays(operation, *given, b, finite=finite))
    if not (c.ndim and r.ndim and sides.ndim and sides.shape[-2:][0] == r.shape[-1]):
        raise ShapeError(
            f"{operation}: the first row {describe(r)} must be as long as the columns of {describe(sides)}."
        )
    c, r = same_batch(operation, c, r, core=1)
    return xp.concat([r[..., :0:-1], c], axis=-1)[..., None], r.shape[-1], sides


def solve_toeplitz(c_or_cr: Any, b: ArrayLike, check_finite: bool = True) -> Array:
    """The `x` with `toeplitz(c, r) @ x == b`, by Levinson's recursion: quadratic time and linear memory."""
    diagonals, n, sides = _operands("solve_toeplitz", c_or_cr, b, check_finite)
    if n and diagonals.shape[-2] != 2 * n - 1:
        raise ShapeError("solve_toeplitz: the first column and the first row must have one length.")

    def solve(columns: Value, entries: Value) -> Value:
        return structured_solve_p(entries, columns, structure=Toeplitz(), adjoint=False)

    return solve_for("solve_toeplitz", n, sides, solve, diagonals._value)


def matmul_toeplitz(
    c_or_cr: Any, x: ArrayLike, check_finite: bool = False, workers: int | None = None
) -> Array:
    """`toeplitz(c, r) @ x`, by FFT."""
    diagonals, _, columns = _operands("matmul_toeplitz", c_or_cr, x, check_finite)
    return (
        _product(diagonals, columns[:, None])[..., 0] if columns.ndim == 1 else _product(diagonals, columns)
    )


@names_its_errors
def solve_circulant(
    c: ArrayLike,
    b: ArrayLike,
    singular: str = "raise",
    tol: ArrayLike = None,
    caxis: int = -1,
    baxis: int = 0,
    outaxis: int = 0,
) -> Array:
    """The `x` with `circulant(c) @ x == b`, by FFT. With `singular="lstsq"`, the least-squares solution."""
    check_choice("solve_circulant", "singular", singular, ("raise", "lstsq"))
    column, sides = map(xp.atleast_1d, arrays("solve_circulant", c, b))
    column, sides = xp.moveaxis(column, caxis, -1), xp.moveaxis(sides, baxis, -1)
    if column.shape[-1] != sides.shape[-1]:
        raise ShapeError(f"solve_circulant: {describe(column)} and {describe(sides)} differ in length.")
    spectrum = fft.fft(column)
    sizes = abs(stop_gradient(spectrum))
    if tol is None:
        tol = xp.max(sizes, axis=-1, keepdims=True) * column.shape[-1] * float(np.finfo(np.float64).eps)
    if singular == "raise":
        raise_if((sizes <= tol)._value, "solve_circulant: near singular circulant matrix.")
    x = fft.ifft(xp.where(sizes <= tol, 0, fft.fft(sides) / spectrum))
    return xp.moveaxis(like(x, sides), -1, outaxis)
