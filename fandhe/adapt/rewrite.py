"""Rewrites a function so that its calls, operators, attributes and subscripts go through `runtime`.

`y[i] = f(a.b) * c` becomes `setitem(mul(callee(f)(getattr(a, "b")), c), y, i)`. The order of evaluation, the
user's variables and the line numbers stay as they were, and each call is still made from the user's frame.
"""

from __future__ import annotations

import ast
import copy
import re
import sys
import weakref
from types import CodeType, FunctionType
from typing import Any

from fandhe.adapt import source, staging
from fandhe.adapt.decompile import decompiled
from fandhe.adapt.idioms import caches, loop_shapes

# A constant that stands for the module `runtime` until the code is compiled. So the rewritten function needs
# no new global or free variable.
_RUNTIME = "<fandhe.adapt.runtime>"
# How the name of a function starts that `control` makes of a loop's body or a branch.
BLOCK = "<block>"
OPERATOR_NAMES: dict[type, str] = {
    **{ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.FloorDiv: "floordiv"},
    **{ast.Mod: "mod", ast.Pow: "pow", ast.MatMult: "matmul", ast.LShift: "lshift", ast.RShift: "rshift"},
    **{ast.BitAnd: "and", ast.BitOr: "or", ast.BitXor: "xor"},
    **{ast.USub: "neg", ast.UAdd: "pos", ast.Invert: "invert"},
    **{ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge"},
}
# What goes before a watched loop, at the start of its body, and round it.
_WATCH = f"""
watch = -1 if {{halves}} else {_RUNTIME!r}.DECISIONS[0]
if watch != {_RUNTIME!r}.DECISIONS[0]:
    watch = {_RUNTIME!r}.watch_step(watch, {{names}}, {{halves}}, {{line}})
try:
    pass
except:
    watch = 0
    raise
finally:
    if watch.__class__ is not (0).__class__:
        {_RUNTIME!r}.watch_end(watch)
"""
_UNTOUCHED = ("annotation", "returns", "type_params", "pattern")
_EQUALITY_TESTS = ("allclose", "array_equal", "array_equiv", "isclose")
# Common errors that arithmetic on numbers does not raise.
_OTHER_ERRORS = {"AttributeError", "ImportError", "IndexError", "KeyError", "StopIteration", "TypeError"}


def at(new: Any, old: Any) -> Any:
    return ast.copy_location(new, old)


def hook(name: str, place: Any, *args: Any) -> ast.Call:
    """A call of `runtime`, at the position of the node `place`."""
    # Python reports a method call at the last line of its attribute, so that is kept to the first.
    start = {"lineno": place.lineno, "end_lineno": place.lineno}
    start |= {"col_offset": place.col_offset, "end_col_offset": place.col_offset}
    function = ast.Attribute(ast.Constant(_RUNTIME, **start), name, ast.Load(), **start)
    nodes = [arg if isinstance(arg, ast.AST) else ast.Constant(arg, **start) for arg in args]
    return at(ast.Call(function, nodes, []), place)  # type: ignore[no-any-return, arg-type]


def _operator(op: ast.AST, place: Any, *operands: ast.expr, prefix: str = "") -> ast.expr:
    return hook(f"{prefix}{OPERATOR_NAMES[type(op)]}_", place, *operands)


def _with_watch(loop: Any, names: tuple[str, ...], halves: bool) -> list[ast.stmt]:
    """A loop that `bisection` watches. A step that decides nothing by a traced value pays for one test."""
    text = _WATCH.format(names=names, halves=halves, line=loop.lineno)
    start, step, guard = statements = ast.parse(text).body
    for node in (x for each in statements for x in ast.walk(each)):
        if isinstance(node, ast.Name) and node.id == "watch":
            node.id = f".watch{loop.lineno}"
        if "lineno" in node._attributes:
            vars(node).update(lineno=loop.lineno, end_lineno=loop.lineno, col_offset=0, end_col_offset=0)
    loop.body = [step, *loop.body]
    vars(guard)["body"] = [loop]
    return [start, guard]


def _is_unpacking(target: ast.AST) -> bool:
    return isinstance(target, (ast.Tuple, ast.List))


def _is_nested(target: Any) -> bool:
    return _is_unpacking(target) and any(map(_is_unpacking, target.elts))


class Rewriter:
    """Makes a new tree and leaves the old one, which the other functions of its file share."""

    # The module that the new code calls.
    runtime = "fandhe.adapt.runtime"

    def __init__(self, owner: ast.ClassDef | None, function: Any = None) -> None:
        self.owner, self.class_name = owner, owner.name if owner else ""
        methods = {x.name: x for x in (owner.body if owner else ()) if isinstance(x, ast.FunctionDef)}
        nodes = list(ast.walk(function)) if function else []
        self.keys = caches.Keys(function, nodes, methods)
        # For the id of a subtraction that measures the distance to a saved key: which operand is the key.
        self.distances: dict[int, int] = {}
        self.memos = caches.Memos(function, nodes)
        self.watched = loop_shapes.watched(nodes)
        self.roundings: set[int] = set()
        self.in_loop = False

    def visit(self, node: Any) -> Any:
        if isinstance(node, list):
            parts = [self.visit(each) for each in node]
            return [each for part in parts for each in (part if isinstance(part, list) else [part])]
        if not isinstance(node, ast.AST) or not node._fields:
            return node
        new = getattr(self, f"visit_{type(node).__name__}", self.children)(node)
        if id(node) in self.memos.sources:
            sources = (at(ast.Name(name, ast.Load()), node) for name in self.memos.sources[id(node)])
            return hook("memo", node, new, *sources)
        return new

    def children(self, node: Any, **given: Any) -> Any:
        """A copy of `node` with the `given` fields, and with its others rewritten."""
        new = ast.AST.__new__(type(node))
        vars(new).update(vars(node))
        for name, field in ast.iter_fields(node):
            if name not in _UNTOUCHED:
                setattr(new, name, given[name] if name in given else self.visit(field))
        return new

    def mangled(self, name: str) -> str:
        owner = self.class_name.lstrip("_")
        return f"_{owner}{name}" if owner and name.startswith("__") and not name.endswith("__") else name

    def test(self, node: ast.expr) -> Any:
        """An expression whose truth is asked for."""
        is_new = isinstance(node, (ast.Compare, ast.Constant, ast.UnaryOp, ast.BinOp, ast.BoolOp))
        return self.visit(node) if is_new else hook("live", node, self.visit(node))

    def iterable(self, node: ast.expr, target: ast.AST | None = None) -> Any:
        if target is not None and _is_unpacking(target):
            return hook("iterables", node, self.visit(node), _is_nested(target))
        return self.visit(node) if _is_unpacking(node) else hook("iterable", node, self.visit(node))

    # Definitions

    def body(self, node: Any) -> Any:
        return Rewriter(self.owner, node).visit(node.body)

    def visit_Global(self, node: ast.Global) -> Any:
        return [node, at(ast.Expr(hook("note_globals", node, tuple(map(self.mangled, node.names)))), node)]

    def visit_Nonlocal(self, node: ast.Nonlocal) -> Any:
        closure = ast.parse(f"lambda: ({', '.join(node.names)})", mode="eval").body
        for part in ast.walk(closure):
            at(part, node)
        return [node, at(ast.Expr(hook("note_cells", node, closure)), node)]

    def decorators(self, node: Any) -> list[ast.expr]:
        return [hook("callee", each, self.visit(each)) for each in node.decorator_list]

    def visit_FunctionDef(self, node: Any) -> Any:
        return self.children(node, body=self.body(node), decorator_list=self.decorators(node))

    visit_AsyncFunctionDef = visit_FunctionDef

    def visit_Lambda(self, node: ast.Lambda) -> Any:
        return self.children(node, body=self.body(node))

    def visit_ClassDef(self, node: ast.ClassDef) -> Any:
        return self.children(node, body=Rewriter(node).visit(node.body))

    def visit_TypeAlias(self, node: Any) -> Any:
        return node

    # Expressions

    def visit_Name(self, node: ast.expr) -> ast.expr:
        return node

    visit_Constant = visit_Name

    def visit_Call(self, node: ast.Call) -> Any:
        function = node.func
        if id(node) in self.memos.key_nodes and not node.keywords:
            if isinstance(function, ast.Attribute) and function.attr == "tobytes" and not node.args:
                return hook("key_part", node, function.attr, self.visit(function.value))
            if isinstance(function, ast.Name) and function.id == "hash" and len(node.args) == 1:
                return hook("key_part", node, function, self.visit(node.args[0]))
        if isinstance(function, ast.Attribute):
            found = hook("method", function, self.visit(function.value), self.mangled(function.attr))
        else:
            found = hook("callee", function, self.visit(function))
        if id(node) in self.roundings:
            return hook("counted", node, found, self.visit(node.args[0]))
        is_equality = caches.name_of(function) in _EQUALITY_TESTS
        if is_equality and (key := self.memo_key(node.args[:2])) is not None:
            found = hook("memo_test", function, found, *key)
        return self.children(node, func=found)

    def memo_key(self, operands: list[ast.expr]) -> tuple[int, bool] | None:
        """Which of two operands is a key that is saved for the next call, and whether by plain assignment."""
        if self.in_loop or len(operands) != 2 or any(isinstance(x, ast.Constant) for x in operands):
            return None
        if (place := self.keys.assigned_operand(operands)) is not None:
            return place, True
        return None if (place := self.keys.saved_operand(operands)) is None else (place, False)

    def visit_BinOp(self, node: ast.BinOp) -> Any:
        if id(node) in self.distances:
            return hook("memo_distance", node, *self.visit([node.left, node.right]), self.distances[id(node)])
        if roundings := caches.rescaled_rounding(node):
            self.roundings.update(map(id, roundings))
            return hook("rescaled", node, *self.visit([node.left, node.right]), OPERATOR_NAMES[type(node.op)])
        return _operator(node.op, node, self.visit(node.left), self.visit(node.right))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Any:
        if isinstance(node.op, ast.Not):
            return self.children(node, operand=self.test(node.operand))
        if isinstance(node.operand, ast.Constant):
            return node
        return _operator(node.op, node, self.visit(node.operand))

    def visit_BoolOp(self, node: ast.BoolOp) -> Any:
        return self.children(node, values=list(map(self.test, node.values)))

    def visit_Compare(self, node: ast.Compare) -> Any:
        operands = [node.left, *node.comparators]
        if any(isinstance(op, (ast.Is, ast.IsNot)) for op in node.ops):
            if any(isinstance(x, ast.Constant) and x.value is None for x in operands):
                return self.children(node)
            if len(node.ops) == 1:
                return hook("identical", node, *self.visit(operands), isinstance(node.ops[0], ast.Is))
            first, *rest = (hook("decided", x, self.visit(x)) for x in operands)
            return self.children(node, left=first, comparators=rest)
        for each in caches.differences(node) if self.keys.saves and not self.in_loop else ():
            if (place := self.keys.saved_operand([each.left, each.right])) is not None:
                self.distances[id(each)] = place
        new, op = self.visit(operands), node.ops[0]
        if len(node.ops) > 1 or type(op) not in OPERATOR_NAMES:
            first, *rest = (hook("Operand", old, each) for old, each in zip(operands, new, strict=True))
            return self.children(node, left=first, comparators=rest)
        if isinstance(op, (ast.Eq, ast.NotEq)) and (key := self.memo_key(operands)) is not None:
            return hook("memo_compare", node, *new, *key, isinstance(op, ast.Eq))
        return _operator(op, node, *new)

    def visit_Attribute(self, node: ast.Attribute) -> Any:
        if isinstance(node.ctx, ast.Load):
            return hook("get_attribute", node, self.visit(node.value), self.mangled(node.attr))
        return self.target(node) if isinstance(node.ctx, ast.Store) else self.children(node)

    def visit_Subscript(self, node: ast.Subscript) -> Any:
        if isinstance(node.ctx, ast.Load):
            return hook("get_item", node, self.visit(node.value), self.visit(node.slice))
        return self.target(node) if isinstance(node.ctx, ast.Store) else self.children(node)

    def target(self, node: Any) -> Any:
        """`a.b` or `a[b]`, as a subscript of a proxy for `a`, which Python's own statement then stores to."""
        if isinstance(node, ast.Attribute):
            proxy, index = "AttributeTarget", at(ast.Constant(self.mangled(node.attr)), node)
        else:
            proxy, index = "ItemTarget", self.visit(node.slice)
        return at(ast.Subscript(hook(proxy, node, self.visit(node.value)), index, ast.Store()), node)

    def visit_Starred(self, node: ast.Starred) -> Any:
        if isinstance(node.ctx, ast.Load):
            return self.children(node, value=self.iterable(node.value))
        return self.children(node)

    def visit_YieldFrom(self, node: ast.YieldFrom) -> Any:
        return self.children(node, value=self.iterable(node.value))

    def visit_FormattedValue(self, node: ast.FormattedValue) -> Any:
        return self.children(node, value=hook("formattable", node.value, self.visit(node.value)))

    def visit_comprehension(self, node: ast.comprehension) -> Any:
        items = self.visit(node.iter) if node.is_async else self.iterable(node.iter, node.target)
        return self.children(node, iter=items, ifs=list(map(self.test, node.ifs)))

    # Statements

    def visit_Assign(self, node: ast.Assign) -> Any:
        target = node.targets[0]
        if len(node.targets) > 1 and any(map(_is_unpacking, node.targets)):
            return self.children(node, value=hook("all_live", node.value, self.visit(node.value)))
        if len(node.targets) > 1:
            return self.children(node)
        if _is_nested(target):
            return self.children(node, value=hook("unpacked", node.value, self.visit(node.value)))
        if isinstance(target, ast.Subscript):
            parts = self.visit([node.value, target.value, target.slice])
            return at(ast.Expr(hook("set_item", target, *parts)), node)
        if isinstance(target, ast.Attribute):
            parts = [*self.visit([node.value, target.value]), self.mangled(target.attr)]
            return at(ast.Expr(hook("set_attribute", target, *parts)), node)
        return (
            self.children(node, value=self.iterable(node.value))
            if _is_unpacking(target)
            else self.children(node)
        )

    def visit_AugAssign(self, node: ast.AugAssign) -> Any:
        if not isinstance(node.target, ast.Name):
            return self.children(node, target=self.target(node.target))
        old = at(ast.Name(node.target.id, ast.Load()), node.target)
        new = _operator(node.op, node, old, self.visit(node.value), prefix="i")
        return at(ast.Assign([node.target], new), node)

    def visit_If(self, node: ast.If | ast.IfExp | ast.Assert) -> Any:
        return self.children(node, test=self.test(node.test))

    visit_IfExp = visit_Assert = visit_If

    def loop(self, node: ast.For | ast.While) -> Any:
        outer, self.in_loop = self.in_loop, True
        if isinstance(node, ast.For):
            new = self.children(node, iter=self.iterable(node.iter, node.target))
        else:
            new = self.children(node, test=self.test(node.test))
        self.in_loop = outer
        if id(node) not in self.watched or not (names := loop_shapes.changed_names(node)):
            return new
        return _with_watch(new, names, loop_shapes.halves(node))

    visit_For = visit_While = loop

    def visit_ExceptHandler(self, node: ast.ExceptHandler) -> Any:
        names = [caches.name_of(each) for each in ast.walk(node.type or ast.Pass())]
        check = at(ast.Expr(hook("check_caught", node, tuple(names))), node.body[0])
        return self.children(node, body=[check, *self.visit(node.body)])

    def visit_Try(self, node: ast.Try) -> Any:
        """A jump out of `finally` discards the exception."""
        new = self.children(node)
        caught = (x for each in node.handlers for x in getattr(each.type, "elts", [each.type]))
        if not _OTHER_ERRORS.issuperset(map(caches.name_of, caught)):
            guard = ast.withitem(hook("Guarded", node.body[0]))
            new.body = [at(ast.With([guard], new.body), node.body[0])]
        parts = (part for statement in node.finalbody for part in ast.walk(statement))
        if any(isinstance(part, (ast.Return, ast.Break, ast.Continue)) for part in parts):
            new.finalbody.insert(0, at(ast.Expr(hook("keep_refusal", node.finalbody[0])), node.finalbody[0]))
        return new

    visit_TryStar = visit_Try

    def visit_With(self, node: ast.With) -> Any:
        items = [
            self.children(
                item, context_expr=hook("context", item.context_expr, self.visit(item.context_expr))
            )
            for item in node.items
        ]
        return self.children(node, items=items)

    def visit_Match(self, node: ast.Match) -> Any:
        """A class in a pattern must be a name, so each gets a variable."""
        cases, setup = copy.deepcopy(node.cases), []
        for pattern in (each for case in cases for each in ast.walk(case.pattern)):
            if isinstance(pattern, ast.MatchClass):
                name, old = f".class{pattern.lineno}_{pattern.col_offset}", pattern.cls
                stored = at(ast.Name(name, ast.Store()), old)
                setup.append(at(ast.Assign([stored], hook("class_pattern", old, old)), old))
                pattern.cls = at(ast.Name(name, ast.Load()), old)
        new = self.children(node, cases=self.visit(cases))
        patterns = (each for case in cases for each in ast.walk(case.pattern))
        if any(isinstance(each, ast.MatchSingleton) and each.value is not None for each in patterns):
            new.subject = hook("decided", node.subject, new.subject)
        return [*setup, new]


# For the id of each code object seen: its rewritten code, None if it has no source, or True if it is itself
# rewritten. Code objects are slow to hash, and equal ones may come from different files.
REWRITTEN: dict[int, Any] = {}
# The same for staged code, and for rewritten code that another function defines, what it was made from.
_STAGED: dict[int, Any] = {}
_ORIGINALS: dict[int, CodeType] = {}
# The ids of the code of blocks.
_BLOCKS: dict[int, Any] = {}


def is_function(code: CodeType) -> bool:
    """Whether this is rewritten code, and not that of a block."""
    return REWRITTEN.get(id(code)) is True and id(code) not in _BLOCKS


def _remember(code: CodeType, result: Any, table: dict[int, Any] = REWRITTEN) -> None:
    table[id(code)] = result
    weakref.finalize(code, table.pop, id(code), None).atexit = False


def _linked(code: CodeType, runtime: str = Rewriter.runtime, name: str = "") -> CodeType:
    """`code`, with the runtime in place of the constant for it. A block is named as its function."""
    name = name if code.co_name.startswith(BLOCK) else code.co_name
    constants = [
        _linked(each, runtime, name)
        if isinstance(each, CodeType)
        else sys.modules[runtime]
        if isinstance(each, str) and each == _RUNTIME
        else each
        for each in code.co_consts
    ]
    qualname = re.sub(rf"\.<locals>\.{BLOCK}[0-9]+", "", code.co_qualname)
    linked = code.replace(co_consts=tuple(constants), co_name=name, co_qualname=qualname)
    _remember(linked, True)
    if code.co_name.startswith(BLOCK):
        _remember(linked, True, _BLOCKS)
    if runtime != Rewriter.runtime:
        _remember(linked, True, _STAGED)
    return linked


def _note_originals(old: CodeType, new: CodeType) -> None:
    """A function that rewritten code has defined may go on to be called under `jit`."""
    found: dict[Any, list[CodeType]] = {}
    for each in source.nested_code(old):
        found.setdefault((each.co_qualname, each.co_firstlineno, each.co_freevars), []).append(each)
    for each in list(source.nested_code(new))[1:]:
        if candidates := found.get((each.co_qualname, each.co_firstlineno, each.co_freevars)):
            _remember(each, candidates.pop(0), _ORIGINALS)


def _compiled(code: CodeType, path: list[Any], rewriter: type[Rewriter] = Rewriter) -> Any:
    owners = [node for node in path if isinstance(node, ast.ClassDef)]
    definition = copy.copy(path[-1])
    definition.body = rewriter(owners[-1] if owners else None).body(path[-1])
    module = source.compile_like(code, source.with_definition(path, definition))
    for new in source.nested_code(module):
        is_same = (new.co_qualname, new.co_firstlineno) == (code.co_qualname, code.co_firstlineno)
        is_same = is_same or new.co_name == "<decompiled>"
        if is_same and any(_RUNTIME in each.co_consts for each in source.nested_code(new)):
            new = new.replace(co_name=code.co_name, co_qualname=code.co_qualname)
            if new.co_freevars != code.co_freevars:
                return None
            _note_originals(code, new := _linked(new, rewriter.runtime))
            return new
    return True  # It has nothing to rewrite.


def rewritten_text(text: str, mode: str, like: CodeType) -> CodeType:
    """The code for `eval` or `exec` of `text`, called from `like`."""
    tree = ast.parse(text.lstrip(" \t") if mode == "eval" else text, "<string>", mode)
    flags = like.co_flags & source.FUTURE_FLAGS
    return _linked(compile(Rewriter(None).visit(tree), "<string>", mode, flags, dont_inherit=True))


def _staged(code: CodeType, namespace: dict[str, Any]) -> Any:
    if id(code) not in _STAGED:
        old = _ORIGINALS.get(id(code)) if REWRITTEN.get(id(code)) is True else code
        path = old and (source.find_definition(old, namespace) or decompiled(old))
        new = (
            None
            if old is None or path is None
            else _compiled(old, source.as_written(path, old), staging.REWRITERS[0])
        )
        _remember(code, new, _STAGED)
    return _STAGED[id(code)]


def rewritten(function: FunctionType) -> FunctionType | None:
    """`function` with rewritten code, over the same globals and closure. None if it has no usable source."""
    code = function.__code__
    new = REWRITTEN.get(id(code), False)
    if staging.STAGED and staging.is_needed():
        if (new := _staged(code, function.__globals__)) is None and REWRITTEN.get(id(code)) is True:
            staging.side_effect(f"calls {code.co_name}, which was compiled from text")
            new = True
    elif new is False:
        path = source.find_definition(code, function.__globals__) or decompiled(code)
        _remember(code, new := None if path is None else _compiled(code, path))
    if new is None or new is True:
        return function if new else None
    twin = FunctionType(new, function.__globals__, None, function.__defaults__, function.__closure__)
    twin.__kwdefaults__ = function.__kwdefaults__
    return twin
