"""Legendre series.

>>> from fandhe.numpy.polynomial.legendre import legval
>>> legval(2.0, [0, 0, 1])
Array(5.5, dtype=float64)
"""

from fandhe.numpy.arrays.creation import ones_like
from fandhe.numpy.polynomial.exports import export
from fandhe.numpy.polynomial.families import LEGENDRE

__getattr__ = export(globals(), LEGENDRE, weight=ones_like)
