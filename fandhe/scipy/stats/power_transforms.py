"""Power transforms that are smooth in their exponent. SciPy's shortcut at 0 has the wrong slope."""

from __future__ import annotations

import fandhe.numpy as xp
from fandhe.core.array import Array, ArrayLike
from fandhe.scipy import special as sp
from fandhe.scipy.special.definitions import frozen


def yeojohnson(x: ArrayLike, lmbda: ArrayLike) -> Array:
    """The Yeo-Johnson transform of `x`."""
    x = xp.asarray(x)
    return xp.where(x >= 0, sp.boxcox1p(x, lmbda), -sp.boxcox1p(-x, 2 - lmbda))


def boxcox_llf(lmb: ArrayLike, data: ArrayLike, axis: int) -> Array:
    """The log likelihood of the exponent of a Box-Cox transform."""
    logs = xp.log(xp.asarray(data))
    # Measured from the largest power, none overflows.
    origin = frozen(xp.where(lmb > 0, xp.max(logs, axis, keepdims=True), xp.min(logs, axis, keepdims=True)))
    offsets = logs - origin
    log_var = xp.log(xp.var(offsets * sp.exprel(lmb * offsets), axis)) + 2 * lmb * xp.squeeze(origin, axis)
    return xp.subtract((lmb - 1) * xp.sum(logs, axis), logs.shape[axis] / 2 * log_var)
