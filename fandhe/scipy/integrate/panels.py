"""Adaptive Gauss-Legendre quadrature: the range is cut into panels, and the worst panel is halved in turn.

The cuts count as constants, so a derivative is the same rule applied to the derivative of the integrand. Only
the panels that touch a limit or a break point move with it.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from numpy.polynomial import legendre

import fandhe.numpy as xp
from fandhe.core.array import Array
from fandhe.core.errors import TracerConversionError
from fandhe.core.trace import open_traces
from fandhe.interpreters.jvp import recording
from fandhe.scipy.integrate.jumps import jump_term, may_jump
from fandhe.scipy.iteration import EPS, Function, State, is_known, loop, probe
from fandhe.transforms.control.loops import fori_loop
from fandhe.transforms.implicit import without_derivatives
from fandhe.transforms.stop_gradient import stop_gradient
from fandhe.transforms.vmap import vmap

POINTS = 21
_roots, _weights = legendre.leggauss(POINTS)
_NODES, _WEIGHTS = (_roots + 1) / 2, _weights / 2
# These give the last two Legendre coefficients of the integrand, which bound the error with room to spare.
_NULL_RULES = legendre.legvander(_roots, POINTS - 1)[:, -2:].T * _weights * POINTS**0.5
# A panel that touches no knot has this in place of a knot's index.
_INNER = -1


def _rule(near: Array, far: Array, is_end: Array, anchor: Array) -> tuple[Array, Array]:
    """The nodes of the panel from `near` to `far`, and `dx/du` at each.

    At a knot the nodes crowd together, which removes a singularity like `1 / sqrt(x)`. An infinite `near` is
    mapped to a finite range, on a scale that grows with the distance from `anchor`.
    """
    u, du = xp.where(is_end, _NODES**2, _NODES), xp.where(is_end, 2 * _NODES, 1)
    is_infinite = xp.isinf(near)
    width = xp.where(is_infinite, -xp.sign(near) * (1 + xp.abs(far - anchor)), far - near)
    nodes = xp.where(is_infinite, far - width * (1 - u) / u, near + width * u)
    return nodes, width * du / xp.where(is_infinite, u * u, 1)


def _at_nodes(f: Function, nodes: Array) -> Array:
    if not recording() and is_known(nodes):
        try:
            return vmap(f)(nodes)  # type: ignore[no-any-return]
        except TracerConversionError:  # The function needs to know its argument.
            return xp.stack([f(x) for x in nodes])
    return vmap(f)(nodes)  # type: ignore[no-any-return]


def _size(x: Any) -> Array:
    """The norm of each row."""
    return xp.sqrt(xp.sum(xp.abs(xp.reshape(x, (x.shape[0], -1))) ** 2, axis=1))


class Integral:
    """Of `f`, which gives vectors, over the range that the sorted `knots` span."""

    def __init__(self, f: Function, knots: Array) -> None:
        self.f, self.knots, fixed = f, knots, stop_gradient(knots)
        self.low, self.high = fixed[:-1], fixed[1:]
        # The finite knots next to the two ends, from which an infinite panel takes its scale.
        self.anchors = [xp.where(xp.isinf(x), 0, x) for x in (fixed[1], fixed[-2])]

    def _terms(self, f: Function, near: Array, far: Array, knot: Array, sign: Array) -> Array:
        """The integrand times `dx/du`, for each of some panels and each node."""
        anchor: Any = xp.where(sign > 0, *self.anchors)
        nodes, slopes = _rule(near[:, None], far[:, None], knot[:, None] != _INNER, anchor[:, None])
        values = _at_nodes(f, xp.reshape(nodes, (-1,)))
        return xp.reshape(values, (*nodes.shape, values.shape[-1])) * (sign[:, None] * slopes)[..., None]

    def _judged(self, f: Function, panels: State) -> State:
        terms = self._terms(f, *(panels[name] for name in ("near", "far", "knot", "sign")))
        # Against a panel of no width, an infinite value counts for nothing.
        terms = xp.where((panels["near"] == panels["far"])[:, None, None], 0, terms)
        mass = _size(_WEIGHTS @ xp.abs(terms))
        error = _size(_NULL_RULES @ terms)
        return panels | {
            "value": _WEIGHTS @ terms,
            "error": xp.where(error > 200 * EPS * mass, error, 0 * error),
        }

    def _first_panels(self) -> State:
        """Two between each pair of knots, so that none touches more than one."""
        low, high, count = self.low, self.high, self.low.size
        middle = xp.where(
            xp.isinf(low),
            xp.where(xp.isinf(high), 0, high - 1),
            xp.where(xp.isinf(high), low + 1, (low + high) / 2),
        )
        knots, signs = np.r_[:count, 1 : count + 1], np.repeat([1.0, -1.0], count)
        return {
            "near": xp.concat([low, high]),
            "far": xp.tile(middle, 2),
            "knot": xp.asarray(knots),
            "sign": xp.asarray(signs),
        }

    def _halve(self, f: Function, s: State, worst: Array) -> State:
        panels = s["panels"]
        near, far, knot, sign = (panels[name][worst] for name in ("near", "far", "knot", "sign"))
        outward = far - sign * (1 + xp.abs(far - xp.where(sign > 0, *self.anchors)))
        cut = xp.where(xp.isinf(near), outward, (near + far) / 2)
        halves = {
            "near": [near, cut],
            "far": [cut, far],
            "knot": [knot, xp.asarray(_INNER)],
            "sign": [sign] * 2,
        }
        for name, pair in self._judged(f, {name: xp.stack(x) for name, x in halves.items()}).items():
            panels[name][worst], panels[name][s["count"]] = pair[0], pair[1]
        return {"panels": panels, "count": s["count"] + 1}

    def _refine(self, f: Function, s: State, tolerance: Function, narrowest: Any) -> State:
        """Halves panels until the error is within the tolerance, or no halving could bring it there."""

        def errors(panels: State) -> Array:
            near, far = panels["near"], panels["far"]
            can_halve = xp.abs(far - near) > xp.maximum(narrowest, 1e-11 * xp.abs(far))
            return xp.where(can_halve, panels["error"], 0)

        def going(s: State) -> Any:
            return (xp.sum(errors(s["panels"])) > tolerance(s["panels"])) & (
                s["count"] < s["panels"]["far"].size
            )

        return loop(going, lambda s: self._halve(f, s, xp.argmax(errors(s["panels"]))), s)

    def _partition(self, tolerance: Function, capacity: int) -> State:
        first = self._judged(self.f, self._first_panels())
        count = first["far"].size
        panels = {
            name: xp.concat([x, xp.zeros((capacity, *x.shape[1:]), dtype=x.dtype)])
            for name, x in first.items()
        }
        s = self._refine(self.f, {"panels": panels, "count": count}, tolerance, 0.0)
        error = xp.sum(s["panels"]["error"])
        return s | {"error": error, "converged": error <= 100 * tolerance(s["panels"])}

    def _for_derivatives(self, s: State) -> State:
        """Refines for the derivative too. That of `p * sin(x)` varies at `p = 0`, where it does not."""

        def slope(x: Array) -> Array:
            found: Array = probe(self.f, (x,), lambda f: f(x))
            return xp.where(xp.isfinite(found), found, 0)

        def judge(k: Array, panels: State) -> State:
            one = self._judged(slope, {name: x[k][None] for name, x in panels.items()})
            panels["value"][k], panels["error"][k] = one["value"][0], one["error"][0]
            return panels

        def tolerance(panels: State) -> Array:
            return 1e-6 * xp.sum(_size(panels["value"]))

        panels, count = s["panels"], s["count"]
        if is_known(count):
            used = self._judged(slope, {name: x[: int(count)] for name, x in panels.items()})
            panels["value"][: int(count)], panels["error"][: int(count)] = used["value"], used["error"]
        else:
            panels = fori_loop(0, count, judge, panels)
        span = self.high[-1] - self.low[0]
        narrowest = xp.where(xp.isinf(span), 1, span) / 1000
        return s | self._refine(slope, {"panels": panels, "count": count}, tolerance, narrowest)

    def _sum(self, panels: State, which: Any) -> Array:
        near, far, knot, sign = (panels[name][which] for name in ("near", "far", "knot", "sign"))
        near = xp.where((knot == _INNER) | xp.isinf(near), near, self.knots[knot])
        terms = self._terms(self.f, near, far, knot, sign)
        terms = xp.where((near == far)[:, None, None] & ~xp.isfinite(terms), 0, terms)
        return xp.sum(_WEIGHTS @ terms, axis=0)

    def _jump_term(self, operation: str, panels: State, k: Any) -> Any:
        near, far, knot, sign = (panels[name][k] for name in ("near", "far", "knot", "sign"))

        def path(s: Array) -> tuple[Array]:
            to_infinity = far + xp.sign(near) * (1 - s) / s
            return (xp.where(xp.isinf(near), to_infinity, xp.where(s == 1, far, near + s * (far - near))),)

        # A jump at a knot moves with the knot, which is accounted for.
        ends = xp.where(knot == _INNER, 0.0, 1e-9), xp.ones(())
        return sign * jump_term(operation, self.f, path, ends, near != far, panels["value"][0])

    def evaluate(self, operation: str, epsabs: Any, epsrel: Any, capacity: int) -> Any:
        """The `value`, the `error`, the `count` of panels, and whether it `converged`."""

        def tolerance(panels: State) -> Array:
            return xp.maximum(epsabs, epsrel * _size(xp.sum(panels["value"], axis=0)[None])[0])

        # Derivatives are off during the search. What the function caches must be computed before that.
        self.f(inside := self._first_panels()["far"][0])
        s = without_derivatives(operation, functools.partial(self._partition, tolerance, capacity))
        if open_traces():
            s = self._for_derivatives(s)
        panels, count, jumps = s["panels"], s["count"], bool(open_traces()) and may_jump(self.f, (inside,))
        if is_known(count):
            terms = [self._jump_term(operation, panels, k) for k in range(int(count) * jumps)]
            return s | {"value": sum(terms, self._sum(panels, slice(int(count))))}

        def add(k: Array, total: Array) -> Any:
            total = total + self._sum(panels, k[None])
            return total + self._jump_term(operation, panels, k) if jumps else total

        return s | {"value": fori_loop(0, count, add, xp.zeros_like(panels["value"][0]))}
