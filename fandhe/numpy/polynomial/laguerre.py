"""Laguerre series.

>>> from fandhe.numpy.polynomial.laguerre import lagval
>>> lagval(2.0, [0, 0, 1])
Array(-1., dtype=float64)
"""

from fandhe.numpy.arithmetic.elementwise_standard import exp
from fandhe.numpy.polynomial.exports import export
from fandhe.numpy.polynomial.families import LAGUERRE

__getattr__ = export(globals(), LAGUERRE, weight=lambda x: exp(-x))
