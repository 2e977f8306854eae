"""Builds the loop nest that visits every element of a shape."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from fandhe.compiler.ir import Nest, Store, indices
from fandhe.compiler.ir.expressions import Expr
from fandhe.compiler.ir.indices import Index
from fandhe.compiler.lowering.elements import fold
from fandhe.core.spec import Shape


def build_nest(
    shape: Shape,
    short: range,
    store: Callable[[Index], Store],
    *,
    patch: bool = False,
    ordered: range = range(0),
) -> Nest:
    """The nest that runs `store(index)` for each index. The axes `ordered` must be visited in order.

    The trailing axes `short` are unrolled. A loop whose variable is divided, as after a reshape that merged
    axes, is split in two, which leaves plain strides.
    """
    loops = [(axis, size) for axis, size in enumerate(shape[: short.start]) if size != 1]
    while True:
        extents = tuple(size for _, size in loops)
        outer = []
        for axis in range(short.start):
            own = [position for position, loop in enumerate(loops) if loop[0] == axis]
            outer.append(
                indices.ravel([indices.axis(p, extents[p]) for p in own], tuple(extents[p] for p in own))
            )
        stores = [store((*outer, *map(indices.fixed, inner))) for inner in np.ndindex(shape[short.start :])]
        mask = sum(1 << position for position, loop in enumerate(loops) if loop[0] in ordered)
        nest = Nest(extents, stores if patch else _merge_reductions(stores, len(extents)), patch, mask)
        split = next((expr for expr in nest.expressions if _splits(expr, extents)), None)
        if split is None:
            return nest
        position = split.args[0].data
        axis, size = loops[position]
        loops[position : position + 1] = [(axis, size // split.data), (axis, split.data)]


def _splits(expr: Expr, extents: Shape) -> bool:
    return expr.op == "divide" and expr.args[0].op == "axis" and extents[expr.args[0].data] % expr.data == 0


def _merge_reductions(stores: list[Store], loops: int) -> list[Store]:
    """One store for each element that unrolled axes reduce to. It is plain if no loop adds to it."""
    groups: dict[Expr, list[Store]] = {}
    for store in stores:
        groups.setdefault(store.index, []).append(store)
    merged = []
    for index, (first, *rest) in groups.items():
        if first.combine is not None:
            value = fold(first.combine, [store.value for store in (first, *rest)])
            first = Store(
                first.buffer, index, value, None if index.axes == (1 << loops) - 1 else first.combine
            )
        merged.append(first)
    return merged
