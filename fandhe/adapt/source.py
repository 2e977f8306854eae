"""Finds the syntax tree of a live code object, and checks that the tree compiles to that very code."""

from __future__ import annotations
import __future__

import ast
import bisect
import contextlib
import copy
import functools
import linecache
import re
import sys
import threading
import warnings
from collections.abc import Iterator
from types import CodeType
from typing import Any

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda

FUTURE_FLAGS = __future__.annotations.compiler_flag
# `warnings.catch_warnings` is not safe across threads.
_quiet = threading.RLock()


def compile_like(code: CodeType, source: str | ast.Module, flags: int = 0) -> Any:
    """Compiles under the file name and future imports of `code`. Its warnings were given at import."""
    flags |= (code.co_flags & FUTURE_FLAGS) | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    with _quiet, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return compile(source, code.co_filename, "exec", flags, dont_inherit=True)


def nested_code(code: CodeType) -> Iterator[CodeType]:
    """`code`, and the code of everything that it defines."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


def _first_line(node: ast.AST) -> int:
    return int(min(each.lineno for each in (node, *getattr(node, "decorator_list", ()))))  # type: ignore[union-attr]


def _paths(node: ast.AST, code: CodeType) -> Iterator[list[Any]]:
    """The ways down from `node` to each definition with the name and first line of `code`."""
    line = code.co_firstlineno
    children: Any = node.body if isinstance(node, ast.Module) else ast.iter_child_nodes(node)
    for child in children:
        if (getattr(child, "end_lineno", None) or line) < line:
            continue
        if hasattr(child, "lineno") and _first_line(child) > line:
            if isinstance(node, ast.Module):
                return
            continue
        is_named = isinstance(child, Definition) and getattr(child, "name", "<lambda>") == code.co_name
        if is_named and _first_line(child) == line:
            yield [node, child]
        yield from ([node, *rest] for rest in _paths(child, code))


def _instructions_within(node: Any, code: CodeType) -> int:
    start, end = (node.lineno, node.col_offset), (node.end_lineno, node.end_col_offset)
    return sum(
        start <= (first, left) < (last, right) <= end
        for first, last, left, right in code.co_positions()
        if left is not None
    )


def _path_to(tree: ast.Module, code: CodeType) -> list[Any] | None:
    paths = list(_paths(tree, code))
    if len(paths) > 1:
        # Of several lambdas on a line, the innermost whose body has the instructions.
        paths = [max(paths, key=lambda path: (_instructions_within(path[-1].body, code), len(path)))]
        if not _instructions_within(paths[0][-1].body, code):
            return None
    return paths[0] if paths else None


def as_written(path: list[Any], code: CodeType) -> list[Any]:
    """`path`, in the tree from before pytest expanded its `assert` statements."""
    return _path_to(path[0].as_written(), code) or path if hasattr(path[0], "as_written") else path


def with_definition(path: list[Any], definition: ast.AST) -> ast.Module:
    """The module with `definition` at the end of `path`, less the statements that cannot affect it."""
    new: Any = definition
    for parent, old in zip(path[-2::-1], path[:0:-1], strict=True):
        parent = copy.copy(parent)
        for name, field in ast.iter_fields(parent):
            if field is old:
                setattr(parent, name, new)
            elif isinstance(field, list) and old in field:
                alone = name == "body" and isinstance(parent, (ast.Module, ast.ClassDef))
                setattr(parent, name, [new] if alone else [new if each is old else each for each in field])
        new = parent
    return new  # type: ignore[no-any-return]


class _File:
    def __init__(self, code: CodeType, text: str, under_pytest: bool) -> None:
        self.tree: ast.Module = compile_like(code, text, ast.PyCF_ONLY_AST)
        if under_pytest:
            vars(self.tree)["as_written"] = functools.cache(
                lambda: compile_like(code, text, ast.PyCF_ONLY_AST)
            )
            sys.modules["_pytest.assertion.rewrite"].rewrite_asserts(
                self.tree, text.encode(), code.co_filename
            )

    @functools.cached_property
    def imports(self) -> list[ast.stmt]:
        """The module's own imports. Python compiles `np.sin(x)` differently when it sees `np` imported."""
        found, pending = [], list(self.tree.body)
        while pending:
            node = pending.pop()
            if isinstance(node, (ast.Import, ast.ImportFrom)):
                found += [node] if getattr(node, "module", "") != "__future__" else []
            elif not isinstance(node, (Definition, ast.ClassDef, ast.expr)):
                pending += ast.iter_child_nodes(node)  # type: ignore[arg-type]
        return found  # type: ignore[return-value]

    def find(self, code: CodeType) -> list[Any] | None:
        path = _path_to(self.tree, code)
        if path is None:
            return None
        statement = with_definition(path, path[-1]).body
        # IPython compiles each statement of a cell on its own.
        for body in (self.imports + statement, statement):
            if code in nested_code(compile_like(code, ast.Module(body, []))):
                return path
        return None


