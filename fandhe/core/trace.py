"""Traces intercept primitives. Each call of a transform opens its own."""

from __future__ import annotations

import copy
import functools
import itertools
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, NoReturn, Self

from fandhe.core import errors
from fandhe.core.settings import settings
from fandhe.core.spec import Shaped, Value, describe
from fandhe.core.tracebacks import package_of

Params = dict[str, Any]


class _Thread(threading.local):
    def __init__(self) -> None:
        self.open: list[Trace] = []


_thread = _Thread()
_levels = itertools.count()


def open_traces() -> list[Trace]:
    """This thread's open traces, outermost first."""
    return _thread.open


class Trace:
    """One call of one transform, as a context manager.

    A primitive goes to the `handle` of the innermost trace among its operands. To that trace, the
    values of all the others are constants.
    """

    handle: Callable[[Any, tuple[Value, ...], Params], Any]
    # Handles from before this epoch may not be written while the trace is open.
    epoch = 0
    # The last conversion that one of its values refused.
    refused: _RefusedConversion | None = None
    # False once the function has had a side effect, such as drawing a layer's key, that a replay would skip.
    reusable = True
    # Where a transform allows it, values that leave beside the result. For each owner of some: the values,
    # and a callback that takes as many of the transform's outputs.
    side_outputs: dict[object, tuple[list[Value], Callable[[Iterator[Value]], None]]] | None = None
    # Whether any array was assigned to while the trace was open.
    saw_assignment = False
    # Called once the trace has closed, with the trace and whether its function raised.
    on_exit: Callable[[Trace, bool], None] | None = None

    def __init__(self, transform: str) -> None:
        self.transform = transform
        self.level = next(_levels)
        self.closed = False

    @property
    def records_loop(self) -> bool:
        """Whether it is recording the body of a loop."""
        return self.transform in ("for", "fori_loop", "scan", "while_loop")

    def process(self, primitive: Any, args: tuple[Value, ...], params: Params) -> Any:
        raise NotImplementedError

    def owns(self, value: Value) -> bool:
        return isinstance(value, Tracer) and value.trace is self

    def write_outside(self, handle: Any) -> None:
        """Comes before a write to an `Array` from before `epoch`."""
        raise errors.AliasingError(
            f"assignment: this array was made outside the function that {self.transform} is "
            "tracing, so the write would happen once, now, not when that function runs. Pass it "
            "in (to a loop, in its carry) and return it, or write to a copy."
        )

    def expired(self, operation: str) -> Exception:
        """The error for using one of its values once it has closed."""
        return _escaped(operation, self.transform)

    def note_refusal(self, error: Exception) -> None:
        self.refused = _RefusedConversion(error)

    def __enter__(self) -> Self:
        self.handle = self.process
        _thread.open.append(self)
        return self

    def __exit__(self, *exception: Any) -> None:
        _thread.open.remove(self)
        self.closed = True
        # Dropping the bound method also lets the trace die without the cycle collector.
        self.handle = _refusal(self.transform)
        if self.on_exit is not None:
            on_exit, self.on_exit = self.on_exit, None
            on_exit(self, any(exception))
        if self.refused is not None:
            refused, self.refused = self.refused, None
            if exception and refused.is_hidden_by(exception[1]):
                error = refused.error
                if isinstance(exception[1], ValueError) and type(error) is errors.TracerConversionError:
                    error = errors.TracerStoreError(*error.args)
                raise error.with_traceback(exception[2]) from None


class _RefusedConversion:
    """A conversion's error, and the call outside fandhe that asked for the conversion.

    Compiled code may replace the error with its own, as MINPACK does, or go on with it still set, as
    SciPy's `brentq` does, which ends in a `SystemError` or any other.
    """

    def __init__(self, error: Exception) -> None:
        frame = sys._getframe(1)
        while frame.f_back is not None and package_of(frame) == "fandhe":
            frame = frame.f_back
        self.error, self.frame, self.instruction = error, frame, frame.f_lasti
        self.thread = threading.get_ident()

    def is_hidden_by(self, other: BaseException | None) -> bool:
        """Whether the same call failed with `other`, or SciPy reworded the error as `other`."""
        if not isinstance(other, Exception) or isinstance(other, errors.FandheError):
            return False
        entry = other.__traceback__
        while entry is not None and (entry.tb_frame, entry.tb_lasti) != (self.frame, self.instruction):
            if entry.tb_next is None and package_of(entry.tb_frame) == "scipy":
                return other.__cause__ is self.error or self.is_hidden_by(other.__cause__)
            entry = entry.tb_next
        return entry is not None


