"""`eval_shape` and `make_tape`: tracing a function from its arguments' shapes and dtypes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from fandhe.core import dtypes, placement, pytree
from fandhe.core.array import Array
from fandhe.core.devices import CPU, common_device, running_on
from fandhe.core.pytree import Tree
from fandhe.core.spec import Spec, Value
from fandhe.core.tape import Tape, record
from fandhe.core.tracebacks import entry_point
from fandhe.numpy.operands import as_shape
from fandhe.transforms import boundary, options
from fandhe.transforms.boundary import Call, Flat
from fandhe.transforms.wrappers import transform


class ShapeDtypeStruct(Spec):
    """A shape and a dtype. It can stand for an argument of `eval_shape`, `make_tape` or `lower`."""

    __slots__ = ()

    def __init__(self, shape: Sequence[int], dtype: Any) -> None:
        super().__init__(as_shape("ShapeDtypeStruct", shape), dtypes.as_dtype("ShapeDtypeStruct", dtype))

    def __repr__(self) -> str:
        return f"ShapeDtypeStruct(shape={self.shape}, dtype={self.dtype})"

    @staticmethod
    def like(x: Any) -> ShapeDtypeStruct:
        """`typeof(x)`."""
        return typeof(x)


def typeof(x: Any) -> ShapeDtypeStruct:
    """The shape and dtype that an array or a number has as an argument of a transform.

    >>> typeof(2.0)
    ShapeDtypeStruct(shape=(), dtype=float64)
    """
    found = boundary.as_handle("typeof", "argument", stand_in(x))
    return ShapeDtypeStruct(found.shape, found.dtype)


def stand_in(leaf: Any) -> Any:
    """Wraps a `ShapeDtypeStruct` in an `Array` that has no elements. Other leaves are unchanged."""
    return Array(leaf) if isinstance(leaf, Spec) else leaf


def trace_tree(function: Callable[[Any], Any], arguments: Flat) -> tuple[Tape, list[Value], Flat]:
    """The tape of a function of one pytree, the outer values that it captured, and its result's layout."""
    call = Call(function, arguments)
    return *record(arguments.operation, call, arguments.values), call.out


def trace_for(
    device: str | None, function: Callable[[Any], Any], arguments: Flat
) -> tuple[Tape, list[Value], Flat]:
    """`trace_tree` for a whole call on `device`: by default, that of its arguments or of what it captures."""
    operation = arguments.operation
    target = device or placement.device_for(operation, arguments.values)
    placement.check_dtypes(operation, target, arguments.values)
    with running_on(target):
        tape, captured, out = trace_tree(function, arguments)
    found = common_device(captured) if device is None and target == CPU else target
    variables = (var for equation in tape.equations for var in (*equation.inputs, *equation.outputs))
    if found != target and any(var.shape and placement.lacks(found, var.dtype) for var in variables):
        # The device is known only now. Tracing for it tells the user's float64 from our accumulators.
        return trace_for(found, function, arguments)
    placement.check_dtypes(operation, found, tape.outputs)
    return tape, captured, out


def _trace_call(
    operation: str, fun: Callable[..., Any], static: int | Sequence[int], args: Sequence[Any], kwargs: Any
) -> tuple[Tape, list[Value], Flat]:
    boundary.check_callable(operation, fun)
    apply, traced = options.without_static(operation, fun, static, args, kwargs)
    return trace_for(None, apply, Flat.of(operation, "argument", pytree.map_leaves(stand_in, traced)))


@entry_point
def eval_shape(fun: Callable[..., Any], *args: Any, **kwargs: Any) -> Tree:
    """The result of `fun` as a pytree of `ShapeDtypeStruct`, with no work done on the arguments.

    >>> eval_shape(lambda x: x @ x.T, ShapeDtypeStruct((3, 1000), float))
    ShapeDtypeStruct(shape=(3, 3), dtype=float64)
    """
    out = _trace_call("eval_shape", fun, (), args, kwargs)[2]
    return out.structure.unflatten(ShapeDtypeStruct(value.shape, value.dtype) for value in out.values)


@transform
def make_tape(fun: Callable[..., Any], static_argnums: int | Sequence[int] = ()) -> Callable[..., Tape]:
    """A function that returns the tape of `fun`, to print.

    >>> make_tape(lambda x: 2 * x + x)(1.0)
    tape(v0: float64[]):
      v2: float64[] = multiply(2.0, v0)
      v3: float64[] = add(v2, v0)
      return v3
    """

    def run(*args: Any, **kwargs: Any) -> Tape:
        return _trace_call("make_tape", fun, static_argnums, args, kwargs)[0]

    return run


make_jaxpr = make_tape
