"""`numpy.polynomial`: series in powers and in five orthogonal families, with coefficients that may be traced.

Coefficients start with the lowest degree. A traced one is kept even if it is 0, where NumPy would trim it.

>>> Chebyshev([1, 2, 3]).deriv()(0.5)
Array(8., dtype=float64)
"""

from numpy.polynomial import set_default_printstyle

from fandhe.numpy.polynomial import chebyshev, hermite, hermite_e, laguerre, legendre, polynomial, polyutils

Polynomial, Chebyshev, Legendre = polynomial.Polynomial, chebyshev.Chebyshev, legendre.Legendre
Hermite, HermiteE, Laguerre = hermite.Hermite, hermite_e.HermiteE, laguerre.Laguerre

__all__ = [
    "Chebyshev", "Hermite", "HermiteE", "Laguerre", "Legendre", "Polynomial", "chebyshev", "hermite",
    "hermite_e", "laguerre", "legendre", "polynomial", "polyutils", "set_default_printstyle",
]  # fmt: skip
