"""Finds the carries of a rolled loop that could be the ends of a bracket, from the tape of one step."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fandhe.control.switch import cond_p
from fandhe.core.primitive import Linear
from fandhe.core.tape import Equation, Tape, Var

_NONE: frozenset[Var] = frozenset()
_SELECTIONS = {"where", "maximum", "minimum", "clip", "concat", "update", "scatter"}
_OTHER_LINEAR = {"add", "subtract", "negative", "abs", "copysign"}


class _Flow(NamedTuple):
    """How a value comes from the inputs of a step. Each field holds if it does on some path."""

    # The floats whose derivatives reach it, and whether it has any data in it at all.
    sources: frozenset[Var] = _NONE
    varies: bool = False
    # The floats whose derivatives reach it, or reach a comparison that it depends on.
    causes: frozenset[Var] = _NONE
    # Its degree in the sources. It is 2 for a product of two, and 3 for anything else that is not linear.
    degree: int = 0
    # Whether data chooses it, and whether a constant factor shrinks a part of it as a search would.
    decided: bool = False
    shrinks: bool = False
    # Whether a part of it shrinks with the index, as `0.5**k` does.
    is_scheduled: bool = False
    # The inputs that it is equal to, those of which it is a sum of two, and those of which it is half that.
    copies: frozenset[Var] = _NONE
    sums: frozenset[Var] = _NONE
    means: frozenset[Var] = _NONE
    # Whether it follows the number of the step, and whether it comes from a sweep or a stencil over a grid.
    counts: bool = False
    is_on_grid: bool = False


def _either(a: _Flow, b: _Flow) -> _Flow:
    pairs: Iterable[tuple[Any, Any]] = zip(a, b, strict=True)
    return _Flow._make(max(x, y) if type(x) is int else x | y for x, y in pairs)


def _has_two_ends(carries: frozenset[Var]) -> bool:
    return len(carries) > 1 or any(2 in x.shape for x in carries)


def _is_grid(var: Var) -> bool:
    """Whether it is too long to hold the two ends of brackets side by side."""
    return var.size > 4 and 2 not in var.shape


def _factor(equation: Equation, tape: Tape) -> float:
    """The size of a constant that the equation multiplies by, or takes a power of, or 0."""
    name = equation.primitive.name
    for i, var in enumerate(equation.inputs):
        if var in tape.constants and var.size and var.dtype.kind in "iuf":
            size = abs(float(np.asarray(tape.constants[var]).flat[0]))
            if name == "multiply" or not size:
                return size
            if (name, i) in (("divide", 1), ("pow", 0)):
                return min(size, 1 / size) if name == "pow" else 1 / size
    return 0.0


def _result(equation: Equation, flows: list[_Flow], tape: Tape, out: Var) -> _Flow:
    primitive, name = equation.primitive, equation.primitive.name
    varies = any(x.varies for x in flows)
    if out.dtype.kind != "f" or not primitive.differentiable:
        causes = _NONE if name == "stop_gradient" else _NONE.union(*(x.causes for x in flows))
        return _Flow(varies=varies, causes=causes, decided=varies, counts=any(x.counts for x in flows))
    if name == "copysign":
        flows = [flows[0], _Flow(varies=flows[1].varies, causes=flows[1].causes, decided=flows[1].varies)]
    found = functools.reduce(_either, flows, _Flow())
    if _is_grid(equation.inputs[0]) and flows[0].sources:
        is_sweep = primitive.updates and any(x.counts for x in flows[2:])
        found = found._replace(is_on_grid=found.is_on_grid or is_sweep or (name == "slice" and _is_grid(out)))
    if name in _SELECTIONS or name == "convert" or primitive.moves:
        return found._replace(decided=found.decided or name in ("maximum", "minimum", "clip"))
    copies, degree, sums, means = found.copies, found.degree, _NONE, _NONE
    factor = _factor(equation, tape) if name in ("multiply", "divide", "pow") else 0.0
    if name in ("add", "subtract", "sum"):
        sums, means = copies if all(x.copies for x in flows) and _has_two_ends(copies) else _NONE, found.means
        if name == "add" and all(x.decided and x.sources for x in flows):  # The ends may have been blended.
            sums = sums or found.sources
    elif name == "multiply" or (name == "divide" and not flows[1].sources):
        degree, means = min(sum(x.degree for x in flows), 3), found.sums if factor == 0.5 else _NONE
    elif name == "sqrt" and degree == 2:  # A geometric mean.
        degree, factor = 1, 0.5
    elif name not in _OTHER_LINEAR and not isinstance(primitive, Linear):
        degree = 3 if found.sources else 0
    if 0 < factor < 0.1 and found.sources:  # It is a step in time, not a part of a bracket.
        degree = 3
    shrinks = found.shrinks or 0.2 <= factor <= 0.7
    found = found._replace(is_scheduled=found.is_scheduled or (name == "pow" and shrinks and not varies))
    return found._replace(degree=degree, shrinks=shrinks, copies=_NONE, sums=sums, means=means)


def _through(tape: Tape, inputs: Sequence[_Flow]) -> list[_Flow]:
    known = dict.fromkeys(tape.constants, _Flow()) | dict(zip(tape.inputs, inputs, strict=True))
    for equation in tape.equations:
        flows = [known[var] for var in equation.inputs]
        if equation.primitive is cond_p:
            sides = zip(*(_through(x, flows[1:]) for x in equation.params["branches"]), strict=True)
            results = [functools.reduce(_either, each, flows[0]) for each in sides]
        else:
            results = [_result(equation, flows, tape, out) for out in equation.outputs]
        known.update(zip(equation.outputs, results, strict=True))
    return [known[var] for var in tape.outputs]


def candidates(body: Tape, num_consts: int) -> tuple[dict[int, bool], frozenset[Var]]:
    """The positions of such carries, and the inputs in which they could lose a derivative.

    `body` takes the constants, the index and the carry. With each position is whether it is closed: linear in
    closed carries, which anything else reaches only by branches. Others fall back on a midpoint at times.
    """
    index, carries = body.inputs[num_consts], body.inputs[num_consts + 1 :]
    if not _has_two_ends(frozenset(x for x in body.inputs if x.dtype.kind == "f")):
        return {}, _NONE

    def at_first(var: Var) -> _Flow:
        if var.dtype.kind != "f":
            counts = var.dtype.kind == "i" and (var is index or var in carries)
            return _Flow(varies=var.dtype.kind != "i", counts=counts)
        return _Flow(own := frozenset({var}), True, own, 1, copies=own)

    flows = dict(zip(carries, _through(body, list(map(at_first, body.inputs))), strict=True))
    closed = {var for var, flow in flows.items() if var.dtype.kind == "f" and flow.degree <= 1}
    while len(kept := {var for var in closed if flows[var].sources <= closed}) < len(closed):
        closed = kept
    may_stay = {var for var, flow in flows.items() if var in flow.sources and flow.decided}
    means = {var: flow.means for var, flow in flows.items() if _has_two_ends(flow.means & may_stay)}
    found = dict.fromkeys(_NONE.union(means, *means.values()), False)
    for var in closed:
        own = flows[var]
        near = functools.reduce(_either, (flows[x] for x in own.sources), own)
        if near.decided and near.shrinks and (_has_two_ends(own.sources) or own.is_scheduled):
            found[var] = True
    found = {var: flag for var, flag in found.items() if not (var in flows and flows[var].is_on_grid)}
    ends = {i: found[x] for i, x in enumerate(carries) if x in found and x.size and x.dtype.itemsize >= 4}
    return ends, _NONE.union(carries, *(flow.causes for flow in flows.values()))
