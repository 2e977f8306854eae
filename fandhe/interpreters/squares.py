"""Exact derivatives of squares of `abs`, norms, `hypot` and `sqrt` where those are 0.

Both modes build on `DerivativeTrace`. It notes which values are roots (see `roots.py`). When one is squared,
the result keeps its value, and takes its derivatives from the radicand.
"""

from __future__ import annotations

import functools
import itertools
from typing import Any, Self

import numpy as np

from fandhe.core.primitive import Primitive
from fandhe.core.spec import Value
from fandhe.core.trace import DerivativeTracer, Params, Trace, Tracer, open_traces
from fandhe.interpreters import root_tapes
from fandhe.interpreters.batch import BatchTrace
from fandhe.interpreters.flags import Values
from fandhe.interpreters.higher_order import HigherOrder
from fandhe.interpreters.numbering import constant_number, operation_number
from fandhe.interpreters.roots import (
    IDENTITIES,
    MAX_DEPTH,
    RADICANDS,
    Root,
    Roots,
    carried_root,
    everywhere,
    source_root,
)
from fandhe.primitives import layout
from fandhe.primitives.arithmetic import remainder, sqrt, square, stop_gradient, subtract, surrogate
from fandhe.primitives.checks import kink_p
from fandhe.primitives.contraction import matmul_p
from fandhe.primitives.elementwise import chain, constant, multiply, where
from fandhe.primitives.linalg.norm import norm_p
from fandhe.primitives.reduction import total
from fandhe.primitives.transcendental import hypot, power

_fresh_numbers = itertools.count()


