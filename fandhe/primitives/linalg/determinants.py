"""Determinants. The derivatives of `det` never divide by it, so they hold at singular matrices."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fandhe.core import dtypes
from fandhe.core.lowering import Composition, Lowering
from fandhe.core.primitive import Flags, Primitive
from fandhe.core.spec import Spec, Value
from fandhe.primitives import arithmetic, layout
from fandhe.primitives.elementwise import add, chain, conj, constant, convert, multiply, plus, where
from fandhe.primitives.linalg import matrices as m
from fandhe.primitives.linalg import routines, unrolled
from fandhe.primitives.linalg.matrices import MatrixPrimitive, as_column, as_row, dagger
from fandhe.primitives.linalg.solve import solve
from fandhe.primitives.reduction import total
from fandhe.primitives.transcendental import exp, log


def _slogdet(a: Value) -> list[Value]:
    """In double precision, from the factors that compiled code shares."""
    *_, pivots, sign = routines.lu(routines.widened(a))
    return [sign, total(log(pivots), (pivots.ndim - 1,))]


def _det(a: Value) -> Value:
    sign, size = _slogdet(a)
    return sign * convert(exp(size), sign.dtype)


class Determinant(MatrixPrimitive):
    def evaluate(self, a: Value) -> Value:
        return np.linalg.det(a)

    def infer(self, a: Spec) -> Spec:
        return Spec(a.shape[:-2], a.dtype)

    def lower(self, a: Spec) -> Lowering:
        return Composition(self.expand) if unrolled.is_small(a) else routines.by_routines(self, _det)

    def expand(self, a: Value) -> Any:
        return unrolled.det(a)

    def jvp(self, tangents: Sequence[Value], out: Value, a: Value) -> Value:
        return m.entry_dot(cofactors_p(a), tangents[0])

    def saves(self, needs: Flags) -> Flags:
        return False, True

    def vjp(self, cotangent: Value, needs: Flags, out: Spec, a: Value) -> list[Value]:
        return [chain(m.per_matrix(cotangent), conj(cofactors_p(a)))]


class Cofactors(Primitive):
    """The cofactors of `a`, which are the gradient of `det`, differentiated once along each direction.

    It is linear and symmetric in the directions, so every derivative is this primitive again. Operands
    have one rank, and their batch axes broadcast.
    """

    def evaluate(self, a: Value, *directions: Value) -> Value:
        if not a.size:
            return np.zeros(self.infer(a, *directions).shape, a.dtype)
        wide = dtypes.accumulator(a.dtype)
        return _cofactors(*(each.astype(wide) for each in (a, *directions))).astype(a.dtype)

    def infer(self, *args: Spec) -> Spec:
        return Spec(layout.broadcast_shapes(self.name, *(arg.shape for arg in args)), args[0].dtype)

    def lower(self, a: Spec, *directions: Spec) -> Lowering:
        if unrolled.is_small(a, 3) and a.shape[-1] > 1:
            return Composition(self.expand)
        return routines.by_routines(self, self.native)

    def native(self, *args: Value) -> Value:
        a, *directions = map(routines.widened, args)
        if len(directions) > 1:
            return _by_laplace(self.native, a, directions)
        if directions:
            shape = self.infer(*args).shape
            return routines.cofactors(*(layout.broadcast(x, shape) for x in (a, *directions)), along=True)[0]
        determinant = m.per_matrix(_det(a))
        is_normal = arithmetic.absolute(determinant) > float(np.finfo(a.dtype).tiny)
        scale = where(is_normal, determinant, constant(np.nan, a))
        return routines.cofactors(a, scale * conj(_inverse_adjoint(a)), along=False)[0]

    def expand(self, a: Value, *directions: Value) -> Any:
        return unrolled.cofactors(a, *directions)

    def _along(self, operand: int, direction: Value, args: Sequence[Value]) -> Value:
        others = [arg for i, arg in enumerate(args) if i != operand or not i]
        return self(*others, direction)

    def jvp(self, tangents: Sequence[Any], out: Value, *args: Value) -> Value:
        change = None
        for operand, tangent in enumerate(tangents):
            if tangent is not None:
                change = plus(change, self._along(operand, tangent, args))
        return change

    def vjp(self, cotangent: Value, needs: Flags, out: Value, *args: Value) -> list[Any]:
        return [
            layout.sum_to(conj(self._along(operand, conj(cotangent), args)), arg.shape) if need else None
            for operand, (arg, need) in enumerate(zip(args, needs, strict=True))
        ]

    def batch(self, batched: Flags, *args: Value) -> Value:
        pairs = zip(args, batched, strict=True)
        return self(*(x if flag else layout.reshape(x, (1, *x.shape)) for x, flag in pairs))


def _inverse_adjoint(a: Value) -> Value:
    return solve(a, m.identity(a), adjoint=True)


def _by_laplace(cofactors: Callable[..., Value], a: Value, directions: Sequence[Value]) -> Value:
    """Laplace's expansion: the derivative is a sum over the row that the last direction replaces."""
    a, *others, last = (layout.reshape(x, (*x.shape[:-2], 1, *x.shape[-2:])) for x in (a, *directions))
    chosen = as_column(m.diagonal_mask(a))
    terms = cofactors(where(chosen, last, a), *(m.masked(~chosen, each) for each in others))
    return total(m.masked(~chosen, terms), (terms.ndim - 3,))


