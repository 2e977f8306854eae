"""Minibatches for `fit` and `evaluate`, from a pair of arrays or an iterable of pairs."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterable, Iterator
from typing import Any

from fandhe import random
from fandhe.core import pytree
from fandhe.core.array import ArrayLike
from fandhe.core.devices import CPU
from fandhe.core.errors import ArgumentError, DTypeError, ShapeError
from fandhe.core.placement import device_put
from fandhe.core.pytree import Tree
from fandhe.nn.operands import check_size
from fandhe.numpy.operands import as_array

_DEFAULT_BATCH_SIZE = 32


def count_examples(operation: str, batch: Tree) -> int:
    shapes = [tuple(getattr(leaf, "shape", ())) for leaf in pytree.flatten(batch)[0]]
    if len({shape[:1] for shape in shapes}) != 1 or shapes[0][:1] in ((), (0,)):
        raise ShapeError(
            f"{operation}: inputs and targets must be arrays with one entry for each example along their "
            f"first axis, and at least one, not of shapes {' and '.join(map(str, dict.fromkeys(shapes)))}."
        )
    return int(shapes[0][0])


def check_batch_size(operation: str, batch_size: int | None, *sources: Any) -> int:
    if batch_size is None:
        return _DEFAULT_BATCH_SIZE
    if not any(isinstance(source, tuple) for source in sources):
        raise ArgumentError(
            f"{operation}: batch_size cuts up a tuple (inputs, targets). An iterable brings its own batches."
        )
    return check_size(operation, "batch_size", batch_size)


class Batches:
    """The batches of `data`, which will be read for `epochs` epochs."""

    def __init__(self, operation: str, data: Any, batch_size: int, epochs: int) -> None:
        self._operation, self._data = operation, data
        self._boundaries: list[int] = []
        self.count = operator.length_hint(data) or None
        if isinstance(data, tuple):
            self._data = pytree.map_leaves(lambda leaf: as_array(operation, leaf), self._pair(data))
            total = count_examples(operation, self._data)
            # A last example on its own joins the batch before it: batch statistics need two.
            self._boundaries = [*range(0, max(total - (batch_size > 1), 1), batch_size), total]
            self.count = len(self._boundaries) - 1
        elif not (isinstance(data, Iterable) or callable(data)):
            raise DTypeError(
                f"{operation}: data must be a tuple (inputs, targets), an iterable of such batches, or a "
                f"function that returns one, not {type(data).__name__}."
            )
        elif isinstance(data, Iterator) and epochs > 1:
            raise ArgumentError(
                f"{operation}: an iterator runs out after the first of {epochs} epochs. "
                "Pass a list, or a function that returns a new iterator."
            )

    def _pair(self, batch: Any) -> tuple[Tree, Tree]:
        if not isinstance(batch, (tuple, list)) or len(batch) != 2:
            found = f"{len(batch)} entries" if isinstance(batch, (tuple, list)) else type(batch).__name__
            raise DTypeError(f"{self._operation}: expected a tuple (inputs, targets), not {found}.")
        return batch[0], batch[1]

    def _take(self, rows: Any) -> tuple[Tree, Tree]:
        return self._pair(pytree.map_leaves(lambda leaf: leaf[rows], self._data))

    def epoch(self, key: ArrayLike = None) -> Iterator[tuple[Tree, Tree]]:
        """The batches of one epoch. With a key, arrays are shuffled."""
        if not self._boundaries:
            return map(self._pair, self._data if isinstance(self._data, Iterable) else self._data())
        # An order on a GPU would have all of the data copied there for each batch.
        order = None if key is None else random.permutation(device_put(key, CPU), self._boundaries[-1])
        spans = itertools.starmap(slice, itertools.pairwise(self._boundaries))
        return (self._take(span if order is None else order[span]) for span in spans)
