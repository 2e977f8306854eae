"""Optimisers that decide when and with what options another one runs. They follow optax."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

import fandhe.numpy as xp
from fandhe import tree
from fandhe.core import dtypes
from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ArgumentError
from fandhe.core.pytree import Tree
from fandhe.numpy.operands import is_weak
from fandhe.optim.tree_utils import tree_add_scale, tree_scale, tree_where
from fandhe.optim.updates import (
    GradientTransformation,
    GradientTransformationExtraArgs,
    Rate,
    as_working_dtype,
    cast_like,
    check_options,
    check_state,
    check_transformation,
    flatten_arrays,
    forward,
    global_norm,
    matching_leaves,
    new_count,
    rate_at,
    scalar_dtype,
    scalar_like,
)
from fandhe.transforms.control.branches import cond
from fandhe.transforms.options import as_count

__all__ = [
    "ApplyIfFiniteState", "InjectHyperparamsState", "LookaheadParams", "MultiSteps", "MultiStepsState",
    "apply_if_finite", "inject_hyperparams", "lookahead", "skip_large_updates", "skip_not_finite",
]  # fmt: skip


def _widened(operation: str, updates: Tree) -> Tree:
    leaves, structure = flatten_arrays(operation, updates)
    return structure.unflatten(map(as_working_dtype, leaves))


def _update_if(
    go: Array, inner: GradientTransformation, updates: Tree, state: Tree, params: Tree, extra: dict[str, Any]
) -> tuple[Tree, Tree]:
    """`inner.update` if `go` is true, and otherwise zeros and the same state. Only one of them runs."""
    result: tuple[Tree, Tree] = cond(
        go,
        lambda: cast_like(tuple(forward(inner, updates, state, params, **extra)), (updates, state)),
        lambda: (tree.map(xp.zeros_like, updates), state),
    )
    return result


def skip_not_finite(updates: Tree, gradient_step: ArrayLike, params: Tree) -> tuple[Array, Tree]:
    """A `should_skip_update_fn` for `MultiSteps`, which skips gradients that hold NaN or infinity."""
    count = sum((xp.count_nonzero(~xp.isfinite(g)) for g in tree.leaves(updates)), new_count())
    return count > 0, {"should_skip": count > 0, "num_not_finite": count}


def skip_large_updates(
    updates: Tree, gradient_step: ArrayLike, params: Tree, max_squared_norm: float
) -> tuple[Array, Tree]:
    """Once `max_squared_norm` is bound, a `should_skip_update_fn` that skips larger gradients."""
    square = xp.square(global_norm(updates))
    skip = ~(square < max_squared_norm)
    return skip, {"should_skip": skip, "norm_squared": square}


class MultiStepsState(NamedTuple):
    """The state of `MultiSteps`. `mini_step` counts the gradients in `acc_grads`."""

    mini_step: Array
    gradient_step: Array
    inner_opt_state: Tree
    acc_grads: Tree
    skip_state: Tree = ()


@dataclass(frozen=True, eq=False)
class MultiSteps:
    """Gradient accumulation: `opt` takes one step for every `k` gradients, and the updates between are zero.

    `every_k_schedule` is `k`, or a function from the steps that `opt` has taken to `k`. `opt` gets the mean
    of the gradients, or without `use_grad_mean` their sum. `should_skip_update_fn(updates, gradient_step,
    params)` returns whether to leave this gradient out, and a tree that is kept as `skip_state`.
    """

    opt: GradientTransformation
    every_k_schedule: Rate
    use_grad_mean: bool = True
    should_skip_update_fn: Callable[[Tree, Array, Tree], tuple[Any, Tree]] | None = None
    accumulator_dtype: Any = None

    def __post_init__(self) -> None:
        check_transformation("MultiSteps", self.opt)
        k = self.every_k_schedule
        if isinstance(k, (int, float, np.integer)) and not (k >= 1 and k % 1 == 0):
            raise ArgumentError(f"MultiSteps: every_k_schedule must be a whole number from 1 up, not {k}.")

    @property
    def inner_opt(self) -> GradientTransformation:
        return self.opt

    def init(self, params: Tree) -> MultiStepsState:
        """The first state."""
        zeros = tree.map(xp.zeros_like, _widened("MultiSteps.init", params))
        skip_state = (
            self.should_skip_update_fn(zeros, new_count(), params)[1] if self.should_skip_update_fn else ()
        )
        sums = tree.map(lambda x: xp.zeros_like(x, self.accumulator_dtype), zeros)
        return MultiStepsState(new_count(), new_count(), self.opt.init(params), sums, skip_state)

    def update(
        self, updates: Tree, state: Tree, params: Tree = None, **extra: Any
    ) -> tuple[Tree, MultiStepsState]:
        """The updates, and the new state."""
        operation = "MultiSteps.update"
        check_state(operation, state, MultiStepsState)
        old, structure = flatten_arrays(operation, state.acc_grads)
        grads = matching_leaves(operation, "gradients", updates, "parameters", old, structure)
        seen, taken = xp.asarray(state.mini_step) + 1, xp.asarray(state.gradient_step)

        def accumulate(total: Array, g: Array) -> Array:
            total, g = as_working_dtype(total), as_working_dtype(g)
            return total + (g - total) / scalar_like(seen, g) if self.use_grad_mean else total + g

        sums, due = list(map(accumulate, old, grads)), seen >= rate_at(self.every_k_schedule, taken)
        skip_state = state.skip_state
        if self.should_skip_update_fn:
            skip, skip_state = self.should_skip_update_fn(updates, taken, params)
            sums = [xp.where(skip, before, after) for before, after in zip(old, sums, strict=True)]
            seen, due = xp.where(skip, seen - 1, seen), due & xp.logical_not(skip)
        steps, inner = _update_if(
            due, self.opt, structure.unflatten(sums), state.inner_opt_state, params, extra
        )
        kept = structure.unflatten(cast_like([xp.where(due, 0, total) for total in sums], old))
        skip_state = cast_like(skip_state, state.skip_state)
        return steps, MultiStepsState(xp.where(due, 0, seen), taken + due, inner, kept, skip_state)

    def has_updated(self, state: Tree) -> Array:
        """Whether the last `update` ran the inner optimiser."""
        return xp.logical_and(state.mini_step == 0, state.gradient_step > 0)

    def gradient_transformation(self) -> GradientTransformationExtraArgs:
        """`init` and `update` as a pair."""
        return GradientTransformationExtraArgs(self.init, self.update)


class ApplyIfFiniteState(NamedTuple):
    """The state of `apply_if_finite`. `notfinite_count` is the length of the current run of bad gradients."""

    notfinite_count: Array
    last_finite: Array
    total_notfinite: Array
    inner_state: Tree


def apply_if_finite(
    inner: GradientTransformation, max_consecutive_errors: int
) -> GradientTransformationExtraArgs:
    """`inner`, except that gradients with NaN or infinity give zero updates and leave its state alone.

    After more than `max_consecutive_errors` of them in a row it gives up, and passes them on.
    """
    check_transformation("apply_if_finite", inner)
    check_options("apply_if_finite", max_consecutive_errors=max_consecutive_errors)
    update = functools.partial(_finite_update, inner, max_consecutive_errors)
    return GradientTransformationExtraArgs(functools.partial(_finite_init, inner), update)


def _finite_init(inner: GradientTransformation, params: Tree) -> Tree:
    return ApplyIfFiniteState(new_count(), xp.asarray(True), new_count(), inner.init(params))


def _finite_update(
    inner: GradientTransformation, most: int, updates: Tree, state: Tree, params: Tree = None, **extra: Any
) -> tuple[Tree, Tree]:
    check_state("apply_if_finite.update", state, ApplyIfFiniteState)
    updates = _widened("apply_if_finite.update", updates)
    bad = skip_not_finite(updates, 0, params)[0]
    run = xp.where(bad, state.notfinite_count + 1, 0)
    updates, inner_state = _update_if(~bad | (run > most), inner, updates, state.inner_state, params, extra)
    return updates, ApplyIfFiniteState(run, ~bad, bad + state.total_notfinite, inner_state)


class LookaheadParams(NamedTuple):
    """The two sets of parameters that `lookahead` trains. Gradients are taken at the `fast` ones."""

    fast: Tree
    slow: Tree

    @classmethod
    def init_synced(cls, params: Tree) -> LookaheadParams:
        """Both sets, starting from `params`."""
        return cls(params, tree.map(xp.copy, params))


class LookaheadState(NamedTuple):
    fast_state: Tree
    steps_since_sync: Array


@dataclass(frozen=True, eq=False)
class _Lookahead:
    inner: GradientTransformation
    period: int
    share: float
    resets: bool

    def init(self, params: Tree) -> Tree:
        return LookaheadState(self.inner.init(getattr(params, "fast", params)), new_count())

    def update(self, updates: Tree, state: Tree, params: Tree = None, **extra: Any) -> tuple[Tree, Tree]:
        check_state("lookahead.update", state, LookaheadState)
        if not isinstance(params, LookaheadParams):
            raise ArgumentError(
                "lookahead.update: pass as the parameters LookaheadParams.init_synced(params)."
            )
        steps, inner_state = forward(self.inner, updates, state.fast_state, params.fast, **extra)
        count = (xp.asarray(state.steps_since_sync) + 1) % self.period
        lead = tree.map(lambda f, u, s: xp.where(count == 0, f + u - s, 0), params.fast, steps, params.slow)
        if self.resets:
            inner_state = tree_where(count == 0, self.inner.init(params.fast), inner_state)
        both = LookaheadParams(tree_add_scale(steps, self.share - 1, lead), tree_scale(self.share, lead))
        return both, LookaheadState(inner_state, count)


def lookahead(
    fast_optimizer: GradientTransformation, sync_period: int, slow_step_size: float, reset_state: bool = False
) -> GradientTransformationExtraArgs:
    """Lookahead (Zhang and others, 2019), on `LookaheadParams`.

    Every `sync_period` steps, the slow ones go `slow_step_size` of the way to the fast, which join them.
    """
    check_transformation("lookahead", fast_optimizer)
    period = as_count("lookahead", "sync_period", sync_period, least=1)
    outer = _Lookahead(fast_optimizer, period, slow_step_size, reset_state)
    return GradientTransformationExtraArgs(outer.init, outer.update)


class InjectHyperparamsState(NamedTuple):
    """The state of `inject_hyperparams`. Assign to `hyperparams[name]` to change one for the next step."""

    count: Array  # type: ignore[assignment]
    hyperparams: dict[str, Array]
    inner_state: Tree


@dataclass(frozen=True, eq=False)
class _Injected:
    factory: Callable[..., GradientTransformation]
    # Numbers and schedules, and the arguments that are neither.
    varying: dict[str, Any]
    fixed: dict[str, Any]
    dtype: Any

    def init(self, params: Tree) -> Tree:
        dtype = scalar_dtype("inject_hyperparams.init", params) if self.dtype is None else self.dtype
        values = {}
        for name, given in self.varying.items():
            value = xp.asarray(rate_at(given, new_count()))
            values[name] = xp.astype(value, dtype) if dtypes.kind(value.dtype) == "f" else value
        return InjectHyperparamsState(new_count(), values, self.factory(**self.fixed, **values).init(params))

    def update(self, updates: Tree, state: Tree, params: Tree = None, **extra: Any) -> tuple[Tree, Tree]:
        operation = "inject_hyperparams.update"
        check_state(operation, state, InjectHyperparamsState)
        if state.hyperparams.keys() != self.varying.keys():
            raise ArgumentError(
                f"{operation}: the hyperparameters are {list(self.varying)}, not {list(state.hyperparams)}."
            )
        count, values = xp.asarray(state.count), {}
        for name, stored in state.hyperparams.items():
            # A Python float that the user has assigned gets the dtype that `init` would have given it.
            if is_weak(stored) and dtypes.kind(xp.result_type(stored)) == "f":
                stored = xp.asarray(
                    stored, scalar_dtype(operation, updates) if self.dtype is None else self.dtype
                )
            given = self.varying[name]
            values[name] = cast_like(given(count), stored) if callable(given) else xp.asarray(stored)
        inner = self.factory(**self.fixed, **values)
        updates, inner_state = forward(inner, updates, state.inner_state, params, **extra)
        return updates, InjectHyperparamsState(count + 1, values, inner_state)


def inject_hyperparams(
    inner_factory: Callable[..., GradientTransformation],
    static_args: str | Iterable[str] = (),
    hyperparam_dtype: Any = None,
) -> Callable[..., GradientTransformationExtraArgs]:
    """`inner_factory`, with its numeric arguments kept in `state.hyperparams`, where they can be changed.

    Any of them may be a schedule. Name in `static_args` those that must stay Python values: a size, or a
    function that is not a schedule, such as a mask.

    >>> from fandhe import optim
    >>> opt = inject_hyperparams(optim.sgd)(learning_rate=0.5)
    >>> state = opt.init(1.0)
    >>> state.hyperparams["learning_rate"] = 0.25
    >>> opt.update(4.0, state)[0]
    Array(-1., dtype=float64)
    """
    static = {static_args} if isinstance(static_args, str) else set(static_args)
    signature = inspect.signature(inner_factory)
    if not static <= signature.parameters.keys():
        raise ArgumentError(
            f"inject_hyperparams: static_args {sorted(static)} must be among {list(signature.parameters)}."
        )

    def varies(name: str, value: Any) -> bool:
        if name in static or isinstance(value, (bool, type)):
            return False
        return callable(value) or isinstance(value, (int, float, np.number, np.ndarray, Array))

    @functools.wraps(inner_factory)
    def make(*args: Any, **kwargs: Any) -> GradientTransformationExtraArgs:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        given: dict[str, Any] = {}
        for name, value in bound.arguments.items():
            given |= (
                value if signature.parameters[name].kind == inspect.Parameter.VAR_KEYWORD else {name: value}
            )
        varying = {name: value for name, value in given.items() if varies(name, value)}
        fixed = {name: value for name, value in given.items() if name not in varying}
        injected = _Injected(inner_factory, varying, fixed, hyperparam_dtype)
        return GradientTransformationExtraArgs(injected.init, injected.update)

    return make
