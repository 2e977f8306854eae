"""Marks a first derivative with the tape of its function, for the transform that differentiates it again.

The mark is the identity, and compiled code drops it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import compress, repeat
from typing import Any

from fandhe.control.curvature import root_flow
from fandhe.control.curvature.journal import Journal
from fandhe.control.curvature.rarely import rarely
from fandhe.control.curvature.readings import Derivative, any_of
from fandhe.control.curvature.repair import SecondDerivative
from fandhe.core.ownership import Snapshots
from fandhe.core.primitive import Flags, Primitive, Pullback
from fandhe.core.spec import Spec, Value, spec_of
from fandhe.core.tape import Tape
from fandhe.core.trace import Params, open_traces
from fandhe.interpreters import tape_edits
from fandhe.interpreters.batch import BatchTrace, with_batch_axis
from fandhe.interpreters.flags import Values, groups, merged, present, uncompress
from fandhe.interpreters.jvp import ForwardTrace
from fandhe.interpreters.squares.trace import DerivativeTrace, elements
from fandhe.interpreters.vjp import ReverseTrace, Selective
from fandhe.primitives import layout
from fandhe.primitives.elementwise import constant, where
from fandhe.primitives.reduction import total

Function = Callable[..., Values]
Optional = Sequence[Any]


def _wrapped(trace: BatchTrace, values: Optional, batched: Iterable[bool]) -> list[Any]:
    return [None if x is None else trace.wrap(x, flag) for x, flag in zip(values, batched, strict=False)]


def _push(of: Derivative, inputs: Values, tangents: Optional, usual: Optional) -> Optional:
    """The tangents of the results, from the `usual` ones and those of the operands and seeds."""
    if of.batches:
        with BatchTrace("vmap") as trace:
            given = (_wrapped(trace, each, of.batches[0]) for each in (inputs, tangents))
            outs = _push(replace(of, batches=of.batches[1:]), *given, _wrapped(trace, usual, repeat(True)))  # type: ignore[call-arg]
        return trace.unwrap(outs)[0]
    second = SecondDerivative(of, present(tangents))
    if (choices := second.choices(inputs)) is None:
        return usual
    args = [*choices, *inputs, *compress(tangents, second.varying)]
    triples = zip(choices, rarely(any_of(choices), second.push, args, of.results), usual, strict=True)
    return [None if old is None else where(choice != 0, new, old) for choice, new, old in triples]


def _pull(of: Derivative, inputs: Values, needs: Flags, cotangents: Optional) -> Optional:
    """What is left of the cotangents for the usual rules, and then those of the operands and seeds."""
    if of.batches:
        with BatchTrace("vmap") as trace:
            values, given = _wrapped(trace, inputs, of.batches[0]), _wrapped(trace, cotangents, repeat(True))
            outs = _pull(replace(of, batches=of.batches[1:]), values, needs, given)
        flags = (True,) * len(cotangents) + of.batches[0]
        return [
            x if x is None or has else total(x, (0,))
            for x, has in zip(trace.unwrap(outs)[0], flags, strict=True)
        ]
    second = SecondDerivative(of, needs)
    if (choices := second.choices(inputs)) is None:
        return [*cotangents, *(None for _ in needs)]
    given = [*choices, *inputs, *map(layout.or_zeros, cotangents, of.results)]
    gradients = rarely(any_of(choices), second.pull, given, compress(inputs, needs))
    pairs = zip(choices, cotangents, strict=True)
    usual = [None if x is None else where(choice != 0, constant(0, x), x) for choice, x in pairs]
    return [*usual, *uncompress(needs, gradients)]


class FirstDerivative(Primitive):
    """Returns the results of a `Derivative`. It takes the tape's operands and the seeds after them."""

    multiple = True

    def evaluate(self, *args: Value, of: Derivative) -> list[Value]:
        return list(args[: len(of.results)])

    expand = evaluate

    def infer(self, *args: Spec, of: Derivative) -> list[Spec]:
        return list(map(spec_of, args[: len(of.results)]))

    def batch(self, batched: Flags, *args: Value, of: Derivative) -> tuple[Values, Flags]:
        count, size = len(of.results), layout.batch_size(batched, args)
        results = map(with_batch_axis, args[:count], batched, repeat(size))
        outs = self(*results, *args[count:], of=replace(of, batches=(batched[count:], *of.batches)))
        return outs, (True,) * count

    def push(self, args: Values, tangents: Optional, params: Params) -> tuple[Any, Any]:
        of, outs = params["of"], self(*args, **params)
        usual, given = groups(tangents, len(outs))
        is_second = any(present(given[: len(of.active)]))
        return outs, _push(of, args[len(outs) :], given, usual) if is_second else usual

    def pull(self, args: Values, needs: Flags, params: Params, keep: Snapshots) -> tuple[Any, Pullback]:
        of, outs = params["of"], self(*args, **params)
        affected, needs = groups(needs, len(outs))
        if not any(needs[: len(of.active)]):
            return outs, Selective(lambda cotangents: [*cotangents, *(None for _ in needs)], affected)
        inputs = list(map(keep, args[len(outs) :]))
        return outs, Selective(lambda cotangents: _pull(of, inputs, needs, cotangents), affected)


