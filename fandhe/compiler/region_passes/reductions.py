"""Finds the carries that are sums, maxima or minima, whose terms may be combined in any order."""

from __future__ import annotations

from fandhe.compiler.ir import regions
from fandhe.compiler.ir.expressions import Expr
from fandhe.compiler.ir.regions import Carry, If, Let, Loop
from fandhe.primitives.arithmetic import maximum, minimum, subtract
from fandhe.primitives.elementwise import Elementwise, add, where


def _dependents(loop: Loop, name: Expr, sources: dict[Expr, tuple[Expr, ...]]) -> set[Expr]:
    users: dict[Expr, list[Expr]] = {}
    for expr in (*regions.expressions([loop]), *sources):
        for operand in sources.get(expr, expr.args):
            users.setdefault(operand, []).append(expr)
    found, pending = set(), [name]
    while pending:
        if (expr := pending.pop()) not in found:
            found.add(expr)
            pending += users.get(expr, ())
    return found


def _operator(expr: Expr, partial: set[Expr]) -> Elementwise | None:
    """How `expr` adds to the one partial result among its operands."""
    flags = [x in partial for x in expr.args]
    if sum(flags) != 1:
        return None
    if expr.op == "affine":
        return add if expr.data[0][flags.index(True)] == 1 else None
    if expr.data is subtract and flags[0]:
        return add
    return expr.data if expr.op == "apply" and expr.data in (add, maximum, minimum) else None


def reduction_operator(loop: Loop, carry: Carry) -> Elementwise | None:
    """The one operator through which the carry passes, if nothing else depends on its value."""
    # The values that a variable chooses between, and what the statements use in any other way.
    sources: dict[Expr, tuple[Expr, ...]] = {}
    used = [each.following for each in loop.carries if each is not carry]
    for statement in regions.flattened(loop.body):
        match statement:
            case Loop(_, count, carries):
                sources |= {each.variable: (each.start, each.following) for each in carries}
                sources |= {each.result: (each.variable,) for each in carries}
                used += [count] if count else []
            case If(condition, merges=merges):
                sources |= {merge.result: merge[1:] for merge in merges}
                used.append(condition)
            case Let(name, value) if value.op != "load":
                sources[name] = (value,)
            case _:
                used += regions.operands(statement)
    partial = _dependents(loop, carry.variable, sources)
    if (
        carry.following not in partial
        or not partial.isdisjoint(used)
        or carry.variable.dtype.kind not in "iuf"
    ):
        return None
    operators = set()
    for expr in partial - {carry.variable}:
        if expr in sources or expr.data is where:
            if not partial.issuperset(sources.get(expr, expr.args[1:])):
                return None
        else:
            operators.add(_operator(expr, partial))
    return operators.pop() if len(operators) == 1 else None
