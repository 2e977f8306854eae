"""The primitives that differentiate a solver at its solution, by the implicit function theorem."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from fandhe.core.errors import UnsupportedError
from fandhe.core.ownership import Snapshots
from fandhe.core.primitive import Flags, Primitive, Pullback
from fandhe.core.spec import Spec, Value, spec_of
from fandhe.core.tape import Tape, record
from fandhe.core.trace import Params
from fandhe.interpreters import tape_edits
from fandhe.interpreters.batch import with_batch_axis
from fandhe.interpreters.flags import Values, groups, present
from fandhe.interpreters.jvp import ForwardTrace
from fandhe.interpreters.tape_transforms import batch_tape
from fandhe.interpreters.transpose import transpose
from fandhe.interpreters.vjp import ReverseTrace
from fandhe.primitives import layout
from fandhe.primitives.casts import conj
from fandhe.primitives.elementwise import negative, plus

_NOT_LINEAR = (
    "custom_root: reverse mode needs tangent_solve to be linear in its right-hand side, and it applies {} to "
    "it. Wrap an iterative solver in fd.custom_linear_solve."
)


def _moved(function: Tape, consts: Values, x: Values, tangents: Sequence[Any]) -> list[Any]:
    """Minus the tangent of `function(*consts, *x)`, for tangents of the constants."""
    if not any(present(tangents)):
        return [None] * len(function.outputs)
    slopes = ForwardTrace("jvp").run(function, [*consts, *x], [*tangents, *(None for _ in x)])[1]
    return [None if slope is None else negative(slope) for slope in slopes]


def _moved_back(
    function: Tape, consts: Values, x: Values, needs: Flags, cotangents: Sequence[Any]
) -> list[Any]:
    """The adjoint of `_moved`."""
    if not any(needs):
        return [None] * len(consts)
    backward = ReverseTrace("vjp").run(function, [*consts, *x], needs + (False,) * len(x))[1]
    return backward([None if c is None else negative(c) for c in cotangents], last=True)[: len(consts)]


def _batched(tape: Tape, in_consts: Flags, size: int) -> Tape:
    """The tape over a batch, in the flagged constants, in all later inputs and in all outputs."""
    flags = in_consts + (True,) * (len(tape.inputs) - len(in_consts))
    mapped, found = batch_tape(tape, flags, size)

    def function(*args: Value) -> list[Value]:
        return [with_batch_axis(x, flag, size) for x, flag in zip(mapped(*args), found, strict=True)]

    return record("vmap", function, mapped.inputs)[0]


class _Solver(Primitive):
    """Operands: `num_consts` constants, which each of its tapes takes first, and the leaves of a vector."""

    multiple = True

    def batch(self, batched: Flags, *args: Value, num_consts: int, **tapes: Any) -> tuple[list[Value], Flags]:
        size, (in_consts, in_vector) = layout.batch_size(batched, args), groups(batched, num_consts)
        vector = [
            with_batch_axis(x, flag, size) for x, flag in zip(args[num_consts:], in_vector, strict=True)
        ]
        mapped = {name: tape and _batched(tape, in_consts, size) for name, tape in tapes.items()}
        outs = self(*args[:num_consts], *vector, num_consts=num_consts, **mapped)
        return outs, (True,) * len(outs)


class ImplicitRoot(_Solver):
    """Returns a root `x` of `residual(*consts, *x)`, with the derivatives that it has as a root.

    `solve(*consts, *x, *r)` applies the inverse of the residual's Jacobian in `x` to `r`.
    """

    def evaluate(self, *args: Value, num_consts: int, **tapes: Tape) -> list[Value]:
        return list(args[num_consts:])

    expand = evaluate

    def infer(self, *args: Spec, num_consts: int, **tapes: Tape) -> list[Spec]:
        return list(map(spec_of, args[num_consts:]))

    def push(self, args: Values, tangents: Sequence[Any], params: Params) -> tuple[Any, Any]:
        x, consts, residual = self(*args, **params), args[: params["num_consts"]], params["residual"]
        moved = _moved(residual, consts, x, tangents[: len(consts)])
        # A root at a jump moves although the residual has no slope, so the checks in `solve` always run.
        slopes = params["solve"](*consts, *x, *map(layout.or_zeros, moved, residual.outputs))
        return x, slopes if any(present(moved)) else [None] * len(x)

    def pull(self, args: Values, needs: Flags, params: Params, keep: Snapshots) -> tuple[Any, Pullback]:
        consts, residual = list(map(keep, args[: params["num_consts"]])), params["residual"]
        outs = self(*args, **params)
        x, needs = list(map(keep, outs)), needs[: len(consts)]

        def pullback(cotangents: Sequence[Any]) -> list[Any]:
            affected = tape_edits.dependents(residual, needs + (False,) * len(x), smooth=True)
            solve, every = partial(params["solve"], *consts, *x), (True,) * len(residual.outputs)
            if affected.isdisjoint(residual.outputs):
                solve(*map(layout.zeros, residual.outputs))  # For its checks.
                return [None] * len(args)
            adjoint = transpose("custom_root", solve, residual.outputs, every, _NOT_LINEAR)[1]
            return [
                *_moved_back(residual, consts, x, needs, adjoint(cotangents, last=True)),
                *(None for _ in x),
            ]

        return outs, pullback


class LinearSolve(_Solver):
    """`solve(*consts, *b)`: the `x` with `matvec(*consts, *x) == b`, followed by any auxiliary results.

    `vecmat` and `transpose_solve` are the same two for the transpose, or None.
    """

    def evaluate(self, *args: Value, solve: Tape, **params: Any) -> list[Value]:
        return solve(*args)

    expand = evaluate

    def infer(self, *args: Spec, solve: Tape, **params: Any) -> list[Spec]:
        return list(map(spec_of, solve.outputs))

    def push(self, args: Values, tangents: Sequence[Any], params: Params) -> tuple[Any, Any]:
        (consts, b), (d_consts, d_b) = (groups(each, params["num_consts"]) for each in (args, tangents))
        outs = self(*args, **params)
        moved = list(map(plus, d_b, _moved(params["matvec"], consts, outs[: len(b)], d_consts)))
        slopes = self(*consts, *map(layout.or_zeros, moved, b), **params) if any(present(moved)) else moved
        return outs, [*slopes[: len(b)], *(None for _ in outs[len(b) :])]

    def pull(self, args: Values, needs: Flags, params: Params, keep: Snapshots) -> tuple[Any, Pullback]:
        consts, b = groups(args, params["num_consts"])
        outs = self(*args, **params)
        consts, x = tuple(map(keep, consts)), list(map(keep, outs[: len(b)]))

        def pullback(cotangents: Sequence[Any]) -> list[Any]:
            if not any(present(cotangents[: len(x)])):
                return [None] * len(args)
            if params["transpose_solve"] is None:
                raise UnsupportedError(
                    "custom_linear_solve: reverse mode needs transpose_solve, or symmetric=True."
                )
            names = ("matvec", "vecmat"), ("solve", "transpose_solve")
            swapped = {new: params[old] for pair in names for new, old in (pair, pair[::-1])}
            seeds = map(conj, map(layout.or_zeros, cotangents, x))
            adjoint = list(map(conj, self(*consts, *seeds, **params | swapped)[: len(x)]))
            return [*_moved_back(params["matvec"], consts, x, needs[: len(consts)], adjoint), *adjoint]

        return outs, pullback


implicit_root_p = ImplicitRoot("implicit_root")
linear_solve_p = LinearSolve("linear_solve")
