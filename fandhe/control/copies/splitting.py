"""Tail duplication: what follows a choice between large arrays moves into a branch for each outcome.

In each, the chosen array is the original, so it is read and written in place. What is learnt of flags only
decides further choices. They stay on the tape, since a check on a constant would fail as it is compiled.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from fandhe.control.copies import choices
from fandhe.control.in_place import COSTLY_TO_COPY, as_edits, edited_operand
from fandhe.control.switch import cond_p
from fandhe.core.dtypes import BOOL, INT64
from fandhe.core.spec import Spec, Value
from fandhe.core.tape import Equation, Tape, Var, is_effectful
from fandhe.interpreters.schedule_reads import schedule_reads
from fandhe.interpreters.tape_edits import renamed, spliced
from fandhe.primitives.elementwise import Elementwise, convert_p, where

# The branches that may be made for one outermost loop, in all its attempts.
_MOST_BRANCHES = 150


class TooManyPathsError(Exception):
    pass


@dataclass
class Work:
    """What all the paths through one outermost loop share."""

    # Gives what to put in place of a loop, if anything.
    rewrite_loop: Callable[[Path, Equation], Block | None]
    constants: dict[Var, Value] = field(default_factory=dict)
    branches: int = 0


class Block(NamedTuple):
    """Equations that may read any variable defined before them."""

    equations: list[Equation]
    outputs: list[Var]

    def reads(self) -> set[Var]:
        return {var for each in self.equations for var in each.inputs}.union(self.outputs)


# At the end of a path, from its outputs to those that it is to have.
Finish = Callable[["Path", list[Var]], Block]


@dataclass
class Path:
    """What is known at one point on a way through the branches. Copies of `least` elements are avoided."""

    work: Work
    least: int
    known: dict[Var, int] = field(default_factory=dict)
    producers: dict[Var, Equation] = field(default_factory=dict)
    # For an edited array, the one that the edits began with.
    origins: dict[Var, Var] = field(default_factory=dict)

    def fork(self) -> Path:
        self.work.branches += 1
        if self.work.branches > _MOST_BRANCHES:
            raise TooManyPathsError
        return Path(self.work, self.least, dict(self.known), dict(self.producers), dict(self.origins))

    def constant(self, value: Value) -> Var:
        self.work.constants[var := Var(value)] = value
        return var

    def value(self, var: Var) -> int | None:
        """That of a flag, or of a branch's index, if it is known."""
        if var.shape or var.dtype not in (BOOL, INT64):
            return None
        if var in self.known or var in self.work.constants:
            return int(self.known[var] if var in self.known else self.work.constants[var])
        return None

    def _note(self, equation: Equation) -> None:
        for result, var in enumerate(equation.outputs):
            self.producers[var] = equation
            if var.shape and (operand := edited_operand(equation, result)) is not None:
                self.origins[var] = self.origins.get(equation.inputs[operand], equation.inputs[operand])
        self._evaluate(equation)

    def _evaluate(self, equation: Equation) -> None:
        primitive, inputs = equation.primitive, equation.inputs
        if not (isinstance(primitive, Elementwise) or primitive is convert_p):
            return
        (out,), values = equation.outputs, list(map(self.value, inputs))
        if out.shape or not (out.dtype == BOOL or (primitive is convert_p and out.dtype == INT64)):
            return
        if primitive is where and (values[0] is not None or values[1] == values[2]):
            values = [values[1 if values[0] else 2]] * 3
        if None not in values:
            operands = (np.array(x, var.dtype) for x, var in zip(values, inputs, strict=True))
            self.known[out] = int(primitive(*operands, **equation.params))

    def given(self, index: Var, outcome: int) -> Path:
        """The path on which a flag or an index has this value."""
        path = self.fork()
        path.known[index] = outcome
        if (made := self.producers.get(index)) and made.primitive is convert_p:
            path.known.update({var: outcome for var in made.inputs if var.dtype == BOOL})
        for equation in self.producers.values():
            path._evaluate(equation)
        return path

    def closed(self, inputs: Sequence[Var], block: Block) -> Tape:
        constants = {var: x for var, x in self.work.constants.items() if var not in inputs}
        return Tape(list(inputs), constants, *block).pruned(block.outputs)

    def branch(self, index: Var, blocks: Sequence[Block]) -> Block:
        """One of the blocks. A result is left out if it is the same as another, or as an operand, in all."""
        if len(blocks) == 1:
            return blocks[0]
        columns = list(zip(*(block.outputs for block in blocks), strict=True))
        made = {var for block in blocks for each in block.equations for var in each.outputs}
        results = {key: Var(key[0]) for key in columns if len(set(key)) > 1 or key[0] in made}
        tapes = [
            self.closed((), Block(block.equations, [key[k] for key in results]))
            for k, block in enumerate(blocks)
        ]
        read = (var for tape in tapes for each in tape.equations for var in each.inputs)
        free = [
            var
            for var in dict.fromkeys([*read, *(var for key in results for var in key)])
            if var not in made and (var.shape or var not in self.work.constants)
        ]
        tapes = [self.closed(free, Block(tape.equations, tape.outputs)) for tape in tapes]
        equations = []
        if index.dtype != INT64:
            equations.append(
                Equation(convert_p, (index,), (index := Var(Spec((), INT64)),), {"dtype": INT64})
            )
        params = {"branches": tuple(map(schedule_reads, as_edits(tapes)))}
        equations.append(Equation(cond_p, (index, *free), tuple(results.values()), params))
        return Block(equations, [results.get(key, key[0]) for key in columns])

    def _side(self, equation: Equation, outcome: int) -> Block:
        """One branch of a `cond`, without the writes that `as_edits` gave it."""
        tape = equation.params["branches"][outcome]
        equations, outputs = spliced(tape, equation.inputs[1:], self.work.constants)
        copies = {each.outputs[0]: each.inputs[1] for each in equations if choices.overwrites_all(each)}
        return Block(equations, [copies.get(var, var) for var in outputs])

    def _taken(self, equation: Equation, outcome: int) -> Block:
        """One branch, to stand in place of its `cond`. A `where` hides each small constant that it gives."""
        (equations, outputs), flag = self._side(equation, outcome), Var(Spec((), BOOL))
        equations.append(Equation(convert_p, equation.inputs[:1], (flag,), {"dtype": BOOL}))
        for j, var in enumerate(outputs):
            if var in self.work.constants and var.size < COSTLY_TO_COPY:
                outputs[j] = Var(var)
                equations.append(Equation(where, (flag, var, var), (outputs[j],), {}))
        return Block(equations, outputs)

    def _each_way(self, index: Var, blocks: Sequence[Block], finish: Finish | None = None) -> Block:
        """A branch to each of the blocks, which is split in the knowledge that it was taken."""
        paths = [self.given(index, k) for k in range(len(blocks))]
        blocks = [path.split(block, finish) for path, block in zip(paths, blocks, strict=True)]
        found = self.branch(index, blocks)
        for j, var in enumerate(found.outputs):
            value, *others = {path.value(block.outputs[j]) for path, block in zip(paths, blocks, strict=True)}
            if value is not None and not others:
                self.known[var] = value
        return found

    def _folded(self, equation: Equation) -> Block | None:
        """What stands for an equation whose choice is decided."""
        inputs = equation.inputs
        if equation.primitive is cond_p and (outcome := self.value(inputs[0])) is not None:
            return self._taken(equation, outcome)
        if equation.primitive is where and (outcome := self.value(inputs[0])) is not None:
            taken = inputs[1 if outcome else 2]
            is_flag = taken.dtype == BOOL and not equation.outputs[0].shape
            if choices.is_selection(equation) or (is_flag and taken not in self.work.constants):
                return Block([], [taken])
        return Block([], [inputs[1]]) if choices.is_selection(equation) and inputs[1] is inputs[2] else None

    def _inside(self, equation: Equation) -> Block | None:
        """A loop or a branch, with the choices inside it dealt with."""
        if getattr(equation.primitive, "loops", False):
            return self.work.rewrite_loop(self, equation)
        if equation.primitive is not cond_p:
            return None
        large = [var for var in equation.inputs if var.size >= self.least]
        if not choices.holds_choices(equation) and len(set(large)) == len(large):
            return None
        outcomes = range(len(equation.params["branches"]))
        return self._each_way(equation.inputs[0], [self._side(equation, k) for k in outcomes])

    def _reach(self, equations: list[Equation], chosen: list[Var]) -> tuple[int, set[Var]]:
        """How many equations it takes to use what the first has chosen, and the edits and views of that."""
        followed, end = set(chosen), 1
        for position, each in enumerate(equations[1:], 2):
            if not followed.isdisjoint(each.inputs):
                end = position
                for result, var in enumerate(each.outputs):
                    operand = 0 if each.primitive.moves else edited_operand(each, result)
                    if operand is not None and each.inputs[operand] in followed and var.size >= self.least:
                        followed.add(var)
        return end, followed

    def _duplicated(self, block: Block, finish: Finish | None = None) -> Block:
        """The block, once for each outcome of its first equation."""
        choice = block.equations[0]
        count = len(choice.params["branches"]) if choice.primitive is cond_p else 2
        return self._each_way(choice.inputs[0], [block] * count, finish)

    def split(self, block: Block, finish: Finish | None = None) -> Block:
        """The block with no choices but those between its outputs. `finish` ends each path through those."""
        done: list[Equation] = []
        # The loops and branches whose insides have been seen to. Renaming keeps their parameters.
        seen: dict[int, object] = {}
        while block.equations:
            equation, rest = block.equations[0], Block(block.equations[1:], block.outputs)
            live = rest.reads()
            if live.isdisjoint(equation.outputs) and not is_effectful(equation):
                block = rest
                continue
            found = self._folded(equation)
            if not found and id(equation.params) not in seen and (found := self._inside(equation)):
                seen |= {id(each.params): each for each in found.equations}
            if found:
                block = _replaced(equation.outputs, found, rest)
                continue
            if chosen := choices.chosen(equation, live, self.least):
                end, followed = self._reach(block.equations, chosen)
                if finish and not followed.isdisjoint(block.outputs):
                    found = self._duplicated(block, finish)
                    return Block([*done, *found.equations], found.outputs)
                if end > 1:
                    part, rest = block.equations[:end], Block(block.equations[end:], block.outputs)
                    live = rest.reads()
                    results = [var for each in part for var in each.outputs if var in live]
                    found = self._duplicated(Block(part, results))
                    seen |= {id(each.params): each for each in found.equations}
                    block = _replaced(results, found, rest)
                    continue
            self._note(equation)
            done.append(equation)
            block = rest
        last = finish(self, block.outputs) if finish else block
        return Block([*done, *last.equations], last.outputs)


def _replaced(results: Sequence[Var], first: Block, rest: Block) -> Block:
    """`first` and then `rest`, which has the outputs of `first` in place of `results`."""
    names = dict(zip(results, first.outputs, strict=True))
    return Block([*first.equations, *renamed(rest.equations, names)], [names.get(x, x) for x in rest.outputs])
