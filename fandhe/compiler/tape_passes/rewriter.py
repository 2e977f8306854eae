"""The trace that peephole rewrites run under, and what they can ask it about a value."""

from __future__ import annotations

from typing import Any

import numpy as np

from fandhe.core.ownership import compact
from fandhe.core.primitive import Primitive
from fandhe.core.spec import Value
from fandhe.core.tape import Equation, TapeTrace, TapeTracer, Var
from fandhe.core.trace import Params


def uniform_element(value: Value) -> Value | None:
    """The 0-d element of a constant, if all its elements have the same bits."""
    value = np.asarray(compact(np.asarray(value)))
    if not value.size:
        return None
    first = np.array(value.flat[0])
    if value.size > 1:
        if first.tobytes() != np.array(value.flat[-1]).tobytes():
            return None
        patterns = np.ascontiguousarray(value).reshape(-1, 1).view(np.uint8)
        if (patterns != patterns[0]).any():
            return None
    return first


class Rewriter(TapeTrace):
    """Records a tape, and remembers the equation that made each value."""

    def __init__(self) -> None:
        super().__init__("jit", capture=False)
        self._producers: dict[Var, tuple[Equation, tuple[Value, ...]]] = {}
        self._uniform: dict[int, tuple[Value, Value | None]] = {}

    def scalar(self, value: Value) -> Value | None:
        """The one number that `value` is filled with, if it is such a constant."""
        if isinstance(value, TapeTracer):
            return None
        if id(value) not in self._uniform:
            self._uniform[id(value)] = value, uniform_element(value)
        return self._uniform[id(value)][1]

    def made_by(self, value: Value, primitive: Primitive) -> tuple[tuple[Value, ...], Params] | None:
        """The operands and parameters of `primitive`, if that is what made `value`."""
        found = self._producers.get(value.var) if isinstance(value, TapeTracer) else None
        return (found[1], found[0].params) if found and found[0].primitive is primitive else None

    def record(self, primitive: Primitive, *args: Value, **params: Any) -> Any:
        """Puts a primitive on the tape as it is."""
        result = super().process(primitive, args, params)
        if not primitive.multiple:
            self._producers[result.var] = self.equations[-1], args
        return result
