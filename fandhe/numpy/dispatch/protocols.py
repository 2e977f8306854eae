"""NumPy's dispatch protocols: `np.sin(x)` and `np.sum(x)` on an `Array` run fandhe's functions.

What fandhe lacks runs in NumPy itself if nothing is traced, and is otherwise an error that names it.
"""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable
from functools import cache, partial
from types import FrameType, ModuleType
from typing import Any

import numpy as np

from fandhe.core import devices, dtypes, placement, pytree
from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import DTypeError, NotNumericError, TracerConversionError, UnsupportedError
from fandhe.core.overrides import PLAIN, holds_only_numpy, is_xarray, outranks, overrides
from fandhe.core.trace import Tracer
from fandhe.numpy import compaction, ufuncs, views
from fandhe.numpy.arithmetic import elementwise_standard as ew
from fandhe.numpy.arrays import creation, datatypes, manipulation
from fandhe.numpy.dispatch import signatures, ufunc_options
from fandhe.numpy.dispatch.signatures import SignatureAdapter, namespace, unsupported_option
from fandhe.numpy.dispatch.ufunc_methods import UfuncMethods
from fandhe.numpy.indexing.assignment import store
from fandhe.numpy.memory_order import is_fortran, iteration_order, with_order
from fandhe.numpy.operands import as_array, is_weak
from fandhe.numpy.ragged.elementwise import any_ragged, elementwise
from fandhe.primitives import arithmetic

Function = Callable[..., Any]

_UFUNC_METHODS = ("accumulate", "at", "outer", "reduce", "reduceat")
# Our module for each of NumPy's. `fd.adapt` also looks up the functions that NumPy does not dispatch.
_FAMILIES = ("chebyshev", "hermite", "hermite_e", "laguerre", "legendre", "polynomial", "polyutils")
_MODULES = ("", ".linalg", ".fft", ".lib.stride_tricks", *(f".polynomial.{name}" for name in _FAMILIES))
_HOMES = {f"numpy{name}": f"fandhe.numpy{name}" for name in _MODULES}
_HOMES[np.emath.sqrt.__module__] = "fandhe.numpy.emath"
_SERIES = frozenset({"chebval", "hermeval", "hermval", "lagval", "legval", "polyval"})


def _reciprocal(x: ArrayLike) -> Array:
    """NumPy's stays within the integers."""
    array = as_array("reciprocal", x)
    if dtypes.is_inexact(array.dtype):
        return ew.reciprocal(array)
    return array * (ew.abs(array) == 1)


def _has_real_eigenvalues(a: ArrayLike, values: Array) -> bool:
    """Whether NumPy would return them as real, which depends on the data and so is never so when compiled."""
    if datatypes.iscomplexobj(a) or np.iscomplexobj(np.linalg.eigvals([[1.0]])):
        return False
    return compaction.is_known_true(values.imag == 0)


def _eig(a: ArrayLike) -> Any:
    found = namespace().linalg.eig(a)
    return found._make(part.real.copy() for part in found) if _has_real_eigenvalues(a, found[0]) else found


def _eigvals(a: ArrayLike) -> Any:
    values = namespace().linalg.eigvals(a)
    return values.real.copy() if _has_real_eigenvalues(a, values) else values


# NumPy's functions that differ from the standard's.
_NUMPY_VARIANTS: dict[Function, Function] = {
    np.linalg.eig: _eig,
    np.linalg.eigvals: _eigvals,
    np.reciprocal: _reciprocal,
    np.floor_divide: partial(ufuncs.apply, arithmetic.floor_divide),
}


def _missing_function(name: str) -> UnsupportedError:
    return UnsupportedError(f"{name}: fandhe has no such function. Write it with those of fandhe.numpy.")


def _fall_back_to_numpy(
    error: UnsupportedError, function: Function, args: Any, kwargs: dict[str, Any]
) -> Any:
    """Runs what fandhe lacks in NumPy itself, which is safe only if nothing is traced."""
    leaves, structure = pytree.flatten((args, kwargs))
    for leaf in leaves:
        if isinstance(leaf, Array) and type(leaf._value) is devices.DeviceValue:
            advice = f"NumPy's own cannot see a value on {leaf.device}. Pass np.asarray(x)."
            raise UnsupportedError(f"{error} {advice}") from None
        if isinstance(leaf, Array) and isinstance(leaf._value, Tracer):
            transform = leaf._value.trace.transform
            raise UnsupportedError(f"{error} NumPy's own cannot see a value traced by {transform}.") from None
    # NumPy may write to an argument, as it does to `out`. It gets copies, and any change is carried back.
    plain = [_copy_in_order(x) if isinstance(x, Array) else x for x in leaves]
    call: Any = structure.unflatten(plain)
    result = function(*call[0], **call[1])
    for x, copy in zip(leaves, plain, strict=True):
        if isinstance(x, Array):
            if copy.tobytes() != np.asarray(x).tobytes():
                x[...] = copy
            result = _as_views(result, x, copy)
    return result


