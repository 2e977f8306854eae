"""How a special function is declared: as a ufunc of SciPy's with its partial derivatives, or as a formula.

Both compute in double precision, and round to the dtype of their arguments. Partial derivatives are written
in these same functions, which makes them differentiable in turn.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import fandhe.numpy as xp
from fandhe.core import dtypes
from fandhe.core.array import Array, ArrayLike
from fandhe.core.dtypes import COMPLEX128, FLOAT32, FLOAT64, INT64
from fandhe.core.errors import DTypeError, UnsupportedError
from fandhe.core.primitive import QUIET
from fandhe.core.spec import Value
from fandhe.core.trace import Tracer
from fandhe.numpy import ufuncs
from fandhe.numpy.operands import as_operand, cast, common_dtype, inexact_dtype
from fandhe.numpy.ragged.elementwise import any_ragged, elementwise
from fandhe.primitives import arithmetic, layout
from fandhe.primitives.elementwise import Elementwise, chain, convert
from fandhe.primitives.special.partials import derivative
from fandhe.primitives.special.scipy_loops import SLOPES, call_ufunc
from fandhe.transforms.forward import jvp

Function = Callable[..., Any]
# A function of the result, or the tuple of results, and then the arguments. None refuses to differentiate.
Partial = Function | None

_MODULE = "fandhe.scipy.special"
_COMPLEX64 = np.dtype(np.complex64)


def _kind(x: ArrayLike) -> str:
    return dtypes.kind(x.dtype) if isinstance(x, Array) else {complex: "c", float: "f"}.get(type(x), "i")


def _of_ragged(name: str, function: Function, args: Sequence[ArrayLike]) -> Any:
    sample = function(*[1] * len(args))
    if type(sample) is not tuple:
        return elementwise(name, function, *args)
    return tuple(elementwise(name, lambda *xs, i=i: function(*xs)[i], *args) for i in range(len(sample)))


def _define(name: str, parameters: Sequence[str], compute: Function, whole: str, real: bool) -> Function:
    keeps_integers = [parameter in whole.split() for parameter in parameters]

    def function(*args: ArrayLike) -> Any:
        if len(args) != len(parameters):
            raise TypeError(f"{name}: takes the arguments ({', '.join(parameters)}), but got {len(args)}.")
        if any_ragged(*args):
            return _of_ragged(name, function, args)
        operands = [as_operand(name, x) for x in args]
        dtype = inexact_dtype(common_dtype(*operands))
        if real and dtype.kind == "c":
            raise DTypeError(f"{name}: needs real operands, not {dtype}. Take xp.real or xp.abs first.")
        wide = [
            COMPLEX128 if kind == "c" else INT64 if keeps and kind != "f" else FLOAT64
            for kind, keeps in zip(map(_kind, operands), keeps_integers, strict=True)
        ]
        values = [cast(name, x, each) for x, each in zip(operands, wide, strict=True)]
        layout.broadcast_shapes(name, *(x.shape for x in values))
        out = QUIET.copy().run(compute, *map(Array, values))
        # SciPy's loops for an integer order are in double precision alone.
        if INT64 in wide or dtype in (FLOAT64, COMPLEX128):
            return out
        narrow = {"f": dtype if dtype.kind != "c" else FLOAT32, "c": _COMPLEX64}
        parts = [
            Array(convert(x._value, narrow[x.dtype.kind])) for x in (out if type(out) is tuple else [out])
        ]
        return tuple(parts) if type(out) is tuple else parts[0]

    only = inspect.Parameter.POSITIONAL_ONLY
    vars(function)["__signature__"] = inspect.Signature(
        [inspect.Parameter(each, only) for each in parameters]
    )
    return function


def formula(whole: str = "", real: bool = True) -> Callable[[Function], Function]:
    """A decorator for an elementwise function, which is then given float64 or complex128 `Array`s.

    The parameters named in `whole` are given as int64 if they are integers.
    """

    def decorate(compute: Function) -> Function:
        parameters = list(inspect.signature(compute).parameters)
        function = _define(compute.__name__.lstrip("_"), parameters, compute, whole, real)
        return ufuncs.named(function, compute.__name__, compute.__doc__, _MODULE)

    return decorate


def ufunc(signature: str, doc: str | None, *partials: Partial, whole: str = "") -> Function:
    """SciPy's ufunc of the name that `signature` starts with, and a partial derivative for each parameter."""
    name, *parameters = signature.split()

    def slopes(operand: int, outs: Sequence[Value], args: Sequence[Value]) -> list[Value]:
        if (partial := partials[operand]) is None:
            raise no_slope(name, parameters[operand])
        found = partial(tuple(map(Array, outs)) if len(outs) > 1 else Array(outs[0]), *map(Array, args))
        return [x._value for x in (found if len(outs) > 1 else [found])]

    def compute(*args: Array) -> Any:
        outs = call_ufunc(name, *(x._value for x in args))
        return tuple(map(Array, outs)) if len(outs) > 1 else Array(outs[0])

    SLOPES[name] = slopes
    return ufuncs.named(_define(name.lstrip("_"), parameters, compute, whole, False), name, doc, _MODULE)


