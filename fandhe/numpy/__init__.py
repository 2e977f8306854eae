"""The Array API namespace, with NumPy's names beside the standard's. Import it as `xp`."""

# ruff: noqa: F403

from math import e as e
from math import inf as inf
from math import nan as nan
from math import pi as pi
from typing import Any as _Any

from fandhe.core import dtypes as _dtypes
from fandhe.numpy import fft as fft
from fandhe.numpy import inspection as _inspection
from fandhe.numpy import linalg as linalg
from fandhe.numpy import methods as _methods  # noqa: F401
from fandhe.numpy import protocols as _protocols  # noqa: F401
from fandhe.numpy import special as special
from fandhe.numpy.creation import *
from fandhe.numpy.cumulative import *
from fandhe.numpy.datatypes import *
from fandhe.numpy.elementwise import *
from fandhe.numpy.extras import *
from fandhe.numpy.manipulation import *
from fandhe.numpy.products import *
from fandhe.numpy.reductions import *
from fandhe.numpy.repetition import *
from fandhe.numpy.selection import *
from fandhe.numpy.sets import *
from fandhe.numpy.sorting import *

newaxis = None
__array_api_version__ = _inspection.VERSIONS[-1]
__array_namespace_info__ = _inspection.Info


def __getattr__(name: str) -> _Any:
    if name == "bfloat16":
        return _dtypes.ml_dtypes().bfloat16
    raise AttributeError(f"module 'fandhe.numpy' has no attribute {name!r}")
