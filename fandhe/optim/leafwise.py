"""Transformations that treat each leaf by itself.

Slots are the state that one leaf has. A state keeps its structure and dtypes from step to step, so a compiled
step compiles once. Transformations hold no closures, so that they can be pickled.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeAlias

import fandhe.numpy as xp
from fandhe.core import pytree
from fandhe.core.array import Array
from fandhe.core.pytree import Tree
from fandhe.numpy.operands import owned
from fandhe.optim.updates import (
    GradientTransformation,
    as_working_dtype,
    check_params,
    check_state,
    empty_state,
    flatten_arrays,
    matching_leaves,
    new_count,
)
from fandhe.primitives.elementwise import convert

Slots: TypeAlias = dict[str, Array]
# Takes one leaf's gradient and slots, updates the slots, and returns the direction of the step.
Direction: TypeAlias = Callable[[Array, Slots], Array]
# Takes the step number, counted from 1, and returns that step's `Direction`.
Rule: TypeAlias = Callable[[Array], Direction]

# The slots that hold magnitudes, which are real even for complex parameters.
_REAL = ("nu", "nu_max", "n", "e_g", "e_x", "sum_of_squares")


@dataclass(frozen=True, eq=False)
class Leafwise:
    """A rule and its slots. A slot starts full of a number, or as a function of the parameter.

    With `needs_params`, the rule finds the parameter among its slots, as "param".
    """

    name: str
    rule: Rule
    slots: dict[str, Any]
    dtypes: Mapping[str, Any] = field(default_factory=dict)
    needs_params: bool = False

    def start(self, params: Tree) -> dict[str, Tree]:
        leaves, structure = flatten_arrays(f"{self.name}.init", params)
        state: dict[str, Tree] = {"count": new_count()}
        for slot in self.slots:
            state[slot] = structure.unflatten(self._first(slot, as_working_dtype(p)) for p in leaves)
        return state

    def _first(self, slot: str, p: Array) -> Array:
        start = self.slots[slot]
        if callable(start):
            return xp.asarray(start(p))
        return xp.full_like(xp.real(p) if slot in _REAL else p, start, self.dtypes.get(slot))

    def advance(
        self,
        updates: Tree,
        state: Mapping[str, Tree],
        params: Tree,
        finish: Callable[[int, Array, Any], Array] | None = None,
    ) -> tuple[Tree, dict[str, Tree]]:
        """The directions and the new state. `finish(position, direction, parameter)` changes each leaf's."""
        operation = f"{self.name}.update"
        grads, structure = flatten_arrays(operation, updates)
        weights, parameters = flatten_arrays(operation, params)
        if self.needs_params:
            check_params(operation, params)
        if params is not None:
            matching_leaves(operation, "gradients", updates, "parameters", weights, parameters)
        old = {slot: flatten_arrays(operation, state[slot]) for slot in self.slots}
        for slot, start in self.slots.items():
            where = f"parameters in state[{slot!r}]"
            if callable(start):
                pytree.leaves_like(operation, "gradients", updates, where, old[slot][1])
            else:
                matching_leaves(operation, "gradients", updates, where, *old[slot])

        count = xp.asarray(state.get("count", 0)) + 1
        direction, steps = self.rule(count), []
        for i, grad in enumerate(grads):
            slots = {slot: as_working_dtype(leaves[i]) for slot, (leaves, _) in old.items()}
            if self.needs_params:
                slots["param"] = as_working_dtype(weights[i])
            step = direction(as_working_dtype(grad), slots)
            steps.append(step if finish is None else finish(i, step, weights[i] if weights else None))
            for slot, (leaves, _) in old.items():
                # A new handle: a slot may hold the step or the gradient, which the caller can assign to.
                leaves[i] = owned(convert(slots[slot]._value, leaves[i].dtype))
        new = {"count": count} | {slot: tree.unflatten(leaves) for slot, (leaves, tree) in old.items()}
        return structure.unflatten(steps), {slot: new[slot] for slot in state}

    def transformation(self, kind: Any) -> GradientTransformation:
        """The transformation whose state is the named tuple `kind`: the slots, and `count` if it has one."""
        return GradientTransformation(partial(self._init, kind), partial(self._update, kind))

    def _init(self, kind: Any, params: Tree) -> Tree:
        return kind(*map(self.start(params).get, kind._fields))

    def _update(self, kind: Any, updates: Tree, state: Tree, params: Tree = None) -> tuple[Tree, Tree]:
        check_state(f"{self.name}.update", state, kind)
        updates, new = self.advance(updates, state._asdict(), params)
        return updates, type(state)(**new)


def each_leaf(
    name: str, function: Callable[..., Array], *options: Any, needs_params: bool = False
) -> GradientTransformation:
    """The stateless transformation `function(*options, gradient)`, with the parameter last if it needs it."""
    return GradientTransformation(empty_state, partial(_map, name, partial(function, *options), needs_params))


def _map(
    name: str,
    function: Callable[..., Array],
    needs_params: bool,
    updates: Tree,
    state: Tree,
    params: Tree = None,
) -> tuple[Tree, Tree]:
    operation = f"{name}.update"
    grads, structure = flatten_arrays(operation, updates)
    columns = [grads]
    if needs_params:
        check_params(operation, params)
        columns.append(matching_leaves(operation, "parameters", params, "gradients", grads, structure))
    rows = zip(*columns, strict=True)
    return structure.unflatten(function(*map(as_working_dtype, row)) for row in rows), state
