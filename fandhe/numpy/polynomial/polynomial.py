"""Series in powers of `x`.

>>> from fandhe.numpy.polynomial.polynomial import polyval
>>> polyval(2.0, [0, 0, 1])
Array(4., dtype=float64)
"""

from __future__ import annotations

from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ShapeError
from fandhe.numpy.arithmetic import reductions
from fandhe.numpy.arrays import datatypes, manipulation
from fandhe.numpy.numerics.polynomial_algebra import floating
from fandhe.numpy.polynomial.exports import export
from fandhe.numpy.polynomial.families import POWER
from fandhe.numpy.polynomial.polyutils import as_variable


def _power(c: ArrayLike, pow: int, maxpower: int | None = None) -> Array:
    """A series to a whole power, which must be at most `maxpower`."""
    return POWER.pow(c, pow, maxpower)


def _from_roots(x: ArrayLike, r: ArrayLike, tensor: bool = True) -> Array:
    """The product of `x - r` over the first axis of `r`. `tensor` is as in `polyval`."""
    point, roots = as_variable(x), floating(manipulation.atleast_1d(r))
    if tensor:
        roots = roots[(..., *[None] * datatypes.ndim(point))]
    elif datatypes.ndim(point) >= roots.ndim:
        raise ShapeError("polyvalfromroots: without tensor, x must have fewer axes than r.")
    return reductions.prod(point - roots, 0)


__getattr__ = export(globals(), POWER, weight=None, polypow=_power, polyvalfromroots=_from_roots)