@functools.lru_cache(maxsize=64)
def _refusal(transform: str) -> Callable[..., NoReturn]:
    def refuse(primitive: Any, *_: object) -> NoReturn:
        raise _escaped(primitive.name, transform)

    return refuse


def _escaped(operation: str, transform: str) -> errors.EscapedTracerError:
    return errors.EscapedTracerError(
        f"{operation}: this value was traced by a call of {transform} that has returned. It escaped through "
        "a list, an attribute, a global or a write to an outer array. Return it from the function "
        "instead (has_aux=True carries extra results)."
    )


class Tracer(Shaped):
    """A value inside a trace. `fandhe.primitives.tracer_operators` gives it Python's operators, for rules."""

    __slots__ = ("trace",)
    trace: Trace

    # The attributes that hold the values it wraps.
    parts: ClassVar[tuple[str, ...]] = ()
    __array_ufunc__ = None

    def concrete(self, conversion: str, keeps_derivative: bool) -> Value:
        """The value one level down, for `conversion`, or an error if there is none to give."""
        raise NotImplementedError

    def with_parts(self, change: Callable[[Value], Value]) -> Self:
        """This tracer with `change` applied to the values that it wraps: itself if nothing changes."""
        result = self
        for name in self.parts:
            part = getattr(self, name)
            changed = change(part)
            if changed is not part:
                result = copy.copy(result)
                setattr(result, name, changed)
        return result

    def __bool__(self) -> bool:
        return bool(concrete(self, "bool()", piecewise_constant=True))

    def __repr__(self) -> str:
        # `disable_jit` is for looking at values. The first part is the primal, or the whole batch.
        inside = f": {getattr(self, self.parts[0])}" if settings.jit_disabled and self.parts else ""
        return f"{describe(self)} traced by {self.trace.transform}{inside}"


class DerivativeTracer(Tracer):
    """A value that carries a derivative, and whose `primal` Python may branch on."""

    __slots__ = ("edge", "entry", "formula", "number", "primal", "root", "root_sum")
    primal: Value
    # Set on some tracers only, by `fandhe.interpreters.squares`.
    number: int
    root: Any
    root_sum: Any
    edge: Any
    formula: Any
    # Its name on the tape of `fandhe.control.curvature.journal`, if one is being kept.
    entry: Any

    def concrete(self, conversion: str, keeps_derivative: bool) -> Value:
        if keeps_derivative:
            return self.primal
        raise errors.TracerConversionError(
            f"{conversion} would drop the derivative of this {describe(self)} value, traced by "
            f"{self.trace.transform}.\nWrap the function in fd.adapt, which follows such code unchanged. Or "
            "use fandhe.numpy: xp.sin rather than math.sin, xp.asarray rather than "
            "np.array, np.zeros_like(x) rather than np.zeros for an array to fill. If a constant is what "
            "you want, use fd.stop_gradient(x). Compiled code, such as a solver of SciPy's, needs "
            "fd.pure_callback, and fd.custom_jvp for its derivative."
        )


def unknown_value(tracer: Tracer, conversion: str, why: str, fix: str) -> errors.TracerConversionError:
    """The error for asking a compiled or batched value for its elements."""
    start = f"{conversion} needs the elements of this {describe(tracer)} value, traced by "
    start += f"{tracer.trace.transform}, but {why}.\n"
    if conversion == "bool()":
        advice = "Wrap the function in fd.adapt, which compiles Python's `if` and `while`. Or use xp.where"
        return errors.TracerBoolError(f"{start}{advice}, or {fix}.")
    return errors.TracerConversionError(
        f"{start}Use fandhe.numpy's functions, xp.asarray(table)[index] to index a NumPy array, and "
        f"xp.where rather than a boolean mask, or {fix}."
    )


def check_live(operation: str, value: Value) -> None:
    if isinstance(value, Tracer) and value.trace.closed:
        raise value.trace.expired(operation)


def concrete(value: Value, conversion: str, *, piecewise_constant: bool = False) -> Value:
    """The NumPy value under any tracers. A piecewise constant conversion has no derivative to lose."""
    while isinstance(value, Tracer):
        check_live(conversion, value)
        try:
            value = value.concrete(conversion, piecewise_constant)
        except errors.TracerConversionError as error:
            value.trace.note_refusal(error)
            raise
    return value
