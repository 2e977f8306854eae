"""Converts between the user's pytrees of arrays and the flat lists of values that transforms work on."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ParamSpec, TypeVar

import numpy as np

from fandhe.core import dtypes, foreign, overrides, pytree
from fandhe.core.array import Array, Permuted, WeakScalar, fresh
from fandhe.core.errors import DTypeError
from fandhe.core.ownership import exclusive_buffers, snapshot
from fandhe.core.placement import colocate, gpu_leaf, run_transform
from fandhe.core.precision import narrowed
from fandhe.core.pytree import Structure, Tree
from fandhe.core.spec import Shape, Value, describe, spec_of
from fandhe.core.trace import Tracer, check_live, open_traces
from fandhe.core.tracebacks import hide_frames
from fandhe.numpy.memory_order import iteration_order, with_axis_order, with_ufunc_order
from fandhe.numpy.operands import value_of
from fandhe.primitives.elementwise import convert

P = ParamSpec("P")
R = TypeVar("R")
Function = TypeVar("Function", bound=Callable[..., Any])


def is_array(leaf: object) -> bool:
    """Whether a leaf is an array of any library, or a Python number."""
    return isinstance(leaf, (Array, int, float, complex)) or foreign.is_foreign(leaf)


def library_for(leaves: Iterable[Any], default: Any = None) -> Any:
    """The array library for results: the arguments', if they share one and no transform is running."""
    libraries, scalars = set(), False
    for leaf in leaves:
        if isinstance(leaf, Array):
            if type(leaf) is not WeakScalar:
                return None
        elif type(leaf) is np.ndarray:
            libraries.add(np)
        elif isinstance(leaf, np.generic):
            scalars = True
        elif foreign.is_foreign(leaf):
            libraries.add(foreign.library_of(leaf))
    if open_traces():
        return None
    if not libraries:
        return np if scalars else default
    return libraries.pop() if len(libraries) == 1 else None


def adopt(operation: str, leaf: Any) -> Any:
    """Wraps an array in a new `Array`, so that writes to it stay local. Other leaves are unchanged."""
    if isinstance(leaf, Array):
        return with_ufunc_order(leaf, leaf) if type(leaf) is Permuted else fresh(leaf, leaf._value)
    if type(leaf) is np.ndarray and leaf.dtype in dtypes.SUPPORTED:
        handle = Array(narrowed(foreign.borrow(operation, leaf)))
        return handle if leaf.flags.c_contiguous else with_ufunc_order(handle, leaf)
    if isinstance(leaf, np.generic) or (isinstance(leaf, np.ndarray) and leaf.dtype.kind in "OSUTMmV"):
        if not (dtypes.is_supported(leaf.dtype) and leaf.shape):
            return leaf
        return with_ufunc_order(Array(value_of(operation, leaf)), leaf)
    return Array(value_of(operation, leaf)) if foreign.is_foreign(leaf) else leaf


def _export_leaf(handle: Array, library: Any) -> Any:
    """Converts a result to an array of `library` that owns its buffer. A traced one stays an `Array`."""
    if isinstance(handle._value, Tracer):
        return fresh(handle, snapshot(handle._value))
    mine = exclusive_buffers(handle, "_value") and handle._value.flags.c_contiguous
    buffer, handle._value = handle._value, None
    return foreign.hand_over(buffer if mine else np.array(buffer, order="C"), library)


def export(compute: Callable[[], Tree], library: Any) -> Tree:
    """The result of `compute`, in `library`. A buffer is copied only if something else refers to it."""
    leaves, structure = pytree.flatten(compute())
    if library is None:
        leaves = [fresh(x, snapshot(x._value)) if isinstance(x, Array) else x for x in leaves]
    else:
        leaves = [fresh(x, x._value) if isinstance(x, Array) else x for x in leaves]
        leaves = [_export_leaf(x, library) if isinstance(x, Array) else x for x in leaves]
    return pytree.unflatten(structure, leaves)