def _copy_in_order(x: Array) -> np.ndarray[Any, Any]:
    """A NumPy copy of `x`, with its axes in memory as `x` has them."""
    axes = iteration_order(x)
    ordered = np.asarray(x).transpose(axes).copy()
    return ordered.transpose(np.argsort(axes))


def _as_views(result: Any, x: Array, copy: np.ndarray[Any, Any]) -> Any:
    """NumPy's `result`, with each view of `copy` replaced by the same view of `x`."""
    if type(result) in (tuple, list):
        return type(result)(_as_views(part, x, copy) for part in result)
    if result is copy:
        return x
    if not isinstance(result, np.ndarray) or not np.may_share_memory(result, copy):
        return result
    if result.dtype == copy.dtype:
        return views.strided_view(manipulation.permute_dims(x, iteration_order(x)), copy, result)
    result.setflags(write=False)  # A write would not reach `x`.
    return result


def _own(home: ModuleType, function: Function) -> Function | None:
    """Our function of the same name, unless `home` only passes NumPy's on."""
    ours = getattr(home, function.__name__, None)
    return getattr(ours, "plain", ours) if callable(ours) and ours is not function else None


@cache
def _ufunc_counterpart(ufunc: np.ufunc) -> tuple[str, Function | None]:
    """The name of a ufunc, and our function for it. Any library can give a ufunc any name."""
    name = ufunc.__name__
    if getattr(np, name, None) is ufunc:
        return f"numpy.{name}", _NUMPY_VARIANTS.get(ufunc) or _own(namespace(), ufunc)
    if getattr(sys.modules.get("scipy.special._ufuncs"), name, None) is ufunc:
        ours = getattr(importlib.import_module("fandhe.scipy.special"), name, None)
        return f"scipy.special.{name}", ours if callable(ours) else None
    return name, None


def call_with_options(
    name: str, ufunc: np.ufunc, function: Function, args: Any, options: dict[str, Any]
) -> Any:
    outs, where, dtype = options.pop("out", None), options.pop("where", True), options.pop("dtype", None)
    signature, casting = options.pop("signature", None), options.pop("casting", "same_kind")
    core: dict[str, Any] = {
        key: options.pop(key) for key in ("axes", "axis", "keepdims") if ufunc.signature and key in options
    }
    order, unsafe, outs = signatures.pop_order(options), casting == "unsafe", outs or [None] * ufunc.nout
    if order == "A":
        order = "F" if all(is_fortran(x) for x in args if datatypes.ndim(x) > 1) else "C"
    for option, value in options.items():
        if not signatures.is_ignorable(option, value):
            raise unsupported_option(name, option, value)
    if signature is not None and dtype is not None:
        raise DTypeError(f"{name}: give signature or dtype, not both.")
    if signature is not None or casting not in ("same_kind", "unsafe"):
        wanted = signature if dtype is None else (None,) * ufunc.nin + (np.dtype(dtype),) * ufunc.nout
        loop = ufunc_options.loop_dtypes(name, ufunc, args, outs, wanted, casting)
        args = args if signature is None else list(map(creation.astype, args, loop))
    if dtype is not None and (dtype := dtypes.as_dtype(name, dtype)) != dtypes.BOOL:
        for x in args:
            if not (unsafe or (is_weak(x) and datatypes.result_type(x, dtype) == dtype)):
                datatypes.check_casting(name, as_array(name, x), dtype, "same_kind")
        args = [creation.astype(x, dtype) for x in args]
    is_moved = "axes" in core or "axis" in core or core.get("keepdims")
    results = ufunc_options.on_axes(name, ufunc, function, args, core) if is_moved else function(*args)
    finished: list[Array] = []
    for result, out in zip(results if ufunc.nout > 1 else [results], outs, strict=True):
        if signature is not None:  # The standard's `reciprocal` gives floats for integers.
            result = creation.astype(result, loop[ufunc.nin + len(finished)], copy=False)
        if out is not None and ufunc.signature is None and not any_ragged(result, out):
            result = manipulation.broadcast_arrays(result, out)[0]
        if out is not None and (
            unsafe or (where is not True and datatypes.can_cast(result, out.dtype, "same_kind"))
        ):
            result = creation.astype(result, out.dtype)
        if where is not True:
            rest = creation.zeros((), result.dtype) if out is None else out
            result = ew.where(where, result, rest)
        if order:
            result = with_order(result, order)
        finished.append(result if out is None else store(name, out, result))
    return tuple(finished) if ufunc.nout > 1 else finished[0]


def _call_method(
    name: str, ufunc: np.ufunc, function: Function, method: str, args: Any, options: dict[str, Any]
) -> Any:
    if method == "at" and (ufunc.nin, ufunc.nout) == (1, 1):
        return UfuncMethods(ufunc, lambda x, _: function(x)).at(args[0], args[1], np.False_)
    if method not in _UFUNC_METHODS or ufunc.nin != 2 or ufunc.nout != 1:
        raise _missing_function(name)
    if method == "outer":
        return call_with_options(name, ufunc, UfuncMethods(ufunc, function).outer, args, options)
    (out,) = options.pop("out", (None,))
    if out is not None:
        options["out"] = out
    return getattr(UfuncMethods(ufunc, function), method)(*args, **options)


