"""Muon (Jordan and others, 2024): momentum, orthogonalised by Newton-Schulz steps. Follows optax."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

import fandhe.numpy as xp
from fandhe.core import pytree
from fandhe.core.array import Array
from fandhe.core.errors import ArgumentError, ShapeError
from fandhe.core.pytree import Tree
from fandhe.core.spec import Shape, describe
from fandhe.numpy.operands import check_choice, normalize_axes
from fandhe.optim import rules
from fandhe.optim.leafwise import Leafwise
from fandhe.optim.masking import partition
from fandhe.optim.optimizers import adamw
from fandhe.optim.scaling import add_decayed_weights, scale_by_learning_rate, stateless
from fandhe.optim.states import ScaleByLionState
from fandhe.optim.updates import (
    GradientTransformation,
    GradientTransformationExtraArgs,
    Rate,
    chain,
    check_options,
    flags_for,
    flatten_arrays,
    scalar_like,
)
from fandhe.transforms.options import as_count

__all__ = ["MuonDimensionNumbers", "muon", "scale_by_muon"]

# The batch, row and column axes of a weight.
Layout = tuple[Shape, Shape, Shape]

_STANDARD = (3.4445, -4.775, 2.0315)
# "dion" is from Ahn and others, 2025.
_PRESETS = {
    "standard": _STANDARD,
    "dion": (
        (4.0848, -6.8946, 2.927),
        (3.9505, -6.3029, 2.6377),
        (3.7418, -5.5913, 2.3037),
        (2.8769, -3.1427, 1.2046),
        (2.8366, -3.0525, 1.2012),
    ),
}


@dataclass(frozen=True)
class MuonDimensionNumbers:
    """Which axes of a weight are the rows of a matrix, and which its columns. The others are a batch."""

    reduction_axis: Sequence[int] | int = 0
    output_axis: Sequence[int] | int = 1


def _layout(x: Array, numbers: MuonDimensionNumbers | None) -> Layout:
    if numbers is None and x.ndim != 2:
        raise ShapeError(
            f"muon: {describe(x)} is not a matrix. Give MuonDimensionNumbers for it, or mask it."
        )
    numbers = numbers or MuonDimensionNumbers()
    rows, columns = (
        normalize_axes("muon", axes, x.ndim) for axes in (numbers.reduction_axis, numbers.output_axis)
    )
    if set(rows) & set(columns):
        raise ArgumentError(f"muon: {numbers} uses an axis of {describe(x)} twice.")
    return tuple(i for i in range(x.ndim) if i not in rows + columns), rows, columns


def _sizes(x: Array, layout: Layout) -> list[int]:
    return [math.prod(x.shape[i] for i in axes) for axes in layout]


def _orthogonalized(x: Array, steps: Sequence[Sequence[float]], preconditioning: str, eps: float) -> Array:
    """Wide matrices, with their singular values moved close to 1. They must start below about that."""
    least = scalar_like(eps, x)
    if preconditioning in ("frobenius", "spectral"):
        x = x / (
            xp.linalg.matrix_norm(x, ord="fro" if preconditioning == "frobenius" else 2, keepdims=True)
            + least
        )
    for i, (a, b, c) in enumerate(steps):
        gram = x @ xp.conj(x).mT
        if i == 0 and preconditioning in ("aol", "schatten"):
            rows = xp.sum(xp.abs(gram), axis=-1, keepdims=True)
            bound = rows if preconditioning == "aol" else xp.linalg.matrix_norm(gram, keepdims=True)
            factor = 1 / xp.sqrt(xp.maximum(bound, 1e-8))
            x, gram = x * factor, gram * factor * factor.mT
        x = a * x + (b * gram + c * (gram @ gram)) @ x
    return x


def _map_matrices(
    function: Callable[[Array, Layout], Array], numbers: Any, updates: Tree, params: Tree
) -> Tree:
    leaves, structure = flatten_arrays("muon", updates)
    layouts = map(_layout, leaves, flags_for("muon", "the dimension numbers", numbers, updates))
    return structure.unflatten(map(function, leaves, layouts))


def _orthogonalize(options: tuple[Any, ...], adaptive: bool, mean: Array, layout: Layout) -> Array:
    order, sizes = sum(layout, ()), _sizes(mean, layout)
    moved = xp.permute_dims(mean, order)
    x = xp.reshape(moved, sizes if layout[0] else sizes[1:])
    x = _orthogonalized(x.mT, *options).mT if sizes[1] > sizes[2] else _orthogonalized(x, *options)
    x = xp.permute_dims(xp.reshape(x, moved.shape), tuple(map(order.index, range(mean.ndim))))
    return xp.sum(xp.conj(mean) * x) * x if adaptive else x


def scale_by_muon(
    ns_coeffs: Any = _STANDARD,
    ns_steps: int = 5,
    beta: float = 0.95,
    eps: float = 1e-8,
    mu_dtype: Any = None,
    *,
    nesterov: bool = True,
    adaptive: bool = False,
    preconditioning: str = "frobenius",
    weight_dimension_numbers: Any = None,
) -> GradientTransformation:
    """The moving average of each gradient matrix, with its singular values moved close to 1.

    `ns_coeffs` is one quintic's three coefficients, a row of them for each step, "standard" or "dion".
    """
    check_options("muon", below=1, beta=beta)
    check_choice("muon", "preconditioning", preconditioning, ("frobenius", "spectral", "aol", "schatten"))
    if isinstance(ns_coeffs, str):
        check_choice("muon", "ns_coeffs", ns_coeffs, tuple(_PRESETS))
    table = np.asarray(_PRESETS[ns_coeffs] if isinstance(ns_coeffs, str) else ns_coeffs, float)
    count = as_count("muon", "ns_steps", ns_steps)
    if table.shape[-1:] != (3,) or table.ndim > 2 or (table.ndim == 2 and len(table) > count):
        raise ArgumentError(f"muon: ns_coeffs must be 3 numbers, or at most ns_steps={count} rows of 3.")
    steps = table.tolist() if table.ndim == 2 else [table.tolist()] * count
    rule = partial(rules.first_moment, "mu", beta, True, nesterov)
    average = Leafwise("muon", rule, {"mu": 0.0}, {"mu": mu_dtype}).transformation(ScaleByLionState)
    each = partial(_orthogonalize, (steps, preconditioning, eps), adaptive)
    finish = partial(_map_matrices, each, weight_dimension_numbers)
    return GradientTransformation(average.init, partial(_then, average, finish))


def _then(
    first: GradientTransformation, finish: Any, updates: Tree, state: Tree, params: Tree = None
) -> tuple[Tree, Tree]:
    updates, state = first.update(updates, state, params)
    return finish(updates, params), state


def _scale_by_shape(rms: float | None, x: Array, layout: Layout) -> Array:
    _, rows, columns = _sizes(x, layout)
    factor = math.sqrt(max(1, columns / rows)) if rms is None else math.sqrt(max(rows, columns)) * rms
    return x * scalar_like(factor, x)


def _labels(numbers: Any, params: Tree) -> Tree:
    leaves, structure = pytree.flatten(params)
    if numbers is None:
        return structure.unflatten("muon" if xp.ndim(x) == 2 else "adam" for x in leaves)
    given = flags_for("muon", "the dimension numbers", numbers, params)
    return structure.unflatten("adam" if own is None else "muon" for own in given)


def muon(
    learning_rate: Rate,
    ns_coeffs: Any = _STANDARD,
    ns_steps: int = 5,
    beta: float = 0.95,
    eps: float = 1e-8,
    weight_decay: Rate = 0.0,
    weight_decay_mask: Any = None,
    mu_dtype: Any = None,
    *,
    nesterov: bool = True,
    adaptive: bool = False,
    preconditioning: str = "frobenius",
    adam_b1: float = 0.9,
    adam_b2: float = 0.999,
    adam_eps_root: float = 0.0,
    adam_weight_decay: Rate = 0.0,
    adam_learning_rate: Rate = None,
    muon_weight_dimension_numbers: Any = None,
    consistent_rms: float | None = None,
) -> GradientTransformationExtraArgs:
    """Muon for the matrices, which are `[inputs, outputs]`, and `adamw` for the other parameters.

    To choose otherwise, pass as `muon_weight_dimension_numbers` a tree of `MuonDimensionNumbers`, with None
    for Adam, or a function from the parameters to one. `consistent_rms` sets the size of a matrix's update.
    """
    numbers = muon_weight_dimension_numbers
    options: dict[str, Any] = {"nesterov": nesterov, "adaptive": adaptive, "preconditioning": preconditioning}
    matrices = chain(
        scale_by_muon(ns_coeffs, ns_steps, beta, eps, mu_dtype, weight_dimension_numbers=numbers, **options),
        stateless(partial(_map_matrices, partial(_scale_by_shape, consistent_rms), numbers)),
        add_decayed_weights(weight_decay, weight_decay_mask),
        scale_by_learning_rate(learning_rate),
    )
    rate = learning_rate if adam_learning_rate is None else adam_learning_rate
    others = adamw(rate, adam_b1, adam_b2, eps, adam_eps_root, mu_dtype, adam_weight_decay, nesterov=nesterov)
    return partition({"muon": matrices, "adam": others}, partial(_labels, numbers))