first_derivative_p = FirstDerivative("first_derivative")


def _marked(journal: Journal, trace: DerivativeTrace, seeds: Optional, results: Optional) -> list[Any]:
    """The results of a first derivative. None is zero in these and in the seeds."""
    whole, operands, reverse = journal.tape, journal.operands, isinstance(trace, ReverseTrace)
    assert whole is not None
    at_inputs, at_outputs = map(present, (results, seeds) if reverse else (seeds, results))
    outputs = list(compress(whole.outputs, at_outputs))
    part = tape_edits.excerpt(whole, whole.inputs, outputs)
    if not (any(at_inputs) and root_flow.is_curved(part)):
        return list(results)
    active, read = at_inputs + (False,) * (len(operands) - len(at_inputs)), set(part.inputs)
    used = [flag or var in read for var, flag in zip(whole.inputs, active, strict=True)]
    tape, operands = (
        tape_edits.rewired(part, compress(whole.inputs, used), outputs),
        list(compress(operands, used)),
    )
    in_python = any(not isinstance(each.params.get("function", tape), Tape) for each in tape.equations)
    is_traced = not in_python and any(elements(x) is None for x in operands)
    of = Derivative(tape, tuple(compress(active, used)), reverse, trace.is_inner, is_traced, journal.line)
    values = [x for x in (*results, *operands, *seeds) if x is not None]
    return merged(present(results), first_derivative_p(*values, of=of), results)


def run_forward(
    trace: ForwardTrace, function: Function, primals: Values, tangents: Optional
) -> tuple[list[Value], list[Any]]:
    """`trace.run`, for a derivative that the user asked for."""
    if not open_traces():
        return trace.run(function, primals, tangents)
    journal = Journal(trace, function)
    outs, slopes = trace.run(journal, primals, tangents)
    return outs, slopes if journal.tape is None else _marked(journal, trace, tangents, slopes)


def run_reverse(
    trace: ReverseTrace, function: Function, primals: Values
) -> tuple[list[Value], Callable[..., list[Any]]]:
    """`trace.run`, for a derivative that the user asked for."""
    if not open_traces():
        return trace.run(function, primals)
    journal = Journal(trace, function)
    outs, backward = trace.run(journal, primals)
    if journal.tape is None:
        return outs, backward

    def marked(cotangents: Optional, *, last: bool = False) -> list[Any]:
        seeds = uncompress(backward.affected, compress(cotangents, backward.affected))
        return _marked(journal, trace, seeds, backward(cotangents, last=last))

    return outs, marked
