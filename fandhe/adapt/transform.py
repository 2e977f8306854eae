"""`adapt` itself: where arguments enter adapted code, and results leave it."""

from __future__ import annotations

import functools
import operator
import weakref
from collections import Counter
from collections.abc import Callable, Generator
from types import FunctionType, GeneratorType, MethodType
from typing import Any, TypeVar, cast

import numpy as np

from fandhe.adapt import calls, escapes, refusals, runtime, shadows, staging  # noqa: F401  (`runtime` fills in the table)
from fandhe.adapt.idioms.flat_results import checked_call
from fandhe.adapt.values import arrays_in, as_plain, is_traced, number_of, root_of
from fandhe.core.array import Array, Permuted, is_scalar
from fandhe.core.precision import in_double
from fandhe.core.settings import settings
from fandhe.core.trace import open_traces
from fandhe.core.tracebacks import hide_frames
from fandhe.transforms.boundary import check_callable
from fandhe.transforms.jit import Compiled
from fandhe.transforms.wrappers import Bindable, Transformed

Function = TypeVar("Function", bound=Callable[..., Any])

# How many objects deep the results and arguments are searched for arrays that got a shadow.
_DEPTH = 3


class _Constants:
    """The arguments that are not traced, which adapted code gets as NumPy arrays. Writes are copied back."""

    def __init__(self, arguments: Any) -> None:
        found = {id(x): x for x in arrays_in(arguments)}.values()
        self.handles = Counter(id(root_of(x)) for x in found)
        self.copies: dict[int, tuple[Array, Any]] = {}

    def plain(self, x: Any) -> Any:
        if type(x) not in (Array, Permuted) or is_traced(x) or self.handles[id(root_of(x))] != 1:
            return x
        if id(x) not in self.copies:
            self.copies[id(x)] = x, as_plain(x, x._value)
        return self.copies[id(x)][1]

    def write_back(self, arguments: Any) -> None:
        handles = {id(plain): x for x, plain in self.copies.values() if not is_scalar(x)}
        escapes.Replacement(lambda x: handles.get(id(x), x)).within(arguments)
        for x, plain in self.copies.values():
            new = shadows.live(plain)
            if not is_scalar(x) and (new is not plain or plain.tobytes() != x._value.tobytes()):
                x[...] = new


def _exported(x: Any) -> Any:
    """`x` for code that is not adapted, with shadows in place of their NumPy arrays, inside objects too."""
    if not shadows.SHADOWS:
        return x
    return escapes.Replacement(shadows.live, escapes.note).within(x, _DEPTH)


def _with_numbers(x: Any) -> Any:
    """`x` with each stand-in for a subclass of `float` as its number, which is what a transform takes."""
    if type(x) is dict:
        old = list(x.values())
        return x if (new := _with_numbers(old)) is old else dict(zip(x, new, strict=True))
    if type(x) in (list, tuple) or (isinstance(x, tuple) and hasattr(x, "_make")):
        parts = list(map(_with_numbers, x)) if arrays_in(x) else x
        return x if all(map(operator.is_, parts, x)) else getattr(x, "_make", type(x))(parts)
    return number_of(x)


