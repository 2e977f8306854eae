"""The largest or smallest of the values that are sent to each place of a vector."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fandhe.core.primitive import Flags, Primitive
from fandhe.core.spec import Spec, Value
from fandhe.primitives import layout
from fandhe.primitives.elementwise import convert, scale
from fandhe.primitives.indexing import gather_p, scatter_p


def _add_at(x: Value, part: Value, places: Value) -> Value:
    return scatter_p(x, part, places, add=True, unique=False)


def _shares(out: Value, x: Value, part: Value, places: Value) -> tuple[Value, Value]:
    """The slopes in `x` and in `part`. Ties share equally."""
    old, new = (
        convert((each == best) | (each != each), x.dtype)
        for each, best in ((x, out), (part, gather_p(out, places)))
    )
    ties = _add_at(old, new, places)
    return old / ties, new / gather_p(ties, places)


class ScatterExtremum(Primitive):
    """The vector `x`, with each element of `part` competing at its entry of `places`, which are in range."""

    def evaluate(self, x: Value, part: Value, places: Value, *, largest: bool) -> Value:
        out = np.array(x)
        (np.maximum if largest else np.minimum).at(out, places, part)
        return out

    def infer(self, x: Spec, *rest: Spec, largest: bool) -> Spec:
        return Spec(x.shape, x.dtype)

    def jvp(self, tangents: Sequence[Any], out: Value, *args: Value, largest: bool) -> Value:
        terms = map(scale, map(layout.or_zeros, tangents[:2], args), _shares(out, *args))
        return _add_at(next(terms), next(terms), args[2])

    def vjp(self, cotangent: Value, needs: Flags, out: Value, *args: Value, largest: bool) -> list[Any]:
        old, new = _shares(out, *args)
        return [scale(cotangent, old), scale(gather_p(cotangent, args[2]), new), None]

    def batch(self, batched: Flags, *args: Value, largest: bool) -> Value:
        x, part, places = layout.batch_all(batched, args)
        places = places + layout.iota(x.shape, 0) * x.shape[1]
        flat = (layout.reshape(each, (each.size,)) for each in (x, part, places))
        return layout.reshape(self(*flat, largest=largest), x.shape)


scatter_extremum_p = ScatterExtremum("scatter_extremum")
