"""What a sparse array holds, and its conversions. Further classes add the operations."""

from __future__ import annotations

import importlib
import sys
import weakref
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

import fandhe.numpy as xp
from fandhe.core import pytree
from fandhe.core.array import Array, ArrayLike, Origin
from fandhe.core.dtypes import INT64
from fandhe.core.errors import ArgumentError, ShapeError, UnsupportedError
from fandhe.core.spec import Value, describe
from fandhe.core.trace import Tracer, concrete
from fandhe.numpy.operands import as_shape, check_choice, owned, value_of
from fandhe.primitives.checks import require
from fandhe.scipy.dense_matrix import Matrix, as_plain_array
from fandhe.scipy.options import refuse
from fandhe.scipy.sparse.assembly import Table
from fandhe.scipy.sparse.patterns import Indices, Pattern, as_indices, entry_rows, runs
from fandhe.scipy.sparse.triplets import Triplets, gathered, summed

FORMATS = ("coo", "csc", "csr", "dia", "dok", "lil")
# The public classes, by their format and whether they are matrices rather than arrays.
CLASSES: dict[tuple[str, bool], Any] = {}
# What finds the present elements of a NumPy array. Under `fd.adapt` they may be traced.
READERS: list[Callable[[Any], Any]] = []
# By the id of a matrix of SciPy's: copies of its arrays, and its triplets. A loop then makes one constant.
_converted: dict[int, tuple[list[Any], Triplets]] = {}


def is_scipy_sparse(x: Any) -> bool:
    return (module := sys.modules.get("scipy.sparse")) is not None and bool(module.issparse(x))


def issparse(x: Any) -> bool:
    """Whether `x` is a sparse array or matrix, of fandhe's or of SciPy's."""
    return isinstance(x, Storage) or is_scipy_sparse(x)


def is_matrix(x: Any) -> bool:
    return x._is_matrix if isinstance(x, Storage) else type(x).__name__.endswith("_matrix")


def dense(operation: str, x: ArrayLike) -> Array:
    """A dense operand, in a handle of its own."""
    return owned(value_of(operation, as_plain_array(x)))


def as_sparse(operation: str, x: Any) -> Any:
    """One of ours for any operand. A dense one becomes a COO array."""
    if isinstance(x, Storage):
        return x
    if not is_scipy_sparse(x):
        array = dense(operation, x)
        return made("coo", False, Triplets.from_dense(_at_most_matrix(operation, array)), array.ndim == 1)
    cls, data = CLASSES[x.format if x.format in FORMATS else "csr", is_matrix(x)], getattr(x, "data", None)
    for read in READERS:
        data = read(data)
    if x.ndim > 2:
        raise UnsupportedError(f"{operation}: a sparse array of {x.ndim} axes is not supported.")
    if x.format in ("dok", "lil", "bsr") or (x.format == "dia" and not isinstance(data, Array)):
        plain = x.tocoo()
        return cls._of(_from_scipy(plain, plain.data), x.ndim == 1)
    if x.format == "dia":
        return cls((data, x.offsets), x.shape)
    return cls._holding(_from_scipy(x, data), x.ndim == 1)


def triplets_of(operation: str, x: Any) -> Triplets:
    """The entries of any operand. A vector is one row."""
    found: Triplets = as_sparse(operation, x)._triplets
    return found


def made(format: str, matrix: bool, triplets: Triplets, is_vector: bool = False) -> Any:
    check_choice("sparse", "format", format, FORMATS)
    return CLASSES[format, matrix]._of(triplets, is_vector and not matrix)


def _at_most_matrix(operation: str, x: Array) -> Array:
    if x.ndim > 2:
        raise UnsupportedError(f"{operation}: a sparse array has one or two axes, unlike {describe(x)}.")
    return xp.reshape(x, (1, 1, *x.shape)[-2:])


def _from_scipy(x: Any, data: Any) -> Triplets:
    indices = x.coords if x.format == "coo" else (x.indices, x.indptr)
    if isinstance(data, Array):
        return _from_parts(x.format, x.format, data, indices, x.shape)
    parts, known = [data, *indices, np.array(x.shape)], _converted.get(id(x))
    if known is None or known[1].data.dtype != data.dtype or not all(map(np.array_equal, parts, known[0])):
        if known is None:
            weakref.finalize(x, _converted.pop, id(x))
        triplets = _from_parts(x.format, x.format, Array(np.array(data)), indices, x.shape)
        known = _converted[id(x)] = [triplets.data._value, *map(np.array, parts[1:])], triplets
    return known[1]


