"""Finds, in a function's source, the idioms that would drop a derivative: caches and rounding."""

from __future__ import annotations

import ast
import math
from collections.abc import Iterator
from typing import Any

_MAGNITUDES = ("abs", "absolute", "fabs", "norm", "square")
_ROUNDINGS = ("around", "ceil", "fix", "floor", "int", "rint", "round", "trunc")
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


def container_of(node: Any) -> str:
    """The place that `node` is a part or a copy of."""
    if isinstance(node, ast.Call) and name_of(node.func) in _COPIES and node.args:
        return container_of(node.args[0])
    if isinstance(node, ast.Subscript) and not isinstance(getattr(node.slice, "value", None), str):
        return container_of(node.value)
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


def _saves_of_callers(function: Any, methods: dict[str, Any]) -> list[Any]:
    """Where other methods save the argument that they give `function`, which may compare it for them."""
    saves = []
    if function in methods.values() and _is_short(function):
        parameters = [ast.Name(each.arg) for each in function.args.args[1:]]
        for method in methods.values():
            nodes = list(ast.walk(method))
            is_looping = any(isinstance(x, ast.For | ast.While) for x in nodes)
            for call in (x for x in nodes if isinstance(x, ast.Call) and name_of(x.func) == function.name):
                if is_looping:  # It may be a test of convergence.
                    return []
                later = ((x, value) for x, value in _saves(nodes) if x.lineno >= call.lineno)
                kept = (x for x, value in later if _names(value) & _names(*call.args) - {"self"})
                saves += [
                    (container_of(x), math.inf, parameters) for x in kept if not isinstance(x, ast.Name)
                ]
    return saves


def _is_short(function: Any) -> bool:
    """Whether it only tests and returns."""
    return all(isinstance(x, ast.Expr | ast.If | ast.Return) for x in function.body)


class Keys:
    """The places outside a function that it saves to, itself or through the `methods` of its class."""

    def __init__(self, function: Any, nodes: list[Any], methods: dict[str, Any]) -> None:
        shared = {name for x in nodes if isinstance(x, ast.Global | ast.Nonlocal) for name in x.names}
        stored = [x for x in nodes if isinstance(getattr(x, "ctx", None), ast.Store)]
        local = {x.id for x in stored if isinstance(x, ast.Name)} - shared
        self.assigned = {_place(x) for x in stored if isinstance(x, ast.Attribute | ast.Subscript)}
        self.assigned |= {x.id for x in stored if isinstance(x, ast.Name)} & shared
        # For each store: its container, its line, and the value.
        saves = [(container_of(target), target.lineno, [value]) for target, value in _saves(nodes)]
        for call in (x for x in nodes if isinstance(x, ast.Call) and isinstance(x.func, ast.Attribute)):
            if (method := methods.get(name_of(call.func))) is not None:
                targets = (x for x, _ in _saves(list(ast.walk(method))) if not isinstance(x, ast.Name))
                saves += [(container_of(target), call.lineno, call.args) for target in targets]
        saves += (elsewhere := _saves_of_callers(function, methods))
        self.assigned |= {place for place, _, _ in elsewhere}
        self.saves = [save for save in saves if save[0] not in local]

    def assigned_operand(self, operands: list[ast.expr]) -> int | None:
        """Which of two operands the function assigns to, if either."""
        return next((i for i, x in enumerate(operands) if _place(x) in self.assigned), None)

    def saved_operand(self, operands: list[ast.expr]) -> int | None:
        """Which of two operands the function goes on to save the other in, if either."""
        for i, key in enumerate(operands):
            for container, line, values in self.saves:
                is_same = line >= key.lineno and container == container_of(key)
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


def _lookup(node: Any) -> tuple[Any, Any] | None:
    """The dict and the key of `d[key]`, `d.get(key)` or `key in d`."""
    if isinstance(node, ast.Subscript):
        return node.value, node.slice
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr == "get":
        return (node.func.value, node.args[0]) if node.args else None
    if isinstance(node, ast.Compare) and len(node.ops) == 1 and isinstance(node.ops[0], ast.In | ast.NotIn):
        return node.comparators[0], node.left
    return None


def _asks(node: Any) -> bool:
    """Whether `node` may be how a function finds out that a key is missing."""
    return type(node) is ast.Try or (type(node) in (ast.Call, ast.Compare) and _lookup(node) is not None)


