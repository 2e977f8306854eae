"""`einsum`: each pair of operands becomes one batched matrix product."""

from __future__ import annotations

import functools
import itertools
import math
import string
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from fandhe.core import dtypes
from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ArgumentError, ShapeError
from fandhe.core.spec import Shape, Value
from fandhe.numpy.arithmetic import matmul
from fandhe.numpy.arithmetic.precision import with_precision
from fandhe.numpy.arrays import creation, manipulation
from fandhe.numpy.indexing.diagonals import diagonal_view
from fandhe.numpy.operands import as_array, as_operand, check_choice, common_dtype, owned, working_dtype
from fandhe.primitives import layout, reduction
from fandhe.primitives.elementwise import convert, multiply

__all__ = ["einsum", "einsum_path"]

_LETTERS = string.ascii_uppercase + string.ascii_lowercase

# The axes under an ellipsis take labels from here up, counting from the last.
_FIRST_ELLIPSIS_LABEL = 0x100

Term = tuple[str, Value]


def _from_sublist(labels: Iterable[Any]) -> str:
    listed = list(labels)
    if not all(label is ... or (hasattr(label, "__index__") and 0 <= label < 52) for label in listed):
        raise ArgumentError(f"einsum: labels must be integers from 0 to 51, or Ellipsis, not {listed}.")
    return "".join("..." if label is ... else _LETTERS[label] for label in listed)


def _equation(arguments: Sequence[Any]) -> tuple[str, Sequence[ArrayLike]]:
    """The subscripts and the operands, from either way of calling."""
    if len(arguments) < 2:
        raise ArgumentError('einsum: give subscripts and operands, as in einsum("ij,j->i", a, x).')
    if isinstance(arguments[0], str):
        return arguments[0].replace(" ", ""), arguments[1:]
    output = "->" + _from_sublist(arguments[-1]) if len(arguments) % 2 else ""
    return ",".join(map(_from_sublist, arguments[1::2])) + output, arguments[:-1:2]


def _expand_ellipsis(term: str, count: int) -> str:
    return term.replace("...", "".join(chr(_FIRST_ELLIPSIS_LABEL + i) for i in reversed(range(count))))


@functools.lru_cache(1024)
def _parse(equation: str, shapes: tuple[Shape, ...]) -> tuple[list[str], str]:
    """A label for each axis of each operand, and of the result."""
    left, arrow, right = equation.partition("->")
    written = left.split(",")
    for term in (*written, right):
        if set(term.replace("...", "", 1)) - set(_LETTERS):
            raise ArgumentError(f"einsum: {term!r} in {equation!r} must be letters, with at most one '...'.")
    if len(written) != len(shapes):
        raise ArgumentError(f"einsum: {equation!r} has {len(written)} terms, for {len(shapes)} operands.")
    hidden = [
        len(shape) - len(term) + 3 if "." in term else 0 for term, shape in zip(written, shapes, strict=True)
    ]
    terms = list(map(_expand_ellipsis, written, hidden))
    sizes: dict[str, int] = {}
    for text, term, shape in zip(written, terms, shapes, strict=True):
        if len(term) != len(shape):
            raise ShapeError(f"einsum: {text!r} in {equation!r} does not label each axis of shape {shape}.")
        for label, size in zip(term, shape, strict=True):
            if size != shape[term.index(label)] or (size != 1 and sizes.setdefault(label, size) != size):
                shown = label if label in _LETTERS else "..."
                raise ShapeError(
                    f"einsum: the sizes of {shown!r} in {equation!r} disagree in shapes {shapes}."
                )
    if not arrow:
        right = "..." + "".join(letter for letter in _LETTERS if left.count(letter) == 1)
    output = _expand_ellipsis(right, max(hidden))
    if len(set(output)) < len(output) or not set(output) <= set("".join(terms)):
        raise ArgumentError(
            f"einsum: each label of the output of {equation!r} must come once, from an operand."
        )
    if max(hidden) and "." not in right:
        raise ShapeError(
            f"einsum: the output of {equation!r} needs '...', for the unlabelled axes of {shapes}."
        )
    return terms, output


@functools.lru_cache(1024)
def _plan_contractions(equation: str, shapes: tuple[Shape, ...], strategy: str) -> list[Shape]:
    import opt_einsum

    path: list[Shape] = opt_einsum.contract_path(equation, *shapes, shapes=True, optimize=strategy)[0]
    return path


def _path(terms: list[Term], output: str, optimize: Any) -> Sequence[Sequence[int]]:
    """The positions of the terms to take at each step. Each result goes to the end of the list."""
    if isinstance(optimize, (list, tuple)) and optimize and optimize[0] == "einsum_path":
        left = len(terms)
        for step in optimize[1:]:
            if not step or len(set(step) & set(range(left))) < len(step):
                break
            left -= len(step) - 1
        else:
            if left == 1:
                return optimize[1:]
        raise ArgumentError(
            f"einsum: the path {optimize[1:]} does not combine {len(terms)} operands into one."
        )
    check_choice("einsum", "optimize", optimize, (False, True, "greedy", "optimal"))
    if len(terms) <= 2:
        return [range(len(terms))]
    equation = ",".join(labels for labels, _ in terms) + "->" + output
    strategy = optimize if isinstance(optimize, str) else "auto"
    return _plan_contractions(equation, tuple(x.shape for _, x in terms), strategy)


