"""Removes `break`, `continue`, `return` and `assert` from a function, so that each block runs to its end.

A jump clears flags, and what follows it becomes a branch on those. Where one side of an `if` always jumps,
what follows moves into the other side instead, and needs no flag. `while c: ...` evaluates `c` into its flag
before the loop and at the end of each step.
"""

from __future__ import annotations

import ast
import copy
import itertools
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

from fandhe.adapt.control.speculation.state import RESULT, RUNNING

SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
JUMPS = (ast.Break, ast.Continue, ast.Return)


class Marker(ast.expr):
    """An expression of our own, which the rewriter replaces."""

    _fields = ("value",)

    def __init__(self, value: Any = None) -> None:
        self.value = value


class Truth(Marker):
    """`bool(value)`."""


class Hook(Marker):
    """The hook whose name is `value`."""


class Flags(NamedTuple):
    """A loop's variables, which hold until it ends, until this step is cut short, and until a `break`."""

    going: str
    stepping: str
    unbroken: str


def own_nodes(*nodes: Any) -> Iterator[Any]:
    """The nodes under these, less those in nested functions and classes."""
    pending = list(nodes)
    while pending:
        yield (node := pending.pop())
        if not isinstance(node, SCOPES):
            pending += ast.iter_child_nodes(node)


def _located(new: Any, old: Any) -> Any:
    for node in ast.walk(new):
        if not hasattr(node, "lineno") and "lineno" in node._attributes:
            ast.copy_location(node, old)
    return new


def _assign(name: str, value: Any, place: Any) -> ast.stmt:
    value = value if isinstance(value, ast.AST) else ast.Constant(value)
    return _located(ast.Assign([ast.Name(name, ast.Store())], value), place)  # type: ignore[no-any-return]


def copy_with(node: Any, **fields: Any) -> Any:
    vars(new := copy.copy(node)).update(fields)
    return new


def _binds_late(test: Any) -> bool:
    """Whether a part of a condition that may be skipped has a `:=`, which a lambda would hide."""
    late = (x for node in own_nodes(test) if type(node) is ast.BoolOp for x in node.values[1:])
    return any(type(x) is ast.NamedExpr for x in own_nodes(*late))


def _decide(name: str, test: Any) -> list[ast.stmt]:
    """Statements that assign the truth of `test` to a variable."""
    if type(test) is not ast.BoolOp or not _binds_late(test):
        return [_assign(name, Truth(test), test)]
    first, *rest = test.values
    flag: ast.expr = ast.Name(name, ast.Load())
    later = _decide(name, copy_with(test, values=rest) if rest[1:] else rest[0])
    branch = ast.If(flag if type(test.op) is ast.And else ast.UnaryOp(ast.Not(), flag), later, [])
    return [*_decide(name, first), _located(branch, test)]


def _values(pattern: Any) -> list[ast.expr] | None:
    """What a pattern compares the subject with, if that is all it does. The wildcard has nothing."""
    if type(pattern) is ast.MatchOr and all(type(x) is ast.MatchValue for x in pattern.patterns):
        return [x.value for x in pattern.patterns if type(x) is ast.MatchValue]
    if type(pattern) is ast.MatchValue:
        return [pattern.value]
    return [] if type(pattern) is ast.MatchAs and pattern.name is None and pattern.pattern is None else None


def _cases_as_branches(node: ast.Match, name: str) -> list[ast.stmt]:
    chain: list[ast.stmt] = []
    for case in reversed(node.cases):
        tests: list[ast.expr] = [
            ast.Compare(ast.Name(name, ast.Load()), [ast.Eq()], [x]) for x in _values(case.pattern) or ()
        ]
        tests = [ast.BoolOp(ast.Or(), tests)] if tests[1:] else tests
        tests += [case.guard] if case.guard else []
        test = ast.BoolOp(ast.And(), tests) if tests[1:] else tests[0] if tests else ast.Constant(True)
        chain = [_located(ast.If(test, case.body, chain), case.pattern)]
    return [_assign(name, node.subject, node.subject), *chain]


def _jumps(statements: list[Any]) -> set[type]:
    """The kinds of jump that may leave these statements."""
    found: set[type] = set()
    for node in statements:
        if isinstance(node, JUMPS):
            found.add(type(node))
        elif isinstance(node, (ast.For, ast.While)):
            found |= (_jumps(node.body) & {ast.Return}) | _jumps(node.orelse)
        elif not isinstance(node, SCOPES):
            blocks = ("body", "orelse", "handlers", "cases")
            found |= _jumps([x for name in blocks for x in getattr(node, name, ())])
    return found


def _always_leaves(statements: list[Any]) -> bool:
    return any(
        isinstance(x, (*JUMPS, ast.Raise))
        or (type(x) is ast.If and _always_leaves(x.body) and _always_leaves(x.orelse))
        for x in statements
    )


