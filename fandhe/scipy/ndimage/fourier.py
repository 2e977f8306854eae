"""Filters that multiply the Fourier transform of an image."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import fandhe.numpy as xp
from fandhe.core.array import ArrayLike
from fandhe.numpy.operands import as_array
from fandhe.scipy.ndimage.images import Job
from fandhe.scipy.stencils import oriented


def _multiplied(
    name: str, input: ArrayLike, option: Any, n: int, axis: int, output: Any, factor: Callable[[Any], Any]
) -> Any:
    """`factor` takes the option of an axis times its frequencies. With `n`, that `axis` is from `rfft`."""
    x = as_array(name, input)
    x = x if x.dtype.kind == "c" or x.dtype == np.float32 else xp.astype(x, xp.float64)
    job = Job(
        name, xp.astype(x, xp.complex128) if name == "fourier_shift" and x.dtype.kind != "c" else x, output
    )
    x, axes, (halved,) = job.x, job.axes(None), job.axes([axis])
    for each, amount in zip(axes, job.each("the parameter", option, axes), strict=True):
        size = x.shape[each]
        frequencies = np.arange(size) / n if each == halved and n > 0 else np.fft.fftfreq(size or 1)[:size]
        x = x * job.working(oriented(factor(amount * frequencies), each, x.ndim))
    return job.result(x)


def fourier_shift(input: ArrayLike, shift: Any, n: int = -1, axis: int = -1, output: Any = None) -> Any:
    """The transform of the moved image, from its `fftn`, or its `rfftn` if `n` is the length of `axis`."""
    return _multiplied("fourier_shift", input, shift, n, axis, output, lambda t: xp.exp(-2j * np.pi * t))


def fourier_gaussian(input: ArrayLike, sigma: Any, n: int = -1, axis: int = -1, output: Any = None) -> Any:
    """The transform of the image blurred by a Gaussian. `n` and `axis` are as in `fourier_shift`."""
    return _multiplied(
        "fourier_gaussian", input, sigma, n, axis, output, lambda t: xp.exp(-2 * (np.pi * t) ** 2)
    )
