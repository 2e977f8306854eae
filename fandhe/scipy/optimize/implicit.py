"""Gives a root or a minimum its derivatives, by the implicit function theorem."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

import fandhe.numpy as xp
from fandhe.core.array import Array
from fandhe.core.errors import ConvergenceError, UnsupportedError
from fandhe.core.trace import open_traces
from fandhe.scipy.iteration import Function, dense_solve, generic_direction, require
from fandhe.transforms.implicit import at_root, without_derivatives
from fandhe.transforms.jacobians import hessian, jacrev
from fandhe.transforms.reverse import grad

# With more unknowns, the linear systems are solved without their matrices.
MAX_DENSE = 512


def _solve(operation: str, linear: Function, right: Array, *, definite: bool = False) -> Array:
    if right.size <= MAX_DENSE:
        return dense_solve(linear, right)
    from fandhe.scipy.sparse import linalg

    shape, size = right.shape, right.size
    operator = linalg.LinearOperator(
        (size, size), lambda x: xp.reshape(linear(xp.reshape(x, shape)), (-1,)), dtype=right.dtype
    )
    method = linalg.cg if definite else functools.partial(linalg.gmres, restart=100)
    x, info = method(operator, xp.reshape(right, (-1,)), rtol=1e-10)
    require(operation, info == 0, "the linear system for the derivative did not converge.", ConvergenceError)
    return xp.reshape(x, shape)


def _is_solution(step: Array, x: Array, start: Array, converged: Array, reach: Array) -> Array:
    """Whether Newton's `step` from `x` is short.

    A solver may stop at a jump or on a plateau, and call that success: the step must then be within `reach`.
    It may also report a loss of precision at a good solution, which counts if the step is much shorter.
    """
    size = xp.maximum(xp.abs(x), xp.abs(start))
    strict = 1e-6 * size + 1e-8 * xp.minimum(xp.max(size), 1)
    return xp.abs(step) <= xp.where(converged, xp.maximum(reach, strict), strict)


def _reach(x: Array, start: Array) -> Array:
    return 1e-2 * xp.maximum(xp.maximum(xp.abs(x), xp.abs(start)), 1)


def at_elementwise_root(operation: str, f: Function, x: Any, start: Any, converged: Any, reach: Any) -> Any:
    """For a scalar function, or an array of independent ones."""

    def divide(linear: Function, right: Array) -> Any:
        return right / linear(xp.ones_like(right))

    def vouch(newton_step: Function, x: Array, *evidence: Array) -> Array:
        return _is_solution(newton_step(), x, *evidence)

    def divide_if_diagonal(linear: Function, right: Array) -> Any:
        direction = generic_direction(xp.ones_like(xp.zeros(right.shape, dtype=right.dtype)))
        direction = direction * (1 + 1j) if right.dtype.kind == "c" else direction
        coupled = xp.abs(divide(linear, linear(direction)) - direction) > 1e-6
        advice = "each result of the function must depend on its own element alone. Use fsolve for a system."
        require(operation, ~coupled, advice, UnsupportedError)
        return divide(linear, right)

    x = xp.asarray(x)
    solve = divide if x.size == 1 and x.dtype.kind != "c" else divide_if_diagonal
    return at_root(operation, f, x, solve, vouch, start, converged, reach)


def at_system_root(
    operation: str, f: Function, x: Any, start: Array, converged: Any, *, definite: bool = False
) -> Any:
    """Only as many entries of `x` as `start` has are checked. Any others are multipliers."""

    def vouch(newton_step: Function, x: Array, start: Array, converged: Array) -> Array:
        step, x = newton_step(), xp.reshape(x, (-1,))[: start.size]
        return _is_solution(xp.reshape(step, (-1,))[: start.size], x, start, converged, _reach(x, start))

    solve = functools.partial(_solve, operation, definite=definite)
    return at_root(operation, f, xp.asarray(x), solve, vouch, xp.reshape(start, (-1,)), converged)


def _presses(distance: Array, force: Array, curvature: Any, reach: Any) -> Any:
    """Whether a bound is active: it is near, and a Newton step towards it would cross it.

    Interior methods stop short of an active bound. The second test does not depend on the units.
    """
    return (force > 0) & (distance <= reach) & (distance * curvature <= force)


def at_minimum(
    operation: str, objective: Function, x: Any, start: Array, converged: Any, bounds: Any = None
) -> Any:
    """For a vector `x`, and a pair of lower and upper `bounds`. An entry at its bound moves with that."""
    x, slope = xp.asarray(x), grad(objective)
    if not open_traces():
        return x
    if bounds is None:
        return at_system_root(operation, slope, x, start, converged, definite=True)
    lower, upper = bounds

    def active() -> tuple[Array, Array]:
        force, curvature, reach = slope(x), xp.zeros(()), 1e-6 * _reach(x, start)
        if x.size <= MAX_DENSE:
            curvature, reach = xp.linalg.diagonal(hessian(objective)(x)), _reach(x, start)
        below = _presses(x - lower, force, curvature, reach) | (lower == upper)
        return below, below | _presses(upper - x, -force, curvature, reach)

    at_lower, held = without_derivatives(operation, active)
    bound = xp.where(at_lower, lower, upper)

    def residual(x: Array) -> Array:
        return xp.where(held, x - bound, slope(xp.where(held, bound, x)))

    return at_system_root(operation, residual, x, start, converged, definite=True)


def at_constrained_minimum(
    operation: str, objective: Function, x: Any, start: Array, converged: Any, values: Function, bounds: Any
) -> Any:
    """For `lower <= values(x) <= upper`, from the Karush-Kuhn-Tucker conditions of the active constraints."""
    x, (lower, upper) = xp.asarray(x), bounds
    if not open_traces():
        return x

    def active() -> tuple[Array, ...]:
        now, rows, force = values(x), jacrev(values)(x), grad(objective)(x)
        lengths = xp.linalg.vector_norm(rows, axis=1)
        lengths = xp.where(lengths > 0, lengths, 1)
        normals, at_lower = rows / lengths[:, None], now - lower <= upper - now
        distance = xp.where(at_lower, now - lower, upper - now) / lengths
        reach = xp.max(_reach(x, start)) / 10

        def forces(among: Array) -> Any:
            return force @ xp.linalg.pinv(xp.where(among[:, None], normals, 0), rtol=1e-10)

        curvature = xp.sum((normals @ hessian(objective)(x)) * normals, axis=1)
        pushing = xp.where(at_lower, 1, -1) * forces((distance <= reach) | (lower == upper))
        held = _presses(distance, pushing, curvature, reach) | (lower == upper)
        stiffness = xp.max(xp.abs(curvature)) + xp.max(xp.abs(force)) / reach
        return at_lower, held, lengths, forces(held), xp.where(stiffness > 0, stiffness, 1)

    at_lower, held, lengths, found, stiffness = without_derivatives(operation, active)
    bound, size = xp.where(held, xp.where(at_lower, lower, upper), 0), x.size

    def residual(both: Array) -> Array:
        x, multipliers = both[:size], xp.where(held, both[size:], 0)
        slope = grad(lambda x: objective(x) - xp.sum(multipliers * values(x) / lengths))(x)
        # The last term keeps the system regular where more constraints meet than there are unknowns.
        gap = (values(x) - bound) / lengths + 1e-13 * (multipliers - found) / stiffness
        return xp.concat([slope, xp.where(held, gap, both[size:])])

    return at_system_root(operation, residual, xp.concat([x, found]), start, converged)[:size]


def is_unbounded(lower: Array, upper: Array) -> bool:
    """Whether the bounds are constants that exclude nothing."""
    constant = all(isinstance(each._value, np.ndarray) for each in (lower, upper))
    return constant and bool(xp.all(lower == -np.inf) & xp.all(upper == np.inf))
