"""The primitive under `cond` and `switch`: one of several tapes, chosen by an integer."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import compress
from typing import Any

from fandhe.control import masking, scratch
from fandhe.control.in_place import as_edits
from fandhe.core import devices, dtypes
from fandhe.core.lowering import Lowering, Switch
from fandhe.core.ownership import Snapshots
from fandhe.core.primitive import Flags, Pullback
from fandhe.core.spec import Spec, Value, spec_of
from fandhe.core.tape import Tape, record
from fandhe.core.trace import Params, concrete
from fandhe.interpreters import tape_edits, tape_transforms
from fandhe.interpreters.batch import with_batch_axes
from fandhe.interpreters.flags import Values, dense_wide, groups, present, uncompress
from fandhe.interpreters.higher_order import HigherOrder
from fandhe.interpreters.residuals import for_live_outputs, split_vjp
from fandhe.interpreters.schedule_reads import schedule_reads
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
        parts = [split_vjp(branch, needs[1:], (True,) * len(likes)) for branch in branches]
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
            outs = _for_lanes(branches[0], index == 0, args, batched[1:])
            for k in range(1, len(branches)):
                active = index == k
                results = _for_lanes(branches[k], active, args, batched[1:])
                outs = [masking.select(active, new, old) for new, old in zip(results, outs, strict=True)]
            return outs, (True,) * len(outs)
        mapped = [tape_transforms.batch_tape(branch, batched[1:], size) for branch in branches]
        flags = _in_any(found for _, found in mapped)

        def branch(k: int, *values: Value) -> list[Value]:
            tape, found = mapped[k]
            return with_batch_axes(tape(*values), found, flags, size)

        return switch_values(index, _each(branch, branches), args), flags

    def lower(self, *args: Spec, branches: tuple[Tape, ...]) -> Lowering:
        return Switch(branches)


def _for_lanes(tape: Tape, active: Value, args: Values, batched: Flags) -> list[Value]:
    """A branch over a batch. One that could fail is skipped if no lane takes it."""

    def run(active: Value, *values: Value) -> list[Value]:
        return masking.run_active(tape, active, values, batched)

    def skip(*_: Value) -> list[Value]:
        return [layout.full((*active.shape, *var.shape), 0, var.dtype) for var in tape.outputs]

    if not any(masking.unsafe_inputs(tape)) and not tape.has_side_effects:
        return run(active, *args)
    return switch_values(masking.any_active(active), [skip, run], [active, *args])


cond_p = Cond("cond")
