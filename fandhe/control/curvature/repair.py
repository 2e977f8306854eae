"""Finds the second derivatives that lack the curvature behind a root, and takes them along rays instead."""

from __future__ import annotations

import functools
import itertools
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from operator import or_

import numpy as np

from fandhe.control.call import barrier_p, call_p, checkpoint_p
from fandhe.control.curvature import one_sided, root_flow
from fandhe.control.curvature.rarely import INTERPRETED_RUNS, rarely
from fandhe.core import dtypes
from fandhe.core.errors import UnsupportedError
from fandhe.core.primitive import QUIET, Flags, watching
from fandhe.core.spec import Spec, Value
from fandhe.core.tape import Equation, Tape, Var, record
from fandhe.core.trace import DerivativeTracer
from fandhe.core.tracebacks import SourceLine
from fandhe.interpreters import tape_edits
from fandhe.interpreters.batch import BatchTrace, BatchTracer, with_batch_axis
from fandhe.interpreters.flags import Values, dense, groups, present, uncompress
from fandhe.interpreters.higher_order import HigherOrder, map_tapes
from fandhe.interpreters.jvp import ForwardTrace
from fandhe.interpreters.squares import is_zero
from fandhe.interpreters.vjp import ReverseTrace
from fandhe.primitives import layout
from fandhe.primitives.arithmetic import absolute, stop_gradient
from fandhe.primitives.checks import anywhere, forbid
from fandhe.primitives.elementwise import add, chain, conj, constant, convert, plus, where
from fandhe.primitives.indexing import cut
from fandhe.primitives.reduction import total

# A kink between two roots passes one test of the parallelogram law about one time in three.
_PARALLELOGRAMS = 12
# With larger arrays, those are taken one at a time.
_SMALL = 4096
# What counts as rounding, relative to the derivatives, by the size of the narrowest float.
_TOLERANCES = {8: 1e-12, 4: 1e-5, 2: 0.03}


@dataclass(frozen=True, eq=False, repr=False)
class Derivative:
    """That of `tape` in its `active` inputs: a linear map from seeds to results."""

    tape: Tape
    active: Flags
    reverse: bool
    # As `DerivativeTrace.is_inner`, which decides which squares were recognised.
    is_inner: bool
    # Whether it was taken of values whose elements were not known.
    is_traced: bool
    line: SourceLine | None
    # For each `vmap` round it, outermost first, which operands and seeds are batched. The results all are.
    batches: tuple[Flags, ...] = ()

    def __repr__(self) -> str:
        return "vjp" if self.reverse else "jvp"

    @property
    def results(self) -> Sequence[Var]:
        return list(compress(self.tape.inputs, self.active)) if self.reverse else self.tape.outputs

    def readings(self) -> list[Derivative]:
        """Itself and, should that have a kink, the same with its linear roots held at their usual slopes."""
        held = root_flow.holding_linear_roots(self.tape)
        return [self] if held is None else [self, replace(self, tape=held)]

    def message(self, text: str) -> str:
        return f"{text}\n{self.line or ''}".rstrip()


@tape_edits.cached
def _bare(tape: Tape, compiled: bool) -> Tape:
    """The tape without its effects and marks, to be run again. Unless `compiled`, its calls are replayed."""

    def bare(equation: Equation) -> Equation:
        if _is_mark(equation):
            return Equation(barrier_p, equation.inputs[: len(equation.outputs)], equation.outputs, {})
        if isinstance(equation.primitive, HigherOrder):
            equation = replace(equation, params=map_tapes(equation.params, lambda x: _bare(x, compiled)))
        if equation.primitive is call_p and not compiled:
            return replace(equation, primitive=checkpoint_p, params=equation.params | {"prevent_cse": False})
        return equation

    whole = Tape(tape.inputs, tape.constants, list(map(bare, tape.silenced.equations)), tape.outputs)
    return tape_edits.rewired(tape_edits.excerpt(whole, tape.inputs, tape.outputs), tape.inputs, tape.outputs)


def _has_derivative(x: Value) -> bool:
    return _has_derivative(x.batch) if isinstance(x, BatchTracer) else isinstance(x, DerivativeTracer)


