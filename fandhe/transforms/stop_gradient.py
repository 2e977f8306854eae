"""`stop_gradient`: holding values constant."""

from __future__ import annotations

from fandhe.core.ownership import snapshot
from fandhe.core.pytree import Tree
from fandhe.primitives import arithmetic
from fandhe.transforms import boundary


def stop_gradient(x: Tree) -> Tree:
    """`x`, as a constant to every derivative transform. Leaves that are not arrays pass unchanged.

    >>> import fandhe as fd
    >>> fd.grad(lambda x: x * stop_gradient(x))(3.0)
    Array(3., dtype=float64)
    """

    def run(tree: Tree) -> Tree:
        return boundary.map_arrays(lambda value: snapshot(arithmetic.stop_gradient(value)), tree)

    return boundary.outermost("stop_gradient", run)(x)
