"""Decides where an operation runs, and moves its operands there.

An operation or a transform with an operand on a GPU runs there, and so do its results. Its other operands are
copied in, with two exceptions that are errors:

- an `Array` of floats that was left on the CPU, or any array on another GPU;
- an array of float64 on Metal.

These rules are for the user's steps. The library's own steps make constants on the CPU and sum in float64,
so they are exempt: those in a derivative rule, in the replay of a tape, or in a composite operation.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, ParamSpec, TypeVar

import numpy as np

from fandhe.core import devices, dtypes, foreign, precision, pytree
from fandhe.core.array import Array, ArrayLike, WeakScalar, fresh, new_array
from fandhe.core.devices import (
    CPU,
    DeviceConstant,
    DeviceValue,
    common_device,
    device_of,
    full_name,
    leases,
    recorder,
)
from fandhe.core.dtypes import DType
from fandhe.core.errors import DeviceError, DTypeError, UnsupportedError
from fandhe.core.ownership import compact, snapshot
from fandhe.core.primitive import QUIET, Primitive
from fandhe.core.pytree import Tree
from fandhe.core.settings import settings
from fandhe.core.spec import Shaped, Value, describe
from fandhe.core.trace import Params, Tracer, check_live, concrete

P = ParamSpec("P")
R = TypeVar("R")

_internal = ContextVar("internal", default=False)
# Derivative rules run in copies of this context. A custom rule is the user's, in the dtypes it asks for.
_in_rule = ContextVar("in_rule", default=False)
QUIET.run(_in_rule.set, True)


# The rules.


@contextmanager
def internal_steps() -> Iterator[None]:
    """Exempts the operations in the block from the rules."""
    token = _internal.set(True)
    try:
        yield
    finally:
        _internal.reset(token)


def is_left_behind(value: Value) -> bool:
    """Whether it is several floats on the CPU, in memory of our own. Another library's is read-only to us."""
    is_ours = type(value) is np.ndarray and value.flags.writeable
    return is_ours and dtypes.is_inexact(value.dtype) and compact(value).size > 1


def check_together(operation: str, device: str, operands: Iterable[Value]) -> None:
    """Raises unless each operand is on the GPU `device`, or may be copied there."""
    exempt = _internal.get() or _in_rule.get()
    for x in operands:
        place = device_of(x)
        if place not in (device, CPU) or (not exempt and is_left_behind(x) and recorder() is None):
            raise DeviceError(
                f"{operation}: one operand is on {device}, and a {describe(x)} is on {place}. Move it with "
                f'fd.device_put(x, "{device}"), or make it with device=. A batch may be a NumPy array.'
            )


def lacks(device: str, dtype: DType) -> bool:
    """Whether `device` refuses arrays of `dtype`."""
    return device == "metal" and dtype in dtypes.SINGLE


def _check_dtype(operation: str, device: str, dtype: DType) -> None:
    if lacks(device, dtype) and not _internal.get():
        single = dtypes.SINGLE[dtype]
        raise DTypeError(
            f"{operation}: Metal has no {dtype}. Ask for dtype=xp.{single}, or first convert integers and "
            f"{dtype} arrays with xp.astype(x, xp.{single})."
        )


def check_dtypes(operation: str, device: str, arrays: Iterable[Value]) -> None:
    """Raises if `device` lacks the dtype of an array. Scalars pass, since Python's floats are float64."""
    for x in arrays:
        if x.shape and not _in_rule.get():
            _check_dtype(operation, device, x.dtype)


def check_conversion(operation: str, value: Value, dtype: DType) -> None:
    """Raises if the user asks for `value` in a dtype that its device lacks."""
    if leases:
        _check_dtype(operation, device_of(value), dtype)


def check_step(device: str, primitive: Primitive, args: Sequence[Value], result: Shaped) -> None:
    """Checks a primitive with one result. On Metal it may start an array of float64 only by widening floats.

    That is how our sums and norms start. The user's own request is refused earlier, by `check_conversion`.
    """
    widens = primitive.widens and dtypes.is_inexact(args[0].dtype)
    if not widens and not any(isinstance(x, Tracer) and x.shape and x.dtype in dtypes.SINGLE for x in args):
        check_dtypes(primitive.name, device, [result, *args])


