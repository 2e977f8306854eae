"""The optimisers whose state is a plain dict, with the options and defaults of optax.

The dict has the step `count`, and a tree like the parameters for each running average.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

import fandhe.numpy as xp
from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ArgumentError, TreeError
from fandhe.core.pytree import Tree
from fandhe.optim import rules
from fandhe.optim.leafwise import Direction, Leafwise, Rule
from fandhe.optim.updates import (
    GradientTransformation,
    GradientTransformationExtraArgs,
    Rate,
    as_working_dtype,
    check_options,
    flags_for,
    rate_at,
    scalar_like,
)

__all__ = ["adagrad", "adam", "adamw", "lion", "nadam", "nadamw", "rmsprop", "sgd"]


@dataclass(frozen=True, eq=False)
class _Optimizer:
    """A rule for each leaf, followed by weight decay and the learning rate."""

    inner: Leafwise
    learning_rate: Rate
    weight_decay: Rate = None
    mask: Any = None

    def transformation(self) -> GradientTransformationExtraArgs:
        check_options(self.inner.name, weight_decay=self.weight_decay)
        return GradientTransformationExtraArgs(self.inner.start, self.update)

    def update(self, updates: Tree, state: Tree, params: Tree = None, **extra: Any) -> tuple[Tree, Tree]:
        operation, fields = f"{self.inner.name}.update", ["count", *self.inner.slots]
        if not isinstance(state, dict) or state.keys() != set(fields):
            raise TreeError(
                f"{operation}: the state must come from this optimiser's init: a dict with the keys "
                f"{fields}. The arguments are (grads, state, params)."
            )
        if params is None and self.weight_decay is not None:
            raise ArgumentError(
                f"{operation}: weight decay needs the parameters. Pass (grads, state, params)."
            )
        count = xp.asarray(state["count"])
        rate, decay = rate_at(self.learning_rate, count), rate_at(self.weight_decay, count)
        mask = True if self.mask is None else self.mask
        decayed = None if decay is None else flags_for(operation, "mask", mask, params)

        def finish(i: int, step: Array, weight: Array) -> Array:
            if decayed and decayed[i]:
                step = step + scalar_like(decay, step) * as_working_dtype(weight)
            return step * -scalar_like(rate, step)

        return self.inner.advance(updates, state, params, finish)


def _momentum_slot(name: str, momentum: ArrayLike, nesterov: bool) -> dict[str, float]:
    check_options(name, momentum=momentum)
    if nesterov and momentum is None:
        raise ArgumentError(f"{name}: nesterov=True needs a momentum, such as momentum=0.9.")
    return {} if momentum is None else {"trace": 0.0}


def sgd(
    learning_rate: Rate, momentum: ArrayLike = None, nesterov: bool = False, accumulator_dtype: Any = None
) -> GradientTransformation:
    """Gradient descent, with heavy-ball or Nesterov momentum if asked.

    >>> opt = sgd(0.5)
    >>> opt.update({"w": 4.0}, opt.init({"w": 1.0}))[0]
    {'w': Array(-2., dtype=float64)}
    """
    slots, rule = _momentum_slot("sgd", momentum, nesterov), partial(rules.momentum, momentum, nesterov)
    return _Optimizer(
        Leafwise("sgd", rule, slots, {"trace": accumulator_dtype}), learning_rate
    ).transformation()


def adam(
    learning_rate: Rate,
    b1: float = 0.9,
    b2: float = 0.999,
    eps: float = 1e-8,
    eps_root: float = 0.0,
    mu_dtype: Any = None,
    *,
    nesterov: bool = False,
) -> GradientTransformation:
    """Adam (Kingma and Ba, 2015).

    >>> opt = adam(0.5, eps=0)
    >>> print(f"{opt.update(100.0, opt.init(1.0))[0]:.3f}")
    -0.500
    """
    inner = rules.adam("adam", b1, b2, eps, eps_root, mu_dtype, nesterov)
    return _Optimizer(inner, learning_rate).transformation()


def adamw(
    learning_rate: Rate,
    b1: float = 0.9,
    b2: float = 0.999,
    eps: float = 1e-8,
    eps_root: float = 0.0,
    mu_dtype: Any = None,
    weight_decay: Rate = 1e-4,
    mask: Any = None,
    *,
    nesterov: bool = False,
) -> GradientTransformation:
    """Adam with decoupled weight decay (Loshchilov and Hutter, 2019).

    `mask` says which parameters decay: a tree of booleans, or a function from the parameters to one.
    """
    inner = rules.adam("adamw", b1, b2, eps, eps_root, mu_dtype, nesterov)
    return _Optimizer(inner, learning_rate, weight_decay, mask).transformation()


def nadam(
    learning_rate: Rate,
    b1: float = 0.9,
    b2: float = 0.999,
    eps: float = 1e-8,
    eps_root: float = 0.0,
    mu_dtype: Any = None,
    *,
    nesterov: bool = True,
) -> GradientTransformation:
    """`adam` with Nesterov momentum (Dozat, 2016)."""
    return adam(learning_rate, b1, b2, eps, eps_root, mu_dtype, nesterov=nesterov)


def nadamw(
    learning_rate: Rate,
    b1: float = 0.9,
    b2: float = 0.999,
    eps: float = 1e-8,
    eps_root: float = 0.0,
    mu_dtype: Any = None,
    weight_decay: Rate = 1e-4,
    mask: Any = None,
    *,
    nesterov: bool = True,
) -> GradientTransformation:
    """`adamw` with Nesterov momentum."""
    return adamw(learning_rate, b1, b2, eps, eps_root, mu_dtype, weight_decay, mask, nesterov=nesterov)


def adagrad(
    learning_rate: Rate, initial_accumulator_value: float = 0.1, eps: float = 1e-7
) -> GradientTransformation:
    """Adagrad (Duchi, Hazan and Singer, 2011)."""
    return _Optimizer(rules.rss("adagrad", initial_accumulator_value, eps), learning_rate).transformation()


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
    scaling = rules.rms("rmsprop", decay, eps, initial_scale, eps_in_sqrt, centered, bias_correction)
    rule = partial(_rmsprop_rule, scaling.rule, learning_rate, momentum, nesterov)
    slots = scaling.slots | _momentum_slot("rmsprop", momentum, nesterov)
    return _Optimizer(Leafwise("rmsprop", rule, slots), 1.0).transformation()


def _rmsprop_rule(
    scaling: Rule, learning_rate: Rate, momentum: ArrayLike, nesterov: bool, step: Array
) -> Direction:
    rate, scaled, traced = (
        rate_at(learning_rate, step - 1),
        scaling(step),
        rules.momentum(momentum, nesterov, step),
    )
    return lambda g, slots: traced(scaled(g, slots) * scalar_like(rate, g), slots)


def lion(
    learning_rate: Rate,
    b1: float = 0.9,
    b2: float = 0.99,
    mu_dtype: Any = None,
    weight_decay: Rate = 1e-3,
    mask: Any = None,
) -> GradientTransformation:
    """Lion (Chen and others, 2023), which steps by the sign of a running average. `mask` is as in `adamw`."""
    return _Optimizer(
        rules.lion("lion", b1, b2, mu_dtype), learning_rate, weight_decay, mask
    ).transformation()
