"""What the iterative solvers share: loops that run in Python while they can, and derivatives at the end."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

import fandhe.numpy as xp
from fandhe import tree
from fandhe.core.array import Array
from fandhe.core.devices import is_traced
from fandhe.core.errors import ArgumentError, ConvergenceError
from fandhe.core.pytree import Tree
from fandhe.core.spec import Value
from fandhe.core.tape import Tape
from fandhe.interpreters.jvp import recording
from fandhe.interpreters.lazy import LazyTrace
from fandhe.primitives import arithmetic, checks
from fandhe.primitives.linalg.solve import solve
from fandhe.transforms.boundary import Call, Flat, map_arrays
from fandhe.transforms.control.loops import while_loop
from fandhe.transforms.forward import jvp
from fandhe.transforms.vmap import vmap

Function = Callable[..., Any]
State = dict[str, Any]

EPS = float(np.finfo(np.float64).eps)


def is_known(x: Any) -> bool:
    """Whether Python can branch on `x`: it may carry a derivative, but is neither compiled nor batched."""
    return not isinstance(x, Array) or not is_traced(arithmetic.stop_gradient(x._value))


def as_double(x: Any) -> Array:
    """A copy of `x` in float64 or complex128, in which SciPy's solvers work."""
    x = xp.asarray(x)
    return xp.astype(x, xp.complex128 if x.dtype.kind == "c" else xp.float64)


def with_args(function: Function, args: Any) -> Function:
    """`function` with SciPy's `args` after its own arguments. Anything but a tuple is one argument."""
    extra = args if isinstance(args, tuple) else (args,)
    return lambda *own: function(*(xp.asarray(x, copy=True) for x in own), *extra)


def require(operation: str, holds: Any, advice: str, error: type[Exception] = ArgumentError) -> None:
    checks.require(operation, xp.asarray(holds)._value, advice, error)


def pick(condition: Any, chosen: Tree, otherwise: Tree) -> Any:
    """`where` for each leaf."""
    return tree.map(functools.partial(xp.where, condition), chosen, otherwise)


def loop(going: Function, step: Function, state: State, before_tracing: Function = dict) -> State:
    """`while_loop`, except that while it runs op by op, `step` may write in place and change shapes."""
    state = tree.map(xp.asarray, state)
    while not recording() and is_known(flag := going(state)):
        if not flag:
            return dict(state)
        state = step(state)
    return dict(while_loop(going, step, before_tracing(state)))


def solve_or_nan(matrix: Array, right: Array) -> Array:
    """As `linalg.solve`, but a singular matrix raises nothing."""
    columns = right[:, None] if right.ndim == 1 else right
    return xp.reshape(Array(solve(matrix._value, xp.astype(columns, matrix.dtype)._value)), right.shape)


def dense_solve(linear: Function, right: Array) -> Array:
    """The `x` with `linear(x) == right`, from the matrix of `linear`."""
    basis = xp.reshape(xp.eye(right.size, dtype=right.dtype), (-1, *right.shape))
    matrix = xp.reshape(vmap(linear)(basis), (right.size, right.size)).T
    flat = solve_or_nan(matrix, xp.reshape(right, (-1,)))
    return xp.reshape(flat, right.shape)


def differentiable_if(operation: str, converged: Any, results: Tree) -> Any:
    """`results`, whose derivatives raise `ConvergenceError` unless `converged`."""
    text = f"{operation}: the solver did not converge, so its result has no derivative."
    failed = xp.logical_not(converged)._value
    return map_arrays(
        lambda x: checks.forbid_derivative_p(x, failed, order=1, error=ConvergenceError, message=text),
        results,
    )


def generic_direction(x: Array, offset: int = 0) -> Array:
    """A fixed direction that has no zeros and no symmetry, as large as `x`, or about 1 where that is 0."""
    weights = 1 + np.sin(1.0 + offset + np.arange(x.size) ** 2).reshape(x.shape) / 2
    return xp.astype(xp.where((x != 0) & xp.isfinite(x), xp.abs(x), 1) * weights, x.dtype)


def trace_at(function: Function, point: tuple[Array, ...]) -> tuple[Tape, list[Value], Flat]:
    """The tape of `function`, what it closes over, and its result's layout. It may branch on known values."""
    arguments = Flat.of("probe", "argument", point)
    call = Call(lambda xs: function(*xs), arguments)
    with LazyTrace("probe") as trace:
        return *trace.finish(call(*map(trace.new_input, arguments.values))), call.out


def probe(function: Function, example: tuple[Array, ...], use: Function, *moving: tuple[Array, Array]) -> Any:
    """The tangents of `use(function, *xs)`, when the `xs` and all that `function` closes over move.

    They show an adaptive method how hard the derivatives of its problem are, and are themselves constants.
    `moving` has pairs of an `x` and its tangent. `function` is traced once, at the arguments `example`.
    """
    tape, captured, out = trace_at(function, example)
    closure = [Array(arithmetic.stop_gradient(x)) for x in captured]
    floats = {k: x for k, x in enumerate(closure) if x.dtype.kind in "fc"}

    def run(floats: dict[int, Array], *xs: Array) -> Any:
        known = [floats.get(k, x)._value for k, x in enumerate(closure)]
        return use(lambda *own: out.rebuild(tape(*known, *(x._value for x in own))), *xs)

    pairs = [(floats, {k: generic_direction(x, k) for k, x in floats.items()}), *moving]
    points, tangents = zip(*pairs, strict=True)
    return jvp(run, points, tangents)[1]
