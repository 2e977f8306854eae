"""The routines of `primitives/linalg/routines.py` that a GPU has. native/cpu/abi.h says what each gives."""

from __future__ import annotations

import functools
import math
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fandhe.backends.gpu.dialect import GpuDialect
from fandhe.backends.gpu.routines import lapack
from fandhe.backends.gpu.routines.primitives import MOST_ELEMENTS, Target
from fandhe.core.dtypes import FLOAT64, INT64
from fandhe.core.errors import ArgumentError
from fandhe.core.primitive import Primitive
from fandhe.core.spec import Spec, Value, spec_of
from fandhe.core.trace import Params
from fandhe.primitives import arithmetic, concatenation, indexing, layout, reduction
from fandhe.primitives.elementwise import conj, constant, convert, where
from fandhe.primitives.layout import matrix_transpose
from fandhe.primitives.linalg import matrices as m
from fandhe.primitives.linalg import routines
from fandhe.primitives.linalg.cholesky_qr import QR, Cholesky
from fandhe.primitives.linalg.decomposition import ANY_SIGN
from fandhe.primitives.linalg.determinants import Determinant, LogDeterminant
from fandhe.primitives.linalg.eigh_svd import Aligned, Resolvent, Spectrum
from fandhe.primitives.linalg.solve import Solve
from fandhe.primitives.reduction import total
from fandhe.primitives.sort import along, argsort_p


def _any_sign_will_do() -> bool:
    text = os.environ.get("FANDHE_CUDA_ANY_SIGN") or "0"
    if text not in ("0", "1"):
        raise ArgumentError(f"FANDHE_CUDA_ANY_SIGN must be 0 or 1, not {text!r}.")
    return text == "1"


def _can_factorise(dialect: GpuDialect, a: Spec, *, iterative: bool = False) -> bool:
    if FLOAT64 not in dialect.floats or 2 * a.size > MOST_ELEMENTS:
        return False
    return not lapack.is_large(a, iterative=iterative) or dialect.has_library("cusolver")


def stays_on_device(dialect: GpuDialect, primitive: Primitive, args: Sequence[Value], params: Params) -> bool:
    """Whether a `NativeComposition` needs only routines that the GPU has."""
    if isinstance(primitive, Spectrum):
        # Only LAPACK knows which signs LAPACK would give the vectors.
        signs_are_free = params["vectors"] in (False, ANY_SIGN) or _any_sign_will_do()
        return signs_are_free and _can_factorise(dialect, args[0], iterative=True)
    if isinstance(primitive, (Resolvent, Aligned)):
        return FLOAT64 in dialect.floats
    known = isinstance(primitive, (Solve, Cholesky, QR, Determinant, LogDeterminant))
    return known and _can_factorise(dialect, args[0])


def _on_stacks(rule: Callable[..., list[Value]], routine: routines.Routine) -> Callable[..., Any]:
    """Gives a rule its operands with one batch axis."""

    def apply(target: Target, *args: Value, **params: Any) -> Any:
        if not _can_factorise(target.dialect, args[0], iterative=routine in (routines.eigh, routines.svd)):
            return NotImplemented
        rank = args[0].ndim - 2
        outs = rule(
            *(layout.reshape(x, (math.prod(x.shape[:rank]), *x.shape[rank:])) for x in args), **params
        )
        specs = routine.infer(*args, **params)
        return [layout.reshape(out, spec.shape) for out, spec in zip(outs, specs, strict=True)]

    return apply


def _is_finite(x: Value) -> Value:
    """For each matrix or vector of a stack."""
    finite = arithmetic.absolute(m.real_part(x)) < math.inf
    if x.dtype.kind == "c":
        finite = finite & (arithmetic.absolute(arithmetic.imag(x)) < math.inf)
    return ~total(~finite, tuple(range(1, x.ndim)))


def _or_nan(good: Value, x: Value) -> Value:
    return where(layout.reshape(good, (good.size,) + (1,) * (x.ndim - 1)), x, constant(np.nan, x))


def _phases(x: Value, *, of_zero: float) -> Value:
    size = convert(arithmetic.absolute(x), x.dtype)
    return where(size == 0, constant(of_zero, x), x / size if x.dtype.kind == "c" else arithmetic.sign(x))


def _lu(a: Value) -> list[Value]:
    factors, swaps = lapack.getrf(matrix_transpose(a))
    (order,) = lapack.order_of_swaps_p(swaps, results=(Spec(swaps.shape, INT64),))
    pivots = m.diagonal_of(factors)
    phases, stayed = _phases(pivots, of_zero=0), convert(swaps, INT64) == layout.iota(swaps.shape, 1) + 1
    sign = reduction.prod_p(where(stayed, phases, -phases), axes=(1,))
    return [matrix_transpose(factors), order, arithmetic.absolute(pivots), sign + constant(0, sign)]


