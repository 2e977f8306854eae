"""The metrics, between vectors along the last axis of arrays that broadcast.

A metric has two steps: a sum over the coordinates, and then a root. All pairs are summed in blocks, and the
root is taken afterwards, where the transforms can see it. So its square has exact derivatives at 0.
"""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import fandhe.numpy as xp
from fandhe.core.array import Array
from fandhe.core.devices import is_traced
from fandhe.core.errors import ArgumentError, DTypeError, ShapeError
from fandhe.numpy.compaction import is_known_true
from fandhe.numpy.operands import as_array
from fandhe.primitives.arithmetic import surrogate
from fandhe.scipy.iteration import require
from fandhe.scipy.special import xlog1py


class Metric(NamedTuple):
    """`prepare` acts on each vector by itself. With no `total`, it is the dot product of the results."""

    total: Callable[[Array, Array], Array] | None
    finish: Callable[[Array], Array] = lambda total: total
    prepare: Callable[[Array], Array] = lambda x: x


def _weighted(terms: Array, w: Array | None) -> Array:
    return xp.sum(terms if w is None else w * terms, axis=-1)


def _squares(x: Array) -> Array:
    return x.real * x.real + x.imag * x.imag if x.dtype.kind == "c" else x * x


def _ratio(a: Array, b: Array) -> Array:
    """0 where `b` is."""
    return xp.where(b == 0, 0, a / xp.where(b == 0, 1, b))


def _sqeuclidean(w: Array | None = None) -> Metric:
    return Metric(lambda u, v: _weighted(_squares(u - v), w))


def _euclidean(w: Array | None = None) -> Metric:
    return _sqeuclidean(w)._replace(finish=xp.sqrt)


def _cityblock(w: Array | None = None) -> Metric:
    return Metric(lambda u, v: _weighted(abs(u - v), w))


def _chebyshev(w: Array | None = None) -> Metric:
    return Metric(lambda u, v: xp.max(abs(u - v) if w is None else xp.where(w > 0, abs(u - v), 0), axis=-1))


def _minkowski(p: Any = 2.0, w: Array | None = None) -> Metric:
    power = as_array("minkowski", p)
    require("minkowski", power > 0, "p must be greater than 0.")
    if is_known_true(power == math.inf):
        return _chebyshev(w)
    if not is_traced(power._value) and float(power) in (1, 2):
        return (_cityblock if power == 1 else _euclidean)(w)
    require("minkowski", power < math.inf, "an infinite p must be a constant.")
    return Metric(lambda u, v: _weighted(abs(u - v) ** p, w), lambda total: total ** (1 / p))


def _seuclidean(V: Array) -> Metric:
    return _euclidean(1 / V)


def _mahalanobis(VI: Array) -> Metric:
    return Metric(lambda u, v: xp.sum((u - v) @ VI * (u - v), axis=-1), xp.sqrt)


def _angle(cosine: Array) -> Array:
    """Only rounding takes a cosine past 1, so the clip has no part in the derivatives."""
    return Array(surrogate(xp.clip(1 - cosine, 0, 2)._value, (1 - cosine)._value))


def _cosine(w: Array | None = None, centered: bool = False) -> Metric:
    def unit(x: Array) -> Array:
        if centered:
            x = x - (_weighted(x, w) / (x.shape[-1] if w is None else xp.sum(w)))[..., None]
        return x / xp.sqrt(_weighted(x * x, w))[..., None]

    return Metric(None if w is None else lambda u, v: _weighted(u * v, w), _angle, unit)


def _correlation(w: Array | None = None, centered: bool = True) -> Metric:
    return _cosine(w, centered)


def _canberra(w: Array | None = None) -> Metric:
    return Metric(lambda u, v: _weighted(_ratio(abs(u - v), abs(u) + abs(v)), w))


def _braycurtis(w: Array | None = None) -> Metric:
    return Metric(lambda u, v: _weighted(abs(u - v), w) / _weighted(abs(u + v), w))


