"""One primitive for the linear systems whose matrix is never formed: banded, Toeplitz and sparse ones."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fandhe.core.lowering import Lowering, NativeComposition, PythonCall
from fandhe.core.primitive import Flags
from fandhe.core.spec import Spec, Value, spec_of
from fandhe.primitives import layout
from fandhe.primitives.elementwise import convert, plus
from fandhe.primitives.linalg.matrices import MatrixPrimitive, as_columns
from fandhe.primitives.linalg.routines import widened


class Structure:
    """How an array of `entries` stands for a square matrix. Instances must be hashable.

    Vectors are the columns of matrices. `extras`, such as indices and factors, have no derivative.
    """

    # Why `solve` takes only NumPy's arrays, if it does.
    python_call: PythonCall | None = None

    def solve(self, entries: Value, b: Value, *extras: Value, adjoint: bool) -> Value:
        """The solution for the matrix or its conjugate transpose, in double precision."""
        raise NotImplementedError

    def product(self, entries: Value, x: Value, *extras: Value, adjoint: bool) -> Value:
        """The matrix or its conjugate transpose times `x`."""
        raise NotImplementedError

    def outer(self, y: Value, x: Value, *extras: Value) -> Value:
        """The adjoint of `product` in the entries: `y @ dagger(x)`, summed over the places of each entry."""
        raise NotImplementedError


class StructuredSolve(MatrixPrimitive):
    """`Solve` for a `Structure`. Factors are operands, so all derivatives share them with the value."""

    def evaluate(
        self, entries: Value, b: Value, *extras: Value, structure: Structure, adjoint: bool
    ) -> Value:
        if not b.size:
            return layout.zeros(b)
        return convert(structure.solve(widened(entries), widened(b), *extras, adjoint=adjoint), b.dtype)

    def infer(self, entries: Spec, b: Spec, *extras: Spec, **params: Any) -> Spec:
        return spec_of(b)

    def lower(self, *args: Spec, structure: Structure, adjoint: bool) -> Lowering:
        return structure.python_call or NativeComposition(self.evaluate)

    def jvp(
        self, tangents: Sequence[Any], out: Value, entries: Value, b: Value, *extras: Value, **params: Any
    ) -> Value:
        moved, db = tangents[:2]
        if moved is not None:
            db = plus(db, -params["structure"].product(moved, out, *extras, adjoint=params["adjoint"]))
        return self(entries, db, *extras, **params)

    def saves(self, needs: Flags) -> Flags:
        return needs[0], True, False, *(True for _ in needs[2:])

    def vjp(
        self,
        cotangent: Value,
        needs: Flags,
        out: Value,
        entries: Value,
        b: Spec,
        *extras: Value,
        **params: Any,
    ) -> list[Any]:
        db = self(entries, cotangent, *extras, **params | {"adjoint": not params["adjoint"]})
        sides = (out, db) if params["adjoint"] else (db, out)
        return [
            -params["structure"].outer(*sides, *extras) if needs[0] else None,
            db,
            *(None for _ in extras),
        ]

    def batch(self, batched: Flags, *args: Value, **params: Any) -> Any:
        if sum(batched) > 1 or not batched[1]:
            return super().batch(batched, *args, **params)
        return as_columns(lambda b: self(args[0], b, *args[2:], **params), args[1], 1)


structured_solve_p = StructuredSolve("structured_solve")
