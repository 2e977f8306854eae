"""The few steps that every operation of an uncompiled program takes. They are in C, in native/python."""

from collections.abc import Callable, Sequence
from contextvars import Context
from typing import Any

import numpy as np

from fandhe.core.foreign import NDArray
from fandhe.core.ownership import Snapshots
from fandhe.core.primitive import Flags, Primitive, Pullback
from fandhe.core.spec import Value
from fandhe.core.trace import Params

# Each kernel runs in a copy of this context.
QUIET: Context
# By thread: what takes `(primitive, args, params)` in place of each call of a primitive.
WATCHERS: dict[int, Callable[[Primitive, tuple[Value, ...], Params], Any]]

# For float32 and float64: the primitives of the same names, each in one pass.
chain: np.ufunc
relu: np.ufunc
where: np.ufunc

class Dispatcher:
    """The base of `Primitive`."""

    def __call__(self, *args: Value, **params: Any) -> Any:
        """Goes to the `handle` of the innermost trace among `args`, or with none to `self.kernel`.

        If the kernel raises `ValueError` or `TypeError`, `self.infer` gets the chance to say why.
        """

def unwatched(primitive: Primitive, /, *args: Value, **params: Any) -> Any:
    """A call of `primitive` that this thread's watcher does not see."""

class UfuncKernel:
    """A kernel that runs the inner loops which `ufunc` has for dtypes of `kinds`. None of those may raise.

    `otherwise`, by default the ufunc, gets the calls that need promotion, have an awkward layout, or have
    `limit` elements or more.
    """

    def __new__(
        cls, ufunc: np.ufunc, kinds: str, otherwise: Callable[..., Value] = ..., limit: int = ...
    ) -> UfuncKernel: ...
    def __call__(self, *args: Value) -> Value: ...

def use_library(finder: Callable[[], int], /) -> None:
    """`finder` is called on the first need of threads or of a native kernel, for the `fd_library`."""

# backends/cpu/kernels.py describes these three.
def matmul(a: NDArray, b: NDArray, zero_wins: bool, bias: NDArray | None, relu: bool, /) -> NDArray: ...
def vector_map(function: int, x: NDArray, /) -> NDArray: ...
def move_rows(name: str, x: NDArray, part: NDArray, indices: tuple[NDArray, ...], /) -> None:
    """Copies `x[indices]` to `part` if `name` is "gather", or else adds `part` there."""

def reduce(operation: int, x: Value, axes: tuple[int, ...], /) -> Value | None:
    """The sum (0), maximum (1) or minimum (2) over `axes`, taken in float64. None leaves it to NumPy."""

def pull_partials(
    primitive: Any, args: Sequence[Value], needs: Flags, params: Params, keep: Snapshots
) -> tuple[Value, Pullback]:
    """`Elementwise.pull`.

    For each operand that needs a cotangent, it saves the values that `primitive._reads` names. The pullback
    gives those to its entry of `primitive.partials`, and then calls `primitive.scale_back` and, if the
    operand was broadcast, `primitive.sum_to`.
    """

def record(trace: Any, primitive: Primitive, args: tuple[Value, ...], params: Params) -> Any:
    """`ReverseTrace.process`.

    It takes this trace's tracers off `args` and calls `primitive.pull`. It then appends a node to
    `trace.nodes`, and returns the result in a `trace.tracer` with the next slot. Several results go to
    `trace.record_several` instead.
    """

def sweep(nodes: list[Any], sums: list[Any], accumulate: Callable[[list[Any], int, Any], None], /) -> None:
    """Pops each node, takes its cotangent out of `sums`, and passes the pullback's terms to `accumulate`.

    A slot's first term, if it is a NumPy value, is simply stored.
    """
