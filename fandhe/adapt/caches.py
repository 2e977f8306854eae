"""Finds, in a function's source, the comparisons by which it recognises the argument of its last call."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Any

_MAGNITUDES = ("abs", "absolute", "fabs", "norm", "square")
_COPIES = ("array", "asarray", "list", "tuple")


def name_of(node: Any) -> str:
    """A name, or the last part of a dotted one."""
    return node.id if isinstance(node, ast.Name) else getattr(node, "attr", "")


def _place(node: Any) -> str:
    """The text of a name, or of attributes and constant subscripts of one. Other nodes equal nothing."""
    if isinstance(node, ast.Attribute):
        return f"{_place(node.value)}.{node.attr}"
    if isinstance(node, ast.Subscript) and isinstance(key := getattr(node.slice, "value", None), str):
        return f"{_place(node.value)}[{key}]"
    return name_of(node) or str(id(node))


def _container(node: Any) -> str:
    """The place that `node` is a part or a copy of."""
    if isinstance(node, ast.Call) and name_of(node.func) in _COPIES and node.args:
        return _container(node.args[0])
    if isinstance(node, ast.Subscript) and not isinstance(getattr(node.slice, "value", None), str):
        return _container(node.value)
    return _place(node)


def _names(*nodes: ast.AST) -> set[str]:
    """The variables that `nodes` read, other than functions and what those are attributes of."""
    parts = [part for node in nodes for part in ast.walk(node)]
    called = {id(part.func) for part in parts if isinstance(part, ast.Call)}
    return {part.id for part in parts if isinstance(part, ast.Name) and id(part) not in called} - {"np"}


def _saves(nodes: list[Any]) -> Iterator[tuple[Any, Any]]:
    """The target and the value of each store."""
    for node in nodes:
        if isinstance(node, ast.Assign):
            for target in node.targets:
                yield from ((each, node.value) for each in getattr(target, "elts", [target]))
        elif isinstance(node, ast.Call) and name_of(node.func) == "copyto" and len(node.args) > 1:
            yield ast.Subscript(node.args[0], ast.Slice(), lineno=node.lineno), node.args[1]


class Keys:
    """The places outside a function that it saves to, itself or through the `methods` of its class."""

    def __init__(self, function: Any, methods: dict[str, Any]) -> None:
        nodes = list(ast.walk(function))
        shared = {name for x in nodes if isinstance(x, ast.Global | ast.Nonlocal) for name in x.names}
        stored = [x for x in nodes if isinstance(getattr(x, "ctx", None), ast.Store)]
        local = {x.id for x in stored if isinstance(x, ast.Name)} - shared
        self.assigned = {_place(x) for x in stored if isinstance(x, ast.Attribute | ast.Subscript)}
        self.assigned |= {x.id for x in stored if isinstance(x, ast.Name)} & shared
        # For each store: its container, its line, and the value.
        saves = [(_container(target), target.lineno, [value]) for target, value in _saves(nodes)]
        for call in (x for x in nodes if isinstance(x, ast.Call) and isinstance(x.func, ast.Attribute)):
            if (method := methods.get(name_of(call.func))) is not None:
                targets = (x for x, _ in _saves(list(ast.walk(method))) if not isinstance(x, ast.Name))
                saves += [(_container(target), call.lineno, call.args) for target in targets]
        self.saves = [save for save in saves if save[0] not in local]

    def assigned_operand(self, operands: list[ast.expr]) -> int | None:
        """Which of two operands the function assigns to, if either."""
        return next((i for i, x in enumerate(operands) if _place(x) in self.assigned), None)

    def saved_operand(self, operands: list[ast.expr]) -> int | None:
        """Which of two operands the function goes on to save the other in, if either."""
        for i, key in enumerate(operands):
            for container, line, values in self.saves:
                is_same = line >= key.lineno and container == _container(key)
                if is_same and (_names(*values) & _names(operands[1 - i])) - _names(key):
                    return i
        return None


def differences(comparison: ast.Compare) -> Iterator[ast.BinOp]:
    """The subtractions whose magnitude `comparison` tests."""
    for node in ast.walk(comparison):
        inner = None
        if isinstance(node, ast.Call) and name_of(node.func) in _MAGNITUDES and node.args:
            inner = node.args[0]
        elif isinstance(node, ast.BinOp) and isinstance(node.op, ast.Pow):
            inner = node.left
        if isinstance(inner, ast.BinOp) and isinstance(inner.op, ast.Sub):
            yield inner