def no_slope(operation: str, parameter: str, condition: str = "") -> UnsupportedError:
    advice = "Pass it through fd.stop_gradient."
    return UnsupportedError(
        f"{operation.lstrip('_')}: not differentiable in {parameter}{condition}. {advice}"
    )


def is_complex(*xs: Array) -> bool:
    return any(x.dtype.kind == "c" for x in xs)


def native(function: str, operand: int) -> Function:
    """The partial derivative that the native library computes, for real arguments."""

    def partial(out: Array, *args: Array) -> Array:
        if is_complex(*args):
            raise no_slope(function, f"argument {operand + 1}", " where an argument is complex")
        return Array(derivative(function, operand, *(x._value for x in args)))

    return partial


def partials_of(primitive: Elementwise) -> list[Function]:
    """The partial derivatives of a primitive that computes the same function."""

    def partial(operand: int, *values: Array) -> Array:
        return Array(primitive.slope(operand, [x._value for x in values]))

    return [functools.partial(partial, operand) for operand in range(len(primitive.partials))]


def slope(function: Function, operand: int, *args: Array) -> Any:
    """The partial derivative of an elementwise, holomorphic `function`, by forward mode."""

    def along(x: Array) -> Any:
        return function(*args[:operand], x, *args[operand + 1 :])

    return jvp(along, (args[operand],), (xp.ones_like(args[operand]),))[1]


def slopes_of(smooth: Function) -> list[Function]:
    """The partial derivatives of another formula for the function, whose value may be less accurate."""

    def partial(operand: int, out: Array, *args: Array) -> Any:
        return slope(smooth, operand, *args)

    return [functools.partial(partial, i) for i in range(len(inspect.signature(smooth).parameters))]


def implicit(residual: Function) -> list[Function]:
    """The partial derivatives of the result that makes `residual(result, *arguments)` zero."""

    def partial(operand: int, *values: Array) -> Array:
        return times(-slope(residual, operand, *values), 1 / slope(residual, 0, *values))

    return [functools.partial(partial, i) for i in range(1, len(inspect.signature(residual).parameters))]


def times(a: ArrayLike, b: ArrayLike) -> Array:
    """A product in which zero beats infinity and NaN."""
    return ufuncs.apply(chain, a, b)


def frozen(x: Array) -> Array:
    return Array(arithmetic.stop_gradient(x._value))


def with_slopes(value: Array, smooth: Callable[[], Array]) -> Array:
    """`value`, with the derivatives of `smooth()`, which need not be holomorphic."""
    if not isinstance(value._value, Tracer):
        return value
    other = layout.broadcast(convert(smooth()._value, value.dtype), value.shape)
    return Array(arithmetic.surrogate(frozen(value)._value, other))


def select(test: Array, then: Callable[[], Array], otherwise: Callable[[], Array]) -> Array:
    """`where(test, then(), otherwise())`, for sides of one type. Op by op, it skips an unused side."""
    known = test._value
    if not isinstance(known, Tracer) and (known.all() or not known.any()):
        return xp.broadcast_arrays((then if known.all() else otherwise)(), test)[0]
    return xp.where(test, then(), otherwise())


def parity(n: Array) -> Array:
    """`(-1)**n`, for a whole `n`."""
    return xp.where(n % 2 == 0, 1.0, -1.0)