def promoted(operation: str, operand: Value, result: Value) -> Value:
    """`result`, which is `operand` in a wider dtype. It may go to a GPU exactly if `operand` may."""
    if leases:
        if operand.shape:
            check_conversion(operation, operand, result.dtype)
        if type(result) is np.ndarray and not is_left_behind(operand):
            result.flags.writeable = False
    return result


def device_for(operation: str, arguments: Sequence[Value]) -> str:
    """Where a transform's call runs: with its arguments, or with the tape that it is part of."""
    device = common_device(arguments)
    if device == CPU:
        enclosing = recorder()
        return CPU if enclosing is None else enclosing.location
    check_together(operation, device, arguments)
    check_dtypes(operation, device, arguments)
    return device


def gpu_for_call(leaves: Sequence[Any], values: Sequence[Value]) -> devices.DeviceTrace | None:
    """The GPU that runs a call, if the only tracers are its values, and it accepts the other arguments.

    It is a quick form of `device_for`, which decides every other case. A NumPy leaf may be its own value.
    """
    gpu = next((x.trace for x in values if type(x) is DeviceValue), None)
    if gpu is not None:
        for i in [i for i, x in enumerate(values) if type(x) is not DeviceValue or x.trace is not gpu]:
            x = values[i]
            is_stray = isinstance(x, Tracer) or (x is not leaves[i] and is_left_behind(x))
            if is_stray or (x.shape and lacks(gpu.location, x.dtype)):
                return None
    return gpu


# Moving values.


def _is_traced_for(name: str) -> bool:
    """Whether a function is being recorded for the GPU `name`, which need not be present."""
    return name != CPU and (trace := recorder()) is not None and trace.location == name


