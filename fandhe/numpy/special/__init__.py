"""Special functions, as in `scipy.special`."""

# ruff: noqa: F403

import importlib as _importlib
import typing as _typing

from fandhe.core import namespaces as _namespaces
from fandhe.numpy.arithmetic.elementwise_extras import sinc as sinc
from fandhe.numpy.special.exponential import *
from fandhe.numpy.special.gamma_and_beta import *
from fandhe.numpy.special.gaussian import *

_namespaces.export_names(__name__)


def __getattr__(name: str) -> _typing.Any:
    """With `SCIPY_ARRAY_API=1`, SciPy looks here for each of its functions, so the rest are passed on."""
    if name.startswith("_") or not hasattr(rest := _importlib.import_module("fandhe.scipy.special"), name):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(rest, name)
