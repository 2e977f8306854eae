"""Removes the loads, stores, carries and merges that nothing uses, and the loops and branches left empty."""

from __future__ import annotations

from dataclasses import replace

from fandhe.compiler.ir import Buffer, regions
from fandhe.compiler.ir.expressions import Expr, load, walk
from fandhe.compiler.ir.regions import Continue, If, Let, Loop, Statement, Write
from fandhe.compiler.region_passes.ranges import are_neighbours


def _without_dead_stores(block: list[Statement]) -> list[Statement]:
    """The block, less each store that a later one overwrites before anything can read it."""
    kept: list[Statement] = []
    overwritten: set[Expr] = set()
    for statement in reversed(block):
        match statement:
            case Write(buffer, index):
                if load(buffer, index) in overwritten:
                    continue
                overwritten.add(load(buffer, index))
            case Let(_, read) if read.op == "load":
                root = read.data.root
                overwritten = {x for x in overwritten if x.data.root is not root or are_neighbours(x, read)}
            case Continue():
                overwritten = set()
            case _:
                used = {at.root for each in regions.flattened([statement]) for at in regions.accesses(each)}
                overwritten = {x for x in overwritten if x.data.root not in used}
        kept.append(statement)
    return kept[::-1]


def _live(body: list[Statement]) -> set[Expr]:
    sources: dict[Expr, list[Expr]] = {}
    needed: list[Expr] = []
    for statement in regions.flattened(body):
        match statement:
            case Let(name, value):
                sources[name] = [value]
            case Loop(_, count, carries):
                needed += [count] if count else []
                sources |= {carry.variable: [carry.start, carry.following] for carry in carries}
                sources |= {carry.result: [carry.variable] for carry in carries}
            case If(condition, merges=merges):
                needed.append(condition)
                sources |= {merge.result: [merge.then, merge.otherwise] for merge in merges}
            case _:
                needed += regions.operands(statement)
    live: set[Expr] = set()
    while needed:
        needed = [source for expr in walk(needed, live) for source in sources.get(expr, ())]
    return live


def _pruned(block: list[Statement], live: set[Expr]) -> list[Statement]:
    kept: list[Statement] = []
    for statement in block:
        match statement:
            case Let(name):
                kept += [statement] if name in live else []
            case Loop():
                carries = [carry for carry in statement.carries if carry.variable in live]
                loop = replace(statement, carries=carries, body=_pruned(statement.body, live))
                kept += [loop] if carries or loop.body else []
            case If(condition, then, otherwise, merges):
                merges = [merge for merge in merges if merge.result in live]
                branch = If(condition, _pruned(then, live), _pruned(otherwise, live), merges)
                kept += [branch] if merges or branch.then or branch.otherwise else []
            case _:
                kept.append(statement)
    return _without_dead_stores(kept)


def remove_dead_code(body: list[Statement]) -> list[Statement]:
    return _pruned(body, _live(body))


def remove_unread_stores(body: list[Statement], private: frozenset[Buffer]) -> list[Statement]:
    """`remove_dead_code`, and also the stores to `private` arrays that nothing loads any more."""
    body = remove_dead_code(body)
    inside = list(regions.flattened(body))
    unread = private - {root for each in inside for root, _, writes in regions.accesses(each) if not writes}
    dead = {each for each in inside if isinstance(each, Write) and each.buffer.root in unread}
    for block in (body, *(block for each in inside for block in regions.blocks(each))):
        block[:] = [each for each in block if each not in dead]
    return remove_dead_code(body) if dead else body
