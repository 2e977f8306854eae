"""Joining arrays along an axis."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from fandhe.core.errors import ShapeError
from fandhe.core.lowering import Builder, Expression, Index, Lowering, Scalar, Write, Writes, at_edges
from fandhe.core.primitive import Flags, Primitive
from fandhe.core.spec import Spec, Value, describe
from fandhe.primitives import layout
from fandhe.primitives.indexing import slice_p


class Concat(Primitive):
    def evaluate(self, *xs: Value, axis: int) -> Value:
        return np.concatenate(xs, axis)

    def infer(self, *xs: Spec, axis: int) -> Spec:
        before, after = xs[0].shape[:axis], xs[0].shape[axis + 1 :]
        for x in xs:
            if (x.ndim, x.shape[:axis], x.shape[axis + 1 :]) != (xs[0].ndim, before, after):
                raise ShapeError(
                    f"concat: {describe(xs[0])} and {describe(x)} cannot be joined along axis {axis}. "
                    "Their other axes must agree."
                )
        return Spec((*before, sum(x.shape[axis] for x in xs), *after), xs[0].dtype)

    def jvp(self, tangents: Sequence[Any], out: Value, *xs: Value, axis: int) -> Value:
        return self(*map(layout.or_zeros, tangents, xs), axis=axis)

    def vjp(self, cotangent: Value, needs: Flags, out: Spec, *xs: Spec, axis: int) -> list[Any]:
        window, start, parts = list(map(range, out.shape)), 0, []
        for x, need in zip(xs, needs, strict=True):
            window[axis] = range(start, start + x.shape[axis])
            start += x.shape[axis]
            parts.append(slice_p(cotangent, window=tuple(window)) if need else None)
        return parts

    def saves(self, needs: Flags) -> Flags:
        return (False,) * (1 + len(needs))

    def batch(self, batched: Flags, *xs: Value, axis: int) -> Value:
        return self(*layout.batch_all(batched, xs), axis=axis + 1)

    def lower(self, *xs: Spec, axis: int) -> Lowering:
        starts = [0, *itertools.accumulate(x.shape[axis] for x in xs)]

        def write(x: Spec, start: int) -> Write:
            def place(b: Builder, index: Index) -> Index:
                return (*index[:axis], b.affine([(index[axis], 1)], start), *index[axis + 1 :])

            return Write(x.shape, place, lambda b, index: b.element(x, index))

        def element(b: Builder, index: Index, k: int = 0) -> Scalar:
            def own() -> Scalar:
                position = b.clamp(b.affine([(index[axis], 1)], -starts[k]), xs[k].shape[axis])
                return b.element(xs[k], (*index[:axis], position, *index[axis + 1 :]))

            if k == len(xs) - 1:
                return own()
            return b.if_below(index[axis], starts[k + 1], own, lambda: element(b, index, k + 1))

        return Writes(
            list(map(write, xs, starts)),
            patches=False,
            inline=lambda unrolled: Expression(element, broadcasts=False) if axis in unrolled else None,
            stencil=Expression(element, cost=3) if len(xs) <= 5 and at_edges(starts, starts[-1]) else None,
        )


concat_p = Concat("concat")


def concat(xs: Sequence[Value], axis: int) -> Value:
    return concat_p(*xs, axis=axis)


def stack(xs: Sequence[Value], axis: int) -> Value:
    return concat([layout.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:])) for x in xs], axis)
