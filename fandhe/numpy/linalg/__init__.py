"""Linear algebra: the Array API's extension, with NumPy's signatures. Leading axes are batches."""

import numpy as _numpy
from numpy.linalg import LinAlgError

from fandhe.core.namespaces import export_operations as _export_operations
from fandhe.numpy import memory_order as _memory_order
from fandhe.numpy.arithmetic.matmul import matmul, tensordot, vecdot
from fandhe.numpy.arrays.manipulation import matrix_transpose
from fandhe.numpy.linalg.factorisations import cholesky, eig, eigh, eigvals, eigvalsh, qr, svd, svdvals
from fandhe.numpy.linalg.least_squares import lstsq, matrix_rank, pinv
from fandhe.numpy.linalg.matrix_functions import diagonal, expm, matrix_power, multi_dot, outer, trace
from fandhe.numpy.linalg.norms import cond, matrix_norm, norm
from fandhe.numpy.linalg.systems import det, inv, slogdet, solve, solve_triangular, tensorinv, tensorsolve
from fandhe.numpy.linalg.vectors import cross, vector_norm

__all__ = [
    "LinAlgError",
    "cholesky",
    "cond",
    "cross",
    "det",
    "diagonal",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "expm",
    "inv",
    "lstsq",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "matrix_transpose",
    "multi_dot",
    "norm",
    "outer",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "solve_triangular",
    "svd",
    "svdvals",
    "tensordot",
    "tensorinv",
    "tensorsolve",
    "trace",
    "vecdot",
    "vector_norm",
]

_export_operations(__name__)
# The others are those of `fandhe.numpy`, or have their results in NumPy's order as they are.
_FOLLOWS_NUMPY_ORDER = (
    "cholesky cond det eig eigh eigvals eigvalsh inv matrix_norm matrix_power matrix_rank norm pinv qr "
    "slogdet solve svd svdvals trace vector_norm"
)
_memory_order.follow_numpy_order(globals(), _numpy.linalg, _FOLLOWS_NUMPY_ORDER.split())
