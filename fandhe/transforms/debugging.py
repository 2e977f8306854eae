"""`debug_nans`: checks round each operation, which go with it onto tapes and into derivatives."""

from __future__ import annotations

import sys
import traceback
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from types import FrameType
from typing import Any

import numpy as np

from fandhe.control.custom import CustomCall
from fandhe.core import devices, dtypes
from fandhe.core.errors import NaNError
from fandhe.core.primitive import Flags, Linear, Primitive, unwatched, watcher, watching
from fandhe.core.spec import Shape, Spec, Value, spec_of
from fandhe.core.tape import Tape, tapes_in
from fandhe.core.trace import Params, Tracer
from fandhe.core.tracebacks import SourceLine, is_library
from fandhe.interpreters import vjp
from fandhe.interpreters.squares import roots
from fandhe.primitives import arithmetic, indexing, layout, reduction, sort, transcendental
from fandhe.primitives.casts import widen
from fandhe.primitives.checks import anywhere, forbid, forbid_derivative_p
from fandhe.primitives.elementwise import Elementwise, chain, convert
from fandhe.primitives.linalg.norm import norm_p
from fandhe.primitives.spatial import pooling


def _is_nan(x: Value) -> Value:
    x = arithmetic.stop_gradient(x)
    return x != x


def _message(place: str, fault: str) -> str:
    return place.replace("{}", "{ }").replace("\0", fault)


def _forbid(mask: Value, place: str, fault: str) -> None:
    forbid(mask, _message(place, fault))


def _enter(place: str) -> None:
    if isinstance(found := watcher(), Debugger):
        found.place = place


class Probe(Linear):
    """The identity. On the `result` of an operation it checks tangents, and on an operand cotangents.

    `place` is the message, with a NUL where the fault goes.
    """

    wide_rules = True

    def evaluate(self, x: Value, *, place: str, result: bool) -> Value:
        return x

    def infer(self, x: Spec, *, place: str, result: bool) -> Spec:
        return spec_of(x)

    def jvp(self, tangents: Sequence[Value], out: Value, x: Value, **params: Any) -> Value:
        _enter(params["place"])
        if params["result"]:
            made = _is_nan(tangents[0]) & ~_is_nan(x)
            _forbid(made, params["place"], "its derivative is NaN in forward mode")
        return self(tangents[0], **params)

    def adjoint(self, cotangent: Value, x: Spec, *, place: str, result: bool) -> Value:
        _enter(place)
        if not result:
            _forbid(_is_nan(cotangent), place, "its derivative is NaN in the backward pass")
        return self(cotangent, place=place, result=not result)

    def batch(self, batched: Flags, x: Value, **params: Any) -> Value:
        return self(x, **params)

    expand = evaluate


probe_p = Probe("probe")
roots.IDENTITIES.add(probe_p)


def _probed(primitive: Primitive, x: Value, place: str, result: bool) -> Value:
    # A probe would stand between a rule's term and the sum that `watch_rounding` looks at.
    is_rule = isinstance(primitive, CustomCall) and dtypes.is_half(x.dtype) and not result
    watch = devices.is_traced(x) and dtypes.is_inexact(x.dtype) and not is_rule
    return probe_p(x, place=place, result=result) if watch else x


def _made_nan(primitive: Primitive, out: Value, args: Sequence[Value]) -> Value:
    """Where the result is NaN though no operand is."""
    each = isinstance(primitive, Elementwise)
    made = _is_nan(out)
    for arg in args:
        if dtypes.is_inexact(arg.dtype):
            made = made & ~(_is_nan(arg) if each else anywhere(_is_nan(arg)))
    return made


def _zero_wins(primitive: Primitive, args: Sequence[Value], params: Params) -> Value:
    """Where a product of a rule has a zero against an infinity or a NaN."""
    x, y = map(arithmetic.stop_gradient, args)
    with np.errstate(all="ignore"):
        pairs = [(x == 0, _is_nan(y - y)), (_is_nan(x - x), y == 0)]
    if primitive is chain:
        first, second = (a & b for a, b in pairs)
    else:
        plain = params | {"zero_wins": False}
        first, second = (
            primitive(*(convert(m, dtypes.FLOAT32) for m in pair), **plain) > 0 for pair in pairs
        )
    return first | second


def _ties(out: Value, x: Value, *, axes: Shape) -> Value:
    return reduction.total(convert(x == layout.keep_axes(out, x.shape, axes), dtypes.INT64), axes) > 1


def _sort_ties(out: Value, x: Value, *, axis: int, descending: bool, count: int) -> Value:
    """Ties among the first `count` elements in order, or between the last of those and the next."""
    count = min(count + 1, x.shape[axis])
    x = sort.along(x, sort.argsort_p(x, axis=axis, descending=descending, count=count), axis)
    return indexing.cut(x, axis, range(count)[1:]) == indexing.cut(x, axis, range(count)[:-1])


def _pool_ties(out: Sequence[Value], x: Value, **params: Any) -> Value:
    taps = pooling.pool_taps(x.shape[1:], **params)
    taps = np.broadcast_to(taps, (x.shape[0], *taps.shape))
    best, places = (layout.reshape(each, (*each.shape, 1)) for each in out)
    return (pooling.pick(x, taps) == best) & (places != taps)


def _scatter_ties(out: Value, x: Value, part: Value, places: Value, **params: Any) -> Value:
    wins = convert(part == indexing.gather_p(out, places), dtypes.INT64)
    return indexing.scatter_p(convert(x == out, dtypes.INT64), wins, places, add=True, unique=False) > 1


