"""The scalar types, such as `xp.float32`, and the functions of dtypes: `finfo`, `can_cast` and the like.

The scalar types act as NumPy's, and can also convert an `Array`.
"""

from __future__ import annotations

import builtins
import math
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from fandhe.core import dtypes, foreign
from fandhe.core.array import Array, ArrayLike, is_scalar
from fandhe.core.dtypes import DType
from fandhe.core.errors import ArgumentError, DTypeError
from fandhe.core.spec import Shape, describe
from fandhe.core.trace import Tracer
from fandhe.numpy import operands
from fandhe.numpy.arrays import creation
from fandhe.numpy.operands import as_operand, common_dtype, inexact_dtype, value_of

__all__ = [
    "bool", "can_cast", "common_type", "complex64", "complex128", "finfo", "float16", "float32", "float64",
    "iinfo", "int8", "int16", "int32", "int64", "iscomplexobj", "isdtype", "isrealobj", "isscalar",
    "issubdtype", "ndim", "promote_types", "result_type", "shape", "size", "uint8", "uint16", "uint32",
    "uint64",
]  # fmt: skip

_KINDS = {
    "bool": "b",
    "signed integer": "i",
    "unsigned integer": "u",
    "integral": "iu",
    "real floating": "f",
    "complex floating": "c",
    "numeric": "iufc",
}


def _needs_array(x: Any) -> builtins.bool:
    """Whether a NumPy scalar cannot stand for `x`, because of an `Array` in it."""
    if isinstance(x, (list, tuple)):
        return any(map(_needs_array, x))
    return isinstance(x, Array) and (x.ndim > 0 or isinstance(x._value, Tracer))


class ScalarType(type):
    """The metaclass of our scalar types. Each equals NumPy's, and `isinstance` treats the two alike."""

    _numpy: Any

    def __new__(cls, name: str, bases: tuple[type, ...], namespace: dict[str, Any]) -> Any:
        """A user's subclass is one of NumPy's type."""
        if "_numpy" in namespace:
            return super().__new__(cls, name, bases, namespace)
        return type(name, tuple(x._numpy if isinstance(x, cls) else x for x in bases), namespace)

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


@dataclass(frozen=True)
class FloatInfo:
    """The limits of a floating-point dtype, as Python numbers so that they are weakly typed."""

    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: DType
    # The rest are NumPy's.
    tiny: float
    smallest_subnormal: float
    epsneg: float
    resolution: float
    precision: int
    nmant: int
    nexp: int
    minexp: int
    maxexp: int


@dataclass(frozen=True)
class IntegerInfo:
    """The limits of an integer dtype."""

    bits: int
    max: int
    min: int
    dtype: DType


def _dtype_of(operation: str, x: Any) -> DType:
    """The dtype of an array, or the one that `x` names."""
    is_array = isinstance(x, Array) or foreign.is_foreign(x)
    return dtypes.as_dtype(operation, value_of(operation, x).dtype if is_array else x)


def finfo(dtype: Any) -> FloatInfo:
    """The limits of a floating-point dtype, or of an array's. For a complex one, those of its parts.

    >>> finfo(float32).eps == 2**-23
    True
    """
    dtype = dtypes.real_dtype(_dtype_of("finfo", dtype))
    if not dtypes.is_inexact(dtype):
        raise ArgumentError(f"finfo: {dtype} is not a floating-point dtype. Use xp.iinfo for integers.")
    found = (dtypes.ml_dtypes() if dtype.kind == "V" else np).finfo(dtype)
    kinds = {"int": int, "float": float, "DType": np.dtype}
    fields = FloatInfo.__annotations__.items()
    return FloatInfo(**{name: kinds[kind](getattr(found, name)) for name, kind in fields})


def iinfo(int_type: Any) -> IntegerInfo:
    """The limits of an integer dtype, or of an array's."""
    dtype = _dtype_of("iinfo", int_type)
    if dtype.kind not in "iu":
        raise ArgumentError(f"iinfo: {dtype} is not an integer dtype. Use xp.finfo for floating point.")
    found = np.iinfo(dtype)
    return IntegerInfo(found.bits, found.max, found.min, dtype)


