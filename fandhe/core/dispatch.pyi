"""The few steps that every operation of an uncompiled program takes. They are in C, in native/python."""

from collections.abc import Callable
from contextvars import Context
from typing import Any

import numpy as np

from fandhe.core.foreign import NDArray
from fandhe.core.primitive import Primitive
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

# Faster versions of the Python functions that name them in `@accelerated`.
unwatched: Callable[..., Any]
record: Callable[..., Any]
sweep: Callable[..., None]
pull_partials: Callable[..., Any]

class Dispatcher:
    def __call__(self, *args: Value, **params: Any) -> Any: ...

class UfuncKernel:
    """A kernel that runs the inner loops which `ufunc` has for dtypes of `kinds`. None of those may raise.

    `otherwise`, by default the ufunc, gets the calls that need promotion, have an awkward layout, or have
    `limit` elements or more.
    """

    def __new__(
        cls, ufunc: np.ufunc, kinds: str, otherwise: Callable[..., Value] = ..., limit: int = ...
    ) -> UfuncKernel: ...
    def __call__(self, *args: Value) -> Value: ...

def stack_address() -> int:
    """How far the C stack has grown, which is downwards."""

def recycle_buffers() -> None:
    """Makes NumPy, in the current context, keep large freed buffers for its next arrays."""

def use_library(finder: Callable[[], int], /) -> None:
    """`finder` is called on the first need of threads or of a native kernel, for the `fd_library`."""

def loop_address(ufunc: np.ufunc, number: int, /) -> tuple[int, int]:
    """The addresses of the C function for `ufunc.types[number]`, and of its data."""

def host_entry() -> int:
    """The address of the C function by which compiled code calls Python. See native/python/host_calls.c."""

def take_host_error() -> BaseException | None:
    """What such a call last raised on this thread. It is given once."""

# backends/cpu/kernels.py describes these three.
def matmul(a: NDArray, b: NDArray, zero_wins: bool, bias: NDArray | None, relu: bool, /) -> NDArray: ...
def convert_half(x: Any, dtype: Any, /) -> NDArray | None: ...
def vector_map(function: int, x: NDArray, /) -> NDArray: ...
def move_rows(name: str, x: NDArray, part: NDArray, indices: tuple[NDArray, ...], /) -> None:
    """Copies `x[indices]` to `part` if `name` is "gather", or else adds `part` there."""

def reduce(operation: int, x: Value, axes: tuple[int, ...], /) -> Value | None:
    """The sum (0), maximum (1) or minimum (2) over `axes`, taken in float64. None leaves it to NumPy."""
