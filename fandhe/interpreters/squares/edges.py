"""Products in which a square root meets itself at the edge of its domain: `(1 + sqrt(x)) * (1 - sqrt(x))`.

There the root `r` is 0 and has an infinite slope, so even a first derivative goes wrong. A value that is
affine in such roots is followed as `held + linear(r)`, where `held` has them at 0. The product of two is then
expanded, with the radicand in place of each `r * r`. That is an identity, so it holds to any order.

Whatever depends on such a root in another way is not followed again, or each step of a recurrence would be
expanded. Its `edge` is None, where a value that is free of them has none at all.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import or_
from typing import TypeVar

from fandhe.core.devices import CPU, device_of, recorder
from fandhe.core.ownership import snapshot
from fandhe.core.primitive import Primitive
from fandhe.core.spec import Shape, Value
from fandhe.core.trace import Params, Tracer, open_traces
from fandhe.interpreters.flags import Values
from fandhe.interpreters.squares import root_sums
from fandhe.interpreters.squares.root_sums import Product, RootSum, Source
from fandhe.interpreters.squares.roots import MAX_DEPTH, everywhere, is_reshape
from fandhe.primitives import layout
from fandhe.primitives.arithmetic import square, surrogate
from fandhe.primitives.casts import conj_p, convert_p
from fandhe.primitives.checks import anywhere
from fandhe.primitives.contraction import matmul_p
from fandhe.primitives.elementwise import Elementwise, add, chain, constant, convert, multiply, where
from fandhe.primitives.transcendental import power


@dataclass(frozen=True, eq=False)
class Edge:
    """What is known of a traced value. Its parts are computed only for such a product."""

    linear: RootSum
    held: Callable[[], Value]
    # Whether a radicand has a slope where it is 0. If none has, `root_sums.py` is enough.
    is_steep: Callable[[], bool]
    # If each element depends on one root: a number for their order, and the shape from which they broadcast.
    order: tuple[int, Shape] | None
    # The source, if that order is its own.
    source: Source | None


Edges = Sequence[Edge | None]
T = TypeVar("T")

# Each product evaluates those before it again, so it counts as this many operations.
_PRODUCT_DEPTH = 5

# `switch_values`, which a module above this one adds.
SWITCH: list[Callable[..., Values]] = []


def _once(function: Callable[[], T]) -> Callable[[], T]:
    """Keeps the result for each tape, since one from inside a branch is of no use outside it."""
    keyed = functools.cache(lambda _: function())
    return lambda: keyed(open_traces()[-1].level)


def source_edge(source: Source, is_steep: Callable[[], bool]) -> Edge:
    root = source.value
    held = _once(lambda: where(root == 0, constant(0, root), root))
    order = (source.formula.number, root.shape)
    return Edge(root_sums.source_sum(source), held, functools.cache(is_steep), order, source)


def _order(
    primitive: Primitive, args: Values, params: Params, edges: list[Edge], out: Value
) -> tuple[int, Shape] | None:
    order = edges[0].order
    if order is None or any(each.order != order for each in edges):
        return None
    if isinstance(primitive, Elementwise) or primitive in (convert_p, conj_p):
        return order
    if is_reshape(primitive, args[0], params, out) and order[1] == args[0].shape:
        return order[0], out.shape
    key = hash((order, args[0].shape, primitive, *params.values(), *map(id, args[1:])))
    return (key, out.shape) if primitive.moves else None


def carried_edge(primitive: Primitive, args: Values, params: Params, edges: Edges, out: Value) -> Edge | None:
    """The edge of a result, from the `edges` of the operands, if the primitive is affine in those."""
    if primitive in root_sums.PRODUCTS and all(edges):
        return None
    args = [x if isinstance(x, Tracer) else snapshot(x) for x in args]
    linear = root_sums.carried_sum(
        primitive, args, params, [x.linear if x else None for x in edges], out, affine=True
    )
    if linear is None or len(linear.inputs) < sum(map(bool, edges)):
        return None
    operands = [edge or x for edge, x in zip(edges, args, strict=True)]
    found = [x for x in edges if x]

    def held() -> Value:
        return primitive(*(x.held() if type(x) is Edge else x for x in operands), **params)

    order = _order(primitive, args, params, found, out)
    source = found[0].source if order and found[0].order and order[0] == found[0].order[0] else None
    return Edge(linear, _once(held), _either(found), order, source)


def _either(edges: Sequence[Edge]) -> Callable[[], bool]:
    return edges[0].is_steep if len(edges) == 1 else functools.cache(lambda: any(x.is_steep() for x in edges))


def factors(
    primitive: Primitive, args: Values, params: Params, edges: Edges
) -> tuple[Product, Edge, Edge] | None:
    """The product and its two factors, if a root may meet itself in it."""
    x, y = edges[0], edges[-1]
    if primitive is square or (primitive is power and everywhere(args[1], 2)):
        primitive, y = multiply, x
    if not (x and y and primitive in root_sums.PRODUCTS and root_sums.share_a_root(x.linear, y.linear)):
        return None
    if not (x.is_steep() and y.is_steep()):
        return None
    return primitive if not params else functools.partial(primitive, **params), x, y


def small_exponent(x: Value) -> int:
    """The exponent, if it is one whole number from 3 to 6, or else 0."""
    return next((count for count in range(3, 7) if not x.ndim and everywhere(x, count)), 0)


def is_aligned(product: Product, x: Edge, y: Edge) -> bool:
    """Whether each root is sure to meet only itself."""
    return product in (multiply, chain) and x.order is not None and x.order == y.order


def as_dot(primitive: Primitive, args: Values, edges: Edges) -> bool:
    """Whether it is a dot product of vectors whose roots are in the same order."""
    if primitive is not matmul_p or not (edges[0] and edges[1] and edges[0].order and edges[1].order):
        return False
    (x, y), (a, b) = args, (edges[0].order, edges[1].order)
    is_dot = x.shape[:-2] == y.shape[:-2] and x.shape[-2] == y.shape[-1] == 1
    return is_dot and a == (b[0], x.shape) and b[1] == y.shape


def _vanishing(x: Value, root: Value) -> Value:
    """`x` where the root is 0, and so 0 everywhere. Saying so lets a compiled gradient drop work."""
    return surrogate(layout.zeros(x), where(root == 0, x, constant(0, x)))


def _squares(product: Product, x: Edge, y: Edge) -> Value:
    """The terms in which a root meets itself, if no two different roots meet."""
    a, b = root_sums.both(x.linear, y.linear, lambda source: constant(1, source.value))
    c, d = root_sums.both(x.linear, y.linear, lambda source: source.args[0])
    terms = add(product(a, d), product(c, b))
    return terms * constant(0.5, terms)


def _linear(product: Product, x: Edge, y: Edge, a: Value, b: Value) -> Value:
    """The linear part of the product, from those of its factors."""
    term = product(a, y.held())
    return add(term, term if x is y and product is multiply else product(x.held(), b))


def _roots(x: Edge, y: Edge) -> tuple[Value, Value]:
    return root_sums.both(x.linear, y.linear, lambda source: source.value)


def aligned_product(product: Product, x: Edge, y: Edge) -> tuple[Value, Edge | None]:
    """The product of factors whose roots are in the same order, and its own edge."""
    linear, source, held = functools.partial(_linear, product, x, y), x.source, product(x.held(), y.held())
    if source is None or x.order is None:
        held, rest = add(held, _squares(product, x, y)), linear(*_roots(x, y))
    else:
        # A lone source is masked once, below, so that its coefficients may stay scalars.
        is_masked = len(root_sums.sources_of(x.linear, y.linear)) > 1
        ones = root_sums.both(x.linear, y.linear, lambda source: constant(1, source.value), is_masked)
        radicand, root = (
            convert(layout.reshape(_vanishing(part, source.value), x.order[1]), held.dtype)
            for part in (source.args[0], source.value)
        )
        # Coefficients that are added first can cancel before they meet the infinite slope.
        held, rest = add(held, chain(product(*ones), radicand)), chain(linear(*ones), root)
    sources, depth = x.linear.sources | y.linear.sources, max(x.linear.depth, y.linear.depth) + _PRODUCT_DEPTH
    part = RootSum(sources, min(x.linear.width, y.linear.width), depth, None, linear, (x.linear, y.linear))
    return add(held, rest), Edge(
        part, lambda: held, x.is_steep, x.order, source
    ) if depth < MAX_DEPTH else None


def mixed_product(product: Product, x: Edge, y: Edge, plain: Value) -> Value:
    """Any other product. Two different roots meet in a true kink, which keeps the slopes of `plain`."""

    def expanded() -> Values:
        held = add(product(x.held(), y.held()), _squares(product, x, y))
        whole = add(held, _linear(product, x, y, *_roots(x, y)))
        return [where(root_sums.uncrossed(product, x.linear, y.linear), whole, plain)]

    if recorder() is None or device_of(plain) != CPU:
        return expanded()[0]
    # These are several more products, which compiled code can skip while no root is 0.
    zeros = (anywhere(each.value == 0) for each in root_sums.sources_of(x.linear, y.linear))
    return SWITCH[0](functools.reduce(or_, zeros), [lambda: [plain], expanded], ())[0]
