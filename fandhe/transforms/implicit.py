"""`custom_root`, `custom_linear_solve` and `linear_transpose`: derivatives of solvers at their solutions."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from fandhe.control.implicit import implicit_root_p, linear_solve_p
from fandhe.core import pytree
from fandhe.core.array import Array
from fandhe.core.errors import ConvergenceError
from fandhe.core.primitive import Primitive
from fandhe.core.pytree import Tree
from fandhe.core.spec import Value
from fandhe.core.tape import Tape, Var, record
from fandhe.core.trace import Params, open_traces
from fandhe.core.tracebacks import entry_point
from fandhe.interpreters import tape_edits
from fandhe.interpreters.flags import Values, groups
from fandhe.interpreters.jvp import ForwardTrace, recording
from fandhe.interpreters.lazy import LazyTrace
from fandhe.interpreters.transpose import transpose
from fandhe.interpreters.vjp import ReverseTrace
from fandhe.primitives import layout
from fandhe.primitives.arithmetic import stop_gradient
from fandhe.primitives.casts import conj
from fandhe.primitives.checks import require
from fandhe.transforms import boundary, tracing
from fandhe.transforms.boundary import Call, Flat

Function = Callable[..., Any]


def _on_primals(
    trace: ForwardTrace | ReverseTrace, primitive: Primitive, args: Values, params: Params
) -> Any:
    return primitive(*map(trace.primal, args), **params)


def without_derivatives(operation: str, compute: Callable[[], Tree]) -> Tree:
    """The result of `compute`, to which all that it closes over is constant. It may call transforms."""
    if recording():
        tape, captured, out = tracing.trace_tree(lambda _: compute(), Flat.of(operation, "arguments", ()))
        return out.rebuild(tape(*map(stop_gradient, captured)))
    paused = [(each, each.handle) for each in open_traces() if isinstance(each, (ForwardTrace, ReverseTrace))]
    for trace, _ in paused:
        trace.handle = partial(_on_primals, trace)
    try:
        return boundary.map_arrays(stop_gradient, compute())
    finally:
        for trace, handle in paused:
            trace.handle = handle


def at_root(
    operation: str,
    f: Function,
    root: Tree,
    tangent_solve: Function,
    vouch: Function | None = None,
    *evidence: Any,
) -> Tree:
    """`root`, with its derivatives in all that `f` closes over.

    A derivative raises `ConvergenceError` unless `vouch(newton_step, root, *evidence)` is true everywhere.
    `newton_step` is a function of no arguments. `f` is called once, and may branch on known values.
    """
    x, facts = Flat.of(operation, "solution", root), Flat.of(operation, "evidence", evidence)
    if not open_traces():
        return x.rebuild(x.values)
    x.check_inexact("Start from a floating-point guess.")
    call = Call(f, x)
    with LazyTrace(operation) as trace:
        residual, closure = trace.finish(call(*map(trace.new_input, x.values)))
    if not closure:
        return x.rebuild(x.values)

    def solve(*values: Value) -> list[Value]:
        known, consts, at, right = groups(values, len(facts.values), len(closure), len(x.values))

        def jacobian(direction: Tree) -> Tree:
            tangents = [*(None for _ in consts), *x.matching(operation, "tangent", direction)]
            outs, slopes = ForwardTrace(operation).run(residual, [*consts, *at], tangents)
            return call.out.rebuild(map(layout.or_zeros, slopes, outs))

        def inverse(vector: Values) -> list[Value]:
            return x.matching(
                operation, "result of tangent_solve", tangent_solve(jacobian, call.out.rebuild(vector))
            )

        if vouch is not None:
            holds = without_derivatives(
                operation,
                lambda: vouch(
                    lambda: x.rebuild(inverse(residual(*consts, *at))), x.rebuild(at), *facts.rebuild(known)
                ),
            )
            advice = "the solver did not converge, so its result has no derivative."
            require(operation, holds._value, advice, ConvergenceError)
        return inverse(right)

    solver, more = record(operation, solve, [*facts.values, *closure, *x.values, *residual.outputs])
    unused = [*more, *facts.values]
    residual = tape_edits.rewired(residual, [*map(Var, unused), *residual.inputs], residual.outputs)
    consts = [*unused, *closure]
    return x.rebuild(
        implicit_root_p(*consts, *x.values, num_consts=len(consts), residual=residual, solve=solver)
    )


def custom_root(
    f: Function, initial_guess: Tree, solve: Function, tangent_solve: Function, has_aux: bool = False
) -> Any:
    """A root of `f`, found by `solve(f, initial_guess)`, and differentiated in all that `f` closes over.

    `solve` is never differentiated. `tangent_solve(g, y)` must give the `x` with `g(x) == y`, for a linear
    `g`. With `has_aux`, `solve` returns `(root, aux)`, and so does this.

    >>> import fandhe as fd
    >>> def square_root(a):
    ...     newton = lambda f, x: fd.fori_loop(0, 20, lambda _, x: x - f(x) / fd.grad(f)(x), x)
    ...     return custom_root(lambda x: x * x - a, 1.0, newton, lambda g, y: y / g(1.0))
    >>> fd.grad(square_root)(4.0)
    Array(0.25, dtype=float64)
    """
    for function in (f, solve, tangent_solve):
        boundary.check_callable("custom_root", function)

    def run(guess: Tree) -> Tree:
        start = Flat.of("custom_root", "initial guess", guess)
        found = without_derivatives("custom_root", lambda: solve(f, start.rebuild(start.values)))
        root, aux = boundary.split_aux("custom_root", found) if has_aux else (found, None)
        pytree.leaves_like("custom_root", "result of solve", root, "initial guess", start.structure)
        root = at_root("custom_root", f, root, tangent_solve)
        return (root, aux) if has_aux else root

    return boundary.outermost("custom_root", run)(initial_guess)


def _transposed(operation: str, linear: Callable[..., Values], likes: Values, values: Values) -> list[Value]:
    """The transpose is the conjugate of the adjoint, which is what reverse mode gives."""
    complaint = f"{operation}: the function must be linear, and it applies {{}} to its argument."
    adjoint = transpose(operation, linear, likes, (True,) * len(likes), complaint)[1]
    found = adjoint(list(map(conj, values)), last=True)
    return list(map(conj, map(layout.or_zeros, found, likes)))


@entry_point
def linear_transpose(fun: Function, *primals: Tree) -> Function:
    """The transpose of the linear function `fun`, whose arguments have the shapes and dtypes of `primals`.

    It maps a result of `fun` to a tuple with an entry for each argument. Unlike `vjp`, it does not conjugate.

    >>> import numpy as np
    >>> import fandhe.numpy as xp
    >>> linear_transpose(xp.cumsum, np.zeros(3))(np.array([1.0, 2.0, 3.0]))
    (array([6., 5., 3.]),)
    """
    boundary.check_callable("linear_transpose", fun)
    likes = boundary.adopt_tree("linear_transpose", pytree.map_leaves(tracing.stand_in, primals))[0]
    arguments = Flat.of("linear_transpose", "primals", likes)
    arguments.check_inexact("Pass floating-point examples.")
    tape, captured, out = tracing.trace_tree(lambda xs: fun(*xs), arguments)

    def transposed(result: Tree) -> Tree:
        values = out.matching("linear_transpose", "argument", result)
        return arguments.rebuild(
            _transposed("linear_transpose", partial(tape, *captured), arguments.values, values)
        )

    return boundary.outermost("linear_transpose", transposed)


def custom_linear_solve(
    matvec: Function,
    b: Tree,
    solve: Function,
    transpose_solve: Function | None = None,
    symmetric: bool = False,
    has_aux: bool = False,
) -> Any:
    """The `x` with `matvec(x) == b`, found by `solve(matvec, b)`. Its derivatives are further solves.

    They are taken in `b` and in all that `matvec` closes over. Unless `matvec` is `symmetric`, reverse mode
    needs `transpose_solve(vecmat, b)`, where `vecmat` is its transpose. With `has_aux`, both solvers return
    `(x, aux)`, and so does this. All the functions are traced.

    >>> import fandhe as fd
    >>> def divide(a):
    ...     return custom_linear_solve(lambda x: a * x, 1.0, lambda f, b: b / f(1.0), symmetric=True)
    >>> fd.grad(divide)(2.0)
    Array(-0.25, dtype=float64)
    """
    operation = "custom_linear_solve"
    for function in (matvec, solve, transpose_solve or solve):
        boundary.check_callable(operation, function)

    def run(b: Tree) -> Tree:
        right, extras = Flat.of(operation, "right-hand side", b), list[Flat]()
        right.check_inexact("Convert it with xp.astype.")

        def traced(name: str, function: Function, with_aux: bool = False) -> tuple[Tape, list[Value]]:
            def flat(*values: Value) -> list[Value]:
                result = function(right.structure.unflatten(map(Array, values)))
                x, aux = boundary.split_aux(operation, result) if with_aux else (result, ())
                extras.append(Flat.of(operation, "auxiliary result", aux))
                return [*right.matching(operation, f"result of {name}", x), *extras[-1].values]

            return record(operation, flat, right.values)

        recorded = {
            "matvec": traced("matvec", matvec),
            "solve": traced("solve", partial(solve, matvec), has_aux),
        }
        product = partial(recorded["matvec"][0], *recorded["matvec"][1])

        def vecmat(x: Tree) -> Tree:
            values = right.matching(operation, "argument of vecmat", x)
            return right.structure.unflatten(
                map(Array, _transposed(operation, product, right.values, values))
            )

        if transpose_solve is not None:
            flipped = matvec if symmetric else vecmat
            recorded["vecmat"] = traced("vecmat", flipped)
            recorded["transpose_solve"] = traced(
                "transpose_solve", partial(transpose_solve, flipped), has_aux
            )
        elif symmetric:
            recorded |= {"vecmat": recorded["matvec"], "transpose_solve": recorded["solve"]}
        tapes, consts = tape_edits.share_captured(list(recorded.values()))
        named: dict[str, Any] = {"vecmat": None, "transpose_solve": None} | dict(
            zip(recorded, tapes, strict=True)
        )
        x, aux = groups(
            linear_solve_p(*consts, *right.values, num_consts=len(consts), **named), len(right.values)
        )
        solution = right.structure.unflatten(map(Array, x))
        return (solution, extras[1].rebuild(map(stop_gradient, aux))) if has_aux else solution

    return boundary.outermost(operation, run)(b)
