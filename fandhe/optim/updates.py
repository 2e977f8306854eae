"""`GradientTransformation`, `chain`, ways to apply updates, and helpers for optimisers."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import fandhe.numpy as xp
from fandhe import tree as trees
from fandhe.core import dtypes, pytree
from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ArgumentError, DTypeError, TreeError
from fandhe.core.pytree import Structure, Tree
from fandhe.numpy.operands import as_array, inexact_dtype, value_of, working_dtype
from fandhe.primitives.elementwise import convert
from fandhe.transforms.control.branches import cond

__all__ = [
    "EmptyState", "GradientTransformation", "GradientTransformationExtraArgs", "apply_updates", "chain",
    "clip_by_global_norm", "clip_grad_norm", "global_norm", "incremental_update", "named_chain",
    "periodic_update", "safe_increment", "safe_int32_increment", "with_extra_args_support",
]  # fmt: skip

# A number, which may be traced, or a schedule: a function from the number of steps taken to a number.
Rate: TypeAlias = Any
Update: TypeAlias = Callable[..., tuple[Tree, Tree]]


class GradientTransformation(NamedTuple):
    """An optimiser, as in optax.

    `init(params)` returns its state, and `update(grads, state, params)` returns `(updates, new state)`.
    """

    init: Callable[[Tree], Tree]
    update: Update


class GradientTransformationExtraArgs(GradientTransformation):
    """One whose `update` also takes keyword arguments, such as `value=`, and ignores those it has no use for.

    `chain` and the wrappers pass keyword arguments on to this kind only.
    """

    __slots__ = ()


class EmptyState(NamedTuple):
    """The state of a transformation that remembers nothing."""


def empty_state(params: Tree) -> Tree:
    return EmptyState()


def check_transformation(operation: str, given: Any) -> None:
    if not (hasattr(given, "init") and hasattr(given, "update")):
        raise DTypeError(f"{operation}: expected optimisers such as optim.adam(1e-3), not {given!r}.")


def check_state(operation: str, state: Tree, kind: Any) -> None:
    # A named tuple that was loaded from a file may have a class of its own.
    if getattr(state, "_fields", None) != kind._fields:
        raise TreeError(
            f"{operation}: the state must come from this optimiser's init, which gives a {kind.__name__}, "
            f"not a {type(state).__name__}. The arguments are (grads, state, params)."
        )


def check_params(operation: str, params: Tree) -> None:
    if params is None:
        raise ArgumentError(f"{operation}: this needs the parameters. Pass (grads, state, params).")


def forward(
    inner: GradientTransformation, /, updates: Tree, state: Tree, params: Tree = None, **extra: Any
) -> tuple[Tree, Tree]:
    """`inner.update`, with the keyword arguments if it takes any."""
    # `MultiSteps` is a class of its own.
    takes_any = isinstance(inner, GradientTransformationExtraArgs) or hasattr(
        inner, "gradient_transformation"
    )
    return inner.update(updates, state, params, **(extra if takes_any else {}))


def with_extra_args_support(tx: GradientTransformation) -> GradientTransformationExtraArgs:
    """`tx`, with an `update` that accepts any keyword arguments."""
    check_transformation("with_extra_args_support", tx)
    return GradientTransformationExtraArgs(tx.init, partial(forward, tx))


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


def moving_average(old: Array, new: Array, decay: ArrayLike) -> Array:
    return old * scalar_like(decay, new) + new * scalar_like(1 - decay, new)


def cast_like(tree: Tree, model: Tree) -> Tree:
    """`tree`, with the dtypes of the leaves of `model`."""
    return trees.map(lambda x, like: xp.astype(x, xp.result_type(like), copy=False), tree, model)


def scalar_dtype(operation: str, params: Tree) -> dtypes.DType:
    """The real dtype for a number that belongs to all the parameters, such as a step size."""
    kinds = [inexact_dtype(p.dtype) for p in flatten_arrays(operation, params)[0]]
    return xp.result_type(dtypes.FLOAT32, *(dtypes.real_dtype(working_dtype(kind)) for kind in kinds))


def new_count() -> Array:
    return xp.zeros((), xp.int64)


def safe_increment(count: ArrayLike) -> Array:
    """`count + 1`, which stops at the largest value of an integer dtype."""
    old = as_array("safe_increment", count)
    return old + (old < xp.iinfo(old.dtype).max) if old.dtype.kind in "iu" else old + 1


safe_int32_increment = safe_increment


def rate_at(rate: Rate, count: Array) -> Any:
    return rate(count) if callable(rate) else rate


def flags_for(operation: str, name: str, mask: Any, tree: Tree) -> list[Any]:
    """An entry of `mask` for each leaf. It is a prefix of `tree`, or a function from `tree` to one."""
    # A pytree of booleans may be callable too, if it has the class of a model.
    is_function = callable(mask) and all(map(callable, pytree.flatten(mask)[0]))
    return pytree.broadcast_prefix(operation, name, mask(tree) if is_function else mask, tree)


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


def incremental_update(new_tensors: Tree, old_tensors: Tree, step_size: ArrayLike) -> Tree:
    """`old + step_size * (new - old)`, leaf by leaf: Polyak averaging, as for a target network.

    >>> incremental_update({"w": 1.0}, {"w": 0.0}, 0.25)
    {'w': Array(0.25, dtype=float64)}
    """
    old, structure = flatten_arrays("incremental_update", old_tensors)
    new = matching_leaves("incremental_update", "new tensors", new_tensors, "old ones", old, structure)

    def blend(x: Array, y: Array) -> Array:
        mixed = moving_average(as_working_dtype(x), as_working_dtype(y), step_size)
        return xp.astype(mixed, inexact_dtype(xp.result_type(x, y)), copy=False)

    return structure.unflatten(map(blend, new, old))


def periodic_update(new_tensors: Tree, old_tensors: Tree, steps: ArrayLike, update_period: ArrayLike) -> Tree:
    """The new tensors when `steps` is a multiple of `update_period`, and otherwise the old ones."""
    return cond(xp.asarray(steps) % update_period == 0, lambda: new_tensors, lambda: old_tensors)


def chain(*transformations: GradientTransformation) -> GradientTransformationExtraArgs:
    """One optimiser that passes the gradients through each of these in turn. Its state is a tuple."""
    for each in transformations:
        check_transformation("chain", each)
    init, update = partial(_chain_init, transformations), partial(_chain_update, transformations)
    return GradientTransformationExtraArgs(init, update)


def _chain_init(transformations: Sequence[GradientTransformation], params: Tree) -> Tree:
    return tuple(each.init(params) for each in transformations)


def _chain_update(
    transformations: Sequence[GradientTransformation],
    updates: Tree,
    state: Tree,
    params: Tree = None,
    **extra: Any,
) -> tuple[Tree, Tree]:
    if not isinstance(state, (tuple, list)) or len(state) != len(transformations):
        raise TreeError(f"chain: the state must be the tuple of {len(transformations)} that init gave.")
    states = []
    for each, own in zip(transformations, state, strict=True):
        updates, own = forward(each, updates, own, params, **extra)
        states.append(own)
    return updates, tuple(states)


def named_chain(*transforms: tuple[str, GradientTransformation]) -> GradientTransformationExtraArgs:
    """`chain` of `(name, transformation)` pairs. Its state is a dict, by name."""
    names = [name for name, _ in transforms]
    if len(set(names)) != len(names):
        raise ArgumentError(f"named_chain: the names must differ, and are {names}.")
    inner = chain(*(each for _, each in transforms))
    return GradientTransformationExtraArgs(
        partial(_named_init, names, inner), partial(_named_update, names, inner)
    )


def _named_init(names: list[str], inner: GradientTransformation, params: Tree) -> Tree:
    return dict(zip(names, inner.init(params), strict=True))


def _named_update(
    names: list[str],
    inner: GradientTransformation,
    updates: Tree,
    state: Tree,
    params: Tree = None,
    **extra: Any,
) -> tuple[Tree, Tree]:
    if not isinstance(state, Mapping) or state.keys() != set(names):
        raise TreeError(f"named_chain: the state must be the dict that init gave, with the keys {names}.")
    updates, states = inner.update(updates, [state[name] for name in names], params, **extra)
    return updates, dict(zip(names, states, strict=True))


def _double_norm(leaves: list[Array]) -> Array:
    # The squares of gradients that have exploded overflow float32.
    return xp.sqrt(sum(xp.sum(abs_squared(as_double(g))) for g in leaves))


def global_norm(updates: Tree) -> Array:
    """The Euclidean norm of all the elements of a tree.

    >>> global_norm({"a": 3.0, "b": [4.0]})
    Array(5., dtype=float64)
    """
    leaves = flatten_arrays("global_norm", updates)[0]
    return xp.astype(_double_norm(leaves), scalar_dtype("global_norm", leaves), copy=False)


def clip_grad_norm(grads: Tree, max_norm: ArrayLike) -> Tree:
    """`grads`, scaled down if need be so that the Euclidean norm of all its elements is `max_norm`.

    >>> clip_grad_norm([3.0, 4.0], 2.5)
    [Array(1.5, dtype=float64), Array(2., dtype=float64)]
    """
    check_options("clip_grad_norm", max_norm=max_norm)
    leaves, structure = flatten_arrays("clip_grad_norm", grads)
    wide = [as_working_dtype(g) for g in leaves]
    norm = _double_norm(wide)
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
    # Saved states hold a plain tuple here, and `load(like=)` would refuse an `EmptyState` for it.
    return ()


def _clip_update(max_norm: ArrayLike, updates: Tree, state: Tree, params: Tree = None) -> tuple[Tree, Tree]:
    return clip_grad_norm(updates, max_norm), state
