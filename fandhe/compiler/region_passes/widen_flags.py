"""Gives the flags that a short vector sum pops a loop of their own, which turns them into floats.

A vector has as many lanes as the narrowest value in its loop allows. With bytes there, a sum would have 32 or
64 partial sums, and adding those up would take longer than the loop.
"""

from __future__ import annotations

from dataclasses import replace

from fandhe.compiler.ir import Buffer
from fandhe.compiler.ir.expressions import apply, convert, literal, load, variable
from fandhe.compiler.ir.indices import bounds, fixed
from fandhe.compiler.ir.regions import If, Let, Loop, Merge, Statement, Write
from fandhe.compiler.region_passes.dependences import strides
from fandhe.compiler.region_passes.parallelise import may_take_lanes
from fandhe.compiler.region_passes.ranges import Facts, minus
from fandhe.core.dtypes import BOOL
from fandhe.primitives.arithmetic import not_equal

_MOST_STEPS = 512


def with_wide_flags(loop: Loop, facts: Facts) -> tuple[Statement, list[Buffer]] | None:
    """A statement to put in place of the loop, and the arrays that it needs. `propagate` must follow."""
    pops = [
        each
        for each in loop.body
        if isinstance(each, Let) and each.value.op == "load" and each.value.data.role == "stack"
        if each.value.dtype == BOOL and strides(loop, [each]) == [-1]
    ]
    last = bounds(loop.counter)[1]
    if not (pops and loop.carries and last < _MOST_STEPS and may_take_lanes(loop, facts)):
        return None
    dtype, place = loop.carries[0].variable.dtype, minus(fixed(last), loop.counter)
    arrays = {each: Buffer(last + 1, dtype) for each in pops}
    first: list[Statement] = []
    second: list[Statement] = []
    for pop, array in arrays.items():
        first += pop, Write(array, place, convert(pop.variable, dtype))
        second.append(Let(number := variable(dtype), load(array, place)))
        second.append(Let(pop.variable, apply(not_equal, number, literal(0, dtype))))
    second += [each for each in loop.body if each not in arrays]
    loops: list[Statement] = [Loop(loop.counter, loop.count, [], first), replace(loop, body=second)]
    merges = [Merge(carry.result, carry.result, carry.start) for carry in loop.carries]
    return If(literal(True, BOOL), loops, [], merges), list(arrays.values())
