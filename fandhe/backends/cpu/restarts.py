"""When a program can no longer be started again.

A call starts again if an angle is too large for the vectorised `sin`, if a plain product in a vector loop is
NaN, or if a stack passes its budget.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable

from fandhe.backends.cpu.dialect import takes_angles
from fandhe.compiler import ir
from fandhe.compiler.ir import regions
from fandhe.compiler.ir.expressions import walk
from fandhe.control.callback import callback_p
from fandhe.core.tape import is_observable

# Copying this many elements takes as long as one `sin` that cannot be vectorised.
_COPIES_PER_ANGLE = 16
# A guess at the angles in a region, whose loops may have any length.
_ANGLES_IN_REGION = 1 << 14


def nests_of(step: ir.Step) -> list[ir.Nest]:
    if isinstance(step, ir.Chain):
        return [stage for stage in step.stages if isinstance(stage, ir.Nest)]
    if isinstance(step, ir.Gemm) and step.epilogue is not None:
        return [step.epilogue]
    return step.nests if isinstance(step, ir.Kernel) else []


def has_side_effects(step: ir.Step) -> bool:
    """Whether another process, or the user's own code, would notice if the step ran twice."""
    if isinstance(step, ir.HostCall):
        return is_observable(step.primitive, step.params) or step.primitive is callback_p
    return any(has_side_effects(inner) for block in step.blocks for inner in block)


def _cost_of_no_restart(step: ir.Step) -> float:
    """What it costs the step to do without a restart, in elements copied."""
    if isinstance(step, ir.Push) or (isinstance(step, ir.Region) and step.stacks):
        return float("inf")
    if isinstance(step, ir.Region):
        exprs = walk(x for statement in regions.flattened(step.body) for x in regions.operands(statement))
        return _COPIES_PER_ANGLE * _ANGLES_IN_REGION * any(map(takes_angles, exprs))
    own = (
        nest.size * _COPIES_PER_ANGLE for nest in nests_of(step) if any(map(takes_angles, nest.expressions))
    )
    return max([0, *own, *(_cost_of_no_restart(inner) for block in step.blocks for inner in block)])


def overwriting_rule(program: ir.Program) -> Callable[[int, ir.Buffer], bool]:
    """For `reuse_inputs`: whether the steps from some position on can afford to lose an input."""
    costs = [*itertools.accumulate(map(_cost_of_no_restart, reversed(program.steps)), max, initial=0.0)][::-1]
    return lambda start, buffer: costs[start] <= buffer.size
