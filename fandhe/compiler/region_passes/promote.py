"""Scalar promotion: an element that a loop uses at a fixed position is held in a variable meanwhile.

So an invariant load leaves its loop, and `c[i] += x[j]` becomes a sum that the loop over `j` carries. If the
loop only adds to `c`, that holds even where another of its indices may equal `i`.
"""

from __future__ import annotations

from dataclasses import replace
from functools import cache, partial

from fandhe.compiler.ir import Buffer, Nest, regions
from fandhe.compiler.ir.expressions import Expr, apply, literal, load, variable
from fandhe.compiler.ir.indices import terms
from fandhe.compiler.ir.regions import Carry, If, Let, Loop, Merge, Statement, Write
from fandhe.compiler.region_passes.dependences import MOST_ACCESSES, Dependences, Use, uses_in
from fandhe.compiler.region_passes.ranges import Facts, are_neighbours, inner_blocks
from fandhe.compiler.region_passes.reductions import Flows
from fandhe.core.dtypes import is_half
from fandhe.primitives.elementwise import add

# What each promoted element holds, by the expression that loads it.
Held = dict[Expr, Expr]


def _stands_alone(position: Expr, uses: list[Use], dependences: Dependences) -> bool:
    """Whether the loop's other accesses leave the element alone, or at least only read it as this does."""
    own = [use for use in uses if use.position is position and not isinstance(use.statement, Nest)]
    written = any(use.writes for use in own)
    others = [use for use in uses if use not in own and (written or use.writes)]
    return len(others) <= MOST_ACCESSES and all(dependences.apart(own[0], use) for use in others)


def _only_adds(loop: Loop, root: Buffer) -> bool:
    """Whether each store to it is `x[i] += y`, with no other between that may be to the same element."""
    if is_half(root.dtype) or (increments := Flows(loop).increments(root)) is None:
        return False
    inside = list(regions.flattened(loop.body))
    for steps in (set(regions.flattened(each.body)) for each in inside if isinstance(each, Loop)):
        if any((read in steps) != (write in steps) for read, write in increments):
            return False
    uses = [each for each in inside if any(access.root is root for access in regions.accesses(each))]
    return not any(isinstance(each, Nest) for each in uses) and all(
        write.index is other.index or are_neighbours(read.value, load(other.buffer, other.index))
        for read, write in increments
        for other in uses[uses.index(read) : uses.index(write)]
        if isinstance(other, Write)
    )


def _elements(loop: Loop, facts: Facts) -> tuple[dict[Expr, bool], set[Expr]]:
    """The elements to promote, and whether the loop writes each. Then those of which it holds only a sum."""
    dependences, found, sums = Dependences(loop, facts, across_steps=False), {}, set()
    for root, uses in uses_in(loop, facts).items():
        # The access may be in a branch, so what holds there does not count.
        uses = [
            use._replace(facts=facts) if use.position.latest < loop.counter.serial else use for use in uses
        ]
        only_adds = cache(partial(_only_adds, loop, root))
        for position in dict.fromkeys(use.position for use in uses if not isinstance(use.statement, Nest)):
            if not _is_safe(root, position, loop, facts):
                continue
            if _stands_alone(position, uses, dependences):
                found[load(root, position)] = any(use.writes for use in uses if use.position is position)
            elif root not in loop.private and len(uses) <= MOST_ACCESSES and only_adds():
                found[load(root, position)] = True
                sums.add(load(root, position))
    return found, sums


def _is_safe(root: Buffer, position: Expr, loop: Loop, facts: Facts) -> bool:
    """Whether it can be read before the loop. The bounds of a quotient may hold only where it is used."""
    invariant = position.latest < loop.counter.serial and all(x.op != "divide" for x in terms(position)[0])
    return invariant and root.role != "stack" and facts.within(position, 0, root.size)


def _held(block: list[Statement], held: Held, written: list[Expr]) -> list[Statement]:
    """The block, with its accesses to the elements made to `held`, which is updated."""
    out: list[Statement] = []
    for statement in block:
        match statement:
            case Let(name, value) if value in held:
                out.append(Let(name, held[value]))
            case Write(buffer, index, value) if load(buffer, index) in held:
                held[load(buffer, index)] = value
            case Loop():
                inside = held | {element: variable(element.dtype) for element in written}
                names, body = dict(inside), _held(statement.body, inside, written)
                carries = [Carry(names[x], held[x], inside[x], variable(x.dtype)) for x in written]
                held.update((x, carry.result) for x, carry in zip(written, carries, strict=True))
                out.append(replace(statement, carries=statement.carries + carries, body=body))
            case If(condition, then, otherwise, merges):
                first, second = dict(held), dict(held)
                then, otherwise = _held(then, first, written), _held(otherwise, second, written)
                added = [Merge(variable(x.dtype), first[x], second[x]) for x in written]
                held.update((x, merge.result) for x, merge in zip(written, added, strict=True))
                out.append(If(condition, then, otherwise, merges + added))
            case _:
                out.append(statement)
    return out


def _around(loop: Loop, elements: dict[Expr, bool], sums: set[Expr]) -> list[Statement]:
    shared = {x: variable(x.dtype) for x in elements if x.data not in loop.private and x not in sums}
    held = {x: literal(-0.0 if x in sums else 0, x.dtype) for x in elements} | shared
    body = _held([loop], held, [element for element, written in elements.items() if written])
    body += [Write(x.data, x.args[0], held[x]) for x in shared if elements[x]]
    for x in (element for element in elements if element in sums):
        body += Let(old := variable(x.dtype), x), Write(x.data, x.args[0], apply(add, old, held[x]))
    return [*map(Let, shared.values(), shared), *body]


def _promote(block: list[Statement], facts: Facts) -> bool:
    """Inner loops go first, so that an element can move out through several. Says if anything changed."""
    changed, out = False, list[Statement]()
    for statement in block:
        changed |= any([_promote(*inner) for inner in inner_blocks(statement, facts)])  # noqa: C419
        if isinstance(statement, Loop) and (found := _elements(statement, facts))[0]:
            out += _around(statement, *found)
            changed = True
        else:
            out.append(statement)
        facts = facts.after(statement)
    block[:] = out
    return changed


def promote(body: list[Statement]) -> bool:
    """Changes the statements in place, and returns whether it found anything to do."""
    return _promote(body, Facts())
