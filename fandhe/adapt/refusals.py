"""The errors at the edge of what can be followed, and the rule that adapted code may not swallow them."""

from __future__ import annotations

import dis
import functools
import re
import sys
import traceback
import warnings
from collections.abc import Callable
from types import FrameType
from typing import Any, cast

import numpy as np

from fandhe.adapt import escapes, shadows, staging
from fandhe.adapt.rewrite import REWRITTEN
from fandhe.adapt.values import (
    ARRAYS,
    Subclassed,
    arrays_in,
    as_plain,
    class_of,
    holds_traced,
    known_value,
    stand_in,
)
from fandhe.core import errors
from fandhe.core.trace import Tracer, open_traces
from fandhe.core.tracebacks import SourceLine, package_of
from fandhe.interpreters.batch import BatchTrace
from fandhe.numpy.arithmetic.elementwise_standard import isfinite, isnan
from fandhe.primitives.checks import require

# The errors that the plain call would not have had.
REFUSALS = (
    errors.TracerConversionError,
    errors.UnsupportedError,
    errors.EscapedTracerError,
    errors.AliasingError,
)
# These come from fandhe's own work, and are no more the business of the user's `except` clauses.
_FAILURES = (errors.CompileError, errors.DeviceError, errors.NaNError, errors.RuleRecursionError)
# A `DTypeError` is one of them only if it says so: others stand for NumPy's own `TypeError`.
_REFUSED_TYPES = ("would lose", "has no order", "not supported", "overrides NumPy's")


_OUR_TYPES = re.compile(r"(?<=[ '])(Array|Subclassed|WeakScalar)\b")
# What Python says when it would not take a plain number or array either.
_ANY_NUMBER = re.compile(
    r"\b(bytes|callable|int|integer|iterable|iterator|mapping|str|string|subscriptable)\b"
)
# What compiled code says when a special method gives it a traced value.
_OUR_RESULT = re.compile(r"returned non-\w+ \(type (Array|WeakScalar)\)|__array__ method not producing")
_ADVICE = re.compile(r"Wrap the function in fd\.adapt.*")
_ALTERNATIVE = re.compile(r", or wrap the function in fd\.adapt")
_NOT_FOLLOWED = (
    "fd.adapt cannot follow the code that asked for it: compiled code, most of the standard library, another "
    "thread, or a generator that began before the transform. Give it, or a function that calls it, a "
    "counterpart with fd.adapt.register. For a constant, pass fd.stop_gradient(x)."
)


def _is_unhashable(error: BaseException | None) -> bool:
    return type(error) is TypeError and "unhashable type" in str(error)


def _rejects_our_type(error: BaseException | None) -> bool:
    """Whether code that is not followed raised a `TypeError` because it got an `Array`."""
    if type(error) in (TypeError, ValueError) and _OUR_RESULT.search(str(error)):
        return True
    if type(error) is not TypeError:
        return False
    names_ours = _OUR_TYPES.search(str(error)) is not None
    if _is_unhashable(error):
        return names_ours
    entry = error.__traceback__
    while entry is not None and entry.tb_next is not None:
        entry = entry.tb_next
    if entry is None or package_of(entry.tb_frame) == "fandhe" or _ANY_NUMBER.search(str(error)):
        return False
    code = entry.tb_frame.f_code
    if REWRITTEN.get(id(code)) is True:
        return names_ours and "CALL" in dis.opname[code.co_code[entry.tb_lasti]]
    stand_ins = (x for x in entry.tb_frame.f_locals.values() if type(x) is Subclassed)
    return names_ours or any(class_of(x).__name__ in str(error) for x in stand_ins)


def correct_advice(*raised: BaseException | None) -> None:
    """Advice to use `adapt` is of no help in errors from adapted code, which the traces may also hold."""
    for error in (*raised, *(refused.error for refused in _refusals() if refused)):
        if isinstance(error, errors.FandheError) and len(error.args) == 1:
            error.args = (_ADVICE.sub(_NOT_FOLLOWED, _ALTERNATIVE.sub("", str(error))),)


def explained(error: Exception) -> Exception:
    """`error` as it should leave adapted code."""
    correct_advice(error, error.__cause__)
    if not _rejects_our_type(error):
        return error
    advice = _NOT_FOLLOWED
    if _is_unhashable(error):
        advice = "It has no hash, so it cannot be a key or be in a set. For a cache, use functools.lru_cache."
    new = errors.TracerConversionError(f"adapt: a traced value was not accepted ({error}).\n{advice}")
    return new.with_traceback(error.__traceback__)


def _is_of_one_example(error: BaseException | None) -> bool:
    """Whether the elements of a batch caused `error`, so that the other examples might not have had it."""
    if error is None or isinstance(error, (errors.ShapeError, errors.DTypeError, *REFUSALS)):
        return False
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    return any(x.f_code is BatchTrace.process.__code__ and not x.f_locals["self"].closed for x in frames)


