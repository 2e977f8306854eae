"""Distances between vectors, as in `scipy.spatial.distance`. A distance of 0 has the slope 0."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import fandhe.numpy as xp
from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ShapeError
from fandhe.core.spec import describe
from fandhe.numpy.operands import as_array, inexact_dtype, normalize_axis
from fandhe.scipy.iteration import as_double, require
from fandhe.scipy.naming import named
from fandhe.scipy.spatial.metrics import Metric, metric_for
from fandhe.transforms.checkpointing import checkpoint
from fandhe.transforms.control.loops import scan
from fandhe.transforms.vmap import vmap

__all__ = [
    "braycurtis", "canberra", "cdist", "chebyshev", "cityblock", "correlation", "cosine", "euclidean",
    "hamming", "jaccard", "jensenshannon", "mahalanobis", "minkowski", "pdist", "seuclidean", "sqeuclidean",
    "squareform",
]  # fmt: skip

# How many differences of coordinates are held at once, unless one point has more.
_BLOCK = 1 << 18
# With no more coordinates than this, the differences take little more room than the distances.
_FEW = 4


def _totals(metric: Metric, a: Array, b: Array) -> Array:
    """For all pairs of rows. Reverse mode computes the differences in each block again."""
    a, b, total = metric.prepare(a), metric.prepare(b), metric.total
    if total is None:
        return xp.matmul(a, b.T)
    n, rows = a.shape[0], max(_BLOCK // max(b.size, 1), 1)
    if n <= rows or a.shape[1] <= _FEW:
        return total(a[:, None], b)
    count = -(-n // rows)
    blocks = xp.reshape(xp.pad(a, ((0, -n % count), (0, 0)), "edge"), (count, -1, 1, a.shape[1]))
    _, totals = scan(lambda _, block: (None, checkpoint(total)(block, b)), None, blocks)
    return xp.reshape(totals, (-1, b.shape[0]))[:n]


def _points(operation: str, *xs: ArrayLike) -> list[Array]:
    found = [as_double(as_array(operation, x)) for x in xs]
    if any(x.ndim != 2 or x.shape[1] != found[0].shape[-1] for x in found):
        listed = " and ".join(map(describe, found))
        raise ShapeError(f"{operation}: needs matrices with a row for each point, all as wide, not {listed}.")
    return found


def _into(operation: str, out: Any, distances: Array) -> Array:
    distances = xp.astype(distances, xp.float64, copy=False)
    if out is None:
        return distances
    if out.shape != distances.shape or out.dtype != distances.dtype:
        raise ShapeError(f"{operation}: out must be {describe(distances)}, not {describe(out)}.")
    out[...] = distances
    return out  # type: ignore[no-any-return]


def cdist(
    XA: ArrayLike,
    XB: ArrayLike,
    metric: str | Callable[..., Any] = "euclidean",
    *,
    out: Any = None,
    **kwargs: Any,
) -> Array:
    """The distance from each row of `XA` to each row of `XB`. A function as `metric` runs under `vmap`.

    >>> cdist([[0.0, 0.0]], [[3.0, 4.0], [0.0, 1.0]])
    Array([[5., 1.]], dtype=float64)
    """
    a, b = _points("cdist", XA, XB)
    if callable(metric):
        return _into("cdist", out, vmap(lambda u: vmap(lambda v: metric(u, v, **kwargs))(b))(a))
    chosen = metric_for("cdist", metric, [a, b], kwargs)
    return _into("cdist", out, chosen.finish(_totals(chosen, a, b)))


def pdist(
    X: ArrayLike, metric: str | Callable[..., Any] = "euclidean", *, out: Any = None, **kwargs: Any
) -> Array:
    """The distances between all pairs of rows, in the order of the upper triangle of `cdist(X, X)`."""
    (x,) = _points("pdist", X)
    first, second = np.triu_indices(x.shape[0], 1)
    if callable(metric):
        return _into("pdist", out, vmap(lambda u, v: metric(u, v, **kwargs))(x[first], x[second]))
    chosen = metric_for("pdist", metric, [x], kwargs)
    return _into("pdist", out, chosen.finish(xp.ravel(_totals(chosen, x, x))[first * x.shape[0] + second]))


def squareform(X: ArrayLike, force: str = "no", checks: bool = True) -> Array:
    """The symmetric matrix for a result of `pdist`, or the upper triangle of such a matrix."""
    x = as_array("squareform", X)
    n = x.shape[0] if x.ndim == 2 else (1 + math.isqrt(1 + 8 * x.size)) // 2
    ranks = {"tomatrix": (1,), "tovector": (2,)}.get(force.lower(), (1, 2))
    if x.ndim not in ranks or x.shape not in ((n, n), (n * (n - 1) // 2,)):
        raise ShapeError(
            f"squareform: {describe(x)} must be a square matrix or a vector of n (n - 1) / 2 distances, and "
            f"fit force={force!r}."
        )
    upper = np.triu_indices(n, 1)
    if x.ndim == 2:
        if checks:
            require(
                "squareform", (x == x.T) & (xp.diagonal(x) == 0), "X must be symmetric, with a zero diagonal."
            )
        return x[upper]
    places = np.zeros((n, n), int)
    places[upper] = np.arange(1, x.size + 1)
    return xp.concat([xp.zeros(1, x.dtype), x])[places + places.T]


def _between(name: str, u: Array, v: Array, **options: Any) -> Array:
    dtype = inexact_dtype(xp.result_type(u, v))
    u, v = xp.broadcast_arrays(xp.astype(u, dtype), xp.astype(v, dtype))
    total, finish, prepare = metric_for(name, name, [u, v], options)
    return finish((total or xp.vecdot)(prepare(u), prepare(v)))


def _pair(name: str, u: ArrayLike, v: ArrayLike, **options: Any) -> Array:
    a, b = as_array(name, u), as_array(name, v)
    if a.ndim != 1 or b.ndim != 1:
        raise ShapeError(f"{name}: needs two vectors, not {describe(a)} and {describe(b)}.")
    return _between(name, a, b, **options)


def _weighted(name: str, result: str) -> Callable[..., Array]:
    def distance(u: ArrayLike, v: ArrayLike, w: ArrayLike = None) -> Array:
        return _pair(name, u, v, w=w)

    return named(distance, name, f"{result}, with the weights `w`.")


braycurtis = _weighted("braycurtis", "`sum(abs(u - v)) / sum(abs(u + v))`")
canberra = _weighted("canberra", "`sum(abs(u - v) / (abs(u) + abs(v)))`")
chebyshev = _weighted("chebyshev", "`max(abs(u - v))`")
cityblock = _weighted("cityblock", "`sum(abs(u - v))`")
cosine = _weighted("cosine", "1 less the cosine of the angle between two vectors")
euclidean = _weighted("euclidean", "The length of `u - v`")
hamming = _weighted("hamming", "The share of the coordinates that differ")
jaccard = _weighted("jaccard", "The share of the coordinates set in either vector that are set in only one")
sqeuclidean = _weighted("sqeuclidean", "The squared length of `u - v`")


def correlation(u: ArrayLike, v: ArrayLike, w: ArrayLike = None, centered: bool = True) -> Array:
    """1 less the correlation of two vectors, with the weights `w`."""
    return _pair("correlation", u, v, w=w, centered=centered)


def minkowski(u: ArrayLike, v: ArrayLike, p: ArrayLike = 2, w: ArrayLike = None) -> Array:
    """`sum(w * abs(u - v)**p)**(1 / p)`."""
    return _pair("minkowski", u, v, p=p, w=w)


def seuclidean(u: ArrayLike, v: ArrayLike, V: ArrayLike) -> Array:
    """The length of `u - v`, in coordinates that have the variances `V`."""
    return _pair("seuclidean", u, v, V=V)


def mahalanobis(u: ArrayLike, v: ArrayLike, VI: ArrayLike) -> Array:
    """`sqrt((u - v) @ VI @ (u - v))`, where `VI` is the inverse of a covariance."""
    return _pair("mahalanobis", u, v, VI=xp.atleast_2d(VI))


def jensenshannon(
    p: ArrayLike, q: ArrayLike, base: ArrayLike = None, *, axis: int = 0, keepdims: bool = False
) -> Array:
    """The root of the Jensen-Shannon divergence between the normalised distributions along `axis`."""
    a, b = xp.broadcast_arrays(as_array("jensenshannon", p), as_array("jensenshannon", q))
    axis = normalize_axis("jensenshannon", axis, a.ndim)
    out = _between("jensenshannon", xp.moveaxis(a, axis, -1), xp.moveaxis(b, axis, -1))
    out = out if base is None else out / xp.sqrt(xp.log(base))
    return xp.expand_dims(out, axis=axis) if keepdims else out
