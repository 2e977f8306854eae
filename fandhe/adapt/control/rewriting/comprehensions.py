"""Rewrites comprehensions into calls of `folds`, with a lambda for each clause, so that they can roll."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Any

from fandhe.adapt import staging
from fandhe.adapt.control import folds
from fandhe.adapt.control.rewriting import liveness
from fandhe.adapt.control.rewriting.closures import ClosureRewriter, can_wait
from fandhe.adapt.control.rewriting.jumps import Marker, copy_with
from fandhe.adapt.idioms import caches
from fandhe.adapt.rewrite import at, hook


def _leaves(target: Any) -> Iterator[str]:
    for each in getattr(target, "elts", ()):
        yield from _leaves(each)
    yield from [target.id] if type(target) is ast.Name else ()


def _pattern(target: Any) -> folds.Pattern:
    return tuple(map(_pattern, target.elts)) if type(target) is ast.Tuple else None


class Done(Marker):
    """A new object, whose expression `value` has been rewritten already."""


class Stager(ClosureRewriter):
    """The whole of the second rewriting."""

    def visit_Call(self, node: ast.Call) -> Any:
        return self._on_comprehension(node) or self._call(node)

    def _call(self, node: ast.Call) -> Any:
        return super().visit_Call(node)

    def _is_simple(self, node: Any) -> bool:
        """Whether each clause of a comprehension can be a lambda, whose variables no closure sees change."""
        if type(node) not in (ast.ListComp, ast.GeneratorExp) or not self.has_closures or not can_wait(node):
            return False
        targets = [x for each in node.generators for x in ast.walk(each.target) if isinstance(x, ast.expr)]
        names = [x.id for x in targets if type(x) is ast.Name and x.id != "_"]
        is_plain = all(type(x) in (ast.Name, ast.Tuple) for x in targets) and len(set(names)) == len(names)
        has_closures = liveness.lasting([node.elt, *node.generators]).intersection(names)
        return is_plain and not has_closures and not any(x.is_async for x in node.generators)

    def _clause(self, clause: ast.comprehension, body: Any) -> list[Any]:
        """What a clause goes over, the pattern of its target, and a function of the variables in that."""
        function = self._lambda(clause.target, body)
        names = list(_leaves(clause.target))
        unique = (name if name not in names[i + 1 :] else f".unused{i}" for i, name in enumerate(names))
        function.args.args = [at(ast.arg(name), function) for name in unique]
        return [self._source(clause.iter), _pattern(clause.target), function]

    def _listed(self, node: Any, as_array: bool) -> Any:
        if type(node) is not ast.ListComp or not self._is_simple(node):
            return None
        if len(node.generators) > 1 or node.generators[0].ifs:
            return None
        element = (as_array and self._listed(node.elt, True)) or self.visit(node.elt)
        return hook("listed", node, *self._clause(node.generators[0], element), as_array)

    def visit_ListComp(self, node: ast.ListComp) -> Any:
        return self._listed(node, False) or self.children(node)

    def _folded(self, node: Any) -> Any:
        """A function that hands the items of a comprehension to a `Fold`."""

        def call(name: str, place: Any, *args: Any) -> Any:
            new: Any = hook(name, place, *args)
            new.func.value = at(ast.Name(".fold", ast.Load()), new.func)
            return new

        body = call("add", node.elt, self.visit(node.elt))
        for i, clause in enumerate(reversed(node.generators)):
            for test in reversed(clause.ifs):
                body = call("when", test, self._condition(test), self._lambda(test, body))
            body = call("each", clause.iter, *self._clause(clause, body), i > 0)
        function = self._lambda(node, body)
        function.args.args = [at(ast.arg(".fold"), function)]
        return function

    def _on_comprehension(self, node: ast.Call) -> Any:
        """A call that may reduce a comprehension or make an array of it. Only the function can tell."""
        name, parts = caches.name_of(node.func), ast.walk(node.func)
        is_named = all(type(x) in (ast.Name, ast.Attribute, ast.Load) for x in parts)
        if not (is_named and node.args and self._is_simple(first := node.args[0])):
            return None
        function, new = self.visit(node.func), None
        if name in folds.ARRAY_NAMES and (listed := self._listed(first, True)) is not None:
            listed.args[-1] = hook("makes_array", node, function)
            new = self._call(copy_with(node, args=[at(Done(listed), first), *node.args[1:]]))
            if type(getattr(first, "elt", None)) is ast.ListComp:
                new = at(ast.IfExp(listed.args[-1], new, self._call(node)), node)
        is_eager = name in ("all", "any", "next") and type(first) is ast.ListComp
        is_operand = name in ("max", "min") and len(node.args) > 1
        if name in folds.FOLD_NAMES and not (is_eager or is_operand):
            fold = hook("folded", node, function, self._folded(first), *self.visit(node.args[1:]))
            fold.keywords = self.visit(node.keywords)
            new = at(ast.IfExp(hook("can_fold", node, function), fold, new or self._call(node)), node)
        return new

    def visit_Done(self, node: Done) -> Any:
        return hook("born", node, node.value)


staging.REWRITERS.append(Stager)