def _substitute(
    a: Value, b: Value, *order: Value, upper: bool = False, adjoint: bool = False, zero_wins: bool = False
) -> list[Value]:
    solve = functools.partial(lapack.trsm, a, adjoint=adjoint)
    rows = [layout.iota(b.shape[:2], 0), *order]
    if not order:
        x = solve(b, lower=not upper, unit=False)
    elif adjoint:
        x = solve(solve(b, lower=False, unit=False), lower=True, unit=True)
        x = indexing.scatter_p(layout.zeros(b), x, *rows, add=False, unique=True)
    else:
        x = solve(solve(indexing.gather_p(b, *rows), lower=True, unit=True), lower=False, unit=False)
    if zero_wins:
        x = m.masked(m.as_row(total(b != 0, (1,))), _or_nan(~total(m.diagonal_of(a) == 0, (1,)), x))
    return [x]


def _cholesky(a: Value) -> list[Value]:
    factor, status = lapack.potrf(a)
    finite = _is_finite(m.triangle(a, lower=True))
    good = (status == 0) & _is_finite(m.diagonal_of(factor))
    return [_or_nan(good, m.triangle(factor, lower=True)), finite & ~good]


def _on_finite(rule: Callable[..., list[Value]]) -> Callable[..., list[Value]]:
    """A matrix that is not finite gives NaN. The rule sees zeros in its place, on which it cannot hang."""

    def apply(a: Value, **params: Any) -> list[Value]:
        finite = _is_finite(a)
        outs = rule(m.masked(m.per_matrix(finite), a), **params)
        return [out if out.dtype.kind == "b" else _or_nan(finite, out) for out in outs]

    return apply


def _qr(a: Value) -> list[Value]:
    factors, tau, q = lapack.geqrf(matrix_transpose(a))
    r = m.triangle(matrix_transpose(m.columns(factors, 0, a.shape[2])), lower=False)
    return [matrix_transpose(q), r, tau != 0]


def _sorted(values: Value, vectors: Value, *, descending: bool) -> list[Value]:
    order = argsort_p(values, axis=1, descending=descending, count=values.shape[1])
    return [along(values, order, 1), along(vectors, m.as_row(order), 2)]


def _converged(status: Value, outs: list[Value]) -> list[Value]:
    return [_or_nan(status == 0, out) for out in outs]


def _eigh(a: Value, *, vectors: bool, **_: bool) -> list[Value]:
    count, n = a.shape[:2]
    values = Spec((count, n), FLOAT64)
    if lapack.is_large(a, iterative=True):
        # Read by columns, the matrix is its own conjugate.
        z, w, status = lapack.by_library("syevd", [a], [spec_of(a), values], vectors=vectors)
        return _converged(status, [w, m.dagger(z)][: 1 + vectors])
    w, both = lapack.by_blocks("jacobi_eigh", [a], [values, Spec((count, 2 * n, n), a.dtype)], n)
    return _sorted(w, m.rows(both, n), descending=False)[: 1 + vectors]


def _tall_svd(a: Value, vectors: bool) -> list[Value]:
    """The values, and if `vectors` are wanted, U and V."""
    count, height, n = a.shape
    columns, values = matrix_transpose(a), Spec((count, n), FLOAT64)
    if lapack.is_large(a, iterative=True):
        results = [spec_of(columns), values, *[spec_of(columns), Spec((count, n, n), a.dtype)] * vectors]
        _, s, *sides, status = lapack.by_library("gesvd", [columns], results)
        return _converged(status, [s, matrix_transpose(sides[0]), conj(sides[1])] if vectors else [s])
    s, both = lapack.by_blocks(
        "jacobi_svd", [columns], [values, Spec((count, n, height + n), a.dtype)], height, n
    )
    s, both = _sorted(s, matrix_transpose(both), descending=True)
    if not vectors:
        return [s]
    # Dividing by the values would leave nothing, or rounding, where the rank falls short.
    q, r, _ = _qr(m.rows(both, 0, height))
    return [s, q * m.as_row(_phases(m.diagonal_of(r), of_zero=1)), m.rows(both, height)]


def _svd(a: Value, *, vectors: bool, **_: bool) -> list[Value]:
    is_wide = a.shape[1] < a.shape[2]
    s, *sides = _tall_svd(m.dagger(a) if is_wide else a, vectors)
    return [s, concatenation.concat(sides[::-1] if is_wide else sides, 1)] if vectors else [s]


RULES: dict[Primitive, Callable[..., Any]] = {
    routine: _on_stacks(rule, routine)
    for routine, rule in (
        (routines.lu, _lu),
        (routines.substitute, _substitute),
        (routines.cholesky, _cholesky),
        (routines.qr, _on_finite(_qr)),
        (routines.eigh, _on_finite(_eigh)),
        (routines.svd, _on_finite(_svd)),
    )
}
