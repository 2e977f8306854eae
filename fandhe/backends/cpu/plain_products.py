"""Lets a vector loop multiply plainly in the chain rule, where zero would otherwise have to beat NaN.

That test costs four times what the product does, and only matters if the product is NaN. So the loop looks
for a NaN in a few of its values instead. If it finds one, the program is built again with the tests.
"""

from __future__ import annotations

from typing import NamedTuple

from fandhe.compiler.ir import regions
from fandhe.compiler.ir.expressions import Expr, walk
from fandhe.core.dtypes import FLOAT32, FLOAT64
from fandhe.primitives.arithmetic import subtract
from fandhe.primitives.elementwise import add, chain, multiply, negative

_PASS_ON_NAN = (add, subtract, negative, multiply, chain)


class Products(NamedTuple):
    """The `plain` products of a loop. If one is NaN, a value that is tested is NaN or infinite.

    Some are tested `at_each_step`. The loop's sums, and factors that are constant in it, are tested `after`.
    """

    plain: set[Expr]
    at_each_step: set[Expr]
    after: list[Expr]


def _sources(root: Expr) -> set[Expr]:
    """The values that are all finite if `root` is."""
    found = {root}
    for expr in reversed(walk([root])):
        if expr in found and expr.op == "apply" and expr.data in _PASS_ON_NAN:
            found.update(expr.args)
    return found


def products_in(loop: regions.Loop) -> Products:
    def varies(x: Expr) -> bool:
        return x.latest >= loop.counter.serial

    inside = regions.expressions([loop])
    plain = [x for x in inside if x.data is chain and x.dtype in (FLOAT32, FLOAT64) and varies(x)]
    found, finite = Products(set(plain), set(), []), set[Expr]()
    for carry in loop.carries:
        if not (sources := _sources(carry.following)).isdisjoint(plain):
            found.after.append(carry.variable)
            finite |= sources
    # A product in a branch may not be computed, and then says nothing of its factors.
    statements = (each for each in loop.body if not isinstance(each, regions.If))
    always = set(walk(x for statement in statements for x in regions.operands(statement)))
    for product in (x for x in reversed(plain) if x not in finite):
        if any(varies(x) and x not in finite for x in product.args):
            found.at_each_step.add(product)
            finite |= _sources(product) if product in always else set()
        else:
            found.after.extend(x for x in product.args if x not in finite)
            finite.update(product.args)
    return found
