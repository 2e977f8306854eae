"""`eigh` and the SVD, and the primitives that their rules are made of. `eigenproblems` has the notation.

The rules treat each column by itself. So a repeated value puts NaN in its own columns only, and the others
keep their derivatives to any order. They keep `dagger(z) @ dz` zero, which leaves the phase of a complex
column for the caller to fix.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fandhe.core import dtypes
from fandhe.core.lowering import Lowering
from fandhe.core.primitive import Flags
from fandhe.core.spec import Spec, Value, spec_of
from fandhe.primitives import arithmetic, layout
from fandhe.primitives.contraction import matmul
from fandhe.primitives.elementwise import chain, constant, convert, plus, where
from fandhe.primitives.linalg import matrices as m
from fandhe.primitives.linalg import routines
from fandhe.primitives.linalg.decomposition import ANY_SIGN, Decomposition, OrderAware, mask_with_nan
from fandhe.primitives.linalg.eigenproblems import Singular, Symmetric, exact_ties, gaps_and_ties
from fandhe.primitives.linalg.matrices import MatrixPrimitive, as_column, as_row, dagger, product
from fandhe.primitives.reduction import max_p, total


class Resolvent(OrderAware):
    """For each column, the `x` orthogonal to `z` for which `(w - H(a)) x - b` is a multiple of `z`.

    The kernel expands `b` in all the columns of `z`, but the rules differentiate the equation itself. With
    `span`, only the space that tied columns span matters, so `x` need not turn them within it.
    """

    def evaluate(
        self, a: Value, w: Value, z: Value, b: Value, *, problem: Symmetric, order: int, span: bool
    ) -> Value:
        return problem.resolve(a, w, z, b, not order, span and not order)

    def infer(self, a: Spec, w: Spec, z: Spec, b: Spec, **params: Any) -> Spec:
        return spec_of(b)

    def jvp(self, tangents: Sequence[Any], out: Value, *args: Value, **params: Any) -> Value:
        (a, w, z, b), (da, dw, dz, db), problem = args, tangents, params["problem"]
        change = plus(db, None if da is None else problem.apply(da, out))
        if dw is not None:
            change = plus(change, -chain(out, as_row(convert(dw, z.dtype))))
        if dz is None:
            return self(a, w, z, change, **params)
        change = plus(change, -problem.weight * _along(dz, z, b))
        return self(a, w, z, change, **params) - problem.weight * _along(z, dz, out)

    def vjp(self, cotangent: Value, needs: Flags, out: Value, *args: Value, **params: Any) -> list[Any]:
        (a, w, z, b), problem = args, params["problem"]
        y = self(a, w, z, cotangent, **params)
        return [
            problem.outer(a, y, out) if needs[0] else None,
            -m.real_part(m.column_dots(y, out)) if needs[1] else None,
            -problem.weight * (_along(y, b, z) + _along(out, cotangent, z)) if needs[2] else None,
            y,
        ]

    def lower(self, *args: Spec, **params: Any) -> Lowering:
        return routines.by_routines(self, self.evaluate)


def _along(x: Value, y: Value, z: Value) -> Value:
    """Each column of `x` times the inner product of those of `y` and `z`."""
    return chain(x, as_row(m.column_dots(y, z)))


class Aligned(OrderAware):
    """`z`, with tied columns turned to those that the direction `da` separates. `moved` is `H(da) z`.

    This is degenerate perturbation theory, and the slopes in these columns are the one-sided derivatives of
    the sorted values. Under a further derivative, tied columns are NaN.
    """

    def evaluate(self, w: Value, z: Value, moved: Value, *, problem: Symmetric, order: int) -> Value:
        ties, last = gaps_and_ties(w)[1], (w.ndim,)
        tied = total(ties, last)
        if order or not m.may_hold(tied):
            return mask_with_nan(z, tied | problem.vanishing(w))
        # A group of tied values is numbered by how many values up to it are not tied to the one before.
        size = w.shape[-1]
        starts = ~total(ties & np.eye(size, k=-1, dtype=bool), last)
        groups = total(convert(as_row(starts) & np.tri(size, dtype=bool), w.dtype), last)
        blocks = m.masked((as_row(groups) == as_column(groups)) & as_row(tied), product(dagger(z), moved))
        blocks = blocks / m.magnitude(blocks)
        # Spectra of the blocks lie within 1 of zero, so offsets of 3 keep them apart in one call of eigh.
        norms = max_p(total(arithmetic.absolute(blocks), last), axes=(w.ndim - 1,))
        blocks = blocks / convert(m.per_matrix(arithmetic.maximum(norms, constant(1, norms))), z.dtype)
        offsets = convert(3 * m.masked(m.diagonal_mask(w), as_row(groups)), z.dtype)
        apart = m.hermitian(offsets + (blocks if problem.ascending else -blocks), lower=True)
        turn = eigh_p(apart, vectors=ANY_SIGN, order=0)[1]
        return mask_with_nan(where(as_row(tied), matmul(z, turn), z), problem.vanishing(w))

    def infer(self, w: Spec, z: Spec, moved: Spec, **params: Any) -> Spec:
        return spec_of(z)

    def jvp(self, tangents: Sequence[Any], out: Value, *args: Value, **params: Any) -> Value:
        return tangents[1]

    def vjp(self, cotangent: Value, needs: Flags, out: Value, *args: Value, **params: Any) -> list[Any]:
        return [None, cotangent, None]

    def lower(self, *args: Spec, **params: Any) -> Lowering:
        return routines.by_routines(self, self.evaluate)


class SpectralGradient(MatrixPrimitive):
    """The gradient in `a` of a function of the values alone, whose gradient in them is `g`.

    Its `jvp` holds at ties if the function is symmetric in the tied values, because the tangent of `g` comes
    from the same aligned columns that it is put back on.
    """

    def evaluate(
        self, a: Value, w: Value, z: Value, unusable: Value, g: Value, *, problem: Symmetric
    ) -> Value:
        return problem.outer(a, problem.weighted(z, g), z)

    def infer(self, a: Spec, *others: Spec, problem: Symmetric) -> Spec:
        return spec_of(a)

    def jvp(self, tangents: Sequence[Any], out: Value, *args: Value, problem: Symmetric) -> Value:
        (a, w, z, _, g), (da, dw, _, _, dg) = args, tangents
        if da is None:
            return self(*args[:-1], dg, problem=problem)
        dg, moved = layout.or_zeros(dg, g), problem.apply(da, z)
        dz = resolvent_p(a, w, z, moved, problem=problem, order=0, span=True)
        dz = mask_with_nan(dz, _is_lopsided(w, dw, g, dg))
        aligned = aligned_p(w, z, moved, problem=problem, order=0)
        turning = problem.outer(a, problem.weighted(dz, g), z) + problem.outer(a, problem.weighted(z, g), dz)
        return turning + problem.outer(a, problem.weighted(aligned, dg), aligned)

    def vjp(self, cotangent: Value, needs: Flags, out: Value, *args: Value, problem: Symmetric) -> list[Any]:
        _, _, z, unusable, g = args
        usable = mask_with_nan(z, unusable)
        moved = problem.apply(cotangent, usable)
        return [None, None, 2 * problem.weighted(moved, g), None, problem.slopes(usable, moved)]

    expand = evaluate


def _size(x: Value) -> Value:
    return m.per_matrix(total(arithmetic.absolute(x), (x.ndim - 1,)))


def _is_lopsided(w: Value, dw: Value, g: Value, dg: Value) -> Value:
    """Which values move away from an equal one that the function weighs differently: its gradient jumps."""
    w, dw, g, dg = map(arithmetic.stop_gradient, (w, dw, g, dg))
    jumps = arithmetic.absolute((as_row(g) - as_column(g)) * (as_row(dw) - as_column(dw)))
    noise = float(np.finfo(w.dtype).eps) ** (2 / 3) * (_size(g) * _size(dw) + _size(dg) * _size(w))
    return total(gaps_and_ties(w)[1] & (jumps > noise), (w.ndim,))


def _weighed_unequally(w: Value, g: Value) -> Value:
    """Which values have a gradient `g` that differs from that of an exactly equal one."""
    g = arithmetic.stop_gradient(g)
    noise = float(np.finfo(w.dtype).eps) ** (2 / 3) * _size(g)
    return total(exact_ties(w) & (arithmetic.absolute(as_row(g) - as_column(g)) > noise), (w.ndim,))


class Spectrum(Decomposition):
    """`eigh` or the SVD."""

    def __init__(self, name: str, problem: Symmetric, routine: routines.Routine) -> None:
        super().__init__(name)
        self.problem, self.routine = problem, routine

    def evaluate(self, a: Value, *, vectors: int, order: int, upper: bool = False) -> list[Value]:
        out = m.on_finite(lambda x: self.problem.factorise(x, bool(vectors), upper), a)
        return self._with_flags(out, order)

    def native(self, a: Value, *, vectors: int, order: int, upper: bool = False) -> list[Value]:
        any_sign = vectors in (False, ANY_SIGN)
        w, *z = self.routine(routines.widened(a), vectors=bool(vectors), any_sign=any_sign, upper=upper)
        return self._with_flags([convert(w, dtypes.real_dtype(a.dtype)), *z], order)

    def _with_flags(self, out: list[Value], order: int) -> list[Value]:
        w = out[0]
        if len(out) == 1:
            return out
        if order < 2:
            return [*out, np.zeros(w.shape, bool)]
        return [*out, total(gaps_and_ties(w)[1], (w.ndim,)) | self.problem.vanishing(w)]

    def infer(self, a: Spec, *, vectors: int, **_: Any) -> list[Spec]:
        length, count = self.problem.shape(a)
        w = Spec((*a.shape[:-2], count), dtypes.real_dtype(a.dtype))
        z = Spec((*a.shape[:-2], length, count), a.dtype)
        return [w, z, Spec(w.shape, dtypes.BOOL)] if vectors else [w]

    def jvp(self, tangents: Sequence[Value], out: Sequence[Value], a: Value, **params: Any) -> list[Any]:
        (w, z, unusable), (da,), problem = out, tangents, self.problem
        usable = mask_with_nan(z, unusable)
        moved = problem.apply(da, usable)
        if params["order"] > 1:
            aligned = aligned_p(w, z, problem.apply(da, z), problem=problem, order=0)
            dw = problem.slopes(aligned, problem.apply(da, aligned))
        else:
            dw = problem.slopes(usable, moved)
        if not params["vectors"]:
            return [dw]
        return [dw, resolvent_p(a, w, z, moved, problem=problem, order=0, span=False), None]

    def vjp(
        self, cotangent: Sequence[Any], needs: Flags, out: Sequence[Value], a: Value, **_: Any
    ) -> list[Any]:
        (w, z, unusable), (dw, dz), problem = out, cotangent[:2], self.problem
        if dz is None:
            return [spectral_gradient_p(a, *out, dw, problem=problem)]
        usable = mask_with_nan(z, unusable)
        turning = resolvent_p(a, w, z, dz, problem=problem, order=0, span=dw is None)
        if dw is None:
            return [problem.outer(a, turning, usable)]
        # In `z f(w) dagger(z)`, an `f` of zero at a tie leaves nothing in `dz`. Unequal weights give it away.
        suspect = mask_with_nan(usable, _weighed_unequally(w, dw) | problem.repeated_outside(a, w))
        return [problem.outer(a, turning + problem.weighted(suspect, dw), usable)]

    def lower(self, a: Spec, **params: Any) -> Lowering:
        return routines.by_routines(self, self.native)


resolvent_p = Resolvent("resolvent")
aligned_p = Aligned("aligned")
spectral_gradient_p = SpectralGradient("spectral_gradient")
eigh_p = Spectrum("eigh", Symmetric(), routines.eigh)
svd_p = Spectrum("svd", Singular(), routines.svd)
