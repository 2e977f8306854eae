"""Embedding lookups and `one_hot`. An index that is negative or too large raises `IndexError`."""

from __future__ import annotations

from typing import Any

import numpy as np

import fandhe.numpy as xp
from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ArgumentError, ShapeError, UnsupportedError
from fandhe.core.spec import describe
from fandhe.nn import operands
from fandhe.numpy.operands import as_array, normalize_axis
from fandhe.primitives.indexing import gather_p
from fandhe.transforms.stop_gradient import stop_gradient

__all__ = ["embedding", "embedding_bag", "one_hot"]


def normalize_padding_idx(operation: str, padding_idx: int | None, rows: int) -> int | None:
    if padding_idx is not None and not -rows <= padding_idx < rows:
        raise ArgumentError(f"{operation}: padding_idx {padding_idx} is not one of the {rows} rows.")
    return None if padding_idx is None else padding_idx % rows


def _check_table_options(operation: str, max_norm: float | None, sparse: bool) -> None:
    if max_norm is not None:
        raise UnsupportedError(
            f"{operation}: max_norm would rewrite the table in place. Rescale it after each update instead: "
            "weight * xp.minimum(1, max_norm / xp.linalg.vector_norm(weight, axis=1, keepdims=True))."
        )
    if sparse:
        raise UnsupportedError(f"{operation}: gradients are dense arrays. Leave out sparse=True.")


def _lookup(
    operation: str, input: ArrayLike, weight: ArrayLike, by_frequency: bool
) -> tuple[Array, Array, int]:
    """The checked indices, their rows, and how many rows the table has."""
    table = as_array(operation, weight)
    operands.check_rank(operation, table, 2, 2, "[rows, features]")
    indices = operands.as_int64(operation, "indices", input)
    indices = operands.check_indices(operation, "index", indices, len(table))
    rows = Array(gather_p(table._value, indices._value))
    if by_frequency:
        counts = xp.zeros(len(table), xp.int64).at[indices].add(1)[indices]
        # `rows - fixed` is zero or not finite, so the division scales the derivative but not the value.
        fixed = stop_gradient(xp.where(xp.isfinite(rows), rows, 0))
        rows = fixed + xp.astype((rows - fixed) / counts[..., None], rows.dtype)
    return indices, rows, len(table)


def embedding(
    input: ArrayLike,
    weight: ArrayLike,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Array:
    """The rows of `weight` at the indices `input`. The row `padding_idx` gets no gradient.

    `scale_grad_by_freq` divides a row's derivative by how often `input` names it. `max_norm`, whose order is
    `norm_type`, and `sparse` are refused.

    >>> embedding([1, 0], [[0.0, 1.0], [2.0, 3.0]])
    Array([[2., 3.],
           [0., 1.]], dtype=float64)
    """
    _check_table_options("embedding", max_norm, sparse)
    indices, rows, count = _lookup("embedding", input, weight, scale_grad_by_freq)
    padding = normalize_padding_idx("embedding", padding_idx, count)
    return rows if padding is None else xp.where((indices == padding)[..., None], stop_gradient(rows), rows)


def _bag_ids(indices: Array, offsets: ArrayLike, include_last_offset: bool) -> tuple[Array, int]:
    """The bag of each index, and the number of bags. An index in no bag gets the number of bags."""
    if indices.ndim == 2 and offsets is None:
        return xp.asarray(np.repeat(np.arange(len(indices)), indices.shape[1])), len(indices)
    starts = None if offsets is None else operands.as_int64("embedding_bag", "offsets", offsets)
    if starts is None or indices.ndim != 1 or starts.ndim != 1 or not starts.size:
        raise ShapeError(
            "embedding_bag: give indices as [bags, length] with no offsets, or as one vector with a vector "
            f"of offsets, not {describe(indices)} with {'none' if starts is None else describe(starts)}."
        )
    is_wrong = (starts[0] != 0) | xp.any(starts[1:] < starts[:-1]) | (starts[-1] > indices.size)
    advice = f"offsets must start at 0, never fall, and not pass the {indices.size} indices."
    operands.raise_if("embedding_bag", is_wrong, advice)
    begun = xp.zeros(indices.size + 1, xp.int64).at[xp.clip(starts, 0, indices.size)].add(1)
    return xp.cumsum(begun[:-1]) - 1, starts.size - include_last_offset


def embedding_bag(
    input: ArrayLike,
    weight: ArrayLike,
    offsets: ArrayLike = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: ArrayLike = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Array:
    """The "sum", "mean" or "max" of the rows of `weight` in each bag of indices, and zeros for an empty one.

    The bags are the rows of `input`, or the runs of it that begin at `offsets`. `padding_idx` is left out.
    The other options are as in `embedding`.

    >>> embedding_bag([[0, 1]], [[1.0], [3.0]])
    Array([[2.]], dtype=float64)
    """
    name = "embedding_bag"
    operands.check_choice(name, "mode", mode, ("sum", "mean", "max"))
    _check_table_options(name, max_norm, sparse)
    indices, rows, count = _lookup(name, input, weight, scale_grad_by_freq)
    dtype, (rows, sample_weights) = operands.promote_floats(name, rows, per_sample_weights)
    bags, size = _bag_ids(indices, offsets, include_last_offset)
    if sample_weights is not None:
        if mode != "sum":
            raise ArgumentError(f'{name}: per_sample_weights needs mode="sum", not {mode!r}.')
        operands.check_shape(name, "per_sample_weights", sample_weights, indices.shape, indices)
        rows = operands.masked_multiply(rows, sample_weights[..., None])
    if (padding := normalize_padding_idx(name, padding_idx, count)) is not None:
        bags = xp.where(xp.reshape(indices, -1) == padding, size, bags)
    rows = xp.reshape(rows, (indices.size, rows.shape[-1]))
    bag_sizes = xp.zeros(size + 1, xp.int64).at[bags].add(1)[:, None]
    if mode == "max":
        largest = xp.full((size + 1, rows.shape[1]), -xp.inf, rows.dtype).at[bags].max(rows)
        out = xp.where(bag_sizes == 0, 0, largest)
    else:
        out = xp.zeros((size + 1, rows.shape[1])).at[bags].add(xp.astype(rows, xp.float64))
        out = out / xp.maximum(bag_sizes, 1) if mode == "mean" else out
    return operands.cast_result(out[:size], dtype)


def one_hot(tensor: ArrayLike, num_classes: int = -1, *, dtype: Any = None, axis: int = -1) -> Array:
    """Zeros with a new `axis`, and a 1 at each label. They are int64 unless `dtype` says otherwise.

    With -1 the number of classes is read from the labels, which `jit` and `vmap` cannot do.

    >>> one_hot(1, 3)
    Array([0, 1, 0], dtype=int64)
    """
    labels = operands.as_int64("one_hot", "labels", tensor)
    count = int(xp.max(labels)) + 1 if num_classes == -1 else num_classes
    classes = operands.check_size("one_hot", "num_classes", count)
    labels = operands.check_indices("one_hot", "label", labels, classes)
    axis = normalize_axis("one_hot", axis, labels.ndim + 1)
    hits = xp.expand_dims(labels, axis) == operands.broadcast_along(xp.arange(classes), axis, labels.ndim + 1)
    return xp.astype(hits, xp.int64 if dtype is None else dtype)
