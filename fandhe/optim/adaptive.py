"""Transformations that divide each gradient by a running measure of its size. They follow optax."""

from __future__ import annotations

from functools import partial
from typing import Any

import fandhe.numpy as xp
from fandhe.core.array import Array
from fandhe.optim import rules, states
from fandhe.optim.leafwise import Direction, Leafwise, Slots
from fandhe.optim.rules import average, debias, first_moment, root
from fandhe.optim.states import ScaleByAdamState
from fandhe.optim.updates import GradientTransformation, abs_squared, as_double, check_options, scalar_like

__all__ = [
    "scale_by_adadelta", "scale_by_adam", "scale_by_adamax", "scale_by_adan", "scale_by_amsgrad",
    "scale_by_belief", "scale_by_distance_over_gradients", "scale_by_lion", "scale_by_novograd",
    "scale_by_radam", "scale_by_rms", "scale_by_rprop", "scale_by_rss", "scale_by_stddev", "scale_by_yogi",
]  # fmt: skip

_MOMENTS = {"mu": 0.0, "nu": 0.0}


def scale_by_adam(
    b1: float = 0.9,
    b2: float = 0.999,
    eps: float = 1e-8,
    eps_root: float = 0.0,
    mu_dtype: Any = None,
    *,
    nesterov: bool = False,
) -> GradientTransformation:
    """The direction of `adam`, before its learning rate and sign."""
    return rules.adam("scale_by_adam", b1, b2, eps, eps_root, mu_dtype, nesterov).transformation(
        ScaleByAdamState
    )


def scale_by_belief(
    b1: float = 0.9, b2: float = 0.999, eps: float = 1e-16, eps_root: float = 1e-16, *, nesterov: bool = False
) -> GradientTransformation:
    """Adam on the variance about the mean gradient: AdaBelief (Zhuang and others, 2020)."""
    check_options("scale_by_belief", eps_root=eps_root)
    inner = rules.adam("scale_by_belief", b1, b2, eps, 0.0, None, nesterov, partial(_surprise, eps_root))
    return inner.transformation(ScaleByAdamState)


def _surprise(eps_root: float, b2: float, g: Array, slots: Slots) -> Array:
    slots["nu"] = average(slots, "nu", abs_squared(g - slots["mu"]), b2) + scalar_like(eps_root, g)
    return slots["nu"]


def scale_by_yogi(
    b1: float = 0.9,
    b2: float = 0.999,
    eps: float = 1e-3,
    eps_root: float = 0.0,
    initial_accumulator_value: float = 1e-6,
) -> GradientTransformation:
    """Adam with a second moment that changes additively: Yogi (Zaheer and others, 2018)."""
    inner = rules.adam(
        "scale_by_yogi", b1, b2, eps, eps_root, None, False, _additive, initial_accumulator_value
    )
    return inner.transformation(ScaleByAdamState)


def _additive(b2: float, g: Array, slots: Slots) -> Array:
    square = abs_squared(g)
    slots["nu"] = slots["nu"] + scalar_like(1 - b2, g) * xp.sign(square - slots["nu"]) * square
    return slots["nu"]


def scale_by_amsgrad(
    b1: float = 0.9,
    b2: float = 0.999,
    eps: float = 1e-8,
    eps_root: float = 0.0,
    mu_dtype: Any = None,
    bias_correction_mu: bool = True,
    bias_correction_nu: bool = True,
) -> GradientTransformation:
    """Adam with the largest second moment so far: AMSGrad (Reddi and others, 2018)."""
    name = "scale_by_amsgrad"
    rules.check_adam(name, b1, b2, eps=eps, eps_root=eps_root)
    rule = partial(_amsgrad, b1, b2, eps, eps_root, bias_correction_mu, bias_correction_nu)
    inner = Leafwise(name, rule, _MOMENTS | {"nu_max": 0.0}, {"mu": mu_dtype})
    return inner.transformation(states.ScaleByAmsgradState)


def _amsgrad(
    b1: float, b2: float, eps: float, eps_root: float, fix_mu: bool, fix_nu: bool, step: Array
) -> Direction:
    mean, square = first_moment("mu", b1, fix_mu, False, step), first_moment("nu", b2, fix_nu, False, step)

    def direction(g: Array, slots: Slots) -> Array:
        slots["nu_max"] = xp.maximum(slots["nu_max"], square(abs_squared(g), slots))
        return mean(g, slots) / root(slots["nu_max"], eps, eps_root)

    return direction


def scale_by_adamax(b1: float = 0.9, b2: float = 0.999, eps: float = 1e-8) -> GradientTransformation:
    """Adam with a decaying maximum in place of the root mean square."""
    rules.check_adam("scale_by_adamax", b1, b2, eps=eps)
    return Leafwise("scale_by_adamax", partial(_adamax, b1, b2, eps), _MOMENTS).transformation(
        ScaleByAdamState
    )


