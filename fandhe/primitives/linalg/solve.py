"""Linear systems, and the pseudoinverse."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from fandhe.core.lowering import Composition, Lowering
from fandhe.core.primitive import Flags
from fandhe.core.spec import Spec, Value, describe, spec_of
from fandhe.primitives.elementwise import constant, may_hold_nan, plus, where
from fandhe.primitives.linalg import matrices as m
from fandhe.primitives.linalg import routines, unrolled
from fandhe.primitives.linalg.matrices import LinAlgError, MatrixPrimitive, as_row, dagger, product
from fandhe.primitives.reduction import total

Form = Literal["full", "lower", "upper"]

_TRANSPOSED: dict[Form, Form] = {"full": "full", "lower": "upper", "upper": "lower"}
# The size below which a triangular system is not worth splitting.
_BLOCK = 48


def _solve(a: Value, b: Value, form: Form) -> Value:
    if form == "full":
        return np.linalg.solve(a, b)
    if a.shape[-1] <= _BLOCK:
        # NumPy has no triangular solver, but its LU never pivots on an upper triangle.
        order = slice(None, None, 1 if form == "upper" else -1)
        return np.ascontiguousarray(
            np.linalg.solve(np.triu(a[..., order, order]), b[..., order, :])[..., order, :]
        )
    top, bottom = slice(a.shape[-1] // 2), slice(a.shape[-1] // 2, None)
    first, then = (bottom, top) if form == "upper" else (top, bottom)
    x = np.empty(b.shape, b.dtype)
    x[..., first, :] = _solve(a[..., first, first], b[..., first, :], form)
    x[..., then, :] = _solve(
        a[..., then, then], b[..., then, :] - a[..., then, first] @ x[..., first, :], form
    )
    return x


def _oriented(a: Value, form: Form, adjoint: bool) -> tuple[Value, Form]:
    return (dagger(a), _TRANSPOSED[form]) if adjoint else (a, form)


def _substitute(a: Value, b: Value, form: Form, **flags: bool) -> tuple[Value, Value]:
    """The solution, and the pivots."""
    a, b = routines.widened(a), routines.widened(b)
    if form != "full":
        return routines.substitute(a, b, upper=form == "upper", **flags)[0], m.diagonal_of(a)
    factors, order, pivots, _ = routines.lu(a)
    return routines.substitute(factors, b, order, **flags)[0], pivots


def _read(a: Value, form: Form) -> Value:
    return a if form == "full" else m.triangle(a, lower=form == "lower")


class Solve(MatrixPrimitive):
    """The `x` with `a @ x == b`, reading only the part of `a` that `form` names.

    With `adjoint` it solves `dagger(a) @ x == b`, from the same factors. A singular matrix gives NaN, except
    in the columns where `b` is zero: rules need zero to win.
    """

    def evaluate(self, a: Value, b: Value, *, form: Form, adjoint: bool = False) -> Value:
        a, form = _oriented(a, form, adjoint)
        try:
            x = _solve(a, b, form)
        except np.linalg.LinAlgError:
            pivots = np.linalg.slogdet(a).sign[..., None] if form == "full" else np.linalg.diagonal(a)
            singular = m.per_matrix(~(np.abs(pivots) > 0).all(-1))
            x = np.where(singular, np.nan, _solve(np.where(singular, m.identity(a), a), b, form))
        return np.where(b.any(-2, keepdims=True), x, 0) if may_hold_nan(x) else x

    def infer(self, a: Spec, b: Spec, **params: Any) -> Spec:
        return spec_of(b)

    def lower(self, a: Spec, b: Spec, **params: Any) -> Lowering:
        return Composition(self.expand) if unrolled.is_small(a) else routines.by_routines(self, self.native)

    def native(self, a: Value, b: Value, *, form: Form, adjoint: bool = False) -> Value:
        return _substitute(a, b, form, adjoint=adjoint, zero_wins=True)[0]

    def expand(self, a: Value, b: Value, *, form: Form, adjoint: bool = False) -> Any:
        a, form = _oriented(a, form, adjoint)
        x, singular = unrolled.solve(a, b, form)
        x = where(m.per_matrix(singular), constant(np.nan, x), x)
        return m.masked(as_row(total(b != 0, (b.ndim - 2,))), x)

    def jvp(
        self, tangents: Sequence[Any], out: Value, a: Value, b: Value, *, form: Form, **params: Any
    ) -> Value:
        (da, db), adjoint = tangents, params.get("adjoint", False)
        if da is not None:
            db = plus(db, -product(_oriented(_read(da, form), form, adjoint)[0], out))
        return solve(a, db, form, adjoint=adjoint)

    def saves(self, needs: Flags) -> Flags:
        return needs[0], True, False

    def vjp(
        self, cotangent: Value, needs: Flags, out: Value, a: Value, b: Spec, *, form: Form, **params: Any
    ) -> list[Any]:
        adjoint = params.get("adjoint", False)
        db = solve(a, cotangent, form, adjoint=not adjoint)
        if not needs[0]:
            return [None, db]
        return [_read(product(out, dagger(-db)) if adjoint else product(-db, dagger(out)), form), db]

    def batch(self, batched: Flags, *args: Value, **params: Any) -> Value:
        a, b = args
        return super().batch(batched, a, b, **params) if batched[0] else self.shared(a, b, **params)

    def shared(self, a: Value, b: Value, **params: Any) -> Value:
        """Solves for a `b` with more batch axes than `a`. They become columns, so `a` is factorised once."""
        return m.as_columns(lambda wide: self(a, wide, **params), b, b.ndim - a.ndim)


class CheckedSolve(Solve):
    """`Solve` for public functions: a singular matrix is an error, in the name of `operation`."""

    effectful = can_fail = True

    def evaluate(self, a: Value, b: Value, *, form: Form, **params: Any) -> Value:
        try:
            return _solve(a, b, form)
        except np.linalg.LinAlgError:
            raise LinAlgError(_singular(a, **params)) from None

    def native(self, a: Value, b: Value, *, form: Form, **params: Any) -> Value:
        x, pivots = _substitute(a, b, form)
        unrolled.raise_if(pivots == 0, _singular(a, **params))
        return x

    def expand(self, a: Value, b: Value, *, form: Form, **params: Any) -> Any:
        x, singular = unrolled.solve(a, b, form)
        unrolled.raise_if(singular, _singular(a, **params))
        return x


def _singular(a: Value, operation: str = "solve") -> str:
    return (
        f"{operation}: Singular matrix in {describe(a)}. Use lstsq or pinv for the least-squares solution, "
        "or add a small multiple of the identity."
    )


class PseudoInverse(MatrixPrimitive):
    """Passes on `x`, the pseudoinverse of `a`, with its derivative among matrices of the same rank.

    The rule (Golub and Pereyra, 1973) needs no singular vectors, so repeated singular values do no harm.
    `a` has at least as many rows as columns, and no product is as large as rows by rows.
    """

    def evaluate(self, a: Value, x: Value) -> Value:
        return x

    def infer(self, a: Spec, x: Spec) -> Spec:
        return spec_of(x)

    def jvp(self, tangents: Sequence[Any], out: Value, a: Value, x: Value) -> Value:
        size = m.magnitude(a)
        a, x, da = a / size, out * size, tangents[0] / size
        left = product(product(x, dagger(x)), _off_range(a, x, dagger(da)))
        right = _off_row_space(a, x, product(dagger(product(x, da)), x))
        return (left + right - product(product(x, da), x)) / size

    def saves(self, needs: Flags) -> Flags:
        return True, True, False

    def vjp(self, cotangent: Value, needs: Flags, out: Value, a: Value, x: Spec) -> list[Any]:
        size = m.magnitude(a)
        a, x, g = a / size, out * size, cotangent / size
        left = product(product(x, dagger(x)), _off_range(a, x, g))
        right = product(_off_row_space(a, x, product(g, dagger(x))), x)
        return [(dagger(left + right) - product(dagger(x), product(g, dagger(x)))) / size, None]

    expand = evaluate


def _off_range(a: Value, x: Value, y: Value) -> Value:
    """`y @ (1 - a @ x)`."""
    return y - product(product(y, a), x)


def _off_row_space(a: Value, x: Value, y: Value) -> Value:
    """`(1 - x @ a) @ y`."""
    return y - product(product(x, a), y)


solve_p = Solve("solve")
checked_solve_p = CheckedSolve("checked_solve")
pseudoinverse_p = PseudoInverse("pseudoinverse")


def solve(a: Value, b: Value, form: Form = "full", *, adjoint: bool = False) -> Value:
    return solve_p(a, b, form=form, adjoint=adjoint)


def solve_right(b: Value, a: Value, form: Form) -> Value:
    """The `x` with `x @ a == b`."""
    return dagger(solve(a, dagger(b), form, adjoint=True))
