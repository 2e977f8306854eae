"""The entries of a sparse derivative, from its coloured products, as one function."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

import fandhe.numpy as xp
from fandhe.core.array import Array
from fandhe.primitives.checks import require
from fandhe.primitives.indexing import gather_p
from fandhe.scipy.sparse.patterns import entry_rows
from fandhe.sparse_derivatives.colouring import Colouring
from fandhe.transforms.forward import jvp
from fandhe.transforms.reverse import vjp
from fandhe.transforms.vmap import vmap

# From a list of arrays to a list of arrays.
Function = Callable[[list[Array]], list[Array]]


def _like(flat: Array, likes: Sequence[Array]) -> list[Array]:
    edges = pairwise([0, *accumulate(like.size for like in likes)])
    return [
        xp.reshape(flat[start:stop], like.shape) for (start, stop), like in zip(edges, likes, strict=True)
    ]


def _flat(arrays: Sequence[Array]) -> Array:
    return xp.concat([xp.reshape(x, (-1,)) for x in arrays])


def _products(linear: Callable[..., Any], colours: Array, count: int, likes: Sequence[Array]) -> Array:
    """The products with the seed of each colour, one after another."""
    parts = _like(colours, likes)

    def product(colour: Array) -> Array:
        return _flat(
            linear([xp.astype(colour == part, x.dtype) for part, x in zip(parts, likes, strict=True)])
        )

    return xp.reshape(vmap(product)(xp.arange(count, dtype=colours.dtype)), (-1,))


def tables(colouring: Colouring) -> Colouring:
    """Its arrays, narrowed, to pass as arguments. As constants, the seeds would fold into large arrays."""
    wide = np.int32 if colouring.places.max(initial=0) < 2**31 else np.int64
    columns, rows, places = colouring
    return Colouring(columns.astype(np.int32), rows.astype(np.int32), places.astype(wide))


def entries(function: Function, xs: list[Array], colours: Any, counts: tuple[int, int], dtype: Any) -> Array:
    """The entries of the Jacobian of `function` at `xs`, in the order of the pattern that was coloured."""
    (forward, reverse), found = counts, []
    if forward:
        found.append(_products(lambda seeds: jvp(function, (xs,), (seeds,))[1], colours.columns, forward, xs))
    if reverse:
        outs, pullback = vjp(function, xs)
        found.append(_products(lambda seeds: pullback(seeds)[0], colours.rows, reverse, outs))
    if not found:
        return xp.zeros(0, dtype=dtype)
    products = xp.concat([xp.astype(x, dtype) for x in found])
    return Array(gather_p(products._value, xp.astype(colours.places, xp.int64)._value))


def _scale(sizes: Array) -> Array:
    """The largest size, held near their geometric mean so that a penalty row cannot hide all the others."""
    counted = xp.isfinite(sizes) & (sizes > 0)
    mean = xp.sum(xp.log(xp.where(counted, sizes, 1))) / xp.maximum(xp.count_nonzero(counted), 1)
    return xp.minimum(xp.max(xp.where(counted, sizes, 0), initial=0), 100 * xp.exp(mean))


def check_pattern(operation: str, function: Function, xs: list[Array], pattern: Any, data: Array) -> None:
    """Raises unless the matrix agrees with the derivative in a random direction."""
    direction = np.random.default_rng(0).uniform(1, 2, pattern.shape[1])
    seeds = [xp.astype(part, x.dtype) for part, x in zip(_like(xp.asarray(direction), xs), xs, strict=True)]
    exact = _flat(jvp(function, (xs,), (seeds,))[1])
    terms, sums = data * direction[pattern.indices], xp.zeros((pattern.shape[0], 2))
    xp.add.at(sums, entry_rows(pattern.indptr), xp.stack([terms, xp.abs(terms)], axis=1))  # type: ignore[attr-defined]
    eps, size = max(xp.finfo(x.dtype).eps for x in (*xs, data)), sums[:, 1]
    # Terms may cancel inside the function, so a row's rounding is not bounded by its own entries.
    noise = eps**0.5 * size / 10 + 100 * eps * _scale(xp.maximum(size, xp.abs(exact)))
    advice = (
        "the derivative has entries outside the pattern that was passed as sparsity. Leave that out to have "
        "it found, or compare it with fd.sparsity."
    )
    require(operation, (~(xp.abs(sums[:, 0] - exact) > noise))._value, advice)
