"""Interpolation, as in `scipy.interpolate`, differentiable in the data, the grid and the points.

The interpolants are pytrees. Under `fd.adapt`, one that SciPy built from constants takes traced points too.
"""

from fandhe.scipy.interpolate.bsplines import BSpline, make_interp_spline
from fandhe.scipy.interpolate.cubic import (
    Akima1DInterpolator,
    CubicHermiteSpline,
    CubicSpline,
    PchipInterpolator,
    pchip_interpolate,
)
from fandhe.scipy.interpolate.fitpack import (
    InterpolatedUnivariateSpline,
    RectBivariateSpline,
    UnivariateSpline,
    splev,
    splrep,
)
from fandhe.scipy.interpolate.grids import RegularGridInterpolator, interpn
from fandhe.scipy.interpolate.piecewise import PPoly
from fandhe.scipy.interpolate.scattered import griddata
from fandhe.scipy.interpolate.tables import interp1d

__all__ = [
    "Akima1DInterpolator", "BSpline", "CubicHermiteSpline", "CubicSpline", "InterpolatedUnivariateSpline",
    "PPoly", "PchipInterpolator", "RectBivariateSpline", "RegularGridInterpolator", "UnivariateSpline",
    "griddata", "interp1d", "interpn", "make_interp_spline", "pchip_interpolate", "splev", "splrep",
]  # fmt: skip
