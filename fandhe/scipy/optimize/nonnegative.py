"""Linear least squares with unknowns that cannot be negative."""

from __future__ import annotations

from typing import Any

import numpy as np

import fandhe.numpy as xp
from fandhe.core.array import Array
from fandhe.core.errors import DTypeError, ShapeError
from fandhe.scipy.iteration import as_double
from fandhe.scipy.optimize.driver import scipy_optimize
from fandhe.transforms.callbacks import pure_callback
from fandhe.transforms.stop_gradient import stop_gradient


def nnls(A: Any, b: Any, *, maxiter: int | None = None) -> tuple[Array, Array]:
    """The `x >= 0` that minimises `norm(A @ x - b)`, and that norm.

    SciPy finds which unknowns are positive, in a callback under `jit` and `vmap`. The others have slope 0.
    """
    matrix, side = as_double(A), as_double(b)
    if matrix.ndim != 2 or side.shape not in (matrix.shape[:1], (matrix.shape[0], 1)):
        raise ShapeError(f"nnls: A and b must be MxN and M, not {matrix.shape} and {side.shape}.")
    if "c" in (matrix.dtype.kind, side.dtype.kind):
        raise DTypeError("nnls: A and b must be real.")
    side = xp.reshape(side, (-1,))

    def search(matrix: Any, side: Any) -> Any:
        return scipy_optimize().nnls(np.array(matrix), np.array(side), maxiter=maxiter)[0] > 0

    like = np.empty(matrix.shape[1], bool)
    is_free = pure_callback(search, like, *stop_gradient((matrix, side)), vmap_method="sequential")
    # The added rows hold the other unknowns at 0, and give the matrix full rank.
    q, r = xp.linalg.qr(xp.concat([xp.where(is_free, matrix, 0), xp.diag(xp.where(is_free, 0.0, 1.0))]))
    x = xp.where(is_free, xp.linalg.solve(r, side @ q[: side.size]), 0)
    return x, xp.linalg.norm(matrix @ x - side)
