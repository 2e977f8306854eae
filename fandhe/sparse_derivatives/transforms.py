"""`sparse_jacobian`, `sparse_hessian` and `sparsity`."""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from types import FunctionType
from typing import Any

import numpy as np
from scipy import sparse

import fandhe.numpy as xp
from fandhe.core import pytree
from fandhe.core.array import Array, WeakScalar
from fandhe.core.devices import is_traced
from fandhe.core.errors import DTypeError, NonScalarError, ShapeError, TracerConversionError
from fandhe.core.primitive import QUIET
from fandhe.core.pytree import Tree
from fandhe.core.spec import describe
from fandhe.core.trace import Tracer
from fandhe.interpreters.flags import groups
from fandhe.numpy.memory_order import axis_orders
from fandhe.scipy.sparse.formats import csr_array
from fandhe.scipy.sparse.storage import as_sparse
from fandhe.sparse_derivatives import colouring, evaluation, patterns
from fandhe.transforms import boundary, options, static_args
from fandhe.transforms.boundary import Flat
from fandhe.transforms.jit import jit
from fandhe.transforms.options import Argnums
from fandhe.transforms.reverse import grad
from fandhe.transforms.tracing import trace_tree
from fandhe.transforms.wrappers import transform

Function = Callable[..., Any]
# How many kinds of call a function remembers.
_KEPT = 8


def _is_structure(leaf: Any, masks: bool) -> bool:
    """Whether an argument is taken as a constant, since it may be a size or an index."""
    if isinstance(leaf, Array):
        return leaf.dtype.kind in ("iub" if masks else "iu") and leaf.ndim > 0 and not is_traced(leaf._value)
    return isinstance(leaf, (int, np.integer, str, slice, FunctionType, np.ufunc))


class _Arguments:
    """A call's arguments: those that are differentiated, other values, and those that fix the structure."""

    def __init__(
        self, operation: str, argnums: Argnums, args: Sequence[Any], kwargs: Any, masks: bool
    ) -> None:
        self.places = options.positions(operation, "argnums", argnums, len(args))
        chosen = boundary.adopt_tree(operation, [args[i] for i in self.places])[0]
        self.chosen = Flat.of(operation, "argument", chosen)
        self.chosen.check_inexact("Convert it with xp.astype.")
        leaves, self.structure = pytree.flatten(
            ([None if i in self.places else x for i, x in enumerate(args)], kwargs)
        )
        leaves = [
            as_sparse(operation, x) if sparse.issparse(x) else boundary.adopt(operation, x) for x in leaves
        ]
        self.fixed = {i: x for i, x in enumerate(leaves) if _is_structure(x, masks)}
        self.others = Flat.of(
            operation, "argument", [None if i in self.fixed else x for i, x in enumerate(leaves)]
        )
        self.values = [*self.others.values, *self.chosen.values]
        kinds = [kind is WeakScalar for kind in (*self.others.kinds, *self.chosen.kinds)]
        # Unlike the others, this structure tells apart dicts with their keys in different orders.
        self.ordered = pytree.flatten_ordered((args, kwargs))[1]
        trees = self.ordered, self.structure, self.chosen.structure, self.others.structure
        orders = self.chosen.orders, axis_orders(leaves)
        static = {i: x.dtype if isinstance(x, Array) else static_args.key(x) for i, x in self.fixed.items()}
        self.signature = trees, kinds, orders, static, [(x.shape, x.dtype) for x in self.values]

    def apply(self, fun: Function, values: Sequence[Array]) -> Any:
        others, chosen = groups([x._value for x in values], len(self.others.values))
        leaves = [self.fixed.get(i, x) for i, x in enumerate(self.others.rebuild_in_order(others))]
        leaves = [
            xp.asarray(x, copy=True) if i in self.fixed and isinstance(x, Array) else x
            for i, x in enumerate(leaves)
        ]
        args, kwargs = pytree.unflatten(self.structure, leaves)
        for i, x in zip(self.places, self.chosen.rebuild_in_order(chosen), strict=True):
            args[i] = x
        return fun(*args, **kwargs)


