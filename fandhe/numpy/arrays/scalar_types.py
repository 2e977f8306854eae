"""The scalar types, such as `xp.float32`. They act as NumPy's, and can also convert an `Array`."""

from __future__ import annotations

import builtins
from functools import cache
from typing import Any

import numpy as np

from fandhe.core import dtypes
from fandhe.core.array import Array
from fandhe.core.trace import Tracer
from fandhe.numpy.arrays import creation


def _needs_array(x: Any) -> builtins.bool:
    """Whether a NumPy scalar cannot stand for `x`, because of an `Array` in it."""
    if isinstance(x, (list, tuple)):
        return any(map(_needs_array, x))
    return isinstance(x, Array) and (x.ndim > 0 or isinstance(x._value, Tracer))


class ScalarType(type):
    """The metaclass of our scalar types. Each equals NumPy's, and `isinstance` treats the two alike."""

    _numpy: Any

    def __call__(cls, *args: Any) -> Any:
        if len(args) == 1 and _needs_array(args[0]):
            return creation.astype(creation.asarray(args[0], cls), cls)
        # bfloat16 does not look for `__float__` or `__array__`.
        return cls._numpy(*(np.asarray(x)[()] if isinstance(x, Array) else x for x in args))

    def __eq__(cls, other: object) -> Any:
        return cls is other or cls._numpy == other

    def __hash__(cls) -> int:
        return hash(cls._numpy)

    def __instancecheck__(cls, instance: Any) -> builtins.bool:
        return isinstance(instance, cls._numpy)

    def __subclasscheck__(cls, subclass: type) -> builtins.bool:
        return issubclass(subclass, cls._numpy)


def _scalar_type(base: type) -> Any:
    doc = f"The dtype {base.__name__}. Call it to convert a number or an array, which may be traced."
    return ScalarType(base.__name__, (base,), {"_numpy": base, "__module__": "fandhe.numpy", "__doc__": doc})


bool = _scalar_type(np.bool)
int8, int16, int32, int64 = map(_scalar_type, (np.int8, np.int16, np.int32, np.int64))
uint8, uint16, uint32, uint64 = map(_scalar_type, (np.uint8, np.uint16, np.uint32, np.uint64))
float16, float32, float64 = map(_scalar_type, (np.float16, np.float32, np.float64))
complex64, complex128 = map(_scalar_type, (np.complex64, np.complex128))


@cache
def bfloat16() -> Any:
    """Made on first use, since its library is slow to import."""
    return _scalar_type(dtypes.ml_dtypes().bfloat16)
