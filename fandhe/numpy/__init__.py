"""The Array API namespace, with NumPy's names beside the standard's. Import it as `xp`."""

# ruff: noqa: F403

import importlib.util as _importlib_util
import types as _types
import typing as _typing
from importlib import import_module as _import_module
from math import e as e
from math import inf as inf
from math import nan as nan
from math import pi as pi

import numpy as _numpy

from fandhe.core.array import Array as _Array
from fandhe.core.namespaces import export_operations as _export_operations
from fandhe.numpy import inspection as _inspection
from fandhe.numpy import memory_order as _memory_order
from fandhe.numpy import methods as _methods
from fandhe.numpy import protocols as _protocols
from fandhe.numpy import scalar_types as _scalar_types
from fandhe.numpy.creation import *
from fandhe.numpy.cumulative import *
from fandhe.numpy.datatypes import *
from fandhe.numpy.elementwise import *
from fandhe.numpy.elementwise_extras import *
from fandhe.numpy.joining import *
from fandhe.numpy.manipulation import *
from fandhe.numpy.products import *
from fandhe.numpy.ranges import *
from fandhe.numpy.reductions import *
from fandhe.numpy.selection import *
from fandhe.numpy.sorting import *
from fandhe.numpy.updates import *

if _typing.TYPE_CHECKING:
    from fandhe.numpy import fft as fft
    from fandhe.numpy import linalg as linalg
    from fandhe.numpy import special as special
    from fandhe.numpy.calculus import *
    from fandhe.numpy.comparison import *
    from fandhe.numpy.convolution import *
    from fandhe.numpy.diagonals import *
    from fandhe.numpy.distances import *
    from fandhe.numpy.einstein import *
    from fandhe.numpy.histograms import *
    from fandhe.numpy.interpolation import *
    from fandhe.numpy.nan_reductions import *
    from fandhe.numpy.padding import *
    from fandhe.numpy.polynomials import *
    from fandhe.numpy.products_extras import *
    from fandhe.numpy.quantiles import *
    from fandhe.numpy.repetition import *
    from fandhe.numpy.scattering import *
    from fandhe.numpy.searching import *
    from fandhe.numpy.sets import *
    from fandhe.numpy.splitting import *
    from fandhe.numpy.statistics import *

newaxis = None
ndarray = _Array
__array_api_version__ = _inspection.VERSIONS[-1]
__array_namespace_info__ = _inspection.Info

_export_operations(__name__)
_memory_order.follow(globals(), _numpy, _memory_order.FOLLOWERS & globals().keys())
_methods.install()
_protocols.install(globals())

# What `Array` and the protocols do not need loads on first use, which keeps `import fandhe` quick.
_EXTENSIONS = ("fft", "linalg", "special")
# A name is looked for in this order. The last two bring all of `linalg` with them.
_LATER = (
    *("repetition", "searching", "sets", "splitting", "diagonals", "comparison", "calculus", "padding"),
    *("statistics", "nan_reductions", "quantiles", "histograms", "scattering", "polynomials"),
    *("interpolation", "convolution", "einstein", "products_extras", "distances"),
)
_OTHER_SCALAR_NAMES = ("bool_", "int_", "intp", "single", "double")
# These are NumPy's own, because they do not compute with arrays of ours.
_FORWARDED = (
    *("dtype", "generic", "number", "integer"),
    *("signedinteger", "unsignedinteger", "inexact", "floating", "complexfloating", "euler_gamma"),
    *("errstate", "seterr", "set_printoptions", "ndindex", "s_", "random", "testing"),
)


def _load(part: str) -> None:
    module = _import_module(f"{__name__}.{part}")
    if names := set(module.__all__) - globals().keys():
        _memory_order.follow(vars(module), _numpy, _memory_order.FOLLOWERS & names)
        _export_operations(module.__name__)
        globals().update({name: getattr(module, name) for name in names})


def __dir__() -> list[str]:
    for part in _LATER:
        _load(part)
    own = (name for name, value in globals().items() if not isinstance(value, _types.ModuleType))
    return sorted({*(name for name in own if name[0] != "_" or name[1] == "_"), *_EXTENSIONS, "bfloat16"})


def __getattr__(name: str) -> _typing.Any:
    if name == "bfloat16":
        return _scalar_types.bfloat16()
    if name in _OTHER_SCALAR_NAMES:
        return globals()[_numpy.dtype(name).name]
    if name == "__all__":
        return [each for each in __dir__() if each[0] != "_"]
    if name in _FORWARDED:
        return getattr(_numpy, name)
    if name.isidentifier() and name[0] != "_":
        if _importlib_util.find_spec(f"{__name__}.{name}"):
            return _import_module(f"{__name__}.{name}")
        for part in _LATER:
            _load(part)
            if name in globals():
                return globals()[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