class _Program:
    """A function traced for one kind of call, with its pattern and the compiled function of its entries."""

    def __init__(self, operation: str, fun: Function, call: _Arguments, has_aux: bool, hessian: bool) -> None:
        self.operation, self.hessian, self.signature = operation, hessian, call.signature
        self.fixed = {i: np.array(x._value) for i, x in call.fixed.items() if isinstance(x, Array)}
        self.ambiguous = static_args.ambiguous({}, call.ordered)
        self.first = len(call.others.values)
        results: list[Flat] = []

        def traced(values: Sequence[Array]) -> Any:
            out = call.apply(fun, values)
            out, aux = boundary.split_aux(operation, out) if has_aux else (out, None)
            results.extend([Flat.of(operation, "result", out), Flat.of(operation, "auxiliary result", aux)])
            return [Array(x) for each in results for x in each.values]

        tape, self.captured, _ = trace_tree(
            traced, Flat.of(operation, "argument", list(map(Array, call.values)))
        )
        out, self.aux = results
        out.check_inexact("Return it as an auxiliary result.")
        for x in (*call.chosen.values, *out.values):
            if x.dtype.kind == "c":
                raise DTypeError(f"{operation}: {describe(x)} is complex. Use its real and imaginary parts.")
        if hessian and [x.shape for x in out.values] != [()]:
            found = ", ".join(map(describe, out.values))
            raise NonScalarError(f"{operation}: the function must return a scalar, not {found}.")
        # The products may run the function several times, so its side effects go with the auxiliary results.
        tape, self.aux_tape = (tape.pruned(each) for each in groups(tape.outputs, len(out.values)))
        self.tape = tape.silenced
        self.dtype = xp.result_type(xp.float32, *(x.dtype for x in (*call.chosen.values, *out.values)))
        arguments = call.chosen.structure.children()
        sizes = iter([x.size for x in call.chosen.values])
        self.edges = [0, *accumulate(sum(next(sizes) for _ in range(each.num_leaves)) for each in arguments)]
        self.shape = self.edges[-1] if hessian else sum(x.size for x in out.values), self.edges[-1]

    def suits(self, call: _Arguments) -> bool:
        return (
            call.signature == self.signature
            and not (self.ambiguous and static_args.differs(self.ambiguous, {}, call.ordered))
            and all(np.array_equal(call.fixed[i]._value, x) for i, x in self.fixed.items())
        )

    @functools.cached_property
    def detected(self) -> Any:
        fixed = len(self.captured) + self.first
        wrt = tuple(i >= fixed for i in range(len(self.tape.inputs)))
        return patterns.find_pattern(self.operation, self.tape, [None] * len(wrt), wrt, hessian=self.hessian)

    def _given(self, pattern: Any) -> Any:
        """A stored zero counts, so that an earlier result can serve as a pattern."""
        pattern = sparse.csr_array(
            pattern if sparse.issparse(pattern) else np.asarray(pattern) != 0, copy=True
        )
        if pattern.shape != self.shape:
            raise ShapeError(f"{self.operation}: sparsity has shape {pattern.shape}, not {self.shape}.")
        pattern.sum_duplicates()
        pattern.data = np.ones(pattern.nnz, bool)
        return (pattern + pattern.T).tocsr().sorted_indices() if self.hessian else pattern

    def compile(self, given: Any) -> None:
        self.pattern = self.detected if given is None else self._given(given)
        colour = colouring.colour_hessian if self.hessian else colouring.colour_jacobian
        if (colours := colour(self.pattern, 2 * patterns.MAX_ENTRIES / max(*self.shape, 1))) is None:
            raise patterns.too_dense(self.operation, self.shape, "numbers in its products")
        self.tables, counts = evaluation.tables(colours), colours.counts

        def compute(tables: Any, *values: Array) -> tuple[Array, list[Array]]:
            fixed, xs = groups(values, len(self.captured) + self.first)

            def function(xs: Sequence[Array]) -> list[Array]:
                return list(map(Array, self.tape(*(x._value for x in (*fixed, *xs)))))

            derived = grad(lambda xs: function(xs)[0]) if self.hessian else function
            data = evaluation.entries(derived, list(xs), tables, counts, self.dtype)
            if given is not None:
                evaluation.check_pattern(self.operation, derived, list(xs), self.pattern, data)
            return data, list(map(Array, self.aux_tape(*(x._value for x in values))))

        self.compiled = jit(compute)

    def matrix(self, data: Any) -> Any:
        pattern = self.pattern
        if isinstance(data, Array):
            return csr_array((data, pattern.indices, pattern.indptr), self.shape)
        # SciPy's methods may sort or prune the indices in place. Our allocator reuses the copies' memory.
        indices = (QUIET.copy().run(np.copy, each) for each in (pattern.indices, pattern.indptr))
        return sparse.csr_array((data, *indices), self.shape)

    def blocks(self, matrix: Any, argnums: Argnums) -> Any:
        """A matrix for each argument, or each pair of them, if `argnums` is a sequence."""
        if not isinstance(argnums, Sequence):
            return matrix
        spans = [slice(*pair) for pair in pairwise(self.edges)]
        if self.hessian:
            return tuple(tuple(matrix[rows, columns] for columns in spans) for rows in spans)
        return tuple(matrix[:, columns] for columns in spans)


