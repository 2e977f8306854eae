"""Records a tape, and evaluates a value on demand when Python branches on it."""

from __future__ import annotations

from typing import Any

from fandhe.core import dtypes
from fandhe.core.errors import TracerConversionError
from fandhe.core.primitive import Primitive
from fandhe.core.spec import Value
from fandhe.core.tape import Tape, TapeTrace, TapeTracer, Var
from fandhe.core.trace import Params, Tracer, check_live
from fandhe.interpreters import tape_edits


class _LazyTracer(TapeTracer):
    __slots__ = ()
    trace: LazyTrace

    def concrete(self, conversion: str, keeps_derivative: bool) -> Value:
        is_constant = keeps_derivative or not dtypes.is_inexact(self.dtype)
        return self.trace.evaluate(self.var, conversion, is_constant)


class LazyTrace(TapeTrace):
    """Computes a value only when Python asks for it. The tape is then good for these inputs alone."""

    def __init__(self, transform: str) -> None:
        super().__init__(transform)
        self._given: dict[Var, Value] = {}
        self._known: dict[Var, Value] = {}

    def __exit__(self, *exception: object) -> None:
        self._given, self._known = {}, {}
        super().__exit__(*exception)

    def new_input(self, like: Value) -> TapeTracer:
        var = super().new_input(like).var
        self._given[var] = like
        return _LazyTracer(self, var)

    def var_of(self, value: Value) -> Var:
        return value.var if type(value) is _LazyTracer and value.trace is self else super().var_of(value)

    def process(self, primitive: Primitive, args: tuple[Value, ...], params: Params) -> Any:
        out = super().process(primitive, args, params)
        return [_LazyTracer(self, x.var) for x in out] if primitive.multiple else _LazyTracer(self, out.var)

    def evaluate(self, var: Var, conversion: str, piecewise_constant: bool) -> Value:
        # What was found for a piecewise constant conversion has lost its derivative, so no other may use it.
        known = self._known if piecewise_constant else {}
        sources = self.constants | self._given | known
        needed = tape_edits.excerpt(Tape([], {}, self.equations, []), list(sources), [var])
        if needed.has_collectives:
            raise TracerConversionError(
                f"{conversion} needs the result of a collective inside {self.transform}, where it is not "
                "known yet. Use fd.cond or xp.where, or call the collective outside."
            )
        for source in needed.inputs:
            # Not `concrete`, which would note a refusal on an outer trace, though the caller may be only
            # asking whether the value is known. The note would keep the caller's local arrays alive.
            value = sources[source]
            while isinstance(value, Tracer):
                check_live(conversion, value)
                value = value.concrete(conversion, piecewise_constant)
            known[source] = value
        for equation in needed.equations:
            outs = equation.apply(*map(known.__getitem__, equation.inputs))
            known.update(zip(equation.outputs, outs, strict=True))
        return known[var]