def adopt_tree(operation: str, tree: Tree, default: Any = None) -> tuple[Tree, Any]:
    """`adopt` for each leaf, and the library to give results in."""
    leaves, structure = pytree.flatten(tree)
    own = pytree.unflatten(structure, [adopt(operation, leaf) for leaf in leaves])
    return colocate(operation, own), library_for(leaves, default)


def follow(operation: str, leader: Tree, *trees: Tree) -> Any:
    """`trees`, with their arrays copied to the GPU that `leader` is on, if any."""
    anchor = gpu_leaf(leader)
    return trees if anchor is None else adopt_tree(operation, (anchor, trees))[0][1]


def outermost(operation: str, function: Callable[P, R], default: Any = None) -> Callable[P, R]:
    """Wraps a function of `Array` pytrees to take any library's arrays, and return the same kind.

    `default` is the library of the results when the arguments hold no arrays.
    """

    def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            own, library = adopt_tree(operation, (args, kwargs) if kwargs else args, default)
            own_args, own_kwargs = own if kwargs else (own, kwargs)
            call = functools.partial(function, *own_args, **own_kwargs)
            result: R = run_transform(operation, own, export, call, library)
        except Exception as error:
            hide_frames(error)
            raise error  # Set FANDHE_TRACEBACK=full to see fandhe's own frames.
        return result

    return wrapper


def check_callable(operation: str, function: object) -> None:
    if not callable(function):
        raise DTypeError(
            f"{operation}: expected a function, not {type(function).__name__}. "
            f"Write {operation}(f)(x), not {operation}(f(x))."
        )


def as_handle(operation: str, name: str, leaf: Any, where: Callable[[], str] = str) -> Array:
    """Converts a numeric leaf to an `Array`, or raises. A Python scalar stays weakly typed."""
    if isinstance(leaf, Array):
        check_live(operation, leaf._value)
        return leaf
    if not is_array(leaf) and not (overrides.is_xarray(leaf) and not leaf.shape):
        advice = "Close over it, mark it as static, or register its class with fd.tree.register_node."
        advice = getattr(type(leaf), "_why_no_array", advice)
        if type(leaf).__module__.startswith("scipy.sparse._"):
            advice = f"Close over it, or pass fandhe.scipy.sparse.{type(leaf).__name__}(x)."
        raise DTypeError(
            f"{operation}: the {name}{where()} must be an array or a number, not {type(leaf).__name__}. "
            f"{advice}"
        )
    value = value_of(operation, leaf)
    return WeakScalar(value) if type(leaf) in dtypes.DEFAULTS else Array(value)


