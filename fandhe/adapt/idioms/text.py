"""Text has no derivative, so a traced number that was made into text may not be read back from it."""

from __future__ import annotations

import decimal
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from fandhe.adapt import escapes, refusals
from fandhe.adapt.escapes import PRINTING
from fandhe.adapt.shadows import reaches_traced
from fandhe.adapt.values import arrays_in
from fandhe.core.errors import TracerConversionError

_FINE_DIGITS = range(8, 17)
_FLOAT = re.compile(r"(?<![\d.])(?:\d+\.\d*(?:e[-+]?\d+)?|\d+e[-+]\d+)")
_UNKNOWN = "] traced by "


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


def note_printed(number: Any) -> None:
    """Records that a traced number may be made into text, with all of its digits or most of them."""
    if (record := escapes.current()) is not None:
        number = number.item() if isinstance(number, (np.ndarray, np.generic)) else number
        record.printed.add(number)
        if type(number) is float:
            record.printed.update(float(f"{number:.{digits}g}") for digits in _FINE_DIGITS)
        PRINTING.add(record)


def note_unknown() -> None:
    """Records that a value with no number to show, under `jit` or `vmap`, may be made into text."""
    if (record := escapes.current()) is not None:
        PRINTING.add(record)


def _error(reader: str, shown: Any) -> Exception:
    return TracerConversionError(
        f"{reader} would drop the derivative of the traced value that the text for {shown} was made "
        "from. Use the value itself, or round(x, digits) if it is meant to be rounded."
    )


def _check_known(reader: str, text: Any) -> None:
    if PRINTING and _UNKNOWN in (text if isinstance(text, str) else repr(text)):
        raise TracerConversionError(
            f"{reader} got the text of a value that is traced by jit or vmap, and so has no number to show. "
            "Use the value itself."
        )


def parse(reader: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """What `reader` makes of text, unless that has the numbers of traced values.

    A table may have a round number in common with those by chance, but not a whole column or many digits.
    """
    _check_known(reader.__name__, getattr(reader, "__self__", None) if reader.__name__ == "astype" else args)
    result = reader(*args, **kwargs)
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
        raise _error(reader.__name__, found[0])
    return result


def _printed_in(text: Any) -> str | None:
    """The first literal in a string, or in a tuple of them, that is the text of a traced number."""
    if type(text) is tuple:
        return next(filter(None, map(_printed_in, text)), None)
    if not isinstance(text, str) or (record := escapes.current()) is None or record not in PRINTING:
        return None
    if _UNKNOWN in text:
        return "a traced value"
    return next(
        (x for x in _FLOAT.findall(text) if not record.printed.isdisjoint((float(x), -float(x)))), None
    )


def check_program(reader: str, text: Any) -> None:
    """Raises if a traced number was written into `text`, which is about to be evaluated."""
    if PRINTING and (found := _printed_in(text)):
        raise _error(reader, found)


def decimal_number(*args: Any, **kwargs: Any) -> Any:
    check_program("Decimal", args)
    return refusals.call_opaque(decimal.Decimal, refusals.COMPILED, *args, **kwargs)


def note_key(entries: dict[Any, Any], key: Any) -> None:
    """Records a store under a key that is made of the text of a traced number."""
    if _printed_in(key) and (record := escapes.current()) is not None:
        record.cached[id(entries), key] = entries


def check_key(entries: dict[Any, Any], key: Any, is_test: bool) -> None:
    """Raises if `entries` is a cache, about to answer for a traced number by its text.

    A result that this call has stored may be read back, but not in place of computing it again.
    """
    if not _printed_in(key) or not _has_floats(dict.get(entries, key)):
        return
    record = escapes.current()
    is_new = (record and (id(entries), key) in record.cached) or reaches_traced(dict.get(entries, key))
    if is_test or not is_new:
        raise refusals.cache_error()


def _has_floats(x: Any) -> bool:
    return bool(arrays_in(x) or _numbers(x))
