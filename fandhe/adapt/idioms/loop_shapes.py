"""Picks, from a function's source, the loops that could be searches. The others pay nothing for a watch."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Any

from fandhe.adapt.idioms.brackets import DOUBTFUL
from fandhe.adapt.idioms.caches import container_of, name_of

Loop = ast.For | ast.While

# A watch is kept in a variable, which these would show.
_INTROSPECTION = {"_getframe", "currentframe", "dir", "eval", "exec", "f_locals", "locals", "vars"}
_ARITHMETIC = {
    "abs",
    "cos",
    "dot",
    "exp",
    "fabs",
    "float",
    "len",
    "log",
    "range",
    "sin",
    "sqrt",
    "sum",
    "tanh",
}
# Python allows 20 nested blocks, and a watch takes two.
_MOST_BLOCKS = 19


def _blocks(node: Any) -> int:
    """At most how many blocks deep a statement goes, if its loops are watched."""
    own = 3 if isinstance(node, ast.Try | Loop) else len(getattr(node, "items", ()))
    inner = (x for x in ast.iter_child_nodes(node) if not isinstance(x, ast.expr))
    return own + max(map(_blocks, inner), default=0)


def _only_leaves(node: Any) -> bool:
    return isinstance(node, ast.If) and not node.orelse and isinstance(node.body[0], ast.Break | ast.Return)


def _is_short(loop: Loop) -> bool:
    call = getattr(loop, "iter", None)
    if not isinstance(call, ast.Call) or name_of(call.func) != "range":
        return False
    return all(isinstance(x, ast.Constant) and type(x.value) is int and x.value < DOUBTFUL for x in call.args)


def _may_decide(loop: Loop) -> bool:
    """Whether a step may decide anything but whether to go on."""
    nodes = (x for statement in loop.body if not _only_leaves(statement) for x in ast.walk(statement))
    return any(
        isinstance(x, ast.Compare) or (isinstance(x, ast.Call) and name_of(x.func) not in _ARITHMETIC)
        for x in nodes
    )


def _changed(loop: Loop) -> Iterator[Any]:
    """The expressions that a step may assign to, or change in place."""
    for node in (x for statement in loop.body for x in ast.walk(statement)):
        if isinstance(getattr(node, "ctx", None), ast.Store):
            yield node
        elif isinstance(node, ast.keyword) and node.arg == "out":
            yield from getattr(node.value, "elts", [node.value])
        elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            yield from (node.value.func, *node.value.args)


def changed_names(loop: Loop) -> tuple[str, ...]:
    names = set()
    for node in _changed(loop):
        while isinstance(node, ast.Attribute | ast.Subscript):
            node = node.value
        names.add(node.id if isinstance(node, ast.Name) else "")
    return tuple(sorted(names - {""}))


def _halved(node: Any) -> Any:
    """What `node` takes half of, if anything."""
    left, right = (node.target, node.value) if isinstance(node, ast.AugAssign) else (node.left, node.right)
    if isinstance(node.op, ast.Mult) and getattr(left, "value", None) == 0.5:
        return right
    half = {ast.Div: 2, ast.Mult: 0.5}.get(type(node.op))
    return left if half and getattr(right, "value", None) == half else None


def _halves_in_place(node: ast.Assign) -> bool:
    whole = _halved(node.value) if isinstance(node.value, ast.BinOp) else None
    return whole is not None and container_of(whole) == container_of(node.targets[0])


def halves(loop: Loop) -> bool:
    """Whether a loop halves one of its variables in place, or takes a mean of two."""
    changed = set(map(container_of, _changed(loop)))
    for node in (x for statement in loop.body for x in ast.walk(statement)):
        whole, kinds = None, list[type]([ast.Add, ast.Sub])
        if isinstance(node, ast.BinOp | ast.AugAssign):
            whole = _halved(node)
        elif isinstance(node, ast.Call) and name_of(node.func) == "sqrt" and node.args:
            whole, kinds = node.args[0], [ast.Mult]
        if isinstance(whole, ast.BinOp) and type(whole.op) in kinds:
            if {container_of(whole.left), container_of(whole.right)} <= changed:
                return True
        elif (isinstance(node, ast.AugAssign) and whole is not None) or (
            isinstance(node, ast.Assign) and _halves_in_place(node)
        ):
            return True
    return False


def watched(nodes: list[Any]) -> set[int]:
    """The ids of the loops to watch, among all the nodes of a function."""
    loops = [x for x in nodes if isinstance(x, Loop) and not _is_short(x) and _may_decide(x)]
    if not loops or not _INTROSPECTION.isdisjoint(map(name_of, nodes)) or _blocks(nodes[0]) > _MOST_BLOCKS:
        return set()
    in_classes = {id(x) for node in nodes if isinstance(node, ast.ClassDef) for x in node.body}
    return {id(x) for x in loops} - in_classes
