"""Series in the Hermite polynomials of probability theory.

>>> from fandhe.numpy.polynomial.hermite_e import hermeval
>>> hermeval(2.0, [0, 0, 1])
Array(3., dtype=float64)
"""

from fandhe.numpy.arithmetic.elementwise_standard import exp
from fandhe.numpy.polynomial.exports import export
from fandhe.numpy.polynomial.families import HERMITE_E

__getattr__ = export(globals(), HERMITE_E, weight=lambda x: exp(-x * x / 2))
