"""Calls SciPy's SuperLU, and keeps the latest factors so that derivatives and later solves find them."""

from __future__ import annotations

import importlib
import threading
from typing import Any, NamedTuple

import numpy as np

from fandhe.core.errors import UnsupportedError
from fandhe.core.spec import Value

# The factors of the last matrix are kept, and older ones while all have at most this many entries.
_MOST_ENTRIES, _MOST_MATRICES = 1 << 23, 256


class _Kept(NamedTuple):
    key: tuple[Any, ...]
    arrays: tuple[Value, ...]
    factors: Any
    entries: int


_kept: list[_Kept] = []
_lock = threading.Lock()


def factorise(function: str, options: tuple[tuple[str, Any], ...], size: int, *arrays: Value) -> Any:
    """The result of `splu` or `spilu` for the data, the rows and the columns, or None if that is singular."""
    key = function, options, size, arrays[0].shape, arrays[0].dtype, arrays[0].sum()
    with _lock:
        for position, each in reversed(list(enumerate(_kept))):
            if each.key == key and all(map(np.array_equal, arrays, each.arrays)):
                _kept.append(_kept.pop(position))
                return each.factors
    if not np.isfinite(arrays[0]).all():
        return None
    try:
        sparse, solvers = map(importlib.import_module, ("scipy.sparse", "scipy.sparse.linalg"))
    except ImportError:
        raise UnsupportedError(f"{function}: this matrix needs SciPy's SuperLU. Install scipy.") from None
    data, rows, cols = copies = tuple(map(np.array, arrays))
    matrix = sparse.csc_array((data, (rows.astype(np.intc), cols.astype(np.intc))), (size, size))
    keywords = {name: dict(x) if name == "options" else x for name, x in options}
    try:
        factors = getattr(solvers, function)(matrix, **keywords)
    except RuntimeError as error:
        if "singular" not in str(error):
            raise
        return None
    with _lock:
        _kept.append(_Kept(key, copies, factors, factors.nnz + 2 * data.size))
        while len(_kept) > _MOST_MATRICES or (
            _kept[1:] and sum(each.entries for each in _kept) > _MOST_ENTRIES
        ):
            del _kept[0]
    return factors


def substitute(factors: Any, b: Value, adjoint: bool) -> Value:
    """Without factors the solution is NaN, except in the columns where `b` is zero."""
    if factors is None:
        return np.where(b.any(0), np.nan, np.zeros_like(b))
    return factors.solve(b, "H" if adjoint else "N")
