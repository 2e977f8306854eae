"""`Rotation` computes in compiled code. From SciPy 1.17, each routine has a twin in Python to follow.

Those whose shortcuts are right in value but not in their derivatives are replaced.
"""

from __future__ import annotations

import importlib
import math
from typing import Any

import fandhe.numpy as xp
from fandhe.adapt import calls
from fandhe.adapt.shadows import all_live
from fandhe.core.array import Array
from fandhe.core.errors import ShapeError
from fandhe.scipy.iteration import require
from fandhe.scipy.linalg.matrix_functions import polar

_compiled: Any = importlib.import_module("scipy.spatial.transform._rotation_cy")
_python: Any = importlib.import_module("scipy.spatial.transform._rotation_xp")

_FOLLOWED = (
    "align_vectors", "apply", "approx_equal", "as_davenport", "as_euler", "as_matrix", "as_mrp", "as_quat",
    "compose_quat", "from_davenport", "from_euler", "from_mrp", "from_quat", "inv", "mean",
)  # fmt: skip
# Below this square, series of `_TERMS` terms take the place of functions of the root.
_SMALL, _TERMS = 1e-2, 9


def _even(squares: Array, function: Any, coefficient: Any) -> Array:
    """An even function of the root of `squares`, with all its derivatives at 0."""
    is_small = squares < _SMALL
    series = xp.polyval([coefficient(k) for k in reversed(range(_TERMS))], xp.where(is_small, -squares, 0))
    return xp.where(is_small, series, function(xp.sqrt(xp.where(is_small, 1, squares))))


def _from_rotvec(rotvec: Any, degrees: bool = False) -> Array:
    half = xp.asarray(rotvec) * (math.pi / 360 if degrees else 0.5)
    if half.shape[-1:] != (3,):
        raise ShapeError(f"Rotation.from_rotvec: needs the shape (..., 3), not {half.shape}.")
    squares = xp.sum(half * half, axis=-1, keepdims=True)
    scale = _even(squares, lambda x: xp.sin(x) / x, lambda k: 1 / math.factorial(2 * k + 1))
    return xp.concat([scale * half, _even(squares, xp.cos, lambda k: 1 / math.factorial(2 * k))], axis=-1)


def _as_rotvec(quat: Any, degrees: bool = False) -> Array:
    quat = xp.asarray(all_live(calls.callee(_python.as_quat)(quat, canonical=True)))
    vector, cosine = quat[..., :3], quat[..., 3:]
    squares = xp.sum(vector * vector, axis=-1, keepdims=True)
    # Near 0 the factor is asin(x) / x.
    scale = _even(
        squares, lambda x: xp.atan2(x, cosine) / x, lambda k: math.comb(2 * k, k) / (-4) ** k / (2 * k + 1)
    )
    return xp.multiply(scale * vector, 360 / math.pi if degrees else 2.0)


def _from_matrix(matrix: Any, assume_valid: bool = False) -> Any:
    """SciPy leaves out the projection if the matrix is orthogonal already, though its tangent may not be."""
    if not assume_valid:
        require("Rotation.from_matrix", xp.linalg.det(matrix) > 0, "the determinant must be positive.")
        matrix = polar(matrix)[0]
    return calls.followed(_python.from_matrix)(matrix, True)


def _replace(name: str, ours: calls.Function) -> None:
    for module in (_compiled, _python):
        calls.register(
            getattr(module, name), lambda *args, **kwargs: ours(*all_live(args), **all_live(kwargs))
        )


for _name in _FOLLOWED:
    calls.register(getattr(_compiled, _name), getattr(_python, _name))
_replace("from_rotvec", _from_rotvec)
_replace("as_rotvec", _as_rotvec)
_replace("from_matrix", _from_matrix)
_replace("magnitude", lambda quat: xp.linalg.vector_norm(_as_rotvec(quat), axis=-1))
_replace("pow", lambda quat, n: _from_rotvec(n * _as_rotvec(quat)))
