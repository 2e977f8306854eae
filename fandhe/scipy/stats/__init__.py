"""Probability distributions, as in `scipy.stats`. They are differentiable in their parameters too.

Under `fd.adapt`, SciPy's own distributions call these when an argument is traced. To draw samples, use
`fandhe.random`.
"""

# ruff: noqa: F403

import sys as _sys

from fandhe.core import namespaces as _namespaces
from fandhe.scipy.stats.bounded import *
from fandhe.scipy.stats.discrete import *
from fandhe.scipy.stats.extreme_values import *
from fandhe.scipy.stats.kde import *
from fandhe.scipy.stats.multivariate import *
from fandhe.scipy.stats.positive import *
from fandhe.scipy.stats.real_line import *

_namespaces.export_names(__name__)

# In JAX a distribution is a module, so programs write `from fandhe.scipy.stats.norm import logpdf`.
_sys.modules.update(
    (f"{__name__}.{name}", each)
    for name, each in list(globals().items())
    if not isinstance(each, type) and (hasattr(each, "logpdf") or hasattr(each, "logpmf"))
)
