"""Rejection sampling of a whole array, in which each element has its own stream of random bits."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

import fandhe.numpy as xp
from fandhe.core.array import Array
from fandhe.primitives.threefry import threefry
from fandhe.transforms.control.loops import while_loop

# From the streams and the parameters to the next streams, the candidates, and which of them are rejected.
# It must not reject for ever because a parameter is NaN: compiled code may check them after the loop.
Attempt: TypeAlias = Callable[..., tuple[list[Array], Array, Array]]

# From this size, the last eighth of the elements are gathered, so that their attempts skip the rest.
_LARGE = 2048


def substream(keys: Array, counter: Array | int) -> Array:
    """`fold_in` for keys that are each one uint64. The result also serves as 64 random bits."""
    counters = counter._value if isinstance(counter, Array) else np.array(counter, np.uint64)
    return Array(threefry(keys._value, counters))


def until_accepted(
    attempt: Attempt, streams: Sequence[Array], parameters: Sequence[Array], samples: Array, pending: Array
) -> Array:
    """`samples`, with each element that is `pending` replaced by its first accepted candidate.

    All the arrays broadcast to the shape of the streams.
    """
    shape = streams[0].shape

    def flat(x: Array) -> Array:
        return xp.reshape(xp.broadcast_to(x, shape), -1)

    def repeat(given: Sequence[Array], carry: Any, left: int) -> Any:
        def step(carry: Any) -> Any:
            streams, samples, pending = carry
            streams, candidates, rejected = attempt(streams, *given)
            return streams, xp.where(pending, candidates, samples), pending & rejected

        return while_loop(lambda carry: xp.count_nonzero(carry[2]) > left, step, carry)

    parameters = [xp.reshape(x, ()) if x.size == 1 else flat(x) for x in parameters]
    few = streams[0].size // 8 if streams[0].size >= _LARGE else 0
    streams, samples, pending = repeat(
        parameters, (list(map(flat, streams)), flat(samples), flat(pending)), few
    )
    if few:
        # The padding repeats element 0, and each copy of it comes to the same sample.
        rest = xp.flatnonzero(pending, size=few, fill_value=0)
        carry = [x[rest] for x in streams], samples[rest], pending[rest]
        samples = samples.at[rest].set(repeat([x[rest] if x.ndim else x for x in parameters], carry, 0)[1])
    return xp.reshape(samples, shape)