def yields(*nodes: Any) -> bool:
    return any(type(x) in (ast.Yield, ast.YieldFrom) for x in own_nodes(*nodes))


def _without_continue(statements: list[Any]) -> list[Any]:
    """The end of a loop's body. What follows an `if` that continues on one side moves into the other."""
    for i, node in enumerate(statements):
        if type(node) is ast.Continue:
            return statements[:i]
        if type(node) is ast.If and ast.Continue in _jumps([node]):
            rest, sides = statements[i + 1 :], (node.body, node.orelse)
            if rest and not any(map(_always_leaves, sides)):
                break
            body, orelse = (_without_continue(x if _always_leaves(x) else [*x, *rest]) for x in sides)
            body = body or [ast.copy_location(ast.Pass(), node)]
            return [*statements[:i], copy_with(node, body=body, orelse=orelse)]
    return statements


def _storing_yield(statements: list[Any], name: str) -> list[Any] | None:
    """If every path ends with its only `yield`: the statements, with an assignment in place of that."""
    if not statements or yields(*statements[:-1]) or _jumps(statements):
        return None
    *before, last = statements
    if type(last) is ast.Expr and type(last.value) is ast.Yield:
        value = last.value.value
        return None if value and yields(value) else [*before, _assign(name, value, last)]
    if type(last) is not ast.If or yields(last.test):
        return None
    body, orelse = (_storing_yield(side, name) for side in (last.body, last.orelse))
    return [*before, copy_with(last, body=body, orelse=orelse)] if body and orelse else None


