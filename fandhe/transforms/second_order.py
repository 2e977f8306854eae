"""`hvp` and `jvp_create_graph`: second-order products that never form a matrix."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from fandhe.core import pytree
from fandhe.core.errors import UnsupportedError
from fandhe.core.pytree import Tree
from fandhe.core.tracebacks import entry_point
from fandhe.transforms import boundary
from fandhe.transforms.boundary import Flat
from fandhe.transforms.forward import primals_and_tangents, push_tree
from fandhe.transforms.reverse import Linearization, gradient


def hvp(fun: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, ...]:
    """The Hessian of the scalar `fun` times `tangents`: a tuple with one entry for each primal.

    >>> hvp(lambda x: x**3, (2.0,), (0.5,))
    (Array(6., dtype=float64),)
    """
    boundary.check_callable("hvp", fun)

    def slope(arguments: Tree) -> Tree:
        return gradient("hvp", lambda xs: fun(*xs), arguments, False)[1]

    def run(primals: Any, tangents: Any) -> Any:
        return push_tree(slope, *primals_and_tangents("hvp", primals, tangents), False)[1]

    return tuple(boundary.outermost("hvp", run)(primals, tangents))


class JvpGraph(tuple[Any, Any]):
    """The pair `(y, jv)` from `jvp_create_graph`, which can also pull a cotangent of `jv` back."""

    _pullback: Callable[[Tree], Any] | None = None

    def vjp(self, cotangent: Tree) -> tuple[Any, ...]:
        """The gradient of `<cotangent, jv>` in each primal. It does not run the function again."""
        if self._pullback is None:
            raise UnsupportedError(
                "jvp_create_graph: the graph stays behind when its result leaves a transform or passes "
                "through fd.tree. Call .vjp before that."
            )
        return tuple(self._pullback(cotangent))


pytree.register(JvpGraph, lambda pair: (tuple(pair), None), lambda _, pair: JvpGraph(pair))


@entry_point
def jvp_create_graph(fun: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any]) -> JvpGraph:
    """A Jacobian-vector product that keeps its graph.

    The result unpacks as `y, jv`, and its `vjp(u)` gives the gradient of `<u, jv>` in each primal.

    >>> result = jvp_create_graph(lambda x: x**2, (3.0,), (5.0,))
    >>> result[1], result.vjp(1.0)
    (Array(30., dtype=float64), (Array(10., dtype=float64),))
    """
    operation = "jvp_create_graph"
    boundary.check_callable(operation, fun)
    given, library = boundary.adopt_tree(operation, (primals, tangents))
    arguments, directions = primals_and_tangents(operation, *given)

    def product(inner: Tree) -> tuple[Tree, Tree]:
        y, jv, _ = push_tree(lambda xs: fun(*xs), Flat.of(operation, "primals", inner), directions, False)
        return jv, y

    run = Linearization(product, arguments, True)
    graph = JvpGraph(reversed(boundary.export(run.take_results, library)))
    graph._pullback = boundary.outermost(operation, run.pull_tree, library)
    return graph
