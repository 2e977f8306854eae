"""`odeint` with JAX's signature, for a state that is a pytree."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import fandhe.numpy as xp
from fandhe import tree
from fandhe.core import dtypes, pytree
from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ShapeError
from fandhe.core.precision import in_double
from fandhe.core.pytree import Tree
from fandhe.core.spec import describe
from fandhe.core.tracebacks import entry_point
from fandhe.transforms.boundary import check_callable
from fandhe.transforms.vmap import vmap

__all__ = ["odeint"]


@entry_point
def odeint(
    func: Callable[..., Tree],
    y0: Tree,
    t: ArrayLike,
    *args: Any,
    rtol: float = 1.4e-8,
    atol: float = 1.4e-8,
    mxstep: float = math.inf,
    hmax: float = math.inf,
) -> Tree:
    """The solution of `dy/dt = func(y, t, *args)` at the times `t`, along a new first axis of each leaf.

    It takes Dormand-Prince steps in double precision, and returns the dtypes of `y0`. `mxstep` bounds the
    mean number of steps for each time, and `hmax` their length. A failure raises `ConvergenceError`.

    >>> odeint(lambda y, t, k: {"x": -k * y["x"]}, {"x": 1.0}, [0.0, 1.0], 2.0)["x"].round(4)
    Array([1.    , 0.1353], dtype=float64)
    """
    from fandhe.scipy.integrate.ivp import solve_at_times  # It takes long to import.
    from fandhe.scipy.iteration import as_double

    check_callable("odeint", func)
    given, times = tree.map(xp.asarray, y0), as_double(t)
    if times.ndim != 1 or not times.size:
        raise ShapeError(f"odeint: t must be a vector of one or more times, not {describe(times)}.")
    leaves, structure = pytree.flatten(given)
    wanted = [x.dtype if dtypes.is_inexact(x.dtype) else dtypes.default_float() for x in leaves]
    with in_double():
        start, unravel = tree.ravel(tree.map(as_double, given))

        def slope(time: Array, y: Array) -> Array:
            found = func(unravel(y), time, *args)
            # As in JAX, any sequence may stand for a sequence, and a list of numbers for a vector.
            if isinstance(given, (Array, list, tuple)):
                parts = pytree.flatten(found)[0]
            else:
                parts = pytree.leaves_like("odeint", "result of func", found, "y0", structure)
            if len(leaves) > 1 and (sizes := list(map(xp.size, parts))) != [x.size for x in leaves]:
                raise ShapeError(f"odeint: func gives leaves of sizes {sizes}, which are not those of y0.")
            return tree.ravel(parts)[0]

        most = None if mxstep == math.inf else int(mxstep) * times.size
        rows = solve_at_times("RK45", slope, start, times, rtol, atol, max_step=hmax, max_attempts=most)
        paths = pytree.flatten(vmap(unravel)(rows))[0]
    return structure.unflatten(map(xp.astype, paths, wanted))
