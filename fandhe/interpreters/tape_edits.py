"""Reading and rearranging tapes without running them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import wraps
from itertools import compress, count
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

from fandhe.core import dtypes
from fandhe.core.primitive import Flags
from fandhe.core.spec import Value
from fandhe.core.tape import Equation, Tape, Var, tapes_in

P = ParamSpec("P")
R = TypeVar("R")

# Each new batch size derives another tape. Past this many on one tape, the oldest goes.
MOST_KEPT = 256


def cached(derive: Callable[Concatenate[Tape, P], R]) -> Callable[Concatenate[Tape, P], R]:
    """Keeps what a function derives from a tape on that tape. Its other arguments must be hashable."""

    @wraps(derive)
    def lookup(tape: Tape, /, *args: P.args, **kwargs: P.kwargs) -> R:
        key = (derive, args, *kwargs.items())
        found: R | None = tape.derived.get(key)
        if found is None:
            for old in [each for each in list(tape.derived) if type(each) is tuple][: 1 - MOST_KEPT]:
                tape.derived.pop(old, None)
            found = tape.derived[key] = derive(tape, *args, **kwargs)
        return found

    return lookup


def all_equations(tape: Tape) -> Iterator[Equation]:
    """Those of the tape, and of the tapes inside it."""
    for equation in tape.equations:
        yield equation
        for inner in tapes_in(equation.params):
            yield from all_equations(inner)


def dependents(tape: Tape, sources: Flags, *, smooth: bool = False) -> set[Var]:
    """The variables that the flagged inputs may affect: with `smooth`, by way of a derivative."""
    found = set(compress(tape.inputs, sources))
    for equation in tape.equations:
        if not found.isdisjoint(equation.inputs) and (equation.primitive.differentiable or not smooth):
            found.update(var for var in equation.outputs if dtypes.is_inexact(var.dtype) or not smooth)
    return found


def excerpt(tape: Tape, given: Sequence[Var], outputs: Sequence[Var]) -> Tape:
    """The part of a tape that computes `outputs`. Its inputs are those of `given` that it reads.

    Side effects, and checks that the outputs do not depend on, are left out, so it is for work that has been
    done before.
    """
    known, live, equations = set(given), set(outputs), []
    for equation in reversed(tape.equations):
        if any(var in live and var not in known for var in equation.outputs):
            live.update(equation.inputs)
            equations.append(equation)
    constants = {var: value for var, value in tape.constants.items() if var in live}
    return Tape([var for var in given if var in live], constants, equations[::-1], list(outputs)).silenced


def rewired(tape: Tape, inputs: Iterable[Var], outputs: Iterable[Var]) -> Tape:
    """The same equations between other ends."""
    return Tape(list(inputs), tape.constants, tape.equations, list(outputs))


def share_captured(recorded: Sequence[tuple[Tape, Sequence[Value]]]) -> tuple[list[Tape], list[Value]]:
    """Results of `record`, as tapes that all start with the same captured values, and those values."""

    def keyed(captured: Sequence[Value]) -> dict[tuple[int, int], Value]:
        """A tape may take one value in several inputs, once common subexpressions have been merged."""
        repeats: defaultdict[int, Iterator[int]] = defaultdict(count)
        return {(id(value), next(repeats[id(value)])): value for value in captured}

    values = {key: value for _, captured in recorded for key, value in keyed(captured).items()}
    tapes = []
    for tape, captured in recorded:
        own = dict(zip(keyed(captured), tape.inputs, strict=False))
        leading = [own.get(key) or Var(value) for key, value in values.items()]
        tapes.append(rewired(tape, [*leading, *tape.inputs[len(captured) :]], tape.outputs))
    return tapes, list(values.values())


def consume(tape: Tape, args: list[Value]) -> list[Value]:
    """`tape(*args)`, emptying `args` first, so that a value held only there can be updated in place."""

    def drained() -> Iterator[Value]:
        yield from args
        args.clear()

    return tape.replay(cast(Any, drained()), Equation.apply)


def renamed(equations: Iterable[Equation], names: Mapping[Var, Var]) -> list[Equation]:
    """The equations, reading other variables in place of some."""
    return [
        each
        if names.keys().isdisjoint(each.inputs)
        else replace(each, inputs=tuple(names.get(var, var) for var in each.inputs))
        for each in equations
    ]


def spliced(tape: Tape, args: Sequence[Var], constants: dict[Var, Value]) -> tuple[list[Equation], list[Var]]:
    """The equations and outputs of a tape, for use in another: on `args`, with new names for the rest.

    Its constants are added to `constants`. Unlike a replay, this computes nothing from them.
    """
    names = dict(zip(tape.inputs, args, strict=True)) | {var: Var(var) for var in tape.constants}
    constants.update({names[var]: value for var, value in tape.constants.items()})
    equations = []
    for each in tape.equations:
        inputs, outputs = tuple(map(names.__getitem__, each.inputs)), tuple(map(Var, each.outputs))
        names.update(zip(each.outputs, outputs, strict=True))
        equations.append(replace(each, inputs=inputs, outputs=outputs))
    return equations, [names[var] for var in tape.outputs]
