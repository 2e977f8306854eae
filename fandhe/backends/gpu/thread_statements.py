"""The statements that one GPU thread runs for one step of a nest."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from fandhe.backends.renderer.dialect import Dialect
from fandhe.backends.renderer.statements import Frame, Statements
from fandhe.compiler import ir
from fandhe.compiler.ir import indices
from fandhe.compiler.ir.expressions import Expr
from fandhe.core.dtypes import DType


class Body(NamedTuple):
    """A kernel without its signature. Equal bodies are compiled once."""

    # The dtype of each of `b0`, `b1`, ..., and whether the kernel writes to it. A written one aliases none.
    buffers: tuple[tuple[DType, bool], ...]
    # How many int64 arguments `n0`, `n1`, ... follow them.
    numbers: int
    # The dtype and length of each of the block's shared arrays `s0`, `s1`, ...
    shared: tuple[tuple[DType, int], ...]
    lines: tuple[str, ...]
    # The files under `native` that it needs.
    headers: tuple[str, ...] = ()


class Rendered(NamedTuple):
    """A kernel, with what it is launched on."""

    body: Body
    blocks: int
    buffers: list[ir.Buffer]
    numbers: list[int]


def integer_type(largest: int) -> str:
    """The narrowest index type. On a GPU, 64-bit sums take several instructions, and divisions a hundred."""
    return "int32_t" if largest < 2**31 else "int64_t"


class KernelFrame(Frame):
    """A GPU kernel's arguments and shared memory. In a `generic` one, sizes are arguments, not literals."""

    def __init__(self, dialect: Dialect, generic: bool) -> None:
        super().__init__(dialect)
        self.generic = generic
        self.numbers: list[int] = []
        # The variable of each loop that has been declared, in the current nest.
        self.variables: dict[int, str] = {}
        self._shared: list[tuple[DType, int]] = []
        self._headers: list[str] = []
        self._written: set[ir.Buffer] = set()
        self._local: dict[ir.Buffer, tuple[str, int]] = {}

    def number(self, number: int, kind: str = "int64_t") -> str:
        return self.argument(number, kind) if self.generic else str(number)

    def argument(self, number: int, kind: str = "int64_t") -> str:
        self.numbers.append(number)
        return f"({kind})n{len(self.numbers) - 1}"

    def include(self, *headers: str) -> None:
        self._headers += headers

    def pointer(self, buffer: ir.Buffer, *, write: bool = False) -> str:
        if write:
            self._written.add(buffer.root)
        return self.name(buffer)

    def is_aligned(self, buffer: ir.Buffer, width: int) -> bool:
        """Whether each multiple of `width` elements is aligned for a vector. In device memory it is."""
        return buffer.root not in self._local or not self._local[buffer.root][1] % width

    def shared(self, dtype: DType, length: int) -> str:
        """The name of a new array in shared memory."""
        self._shared.append((dtype, length))
        return f"s{len(self._shared) - 1}"

    def keep_in_shared_memory(self, buffer: ir.Buffer, length: int) -> None:
        """Replaces `buffer` with a shared array of the `length` elements that each block uses."""
        self._local[buffer.root] = self.shared(buffer.dtype, length), length

    def element(self, buffer: ir.Buffer, index: str, *, write: bool = False) -> str:
        if buffer.root in self._local:
            name, length = self._local[buffer.root]
            return f"{name}[(uint32_t)({index}) - fd_block * {length}]"
        return f"{self.pointer(buffer, write=write)}[{index}]"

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

    def finish(self, lines: Iterable[str], blocks: int) -> Rendered:
        buffers = tuple((buffer.dtype, buffer in self._written) for buffer in self.buffers)
        body = Body(buffers, len(self.numbers), tuple(self._shared), tuple(lines), tuple(self._headers))
        return Rendered(body, blocks, list(self.buffers), self.numbers)


class ThreadStatements(Statements):
    """Writes `lines` for one scope, where the frame's `variables` are declared.

    The reductions in `totals` go to the variables that it names. The others combine in memory.
    """

    frame: KernelFrame

    def __init__(
        self,
        frame: KernelFrame,
        totals: dict[ir.Store, str] | None = None,
        *,
        atomic: bool = False,
        prefix: str = "v",
    ) -> None:
        super().__init__(frame)
        self.lines: list[str] = []
        self._variables, self._totals, self._atomic = dict(frame.variables), totals or {}, atomic
        self._prefix = prefix

    def forward(self, load: Expr, name: str) -> None:
        """Has a load use a variable."""
        self._seen.add(load)
        self._names[load] = name

    def _emit(self, statement: str) -> None:
        self.lines.append(statement)

    def _declare(self, expr: Expr, kind: str, text: str) -> str:
        name = f"{self._prefix}{len(self.lines)}"
        self._emit(f"const {kind} {name} = {text};")
        return name

    def _combine(self, store: ir.Store, value: str) -> None:
        assert store.combine is not None
        place = self._totals.get(store) or self._place(store)
        atomic = f"fd_atomic_{store.combine.name}(&{place}, {value});"
        self._emit(atomic if self._atomic else combined(self.dialect, store, place, value))

    def _loop_variable(self, loop: int) -> str:
        return self._variables[loop]

    def _index_type(self, index: Expr) -> str:
        """A type that holds every partial sum."""
        coefficients, constant = indices.terms(index)
        reach = (abs(k) * max(1, *map(abs, indices.bounds(atom))) for atom, k in coefficients.items())
        return integer_type(abs(constant) + sum(reach))

    def _widened(self, expr: Expr, name: str) -> str:
        is_narrow = expr.bounds and (expr.args or expr.op == "axis" or self._is_strided(expr))
        return f"(int64_t){name}" if is_narrow else name

    def _term(self, atom: Expr, kind: str) -> str:
        return "(int64_t)" * (kind == "int64_t") + self._names[atom]

    def _is_strided(self, expr: Expr) -> bool:
        """Whether it is an index whose strides are arguments, and so is rendered again at each use."""
        return self.frame.generic and expr.op in ("axis", "affine")

    def _bind(self, expr: Expr) -> None:
        if not self._is_strided(expr):
            super()._bind(expr)

    def _name(self, expr: Expr) -> str:
        if not self._is_strided(expr):
            return self._names[expr]
        # Every loop gets a stride, so that the text does not depend on which are 0 or 1 at these sizes.
        (coefficients, constant), kind = indices.terms(expr), self._index_type(expr)
        strides = {atom.data: k for atom, k in coefficients.items() if atom.op == "axis"}
        terms = [(strides.get(loop, 0), name) for loop, name in self._variables.items()]
        terms += [(k, self._names[atom]) for atom, k in coefficients.items() if atom.op != "axis"]
        parts = [f"{self.frame.number(k, kind)} * {name}" for k, name in terms]
        return self._declare(expr, kind, " + ".join([*parts, self.frame.number(constant, kind)]))


def combined(dialect: Dialect, store: ir.Store, place: str, value: str) -> str:
    """A statement that folds `value` into `place`, as `store` does."""
    assert store.combine is not None
    kind = dialect.variable_type(store.buffer.dtype)
    result = dialect.call(store.combine, store.buffer.dtype, "x", "y")
    return f"{{ const {kind} x = {place}, y = {value}; {place} = ({kind})({result}); }}"