class Flattener:
    """Makes new statements, which share their expressions with the old. A loop's flag is its `going`."""

    def __init__(self, keeps_jumps: bool) -> None:
        self.keeps_jumps = keeps_jumps
        self._loops: list[Flags] = []
        self._serials = itertools.count()

    def function(self, node: Any) -> list[ast.stmt]:
        if self.keeps_jumps or not any(_jumps([x]) for x in node.body if type(x) is not ast.Return):
            return self._block(node.body, True)
        end = ast.copy_location(ast.Return(None), node.body[-1])
        result = _located(ast.Return(ast.Name(RESULT, ast.Load())), end)
        return [_assign(RUNNING, True, node.body[0]), *self._block([*node.body, end]), result]

    def _unless_jumped(self, jumps: set[type], body: list[ast.stmt]) -> list[ast.stmt]:
        """`body`, to be run unless one of these jumps has been made."""
        if not jumps or not body:
            return body
        name = RUNNING if jumps == {ast.Return} else self._loops[-1].stepping
        return [_located(ast.If(ast.Name(name, ast.Load()), body, []), body[0])]

    def _block(self, statements: list[Any], keeps_jumps: bool = False) -> list[ast.stmt]:
        new: list[ast.stmt] = []
        statements = [x for node in statements for x in self._expanded(node)]
        for i, node in enumerate(statements):
            rest, node = statements[i + 1 :], self._plain(node, keeps_jumps)
            if keeps_jumps and (_jumps([node]) or yields(node)):
                new.append(self._native(node))
                continue
            if isinstance(node, JUMPS):
                return [*new, *self._jump(node)]
            if (jumps := _jumps([node])) and type(node) is ast.If:
                for side, other in (("body", "orelse"), ("orelse", "body")):
                    if _always_leaves(getattr(node, side)):
                        return [
                            *new,
                            *self._statement(copy_with(node, **{other: [*getattr(node, other), *rest]})),
                        ]
            new += self._statement(node)
            if jumps:
                return [*new, *self._unless_jumped(jumps, self._block(rest))]
        return new

    def _expanded(self, node: Any) -> list[Any]:
        """A `match` on values as branches, a condition with `:=` as statements, and one `yield` for two."""
        if self.keeps_jumps and type(node) is ast.If:
            name = f".yielded{next(self._serials)}"
            if stores := _storing_yield([node], name):
                once = ast.Expr(ast.Yield(ast.Name(name, ast.Load())))
                return [*self._expanded(stores[0]), _located(once, node.test)]
        if type(node) is ast.Match and all(_values(case.pattern) is not None for case in node.cases):
            return [
                x
                for each in _cases_as_branches(node, f".subject{next(self._serials)}")
                for x in self._expanded(each)
            ]
        if type(node) is ast.If and type(node.test) is ast.BoolOp and _binds_late(node.test):
            name = f".test{next(self._serials)}"
            return [
                *_decide(name, node.test),
                copy_with(node, test=_located(ast.Name(name, ast.Load()), node.test)),
            ]
        return [node]

    def _native(self, node: Any) -> Any:
        """A statement that Python itself must run. It has no `going`, and an `if` is marked."""
        if isinstance(node, (ast.For, ast.While)):
            body = self._step(_without_continue(node.body)) or [ast.copy_location(ast.Pass(), node)]
            return copy_with(node, is_native=True, body=body, orelse=self._block(node.orelse, True))
        return (
            node if isinstance(node, SCOPES) else copy_with(node, is_native=True, **self._blocks(node, True))
        )

    def _step(self, body: list[Any]) -> list[ast.stmt]:
        """The body of a loop that Python runs. After its last `yield`, a `continue` only clears a flag."""
        kept = (i + 1 for i, x in enumerate(body) if yields(x) or _jumps([x]) - {ast.Continue})
        end = max(kept, default=0)
        if not _jumps(body[end:]):
            return self._block(body, True)
        new, flag = self._block(body[:end], True), f".stepping{next(self._serials)}"
        self._loops.append(Flags("", flag, ""))
        new += [_assign(flag, True, body[end]), *self._block(body[end:])]
        self._loops.pop()
        return new

    def _blocks(self, node: Any, keeps_jumps: bool) -> dict[str, Any]:
        names = (name for name in ("body", "orelse", "finalbody") if hasattr(node, name))
        fields: dict[str, Any] = {name: self._block(getattr(node, name), keeps_jumps) for name in names}
        for name in ("handlers", "cases"):
            if hasattr(node, name):
                fields[name] = [
                    copy_with(x, body=self._block(x.body, keeps_jumps)) for x in getattr(node, name)
                ]
        return fields

    def _plain(self, node: Any, keeps_jumps: bool) -> Any:
        """`node`, as an `if` if it is an `assert`, or only stores or returns a conditional expression."""
        if type(node) is ast.Assert and not sys.flags.optimize:
            error = ast.Call(Hook("AssertionError"), [node.msg] if node.msg else [], [])
            return _located(ast.If(ast.UnaryOp(ast.Not(), node.test), [ast.Raise(error)], []), node)
        if type(node) is ast.AnnAssign and node.value is not None:
            node = ast.copy_location(ast.Assign([node.target], node.value), node)
        is_stored = type(node) is ast.Assign and all(type(x) is ast.Name for x in node.targets)
        if (is_stored or (type(node) is ast.Return and not keeps_jumps)) and type(node.value) is ast.IfExp:
            sides = ([copy_with(node, value=x)] for x in (node.value.body, node.value.orelse))
            return ast.copy_location(ast.If(node.value.test, *sides), node)
        return ast.copy_location(ast.Pass(), node) if type(node) is ast.AnnAssign else node

    def _jump(self, node: Any) -> list[ast.stmt]:
        if type(node) is ast.Return:
            names = [RUNNING, *(name for flags in self._loops for name in flags)]
            return [_assign(RESULT, node.value, node), *(_assign(name, False, node) for name in names)]
        names = list(self._loops[-1]) if type(node) is ast.Break else [self._loops[-1].stepping]
        return [_assign(name, False, node) for name in names]

    def _statement(self, node: Any) -> list[ast.stmt]:
        if isinstance(node, (ast.For, ast.While)):
            return self._loop(node)
        if isinstance(node, SCOPES) or not (hasattr(node, "body") or type(node) is ast.Match):
            return [node]
        fields = self._blocks(node, False)
        if "handlers" in fields:
            fields["orelse"] = self._unless_jumped(_jumps(node.body), fields["orelse"])
        return [copy_with(node, **fields)]

    def _loop(self, node: Any) -> list[ast.stmt]:
        serial, jumps = next(self._serials), _jumps(node.body)
        flags = Flags(*(f".{name}{serial}" for name in Flags._fields))
        stops, place = jumps - {ast.Continue}, getattr(node, "test", None) or node.iter
        self._loops.append(flags)
        body = self._block(node.body)
        self._loops.pop()
        fresh = [*flags, *[RUNNING] * (ast.Return in jumps)] if stops else [flags.stepping] * bool(jumps)
        body[:0] = [_assign(name, True, place) for name in fresh]
        before = [_assign(name, True, place) for name in (flags.going, flags.unbroken) if stops]
        if type(node) is ast.While:
            test = _decide(flags.going, node.test)
            before += test
            body += [_located(ast.If(ast.Name(flags.going, ast.Load()), test, []), place)] if stops else test
        else:
            body.insert(0, _located(ast.Assign([node.target], ast.Name(".item", ast.Load())), node.target))
        loop = copy_with(node, body=body, orelse=[], going=flags.going if before else "", source=node)
        after = self._block(node.orelse)
        if after and stops:
            after = [_located(ast.If(ast.Name(flags.unbroken, ast.Load()), after, []), after[0])]
        return [*before, loop, *after]
