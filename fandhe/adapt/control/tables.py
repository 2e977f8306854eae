"""Lists and tuples that are read at a traced index."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from fandhe.adapt.values import weak
from fandhe.core.array import Array, WeakScalar
from fandhe.numpy.arrays.creation import asarray


def iterate(x: Any) -> Iterator[Any]:
    return iter(x)


def read(x: Any, index: Array) -> Any:
    if all(type(each) in (float, int, bool, WeakScalar) for each in x) and x:
        return weak(asarray(x)[index])
    return x[index]
