"""Gradients of float16 and bfloat16 values are summed in float32 across the steps of a loop.

A sum of ones in bfloat16 stops growing at 256. So the constants of a loop's body, and the carries that pass
through it element by element or by a product with a constant matrix, are held in float32. Every value is
still rounded as it was.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import compress, repeat

from fandhe.core import dtypes
from fandhe.core.dtypes import FLOAT32
from fandhe.core.primitive import Flags
from fandhe.core.spec import Spec, Value
from fandhe.core.tape import Equation, Tape, Var, record
from fandhe.interpreters.higher_order import HigherOrder, map_tapes
from fandhe.interpreters.tape_edits import cached, dependents
from fandhe.primitives.arithmetic import stop_gradient, surrogate
from fandhe.primitives.casts import convert, convert_p, widen
from fandhe.primitives.concatenation import concat_p
from fandhe.primitives.contraction import matmul_p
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
def _reached(tape: Tape, sources: Flags, products: frozenset[Var] = frozenset()) -> frozenset[Var]:
    """The variables that the flagged inputs reach by moves, conversions, elementwise work and `products`."""
    found = set(compress(tape.inputs, sources))
    for equation in tape.equations:
        primitive, flags = equation.primitive, tuple(var in found for var in equation.inputs)
        if isinstance(primitive, HigherOrder):
            results = primitive.propagate(equation.params, flags, _through)[1]
        else:
            passes = _moves(equation) or primitive is convert_p or isinstance(primitive, Elementwise)
            passes = passes or equation.outputs[0] in products
            results = (
                passes and primitive.differentiable and any(flags[:1] if primitive.updates else flags),
            )
        found.update(var for var in compress(equation.outputs, results) if dtypes.is_inexact(var.dtype))
    return frozenset(found)


def _through(tape: Tape, sources: Flags) -> Flags:
    return tuple(map(_reached(tape, sources).__contains__, tape.outputs))


def _held(values: Iterable[Value], likes: Iterable[Var], wide: Iterable[bool]) -> list[Value]:
    """`values` in the dtypes of `likes`, but with the flagged narrow ones in float32."""
    triples = zip(values, likes, wide, strict=False)
    return [
        convert(x, FLOAT32 if flag and dtypes.is_half(like.dtype) else like.dtype)
        for x, like, flag in triples
    ]


@cached
def _widened(tape: Tape, inputs: Flags, carried: frozenset[Var], outputs: Flags) -> Tape:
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
            given, found = primitive.propagate(params, tuple(x in carried for x in equation.inputs), _through)
            bodies, wide = primitive.bodies(params), (False,) * (len(args) - len(given)) + given
            params = map_tapes(
                params, lambda x: _widened(x, given, _reached(x, given), found if x in bodies else (False,))
            )
            return list(primitive(*_held(args, equation.inputs, wide), **params))
        if is_carried and _moves(equation):
            return equation.apply(*map(widen, args))
        narrow = _held(args, equation.inputs, repeat(False))
        if not (is_carried and is_half):
            return equation.apply(*narrow)
        (rounded,) = equation.apply(*map(stop_gradient, narrow))
        (exact,) = args if primitive is convert_p else equation.apply(*map(widen, args))
        return [surrogate(widen(rounded), convert(exact, FLOAT32))]

    pairs = zip(tape.inputs, inputs, strict=True)
    specs = [Spec(x.shape, FLOAT32) if flag and dtypes.is_half(x.dtype) else x for x, flag in pairs]
    return record("vjp", lambda *args: _held(tape.replay(args, apply), tape.outputs, outputs), specs)[0]


def _constant_products(body: Tape, constants: int) -> frozenset[Var]:
    """The results of matmuls with a matrix that is the same at every step."""
    varying = dependents(body, tuple(i >= constants for i in range(len(body.inputs))))
    products = (each for each in body.equations if each.primitive is matmul_p)
    return frozenset(each.outputs[0] for each in products if not varying.issuperset(each.inputs))


def widened_body(body: Tape, carry: range, needs: Flags) -> tuple[Tape, Flags]:
    """The body with the flagged inputs in float32, and so the outputs that go back to them.

    The constants come before the inputs at `carry`. `needs` says which inputs need a gradient.
    """
    wide = [
        need and dtypes.is_half(x.dtype) for x, need in zip(body.inputs[: carry.stop], needs, strict=False)
    ]
    carried: frozenset[Var] = frozenset()
    for i in compress(carry, wide[carry.start :]):
        source, out = tuple(k == i for k in range(len(needs))), body.outputs[i - carry.start]
        found = _reached(body, source)
        # A product is quicker in half precision, so it is widened only if the carry has no other way through.
        found = found if out in found else _reached(body, source, _constant_products(body, carry.start))
        wide[i] = out in found
        carried |= found if wide[i] else frozenset()
    inputs = (*wide, *(False,) * (len(needs) - carry.stop))
    if not any(inputs):
        return body, inputs
    outputs = inputs[carry.start : carry.stop] + (False,) * (len(body.outputs) - len(carry))
    return _widened(body, inputs, carried, outputs), inputs
