"""Rewrites of the tapes of loops, whose half-precision values have float32 derivatives (see `half_rules`)."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import compress, repeat

from fandhe.core.dtypes import is_half
from fandhe.core.primitive import Flags
from fandhe.core.spec import Value
from fandhe.core.tape import Equation, Tape, record
from fandhe.core.trace import Params
from fandhe.interpreters.flags import Values
from fandhe.interpreters.half_rules import any_half, rounded
from fandhe.interpreters.higher_order import HigherOrder, active_outputs, map_tapes
from fandhe.interpreters.tape_edits import cached, dependents
from fandhe.primitives.casts import convert, convert_p, convert_value_p, derivative_spec, widen
from fandhe.primitives.concatenation import concat_p
from fandhe.primitives.contraction import Product


def in_float32(primitive: HigherOrder, params: Params, needs: Flags) -> Callable[..., list[Value]] | None:
    """A loop or a branch as a function that holds in float32 what passes in and out with a derivative.

    This is for the reverse of a loop on a stack, which gives a cotangent the dtype of its value. The values
    are rounded as they were. It is None if none of them is in half precision.
    """
    inputs, outputs = primitive.propagate(params, needs, active_outputs)
    body = primitive.bodies(params)[0]
    if not any_half([*compress(body.inputs, inputs), *compress(body.outputs, outputs)]):
        return None
    return lambda *args: rounded(_apply_widened(primitive, params, needs, args), body.outputs)


def _held(values: Iterable[Value], likes: Iterable[Value], wide: Iterable[bool]) -> list[Value]:
    """`values` in the dtypes of `likes`, but with the flagged narrow ones in float32."""
    triples = zip(values, likes, wide, strict=False)
    return [widen(x) if flag else convert(x, like.dtype) for x, like, flag in triples]


def _apply_widened(primitive: HigherOrder, params: Params, needs: Flags, args: Values) -> list[Value]:
    inputs, outputs = primitive.propagate(params, needs, active_outputs)
    bodies, first = primitive.bodies(params), len(args) - len(inputs)
    params = map_tapes(params, lambda tape: _widened(tape, inputs, outputs if tape in bodies else (False,)))
    return list(primitive(*args[:first], *_held(args[first:], bodies[0].inputs, inputs), **params))


@cached
def _widened(tape: Tape, inputs: Flags, outputs: Flags) -> Tape:
    """The tape with its flagged inputs and outputs in float32."""
    active = dependents(tape, inputs, smooth=True)

    def apply(equation: Equation, *args: Value) -> Sequence[Value]:
        primitive, needs = equation.primitive, tuple(var in active for var in equation.inputs)
        if isinstance(primitive, HigherOrder) and any(needs):
            return _apply_widened(primitive, equation.params, needs, args)
        # These take a wide array as it is, so that to read or write an element does not convert all of it.
        is_set = primitive.updates and equation.params.get("add") is False
        if (primitive.moves or primitive is concat_p or is_set) and any(needs):
            return equation.apply(*map(widen, args))
        if primitive is convert_p:
            return [convert(args[0], equation.params["dtype"])]
        return equation.apply(*_held(args, equation.inputs, repeat(False)))

    specs = [derivative_spec(x) if flag else x for x, flag in zip(tape.inputs, inputs, strict=True)]
    return record("vjp", lambda *args: _held(tape.replay(args, apply), tape.outputs, outputs), specs)[0]


@cached
def _reached_without_products(tape: Tape, sources: Flags) -> Flags:
    found = set(compress(tape.inputs, sources))
    for equation in tape.equations:
        primitive, flags = equation.primitive, tuple(var in found for var in equation.inputs)
        if isinstance(primitive, HigherOrder):
            results = primitive.propagate(equation.params, flags, _reached_without_products)[1]
            found.update(compress(equation.outputs, results))
        elif any(flags) and primitive.differentiable and not isinstance(primitive, Product):
            found.update(equation.outputs)
    return tuple(var in found for var in tape.outputs)


def _unrounded(tape: Tape, sources: Flags) -> Tape:
    found = dependents(tape, sources)

    def changed(equation: Equation) -> Equation:
        if found.isdisjoint(equation.outputs):
            return equation
        if equation.primitive is convert_p and is_half(equation.params["dtype"]):
            return replace(equation, primitive=convert_value_p)
        if isinstance(equation.primitive, HigherOrder):
            params = map_tapes(equation.params, lambda each: _unrounded(each, (True,) * len(each.inputs)))
            return replace(equation, params=params)
        return equation

    return Tape(tape.inputs, tape.constants, list(map(changed, tape.equations)), tape.outputs)


@cached
def with_exact_products(body: Tape, carry: range) -> Tape:
    """The body of a loop, in which a GPU does not round the cotangent of a product that holds up a sum.

    That is one which a carry has no way round, if another result adds to the carry's cotangent.
    """

    def would_stall(i: int) -> bool:
        source = tuple(k == i for k in range(len(body.inputs)))
        passes = _reached_without_products(body, source)[i - carry.start]
        return not passes and sum(active_outputs(body, source)) > 1

    sources = tuple(i in carry and is_half(x.dtype) and would_stall(i) for i, x in enumerate(body.inputs))
    return _unrounded(body, sources) if any(sources) else body
