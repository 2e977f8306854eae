"""The everyday names of `jax.experimental`. They are as stable as the rest of fandhe."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from fandhe import debug
from fandhe.config import enable_x64
from fandhe.core import pytree
from fandhe.core.errors import UnsupportedError
from fandhe.core.pytree import Tree
from fandhe.core.tracebacks import entry_point
from fandhe.experimental import ode
from fandhe.transforms.boundary import check_callable

__all__ = ["enable_x64", "io_callback", "ode"]


@entry_point
def io_callback(
    callback: Callable[..., Any], result_shape_dtypes: Tree, *args: Any, ordered: bool = False, **kwargs: Any
) -> Tree:
    """`debug.callback`, with JAX's argument for the results. There must be none, so pass None or `()`.

    >>> io_callback(print, None, 3)
    3
    """
    check_callable("io_callback", callback)
    if pytree.flatten(result_shape_dtypes)[0]:
        raise UnsupportedError(
            "io_callback: a callback with side effects cannot return arrays. Pass them to the compiled "
            "function as arguments, or use fd.pure_callback if the call may be repeated or left out."
        )
    debug.callback(callback, *args, ordered=ordered, **kwargs)
    return result_shape_dtypes
