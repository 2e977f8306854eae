"""Tape to tape: inline calls, fold constants, apply algebra, merge repeats and drop dead code."""

from __future__ import annotations

from typing import Any

from fandhe.compiler.lowering.constants import uniform_element
from fandhe.compiler.tape_passes import algebra
from fandhe.compiler.tape_passes.hoist import streamline_scan
from fandhe.compiler.tape_passes.matmul_views import absorb_views
from fandhe.control.scan import scan_p
from fandhe.core.collective import communicates
from fandhe.core.errors import ShapeError
from fandhe.core.lowering import Composition, Reduction
from fandhe.core.primitive import QUIET, Primitive
from fandhe.core.spec import Value, describe
from fandhe.core.tape import Equation, Tape, TapeTrace, TapeTracer, Var
from fandhe.core.trace import Params


class Simplifier(TapeTrace):
    """Replaying a tape under this trace rewrites each primitive as it goes by."""

    def __init__(self) -> None:
        super().__init__("jit", capture=False)
        self._seen: dict[Any, Any] = {}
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

    def process(self, primitive: Primitive, args: tuple[Value, ...], params: Params) -> Any:
        try:
            key: Any = (primitive, *map(self.var_of, args), *params.items())
            result = self._seen.get(key)
        except TypeError:
            key = result = None  # A parameter cannot be hashed, so repeats go unnoticed.
        if result is None:
            result = self._rewrite(primitive, args, params)
        if key is not None and not communicates(primitive, params):
            self._seen[key] = result
        return result

    def _rewrite(self, primitive: Primitive, args: tuple[Value, ...], params: Params) -> Any:
        result = algebra.shrink(self, primitive, args, params)
        if result is not NotImplemented:
            return result
        lowering = primitive.lower(*args, **params)
        if isinstance(lowering, Composition):
            return lowering.function(*args, **params)
        if isinstance(lowering, Reduction) and lowering.widened:
            return lowering.widened(*args, **params)
        if primitive is scan_p:
            result = streamline_scan(self, args, params)
        elif primitive in algebra.RULES:
            result = algebra.RULES[primitive](self, *args, **params)
        return self.record(primitive, *args, **params) if result is NotImplemented else result

    @staticmethod
    def simplified(tape: Tape) -> Tape:
        return simplify(tape)

    def record(self, primitive: Primitive, *args: Value, **params: Any) -> Any:
        """Puts a primitive on the tape as it is."""
        result = super().process(primitive, args, params)
        if not primitive.multiple:
            self._producers[result.var] = self.equations[-1], args
        return result


def _check_sizes(tape: Tape) -> None:
    """Generated code counts in int64, also through values that never get memory."""
    for equation in tape.equations:
        excess = [describe(var) for var in equation.outputs if var.size * var.dtype.itemsize >= 2**63]
        if equation.primitive is scan_p and equation.params["length"] >= 2**63:
            excess.append(f"a length of {equation.params['length']}")
        if excess:
            raise ShapeError(f"{equation.primitive}: {excess[0]} is too big: its size overflows 64 bits.")


def simplify(tape: Tape, rewriter: type[Simplifier] = Simplifier) -> Tape:
    """A new tape with the same results and effects. A back end may add rewrites by a subclass."""
    with rewriter() as trace:
        inputs = list(map(trace.new_input, tape.inputs))
        result = trace.finish(QUIET.copy().run(tape, *inputs))[0]
    result = result.pruned(result.outputs)
    _check_sizes(result)
    return absorb_views(result)
