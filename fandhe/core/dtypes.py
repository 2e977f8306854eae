"""dtypes are NumPy's. Python scalars are weak: they take the dtype of the arrays beside them."""

from __future__ import annotations

import importlib
from functools import cache
from typing import Any, TypeAlias

import numpy as np

from fandhe.core.errors import DTypeError
from fandhe.core.settings import settings

DType: TypeAlias = np.dtype[Any]

BOOL: DType = np.dtype(np.bool_)
INT64: DType = np.dtype(np.int64)
UINT32: DType = np.dtype(np.uint32)
UINT64: DType = np.dtype(np.uint64)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)
COMPLEX64: DType = np.dtype(np.complex64)
COMPLEX128: DType = np.dtype(np.complex128)

DEFAULTS: dict[type, DType] = {bool: BOOL, int: INT64, float: FLOAT64, complex: COMPLEX128}
SINGLE: dict[DType, DType] = {FLOAT64: FLOAT32, COMPLEX128: COMPLEX64}
PYTHON_TYPES: dict[str, type] = {"b": bool, "i": int, "u": int, "f": float, "c": complex}
SUPPORTED: frozenset[DType] = frozenset(
    np.dtype(name)
    for family in (
        "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64",
        "float16 float32 float64 complex64 complex128",
    )
    for name in family.split()
)


def default_float() -> DType:
    """The dtype of floats that nothing else gives one: see `fd.default_float`."""
    return FLOAT32 if settings.single else FLOAT64


def default_complex() -> DType:
    return COMPLEX64 if settings.single else COMPLEX128


def default_for(python: type) -> DType:
    """The dtype of a Python scalar by itself."""
    dtype = DEFAULTS[python]
    return SINGLE.get(dtype, dtype) if settings.single else dtype


def ml_dtypes() -> Any:
    """The library behind bfloat16. It is slow to import, and importing it teaches NumPy the name."""
    return importlib.import_module("ml_dtypes")


def kind(dtype: DType) -> str:
    """NumPy's letter for the family of a dtype: b, i, u, f or c. NumPy files bfloat16 under V."""
    letter = dtype.kind
    return "f" if letter == "V" else letter


def is_inexact(dtype: DType) -> bool:
    """Whether values of this dtype can carry a derivative."""
    return dtype.kind in "fcV"


def is_half(dtype: DType) -> bool:
    return dtype.itemsize == 2 and dtype.kind in "fV"


def is_supported(dtype: DType) -> bool:
    return dtype in SUPPORTED or dtype.name == "bfloat16"


def native(dtype: DType) -> DType:
    """`dtype` in this machine's byte order."""
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def as_dtype(operation: str, dtype: Any) -> DType:
    """The dtype that a user's `dtype=` argument names."""
    if dtype is float or dtype is complex:
        return default_for(dtype)
    if isinstance(dtype, str) and dtype == "bfloat16":
        ml_dtypes()
    try:
        found = native(np.dtype(dtype))
    except TypeError:
        raise DTypeError(f"{operation}: {dtype!r} is not a dtype. Pass one such as xp.float32.") from None
    if not is_supported(found):
        raise DTypeError(f"{operation}: dtype {found} is not supported. Use a boolean or numeric dtype.")
    return np.dtype(found.type)


def real_dtype(dtype: DType) -> DType:
    return np.dtype(f"f{dtype.itemsize // 2}") if dtype.kind == "c" else dtype


def complex_dtype(dtype: DType) -> DType:
    return promote(dtype, complex)


@cache
def accumulator(dtype: DType) -> DType:
    """The dtype in which sums of `dtype` are taken."""
    return {"f": FLOAT64, "c": COMPLEX128}.get(kind(dtype), dtype)


def promote(*types: DType | type) -> DType:
    """The common dtype of arrays, given by dtype, and weak scalars, given by Python type."""
    # A dtype compares equal to its Python type, so the two must not share a cache key.
    rule = _promote_single if settings.single else _promote
    return rule(*(each.__name__ if isinstance(each, type) else (each,) for each in types))


def holds_weak(dtype: DType, weak: DType) -> bool:
    """Whether a Python scalar, whose own dtype is `weak`, takes `dtype` beside an array of it."""
    return promote(dtype, PYTHON_TYPES[kind(weak)]) == dtype


@cache
def _promote_single(*keys: Any) -> DType:
    """With float32 as the default, integers do not widen floats, as in JAX."""
    strong = [key for key in keys if isinstance(key, tuple) and is_inexact(key[0])]
    weak = [key for key in keys if isinstance(key, str) and key in ("float", "complex")]
    return _promote(*(strong or [(FLOAT32,)]), *weak) if strong or weak else _promote(*keys)


@cache
def _promote(*keys: Any) -> DType:
    strong = {key[0] for key in keys if isinstance(key, tuple)}
    weak = [python() for python in DEFAULTS if python.__name__ in keys]
    brain = {dtype for dtype in strong if dtype.kind == "V"}
    if not brain:
        return np.result_type(*strong, *weak)
    # bfloat16 promotes as float16 does, and the two meet in float32.
    others = strong - brain
    found = np.result_type(np.float16, *others, *weak)
    if found != np.float16:
        return found
    return FLOAT32 if found in others else brain.pop()
