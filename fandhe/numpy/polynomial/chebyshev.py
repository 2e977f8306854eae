"""Series in the Chebyshev polynomials of the first kind.

>>> from fandhe.numpy.polynomial.chebyshev import chebval
>>> chebval(2.0, [0, 0, 1])
Array(7., dtype=float64)
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from fandhe.core.array import Array, ArrayLike
from fandhe.numpy.arithmetic.elementwise_standard import sqrt
from fandhe.numpy.arithmetic.matmul import matmul
from fandhe.numpy.polynomial.exports import export
from fandhe.numpy.polynomial.families import CHEBYSHEV
from fandhe.numpy.polynomial.polyutils import mapdomain
from fandhe.numpy.polynomial.series_algebra import as_degree

__getattr__ = export(globals(), CHEBYSHEV, weight=lambda x: 1 / (sqrt(1 + x) * sqrt(1 - x)))


def chebinterpolate(func: Callable[..., ArrayLike], deg: int, args: Any = ()) -> Array:
    """The series of degree `deg` that equals `func(x, *args)` at the Chebyshev points of the first kind."""
    count = as_degree("deg", deg) + 1
    points = np.polynomial.chebyshev.chebpts1(count)
    weights = np.where(np.arange(count) == 0, 1, 2) / count
    return matmul((CHEBYSHEV.vander(points, deg) * weights).T, func(points, *args))


def _interpolate(
    cls: Any, func: Callable[..., ArrayLike], deg: int, domain: Any = None, args: Any = ()
) -> Any:
    """`chebinterpolate` over `domain`."""
    ends = cls.domain if domain is None else domain
    return cls(chebinterpolate(lambda x: func(mapdomain(x, cls.window, ends), *args), deg), ends)


globals()["Chebyshev"].interpolate = classmethod(_interpolate)
globals()["__all__"].append("chebinterpolate")