class _ConstantTrace(devices.LocatedTrace):
    """Folds operations on one GPU's `DeviceConstant`s. It is below all traces but the GPU's own."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.location, self.level, self.handle = name, -1, self.process

    def process(self, primitive: Primitive, args: tuple[Value, ...], params: Params) -> Any:
        check_together(primitive.name, self.location, args)
        if not _is_traced_for(self.location) or DeviceValue in map(type, args):
            put = devices.open_gpu(primitive.name, self.location).put
            return primitive(*(put(x.elements) if type(x) is DeviceConstant else x for x in args), **params)
        out = primitive(*(x.elements if type(x) is DeviceConstant else x for x in args), **params)
        if primitive.multiple:
            return [x if isinstance(x, Tracer) else DeviceConstant(self, snapshot(x)) for x in out]
        check_step(self.location, primitive, args, out)
        return DeviceConstant(self, snapshot(out))


_constant_trace = functools.cache(_ConstantTrace)


def _move(operation: str, value: Value, device: object) -> Value:
    name = full_name(operation, device)
    if device_of(value) == name:
        return value
    if devices.is_traced(value):
        check_live(operation, value)
        raise UnsupportedError(
            f"{operation}: this {describe(value)} value is traced by {value.trace.transform}, and cannot be "
            f"moved to {name}. Move the arguments before the call, or the results after it."
        )
    elements = concrete(value, operation)
    if name == CPU:
        return elements
    check_dtypes(operation, name, [elements])
    if _is_traced_for(name):
        return DeviceConstant(_constant_trace(name), snapshot(elements))
    return devices.open_gpu(operation, name).put(elements)


def check_device(operation: str, device: object) -> None:
    """Raises unless `device` is None, or one that works here."""
    if device is not None and (name := full_name(operation, device)) != CPU and not _is_traced_for(name):
        devices.open_gpu(operation, name)


def placed(operation: str, x: Array, device: object) -> Array:
    """`x` if `device` is None or its own, and otherwise a copy there."""
    if device is None:
        return x
    value = _move(operation, x._value, device)
    return x if value is x._value else new_array(value)


def device_put(tree: Tree, device: str | None = None) -> Tree:
    """A pytree like `tree`, with a copy of each array on `device`. Other leaves, numbers included, pass.

    `device` is `"cpu"`, `"cuda"`, `"cuda:1"` and so on, or `"metal"`. With none, an `Array` stays where it
    is, and any other array or number becomes one on the CPU.

    >>> import numpy as np
    >>> device_put({"w": np.ones(2), "name": "layer"}, "cpu")["w"].device
    'cpu'
    """
    check_device("device_put", device)

    def put(leaf: Any) -> Any:
        if device is None and type(leaf) in dtypes.DEFAULTS:
            return WeakScalar(np.array(leaf, dtypes.default_for(type(leaf))))
        if not foreign.has_buffer(leaf):
            return leaf
        is_ours = isinstance(leaf, Array)
        value = leaf._value if is_ours else precision.narrowed(foreign.borrow("device_put", leaf))
        kind = WeakScalar if type(leaf) is WeakScalar else Array
        return kind(snapshot(value if device is None else _move("device_put", value, device)))

    return pytree.map_leaves(put, tree)


def block_until_ready(x: Array, /) -> Array:
    """`x`, once its device has done all the work that was queued."""
    trace = devices.OPENED.get(device_of(x._value))
    if trace is not None:
        trace.wait()
    return x


def device_like(x: ArrayLike, device: object = None) -> object:
    """`device`, or by default the GPU that `x` is on, if any."""
    return x.device if device is None and isinstance(x, Array) and x.device != CPU else device


def placed_like(x: ArrayLike, result: Value) -> Array:
    """`result`, which NumPy worked out from the elements of `x`, on the device of `x`."""
    return placed("indexing", Array(result), device_like(x))


def values_in(tree: Tree) -> list[Value]:
    """The values of the leaves that are `Array`s."""
    return [leaf._value for leaf in pytree.flatten(tree)[0] if isinstance(leaf, Array)]


def _copied_to(operation: str, tree: Tree, device: str, *, scalars: bool) -> Tree:
    def copy(leaf: Any) -> Any:
        stays = not isinstance(leaf, Array) or isinstance(leaf._value, Tracer) or not (scalars or leaf.shape)
        return leaf if stays else fresh(leaf, _move(operation, leaf._value, device))

    return pytree.map_leaves(copy, tree)


def colocate(operation: str, arguments: Tree) -> Tree:
    """A tree of `Array`s, with all but the scalars copied to the GPU that any of them is on."""
    if not leases or common_device(values := values_in(arguments)) == CPU:
        return arguments
    return _copied_to(operation, arguments, device_for(operation, values), scalars=False)


def gpu_leaf(tree: Tree) -> Array | None:
    """The first array in `tree` that is on a GPU."""
    leaves = pytree.flatten(tree)[0] if leases else ()
    return next((x for x in leaves if isinstance(x, Array) and x.device != CPU), None)


def as_batch(tree: Tree) -> Tree:
    """`tree` with NumPy arrays, which a GPU copies in, in place of those that it would refuse."""

    def convert(leaf: Any) -> Any:
        return np.asarray(leaf) if isinstance(leaf, Array) and is_left_behind(leaf._value) else leaf

    return pytree.map_leaves(convert, tree) if leases else tree


# Whole calls.


def run_transform(operation: str, arguments: Tree, compute: Callable[..., Tree], *args: Any) -> Tree:
    """`compute(*args)` on the device of `arguments`. Constant results, like a sum's gradient, go too."""
    if leases:
        with devices.running_on(device_for(operation, values_in(arguments))):
            results = compute(*args)
    else:
        results = compute(*args)
    if not leases:
        return results
    device = common_device(values_in((arguments, results)))
    check_dtypes(operation, device, values_in(results))
    return results if device == CPU else _copied_to(operation, results, device, scalars=True)


def composite(function: Callable[P, R]) -> Callable[P, R]:
    """`function` as one operation: the rules apply to its arguments and results, not to its steps."""

    @functools.wraps(function)
    def operation(*args: P.args, **kwargs: P.kwargs) -> R:
        if not leases or _internal.get():
            return (
                precision.call_in_single(function, args, kwargs)
                if settings.single
                else function(*args, **kwargs)
            )
        result: R = _run_composite(function, args, kwargs)
        return result

    return operation


def _run_composite(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    name, operands = function.__name__, values_in((args, kwargs))
    device = common_device(operands)
    if device != CPU:
        batches = [x for x in (*args, *kwargs.values()) if type(x) is np.ndarray and not settings.single]
        check_together(name, device, operands)
        check_dtypes(name, device, [*operands, *batches])
        if kwargs.get("dtype") is not None:
            _check_dtype(name, device, dtypes.as_dtype(name, kwargs["dtype"]))
    with internal_steps():
        result = (
            precision.call_in_single(function, args, kwargs) if settings.single else function(*args, **kwargs)
        )
        # A result that came out constant goes to the GPU too, unless a tape is going to take it there.
        if device in devices.OPENED and recorder() is None:
            result = _copied_to(name, result, device, scalars=True)
    for value in values_in(result):
        check_dtypes(name, device_of(value), [value])
    return result
