"""`gradcheck` with the name and signature that it has in `jax.test_util`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import fandhe.numpy as xp
from fandhe.core import dtypes, pytree
from fandhe.core.tracebacks import entry_point
from fandhe.numpy.operands import check_choice
from fandhe.transforms import boundary
from fandhe.transforms.gradcheck import gradcheck

__all__ = ["check_grads"]

_MODES = {"fwd": "forward", "rev": "reverse"}


@entry_point
def check_grads(
    f: Callable[..., Any],
    args: Sequence[Any],
    order: int,
    modes: Sequence[str] = ("fwd", "rev"),
    atol: float | None = None,
    rtol: float | None = None,
    eps: float | None = None,
) -> None:
    """Raises `AssertionError` if a derivative up to `order` differs from finite differences.

    The tolerances are 1e-5 by default, or 2e-3 if an argument has less than double precision.

    >>> check_grads(xp.sin, (0.5,), order=2)
    """
    modes = (modes,) if isinstance(modes, str) else modes
    for mode in modes:
        check_choice("check_grads", "mode", mode, tuple(_MODES))
    found = (xp.asarray(x).dtype for x in pytree.flatten(args)[0] if boundary.is_array(x))
    is_narrow = any(dtypes.is_inexact(dtype) and dtype != dtypes.accumulator(dtype) for dtype in found)
    usual = 2e-3 if is_narrow else 1e-5
    atol, rtol = (usual if x is None else x for x in (atol, rtol))
    step = 1e-4 if eps is None else eps
    gradcheck(f, args, order, modes=[_MODES[mode] for mode in modes], eps=step, rtol=rtol, atol=atol)
