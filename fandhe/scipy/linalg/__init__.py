"""Dense, banded and structured linear algebra, as in `scipy.linalg`. Leading axes are batches.

Arguments are never overwritten. `check_finite` raises `ValueError` in compiled code too.
"""

# ruff: noqa: F403

from numpy.linalg import LinAlgError as LinAlgError

from fandhe.core import namespaces as _namespaces
from fandhe.scipy.linalg.banded import *
from fandhe.scipy.linalg.eigenproblems import *
from fandhe.scipy.linalg.equations import *
from fandhe.scipy.linalg.factorisations import *
from fandhe.scipy.linalg.matrix_functions import *
from fandhe.scipy.linalg.special_matrices import *
from fandhe.scipy.linalg.systems import *
from fandhe.scipy.linalg.toeplitz_systems import *

_namespaces.export_names(__name__)
_namespaces.export_in_double(__name__)
