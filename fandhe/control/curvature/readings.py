"""One way to read a function's kinks along rays: where it is smooth when so read, and its curvature there."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import compress
from operator import or_
from typing import cast

import numpy as np

from fandhe.control.curvature import one_sided
from fandhe.control.curvature.rarely import rarely
from fandhe.core import dtypes
from fandhe.core.primitive import Flags
from fandhe.core.spec import Spec, Value
from fandhe.core.tape import Tape, Var, record
from fandhe.core.trace import open_traces
from fandhe.core.tracebacks import SourceLine
from fandhe.interpreters import tape_edits
from fandhe.interpreters.batch import BatchTrace, with_batch_axis
from fandhe.interpreters.flags import Values, dense, groups, uncompress
from fandhe.interpreters.jvp import ForwardTrace
from fandhe.interpreters.squares.trace import DerivativeTrace
from fandhe.interpreters.vjp import ReverseTrace
from fandhe.primitives import layout
from fandhe.primitives.arithmetic import absolute
from fandhe.primitives.checks import anywhere
from fandhe.primitives.elementwise import add, constant, convert, plus, where
from fandhe.primitives.indexing import cut
from fandhe.primitives.reduction import total

# A kink passes one test of linearity about one time in three.
_TESTS = 16
# With larger arrays, those are made two at a time.
_SMALL = 4096
# What counts as rounding, relative to the derivatives, by the size of the narrowest float.
_TOLERANCES = {8: 1e-12, 4: 1e-5, 2: 0.03}

Function = Callable[..., Values]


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

    def message(self, text: str) -> str:
        return f"{text}\n{self.line or ''}".rstrip()

    def of(self, function: Function, args: Values, active: Flags, seeds: Values) -> list[Values]:
        """The same derivative of another function, for each set of outputs like the tape's."""
        count = len(self.tape.outputs)
        if not self.reverse:
            outs, slopes = ForwardTrace("jvp").run(function, args, uncompress(active, seeds))
            return [*groups(map(layout.or_zeros, slopes, outs), *[count] * (len(outs) // count - 1))]
        outs, backward = ReverseTrace("vjp").run(function, args, active)
        given = ([*[None] * i, *seeds, *[None] * (len(outs) - i - count)] for i in range(0, len(outs), count))
        return [dense(active, backward(each), args) for each in given]


@dataclass(frozen=True)
class Reading:
    """`first`, with `tape` along rays in its `moving` inputs. Its methods take the operands and the seeds.

    Along a ray `v`, an element of the first derivative starts at `jump(v)` and has the slope `slope(v)`.
    It is smooth if `jump` is constant and `slope` is linear, whatever kinks the other elements have.
    """

    first: Derivative
    moving: Flags
    # The function as it was run, and as it is read.
    plain: Tape
    tape: Tape
    # Whether ties are decided along the ray.
    decides: bool

    def _along(self, operands: Values, steps: Values) -> list[Values]:
        rays = functools.partial(one_sided.along_rays, self.tape, self.decides)
        return one_sided.derivatives(rays, operands, uncompress(self.moving, steps))

    def _of(self, function: Function, steps: Values, seeds: Values) -> list[Values]:
        return self.first.of(function, steps, tuple(compress(self.first.active, self.moving)), seeds)

    def inspect(self, *args: Value) -> Values:
        """Masks of the results that are smooth, and then of those for which the usual rules differ."""
        sizes = (var.size for each in self.tape.equations for var in (*each.inputs, *each.outputs))
        count, masks = _TESTS if max(sizes) <= _SMALL else 2, masks_like(self.first.results)
        smooth, differs = groups(self._test(0, count, *args), len(masks))
        for seed in range(1, _TESTS // count):
            matters = any_of([a & b for a, b in zip(smooth, differs, strict=True)])
            again = rarely(matters, functools.partial(self._test, seed, count), args, masks * 2)
            smooth = tuple(a & (b | ~matters) for a, b in zip(smooth, again, strict=False))
        return [*smooth, *differs]

    def _test(self, seed: int, count: int, *args: Value) -> Values:
        """`inspect`, along `count + 1` random rays, the reverse of the first, and their differences."""
        (operands, seeds), rng = groups(args, len(self.moving)), np.random.default_rng(seed)
        drawn = [one_sided.random_direction(rng, x, count + 1) for x in compress(operands, self.moving)]
        rays = [np.concatenate([x, -x[:1], x[1:] - x[:-1]]) for x in drawn]

        def terms(*steps: Value) -> Values:
            _, slopes, curvatures = self._along(operands, steps)
            return [*slopes, *(x * constant(0.5, x) for x in curvatures)]

        def along(*steps: Value) -> Values:
            jumps, slopes = self._of(terms, steps, seeds)
            return [*jumps, *slopes, *self._usual(args, steps)]

        outs = zip(*BatchTrace("vmap").run(along, rays, [True] * len(rays)), strict=True)
        rows = groups(
            (with_batch_axis(x, has, 2 * count + 2) for x, has in outs), *[len(self.first.results)] * 2
        )
        tolerance = _tolerance(self.tape)
        smooth, differs = zip(*map(functools.partial(_judge, tolerance), *rows), strict=True)
        if self.decides and not seed:
            broken = self._discontinuous(operands, [x[0] for x in rays], seeds, tolerance)
            smooth = tuple(x & ~y for x, y in zip(smooth, broken, strict=True))
        return [*smooth, *differs]

    def _discontinuous(self, operands: Values, steps: Values, seeds: Values, tolerance: float) -> Values:
        """Where deciding the ties changes the value, as it would for `where(r > 0, cos(r), 0)`."""
        pairs = zip(self._along(operands, steps)[0], self.plain(*operands), strict=True)
        changed = [absolute(x - y) > absolute(y) * tolerance for x, y in pairs]
        if not self.first.reverse:
            return changed
        return [any_of([x & (y != 0) for x, y in zip(changed, seeds, strict=True)])] * len(self.first.results)

    def _usual(self, args: Values, steps: Values) -> Values:
        """The slopes of the results by the usual rules, which recognise the same squares as they did."""
        first, count = self.first, len(self.moving)

        def function(*values: Value) -> Values:
            cast(DerivativeTrace, open_traces()[-1]).is_inner = first.is_inner
            return self.plain(*values)

        def usual(*values: Value) -> Values:
            operands, seeds, given = groups(values, count, len(args) - count)

            def results(*operands: Value) -> Values:
                return first.of(function, operands, first.active, seeds)[0]

            outs, slopes = ForwardTrace("jvp").run(results, operands, uncompress(self.moving, given))
            return list(map(layout.or_zeros, slopes, outs))

        values = [*args, *steps]
        return (record("jvp", usual, values)[0] if first.is_traced else usual)(*values)

    def model(self, varying: Flags, *args: Value) -> Function:
        """A function of changes in the `varying` operands and seeds.

        At 0, its derivative is the one that the smooth results should have.
        """
        (operands, seeds), rng = groups(args, len(self.moving)), np.random.default_rng(0)
        centre = [one_sided.random_direction(rng, x) for x in compress(operands, self.moving)]

        def taylor(*steps: Value) -> Values:
            """The function's terms of the first and second orders. No root of the latter is 0 at `centre`."""
            outs, slopes = ForwardTrace("jvp").run(self.plain, operands, uncompress(self.moving, steps))
            curvatures = self._along(operands, list(map(add, centre, steps)))[2]
            return [plus(a, b * constant(0.5, y)) for a, b, y in zip(slopes, curvatures, outs, strict=True)]

        def results(*changes: Value) -> Values:
            d_operands, d_seeds = groups(uncompress(varying, changes), len(operands))
            return self._of(
                taylor, dense(self.moving, d_operands, operands), list(map(plus, seeds, d_seeds))
            )[0]

        return results


def masks_like(results: Sequence[Var]) -> list[Spec]:
    return [Spec(x.shape, dtypes.BOOL) for x in results]


def any_of(masks: Values) -> Value:
    return functools.reduce(or_, (anywhere(convert(x, dtypes.BOOL)) for x in masks))


def _tolerance(tape: Tape) -> float:
    variables = [*tape.inputs, *(var for each in tape_edits.all_equations(tape) for var in each.outputs)]
    return _TOLERANCES[
        min(dtypes.real_dtype(x.dtype).itemsize for x in variables if dtypes.is_inexact(x.dtype))
    ]


def _size(rows: Value) -> Value:
    return total(convert(absolute(rows), dtypes.FLOAT64), (0,))


def _judge(tolerance: float, jumps: Value, slopes: Value, usual: Value) -> tuple[Value, Value]:
    """Whether each element is smooth, and whether its `usual` slopes differ. A row is a ray of `_test`."""
    count = slopes.shape[0] // 2

    def rows(start: int, stop: int) -> Value:
        return cut(slopes, 0, range(start, stop))

    # The usual rules can give NaN behind a square root, which counts as a difference.
    scale = _size(slopes) + where((others := _size(usual)) < np.inf, others, np.float64(0))
    bends = _size(rows(count + 1, 2 * count) - (rows(1, count) - rows(0, count - 1)))
    is_linear = bends + _size(rows(0, 1) + rows(count, count + 1)) <= scale * (4 * tolerance)
    # Terms that cancel here may be far larger than the curvature, as they are for a long length scale.
    is_constant = _size(jumps - cut(jumps, 0, 0)) <= scale * tolerance**0.75 + _size(jumps) * (4 * tolerance)
    return (scale < np.inf) & is_linear & is_constant, ~(_size(slopes - usual) <= scale * tolerance)
