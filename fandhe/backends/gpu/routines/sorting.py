"""`argsort`, by `native/gpu/sort.h`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from fandhe.backends.gpu.dialect import THREADS
from fandhe.backends.gpu.routines.primitives import MOST_ELEMENTS, KernelPrimitive, Operand, Target
from fandhe.backends.gpu.thread_statements import KernelFrame
from fandhe.core import dtypes
from fandhe.core.spec import Spec, Value, spec_of
from fandhe.primitives import concatenation, indexing, layout
from fandhe.primitives.elementwise import convert

# What one block sorts in shared memory: at most, and at least, which is a pair for each thread.
_LONGEST_RUN, _LEAST_IN_BLOCK = 2048, 2 * THREADS
_PLACE = np.dtype(np.uint32)


def _write_runs(
    frame: KernelFrame, x: Operand, keys: Operand, places: Operand, *, run: int, descending: bool
) -> tuple[list[str], int]:
    frame.include("gpu/sort.h")
    length, size = x.shape[-1], max(run, _LEAST_IN_BLOCK)
    rows = math.prod(x.shape[:-1])
    shared = (f"&{frame.shared(y.dtype, _LONGEST_RUN if frame.generic else size)}[0]" for y in (keys, places))
    numbers = map(frame.number, (rows, length, run, size, int(descending)))
    arguments = ", ".join([x.pointer, keys.pointer, places.pointer, *shared, *numbers])
    return [f"fd_sort_runs({arguments}, fd_block, fd_thread);"], -(-rows * -(-length // run) * run // size)


def _write_merge(frame: KernelFrame, *arrays: Operand, run: int) -> tuple[list[str], int]:
    frame.include("gpu/sort.h")
    size, length = math.prod(arrays[0].shape), arrays[0].shape[-1]
    # Every pass shares one kernel.
    arguments = ", ".join(
        [*(x.pointer for x in arrays), *map(frame.number, (size, length)), frame.argument(run)]
    )
    return [f"fd_merge_runs({arguments}, fd_block * {THREADS} + fd_thread);"], -(-size // THREADS)


sort_runs_p = KernelPrimitive("sort_runs", _write_runs)
merge_runs_p = KernelPrimitive("merge_runs", _write_merge)


def _heads(x: Value, run: int, kept: int) -> Value:
    """The first `kept` elements of each run along the last axis. The last run may be shorter."""
    (*batch, length), last = x.shape, x.ndim - 1
    runs = length // run
    whole = layout.reshape(indexing.cut(x, last, range(runs * run)), (*batch, runs, run))
    heads = layout.reshape(indexing.cut(whole, last + 1, range(kept)), (*batch, runs * kept))
    rest = range(runs * run, length)[:kept]
    return concatenation.concat([heads, indexing.cut(x, last, rest)], last) if rest else heads


def argsort(target: Target, x: Value, *, axis: int, descending: bool, count: int) -> Any:
    if x.dtype.kind == "c" or x.size > MOST_ELEMENTS:
        return NotImplemented
    if x.dtype.itemsize < 4:
        x = convert(x, dtypes.FLOAT32 if dtypes.is_half(x.dtype) else np.dtype(np.int32))
    length, last = x.shape[axis], x.ndim - 1
    x = layout.move_axis(x, axis, last)
    results = Spec(x.shape, np.dtype(f"u{x.dtype.itemsize}")), Spec(x.shape, _PLACE)
    run = min(1 << (length - 1).bit_length(), _LONGEST_RUN)
    keys, places = sort_runs_p(x, results=results, run=run, descending=descending)
    # For `top_k`, only the start of each run can matter.
    if run < length and 4 * (kept := 1 << (count - 1).bit_length()) <= run:
        keys, places, run = _heads(keys, run, kept), _heads(places, run, kept), kept
    while run < keys.shape[-1]:
        keys, places = merge_runs_p(keys, places, results=(spec_of(keys), spec_of(places)), run=run)
        run *= 2
    return convert(layout.move_axis(indexing.cut(places, last, range(count)), last, axis), dtypes.INT64)
