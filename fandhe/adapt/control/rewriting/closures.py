"""The second rewriting of a function, for `jit` and `vmap`: each body becomes a closure to trace.

if x > 0:                        def then():
    y = x             ->             nonlocal y
                                     y = x
                                 branch(gt_(x, 0), then, None, site)()
"""

from __future__ import annotations

import ast
import copy
import itertools
from typing import Any

from fandhe.adapt.control import hooks, sources
from fandhe.adapt.control.arithmetic import ELEMENTWISE
from fandhe.adapt.control.rewriting import jumps, liveness
from fandhe.adapt.control.rewriting.jumps import own_nodes
from fandhe.adapt.control.rewriting.liveness import COMPREHENSIONS, Names, stored
from fandhe.adapt.control.speculation.state import RESULT, Site
from fandhe.adapt.idioms import caches, loop_shapes
from fandhe.adapt.rewrite import BLOCK, OPERATOR_NAMES, Rewriter, at, hook

# A function that names one of these can see its own frame, so it keeps its statements.
_INTROSPECTION = {"UnboundLocalError", "_getframe", "currentframe", "dir", "eval", "exec", "locals", "vars"}
_COMPARISONS = {ast.Is: "is", ast.IsNot: "is not", ast.In: "in", ast.NotIn: "not in"}
# What the value of these may be an object that nothing else refers to.
_MAKERS = (
    ast.Call,
    ast.BinOp,
    ast.UnaryOp,
    ast.Compare,
    ast.Subscript,
    ast.List,
    ast.Tuple,
    ast.Dict,
    ast.Set,
)
_MAKERS += COMPREHENSIONS  # type: ignore[assignment]
_NO_NAMES: Names = frozenset()


def _can_be_flattened(function: Any) -> bool:
    if type(function) is ast.AsyncFunctionDef:
        return False
    for node in own_nodes(*function.body):
        if type(node) is ast.Call and caches.name_of(node.func) in _INTROSPECTION:
            if not (node.args and caches.name_of(node.func) in ("dir", "vars")):
                return False
        elif type(node) is ast.Name and node.id == "UnboundLocalError":
            return False
        if any(isinstance(x, jumps.JUMPS) for x in own_nodes(*getattr(node, "finalbody", ()))):
            return False
    return True


def can_wait(*nodes: ast.expr) -> bool:
    """Whether these expressions mean the same in a lambda."""
    kinds = (ast.NamedExpr, ast.Yield, ast.YieldFrom, ast.Await)
    return not any(isinstance(x, kinds) for x in own_nodes(*nodes))


def _is_none(node: Any) -> bool:
    return type(node) is ast.Constant and node.value is None


def _is_number(node: Any) -> bool:
    node = node.operand if type(node) is ast.UnaryOp else node
    is_literal = type(node) is ast.Constant and type(node.value) in (int, float, complex)
    return is_literal or caches.name_of(node) in ("inf", "nan")


def _assignments(statements: list[Any]) -> list[tuple[str, Any]]:
    pairs = [
        (x, node.value) for node in own_nodes(*statements) if type(node) is ast.Assign for x in node.targets
    ]
    for target, value in pairs:
        if type(target) is type(value) is ast.Tuple:
            pairs += zip(target.elts, value.elts, strict=False)
    return [(target.id, value) for target, value in pairs if type(target) is ast.Name]


def _template(text: str, place: Any) -> Any:
    node = ast.parse(text).body[0]
    for part in ast.walk(node):
        if "lineno" in part._attributes:
            vars(part).update(lineno=place.lineno, end_lineno=place.lineno)
            vars(part).update(col_offset=place.col_offset, end_col_offset=place.col_offset)
    return node


