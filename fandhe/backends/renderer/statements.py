"""The body of a loop nest as statements: a variable for each expression, and an assignment for each store."""

from __future__ import annotations

import abc

from fandhe.backends.renderer.dialect import Dialect
from fandhe.compiler import ir
from fandhe.compiler.ir.expressions import Expr, may_wrap, walk
from fandhe.compiler.ir.printer import affine_text


class Frame:
    """One kernel's arguments. Buffers are numbered as they appear, so equal kernels are equal text."""

    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect
        self.buffers: dict[ir.Buffer, str] = {}

    def name(self, buffer: ir.Buffer) -> str:
        return self.buffers.setdefault(buffer.root, f"b{len(self.buffers)}")

    def element(self, buffer: ir.Buffer, index: str, *, write: bool = False) -> str:
        return f"{self.name(buffer)}[{index}]"

    def literal(self, expr: Expr) -> str:
        """An expression that has no operands."""
        return self.dialect.literal(expr.number if expr.op == "literal" else expr.data[1], expr.dtype)

    def number(self, number: int, kind: str = "int64_t") -> str:
        """A size or a stride, for arithmetic in the type `kind`."""
        return str(number)


class Expressions(abc.ABC):
    """Renders each expression once, after its operands."""

    def __init__(self, frame: Frame) -> None:
        self.frame, self.dialect = frame, frame.dialect
        self._names: dict[Expr, str] = {}
        self._seen: set[Expr] = set()

    @abc.abstractmethod
    def _declare(self, expr: Expr, kind: str, text: str) -> str:
        """Gives `expr` the value `text` in the type `kind`, and returns how to refer to it."""

    def index(self, root: Expr) -> str:
        """A name for `root`, in the type that `_index_type` chooses if it is an index."""
        for expr in walk([root], self._seen):
            self._bind(expr)
        return self._name(root)

    def value(self, root: Expr) -> str:
        """A name for `root`, in the type of its dtype."""
        return self._widened(root, self.index(root))

    def _bind(self, expr: Expr) -> None:
        if expr.op == "axis":
            self._names[expr] = self._loop_variable(expr.data)
        elif not expr.args:
            self._names[expr] = self.frame.literal(expr)
        else:
            kind = self._index_type(expr) if expr.bounds else self.dialect.variable_type(expr.dtype)
            self._names[expr] = self._declare(expr, kind, self._text(expr, kind))

    def _text(self, expr: Expr, kind: str) -> str:
        first, number = expr.args[0], self.frame.number
        match expr.op:
            case "load":
                return self.frame.element(expr.data, self._name(first))
            case "affine" if may_wrap(expr):
                return affine_text(expr, {x: f"(uint64_t){self._name(x)}" for x in expr.args}, self._factor)
            case "affine":
                return affine_text(expr, {x: self._term(x, kind) for x in expr.args}, self._factor)
            case "divide":
                unsigned = f"u{self._index_type(first)}"
                return f"({unsigned}){self._name(first)} / {number(expr.data, unsigned)}"
            case "clamp":
                index = self._name(first)
                return f"(uint64_t){index} <= {number(expr.data, 'uint64_t')} ? {index} : 0"
        args = [self._widened(x, self._name(x)) for x in expr.args]
        if expr.op in ("real", "imag"):
            return self.dialect.complex_part(args[0], expr.op)
        if expr.op == "complex":
            return self.dialect.complex_literal(args[0], args[1], expr.dtype)
        if expr.op == "convert":
            return self.dialect.convert(args[0], first.dtype, expr.dtype)
        return self.dialect.call(expr.data, expr.args[-1].dtype, *args)

    # A target may override these.

    def _name(self, expr: Expr) -> str:
        return self._names[expr]

    def _loop_variable(self, loop: int) -> str:
        return f"i{loop}"

    def _index_type(self, index: Expr) -> str:
        return "int64_t"

    def _widened(self, expr: Expr, name: str) -> str:
        """`name`, cast back from `_index_type` to the type of its dtype."""
        return name

    def _term(self, atom: Expr, kind: str) -> str:
        """An operand of an affine index that is computed in the type `kind`."""
        return self._names[atom]

    def _factor(self, atom: Expr, factor: int) -> str:
        """The coefficient of `atom` in an affine index."""
        return str(factor)


class Statements(Expressions):
    """Renders the stores of a nest, with the expressions that they need."""

    @abc.abstractmethod
    def _emit(self, statement: str) -> None:
        """Adds a statement to the innermost loop."""

    @abc.abstractmethod
    def _combine(self, store: ir.Store, value: str) -> None:
        """Folds `value` into the store's place, with `store.combine`."""

    def _place(self, store: ir.Store) -> str:
        return self.frame.element(store.buffer, self.index(store.index), write=True)

    def add_stores(self, nest: ir.Nest) -> None:
        forwarded = {store: load for load, store in nest.defined.items()}
        for store in nest.stores:
            value = self.value(store.value)
            if store in forwarded:
                # Later loads of this element use the variable.
                self._seen.add(forwarded[store])
                self._names[forwarded[store]] = value
            if store.kept and store.combine is None:
                self._emit(self.dialect.assign(self._place(store), value, store.value.dtype))
            elif store.kept:
                self._combine(store, value)
