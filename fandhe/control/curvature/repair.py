"""Finds the second derivatives that lack the curvature behind a root, and takes them along rays instead."""

from __future__ import annotations

import functools
import itertools
import warnings
from collections.abc import Iterator
from dataclasses import replace
from itertools import compress
from operator import or_

import numpy as np

from fandhe.control.call import barrier_p, call_p, checkpoint_p
from fandhe.control.curvature import one_sided, root_flow, ties
from fandhe.control.curvature.rarely import INTERPRETED_RUNS, rarely
from fandhe.control.curvature.readings import Derivative, Reading, any_of, masks_like
from fandhe.core import devices, dtypes
from fandhe.core.errors import UnsupportedError
from fandhe.core.primitive import QUIET, Flags, watching
from fandhe.core.spec import Spec, Value
from fandhe.core.tape import Equation, Tape
from fandhe.core.trace import DerivativeTracer, Tracer, concrete
from fandhe.interpreters import tape_edits
from fandhe.interpreters.batch import BatchTracer
from fandhe.interpreters.flags import Values, groups, uncompress
from fandhe.interpreters.higher_order import HigherOrder, map_tapes
from fandhe.interpreters.jvp import ForwardTrace
from fandhe.interpreters.squares.trace import is_zero
from fandhe.interpreters.vjp import ReverseTrace
from fandhe.primitives import layout
from fandhe.primitives.arithmetic import stop_gradient
from fandhe.primitives.checks import forbid
from fandhe.primitives.elementwise import add, constant, where


def _is_mark(equation: Equation) -> bool:
    return isinstance(equation.params.get("of"), Derivative)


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


def _is_false(flag: Value) -> bool:
    """`is_zero`, which waits for a GPU that runs op by op."""
    while isinstance(flag, Tracer) and flag.parts:
        flag = getattr(flag, flag.parts[0])
    return is_zero(flag if devices.is_traced(flag) else concrete(flag, "a second derivative"))


