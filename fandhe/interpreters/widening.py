"""Gradients of float16 and bfloat16 values are summed in float32 across the steps of a loop.

A sum of ones in bfloat16 stops growing at 256. So the constants of a loop's body are held in float32. So
are the carries that pass through it element by element, and those whose gradient gains a term at each step.
Every value is still rounded as it was.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from itertools import compress, repeat

from fandhe.core import dtypes
from fandhe.core.dtypes import FLOAT32
from fandhe.core.primitive import Flags
from fandhe.core.spec import Spec, Value, spec_of
from fandhe.core.tape import Equation, Tape, Var, record
from fandhe.interpreters.higher_order import HigherOrder, map_tapes
from fandhe.interpreters.tape_edits import cached, dependents
from fandhe.primitives.arithmetic import stop_gradient, surrogate
from fandhe.primitives.casts import convert, convert_p, widen
from fandhe.primitives.concatenation import concat_p
from fandhe.primitives.elementwise import Elementwise


def _moves(equation: Equation) -> bool:
    """Whether it only moves elements, and so takes wide arrays as they are."""
    primitive = equation.primitive
    return (
        primitive.moves
        or primitive is concat_p
        or (primitive.updates and equation.params.get("add") is False)
    )


@cached
def _reached(tape: Tape, sources: Flags, costly: bool) -> frozenset[Var]:
    """The variables that the flagged inputs reach by moves, conversions and elementwise operations.

    With `costly`, by any operation with one result that may be run again. That leaves out custom rules.
    """
    found = set(compress(tape.inputs, sources))
    for equation in tape.equations:
        primitive, flags = equation.primitive, tuple(var in found for var in equation.inputs)
        if isinstance(primitive, HigherOrder):
            results = primitive.propagate(equation.params, flags, _through(costly))[1]
        else:
            passes = _moves(equation) or primitive is convert_p or isinstance(primitive, Elementwise)
            passes = passes or (costly and not (primitive.multiple or primitive.effectful))
            is_given = any(flags[:1] if primitive.updates and not costly else flags)
            results = (passes and primitive.differentiable and is_given,)
        found.update(var for var in compress(equation.outputs, results) if dtypes.is_inexact(var.dtype))
    return frozenset(found)


def _through(costly: bool) -> Callable[[Tape, Flags], Flags]:
    return lambda tape, sources: tuple(map(_reached(tape, sources, costly).__contains__, tape.outputs))


def _held(values: Iterable[Value], likes: Iterable[Var], wide: Iterable[bool]) -> list[Value]:
    """`values` in the dtypes of `likes`, but with the flagged narrow ones in float32."""
    triples = zip(values, likes, wide, strict=False)
    return [
        convert(x, FLOAT32 if flag and dtypes.is_half(like.dtype) else like.dtype)
        for x, like, flag in triples
    ]


@cached
def _widened(tape: Tape, inputs: Flags, carried: frozenset[Var], outputs: Flags, costly: bool) -> Tape:
    """The tape with its flagged inputs and outputs in float32, and the `carried` variables as well."""

    def apply(equation: Equation, *args: Value) -> Sequence[Value]:
        primitive, params, is_carried = (
            equation.primitive,
            equation.params,
            not carried.isdisjoint(equation.outputs),
        )
        is_half = any(dtypes.is_half(var.dtype) for var in equation.outputs)
        if primitive.moves:  # It reads the wide array, so that indexing does not convert all of it.
            return equation.apply(*args)
        if primitive is convert_p and not is_half:
            return [convert(args[0], params["dtype"])]
        if is_carried and isinstance(primitive, HigherOrder):
            flags = tuple(x in carried for x in equation.inputs)
            given, found = primitive.propagate(params, flags, _through(costly))
            bodies, wide = primitive.bodies(params), (False,) * (len(args) - len(given)) + given
            params = map_tapes(
                params,
                lambda x: _widened(
                    x, given, _reached(x, given, costly), found if x in bodies else (False,), costly
                ),
            )
            return list(primitive(*_held(args, equation.inputs, wide), **params))
        if is_carried and _moves(equation):
            return equation.apply(*map(widen, args))
        narrow = _held(args, equation.inputs, repeat(False))
        if not (is_carried and is_half):
            return equation.apply(*narrow)
        (rounded,) = equation.apply(*map(stop_gradient, narrow))
        params = params | {"dtype": FLOAT32} if primitive.widens else params
        exact = args[0] if primitive is convert_p else primitive(*map(widen, args), **params)
        return [surrogate(widen(rounded), convert(exact, FLOAT32))]

    pairs = zip(tape.inputs, inputs, strict=True)
    specs = [Spec(x.shape, FLOAT32) if flag and dtypes.is_half(x.dtype) else x for x, flag in pairs]
    return record("vjp", lambda *args: _held(tape.replay(args, apply), tape.outputs, outputs), specs)[0]


def widened_body(body: Tape, carry: range, needs: Flags) -> tuple[Tape, Flags]:
    """The body with the flagged inputs in float32, and so the outputs that go back to them.

    The constants come before the inputs at `carry`. `needs` says which inputs need a gradient.
    """
    wide = [
        need and dtypes.is_half(x.dtype) for x, need in zip(body.inputs[: carry.stop], needs, strict=False)
    ]
    carried: frozenset[Var] = frozenset()
    costly = False
    for i in compress(carry, wide[carry.start :]):
        source, out = tuple(k == i for k in range(len(needs))), body.outputs[i - carry.start]
        found = _reached(body, source, False)
        # A product is quicker in half precision, so it is widened only if the carry has no other way through,
        # and another result adds to its gradient.
        if out not in found and sum(map(dependents(body, source).__contains__, body.outputs)) > 1:
            found, costly = _reached(body, source, True), True
        wide[i] = out in found
        carried |= found if wide[i] else frozenset()
    inputs = (*wide, *(False,) * (len(needs) - carry.stop))
    if not any(inputs):
        return body, inputs
    outputs = inputs[carry.start : carry.stop] + (False,) * (len(body.outputs) - len(carry))
    return _widened(body, inputs, carried, outputs, costly), inputs


@cached
def widened_call(tape: Tape, needs: Flags) -> tuple[Tape, Flags]:
    """The tape with the flagged inputs in float32, and the outputs that they pass to element by element.

    These may be the state of a Python loop. If there are none, no input is flagged.
    """

    def passed(sources: Flags) -> Flags:
        found = _reached(tape, sources, False)
        return tuple(var in found and dtypes.is_half(var.dtype) for var in tape.outputs)

    # A state comes back in its own shape, which a bias or a scale does not.
    states = {spec_of(var) for var in tape.outputs if dtypes.is_half(var.dtype)}
    inputs = tuple(
        need and spec_of(var) in states and any(passed(tuple(x is var for x in tape.inputs)))
        for var, need in zip(tape.inputs, needs, strict=True)
    )
    if not any(inputs):
        return tape, inputs
    return _widened(tape, inputs, _reached(tape, inputs, False), passed(inputs), False), inputs
