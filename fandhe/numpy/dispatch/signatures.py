"""Adapts a call with NumPy's signature to the matching function of `fandhe.numpy`."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from functools import cached_property
from inspect import Parameter
from types import ModuleType
from typing import Any

import numpy as np

from fandhe.core.array import Array
from fandhe.core.errors import DTypeError, UnsupportedError
from fandhe.numpy.indexing.assignment import reduction_operand, store
from fandhe.numpy.memory_order import ORDERS, with_order
from fandhe.numpy.views import shares_memory

_NO_VALUE = inspect.signature(np.sum).parameters["keepdims"].default
_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)

# These compute in a dtype that holds that of `out=`. The first kind may then narrow the result to fit it.
_REDUCTIONS: tuple[Any, ...] = (
    *(np.sum, np.nansum, np.prod, np.nanprod, np.trace, np.max, np.min, np.amax, np.amin),
    *(np.cumsum, np.cumprod, np.nancumsum, np.nancumprod, np.cumulative_sum, np.cumulative_prod),
)
_MOMENTS = (np.mean, np.var, np.std, np.nanmean, np.nanvar, np.nanstd)

# Options about subclasses and speed, with the values under which they cannot change a result.
_IGNORABLE_OPTIONS: dict[str, tuple[Any, ...]] = {
    "assume_unique": (False, True),
    "casting": ("same_kind",),
    "order": (None,),
    "overwrite_input": (False, True),
    "subok": (False, True),
}


def namespace() -> ModuleType:
    """`fandhe.numpy`, for the modules that it imports."""
    return sys.modules["fandhe.numpy"]


def unsupported_option(name: str, option: str, value: Any) -> UnsupportedError:
    shown = f"{option}={value!r}" if value is None or isinstance(value, (str, int, float)) else f"{option}="
    return UnsupportedError(f"{name}: fandhe does not support {shown}. Leave it out, or compose the result.")


def _is_among(value: Any, choices: tuple[Any, ...]) -> bool:
    is_plain = isinstance(value, (str, int, float))
    return any(value is x or (is_plain and type(x) is type(value) and value == x) for x in choices)


def is_ignorable(option: str, value: Any) -> bool:
    return _is_among(value, _IGNORABLE_OPTIONS.get(option, ()))


def pop_order(options: dict[str, Any]) -> str | None:
    """Removes an `order=` that is about memory, and returns it unless it is "K", the usual one."""
    order = options.pop("order") if _is_among(options.get("order"), ORDERS) else None
    return None if order == "K" else order


class SignatureAdapter:
    """Calls `ours` with arguments that were meant for NumPy's `theirs`.

    Required arguments go by position, and options by NumPy's name. An option that `ours` lacks is refused,
    unless it has its default value.
    """

    def __init__(self, name: str, theirs: Callable[..., Any], find: Callable[[], Callable[..., Any]]) -> None:
        self.name, self.theirs, self._find = name, theirs, find

    @cached_property
    def ours(self) -> Callable[..., Any]:
        """Found at the first call, since its module may not have been loaded yet."""
        found = self._find()
        return getattr(found, "plain", found)

    @cached_property
    def _their(self) -> dict[str, Parameter]:
        try:
            return dict(inspect.signature(self.theirs).parameters)
        except ValueError:
            # Before NumPy 2.4 its functions written in C have no signature.
            out = Parameter("out", Parameter.POSITIONAL_OR_KEYWORD, default=None)
            return self._our | ({"out": out} if self.theirs in (np.dot, np.concatenate) else {})

    @cached_property
    def _our(self) -> dict[str, Parameter]:
        return dict(inspect.signature(self.ours).parameters)

    @cached_property
    def _positional(self) -> list[Parameter]:
        return [each for each in self._their.values() if each.kind in _POSITIONAL]

    @cached_property
    def _keywords(self) -> frozenset[str]:
        """The options that `ours` takes under NumPy's names."""
        leading = {each.name for each in self._positional[: self._by_position]}
        kinds = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
        return frozenset(name for name, each in self._our.items() if each.kind in kinds) - leading

    @cached_property
    def _is_open(self) -> bool:
        """Whether both take any keyword, to pass on to a function of the user's."""
        sides = self._our.values(), self._their.values()
        return all(any(each.kind is each.VAR_KEYWORD for each in side) for side in sides)

    @cached_property
    def _by_position(self) -> int:
        """How many of NumPy's parameters go to `ours` by position."""
        required = sum(each.default is each.empty for each in self._positional)
        return max(required, sum(each.kind is each.POSITIONAL_ONLY for each in self._our.values()))

    @cached_property
    def _aligned(self) -> float:
        """How many positional arguments mean the same to both."""
        if any(each.kind is each.VAR_POSITIONAL for each in self._their.values()):
            return float("inf")
        count = self._by_position
        ours = [name for name, each in self._our.items() if each.kind in _POSITIONAL]
        while count < min(len(ours), len(self._positional)) and ours[count] == self._positional[count].name:
            count += 1
        return count

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if len(args) <= self._aligned:
            if not kwargs or (
                kwargs.keys() <= self._keywords and id(_NO_VALUE) not in map(id, kwargs.values())
            ):
                return self.ours(*args, **kwargs)
        elif len(args) > len(self._positional):
            raise TypeError(f"{self.name} takes at most {len(self._positional)} positional arguments.")
        else:
            count = int(self._aligned)
            late = {each.name: arg for each, arg in zip(self._positional[count:], args[count:], strict=False)}
            args, kwargs = args[:count], dict(**late, **kwargs)
        leading = self._positional[len(args) : self._by_position]
        while leading and leading[-1].name not in kwargs:
            leading.pop()
        args += tuple(kwargs.pop(each.name, each.default) for each in leading)
        out = kwargs.pop("out", None)
        if out is not None and kwargs.get("casting", "same_kind") != "same_kind":
            raise unsupported_option(self.name, "casting", kwargs["casting"])
        if out is not None and kwargs.get("dtype") is not None and self.theirs in (np.concatenate, np.stack):
            raise DTypeError(f"{self.name}: give out or dtype, not both.")
        order = None if "order" in self._keywords else pop_order(kwargs)
        if out is not None and self.theirs in _REDUCTIONS + _MOMENTS:
            args = (reduction_operand(self.name, args[0], out, kwargs.get("dtype")), *args[1:])
        result = self.ours(*args, **self._options(kwargs))
        if order and not any(shares_memory(result, x) for x in args if isinstance(x, Array)):
            result = with_order(result, order, args[0])
        return result if out is None else store(self.name, out, result, unsafe=self.theirs in _REDUCTIONS)

    def _options(self, given: dict[str, Any]) -> dict[str, Any]:
        options = {}
        for option, value in given.items():
            if value is _NO_VALUE:
                continue
            if option in self._keywords or self._is_open:
                options[option] = value
            elif not is_ignorable(option, value) and not (
                option in self._their and _is_among(value, (self._their[option].default,))
            ):
                raise unsupported_option(self.name, option, value)
        return options
