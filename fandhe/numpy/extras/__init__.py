"""Functions beyond the standard, under NumPy's or PyTorch's names."""

from fandhe.numpy.extras.averages import average, cov, nanmean, nansum
from fandhe.numpy.extras.binning import bincount, digitize, histogram
from fandhe.numpy.extras.curves import convolve, interp, polyval, trapezoid
from fandhe.numpy.extras.diagonals import diag, diagonal, trace
from fandhe.numpy.extras.distinct import unique, unique_consecutive
from fandhe.numpy.extras.joining import (
    append,
    array_split,
    atleast_1d,
    atleast_2d,
    column_stack,
    hstack,
    rot90,
    split,
    vstack,
)
from fandhe.numpy.extras.multilinear import cdist, cross, dot, inner, kron, outer, vdot
from fandhe.numpy.extras.padding import pad
from fandhe.numpy.extras.pointwise import allclose, cbrt, exp2, isclose, nan_to_num, rsqrt, sinc
from fandhe.numpy.extras.quantiles import kthvalue, median, quantile, topk
from fandhe.numpy.extras.running import cummax, cummin, logcumsumexp
from fandhe.numpy.extras.scattering import scatter
from fandhe.numpy.extras.summation import einsum

__all__ = [
    "allclose",
    "append",
    "array_split",
    "atleast_1d",
    "atleast_2d",
    "average",
    "bincount",
    "cbrt",
    "cdist",
    "column_stack",
    "convolve",
    "cov",
    "cross",
    "cummax",
    "cummin",
    "diag",
    "diagonal",
    "digitize",
    "dot",
    "einsum",
    "exp2",
    "histogram",
    "hstack",
    "inner",
    "interp",
    "isclose",
    "kron",
    "kthvalue",
    "logcumsumexp",
    "median",
    "nan_to_num",
    "nanmean",
    "nansum",
    "outer",
    "pad",
    "polyval",
    "quantile",
    "rot90",
    "rsqrt",
    "scatter",
    "sinc",
    "split",
    "topk",
    "trace",
    "trapezoid",
    "unique",
    "unique_consecutive",
    "vdot",
    "vstack",
]
