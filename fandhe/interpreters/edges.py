"""Products in which a square root meets itself at the edge of its domain: `(1 + sqrt(x)) * (1 - sqrt(x))`.

There the root `r` is 0 and has an infinite slope, so even a first derivative goes wrong. A value that is
affine in such roots is followed as `held + linear(r)`, where `held` has them at 0. The product of two is then
expanded, with the radicand in place of each `r * r`. That is an identity, so it holds to any order.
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
from fandhe.interpreters import root_sums
from fandhe.interpreters.flags import Values
from fandhe.interpreters.root_sums import Product, RootSum, Source
from fandhe.interpreters.roots import MAX_DEPTH, everywhere, is_reshape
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
        edges = [None, edges[1]]
    args = [x if isinstance(x, Tracer) else snapshot(x) for x in args]
    linear = root_sums.carried_sum(
        primitive, args, params, [x.linear if x else None for x in edges], out, affine=True
    )
    if linear is None:
        return None
    edges = [x if x and any(x.linear is y for y in linear.inputs) else None for x in edges]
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


def expanded(product: Product, x: Edge, y: Edge, plain: Callable[[], Value]) -> tuple[Value, Edge | None]:
    """The product, with the derivatives that `plain` lacks, and its own edge."""
    both = functools.partial(root_sums.both, x.linear, y.linear)
    order, source = (x.order, x.source) if is_aligned(product, x, y) else (None, None)
    # Where two different roots meet there is a true kink, which keeps its usual slopes.
    alone = _once(lambda: root_sums.uncrossed(product, x.linear, y.linear))
    usual = plain() if order is None else None
    # `times` masks a lone source, so its coefficients may stay scalars.
    is_masked = source is None or len({*map(id, root_sums.sources_of(x.linear, y.linear))}) > 1
    ones = _once(lambda: both(lambda source: constant(1, source.value), is_masked))

    def times(coefficient: Value, part: Value) -> Value:
        assert source is not None and order is not None
        part = layout.reshape(_vanishing(part, source.value), order[1])
        return chain(coefficient, convert(part, coefficient.dtype))

    @_once
    def held() -> Value:
        (a, b), value = ones(), product(x.held(), y.held())
        if source is not None:
            return add(value, times(product(a, b), source.args[0]))
        c, d = both(lambda source: source.args[0])
        value = add(value, add(product(a, d), product(c, b)) * constant(0.5, value))
        return value if usual is None else where(alone(), value, usual)

    def linear(a: Value, b: Value) -> Value:
        value = product(a, y.held())
        value = add(value, value if x is y and order else product(x.held(), b))
        return value if usual is None else where(alone(), value, constant(0, value))

    def whole() -> Values:
        # Coefficients that are added first can cancel before they meet the infinite slope.
        rest = times(linear(*ones()), source.value) if source else linear(*both(lambda source: source.value))
        return [add(held(), rest)]

    sources, depth = x.linear.sources | y.linear.sources, max(x.linear.depth, y.linear.depth) + 1
    part = RootSum(sources, min(x.linear.width, y.linear.width), depth, None, linear, (x.linear, y.linear))
    edge = Edge(part, held, x.is_steep, order, source) if depth < MAX_DEPTH else None
    if usual is None or recorder() is None or device_of(usual) != CPU:
        return whole()[0], edge
    # These are several more products, which compiled code can skip while no root is 0.
    flag = functools.reduce(
        or_, (anywhere(each.value == 0) for each in root_sums.sources_of(x.linear, y.linear))
    )
    return SWITCH[0](flag, [lambda: [usual], whole], ())[0], edge