class Memos:
    """The dicts outside a function in which it looks for a result, and otherwise saves one.

    The key and the result must both come from the same parameters, and not the result from the key alone.
    """

    def __init__(self, function: Any, nodes: list[Any]) -> None:
        # By the id of each node that names such a dict for a lookup or the store: those parameters.
        self.sources: dict[int, list[str]] = {}
        # The ids of the nodes that the keys are computed by.
        self.key_nodes: set[int] = set()
        self.nodes = nodes
        saves = list(_saves(nodes)) if any(map(_asks, nodes)) else []
        self.definitions = [(x.id, value) for x, value in saves if isinstance(x, ast.Name)]
        for target, value in saves:
            if isinstance(target, ast.Subscript) and not isinstance(target.slice, ast.Constant | ast.Slice):
                self._consider(function, target, value)

    def _inputs(self, node: Any, barred: set[str]) -> list[Any]:
        """`node`, and the values that are assigned to the variables in it, and so on."""
        found, seen = [node], set(barred)
        for each in found:
            names = _names(each) - seen
            seen |= names
            found += [value for name, value in self.definitions if name in names]
        return found

    def _only_returns(self, uses: list[Any]) -> bool:
        """Whether the result comes from an entry, and no entry is tested, as a running maximum would be."""

        def reads(node: Any) -> bool:
            parts = (part for each in self._inputs(node, set()) for part in ast.walk(each))
            return any(part in uses and not isinstance(part, ast.Compare) for part in parts)

        tests = (x for x in self.nodes if isinstance(x, ast.Compare))
        is_tested = any(reads(x) for x in tests if not isinstance(x.ops[0], ast.Is | ast.IsNot))
        return not is_tested and any(reads(x) for x in self.nodes if isinstance(x, ast.Return))

    def _consider(self, function: Any, store: ast.Subscript, value: Any) -> None:
        place, key = _place(store.value), store.slice
        uses = [x for x in self.nodes if (found := _lookup(x)) and _place(found[0]) == place]
        asks = any(map(_asks, uses)) or ast.Try in map(type, self.nodes)
        stores = [x for x in uses if isinstance(getattr(x, "ctx", None), ast.Store)]
        if not asks or stores != [store] or len(uses) < 2:
            return
        lookups: list[Any] = list(map(_lookup, uses))
        arguments = [x.arg for x in ast.walk(function.args) if isinstance(x, ast.arg)]
        loops = (x for x in self.nodes if isinstance(x, ast.For | ast.While | ast.Lambda | ast.FunctionDef))
        if any(x is not function and not {*uses}.isdisjoint(ast.walk(x)) for x in loops):
            return
        if any(isinstance(x, ast.Dict | ast.Call) for name, x in self.definitions if name == place):
            return
        if not self._only_returns(uses):
            return
        keys = self._inputs(key, set())
        values = [x for x in self._inputs(value, {name_of(key)} - {*arguments}) if x not in uses]
        is_update = any(not {*uses}.isdisjoint(ast.walk(x)) for x in values)
        sources = sorted(_names(*keys) & _names(*values) & {*arguments})
        if sources and not is_update and all(ast.dump(each) == ast.dump(key) for _, each in lookups):
            self.sources |= {id(container): sources for container, _ in lookups}
            parts = [*keys, *(each for _, each in lookups)]
            self.key_nodes |= {id(x) for each in parts for x in ast.walk(each)}


def _is_rounding(node: Any) -> bool:
    is_call = isinstance(node, ast.Call) and name_of(node.func) in _ROUNDINGS and not node.keywords
    return is_call and len(node.args) == 1 and not isinstance(node.args[0], ast.Starred)


def rescaled_rounding(node: ast.BinOp) -> list[Any]:
    """The calls in `int(x) / scale`, `floor(x) * step` and their kin, or in `int(round(x)) / scale`."""
    operands = {ast.Div: [node.left], ast.Mult: [node.left, node.right]}.get(type(node.op), [])
    for each in operands:
        inner = each.args[0] if isinstance(each, ast.Call) and len(each.args) == 1 else None
        if name_of(getattr(each, "func", None)) in ("float", "int") and _is_rounding(inner):
            return [each, inner]
        if _is_rounding(each):
            return [each]
    return []
