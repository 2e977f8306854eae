"""What optax keeps in `optax.contrib`."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import fandhe.numpy as xp
from fandhe.core.array import Array, ArrayLike
from fandhe.core.pytree import Tree
from fandhe.optim.newton_schulz import MuonDimensionNumbers, muon, scale_by_muon
from fandhe.optim.tree_utils import tree_scale
from fandhe.optim.updates import (
    GradientTransformationExtraArgs,
    cast_like,
    check_options,
    check_state,
    new_count,
    scalar_dtype,
)

__all__ = ["MuonDimensionNumbers", "muon", "reduce_on_plateau", "scale_by_muon"]


class ReduceLROnPlateauState(NamedTuple):
    scale: Array
    best_value: Array
    plateau_count: Array
    cooldown_count: Array
    count: Array  # type: ignore[assignment]
    avg_value: Array


@dataclass(frozen=True, eq=False)
class _Plateau:
    factor: float
    patience: int
    rtol: float
    atol: float
    cooldown: int
    accumulation_size: int
    min_scale: float

    def init(self, params: Tree) -> Tree:
        dtype = scalar_dtype("reduce_on_plateau.init", params)
        scale, best, mean = (xp.full((), x, dtype) for x in (1, math.inf, 0))
        return ReduceLROnPlateauState(scale, best, new_count(), new_count(), new_count(), mean)

    def update(
        self, updates: Tree, state: Tree, params: Tree = None, *, value: ArrayLike, **extra: Any
    ) -> tuple[Tree, Tree]:
        check_state("reduce_on_plateau.update", state, ReduceLROnPlateauState)
        scale, best, waited, cooling, count, mean = map(xp.asarray, state)
        mean, count = (count * mean + value) / (count + 1), count + 1
        due = count == self.accumulation_size
        improved = due & (mean < (1 - self.rtol) * best - self.atol)
        waited = xp.where(improved | (cooling > 0), 0, waited + due)
        reduces = due & (cooling == 0) & (waited == self.patience)
        new = ReduceLROnPlateauState(
            xp.where(reduces, xp.maximum(scale * self.factor, self.min_scale), scale),
            xp.where(improved, mean, best),
            xp.where(reduces, 0, waited),
            xp.where(reduces, self.cooldown, xp.maximum(cooling - due, 0)),
            xp.where(due, 0, count),
            xp.where(due, 0, mean),
        )
        return tree_scale(new.scale, updates), cast_like(new, state)


def reduce_on_plateau(
    factor: float = 0.1,
    patience: int = 10,
    rtol: float = 1e-4,
    atol: float = 0.0,
    cooldown: int = 0,
    accumulation_size: int = 1,
    min_scale: float = 0.0,
) -> GradientTransformationExtraArgs:
    """Scales the updates down by `factor` each time that `value=` fails to improve for `patience` checks.

    Each check is of the mean of `accumulation_size` values. A reduction pauses it for `cooldown` checks.
    """
    check_options("reduce_on_plateau", below=1, factor=factor, rtol=rtol)
    check_options("reduce_on_plateau", patience=patience, atol=atol, cooldown=cooldown, min_scale=min_scale)
    plateau = _Plateau(factor, patience, rtol, atol, cooldown, accumulation_size, min_scale)
    return GradientTransformationExtraArgs(plateau.init, plateau.update)