def _overriding(ufunc: np.ufunc, operands: tuple[Any, ...]) -> list[Any]:
    """The operands that ask to run the ufunc themselves. xarray's have no `matmul` to run."""
    return [
        x
        for x in operands
        if (overrides(type(x), "__array_ufunc__") or (isinstance(x, np.ndarray) and outranks(x)))
        and not (ufunc.signature and is_xarray(x))
    ]


def _any_traced(*trees: Any) -> bool:
    return any(isinstance(value, Tracer) for value in placement.values_in(trees))


def _check_series(frame: FrameType) -> None:
    """NumPy's `polyval` and its kin add axes to the coefficients only if `x` is an `ndarray`."""
    if not frame.f_globals.get("__name__", "").startswith("numpy.polynomial."):
        return
    name, variables = frame.f_code.co_name, frame.f_locals
    lacks_axes = "r" in variables or variables["c"].ndim > 1
    if variables["tensor"] and isinstance(variables["x"], Array) and variables["x"].ndim and lacks_axes:
        raise TracerConversionError(
            f"{name}: NumPy would ignore tensor=True, as x is not a NumPy array. "
            "Use fandhe.numpy.polynomial, or wrap the function in fd.adapt."
        )


def _array_ufunc(x: Array, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
    if sys._getframe(1).f_code.co_name in _SERIES:
        _check_series(sys._getframe(1))
    name, function = _ufunc_counterpart(ufunc)
    if kwargs or type(args[0]) not in PLAIN or type(args[-1]) not in PLAIN or len(args) > 2:
        if function and any_ragged(*args) and (method, ufunc.nout, ufunc.signature) == ("__call__", 1, None):
            function = partial(elementwise, name, function)
        others = _overriding(ufunc, (*args, *kwargs.get("out", ()), kwargs.get("where")))
        if not all(map(holds_only_numpy, others)):
            return NotImplemented
        # Those types cannot wrap a traced value, so our function runs, and raises if it would lose data.
        if others and not _any_traced(args, kwargs):
            return _fall_back_to_numpy(_missing_function(name), getattr(ufunc, method), args, kwargs)
    try:
        if function is None:
            raise _missing_function(name)
        if "signature" in kwargs:
            raise unsupported_option(name, "signature", kwargs["signature"])
        if method != "__call__":
            return _call_method(f"{name}.{method}", ufunc, function, method, args, dict(kwargs))
        return call_with_options(name, ufunc, function, args, dict(kwargs)) if kwargs else function(*args)
    except UnsupportedError as error:
        missing = error
    return _fall_back_to_numpy(missing, getattr(ufunc, method), args, kwargs)


@cache
def _adapter_for(function: Function) -> SignatureAdapter | None:
    ours = _NUMPY_VARIANTS.get(function)
    if ours is None and function.__module__ in _HOMES:
        ours = _own(importlib.import_module(_HOMES[function.__module__]), function)
    if ours is None:
        return None
    return SignatureAdapter(f"{function.__module__}.{function.__name__}", function, lambda: ours)


def _array_function(x: Array, function: Function, types: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    if function is np.prod and sys._getframe(1).f_code.co_name == "polyvalfromroots":
        _check_series(sys._getframe(1))
    if len(types) > 1 and (others := [each for each in types if overrides(each, "__array_function__")]):
        if not all(issubclass(each, np.ndarray) for each in others):
            return NotImplemented
        if not _any_traced(args, kwargs):
            return _fall_back_to_numpy(_missing_function(function.__name__), function, args, kwargs)
    adapter = _adapter_for(function)
    try:
        if adapter is None:
            raise _missing_function(f"{function.__module__}.{function.__name__}")
        return adapter(*args, **kwargs)
    except NotNumericError:
        # NumPy also joins and broadcasts text, dates and objects, as plotting code has it do.
        if _any_traced(args, kwargs):
            raise
        missing = _missing_function(function.__name__)
    except UnsupportedError as error:
        missing = error
    return _fall_back_to_numpy(missing, function, args, kwargs)


def install(functions: dict[str, Any]) -> None:
    """Gives `Array` the protocols, and our binary functions the methods of NumPy's ufuncs."""
    for name, protocol in {"__array_ufunc__": _array_ufunc, "__array_function__": _array_function}.items():
        setattr(Array, name, protocol)
    for name, function in functions.items():
        ufunc = vars(np).get(name)
        if isinstance(ufunc, np.ufunc) and (ufunc.nin, ufunc.nout, ufunc.signature) == (2, 1, None):
            for method in _UFUNC_METHODS:
                setattr(function, method, getattr(UfuncMethods(ufunc, function), method))
