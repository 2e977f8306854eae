"""`GradientTransformation`, `chain`, `apply_updates` and clipping, and helpers for optimisers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol

import fandhe.numpy as xp
from fandhe.core import dtypes, pytree
from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ArgumentError, DTypeError, TreeError
from fandhe.core.pytree import Structure, Tree
from fandhe.numpy.operands import as_array, inexact_dtype, value_of, working_dtype
from fandhe.primitives.elementwise import convert

__all__ = ["GradientTransformation", "apply_updates", "chain", "clip_by_global_norm", "clip_grad_norm"]


class Update(Protocol):
    def __call__(self, updates: Tree, state: Tree, params: Tree = None) -> tuple[Tree, Tree]: ...


class GradientTransformation(NamedTuple):
    """An optimiser, as in optax.

    `init(params)` returns its state, and `update(grads, state, params)` returns `(updates, new state)`.
    """

    init: Callable[[Tree], Tree]
    update: Update


def flatten_arrays(operation: str, tree: Tree) -> tuple[list[Array], Structure]:
    leaves, structure = pytree.flatten(tree)
    return [as_array(operation, leaf) for leaf in leaves], structure


def matching_leaves(
    operation: str, name: str, tree: Tree, other: str, models: list[Array], structure: Structure
) -> list[Array]:
    """The leaves of `tree`, which must have this structure and the shapes of `models`."""
    leaves = [as_array(operation, x) for x in pytree.leaves_like(operation, name, tree, other, structure)]
    pytree.check_alike(operation, name, leaves, other, models, structure, dtypes=False)
    return leaves


def as_working_dtype(x: Array) -> Array:
    """`x` in the dtype that an optimiser computes in. Half precision would round small steps away."""
    return xp.astype(x, working_dtype(inexact_dtype(x.dtype)), copy=False)


def as_double(x: ArrayLike) -> Array:
    """`x` in double precision, for internal use. Unlike `xp.astype`, this also works on Metal."""
    value = value_of("optim", x)
    return Array(convert(value, dtypes.accumulator(inexact_dtype(value.dtype))))


def abs_squared(x: Array) -> Array:
    """`abs(x)**2`."""
    return xp.square(xp.real(x)) + xp.square(xp.imag(x)) if x.dtype.kind == "c" else xp.square(x)


def scalar_like(number: ArrayLike, like: Array) -> Array | float:
    """`number` in a dtype that does not promote `like` to a wider one."""
    if type(number) is float or type(number) is int:
        return number
    return xp.astype(number, dtypes.real_dtype(like.dtype), copy=False)


def check_options(operation: str, *, below: float = float("inf"), **options: Any) -> None:
    """Raises unless each option that is a plain number is at least 0, and less than `below`."""
    for name, value in options.items():
        if isinstance(value, (int, float)) and not (value >= 0 and (value < below or below == float("inf"))):
            limit = "" if below == float("inf") else f" and less than {below}"
            raise ArgumentError(f"{operation}: {name} must be at least 0{limit}, not {value}.")


def apply_updates(params: Tree, updates: Tree) -> Tree:
    """`params + updates`, leaf by leaf, in the dtypes of `params`. Nothing is broadcast.

    >>> apply_updates({"w": 1.0}, {"w": -0.25})
    {'w': Array(0.75, dtype=float64)}
    """
    leaves, structure = flatten_arrays("apply_updates", params)
    steps = matching_leaves("apply_updates", "updates", updates, "parameters", leaves, structure)
    for i, (p, step) in enumerate(zip(leaves, steps, strict=True)):
        if not dtypes.is_inexact(p.dtype) or (step.dtype.kind == "c" and p.dtype.kind != "c"):
            raise DTypeError(
                f"apply_updates: the parameter{pytree.path_of(structure, i)} is {p.dtype}, and cannot hold "
                f"an update in {step.dtype}. Convert it with xp.astype."
            )
    sums = (xp.astype(p + step, p.dtype, copy=False) for p, step in zip(leaves, steps, strict=True))
    return structure.unflatten(sums)


def chain(*transformations: GradientTransformation) -> GradientTransformation:
    """One optimiser that passes the gradients through each of these in turn. Its state is a tuple."""
    for each in transformations:
        if not (hasattr(each, "init") and hasattr(each, "update")):
            raise DTypeError(f"chain: expected optimisers such as optim.adam(1e-3), not {each!r}.")
    init, update = partial(_chain_init, transformations), partial(_chain_update, transformations)
    return GradientTransformation(init, update)


def _chain_init(transformations: Sequence[GradientTransformation], params: Tree) -> Tree:
    return tuple(each.init(params) for each in transformations)


def _chain_update(
    transformations: Sequence[GradientTransformation], updates: Tree, state: Tree, params: Tree = None
) -> tuple[Tree, Tree]:
    if not isinstance(state, (tuple, list)) or len(state) != len(transformations):
        raise TreeError(f"chain: the state must be the tuple of {len(transformations)} that init gave.")
    states = []
    for each, own in zip(transformations, state, strict=True):
        updates, own = each.update(updates, own, params)
        states.append(own)
    return updates, tuple(states)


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
        xp.astype(g * scalar_like(factor, g), inexact_dtype(leaf.dtype), copy=False)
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
