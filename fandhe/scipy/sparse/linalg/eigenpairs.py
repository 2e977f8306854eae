"""A few eigenpairs of a sparse symmetric matrix, found by SciPy's ARPACK and differentiated implicitly."""

from __future__ import annotations

import importlib
from typing import Any

import numpy as np

import fandhe.numpy as xp
from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ArgumentError, ShapeError, UnsupportedError
from fandhe.numpy.operands import check_choice
from fandhe.primitives.elementwise import chain
from fandhe.scipy.linalg.operands import arrays
from fandhe.scipy.options import refuse
from fandhe.scipy.sparse.constructors import eye_array
from fandhe.scipy.sparse.linalg.direct import factorise, square_matrix
from fandhe.scipy.sparse.storage import made
from fandhe.scipy.sparse.triplets import Triplets
from fandhe.transforms.callbacks import pure_callback
from fandhe.transforms.custom import custom_jvp
from fandhe.transforms.stop_gradient import stop_gradient
from fandhe.transforms.vmap import vmap

__all__ = ["eigsh"]

# Eigenvalues count as repeated within this many rounding errors of the largest.
_TIE = 1e4


def _turning(a: Triplets, m: Triplets, w: Array, v: Array, force: Array) -> Array:
    """An `x` with `(a - w * m) @ x == force`, which is zero where `v` is largest (Nelson, 1976)."""
    held, (pattern, data) = xp.argmax(abs(stop_gradient(v))), a.plus(m.holding(-w * m.data))
    is_held = xp.arange(v.size) == held
    rest = Triplets(pattern, xp.where((held == pattern.rows) | (held == pattern.cols), 0, data))
    system = rest.plus(eye_array(v.size)._triplets.holding(xp.astype(is_held, data.dtype)))
    return factorise(system).solve(xp.where(is_held, 0, force))


def eigsh(
    A: Any,
    k: int = 6,
    M: Any = None,
    sigma: ArrayLike = None,
    which: str = "LM",
    v0: ArrayLike = None,
    ncv: int | None = None,
    maxiter: int | None = None,
    tol: float = 0,
    return_eigenvectors: bool = True,
    Minv: Any = None,
    OPinv: Any = None,
    mode: str = "normal",
    rng: Any = None,
) -> Any:
    """`k` of the `(w, v)` with `A @ v == w * (M @ v)`, for real symmetric matrices. It needs SciPy.

    The values are in SciPy's order, and the largest element of each vector is positive. Compiled code calls
    ARPACK with the GIL. The derivative of each vector takes a factorisation, and is NaN if its value is among
    the others too. Operators are not supported.
    """
    operation = "eigsh"
    is_operator = hasattr(A, "matvec") or hasattr(M, "matvec")
    refuse(operation, Minv=Minv, OPinv=OPinv, LinearOperator=is_operator)
    check_choice(operation, "which", which, ("LM", "SM", "LA", "SA", "BE"))
    a = square_matrix(operation, A)
    n = a.shape[0]
    m = square_matrix(operation, eye_array(n, dtype=a.data.dtype) if M is None else M)
    data = arrays(operation, a.data, m.data)
    if data[0].dtype.kind == "c":
        raise UnsupportedError(f"{operation}: complex matrices are not supported. Use scipy.linalg.eigh.")
    if m.shape != a.shape:
        raise ShapeError(f"{operation}: A and M must have one shape, not {a.shape} and {m.shape}.")
    if not 0 < k < n:
        raise ArgumentError(
            f"{operation}: k must be from 1 to {n - 1}, not {k}. Use scipy.linalg.eigh for all."
        )
    # A pure function needs the same start at every call.
    start = np.random.default_rng(0 if rng is None else rng).uniform(-1, 1, n) if v0 is None else v0
    dtype, options = data[0].dtype, {"which": which, "ncv": ncv, "maxiter": maxiter, "tol": tol, "mode": mode}

    def arpack(left: Any, right: Any, shift: Any, start: Any) -> Any:
        first, second = (
            made("csc", False, x.holding(xp.asarray(y))).to_scipy() for x, y in ((a, left), (m, right))
        )
        given = {
            "M": None if M is None else second,
            "sigma": None if sigma is None else float(shift),
            "v0": np.array(start),
        }
        solve = importlib.import_module("scipy.sparse.linalg").eigsh
        w, v = solve(first, k, **given, **options)
        v = v * np.sign(np.take_along_axis(v, abs(v).argmax(0)[None], 0))
        if return_eigenvectors:
            return w, v
        # Without vectors, ARPACK has an order of its own.
        ranks = np.argsort(np.argsort(solve(first, k, return_eigenvectors=False, **given, **options)))
        order = np.argsort(w)[ranks]
        return w[order], v[:, order]

    @custom_jvp
    def pairs(*args: Array) -> Any:
        shapes = np.zeros(k, dtype), np.broadcast_to(np.zeros((), dtype), (n, k))
        return pure_callback(arpack, shapes, *args, vmap_method="sequential")

    @pairs.defjvp
    def _(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> Any:
        w, v = pairs(*primals)
        stiffness, mass = a.holding(primals[0]), m.holding(primals[1])
        weighted, heavier = mass.times(v), m.holding(tangents[1]).times(v)
        moved = a.holding(tangents[0]).times(v) - w * heavier
        dw = xp.sum(v * moved, axis=0)
        fixed = stop_gradient(w)
        is_tied = (
            xp.sum(abs(fixed - fixed[:, None]) <= _TIE * np.finfo(dtype).eps * xp.max(abs(fixed)), axis=0) > 1
        )
        force = Array(
            chain((dw * weighted - moved)._value, xp.where(is_tied, np.nan, xp.ones(k, dtype))._value)
        )
        x = vmap(lambda *each: _turning(stiffness, mass, *each), (0, 1, 1), 1)(w, v, force)
        return (w, v), (dw, x - v * xp.sum(weighted * x + v * heavier / 2, axis=0))

    hints = (stop_gradient(xp.asarray(x, dtype)) for x in (0.0 if sigma is None else sigma, start))
    w, v = pairs(*data, *hints)
    return (w, v) if return_eigenvectors else w
