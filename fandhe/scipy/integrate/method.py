"""What the stepping loop needs of a method for differential equations."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import fandhe.numpy as xp
from fandhe.core.array import Array
from fandhe.scipy.iteration import Function


class Attempt(NamedTuple):
    """One step, before its error has been judged."""

    y: Array
    # Estimates of the local error, for `Method.error_norm`.
    errors: list[Array]
    # The coefficients of `dense_output.rise`.
    rows: list[Array]
    # What the next attempt starts from, if this one is accepted.
    memory: Any
    calls: Any
    safety: Any = 0.9
    # About the step times the Jacobian's largest eigenvalue, if the method can tell.
    stiffness: Any = 0.0


def rms(x: Array) -> Array:
    return xp.sqrt(xp.mean(xp.abs(x) ** 2 if x.dtype.kind == "c" else x * x))


def combine(weights: Sequence[Any], vectors: Sequence[Array]) -> Array:
    terms = [weight.item() * x for weight, x in zip(weights, vectors, strict=False) if weight]
    return sum(terms[1:], terms[0])  # type: ignore[no-any-return]


class Method:
    # The power of the step to which the estimate of the error is proportional.
    order: int
    # The length of `Attempt.rows`.
    degree: int
    is_implicit = False

    def start(self, y: Array, slope: Array) -> Any:
        """The first `Attempt.memory`."""
        raise NotImplementedError

    def attempt(self, fun: Function, t: Array, y: Array, h: Array, memory: Any, tolerances: Any) -> Attempt:
        raise NotImplementedError

    def error_norm(self, scaled: list[Array]) -> Array:
        """The size of `Attempt.errors`, each divided by the tolerance. A step is accepted below 1."""
        return rms(scaled[0])
