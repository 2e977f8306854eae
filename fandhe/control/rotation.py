"""Loops that exchange large arrays at each step, as in `a, b = b, a`, and write only a few of their elements.

Each array stays in the carry that it started in, where it is changed in place. One more carry, the phase,
counts the steps, and a branch on it hands the arrays to the body in the order that they have reached.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from fandhe.control import step_cost
from fandhe.control.in_place import edited_input
from fandhe.control.switch import switch_values
from fandhe.core.dtypes import INT64
from fandhe.core.spec import Shape, Value
from fandhe.core.tape import Tape
from fandhe.core.trace import Tracer
from fandhe.interpreters.flags import Values
from fandhe.primitives.arithmetic import remainder

# The body is compiled once for each phase.
_MOST_PHASES = 6


class Rotation(NamedTuple):
    """In phase `k`, the body's carry `j` is kept in `homes[k][j]`. The phase comes after the carries."""

    homes: tuple[Shape, ...]

    @classmethod
    def of(cls, body: Tape, first: int, count: int) -> Rotation | None:
        """For a body whose `count` carries start at input `first`, if it exchanges some that are costly."""
        sizes = {j: var.size for j, var in enumerate(body.outputs[:count])}
        large = [j for j, size in sizes.items() if step_cost.outweighs(size, body)] if count > 1 else []
        sources = {j: i - first for j in large if (i := edited_input(body, j)) is not None}
        while strays := [j for j, i in sources.items() if i not in sources or j not in sources.values()]:
            del sources[strays[0]]
        homes = [tuple(range(count))]
        while len(homes) <= _MOST_PHASES:
            following = tuple(homes[-1][sources.get(j, j)] for j in range(count))
            if following == homes[0]:
                return cls(tuple(homes)) if len(homes) > 1 else None
            homes.append(following)
        return None

    def start(self, carry: Values) -> list[Value]:
        return [*carry, np.zeros((), INT64)]

    def read(self, function: Callable[..., Values], state: Values) -> list[Value]:
        """`function` of the carries, in the order that the body has them in."""

        def branch(homes: Shape, *values: Value) -> Values:
            return function(*(values[home] for home in homes))

        return switch_values(state[-1], [partial(branch, homes) for homes in self.homes], state[:-1])

    def step(self, body: Callable[..., Values], state: Values) -> list[Value]:
        """The next state, followed by any further results of `body`, which is a function of the carries."""
        count, period = len(state) - 1, len(self.homes)

        def branch(k: int, *values: Value) -> list[Value]:
            outs, following = body(*(values[home] for home in self.homes[k])), self.homes[(k + 1) % period]
            return [*(outs[following.index(home)] for home in range(count)), *outs[count:]]

        outs = switch_values(state[-1], [partial(branch, k) for k in range(period)], state[:-1])
        return [*outs[:count], remainder(state[-1] + 1, np.int64(period)), *outs[count:]]

    def finish(self, state: Values, steps: Value | None = None) -> list[Value]:
        """The last carry. If the number of `steps` is known, nothing is copied."""
        if steps is not None and not isinstance(steps, Tracer):
            state = [*state[:-1], np.int64(max(steps, 0) % len(self.homes))]
        return self.read(lambda *values: values, state)
