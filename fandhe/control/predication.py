"""Predication: runs a tape for the active lanes of a batch, at the cost of the elements that it touches.

`masking` selects over whole operands and results, which is too much for a step that changes a few elements of
a large array. Here each write keeps the old elements in an inactive lane, and each index there is made safe.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from fandhe.control import masking, step_cost
from fandhe.control.in_place import COSTLY_TO_COPY, READS, edited_operand, edits, masked_part
from fandhe.core.dtypes import BOOL, INT64
from fandhe.core.primitive import Flags, Primitive
from fandhe.core.spec import Spec, Value
from fandhe.core.tape import Equation, Tape, record
from fandhe.core.trace import Tracer
from fandhe.interpreters import tape_edits
from fandhe.interpreters.flags import Values, groups
from fandhe.interpreters.higher_order import HigherOrder
from fandhe.interpreters.tape_edits import cached
from fandhe.interpreters.tape_transforms import batch_tape
from fandhe.primitives import layout
from fandhe.primitives.elementwise import convert, where
from fandhe.primitives.indexing import check_range_p

_FLAG = Spec((), BOOL)
_INDEXING = {*READS, *READS.values(), check_range_p}


def _is_opaque(equation: Equation) -> bool:
    """Whether it needs the operands of an active lane."""
    is_known = equation.primitive in _INDEXING or isinstance(equation.primitive, HigherOrder)
    return not is_known and bool(masking.unsafe_operands(equation))


def pays(tape: Tape, batched: Flags, kept: Flags) -> bool:
    """Whether masking would cost more than the tape. `kept` flags the outputs that are edits of an input."""
    if tape.has_side_effects or masking.joins_lanes(tape) or list(map(_is_opaque, tape.equations)) == [True]:
        return False
    exposed = (flag and unsafe for flag, unsafe in zip(batched, masking.unsafe_inputs(tape), strict=True))
    selected = [*compress(tape.outputs, kept), *compress(tape.inputs, exposed)]
    largest = max((var.size for var in selected), default=0)
    return largest >= COSTLY_TO_COPY and step_cost.outweighs(largest, tape)


def _idle(equation: Equation, branch: Tape) -> Tape:
    """A branch that passes on the operands which the others edit."""

    def function(*args: Value) -> list[Value]:
        found = [(var, edited_operand(equation, j)) for j, var in enumerate(equation.outputs)]
        return [layout.zeros(var) if i is None else args[i - 1] for var, i in found]

    return record("cond", function, branch.inputs)[0]


def _inside(equation: Equation, active: Value, args: Values, kept: Flags, cond: Primitive) -> Values:
    """A branch, a loop or a call. An inactive lane takes no branch, and no step that it could leave out."""
    primitive, params = equation.primitive, equation.params
    assert isinstance(primitive, HigherOrder)
    if primitive is cond:
        branches = (*params["branches"], _idle(equation, params["branches"][0]))
        return list(cond(where(active, args[0], np.int64(len(branches) - 1)), *args[1:], branches=branches))
    if primitive.steered and isinstance(args[0], Tracer):
        return equation.apply(where(active, args[0], np.int64(0)), *args[1:])
    if not primitive.loops:
        return list(primitive(active, *args, **params | {"tape": _predicated(params["tape"], kept, cond)}))
    count, body = params["num_consts"], params["body"]
    if "cond" in params:
        test = _predicated(params["cond"], (False,), cond)
        tapes = {
            "cond": record("while_loop", lambda flag, *xs: [flag & test(flag, *xs)[0]], test.inputs)[0],
            "body": record("while_loop", lambda _, *xs: body(*xs), test.inputs)[0],
        }
    else:
        tapes = {"body": _predicated(body, kept, cond)}
    for name, tape in tapes.items():
        flag, consts, rest = groups(tape.inputs, 1, count)
        params = params | {name: tape_edits.rewired(tape, [*consts, *flag, *rest], tape.outputs)}
    return list(primitive(*args[:count], active, *args[count:], **params | {"num_consts": count + 1}))


def _indexing(equation: Equation, active: Value, args: Values, is_kept: bool) -> Values:
    if equation.primitive is check_range_p:
        return equation.apply(where(active, args[0], np.array(equation.params["low"], args[0].dtype)))
    arrays, indices = groups(args, 1 + equation.primitive.updates)
    safe = [where(active, x, np.int64(0)) if isinstance(x, Tracer) else x for x in indices]
    if equation.params.get("unique") and any(x.size > 1 for x in safe):
        equation = replace(equation, params=equation.params | {"unique": False})
    if is_kept:
        arrays = arrays[0], masked_part(equation, active, *arrays, *safe)
    return equation.apply(*arrays, *safe)


@cached
def _predicated(tape: Tape, kept: Flags, cond: Primitive) -> Tape:
    """It takes a flag first. Where that is false, nothing fails and the `kept` outputs are not edited.

    `cond` is the primitive of that name, whose batching rule is built on this module.
    """
    chains = (edit for j in compress(range(len(kept)), kept) for edit in edits(tape, j))
    masked = {tape.equations[number].outputs[result] for number, _, result in chains}

    def function(active: Value, *inputs: Value) -> list[Value]:
        def apply(equation: Equation, *args: Value) -> Sequence[Value]:
            flags = tuple(var in masked for var in equation.outputs)
            if isinstance(equation.primitive, HigherOrder):
                return _inside(equation, active, args, flags, cond)
            if equation.primitive in _INDEXING:
                return _indexing(equation, active, args, flags[0])
            if not _is_opaque(equation):
                return equation.apply(*args)
            alone = record("cond", equation.apply, args)[0]
            zeros = record("cond", lambda *_: map(layout.zeros, equation.outputs), args)[0]
            return list(cond(convert(active, INT64), *args, branches=(zeros, alone)))

        return tape.replay(inputs, apply)

    return record("vmap", function, [_FLAG, *tape.inputs])[0]


def run_active(
    tape: Tape, kept: Flags, cond: Primitive, active: Value, args: Values, batched: Flags
) -> Values:
    """As `masking.run_active`, but in an inactive lane a `kept` output is the input that it is an edit of."""
    mapped, found = batch_tape(_predicated(tape, kept, cond), (True, *batched), active.shape[0])
    return layout.batch_all((True, *found), (active, *mapped(active, *args)))[1:]