def _as_pair(operation: str, shape: Any) -> tuple[int, int]:
    sizes = as_shape(operation, shape)
    if len(sizes) not in (1, 2):
        raise UnsupportedError(f"{operation}: a sparse array has one or two axes, not shape {sizes}.")
    return (1, sizes[0]) if len(sizes) == 1 else (sizes[0], sizes[1])


def _extent(operation: str, index: Value) -> int:
    if isinstance(index, Tracer) or not index.size:
        raise ArgumentError(f"{operation}: the shape cannot be inferred from these indices. Pass shape.")
    return int(index.max()) + 1


def _expanded(operation: str, starts: Value, count: int) -> Value:
    """`entry_rows` of the user's `indptr`, which may be traced."""
    steps = Array(starts)
    is_valid = xp.all(xp.diff(steps) >= 0) & (steps[0] == 0) & (steps[-1] == count)
    require(operation, is_valid._value, f"indptr must rise from 0 to the number of entries, {count}.")
    if isinstance(starts, Tracer):
        return (xp.searchsorted(steps, xp.arange(count), side="right") - 1)._value
    return entry_rows(starts)


def _from_parts(operation: str, format: str, data: Array, parts: Any, shape: Any) -> Triplets:
    """From coordinates, or with a compressed `format` from `indices` and `indptr`."""
    indices = [as_indices(operation, part) for part in parts]
    if data.ndim != 1 or any(x.shape != data.shape for x in indices[: None if format == "coo" else 1]):
        raise ShapeError(f"{operation}: the data, {describe(data)}, must be a vector as long as its indices.")
    if len(indices) not in (1, 2):
        raise UnsupportedError(f"{operation}: a sparse array has one or two axes, not {len(indices)}.")
    if format == "coo":
        rows, cols = indices if len(indices) == 2 else (np.zeros(data.size, INT64), indices[0])
        sizes = [_extent(operation, index) for index in indices] if shape is None else shape
        return Triplets(Pattern.checked(operation, _as_pair(operation, sizes), rows, cols), data)
    (minor, starts), step = indices, -1 if format == "csc" else 1
    sizes = (
        (starts.size - 1, _extent(operation, minor)) if shape is None else _as_pair(operation, shape)[::step]
    )
    if starts.size != sizes[0] + 1:
        raise ShapeError(f"{operation}: indptr must have {sizes[0] + 1} elements, not {starts.size}.")
    rows, cols = (_expanded(operation, starts, data.size), minor)[::step]
    return Triplets(Pattern.checked(operation, _as_pair(operation, sizes[::step]), rows, cols), data)


def _diagonals(shape: tuple[int, int], offsets: Indices, width: int) -> tuple[Pattern, Indices]:
    """The pattern of the DIA format, and the position of each entry in its flattened data."""
    starts = np.maximum(offsets, 0)
    counts = np.maximum(np.minimum(shape[0] + offsets, min(shape[1], width)) - starts, 0)
    cols, which = runs(starts, counts), np.repeat(np.arange(len(offsets)), counts)
    return Pattern(shape, cols - offsets[which], cols), which * width + cols