def _jensenshannon() -> Metric:
    def total(p: Array, q: Array) -> Array:
        gap = _ratio(p - q, p + q)
        is_near = abs(gap) < 0.1
        # The series does not cancel, and its slope at equal shares is exactly 0.
        near = gap * gap * xp.polyval([1 / (k * (2 * k - 1)) for k in range(9, 0, -1)], gap * gap)
        far = xlog1py(1 + gap, gap) + xlog1py(1 - gap, -gap)
        return xp.sum((p + q) * xp.where(is_near, near, far), axis=-1) / 4

    return Metric(total, xp.sqrt, lambda x: x / xp.sum(x, axis=-1, keepdims=True))


def _hamming(w: Array | None = None) -> Metric:
    return Metric(lambda u, v: _weighted(u != v, w) / (u.shape[-1] if w is None else xp.sum(w)))


def _boolean(formula: Callable[..., Array]) -> Callable[..., Metric]:
    """`formula` takes the weight of the coordinates that are set in both, only `u`, only `v` and neither."""

    def metric(w: Array | None = None) -> Metric:
        def total(u: Array, v: Array) -> Array:
            return formula(*(1.0 * _weighted(a & b, w) for a in (u, ~u) for b in (v, ~v)))

        return Metric(total, prepare=lambda x: x != 0)

    return metric


_METRICS: dict[str, Callable[..., Metric]] = {
    "braycurtis": _braycurtis,
    "canberra": _canberra,
    "chebyshev chebychev cheby cheb ch": _chebyshev,
    "cityblock cblock cb c": _cityblock,
    "correlation co": _correlation,
    "cosine cos": _cosine,
    "dice": _boolean(lambda both, u, v, _: (u + v) / (2 * both + u + v)),
    "euclidean euclid eu e": _euclidean,
    "hamming matching hamm ha h": _hamming,
    "jaccard jacc ja j": _boolean(lambda both, u, v, _: _ratio(u + v, both + u + v)),
    "jensenshannon js": _jensenshannon,
    "mahalanobis mahal mah": _mahalanobis,
    "minkowski mi m pnorm": _minkowski,
    "rogerstanimoto": _boolean(lambda both, u, v, neither: 2 * (u + v) / (both + neither + 2 * (u + v))),
    "russellrao": _boolean(lambda both, u, v, neither: (u + v + neither) / (both + u + v + neither)),
    "seuclidean se s": _seuclidean,
    "sokalsneath": _boolean(lambda both, u, v, _: 2 * (u + v) / (both + 2 * (u + v))),
    "sqeuclidean sqeuclid sqe": _sqeuclidean,
    "yule": _boolean(lambda both, u, v, neither: _ratio(2 * u * v, both * neither + u * v)),
}
_BY_NAME = {name: metric for names, metric in _METRICS.items() for name in names.split()}


def metric_for(operation: str, name: str, points: list[Array], options: dict[str, Any]) -> Metric:
    """`points` give the number of coordinates, and the variances if `options` lacks them."""
    make, size = _BY_NAME.get(str(name).lower()), points[0].shape[-1]
    if make is None:
        known = ", ".join(names.split()[0] for names in _METRICS)
        raise ArgumentError(f"{operation}: there is no metric {name!r}. Use a function, or one of {known}.")
    options = {key: x for key, x in options.items() if x is not None}
    if unknown := options.keys() - inspect.signature(make).parameters.keys():
        raise DTypeError(f"{operation}: the metric {name!r} takes no {', '.join(sorted(unknown))}.")
    if make is _seuclidean and "V" not in options:
        options["V"] = xp.var(xp.concat(points), axis=0, ddof=1)
    if make is _mahalanobis and "VI" not in options:
        if (rows := xp.concat(points)).shape[0] <= size:
            raise ShapeError(f"{operation}: the covariance of {rows.shape[0]} points is singular. Pass VI.")
        options["VI"] = xp.linalg.inv(xp.atleast_2d(xp.cov(rows.T)))
    for key, shape in {"w": (size,), "V": (size,), "VI": (size, size)}.items():
        if key in options:
            options[key] = as_array(operation, options[key])
            if options[key].shape != shape:
                raise ShapeError(f"{operation}: {key} must have the shape {shape}, not {options[key].shape}.")
    if "w" in options:
        require(operation, ~(options["w"] < 0), "the weights must not be negative.")
    return make(**options)
