"""The factorisations with a triangular factor: Cholesky and QR."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fandhe.core.lowering import Composition, Lowering
from fandhe.core.primitive import Flags
from fandhe.core.spec import Spec, Value, describe, spec_of
from fandhe.primitives import layout
from fandhe.primitives.elementwise import constant, plus, where
from fandhe.primitives.linalg import matrices as m
from fandhe.primitives.linalg import routines, unrolled
from fandhe.primitives.linalg.matrices import LinAlgError, MatrixPrimitive, as_row, dagger, product
from fandhe.primitives.linalg.solve import solve, solve_right


def _lower_half(x: Value) -> Value:
    """The lower triangle with the diagonal halved: of a Hermitian `x`, the `l` with `l + dagger(l) == x`."""
    return where(m.diagonal_mask(x), 0.5 * x, m.triangle(x, lower=True))


def _indefinite(a: Value) -> str:
    return (
        f"cholesky: Matrix is not positive definite in {describe(a)}. Add a small multiple of the identity, "
        "or use eigh."
    )


class Cholesky(MatrixPrimitive):
    """The lower factor. It reads the lower triangle and the real part of the diagonal."""

    effectful = can_fail = True

    def evaluate(self, a: Value) -> Value:
        try:
            if np.isfinite(a).all():
                return np.linalg.cholesky(a)
            return m.on_finite(lambda finite: [np.linalg.cholesky(finite)], np.tril(a))[0]
        except np.linalg.LinAlgError:
            raise LinAlgError(_indefinite(a)) from None

    def lower(self, a: Spec) -> Lowering:
        return Composition(self.expand) if unrolled.is_small(a) else routines.by_routines(self, self.native)

    def native(self, a: Value) -> Value:
        factor, failed = routines.cholesky(routines.widened(a))
        return self.checked(factor, failed, a)

    def expand(self, a: Value) -> Any:
        return self.checked(*unrolled.cholesky(a), a)

    def checked(self, factor: Value, failed: Value, a: Value) -> Value:
        unrolled.raise_if(failed, _indefinite(a))
        return factor

    def infer(self, a: Spec) -> Spec:
        return spec_of(a)

    def jvp(self, tangents: Sequence[Value], out: Value, a: Value) -> Value:
        half = solve(out, m.hermitian(tangents[0], lower=True), "lower")
        return product(out, _lower_half(solve(out, dagger(half), "lower")))

    def saves(self, needs: Flags) -> Flags:
        return True, False

    def vjp(self, cotangent: Value, needs: Flags, out: Value, a: Spec) -> list[Value]:
        inner = _lower_half(product(dagger(out), m.triangle(cotangent, lower=True)))
        whole = solve(out, dagger(solve(out, inner, "lower", adjoint=True)), "lower", adjoint=True)
        return [_lower_half(whole + dagger(whole))]


class CholeskyOrNaN(Cholesky):
    """`Cholesky` that never raises. A matrix that is not positive definite gives NaN throughout."""

    effectful = can_fail = False

    def evaluate(self, a: Value) -> Value:
        return self.lower(a).function(a)  # type: ignore[attr-defined]

    def lower(self, a: Spec) -> Lowering:
        return super().lower(a) if a.size else Composition(layout.zeros)

    def checked(self, factor: Value, failed: Value, a: Value) -> Value:
        return where(m.per_matrix(failed), constant(np.nan, factor), factor)


class QR(MatrixPrimitive):
    """The reduced factors of a matrix with at least as many rows as columns.

    With `reflections`, a third result says which columns took a Householder reflection. LAPACK skips those
    that are already zero below the diagonal.
    """

    multiple = True

    def evaluate(self, a: Value, *, reflections: bool) -> list[Value]:
        factors = m.on_finite(np.linalg.qr, a)
        return [*factors, np.linalg.qr(a, "raw")[1] != 0] if reflections else factors

    def infer(self, a: Spec, *, reflections: bool) -> list[Spec]:
        return routines.qr.infer(a)[: 2 + reflections]

    def jvp(self, tangents: Sequence[Value], out: Sequence[Value], a: Value, **_: Any) -> list[Any]:
        q, r = out[:2]
        moved = solve_right(tangents[0], r, "upper")
        inside = product(dagger(q), moved)
        # What is left of `inside` without the rotation of `q`, which is skew-Hermitian.
        stretch = dagger(_lower_half(inside + dagger(inside)))
        return [moved - product(q, stretch), product(stretch, r), None][: len(out)]

    def saves(self, needs: Flags) -> Flags:
        return True, False

    def vjp(
        self, cotangent: Sequence[Any], needs: Flags, out: Sequence[Value], a: Spec, **_: Any
    ) -> list[Any]:
        (q, r), (dq, dr) = out[:2], cotangent[:2]
        stretch = plus(
            None if dr is None else product(m.triangle(dr, lower=False), dagger(r)),
            None if dq is None else -product(dagger(q), dq),
        )
        return [solve_right(plus(dq, product(q, m.hermitian(stretch, lower=False))), dagger(r), "lower")]

    def lower(self, a: Spec, *, reflections: bool) -> Lowering:
        return routines.by_routines(self, lambda a, **_: routines.qr(routines.widened(a))[: 2 + reflections])


cholesky_p = Cholesky("cholesky")
cholesky_or_nan_p = CholeskyOrNaN("cholesky_or_nan")
qr_p = QR("qr")


def complement(q: Value, reflected: Value) -> Value:
    """The columns that Householder's method adds to the `q` of `qr_p` to make it square.

    With `y = eye - q`, the product of the reflections is `1 - y @ inv(dagger(y[:n])) @ dagger(y)`, the
    basis-kernel form of Sun and Bischof (1995). So this very basis has a derivative, not only its span.
    """
    height, n = q.shape[-2:]
    # A skipped reflection would have changed the sign of its own column, and nothing else.
    y = np.eye(height, n, dtype=q.dtype) - q * as_row(where(reflected, constant(1, q), constant(-1, q)))
    rest = layout.broadcast(np.eye(height, height - n, -n, dtype=q.dtype), (*q.shape[:-1], height - n))
    return rest - product(y, solve(dagger(m.rows(y, 0, n)), dagger(m.rows(y, n))))
