"""Line searches, which choose how far to go along the updates. They take the same steps as optax's."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import fandhe.numpy as xp
from fandhe import debug, tree
from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ArgumentError
from fandhe.core.pytree import Tree
from fandhe.numpy.operands import check_choice
from fandhe.optim.tree_utils import tree_add_scale, tree_get, tree_scale, tree_vdot, tree_where
from fandhe.optim.updates import (
    GradientTransformationExtraArgs,
    as_working_dtype,
    cast_like,
    check_options,
    check_params,
    check_state,
    new_count,
    scalar_dtype,
)
from fandhe.transforms.control.branches import cond
from fandhe.transforms.control.loops import while_loop
from fandhe.transforms.reverse import value_and_grad

__all__ = ["scale_by_backtracking_linesearch", "scale_by_zoom_linesearch", "value_and_grad_from_state"]


class LinesearchState(NamedTuple):
    """The last step size, the value and the gradient where it led, and how the search went."""

    learning_rate: Array
    value: Array
    grad: Tree
    info: Any


class BacktrackingLinesearchInfo(NamedTuple):
    num_linesearch_steps: Array
    decrease_error: Array


class ZoomLinesearchInfo(NamedTuple):
    num_linesearch_steps: Array
    decrease_error: Array
    curvature_error: Array


class _Point(NamedTuple):
    step: Array
    value: Array
    slope: Array


def real_dot(x: Tree, y: Tree) -> Array:
    return xp.real(tree_vdot(x, y))


def _first_state(name: str, params: Tree, keeps_grad: bool, info: Any) -> LinesearchState:
    dtype = scalar_dtype(f"{name}.init", params)
    grad = tree.map(lambda p: xp.zeros_like(as_working_dtype(xp.asarray(p))), params) if keeps_grad else None
    value, *errors = (xp.full((), math.inf, dtype) for _ in info._fields)
    return LinesearchState(xp.ones((), dtype), value, grad, info(new_count(), *errors))


class _Line:
    """The objective along the updates. `extra` has the keyword arguments of `update`."""

    def __init__(self, name: str, updates: Tree, state: Tree, params: Tree, extra: dict[str, Any]) -> None:
        operation = f"{name}.update"
        check_state(operation, state, LinesearchState)
        check_params(operation, params)
        if not extra.keys() >= {"value", "grad", "value_fn"}:
            raise ArgumentError(
                f"{operation}: a line search needs the objective. "
                "Write opt.update(grad, state, params, value=value, grad=grad, value_fn=f)."
            )
        self.options, self.dtype = dict(extra), xp.result_type(state.value)
        value, self.grad, self.function = map(self.options.pop, ("value", "grad", "value_fn"))
        self.updates, self.params = updates, params
        self.start = self._point(0, value, self.grad)

    def number(self, x: ArrayLike) -> Array:
        return xp.astype(x, self.dtype, copy=False)

    def _point(self, step: ArrayLike, value: ArrayLike, grad: Tree) -> _Point:
        return _Point(*map(self.number, (step, value, real_dot(grad, self.updates))))

    def _moved(self, step: Array) -> Tree:
        return cast_like(tree_add_scale(self.params, step, self.updates), self.params)

    def value_at(self, step: Array) -> Array:
        return self.number(self.function(self._moved(step), **self.options))

    def at(self, step: Array) -> tuple[_Point, Tree]:
        value, grad = value_and_grad(lambda x: self.function(x, **self.options))(self._moved(step))
        return self._point(step, value, grad), grad


def _violation(excess: Array) -> Array:
    return xp.where(xp.isnan(excess), math.inf, xp.maximum(excess, 0))


def _report(name: str, failed: Array, step: Array, info: Any) -> None:
    fields = ", ".join(f"{field}={{}}" for field in info._fields)
    message = f"{name}: no step met the conditions, so the step is {{}} ({fields})."
    cond(failed, lambda: debug.print(message, step, *info), lambda: None)


@dataclass(frozen=True, eq=False)
class _Backtracking:
    most_steps: int
    slope_rtol: float
    decrease_factor: float
    increase_factor: float
    max_learning_rate: float
    atol: float
    rtol: float
    store_grad: bool
    verbose: bool

    name = "scale_by_backtracking_linesearch"

    def init(self, params: Tree) -> Tree:
        return _first_state(self.name, params, self.store_grad, BacktrackingLinesearchInfo)

    def update(self, updates: Tree, state: Tree, params: Tree = None, **extra: Any) -> tuple[Tree, Tree]:
        line = _Line(self.name, updates, state, params, extra)

        def goes_on(carry: Any) -> Any:
            count, _, _, error = carry
            return (error > self.atol) & (count <= self.most_steps)

        def shorten(carry: Any) -> Any:
            count, step, _, _ = carry
            step = line.number(xp.where(count > 0, step * self.decrease_factor, step))
            value = line.value_at(step)
            excess = value - (1 + self.rtol) * line.start.value - step * self.slope_rtol * line.start.slope
            return count + 1, step, value, line.number(_violation(excess))

        first = line.number(xp.minimum(state.learning_rate * self.increase_factor, self.max_learning_rate))
        carry = new_count(), first, line.start.value, line.number(math.inf)
        count, step, value, error = while_loop(goes_on, shorten, carry)
        grad = cast_like(line.at(step)[1], state.grad) if self.store_grad else None
        step, info = xp.where(xp.isinf(error), 0, step), BacktrackingLinesearchInfo(count, error)
        if self.verbose:
            _report(self.name, error > self.atol, step, info)
        return tree_scale(step, updates), LinesearchState(step, value, grad, info)


def scale_by_backtracking_linesearch(
    max_backtracking_steps: int,
    slope_rtol: float = 1e-4,
    decrease_factor: float = 0.8,
    increase_factor: float = 1.5,
    max_learning_rate: float = 1.0,
    atol: float = 0.0,
    rtol: float = 0.0,
    store_grad: bool = False,
    verbose: bool = False,
) -> GradientTransformationExtraArgs:
    """Shortens the step until the objective falls enough (Armijo's condition).

    `update` needs `value=`, `grad=` and `value_fn=`, and passes any other keywords to `value_fn`.
    `store_grad` is for `value_and_grad_from_state`, and `verbose` prints a line when the search fails.
    """
    check_options(_Backtracking.name, max_backtracking_steps=max_backtracking_steps, atol=atol, rtol=rtol)
    check_options(_Backtracking.name, below=1, decrease_factor=decrease_factor, slope_rtol=slope_rtol)
    options = slope_rtol, decrease_factor, increase_factor, max_learning_rate, atol, rtol, store_grad, verbose
    search = _Backtracking(max_backtracking_steps, *options)
    return GradientTransformationExtraArgs(search.init, search.update)


class _Search(NamedTuple):
    """`low` is the better end of the interval, and `spare` a third point for a cubic to pass through."""

    info: ZoomLinesearchInfo
    last: tuple[_Point, Tree]
    # A point that lowers the objective enough, to fall back on.
    safe: tuple[_Point, Tree]
    low: _Point
    high: _Point
    spare: _Point
    bracketed: Array
    done: Array
    failed: Array


def _interpolate(low: _Point, high: _Point, spare: _Point) -> Array:
    """The minimum of a cubic or else a quadratic, if it lies well inside the interval, or else the middle."""
    width, other = high.step - low.step, spare.step - low.step
    # Each is `c2 + c3 * t` at its own `t`, for the cubic `low.value + low.slope * t + c2 * t**2 + c3 * t**3`.
    bend, other_bend = (
        (p.value - low.value - low.slope * t) / (t * t) for p, t in ((high, width), (spare, other))
    )
    c3 = (bend - other_bend) / (width - other)
    c2 = bend - c3 * width
    cubic = (xp.sqrt(c2 * c2 - 3 * c3 * low.slope) - c2) / (3 * c3)
    quadratic = -low.slope / (2 * bend)
    offset = xp.where(xp.abs(quadratic / width - 0.5) < 0.4, quadratic, width / 2)
    return low.step + xp.where(xp.abs(cubic / width - 0.5) < 0.3, cubic, offset)


@dataclass(frozen=True, eq=False)
class _Zoom:
    """Nocedal and Wright's algorithms 3.5 and 3.6 as one loop, so that the objective is compiled once."""

    most_steps: int
    longest: float | None
    tol: float
    increase_factor: float
    slope_rtol: float
    curv_rtol: float
    approx_dec_rtol: float | None
    precision: float
    keeps_guess: bool
    verbose: bool

    name = "scale_by_zoom_linesearch"

    def init(self, params: Tree) -> Tree:
        return _first_state(self.name, params, True, ZoomLinesearchInfo)

    def _errors(self, start: _Point, new: _Point) -> tuple[Array, Array]:
        """By how much a point misses each of the strong Wolfe conditions."""
        rise = new.value - start.value
        decrease = rise - self.slope_rtol * new.step * start.slope
        if self.approx_dec_rtol is not None:
            # Near a minimum, slopes keep digits that values lose (Hager and Zhang, 2006).
            by_slope = new.slope - (2 * self.slope_rtol - 1) * start.slope
            by_value = rise - self.approx_dec_rtol * xp.abs(start.value)
            decrease = xp.minimum(decrease, xp.maximum(by_slope, by_value))
        return _violation(decrease), _violation(xp.abs(new.slope) - self.curv_rtol * xp.abs(start.slope))

    def _advance(self, line: _Line, guess: Array, old: _Search) -> _Search:
        count, zooming, previous = old.info.num_linesearch_steps, old.bracketed, old.last[0]
        longest = math.inf if self.longest is None else self.longest
        longer = xp.minimum(xp.where(count == 0, guess, previous.step * self.increase_factor), longest)
        step = line.number(xp.where(zooming, _interpolate(old.low, old.high, old.spare), longer))
        last = new, _ = line.at(step)
        decrease, curvature = self._errors(line.start, new)
        is_safe = (decrease <= self.tol) & (~zooming | (new.value < old.safe[0].value))
        safe = tree_where(is_safe, last, old.safe)

        # Until there is an interval, its low end is the previous point and its high end lies beyond the new.
        low = tree_where(zooming, old.low, previous)
        overshot = (decrease > 0) | ((new.value >= low.value) & (count > 0))
        turned = ~overshot & (new.slope * xp.where(zooming, old.high.step - low.step, 1) >= 0)
        high = tree_where(overshot, new, tree_where(turned, low, old.high))
        new_low = tree_where(overshot, low, new)
        spare = tree_where(zooming, tree_where(overshot | turned, old.high, low), new_low)

        bracketed = zooming | overshot | turned
        done = (xp.maximum(decrease, curvature) <= self.tol) | (~bracketed & (step >= longest))
        narrow = zooming & (xp.abs(old.high.step - low.step) <= self.precision) & (safe[0].step > 0)
        failed = ~done & (narrow | (count + 1 >= self.most_steps))
        info = ZoomLinesearchInfo(count + 1, decrease, curvature)
        result: _Search = cast_like(
            _Search(info, last, safe, new_low, high, spare, bracketed, done, failed), old
        )
        return result

    def update(self, updates: Tree, state: Tree, params: Tree = None, **extra: Any) -> tuple[Tree, Tree]:
        line = _Line(self.name, updates, state, params, extra)
        guess = line.number(state.learning_rate if self.keeps_guess else 1)
        origin, no = (line.start, cast_like(line.grad, state.grad)), xp.asarray(False)
        info = ZoomLinesearchInfo(new_count(), line.number(math.inf), line.number(math.inf))
        start = _Search(info, origin, origin, line.start, line.start, line.start, no, no, no)
        end = while_loop(lambda s: ~(s.done | s.failed), lambda s: self._advance(line, guess, s), start)
        retreats = end.failed & ((end.safe[0].step > 0) | xp.isinf(end.info.decrease_error))
        point, grad = tree_where(retreats, end.safe, end.last)
        if self.verbose:
            _report(self.name, end.failed, point.step, end.info)
        return tree_scale(point.step, updates), LinesearchState(point.step, point.value, grad, end.info)


def scale_by_zoom_linesearch(
    max_linesearch_steps: int,
    max_learning_rate: float | None = None,
    tol: float = 0.0,
    increase_factor: float = 2.0,
    slope_rtol: float = 1e-4,
    curv_rtol: float = 0.9,
    approx_dec_rtol: float | None = 1e-6,
    stepsize_precision: float = 1e-5,
    initial_guess_strategy: str = "keep",
    verbose: bool = False,
) -> GradientTransformationExtraArgs:
    """Finds a step that meets the strong Wolfe conditions, by bracketing one and then interpolating.

    `update` needs `value=`, `grad=` and `value_fn=`, and passes any other keywords to `value_fn`. The first
    guess is the last step size with "keep", and 1 with "one". `verbose` prints a line when the search fails.
    """
    check_choice(_Zoom.name, "initial_guess_strategy", initial_guess_strategy, ("keep", "one"))
    check_options(_Zoom.name, max_linesearch_steps=max_linesearch_steps, tol=tol, slope_rtol=slope_rtol)
    options = tol, increase_factor, slope_rtol, curv_rtol, approx_dec_rtol, stepsize_precision
    search = _Zoom(
        max_linesearch_steps, max_learning_rate, *options, initial_guess_strategy == "keep", verbose
    )
    return GradientTransformationExtraArgs(search.init, search.update)


def value_and_grad_from_state(value_fn: Callable[..., Any]) -> Callable[..., tuple[Array, Tree]]:
    """`value_and_grad(value_fn)`, which reuses what a line search left in the optimiser's `state=`."""

    def reusing(params: Tree, *args: Any, state: Tree, **kwargs: Any) -> tuple[Array, Tree]:
        search = tree_get(state, "LinesearchState")
        if search is None or search.grad is None:
            raise ArgumentError(
                "value_and_grad_from_state: the state holds no value and gradient. Use a zoom line search, "
                "or a backtracking one with store_grad=True."
            )
        stored = search.value, search.grad

        def compute() -> Any:
            return cast_like(value_and_grad(lambda x: value_fn(x, *args, **kwargs))(params), stored)

        result: tuple[Array, Tree] = cond(xp.isfinite(search.value), lambda: stored, compute)
        return result

    return reusing