def _adamax(b1: float, b2: float, eps: float, step: Array) -> Direction:
    mean = first_moment("mu", b1, True, False, step)

    def direction(g: Array, slots: Slots) -> Array:
        slots["nu"] = xp.maximum(xp.abs(g) + scalar_like(eps, g), slots["nu"] * scalar_like(b2, g))
        return mean(g, slots) / slots["nu"]

    return direction


def scale_by_radam(
    b1: float = 0.9,
    b2: float = 0.999,
    eps: float = 1e-8,
    eps_root: float = 0.0,
    threshold: float = 5.0,
    *,
    nesterov: bool = False,
) -> GradientTransformation:
    """Rectified Adam (Liu and others, 2020), which is plain momentum until the variance is known well."""
    rules.check_adam("scale_by_radam", b1, b2, eps=eps, eps_root=eps_root)
    rule = partial(_radam, b1, b2, eps, eps_root, threshold, nesterov)
    return Leafwise("scale_by_radam", rule, _MOMENTS).transformation(ScaleByAdamState)


def _radam(
    b1: float, b2: float, eps: float, eps_root: float, threshold: float, nesterov: bool, step: Array
) -> Direction:
    mean, square = first_moment("mu", b1, True, nesterov, step), first_moment("nu", b2, True, False, step)
    # The length of the simple average that the second moment is like: in the limit, and now.
    limit = 2 / (1 - as_double(b2)) - 1
    length = limit - 2 * step * (debias(b2, step) - 1)
    factor = xp.sqrt((length - 4) * (length - 2) * limit / ((limit - 4) * (limit - 2) * length))

    def direction(g: Array, slots: Slots) -> Array:
        mu, size = mean(g, slots), root(square(abs_squared(g), slots), eps, eps_root)
        return xp.where(length >= threshold, mu * scalar_like(factor, g) / size, mu)

    return direction


def scale_by_adan(
    b1: float = 0.98, b2: float = 0.92, b3: float = 0.99, eps: float = 1e-8, eps_root: float = 0.0
) -> GradientTransformation:
    """Adan (Xie and others, 2022), which also averages the changes of the gradient."""
    rules.check_adam("scale_by_adan", b1, b2, eps=eps, eps_root=eps_root)
    check_options("scale_by_adan", below=1, b3=b3)
    inner = Leafwise("scale_by_adan", partial(_adan, b1, b2, b3, eps, eps_root), dict.fromkeys("mvng", 0.0))
    return inner.transformation(states.ScaleByAdanState)


def _adan(b1: float, b2: float, b3: float, eps: float, eps_root: float, step: Array) -> Direction:
    m, v, n = (first_moment(*pair, True, False, step) for pair in (("m", b1), ("v", b2), ("n", b3)))

    def direction(g: Array, slots: Slots) -> Array:
        change, slots["g"], share = xp.where(step == 1, 0, g - slots["g"]), g, scalar_like(1 - b2, g)
        size = root(n(abs_squared(g + share * change), slots), eps, eps_root)
        return (m(g, slots) + share * v(change, slots)) / size

    return direction


def _real_zero(p: Array) -> Array:
    return xp.zeros((), xp.real(p).dtype)


def scale_by_novograd(
    b1: float = 0.9,
    b2: float = 0.25,
    eps: float = 1e-8,
    eps_root: float = 0.0,
    weight_decay: float = 0.0,
    mu_dtype: Any = None,
) -> GradientTransformation:
    """NovoGrad (Ginsburg and others, 2019), which has one second moment for a whole leaf."""
    name = "scale_by_novograd"
    rules.check_adam(name, b1, b2, eps=eps, eps_root=eps_root, weight_decay=weight_decay)
    rule = partial(_novograd, b1, b2, eps, eps_root, weight_decay)
    inner = Leafwise(name, rule, {"mu": 0.0, "nu": _real_zero}, {"mu": mu_dtype}, needs_params=True)
    return inner.transformation(ScaleByAdamState)


def _novograd(b1: float, b2: float, eps: float, eps_root: float, decay: float, step: Array) -> Direction:
    def direction(g: Array, slots: Slots) -> Array:
        square = xp.sum(abs_squared(g))
        slots["nu"] = xp.where(step == 1, square, average(slots, "nu", square, b2))
        scaled = g / root(slots["nu"], eps, eps_root) + slots["param"] * scalar_like(decay, g)
        slots["mu"] = slots["mu"] * scalar_like(b1, g) + scaled
        return slots["mu"]

    return direction


def scale_by_lion(
    b1: float = 0.9, b2: float = 0.99, mu_dtype: Any = None, *, mode: str = "hard", smooth_beta: float = 1.0
) -> GradientTransformation:
    """The direction of `lion`. For its sign, the mode "smooth" has `tanh`, and "refined" clips to 1."""
    return rules.lion("scale_by_lion", b1, b2, mu_dtype, mode, smooth_beta).transformation(
        states.ScaleByLionState
    )


