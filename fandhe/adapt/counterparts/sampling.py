"""NumPy's samplers, which draw the same numbers and then shift and stretch them, or select by them."""

from __future__ import annotations

from typing import Any

import numpy as np

from fandhe.adapt import refusals
from fandhe.adapt.calls import callee, register
from fandhe.adapt.shadows import all_live
from fandhe.adapt.values import holds_traced

add, subtract, multiply, take = map(callee, (np.add, np.subtract, np.multiply, np.take))


def _size(size: Any, *parameters: Any) -> Any:
    return (np.broadcast_shapes(*map(callee(np.shape), parameters)) or None) if size is None else size


def _normal(rng: Any, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
    return add(loc, multiply(scale, rng.standard_normal(_size(size, loc, scale))))


def _uniform(rng: Any, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
    return add(low, subtract(high, low) * rng.random(_size(size, low, high)))


def _exponential(rng: Any, scale: Any = 1.0, size: Any = None) -> Any:
    return multiply(scale, rng.standard_exponential(_size(size, scale)))


def _lognormal(rng: Any, mean: Any = 0.0, sigma: Any = 1.0, size: Any = None) -> Any:
    return np.exp(_normal(rng, mean, sigma, size))


def _laplace(rng: Any, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
    return add(loc, multiply(scale, rng.laplace(size=_size(size, loc, scale))))


def _logistic(rng: Any, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
    return add(loc, multiply(scale, rng.logistic(size=_size(size, loc, scale))))


def _gumbel(rng: Any, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
    return add(loc, multiply(scale, rng.gumbel(size=_size(size, loc, scale))))


def _rayleigh(rng: Any, scale: Any = 1.0, size: Any = None) -> Any:
    return multiply(scale, rng.rayleigh(size=_size(size, scale)))


def _permutation(rng: Any, x: Any, axis: int = 0) -> Any:
    x = callee(np.asarray)(x)
    return take(x, rng.permutation(x.shape[axis]), axis)


def _choice(rng: Any, a: Any, size: Any = None, replace: bool = True, p: Any = None, **options: Any) -> Any:
    """The draw is discrete, so traced probabilities stay an error."""
    a, axis = callee(np.asarray)(a), options.pop("axis", 0)
    if holds_traced(all_live(p)):
        raise refusals.edge_error(type(rng).choice, "whose draws have no derivative in their probabilities")
    return take(a, rng.choice(a.shape[axis], size, replace, p, **options), axis)


_SAMPLERS = _normal, _uniform, _exponential, _lognormal, _laplace, _logistic, _gumbel, _rayleigh
for _cls in (np.random.Generator, np.random.RandomState):
    for _ours in (*_SAMPLERS, _permutation, _choice):
        register(getattr(_cls, _ours.__name__[1:]), _ours)
