"""Linear algebra: the Array API's extension, with NumPy's signatures. Leading axes are batches."""

# ruff: noqa: F403

import numpy as _numpy
from numpy.linalg import LinAlgError as LinAlgError

from fandhe.core import namespaces as _namespaces
from fandhe.numpy import memory_order as _memory_order
from fandhe.numpy.arithmetic.matmul import matmul as matmul
from fandhe.numpy.arithmetic.matmul import tensordot as tensordot
from fandhe.numpy.arithmetic.matmul import vecdot as vecdot
from fandhe.numpy.arrays.manipulation import matrix_transpose as matrix_transpose
from fandhe.numpy.linalg.factorisations import *
from fandhe.numpy.linalg.least_squares import *
from fandhe.numpy.linalg.matrix_functions import *
from fandhe.numpy.linalg.norms import *
from fandhe.numpy.linalg.systems import *

_namespaces.export_names(__name__)
_namespaces.export_operations(__name__)
# The others are those of `fandhe.numpy`, or have their results in NumPy's order as they are.
_FOLLOWS_NUMPY_ORDER = (
    "cholesky cond det eig eigh eigvals eigvalsh inv matrix_norm matrix_power matrix_rank norm pinv qr "
    "slogdet solve svd svdvals trace vector_norm"
)
_memory_order.follow_numpy_order(globals(), _numpy.linalg, _FOLLOWS_NUMPY_ORDER.split())
