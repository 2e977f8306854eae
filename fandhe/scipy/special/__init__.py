"""Special functions, as in `scipy.special`.

Most values come from SciPy's own compiled kernels, which `jit` calls without the GIL. The derivatives are
fandhe's, and hold to any order. SciPy's ufuncs dispatch to these functions when an argument is an `Array`.
"""

# ruff: noqa: F403

from fandhe.core import namespaces as _namespaces
from fandhe.scipy.special.bessel import *
from fandhe.scipy.special.distribution_functions import *
from fandhe.scipy.special.elementary import *
from fandhe.scipy.special.elliptic import *
from fandhe.scipy.special.error_functions import *
from fandhe.scipy.special.gamma_functions import *

# SciPy's Python functions call ufuncs of these names.
from fandhe.scipy.special.gamma_functions import _riemann_zeta as _riemann_zeta
from fandhe.scipy.special.gamma_functions import _zeta as _zeta
from fandhe.scipy.special.hypergeometric import *
from fandhe.scipy.special.integrals import *
from fandhe.scipy.special.integrals import _lambertw as _lambertw
from fandhe.scipy.special.polynomials import *

_namespaces.export_names(__name__)
_namespaces.export_operations(__name__)