def _cofactors(a: Value, *directions: Value) -> Value:
    if len(directions) > 1:
        return _by_laplace(_cofactors, a, directions)
    if not directions:
        # Both factors come from one LU, so their errors cancel even if `a` is nearly singular
        # (Stewart, "On the adjugate matrix", 1998).
        determinant = np.linalg.det(a)
        if (np.abs(determinant) > np.finfo(a.dtype).tiny).all():
            out = m.per_matrix(determinant) * np.linalg.inv(a).mT
            if np.isfinite(out).all():
                return out
    return _from_singular_values(a, *directions)


def _exponents(a: Value, axis: int) -> Value:
    """The power of two that brings each row or column to size 1. One of zeros follows the largest."""
    sizes = np.abs(a).max(axis, keepdims=True)
    return m.binary_exponent(np.where(sizes == 0, sizes.max((-2, -1), keepdims=True), sizes))


def _products_of_others(x: Value) -> Value:
    """Along the last axis, the product of all elements but each one."""
    one = np.ones_like(x[..., :1])
    before = np.cumprod(np.concatenate([one, x[..., :-1]], -1), -1)
    return before * np.cumprod(np.concatenate([one, x[..., :0:-1]], -1), -1)[..., ::-1]


def _from_singular_values(a: Value, direction: Value | None = None) -> Value:
    """`_cofactors` along at most one direction, in the bases where `a` is diagonal."""
    by_row = _exponents(a, -1)
    by_column = _exponents(m.shifted(a, -by_row), -2)
    exponents = by_row + by_column
    u, s, vh = m.on_finite(np.linalg.svd, m.shifted(a, -exponents))
    # With powers of two taken out of the singular values too, long products of them stay in range.
    powers = np.rint(np.log2(np.where(s > 0, s, 1))).astype(int)
    s = np.ldexp(s, -powers)
    overall = m.per_matrix(powers.sum(-1) + by_row.sum((-2, -1)) + by_column.sum((-2, -1)))
    diagonal, least = m.diagonal_mask(a), powers.min(-1, keepdims=True)
    if direction is None:
        core = m.masked(diagonal, as_row(np.ldexp(_products_of_others(s), least - powers)))
        overall = overall - as_column(least)
    else:
        pairs = _products_of_others(np.where(diagonal, 1, as_row(s)))
        left_out = as_row(powers) + as_column(powers)
        least = np.where(diagonal, 2 * powers.max(), left_out).min((-2, -1), keepdims=True)
        pairs = m.masked(~diagonal, np.ldexp(pairs, least - left_out))
        moved = dagger(u) @ m.shifted(direction, -exponents) @ dagger(vh)
        core = m.masked(diagonal, pairs @ as_column(np.linalg.diagonal(moved))) - pairs * moved.mT
        overall = overall - least
    phase = np.linalg.slogdet(u).sign * np.linalg.slogdet(vh).sign
    return m.shifted(m.per_matrix(phase) * (u.conj() @ core @ vh.conj()), overall - exponents)


class LogDeterminant(MatrixPrimitive):
    """The sign of the determinant, and the logarithm of its magnitude."""

    multiple = True

    def evaluate(self, a: Value) -> list[Value]:
        return list(np.linalg.slogdet(a))

    def infer(self, a: Spec) -> list[Spec]:
        return [Spec(a.shape[:-2], a.dtype), Spec(a.shape[:-2], dtypes.real_dtype(a.dtype))]

    def lower(self, a: Spec) -> Lowering:
        return Composition(self.expand) if unrolled.is_small(a) else routines.by_routines(self, _slogdet)

    def expand(self, a: Value) -> Any:
        pivots = unrolled.pivots(a)
        sign = functools.reduce(multiply, map(arithmetic.sign, pivots))
        size = functools.reduce(add, (log(arithmetic.absolute(pivot)) for pivot in pivots))
        return [convert(sign, a.dtype), convert(size, a.dtype)]

    def jvp(self, tangents: Sequence[Value], out: Sequence[Value], a: Value) -> list[Any]:
        change = m.entry_dot(conj(_inverse_adjoint(a)), tangents[0])
        if a.dtype.kind != "c":
            return [None, change]
        return [out[0] * arithmetic.imaginary(arithmetic.imag(change)), m.real_part(change)]

    def vjp(self, cotangent: Sequence[Any], needs: Flags, out: Sequence[Value], a: Value) -> list[Any]:
        turn, growth = cotangent
        weight = None if growth is None else convert(growth, a.dtype)
        if turn is not None and a.dtype.kind == "c":
            weight = plus(weight, arithmetic.imaginary(arithmetic.imag(chain(conj(out[0]), turn))))
        return [None if weight is None else chain(m.per_matrix(weight), _inverse_adjoint(a))]


det_p = Determinant("det")
cofactors_p = Cofactors("cofactors")
slogdet_p = LogDeterminant("slogdet")
