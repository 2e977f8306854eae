"""Transformations that scale, average or add to the updates. They follow optax."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import fandhe.numpy as xp
from fandhe import random, tree
from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ArgumentError
from fandhe.core.pytree import Tree
from fandhe.numpy.operands import check_choice
from fandhe.optim import rules, states, tree_utils
from fandhe.optim.leafwise import Direction, Leafwise, Slots, each_leaf
from fandhe.optim.masking import masked
from fandhe.optim.updates import (
    EmptyState,
    GradientTransformation,
    GradientTransformationExtraArgs,
    Rate,
    abs_squared,
    as_double,
    check_options,
    check_state,
    empty_state,
    global_norm,
    new_count,
    scalar_like,
)

__all__ = [
    "add_decayed_weights", "add_noise", "apply_every", "centralize", "ema", "identity",
    "normalize_by_update_norm", "scale", "scale_by_learning_rate", "scale_by_optimistic_gradient",
    "scale_by_param_block_norm", "scale_by_param_block_rms", "scale_by_polyak", "scale_by_schedule",
    "scale_by_sign", "scale_by_trust_ratio", "stateless", "stateless_with_tree_map", "trace",
]  # fmt: skip


def stateless(f: Callable[[Tree, Tree], Tree]) -> GradientTransformation:
    """The transformation that gives `f(updates, params)`."""
    return GradientTransformation(empty_state, partial(_apply, f))


def _apply(
    f: Callable[[Tree, Tree], Tree], updates: Tree, state: Tree, params: Tree = None
) -> tuple[Tree, Tree]:
    return f(updates, params), state


def stateless_with_tree_map(f: Callable[[Any, Any], Any]) -> GradientTransformation:
    """The transformation that gives `f(update, param)` for each leaf. Without parameters, `param` is None."""
    return stateless(partial(_map_pairs, f))


def _map_pairs(f: Callable[[Any, Any], Any], updates: Tree, params: Tree) -> Tree:
    return tree.map(lambda g: f(g, None), updates) if params is None else tree.map(f, updates, params)


def identity() -> GradientTransformation:
    """Leaves the updates as they are."""
    return stateless(_unchanged)


def _unchanged(updates: Tree, params: Tree) -> Tree:
    return updates


def scale(step_size: ArrayLike) -> GradientTransformation:
    """Multiplies the updates by `step_size`.

    >>> scale(-0.5).update({"w": 4.0}, EmptyState())[0]
    {'w': Array(-2., dtype=float64)}
    """
    return each_leaf("scale", _times, step_size)


def _times(factor: ArrayLike, g: Array) -> Array:
    return g * scalar_like(factor, g)


def scale_by_schedule(step_size_fn: Callable[[Array], Any]) -> GradientTransformation:
    """Multiplies the updates by `step_size_fn(the number of steps taken)`."""
    return _scheduled("scale_by_schedule", step_size_fn, 1)


def _scheduled(name: str, schedule: Callable[[Array], Any], sign: int) -> GradientTransformation:
    return Leafwise(name, partial(_schedule_rule, schedule, sign), {}).transformation(
        states.ScaleByScheduleState
    )


def _schedule_rule(schedule: Callable[[Array], Any], sign: int, step: Array) -> Direction:
    factor = sign * schedule(step - 1)
    return lambda g, slots: _times(factor, g)


def scale_by_learning_rate(learning_rate: Rate = None, *, flip_sign: bool = True) -> GradientTransformation:
    """Multiplies by minus the rate, which is a number or a schedule. None leaves the updates alone."""
    if learning_rate is None:
        return identity()
    sign = -1 if flip_sign else 1
    if callable(learning_rate):
        return _scheduled("scale_by_learning_rate", learning_rate, sign)
    return scale(sign * learning_rate)


def scale_by_sign() -> GradientTransformation:
    """Replaces each element by its sign."""
    return each_leaf("scale_by_sign", xp.sign)


def trace(decay: ArrayLike, nesterov: bool = False, accumulator_dtype: Any = None) -> GradientTransformation:
    """Momentum: `trace = gradient + decay * trace`."""
    check_options("trace", decay=decay)
    inner = Leafwise(
        "trace", partial(rules.momentum, decay, nesterov), {"trace": 0.0}, {"trace": accumulator_dtype}
    )
    return inner.transformation(states.TraceState)


def ema(decay: ArrayLike, debias: bool = True, accumulator_dtype: Any = None) -> GradientTransformation:
    """The exponential moving average of what is passed as updates, which may be parameters.

    With `debias`, it is corrected for having started at zero.
    """
    check_options("ema", below=1 if debias else float("inf"), decay=decay)
    rule = partial(rules.first_moment, "ema", decay, debias, False)
    return Leafwise("ema", rule, {"ema": 0.0}, {"ema": accumulator_dtype}).transformation(states.EmaState)


def add_decayed_weights(weight_decay: Rate = 0.0, mask: Any = None) -> GradientTransformation:
    """Adds `weight_decay * params`. The decay may be a schedule, and `mask` is as in `masked`."""
    kind = states.ScaleByScheduleState if callable(weight_decay) else EmptyState
    inner = Leafwise("add_decayed_weights", partial(_decay_rule, weight_decay), {}, needs_params=True)
    return inner.transformation(kind) if mask is None else masked(inner.transformation(kind), mask)


def _decay_rule(weight_decay: Rate, step: Array) -> Direction:
    if isinstance(weight_decay, (int, float)) and not weight_decay:
        return lambda g, slots: g
    decay = weight_decay(step - 1) if callable(weight_decay) else weight_decay
    return lambda g, slots: g + _times(decay, slots["param"])


def _at_least(square: Array, least: ArrayLike) -> Array:
    """`max(sqrt(square), least)`."""
    size, floor = xp.sqrt(square), scalar_like(least, square)
    return xp.where(size <= floor, floor, size)


def scale_by_param_block_norm(min_scale: float = 1e-3) -> GradientTransformation:
    """Multiplies each leaf by the norm of its parameter, or by `min_scale` if that is larger."""
    return each_leaf("scale_by_param_block_norm", _by_size, xp.sum, min_scale, needs_params=True)


def scale_by_param_block_rms(min_scale: float = 1e-3) -> GradientTransformation:
    """Multiplies each leaf by the root mean square of its parameter, or by `min_scale` if that is larger."""
    return each_leaf("scale_by_param_block_rms", _by_size, xp.mean, min_scale, needs_params=True)


def _by_size(reduce: Callable[[Array], Array], least: float, g: Array, p: Array) -> Array:
    return _times(_at_least(reduce(abs_squared(p)), least), g)


def scale_by_trust_ratio(
    min_norm: float = 0.0, trust_coefficient: float = 1.0, eps: float = 0.0
) -> GradientTransformation:
    """Gives each leaf `trust_coefficient` times the norm of its parameter, unless either norm is 0."""
    check_options("scale_by_trust_ratio", min_norm=min_norm, eps=eps)
    return each_leaf("scale_by_trust_ratio", _trusted, min_norm, trust_coefficient, eps, needs_params=True)


def _trusted(least: float, coefficient: float, eps: float, g: Array, p: Array) -> Array:
    size, length = (_at_least(xp.sum(abs_squared(x)), least) for x in (p, g))
    ratio = _times(coefficient, size) / (length + scalar_like(eps, g))
    return _times(xp.where((size == 0) | (length == 0), 1, ratio), g)


def centralize() -> GradientTransformation:
    """Subtracts the mean over all axes but the first, from each leaf that has several."""
    return each_leaf("centralize", _centred)


def _centred(g: Array) -> Array:
    return g - xp.mean(g, axis=tuple(range(1, g.ndim)), keepdims=True) if g.ndim > 1 else g


def normalize_by_update_norm(scale_factor: float = 1.0, eps: float = 1e-6) -> GradientTransformation:
    """Scales the updates so that their global norm is `scale_factor`."""
    return stateless(partial(_normalized, scale_factor, eps))


def _normalized(factor: float, eps: float, updates: Tree, params: Tree) -> Tree:
    return scale(factor / (global_norm(updates) + eps)).update(updates, ())[0]


def scale_by_polyak(
    f_min: float = 0.0, max_learning_rate: float = 1.0, eps: float = 0.0, variant: str = "sps"
) -> GradientTransformationExtraArgs:
    """Polyak's step size, `(value - f_min) / norm**2`. `update` needs the loss as `value=`.

    The variant "sps+" takes no step when the loss is below `f_min`.
    """
    check_choice("scale_by_polyak", "variant", variant, ("sps", "sps+"))
    return GradientTransformationExtraArgs(
        empty_state, partial(_polyak, f_min, max_learning_rate, eps, variant)
    )


def _polyak(
    f_min: float,
    most: float,
    eps: float,
    variant: str,
    updates: Tree,
    state: Tree,
    params: Tree = None,
    *,
    value: ArrayLike,
    **extra: Any,
) -> tuple[Tree, Tree]:
    square, gap = xp.square(global_norm(updates)) + eps, value - f_min
    gap = xp.maximum(gap, 0) if variant == "sps+" else gap
    return scale(xp.where(square <= 2.0**-52, 0, xp.minimum(gap / square, most))).update(updates, state)


def scale_by_optimistic_gradient(alpha: float = 1.0, beta: float = 1.0) -> GradientTransformation:
    """`alpha * gradient + beta * (its change since the last step)`, for min-max problems."""
    inner = Leafwise(
        "scale_by_optimistic_gradient", partial(_optimistic, alpha, beta), {"previous_gradient": 0.0}
    )
    return inner.transformation(states.ScaleByOptimisticGradientState)


def _optimistic(alpha: float, beta: float, step: Array) -> Direction:
    def direction(g: Array, slots: Slots) -> Array:
        change, slots["previous_gradient"] = xp.where(step == 1, 0, g - slots["previous_gradient"]), g
        return _times(alpha, g) + _times(beta, change)

    return direction


def apply_every(k: int = 1) -> GradientTransformation:
    """Gives the sum of the last `k` updates at every `k`th step, and zeros between. See also `MultiSteps`."""
    check_options("apply_every", **{"k - 1": k - 1})
    return Leafwise("apply_every", partial(_every, k), {"grad_acc": 0.0}).transformation(states.ApplyEvery)


def _every(k: int, step: Array) -> Direction:
    def direction(g: Array, slots: Slots) -> Array:
        slots["grad_acc"] = total = xp.where((step - 1) % k == 0, 0, slots["grad_acc"]) + g
        return xp.where(step % k == 0, total, 0)

    return direction


class AddNoiseState(NamedTuple):
    count: Array  # type: ignore[assignment]
    rng_key: Array


def add_noise(
    eta: float, gamma: float, key: ArrayLike = None, *, seed: int | None = None
) -> GradientTransformation:
    """Adds normal noise of variance `eta / step**gamma`. `key` is a key or a seed, and 0 by default."""
    check_options("add_noise", eta=eta)
    if key is not None and seed is not None:
        raise ArgumentError("add_noise: give a key or a seed, not both.")
    key = seed or 0 if key is None else key
    key = random.key_data(key) if xp.ndim(key) else random.key(key)
    return GradientTransformation(partial(_noise_init, key), partial(_noise_update, eta, gamma))


def _noise_init(key: Array, params: Tree) -> Tree:
    return AddNoiseState(new_count(), random.clone(key))


def _noise_update(
    eta: float, gamma: float, updates: Tree, state: Tree, params: Tree = None
) -> tuple[Tree, Tree]:
    check_state("add_noise.update", state, AddNoiseState)
    count, (key, sample_key) = xp.asarray(state.count) + 1, random.split(state.rng_key)
    deviation, noise = (
        xp.sqrt(eta / as_double(count) ** gamma),
        tree_utils.tree_random_like(sample_key, updates),
    )
    return tree_utils.tree_add_scale(updates, deviation, noise), AddNoiseState(count, key)
