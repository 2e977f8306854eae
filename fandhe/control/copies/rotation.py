"""Loops whose large carries change places, as in `a, b = b, a`, or may be one array under two names.

Each array stays in the carry that it started in, where it is changed in place. One more carry, the phase,
says which array each name has now, and the body is compiled once for each phase.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from fandhe.control import step_cost
from fandhe.control.copies import choices
from fandhe.control.copies.splitting import Block, Path
from fandhe.control.in_place import FEW_ELEMENTS, edited_input
from fandhe.core.dtypes import BOOL, INT64
from fandhe.core.spec import Spec
from fandhe.core.tape import Equation, Tape, Var
from fandhe.interpreters.higher_order import HigherOrder
from fandhe.interpreters.schedule_reads import schedule_reads
from fandhe.interpreters.tape_edits import spliced
from fandhe.primitives.elementwise import convert_p

# With more, a pool is as fast and quicker to compile.
_MOST_PHASES = 8


def replaced(body: Tape, carry: range, if_costly: bool = True) -> dict[int, int]:
    """The large carries that every step gives another input, with that input."""
    large = [i for i in carry if body.inputs[i].size > FEW_ELEMENTS]
    large = [i for i in large if not if_costly or step_cost.outweighs(body.inputs[i].size, body)]
    sources = ((i, edited_input(body, i - carry.start)) for i in large)
    return {i: source for i, source in sources if source is not None and i != source < carry.stop}


def rotating(body: Tape, carry: range) -> list[int]:
    """Those of the `replaced` carries that move round in cycles."""
    sources = replaced(body, carry)
    while strays := [
        i for i, source in sources.items() if source not in sources or i not in sources.values()
    ]:
        del sources[strays[0]]
    return list(sources)


class Phase(NamedTuple):
    """For each input of the body, the input that holds its value. And those of the flags that are known."""

    homes: tuple[int, ...]
    flags: tuple[tuple[int, int], ...]


class _SharedHomeError(Exception):
    """Two names for one array have come to differ, so they are values that happened to be equal."""


class _Rotation:
    """One attempt to find the phases of a loop. The carries that are `apart` never share a home."""

    def __init__(self, outer: Path, loop: Equation, apart: set[int]) -> None:
        assert isinstance(loop.primitive, HigherOrder)
        self.outer, self.loop, self.apart = outer, loop, apart
        self.body: Tape = loop.params["body"]
        self.carry = loop.primitive.carry(loop.params)
        self.inputs, self.number = list(map(Var, self.body.inputs)), Var(Spec((), INT64))
        self.least = choices.worth_avoiding(self.body)
        has_choices = choices.has_choices(self.body)
        self.large = [i for i in range(self.carry.stop) if has_choices and self.inputs[i].size >= self.least]
        self.moving = sorted({*rotating(self.body, self.carry), *(i for i in self.large if i in self.carry)})
        self.flags = choices.deciding_flags(self.body, self.carry)
        self.phases = [self._first_phase()]
        self.successors: dict[int, set[int]] = {}
        self.steps: list[Block] = []
        while len(self.steps) < len(self.phases) <= _MOST_PHASES:
            self.steps.append(self._step(len(self.steps)))

    def _first_phase(self) -> Phase:
        operands, homes = self.loop.inputs, list(range(len(self.inputs)))
        for i in (i for i in self.large if i not in self.apart):
            homes[i] = next(k for k in self.large if operands[k] is operands[i] and k not in self.apart)
        values = ((i, self.outer.value(operands[i])) for i in self.flags)
        return Phase(tuple(homes), tuple((i, x) for i, x in values if x is not None))

    def _enter(self, tape: Tape, phase: Phase) -> Block:
        return Block(*spliced(tape, [self.inputs[i] for i in phase.homes], self.outer.work.constants))

    def _step(self, number: int) -> Block:
        phase = self.phases[number]
        path = Path(self.outer.work, self.least, {self.inputs[i]: x for i, x in phase.flags})
        return path.split(self._enter(self.body, phase), partial(self._end_step, number))

    def _homes(self, phase: Phase, path: Path, values: dict[int, Var]) -> dict[int, int]:
        """Where each moving carry stays. An array that was edited has the first claim to its place."""
        places = {var: i for i, var in enumerate(self.inputs[: self.carry.stop])}
        homes, holders = dict[int, int](), dict[int, int]()
        for i in sorted(self.moving, key=lambda i: (i in self.apart, values[i] in places)):
            home = places.get(path.origins.get(values[i], values[i]))
            if home is None or self.inputs[home].shape != values[i].shape:
                continue
            holder = holders.get(home)
            if home not in self.moving:
                fits = home not in self.carry and values[i] in places and i not in self.apart
            else:
                fits = holder is None or (values[holder] is values[i] and not {i, holder} & self.apart)
            names = {k for k, each in enumerate(phase.homes) if each == home}
            sharing = names.intersection(self.moving) - self.apart if len(names) > 1 else set()
            if fits:
                homes[i], holders[home] = home, i
            elif sharing:
                self.apart.update(sharing & {i} or sharing)
                raise _SharedHomeError
        for i in (i for i in self.moving if i not in homes):
            twins = (homes[k] for k in homes if values[k] is values[i] and not {i, k} & self.apart)
            alike = (k for k in (phase.homes[i], i, *self.moving) if _is_like(self.inputs[k], values[i]))
            free = (k for k in alike if k in self.moving and k not in homes.values())
            homes[i] = next(free) if (home := next(twins, None)) is None else home
        return homes

    def _end_step(self, number: int, path: Path, outputs: list[Var]) -> Block:
        values = dict(enumerate(self.inputs)) | dict(zip(self.carry, outputs, strict=False))
        before = self.phases[number]
        homes = self._homes(before, path, values)
        flags = tuple((i, x) for i in self.flags if (x := path.value(values[i])) is not None)
        after = Phase(tuple(homes.get(i, home) for i, home in enumerate(before.homes)), flags)
        self.phases += [after] * (after not in self.phases)
        self.successors.setdefault(number, set()).add(self.phases.index(after))
        latest = {origin: var for var, origin in path.origins.items() if var.shape == origin.shape}
        stored, copies = {i: latest.get(self.inputs[i], self.inputs[i]) for i in self.moving}, []
        for home, i in {home: i for i, home in homes.items() if home in self.moving}.items():
            origin = path.origins.get(values[i], values[i])
            if origin in self.inputs and origin is not self.inputs[home]:
                # This hides where it is from, so it is written over the old array, on this path alone.
                copies.append(Equation(convert_p, (values[i],), (Var(origin),), {"dtype": origin.dtype}))
                stored[home] = copies[-1].outputs[0]
            else:
                stored[home] = values[i]
        following = path.constant(np.array(self.phases.index(after), INT64))
        carry = [stored.get(i, values[i]) for i in self.carry]
        return Block(copies, [*carry, following, *outputs[len(carry) :]])

    def _last_phase(self) -> int | None:
        """It is known if the number of steps is, and no step has a choice of phases."""
        loop, constants = self.loop, self.outer.work.constants
        assert isinstance(loop.primitive, HigherOrder)
        steps = constants.get(loop.inputs[0]) if loop.primitive.steered else loop.params.get("length")
        if len(self.phases) == 1:
            return 0
        if steps is None or any(len(each) > 1 for each in self.successors.values()):
            return None
        (again,), count = self.successors[len(self.phases) - 1], max(int(steps), 0)
        return count if count < again else again + (count - again) % (len(self.phases) - again)

    def _after(self, phase: Phase, held: dict[int, Var], stacked: Sequence[Var]) -> Block:
        flags = {i: self.outer.constant(np.array(x, BOOL)) for i, x in phase.flags}
        return Block([], [*(flags.get(i, held[phase.homes[i]]) for i in self.carry), *stacked])

    def rewritten(self) -> Block:
        outer, loop, carry, inputs = self.outer, self.loop, self.carry, self.inputs
        used = [i for i in carry if any(i in phase.homes for phase in self.phases)]
        counter = [self.number] * (len(self.phases) > 1)
        own = [*inputs[: carry.start], *(inputs[i] for i in used), *counter, *inputs[carry.stop :]]
        kept = [*(i - carry.start for i in used), *[len(carry)] * len(counter)]
        kept += range(len(carry) + 1, len(self.steps[0].outputs))
        step = outer.branch(self.number, [Block(x, [ys[j] for j in kept]) for x, ys in self.steps])
        params = loop.params | {"body": schedule_reads(outer.closed(own, step))}
        if "num_carry" in params:
            params["num_carry"] = len(used) + len(counter)
        if "cond" in params:
            tests = [self._enter(params["cond"], phase) for phase in self.phases]
            differs = not tests[0].reads().isdisjoint(inputs[i] for i in (*self.large, *self.moving))
            params["cond"] = outer.closed(own, outer.branch(self.number, tests if differs else tests[:1]))
        start = [*(loop.inputs[i] for i in used), *(outer.constant(np.zeros((), INT64)) for _ in counter)]
        results, stacked = list(map(Var, start)), list(map(Var, loop.outputs[len(carry) :]))
        operands = (*loop.inputs[: carry.start], *start, *loop.inputs[carry.stop :])
        equation = replace(loop, inputs=operands, outputs=(*results, *stacked), params=params)
        held = dict(enumerate(loop.inputs)) | dict(zip(used, results, strict=False))
        if (last := self._last_phase()) is not None:
            phase = self.phases[last]
            outer.known.update({held[i]: x for i, x in phase.flags if i in carry})
            return Block([equation], self._after(phase._replace(flags=()), held, stacked).outputs)
        end = outer.branch(results[-1], [self._after(phase, held, stacked) for phase in self.phases])
        return Block([equation, *end.equations], end.outputs)


def is_copy(equation: Equation) -> bool:
    """Whether it is the kind that a step makes when two names cannot share a home."""
    return equation.primitive is convert_p and _is_like(*equation.inputs, *equation.outputs)


def _is_like(a: Var, b: Var) -> bool:
    return (a.shape, a.dtype) == (b.shape, b.dtype)


def in_phases(path: Path, loop: Equation) -> Block | None:
    """The loop with no choices in its steps, unless it has none or would need too many phases."""
    assert isinstance(loop.primitive, HigherOrder)
    body, apart = loop.params["body"], set[int]()
    if not (choices.has_choices(body) or rotating(body, loop.primitive.carry(loop.params))):
        return None
    while True:
        try:
            rotation = _Rotation(path, loop, apart)
        except _SharedHomeError:
            continue
        return rotation.rewritten() if len(rotation.phases) <= _MOST_PHASES else None
