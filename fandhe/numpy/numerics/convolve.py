"""Convolution and correlation of vectors."""

from __future__ import annotations

from functools import partial
from typing import Any

from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ShapeError
from fandhe.core.spec import Value, describe
from fandhe.numpy.arithmetic import elementwise_standard as ew
from fandhe.numpy.arithmetic.precision import with_precision
from fandhe.numpy.arrays import creation, manipulation
from fandhe.numpy.error_names import names_its_errors
from fandhe.numpy.operands import as_array, check_choice, promoted, working_dtype
from fandhe.primitives import indexing, layout
from fandhe.primitives.elementwise import convert
from fandhe.primitives.spatial import convolution

__all__ = ["convolve", "correlate"]

# How many products a convolution may hold at once.
_BLOCK = 1 << 23


def _full_convolution(signal: Value, kernel: Value) -> Value:
    operands = (layout.reshape(each, (1, 1, each.size)) for each in (kernel, signal))
    size = (signal.size + kernel.size - 1,)
    out = convolution.conv_input_p(
        *operands, size=size, groups=1, zero_wins=False, stride=(1,), padding=(0,), dilation=(1,)
    )
    return layout.reshape(out, size)


def convolve(
    a: ArrayLike,
    v: ArrayLike,
    mode: str = "full",
    *,
    precision: Any = None,
    preferred_element_type: Any = None,
) -> Array:
    """The convolution of two vectors: all of it, its middle ("same"), or where they overlap fully ("valid").

    >>> convolve([1, 2, 3], [1, 1])
    Array([1, 3, 5, 3], dtype=int64)
    """
    if precision is not None or preferred_element_type is not None:
        return with_precision(
            "convolve", partial(convolve, mode=mode), (a, v), precision, preferred_element_type
        )
    check_choice("convolve", "mode", mode, ("full", "same", "valid"))
    values = promoted("convolve", as_array("convolve", a), as_array("convolve", v))
    for value in values:
        if value.ndim > 1 or not value.size:
            raise ShapeError(
                f"convolve: needs vectors that are not empty, not {describe(value)}. Use fd.vmap for a batch."
            )
    dtype = values[0].dtype
    vectors = (layout.reshape(convert(x, working_dtype(dtype)), (x.size,)) for x in values)
    kernel, signal = sorted(vectors, key=lambda x: x.size)
    n, m = signal.size, kernel.size
    out, step = layout.full((n + m - 1,), 0, signal.dtype), max(_BLOCK // n, 16)
    for start in range(0, m, step):
        part = _full_convolution(signal, indexing.cut(kernel, 0, range(m)[start : start + step]))
        out = part if m <= step else indexing.paste(out, 0, range(start, start + part.size), part, add=True)
    start, count = {"full": (0, n + m - 1), "same": ((m - 1) // 2, n), "valid": (m - 1, n - m + 1)}[mode]
    return Array(convert(indexing.cut(out, 0, range(start, start + count)), dtype))


@names_its_errors
def correlate(
    a: ArrayLike,
    v: ArrayLike,
    mode: str = "valid",
    *,
    precision: Any = None,
    preferred_element_type: Any = None,
) -> Array:
    """The cross-correlation of two vectors: `c[k] = sum(a[n + k] * conj(v[n]))`.

    >>> correlate([1, 2, 3], [1, 0])
    Array([1, 2], dtype=int64)
    """
    if precision is not None or preferred_element_type is not None:
        return with_precision(
            "correlate", partial(correlate, mode=mode), (a, v), precision, preferred_element_type
        )
    a, v = as_array("correlate", a), ew.conj(v)
    if a.size >= v.size:
        return convolve(a, manipulation.flip(v), mode)
    return creation.copy(manipulation.flip(convolve(v, manipulation.flip(a), mode)))
