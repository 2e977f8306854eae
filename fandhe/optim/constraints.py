"""Transformations that clip or mend the updates. They follow optax."""

from __future__ import annotations

from typing import Any, NamedTuple

import fandhe.numpy as xp
from fandhe import tree
from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ShapeError
from fandhe.core.pytree import Tree
from fandhe.optim.leafwise import each_leaf
from fandhe.optim.updates import (
    GradientTransformation,
    abs_squared,
    check_options,
    flatten_arrays,
    global_norm,
    scalar_like,
)
from fandhe.transforms.vmap import vmap

__all__ = [
    "adaptive_grad_clip", "clip", "clip_by_block_rms", "keep_params_nonnegative",
    "per_example_global_norm_clip", "zero_nans",
]  # fmt: skip


def clip(max_delta: ArrayLike) -> GradientTransformation:
    """Clips each element to `[-max_delta, max_delta]`."""
    check_options("clip", max_delta=max_delta)
    return each_leaf("clip", _clipped, max_delta)


def _clipped(most: ArrayLike, g: Array) -> Array:
    return xp.clip(g, -scalar_like(most, g), scalar_like(most, g))


def clip_by_block_rms(threshold: ArrayLike) -> GradientTransformation:
    """Scales each leaf down, if need be, to a root mean square of `threshold`."""
    check_options("clip_by_block_rms", threshold=threshold)
    return each_leaf("clip_by_block_rms", _within_rms, threshold)


def _within_rms(most: ArrayLike, g: Array) -> Array:
    return g / xp.maximum(xp.sqrt(xp.mean(abs_squared(g))) / scalar_like(most, g), 1)


def adaptive_grad_clip(clipping: ArrayLike, eps: float = 1e-3, axis: Any = None) -> GradientTransformation:
    """Clips each unit's gradient to `clipping` times the norm of its weights (Brock and others, 2021).

    Norms are taken over `axis`. By default that is the first axis, or for a kernel all but the last.
    """
    check_options("adaptive_grad_clip", clipping=clipping, eps=eps)
    return each_leaf("adaptive_grad_clip", _within_weights, clipping, eps, axis, needs_params=True)


def _within_weights(share: ArrayLike, eps: float, axis: Any, g: Array, p: Array) -> Array:
    if axis is None and xp.squeeze(g).ndim > 1:
        axis = 0 if g.ndim < 4 else tuple(range(g.ndim - 1))
    size, weight = (xp.linalg.vector_norm(x, axis=axis, keepdims=True) for x in (g, p))
    most = xp.maximum(weight, scalar_like(eps, g)) * scalar_like(share, g)
    return xp.where(size < most, g, g * (most / xp.maximum(size, 1e-6)))


def per_example_global_norm_clip(grads: Tree, l2_norm_clip: ArrayLike) -> tuple[Tree, Array]:
    """The sum along the first axis of the gradients, each clipped to this norm, and how many were clipped."""
    name = "per_example_global_norm_clip"
    leaves, structure = flatten_arrays(name, grads)
    if len({g.shape[:1] for g in leaves}) != 1 or not leaves[0].ndim:
        raise ShapeError(f"{name}: each leaf needs a first axis, with one entry for each example.")
    norms = vmap(global_norm)(leaves)
    factors = xp.where(norms > l2_norm_clip, l2_norm_clip / norms, 1)
    sums = (xp.tensordot(xp.astype(factors, xp.result_type(g, 1.0)), g, axes=1) for g in leaves)
    return structure.unflatten(sums), xp.count_nonzero(norms > l2_norm_clip)


def keep_params_nonnegative() -> GradientTransformation:
    """Shortens any update that would take its parameter below 0. It goes last in a chain."""
    return each_leaf("keep_params_nonnegative", _down_to_zero, needs_params=True)


def _down_to_zero(g: Array, p: Array) -> Array:
    return xp.where(p + g < 0, -p, g)


class ZeroNansState(NamedTuple):
    found_nan: Tree


def zero_nans() -> GradientTransformation:
    """Replaces NaN by 0. The state's `found_nan` says which leaves had any at the last step."""
    return GradientTransformation(_no_nans, _without_nans)


def _no_nans(params: Tree) -> Tree:
    return ZeroNansState(tree.map(lambda p: xp.asarray(False), params))


def _without_nans(updates: Tree, state: Tree, params: Tree = None) -> tuple[Tree, Tree]:
    found = ZeroNansState(tree.map(lambda g: xp.any(xp.isnan(g)), updates))
    return tree.map(lambda g: xp.where(xp.isnan(g), 0, g), updates), found
