"""Optimisers that are chains of transformations, with the options and defaults of optax."""

from __future__ import annotations

from functools import partial
from typing import Any

import fandhe.numpy as xp
from fandhe.core.array import ArrayLike
from fandhe.optim import adaptive, scaling
from fandhe.optim.constraints import clip_by_block_rms
from fandhe.optim.factored import scale_by_factored_rms, scale_by_sm3
from fandhe.optim.masking import masked
from fandhe.optim.scaling import add_decayed_weights, scale_by_learning_rate, scale_by_polyak
from fandhe.optim.updates import GradientTransformation, Rate, chain, rate_at

__all__ = [
    "adabelief", "adadelta", "adafactor", "adamax", "adamaxw", "adan", "amsgrad", "fromage", "lamb", "lars",
    "noisy_sgd", "novograd", "optimistic_adam_v2", "optimistic_gradient_descent", "polyak_sgd", "radam",
    "rprop", "sign_sgd", "signum", "sm3", "yogi",
]  # fmt: skip


def adabelief(
    learning_rate: Rate,
    b1: float = 0.9,
    b2: float = 0.999,
    eps: float = 1e-16,
    eps_root: float = 1e-16,
    weight_decay: Rate = None,
    weight_decay_mask: Any = None,
    *,
    nesterov: bool = False,
) -> GradientTransformation:
    """`scale_by_belief`, any weight decay, and a learning rate."""
    direction = adaptive.scale_by_belief(b1, b2, eps, eps_root, nesterov=nesterov)
    decay = [] if weight_decay is None else [add_decayed_weights(weight_decay, weight_decay_mask)]
    return chain(direction, *decay, scale_by_learning_rate(learning_rate))


def adadelta(
    learning_rate: Rate = None,
    rho: float = 0.9,
    eps: float = 1e-6,
    weight_decay: Rate = 0.0,
    weight_decay_mask: Any = None,
) -> GradientTransformation:
    """Weight decay, `scale_by_adadelta` and a learning rate. As in optax, it climbs if given none."""
    decay = add_decayed_weights(weight_decay, weight_decay_mask)
    return chain(decay, adaptive.scale_by_adadelta(rho, eps), scale_by_learning_rate(learning_rate))


def adafactor(
    learning_rate: Rate = None,
    min_dim_size_to_factor: int = 128,
    decay_rate: float = 0.8,
    decay_offset: int = 0,
    multiply_by_parameter_scale: bool = True,
    clipping_threshold: float | None = 1.0,
    momentum: float | None = None,
    dtype_momentum: Any = xp.float32,
    weight_decay_rate: Rate = None,
    eps: float = 1e-30,
    factored: bool = True,
    weight_decay_mask: Any = None,
) -> GradientTransformation:
    """Adafactor (Shazeer and Stern, 2018), whose state is far smaller than Adam's."""
    steps = [scale_by_factored_rms(factored, decay_rate, decay_offset, min_dim_size_to_factor, eps)]
    if clipping_threshold is not None:
        steps.append(clip_by_block_rms(clipping_threshold))
    if learning_rate is not None:
        steps.append(scale_by_learning_rate(learning_rate, flip_sign=False))
    if multiply_by_parameter_scale:
        steps.append(scaling.scale_by_param_block_rms())
    if momentum is not None:
        steps.append(scaling.ema(momentum, False, dtype_momentum))
    if weight_decay_rate is not None:
        steps.append(add_decayed_weights(weight_decay_rate, weight_decay_mask))
    return chain(*steps, scaling.scale(-1))


def adamax(
    learning_rate: Rate, b1: float = 0.9, b2: float = 0.999, eps: float = 1e-8
) -> GradientTransformation:
    """`scale_by_adamax` and a learning rate."""
    return chain(adaptive.scale_by_adamax(b1, b2, eps), scale_by_learning_rate(learning_rate))


