"""Stacks the arrays that a loop chooses between in one array, the pool, and carries their row numbers.

A choice or an exchange then moves integers, and a read or a write indexes the pool. This suits any number of
arrays and choices. But the compiler no longer sees that two arrays are distinct, so `rotation` goes first.

Rows are copied on write: a write first moves its array to a free row if another name has the same one, and
will still be read. Names that are one array in Python are not, since each gets the result of the write.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce
from operator import or_
from typing import Any

import numpy as np

from fandhe.control.call import call_p
from fandhe.control.copies import choices
from fandhe.control.copies.splitting import Block
from fandhe.control.in_place import READS, as_read
from fandhe.control.switch import Branch, cond_p, switch_values
from fandhe.core.dtypes import INT64
from fandhe.core.spec import Spec, Value
from fandhe.core.tape import Equation, Tape, Var, record, tapes_in
from fandhe.core.trace import Tracer
from fandhe.interpreters import tape_edits
from fandhe.interpreters.flags import Values, groups
from fandhe.interpreters.higher_order import HigherOrder
from fandhe.primitives import concatenation, layout, reduction
from fandhe.primitives.elementwise import where
from fandhe.primitives.indexing import gather_p, scatter_p
from fandhe.primitives.layout import reshape_p
from fandhe.primitives.windows import gather_window_p, scatter_window_p

_ROW = Spec((), INT64)


@dataclass(eq=False)
class _Pool:
    """`like` has the shape of a row. The first rows have the `constants`, by their ids."""

    like: Var
    rows: int = 0
    constants: dict[int, Value] = field(default_factory=dict)
    most_in_use: int = 0


# A row that a name has, and whether that name will be read.
Claim = tuple[_Pool, Value, Value]
Contents = dict[_Pool, Value]


def _is_followed(equation: Equation) -> bool:
    return equation.primitive in (cond_p, call_p) or getattr(equation.primitive, "loops", False)


def _all_tapes(equation: Equation) -> Iterator[Tape]:
    for tape in tapes_in(equation.params) if _is_followed(equation) else ():
        yield tape
        for each in tape.equations:
            yield from _all_tapes(each)


def _links(equation: Equation) -> Iterator[Sequence[Var]]:
    """The variables that must be in one pool, if any of them is."""
    primitive, inputs, outputs = equation.primitive, equation.inputs, equation.outputs
    if choices.is_selection(equation):
        yield *inputs[1:], *outputs
    elif choices.overwrites_all(equation):
        yield inputs[1], *outputs
    elif primitive in READS or primitive is reshape_p:
        yield inputs[0], *outputs
    elif isinstance(primitive, HigherOrder) and _is_followed(equation):
        tapes, carry = tapes_in(equation.params), primitive.carry(equation.params)
        operands = inputs[: carry.stop] if primitive.loops else inputs[primitive.steered :]
        yield from zip(operands, *(tape.inputs for tape in tapes), strict=False)
        results = outputs[: len(carry)] if primitive.loops else outputs
        yield from zip(results, *(x.outputs for x in primitive.bodies(equation.params)), strict=False)
        yield from zip(inputs[carry.start : carry.stop], outputs, strict=False)


def _pools(loop: Equation, copied: Sequence[Var]) -> dict[Var, _Pool]:
    tapes, neighbours = list(_all_tapes(loop)), defaultdict[Var, list[Var]](list)
    for each in (loop, *(each for tape in tapes for each in tape.equations)):
        for linked in _links(each):
            for var in linked:
                neighbours[var] += linked
    pools = dict[Var, _Pool]()
    for seed in copied:
        pool, waiting = _Pool(seed), [seed]
        while waiting:
            if (var := waiting.pop()) not in pools:
                pools[var] = pool
                waiting += neighbours[var]
    for tape in tapes:
        for var in (var for var in tape.constants if var in pools):
            pools[var].constants[id(tape.constants[var])] = tape.constants[var]
    return pools


def _in_row(read: Equation, row: Value, indices: Values) -> tuple[list[Value], dict[str, Any]]:
    """The indices, window and axes that reach, in a row of a pool, what this reads of an array."""
    if read.primitive is gather_p:
        window = (0,) * len(indices) + tuple(map(range, read.inputs[0].shape[len(indices) :]))
        axes = tuple(range(len(indices)))
    else:
        window, axes = read.params["window"], read.params.get("axes", ())
    row = layout.reshape(row, (1,) * (indices[0].ndim if indices else 0))
    return [row, *indices], {"window": (0, *window), "axes": (0, *(axis + 1 for axis in axes))}


def _stored(whole: Value, row: Value, value: Value) -> Value:
    return scatter_p(whole, layout.reshape(value, whole.shape[1:]), row, add=False, unique=True)


def only_if(flag: Value, change: Branch, values: Values) -> list[Value]:
    return switch_values(flag, [lambda *same: same, change], values)


class _Replay:
    """One run of a tape, in which a variable of a pool has the number of its row for a value."""

    def __init__(self, tape: Tape, pools: dict[Var, _Pool], contents: Contents, outer: list[Claim]) -> None:
        self.tape, self.pools, self.contents, self.outer = tape, pools, dict(contents), outer
        self.values = {
            var: np.array(list(pools[var].constants).index(id(x)), INT64) if var in pools else x
            for var, x in tape.constants.items()
        }
        self.position = -1
        self.uses = defaultdict[Var, list[int]](list)
        for position, each in enumerate(tape.equations):
            for var in each.inputs[choices.overwrites_all(each) :]:
                self.uses[var].append(position)

    def _is_read_later(self, var: Var, found: dict[Var, Value]) -> Value:
        """It is traced where that depends on a selection whose flag has been computed."""
        if var not in found:
            terms: list[Value] = [np.array(var in self.tape.outputs)]
            for use in (self.tape.equations[at] for at in self.uses[var] if at > self.position):
                passes = use.primitive is reshape_p or choices.is_selection(use)
                terms.append(self._is_read_later(use.outputs[0], found) if passes else np.array(True))
                if choices.is_selection(use) and (flag := self.values.get(use.inputs[0])) is not None:
                    sides = zip(use.inputs[1:], (flag, ~flag), strict=True)
                    terms[-1] = terms[-1] & reduce(or_, (x for side, x in sides if side is var))
            traced = [x for x in terms if isinstance(x, Tracer)]
            is_sure = any(x for x in terms if not isinstance(x, Tracer))
            found[var] = np.array(is_sure) if is_sure or not traced else reduce(or_, traced)
        return found[var]

    def _claims(self) -> list[Claim]:
        found = dict[Var, Value]()
        own = (
            (self.pools[var], row, self._is_read_later(var, found))
            for var, row in self.values.items()
            if var in self.pools and var not in self.tape.constants
        )
        return [*self.outer, *(each for each in own if isinstance(each[2], Tracer) or each[2])]

    def _free_row(self, pool: _Pool, claims: list[Claim]) -> Value:
        rows = [row for each, row, _ in claims if each is pool]
        pool.most_in_use = max(pool.most_in_use, len(rows) + 1)
        numbers = np.arange(len(rows) + 1, dtype=INT64)
        return reduction.argmax_p(~reduce(or_, (row == numbers for row in rows), numbers < 0), axis=0)

    def whole(self, var: Var) -> Value:
        if var not in self.pools:
            return self.values[var]
        return layout.reshape(gather_p(self.contents[self.pools[var]], self.values[var]), var.shape)

    def define(self, variables: Sequence[Var], values: Values) -> None:
        for var, value in zip(variables, values, strict=True):
            if pool := self.pools.get(var):
                self.values[var] = self._free_row(pool, self._claims())
                self.contents[pool] = _stored(self.contents[pool], self.values[var], value)
            else:
                self.values[var] = value

    def _own_row(self, var: Var) -> Value:
        """That of an array which is about to be written to."""
        pool, row, claims = self.pools[var], self.values[var], self._claims()
        clashes = [(row == other) & is_read for each, other, is_read in claims if each is pool]
        if not clashes:
            return row

        def moved(whole: Value, row: Value) -> list[Value]:
            free = self._free_row(pool, claims)
            return [_stored(whole, free, gather_p(whole, row)), free]

        self.contents[pool], row = only_if(reduce(or_, clashes), moved, [self.contents[pool], row])
        return row

    def _read(self, read: Equation) -> Value:
        x, *indices = read.inputs
        places, params = _in_row(read, self.values[x], list(map(self.whole, indices)))
        whole = self.contents[self.pools[x]]
        shape = (whole.shape[0], *read.params.get("shape", x.shape))
        return gather_window_p(whole, *places, shape=shape, **params)

    def _write(self, write: Equation) -> Value:
        x, *rest = write.inputs
        (part, *indices), pool = map(self.whole, rest), self.pools[x]
        row = self._own_row(x)
        places, params = _in_row(as_read(write), row, indices)
        params |= {"add": write.params["add"], "unique": write.params.get("unique", True)}
        shape = self.contents[pool].shape
        whole = scatter_window_p(
            layout.reshape(self.contents[pool], (shape[0], *x.shape)), part, *places, **params
        )
        self.contents[pool] = layout.reshape(whole, shape)
        return row

    def _branch(self, equation: Equation) -> Values:
        (index, *args), claims = map(self.values.__getitem__, equation.inputs), self._claims()
        used = self._used_by(equation)

        def branch(tape: Tape) -> list[Value]:
            inner = _Replay(tape, self.pools, self.contents, claims)
            return [*inner.run(args), *map(inner.contents.__getitem__, used)]

        outs = switch_values(index, [partial(branch, tape) for tape in equation.params["branches"]], ())
        self.contents.update(zip(used, outs[len(equation.outputs) :], strict=True))
        return outs[: len(equation.outputs)]

    def _used_by(self, equation: Equation) -> list[_Pool]:
        """The pools that it may write to."""
        found = [var for tape in _all_tapes(equation) for var in _stored_by(tape)]
        if "length" in equation.params:
            found += equation.params["body"].inputs[
                equation.params["num_consts"] + equation.params["num_carry"] :
            ]
        return list(dict.fromkeys(self.pools[var] for var in found if var in self.pools))

    def _loop(self, equation: Equation) -> None:
        loop, params = equation.primitive, equation.params
        assert isinstance(loop, HigherOrder)
        carry, used, body = loop.carry(params), self._used_by(equation), params["body"]
        operands = [self.values[var] for var in equation.inputs[: carry.stop]]
        xs = list(map(self.whole, equation.inputs[carry.stop :]))
        fixed = (var for var in equation.inputs[: carry.start] if var in self.pools)
        claims = [*self._claims(), *((self.pools[var], self.values[var], np.True_) for var in fixed)]

        def step(tape: Tape, *values: Value) -> list[Value]:
            args, contents, rows = groups(values, carry.stop, len(used))
            inner = _Replay(tape, self.pools, self.contents | dict(zip(used, contents, strict=True)), claims)
            outs = inner.run(args, rows, len(carry) if tape is body else 0)
            kept = map(inner.contents.__getitem__, used if tape is body else ())
            return [*outs[: len(carry)], *kept, *outs[len(carry) :]]

        names = [name for name in ("cond", "body") if name in params]
        contents = list(map(self.contents.__getitem__, used))
        specs = [*operands, *contents, *body.inputs[carry.stop :]]
        tapes, captured = tape_edits.share_captured(
            [record(loop.name, partial(step, params[name]), specs) for name in names]
        )
        for name, tape in zip(names, tapes, strict=True):
            extra, consts, rest = groups(tape.inputs, len(captured), carry.start)
            tape = tape_edits.rewired(tape, [*consts, *extra, *rest], tape.outputs)
            params = params | {name: tape.pruned(tape.outputs)}
        params |= {"num_consts": carry.start + len(captured)}
        params |= {"num_carry": len(carry) + len(used)} if "num_carry" in params else {}
        outs = loop(*operands[: carry.start], *captured, *operands[carry.start :], *contents, *xs, **params)
        last, changed, stacked = groups(outs, len(carry), len(used))
        self.values.update(zip(equation.outputs, last, strict=False))
        self.contents.update(zip(used, changed, strict=True))
        self.define(equation.outputs[len(carry) :], stacked)

    def _apply(self, equation: Equation) -> None:
        primitive, inputs, outputs = equation.primitive, equation.inputs, equation.outputs
        is_pooled = bool(outputs) and outputs[0] in self.pools
        if _is_followed(equation) and self._reaches_pools(equation):
            if primitive is cond_p:
                self.values.update(zip(outputs, self._branch(equation), strict=True))
            elif primitive is call_p:
                inner = _Replay(equation.params["tape"], self.pools, self.contents, self._claims())
                self.values.update(zip(outputs, inner.run([self.values[x] for x in inputs]), strict=True))
                self.contents = inner.contents
            else:
                self._loop(equation)
        elif is_pooled and choices.is_selection(equation):
            self.values[outputs[0]] = where(*map(self.values.__getitem__, inputs))
        elif is_pooled and (primitive is reshape_p or choices.overwrites_all(equation)):
            self.values[outputs[0]] = self.values[inputs[-1]]
        elif is_pooled and primitive in READS:
            self.values[outputs[0]] = self._write(equation) if inputs[1].size else self.values[inputs[0]]
        elif primitive in READS.values() and inputs[0] in self.pools and outputs[0].size:
            self.define(outputs, [self._read(equation)])
        else:
            self.define(outputs, equation.apply(*map(self.whole, inputs)))

    def _reaches_pools(self, equation: Equation) -> bool:
        inside = (var for tape in _all_tapes(equation) for var in (*tape.inputs, *tape.outputs))
        return bool(self._used_by(equation)) or not self.pools.keys().isdisjoint(inside)

    def run(self, args: Values, rows: Values = (), count: int | None = None) -> list[Value]:
        """`rows` are the last inputs, as arrays. The outputs after the first `count` are arrays too."""
        tape = self.tape
        self.values.update(zip(tape.inputs, args, strict=False))
        self.define(tape.inputs[len(args) :], rows)
        for self.position, equation in enumerate(tape.equations):
            self._apply(equation)
        named = tape.outputs[:count]
        return [*map(self.values.__getitem__, named), *map(self.whole, tape.outputs[len(named) :])]


def _stored_by(tape: Tape) -> Iterator[Var]:
    """The results that would change their pool, if they had one."""
    for each in tape.equations:
        if "length" in each.params and _is_followed(each):
            yield from each.params["body"].inputs[each.params["num_consts"] + each.params["num_carry"] :]
            yield from each.outputs[each.params["num_carry"] :]
        elif not (
            _is_followed(each)
            or each.primitive is reshape_p
            or choices.is_selection(each)
            or choices.overwrites_all(each)
        ):
            yield from each.outputs


def in_pools(loop: Equation, copied: Sequence[Var], constants: dict[Var, Value]) -> Block:
    """The loop, with pools for the variables that it `copied` and for all that they may be."""
    pools = _pools(loop, copied)
    alone = Tape(list(dict.fromkeys(loop.inputs)), {}, [loop], list(loop.outputs))

    def function(*args: Value) -> list[Value]:
        given, contents, claims = dict(zip(alone.inputs, args, strict=True)), Contents(), list[Claim]()
        for pool in dict.fromkeys(pools.values()):
            arrays = list(pool.constants.values())
            claims += [(pool, np.array(row, INT64), np.True_) for row in range(len(arrays))]
            for var in (var for var in given if pools.get(var) is pool):
                arrays.append(given[var])
                given[var] = np.array(len(arrays) - 1, INT64)
            pool.rows = max(pool.most_in_use, len(arrays), 1)
            arrays += [layout.zeros(pool.like)] * (pool.rows - len(arrays))
            contents[pool] = concatenation.stack([layout.reshape(x, pool.like.shape) for x in arrays], 0)
        return _Replay(alone, pools, contents, claims).run(list(given.values()), count=0)

    # The first run finds how many rows are in use at once.
    tape = record("jit", function, alone.inputs)[0]
    if any(pool.most_in_use > pool.rows for pool in pools.values()):
        tape = record("jit", function, alone.inputs)[0]
    return Block(*tape_edits.spliced(tape, alone.inputs, constants))
