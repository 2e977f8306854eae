"""The Array API namespace, with NumPy's names beside the standard's. Import it as `xp`."""

# The modules beside this one convert operands, and model NumPy's views and indexing. The folders hold the
# functions. Each imports only from those before it: arrays, arithmetic, indexing, rearranging, then fft,
# linalg and special, then numerics, dispatch.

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
from fandhe.numpy import memory_order as _memory_order
from fandhe.numpy.arithmetic.elementwise_extras import *
from fandhe.numpy.arithmetic.elementwise_standard import *
from fandhe.numpy.arithmetic.linspace import *
from fandhe.numpy.arithmetic.matmul import *
from fandhe.numpy.arithmetic.reductions import *
from fandhe.numpy.arrays import datatypes as _datatypes
from fandhe.numpy.arrays import inspection as _inspection
from fandhe.numpy.arrays.creation import *
from fandhe.numpy.arrays.datatypes import *
from fandhe.numpy.arrays.manipulation import *
from fandhe.numpy.dispatch import methods as _methods
from fandhe.numpy.dispatch import options as _options
from fandhe.numpy.dispatch import protocols as _protocols
from fandhe.numpy.indexing.assignment import *
from fandhe.numpy.indexing.index_arrays import *
from fandhe.numpy.indexing.selection import *
from fandhe.numpy.indexing.sorting import *
from fandhe.numpy.numerics.cumulative_reductions import *
from fandhe.numpy.rearranging.joining import *

if _typing.TYPE_CHECKING:
    from fandhe.numpy import emath as emath
    from fandhe.numpy import fft as fft
    from fandhe.numpy import lib as lib
    from fandhe.numpy import linalg as linalg
    from fandhe.numpy import polynomial as polynomial
    from fandhe.numpy import special as special
    from fandhe.numpy.arithmetic.comparison import *
    from fandhe.numpy.arithmetic.floating_point import *
    from fandhe.numpy.arithmetic.nan_reductions import *
    from fandhe.numpy.arrays.checked_conversions import *
    from fandhe.numpy.indexing.diagonals import *
    from fandhe.numpy.indexing.masks import *
    from fandhe.numpy.indexing.orderings import *
    from fandhe.numpy.indexing.scatter import *
    from fandhe.numpy.indexing.searching import *
    from fandhe.numpy.indexing.segments import *
    from fandhe.numpy.indexing.set_operations import *
    from fandhe.numpy.indexing.sets import *
    from fandhe.numpy.numerics.calculus import *
    from fandhe.numpy.numerics.convolve import *
    from fandhe.numpy.numerics.dot_products import *
    from fandhe.numpy.numerics.einsum import *
    from fandhe.numpy.numerics.histograms import *
    from fandhe.numpy.numerics.polynomial_algebra import *
    from fandhe.numpy.numerics.polynomials import *
    from fandhe.numpy.numerics.quantiles import *
    from fandhe.numpy.numerics.statistics import *
    from fandhe.numpy.numerics.window_functions import *
    from fandhe.numpy.rearranging.mapping import *
    from fandhe.numpy.rearranging.padding import *
    from fandhe.numpy.rearranging.repetition import *
    from fandhe.numpy.rearranging.reshaping import *
    from fandhe.numpy.rearranging.splitting import *

newaxis = None
ndarray = _Array
__array_api_version__ = _inspection.VERSIONS[-1]
__array_namespace_info__ = _inspection.Info

_export_operations(__name__)
_memory_order.follow_numpy_order(globals(), _numpy, _memory_order.FOLLOWS_NUMPY_ORDER & globals().keys())
_methods.install()
_protocols.install(globals())
globals().update(_options.with_options(globals().copy()))

# What `Array` and the protocols do not need loads on first use, which keeps `import fandhe` quick.
_EXTENSIONS = ("emath", "fft", "lib", "linalg", "polynomial", "special")
# A name is looked for in this order. The last two bring all of `linalg` with them.
_LAZY_MODULES = """
    rearranging.repetition indexing.searching indexing.sets rearranging.splitting indexing.diagonals
    arithmetic.comparison numerics.calculus rearranging.padding numerics.statistics arithmetic.nan_reductions
    numerics.quantiles numerics.histograms indexing.scatter numerics.convolve numerics.einsum
    indexing.masks indexing.orderings indexing.set_operations rearranging.reshaping rearranging.mapping
    arrays.checked_conversions arithmetic.floating_point numerics.window_functions numerics.polynomials
    indexing.segments numerics.dot_products numerics.polynomial_algebra
""".split()  # noqa: SIM905
_OTHER_SCALAR_NAMES = """
    bool_ byte ubyte short ushort intc uintc int_ uint long ulong longlong ulonglong intp uintp
    half single double csingle cdouble
""".split()  # noqa: SIM905
_OTHER_NAMES = {"bitwise_not": "invert", "row_stack": "vstack", "float_": "float64", "complex_": "complex128"}
# These are NumPy's own. They do not compute with floats, or they only read or write files.
_FORWARDED = """
    dtype dtypes generic number integer signedinteger unsignedinteger inexact floating complexfloating
    euler_gamma True_ False_ ufunc exceptions typing random testing ndindex s_ index_exp iterable mask_indices
    errstate seterr geterr set_printoptions get_printoptions printoptions array2string array_repr array_str
    gcd lcm bitwise_count packbits unpackbits binary_repr base_repr
    load loadtxt genfromtxt fromfile frombuffer save savetxt savez savez_compressed
""".split()  # noqa: SIM905


def _load(part: str) -> None:
    module = _import_module(f"{__name__}.{part}")
    if names := set(module.__all__) - globals().keys():
        _memory_order.follow_numpy_order(vars(module), _numpy, _memory_order.FOLLOWS_NUMPY_ORDER & names)
        _export_operations(module.__name__)
        globals().update(_options.with_options({name: getattr(module, name) for name in sorted(names)}))


def __dir__() -> list[str]:
    for part in _LAZY_MODULES:
        _load(part)
    own = (name for name, value in globals().items() if not isinstance(value, _types.ModuleType))
    return sorted({*(name for name in own if name[0] != "_" or name[1] == "_"), *_EXTENSIONS, "bfloat16"})


def __getattr__(name: str) -> _typing.Any:
    if name == "bfloat16":
        return _datatypes.bfloat16()
    if name in _OTHER_SCALAR_NAMES:
        return globals()[_numpy.dtype(name).name]
    if name in _OTHER_NAMES:
        return globals()[_OTHER_NAMES[name]]
    if name == "__all__":
        return [each for each in __dir__() if each[0] != "_"]
    if name in _FORWARDED:
        return getattr(_numpy, name)
    if name.isidentifier() and name[0] != "_":
        if _importlib_util.find_spec(f"{__name__}.{name}"):
            return _import_module(f"{__name__}.{name}")
        for part in _LAZY_MODULES:
            _load(part)
            if name in globals():
                return globals()[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