_UNCAUGHT = "An `except` clause cannot choose by values under jit or vmap. Test for the case first."
# Has an item for each open `try` block that may catch an error of arithmetic.
GUARDED: list[None] = []


class Guarded:
    """The body of such a block."""

    def __enter__(self) -> None:
        GUARDED.append(None)

    def __exit__(self, *exception: Any) -> None:
        GUARDED.pop()


def require_defined(name: str, result: Any, operands: Any, nan: bool = True, inf: bool = True) -> None:
    """Raises, when a compiled or batched program runs, where the plain call would have raised."""
    failed = (isnan(result) & nan) | (~isfinite(result) & ~isnan(result) & inf)
    for x in operands:
        failed = failed & isfinite(x)
    require(name, (~failed)._value, f"this has no finite result. {_UNCAUGHT}", errors.UnsupportedError)


def is_refusal(error: BaseException | None) -> bool:
    """Whether the plain call would not have had this error, or the one that caused it."""
    if isinstance(error, errors.DTypeError) and any(words in str(error) for words in _REFUSED_TYPES):
        return True
    if _is_of_one_example(error):
        return True
    return error is not None and (
        isinstance(error, REFUSALS + _FAILURES) or _rejects_our_type(error) or is_refusal(error.__cause__)
    )


def _trial_value(x: Any) -> Any:
    """A copy of an argument for NumPy. Elements that are not known are ones, or zeros if they may index."""
    if type(x) in (list, tuple):
        return type(x)(map(_trial_value, x))
    if type(x) not in ARRAYS:
        return x.copy() if isinstance(x, np.ndarray) else x
    known = known_value(x)
    return (
        as_plain(x, np.full(np.shape(stand_in(x)), x.dtype.kind not in "iu", x.dtype))
        if known is None
        else known
    )


def raise_if_numpy_would(error: Exception, function: Callable[..., Any], args: Any, kwargs: Any) -> None:
    """Raises `error`, of our counterpart for `function`, unless NumPy accepts these arguments.

    The error has the type of NumPy's, so the same `except` clauses run as for the plain call.
    """
    given = [*args, *kwargs.values()]
    if is_refusal(error) or any(callable(x) and not isinstance(x, type) for x in given):
        raise error
    try:
        with np.errstate(all="ignore"):
            function(*map(_trial_value, args), **{name: _trial_value(x) for name, x in kwargs.items()})
    except Exception as theirs:
        kind = next(cls for cls in type(theirs).__mro__ if not cls.__module__.startswith("numpy._core"))
        if isinstance(error, kind):
            raise error from None
        if all(known_value(x) is not None for x in arrays_in(given)):
            raise theirs from None


def _message(error: BaseException) -> str:
    return str(error) if shadows.SHADOWS and isinstance(error, (TypeError, ValueError)) else ""


def check_caught(names: tuple[str, ...]) -> None:
    """Starts each `except` block. A fallback for bad input must not run because a value is traced.

    `names` are those in the clause. One that names an error of fandhe's may catch it. Code that names
    `TypeError` is ready for a value with no hash, as it must be for an array.
    """
    error = sys.exception()
    if "TypeError" in names and _is_unhashable(error):
        return
    if _is_of_one_example(error):
        raise errors.UnsupportedError(f"adapt: an example raised {error!r}. {_UNCAUGHT}") from error
    if error is not None and (is_refusal(error) or shadows.MARK in _message(error)):
        ours = {cls.__name__ for cls in type(error).__mro__ if issubclass(cls, errors.FandheError)}
        if ours.isdisjoint(names):
            raise error
        while error is not None:
            vars(error)["is_handled"] = True
            error = error.__cause__


def keep_refusal() -> None:
    """Starts a `finally` block that may discard the exception. The transform raises a refusal at its end."""
    error = sys.exception()
    is_ours = isinstance(error, Exception) and (is_refusal(error) or shadows.MARK in _message(error))
    if is_ours and (record := escapes.current()) is not None:
        record.refusals.append(explained(cast(Exception, error)))


def name_of(function: Any) -> str:
    name = getattr(function, "__qualname__", None) or getattr(function, "__name__", None)
    name = name.rpartition(".")[2] if name and "pybind11" in name else name or type(function).__qualname__
    module = getattr(function, "__module__", None)
    if module is None and getattr(sys.modules.get("scipy.special"), name, None) is function:
        module = "scipy.special"
    return f"{module}.{name}" if module else name


def _call_chain() -> str:
    lines = []
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if REWRITTEN.get(id(frame.f_code)) is True:
            lines.append(str(SourceLine(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_qualname)))
        frame = frame.f_back
    return "".join(f"\n{line}" for line in ["The calls that led to it:", *lines[::-1]]) if lines else ""


