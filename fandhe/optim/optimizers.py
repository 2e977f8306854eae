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
    arrays,
    check_options,
    doubled,
    matched,
    scalar,
    squared,
    widened,
)

# A number, which may be traced, or a schedule: a function from the number of steps taken to a number.
Rate: TypeAlias = Any
Slots: TypeAlias = dict[str, Array]
# From one leaf's gradient to the direction to descend. It updates the leaf's slots.
Direction: TypeAlias = Callable[[Array, Slots], Array]
# From the number of this step, counted from 1, to its `Direction`.
Rule: TypeAlias = Callable[[Array], Direction]

# The slots that hold squared magnitudes, which are real even for complex parameters.
_SQUARES = ("nu", "sum_of_squares")


@dataclass(frozen=True, eq=False)
class _Optimizer:
    """An optimiser that treats each leaf alone."""

    name: str
    learning_rate: Rate
    starts: dict[str, float]
    rule: Rule
    weight_decay: Rate = None
    mask: Any = None

    def transformation(self) -> GradientTransformation:
        check_options(self.name, weight_decay=self.weight_decay)
        return GradientTransformation(self.init, self.update)

    def init(self, params: Tree) -> Tree:
        leaves, structure = arrays(f"{self.name}.init", params)
        state: dict[str, Tree] = {"count": xp.zeros((), xp.int64)}
        for slot, start in self.starts.items():
            models = [xp.real(widened(p)) if slot in _SQUARES else widened(p) for p in leaves]
            state[slot] = structure.unflatten(xp.full_like(p, start) for p in models)
        return state

    def update(self, updates: Tree, state: Tree, params: Tree = None) -> tuple[Tree, Tree]:
        operation, starts, weight_decay = f"{self.name}.update", self.starts, self.weight_decay
        if not isinstance(state, dict) or state.keys() != {"count", *starts}:
            raise TreeError(
                f"{operation}: the state must come from this optimiser's init: a dict with the keys "
                f"{['count', *starts]}. The arguments are (grads, state, params)."
            )
        if params is None and weight_decay is not None:
            raise ArgumentError(
                f"{operation}: weight decay needs the parameters. Pass (grads, state, params)."
            )
        grads, structure = arrays(operation, updates)
        weights, parameters = arrays(operation, params)
        if params is not None:
            matched(operation, "gradients", updates, "parameters", weights, parameters)
        old = {slot: arrays(operation, state[slot]) for slot in starts}
        for slot in starts:
            matched(operation, "gradients", updates, f"parameters in state[{slot!r}]", *old[slot])

        count = xp.asarray(state["count"])
        rate, decay = (each(count) if callable(each) else each for each in (self.learning_rate, weight_decay))
        decayed = _decayed(operation, self.mask, params) if decay is not None else [False] * len(grads)
        direction = self.rule(count + 1)
        steps = []
        for i, grad in enumerate(grads):
            slots = {slot: leaves[i] for slot, (leaves, _) in old.items()}
            step = direction(widened(grad), slots)
            if decayed[i]:
                step = step + scalar(decay, step) * widened(weights[i])
            steps.append(step * -scalar(rate, step))
            for slot, (leaves, _) in old.items():
                leaves[i] = xp.astype(slots[slot], leaves[i].dtype, copy=False)
        new = {"count": count + 1} | {slot: tree.unflatten(leaves) for slot, (leaves, tree) in old.items()}
        return structure.unflatten(steps), {slot: new[slot] for slot in state}


def _decayed(operation: str, mask: Any, params: Tree) -> list[Any]:
    mask = mask(params) if callable(mask) else True if mask is None else mask
    return pytree.broadcast_prefix(operation, "mask", mask, params)


def _average(old: Array, new: Array, decay: ArrayLike) -> Array:
    return old * scalar(decay, new) + new * scalar(1 - decay, new)


def _debias(decay: ArrayLike, step: Array) -> Array:
    """What undoes the pull of a running average towards its start at zero."""
    return 1 / (1 - doubled(decay) ** step)


