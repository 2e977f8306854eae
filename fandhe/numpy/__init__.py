"""The Array API namespace, with NumPy's names beside the standard's. Import it as `xp`."""

# ruff: noqa: F403

from math import e as e
from math import inf as inf
from math import nan as nan
from math import pi as pi
from typing import Any as _Any

import numpy as _numpy

from fandhe.core import dtypes as _dtypes
from fandhe.core.array import Array as _Array
from fandhe.numpy import fft as fft
from fandhe.numpy import inspection as _inspection
from fandhe.numpy import linalg as linalg
from fandhe.numpy import methods as _methods
from fandhe.numpy import protocols as _protocols
from fandhe.numpy import special as special
from fandhe.numpy.creation import *
from fandhe.numpy.cumulative import *
from fandhe.numpy.datatypes import *
from fandhe.numpy.elementwise import *
from fandhe.numpy.extras import *
from fandhe.numpy.manipulation import *
from fandhe.numpy.pointwise import *
from fandhe.numpy.products import *
from fandhe.numpy.ranges import *
from fandhe.numpy.reductions import *
from fandhe.numpy.repetition import *
from fandhe.numpy.selection import *
from fandhe.numpy.sets import *
from fandhe.numpy.sorting import *
from fandhe.numpy.updates import *

newaxis = None
ndarray = _Array
__array_api_version__ = _inspection.VERSIONS[-1]
__array_namespace_info__ = _inspection.Info

_methods.install(globals())
_protocols.install(globals())

# What is NumPy's own, because it does not compute with arrays of ours.
_FORWARDED = frozenset(
    [
        "bool_",
        "complexfloating",
        "double",
        "dtype",
        "errstate",
        "euler_gamma",
        "floating",
        "generic",
        "inexact",
        "int_",
        "integer",
        "intp",
        "issubdtype",
        "ndindex",
        "number",
        "random",
        "s_",
        "set_printoptions",
        "seterr",
        "signedinteger",
        "single",
        "testing",
        "unsignedinteger",
    ]
)


def __getattr__(name: str) -> _Any:
    if name == "bfloat16":
        return _dtypes.ml_dtypes().bfloat16
    if name in _FORWARDED:
        return getattr(_numpy, name)
    raise AttributeError(f"module 'fandhe.numpy' has no attribute {name!r}")
