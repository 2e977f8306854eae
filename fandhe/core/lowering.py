"""The ways in which a primitive can be compiled. `Primitive.lower` returns one of them.

They are data, or functions of a `Builder`, so that primitives need not import the compiler.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, TypeAlias

from fandhe.core import dtypes
from fandhe.core.dtypes import DType
from fandhe.core.spec import Shape, Shaped

# A scalar expression of the loop IR. An index has one for each axis.
Scalar: TypeAlias = Any
Index: TypeAlias = tuple[Scalar, ...]
# An `Elementwise` primitive and a `Tape`, whose modules import this one.
Operator: TypeAlias = Any
Body: TypeAlias = Any


class Builder(Protocol):
    """Builds scalar expressions. An operand is one of the arguments that `lower` was given."""

    def element(self, x: Any, index: Index) -> Scalar:
        """An element of an operand, which is broadcast to the rank and sizes of `index`."""

    def apply(self, operator: Operator, *args: Scalar) -> Scalar: ...

    def convert(self, x: Scalar, dtype: DType) -> Scalar: ...

    def real(self, z: Scalar) -> Scalar: ...

    def imag(self, z: Scalar) -> Scalar: ...

    def complex(self, real: Scalar, imag: Scalar) -> Scalar: ...

    def affine(self, terms: Iterable[tuple[Scalar, int]], constant: int = 0) -> Scalar:
        """The sum of each position times its factor, plus `constant`."""

    def clamp(self, position: Scalar, size: int) -> Scalar:
        """Any int64 as a position in `range(size)`. One that was read from memory must pass through this."""

    def reshape(self, index: Index, old: Shape, new: Shape) -> Index:
        """The index in shape `new` of the element that has `index` in shape `old`."""

    def if_below(
        self, position: Scalar, limit: int, then: Callable[[], Scalar], otherwise: Callable[[], Scalar]
    ) -> Scalar:
        """`then() if position < limit else otherwise()`. Both may be computed."""


@dataclass
class Lowering:
    # A composition for a GPU to use instead, which has many threads and no native library.
    parallel: Callable[..., Any] | None = field(default=None, kw_only=True)


@dataclass
class Expression(Lowering):
    """Each element is a scalar expression of the operands' elements, so it fuses into any loop."""

    element: Callable[[Builder, Index], Scalar]
    # A rough count of instructions, and how many copies of them and of the operands one element takes.
    cost: int = 1
    copies: int = 1
    # Whether the operands are broadcast to the result. If not, each of their elements is read once.
    broadcasts: bool = True
    # Whether it reads its first operand at positions that depend on the data.
    gathers: bool = False


class RangeCheck(Expression):
    """An expression, after a check of its operand that stops the program as `check_range` would."""


@dataclass
class IndexMap(Lowering):
    """A view: each element is the first operand's element at `source(builder, index)`."""

    source: Callable[[Builder, Index], Index]
    # Whether it has all the elements in the same order, and whether it may have only some.
    reshapes: bool = False
    slices: bool = False


@dataclass
class Reduction(Lowering):
    """Folds `axes` of the operand with `combine`. None adds."""

    axes: Shape
    combine: Operator = None
    # A composition that accumulates in a wider dtype. `simplify` puts it in the primitive's place.
    widened: Callable[..., Any] | None = None


@dataclass
class Accumulation(Lowering):
    """The running results of `combine` along `axis`."""

    axis: int
    combine: Operator


class Write(NamedTuple):
    """A loop over `shape`. At each step, `value` goes to the element of the result that `place` gives."""

    shape: Shape
    place: Callable[[Builder, Index], Index]
    value: Callable[[Builder, Index], Scalar]
    combine: Operator = None
    # The axes along which two steps may have one place, and so must run in order.
    ordered: range = range(0)


@dataclass
class Writes(Lowering):
    """Loops that write the result. With `patches` they change a copy of the first operand."""

    loops: Sequence[Write]
    patches: bool
    # Given the result's unrolled axes: an expression to use instead, if it would then need no tests.
    inline: Callable[[range], Expression | None] = lambda unrolled: None
    # If its parts meet only `at_edges`: an expression to use instead, whose tests a back end can peel off.
    stencil: Expression | None = None


def at_edges(cuts: Iterable[int], size: int) -> bool:
    """Whether the places where an axis is cut all lie in a thin margin at its ends, as a stencil's do."""
    return all(min(cut, size - cut) <= min(size // 8, 8) for cut in cuts)


@dataclass
class MatrixProduct(Lowering):
    zero_wins: bool


@dataclass
class Composition(Lowering):
    """`function(*operands, **params)` gives the result from other primitives."""

    function: Callable[..., Any]


class NativeComposition(Composition):
    """One that makes native calls. A GPU that lacks them runs the primitive whole on the host."""


@dataclass
class NativeCall(Lowering):
    """A call of `function` in `fd_runtime`, on a `struct` of native/cpu/abi.h. Arrays are contiguous."""

    function: str
    struct: str
    # The struct's fields: the operands and then the results, numbers, and perhaps an array of `fd_window`.
    arrays: tuple[str, ...]
    numbers: Mapping[str, float]
    windows: Sequence[tuple[int, ...]] = ()
    # Fields that are arrays of int64.
    lists: Mapping[str, Shape] = field(default_factory=dict)
    # Whether each operand is an `fd_strided` instead, so that a view is not copied. If the struct also has a
    # `rank` and a `shape`, they are those of a batch of matrices, whose axes the compiler may split.
    strided: bool = False
    # A ufunc and the number of its inner loop, which the library must first be given under `numbers["key"]`.
    loop: tuple[Any, int] | None = None


@dataclass
class PythonCall(Lowering):
    """Compiled code takes the GIL and runs the op-by-op kernel. A test lists the primitives that do."""

    reason: str


@dataclass
class ForLoop(Lowering):
    """Runs `body` on constants, the carry and a row of each other operand, and stacks its other results."""

    body: Body
    num_consts: int
    num_carry: int
    length: int
    reverse: bool


@dataclass
class CountedLoop(Lowering):
    """Runs `body` as often as the first constant says, on the step's number, the others and the carry."""

    body: Body
    num_consts: int
    reverse: bool


@dataclass
class WhileLoop(Lowering):
    """Runs `body` on constants and the carry, as long as `cond` of them is true."""

    cond: Body
    body: Body
    num_consts: int


@dataclass
class Switch(Lowering):
    """Runs the branch that the first operand numbers on the others."""

    branches: Sequence[Body]


class StackPush(Lowering):
    """Copies the second operand to the stack, from the byte that the first one numbers."""


class StackPop(Lowering):
    """The result is copied from the stack, from the byte that the operand numbers."""


class Fence(Lowering):
    """The results are the operands, and no later work is moved ahead of this point."""


def always(lowering: Lowering) -> Callable[..., Lowering]:
    """The `lower` method of a primitive whose operands and parameters make no difference to it."""
    return lambda *args, **params: lowering


# For complex operands it is only a last resort: the pass `split_complex` rewrites such primitives first.
NO_ARITHMETIC = PythonCall("compiled code can move complex and half-precision elements, but not combine them")


def has_arithmetic(x: Shaped) -> bool:
    return x.dtype.kind != "c" and not dtypes.is_half(x.dtype)