def edge_error(function: Any, why: str, kind: type[Exception] = errors.TracerConversionError) -> Exception:
    name = name_of(function)
    error = kind(
        f"adapt: a traced value reached {name}, {why}.{_call_chain()}\n"
        f"Give it a counterpart with fd.adapt.register({name}, ours). `ours` may be written with NumPy, or "
        "be an fd.custom_jvp round fd.pure_callback. For a constant, pass fd.stop_gradient(x)."
    )
    error.is_edge = True  # type: ignore[attr-defined]
    return error


def _bisection_advice(name: str) -> str:
    return (
        f"Give it a counterpart with fd.adapt.register({name}, ours). `ours` may find the root for "
        "fd.stop_gradient of its arguments, and then take a step of Newton's method with the traced ones."
    )


def bisection_error(name: str, line: SourceLine) -> Exception:
    return errors.TracerConversionError(
        f"adapt: {name} finds a root by bisection, or by a search like it. The root depends on traced values "
        f"only through branches, which would drop its derivative.\n{line}\n{_bisection_advice(name)}"
    )


def warn_of_bisection(name: str, line: SourceLine) -> None:
    message = (
        f"adapt: the loop at line {line.number} of {name} is a short bisection, or a search like it. Unless "
        "later steps refine its result, that has the slope of the first bracket, not of the root. "
    )
    warnings.warn_explicit(message + _bisection_advice(name), RuntimeWarning, line.file, line.number)


def cache_error() -> Exception:
    return errors.TracerConversionError(
        "adapt: a dict has a saved result for this key, which was computed from another argument and lacks "
        f"this one's derivative.{_call_chain()}\n"
        "Clear the dict, make its keys exact, or use functools.lru_cache."
    )


def digits_error() -> Exception:
    return errors.TracerConversionError(
        "adapt: this int would have all the digits of a traced value, but not its derivative. Libraries of "
        f"arbitrary precision read floats so.{_call_chain()}\n"
        "Give the caller a counterpart with fd.adapt.register. For a constant, pass fd.stop_gradient(x)."
    )


def rounding_error(step: float) -> Exception:
    return errors.TracerConversionError(
        f"adapt: rounding to steps of {step:.3g} barely changes this value, but would drop its derivative."
        f"{_call_chain()}\n"
        "round(x, decimals) keeps it, from 7 decimals on. For a constant, pass fd.stop_gradient(x)."
    )


def subclass_error(cls: type) -> Exception:
    return errors.UnsupportedError(
        f"adapt: {name_of(cls)} cannot hold a traced value, since it is a subclass of numpy.ndarray."
        f"{_call_chain()}\nCompute with plain arrays, such as magnitudes in a unit that you choose."
    )


def number_error(cls: type, why: str) -> Exception:
    name = name_of(cls)
    return errors.UnsupportedError(
        f"adapt: {name} cannot hold a traced value, since it {why}.{_call_chain()}\n"
        f"If a plain number can take its place, say so: fd.adapt.register({name}, lambda x: x)."
    )


COMPILED = "which is compiled code and has no counterpart"


def _refusals() -> list[Any]:
    return [trace.refused for trace in open_traces()]


def call_opaque(function: Callable[..., Any], why: str, /, *args: Any, **kwargs: Any) -> Any:
    """Calls what cannot be followed. It gets NumPy arrays, and must not fail because of a traced one."""
    if staging.thread.attempt is not None and not holds_traced(shadows.all_live((args, kwargs))):
        staging.side_effect(f"calls {name_of(function)}, {why}")
    if shadows.SHADOWS:
        args, kwargs = shadows.all_live((args, kwargs))
    constants = {id(x): x for x in arrays_in((args, kwargs)) if not isinstance(x._value, Tracer)}
    copies = {key: as_plain(x, x._value) for key, x in constants.items()}
    if copies:
        args, kwargs = _substituted((args, kwargs), copies)
    before = _refusals()
    try:
        result = function(*args, **kwargs)
    except Exception as error:
        if getattr(error, "is_edge", False) or (before == _refusals() and not holds_traced((args, kwargs))):
            raise
        if before == _refusals() and why is not COMPILED and not isinstance(error, REFUSALS):
            raise
        raise edge_error(function, why) from error
    if before != _refusals():
        raise edge_error(function, why)
    for key, x in constants.items():
        if x.ndim and copies[key].tobytes() != x._value.tobytes():
            x[...] = copies[key]
    return result


def _substituted(x: Any, copies: dict[int, Any]) -> Any:
    if type(x) in (list, tuple, dict) and any(id(each) in copies for each in arrays_in(x)):
        if type(x) is dict:
            return {key: _substituted(part, copies) for key, part in x.items()}
        return type(x)(_substituted(part, copies) for part in x)
    return copies.get(id(x), x)


def opaque(function: Callable[..., Any], why: str = COMPILED) -> Callable[..., Any]:
    return functools.partial(call_opaque, function, why)
