"""The callables that transforms return. Unlike closures, they can be pickled and deep-copied."""

from __future__ import annotations

import copyreg
import functools
import inspect
import sys
from collections.abc import Callable
from types import MethodType
from typing import Any, ClassVar, cast

from fandhe.core.precision import in_double
from fandhe.core.settings import settings
from fandhe.core.tracebacks import hide_frames
from fandhe.transforms.boundary import Function, check_callable


class Wrapper:
    """A callable with the name, docstring and signature of the function that it transforms."""

    # The attributes that are not pickled or copied. `_reset` recreates them.
    _transient: ClassVar[tuple[str, ...]] = ()
    # Whether it is `adapt`'s, or wraps one that is. Its arguments and defaults are then NumPy's.
    _is_adapted = False

    def __init__(self, operation: str, fun: Callable[..., Any]) -> None:
        check_callable(operation, fun)
        functools.update_wrapper(cast(Any, self), fun, updated=())
        self._fun = fun
        if is_adapted(fun):
            self._is_adapted = True

    def _reset(self) -> None:
        """Sets the transient attributes."""

    def __reduce__(self) -> str | tuple[Any, ...]:
        """Pickles by name if the function's name refers to this wrapper, as after a decorator."""
        name: str = getattr(self, "__qualname__", "")
        found: Any = sys.modules.get(self.__module__)
        for part in name.split("."):
            found = getattr(found, part, None)
        # cloudpickle's workers cannot import `__main__`, so it takes that module's functions by value.
        caller = sys._getframe(1).f_globals.get("__name__", "")
        if found is self and not (self.__module__ == "__main__" and "cloudpickle" in caller):
            return name
        dropped = (*self._transient, "__annotations__", "__annotate__", "__type_params__", "__signature__")
        state = {name: value for name, value in vars(self).items() if name not in dropped}
        return cast(Any, copyreg).__newobj__, (type(self),), state

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._reset()


def is_adapted(fun: object) -> bool:
    while isinstance(fun, (MethodType, functools.partial)):
        fun = fun.__func__ if isinstance(fun, MethodType) else fun.func
    return isinstance(fun, Wrapper) and fun._is_adapted


def in_its_precision(transform: Function) -> Function:
    """Decorates a transform that takes a function with its arguments, as `jvp` does: see `_is_adapted`."""

    @functools.wraps(transform)
    def wrapper(fun: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if not (settings.single and is_adapted(fun)):
            return transform(fun, *args, **kwargs)
        results = in_double()(transform)(fun, *args, **kwargs)
        # A pullback is called later, with cotangents in the dtypes of the results.
        return (
            tuple(in_double()(x) if callable(x) else x for x in results)
            if type(results) is tuple
            else results
        )

    return cast(Function, wrapper)


class Bindable(Wrapper):
    """A `Wrapper` that becomes a method when it is a class attribute, as a function does."""

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(cast(Any, self), instance)

    @functools.cached_property
    def __signature__(self) -> inspect.Signature | None:
        # Otherwise `inspect.getfullargspec` takes an object with `__get__` for a built-in, and refuses it.
        try:
            return inspect.signature(self._fun)
        except ValueError:
            return None

    def __set_name__(self, owner: type, name: str) -> None:
        # Pickle finds a bound method by this name. After `slope = grad(loss)` it would find `loss`.
        self.__name__ = name


class Transformed(Bindable):
    """`make(fun, *args, **kwargs)`, which remembers how it was made, since a closure cannot be pickled."""

    _transient = ("_run",)

    def __init__(self, make: Any, fun: Callable[..., Any], args: Any, kwargs: Any) -> None:
        super().__init__(make.__name__, fun)
        self._make, self._args, self._kwargs = make, args, kwargs
        self._reset()

    def _reset(self) -> None:
        self._run = self._make.__wrapped__(self._fun, *self._args, **self._kwargs)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            if self._is_adapted and settings.single:
                with in_double():
                    return self._run(*args, **kwargs)
            return self._run(*args, **kwargs)
        except Exception as error:
            hide_frames(error)
            raise error  # Set FANDHE_TRACEBACK=full to see fandhe's own frames.

    def __repr__(self) -> str:
        return f"{self._make.__name__}({self._fun!r})"


def transform(make: Function) -> Function:
    """Decorates a function from `fun` and options to a closure, so that it returns a `Transformed`."""

    @functools.wraps(make)
    def public(fun: Callable[..., Any], *args: Any, **kwargs: Any) -> Transformed:
        return Transformed(public, fun, args, kwargs)

    return cast(Function, public)


def with_decorator_form(make: Callable[..., Any]) -> Callable[..., Any]:
    """Decorates a transform so that, given options and no function, it returns a decorator."""

    @functools.wraps(make)
    def public(*args: Any, **options: Any) -> Any:
        if args or "fun" in options:
            return make(*args, **options)
        inspect.signature(make).bind(None, **options)
        return functools.partial(public, **options)

    return public
