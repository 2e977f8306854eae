"""Recursive filters: a convolution with the numerator, and then the recurrence of the denominator."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import fandhe.numpy as xp
from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ArgumentError, ShapeError
from fandhe.core.spec import describe
from fandhe.numpy.compaction import is_known_true
from fandhe.numpy.operands import as_array, check_choice, inexact_dtype, normalize_axis, working_dtype
from fandhe.scipy.iteration import is_known, require
from fandhe.scipy.options import refuse
from fandhe.scipy.recurrence import recur
from fandhe.scipy.stencils import oriented, window_sums


def _floating(operation: str, *xs: ArrayLike) -> list[Any]:
    """The operands in one inexact dtype. None stays."""
    arrays = [None if x is None else as_array(operation, x) for x in xs]
    dtype = working_dtype(inexact_dtype(xp.result_type(*(x for x in arrays if x is not None))))
    return [None if x is None else xp.astype(x, dtype) for x in arrays]


def _normalised(operation: str, b: Array, a: Array) -> tuple[Array, Array]:
    """The numerator, and the denominator after its leading 1."""
    if max(b.ndim, a.ndim) > 1 or not b.size or not a.size:
        raise ShapeError(f"{operation}: b is {describe(b)} and a is {describe(a)}. Both must be vectors.")
    b, a = xp.reshape(b, (-1,)), xp.reshape(a, (-1,))
    require(operation, a[0] != 0, "the first coefficient of a must not be 0.")
    return b / a[0], a[1:] / a[0]


def _to_length(x: Array, n: int) -> Array:
    """`x`, cut or padded with zeros along its last axis."""
    return x[..., :n] if x.shape[-1] >= n else xp.pad(x, {-1: (0, n - x.shape[-1])})


def _convolved(taps: Array, x: Array, after: int = 0) -> Array:
    """The start of the convolution along the last axis: as long as `x`, and `after` more."""
    padded = xp.pad(x, {-1: (taps.size - 1, after)})
    return window_sums(padded, oriented(taps[::-1], x.ndim - 1, x.ndim))


def _carried(taps: Array, x: Array, order: int) -> Array:
    """The `order` elements of the convolution that lie past the end of `x`."""
    end = x[..., max(x.shape[-1] - order, 0) :]
    return _convolved(taps, end, order)[..., end.shape[-1] :]


def _filter(b: Array, a: Array, x: Array, state: Array | None) -> tuple[Array, Any]:
    """The result along the last axis, and the final state of the transposed direct form II, if it has one."""
    n, forced = x.shape[-1], _convolved(b, x)
    if state is None:
        return recur(a, forced, -1), None
    order = state.shape[-1]
    y = recur(a, forced + _to_length(state, n), -1)
    final = _carried(b, x, order) - _carried(xp.pad(a, (1, 0)), y, order)
    return y, final + _to_length(state[..., n:], order)


def lfilter(b: ArrayLike, a: ArrayLike, x: ArrayLike, axis: int = -1, zi: ArrayLike = None) -> Any:
    """`x` filtered by the rational function `b / a`. With the initial state `zi`, also the final state.

    >>> lfilter([1.0], [1.0, -0.5], [1.0, 0.0, 0.0])
    Array([1.  , 0.5 , 0.25], dtype=float64)
    """
    top, bottom, signal, state = _floating("lfilter", b, a, x, zi)
    top, bottom = _normalised("lfilter", top, bottom)
    axis = normalize_axis("lfilter", axis, signal.ndim)
    if state is not None:
        order = max(top.size - 1, bottom.size)
        shape = (*signal.shape[:axis], order, *signal.shape[axis + 1 :])
        fits = state.ndim == signal.ndim and state.shape[axis] == order
        if not fits or any(size not in (1, wanted) for size, wanted in zip(state.shape, shape, strict=True)):
            raise ShapeError(f"lfilter: zi must have the shape {shape}, not {state.shape}.")
        state = xp.moveaxis(state, axis, -1)
    y, final = _filter(top, bottom, xp.moveaxis(signal, axis, -1), state)
    return (
        xp.moveaxis(y, -1, axis) if zi is None else (xp.moveaxis(y, -1, axis), xp.moveaxis(final, -1, axis))
    )


def _steady_state(operation: str, b: Array, a: Array) -> tuple[Array, Array]:
    """The state and the output that an input of ones leads to."""
    require(operation, 1 + xp.sum(a) != 0, "a filter with a pole at 1 has no steady state.")
    gain, order = xp.sum(b) / (1 + xp.sum(a)), max(b.size - 1, a.size)
    return xp.cumsum((_to_length(b[1:], order) - gain * _to_length(a, order))[::-1])[::-1], gain


def lfilter_zi(b: ArrayLike, a: ArrayLike) -> Array:
    """The state of `lfilter` after an input that has always been 1."""
    top, bottom = _floating("lfilter_zi", b, a)
    while bottom.size > 1 and is_known_true(bottom[0] == 0):
        bottom = bottom[1:]
    return _steady_state("lfilter_zi", *_normalised("lfilter_zi", top, bottom))[0]


def _sections(operation: str, sos: Array) -> list[tuple[Array, Array]]:
    """The leading 1 of a denominator is no parameter, so its derivative is 0."""
    sos = xp.atleast_2d(sos)
    if sos.ndim != 2 or sos.shape[1] != 6 or not sos.size:
        raise ShapeError(f"{operation}: sos must have the shape (sections, 6), not {sos.shape}.")
    require(operation, sos[:, 3] == 1, "sos[:, 3] should be all ones.")
    return [(row[:3], row[4:]) for row in xp.unstack(sos)]


def sosfilt(sos: ArrayLike, x: ArrayLike, axis: int = -1, zi: ArrayLike = None) -> Any:
    """`x` filtered by each second-order section in turn. With the initial state `zi`, also the last."""
    rows, signal, states = _floating("sosfilt", sos, x, zi)
    sections, axis = _sections("sosfilt", rows), normalize_axis("sosfilt", axis, signal.ndim)
    shape = (len(sections), *signal.shape[:axis], 2, *signal.shape[axis + 1 :])
    if zi is not None and states.shape != shape:
        raise ShapeError(f"sosfilt: zi must have the shape {shape}, not {states.shape}.")
    y, finals = xp.moveaxis(signal, axis, -1), []
    for k, (b, a) in enumerate(sections):
        y, final = _filter(b, a, y, None if zi is None else xp.moveaxis(states[k], axis, -1))
        finals.append(final)
    y = xp.moveaxis(y, -1, axis)
    return y if zi is None else (y, xp.moveaxis(xp.stack(finals), -1, axis + 1))


def _steady_states(operation: str, sections: list[tuple[Array, Array]]) -> list[Array]:
    level: Any = 1
    states = []
    for section in sections:
        state, gain = _steady_state(operation, *section)
        states.append(level * state)
        level = level * gain
    return states


def sosfilt_zi(sos: ArrayLike) -> Array:
    """The state of `sosfilt` after an input that has always been 1."""
    (rows,) = _floating("sosfilt_zi", sos)
    if rows.ndim != 2 or rows.shape[1] != 6:
        raise ShapeError(f"sosfilt_zi: sos must have the shape (sections, 6), not {rows.shape}.")
    sections = [_normalised("sosfilt_zi", row[:3], row[3:]) for row in xp.unstack(rows)]
    return xp.stack(_steady_states("sosfilt_zi", sections))


def _both_ways(
    operation: str, sections: list[tuple[Array, Array]], x: Array, padtype: str | None, edge: Any, room: int
) -> Array:
    """Filters the last axis forward and back, after extending it by `edge`, which is at most `room`.

    `edge` may be traced. Each pass starts in a steady state, so repeating its first input changes nothing.
    """
    check_choice(operation, "padtype", padtype, ("even", "odd", "constant", None))
    if padtype is None or room <= 0:
        edge = room = 0
    n, states = x.shape[-1], _steady_states(operation, sections)
    require(operation, n > edge, f"the signal has {n} points, and must be longer than padlen.", ShapeError)
    offsets = xp.minimum(xp.arange(1, room + 1), xp.minimum(edge, n - 1))
    extend: Callable[[Array, Array], Array] = {
        "even": lambda end, inner: inner,
        "constant": lambda end, inner: xp.broadcast_to(end, inner.shape),
    }.get(padtype or "", lambda end, inner: 2 * end - inner)

    def one_way(y: Array) -> Array:
        level = y[..., :1]
        for (b, a), state in zip(sections, states, strict=True):
            y = recur(a, _convolved(b, y) + _to_length(level * state, y.shape[-1]), -1)
        return y

    before, after = extend(x[..., :1], x[..., offsets[::-1]]), extend(x[..., -1:], x[..., n - 1 - offsets])
    y = one_way(xp.concat([before, x, after], axis=-1))[..., room:]
    y = xp.concat([y[..., :n], y[..., n - 1 + offsets]], axis=-1)
    return one_way(y[..., ::-1])[..., room:][..., ::-1]


def filtfilt(
    b: ArrayLike,
    a: ArrayLike,
    x: ArrayLike,
    axis: int = -1,
    padtype: str | None = "odd",
    padlen: int | None = None,
    method: str = "pad",
    irlen: int | None = None,
) -> Array:
    """`x` filtered forward and then back, with no phase shift. The method "gust" needs `fd.adapt`."""
    if method not in ("pad", "gust"):
        raise ArgumentError(f"filtfilt: method must be 'pad' or 'gust', not {method!r}.")
    refuse("filtfilt", method=method == "gust")
    top, bottom, signal = _floating("filtfilt", b, a, x)
    axis = normalize_axis("filtfilt", axis, signal.ndim)
    edge = 3 * max(top.size, bottom.size) if padlen is None else padlen
    sections = [_normalised("filtfilt", top, bottom)]
    return xp.moveaxis(
        _both_ways("filtfilt", sections, xp.moveaxis(signal, axis, -1), padtype, edge, edge), -1, axis
    )


def sosfiltfilt(
    sos: ArrayLike, x: ArrayLike, axis: int = -1, padtype: str | None = "odd", padlen: int | None = None
) -> Array:
    """`filtfilt` for second-order sections."""
    rows, signal = _floating("sosfiltfilt", sos, x)
    sections, axis = _sections("sosfiltfilt", rows), normalize_axis("sosfiltfilt", axis, signal.ndim)
    edge: Any = padlen
    if (room := padlen) is None:
        room = 3 * (2 * len(sections) + 1)
        edge = room - 3 * xp.min(xp.sum(xp.atleast_2d(rows)[:, 2::3] == 0, axis=0))
        room = int(edge) if is_known(edge) else room
    y = _both_ways("sosfiltfilt", sections, xp.moveaxis(signal, axis, -1), padtype, edge, room)
    return xp.moveaxis(y, -1, axis)