def _exporting(generator: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
    step, sent = generator.send, None
    while True:
        try:
            item = step(sent)
        except StopIteration as stop:
            return _exported(stop.value)
        try:
            step, sent = generator.send, (yield _exported(item))
        except BaseException as error:
            step, sent = generator.throw, error


class Adapted(Bindable):
    """A function whose calls are followed while a transform is running, as returned by `adapt`."""

    _is_adapted = True

    def __init__(self, fun: Callable[..., Any]) -> None:
        super().__init__("adapt", fun)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if settings.single:
            with in_double():
                return self(*args, **kwargs)
        if not open_traces() and not any(map(is_traced, args)):
            return self._fun(*args, **kwargs)
        escapes.current()  # Its record raises the refusals of other threads.
        try:
            result = checked_call(self._staged if staging.is_needed() else self._run, args, kwargs)
        except Exception as error:
            if (better := refusals.explained(error)) is not error:
                hide_frames(better)
                raise better from None
            hide_frames(error)
            raise error  # Set FANDHE_TRACEBACK=full to see fandhe's own frames.
        refusals.correct_advice()
        return result

    def _staged(self, args: Any, kwargs: Any) -> Any:
        import fandhe.adapt.control.rewriting.comprehensions  # noqa: F401  (Only `jit` and `vmap` wait for it.)

        with staging.staged():
            return self._run(args, kwargs)

    def _run(self, args: Any, kwargs: Any) -> Any:
        constants = None
        if kwargs or not all(map(is_traced, args)):
            constants = _Constants((args, kwargs))
            args, kwargs = escapes.Replacement(constants.plain).within((args, kwargs))
        try:
            result = calls.callee(self._fun)(*args, **kwargs)
        finally:
            if constants is not None and constants.copies:
                constants.write_back((args, kwargs))
        if type(result) is GeneratorType:
            return _exporting(result)
        result = _exported(_with_numbers(result))
        _exported(
            [x for x in (getattr(self._fun, "__self__", None), *args, *kwargs.values()) if _is_holder(x)]
        )
        return result

    def __repr__(self) -> str:
        return f"adapt({self._fun!r})"


def _is_holder(x: Any) -> bool:
    return not isinstance(x, (np.ndarray, Array))


_twins: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()


def _adapted_inside(fun: Transformed | Compiled[Any, Any]) -> Any:
    """`grad(adapt(f))` for `grad(f)`. It is kept, so that a compiled function is not traced again."""
    inner = adapt(fun._fun)
    if inner is fun._fun:
        return fun
    if fun not in _twins:
        twin = object.__new__(type(fun))
        twin.__setstate__(vars(fun) | {"_fun": inner, "_is_adapted": True})
        _twins[fun] = twin
    return _twins[fun]


def adapt(fun: Function) -> Function:
    """`fun`, made traceable although it is written for NumPy, `math` and Python's numbers.

    Under a transform, it and every Python function that it calls are rewritten from their source, so that
    `np.array`, `math.exp`, `float` and stores into NumPy arrays keep derivatives. Outside one, it is `fun`.
    Under `jit` and `vmap`, its `for`, `while` and `if` statements become compiled loops and branches.

    >>> import statistics
    >>> import fandhe as fd
    >>> fd.grad(fd.adapt(statistics.geometric_mean))(np.array([1.0, 4.0]))
    array([1.  , 0.25])
    """
    if isinstance(fun, (staticmethod, classmethod)):
        return cast(Function, type(fun)(adapt(fun.__func__)))
    check_callable("adapt", fun)
    if isinstance(fun, (Transformed, Compiled)):
        return cast(Function, _adapted_inside(fun))
    return cast(Function, fun if isinstance(fun, Adapted) else Adapted(fun))


def register(theirs: Callable[..., Any], ours: Callable[..., Any]) -> None:
    """Has adapted code call `ours` in place of `theirs` whenever the arguments lead to a traced value.

    `ours` takes the same arguments, and is adapted too. For a method, pass it unbound: `Class.method`.
    """
    check_callable("adapt.register", theirs)
    check_callable("adapt.register", ours)
    calls.register(theirs, ours)


def _call_ours(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Calls a function of fandhe's from adapted code. A function that is handed to it is adapted."""

    def given(x: Any) -> Any:
        if type(x) in (list, tuple) and x and callable(x[0]):
            return type(x)(map(given, x))
        is_theirs = isinstance(x, (FunctionType, MethodType, functools.partial))
        return adapt(x) if is_theirs and calls.package_of(x) != "fandhe" else shadows.all_live(x)

    return shadows.original(function(*map(given, args), **{key: given(x) for key, x in kwargs.items()}))


def _ours(function: Any) -> Any:
    if isinstance(function, Adapted):
        return calls.callee(function._fun)
    if isinstance(function, (Transformed, Compiled)):
        function = _adapted_inside(function)
    if calls.package_of(function) == "fandhe" and str(function.__module__).startswith("fandhe.adapt"):
        return function
    if (name := getattr(function, "__name__", "")) == "pure_callback" or name.startswith("register_"):
        return lambda first, *args, **kwargs: _call_ours(functools.partial(function, first), *args, **kwargs)
    return functools.partial(_call_ours, function)


calls.BY_PACKAGE["fandhe"] = _ours