# Where each primitive has no second derivative, from its result and operands.
_KINKS: dict[Primitive, Callable[..., Value]] = {
    arithmetic.absolute: lambda out, x: out == 0,
    transcendental.hypot: lambda out, x, y: out == 0,
    transcendental.atan2: lambda out, y, x: (x == 0) & (y == 0),
    norm_p: lambda out, x, axes: out == 0,
    arithmetic.relu: lambda out, x: x == 0,
    arithmetic.sign: lambda out, x: x == 0,
    arithmetic.copysign: lambda out, x, y: x == 0,
    arithmetic.maximum: lambda out, x, y: x == y,
    arithmetic.minimum: lambda out, x, y: x == y,
    arithmetic.less: lambda out, x, y: x == y,
    arithmetic.less_equal: lambda out, x, y: x == y,
    arithmetic.equal: lambda out, x, y: out,
    arithmetic.not_equal: lambda out, x, y: ~out,
    reduction.max_p: _ties,
    reduction.min_p: _ties,
    sort.argsort_p: _sort_ties,
    pooling.max_pool_p: _pool_ties,
    indexing.scatter_extremum_p: _scatter_ties,
    arithmetic.clip: lambda out, x, low, high: (x == low) | (x == high),
}


# Their functions are smooth, though made of pieces: softmax subtracts a maximum, which cancels.
_SMOOTH_MODULES = ("fandhe.numpy.special", "fandhe.nn.ops.attention")


def _check_kink(values: Sequence[Value], mask: Callable[[], Value], place: str, **when: bool) -> None:
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_globals.get("__name__", "").startswith(_SMOOTH_MODULES):
            return
    message = _message(place, "a second derivative was taken at its kink, which can hide curvature")
    for traced in values:
        if isinstance(traced, Tracer) and dtypes.is_inexact(traced.dtype):
            forbid_derivative_p(traced, mask(), order=2, error=NaNError, message=message, **when)


class Debugger:
    def __init__(self, strict: bool) -> None:
        self.strict = strict
        # Of the operation whose rule is running.
        self.place = "debug_nans: \0."

    def __call__(self, primitive: Primitive, args: tuple[Value, ...], params: Params) -> Any:
        place = None if tapes_in(params) else _place_of(primitive.name, sys._getframe(1))
        if place is not None:
            self.place = place
            args = tuple(_probed(primitive, arg, place, False) for arg in args)
        if self.strict and (primitive is chain or params.get("zero_wins")):
            _forbid(_zero_wins(primitive, args, params), self.place, "a zero beat an infinite or NaN slope")
        out = unwatched(primitive, *args, **params)
        if place is None:
            return out
        outs = out if primitive.multiple else [out]
        if self.strict and primitive in _KINKS:
            mask = partial(_KINKS[primitive], out, *args, **params)
            _check_kink(
                outs if primitive.differentiable else args,
                mask,
                place,
                # Squaring mends the kink of a root, but not that of a guard round it.
                unless_squared=primitive.makes_roots,
                # Smooth functions test for equality too, to fill in a limit.
                only_roots=primitive in (arithmetic.equal, arithmetic.not_equal),
            )
        for each in outs:
            if dtypes.is_inexact(each.dtype) and (isinstance(each, Tracer) or np.isnan(each).any()):
                _forbid(_made_nan(primitive, each, args), place, "this operation made a NaN")
        outs = [_probed(primitive, each, place, True) for each in outs]
        return outs if primitive.multiple else outs[0]

    def watch_rounding(self, term: Any, returned: Any) -> Any:
        """A term that a custom rule `returned`, which raises if the others vanish beside it when rounded."""
        if not self.strict or term is None or not dtypes.is_half(dtype := returned.dtype):
            return term
        place = self.place

        def check(total: Value, others: Value) -> None:
            with watching(None):
                total, others, narrow = map(arithmetic.stop_gradient, (total, others, returned))
                is_alone = ~anywhere(widen(convert(total, dtype)) != widen(narrow))
                fault = f"a whole term of a gradient was lost in rounding its sum to {dtype}"
                _forbid(is_alone & anywhere(others != 0), place, fault)

        return vjp.WatchedSum(term, check)

    def mark_kink(self, operation: str, x: Value, mask: Callable[[], Value]) -> None:
        if self.strict and (place := _place_of(operation, sys._getframe(1))) is not None:
            _check_kink([x], mask, place)


# What runs under these is part of a rule or a tape, which has its checks already. A rule may also make a NaN
# that a zero then beats.
_INTERNAL = [f.__code__ for f in (Debugger.__call__, _check_kink, Tape.replay, vjp.Backward.__call__)]


def _place_of(name: str, frame: FrameType | None) -> str | None:
    """The message for a fault of this call, or None if it does not come from a line of the user's."""
    summing = False
    while frame is not None and is_library(frame.f_code.co_filename):
        if frame.f_code is vjp.accumulate.__code__:
            name, summing = "a sum of cotangents", True
        elif frame.f_code in _INTERNAL and not (summing and frame.f_code is _INTERNAL[-1]):
            return None
        frame = frame.f_back
    if frame is None:
        return None
    return f"{name}: \0, at\n{SourceLine(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)}"


def debug_nans(enabled: bool = True, *, strict: bool = False) -> AbstractContextManager[None]:
    """A context in which the first operation to make a NaN, forward or backward, raises `NaNError`.

    The error, a `FloatingPointError`, names the line that the operation came from. With `strict`, it is also
    raised where a zero beat an infinite or NaN slope, where a second derivative is taken at a kink, and where
    a half-precision gradient loses a whole term. Inside, this thread runs compiled functions op by op.

    >>> import fandhe.numpy as xp
    >>> with debug_nans():  # doctest: +ELLIPSIS
    ...     xp.log(xp.asarray(-1.0))
    Traceback (most recent call last):
    fandhe.core.errors.NaNError: log: this operation made a NaN, at...
    """
    return watching(Debugger(strict) if enabled else None)
