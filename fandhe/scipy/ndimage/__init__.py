"""Filters and geometric transforms of images, as in `scipy.ndimage`.

They are differentiable in the image, the weights, the coordinates and `cval`. As in SciPy, the result has the
dtype of the image, unless `output` is a dtype or an array to fill.
"""

from fandhe.core import namespaces as _namespaces
from fandhe.scipy.ndimage.fourier import fourier_gaussian, fourier_shift
from fandhe.scipy.ndimage.gaussian import (
    gaussian_filter,
    gaussian_filter1d,
    gaussian_gradient_magnitude,
    gaussian_laplace,
)
from fandhe.scipy.ndimage.geometry import affine_transform, map_coordinates, rotate, shift, zoom
from fandhe.scipy.ndimage.linear import (
    convolve,
    convolve1d,
    correlate,
    correlate1d,
    laplace,
    prewitt,
    sobel,
    uniform_filter,
    uniform_filter1d,
)
from fandhe.scipy.ndimage.measurements import center_of_mass, mean, sum, sum_labels
from fandhe.scipy.ndimage.ranks import (
    grey_dilation,
    grey_erosion,
    maximum_filter,
    maximum_filter1d,
    median_filter,
    minimum_filter,
    minimum_filter1d,
    percentile_filter,
    rank_filter,
)
from fandhe.scipy.ndimage.splines import spline_filter, spline_filter1d

__all__ = [
    "affine_transform", "center_of_mass", "convolve", "convolve1d", "correlate", "correlate1d",
    "fourier_gaussian", "fourier_shift", "gaussian_filter", "gaussian_filter1d",
    "gaussian_gradient_magnitude", "gaussian_laplace", "grey_dilation", "grey_erosion", "laplace",
    "map_coordinates", "maximum_filter", "maximum_filter1d", "mean", "median_filter", "minimum_filter",
    "minimum_filter1d", "percentile_filter", "prewitt", "rank_filter", "rotate", "shift", "sobel",
    "spline_filter", "spline_filter1d", "sum", "sum_labels", "uniform_filter", "uniform_filter1d", "zoom",
]  # fmt: skip

_namespaces.export_in_double(__name__)
