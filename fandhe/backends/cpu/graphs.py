"""The native library's routines for sparsity patterns: a store of sets, and graph colourings."""

from __future__ import annotations

from typing import Any, Self

import numpy as np

from fandhe.backends.cpu.library import load

NDArray = np.ndarray[Any, Any]


def _pointer(x: NDArray) -> Any:
    return load()[0].from_buffer(f"{x.dtype.name}_t[]", x)


class SetStore:
    """While it is open, this thread's operations on sets use it. Set `k + 1` holds the input `k` alone."""

    def __init__(self, inputs: int) -> None:
        self.inputs = inputs

    def __enter__(self) -> Self:
        lib = load()[1]
        self._sets = lib.fd_new_sets(self.inputs)
        if not self._sets:
            raise MemoryError(f"sparsity: no memory for {self.inputs} inputs.")
        self._outer = lib.fd_use_sets(self._sets)
        return self

    def __exit__(self, *exception: object) -> None:
        lib = load()[1]
        lib.fd_use_sets(self._outer)
        lib.fd_free_sets(self._sets)

    def expand(self, ids: NDArray, limit: int) -> tuple[NDArray, NDArray] | None:
        """The members of the sets, and where each set starts. None if there are more than `limit`."""
        (ffi, lib), ids = load(), np.ascontiguousarray(ids, np.int32)
        starts = np.empty(ids.size + 1, np.int64)
        given = self._sets, _pointer(ids), ids.size, limit, _pointer(starts)
        if lib.fd_expand_sets(*given, ffi.NULL):
            return None
        members = np.empty(starts[-1], np.int32)
        return None if lib.fd_expand_sets(*given, _pointer(members)) else (members, starts.astype(np.int32))

    def interactions(self) -> tuple[NDArray, NDArray]:
        """The pairs of sets that have interacted, without repeats."""
        ffi, lib = load()
        count = ffi.new("int64_t *")
        address = lib.fd_interactions(self._sets, count)
        pairs = np.sort(np.frombuffer(ffi.buffer(address, 8 * count[0]) if count[0] else b"", np.int64))
        pairs = pairs[np.diff(pairs, prepend=-1) != 0]
        return pairs >> 32, pairs & 0xFFFFFFFF


def _graph(matrix: Any) -> tuple[Any, Any]:
    return _pointer(matrix.indptr.astype(np.int32)), _pointer(matrix.indices.astype(np.int32))


def _unset(count: int) -> NDArray:
    return np.full(count, -1, np.int32)


def colour_columns(rows: Any, columns: Any, order: NDArray) -> NDArray:
    """Colours for the columns in `order`, which differ within each row. It takes a matrix as CSR and CSC."""
    colours, order = _unset(rows.shape[1]), order.astype(np.int32)
    scratch = _pointer(_unset(order.size + 1))
    load()[1].fd_colour_columns(
        _graph(columns), _graph(rows), _pointer(order), order.size, _pointer(colours), scratch
    )
    return colours


def colour_stars(graph: Any, mirrors: NDArray, order: NDArray) -> NDArray:
    """Colours for the vertices in `order`, of which neighbours have two, and any path of four has three.

    `graph` is a symmetric CSR matrix with no diagonal, and `mirrors` has the place of each entry's transpose.
    """
    colours = _unset(graph.shape[0])
    scratch = _unset(order.size + 1), _unset(order.size + 1), np.zeros(graph.nnz, np.int32)
    arrays = map(_pointer, (mirrors.astype(np.int32), order.astype(np.int32)))
    load()[1].fd_colour_stars(_graph(graph), *arrays, order.size, *map(_pointer, (colours, *scratch)))
    return colours