class Flat:
    """A flattened pytree of numbers and arrays. `operation` and `name` are for error messages."""

    def __init__(self, operation: str, name: str, leaves: Sequence[Any], structure: Structure) -> None:
        self.operation, self.name, self.structure = operation, name, structure
        self.values: list[Value] = []
        self.kinds: list[type[Array]] = []
        # The order of the axes in memory, for the leaves that NumPy may not have in C order.
        self.orders: dict[int, Shape] = {}
        for i, leaf in enumerate(leaves):
            if type(leaf) is Permuted:
                self.orders[i] = iteration_order(leaf)
            elif not isinstance(leaf, Array):
                leaf = as_handle(operation, name, leaf, functools.partial(pytree.path_of, structure, i))
            value = leaf._value
            if type(value) is not np.ndarray:
                check_live(operation, value)
            self.values.append(value)
            self.kinds.append(WeakScalar if type(leaf) is WeakScalar else Array)

    @classmethod
    def of(cls, operation: str, name: str, tree: Tree) -> Flat:
        return cls(operation, name, *pytree.flatten(tree))

    def _leaves(self, values: Iterable[Value]) -> list[Array]:
        return [Array(x) if x.shape else kind(x) for kind, x in zip(self.kinds, values, strict=True)]

    def rebuild(self, values: Iterable[Value]) -> Tree:
        """Unflattens `values` into this structure. A weakly typed leaf stays so while it is a scalar."""
        if WeakScalar not in self.kinds:
            return pytree.unflatten(self.structure, list(map(Array, values)))
        return pytree.unflatten(self.structure, self._leaves(values))

    def rebuild_in_order(self, values: Iterable[Value]) -> Tree:
        """`rebuild`, with each leaf laid out as it was, which decides what is a view of it."""
        leaves = self._leaves(values)
        for i, axes in self.orders.items():
            leaves[i] = with_axis_order(leaves[i], axes)
        return pytree.unflatten(self.structure, leaves)

    def check_inexact(self, fix: str) -> None:
        for i, value in enumerate(self.values):
            if not dtypes.is_inexact(value.dtype):
                raise DTypeError(
                    f"{self.operation}: the {self.name}{pytree.path_of(self.structure, i)} is "
                    f"{describe(value)}, and only floating-point values have derivatives. {fix}"
                )

    def check_complex(self) -> None:
        for i, value in enumerate(self.values):
            if value.dtype.kind != "c":
                raise DTypeError(
                    f"{self.operation}: with holomorphic=True the {self.name}"
                    f"{pytree.path_of(self.structure, i)} must be complex, not {describe(value)}."
                )

    def matching(self, operation: str, name: str, tree: Tree) -> list[Value]:
        """Flattens tangents or cotangents, and checks them against this tree. Scalars take its dtypes."""
        leaves = pytree.leaves_like(operation, name, tree, self.name, self.structure)
        given = Flat(operation, name, leaves, self.structure)
        values = []
        for value, model, *kinds in zip(given.values, self.values, given.kinds, self.kinds, strict=True):
            loses_imaginary = value.dtype.kind == "c" and model.dtype.kind != "c"
            adapts = (WeakScalar in kinds and not loses_imaginary) or not dtypes.is_inexact(model.dtype)
            values.append(convert(value, model.dtype) if adapts else value)
        pytree.check_alike(operation, name, values, self.name, self.values, self.structure)
        return values


def split_aux(operation: str, result: Any) -> tuple[Tree, Tree]:
    if not isinstance(result, (tuple, list)) or len(result) != 2:
        raise DTypeError(
            f"{operation}: with has_aux=True the function must return a pair (result, aux), "
            f"not {pytree.show(pytree.flatten(result)[1])}."
        )
    return result[0], result[1]


def map_arrays(change: Callable[[Value], Value], tree: Tree) -> Tree:
    """`tree` with `change` applied to the value of each `Array`. Other leaves are unchanged."""
    return pytree.map_leaves(lambda x: fresh(x, change(x._value)) if isinstance(x, Array) else x, tree)


def copy_foreign(tree: Tree) -> Tree:
    """`tree` with copies of other libraries' arrays, since a function may answer in the same buffer again."""
    return pytree.map_leaves(lambda x: foreign.copy_of(x) if foreign.is_foreign(x) else x, tree)


class Call:
    """Wraps a function of a pytree as a function from flat values to flat values.

    After the call, `out` describes its result, and `aux` holds the auxiliary one, still traced.
    """

    out: Flat
    aux: Tree

    def __init__(self, function: Callable[[Any], Any], arguments: Flat, has_aux: bool = False) -> None:
        self.function, self.arguments, self.has_aux = function, arguments, has_aux

    def __call__(self, *values: Value) -> list[Value]:
        operation = self.arguments.operation
        rebuild = self.arguments.rebuild_in_order if self.arguments.orders else self.arguments.rebuild
        result, self.aux = self.function(rebuild(values)), None
        if self.has_aux:
            result, aux = split_aux(operation, result)
            # A view has to be read while its trace is still open.
            self.aux = copy_foreign(map_arrays(snapshot, aux))
            for leaf in pytree.flatten(self.aux)[0]:
                check_live(operation, leaf._value if isinstance(leaf, Array) else None)
        self.out = Flat.of(operation, "result", result)
        results, self.out.values = self.out.values, list(map(spec_of, self.out.values))
        return results


def argument_name(structure: Structure, leaf: int) -> str:
    """Names a leaf of the tree `(args, kwargs)` for an error message, as in `argument 0['w']`."""
    _, argument, *rest = structure.accessors()[leaf]
    return f"argument {argument.entry}{''.join(entry.codify('') for entry in rest)}"
