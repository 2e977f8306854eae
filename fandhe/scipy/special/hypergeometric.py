"""Hypergeometric functions."""

from __future__ import annotations

from fandhe.scipy.special.definitions import Function, native, times, ufunc

__all__ = ["hyp0f1", "hyp1f1", "hyp2f1", "hyperu"]

_PARAMETERS = " It is differentiable in its parameters where the last argument is real."
hyp0f1: Function = ufunc(
    "hyp0f1 v z",
    f"The confluent hypergeometric limit function.{_PARAMETERS}",
    native("hyp0f1", 0),
    lambda out, v, z: hyp0f1(v + 1, z) / v,
)
hyp1f1: Function = ufunc(
    "hyp1f1 a b x",
    f"Kummer's confluent hypergeometric function.{_PARAMETERS}",
    *(native("hyp1f1", i) for i in range(2)),
    lambda out, a, b, x: times(times(a, 1 / b), hyp1f1(a + 1, b + 1, x)),
)
hyp2f1: Function = ufunc(
    "hyp2f1 a b c z",
    f"Gauss's hypergeometric function.{_PARAMETERS}",
    *(native("hyp2f1", i) for i in range(3)),
    lambda out, a, b, c, z: times(times(a * b, 1 / c), hyp2f1(a + 1, b + 1, c + 1, z)),
)
hyperu: Function = ufunc(
    "hyperu a b x",
    "Tricomi's confluent hypergeometric function. It is differentiable in `x` only.",
    None,
    None,
    lambda out, a, b, x: times(-a, hyperu(a + 1, b + 1, x)),
)