def adamaxw(
    learning_rate: Rate,
    b1: float = 0.9,
    b2: float = 0.999,
    eps: float = 1e-8,
    weight_decay: Rate = 1e-4,
    mask: Any = None,
) -> GradientTransformation:
    """`adamax` with decoupled weight decay."""
    direction = adaptive.scale_by_adamax(b1, b2, eps)
    return chain(direction, add_decayed_weights(weight_decay, mask), scale_by_learning_rate(learning_rate))


def adan(
    learning_rate: Rate,
    b1: float = 0.98,
    b2: float = 0.92,
    b3: float = 0.99,
    eps: float = 1e-8,
    eps_root: float = 1e-8,
    weight_decay: Rate = 0.0,
    mask: Any = None,
) -> GradientTransformation:
    """`scale_by_adan`, weight decay and a learning rate."""
    direction = adaptive.scale_by_adan(b1, b2, b3, eps, eps_root)
    return chain(direction, add_decayed_weights(weight_decay, mask), scale_by_learning_rate(learning_rate))


def amsgrad(
    learning_rate: Rate,
    b1: float = 0.9,
    b2: float = 0.999,
    eps: float = 1e-8,
    eps_root: float = 0.0,
    mu_dtype: Any = None,
    bias_correction_mu: bool = True,
    bias_correction_nu: bool = True,
) -> GradientTransformation:
    """`scale_by_amsgrad` and a learning rate."""
    direction = adaptive.scale_by_amsgrad(
        b1, b2, eps, eps_root, mu_dtype, bias_correction_mu, bias_correction_nu
    )
    return chain(direction, scale_by_learning_rate(learning_rate))


def fromage(learning_rate: Rate, min_norm: float = 1e-6) -> GradientTransformation:
    """Fromage (Bernstein and others, 2020): steps in proportion to each leaf's norm, and then shrinks it."""
    rate, decay = (partial(_fromage_term, learning_rate, which) for which in (0, 1))
    if not callable(learning_rate):
        rate, decay = rate(None), decay(None)
    return chain(
        scaling.scale_by_trust_ratio(min_norm), scale_by_learning_rate(rate), add_decayed_weights(decay)
    )


def _fromage_term(learning_rate: Rate, which: int, count: Any) -> Any:
    rate = rate_at(learning_rate, count)
    shrink = (1 + rate**2) ** -0.5
    return (rate * shrink, shrink - 1)[which]


def lamb(
    learning_rate: Rate,
    b1: float = 0.9,
    b2: float = 0.999,
    eps: float = 1e-6,
    eps_root: float = 0.0,
    weight_decay: Rate = 0.0,
    mask: Any = None,
) -> GradientTransformation:
    """LAMB (You and others, 2020): `adamw`, with each leaf's step in proportion to its norm."""
    direction, decay = adaptive.scale_by_adam(b1, b2, eps, eps_root), add_decayed_weights(weight_decay, mask)
    return chain(direction, decay, scaling.scale_by_trust_ratio(), scale_by_learning_rate(learning_rate))


def lars(
    learning_rate: Rate,
    weight_decay: Rate = 0.0,
    weight_decay_mask: Any = True,
    trust_coefficient: float = 1e-3,
    eps: float = 0.0,
    trust_ratio_mask: Any = True,
    momentum: float = 0.9,
    nesterov: bool = False,
) -> GradientTransformation:
    """LARS (You and others, 2017): momentum, with each leaf's step in proportion to its norm."""
    return chain(
        add_decayed_weights(weight_decay, weight_decay_mask),
        masked(scaling.scale_by_trust_ratio(0.0, trust_coefficient, eps), trust_ratio_mask),
        scale_by_learning_rate(learning_rate),
        scaling.trace(momentum, nesterov),
    )


def noisy_sgd(
    learning_rate: Rate,
    eta: float = 0.01,
    gamma: float = 0.55,
    key: ArrayLike = None,
    *,
    seed: int | None = None,
) -> GradientTransformation:
    """`add_noise` and a learning rate."""
    return chain(scaling.add_noise(eta, gamma, key, seed=seed), scale_by_learning_rate(learning_rate))


