"""Sparse arrays, as in `scipy.sparse`, whose entries may be traced. Work is in proportion to the entries.

The pattern is static: a traced entry stays stored even where it is zero. Indices that are traced too allow
products with dense operands, sums, transposes and solves. `to_scipy()` gives SciPy's own array.
"""

# ruff: noqa: F403

from fandhe.core import namespaces as _namespaces
from fandhe.scipy.sparse import linalg as linalg
from fandhe.scipy.sparse.constructors import *
from fandhe.scipy.sparse.formats import *
from fandhe.scipy.sparse.storage import issparse as issparse

_namespaces.export_names(__name__)
