"""Partial evaluation: the part of a tape, loops and branches included, that needs no unknown input."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from itertools import compress

from fandhe.control.callback import callback_p
from fandhe.control.for_loop import for_p, for_values
from fandhe.control.switch import cond_p, switch_values
from fandhe.control.while_loop import while_p, while_values
from fandhe.core.primitive import Flags
from fandhe.core.spec import Value
from fandhe.core.tape import Equation, Tape, is_effectful
from fandhe.interpreters.flags import Values, fixed_point, groups, present, uncompress
from fandhe.interpreters.tape_edits import cached
from fandhe.primitives.indexing import check_range_p


def known_carry(body: Tape, consts: Flags, carry: Flags) -> Flags:
    """Which carries of a loop stay known, given which constants are and which carries start so."""
    unknown = fixed_point(_not(carry), lambda flags: _not(known_outputs(body, consts + _not(flags))))
    return _not(unknown)


def _not(flags: Sequence[bool]) -> Flags:
    return tuple(not flag for flag in flags)


def _known_results(equation: Equation, flags: Flags) -> Flags | None:
    """None if the equation cannot be run at all."""
    primitive, params = equation.primitive, equation.params
    if primitive is cond_p:
        each = (known_outputs(tape, flags[1:]) for tape in params["branches"])
        return tuple(map(all, zip(*each, strict=True))) if flags[0] else None
    if primitive is for_p or primitive is while_p:
        consts, carry = groups(flags, params["num_consts"])
        carry = known_carry(params["body"], consts, carry)
        ends = flags[0] if primitive is for_p else known_outputs(params["cond"], consts + carry)[0]
        return carry if ends else None
    is_pure = primitive is check_range_p or not (primitive is callback_p or is_effectful(equation))
    return (True,) * len(equation.outputs) if is_pure and all(flags) else None


@cached
def known_outputs(tape: Tape, inputs: Flags) -> Flags:
    known = {*tape.constants, *compress(tape.inputs, inputs)}
    for equation in tape.equations:
        results = _known_results(equation, tuple(var in known for var in equation.inputs))
        known.update(compress(equation.outputs, results or ()))
    return tuple(var in known for var in tape.outputs)


def known_part(tape: Tape, wanted: Flags, *args: Value | None) -> list[Value]:
    """The `wanted` outputs, with None for each unknown input. Checks on known values are run too."""

    def apply(equation: Equation, *operands: Value | None) -> Sequence[Value | None]:
        primitive, params = equation.primitive, equation.params
        results = _known_results(equation, present(operands))
        if results is None or not (any(results) or is_effectful(equation)):
            return [None] * len(equation.outputs)
        if primitive is cond_p:
            sides = [functools.partial(known_part, x, results, *operands[1:]) for x in params["branches"]]
            return uncompress(results, switch_values(operands[0], sides, []))
        if primitive is not for_p and primitive is not while_p:
            return equation.apply(*operands)
        consts, carry = groups(operands, params["num_consts"])
        start = list(compress(carry, results))

        def part(name: str, outputs: Flags, fixed: Values, state: Values) -> list[Value]:
            return known_part(params[name], outputs, *fixed, *uncompress(results, state))

        if primitive is for_p:
            outs = for_values(
                lambda k, state: part("body", results, [k, *consts[1:]], state),
                consts[0],
                start,
                params["reverse"],
            )
        else:
            outs = while_values(
                lambda _, state: part("cond", (True,), consts, state),
                lambda _, state: part("body", results, consts, state),
                (),
                start,
                None,
            )
        return uncompress(results, outs)

    return list(compress(tape.replay(args, apply), wanted))
