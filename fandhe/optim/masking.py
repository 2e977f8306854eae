"""Applies transformations to parts of a tree, or to all of it as one vector. Follows optax."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import fandhe.numpy as xp
from fandhe.core import pytree
from fandhe.core.errors import ArgumentError, TreeError
from fandhe.core.pytree import Tree
from fandhe.optim.leafwise import each_leaf
from fandhe.optim.updates import (
    GradientTransformation,
    GradientTransformationExtraArgs,
    check_state,
    check_transformation,
    flags_for,
    forward,
)
from fandhe.tree import ravel

__all__ = [
    "MaskedNode", "MaskedState", "PartitionState", "flatten", "freeze", "masked", "multi_transform",
    "partition", "selective_transform", "set_to_zero",
]  # fmt: skip


class MaskedNode(NamedTuple):
    """What stands for a leaf that a mask hides. It is a tree with no leaves."""


class MaskedState(NamedTuple):
    """The state of `masked`."""

    inner_state: Tree


class PartitionState(NamedTuple):
    """The state of `partition`: a `MaskedState` for each label."""

    inner_states: dict[Any, MaskedState]


def _hide(flags: Sequence[Any], tree: Tree) -> Tree:
    leaves, structure = pytree.flatten(tree)
    return structure.unflatten(x if flag else MaskedNode() for x, flag in zip(leaves, flags, strict=True))


@dataclass(frozen=True, eq=False)
class _Part:
    """A transformation of the leaves that are flagged."""

    name: str
    inner: GradientTransformation
    masks_extras: bool

    def init(self, flags: Sequence[Any], params: Tree) -> MaskedState:
        return MaskedState(self.inner.init(_hide(flags, params)))

    def update(
        self, flags: Sequence[Any], updates: Tree, state: Tree, params: Tree, extra: dict[str, Any]
    ) -> tuple[Tree, MaskedState]:
        operation, (leaves, structure) = f"{self.name}.update", pytree.flatten(updates)
        check_state(operation, state, MaskedState)
        if params is not None:
            pytree.leaves_like(operation, "parameters", params, "gradients", structure)
            params = _hide(flags, params)
        if self.masks_extras:
            extra = {k: _hide(flags, x) if pytree.flatten(x)[1] == structure else x for k, x in extra.items()}
        changed, inner_state = forward(self.inner, _hide(flags, updates), state.inner_state, params, **extra)
        triples = zip(flags, structure.flatten_up_to(changed), leaves, strict=True)
        return structure.unflatten(new if flag else old for flag, new, old in triples), MaskedState(
            inner_state
        )


def masked(
    inner: GradientTransformation, mask: Any, *, mask_compatible_extra_args: bool = False
) -> GradientTransformationExtraArgs:
    """`inner` on the leaves where `mask` is true. **The others pass through unchanged**: see `freeze`.

    `mask` is a tree of booleans, a prefix of one, or a function from the parameters to one. With
    `mask_compatible_extra_args`, keyword arguments that have the updates' structure are masked too.

    >>> opt = masked(set_to_zero(), {"w": False, "b": True})
    >>> opt.update({"w": 1.0, "b": 1.0}, opt.init({"w": 0.0, "b": 0.0}))[0]
    {'w': 1.0, 'b': Array(0., dtype=float64)}
    """
    check_transformation("masked", inner)
    part = _Part("masked", inner, mask_compatible_extra_args)
    return GradientTransformationExtraArgs(
        partial(_masked_init, part, mask), partial(_masked_update, part, mask)
    )


def _masked_init(part: _Part, mask: Any, params: Tree) -> Tree:
    return part.init(flags_for("masked.init", "mask", mask, params), params)


def _masked_update(
    part: _Part, mask: Any, updates: Tree, state: Tree, params: Tree = None, **extra: Any
) -> tuple[Tree, Tree]:
    return part.update(flags_for("masked.update", "mask", mask, updates), updates, state, params, extra)


@dataclass(frozen=True, eq=False)
class _Partition:
    parts: dict[Hashable, _Part]
    labels: Any

    def _flags(self, operation: str, tree: Tree) -> dict[Hashable, list[bool]]:
        labels = flags_for(operation, "param_labels", self.labels, tree)
        for i, label in enumerate(labels):
            if label not in self.parts:
                raise ArgumentError(
                    f"{operation}: the parameter{pytree.path_of(pytree.flatten(tree)[1], i)} has the label "
                    f"{label!r}, and there are transformations only for {list(self.parts)}."
                )
        return {group: [label == group for label in labels] for group in self.parts}

    def init(self, params: Tree) -> Tree:
        flags = self._flags("partition.init", params)
        return PartitionState({group: part.init(flags[group], params) for group, part in self.parts.items()})

    def update(self, updates: Tree, state: Tree, params: Tree = None, **extra: Any) -> tuple[Tree, Tree]:
        check_state("partition.update", state, PartitionState)
        if state.inner_states.keys() != self.parts.keys():
            raise TreeError(f"partition.update: the state must have the labels {list(self.parts)}.")
        flags, new = self._flags("partition.update", updates), {}
        for group, old in state.inner_states.items():
            updates, new[group] = self.parts[group].update(flags[group], updates, old, params, extra)
        return updates, PartitionState(new)


def partition(
    transforms: Mapping[Any, GradientTransformation],
    param_labels: Any,
    *,
    mask_compatible_extra_args: bool = False,
) -> GradientTransformationExtraArgs:
    """Gives each leaf to the transformation for its label.

    `param_labels` is a tree of labels, a prefix of one, or a function from the parameters to one.
    """
    for each in transforms.values():
        check_transformation("partition", each)
    parts = {
        label: _Part("partition", each, mask_compatible_extra_args) for label, each in transforms.items()
    }
    whole = _Partition(parts, param_labels)
    return GradientTransformationExtraArgs(whole.init, whole.update)


multi_transform = partition


def set_to_zero() -> GradientTransformation:
    """Makes every update zero, which freezes the parameters that it is given."""
    return each_leaf("set_to_zero", xp.zeros_like)


def freeze(mask: Any) -> GradientTransformationExtraArgs:
    """Makes the updates zero where `mask` is true, and passes the others through."""
    return masked(set_to_zero(), mask)


def selective_transform(
    optimizer: GradientTransformation, *, freeze_mask: Any
) -> GradientTransformationExtraArgs:
    """`optimizer`, with no updates and no state for the leaves where `freeze_mask` is true."""
    return partition({"train": optimizer, "freeze": set_to_zero()}, partial(_frozen_labels, freeze_mask))


def _frozen_labels(mask: Any, tree: Tree) -> Tree:
    flags = flags_for("selective_transform", "freeze_mask", mask, tree)
    return pytree.flatten(tree)[1].unflatten("freeze" if flag else "train" for flag in flags)


def _flat_init(inner: GradientTransformation, params: Tree) -> Tree:
    return inner.init(ravel(params)[0])


def _flat_update(
    inner: GradientTransformation, updates: Tree, state: Tree, params: Tree = None, **extra: Any
) -> tuple[Tree, Tree]:
    vector, unravel = ravel(updates)
    if params is not None:
        pytree.leaves_like("flatten.update", "parameters", params, "gradients", pytree.flatten(updates)[1])
        params = ravel(params)[0]
    changed, state = forward(inner, vector, state, params, **extra)
    return unravel(changed), state


def flatten(inner: GradientTransformation) -> GradientTransformationExtraArgs:
    """`inner` on all the leaves joined into one vector, which is less work if they are many and small."""
    check_transformation("flatten", inner)
    return GradientTransformationExtraArgs(partial(_flat_init, inner), partial(_flat_update, inner))
