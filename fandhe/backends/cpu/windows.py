"""Convolution and max pooling as the native library takes them, for op-by-op and compiled code alike."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fandhe.backends.cpu.library import load
from fandhe.core.dtypes import FLOAT32, FLOAT64
from fandhe.core.primitive import Primitive
from fandhe.core.spec import Shape, Spec, Value
from fandhe.primitives.convolution import Convolution
from fandhe.primitives.pooling import max_pool_p

_LARGEST_PLANE = (1 << 31) - 1  # positions in a plane are held in 32-bit lanes


@dataclass(frozen=True)
class Problem:
    """A call of `function` in `fd_runtime`, on a `struct` of abi.h."""

    function: str
    struct: str
    numbers: dict[str, int]
    windows: list[tuple[int, ...]]  # each an `fd_window`
    arrays: tuple[str, ...]  # the fields for the operands, then for the results


def _convolution(
    primitive: Convolution, a: Spec, b: Spec, *, size: Shape, groups: int, zero_wins: bool, **geometry: Shape
) -> Problem | None:
    out = primitive.infer(a, b, size=size, groups=groups)
    shapes = {primitive.takes[0]: a.shape, primitive.takes[1]: b.shape, primitive.gives: out.shape}
    x, w, y = (shapes[role] for role in "xwy")
    if a.dtype != b.dtype or x[1] != groups * w[1] or y[:2] != (x[0], w[0]) or w[0] % groups:
        return None
    numbers = {"gives": "xwy".index(primitive.gives), "zero_wins": int(zero_wins), "rank": len(size)}
    numbers |= {"images": x[0], "groups": groups, "inputs": w[1], "outputs": w[0] // groups}
    windows = _windows(x[2:], w[2:], y[2:], **geometry)
    return Problem(f"conv_f{8 * a.dtype.itemsize}", "fd_conv", numbers, windows, ("a", "b", "result"))


def _max_pool(x: Spec, *, size: Shape, kernel: Shape, **geometry: Shape) -> Problem | None:
    if not (0 < math.prod(x.shape[1:]) <= _LARGEST_PLANE and all(kernel)):
        return None
    numbers = {"planes": x.shape[0], "rank": len(size)}
    windows = _windows(x.shape[1:], kernel, size, **geometry)
    function = f"max_pool_f{8 * x.dtype.itemsize}"
    return Problem(function, "fd_max_pool", numbers, windows, ("x", "values", "places"))


def _windows(*sizes: Shape, stride: Shape, padding: Shape, dilation: Shape) -> list[tuple[int, ...]]:
    return list(zip(*sizes, stride, padding, dilation, strict=True))


def describe(primitive: Primitive, operands: Sequence[Spec], params: dict[str, Any]) -> Problem | None:
    """The native call that does `primitive` on contiguous operands, or None if there is none."""
    if not operands or operands[0].dtype not in (FLOAT32, FLOAT64):
        return None
    if isinstance(primitive, Convolution):
        problem = _convolution(primitive, *operands, **params)
    else:
        problem = _max_pool(*operands, **params) if primitive is max_pool_p else None
    return problem if problem and problem.windows else None


@functools.lru_cache(maxsize=1024)
def _prepare(
    primitive: Primitive, signature: tuple[tuple[Shape, Any], ...], **params: Any
) -> Callable[[Sequence[Value]], list[Value]] | None:
    specs = [Spec(*each) for each in signature]
    problem = describe(primitive, specs, params)
    if problem is None:
        return None
    ffi, lib = load()
    function = getattr(lib.fd_get_runtime(), problem.function)
    pointer = ffi.typeof(f"{problem.struct} *")
    fields = problem.numbers | {"windows": ffi.new("fd_window[]", problem.windows)}
    inferred = primitive.infer(*specs, **params)
    results = inferred if primitive.multiple else [inferred]

    def run(operands: Sequence[Value]) -> list[Value]:
        outs = [np.empty(spec.shape, spec.dtype) for spec in results]
        arrays = [*map(np.ascontiguousarray, operands), *outs]
        addresses = dict(zip(problem.arrays, map(ffi.from_buffer, arrays), strict=True))
        if function(ffi.new(pointer, fields | addresses)):
            raise MemoryError(f"{primitive.name}: no working memory for shape {specs[0].shape}.")
        return outs

    return run


def native_kernel(primitive: Primitive) -> Callable[..., Any]:
    """The op-by-op kernel of a convolution or of max pooling. Other dtypes go to the reference."""

    def kernel(*operands: Value, **params: Any) -> Any:
        run = _prepare(primitive, tuple([(x.shape, x.dtype) for x in operands]), **params)
        if run is None:
            return primitive.evaluate(*operands, **params)
        return run(operands) if primitive.multiple else run(operands)[0]

    return kernel