class SecondDerivative:
    """The derivative of a `Derivative`, in those of its operands and seeds that `varying` flags."""

    def __init__(self, first: Derivative, varying: Flags) -> None:
        self.first, self.varying = first, varying
        self.moving = tuple(map(or_, first.active, varying))
        self._specs = [Spec(x.shape, dtypes.INT64) for x in first.results]

    @functools.cached_property
    def tape(self) -> Tape:
        """The function. Those that it calls are compiled if they have been here often."""
        called = [each.params["tape"] for each in self.first.tape.equations if each.primitive is call_p]
        runs = [next(each.derived.setdefault(SecondDerivative, itertools.count())) for each in called]
        return _bare(self.first.tape, max(runs, default=0) >= INTERPRETED_RUNS)

    @functools.cached_property
    def _is_third(self) -> bool:
        return any(map(_is_mark, tape_edits.all_equations(self.first.tape)))

    @functools.cached_property
    def readings(self) -> list[Reading]:
        """A result takes the first in which it is smooth. Each leaves more kinks to the usual rules.

        The second leaves the roots that enter linearly, as in an L1 penalty. The third leaves the ties too.
        """
        tape, held = self.tape, root_flow.holding_linear_roots(self.tape)
        # The ties of a derivative's own rules choose between ways of computing it, not between its pieces.
        has_ties = ties.has_ties(tape) and not self._is_third
        ways = [(tape, has_ties), *([(held, has_ties)] if held else []), *[(held or tape, False)] * has_ties]
        return [Reading(self.first, self.moving, tape, *way) for way in ways]

    def choices(self, inputs: Values) -> Values | None:
        """For each element of the results, 0 to keep the usual rules, or the number of a reading from 1.

        None if all are known to be 0.
        """
        tape = _bare(self.first.tape, True)
        # The test makes a GPU wait. Training on forces does not need it, as the weights move no distance.
        is_on_gpu = devices.common_device(inputs) != devices.CPU
        if is_on_gpu and not root_flow.reaches_a_root(tape, self.varying[: len(self.moving)]):
            return None
        with watching(None):
            args = list(map(stop_gradient, inputs))
            if root_flow.up_to_roots(tape).has_collectives and not self.first.is_traced:
                # Only the processes that have a root at 0 are here, so the others would not join in.
                flag = np.True_
            else:
                flag = QUIET.copy().run(one_sided.has_zero_root, tape, args[: len(self.moving)])
            if _is_false(flag):
                return None
            found = rarely(flag, self._inspect, args, self._specs)
        return None if all(map(_is_false, found)) else found

    def _moves_a_root(self, operands: Values, moving: Flags) -> Value:
        rng = np.random.default_rng(0)
        steps = (one_sided.random_direction(rng, x) for x in compress(operands, moving))
        return one_sided.moves_a_root(self.tape, operands, uncompress(moving, steps))

    def _inspect(self, *args: Value) -> Values:
        try:
            if root_flow.up_to_roots(self.tape).has_collectives:
                return self._choose(*args)
            # A root that stays 0, as the length of an edge that only pads a graph does, hides nothing.
            return rarely(
                self._moves_a_root(args[: len(self.moving)], self.moving), self._choose, args, self._specs
            )
        except UnsupportedError as error:
            text = (
                "second derivative: a root r (abs, norm, hypot or sqrt) is 0 here, and its curvature could "
                f"not be checked ({error}). If the function is smooth here, write it in terms of r**2."
            )
            warnings.warn(self.first.message(text), RuntimeWarning, stacklevel=1)
            return list(map(layout.zeros, self._specs))

    def _choose(self, *args: Value) -> Values:
        if self.tape.has_collectives:
            raise UnsupportedError("one process cannot run a collective again by itself")
        masks = masks_like(self.first.results)
        choices, kinked = list(map(layout.zeros, self._specs)), [~layout.zeros(x) for x in masks]
        for number, reading in enumerate(self.readings, 1):
            found = groups(rarely(any_of(kinked), reading.inspect, args, masks * 2), len(masks))
            for i, (smooth, differs) in enumerate(zip(*found, strict=True)):
                choices[i] = where(kinked[i] & smooth & differs, np.int64(number), choices[i])
                kinked[i] = kinked[i] & ~smooth
        return choices

    def _check_order(self, operands: Values) -> None:
        """A model has further derivatives only in what leaves the roots at 0, as a length scale does."""
        message = self.first.message(
            "third derivative: a root r (abs, norm, hypot or sqrt) is 0 here, in a form that has exact "
            "derivatives to the second order only. Near 0, select with where() a form in even powers of r, "
            "such as 1 - r**2 / 2 + r**4 / 24 for cos(r), and give the other branch an r that is not 0."
        )
        if self._is_third:
            raise UnsupportedError(message)
        if any(moving := tuple(map(_has_derivative, operands))):
            moves = self._moves_a_root(list(map(stop_gradient, operands)), moving)
            forbid(moves, message.replace("{}", "{ }"), UnsupportedError)

    def _each(self, args: Values) -> Iterator[tuple[Reading, Values, Values, Values]]:
        """Each reading, masks of the results that chose it, the operands and seeds, and the rest."""
        choices, primals, rest = groups(args, len(self._specs), len(self.varying))
        self._check_order(primals[: len(self.moving)])
        for number, reading in enumerate(self.readings, 1):
            yield reading, [x == number for x in choices], primals, rest

    def push(self, *args: Value) -> Values:
        """From the choices, the operands and seeds, and the tangents of the varying ones, to the results'."""
        found = list(map(layout.zeros, self.first.results))
        for reading, masks, primals, tangents in self._each(args):
            push = functools.partial(self._push, reading)
            found = list(map(where, masks, rarely(any_of(masks), push, [*primals, *tangents], found), found))
        return found

    def pull(self, *args: Value) -> Values:
        """From the choices, the operands and seeds, and the results' cotangents, to the varying ones'."""
        found = list(map(layout.zeros, compress(args[len(self._specs) :], self.varying)))
        for reading, masks, primals, cotangents in self._each(args):
            taken = (where(mask, x, constant(0, x)) for mask, x in zip(masks, cotangents, strict=True))
            pull = functools.partial(self._pull, reading)
            found = list(map(add, found, rarely(any_of(masks), pull, [*primals, *taken], found)))
        return found

    def _push(self, reading: Reading, *args: Value) -> Values:
        primals, tangents = groups(args, len(self.varying))
        model = reading.model(self.varying, *primals)
        outs, slopes = ForwardTrace("jvp").run(model, list(map(layout.zeros, tangents)), tangents)
        return list(map(layout.or_zeros, slopes, outs))

    def _pull(self, reading: Reading, *args: Value) -> Values:
        primals, cotangents = groups(args, len(self.varying))
        zeros = list(map(layout.zeros, compress(primals, self.varying)))
        backward = ReverseTrace("vjp").run(reading.model(self.varying, *primals), zeros)[1]
        return list(map(layout.or_zeros, backward(cotangents, last=True), zeros))
