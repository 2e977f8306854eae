"""The solution of a differential equation between the ends of its steps."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

import fandhe.numpy as xp
from fandhe import tree
from fandhe.core.array import Array


def rise(rows: Sequence[Any], x: Any) -> Any:
    """The change over the fraction `x` of a step: `x * (rows[0] + (1 - x) * (rows[1] + x * (rows[2] + ...`.

    This is the form of Hairer, Norsett and Wanner, Solving Ordinary Differential Equations I, section II.6.
    """
    total = rows[-1]
    for i in reversed(range(len(rows) - 1)):
        total = rows[i] + (x if i % 2 else 1 - x) * total
    return x * total


def fraction(t: Any, start: Any, h: Any) -> Array:
    return xp.where(h == 0, 1, (t - start) / h)


@tree.register_dataclass
@dataclasses.dataclass(eq=False)
class OdeSolution:
    """The `sol` of `solve_ivp`. `sol(t)` has the shape `(n,)` for one time and `(n, len(t))` for several.

    It is a pytree. Outside the span, the first or the last step is extrapolated.
    """

    # One row for each step and one for the end. Compiled code leaves unused rows after those.
    times: Array
    states: Array
    steps: Array
    rows: Array
    n_segments: Array

    def __call__(self, t: Any) -> Array:
        t, direction = xp.asarray(t), xp.where(self.steps[0] < 0, -1.0, 1.0)
        is_used = xp.arange(self.times.shape[0]) < self.n_segments
        k = xp.maximum(
            xp.searchsorted(xp.where(is_used, direction * self.times, np.inf), direction * t) - 1, 0
        )
        rows, x = xp.unstack(self.rows[k], axis=-2), fraction(t, self.times[k], self.steps[k])
        return xp.moveaxis(self.states[k] + rise(rows, x[..., None]), -1, 0)

    @property
    def ts(self) -> Array:
        """The times at which the steps begin and end."""
        return self.times[: self.n_segments + 1]

    @property
    def t_min(self) -> Array:
        """The lower end of the span that was solved."""
        return xp.minimum(self.times[0], self.times[self.n_segments])

    @property
    def t_max(self) -> Array:
        """The upper end of the span that was solved."""
        return xp.maximum(self.times[0], self.times[self.n_segments])
