"""NumPy's samplers of location and scale, which draw the same numbers and then shift and stretch them."""

from __future__ import annotations

from typing import Any

import numpy as np

from fandhe.adapt.calls import callee, register

add, subtract, multiply = map(callee, (np.add, np.subtract, np.multiply))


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


for _cls in (np.random.Generator, np.random.RandomState):
    for _ours in (_normal, _uniform, _exponential, _lognormal):
        register(getattr(_cls, _ours.__name__[1:]), _ours)
