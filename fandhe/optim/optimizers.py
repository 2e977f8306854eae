"""Optimisers, with the options and defaults of optax.

A state is a plain dict: the step `count`, and a tree like the parameters for each running average. It keeps
its structure and dtypes from step to step, so a compiled step compiles once. Optimisers hold no
closures, so that they can be pickled.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import fandhe.numpy as xp
from fandhe.core import pytree
from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ArgumentError, TreeError
from fandhe.core.pytree import Tree
from fandhe.optim.updates import (
    GradientTransformation,
    abs_squared,
    as_double,
    as_working_dtype,
    check_options,
    flatten_arrays,
    matching_leaves,
    scalar_like,
)

__all__ = ["adagrad", "adam", "adamw", "lion", "rmsprop", "sgd"]

# A number, which may be traced, or a schedule: a function from the number of steps taken to a number.
Rate: TypeAlias = Any
Slots: TypeAlias = dict[str, Array]
# Takes one leaf's gradient and slots, updates the slots, and returns the direction of the step.
Direction: TypeAlias = Callable[[Array, Slots], Array]
# Takes the step number, counted from 1, and returns that step's `Direction`.
Rule: TypeAlias = Callable[[Array], Direction]

# The slots that hold squared magnitudes, which are real even for complex parameters.
_SQUARES = ("nu", "sum_of_squares")
_MOMENTS = {"mu": 0.0, "nu": 0.0}


@dataclass(frozen=True, eq=False)
class _Optimizer:
    """An optimiser that updates each leaf independently. Slots are its per-parameter state."""

    name: str
    learning_rate: Rate
    initial_slots: dict[str, float]
    rule: Rule
    weight_decay: Rate = None
    mask: Any = None

    def transformation(self) -> GradientTransformation:
        check_options(self.name, weight_decay=self.weight_decay)
        return GradientTransformation(self.init, self.update)

    def init(self, params: Tree) -> Tree:
        leaves, structure = flatten_arrays(f"{self.name}.init", params)
        state: dict[str, Tree] = {"count": xp.zeros((), xp.int64)}
        for slot, start in self.initial_slots.items():
            models = map(as_working_dtype, leaves)
            models = map(xp.real, models) if slot in _SQUARES else models
            state[slot] = structure.unflatten(xp.full_like(p, start) for p in models)
        return state

    def update(self, updates: Tree, state: Tree, params: Tree = None) -> tuple[Tree, Tree]:
        operation, initial_slots, weight_decay = f"{self.name}.update", self.initial_slots, self.weight_decay
        if not isinstance(state, dict) or state.keys() != {"count", *initial_slots}:
            raise TreeError(
                f"{operation}: the state must come from this optimiser's init: a dict with the keys "
                f"{['count', *initial_slots]}. The arguments are (grads, state, params)."
            )
        if params is None and weight_decay is not None:
            raise ArgumentError(
                f"{operation}: weight decay needs the parameters. Pass (grads, state, params)."
            )
        grads, structure = flatten_arrays(operation, updates)
        weights, parameters = flatten_arrays(operation, params)
        if params is not None:
            matching_leaves(operation, "gradients", updates, "parameters", weights, parameters)
        old = {slot: flatten_arrays(operation, state[slot]) for slot in initial_slots}
        for slot in initial_slots:
            matching_leaves(operation, "gradients", updates, f"parameters in state[{slot!r}]", *old[slot])

        count = xp.asarray(state["count"])
        rate, decay = (each(count) if callable(each) else each for each in (self.learning_rate, weight_decay))
        decayed = _decay_mask(operation, self.mask, params) if decay is not None else [False] * len(grads)
        direction = self.rule(count + 1)
        steps = []
        for i, grad in enumerate(grads):
            slots = {slot: leaves[i] for slot, (leaves, _) in old.items()}
            step = direction(as_working_dtype(grad), slots)
            if decayed[i]:
                step = step + scalar_like(decay, step) * as_working_dtype(weights[i])
            steps.append(step * -scalar_like(rate, step))
            for slot, (leaves, _) in old.items():
                leaves[i] = xp.astype(slots[slot], leaves[i].dtype, copy=False)
        new = {"count": count + 1} | {slot: tree.unflatten(leaves) for slot, (leaves, tree) in old.items()}
        return structure.unflatten(steps), {slot: new[slot] for slot in state}


def _decay_mask(operation: str, mask: Any, params: Tree) -> list[Any]:
    mask = mask(params) if callable(mask) else True if mask is None else mask
    return pytree.broadcast_prefix(operation, "mask", mask, params)


def _moving_average(old: Array, new: Array, decay: ArrayLike) -> Array:
    return old * scalar_like(decay, new) + new * scalar_like(1 - decay, new)


def _bias_correction(decay: ArrayLike, step: Array) -> Array:
    """The factor that corrects a moving average for having started at zero."""
    return 1 / (1 - as_double(decay) ** step)


def _with_momentum(step: Array, slots: Slots, momentum: ArrayLike, nesterov: bool) -> Array:
    if momentum is None:
        return step
    slots["trace"] = trace = step + slots["trace"] * scalar_like(momentum, step)
    return step + trace * scalar_like(momentum, step) if nesterov else trace


def _momentum_slot(name: str, momentum: ArrayLike, nesterov: bool) -> dict[str, float]:
    check_options(name, momentum=momentum)
    if nesterov and momentum is None:
        raise ArgumentError(f"{name}: nesterov=True needs a momentum, such as momentum=0.9.")
    return {} if momentum is None else {"trace": 0.0}


def sgd(learning_rate: Rate, momentum: ArrayLike = None, nesterov: bool = False) -> GradientTransformation:
    """Gradient descent, with heavy-ball or Nesterov momentum if asked.

    >>> opt = sgd(0.5)
    >>> opt.update({"w": 4.0}, opt.init({"w": 1.0}))[0]
    {'w': Array(-2., dtype=float64)}
    """
    initial_slots, rule = _momentum_slot("sgd", momentum, nesterov), partial(_sgd_rule, momentum, nesterov)
    return _Optimizer("sgd", learning_rate, initial_slots, rule).transformation()


def _sgd_rule(momentum: ArrayLike, nesterov: bool, step: Array) -> Direction:
    return lambda g, slots: _with_momentum(g, slots, momentum, nesterov)


def _adam_rule(b1: float, b2: float, eps: float, eps_root: float, nesterov: bool, step: Array) -> Direction:
    first, second = _bias_correction(b1, step), _bias_correction(b2, step)

    def direction(g: Array, slots: Slots) -> Array:
        slots["mu"] = mu = _moving_average(slots["mu"], g, b1)
        slots["nu"] = nu = _moving_average(slots["nu"], abs_squared(g), b2)
        if nesterov:
            ahead = mu * scalar_like(_bias_correction(b1, step + 1), g)
            mean = _moving_average(ahead, g * scalar_like(first, g), b1)
        else:
            mean = mu * scalar_like(first, g)
        return mean / (xp.sqrt(nu * scalar_like(second, g) + scalar_like(eps_root, g)) + scalar_like(eps, g))

    return direction


def _checked_adam_rule(name: str, b1: float, b2: float, eps: float, eps_root: float, nesterov: bool) -> Rule:
    check_options(name, below=1, b1=b1, b2=b2)
    check_options(name, eps=eps, eps_root=eps_root)
    return partial(_adam_rule, b1, b2, eps, eps_root, nesterov)


def adam(
    learning_rate: Rate,
    b1: float = 0.9,
    b2: float = 0.999,
    eps: float = 1e-8,
    eps_root: float = 0.0,
    *,
    nesterov: bool = False,
) -> GradientTransformation:
    """Adam (Kingma and Ba, 2015).

    >>> opt = adam(0.5, eps=0)
    >>> print(f"{opt.update(100.0, opt.init(1.0))[0]:.3f}")
    -0.500
    """
    rule = _checked_adam_rule("adam", b1, b2, eps, eps_root, nesterov)
    return _Optimizer("adam", learning_rate, _MOMENTS, rule).transformation()


def adamw(
    learning_rate: Rate,
    b1: float = 0.9,
    b2: float = 0.999,
    eps: float = 1e-8,
    eps_root: float = 0.0,
    *,
    weight_decay: Rate = 1e-4,
    mask: Any = None,
    nesterov: bool = False,
) -> GradientTransformation:
    """Adam with decoupled weight decay (Loshchilov and Hutter, 2019).

    `mask` says which parameters decay: a tree of booleans, or a function from the parameters to one.
    """
    rule = _checked_adam_rule("adamw", b1, b2, eps, eps_root, nesterov)
    return _Optimizer("adamw", learning_rate, _MOMENTS, rule, weight_decay, mask).transformation()


def adagrad(
    learning_rate: Rate, initial_accumulator_value: float = 0.1, eps: float = 1e-7
) -> GradientTransformation:
    """Adagrad (Duchi, Hazan and Singer, 2011)."""
    check_options("adagrad", initial_accumulator_value=initial_accumulator_value, eps=eps)
    initial_slots = {"sum_of_squares": initial_accumulator_value}
    return _Optimizer("adagrad", learning_rate, initial_slots, partial(_adagrad_rule, eps)).transformation()


def _adagrad_rule(eps: float, step: Array) -> Direction:
    def direction(g: Array, slots: Slots) -> Array:
        slots["sum_of_squares"] = total = slots["sum_of_squares"] + abs_squared(g)
        return xp.where(total == 0, 0, g / xp.sqrt(xp.where(total == 0, 1, total) + scalar_like(eps, g)))

    return direction


def rmsprop(
    learning_rate: Rate,
    decay: float = 0.9,
    eps: float = 1e-8,
    initial_scale: float = 0.0,
    eps_in_sqrt: bool = True,
    centered: bool = False,
    momentum: ArrayLike = None,
    nesterov: bool = False,
    bias_correction: bool = False,
) -> GradientTransformation:
    """RMSProp. As in optax, momentum accumulates steps that the learning rate has already scaled."""
    check_options("rmsprop", below=1, decay=decay)
    check_options("rmsprop", eps=eps, initial_scale=initial_scale)
    initial_slots = {"nu": initial_scale} | ({"mu": 0.0} if centered else {})
    initial_slots |= _momentum_slot("rmsprop", momentum, nesterov)
    rule = partial(_rmsprop_rule, learning_rate, decay, eps, eps_in_sqrt, momentum, nesterov, bias_correction)
    return _Optimizer("rmsprop", 1.0, initial_slots, rule).transformation()


def _rmsprop_rule(
    learning_rate: Rate,
    decay: float,
    eps: float,
    eps_in_sqrt: bool,
    momentum: ArrayLike,
    nesterov: bool,
    bias_correction: bool,
    step: Array,
) -> Direction:
    rate = learning_rate(step - 1) if callable(learning_rate) else learning_rate
    correction = _bias_correction(decay, step) if bias_correction else 1.0

    def direction(g: Array, slots: Slots) -> Array:
        slots["nu"] = _moving_average(slots["nu"], abs_squared(g), decay)
        variance = slots["nu"] * scalar_like(correction, g)
        if "mu" in slots:  # centered
            slots["mu"] = _moving_average(slots["mu"], g, decay)
            variance = variance - abs_squared(slots["mu"] * scalar_like(correction, g))
        least = scalar_like(eps, g)
        size = xp.sqrt(variance + least) if eps_in_sqrt else xp.sqrt(variance) + least
        return _with_momentum(g / size * scalar_like(rate, g), slots, momentum, nesterov)

    return direction


def lion(
    learning_rate: Rate, b1: float = 0.9, b2: float = 0.99, *, weight_decay: Rate = 1e-3, mask: Any = None
) -> GradientTransformation:
    """Lion (Chen and others, 2023), which steps by the sign of a running average. `mask` is as in `adamw`."""
    check_options("lion", below=1, b1=b1, b2=b2)
    rule = partial(_lion_rule, b1, b2)
    return _Optimizer("lion", learning_rate, {"mu": 0.0}, rule, weight_decay, mask).transformation()


def _lion_rule(b1: float, b2: float, step: Array) -> Direction:
    def direction(g: Array, slots: Slots) -> Array:
        sign = xp.sign(_moving_average(slots["mu"], g, b1))
        slots["mu"] = _moving_average(slots["mu"], g, b2)
        return sign

    return direction
