"""Checks on the elements of an argument, which hold also when it is compiled or batched."""

from __future__ import annotations

from fandhe.core.dtypes import INT64
from fandhe.core.errors import ArgumentError
from fandhe.core.spec import Value
from fandhe.primitives.elementwise import convert
from fandhe.primitives.indexing import check_range_p
from fandhe.primitives.reduction import prod_p


def require(operation: str, holds: Value, advice: str, error: type[Exception] = ArgumentError) -> None:
    """Raises `error` unless the boolean `holds` is true everywhere."""
    every = prod_p(holds, axes=tuple(range(holds.ndim))) if holds.shape else holds
    check_range_p(convert(every, INT64), low=1, high=2, error=error, message=f"{operation}: {advice}")
