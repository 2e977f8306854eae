"""Limited-memory BFGS (Nocedal and Wright, 2006, algorithm 7.4). Follows optax."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import fandhe.numpy as xp
from fandhe.core.array import Array
from fandhe.core.pytree import Tree
from fandhe.optim.linesearch import real_dot, scale_by_zoom_linesearch
from fandhe.optim.scaling import identity, scale_by_learning_rate
from fandhe.optim.tree_utils import tree_add_scale, tree_scale, tree_sub, tree_zeros_like
from fandhe.optim.updates import (
    GradientTransformation,
    GradientTransformationExtraArgs,
    Rate,
    as_working_dtype,
    cast_like,
    chain,
    check_params,
    check_state,
    flatten_arrays,
    global_norm,
    matching_leaves,
    new_count,
    scalar_dtype,
)
from fandhe.transforms.control.loops import scan
from fandhe.transforms.options import as_count
from fandhe.transforms.stop_gradient import stop_gradient

__all__ = ["ScaleByLBFGSState", "lbfgs", "scale_by_lbfgs"]


class ScaleByLBFGSState(NamedTuple):
    """The state of `scale_by_lbfgs`: the last point and gradient, and a ring of their recent changes."""

    count: Array  # type: ignore[assignment]
    params: Tree
    updates: Tree
    diff_params_memory: Tree
    diff_updates_memory: Tree
    weights_memory: Array


def scale_by_lbfgs(memory_size: int = 10, scale_init_precond: bool = True) -> GradientTransformation:
    """Multiplies the gradient by an estimate of the inverse Hessian, from the last `memory_size` steps."""
    size = as_count("scale_by_lbfgs", "memory_size", memory_size, least=1)
    return GradientTransformation(partial(_init, size), partial(_update, scale_init_precond))


def _init(size: int, params: Tree) -> Tree:
    leaves, structure = flatten_arrays("scale_by_lbfgs.init", params)
    points = list(map(as_working_dtype, leaves))
    stacked = [xp.broadcast_to(x, (size, *x.shape)) for x in points]
    zeros = (structure.unflatten(tree_zeros_like(xs)) for xs in (points, points, stacked, stacked))
    weights = xp.zeros(size, scalar_dtype("scale_by_lbfgs.init", params))
    return ScaleByLBFGSState._make((new_count(), *zeros, weights))


def _update(scales: bool, updates: Tree, state: Tree, params: Tree = None) -> tuple[Tree, Tree]:
    operation = "scale_by_lbfgs.update"
    check_state(operation, state, ScaleByLBFGSState)
    check_params(operation, params)
    old_point, structure = flatten_arrays(operation, state.params)
    old_gradient, moves, changes = (flatten_arrays(operation, each)[0] for each in state[2:5])
    point, gradient = (
        cast_like(
            matching_leaves(operation, *given, "parameters in the state", old_point, structure), old_point
        )
        for given in (("parameters", params), ("gradients", updates))
    )
    count, weights = xp.asarray(state.count), xp.asarray(state.weights_memory)
    move, change = (
        [xp.where(count > 0, x, 0) for x in tree_sub(*pair)]
        for pair in ((point, old_point), (gradient, old_gradient))
    )
    curvature, newest = real_dot(change, move), (count - 1) % len(weights)
    weights = weights.at[newest].set(xp.where(curvature == 0, 0, 1 / curvature))
    moves, changes = (
        [ring.at[newest].set(x) for ring, x in zip(*pair, strict=True)]
        for pair in ((moves, move), (changes, change))
    )

    def project(vector: list[Array], i: Array) -> tuple[list[Array], Array]:
        alpha = weights[i] * real_dot([s[i] for s in moves], vector)
        return tree_add_scale(vector, -alpha, [y[i] for y in changes]), alpha

    def restore(vector: list[Array], row: tuple[Array, Array]) -> tuple[list[Array], None]:
        i, alpha = row
        beta = weights[i] * real_dot([y[i] for y in changes], vector)
        return tree_add_scale(vector, alpha - beta, [s[i] for s in moves]), None

    oldest_first = (count + xp.arange(len(weights))) % len(weights)
    vector, alphas = scan(project, gradient, oldest_first, reverse=True)
    if scales:
        # With no curvature known yet, the first step is at most 1 long.
        square, first = real_dot(change, change), xp.minimum(1 / global_norm(stop_gradient(gradient)), 1)
        vector = tree_scale(xp.where(count > 0, xp.where(square > 0, curvature / square, 1), first), vector)
    direction = scan(restore, vector, (oldest_first, alphas))[0]
    # The copies keep the state apart from parameters that the caller goes on to change in place.
    kept = ([xp.copy(x) for x in point], [xp.copy(x) for x in gradient], moves, changes)
    return structure.unflatten(direction), ScaleByLBFGSState._make(
        (count + 1, *map(structure.unflatten, kept), weights)
    )


_ZOOM = scale_by_zoom_linesearch(max_linesearch_steps=20, initial_guess_strategy="one")


def lbfgs(
    learning_rate: Rate = None,
    memory_size: int = 10,
    scale_init_precond: bool = True,
    linesearch: GradientTransformation | None = _ZOOM,
) -> GradientTransformationExtraArgs:
    """L-BFGS, by default with a zoom line search, for which `update` needs `value=`, `grad=` and `value_fn=`.

    >>> from fandhe import optim
    >>> f, opt, x = lambda x: xp.sum((x - 3) ** 2), lbfgs(), xp.zeros(2)
    >>> state = opt.init(x)
    >>> for _ in range(2):
    ...     value, grad = optim.value_and_grad_from_state(f)(x, state=state)
    ...     updates, state = opt.update(grad, state, x, value=value, grad=grad, value_fn=f)
    ...     x = optim.apply_updates(x, updates)
    >>> xp.round(x, 6)
    Array([3., 3.], dtype=float64)
    """
    return chain(
        scale_by_lbfgs(memory_size, scale_init_precond),
        scale_by_learning_rate(1.0 if learning_rate is None else learning_rate),
        identity() if linesearch is None else linesearch,
    )