def _find_or_trace(
    operation: str,
    fun: Function,
    arguments: Callable[[bool], _Arguments],
    has_aux: bool,
    hessian: bool,
    known: Sequence[_Program] = (),
) -> tuple[_Arguments, _Program]:
    """A boolean array is a value, which can change at no cost, unless the function needs its contents."""
    calls = []
    for call in map(arguments, (False, True)):
        if program := next((each for each in known if each.suits(call)), None):
            return call, program
        calls.append(call)
    loose, strict = calls
    try:
        return loose, _Program(operation, fun, loose, has_aux, hessian)
    except TracerConversionError:
        if strict.fixed.keys() == loose.fixed.keys():
            raise
    return strict, _Program(operation, fun, strict, has_aux, hessian)


def _derivative(
    operation: str, fun: Function, argnums: Argnums, has_aux: bool, given: Any, hessian: bool
) -> Function:
    programs: deque[_Program] = deque(maxlen=_KEPT)

    def run(*args: Tree, **kwargs: Tree) -> Any:
        arguments, known = functools.partial(_Arguments, operation, argnums, args, kwargs), list(programs)
        call, program = _find_or_trace(operation, fun, arguments, has_aux, hessian, known)
        if program not in known:
            program.compile(given)
            if not program.captured:
                programs.appendleft(program)
        # Given NumPy's arrays outside any transform, jit returns NumPy's without a copy.
        values = [Array(x) if isinstance(x, Tracer) else x for x in (*program.captured, *call.values)]
        data, aux = program.compiled(program.tables, *values)
        matrix = program.blocks(program.matrix(data), argnums)
        return (matrix, pytree.unflatten(program.aux.structure, aux)) if has_aux else matrix

    return run


@transform
def sparse_jacobian(
    fun: Function, argnums: Argnums = 0, has_aux: bool = False, sparsity: Any = None
) -> Function:
    """A compiled function that gives the Jacobian of `fun` as a `scipy.sparse.csr_array`.

    It has a row for each element of the result and a column for each of the argument, through the leaves of
    a pytree in order. Inside another transform it is a `fandhe.scipy.sparse.csr_array`. The pattern is found
    at the first call, unless it is given as `sparsity`, which each call then checks.

    >>> sparse_jacobian(lambda x: x[1:] * x[:-1])(np.array([1.0, 2.0, 3.0])).toarray()
    array([[2., 1., 0.],
           [0., 3., 2.]])
    """
    return _derivative("sparse_jacobian", fun, argnums, has_aux, sparsity, hessian=False)


@transform
def sparse_hessian(
    fun: Function, argnums: Argnums = 0, has_aux: bool = False, sparsity: Any = None
) -> Function:
    """As `sparse_jacobian`, for the Hessian of a scalar function. The result is exactly symmetric.

    >>> sparse_hessian(lambda x: x[0] * x[1] + x[2] ** 2)(np.ones(3)).nnz
    3
    """
    return _derivative("sparse_hessian", fun, argnums, has_aux, sparsity, hessian=True)


@transform
def sparsity(fun: Function, argnums: Argnums = 0, has_aux: bool = False, hessian: bool = False) -> Function:
    """A function that gives where the Jacobian of `fun`, or its Hessian, can be other than zero.

    The result is a boolean `scipy.sparse.csr_array`. It holds for all values of the floating-point arguments.

    >>> sparsity(xp.cumsum)(np.zeros(2)).toarray()
    array([[ True, False],
           [ True,  True]])
    """

    def run(*args: Tree, **kwargs: Tree) -> Any:
        arguments = functools.partial(_Arguments, "sparsity", argnums, args, kwargs)
        _, program = _find_or_trace("sparsity", fun, arguments, has_aux, hessian)
        return program.blocks(program.detected, argnums)

    return run