def scale_by_rss(initial_accumulator_value: float = 0.1, eps: float = 1e-7) -> GradientTransformation:
    """Divides by the root of the sum of all squared gradients so far, as `adagrad` does."""
    return rules.rss("scale_by_rss", initial_accumulator_value, eps).transformation(states.ScaleByRssState)


def scale_by_rms(
    decay: float = 0.9,
    eps: float = 1e-8,
    initial_scale: float = 0.0,
    eps_in_sqrt: bool = True,
    bias_correction: bool = False,
) -> GradientTransformation:
    """Divides by a moving root mean square, as `rmsprop` does."""
    inner = rules.rms("scale_by_rms", decay, eps, initial_scale, eps_in_sqrt, False, bias_correction)
    return inner.transformation(states.ScaleByRmsState)


def scale_by_stddev(
    decay: float = 0.9,
    eps: float = 1e-8,
    initial_scale: float = 0.0,
    eps_in_sqrt: bool = True,
    bias_correction: bool = False,
) -> GradientTransformation:
    """Divides by a moving standard deviation, as a centered `rmsprop` does."""
    inner = rules.rms("scale_by_stddev", decay, eps, initial_scale, eps_in_sqrt, True, bias_correction)
    return inner.transformation(ScaleByAdamState)


def scale_by_adadelta(rho: float = 0.9, eps: float = 1e-6) -> GradientTransformation:
    """Multiplies by the root mean square of the steps over that of the gradients (Zeiler, 2012)."""
    check_options("scale_by_adadelta", below=1, rho=rho)
    check_options("scale_by_adadelta", eps=eps)
    inner = Leafwise("scale_by_adadelta", partial(_adadelta, rho, eps), {"e_g": 0.0, "e_x": 0.0})
    return inner.transformation(states.ScaleByAdaDeltaState)


def _adadelta(rho: float, eps: float, step: Array) -> Direction:
    def direction(g: Array, slots: Slots) -> Array:
        scaled = g * root(slots["e_x"], 0, eps) / root(average(slots, "e_g", abs_squared(g), rho), 0, eps)
        average(slots, "e_x", abs_squared(scaled), rho)
        return scaled

    return direction


def scale_by_rprop(
    learning_rate: float,
    eta_minus: float = 0.5,
    eta_plus: float = 1.2,
    min_step_size: float = 1e-6,
    max_step_size: float = 50.0,
) -> GradientTransformation:
    """Rprop: each element's step grows while its gradient keeps its sign. As in optax, it lags by a step."""
    check_options("scale_by_rprop", learning_rate=learning_rate, eta_minus=eta_minus, eta_plus=eta_plus)
    rule = partial(_rprop, (eta_minus, eta_plus, min_step_size, max_step_size))
    inner = Leafwise("scale_by_rprop", rule, {"step_sizes": learning_rate, "prev_updates": 0.0})
    return inner.transformation(states.ScaleByRpropState)


def _rprop(options: tuple[float, ...], step: Array) -> Direction:
    def direction(g: Array, slots: Slots) -> Array:
        shrink, grow, least, most = (scalar_like(option, g) for option in options)
        previous, size = slots["prev_updates"], slots["step_sizes"]
        agreement = g * previous
        changed = xp.clip(xp.where(agreement > 0, size * grow, size * shrink), least, most)
        slots["step_sizes"] = size = xp.where(agreement == 0, size, changed)
        slots["prev_updates"] = xp.where(agreement < 0, 0, size * xp.sign(g))
        return xp.where(agreement < 0, 0, previous)

    return direction


def scale_by_distance_over_gradients(
    reps_rel: float = 1e-6, eps: float = 1e-8, param_dtype: Any = xp.float32, global_scale: float = 1.0
) -> GradientTransformation:
    """Layer-wise DoG (Ivgi and others, 2023): the farthest distance travelled, over the gradients' norm."""
    name = "scale_by_distance_over_gradients"
    check_options(name, reps_rel=reps_rel, eps=eps)
    slots = {
        "max_dist": partial(_first_distance, reps_rel),
        "grad_sum_of_squares": _real_zero,
        "init_params": partial(_stored, param_dtype),
    }
    inner = Leafwise(name, partial(_distance_over_gradients, eps, global_scale), slots, needs_params=True)
    return inner.transformation(states.ScaleByDistanceOverGradientsState)


def _first_distance(share: float, p: Array) -> Array:
    return (1 + xp.linalg.vector_norm(p)) * scalar_like(share, p)


def _stored(dtype: Any, p: Array) -> Array:
    return xp.astype(p, p.dtype if dtype is None else dtype)


def _distance_over_gradients(eps: float, scale: float, step: Array) -> Direction:
    def direction(g: Array, slots: Slots) -> Array:
        distance = xp.linalg.vector_norm(slots["param"] - slots["init_params"])
        slots["max_dist"] = farthest = xp.maximum(slots["max_dist"], distance)
        slots["grad_sum_of_squares"] = total = slots["grad_sum_of_squares"] + xp.sum(abs_squared(g))
        return g * (farthest / root(total, 0, eps) * scalar_like(scale, g))

    return direction
