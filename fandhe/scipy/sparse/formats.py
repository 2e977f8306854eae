"""The public classes. Each is a pytree whose one leaf is its data, so a gradient has the same pattern."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from fandhe.core.array import Array
from fandhe.core.spec import Value
from fandhe.core.trace import Tracer
from fandhe.scipy.sparse.storage import CLASSES, is_matrix, issparse
from fandhe.scipy.sparse.subscripts import Subscripts

__all__ = [
    *("coo_array", "coo_matrix", "csc_array", "csc_matrix", "csr_array", "csr_matrix", "dia_array"),
    *(
        "dia_matrix",
        "dok_array",
        "dok_matrix",
        "isspmatrix",
        "lil_array",
        "lil_matrix",
        "sparray",
        "spmatrix",
    ),
]


class _Sparse(Subscripts):
    def _exported(self, index: Value) -> Any:
        """A copy that cannot be written to, as that would not change the matrix."""
        if isinstance(index, Tracer):
            return Array(index)
        copy = np.array(index, np.int32 if max(*self.shape, self.nnz) < 2**31 else np.int64)
        copy.flags.writeable = False
        return copy

    def sum_duplicates(self) -> None:
        whole = self._triplets
        self._store(whole.canonical() if self.format == "coo" and whole.pattern.is_static else whole)

    def eliminate_zeros(self) -> None:
        """Traced entries stay, since a zero may have a derivative."""
        self._store(self._triplets.without_zeros())


class sparray(_Sparse):
    """The base of the sparse arrays, whose `*` is elementwise."""


class spmatrix(_Sparse):
    """The base of the sparse matrices, whose `*` is the matrix product."""

    _is_matrix = True

    def getrow(self, i: int) -> Any:
        return self.asformat("csr")[i, :]

    def getcol(self, j: int) -> Any:
        return self.asformat(self._result_format)[:, j]

    def getH(self) -> Any:
        return self.conj().T

    def getformat(self) -> str:
        return self.format

    def get_shape(self) -> tuple[int, ...]:
        return self.shape

    def asfptype(self) -> Any:
        return self if self.dtype.kind in "fc" else self.astype(np.float64)

    def getnnz(self, axis: int | None = None) -> Any:
        if (along := self._along("getnnz", axis)) is None:
            return self.nnz
        return np.bincount(self._triplets.pattern.known()[1 - along], minlength=self.shape[1 - along])


class _Coordinates(_Sparse):
    format = "coo"
    row = property(lambda self: self._exported(self._triplets.pattern.rows))
    col = property(lambda self: self._exported(self._triplets.pattern.cols))
    coords = property(lambda self: (self.row, self.col)[self._is_vector :])


class _Compressed(_Sparse):
    @property
    def _by_major_axis(self) -> Any:
        self._settle()
        return self._pattern if self.format == "csr" else self._pattern.transposed

    indices = property(lambda self: self._exported(self._by_major_axis.known()[1]))
    indptr = property(lambda self: self._exported(self._by_major_axis.row_starts))
    has_canonical_format = has_sorted_indices = property(lambda self: self._by_major_axis.is_canonical)
    sort_indices = _Sparse.sum_duplicates

    def sorted_indices(self) -> Any:
        return self._like(self._triplets)


class _Diagonals(_Sparse):
    format = "dia"

    @property
    def offsets(self) -> Any:
        self._settle()
        return self._exported(np.array(self._offsets))


class _Keys(_Sparse):
    format = "dok"

    def keys(self) -> list[Any]:
        indices = [index.tolist() for index in self._triplets.pattern.known()]
        return indices[1] if self._is_vector else list(zip(*indices, strict=True))

    def values(self) -> Iterator[Array]:
        return iter(self._triplets.data)

    def items(self) -> Iterator[tuple[Any, Array]]:
        return zip(self.keys(), self.values(), strict=True)

    def __len__(self) -> int:
        return self.nnz

    def __contains__(self, key: Any) -> bool:
        return key in self.keys() if self._is_vector else key[1] in self._opened().row(key[0])

    def get(self, key: Any, default: Any = 0.0) -> Any:
        return default if key not in self else self[key]  # noqa: SIM401


class coo_array(sparray, _Coordinates):
    """Entries and their coordinates: `coo_array((data, (row, col)), shape)`. Duplicates add up.

    >>> coo_array(([1.0, 2.0, 4.0], ([0, 1, 0], [0, 1, 0]))) @ np.ones(2)
    Array([5., 2.], dtype=float64)
    """


class csr_array(sparray, _Compressed):
    """Compressed rows: `csr_array((data, indices, indptr), shape)`, or the arguments of `coo_array`."""

    format = "csr"


class csc_array(sparray, _Compressed):
    """`csr_array`, by columns."""

    format = "csc"


class dia_array(sparray, _Diagonals):
    """Diagonals: `dia_array((data, offsets), shape)`, where `data[k, j]` is in column `j`."""


class lil_array(sparray):
    """An array to fill by assignment, which takes constant time for an entry or a small block."""

    format = "lil"


class dok_array(sparray, _Keys):
    """`lil_array`, with the `keys`, `values`, `items` and `get` of a dictionary."""


class coo_matrix(spmatrix, _Coordinates):
    """`coo_array` as an `spmatrix`."""


class csr_matrix(spmatrix, _Compressed):
    """`csr_array` as an `spmatrix`."""

    format = "csr"


class csc_matrix(spmatrix, _Compressed):
    """`csc_array` as an `spmatrix`."""

    format = "csc"


class dia_matrix(spmatrix, _Diagonals):
    """`dia_array` as an `spmatrix`."""


class lil_matrix(spmatrix):
    """`lil_array` as an `spmatrix`."""

    format = "lil"


class dok_matrix(spmatrix, _Keys):
    """`dok_array` as an `spmatrix`."""


def isspmatrix(x: Any) -> bool:
    """Whether `x` is a sparse matrix rather than an array, of fandhe's or of SciPy's."""
    return issparse(x) and is_matrix(x)


CLASSES.update(
    {(cls.format, cls._is_matrix): cls for base in (sparray, spmatrix) for cls in base.__subclasses__()}
)
