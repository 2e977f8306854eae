"""LAPACK's routines for a batch of matrices: by `native/cuda/linalg.h`, or one at a time by a library.

Operands have one batch axis. A matrix that is stored by columns appears here as its transpose.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from fandhe.backends.gpu.dialect import THREADS
from fandhe.backends.gpu.routines.primitives import DevicePrimitive, KernelPrimitive, Operand
from fandhe.backends.gpu.thread_statements import KernelFrame
from fandhe.backends.gpu.tiling import PROCESSORS
from fandhe.core.dtypes import FLOAT64
from fandhe.core.spec import Shaped, Spec, Value, spec_of

INT32 = np.dtype(np.int32)
# A block takes about as long over a matrix of so many elements as the library does. Its time then grows
# faster by about that ratio, but a batch takes no longer than one matrix, until it fills the GPU.
_EVEN, _EVEN_ITERATIVE = 64 * 64, 32 * 32
_LARGEST_JACOBI = 64
_STRIP = 32


def is_large(a: Shaped, *, iterative: bool = False) -> bool:
    """Whether the library would be quicker than a block for each matrix."""
    *batch, m, n = a.shape
    if iterative and min(m, n) > _LARGEST_JACOBI:
        return True
    return m * n > (_EVEN_ITERATIVE if iterative else _EVEN) * min(math.prod(batch), PROCESSORS)


def _write(
    frame: KernelFrame, *arrays: Operand, function: str, sizes: tuple[int, ...]
) -> tuple[list[str], int]:
    """Sizes are arguments, so that one kernel serves every shape."""
    frame.include("cuda/linalg.h")
    arguments = [f"fd_team{{{frame.shared(FLOAT64, THREADS // 32)}, (int)fd_thread}}"]
    if function == "jacobi_eigh":
        arguments.append(frame.shared(FLOAT64, 5 * _LARGEST_JACOBI // 2))
    arguments += [f"{x.pointer} + fd_block * {frame.argument(x.strides[0])}" for x in arrays]
    arguments += [frame.argument(size, "int") for size in sizes]
    return [f"fd_{function}({', '.join(arguments)});"], arrays[0].shape[0]


def _write_trsm(frame: KernelFrame, *arrays: Operand, **flags: bool) -> tuple[list[str], int]:
    frame.include("cuda/linalg.h")
    count, n, columns = arrays[1].shape
    strips = -(-columns // _STRIP)
    arguments = [
        *(f"{x.pointer} + fd_block / strips * {frame.argument(x.strides[0])}" for x in arrays),
        *(frame.argument(size, "int") for size in (n, columns)),
        f"fd_block % strips * {_STRIP}",
        *(frame.argument(int(flags[name]), "bool") for name in ("lower", "unit", "adjoint")),
    ]
    call = f"fd_trsm(fd_thread, {', '.join(arguments)});"
    return [f"const uint32_t strips = {frame.argument(strips, 'uint32_t')};", call], count * strips


def _write_order(frame: KernelFrame, swaps: Operand, order: Operand) -> tuple[list[str], int]:
    frame.include("cuda/linalg.h")
    size, n = math.prod(swaps.shape), frame.argument(swaps.shape[1], "uint32_t")
    lines = [
        f"const uint32_t i = fd_block * {THREADS} + fd_thread, n = {n};",
        f"if (i < {frame.argument(size)})",
        f"    {order.pointer}[i] = fd_swapped_row({swaps.pointer} + i / n * n, n, i % n);",
    ]
    return lines, -(-size // THREADS)


in_blocks_p = KernelPrimitive("factorise", _write)
trsm_in_blocks_p = KernelPrimitive("substitute", _write_trsm)
order_of_swaps_p = KernelPrimitive("order_of_swaps", _write_order)
# The first result starts as a copy of the first operand, and the last has a status for each matrix.
cusolver_p = DevicePrimitive("cusolver")
trsm_p = DevicePrimitive("trsm")


def by_blocks(function: str, args: list[Value], results: list[Spec], *sizes: int) -> list[Value]:
    return list(in_blocks_p(*args, results=tuple(results), function=function, sizes=sizes))


def by_library(function: str, args: list[Value], results: list[Spec], **params: Any) -> list[Value]:
    status = Spec(args[0].shape[:1], INT32)
    return list(cusolver_p(*args, results=(*results, status), function=function, **params))


def getrf(a: Value) -> list[Value]:
    """The factors, and the swaps."""
    results = [spec_of(a), Spec(a.shape[:2], INT32)]
    return (
        by_library("getrf", [a], results)[:2] if is_large(a) else by_blocks("getrf", [a], results, a.shape[1])
    )


def potrf(a: Value) -> list[Value]:
    """The factor, on and below the diagonal, and the status."""
    if is_large(a):
        return by_library("potrf", [a], [spec_of(a)])
    return by_blocks("potrf", [a], [spec_of(a), Spec(a.shape[:1], INT32)], a.shape[1])


def geqrf(a: Value) -> list[Value]:
    """R above the reflections, their factors `tau`, and Q."""
    _, n, m = a.shape
    results = [spec_of(a), Spec(a.shape[:2], a.dtype)]
    if is_large(a):
        reflections = by_library("geqrf", [a], results)[:2]
        return [*reflections, by_library("orgqr", reflections, results[:1])[0]]
    reflections = by_blocks("geqrf", [a], results, m, n)
    return reflections + by_blocks("orgqr", reflections, results[:1], m, n)


def trsm(a: Value, b: Value, *, lower: bool, unit: bool, adjoint: bool) -> Value:
    """The solution for a triangle of `a`. Both operands are stored by rows."""
    primitive = trsm_p if is_large(a) else trsm_in_blocks_p
    return primitive(a, b, results=(spec_of(b),), lower=lower, unit=unit, adjoint=adjoint)[0]
