"""Reverse mode: record a pullback for each primitive, then run them backwards."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from fandhe.core import dtypes, pytree
from fandhe.core.array import Array
from fandhe.core.errors import DTypeError, NonScalarError
from fandhe.core.ownership import Snapshots, overwrite
from fandhe.core.primitive import QUIET, Flags, Primitive, Pullback
from fandhe.core.pytree import Tree
from fandhe.core.spec import Value, describe, spec_of
from fandhe.core.trace import DerivativeTracer, Params, Trace
from fandhe.primitives import layout
from fandhe.primitives.elementwise import add, constant
from fandhe.primitives.indexing import Patch
from fandhe.transforms import boundary
from fandhe.transforms.boundary import Call, Flat
from fandhe.transforms.forward import TO_FLOAT

# A pullback, the slots of its operands (None for a constant), and the slot or slots of its result.
Node = tuple[Pullback, list[int | None], int | range]


class ReverseTracer(DerivativeTracer):
    __slots__ = ("slot",)
    parts = ("primal",)

    def __init__(self, trace: Trace, primal: Value, slot: int) -> None:
        self.trace, self.primal, self.slot = trace, primal, slot
        self.shape, self.dtype = primal.shape, primal.dtype


class ReverseTrace(Trace):
    """Each traced value has a numbered slot, where the backward pass gathers its cotangent."""

    def __init__(self, transform: str) -> None:
        super().__init__(transform)
        self.nodes: list[Node] = []
        self.slots = 0
        self.keep = Snapshots()

    def wrap(self, primal: Value) -> Value:
        self.slots += 1
        return ReverseTracer(self, primal, self.slots - 1) if primal.dtype.kind in "fcV" else primal

    def primal(self, value: Value) -> Value:
        return value.primal if type(value) is ReverseTracer and value.trace is self else value

    def slot(self, value: Value) -> int | None:
        return value.slot if type(value) is ReverseTracer and value.trace is self else None

    def process(self, primitive: Primitive, args: tuple[Value, ...], params: Params) -> Any:
        primals: list[Value] = []
        parents: list[int | None] = []
        needs: Flags = ()
        for arg in args:
            mine = type(arg) is ReverseTracer and arg.trace is self
            primals.append(arg.primal if mine else arg)
            parents.append(arg.slot if mine else None)
            needs += (mine,)
        if not primitive.differentiable:
            return primitive(*primals, **params)
        out, pullback = primitive.pull(primals, needs, params, self.keep)
        if primitive.multiple:
            self.nodes.append((pullback, parents, range(self.slots, self.slots + len(out))))
            return list(map(self.wrap, out))
        self.nodes.append((pullback, parents, self.slots))
        return self.wrap(out)

    def run(
        self, function: Callable[..., Sequence[Value]], primals: Sequence[Value], needs: Flags | None = None
    ) -> tuple[list[Value], Backward]:
        """The results of a function of flat values, and their backward pass to the primals that need it."""
        wanted = (True,) * len(primals) if needs is None else needs
        with self:
            inputs = [self.wrap(x) if need else x for x, need in zip(primals, wanted, strict=True)]
            sources = list(map(self.slot, inputs))
            outs = function(*inputs)
        backward = Backward(self.nodes, self.slots, sources, list(map(self.slot, outs)))
        self.nodes, self.keep = [], Snapshots()
        return list(map(self.primal, outs)), backward


class Backward:
    """A function from the cotangents of the results to those of the primals. None is zero in both."""

    def __init__(self, nodes: list[Node], slots: int, sources: list[int | None], sinks: list[int | None]):
        self.nodes, self.slots, self.sources, self.sinks = nodes, slots, sources, sinks

    def __call__(self, cotangents: Sequence[Any], *, last: bool = False) -> list[Any]:
        """With `last`, each saved value is freed as soon as it has been used."""
        return QUIET.copy().run(self._sweep, self.nodes if last else self.nodes.copy(), cotangents)

    def _sweep(self, nodes: list[Node], cotangents: Sequence[Any]) -> list[Any]:
        sums: list[Any] = [None] * self.slots
        _accumulate(sums, self.sinks, list(cotangents))
        while nodes:
            pullback, parents, slots = nodes.pop()
            if isinstance(slots, int):
                cotangent, sums[slots] = sums[slots], None
                if cotangent is None:
                    continue
            else:
                cotangent = sums[slots.start : slots.stop]
                sums[slots.start : slots.stop] = [None] * len(slots)
                if all(each is None for each in cotangent):
                    continue
            terms = list(pullback(cotangent))
            # A patch can work in place only once nothing here refers to the cotangent.
            del cotangent
            _accumulate(sums, parents, terms)
        return [None if slot is None else sums[slot] for slot in self.sources]


def _accumulate(sums: list[Any], slots: list[int | None], terms: list[Any]) -> None:
    for slot, term in zip(slots, terms, strict=True):
        if slot is None or term is None:
            continue
        if type(term) is Patch:
            if term.base is None:
                term.base, sums[slot] = layout.or_zeros(sums[slot], term.spec), None
            term = overwrite(term, "base", term.edit)
        sums[slot] = term if sums[slot] is None else add(sums[slot], term)


class Linearization:
    """A function of one pytree, run under reverse mode."""

    def __init__(self, function: Callable[[Any], Any], arguments: Flat, has_aux: bool) -> None:
        arguments.check_inexact(
            f"{TO_FLOAT} Leave what should stay constant out of argnums, or close over it."
        )
        call, trace = Call(function, arguments, has_aux), ReverseTrace(arguments.operation)
        outs, self.backward = trace.run(call, arguments.values)
        arguments.values = list(map(spec_of, arguments.values))
        self.arguments, self.out = arguments, call.out
        self._results = [call.out.rebuild(outs), boundary.map_arrays(trace.primal, call.aux)]

    def take_results(self) -> list[Tree]:
        """The result and the auxiliary result, once. Holding on to them would force a copy of each."""
        results, self._results = self._results, []
        return results

    def pull(self, cotangents: Sequence[Any], *, last: bool = False) -> Tree:
        gradients = self.backward(cotangents, last=last)
        return self.arguments.rebuild(map(layout.or_zeros, gradients, self.arguments.values))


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

    def pull(cotangent: Tree) -> Tree:
        return run.pull(run.out.matching("vjp", "cotangent", cotangent))

    result, aux = boundary.export(run.take_results, library)
    pullback = boundary.outermost("vjp", pull, library)
    return (result, pullback, aux) if has_aux else (result, pullback)


def check_scalar(operation: str, result: Tree) -> None:
    if not isinstance(result, Array) or result.shape:
        found = describe(result) if isinstance(result, Array) else pytree.show(pytree.flatten(result)[1])
        raise NonScalarError(
            f"{operation}: the function must return a scalar, not {found}. Reduce it with xp.sum, use "
            "fd.jacobian or fd.vjp, or return (scalar, extras) with has_aux=True."
        )
    if dtypes.kind(result.dtype) != "f":
        raise DTypeError(
            f"{operation}: the function must return a real floating-point scalar, not {describe(result)}. "
            + ("Take xp.real or xp.abs, or use fd.vjp." if result.dtype.kind == "c" else "Keep it in floats.")
        )


def gradient(
    operation: str, function: Callable[[Any], Any], argument: Tree, has_aux: bool
) -> tuple[Any, Tree, Tree]:
    """The value, gradient and auxiliary result of a scalar function of one pytree."""
    run = Linearization(function, Flat.of(operation, "argument", argument), has_aux)
    value, aux = run.take_results()
    check_scalar(operation, value)
    return value, run.pull([constant(1, value)], last=True), aux


def value_and_grad(
    fun: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., tuple[Any, Any]]:
    """A function that returns `(value, gradient)` of the scalar `fun`, or `((value, aux), gradient)`.

    >>> value_and_grad(lambda x: x**3)(2.0)
    (Array(8., dtype=float64), Array(12., dtype=float64))
    """

    def run(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        restricted = boundary.partial_at("value_and_grad", fun, argnums, args, kwargs)
        value, slope, aux = gradient("value_and_grad", *restricted, has_aux)
        return (value, aux) if has_aux else value, slope

    return boundary.wraps("value_and_grad", fun, boundary.outermost("value_and_grad", run))


def grad(
    fun: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """A function that returns the gradient of the scalar `fun` in the arguments at `argnums`.

    With `has_aux`, `fun` returns `(scalar, aux)` and the new function `(gradient, aux)`.

    >>> grad(lambda p: p["a"] * p["b"])({"a": 2.0, "b": 5.0})
    {'a': Array(5., dtype=float64), 'b': Array(2., dtype=float64)}
    """

    def run(*args: Any, **kwargs: Any) -> Any:
        _, slope, aux = gradient("grad", *boundary.partial_at("grad", fun, argnums, args, kwargs), has_aux)
        return (slope, aux) if has_aux else slope

    return boundary.wraps("grad", fun, boundary.outermost("grad", run))
