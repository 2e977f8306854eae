"""Recovers the syntax tree of a function without source, if it has only calls, operators, stores and `for`.

That covers the wrappers that libraries generate with `exec`, and short functions typed at a prompt. The tree
is used only if it compiles to the same instructions.
"""

from __future__ import annotations

import ast
import dis
import inspect
import sys
from collections.abc import Iterator
from types import CodeType
from typing import Any

from fandhe.adapt.source import compile_like, nested_code

_IGNORED = {"RESUME", "NOP", "PRECALL", "PUSH_NULL", "COPY_FREE_VARS", "EXTENDED_ARG", "MAKE_CELL"}
_IGNORED |= {"END_FOR", "GET_ITER", "POP_ITER"}
_ALIASES = {"LOAD_METHOD": "LOAD_ATTR", "LOAD_SMALL_INT": "LOAD_CONST", "LOAD_FAST_CHECK": "LOAD_FAST"}
_UNARY = {"UNARY_NEGATIVE": ast.USub, "UNARY_POSITIVE": ast.UAdd, "UNARY_INVERT": ast.Invert}
_LOAD, _STORE = ast.Load(), ast.Store()


def _instructions(code: CodeType) -> Iterator[tuple[str, Any, int]]:
    """Each operation with its argument and line, in a form that is the same in every version of Python."""
    previous, has_keywords, loops = "", False, []
    for each in dis.get_instructions(code):
        name, value = each.opname.replace("_BORROW", ""), each.argval
        line = (each.positions and each.positions.lineno) or code.co_firstlineno
        if name.count("_FAST") == 2:
            first, second = name.split("_FAST")[:2]
            yield from ((f"{first}_FAST", value[0], line), (f"{second[1:]}_FAST", value[1], line))
        elif name == "RETURN_CONST":
            yield from (("LOAD_CONST", value, line), ("RETURN_VALUE", None, line))
        elif name == "KW_NAMES":
            has_keywords = True
            yield "LOAD_CONST", code.co_consts[each.arg or 0], line
        elif name == "CALL" and has_keywords:
            has_keywords = False
            yield "CALL_KW", value, line
        elif name == "CALL_FUNCTION_EX":
            yield name, previous != "PUSH_NULL" if sys.version_info >= (3, 14) else bool(value), line
        elif name == "CALL_INTRINSIC_1":
            yield each.argrepr.removeprefix("INTRINSIC_"), None, line
        elif name == "BINARY_OP":
            yield ("BINARY_SUBSCR", None, line) if each.argrepr == "[]" else (name, each.argrepr, line)
        elif name == "FOR_ITER":
            loops.append(each.offset)
            yield name, None, line
        elif name == "JUMP_BACKWARD":
            yield name, loops.pop() - value in (0, 2), line  # whether it goes to the innermost `for`
        elif name == "POP_TOP" and previous == "END_FOR" and sys.version_info >= (3, 13):
            pass
        elif name not in _IGNORED:
            yield _ALIASES.get(name, name), value, line
        previous = name


def _constant(value: Any) -> ast.expr:
    if isinstance(value, slice):
        return ast.Slice(*map(ast.Constant, (value.start, value.stop, value.step)))
    if type(value) is tuple and slice in map(type, value):
        return ast.Tuple(list(map(_constant, value)), _LOAD)
    return ast.Constant(value)


def _items(node: Any) -> list[Any]:
    """The elements that `*node` stands for."""
    if type(value := getattr(node, "value", None)) is tuple:
        return list(map(_constant, value))
    return node.elts if isinstance(node, ast.Tuple) else [ast.Starred(node, _LOAD)]


