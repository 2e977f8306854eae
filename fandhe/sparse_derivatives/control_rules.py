"""How sets pass through calls, branches and loops. A loop of known length stays a loop, and is compiled."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from fandhe.control.call import Barrier, CompiledCall, call_p
from fandhe.control.curvature.marks import FirstDerivative
from fandhe.control.for_loop import for_p, for_values, scan_as_for
from fandhe.control.in_place import edited_operand
from fandhe.control.scan import scan_p
from fandhe.control.switch import cond_p, switch_values
from fandhe.control.while_loop import while_p, while_values
from fandhe.core.dtypes import INT64
from fandhe.core.spec import Value
from fandhe.core.tape import Equation, Var, record
from fandhe.core.trace import Tracer
from fandhe.interpreters import tape_edits
from fandhe.interpreters.flags import Values, fixed_point, groups
from fandhe.primitives import layout
from fandhe.sparse_derivatives import index_sets
from fandhe.sparse_derivatives.dependence import Abstract, Interpreter, Sets, ids_of, is_known, joined, rule

Results = list[Abstract]

_KNOWN, _UNKNOWN, _MOVING = range(3)
# In a loop, a branch that writes to a larger array must not cost its whole size.
_SMALL = 64


class _Widened(Exception):
    """The results are of wider kinds than a loop or a branch was being recorded for."""


class _Unbounded(Exception):
    """A loop's condition depends on the inputs."""


def _kind(x: Abstract) -> int:
    return _MOVING if isinstance(x, Sets) else _UNKNOWN if x is None else _KNOWN


class _Layout:
    """How the results of a loop or a branch are held as flat values. An unknown one takes none."""

    def __init__(self, variables: Sequence[Var], kinds: list[int]) -> None:
        self.variables, self.kinds = variables, kinds

    def pack(self, values: Sequence[Abstract]) -> list[Value]:
        if (wider := list(map(max, self.kinds, map(_kind, values)))) != self.kinds:
            self.kinds = wider
            raise _Widened(self)
        triples = zip(self.kinds, values, self.variables, strict=True)
        return [x if kind == _KNOWN else ids_of(x, var) for kind, x, var in triples if kind != _UNKNOWN]

    def unpack(self, values: Values) -> Results:
        rest = iter(values)
        return [None if kind == _UNKNOWN else Sets(next(rest)) if kind else next(rest) for kind in self.kinds]

    def settle(self, run: Callable[[], Values]) -> Results:
        """Records again until the kinds hold."""
        while True:
            try:
                return self.unpack(run())
            except _Widened as signal:
                if signal.args[0] is not self:
                    raise


@rule(CompiledCall)
def _call(interpreter: Interpreter, equation: Equation, *args: Abstract) -> Results:
    return interpreter.run(equation.params["tape"], args)


@rule(Barrier, FirstDerivative)
def _identity(interpreter: Interpreter, equation: Equation, *args: Abstract) -> Results:
    return list(args[: len(equation.outputs)])


@rule(scan_p)
def _scan(interpreter: Interpreter, equation: Equation, *args: Abstract) -> Any:
    return interpreter.inline(equation, scan_as_for, args)


@rule(for_p)
def _for(interpreter: Interpreter, equation: Equation, *args: Abstract) -> Any:
    if not is_known(args[0]):
        return interpreter.inline(equation, for_p.expand, args)
    body, (consts, carry) = equation.params["body"], groups(args, equation.params["num_consts"])
    state = _Layout(equation.outputs, list(map(_kind, carry)))

    def step(k: Value, values: Values) -> list[Value]:
        # A loop of no steps is recorded too.
        inner = interpreter.but(step=k, is_uncertain=True)
        return state.pack(inner.run(body, [k, *consts[1:], *state.unpack(values)]))

    return state.settle(lambda: for_values(step, args[0], state.pack(carry), equation.params["reverse"]))


