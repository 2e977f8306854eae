"""Many processes, over MPI. Without a launcher such as `mpiexec`, the job is one process.

Every rank must make the same calls in the same order, with trees of the same shapes and dtypes.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Literal

from fandhe.core import dtypes
from fandhe.core.array import Array
from fandhe.core.errors import ArgumentError
from fandhe.core.pytree import Tree
from fandhe.core.spec import Value
from fandhe.distributed.primitives import all_gather_p, all_reduce_p, from_root_p
from fandhe.distributed.world import world as _world
from fandhe.numpy.operands import check_choice, working_dtype
from fandhe.primitives import arithmetic, concatenation, indexing, layout
from fandhe.primitives.elementwise import constant, convert
from fandhe.transforms import boundary
from fandhe.transforms.options import as_count

__all__ = ["all_gather", "all_reduce", "broadcast", "rank", "size"]


def rank() -> int:
    """The number of this process, from 0 to `size() - 1`."""
    return _world().rank


def size() -> int:
    """The number of processes in the job.

    >>> rank(), size()  # with no launcher
    (0, 1)
    """
    return _world().size


def _exchange(operation: str, tree: Tree, send: Callable[[Value], Value]) -> Tree:
    """Concatenates the leaves of each dtype, and calls `send` once on each. It may add leading axes."""

    def run(tree: Tree) -> Tree:
        flat = boundary.Flat.of(operation, "leaf", tree)
        results = list(flat.values)
        for dtype in dict.fromkeys(x.dtype for x in flat.values):
            leaves = {i: x for i, x in enumerate(flat.values) if x.dtype == dtype}
            received = send(concatenation.concat([layout.reshape(x, (x.size,)) for x in leaves.values()], 0))
            start = 0
            for i, x in leaves.items():
                part = indexing.cut(received, received.ndim - 1, range(start, start + x.size))
                results[i] = layout.reshape(part, received.shape[:-1] + x.shape)
                start += x.size
        return flat.structure.unflatten(map(Array, results))

    return boundary.outermost(operation, run)(tree)


def all_reduce(tree: Tree, op: Literal["sum", "mean"] = "sum") -> Tree:
    """The sum or the mean of `tree` over the ranks, leaf by leaf, on every rank.

    Leaves keep their dtypes, but booleans sum to int64, and the mean of integers is float64.

    >>> all_reduce({"loss": 0.5}, "mean")
    {'loss': Array(0.5, dtype=float64)}
    """
    check_choice("all_reduce", "op", op, ("sum", "mean"))

    def send(x: Value) -> Value:
        dtype = dtypes.INT64 if x.dtype == dtypes.BOOL else x.dtype
        dtype = dtypes.default_float() if op == "mean" and not dtypes.is_inexact(dtype) else dtype
        total = all_reduce_p(convert(x, working_dtype(dtype)))
        return convert(arithmetic.divide(total, constant(size(), total)) if op == "mean" else total, dtype)

    return _exchange("all_reduce", tree, send)


def broadcast(tree: Tree, root: int = 0) -> Tree:
    """The `tree` of rank `root`, on every rank. The others pass a tree of the same shapes and dtypes.

    >>> broadcast([1, 2.0])
    [Array(1, dtype=int64), Array(2., dtype=float64)]
    """
    root = as_count("broadcast", "root", root)
    if root >= size():
        raise ArgumentError(f"broadcast: root must be a rank, from 0 to {size() - 1}, not {root}.")
    return _exchange("broadcast", tree, functools.partial(from_root_p, root=root))


def all_gather(tree: Tree) -> Tree:
    """The trees of all ranks, on every rank: each leaf gains a leading axis of length `size()`.

    >>> import numpy as np
    >>> all_gather(np.arange(3.0))
    array([[0., 1., 2.]])
    """
    return _exchange("all_gather", tree, all_gather_p)