class Storage:
    """The entries are `_data` at `_pattern`, or while they are being assigned to, in `_table`.

    The DIA format keeps its matrix of diagonals in `_data`, and has `_offsets`. A vector is held as one row.
    """

    format: ClassVar[str]
    _is_matrix: ClassVar[bool] = False
    # NumPy's and fandhe's operators leave the work to ours.
    __array_priority__ = 10.1

    _origin: Origin
    _pattern: Pattern
    _data: Any
    _table: Table | None = None
    _exposed: Array | None = None
    _offsets: tuple[int, ...] = ()
    _is_vector = False

    @classmethod
    def _blank(cls) -> Any:
        self = object.__new__(cls)
        self._origin = Origin(None)
        return self

    def _before_write(self) -> None:
        """Raises inside a traced function, such as the body of a loop, that did not make this matrix."""
        self._origin._check_local()

    def __init_subclass__(cls) -> None:
        pytree.register(cls, cls._split, cls._join)

    def __init__(
        self, arg1: Any, shape: Any = None, dtype: Any = None, copy: bool = False, *, maxprint: Any = None
    ) -> None:
        """From a dense or sparse array, a shape, or the tuples that SciPy takes.

        Without `copy`, it shares the data of an `Array` or of one of ours where SciPy would.
        """
        name, self._origin = type(self).__name__, Origin(None)
        if type(arg1) is not tuple:
            source = as_sparse(name, arg1)
            self._is_vector = source._is_vector and not self._is_matrix
            if source.format == self.format and source._table is None:
                self._pattern, self._data, self._offsets = (
                    source._pattern,
                    dense(name, source._data),
                    source._offsets,
                )
            else:
                self._store(source._triplets)
        elif all(hasattr(size, "__index__") and not xp.ndim(size) for size in arg1):
            self._is_vector = len(arg1) == 1 and not self._is_matrix
            self._store(Triplets.empty(_as_pair(name, arg1), np.float64 if dtype is None else dtype))
        else:
            self._from_tuple(name, dense(name, arg1[0]), arg1[1:], shape)
        if shape is not None and _as_pair(name, shape) != self._pattern.shape:
            raise ShapeError(f"{name}: shape {shape} is not that of the data, {self.shape}.")
        if dtype is not None and np.dtype(dtype) != self.dtype:
            self._data = xp.astype(self._data, dtype)
        elif not copy and self.format not in ("lil", "dok"):
            if isinstance(arg1, Storage) and arg1.format == self.format:
                self._share(arg1.data)
            elif type(arg1) is tuple and (len(arg1) == 3 or self.format in ("coo", "dia")):
                self._share(arg1[0])

    def _share(self, data: Any) -> None:
        if isinstance(data, Array) and data.shape == self._data.shape:
            self._data = self._exposed = data

    def _from_tuple(self, name: str, data: Array, rest: tuple[Any, ...], shape: Any) -> None:
        if len(rest) == 1 and self.format == "dia":
            offsets, data = as_indices(name, xp.atleast_1d(rest[0])), xp.atleast_2d(data)
            if shape is None or data.shape[:-1] != offsets.shape or len(set(offsets)) < len(offsets):
                raise ShapeError(f"{name}: pass a shape, and a distinct offset for each row of the data.")
            self._offsets, self._data = tuple(offsets.tolist()), data
            self._pattern = _diagonals(_as_pair(name, shape), offsets, data.shape[1])[0]
        elif len(rest) == 1 and self.format in ("coo", "csr", "csc"):
            self._is_vector = len(rest[0]) == 1 and not self._is_matrix
            self._store(_from_parts(name, "coo", data, rest[0], shape))
        elif len(rest) == 2 and self.format in ("csr", "csc"):
            self._is_vector = shape is not None and len(shape) == 1
            self._pattern, self._data = _from_parts(name, self.format, data, rest, shape)
        else:
            raise ArgumentError(f"{name}: a tuple of {len(rest) + 1} parts is not a form that it takes.")

    @classmethod
    def _holding(cls, triplets: Triplets, is_vector: bool) -> Any:
        """An instance with these very entries, which are in an order that the format allows."""
        self = cls._blank()
        self._pattern, self._data, self._is_vector = triplets.pattern, Array(triplets.data._value), is_vector
        return self

    @classmethod
    def _of(cls, triplets: Triplets, is_vector: bool) -> Any:
        self = cls._holding(triplets, is_vector)
        self._store(triplets)
        return self

    def _store(self, triplets: Triplets) -> None:
        if self.format == "dia":
            rows, cols = triplets.pattern.known()
            (offsets, which), width = np.unique(cols - rows, return_inverse=True), triplets.shape[1]
            self._offsets, data = (
                tuple(offsets.tolist()),
                summed((len(offsets), width), triplets.data, which, cols),
            )
            triplets = Triplets(_diagonals(triplets.shape, offsets, width)[0], data)
        elif self.format != "coo" and triplets.pattern.is_static:
            triplets = triplets.T.canonical().T if self.format == "csc" else triplets.canonical()
        self._pattern, self._data, self._table = triplets.pattern, Array(triplets.data._value), None

    def _settle(self) -> None:
        if self._table is not None:
            self._store(self._table.triplets())

    @property
    def _triplets(self) -> Triplets:
        self._settle()
        data = dense(self.format, self._data)
        if self.format == "dia" and data.ndim == 2:
            positions = _diagonals(self._pattern.shape, np.array(self._offsets, INT64), data.shape[1])[1]
            return Triplets(self._pattern, gathered(xp.ravel(data), positions)).without_zeros()
        if data.shape != (len(self._pattern),) or self.format == "dia":
            raise ShapeError(
                f"{type(self).__name__}: its data, {describe(data)}, do not fit its {len(self._pattern)} "
                "entries. Use a batch of matrices under fd.vmap."
            )
        return Triplets(self._pattern, data)

    def _like(self, triplets: Triplets, format: str | None = None) -> Any:
        return made(format or self.format, self._is_matrix, triplets, self._is_vector)

    def _with_data(self, data: Array) -> Any:
        """The same places and format, after `_settle`."""
        new = CLASSES[self.format, self._is_matrix]._holding(Triplets(self._pattern, data), self._is_vector)
        new._offsets = self._offsets
        return new

    def _dense_result(self, x: Array) -> Any:
        return Matrix(x) if self._is_matrix and x.ndim == 2 else x

    def _replace_values(self, change: Callable[[Value], Value]) -> None:
        self._data = Array(change(dense(self.format, self._data)._value))
        if self._table is not None:
            self._table.replace_values(change)

    def __reduce__(self) -> tuple[Any, ...]:
        leaves, static = self._split()
        return CLASSES[self.format, self._is_matrix]._join, (static, leaves)

    def _split(self) -> tuple[list[Any], Any]:
        self._settle()
        pattern, details = self._pattern, (self._is_vector, self._offsets)
        if pattern.is_static:
            return [self._data], (pattern, *details)
        return [self._data, Array(pattern.rows), Array(pattern.cols)], (pattern.shape, *details)

    @classmethod
    def _join(cls, static: Any, leaves: Any) -> Any:
        self = cls._blank()
        (pattern, self._is_vector, self._offsets), (self._data, *indices) = static, leaves
        self._pattern = Pattern(pattern, *(getattr(x, "_value", x) for x in indices)) if indices else pattern
        return self

    @property
    def data(self) -> Array:
        """The stored entries. They can be written to, or replaced."""
        if self.format in ("lil", "dok"):
            raise UnsupportedError(f"{type(self).__name__}: it has no lists of entries. Use tocsr().data.")
        self._settle()
        if not isinstance(self._data, Array):
            self._data = dense(self.format, self._data)
        data: Array = self._data
        if self._exposed is not data:
            # A loop must see a write to this handle as one to the matrix, however late it was made.
            self._exposed, data._version = data, min(data._version, self._origin._version)
        return data

    @data.setter
    def data(self, new: ArrayLike) -> None:
        self._before_write()
        data = new if isinstance(new, Array) else dense(self.format, new)
        if data.shape != self.data.shape:
            raise ShapeError(
                f"{type(self).__name__}: data of {describe(data)} cannot replace {describe(self.data)}."
            )
        self._data = self._exposed = data

    @property
    def shape(self) -> tuple[int, ...]:
        return self._pattern.shape[self._is_vector :]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> Any:
        return self._data.dtype

    @property
    def nnz(self) -> int:
        """The number of stored entries. A traced one is stored even if it is zero."""
        self._settle()
        return len(self._pattern)

    size = nnz

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of shape {self.shape}, with data {self._data!r}>"

    def __bool__(self) -> bool:
        return bool(self.toarray() if self._pattern.shape == (1, 1) else xp.zeros(2))

    def toarray(self, order: str | None = None, out: None = None) -> Array:
        """The dense array."""
        refuse("toarray", out=out)
        return xp.reshape(self._triplets.dense(), self.shape)

    def todense(self, order: str | None = None, out: None = None) -> Any:
        """The dense array, which for a `*_matrix` behaves as `np.matrix` does."""
        return self._dense_result(self.toarray(order, out))

    def copy(self) -> Any:
        self._settle()
        return self._with_data(dense(self.format, self._data))

    __copy__ = copy

    def asformat(self, format: str | None, copy: bool = False) -> Any:
        """The same matrix in another format. CSR and CSC sum duplicates."""
        if format in (None, self.format):
            return self.copy() if copy else self
        return self._like(self._triplets, "csr" if format == "bsr" else format)

    def astype(self, dtype: Any, casting: str = "unsafe", copy: bool = True) -> Any:
        self._settle()
        return self._with_data(dense(self.format, self._data).astype(dtype, casting=casting))

    def to_scipy(self) -> Any:
        """SciPy's array or matrix with the same format and entries, which must not be traced."""
        pattern, data = self._triplets
        module, kind = importlib.import_module("scipy.sparse"), "matrix" if self._is_matrix else "array"
        parts = np.array(concrete(data._value, "to_scipy()")), pattern.known()[self._is_vector :]
        return getattr(module, f"coo_{kind}")(parts, self.shape, copy=True).asformat(self.format)


def _converter(format: str) -> Callable[..., Any]:
    def convert(self: Storage, copy: bool = False) -> Any:
        return self.asformat(format, copy)

    return convert


for _format in FORMATS:
    setattr(Storage, f"to{_format}", _converter(_format))
