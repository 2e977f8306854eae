"""Special functions, as in `scipy.special`."""

# ruff: noqa: F403

from fandhe.core import namespaces as _namespaces
from fandhe.numpy.arithmetic.elementwise_extras import sinc as sinc
from fandhe.numpy.special.exponential import *
from fandhe.numpy.special.gamma_and_beta import *
from fandhe.numpy.special.gaussian import *

_namespaces.export_names(__name__)