def _with_momentum(step: Array, slots: Slots, momentum: ArrayLike, nesterov: bool) -> Array:
    if momentum is None:
        return step
    slots["trace"] = trace = step + slots["trace"] * scalar(momentum, step)
    return step + trace * scalar(momentum, step) if nesterov else trace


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
    starts = _momentum_slot("sgd", momentum, nesterov)
    return _Optimizer("sgd", learning_rate, starts, partial(_sgd_rule, momentum, nesterov)).transformation()


def _sgd_rule(momentum: ArrayLike, nesterov: bool, step: Array) -> Direction:
    return lambda g, slots: _with_momentum(g, slots, momentum, nesterov)


def _adam_rule(b1: float, b2: float, eps: float, eps_root: float, nesterov: bool, step: Array) -> Direction:
    first, second = _debias(b1, step), _debias(b2, step)

    def direction(g: Array, slots: Slots) -> Array:
        slots["mu"] = mu = _average(slots["mu"], g, b1)
        slots["nu"] = nu = _average(slots["nu"], squared(g), b2)
        if nesterov:
            mean = _average(mu * scalar(_debias(b1, step + 1), g), g * scalar(first, g), b1)
        else:
            mean = mu * scalar(first, g)
        return mean / (xp.sqrt(nu * scalar(second, g) + scalar(eps_root, g)) + scalar(eps, g))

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
    return _Optimizer("adam", learning_rate, {"mu": 0.0, "nu": 0.0}, rule).transformation()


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
    return _Optimizer(
        "adamw", learning_rate, {"mu": 0.0, "nu": 0.0}, rule, weight_decay, mask
    ).transformation()


def adagrad(
    learning_rate: Rate, initial_accumulator_value: float = 0.1, eps: float = 1e-7
) -> GradientTransformation:
    """Adagrad (Duchi, Hazan and Singer, 2011)."""
    check_options("adagrad", initial_accumulator_value=initial_accumulator_value, eps=eps)
    starts = {"sum_of_squares": initial_accumulator_value}
    return _Optimizer("adagrad", learning_rate, starts, partial(_adagrad_rule, eps)).transformation()


def _adagrad_rule(eps: float, step: Array) -> Direction:
    def direction(g: Array, slots: Slots) -> Array:
        slots["sum_of_squares"] = total = slots["sum_of_squares"] + squared(g)
        return xp.where(total == 0, 0, g / xp.sqrt(xp.where(total == 0, 1, total) + scalar(eps, g)))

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
    """RMSProp. As in optax, momentum gathers steps that the learning rate has already scaled."""
    check_options("rmsprop", below=1, decay=decay)
    check_options("rmsprop", eps=eps, initial_scale=initial_scale)
    starts = {"nu": initial_scale} | ({"mu": 0.0} if centered else {})
    starts |= _momentum_slot("rmsprop", momentum, nesterov)
    rule = partial(_rmsprop_rule, learning_rate, decay, eps, eps_in_sqrt, momentum, nesterov, bias_correction)
    return _Optimizer("rmsprop", 1.0, starts, rule).transformation()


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
    correction = _debias(decay, step) if bias_correction else 1.0

    def direction(g: Array, slots: Slots) -> Array:
        slots["nu"] = _average(slots["nu"], squared(g), decay)
        variance = slots["nu"] * scalar(correction, g)
        if "mu" in slots:  # centered
            slots["mu"] = _average(slots["mu"], g, decay)
            variance = variance - squared(slots["mu"] * scalar(correction, g))
        size = xp.sqrt(variance + scalar(eps, g)) if eps_in_sqrt else xp.sqrt(variance) + scalar(eps, g)
        return _with_momentum(g / size * scalar(rate, g), slots, momentum, nesterov)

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
        sign = xp.sign(_average(slots["mu"], g, b1))
        slots["mu"] = _average(slots["mu"], g, b2)
        return sign

    return direction
