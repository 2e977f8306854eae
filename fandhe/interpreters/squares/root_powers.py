"""Products of powers of one root whose exponents add up to 2, such as `r**1.5 * r**0.5`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from fandhe.core.ownership import snapshot
from fandhe.core.primitive import Primitive
from fandhe.core.spec import Value
from fandhe.core.trace import Tracer
from fandhe.interpreters.flags import Values
from fandhe.interpreters.squares.roots import Root
from fandhe.primitives.arithmetic import divide, sqrt, square
from fandhe.primitives.elementwise import constant, multiply, negative
from fandhe.primitives.transcendental import power

PRIMITIVES = {power, sqrt, square, multiply, divide, negative}
_EXPONENTS: dict[Primitive, float] = {sqrt: 0.5, square: 2}


class Power(NamedTuple):
    """A value as `factor() * sqrt(radicand)**exponent`, with the radicand of `root`."""

    root: Root
    exponent: float
    factor: Callable[[], Value]


def of_root(root: Root, like: Value) -> Power:
    one = constant(1, like)
    return Power(root, 1, lambda: one if root.parts().factor is None else root.parts().factor)


def combined(primitive: Primitive, args: Values, powers: Sequence[Power | None]) -> Power | None:
    """The result of one of `PRIMITIVES` as a power, from the operands that are powers."""
    found = [x for x in powers if x is not None]
    first, exponent = found[0], found[0].exponent
    if primitive is multiply and len(found) == 2:
        if not first.root.is_like(found[1].root):
            return None
        exponent += found[1].exponent
    elif primitive is not multiply and any(powers[1:]):
        return None
    elif primitive is power:
        if isinstance(args[1], Tracer) or args[1].size != 1 or not args[1] > 0:
            return None
        exponent *= float(args[1].item())
    else:
        exponent *= _EXPONENTS.get(primitive, 1)
    operands = [each or snapshot(x) for each, x in zip(powers, args, strict=True)]
    return Power(
        first.root, exponent, lambda: primitive(*(x.factor() if type(x) is Power else x for x in operands))
    )