class _Machine:
    """Runs instructions on a stack of syntax trees."""

    def __init__(self) -> None:
        self.stack: list[Any] = []
        self.body: list[Any] = []
        # The bodies round the loops that are open.
        self.outer: list[list[Any]] = []

    def pop(self, count: int) -> list[Any]:
        return [self.stack.pop() for _ in range(count)][::-1]

    def store(self, target: ast.expr) -> None:
        value = self.stack.pop()
        if isinstance(value, list):  # the targets of an unpacking
            value.append(target)
        elif isinstance(value, ast.For | ast.AugAssign):
            value.target = target
            self.body += [value] if isinstance(value, ast.AugAssign) else []
        else:
            self.body.append(ast.Assign([target], value))

    def subscript(self, context: ast.expr_context) -> ast.Subscript:
        container, index = self.pop(2)
        return ast.Subscript(container, index, context)

    def call(self, count: int, names: tuple[str, ...]) -> ast.Call:
        function, *args = self.pop(count + 1)
        split = count - len(names)
        return ast.Call(function, args[:split], list(map(ast.keyword, names, args[split:])))

    def step(self, name: str, value: Any) -> Any:
        """Returns what the instruction pushes, if anything. An unknown one raises `LookupError`."""
        stack = self.stack
        match name:
            case "LOAD_CONST":
                return _constant(value)
            case "LOAD_FAST" | "LOAD_DEREF" | "LOAD_GLOBAL":
                return ast.Name(value, _LOAD)
            case "LOAD_ATTR":
                return ast.Attribute(stack.pop(), value, _LOAD)
            case "BINARY_SUBSCR":
                return self.subscript(_LOAD)
            case "BINARY_SLICE":
                stack.append(ast.Slice(*self.pop(2)))
                return self.subscript(_LOAD)
            case "BINARY_OP" | "COMPARE_OP" if name == "COMPARE_OP" or not value.endswith("="):
                node: Any = ast.parse(f"a {value} b", mode="eval").body
                node.left, node.right = self.pop(2)
                node.comparators = [node.right]
                return node
            case "BINARY_OP":
                node = ast.parse(f"a {value} b").body[0]
                node.value = self.pop(2)[1]
                return node
            case "FOR_ITER":
                node = ast.For(ast.Name("", _STORE), stack.pop(), [], [])
                self.outer.append([*self.body, node])
                self.body = node.body
                return node
            case "JUMP_BACKWARD":
                loop = self.outer[-1][-1]
                loop.body, self.body = self.body, self.outer.pop()
            case "COPY" | "SWAP":
                # They come only with `a[i] += b` and `a.x += b`, or else the comparison at the end fails.
                if name == "COPY":
                    return stack[-value]
                stack[-1], stack[-value] = stack[-value], stack[-1]
            case "UNARY_NEGATIVE" | "UNARY_POSITIVE" | "UNARY_INVERT":
                return ast.UnaryOp(_UNARY[name](), stack.pop())
            case "BUILD_SLICE":
                return ast.Slice(*self.pop(value))
            case "BUILD_TUPLE" | "BUILD_LIST":
                return (ast.Tuple if name == "BUILD_TUPLE" else ast.List)(self.pop(value), _LOAD)
            case "LIST_TO_TUPLE":
                return ast.Tuple(stack.pop().elts, _LOAD)
            case "BUILD_MAP":
                parts = self.pop(2 * value)
                return ast.Dict(parts[::2], parts[1::2])
            case "BUILD_CONST_KEY_MAP":
                return ast.Dict(_items(stack.pop()), self.pop(value))
            case "CALL" | "CALL_KW":
                return self.call(value, stack.pop().value if name == "CALL_KW" else ())
            case "CALL_FUNCTION_EX":
                named: Any = stack.pop() if value else ast.Dict([], [])
                pairs = zip(named.keys, named.values, strict=True)
                function, args = self.pop(2)
                return ast.Call(function, _items(args), [ast.keyword(k and k.value, v) for k, v in pairs])
            case "LIST_EXTEND" | "LIST_APPEND":
                last = stack.pop()
                stack[-1].elts += _items(last) if name == "LIST_EXTEND" else [last]
            case "DICT_MERGE":
                last = stack.pop()
                stack[-1].keys += last.keys if isinstance(last, ast.Dict) else [None]
                stack[-1].values += last.values if isinstance(last, ast.Dict) else [last]
            case "UNPACK_SEQUENCE":
                self.store(targets := ast.Tuple([], _STORE))
                stack += [targets.elts] * value
            case "STORE_FAST":
                self.store(ast.Name(value, _STORE))
            case "STORE_ATTR":
                self.store(ast.Attribute(stack.pop(), value, _STORE))
            case "STORE_SUBSCR":
                self.store(self.subscript(_STORE))
            case "STORE_SLICE":
                stack.append(ast.Slice(*self.pop(2)))
                self.store(self.subscript(_STORE))
            case "POP_TOP" | "RETURN_VALUE":
                self.body.append((ast.Expr if name == "POP_TOP" else ast.Return)(stack.pop()))
            case _:
                raise LookupError(name)
        return None


def _parameters(code: CodeType) -> ast.arguments:
    names = map(ast.arg, code.co_varnames)
    counts = code.co_posonlyargcount, code.co_argcount - code.co_posonlyargcount, code.co_kwonlyargcount
    positional, either, named = ([next(names) for _ in range(count)] for count in counts)
    rest, options = (
        next(names) if code.co_flags & flag else None for flag in (inspect.CO_VARARGS, inspect.CO_VARKEYWORDS)
    )
    return ast.arguments(positional, either, rest, named, [None] * len(named), options, [])


def _summary(code: CodeType) -> list[Any]:
    return [(name, repr(value)) for name, value, _ in _instructions(code)]


def decompiled(code: CodeType) -> list[Any] | None:
    """The nodes from a module down to a definition that does what `code` does, or None."""
    machine = _Machine()
    try:
        for name, value, line in _instructions(code):
            if (node := machine.step(name, value)) is not None:
                machine.stack.append(node)
            for each in (node, *machine.body[-1:]):
                if each is not None and (each is node or not hasattr(each, "lineno")):
                    each.lineno, each.end_lineno, each.col_offset, each.end_col_offset = line, line, 0, 0
        if machine.outer:
            return None
        module: Any = ast.parse(f"def outer({', '.join(code.co_freevars)}):\n def inner(): pass")
        ast.increment_lineno(module, code.co_firstlineno - 2)
        inner = module.body[0].body[0]
        inner.name, inner.args, inner.body = "<decompiled>", _parameters(code), machine.body
        _, _, new = nested_code(compile_like(code, ast.fix_missing_locations(module)))
    except (AttributeError, LookupError, SyntaxError, TypeError, ValueError):
        return None
    is_same = _summary(new) == _summary(code) and new.co_freevars == code.co_freevars
    return [module, module.body[0], inner] if is_same else None