_OPENING = ("def ", "class ", "async def ", "@")
_IMPORT = re.compile(r"^[ \t]*(?:from \S+ )?import (\([^)]*\)|.*)", re.MULTILINE)


class _Text:
    """The lines of a file, and the parts of it that have been parsed."""

    def __init__(self, lines: list[str], namespace: dict[str, Any]) -> None:
        self.lines = lines
        self.parts: dict[tuple[int, int], _File] = {}
        imported = {*re.findall(r"\w+", " ".join(_IMPORT.findall("".join(lines))))} & namespace.keys()
        self.imports = "".join(f"\nimport {name}" for name in imported)
        is_opening = [line.startswith(_OPENING) for line in lines]
        self.starts = [i for i, x in enumerate(is_opening) if x and not (i and lines[i - 1].startswith("@"))]

    def find(self, code: CodeType, under_pytest: bool) -> list[Any] | None:
        """Parsing a long file is slow, so this first tries what looks like the statement round `code`."""
        place = bisect.bisect(self.starts, code.co_firstlineno - 1)
        whole, bounds = (0, len(self.lines)), [0, *self.starts, len(self.lines)]
        for span in [whole] if under_pytest else [(bounds[place], bounds[place + 1]), whole]:
            with contextlib.suppress(SyntaxError, ValueError):
                if span not in self.parts:
                    text = "\n" * span[0] + "".join(self.lines[slice(*span)])
                    self.parts[span] = _File(code, text + self.imports * (span != whole), under_pytest)
                if path := self.parts[span].find(code):
                    return path
        return None


_files: dict[tuple[str, bool], _Text] = {}


def _timed_cells(namespace: dict[str, Any]) -> Iterator[list[str]]:
    """The texts given to `%time` and `%%time`, latest first. IPython keeps them only in its history."""
    for cell in reversed(namespace.get("_ih", ())):
        with contextlib.suppress(SyntaxError):
            for node in ast.walk(ast.parse(cell if "_magic('time" in cell else "")):
                if isinstance(node, ast.Call) and getattr(node.func, "attr", "").endswith("_magic"):
                    text = getattr(node.args[-1], "value", "")
                    yield namespace["get_ipython"]().transform_cell(text).splitlines(keepends=True)


def _lines(code: CodeType, namespace: dict[str, Any]) -> Iterator[list[str]]:
    """The texts that may be the source of `code`."""
    name = code.co_filename
    yield linecache.getlines(name, namespace)
    linecache.checkcache(name)  # The module may have been edited and reloaded.
    yield linecache.getlines(name, namespace)
    if name.startswith("<frozen "):
        yield linecache.getlines(namespace.get("__file__", ""))
    if name == "<string>" and sys.argv[:1] == ["-c"]:
        yield sys.orig_argv[-len(sys.argv) :][:1]
    if name.startswith("<timed ") and "get_ipython" in namespace:
        yield from _timed_cells(namespace)
    if sys.version_info >= (3, 13) and hasattr(linecache, "_getlines_from_code"):
        yield linecache._getlines_from_code(code)  # the interactive prompt


def find_definition(code: CodeType, namespace: dict[str, Any]) -> list[Any] | None:
    """The nodes from a module down to the definition of `code`. None if its source is missing or edited."""
    key = code.co_filename, "@pytest_ar" in namespace
    tried: list[str] = []
    for lines in _lines(code, namespace):
        if not lines or lines is tried:
            continue
        tried = lines
        if key not in _files or (_files[key].lines is not lines and _files[key].lines != lines):
            _files[key] = _Text(lines, namespace)
        if path := _files[key].find(code, key[1]):
            return path
    return None
