"""Sparse systems and linear operators, as in `scipy.sparse.linalg`, differentiated at their solutions."""

# ruff: noqa: F403

from fandhe.core import namespaces as _namespaces
from fandhe.scipy.sparse.linalg.direct import *
from fandhe.scipy.sparse.linalg.eigenpairs import *
from fandhe.scipy.sparse.linalg.iterative import *
from fandhe.scipy.sparse.linalg.operators import *

_namespaces.export_names(__name__)
_namespaces.export_in_double(__name__)