class ClosureRewriter(Rewriter):
    """Rewrites one scope. In a class, or a function that cannot be flattened, only the hooks differ."""

    runtime = hooks.__name__

    def __init__(self, owner: ast.ClassDef | None, function: Any = None) -> None:
        super().__init__(owner, function)
        self.function, self.has_closures = function, False
        # The variables of this function, and those whose readers must be ready for each kind of absence.
        self.variables = self.unbound = self.nullable = self.scalars = self.lasting = _NO_NAMES
        self.globals = self.nonlocals = _NO_NAMES
        self.serials = itertools.count()
        # Whether it returns tuples of several lengths, and by a call's id, how many names take its result.
        self.has_odd_tuples = False
        self.counts: dict[int, int] = {}

    def body(self, node: Any) -> Any:
        inner = type(self)(self.owner, node)
        inner.unbound, inner.nullable, inner.scalars = self.unbound, self.nullable, self.scalars
        if type(node) is ast.Lambda:
            inner.has_closures = True
            return inner.visit(node.body)
        return inner.statements(node)

    def visit_ClassDef(self, node: ast.ClassDef) -> Any:
        inner = type(self)(node)
        inner.unbound, inner.nullable, inner.scalars = self.unbound, self.nullable, self.scalars
        return self.children(node, body=inner.visit(node.body))

    def statements(self, node: Any) -> list[ast.stmt]:
        self.globals, self.nonlocals = (liveness.declared(x, *node.body) for x in (ast.Global, ast.Nonlocal))
        start, body = node.body[0], node.body
        head: list[Any] = body[: ast.get_docstring(node) is not None]
        head += [at(kind(sorted(names)), start) for kind, names in self._declarations(_NO_NAMES)]
        if node.args.kwarg:
            head.append(
                at(
                    ast.Expr(hook("note_new", start, at(ast.Name(node.args.kwarg.arg, ast.Load()), start))),
                    start,
                )
            )
        if not _can_be_flattened(node):
            return [*head, *self.visit(body)]
        is_generator = jumps.yields(*body)
        body, given = jumps.Flattener(is_generator).function(node), liveness.parameters(node)
        self.has_closures = True
        self.variables = (stored(*node.body, *body) | given) - self.globals - self.nonlocals
        self.lasting = (self.variables if is_generator else liveness.lasting(body)) & self.variables
        self.live = liveness.Liveness(body, self.variables, self.lasting)
        deleted = (x for x in own_nodes(*body) if type(x) in (ast.Delete, ast.ExceptHandler))
        maybe = (self.live.at_start - given).union(*(stored(x) for x in deleted if type(x) is ast.Delete))
        self.unbound |= {name for name in maybe & self.variables if name[0] != "."}
        assignments = _assignments(body)
        results = (value for name, value in assignments if name == RESULT and type(value) is ast.Tuple)
        self.has_odd_tuples = len({len(value.elts) for value in results}) > 1
        tests = (x for x in own_nodes(*body) if type(x) is ast.Compare and _is_none(x.comparators[0]))
        self.nullable |= {name for name, value in assignments if _is_none(value)} & self.variables
        self.nullable |= {x.left.id for x in tests if type(x.left) is ast.Name} & self.variables
        self.scalars |= {name for name, value in assignments if _is_number(value)} & self.variables
        if names := sorted(self.variables - given):
            # A variable that only the closures assign to must still belong to this function.
            never = _template("if 0: del x", start)
            never.body[0].targets = [at(ast.Name(name, ast.Del()), never) for name in names]
            head.append(never)
        return [*head, *self.visit(body)]

    def _declarations(self, own: Names) -> list[tuple[Any, Names]]:
        pairs = (ast.Global, self.globals), (ast.Nonlocal, self.nonlocals | own)
        return [(kind, names) for kind, names in pairs if names]

    def visit_Global(self, node: Any) -> Any:
        """The declaration itself has moved to the top."""
        found = getattr(super(), f"visit_{type(node).__name__}")(node)
        return found[1:] if self.function is not None else found

    visit_Nonlocal = visit_Global

    def visit(self, node: Any) -> Any:
        new = super().visit(node)
        is_simple = isinstance(node, ast.stmt) and not hasattr(node, "body") and type(node) is not ast.Match
        if is_simple or (isinstance(node, ast.stmt) and not hasattr(node, "going")):
            heads = (
                [node]
                if is_simple
                else [x for x in ast.iter_child_nodes(node) if not isinstance(x, ast.stmt)]
            )
            if (self.globals or self.nonlocals) and (
                names := stored(*heads) & (self.globals | self.nonlocals)
            ):
                kind = "global" if min(names) in self.globals else "enclosing function's"
                effect = at(
                    ast.Expr(hook("side_effect", node, f"assigns to the {kind} variable `{min(names)}`")),
                    node,
                )
                return [effect, *(new if isinstance(new, list) else [new])]
        return new

    # Variables

    def _raw(self, node: ast.Name) -> Any:
        """A variable, which may still be None or a scalar on some paths."""
        return hook("bound", node, node, node.id) if node.id in self.unbound else node

    def visit_Name(self, node: Any) -> Any:
        if node.id == RESULT and type(node.ctx) is ast.Load:
            return hook("returned", node, node)
        is_optional = node.id in self.unbound or node.id in self.nullable or node.id in self.scalars
        return hook("present", node, node, node.id) if is_optional and type(node.ctx) is ast.Load else node

    def visit_Constant(self, node: Any) -> Any:
        return node

    def _operand(self, node: Any) -> Any:
        """An expression that may give an array that is still a scalar on some paths."""
        if type(node) is ast.Name and node.id in self.scalars:
            return self._raw(node)
        if self._may_be_scalar(node):
            return hook(
                f"{OPERATOR_NAMES[type(node.op)]}_", node, self._operand(node.left), self._operand(node.right)
            )
        return self.visit(node)

    def _may_be_scalar(self, node: Any) -> bool:
        if type(node) is not ast.BinOp:
            return type(node) is ast.Name and node.id in self.scalars
        is_plain = OPERATOR_NAMES[type(node.op)] in ELEMENTWISE and id(node) not in self.distances
        is_plain = is_plain and not caches.rescaled_rounding(node)
        return is_plain and (self._may_be_scalar(node.left) or self._may_be_scalar(node.right))

    def visit_BinOp(self, node: ast.BinOp) -> Any:
        if self._may_be_scalar(node):
            return hook("present", node, self._operand(node), "")
        return super().visit_BinOp(node)

    def _optional(self, node: Any) -> Any:
        """An expression that may give None on some paths."""
        if type(node) is ast.Name and node.id in self.nullable - self.scalars:
            return self._raw(node)
        new = self.visit(node)
        is_call = type(node) is type(new) is ast.Call and type(new.func) is ast.Call
        if is_call:
            new.func, new.args = hook("call_for_optional", node).func, [new.func, *new.args]
        return new

    def _born(self, old: Any, new: Any) -> Any:
        return hook("born", old, new) if isinstance(old, _MAKERS) else new

    def visit_Assign(self, node: ast.Assign) -> Any:
        target, value = node.targets[0], node.value
        if len(node.targets) == 1 and self._may_be_scalar(value):
            if type(target) is ast.Name and target.id in self.scalars:
                return self.children(node, value=self._born(value, self._operand(value)))
            if type(target) is ast.Subscript:
                parts = self.visit([target.value, target.slice])
                return at(ast.Expr(hook("set_broadcast", target, self._operand(value), *parts)), node)
        if (
            len(node.targets) == 1
            and type(target) is ast.Name
            and target.id in self.nullable & self.variables
        ):
            return self.children(node, value=self._born(value, self._optional(value)))
        node = copy.copy(node)
        if (
            type(target) is ast.Name
            and target.id == RESULT
            and type(value) is ast.Tuple
            and self.has_odd_tuples
        ):
            return self.children(
                node, value=hook("check_length", value, self._born(value, self.visit(value)))
            )
        names = target.elts if isinstance(target, (ast.Tuple, ast.List)) else []
        if names and type(value) is ast.Call and not any(type(x) is ast.Starred for x in names):
            self.counts[id(value)] = len(names)
        node.value = at(Born(value), value) if isinstance(value, _MAKERS) else value
        return super().visit_Assign(node)

    def visit_Born(self, node: Born) -> Any:
        return hook("born", node, self.visit(node.value))

    def visit_AugAssign(self, node: ast.AugAssign) -> Any:
        name = OPERATOR_NAMES[type(node.op)]
        operand = self._operand if name in ELEMENTWISE else self.visit
        if type(node.target) is not ast.Name:
            return self.children(node, target=self.target(node.target), value=operand(node.value))
        old = operand(at(ast.Name(node.target.id, ast.Load()), node.target))
        new = hook(f"i{name}_", node, old, operand(node.value))
        new = (
            new
            if node.target.id in self.scalars or not self._may_be_scalar(node.value)
            else hook("present", node, new, "")
        )
        return at(ast.Assign([node.target], hook("born", node, new)), node)

    def visit_Delete(self, node: ast.Delete) -> Any:
        new = self.children(node)
        for target in own_nodes(*new.targets):
            if type(target) in (ast.Attribute, ast.Subscript) and type(target.ctx) is ast.Del:
                target.value = hook("changed", target, target.value)
        return new

    # Expressions

    def _lambda(self, old: ast.expr, new: ast.expr) -> Any:
        function = _template("lambda: 0", old).value
        function.body = new
        return function

    def visit_Truth(self, node: jumps.Truth) -> Any:
        return hook("truth", node, self._condition(node.value))

    def visit_Hook(self, node: jumps.Hook) -> Any:
        return hook(node.value, node).func

    def _condition(self, node: ast.expr) -> Any:
        """An expression of which only the truth matters."""
        if type(node) is ast.BoolOp and self.has_closures and can_wait(*node.values[1:]):
            return self._short_circuit(
                node, "both" if type(node.op) is ast.And else "either", self._condition
            )
        return self._raw(node) if type(node) is ast.Name else self.visit(node)

    def _short_circuit(self, node: ast.BoolOp, name: str, visit: Any) -> Any:
        new = visit(node.values[-1])
        for i in reversed(range(len(node.values) - 1)):
            new = hook(name, node, visit(node.values[i]), self._lambda(node.values[i + 1], new))
        return new

    def visit_BoolOp(self, node: ast.BoolOp) -> Any:
        if not (self.has_closures and can_wait(*node.values[1:])):
            return super().visit_BoolOp(node)
        return self._short_circuit(node, "and_then" if type(node.op) is ast.And else "or_else", self.visit)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Any:
        if type(node.op) is ast.Not:
            return hook("not_", node, self._condition(node.operand))
        return super().visit_UnaryOp(node)

    def visit_IfExp(self, node: Any) -> Any:
        if not (self.has_closures and can_wait(node.body, node.orelse)):
            return super().visit_If(node)
        sides = (self._lambda(x, self._born(x, self.visit(x))) for x in (node.body, node.orelse))
        return hook("choose", node, self._condition(node.test), *sides)

    def visit_Compare(self, node: ast.Compare) -> Any:
        op, left = type(node.ops[0]), node.left
        if len(node.ops) == 1 and op in (ast.Is, ast.IsNot):
            if type(left) is ast.Name and left.id in self.nullable and _is_none(node.comparators[0]):
                return hook("is_none", node, left, left.id, op is ast.Is)
            if type(left) is ast.Call and _is_none(node.comparators[0]):
                return hook("is_none", node, self._optional(left), "", op is ast.Is)
        elif (len(node.ops) > 1 or op in _COMPARISONS) and self.has_closures and can_wait(*node.comparators):
            names = tuple(_COMPARISONS.get(type(x)) or OPERATOR_NAMES[type(x)] for x in node.ops)
            rest = (self._lambda(x, self.visit(x)) for x in node.comparators)
            return hook("chain", node, self.visit(left), names, *rest)
        return super().visit_Compare(node)

    def visit_Call(self, node: ast.Call) -> Any:
        if type(node.func) is jumps.Hook:
            return self.children(node)
        first = (
            next(iter([*self.function.args.posonlyargs, *self.function.args.args]), None)
            if self.function
            else None
        )
        if type(node.func) is ast.Name and node.func.id == "super" and not node.args and self.owner and first:
            names = (at(ast.Name(x, ast.Load()), node) for x in ("__class__", first.arg))
            return self.children(node, args=list(names))
        new = super().visit_Call(node)
        if id(node) in self.counts and type(new.func) is ast.Call:
            new.func = hook("unpacking", node, new.func, self.counts[id(node)])
        if len(new.args) == len(node.args) and id(node) not in {*self.memos.key_nodes, *self.roundings}:
            new.args = list(map(self._born, node.args, new.args))
            for old, keyword in zip(node.keywords, new.keywords, strict=True):
                keyword.value = self._born(old.value, keyword.value)
        return new

    def iterable(self, node: ast.expr, target: ast.AST | None = None) -> Any:
        return super().iterable(
            at(Born(node), node) if type(node) in (ast.Call, ast.GeneratorExp) else node, target
        )

    def _source(self, node: Any) -> Any:
        """What a loop goes over."""
        is_maker = type(node) is ast.Call and caches.name_of(node.func) in sources.NAMES
        if not is_maker:
            return self._born(node, self.visit(node))
        call = hook("made_by", node, self.visit(node.func), *map(self._source, node.args))
        call.keywords = self.visit(node.keywords)
        return hook("born", node, call)

    # Statements

    def _names(self, names: Any) -> tuple[str, ...]:
        return tuple(sorted(map(self.mangled, names)))

    def _closure(
        self, statements: list[Any], place: Any, assigned: Names, argument: str = ""
    ) -> tuple[Any, Any]:
        """The definition of a function with these statements, and its name."""
        function = _template(f"def f({argument}): pass", place)
        function.name = f"{BLOCK}{next(self.serials)}"
        for each in function.args.args:
            each.arg = ".item"
        declarations = [at(kind(sorted(names)), function) for kind, names in self._declarations(assigned)]
        function.body = [*declarations, *self.visit(statements)] or function.body
        return function, at(ast.Name(function.name, ast.Load()), place)

    def _site(self, node: Any, assigned: Names, **fields: Any) -> tuple[Any, ...]:
        kinds: dict[str, Any] = {
            name: self._names(getattr(self, name) & assigned)
            for name in ("unbound", "nullable", "scalars", "lasting")
        }
        return tuple(
            Site(self._names(assigned & self.live.after[id(node)]), self._names(assigned), **kinds, **fields)
        )

    def _is_flat(self, node: Any) -> bool:
        return self.has_closures and not hasattr(node, "is_native") and id(node) in self.live.after

    def _native(self, old: Any, new: Any) -> Any:
        """An `if` or a loop that Python runs. If its condition is traced, the error says why that is."""
        if type(new) in (ast.If, ast.While) and self.function is not None:
            new.test = hook("known", old.test, new.test, hasattr(old, "is_native"))
        return new

    def visit_If(self, node: Any) -> Any:
        if not self._is_flat(node):
            return self._native(node, super().visit_If(node))
        test, assigned = self._condition(node.test), stored(*node.body, *node.orelse) & self.variables
        place = _template("pass", node)
        sides = [self._closure(x, place, assigned) for x in (node.body, node.orelse) if x]
        raises = bool(node.orelse) and type(node.orelse[-1]) is ast.Raise
        names = [*(name for _, name in sides), None][:2]
        chosen = hook("branch", node.test, test, *names, self._site(node, assigned, raises_otherwise=raises))
        return [*(x for x, _ in sides), at(ast.Expr(at(ast.Call(chosen, [], []), node.test)), node.test)]

    def loop(self, node: Any) -> Any:
        if not hasattr(node, "going"):
            return self._native(node, super().loop(node))
        is_for = type(node) is ast.For
        place, source = node.iter if is_for else node.test, [self._source(node.iter)] if is_for else []
        outer, self.in_loop = self.in_loop, True
        assigned = stored(*node.body) & self.variables
        reads = self.live.summary(node.body).reads & self.variables
        body, name = self._closure(node.body, _template("pass", node), assigned | reads, "item")
        self.in_loop = outer
        site = self._site(
            node,
            assigned,
            inputs=self._names(assigned & self.live.inputs[id(node)]),
            reads=self._names(reads),
            going=node.going,
            halves=loop_shapes.halves(node.source),
            has_loops=any(isinstance(x, (ast.For, ast.While)) for x in own_nodes(*node.body)),
        )
        return [body, at(ast.Expr(hook("for_" if is_for else "while_", place, *source, name, site)), place)]

    visit_For = visit_While = loop

    def visit_Try(self, node: Any) -> Any:
        new = super().visit_With(node) if type(node) is ast.With else super().visit_Try(node)
        if not liveness.is_transparent(node) if type(node) is ast.With else node.handlers:
            new.body = [at(ast.With([ast.withitem(hook("Trying", node.body[0]))], new.body), node.body[0])]
        return new

    visit_TryStar = visit_With = visit_Try

    def visit_Match(self, node: ast.Match) -> Any:
        """The patterns are copied, but the analyses know the statements by their ids."""
        bare = copy.copy(node)
        bare.cases = [ast.match_case(x.pattern, x.guard, []) for x in node.cases]
        *setup, new = super().visit_Match(bare)
        for case, old in zip(new.cases, node.cases, strict=True):
            case.body = self.visit(old.body)
        return [*setup, new]


class Born(jumps.Marker):
    """`value`, which is noted as new if it is."""
