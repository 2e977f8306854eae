"""Op-by-op kernels for large solves and determinants, which share the factors of the last matrix.

Comparing a matrix with the last one takes n^2 steps, where factorising it takes n^3.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from fandhe.core.lowering import Composition
from fandhe.core.primitive import Primitive
from fandhe.core.spec import Value

# With fewer rows, NumPy is quicker to call.
_LEAST_ROWS = 128
# A larger matrix is not kept.
_MOST_BYTES = 1 << 25


def remembering(factorise: Callable[[Value], list[Value]]) -> Callable[[Value], list[Value]]:
    last: Any = None

    def kernel(a: Value) -> list[Value]:
        nonlocal last
        if a.nbytes > _MOST_BYTES:
            return factorise(a)
        key, found = (a.shape, a.dtype, a.tobytes()), last
        if found is None or found[0] != key:
            found = last = key, factorise(a)
        *internal, sign = found[1]
        return [*internal, np.copy(sign)]  # The sign reaches the user, who may write to it.

    return kernel


def as_compiled(primitive: Primitive) -> Callable[..., Any]:
    """A kernel that takes the steps that compiled code would, if the matrices are large."""

    def kernel(*args: Value, **params: Any) -> Any:
        if args[0].shape[-1] < _LEAST_ROWS:
            return primitive.evaluate(*args, **params)
        lowering = primitive.lower(*args, **params)
        assert isinstance(lowering, Composition)
        return lowering.function(*args, **params)

    return kernel