class DerivativeTrace(Trace):
    """`process` applies the derivative rules, and then calls `note_roots` if the primitive `makes_roots`.

    Following roots costs time. Op by op, a first derivative does so only once a `sqrt` has given a 0: that of
    `abs(x)**2` is right as it is.
    """

    def __enter__(self) -> Self:
        # Inside another transform, this derivative may be differentiated again.
        self.following = any(type(trace) is not BatchTrace for trace in open_traces())
        # For each check of `debug_nans` that is waiting on a root: its arguments.
        self._kinks: dict[object, tuple[tuple[Value, ...], Params]] = {}
        super().__enter__()
        if self.following:
            self.handle = self.follow_roots
        return self

    def check_results(self, outs: Values) -> None:
        """Runs the checks of roots that the function returns without squaring them."""
        if self._kinks:
            self._check_kinks(set().union(*(root.kinks for root in map(self.root, outs) if root)))
            self._kinks = {}

    def root(self, x: Value) -> Root | None:
        return getattr(x, "root", None) if self.owns(x) else None

    def number(self, x: Value) -> int:
        if not self.owns(x):
            return constant_number(x)
        if not hasattr(x, "number"):
            x.number = next(_fresh_numbers)
        return x.number  # type: ignore[no-any-return]

    def note_roots(self, primitive: Primitive, args: tuple[Value, ...], params: Params, out: Any) -> None:
        if isinstance(primitive, HigherOrder):
            flags = tuple(self.root(x) is not None for x in args)
            for i in root_tapes.root_results(primitive, params, flags, self.following):
                if self._may_vanish(out[i]):
                    rule = root_tapes.result_rule(primitive, args, params, flags, i)
                    number = hash((operation_number(primitive, map(self.number, args), params), i))
                    self._mark(out[i], Root(number, out[i].shape, out[i].dtype.kind != "c", rule))
        elif root_tapes.is_source(primitive, args[-1], self.following) and self._may_vanish(out):
            number = operation_number(primitive, map(self.number, args), params)
            self._mark(out, source_root(primitive, args, params, out, number))

    def _may_vanish(self, x: Value) -> bool:
        if not self.owns(x):
            return False
        while isinstance(x, Tracer) and x.parts:
            x = getattr(x, x.parts[0])
        return not isinstance(x, (np.ndarray, np.generic)) or int(np.count_nonzero(x)) < x.size

    def _mark(self, x: DerivativeTracer, root: Root) -> None:
        x.root, self.following, self.handle = root, True, self.follow_roots

    def follow_roots(self, primitive: Primitive, args: tuple[Value, ...], params: Params) -> Any:
        """`process`, for when operands may be roots."""
        if not primitive.differentiable:
            return self.process(primitive, args, params)
        roots = list(map(self.root, args))
        found = [root for root in roots if root is not None]
        if primitive is kink_p and roots[0] is not None and not params["order"]:
            self._kinks[kink := object()] = (args, params)
            roots[0].kinks.add(kink)
            return args[0]
        kinks = set().union(*(root.kinks for root in found)) if self._kinks else set()
        out: Any
        if isinstance(primitive, HigherOrder):
            out = root_tapes.with_squares(self, primitive, args, params, tuple(x is not None for x in roots))
        else:
            out = self._square(primitive, args, params, roots) if found else None
        if out is None:
            out = self.process(primitive, args, params)
        else:
            kinks, roots = set(), []
        if primitive.multiple:
            number = operation_number(primitive, map(self.number, args), params)
            for i, each in enumerate(out):
                if self.owns(each):
                    each.number = hash((number, i))
        elif self.owns(out):
            self._describe(out, primitive, args, params, roots)
            if (root := self.root(out)) is not None and found:
                root.depth = max(each.depth for each in found) + (not primitive.updates)
                root.kinks |= kinks
                if root.depth < MAX_DEPTH:
                    return out
                del out.root
        self._check_kinks(kinks)
        return out

    def _describe(self, out: Value, primitive: Primitive, args: Values, params: Params, roots: Roots) -> None:
        numbers = tuple(map(self.number, args))
        out.number = numbers[0] if primitive in IDENTITIES else operation_number(primitive, numbers, params)
        if any(roots) and not hasattr(out, "root"):
            root = carried_root(primitive, args, params, roots, out, self.number)
            if root is not None:
                out.root = root

    def _check_kinks(self, kinks: set[object]) -> None:
        for kink in [each for each in self._kinks if each in kinks]:
            self.process(kink_p, *self._kinks.pop(kink))

    def _square(
        self, primitive: Primitive, args: tuple[Value, ...], params: Params, roots: Roots
    ) -> Value | None:
        """The result, if the primitive squares a root."""

        def plain() -> Value:
            return self.process(primitive, args, params)

        def with_derivatives_of(smooth: Value) -> Value:
            value = primitive(*map(stop_gradient, args), **params)
            return surrogate(value, layout.broadcast(smooth, value.shape))

        x, y, first, last = args[0], args[-1], roots[0], roots[-1]
        if primitive in (hypot, norm_p):
            return self._length_of_roots(plain(), RADICANDS[primitive](*args, **params))
        if first is None:
            return None
        if primitive is power:
            even = (remainder(y, constant(2, y)) == 0) & (y != 0) if y.dtype.kind != "c" else y == 2
            if everywhere(even, False):
                return None
            if everywhere(y, 2):
                return with_derivatives_of(square(x))
            # A negative power is infinite at 0 either way. Elsewhere its base is kept from 0.
            chosen = even & (x == 0)
            base = where(chosen, square(x), constant(1, x))
            return where(chosen, power(base, y * constant(0.5, y)), plain())
        if last is None:
            return None
        if primitive is matmul_p and x.shape[:-2] == y.shape[:-2] and x.shape[-2] == y.shape[-1] == 1:
            if first.flat_number(x.shape) != last.flat_number(y.shape):
                return None
            terms = multiply(x, layout.matrix_transpose(y))
            return with_derivatives_of(layout.reshape(total(terms, (x.ndim - 1,)), (*x.shape[:-1], 1)))
        is_same = first.number == last.number and first.shape == last.shape
        if not is_same or primitive not in (square, multiply, chain):
            return None
        parts = first.parts()
        factors = [each for each in (parts.factor, last.parts().factor) if each is not None]
        if not factors and parts is last.parts():
            return with_derivatives_of(parts.radicand)
        # Away from 0 the chain rule is right, and cannot overflow as the square of a factor can.
        factor = functools.reduce(multiply, factors, constant(1, x))
        chosen = (x == 0) & (y == 0) & (subtract(*[stop_gradient(factor)] * 2) == 0)
        return where(chosen, chain(factor, parts.radicand), plain())

    def _length_of_roots(self, length: Value, radicand: Value) -> Value:
        """A norm squares its operands. Where no power of their sum can overflow, it is the root of that."""
        bound = 2.0 ** {8: 200, 4: 25}.get(length.dtype.itemsize, 3)
        safe = (radicand > 1 / bound) & (radicand < bound)
        smooth = where(safe, sqrt(where(safe, radicand, constant(1, length))), length)
        out = surrogate(stop_gradient(length), smooth)
        if (root := self.root(length)) is not None:
            out.root = root
        return out
