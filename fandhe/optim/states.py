"""The states of the transformations that treat each leaf by itself. Their fields have optax's names."""

from __future__ import annotations

from typing import NamedTuple

from fandhe.core.array import Array
from fandhe.core.pytree import Tree

__all__ = [
    "EmaState", "ScaleByAdamState", "ScaleByAmsgradState", "ScaleByLionState", "ScaleByRmsState",
    "ScaleByRssState", "ScaleByScheduleState", "TraceState",
]  # fmt: skip


class TraceState(NamedTuple):
    """The state of `trace`."""

    trace: Tree


class EmaState(NamedTuple):
    """The state of `ema`."""

    count: Array  # type: ignore[assignment]
    ema: Tree


class ScaleByScheduleState(NamedTuple):
    """The state of a transformation that only counts its steps."""

    count: Array  # type: ignore[assignment]


class ScaleByAdamState(NamedTuple):
    """The state of `scale_by_adam`, and of the others that keep two moments."""

    count: Array  # type: ignore[assignment]
    mu: Tree
    nu: Tree


class ScaleByAmsgradState(NamedTuple):
    """The state of `scale_by_amsgrad`."""

    count: Array  # type: ignore[assignment]
    mu: Tree
    nu: Tree
    nu_max: Tree


class ScaleByLionState(NamedTuple):
    """The state of `scale_by_lion` and `scale_by_muon`."""

    count: Array  # type: ignore[assignment]
    mu: Tree


class ScaleByRmsState(NamedTuple):
    """The state of `scale_by_rms`."""

    count: Array  # type: ignore[assignment]
    nu: Tree


class ScaleByRssState(NamedTuple):
    """The state of `scale_by_rss`."""

    sum_of_squares: Tree


class ScaleByAdaDeltaState(NamedTuple):
    """The state of `scale_by_adadelta`."""

    e_g: Tree
    e_x: Tree


class ScaleByAdanState(NamedTuple):
    """The state of `scale_by_adan`."""

    count: Array  # type: ignore[assignment]
    m: Tree
    v: Tree
    n: Tree
    g: Tree


class ScaleByRpropState(NamedTuple):
    """The state of `scale_by_rprop`."""

    step_sizes: Tree
    prev_updates: Tree


class ScaleBySM3State(NamedTuple):
    """The state of `scale_by_sm3`. `mu` holds the accumulators of all the axes, end to end."""

    mu: Tree
    nu: Tree


class FactoredState(NamedTuple):
    """The state of `scale_by_factored_rms`."""

    count: Array  # type: ignore[assignment]
    v_row: Tree
    v_col: Tree
    v: Tree


class ScaleByOptimisticGradientState(NamedTuple):
    """The state of `scale_by_optimistic_gradient`."""

    count: Array  # type: ignore[assignment]
    previous_gradient: Tree


class ScaleByDistanceOverGradientsState(NamedTuple):
    """The state of `scale_by_distance_over_gradients`."""

    max_dist: Tree
    grad_sum_of_squares: Tree
    init_params: Tree


class ApplyEvery(NamedTuple):
    """The state of `apply_every`."""

    count: Array  # type: ignore[assignment]
    grad_acc: Tree
