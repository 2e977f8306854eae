"""Initializers: functions of `(key, shape, dtype)` that return a parameter's initial value."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import fandhe.numpy as xp
from fandhe import random
from fandhe.core import dtypes
from fandhe.core.array import Array
from fandhe.core.spec import Shape

Initializer: TypeAlias = Callable[[Array, Shape, Any], Array]
Parameter: TypeAlias = tuple[Shape, Initializer]


def uniform(fan_in: float) -> Initializer:
    """PyTorch's default: uniform within `1 / sqrt(fan_in)` of zero."""
    bound = fan_in**-0.5
    return lambda key, shape, dtype: xp.astype(
        random.uniform(key, shape, dtypes.FLOAT32, -bound, bound), dtype
    )


def constant(value: float) -> Initializer:
    return lambda key, shape, dtype: xp.full(shape, value, dtype)


def weight_and_bias(shape: Shape, fan_in: int, outputs: int, bias: bool) -> dict[str, Parameter]:
    return {"weight": (shape, uniform(fan_in)), **({"bias": ((outputs,), uniform(fan_in))} if bias else {})}