class SecondDerivative:
    """The derivative of a `Derivative`, in those of its operands and seeds that `varying` flags."""

    def __init__(self, first: Derivative, varying: Flags) -> None:
        self.first, self.varying = first, varying
        self.moving = tuple(map(or_, first.active, varying))
        self.likes = list(compress(first.tape.inputs, self.moving))
        shapes = [()] if first.reverse else [x.shape for x in first.tape.outputs]
        self.masks = [Spec(shape, dtypes.BOOL) for shape in shapes]

    @functools.cached_property
    def tape(self) -> Tape:
        """The function. Those that it calls are compiled if they have been here often."""
        called = [each.params["tape"] for each in self.first.tape.equations if each.primitive is call_p]
        runs = [next(each.derived.setdefault(SecondDerivative, itertools.count())) for each in called]
        return _bare(self.first.tape, max(runs, default=0) >= INTERPRETED_RUNS)

    def rays(self, *args: Value) -> Values:
        return one_sided.along_rays(self.tape, *args)

    def wrong(self, inputs: Values) -> Values | None:
        """Masks of the results whose derivative lacks curvature, or None if it is known that none does."""
        with watching(None):
            operands = list(map(stop_gradient, inputs[: len(self.moving)]))
            flag = QUIET.copy().run(one_sided.has_zero_root, _bare(self.first.tape, True), operands)
            if is_zero(flag):
                return None
            weights = map(stop_gradient, inputs[len(operands) :]) if self.first.reverse else ()
            found = rarely(flag, self._inspect, [*operands, *weights], self.masks)
        if all(map(is_zero, found)):
            return None
        return [*found] * len(self.first.results) if self.first.reverse else found

    def _inspect(self, *args: Value) -> Values:
        try:
            found = self._compare(0, 0, *args)
        except UnsupportedError as error:
            text = f"second derivative: a root is 0 here, and its curvature could not be checked ({error})"
            warnings.warn(self.first.message(text), RuntimeWarning, stacklevel=1)
            return list(map(layout.zeros, self.masks))
        sizes = (var.size for each in self.tape.equations for var in (*each.inputs, *each.outputs))
        count = _PARALLELOGRAMS if max(sizes) <= _SMALL else 1
        for seed in range(1, 1 + _PARALLELOGRAMS // count):
            again = rarely(any_of(found), functools.partial(self._compare, seed, count), args, self.masks)
            found = [a & b for a, b in zip(found, again, strict=True)]
        return found

    def _compare(self, seed: int, count: int, *args: Value) -> Values:
        """Where the function is smooth along some rays, and the usual rules give another curvature.

        The rays are `a` and `-a`, or `count` times `a`, `-a`, `b`, `a + b` and `a - b`.
        """
        (operands, weights), rng = groups(args, len(self.moving)), np.random.default_rng(seed)
        pairs = [one_sided.random_direction(rng, x, 2, count or 1) for x in self.likes]
        rays = [np.concatenate([a, -a, b, a + b, a - b][: 5 if count else 2]) for a, b in pairs]

        shape, tolerance = (5 if count else 2, count or 1), _tolerance(self.tape)

        def over_rays(function: Callable[[Values], Sequence[Values]]) -> list[tuple[Value, ...]]:
            def along(*steps: Value) -> Values:
                return [
                    x for part in function(steps) for x in ([_weighted(part, weights)] if weights else part)
                ]

            outs = zip(*BatchTrace("vmap").run(along, rays, [True] * len(rays)), strict=True)
            whole = (with_batch_axis(x, has, len(rays[0])) for x, has in outs)
            return groups((layout.reshape(x, (*shape, *x.shape[1:])) for x in whole), len(self.masks))

        slopes, curvatures = over_rays(
            lambda steps: one_sided.derivatives(self.rays, operands, uncompress(self.moving, steps))
        )
        # Most kinks show in the slopes, and by a wide margin.
        found = [_is_odd(*each, tolerance**0.5) for each in zip(slopes, curvatures, strict=True)]
        if all(map(is_zero, found)):
            return found
        usual = over_rays(lambda steps: [self._usual(operands, steps)])[0]
        found = [_is_wrong(*each, tolerance) for each in zip(slopes, curvatures, usual, strict=True)]
        if seed != 1:
            return found
        steep = one_sided.has_steep_root(self.tape, operands, uncompress(self.moving, (x[0] for x in rays)))
        return [x & ~steep for x in found]

    def _usual(self, operands: Values, steps: Values) -> Values:
        """The second derivatives by the usual rules, which recognise the same squares as they did."""

        def usual(*values: Value) -> Values:
            primals, given = groups(values, len(operands))
            direction = uncompress(self.moving, given)
            return one_sided.derivatives(self.tape, primals, direction, self.first.is_inner)[1]

        values = [*operands, *steps]
        return (record("jvp", usual, values)[0] if self.first.is_traced else usual)(*values)

    def _check_order(self, operands: Values) -> None:
        """The model has further derivatives only in what leaves the roots at 0, as a length scale does."""
        message = self.first.message(
            "third derivative: a root r (abs, norm, hypot or sqrt) is 0 here, in a form that has exact "
            "derivatives to the second order only. Near 0, select with where() a form in even powers of r, "
            "such as 1 - r**2 / 2 + r**4 / 24 for cos(r), and give the other branch an r that is not 0."
        )
        if any(map(_is_mark, tape_edits.all_equations(self.first.tape))):
            raise UnsupportedError(message)
        rng = np.random.default_rng(0)
        direction = [one_sided.random_direction(rng, x) if _has_derivative(x) else None for x in operands]
        if any(present(direction)):
            moves = one_sided.moves_a_root(self.tape, list(map(stop_gradient, operands)), direction)
            forbid(moves, message.replace("{}", "{ }"), UnsupportedError)

    def model(self, *args: Value) -> Callable[..., Values]:
        """From the operands and seeds, a function of changes in the varying ones.

        At 0, its derivative is the one that the results should have.
        """
        first, (operands, seeds) = self.first, groups(args, len(self.moving))
        self._check_order(operands)
        rng = np.random.default_rng(0)
        centre = [one_sided.random_direction(rng, x) for x in self.likes]

        def curvatures(steps: Values) -> Values:
            direction = uncompress(self.moving, map(add, centre, steps))
            return one_sided.derivatives(self.rays, operands, direction)[1]

        def taylor(*steps: Value) -> Values:
            """The function's terms of the first and second orders. The form is smooth at `centre`."""
            outs, slopes = ForwardTrace("jvp").run(self.tape, operands, uncompress(self.moving, steps))
            sums = map(add, curvatures(steps), curvatures([-x for x in steps]))
            return [plus(a, b * constant(0.25, y)) for a, b, y in zip(slopes, sums, outs, strict=True)]

        def results(*changes: Value) -> Values:
            d_operands, d_seeds = groups(uncompress(self.varying, changes), len(operands))
            steps, given = dense(self.moving, d_operands, operands), list(map(plus, seeds, d_seeds))
            active = tuple(compress(first.active, self.moving))
            if first.reverse:
                return dense(active, ReverseTrace("vjp").run(taylor, steps, active)[1](given), steps)
            outs, slopes = ForwardTrace("jvp").run(taylor, steps, uncompress(active, given))
            return list(map(layout.or_zeros, slopes, outs))

        return results

    def push(self, *args: Value) -> Values:
        """From the operands and seeds, and the tangents of the varying ones, to those of the results."""
        primals, tangents = groups(args, len(self.varying))
        outs, slopes = ForwardTrace("jvp").run(
            self.model(*primals), list(map(layout.zeros, tangents)), tangents
        )
        return list(map(layout.or_zeros, slopes, outs))

    def pull(self, *args: Value) -> Values:
        """From the operands and seeds, and the cotangents of the results, to those of the varying ones."""
        primals, cotangents = groups(args, len(self.varying))
        zeros = list(map(layout.zeros, compress(primals, self.varying)))
        gradients = ReverseTrace("vjp").run(self.model(*primals), zeros)[1](cotangents, last=True)
        return list(map(layout.or_zeros, gradients, zeros))


def any_of(masks: Values) -> Value:
    return functools.reduce(or_, map(anywhere, masks))


def _weighted(outs: Values, weights: Values) -> Value:
    terms = (convert(chain(conj(w), x), dtypes.FLOAT64) for x, w in zip(outs, weights, strict=True))
    return functools.reduce(add, (total(x, tuple(range(x.ndim))) for x in terms))


def _tolerance(tape: Tape) -> float:
    variables = [*tape.inputs, *(var for each in tape_edits.all_equations(tape) for var in each.outputs)]
    return _TOLERANCES[
        min(dtypes.real_dtype(x.dtype).itemsize for x in variables if dtypes.is_inexact(x.dtype))
    ]


def _size(*rows: Value) -> Value:
    """The sum of magnitudes, over the rows and their first axis."""
    return functools.reduce(add, (total(convert(absolute(x), dtypes.FLOAT64), (0,)) for x in rows))


def _rows(x: Value) -> list[Value]:
    return [cut(x, 0, i) for i in range(x.shape[0])]


def _is_odd(slopes: Value, curvatures: Value, tolerance: float) -> Value:
    ahead, behind, *_ = _rows(slopes)
    return _size(ahead + behind) <= (_size(*_rows(slopes), *_rows(curvatures)) + 1) * tolerance


def _is_wrong(slopes: Value, curvatures: Value, usual: Value, tolerance: float) -> Value:
    """Whether an element is smooth, but its `usual` curvature is not the one along the rays."""
    (ahead, behind, *_), (a, opposite, *rest) = _rows(slopes), _rows(curvatures)
    kinks = _size(ahead + behind, a - opposite)
    if rest:
        b, plus_b, minus_b = rest
        kinks = kinks + _size((plus_b - a - b) + (minus_b - a - b))
    # The usual rules can give NaN behind a square root, which counts as a difference.
    others = _size(*_rows(usual))
    scale = _size(a, opposite, *rest) + where(others < np.inf, others, np.float64(0))
    is_smooth = (scale < np.inf) & (kinks <= (scale + _size(ahead, behind)) * (4 * tolerance))
    return is_smooth & ~(_size(*_rows(curvatures - usual)) <= scale * tolerance)


def _is_mark(equation: Equation) -> bool:
    return isinstance(equation.params.get("of"), Derivative)
