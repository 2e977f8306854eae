"""Liveness analysis, on a function whose jumps have been removed. Only live variables are merged."""

from __future__ import annotations

import ast
from typing import Any, NamedTuple

from fandhe.adapt.control.rewriting.jumps import SCOPES, own_nodes
from fandhe.adapt.idioms.caches import name_of

Names = frozenset[str]

COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
# They take all the items of a generator before they return.
_CONSUMERS = {"all", "any", "array", "dict", "fromiter", "fsum", "join", "list", "max", "min", "prod", "set"}
_CONSUMERS |= {"sorted", "sum", "tuple"}
# They let an exception through.
_TRANSPARENT = ("catch_warnings", "errstate")
_NONE: Names = frozenset()


def stored(*nodes: Any) -> Names:
    """The variables that these nodes bind or delete, in their own scope."""
    found: set[str] = set()
    inner = {
        id(x) for each in own_nodes(*nodes) if type(each) is ast.comprehension for x in ast.walk(each.target)
    }
    for node in own_nodes(*nodes):
        if type(node) is ast.Name and type(node.ctx) is not ast.Load and id(node) not in inner:
            found.add(node.id)
        elif type(node) is ast.alias:
            found.add(node.asname or node.name.partition(".")[0])
        elif isinstance(node, (*SCOPES, ast.ExceptHandler, ast.pattern)):
            found.update(x for x in (getattr(node, "name", None), getattr(node, "rest", None)) if x)
    return frozenset(found)


def declared(kind: type[ast.Global | ast.Nonlocal], *nodes: Any) -> Names:
    return frozenset(name for node in own_nodes(*nodes) if type(node) is kind for name in node.names)


def parameters(function: Any) -> Names:
    args = function.args
    return frozenset(
        x.arg for x in (*args.posonlyargs, *args.args, *args.kwonlyargs, args.vararg, args.kwarg) if x
    )


def read(node: Any) -> Names:
    """The variables that a node reads from its scope, also in the functions that it defines."""
    if isinstance(node, list):
        return _NONE.union(*map(read, node))
    if type(node) is ast.Name:
        return _NONE if type(node.ctx) is ast.Store else frozenset([node.id])
    if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)):
        body = node.body if isinstance(node.body, list) else [node.body]
        shared = declared(ast.Nonlocal, *body)
        inside = (read(body) - parameters(node) - stored(*body)) | shared
        return inside | read([node.args, *getattr(node, "decorator_list", ())])
    found = read(list(ast.iter_child_nodes(node)))
    if isinstance(node, COMPREHENSIONS):
        return (found - stored(*(x.target for x in node.generators))) | read(node.generators[0].iter)
    return found | stored(node.target) if type(node) is ast.AugAssign else found


def lasting(statements: list[Any]) -> Names:
    """The variables that may be read at any time: by a closure, a lazy generator or a `finally` block."""
    nodes = list(own_nodes(*statements))
    calls = (x for x in nodes if type(x) is ast.Call and name_of(x.func) in _CONSUMERS)
    consumed = {id(x.args[0]) for x in calls if x.args}
    late = [
        x for x in nodes if isinstance(x, SCOPES) or (type(x) is ast.GeneratorExp and id(x) not in consumed)
    ]
    return read([*late, *(each for x in nodes for each in getattr(x, "finalbody", ()))])


class Summary(NamedTuple):
    """What some statements may read before they assign it, and what they are certain to assign."""

    reads: Names = _NONE
    kills: Names = _NONE

    def before(self, after: Names) -> Names:
        return self.reads | (after - self.kills)


class Liveness:
    def __init__(self, statements: list[Any], variables: Names, always: Names) -> None:
        self._variables, self._always = variables, always
        self._summaries: dict[int, Summary] = {}
        # By the id of a statement: the variables that are live after it, and at the start of a loop's step.
        self.after: dict[int, Names] = {}
        self.inputs: dict[int, Names] = {}
        self.at_start = self._mark(statements, _NONE, always)

    def summary(self, statements: list[Any]) -> Summary:
        reads = kills = _NONE
        for node in statements:
            if id(node) not in self._summaries:
                self._summaries[id(node)] = self._summarise(node)
            each = self._summaries[id(node)]
            reads, kills = reads | (each.reads - kills), kills | each.kills
        return Summary(reads, kills)

    def _summarise(self, node: Any) -> Summary:
        if type(node) is ast.If:
            a, b = self.summary(node.body), self.summary(node.orelse)
            return Summary(read(node.test) | a.reads | b.reads, a.kills & b.kills)
        if isinstance(node, (ast.For, ast.While)) and hasattr(node, "going"):
            body, flag = self.summary(node.body), frozenset([node.going])
            if type(node) is ast.For:
                return Summary(read(node.iter) | flag | body.reads)
            return Summary(flag | body.reads, body.kills if _is_true(node) else _NONE)
        if type(node) is ast.With:
            body, bound = self.summary(node.body), stored(*node.items)
            return Summary(
                read(node.items) | (body.reads - bound), bound | body.kills if is_transparent(node) else bound
            )
        if isinstance(node, (ast.Try, ast.TryStar)):
            main, last = self.summary([*node.body, *node.orelse]), self.summary(node.finalbody)
            handlers = [self.summary(x.body) for x in node.handlers]
            reads = main.reads.union(last.reads, read([x.type for x in node.handlers if x.type]))
            reads = reads.union(*(a.reads - {b.name} for a, b in zip(handlers, node.handlers, strict=True)))
            return Summary(reads, main.kills.intersection(*(x.kills for x in handlers)) | last.kills)
        if type(node) is ast.Raise:
            return Summary(read(node), self._variables)
        if isinstance(node, (ast.Assign, ast.Import, ast.ImportFrom, ast.FunctionDef, ast.ClassDef)):
            return Summary(read(node), stored(*getattr(node, "targets", [node])))
        return Summary(read(node))

    def _mark(self, statements: list[Any], after: Names, always: Names) -> Names:
        """Records what is live inside these statements, and returns what is live before them."""
        for node in reversed(statements):
            self.after[id(node)] = (after := after | always)
            before = self.summary([node]).before(after)
            if isinstance(node, (ast.For, ast.While)):
                end = after | self.summary(node.body).reads | {getattr(node, "going", "")}
                self.inputs[id(node)] = self._mark(node.body, end, always)
                self._mark(node.orelse, after, always)
            elif not isinstance(node, SCOPES):
                blocks = [getattr(node, name, []) for name in ("orelse", "finalbody")]
                blocks += [x.body for name in ("handlers", "cases") for x in getattr(node, name, ())]
                starts = [self._mark(block, after, always) for block in blocks]
                if type(node) is ast.If or (type(node) is ast.With and is_transparent(node)):
                    self._mark(node.body, after, always)
                elif hasattr(node, "body"):  # An exception may skip the rest of it.
                    caught = _NONE.union(*starts[2:]) if hasattr(node, "handlers") else after
                    self._mark(node.body, starts[0], always | caught)
            after = before
        return after | always


def _is_true(loop: Any) -> bool:
    return type(loop.test) is ast.Constant and bool(loop.test.value)


def is_transparent(node: ast.With) -> bool:
    return all(name_of(getattr(x.context_expr, "func", None)) in _TRANSPARENT for x in node.items)
