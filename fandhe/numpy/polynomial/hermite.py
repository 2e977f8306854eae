"""Series in the Hermite polynomials of physics.

>>> from fandhe.numpy.polynomial.hermite import hermval
>>> hermval(2.0, [0, 0, 1])
Array(14., dtype=float64)
"""

from fandhe.numpy.arithmetic.elementwise_standard import exp
from fandhe.numpy.polynomial.exports import export
from fandhe.numpy.polynomial.families import HERMITE

__getattr__ = export(globals(), HERMITE, weight=lambda x: exp(-x * x))