def _take_diagonals(labels: str, x: Array) -> tuple[str, Array]:
    while repeated := [label for label in labels if labels.count(label) > 1]:
        first = labels.index(repeated[0])
        x = diagonal_view("einsum", x, 0, (first, labels.index(repeated[0], first + 1)), writeable=True)
        labels = labels.replace(repeated[0], "", 2) + repeated[0]
    return labels, x


def _sum_unneeded(term: Term, needed: str) -> Term:
    labels, x = term
    axes = tuple(axis for axis, label in enumerate(labels) if label not in needed)
    return "".join(label for label in labels if label in needed), reduction.total(x, axes)


def _group_axes(term: Term, groups: Iterable[str]) -> Value:
    """The term with one axis for each group of labels. Labels that it lacks have size 1."""
    labels, x = term
    present = [[labels.index(label) for label in group if label in labels] for group in groups]
    shape = tuple(math.prod(x.shape[axis] for axis in axes) for axes in present)
    return layout.reshape(layout.transpose(x, tuple(itertools.chain(*present))), shape)


def _contract_pair(a: Term, b: Term, needed: str) -> Term:
    a, b = _sum_unneeded(a, needed + b[0]), _sum_unneeded(b, needed + a[0])
    batch = "".join(label for label in a[0] if label in b[0] and label in needed)
    inner = "".join(label for label in a[0] if label not in needed)
    rows = "".join(label for label in a[0] if label not in b[0])
    columns = "".join(label for label in b[0] if label not in a[0])
    if not inner or not rows + columns:
        labels = a[0] + columns
        return _sum_unneeded((labels, multiply(_group_axes(a, labels), _group_axes(b, labels))), needed)
    sizes = dict(zip(a[0] + b[0], a[1].shape + b[1].shape, strict=True))
    left, right = _group_axes(a, (*batch, rows, inner)), _group_axes(b, (*batch, inner, columns))
    out = matmul.matmul(Array(left), Array(right))
    labels = batch + rows + columns
    return labels, layout.reshape(out._value, tuple(sizes[label] for label in labels))


def einsum(
    *operands: Any,
    dtype: Any = None,
    optimize: Any = True,
    precision: Any = None,
    preferred_element_type: Any = None,
) -> Array:
    """Sums of products in Einstein's notation, with ellipses, repeated labels and any number of operands.

    The order of the products is always planned. `optimize` may name a strategy, or give an `einsum_path`.

    >>> einsum("ij,j->i", [[1, 2], [3, 4]], [1, 1])
    Array([3, 7], dtype=int64)
    """
    equation, given = _equation(operands)
    if precision is not None or preferred_element_type is not None:
        product = functools.partial(einsum, equation, dtype=dtype, optimize=optimize)
        return with_precision("einsum", product, given, precision, preferred_element_type)
    arrays = [as_operand("einsum", x) for x in given]
    dtype = common_dtype(*arrays) if dtype is None else dtypes.as_dtype("einsum", dtype)
    arrays = [as_array("einsum", x) for x in arrays]
    written, output = _parse(equation, tuple(x.shape for x in arrays))
    distinct = list(map(_take_diagonals, written, arrays))
    labels, first = distinct[0]
    if len(arrays) == 1 and len(labels) == len(output) and first.dtype == dtype:
        return manipulation.permute_dims(first, [labels.index(i) for i in output]) if output else first[()]

    # An axis of size 1 may broadcast. Without it, a label has one size everywhere.
    terms: list[Term] = []
    for labels, x in distinct:
        kept = "".join(label for label, size in zip(labels, x.shape, strict=True) if size != 1)
        value = creation.astype(x, working_dtype(dtype), copy=False)._value
        terms.append((kept, layout.reshape(value, tuple(size for size in x.shape if size != 1))))
    wanted = "".join(label for label in output if any(label in labels for labels, _ in terms))
    for step in _path(terms, wanted, optimize):
        taken = [terms[i] for i in step]
        terms = [term for i, term in enumerate(terms) if i not in step]
        result = taken.pop(0)
        while taken:
            other = taken.pop(0)
            result = _contract_pair(result, other, wanted + "".join(labels for labels, _ in terms + taken))
        terms.append(result)
    return owned(convert(_group_axes(_sum_unneeded(terms[0], wanted), output), dtype))


def einsum_path(*operands: Any, optimize: Any = "greedy", einsum_call: bool = False) -> Any:
    """NumPy's order of products for `einsum`, which takes it as `optimize`, and a description of it."""
    blanks: list[Any] = [np.broadcast_to(0.0, x.shape) if isinstance(x, Array) else x for x in operands]
    options: dict[str, Any] = {"optimize": optimize, "einsum_call": einsum_call}
    return np.einsum_path(*blanks, **options)
