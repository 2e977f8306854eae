"""The steps of the Krylov methods. They are never differentiated."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import fandhe.numpy as xp
from fandhe.core.array import Array
from fandhe.primitives.linalg.solve import solve
from fandhe.transforms.control.loops import while_loop

Product = Callable[[Array], Array]


class System(NamedTuple):
    product: Product
    precondition: Product
    b: Array
    # The norm of the residual at which to stop.
    goal: Array


# The estimate, its residual, and whatever else the method carries from step to step.
State = tuple[Any, ...]
# The first state's further parts, and the function that takes a step.
Method = Callable[[System], tuple[State, Callable[..., State]]]


def length(x: Array) -> Array:
    return xp.sqrt(xp.real(xp.vecdot(x, x)))


def conjugate_gradients(system: System) -> tuple[State, Callable[..., State]]:
    def step(x: Array, r: Array, direction: Array, last_rho: Array) -> State:
        z = system.precondition(r)
        rho = xp.vecdot(r, z)
        direction = z + rho / last_rho * direction
        moved = system.product(direction)
        alpha = rho / xp.vecdot(direction, moved)
        return x + alpha * direction, r - alpha * moved, direction, rho

    return (xp.zeros_like(system.b), xp.ones((), system.b.dtype)), step


def stabilised_biconjugate_gradients(system: System) -> tuple[State, Callable[..., State]]:
    """Van der Vorst's method (1992). Where it would break down, it starts afresh from the residual."""
    eps = float(np.finfo(system.b.dtype).eps)

    def step(x: Array, r: Array, shadow: Array, carried: Array, factor: Array) -> State:
        is_fresh = ~(abs(xp.vecdot(shadow, r)) > eps * length(shadow) * length(r)) | ~xp.isfinite(factor)
        shadow = xp.where(is_fresh, r, shadow)
        rho = xp.vecdot(shadow, r)
        direction = r + xp.where(is_fresh, 0, rho * factor) * carried
        first = system.precondition(direction)
        v = system.product(first)
        alpha = rho / xp.vecdot(shadow, v)
        half = r - alpha * v
        second = system.precondition(half)
        t = system.product(second)
        omega = xp.where(length(half) <= system.goal, 0, xp.vecdot(t, half) / xp.vecdot(t, t))
        return (
            x + alpha * first + omega * second,
            half - omega * t,
            shadow,
            direction - omega * v,
            alpha / (rho * omega),
        )

    zeros = xp.zeros_like(system.b)
    return (zeros, zeros, xp.zeros((), zeros.dtype)), step


def minimal_residuals(restart: int, system: System) -> tuple[State, Callable[..., State]]:
    """A step is one cycle of GMRES. It is preconditioned on the right, so it minimises the true residual."""
    dtype, places = system.b.dtype, np.arange(restart + 1)

    def extend(state: State) -> State:
        j, basis, triangle, rotations = state
        w, column = system.product(system.precondition(xp.copy(basis[j]))), xp.zeros(restart + 1, dtype)
        for _ in range(2):  # Classical Gram-Schmidt needs a second pass to stay orthogonal.
            overlap = xp.conj(basis @ xp.conj(w))
            w, column = w - overlap @ basis, column + overlap
        rest = length(w)
        basis[j + 1] = w / xp.where(rest > 0, rest, 1)
        column = rotations @ column
        pivot = xp.hypot(abs(column[j]), rest)
        cosine, sine = column[j] / pivot, rest / pivot
        top, bottom = xp.copy(rotations[j]), xp.copy(rotations[j + 1])
        rotations[j], rotations[j + 1] = xp.conj(cosine) * top + sine * bottom, cosine * bottom - sine * top
        triangle[j] = xp.where(j == places, pivot, column)[:-1]
        return j + 1, basis, triangle, rotations

    def step(x: Array, r: Array) -> State:
        size, basis = length(r), xp.zeros((restart + 1, r.size), dtype)
        basis[0] = r / size
        start = 0, basis, xp.eye(restart, dtype=dtype), xp.eye(restart + 1, dtype=dtype)
        j, basis, triangle, rotations = while_loop(
            lambda s: (s[0] < restart) & (size * abs(s[3][s[0], 0]) > system.goal), extend, start
        )
        target = xp.where(j > places[:-1, None], size * rotations[:-1, :1], 0)
        weights = Array(solve(triangle.T._value, target._value, "upper"))[:, 0]
        x = x + system.precondition(weights @ basis[:-1])
        return x, system.b - system.product(x)

    return (), step
