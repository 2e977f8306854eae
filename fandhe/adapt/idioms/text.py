"""Text has no derivative, so a traced number that was made into text may not be read back from it."""

from __future__ import annotations

from typing import Any

import numpy as np

from fandhe.adapt import escapes
from fandhe.core.errors import TracerConversionError


def is_text(x: Any) -> bool:
    """Whether `x` is a string, or a sequence or an array that starts with one."""
    while isinstance(x, (list, tuple)) and x:
        x = x[0]
    return isinstance(x, (str, bytes)) or (isinstance(x, np.ndarray) and x.dtype.kind in "SUT")


def _numbers(x: Any) -> list[Any]:
    if isinstance(x, np.ndarray):
        return _numbers(x.tolist()) if x.dtype.kind in "fcV" else []
    if isinstance(x, (list, tuple, dict)):
        return [each for part in (x.values() if isinstance(x, dict) else x) for each in _numbers(part)]
    return [x] if isinstance(x, (float, complex, np.inexact)) else []


def parsed(reader: str, result: Any) -> Any:
    """`result`, which was read from text, unless it has the numbers of traced values.

    A table may have a round number in common with those by chance, but not a whole column or many digits.
    """
    record = escapes.current()
    if record is None or not record.printed:
        return result
    numbers = _numbers(result)
    found = [x for x in numbers if x in record.printed]
    is_table = isinstance(result, np.ndarray) and result.ndim == 2
    columns = [numbers, *(map(_numbers, [*result, *result.T]) if found and is_table else ())]
    if found and (
        len(found) == len(numbers)
        or any(len(column) > 1 and record.printed.issuperset(column) for column in columns)
        or any(complex(f"{x:.6g}") != x for x in found)
    ):
        raise TracerConversionError(
            f"{reader} would drop the derivative of the traced value that the text for {found[0]} was made "
            "from. Use the value itself, or round(x, digits) if it is meant to be rounded."
        )
    return result
