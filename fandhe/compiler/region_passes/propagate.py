"""Propagates values and ranges through a region, which removes checks, clamps, wraps and dead branches.

It also replaces induction variables, unrolls short loops and turns cheap branches into selections. Every
variable is made anew, so other passes may repeat or move a definition, as long as this one runs after them.
"""

from __future__ import annotations

import copy
from collections.abc import Iterable
from dataclasses import replace
from itertools import combinations, pairwise

from fandhe.compiler.ir import Nest, regions
from fandhe.compiler.ir.expressions import INT64_RANGE, Expr, apply, code_size, literal, load, variable, walk
from fandhe.compiler.ir.indices import combine, fixed, shift, terms
from fandhe.compiler.ir.regions import Carry, Continue, Guard, If, Let, Loop, Merge, Reserve, Statement, Write
from fandhe.compiler.region_passes import folding
from fandhe.compiler.region_passes.ranges import Facts, are_neighbours, constant_of, is_bounded, minus
from fandhe.core.dtypes import BOOL, INT64
from fandhe.primitives.arithmetic import bitwise_invert, less, less_equal, maximum
from fandhe.primitives.elementwise import Elementwise, where

# A loop with no count would take years to come this far.
_MOST_STEPS = 1 << 56
# A loop of this many steps is unrolled, if that makes no more than so much code.
_FEW_STEPS = 4
_UNROLLED_CODE = 200
# Both branches are computed if together they cost no more than this.
_CHEAP = 8
_MOST_ROUNDS = 8


def _stride(carry: Carry) -> int | None:
    """The constant by which a carry grows at each step, if it is an induction variable."""
    if carry.following is carry.variable:
        return 0
    return constant_of(minus(carry.following, carry.variable)) if carry.variable.dtype == INT64 else None


def _unrolls(loop: Loop, steps: int) -> bool:
    if steps > _FEW_STEPS or any(isinstance(each, (Loop, Nest)) for each in regions.flattened(loop.body)):
        return steps == 1
    return steps == 1 or steps * sum(code_size(x.cost) for x in regions.expressions([loop])) <= _UNROLLED_CODE


def _threaded(body: list[Statement]) -> list[Statement] | None:
    """Jump threading: `while a and b` leaves the loop as soon as `a` fails, so its steps know both."""
    for i, (branch, test) in enumerate(pairwise(body)):
        if not (isinstance(branch, If) and isinstance(test, Continue)):
            continue
        outcome = next((merge for merge in branch.merges if merge.result is test.condition), None)
        for stays, leaves in ((1, 2), (2, 1)):
            if outcome and outcome[leaves] is literal(False, BOOL) and not regions.blocks(branch)[leaves - 1]:
                goes_on = branch.condition if stays == 1 else apply(bitwise_invert, branch.condition)
                results = [Let(merge.result, merge[stays]) for merge in branch.merges]
                rest = [Continue(goes_on), *regions.blocks(branch)[stays - 1], *results, *body[i + 1 :]]
                return [*body[:i], *rest]
    return None


def _ends(loop: Loop) -> tuple[Elementwise, Expr, Expr] | None:
    """The comparison that alone ends a loop, and its first operands, if each step takes them one closer."""
    test, others = next(iter(loop.body), None), loop.body[1:]
    if not isinstance(test, Continue) or any(isinstance(each, Continue) for each in others):
        return None
    if test.condition.data not in (less, less_equal) or not is_bounded(*test.condition.args):
        return None
    x, y = test.condition.args
    speeds = [terms(each)[0].get(loop.counter, 0) for each in (x, y)]
    start, stop = (combine([(each, 1), (loop.counter, -k)]) for each, k in zip((x, y), speeds, strict=True))
    is_steady = speeds in ([1, 0], [0, -1]) and max(start.latest, stop.latest) < loop.counter.serial
    return (test.condition.data, start, stop) if is_steady else None


