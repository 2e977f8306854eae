"""Sylvester equations and square roots of matrices in Schur form.

The operands are upper triangular in value, but their tangents are any matrices. So a function of `a` can be
computed from `dagger(u) @ a @ u` for a constant unitary `u`, and no rule divides by an eigenvalue gap.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fandhe.core.lowering import Lowering, NativeComposition
from fandhe.core.primitive import Flags
from fandhe.core.spec import Spec, Value, spec_of
from fandhe.primitives import layout
from fandhe.primitives.elementwise import convert, plus
from fandhe.primitives.linalg import structured
from fandhe.primitives.linalg.matrices import MatrixPrimitive, dagger, product
from fandhe.primitives.linalg.routines import widened


class _OfTriangles(MatrixPrimitive):
    """The result is shaped as the last operand."""

    def __init__(self, name: str, routine: structured.Structured) -> None:
        super().__init__(name)
        self._routine = routine

    def evaluate(self, *args: Value) -> Value:
        like = args[-1]
        return convert(self._routine(*map(widened, args))[0], like.dtype) if like.size else layout.zeros(like)

    def infer(self, *args: Spec) -> Spec:
        return spec_of(args[-1])

    def lower(self, *args: Spec) -> Lowering:
        return NativeComposition(self.evaluate)


def _adjoint_solution(a: Value, b: Value, c: Value) -> Value:
    """The `x` with `dagger(a) @ x + x @ dagger(b) == c`."""
    return dagger(triangular_sylvester_p(b, a, dagger(c)))


class TriangularSylvester(_OfTriangles):
    """The `x` with `a @ x + x @ b == c`."""

    def jvp(self, tangents: Sequence[Any], out: Value, a: Value, b: Value, c: Value) -> Value:
        da, db, dc = tangents
        dc = plus(dc, None if da is None else -product(da, out))
        return self(a, b, plus(dc, None if db is None else -product(out, db)))

    def saves(self, needs: Flags) -> Flags:
        return needs[0] or needs[1], True, True, False

    def vjp(self, cotangent: Value, needs: Flags, out: Value, a: Value, b: Value, c: Spec) -> list[Any]:
        dc = _adjoint_solution(a, b, cotangent)
        return [
            -product(dc, dagger(out)) if needs[0] else None,
            -product(dagger(out), dc) if needs[1] else None,
            dc,
        ]


class TriangularRoot(_OfTriangles):
    """The principal square root of a complex matrix."""

    def jvp(self, tangents: Sequence[Value], out: Value, a: Value) -> Value:
        return triangular_sylvester_p(out, out, tangents[0])

    def saves(self, needs: Flags) -> Flags:
        return True, False

    def vjp(self, cotangent: Value, needs: Flags, out: Value, a: Spec) -> list[Value]:
        return [_adjoint_solution(out, out, cotangent)]


triangular_sylvester_p = TriangularSylvester("triangular_sylvester", structured.sylvester)
triangular_root_p = TriangularRoot("triangular_root", structured.triangular_root)
