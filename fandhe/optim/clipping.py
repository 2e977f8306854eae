"""Gradient clipping by global norm."""

from __future__ import annotations

from functools import partial

import fandhe.numpy as xp
from fandhe.core import dtypes
from fandhe.core.array import ArrayLike
from fandhe.core.pytree import Tree
from fandhe.optim.updates import (
    GradientTransformation,
    abs_squared,
    as_double,
    as_working_dtype,
    check_options,
    flatten_arrays,
    scalar_like,
)


def clip_grad_norm(grads: Tree, max_norm: ArrayLike) -> Tree:
    """`grads`, scaled down if need be so that the Euclidean norm of all its elements is `max_norm`.

    >>> clip_grad_norm([3.0, 4.0], 2.5)
    [Array(1.5, dtype=float64), Array(2., dtype=float64)]
    """
    check_options("clip_grad_norm", max_norm=max_norm)
    leaves, structure = flatten_arrays("clip_grad_norm", grads)
    wide = [as_working_dtype(g) for g in leaves]
    # The squares of gradients that have exploded overflow float32.
    norm = xp.sqrt(sum(xp.sum(abs_squared(as_double(g))) for g in wide))
    within = norm <= max_norm
    factor = xp.where(within, 1.0, max_norm / xp.where(within, 1.0, norm))
    return structure.unflatten(
        xp.astype(
            g * scalar_like(factor, g), leaf.dtype if dtypes.is_half(leaf.dtype) else g.dtype, copy=False
        )
        for g, leaf in zip(wide, leaves, strict=True)
    )


def clip_by_global_norm(max_norm: ArrayLike) -> GradientTransformation:
    """`clip_grad_norm` as a transformation for `chain`."""
    check_options("clip_by_global_norm", max_norm=max_norm)
    return GradientTransformation(_no_state, partial(_clip_update, max_norm))


def _no_state(params: Tree) -> Tree:
    return ()


def _clip_update(max_norm: ArrayLike, updates: Tree, state: Tree, params: Tree = None) -> tuple[Tree, Tree]:
    return clip_grad_norm(updates, max_norm), state
