"""Finds a solution, without derivatives: by SciPy op by op, or else by a compiled method or a callback."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
from collections.abc import Mapping
from typing import Any

import numpy as np

import fandhe.numpy as xp
from fandhe import tree
from fandhe.core.array import Array
from fandhe.core.errors import UnsupportedError
from fandhe.interpreters.jvp import recording
from fandhe.scipy.iteration import Function, is_known
from fandhe.scipy.results import Result
from fandhe.transforms.boundary import Flat
from fandhe.transforms.callbacks import pure_callback
from fandhe.transforms.implicit import without_derivatives
from fandhe.transforms.jit import jit
from fandhe.transforms.stop_gradient import stop_gradient
from fandhe.transforms.tracing import trace_tree

Problem = dict[str, Any]

_HAS_SCIPY = importlib.util.find_spec("scipy") is not None


class OptimizeResult(Result):
    """The result of a solver, with SciPy's fields. It is a pytree.

    Under a transform it lacks the solver's own estimates, such as `final_simplex`, which have no derivative.
    """


class _Batched(Exception):
    """Stops SciPy's solver at a value that `vmap` follows."""


def _plain(leaf: Any) -> Any:
    """An array or a function as SciPy takes it."""
    if callable(leaf):
        return lambda *xs: tree.map(_plain, leaf(*xs))
    if not is_known(leaf):
        raise _Batched
    return np.array(stop_gradient(leaf))[()] if isinstance(leaf, Array) else leaf


def _compiled(operation: str, function: Function, x0: Array) -> tuple[Function, list[Array]]:
    """`function` as a compiled function of what it closes over and of `x`, and what it closes over."""
    tape, captured, out = trace_tree(function, Flat.of(operation, "argument", x0))

    @jit
    def run(closure: list[Array], x: Any) -> Any:
        return out.rebuild(tape(*(each._value for each in closure), xp.astype(x, x0.dtype)._value))

    return lambda closure, x: run(closure, np.reshape(x, x0.shape)), list(map(Array, captured))


def _in_callback(operation: str, theirs: Function, problem: Problem, likes: Problem) -> Any:
    leaves, structure = tree.flatten(problem)
    functions, operands = {}, {i: x for i, x in enumerate(leaves) if isinstance(x, Array)}
    for i, leaf in enumerate(leaves):
        if callable(leaf):
            functions[i], operands[i] = _compiled(operation, leaf, problem["x0"])  # type: ignore[assignment]
    static = [None if i in operands else x for i, x in enumerate(leaves)]

    def solver(given: dict[int, Any]) -> Problem:
        parts = [
            _plain(functools.partial(functions[i], given[i])) if i in functions else given.get(i, x)
            for i, x in enumerate(static)
        ]
        found = theirs(**tree.unflatten(structure, parts))
        return {name: np.asarray(found.get(name, 0), x.dtype).reshape(x.shape) for name, x in specs.items()}

    specs = tree.map(lambda x: np.empty(np.shape(x), xp.asarray(x).dtype), likes)
    return pure_callback(solver, specs, operands, vmap_method="sequential")


def find(
    operation: str,
    problem: Problem,
    theirs: Function,
    ours: Function | None,
    likes: Problem,
    **only_op_by_op: object,
) -> Mapping[str, Any]:
    """The fields of a solver's result, as constants.

    `problem` is a pytree of arrays, options, and functions of an `x` like its entry `x0`. `theirs(**problem)`
    runs SciPy. `ours()` is a method that can be compiled, if the options allow one. `likes` has an example of
    each field that a callback is to bring back. `only_op_by_op` are the options that a callback cannot take.
    """
    # Derivatives are off during the search. What the function caches must be computed before that.
    problem["fun"](problem["x0"])
    if not recording() and (_HAS_SCIPY or ours is None):
        with contextlib.suppress(_Batched):
            return dict(without_derivatives(operation, lambda: theirs(**tree.map(_plain, problem))))
    for name, value in only_op_by_op.items():
        if value:
            raise UnsupportedError(f"{operation}: {name} is not supported under jit or vmap. Leave it out.")
    return dict(
        without_derivatives(operation, ours or (lambda: _in_callback(operation, theirs, problem, likes)))
    )


def scipy_optimize() -> Any:
    return importlib.import_module("scipy.optimize")