def _any_number_of_steps(interpreter: Interpreter, equation: Equation, *args: Abstract) -> Results:
    """Each element of the carry gets a set that holds its first value's and, in a cycle, its next one's."""
    body, (consts, carry) = equation.params["body"], groups(args, equation.params["num_consts"])
    in_consts, in_carry = groups(tuple(isinstance(x, Sets) for x in args), len(consts))

    def reached(flags: tuple[bool, ...]) -> tuple[bool, ...]:
        return tuple(
            map(tape_edits.dependents(body, in_consts + flags, smooth=True).__contains__, body.outputs)
        )

    triples = zip(fixed_point(in_carry, reached), carry, equation.outputs, strict=True)
    state = [
        Sets(index_sets.opened(ids_of(x, var), interpreter.step)) if flag else None
        for flag, x, var in triples
    ]
    for old, new in zip(state, interpreter.but(is_uncertain=True).run(body, [*consts, *state]), strict=True):
        if old is not None and isinstance(new, Sets):
            index_sets.close(old.ids, new.ids)
    return state


@rule(while_p)
def _while(interpreter: Interpreter, equation: Equation, *args: Abstract) -> Results:
    params, (consts, carry) = equation.params, groups(args, equation.params["num_consts"])
    state = _Layout(equation.outputs, list(map(_kind, carry)))

    def holds(_: Values, values: Values) -> list[Value]:
        (flag,) = interpreter.but(second_order=False).run(
            params["cond"], [*consts, *state.unpack(values[1:])]
        )
        if not is_known(flag):
            raise _Unbounded
        return [flag]

    def step(_: Values, values: Values) -> list[Value]:
        inner = interpreter.but(step=values[0], is_uncertain=True)
        return [values[0] + 1, *state.pack(inner.run(params["body"], [*consts, *state.unpack(values[1:])]))]

    def compiled() -> Values:
        start = [layout.full((), 0, INT64), *state.pack(carry)]
        tape, captured = record("sparsity", lambda *xs: while_values(holds, step, (), xs, None)[1:], start)
        return list(call_p(*captured, *start, tape=tape))

    try:
        return state.settle(compiled)
    except _Unbounded:
        return _any_number_of_steps(interpreter, equation, *args)


def _any_branch(interpreter: Interpreter, equation: Equation, *args: Abstract) -> Results:
    """Unites the branches. An array that they edit in place goes through one after the other instead."""
    sources = [edited_operand(equation, j) for j in range(len(equation.outputs))]
    threaded = {
        j: i - 1
        for j, i in enumerate(sources)
        if i and sources.count(i) == 1 and interpreter.step is not None and equation.outputs[j].size > _SMALL
    }
    inner = interpreter.but(is_uncertain=True, writes_weakly=interpreter.writes_weakly or bool(threaded))
    operands, results = list(args), []
    for branch in equation.params["branches"]:
        results.append(inner.run(branch, operands))
        for j, i in threaded.items():
            # What one branch wrote is no constant for the next.
            operands[i] = results[-1][j] if isinstance(results[-1][j], Sets) else None
    columns = enumerate(zip(zip(*results, strict=True), equation.outputs, strict=True))
    return [operands[threaded[j]] if j in threaded else joined(column, var) for j, (column, var) in columns]


@rule(cond_p)
def _cond(interpreter: Interpreter, equation: Equation, index: Abstract, *args: Abstract) -> Results:
    branches = equation.params["branches"]
    if not is_known(index):
        return _any_branch(interpreter, equation, *args)
    if not isinstance(index, Tracer):
        return interpreter.run(branches[int(index)], args)
    out = _Layout(equation.outputs, [_KNOWN] * len(equation.outputs))
    operands = _Layout(equation.inputs[1:], list(map(_kind, args)))

    def taken(k: int, *values: Value) -> list[Value]:
        return out.pack(interpreter.run(branches[k], operands.unpack(values)))

    each = [functools.partial(taken, k) for k in range(len(branches))]
    return out.settle(lambda: switch_values(index, each, operands.pack(args)))