class _Scope:
    """Rewrites one block into `out`. `values` maps the old expressions to the new."""

    def __init__(self) -> None:
        self.facts = Facts()
        self.values: dict[Expr, Expr] = {}
        # The position that a guard has found, for each expression that wraps a negative index.
        self.positions: dict[Expr, Expr] = {}
        # What the elements that have been read or written hold, by the expression that loads each.
        self.memory: dict[Expr, Expr] = {}
        self.out: list[Statement] = []

    def inner(self, facts: Facts) -> _Scope:
        scope = copy.copy(self)
        scope.facts, scope.values, scope.positions, scope.out = facts, {**self.values}, {**self.positions}, []
        scope.memory = dict(self.memory)
        return scope

    def forget(self, statement: Statement) -> None:
        """Forgets the elements that a statement may write."""
        if isinstance(statement, Write):
            root, target = statement.buffer.root, load(statement.buffer, statement.index)
            known = self.memory.items()
            self.memory = {at: x for at, x in known if at.data.root is not root or are_neighbours(at, target)}
            return
        deep = regions.flattened([statement])
        if written := {root for each in deep for root, _, writes in regions.accesses(each) if writes}:
            self.memory = {
                element: x for element, x in self.memory.items() if element.data.root not in written
            }

    def __call__(self, root: Expr) -> Expr:
        values, pending = self.values, [root]
        while pending:
            expr = pending.pop()
            if expr in values:
                continue
            if missing := [x for x in expr.args if x not in values]:
                pending += [expr, *missing]
            else:
                new = folding.rebuilt(expr, [values[x] for x in expr.args], self.facts)
                values[expr] = self.positions.get(new, new)
        return values[root]

    def apply(self, operator: Elementwise, *args: Expr) -> Expr:
        return folding.apply(self.facts, operator, *args)

    def emit(self, statement: Statement) -> None:
        self.out.append(statement)
        self.facts = self.facts.after(statement)
        self.forget(statement)

    def named(self, value: Expr, ends: tuple[int, int] | None = None) -> Expr:
        self.emit(Let(name := variable(value.dtype, ends or INT64_RANGE), value))
        return name

    def let(self, let: Let) -> None:
        if let.value.op == "load":
            element = load(let.value.data, self(*let.value.args))
            value = self.memory[element] = self.memory.get(element) or self.named(
                element, let.variable.bounds
            )
        elif not self.facts.fits(value := self(let.value)):
            value = self.named(value)  # Unlike the sum, its wrapped value can be compared.
        self.values[let.variable] = value

    def nest(self, nest: Nest) -> None:
        scope = self.inner(self.facts)
        for expr in nest.expressions:
            if expr.op == "variable" and expr.dtype != INT64 and self(expr).args:
                scope.values[expr] = self.named(self(expr))
        stores = [replace(store, index=scope(store.index), value=scope(store.value)) for store in nest.stores]
        self.emit(replace(nest, stores=stores))

    def guard(self, old: Guard) -> None:
        guard = Guard(self(old.smallest), self(old.largest), old.check)
        index, (low, high) = guard.smallest, guard.limits
        wrapped = None
        if index is guard.largest and 0 < high == -low:
            wrapped = self.apply(where, self.apply(less, index, fixed(0)), shift(index, high), index)
        if not all(self.facts.within(x, low, high) for x in {index, guard.largest}):
            if wrapped and wrapped.data is where and wrapped not in self.positions:
                guard.position = self.positions[wrapped] = variable(INT64, (0, high - 1))
            self.emit(guard)
        if old.position and wrapped:
            self.values[old.position] = self.positions.get(wrapped, wrapped)

    def branch(self, old: If) -> None:
        condition = self(old.condition)
        if condition.op == "literal":
            self.block(old.then if condition.number else old.otherwise)
            self.values.update(
                {m.result: self(m.then if condition.number else m.otherwise) for m in old.merges}
            )
            return
        then = self.inner(self.facts.assuming(condition)).block(old.then)
        firsts = [then(merge.then) for merge in old.merges]
        otherwise = self.inner(self.facts.assuming(condition, False)).block(old.otherwise)
        seconds = [otherwise(merge.otherwise) for merge in old.merges]
        selects = not then.out and not otherwise.out
        if selects:
            one_sided = {*walk(firsts)} ^ {*walk(seconds)}
            selects = sum(x.cost for x in one_sided.difference(walk([condition]))) <= _CHEAP
        merges = []
        for merge, x, y in zip(old.merges, firsts, seconds, strict=True):
            if selects or x is y:
                self.values[merge.result] = self.apply(where, condition, x, y)
                continue
            ends = (*then.facts.range_of(x), *otherwise.facts.range_of(y)) if x.dtype == INT64 else (0,)
            merges.append(Merge(variable(x.dtype, (min(ends), max(ends))), x, y))
            self.values[merge.result] = merges[-1].result
        if not selects:
            self.emit(If(condition, then.out, otherwise.out, merges))

    def unroll(self, loop: Loop, steps: int) -> None:
        state = [self(carry.start) for carry in loop.carries]
        for step in range(steps):
            scope = self.inner(self.facts)
            scope.values.update(zip((carry.variable for carry in loop.carries), state, strict=True))
            scope.values[loop.counter] = fixed(step)
            self.out += scope.block(loop.body).out
            state = [scope(carry.following) for carry in loop.carries]
            self.facts, self.memory = scope.facts, scope.memory
        self.values.update(zip((carry.result for carry in loop.carries), state, strict=True))

    def counted(self, loop: Loop) -> Loop:
        """`while i < n: i += 1` as a counted loop. Any other stays as it is."""
        if (ends := _ends(loop)) is None:
            return loop
        test, start, stop = ends
        first, last, closed = self(start), self(stop), test is less_equal
        if not (self.facts.fits(first) and self.facts.fits(last)):
            return loop
        count = minus(last, first, closed)
        if self.facts.highest(count) > INT64_RANGE[1]:
            return loop
        if not self.facts.fits(count):
            count = self.apply(where, self.apply(test, first, last), count, fixed(0))
        self.values[name := variable(INT64)] = count
        return replace(loop, count=name, body=loop.body[1:])

    def loop(self, old: Loop) -> None:
        old = old if old.count else self.counted(replace(old, body=_threaded(old.body) or old.body))
        count, most = old.count and self(old.count), _MOST_STEPS
        if count:
            if count.data is maximum and fixed(0) in count.args:
                count = count.args[count.args[0] is fixed(0)]
            count = count if self.facts.fits(count) else self.named(count)
            most = self.facts.highest(count)
            if most <= 0 or (constant_of(count) and _unrolls(old, most)):
                self.unroll(old, most)
                return
        starts = [self(carry.start) for carry in old.carries]
        counter = variable(INT64, (0, most - 1))
        scope = self.inner(self.facts.inside(counter, count))
        scope.forget(old)
        scope.values[old.counter] = counter
        if old.count and count:
            scope.values[old.count] = count
        kept, twins = [], _twins(old)
        for carry, start in zip(old.carries, starts, strict=True):
            stride = _stride(carry)
            if carry in twins:
                scope.values[carry.variable] = scope.values[twins[carry].variable]
            elif stride == 0:
                scope.values[carry.variable] = self.values[carry.result] = start
            elif stride and count:
                scope.values[carry.variable] = folding.affine([(start, 1), (counter, stride)])
                steps = self.apply(maximum, count, fixed(0))
                self.values[carry.result] = folding.affine([(start, 1), (steps, stride)])
            else:
                kept.append((carry, name := variable(start.dtype), start, stride))
                # With no count, an induction variable is still carried, for the sake of its result.
                scope.values[carry.variable] = (
                    folding.affine([(start, 1), (counter, stride)]) if stride else name
                )
        scope.block(old.body)
        carries = []
        for carry, name, start, stride in kept:
            following = shift(name, stride) if stride else scope(carry.following)
            carries.append(Carry(name, start, following, variable(start.dtype)))
            self.values[carry.result] = carries[-1].result
        self.values.update({carry.result: self.values[twin.result] for carry, twin in twins.items()})
        self.emit(Loop(counter, count, carries, scope.out, old.private))

    def block(self, statements: Iterable[Statement]) -> _Scope:
        for statement in statements:
            match statement:
                case Let():
                    self.let(statement)
                case Write(buffer, index, value):
                    if self.memory.get(element := load(buffer, self(index))) is not self(value):
                        self.emit(Write(buffer, self(index), self(value)))
                        self.memory[element] = self(value)
                case Guard():
                    self.guard(statement)
                case Reserve(stack, size):
                    self.emit(Reserve(stack, self(size)))
                case Continue(condition):
                    self.emit(Continue(self(condition)))
                case Loop():
                    self.loop(statement)
                case If():
                    self.branch(statement)
                case Nest():
                    self.nest(statement)
        return self


def _twins(loop: Loop) -> dict[Carry, Carry]:
    """For each float carry that always equals an earlier one, that one."""
    found: dict[Carry, Carry] = {}
    for first, second in combinations((x for x in loop.carries if x.variable.dtype.kind == "f"), 2):
        if first.start is second.start and first.following.data is second.following.data is where:
            scope = _Scope()
            scope.values[second.variable] = first.variable
            if scope(first.following) is scope(second.following):
                found.setdefault(second, found.get(first, first))
    return found


def _can_improve(loop: Loop) -> bool:
    """Whether the loops inside it have changed so that another round would change it too."""
    steps = loop.count and constant_of(loop.count)
    if not loop.count and (_threaded(loop.body) or _ends(loop)):
        return True
    strides = [_stride(carry) for carry in loop.carries]
    return bool(steps and _unrolls(loop, steps)) or 0 in strides or bool(loop.count and any(strides))


def propagate(body: list[Statement]) -> list[Statement]:
    for _ in range(_MOST_ROUNDS):
        body = _Scope().block(body).out
        if not any(isinstance(each, Loop) and _can_improve(each) for each in regions.flattened(body)):
            break
    return body
