"""Rewrites a block so that its derivative does less, and saves less."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fandhe.control import step_cost
from fandhe.control.call import call_p
from fandhe.control.for_loop import for_p, scan_as_for
from fandhe.control.in_place import FEW_ELEMENTS
from fandhe.control.reverse_loop import reversible_p
from fandhe.control.scan import scan_p
from fandhe.core.dtypes import is_half
from fandhe.core.spec import Value
from fandhe.core.tape import Equation, Tape, TapeTracer, is_effectful, record
from fandhe.core.trace import Tracer
from fandhe.interpreters.tape_edits import cached, dependents
from fandhe.primitives.arithmetic import subtract
from fandhe.primitives.elementwise import add, constant, where
from fandhe.primitives.indexing import check_range_p, gather_p, scatter_p

# The results of a loop are saved, where those of its unrolled steps can be computed again.
_FEW_STEPS = 4
_UNROLLED_EQUATIONS = 200


def _unrolls(count: Value, body: Tape, num_consts: int) -> bool:
    if isinstance(count, Tracer) or not 0 < count <= _FEW_STEPS or step_cost.has_loops(body):
        return False
    # On known indices a check would fail at once, even in a branch that is never taken.
    varying = dependents(body, tuple(not 0 < i < num_consts for i in range(len(body.inputs))))
    if any(is_effectful(each) and not varying.isdisjoint(each.inputs) for each in body.equations):
        return False
    return count * len(body.equations) <= _UNROLLED_EQUATIONS and not step_cost.is_array_work(body)


def _name(x: Value) -> Any:
    """Equal names mean equal values. A large constant's name is equal to no other."""
    if isinstance(x, TapeTracer):
        return x.var
    return (x.dtype, x.shape, x.tobytes()) if x.size == 1 and not isinstance(x, Tracer) else object()


class _Normaliser:
    def __init__(self) -> None:
        self._results: dict[Any, Sequence[Value]] = {}
        self._gathers: dict[Any, list[Any]] = {}
        self._sums: dict[Any, tuple[Equation, Sequence[Value]]] = {}

    def _shared(self, equation: Equation, args: Sequence[Value]) -> Sequence[Value]:
        """An element that is read twice then has one cotangent to add to the array's."""
        key = (equation.primitive, *map(_name, args), *equation.params.items())
        try:
            results = self._results.get(key)
        except TypeError:
            return equation.apply(*args)  # A parameter cannot be hashed.
        if results is None:
            results = self._results[key] = equation.apply(*args)
            if equation.primitive is gather_p:
                self._gathers[_name(results[0])] = list(map(_name, args))
            elif equation.primitive in (add, subtract):
                self._sums[_name(results[0])] = equation, args
        return results

    def _increment(self, x: Value, part: Value, *indices: Value) -> Value | None:
        """`y`, if the write is `x[i] += y`. Its reverse then only reads the cotangent of `x`."""
        if _name(part) not in self._sums or x.dtype.kind != "f" or is_half(x.dtype):
            return None
        equation, operands = self._sums[_name(part)]
        place = list(map(_name, (x, *indices)))
        for old, term in (operands, operands[::-1])[: 1 + (equation.primitive is add)]:
            if self._gathers.get(_name(old)) == place and term.shape == part.shape:
                return term if equation.primitive is add else -term
        return None

    def _conditional_sum(self, test: Value, x: Value, y: Value) -> Value | None:
        """`where(c, s + t, s)` as `s + where(c, t, -0.0)`, whose reverse passes on the cotangent of `s`."""
        for total, old in ((x, y), (y, x)):
            if _name(total) in self._sums and total.dtype.kind == "f":
                equation, (first, term) = self._sums[_name(total)]
                if _name(first) == _name(old):
                    sides = term, constant(-0.0 if equation.primitive is add else 0.0, term)
                    return equation.primitive(old, where(test, *sides[:: 1 if total is x else -1]))
        return None

    def apply(self, equation: Equation, *args: Value) -> Sequence[Value]:
        primitive, params = equation.primitive, equation.params
        if primitive in (call_p, reversible_p):
            return params["tape"].replay(args, self.apply)  # type: ignore[no-any-return]
        if primitive is scan_p:
            return scan_as_for(*args, **params)
        if primitive is for_p and _unrolls(args[0], params["body"], first := params["num_consts"]):
            carry = args[first:]
            for k in range(args[0])[:: -1 if params["reverse"] else 1]:
                carry = params["body"].replay([np.int64(k), *args[1:first], *carry], self.apply)
            return carry
        sets_one = primitive is scatter_p and not params["add"] and not any(x.shape for x in args[2:])
        if sets_one and (term := self._increment(*args)) is not None:
            return [scatter_p(args[0], term, *args[2:], add=True, unique=True)]
        if primitive is where and (total := self._conditional_sum(*args)) is not None:
            return [total]
        is_pure = primitive is check_range_p or not (primitive.multiple or is_effectful(equation))
        if is_pure and not primitive.updates and equation.outputs[0].size <= FEW_ELEMENTS:
            return self._shared(equation, args)
        return equation.apply(*args)


@cached
def normalise(tape: Tape) -> Tape:
    """The tape with calls inlined, scans as counted loops, short loops unrolled and small values shared."""

    def replayed(*args: Value) -> list[Value]:
        return tape.replay(args, _Normaliser().apply)

    return record("vjp", replayed, tape.inputs)[0]
