"""Reverse mode on pytrees: `grad` and `vjp`, and the second-order products that add forward mode to it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from fandhe.control.curvature.marks import run_reverse
from fandhe.core import dtypes, pytree
from fandhe.core.array import Array
from fandhe.core.errors import DTypeError, NonScalarError, UnsupportedError
from fandhe.core.pytree import Tree
from fandhe.core.spec import describe, spec_of
from fandhe.core.tracebacks import entry_point
from fandhe.interpreters.vjp import ReverseTrace
from fandhe.primitives import layout
from fandhe.primitives.elementwise import conj, constant
from fandhe.transforms import boundary
from fandhe.transforms.boundary import Call, Flat, P, R
from fandhe.transforms.forward import TO_FLOAT, primals_and_tangents, push_tree
from fandhe.transforms.options import partial_at
from fandhe.transforms.wrappers import in_its_precision, transform


class Linearization:
    """The forward pass of reverse mode over a function of one pytree. `pull` runs the backward pass."""

    def __init__(
        self, function: Callable[[Any], Any], arguments: Flat, has_aux: bool, allow_int: bool = False
    ) -> None:
        if not allow_int:
            arguments.check_inexact(
                f"{TO_FLOAT} Leave what should stay constant out of argnums, or close over it."
            )
        call, trace = Call(function, arguments, has_aux), ReverseTrace(arguments.operation)
        outs, self.backward = run_reverse(trace, call, arguments.values)
        arguments.values = list(map(spec_of, arguments.values))
        self.arguments, self.out = arguments, call.out
        aux = boundary.map_arrays(trace.primal, call.aux) if has_aux else None
        self._results = [call.out.rebuild(outs), aux]

    def take_results(self) -> list[Tree]:
        """Returns the result and the auxiliary result, and drops them so that they need no copy."""
        results, self._results = self._results, []
        return results

    def pull(self, cotangents: Sequence[Any], *, last: bool = False) -> Tree:
        gradients = self.backward(cotangents, last=last)
        return self.arguments.rebuild(map(layout.or_zeros, gradients, self.arguments.values))

    def pull_tree(self, cotangent: Tree) -> Tree:
        """`pull`, for the user's cotangent."""
        return self.pull(self.out.matching(self.out.operation, "cotangent", cotangent))


@entry_point
@in_its_precision
def vjp(fun: Callable[..., Any], *primals: Any, has_aux: bool = False) -> Any:
    """`(fun(*primals), its pullback)`, and with `has_aux` the auxiliary result.

    The pullback takes a cotangent shaped like the result, and returns a tuple with one for each primal.

    >>> y, pullback = vjp(lambda x, y: x * y, 2.0, 5.0)
    >>> pullback(1.0)
    (Array(5., dtype=float64), Array(2., dtype=float64))
    """
    boundary.check_callable("vjp", fun)
    primals, library = boundary.adopt_tree("vjp", primals)
    run = Linearization(lambda xs: fun(*xs), Flat.of("vjp", "primals", primals), has_aux)
    result, aux = boundary.export(run.take_results, library)
    pullback = boundary.outermost("vjp", run.pull_tree, library)
    return (result, pullback, aux) if has_aux else (result, pullback)


def check_scalar(operation: str, result: Tree, holomorphic: bool = False) -> None:
    if not isinstance(result, Array) or result.shape:
        found = describe(result) if isinstance(result, Array) else pytree.show(pytree.flatten(result)[1])
        extras = "" if operation == "hvp" else " To return (scalar, extras), pass has_aux=True."
        raise NonScalarError(
            f"{operation}: the function must return a scalar, not {found}. Reduce it with xp.sum, or use "
            f"fd.jacobian or fd.vjp.{extras}"
        )
    if dtypes.kind(result.dtype) != "f" and not holomorphic:
        fix = "Keep it in floats."
        if result.dtype.kind == "c":
            fix = "Take xp.real or xp.abs, use fd.vjp, or pass holomorphic=True."
        problem = f"the function must return a real floating-point scalar, not {describe(result)}"
        raise DTypeError(f"{operation}: {problem}. {fix}")


def gradient(
    operation: str,
    function: Callable[[Any], Any],
    argument: Tree,
    has_aux: bool,
    holomorphic: bool = False,
    allow_int: bool = False,
) -> tuple[Any, Tree, Tree]:
    """The value, gradient and auxiliary result of a scalar function of one pytree."""
    run = Linearization(function, Flat.of(operation, "argument", argument), has_aux, allow_int)
    value, aux = run.take_results()
    check_scalar(operation, value, holomorphic)
    if holomorphic:
        run.arguments.check_complex()
        run.out.check_complex()
    slope = run.pull([constant(1, value)], last=True)
    return value, boundary.map_arrays(conj, slope) if holomorphic else slope, aux


@transform
def value_and_grad(
    fun: Callable[P, R],
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
) -> Callable[P, tuple[R, Any]]:
    """A function that returns `(value, gradient)` of the scalar `fun`, or `((value, aux), gradient)`.

    >>> value_and_grad(lambda x: x**3)(2.0)
    (Array(8., dtype=float64), Array(12., dtype=float64))
    """

    def run(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        restricted = partial_at("value_and_grad", fun, argnums, args, kwargs)
        value, slope, aux = gradient("value_and_grad", *restricted, has_aux, holomorphic, allow_int)
        return (value, aux) if has_aux else value, slope

    return boundary.outermost("value_and_grad", run)


@transform
def grad(
    fun: Callable[P, Any],
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
) -> Callable[P, Any]:
    """A function that returns the gradient of the scalar `fun` in the arguments at `argnums`.

    With `has_aux`, `fun` returns `(scalar, aux)` and the new function `(gradient, aux)`. With
    `holomorphic`, arguments and result are complex and it returns the complex derivative. With `allow_int`,
    an integer argument gets zeros.

    >>> grad(lambda p: p["a"] * p["b"])({"a": 2.0, "b": 5.0})
    {'a': Array(5., dtype=float64), 'b': Array(2., dtype=float64)}
    """

    def run(*args: Any, **kwargs: Any) -> Any:
        restricted = partial_at("grad", fun, argnums, args, kwargs)
        _, slope, aux = gradient("grad", *restricted, has_aux, holomorphic, allow_int)
        return (slope, aux) if has_aux else slope

    return boundary.outermost("grad", run)


@entry_point
@in_its_precision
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
@in_its_precision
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