def isdtype(dtype: Any, kind: Any) -> builtins.bool:
    """Whether `dtype` is of `kind`: a dtype, a name such as "real floating", or a tuple of those.

    >>> isdtype(int8, "integral")
    True
    """
    if not isinstance(dtype, (np.dtype, type)):
        raise DTypeError(f"isdtype: expected a dtype, not {type(dtype).__name__}. Pass x.dtype for an array.")
    if isinstance(kind, tuple):
        return sum(isdtype(dtype, each) for each in kind) > 0  # `any` would skip the check of later kinds
    if not isinstance(kind, str):
        return np.dtype(dtype) == dtypes.as_dtype("isdtype", kind)
    operands.check_choice("isdtype", "kind", kind, tuple(_KINDS))
    return dtypes.is_supported(np.dtype(dtype)) and dtypes.kind(np.dtype(dtype)) in _KINDS[kind]


def issubdtype(arg1: Any, arg2: Any) -> builtins.bool:
    """Whether one dtype is the other, or lies under it in NumPy's hierarchy, where bfloat16 is `floating`.

    >>> issubdtype("bfloat16", np.floating)
    True
    """
    if any(isinstance(each, str) and each == "bfloat16" for each in (arg1, arg2)):
        dtypes.ml_dtypes()
    found = arg1 if isinstance(arg1, type) else np.dtype(arg1).type
    if found.__name__ == "bfloat16" and any(arg2 is kind for kind in (np.floating, np.inexact, np.number)):
        return True
    return np.issubdtype(arg1, arg2)


def can_cast(from_: Any, to: Any, casting: Any = "safe") -> builtins.bool:
    """Whether a dtype, or an array's, promotes to `to`, or converts under another of NumPy's rules."""
    source, target = _dtype_of("can_cast", from_), dtypes.as_dtype("can_cast", to)
    if casting == "same_kind":
        return "buifc".index(dtypes.kind(source)) <= "buifc".index(dtypes.kind(target))
    if casting == "safe":
        return dtypes.promote(source, target) == target
    return np.can_cast(source, target, casting)


def check_casting(operation: str, x: Array, dtype: DType, casting: Any) -> None:
    """NumPy's `casting=`."""
    if casting != "unsafe" and not can_cast(x.dtype, dtype, casting):
        raise DTypeError(f"{operation}: {describe(x)} cannot become {dtype} under casting={casting!r}.")


def promote_types(type1: Any, type2: Any, /) -> DType:
    """The smallest dtype that both dtypes promote to."""
    return dtypes.promote(*(dtypes.as_dtype("promote_types", each) for each in (type1, type2)))


def common_type(*arrays: ArrayLike) -> type:
    """The floating-point or complex scalar type that holds all the arrays. Integers count as float64."""
    found: type = dtypes.promote(*(inexact_dtype(value_of("common_type", x).dtype) for x in arrays)).type
    return found


def result_type(*arrays_and_dtypes: Any) -> DType:
    """The dtype that arrays, dtypes and Python scalars promote to.

    >>> result_type(float32, 1.0)
    dtype('float32')
    """

    def operand(x: Any) -> Any:
        if isinstance(x, Array) or type(x) in dtypes.DEFAULTS or foreign.is_foreign(x):
            return as_operand("result_type", x)
        return Array(np.zeros((), dtypes.as_dtype("result_type", x)))

    return common_dtype(*map(operand, arrays_and_dtypes))


def iscomplexobj(x: ArrayLike) -> builtins.bool:
    """Whether the dtype is complex, whatever the elements are."""
    return isdtype(value_of("iscomplexobj", x).dtype, "complex floating")


def isrealobj(x: ArrayLike) -> builtins.bool:
    """Whether the dtype is not complex."""
    return not iscomplexobj(x)


def isscalar(element: Any) -> builtins.bool:
    """Whether `element` is a number, or a 0-d result that in NumPy would be one."""
    return is_scalar(element) if isinstance(element, Array) else np.isscalar(element)


def shape(a: ArrayLike) -> Shape:
    """The shape of anything that `asarray` takes."""
    found: Shape = operands.as_array("shape", a).shape
    return found


def ndim(a: ArrayLike) -> int:
    """The number of axes of anything that `asarray` takes."""
    return operands.as_array("ndim", a).ndim


def size(a: ArrayLike, axis: int | None = None) -> int:
    """The number of elements of anything that `asarray` takes: in all, or along `axis`."""
    sizes: Shape = operands.as_array("size", a).shape
    return math.prod(sizes) if axis is None else sizes[operands.normalize_axis("size", axis, len(sizes))]
