"""Sums over the labelled regions of an image."""

from __future__ import annotations

from typing import Any

import fandhe.numpy as xp
from fandhe.core.array import Array, ArrayLike
from fandhe.numpy.operands import as_array
from fandhe.scipy.iteration import as_double
from fandhe.scipy.stencils import oriented


def sum_labels(input: ArrayLike, labels: ArrayLike = None, index: ArrayLike = None) -> Array:
    """The sum over the elements with each label in `index`, or with any positive label, or over all."""
    x = as_array("sum_labels", input)
    if labels is None:
        return xp.sum(x)
    x, names = xp.broadcast_arrays(x, as_array("sum_labels", labels))
    wanted = None if index is None else as_array("sum_labels", index)
    if wanted is None or not wanted.ndim:
        return xp.sum(xp.where(names > 0 if wanted is None else names == wanted, x, 0))
    if not wanted.size:
        return xp.zeros(wanted.shape)
    known, names, x = xp.sort(xp.ravel(wanted)), xp.ravel(names), as_double(xp.ravel(x))
    bins = xp.minimum(xp.searchsorted(known, names), known.size - 1)
    sums: Array = xp.zeros(known.size, x.dtype).at[bins].add(xp.where(known[bins] == names, x, 0))
    return sums[xp.searchsorted(known, wanted)]


sum = sum_labels


def mean(input: ArrayLike, labels: ArrayLike = None, index: ArrayLike = None) -> Array:
    """The mean over the regions of `sum_labels`."""
    x = as_array("mean", input)
    return sum_labels(x, labels, index) / sum_labels(xp.ones(x.shape), labels, index)


def center_of_mass(input: ArrayLike, labels: ArrayLike = None, index: ArrayLike = None) -> Any:
    """The tuple of mean coordinates, weighted by the image. For a sequence `index`, a list of such tuples.

    >>> center_of_mass([1.0, 0.0, 3.0])
    (Array(1.5, dtype=float64),)
    """
    x = as_array("center_of_mass", input)
    moments = (x * oriented(xp.arange(float(n)), axis, x.ndim) for axis, n in enumerate(x.shape))
    centres = xp.stack([sum_labels(moment, labels, index) for moment in moments]) / sum_labels(
        x, labels, index
    )
    return tuple(centres) if centres.ndim == 1 else [tuple(centre) for centre in centres.T]
