"""Roots and minima, as in `scipy.optimize`, differentiated at the solution.

Op by op, SciPy's own solver finds the solution. Under `jit` and `vmap` the default methods for roots and
least squares are compiled, and the others call SciPy on the compiled function.
"""

from fandhe.core import namespaces as _namespaces
from fandhe.scipy.optimize.driver import OptimizeResult
from fandhe.scipy.optimize.fitting import curve_fit, least_squares, leastsq
from fandhe.scipy.optimize.minimisers import fmin, fminbound, minimize, minimize_scalar
from fandhe.scipy.optimize.nonnegative import nnls
from fandhe.scipy.optimize.scalar_roots import (
    RootResults,
    bisect,
    brenth,
    brentq,
    newton,
    ridder,
    root_scalar,
    toms748,
)
from fandhe.scipy.optimize.systems import fixed_point, fsolve, root

__all__ = [
    "OptimizeResult", "RootResults", "bisect", "brenth", "brentq", "curve_fit", "fixed_point", "fmin",
    "fminbound", "fsolve", "least_squares", "leastsq", "minimize", "minimize_scalar", "newton", "nnls",
    "ridder", "root", "root_scalar", "toms748",
]  # fmt: skip

_namespaces.export_in_double(__name__)
