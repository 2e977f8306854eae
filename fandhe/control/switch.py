"""The primitive under `cond` and `switch`: one of several tapes, chosen by an integer."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import Any

from fandhe.control import masking, predication, scratch, step_cost
from fandhe.control.in_place import COSTLY_TO_COPY, as_edits, edited_input
from fandhe.core import devices, dtypes
from fandhe.core.lowering import Lowering, Switch
from fandhe.core.ownership import Snapshots
from fandhe.core.primitive import Flags, Pullback
from fandhe.core.spec import Spec, Value, spec_of
from fandhe.core.tape import Equation, Tape, Var, record
from fandhe.core.trace import Params, concrete
from fandhe.interpreters import tape_edits, tape_transforms
from fandhe.interpreters.batch import with_batch_axes, with_batch_axis
from fandhe.interpreters.flags import Values, dense_wide, groups, present, uncompress
from fandhe.interpreters.higher_order import HigherOrder
from fandhe.interpreters.residuals import for_live_outputs, split_vjp
from fandhe.interpreters.schedule_reads import schedule_reads
from fandhe.interpreters.squares import edges
from fandhe.interpreters.vjp import Selective
from fandhe.primitives import layout
from fandhe.primitives.elementwise import convert

Branch = Callable[..., Values]


def switch_values(index: Value, branches: Sequence[Branch], args: Values) -> list[Value]:
    """`branches[index](*args)` for functions of flat values. The index is a boolean or an int64 in range."""
    if not devices.is_traced(index):
        return list(branches[int(concrete(index, "cond"))](*args))
    tapes, captured = tape_edits.share_captured([record("cond", branch, args) for branch in branches])
    count = len(tapes[0].outputs)
    tapes, spare = scratch.lifted(as_edits(tapes), len(tapes[0].inputs), count, [index])
    operands = convert(index, dtypes.INT64), *captured, *args, *spare
    return list(cond_p(*operands, branches=tuple(map(schedule_reads, tapes))))[:count]


def _each(function: Branch, branches: Sequence[Tape]) -> list[Branch]:
    return [partial(function, k) for k in range(len(branches))]


def _in_any(flags: Iterable[Flags]) -> Flags:
    return tuple(map(any, zip(*flags, strict=True)))


class Cond(HigherOrder):
    """Operands: an int64 scalar that is in range, and then what each of `branches` takes."""

    steered = True

    def evaluate(self, index: Value, *args: Value, branches: tuple[Tape, ...]) -> list[Value]:
        return branches[index](*args)

    def infer(self, *args: Spec, branches: tuple[Tape, ...]) -> list[Spec]:
        return list(map(spec_of, branches[0].outputs))

    def push(self, args: Values, tangents: Sequence[Any], params: Params) -> tuple[Any, Any]:
        moving, specs = present(tangents[1:]), self.infer(**params)
        pushed = [tape_transforms.jvp_tape(branch, moving) for branch in params["branches"]]
        flags, count = _in_any(found for _, found in pushed), len(specs)

        def branch(k: int, *values: Value) -> list[Value]:
            tape, found = pushed[k]
            outs = tape(*values)
            return [*outs[:count], *dense_wide(flags, uncompress(found, outs[count:]), specs)]

        operands = [*args[1:], *compress(tangents[1:], moving)]
        outs = switch_values(args[0], _each(branch, params["branches"]), operands)
        return outs[:count], uncompress(flags, outs[count:])

    def pull(self, args: Values, needs: Flags, params: Params, keep: Snapshots) -> tuple[Any, Pullback]:
        index, branches, specs = keep(args[0]), params["branches"], self.infer(**params)
        likes = list(map(spec_of, args[1:]))
        parts = [split_vjp(branch, needs[1:], (True,) * len(likes), is_branch=True) for branch in branches]
        kept = _in_any(part.kept for part in parts)

        def forward(k: int, *values: Value) -> list[Value]:
            outs, own = groups(parts[k].forward(*values), len(specs))
            saved = (own if i == k else map(layout.zeros, part.saved) for i, part in enumerate(parts))
            return [*outs, *(value for group in saved for value in group)]

        outs = switch_values(index, _each(forward, branches), args[1:])
        residuals = list(map(keep, [*compress(args[1:], kept), *outs[len(specs) :]]))

        def pullback(cotangents: Sequence[Any]) -> list[Any]:
            live = present(cotangents)
            halves = zip(branches, parts, strict=True)
            seconds = [for_live_outputs(tape, needs[1:], part, live) for tape, part in halves]
            seeded = _in_any(second.seeded for second in seconds)
            reached = _in_any(second.reached for second in seconds)

            def backward(k: int, *values: Value) -> list[Value]:
                inputs, *saved, seeds = groups(values, sum(kept), *(len(part.saved) for part in parts))
                known = compress(uncompress(kept, inputs), seconds[k].kept)
                own_seeds = compress(uncompress(seeded, seeds), seconds[k].seeded)
                gradients = seconds[k].backward(*known, *saved[k], *own_seeds)
                return dense_wide(reached, uncompress(seconds[k].reached, gradients), likes)

            operands = [*residuals, *dense_wide(seeded, cotangents, specs)]
            return [None, *uncompress(reached, switch_values(index, _each(backward, branches), operands))]

        return outs[: len(specs)], Selective(pullback, _in_any(part.seeded for part in parts))

    def batch(
        self, batched: Flags, index: Value, *args: Value, branches: tuple[Tape, ...]
    ) -> tuple[list[Value], Flags]:
        size = layout.batch_size(batched, (index, *args))
        if batched[0]:
            outs = _each_in_turn(index, branches, args, batched[1:])
            return outs, (True,) * len(outs)
        mapped = [tape_transforms.batch_tape(branch, batched[1:], size) for branch in branches]
        flags = _in_any(found for _, found in mapped)

        def branch(k: int, *values: Value) -> list[Value]:
            tape, found = mapped[k]
            return with_batch_axes(tape(*values), found, flags, size)

        return switch_values(index, _each(branch, branches), args), flags

    def lower(self, *args: Spec, branches: tuple[Tape, ...]) -> Lowering:
        return Switch(branches)


def _edited(branches: Sequence[Tape]) -> dict[int, int]:
    """The results that are edits of one operand in every branch, with its position. No two share one."""
    results = {}
    for j in range(len(branches[0].outputs)):
        position, *others = {edited_input(tape, j) for tape in branches}
        if position is not None and not others:
            results[position] = j
    return {j: position for position, j in results.items()}


def _each_in_turn(index: Value, branches: Sequence[Tape], args: Values, batched: Flags) -> list[Value]:
    """Runs each branch for the lanes that take it. Predicated branches hand on the arrays that they edit."""
    edited, operands, outs = _edited(branches), list(args), list[Value]()
    kept = tuple(j in edited for j in range(len(branches[0].outputs)))
    is_quiet = not any(tape.has_side_effects or masking.joins_lanes(tape) for tape in branches)
    if not (is_quiet and any(predication.pays(tape, batched, kept) for tape in branches)):
        edited, kept = {}, ()
    for i in edited.values():
        operands[i] = with_batch_axis(operands[i], batched[i], index.shape[0])
    batched = tuple(flag or i in edited.values() for i, flag in enumerate(batched))
    for k, tape in enumerate(branches):
        results = _for_lanes(tape, active := index == k, operands, batched, edited if kept else None)
        pairs = enumerate(zip(results, outs or results, strict=True))
        outs = [new if j in edited or not k else masking.select(active, new, old) for j, (new, old) in pairs]
        for j, i in edited.items():
            operands[i] = outs[j]
    return outs


def _for_lanes(
    tape: Tape, active: Value, args: Values, batched: Flags, edited: dict[int, int] | None
) -> Values:
    """A branch over a batch, predicated unless `edited` is None.

    One that could fail, or is predicated, is skipped if no lane takes it.
    """

    def run(active: Value, *values: Value) -> Values:
        if edited is None:
            return masking.run_active(tape, active, values, batched)
        kept = tuple(j in edited for j in range(len(tape.outputs)))
        return predication.run_active(tape, kept, cond_p, active, values, batched)

    def skip(_: Value, *values: Value) -> list[Value]:
        return [
            values[edited[j]]
            if edited and j in edited
            else layout.full((*active.shape, *x.shape), 0, x.dtype)
            for j, x in enumerate(tape.outputs)
        ]

    if not (any(masking.unsafe_inputs(tape)) or tape.has_side_effects or (edited and tape.equations)):
        return run(active, *args)
    return switch_values(masking.any_active(active), [skip, run], [active, *args])


def through_branches(tape: Tape) -> Tape:
    """Has each `cond` pass on the large arrays that it hardly reads, for what follows to use.

    Its pullback then adds to their cotangents in place, rather than make whole ones.
    """
    names, equations = dict[Var, Var](), list[Equation]()
    for each in tape.equations:
        (each,) = tape_edits.renamed([each], names)
        if each.primitive is cond_p:
            branches = each.params["branches"]
            least = max(COSTLY_TO_COPY, 4 * max(map(step_cost.work, branches)))
            edited = {each.inputs[i + 1] for i in _edited(branches).values()}
            read = {
                var: i
                for i, var in enumerate(each.inputs[1:])
                if var.size >= least and dtypes.is_inexact(var.dtype) and var not in edited
            }
            passed = {var: Var(var) for var in read}
            names = {old: passed.get(new, new) for old, new in names.items()} | passed
            ends = ((x, [*x.outputs, *(x.inputs[i] for i in read.values())]) for x in branches)
            branches = tuple(through_branches(tape_edits.rewired(x, x.inputs, outs)) for x, outs in ends)
            each = replace(each, outputs=(*each.outputs, *passed.values()), params={"branches": branches})
        equations.append(each)
    return Tape(tape.inputs, tape.constants, equations, [names.get(var, var) for var in tape.outputs])


cond_p = Cond("cond")
edges.SWITCH.append(switch_values)
