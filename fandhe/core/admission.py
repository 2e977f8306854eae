"""What may go to a GPU: no `Array` of floats that was left on the CPU, and on Metal no float64.

These rules are for a program's own steps. Ours, which make constants on the CPU and take sums in float64,
are exempt: those inside a derivative rule, the replay of a tape, or a function that is `one_operation`.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, ParamSpec, TypeVar

import numpy as np

from fandhe.core import dtypes, pytree
from fandhe.core.array import Array
from fandhe.core.devices import CPU, GPUS, OPENED, common_device, device_of, recorder
from fandhe.core.dtypes import DType
from fandhe.core.errors import DeviceError, DTypeError
from fandhe.core.ownership import compact
from fandhe.core.primitive import QUIET, Primitive
from fandhe.core.pytree import Tree
from fandhe.core.spec import Shaped, Value, describe
from fandhe.core.trace import Tracer

P = ParamSpec("P")
R = TypeVar("R")

_SINGLE = {dtypes.FLOAT64: "float32", dtypes.COMPLEX128: "complex64"}

_ours = ContextVar("ours", default=False)
# Derivative rules run in copies of this context. A custom one is the program's, in the dtypes it asks for.
_in_rule = ContextVar("in_rule", default=False)
QUIET.run(_in_rule.set, True)


@contextmanager
def our_steps() -> Iterator[None]:
    token = _ours.set(True)
    try:
        yield
    finally:
        _ours.reset(token)


def _exempt() -> bool:
    return _ours.get() or _in_rule.get()


def is_left_behind(value: Value) -> bool:
    """Whether it is several floats on the CPU, in memory of our own. Another library's is read-only to us."""
    return (
        type(value) is np.ndarray
        and value.flags.writeable
        and dtypes.is_inexact(value.dtype)
        and compact(value).size > 1
    )


def check_together(operation: str, device: str, operands: Iterable[Value]) -> None:
    """Raises unless each operand is on the GPU `device`, or may be copied there."""
    for x in operands:
        place = device_of(x)
        if place not in (device, CPU) or (is_left_behind(x) and not _exempt() and recorder() is None):
            raise DeviceError(
                f"{operation}: one operand is on {device}, and a {describe(x)} is on {place}. Move it with "
                f'fd.device_put(x, "{device}"), or make it with device=. A batch may be a NumPy array.'
            )


def lacks(device: str, dtype: DType) -> bool:
    return device == "metal" and dtype in _SINGLE


def check_dtype(operation: str, device: str, dtype: DType) -> None:
    if lacks(device, dtype) and not _ours.get():
        single = _SINGLE[dtype]
        raise DTypeError(
            f"{operation}: Metal has no {dtype}. Ask for dtype=xp.{single}, or first convert integers and "
            f"{dtype} arrays with xp.astype(x, xp.{single})."
        )


def check_dtypes(operation: str, device: str, arrays: Iterable[Value]) -> None:
    """Single numbers pass, since Python's floats are float64."""
    for x in arrays:
        if x.shape and not _in_rule.get():
            check_dtype(operation, device, x.dtype)


def check_step(device: str, primitive: Primitive, args: Sequence[Value], result: Shaped) -> None:
    """For a primitive with one result. Only by widening floats may it start an array of float64 on Metal.

    That is how our sums and norms start. A program's own request is refused earlier, in `numpy.operands`.
    """
    widens = primitive.name in ("convert", "sum") and dtypes.is_inexact(args[0].dtype)
    if not widens and not any(isinstance(x, Tracer) and x.shape and x.dtype in _SINGLE for x in args):
        check_dtypes(primitive.name, device, [result, *args])


def values_in(tree: Tree) -> list[Value]:
    """The values of the leaves that are `Array`s."""
    return [leaf._value for leaf in pytree.flatten(tree)[0] if isinstance(leaf, Array)]


def _check_arguments(operation: str, device: str, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
    operands = values_in((args, kwargs))
    check_together(operation, device, operands)
    check_dtypes(
        operation, device, [*operands, *(x for x in (*args, *kwargs.values()) if type(x) is np.ndarray)]
    )
    if kwargs.get("dtype") is not None:
        check_dtype(operation, device, dtypes.as_dtype(operation, kwargs["dtype"]))


def _settled(device: str, leaf: Any) -> Any:
    """A result that came out constant goes to the GPU too, unless a tape is going to take it there."""
    if not isinstance(leaf, Array) or isinstance(leaf._value, Tracer) or device not in OPENED or recorder():
        return leaf
    return Array(OPENED[device].put(leaf._value))


def one_operation(function: Callable[P, R]) -> Callable[P, R]:
    """Applies the rules to the arguments and the results of a composed function, rather than to its steps."""

    @functools.wraps(function)
    def whole(*args: P.args, **kwargs: P.kwargs) -> R:
        if not GPUS or _ours.get():
            return function(*args, **kwargs)
        device = common_device(values_in((args, kwargs)))
        if device != CPU:
            _check_arguments(function.__name__, device, args, kwargs)
        with our_steps():
            result = function(*args, **kwargs)
        if device != CPU:
            result = pytree.map_leaves(functools.partial(_settled, device), result)
        for value in values_in(result):
            check_dtypes(function.__name__, device_of(value), [value])
        return result

    return whole