def novograd(
    learning_rate: Rate,
    b1: float = 0.9,
    b2: float = 0.25,
    eps: float = 1e-6,
    eps_root: float = 0.0,
    weight_decay: float = 0.0,
) -> GradientTransformation:
    """`scale_by_novograd` and a learning rate."""
    direction = adaptive.scale_by_novograd(b1, b2, eps, eps_root, weight_decay)
    return chain(direction, scale_by_learning_rate(learning_rate))


def optimistic_adam_v2(
    learning_rate: Rate,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    b1: float = 0.9,
    b2: float = 0.999,
    eps: float = 1e-8,
    eps_root: float = 0.0,
    mu_dtype: Any = None,
    nesterov: bool = True,
) -> GradientTransformation:
    """`scale_by_adam`, `scale_by_optimistic_gradient` and a learning rate."""
    direction = adaptive.scale_by_adam(b1, b2, eps, eps_root, mu_dtype, nesterov=nesterov)
    return chain(
        direction, scaling.scale_by_optimistic_gradient(alpha, beta), scale_by_learning_rate(learning_rate)
    )


def optimistic_gradient_descent(
    learning_rate: Rate, alpha: float = 1.0, beta: float = 1.0
) -> GradientTransformation:
    """`scale_by_optimistic_gradient` and a learning rate."""
    return chain(scaling.scale_by_optimistic_gradient(alpha, beta), scale_by_learning_rate(learning_rate))


def polyak_sgd(
    max_learning_rate: float = 1.0,
    scaling: Rate = 1.0,
    f_min: float = 0.0,
    eps: float = 0.0,
    variant: str = "sps",
) -> GradientTransformation:
    """Gradient descent with `scale_by_polyak`. `update` needs the loss as `value=`."""
    return chain(scale_by_learning_rate(scaling), scale_by_polyak(f_min, max_learning_rate, eps, variant))


def radam(
    learning_rate: Rate,
    b1: float = 0.9,
    b2: float = 0.999,
    eps: float = 1e-8,
    eps_root: float = 0.0,
    threshold: float = 5.0,
    *,
    nesterov: bool = False,
) -> GradientTransformation:
    """`scale_by_radam` and a learning rate."""
    direction = adaptive.scale_by_radam(b1, b2, eps, eps_root, threshold, nesterov=nesterov)
    return chain(direction, scale_by_learning_rate(learning_rate))


def rprop(
    learning_rate: float,
    eta_minus: float = 0.5,
    eta_plus: float = 1.2,
    min_step_size: float = 1e-6,
    max_step_size: float = 50.0,
) -> GradientTransformation:
    """Descent by `scale_by_rprop`. The learning rate is the first size of each element's step."""
    direction = adaptive.scale_by_rprop(learning_rate, eta_minus, eta_plus, min_step_size, max_step_size)
    return chain(direction, scaling.scale(-1))


def sign_sgd(learning_rate: Rate) -> GradientTransformation:
    """Descent by the sign of the gradient."""
    return chain(scaling.scale_by_sign(), scale_by_learning_rate(learning_rate))


def signum(learning_rate: Rate, beta: float = 0.9, accumulator_dtype: Any = None) -> GradientTransformation:
    """Descent by the sign of the gradient's moving average."""
    mean = scaling.ema(beta, False, accumulator_dtype)
    return chain(mean, scaling.scale_by_sign(), scale_by_learning_rate(learning_rate))


def sm3(learning_rate: Rate, momentum: float = 0.9, eps: float = 1e-8) -> GradientTransformation:
    """`scale_by_sm3` and a learning rate."""
    return chain(scale_by_sm3(momentum, eps=eps), scale_by_learning_rate(learning_rate))


def yogi(
    learning_rate: Rate, b1: float = 0.9, b2: float = 0.999, eps: float = 1e-3
) -> GradientTransformation:
    """`scale_by_yogi` and a learning rate."""
    return chain(adaptive.scale_by_yogi(b1, b2, eps), scale_by_learning_rate(learning_rate))
