"""One step of a nest's loops, as C++ statements."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from fandhe.backends.gpu.dialect import Body, Dialect, Frame
from fandhe.compiler import ir
from fandhe.compiler.ir import indices
from fandhe.compiler.ir.expressions import Expr, walk


def block(head: str, lines: Iterable[str]) -> list[str]:
    return [f"{head} {{".lstrip(), *(f"    {line}" for line in lines), "}"]


def integer_type(largest: int) -> str:
    """A GPU's 64-bit arithmetic takes several instructions, and its 64-bit division about a hundred."""
    return "int32_t" if largest < 2**31 else "int64_t"


def _index_type(index: Expr) -> str:
    """A type that holds every partial sum."""
    coefficients, constant = indices.terms(index)
    reach = (abs(k) * max(1, *map(abs, indices.bounds(atom))) for atom, k in coefficients.items())
    return integer_type(abs(constant) + sum(reach))


class KernelFrame(Frame):
    """A frame that also names buffers. A local one is a shared array that holds the block's rows."""

    def __init__(self, dialect: Dialect, generic: bool) -> None:
        super().__init__(generic)
        self.dialect = dialect
        self.buffers: dict[ir.Buffer, str] = {}
        self._written: set[ir.Buffer] = set()
        self._local: dict[ir.Buffer, tuple[str, int]] = {}
        # The variable of each loop that has been declared, in the nest at hand.
        self.variables: dict[int, str] = {}

    def localise(self, buffer: ir.Buffer, length: int) -> None:
        self._local[buffer.root] = self.shared(buffer.dtype, length), length

    def name(self, buffer: ir.Buffer) -> str:
        return self.buffers.setdefault(buffer.root, f"b{len(self.buffers)}")

    def element(self, buffer: ir.Buffer, index: str, *, write: bool = False) -> str:
        if buffer.root in self._local:
            name, length = self._local[buffer.root]
            return f"{name}[(uint32_t)({index}) - fd_block * {length}]"
        if write:
            self._written.add(buffer.root)
        return f"{self.name(buffer)}[{index}]"

    def unravel(self, flat: str, kind: str, loops: Sequence[int], extents: Sequence[int]) -> list[str]:
        """Declares the variables of `loops`, from the number of their step, whose unsigned type is `kind`."""
        lines = []
        for loop in reversed(loops):
            extent = self.number(extents[loop], kind) if loop != loops[0] else None
            position = f"{flat} % {extent}" if extent else flat
            name = self.variables[loop] = f"i{len(self.variables) if self.generic else loop}"
            lines.append(f"const {integer_type(extents[loop])} {name} = {position};")
            flat += f" / {extent}"
        return lines

    def body(self, lines: Iterable[str]) -> Body:
        buffers = tuple((buffer.dtype, buffer in self._written) for buffer in self.buffers)
        return Body(buffers, len(self.numbers), tuple(self.arrays), tuple(lines))


class Statements:
    """Computes each expression once, in one scope, where the frame's `variables` are declared."""

    def __init__(self, frame: KernelFrame) -> None:
        self.frame, self.dialect = frame, frame.dialect
        self._variables = dict(frame.variables)
        self.lines: list[str] = []
        self._names: dict[Expr, str] = {}
        self._seen: set[Expr] = set()

    def index(self, root: Expr) -> str:
        """A name for `root`. An int64 that is known to be small has a narrower type."""
        for expr in walk([root], self._seen):
            if self._is_strided(expr):
                continue
            if expr.op == "axis":
                self._names[expr] = self._variables[expr.data]
            elif not expr.args:
                number = expr.number if expr.op == "literal" else expr.data[1]
                self._names[expr] = self.dialect.literal(number, expr.dtype)
            else:
                kind = _index_type(expr) if expr.bounds else self.dialect.variable_type(expr.dtype)
                self._names[expr] = self._declare(kind, self._text(expr, kind))
        return self._strided(root) if self._is_strided(root) else self._names[root]

    def _declare(self, kind: str, text: str) -> str:
        self.lines.append(f"const {kind} v{len(self.lines)} = {text};")
        return f"v{len(self.lines) - 1}"

    def _is_strided(self, expr: Expr) -> bool:
        return self.frame.generic and expr.op in ("axis", "affine")

    def _strided(self, index: Expr) -> str:
        """At each use, with a stride for every loop and an offset, whichever are 0 or 1 at these sizes."""
        (coefficients, constant), kind = indices.terms(index), _index_type(index)
        strides = {atom.data: k for atom, k in coefficients.items() if atom.op == "axis"}
        terms = [(strides.get(loop, 0), name) for loop, name in self._variables.items()]
        terms += [(k, self._names[atom]) for atom, k in coefficients.items() if atom.op != "axis"]
        parts = [f"{self.frame.number(k, kind)} * {name}" for k, name in terms]
        return self._declare(kind, " + ".join([*parts, self.frame.number(constant, kind)]))

    def value(self, expr: Expr) -> str:
        """A name for `expr`, in the type of its dtype."""
        name = self.index(expr)
        is_narrow = expr.bounds and (expr.args or expr.op == "axis" or self._is_strided(expr))
        return f"(int64_t){name}" if is_narrow else name

    def _text(self, expr: Expr, kind: str) -> str:
        number = self.frame.number
        first = self.index(expr.args[0]) if expr.op in ("load", "divide", "clamp") else ""
        match expr.op:
            case "load":
                return self.frame.element(expr.data, first)
            case "affine":
                coefficients, constant = indices.terms(expr)
                wide = "(int64_t)" * (kind == "int64_t")
                parts = [
                    f"{'' if k == 1 else f'{number(k, kind)} * '}{wide}{self._names[atom]}"
                    for atom, k in coefficients.items()
                ]
                return " + ".join([*parts, number(constant, kind)] if constant else parts)
            case "divide":
                unsigned = f"u{_index_type(expr.args[0])}"
                return f"({unsigned}){first} / {number(expr.data, unsigned)}"
            case "clamp":
                return f"(uint64_t){first} <= {number(expr.data, 'uint64_t')} ? {first} : 0"
            case "convert":
                return self.dialect.convert(self.value(expr.args[0]), expr.args[0].dtype, expr.dtype)
        return self.dialect.call(expr.data, expr.args[-1].dtype, *map(self.value, expr.args))

    def run(self, nest: ir.Nest, totals: dict[ir.Store, str], *, atomic: bool = False) -> list[str]:
        """The nest's stores. Those in `totals` go to the variables that it names."""
        at_hand = {store: load for load, store in nest.defined.items()}
        for store in nest.stores:
            value = self.value(store.value)
            if store in at_hand:
                self._seen.add(at_hand[store])
                self._names[at_hand[store]] = value
            if not store.kept:
                continue
            place = totals.get(store) or self.frame.element(store.buffer, self.index(store.index), write=True)
            if store.combine is None:
                self.lines.append(f"{place} = {value};")
            elif atomic:
                self.lines.append(f"fd_atomic_{store.combine.name}(&{place}, {value});")
            else:
                self.lines.append(combined(self.dialect, store, place, value))
        return self.lines


def combined(dialect: Dialect, store: ir.Store, place: str, value: str) -> str:
    """A statement that folds `value` into `place`, as `store` does."""
    assert store.combine is not None
    kind, result = (
        dialect.variable_type(store.buffer.dtype),
        dialect.call(store.combine, store.buffer.dtype, "x", "y"),
    )
    return f"{{ const {kind} x = {place}, y = {value}; {place} = ({kind})({result}); }}"
