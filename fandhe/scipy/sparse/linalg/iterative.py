"""Iterative solvers. A derivative is a further solve, and raises unless that and the first converged."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

import fandhe.numpy as xp
from fandhe import tree
from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ArgumentError, ConvergenceError, ShapeError
from fandhe.core.spec import describe
from fandhe.numpy.compaction import known_elements
from fandhe.numpy.operands import check_choice
from fandhe.primitives.checks import require
from fandhe.scipy.options import refuse
from fandhe.scipy.sparse.linalg import krylov
from fandhe.scipy.sparse.linalg.krylov import Method, Product, State, System, length
from fandhe.scipy.sparse.linalg.operators import LinearOperator, aslinearoperator
from fandhe.scipy.sparse.storage import dense
from fandhe.transforms.control.loops import while_loop
from fandhe.transforms.implicit import at_root, custom_linear_solve, linear_transpose, without_derivatives
from fandhe.transforms.options import as_count
from fandhe.transforms.stop_gradient import stop_gradient

__all__ = ["bicgstab", "cg", "gmres"]

Callback = Callable[[Array], Any] | None

# A loose tolerance may suit a good starting guess, but the solves of a derivative start from zero.
_LOOSEST_DERIVATIVE = 1e-5


def _iterate(
    method: Method, system: System, x: Array, most: int, callback: Callback = None
) -> tuple[Array, Array]:
    """The last estimate, and whether it converged."""
    extras, step = method(system)

    def is_running(state: State) -> Any:
        return (state[0] < most) & (length(state[2]) > system.goal)

    def advance(state: State) -> State:
        return state[0] + 1, *step(*state[1:])

    state: State = (0, x, system.b - system.product(x), *extras)
    while callback is not None and is_running(state):
        state = advance(state)
        callback(xp.copy(state[1]))
    state = while_loop(is_running, advance, state)
    return state[1], length(state[2]) <= system.goal


def _is_function(A: Any) -> bool:
    return callable(A) and not hasattr(A, "matvec")


def _as_vectors(A: Any, M: Any, b: Any, x0: Any) -> tuple[Any, Any, Any, Any, Callable[[Array], Any]]:
    """Operators and vectors for a system of functions on pytrees, and what gives `x` the structure of `b`."""
    if not (_is_function(A) or _is_function(M)):
        return A, M, b, x0, lambda x: x
    vector, unravel = tree.ravel(b if _is_function(A) else xp.asarray(b))

    def operator(f: Any) -> Any:
        if not _is_function(f):
            return f
        return LinearOperator(vector.shape * 2, lambda x: tree.ravel(f(unravel(x)))[0], dtype=vector.dtype)

    return operator(A), operator(M), vector, None if x0 is None else tree.ravel(x0)[0], unravel


def _solve(
    operation: str,
    method: Method,
    matrices: tuple[Any, Any],
    vectors: tuple[ArrayLike, ArrayLike],
    tolerances: tuple[Any, Any, Any],
    maxiter: int | None,
    callback: Callback = None,
) -> tuple[Any, Any]:
    A, M, given, x0, restore = _as_vectors(*matrices, *vectors)
    rtol, tol, atol = tolerances
    rtol = rtol if tol is None else tol
    A, b = aslinearoperator(A), dense(operation, given)
    M, n = None if M is None else aslinearoperator(M), A.shape[0]
    if A.shape != (n, n) or b.shape not in ((n,), (n, 1)) or (M is not None and M.shape != A.shape):
        raise ShapeError(f"{operation}: A of shape {A.shape} must be square, and fit M and b, {describe(b)}.")
    if atol is None or isinstance(atol, str) or (isinstance(atol, (int, float)) and atol < 0):
        raise ArgumentError(f"{operation}: atol must be a number from 0, not {atol!r}.")
    most = 10 * n if maxiter is None else as_count(operation, "maxiter", maxiter)
    dtype = xp.result_type(*(x if x.kind in "fc" else np.float64 for x in (np.dtype(A.dtype), b.dtype)))
    b = xp.astype(xp.ravel(b), dtype)

    def typed(product: Product) -> Product:
        return lambda x: xp.astype(product(x), dtype, copy=False)

    product, precondition = typed(A.matvec), (lambda x: x) if M is None else typed(M.matvec)
    size = length(stop_gradient(b))
    goal = stop_gradient(xp.maximum(atol, rtol * size))

    def first_solve() -> tuple[Array, Array]:
        start = (
            xp.zeros_like(b)
            if x0 is None
            else precondition(b)
            if isinstance(x0, str) and x0 == "Mb"
            else dense(operation, x0)
        )
        start = xp.where(size > 0, xp.astype(xp.reshape(start, n), dtype), 0)
        return _iterate(method, System(product, precondition, b, goal), start, most, callback)

    def further_solve(transposed: bool, product: Product, y: Array) -> Array:
        def flipped(x: Array) -> Array:
            if operation == "cg":  # Its preconditioner is Hermitian.
                return xp.conj(precondition(xp.conj(x)))
            found: Array = linear_transpose(precondition, x)(x)[0]
            return found

        scale = xp.max(abs(y), initial=0)
        unit = y / xp.where(scale > 0, scale, 1)
        relative = xp.minimum(xp.where(size > 0, goal / size, rtol or 1e-10), _LOOSEST_DERIVATIVE)
        system = System(product, flipped if transposed else precondition, unit, relative * length(unit))
        x, converged = _iterate(method, system, xp.zeros_like(y), max(most, 10 * n))
        advice = "the solve for a derivative did not converge. Loosen rtol, or precondition it."
        require(operation, converged._value, advice, ConvergenceError)
        return x * scale

    def tangent_solve(jacobian: Product, y: Array) -> Any:
        forward, backward = (functools.partial(further_solve, each) for each in (False, True))
        return custom_linear_solve(jacobian, y, forward, backward)

    x, converged = without_derivatives(operation, first_solve)
    x = at_root(operation, lambda x: product(x) - b, x, tangent_solve, lambda _, x, ok: ok, converged)
    info = xp.where(converged, 0, max(most, 1))
    return restore(x), info if (known := known_elements(info._value)) is None else int(known)


def cg(
    A: Any,
    b: ArrayLike,
    x0: ArrayLike = None,
    *,
    rtol: float = 1e-5,
    atol: float = 0.0,
    maxiter: int | None = None,
    M: Any = None,
    callback: Callback = None,
    tol: float | None = None,
) -> tuple[Any, Any]:
    """`(x, info)` with `A @ x` near `b`, for a positive definite `A`, by conjugate gradients.

    `info` is 0, or `maxiter` if the solver did not converge, and a derivative then raises `ConvergenceError`.
    Derivatives are about as accurate as `rtol`. `callback` works neither under `jit` nor under `vmap`.
    As in JAX, `A` and `M` may be functions of a pytree like `b`, and `tol` takes the place of `rtol`.

    >>> cg(np.diag([2.0, 4.0]), [2.0, 2.0], rtol=1e-10)
    (Array([1. , 0.5], dtype=float64), 0)
    """
    return _solve("cg", krylov.conjugate_gradients, (A, M), (b, x0), (rtol, tol, atol), maxiter, callback)


def bicgstab(
    A: Any,
    b: ArrayLike,
    x0: ArrayLike = None,
    *,
    rtol: float = 1e-5,
    atol: float = 0.0,
    maxiter: int | None = None,
    M: Any = None,
    callback: Callback = None,
    tol: float | None = None,
) -> tuple[Any, Any]:
    """`cg` for any square `A`, by BiCGSTAB. It restarts where SciPy's would report a breakdown."""
    method = krylov.stabilised_biconjugate_gradients
    return _solve("bicgstab", method, (A, M), (b, x0), (rtol, tol, atol), maxiter, callback)


def gmres(
    A: Any,
    b: ArrayLike,
    x0: ArrayLike = None,
    *,
    rtol: float = 1e-5,
    atol: float = 0.0,
    restart: int | None = None,
    maxiter: int | None = None,
    M: Any = None,
    callback: Callback = None,
    callback_type: str | None = None,
    tol: float | None = None,
    solve_method: str = "batched",
) -> tuple[Any, Any]:
    """`cg` for any square `A`, by GMRES. `maxiter` counts cycles of `restart` steps, by default 20.

    `M` is applied on the right, where SciPy's is on the left. A `callback` must have the type "x". Each
    `solve_method` of JAX's gives the same solution.
    """
    refuse("gmres", callback_type=callback is not None and callback_type != "x")
    check_choice("gmres", "solve_method", solve_method, ("batched", "incremental"))
    size = (tree.ravel(b)[0] if _is_function(A) else dense("gmres", b)).size
    steps = max(min(20 if restart is None else as_count("gmres", "restart", restart), size), 1)
    method = functools.partial(krylov.minimal_residuals, steps)
    return _solve("gmres", method, (A, M), (b, x0), (rtol, tol, atol), maxiter, callback)
