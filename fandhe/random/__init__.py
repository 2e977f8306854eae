"""Random numbers as pure functions of a key. Follows `jax.random`."""

# ruff: noqa: F403

from fandhe.core import namespaces as _namespaces
from fandhe.random.closed_forms import *
from fandhe.random.continuous import *
from fandhe.random.counts import *
from fandhe.random.discrete import *
from fandhe.random.gamma_family import *
from fandhe.random.keys import *
from fandhe.random.multivariate import *

_namespaces.export_names(__name__)
_namespaces.export_operations(__name__)
