"""Records a tape of the function that a derivative trace is running, without changing how it runs."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from fandhe.control.curvature import root_flow, ties
from fandhe.control.custom import CustomCall
from fandhe.core.ownership import Snapshots
from fandhe.core.primitive import Observer, Primitive
from fandhe.core.spec import Value
from fandhe.core.tape import Equation, Tape, TapeTrace, Var, is_observable, tapes_in, users_line
from fandhe.core.trace import Params, Tracer, open_traces
from fandhe.core.tracebacks import SourceLine
from fandhe.interpreters.flags import Values
from fandhe.interpreters.squares.root_tapes import is_source
from fandhe.interpreters.squares.roots import IDENTITIES
from fandhe.interpreters.squares.trace import DerivativeTrace, may_hold_zero
from fandhe.primitives.checks import forbid_derivative_p
from fandhe.primitives.elementwise import multiply


class Journal:
    """Call it in place of `function`, inside the trace. It follows the trace's own values, and their masks.

    `tape` is then None, unless a root may be 0 or a guard may have kept it from 0. Its inputs are the
    function's, and then the values of other traces that it used. `operands` has their values.
    """

    def __init__(self, trace: DerivativeTrace, function: Callable[..., Values]) -> None:
        self._trace, self._function = trace, function
        self.tape: Tape | None = None
        self.operands: list[Value] = []
        # Where the first such root is.
        self.line: SourceLine | None = None
        self._has_roots = False
        self._equations: list[Equation] = []
        self._others: dict[int, tuple[Var, Value]] = {}
        # By id, the values that come from a tie: a name, the value, and a copy that the user cannot write to.
        self._masks: dict[int, tuple[Var, Value, Value]] = {}
        # The ids of those that may guard a root. Other scalars are counts and flags, which Python may hash.
        self._guards: set[int] = set()
        # The threads that are inside an operation. What its rule does is no part of the function.
        self._busy: set[int] = set()
        # With a tape's own copies of borrowed buffers, the compiled code still has one of each.
        tapes = [each for each in open_traces() if isinstance(each, TapeTrace)]
        self._keep = tapes[-1].keep if tapes else Snapshots()

    def __call__(self, *args: Value) -> Values:
        trace, inputs = self._trace, list(map(Var, args))
        if not trace.following:
            return self._function(*args)
        for x, var in zip(args, inputs, strict=True):
            if trace.owns(x):
                x.entry = var
        # The trace does not see operations on masks alone, such as the conversion in `s + (s == 0)`.
        trace.handle, self._observer = self._record, Observer(self._observe, self._guards)
        try:
            outs = self._function(*args)
        finally:
            self._observer.close()
            del self._observer
        if self._has_roots:
            results = [x.entry if trace.owns(x) else Var(x) for x in outs]
            traced = {var: x for var, x in self._others.values() if isinstance(x, Tracer)}
            constants = {var: x for var, x in self._others.values() if var not in traced}
            self.tape = Tape([*inputs, *traced], constants, self._equations, results)
            self.operands = [*(self._keep(trace.primal(x)) for x in args), *traced.values()]
        return outs

    def _mask(self, x: Value) -> Var | None:
        var, _, copy = self._masks.get(id(x), (None, x, x))
        return var if copy is x or copy.tobytes() == x.tobytes() else None

    def _kept(self, args: tuple[Value, ...]) -> tuple[Value, ...]:
        return tuple(x if self._trace.owns(x) or self._mask(x) else self._keep(x) for x in args)

    def _var(self, x: Value) -> Var:
        if self._trace.owns(x):
            return x.entry  # type: ignore[no-any-return]
        return self._mask(x) or self._others.setdefault(id(x), (Var(x), x))[0]

    def _note_mask(self, primitive: Primitive, args: tuple[Value, ...], params: Params, out: Value) -> Value:
        """Such a result is not the trace's own, so it is known by its identity."""
        # NumPy has only one True and one False.
        out = np.asarray(out) if isinstance(out, np.generic) else out
        inputs, var = tuple(map(self._var, self._kept(args))), Var(out)
        self._equations.append(Equation(primitive, inputs, (var,), params))
        self._masks[id(out)] = (var, out, out.copy() if isinstance(out, np.ndarray) else out)
        if out.shape or out.dtype.kind == "f" or any(map(self._trace.is_like_a_length, args)):
            self._guards.add(id(out))
        return out

    def _observe(self, primitive: Primitive, args: tuple[Value, ...], params: Params, out: Any) -> Any:
        if self._busy or self._masks.keys().isdisjoint(map(id, args)):
            return out
        is_plain = not (primitive.multiple or primitive.updates or is_observable(primitive, params))
        if not is_plain or any(
            isinstance(x, Tracer) and x.trace.level >= self._trace.level for x in (*args, out)
        ):
            return out
        return self._note_mask(primitive, args, params, out)

    def _record(self, primitive: Primitive, args: tuple[Value, ...], params: Params) -> Any:
        trace, thread = self._trace, threading.get_ident()
        if thread in self._busy:
            return trace.follow_roots(primitive, args, params)
        if not primitive.differentiable:
            out = trace.follow_roots(primitive, args, params)
            if not ties.may_tie(primitive, list(map(trace.primal, args)), out):
                return out
            self._observer.start()
            return self._note_mask(primitive, args, params, out)
        args = self._kept(args)
        inputs = tuple(map(self._var, args))
        self._busy.add(thread)
        try:
            out = trace.follow_roots(primitive, args, params)
        finally:
            self._busy.remove(thread)
        if primitive is forbid_derivative_p or primitive in IDENTITIES:
            if trace.owns(out):
                out.entry = inputs[0]
            return out
        outs = out if primitive.multiple else (out,)
        outputs = tuple(map(Var, outs))
        for x, var in zip(outs, outputs, strict=True):
            if trace.owns(x):
                x.entry = var
        if isinstance(primitive, CustomCall):
            # The traces that replay it will have other levels.
            params = params | {"rule": params["rule"]._replace(level=None)}
        self._equations.append(Equation(primitive, inputs, outputs, params))
        if not self._has_roots and self._may_be_root(primitive, args, params, out):
            self._has_roots, self.line = True, users_line()
        return out

    def _may_be_root(self, primitive: Primitive, args: tuple[Value, ...], params: Params, out: Any) -> bool:
        """Whether the result may be a root that is 0, or that would be but for a guard."""
        if primitive.makes_roots:
            is_root = is_source(primitive, args[-1], True) and (bool(self._masks) or may_hold_zero(out))
            return is_root or any(map(root_flow.has_roots, tapes_in(params)))
        if primitive not in root_flow.BY_HAND:
            return False
        is_like_abs = (
            any(map(self._mask, args)) if primitive is multiply else all(map(self._trace.owns, args))
        )
        return is_like_abs and may_hold_zero(out)
