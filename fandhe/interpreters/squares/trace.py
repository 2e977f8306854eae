"""The base of both derivative modes, which notes the values that are roots.

When one is squared, the result keeps its value, and takes its derivatives from the radicand.
"""

from __future__ import annotations

import contextlib
import copy
import functools
import itertools
from collections.abc import Callable
from typing import Any, ParamSpec, Self, TypeVar

import numpy as np

from fandhe.core import placement
from fandhe.core.devices import gpu_in_use
from fandhe.core.ownership import snapshot
from fandhe.core.primitive import Linear, Primitive
from fandhe.core.spec import Value, spec_of
from fandhe.core.tape import TapeTrace
from fandhe.core.trace import DerivativeTracer, Params, Trace, Tracer, open_traces
from fandhe.interpreters.batch import BatchTrace
from fandhe.interpreters.flags import Values
from fandhe.interpreters.higher_order import HigherOrder
from fandhe.interpreters.squares import edges, root_powers, root_sums, root_tapes
from fandhe.interpreters.squares.flatness import Flatness, may_have_edge
from fandhe.interpreters.squares.numbering import Formula, constant_number, operation_number
from fandhe.interpreters.squares.roots import (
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
from fandhe.primitives.arithmetic import absolute, remainder, sqrt, square, stop_gradient, subtract, surrogate
from fandhe.primitives.casts import conj_p
from fandhe.primitives.checks import forbid_derivative_p
from fandhe.primitives.contraction import matmul_p
from fandhe.primitives.elementwise import add, chain, constant, multiply, negative, where
from fandhe.primitives.indexing import cut
from fandhe.primitives.linalg.norm import norm_p
from fandhe.primitives.reduction import prod_p, total
from fandhe.primitives.transcendental import hypot, power

P = ParamSpec("P")
R = TypeVar("R")

_fresh_numbers = itertools.count()
# With the linear primitives, those that a formula is kept through: a distance is written in these.
_IN_FORMULAS = {add, subtract, negative, multiply, square, power, sqrt, absolute, hypot, norm_p}
_FORMULA_DEPTH = 12
# Numbering the elements of a root takes time while tracing, which is wasted on a first derivative.
_MAX_SIZE = 1 << 14
# The longest `prod` that is searched for a root that meets itself.
_MAX_FACTORS = 4


def elements(x: Value) -> Value | None:
    """The NumPy value under any tracers, if there is one."""
    while isinstance(x, Tracer) and x.parts:
        x = getattr(x, x.parts[0])
    return x if isinstance(x, (np.ndarray, np.generic)) else None


def is_zero(x: Value) -> bool:
    return (x := elements(x)) is not None and not np.any(x)


def may_hold_zero(x: Value) -> bool:
    return (x := elements(x)) is None or bool(np.count_nonzero(x) < x.size)


def _zero(x: Value) -> Value:
    """A value that is known to be 0, though its derivatives are not."""
    return surrogate(layout.zeros(x), x)


def _with_roots_of(x: Value, out: Value) -> Value:
    for name in ("root", "root_sum"):
        if hasattr(x, name):
            setattr(out, name, getattr(x, name))
    return out


def _with_host_constants(method: Callable[P, R]) -> Callable[P, R]:
    """Lets a method use arrays that it makes on the CPU beside those on a GPU."""

    @functools.wraps(method)
    def run(*args: P.args, **kwargs: P.kwargs) -> R:
        with placement.internal_steps() if gpu_in_use() else contextlib.nullcontext():
            return method(*args, **kwargs)

    return run


class DerivativeTrace(Trace):
    """`process` applies the derivative rules, and then calls `note_roots` if the primitive `makes_roots`.

    Following roots costs time. Op by op, a first derivative does so only once a `sqrt` has given a 0: that of
    `abs(x)**2` is right as it is.
    """

    def __enter__(self) -> Self:
        # Inside another transform, this derivative may be differentiated again.
        self.following = any(type(trace) is not BatchTrace for trace in open_traces())
        self._nested = self.following
        # Whether it surely is. A tape may be kept, so what goes on it must not depend on traces outside.
        near = itertools.takewhile(lambda trace: not isinstance(trace, TapeTrace), open_traces()[::-1])
        self.is_inner = self.following and any(isinstance(trace, DerivativeTrace) for trace in near)
        self._has_sums = self._has_edges = False
        self._flatness = Flatness() if self._nested else None
        # By number, the values that are other powers of a root.
        self._powers: dict[int, root_powers.Power] = {}
        # The operand and number of the first square root, until the second is made.
        self._last: tuple[Value, int] | None = None
        # The numbers of the complex values that are products of conjugates, and so not negative.
        self._magnitudes: set[int] = set()
        # For each check of `debug_nans` that is waiting on a root: its arguments.
        self._kinks: dict[object, tuple[tuple[Value, ...], Params]] = {}
        super().__enter__()
        if self.following:
            self.handle = self.follow_roots
        return self

    def check_results(self, outs: Values) -> None:
        """Runs the checks of roots that the function returns without squaring them."""
        self._last, self._powers = None, {}
        if self._kinks:
            self._check_kinks(set().union(*(root.kinks for root in map(self.root, outs) if root)))
            self._kinks = {}

    def root(self, x: Value) -> Root | None:
        return getattr(x, "root", None) if self.owns(x) else None

    def root_sum(self, x: Value) -> root_sums.RootSum | None:
        return getattr(x, "root_sum", None) if self.owns(x) else None

    def edge(self, x: Value) -> edges.Edge | None:
        return getattr(x, "edge", None) if self.owns(x) else None

    def is_like_a_length(self, x: Value) -> bool:
        """Whether it is known as a root or as a sum of squares."""
        is_flat = self.owns(x) and self._flatness is not None and self._flatness.holds(self.number(x))
        return is_flat or self.root(x) is not None

    def formula(self, x: Value) -> Formula:
        return getattr(x, "formula", None) or Formula(self.number(x), spec_of(x))

    def primal(self, value: Value) -> Value:
        raise NotImplementedError

    def has_same_slopes(self, x: Value, y: Value) -> bool:
        """Whether two values can quickly be shown to have the same first derivatives."""
        raise NotImplementedError

    def slope_test(self, x: Value) -> Callable[[], bool]:
        """For a value that has just been used, a test of whether it may have a slope where it is 0."""
        raise NotImplementedError

    def map_tangent(self, x: Value, change: Callable[[Value], Value]) -> Value:
        """`x`, with `change` applied to its tangent in forward mode."""
        return x

    def map_cotangent(self, x: Value, change: Callable[[Value], Value]) -> Value:
        """`x`, with `change` applied to the cotangent that goes back through it in reverse mode."""
        return x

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
            if root_tapes.is_short_call(primitive, params) and may_have_edge(params["tape"]):
                for i in root_tapes.root_results(primitive, params, (False,) * len(args), False):
                    if self.root(out[i]) and (edge := self.edge(params["tape"](*args)[i])):
                        out[i].edge = edge
        elif root_tapes.is_source(primitive, args[-1], self.following) and self._may_vanish(out):
            number = self._root_number(primitive, args, params)
            unmarked = copy.copy(out)
            self._mark(out, source_root(primitive, args, params, out, number))
            out.root.real |= self.number(args[0]) in self._magnitudes
            if primitive in _IN_FORMULAS and out.dtype.kind != "c" and may_hold_zero(out):
                self._start_sum(primitive, args, params, out, unmarked)

    def _start_sum(
        self, primitive: Primitive, args: Values, params: Params, out: Value, unmarked: Value
    ) -> None:
        """Follows what is linear in a root, for when the root meets itself in a product of sums."""
        is_sqrt, x = primitive in (sqrt, power), args[0]
        is_edge = (
            is_sqrt and x.shape == out.shape and not (self._flatness and self._flatness.holds(self.number(x)))
        )
        # Other roots have no slope at 0, so a first derivative needs no terms, and a compiled one drops them.
        if not (is_edge or self.is_inner or (self._nested and not is_sqrt and out.size <= _MAX_SIZE)):
            return
        formula = self._formula_of(primitive, args, params, out, out.root.number)
        operands = [each if isinstance(each, Tracer) else snapshot(each) for each in args]
        source = root_sums.Source(primitive, operands, params, unmarked if is_edge else out.primal, formula)
        if is_edge:
            test = (lambda: True) if self._nested or elements(x) is None else self.slope_test(x)
            out.edge, self._has_edges = edges.source_edge(source, test), True
        else:
            out.root_sum, self._has_sums = root_sums.source_sum(source), True

    def _may_vanish(self, x: Value) -> bool:
        if not self.owns(x):
            return False
        if self._nested and x.dtype.kind == "f" and (known := elements(x)) is not None:
            # By the chain rule, the curvature of `sqrt(y)**2` has a rounding error of `eps / y`.
            return bool((np.abs(known) < np.finfo(x.dtype).eps ** 0.25).any())
        return may_hold_zero(x)

    def _root_number(self, primitive: Primitive, args: Values, params: Params) -> int:
        """A first derivative numbers nothing before its first root, so it compares the next root with it."""
        number = operation_number(primitive, map(self.number, args), params)
        if self._nested or primitive not in (sqrt, power):
            return number
        if self._last is not None:
            x, other = self._last
            is_equal = spec_of(x) == spec_of(args[0]) and is_zero(self.primal(x) != self.primal(args[0]))
            if is_equal and (number == other or self.has_same_slopes(x, args[0])):
                number = other
        self._last = None if self.following else (args[0], number)
        return number

    def _mark(self, x: DerivativeTracer, root: Root) -> None:
        x.root = root
        if not self.following:
            self.following, self.handle = True, self.follow_roots

    def follow_roots(self, primitive: Primitive, args: tuple[Value, ...], params: Params) -> Any:
        """`process`, for when operands may be roots."""
        if not primitive.differentiable:
            return self.process(primitive, args, params)
        roots = list(map(self.root, args))
        found = [root for root in roots if root is not None]
        if primitive is forbid_derivative_p and params["order"] == 2:
            if roots[0] is None and params.get("only_roots"):
                return args[0]
            if roots[0] is not None and params.get("unless_squared"):
                self._kinks[kink := object()] = (args, params)
                roots[0].kinks.add(kink)
                return args[0]
        is_short = self._has_edges and root_tapes.is_short_call(primitive, params)
        if is_short and any(edge and edge.is_steep() for edge in map(self.edge, args)):
            return params["tape"](*args)
        kinks = set().union(*(root.kinks for root in found)) if self._kinks else set()
        out: Any
        if isinstance(primitive, HigherOrder):
            out = root_tapes.with_squares(self, primitive, args, params, tuple(x is not None for x in roots))
        else:
            out = self._square(primitive, args, params, roots) if found else None
        raised = self._power(primitive, args, roots) if out is None and (found or self._powers) else None
        if raised and abs(raised.exponent - 2) < 1e-6:
            plain, radicand = self.process(primitive, args, params), raised.root.parts().radicand
            smooth = where(radicand == 0, chain(raised.factor(), radicand), plain)
            out, raised = surrogate(stop_gradient(plain), smooth), None
        after = [x.edge for x in args if self.owns(x) and hasattr(x, "edge")] if self._has_edges else []
        affine = list(map(self.edge, args)) if after and all(after) and not primitive.multiple else []
        if out is not None:
            kinks, roots, affine = set(), [], []
            if all(after) and not primitive.multiple:
                # A square is smooth, whatever it was made from.
                after = []
                with contextlib.suppress(AttributeError):
                    del out.edge
        elif affine and (out := self._edge_product(primitive, args, params, affine)) is not None:
            affine = []
        elif primitive.multiple or not self._has_sums or not any(sums := list(map(self.root_sum, args))):
            out = self.process(primitive, args, params)
        else:
            out = self._follow_sums(primitive, args, params, sums)
        if primitive.multiple:
            number = operation_number(primitive, map(self.number, args), params)
            for i, each in enumerate(out):
                if self.owns(each):
                    each.number = hash((number, i))
                    if after and not hasattr(each, "edge"):
                        each.edge = None
        elif self.owns(out):
            self._describe(out, primitive, args, params, roots)
            if raised:
                self._powers[out.number] = raised
            if after and not hasattr(out, "edge"):
                out.edge = edges.carried_edge(primitive, args, params, affine, out) if affine else None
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
        if self._nested and (primitive in _IN_FORMULAS or isinstance(primitive, Linear)):
            out.formula = self._formula_of(primitive, args, params, out, out.number)
        if self._flatness and not any(map(self.edge, args)):
            own = [number if self.owns(x) else None for x, number in zip(args, numbers, strict=True)]
            self._flatness.note(primitive, args, own, out.number)
        pairs = (numbers, numbers[::-1]) if primitive is multiply and out.dtype.kind == "c" else ()
        if any(a == operation_number(conj_p, (b,), {}) for a, b in pairs):
            self._magnitudes.add(out.number)
        if any(roots) and not hasattr(out, "root"):
            root = carried_root(primitive, args, params, roots, out, self.number)
            if root is not None:
                out.root = root

    def _formula_of(
        self, primitive: Primitive, args: Values, params: Params, out: Value, number: int
    ) -> Formula:
        operands, depth = [], 0
        for x in args:
            if self.owns(x):
                operands.append(self.formula(x))
                depth = max(depth, operands[-1].depth)
            elif isinstance(x, Tracer) or x.size != 1:
                depth = _FORMULA_DEPTH
            else:
                operands.append(snapshot(x))
        if depth < _FORMULA_DEPTH:
            return Formula(number, spec_of(out), depth + 1, primitive, operands, params)
        return Formula(number, spec_of(out))

    def _power(self, primitive: Primitive, args: Values, roots: Roots) -> root_powers.Power | None:
        """The result, if it is a power of a root below the third, and no root itself."""
        if primitive not in root_powers.PRIMITIVES or args[0].dtype.kind != "f":
            return None
        known = [self._powers.get(self.number(x)) if self.owns(x) else None for x in args]
        if not any(known) and primitive not in (power, sqrt):
            return None
        triples = zip(known, roots, args, strict=True)
        powers = [each or (root_powers.of_root(root, x) if root else None) for each, root, x in triples]
        raised = root_powers.combined(primitive, args, powers) if any(powers) else None
        return raised if raised and raised.exponent < 2.5 else None

    @_with_host_constants
    def _edge_product(
        self, primitive: Primitive, args: tuple[Value, ...], params: Params, affine: edges.Edges
    ) -> Value | None:
        """The result, if the primitive multiplies a square root by itself among other terms."""
        x = args[0]
        if primitive in (hypot, norm_p) or (primitive is absolute and x.dtype.kind == "c"):
            if not any(each.is_steep() for each in affine if each):
                return None
            radicand = RADICANDS[primitive](*args, **params)
            return self._length_of_roots(self.process(primitive, args, params), radicand)
        if (
            primitive is prod_p
            and len(params["axes"]) == 1
            and 1 < x.shape[params["axes"][0]] <= _MAX_FACTORS
        ):
            (axis,) = params["axes"]
            smooth = functools.reduce(multiply, (cut(x, axis, i) for i in range(x.shape[axis])))
        elif (
            primitive is power
            and (count := edges.small_exponent(args[1]))
            and affine[0]
            and affine[0].is_steep()
        ):
            smooth = functools.reduce(multiply, [x] * count)
        elif edges.as_dot(primitive, args, affine):
            terms = multiply(x, layout.reshape(args[1], x.shape))
            smooth = layout.reshape(total(terms, (x.ndim - 1,)), (*x.shape[:-1], 1))
        elif (found := edges.factors(primitive, args, params, affine)) is None:
            return None
        elif edges.is_aligned(*found):
            smooth, edge = edges.aligned_product(*found)
            smooth.edge = edge
        else:
            smooth = edges.mixed_product(*found, self.process(primitive, args, params))
            smooth.edge = None
        out = self.process(surrogate, (primitive(*map(stop_gradient, args), **params), smooth), {})
        out.edge = self.edge(smooth)
        return out

    @_with_host_constants
    def _follow_sums(
        self, primitive: Primitive, args: tuple[Value, ...], params: Params, sums: list[Any]
    ) -> Value:
        """`process`, for when some operand is linear in roots."""
        x, out = args[0], self.process(primitive, args, params)
        if not self.owns(out):
            return out
        if primitive is prod_p and [x.shape[axis] for axis in params["axes"]] == [2]:
            return surrogate(stop_gradient(out), multiply(*(cut(x, params["axes"][0], i) for i in (0, 1))))
        primals, plain = list(map(self.primal, args)), out
        terms = root_sums.missing_terms(primitive, primals, params, sums, out.primal, self._without_slope)
        if terms is not None:
            terms = terms if self.is_inner else self.map_tangent(terms, _zero)
            out = _with_roots_of(plain, self.process(add, (plain, terms), {}))
            out.primal = plain.primal
        if not hasattr(out, "root_sum"):
            out.root_sum = root_sums.carried_sum(primitive, primals, params, sums, out)
        return out

    def _without_slope(self, x: Value) -> Value:
        """The square of a root has no slope at 0. Saying so lets a compiled gradient drop all that work."""
        return _with_roots_of(x, self.map_cotangent(x, _zero)) if self.owns(x) and not self.is_inner else x

    def _check_kinks(self, kinks: set[object]) -> None:
        for kink in [each for each in self._kinks if each in kinks]:
            self.process(forbid_derivative_p, *self._kinks.pop(kink))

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
        if not first.is_like(last) or primitive not in (square, multiply, chain):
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
        return _with_roots_of(length, surrogate(stop_gradient(length), smooth))
