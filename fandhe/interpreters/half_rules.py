"""The tangent or cotangent of a float16 or bfloat16 value is a float32 one, until it leaves its transform.

A sum of ones in bfloat16 stops growing at 256, so a derivative that was rounded at each step of a loop would
lose its terms. Values are still rounded as they are without a derivative. A primitive's rules are one of
three kinds:

- With `wide_rules`, they follow this convention by themselves.
- A `jvp` and a `vjp` are given the primitive's operands in float32.
- Any other, such as a user's, is given rounded derivatives.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from fandhe.core.dtypes import FLOAT32, is_half
from fandhe.core.ownership import Snapshots
from fandhe.core.primitive import QUIET, Flags, Primitive, Pullback, watcher
from fandhe.core.spec import Spec, Value, spec_of
from fandhe.core.trace import Params
from fandhe.interpreters.flags import Values
from fandhe.primitives.arithmetic import divide, stop_gradient, surrogate
from fandhe.primitives.casts import ConversionPullback, convert, derivative_spec, widen
from fandhe.primitives.contraction import ProductPullback
from fandhe.primitives.elementwise import where

# None stands for a constant.
Slots = tuple[int | None, ...]
# A pullback, the slots of its operands, and the slot or slots of its result.
Node = tuple[Pullback, Slots, int | range]

# A rule's result is compared with each derivative of its shape that went in, if there are this few.
_FEW = 4


def any_half(values: Values) -> bool:
    return any(is_half(x.dtype) for x in values)


def has_plain_rules(primitive: Primitive) -> bool:
    return not primitive.multiple or type(primitive).vjp is not Primitive.vjp


def rounded(derivatives: Sequence[Any], likes: Values) -> list[Any]:
    """The derivatives in the dtypes of their values. None stays."""
    return [x if x is None else convert(x, like.dtype) for x, like in zip(derivatives, likes, strict=True)]


def widened(derivatives: Sequence[Any]) -> list[Any]:
    return [x if x is None else widen(x) for x in derivatives]


def _saved(primitive: Primitive, out: Any, args: Values, needs: Flags, keep: Any) -> list[Any]:
    """The result and the operands, with a `Spec` in place of those that the rules do not read."""
    result, *operands = (keep if flag else spec_of for flag in primitive.saves(needs))
    saved = [hold(x) for hold, x in zip(operands, args, strict=True)]
    return [list(map(result, out)) if primitive.multiple else result(out), *saved]


def _in_float32(x: Any) -> Any:
    if type(x) is list:
        return list(map(_in_float32, x))
    return derivative_spec(x) if type(x) is Spec else widen(x)


def push_in_float32(
    primitive: Primitive, args: Values, tangents: Sequence[Any], params: Params
) -> tuple[Any, Any]:
    out = primitive(*args, **params)
    saved = _saved(primitive, out, args, tuple(x is not None for x in tangents), lambda x: x)
    return out, QUIET.copy().run(primitive.jvp, tangents, *_in_float32(saved), **params)


def pull_in_float32(
    primitive: Primitive, args: Values, needs: Flags, params: Params, keep: Snapshots
) -> tuple[Any, Pullback]:
    out = primitive(*args, **params)
    saved = _saved(primitive, out, args, needs, keep)
    return out, lambda cotangent: primitive.vjp(cotangent, needs, *_in_float32(saved), **params)


def restored(results: Sequence[Any], exact: Sequence[Any], given: Sequence[Any]) -> list[Any]:
    """The results of a rule in float32. It was `given` derivatives that were rounded from the `exact` ones.

    The rule runs once and need not be linear, so nothing says what it would make of a rounding error. But an
    element that it returned as it came, as clipping mostly does, gets its error back. If the two were equal
    by chance, that is less than the result's own rounding.
    """
    sources: defaultdict[Spec, list[tuple[Value, Value]]] = defaultdict(list)
    for wide, narrow in zip(exact, given, strict=True):
        if wide is not narrow:
            sources[spec_of(narrow)].append((wide, narrow))
    outs, seen = widened(results), Counter[Spec]()
    for i, result in enumerate(results):
        if result is not None and (pairs := sources.get(spec := spec_of(result))):
            value = best = stop_gradient(outs[i])
            for wide, narrow in pairs if len(pairs) <= _FEW else pairs[seen[spec] : seen[spec] + 1]:
                # Unlike a test for equality, this leaves out what has underflowed or overflowed.
                is_same = divide(value, widen(stop_gradient(narrow))) == 1
                best = where(is_same, stop_gradient(wide), best)
            outs[i] = surrogate(best, outs[i])
            seen[spec] += 1
    return outs


def rounding(pullback: Pullback, outs: Values) -> Pullback:
    """A pullback that takes the cotangents of `outs` in their own dtypes, as one that takes float32."""
    specs = list(map(spec_of, outs))

    def wide(cotangents: Sequence[Any]) -> list[Any]:
        given = rounded(cotangents, specs)
        terms = pullback(given)
        results = restored(terms, cotangents, given)
        watch = getattr(watcher(), "watch_rounding", None)
        return results if watch is None else list(map(watch, results, terms))

    return wide


def for_tensor_cores(nodes: list[Node], sinks: Slots) -> list[Node]:
    """The backward pass for a GPU, whose products are many times faster on operands in half precision.

    So where the result of a product was rounded, its cotangent is too, unless arithmetic uses that result
    and something else does as well: it may then be the state of a loop.
    """
    uses = Counter([*sinks, *(slot for _, parents, _ in nodes for slot in parents)])
    computed_on: set[int | None] = set()
    after_product: set[int | None] = set()
    for pullback, parents, slots in nodes:
        if type(pullback) is ConversionPullback and is_half(pullback.source):
            computed_on.update(parents)
        elif isinstance(slots, range):
            after_product.update(slots)  # There may be one in its tape.
        elif type(pullback) is ProductPullback or not after_product.isdisjoint(parents):
            after_product.add(slots)

    def narrowed(pullback: Pullback, parents: Slots, slot: Any) -> Node:
        if type(pullback) is not ConversionPullback or pullback.source != FLOAT32:
            return pullback, parents, slot
        if parents[0] not in after_product or (uses[slot] > 1 and slot in computed_on):
            return pullback, parents, slot
        dtype = pullback.target
        return lambda cotangent: [widen(convert(cotangent, dtype))], parents, slot

    return [narrowed(*node) for node in nodes]
