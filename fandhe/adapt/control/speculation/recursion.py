"""Recursion whose depth depends on traced values. It is traced to a bounded depth, and raises below that."""

from __future__ import annotations

import collections
import sys
import traceback
from collections.abc import Iterable
from dataclasses import dataclass
from types import CodeType, FrameType

from fandhe.adapt.rewrite import is_function
from fandhe.adapt.staging import PathError, thread
from fandhe.core.errors import UnsupportedError

# The depths to try. A function gets the first at which it records at most `_BUDGET` operations, or the last.
_DEPTHS = (8, 5, 3, 2)
_BUDGET = 300


@dataclass
class _Bound:
    # An index into `_DEPTHS`, and the operations that the outermost call has recorded so far.
    place: int = 0
    size: int = 0


def _bounds() -> dict[CodeType, _Bound]:
    return thread.memory.setdefault(_Bound, {})  # type: ignore[no-any-return]


def repeated(frames: Iterable[tuple[FrameType, int]]) -> CodeType | None:
    """The function that recurses in the inner half of these frames, which begin with the innermost."""
    adapted = [frame.f_code for frame, _ in frames if is_function(frame.f_code)]
    counts = collections.Counter(adapted[: len(adapted) // 2 + 1])
    return next((code for code, count in counts.most_common(1) if count > 1), None)


def shorten(code: CodeType | None) -> bool:
    """Bounds the depth of a function, or lowers its bound. Returns whether there was one left to try."""
    bounds = _bounds()
    place = bounds[code].place + 1 if code in bounds else 0
    if code is None or place == len(_DEPTHS):
        return False
    bounds[code] = _Bound(place)
    return True


def enter(boundary: CodeType) -> list[CodeType]:
    """Comes before an attempt, and returns the bounded functions that it is in.

    Only calls under a traced condition count, which are those below a frame that runs `boundary`.
    """
    if not (bounds := _bounds()):
        return []
    codes = [frame.f_code for frame, _ in traceback.walk_stack(sys._getframe())][::-1]
    ids, inside = list(map(id, codes)), []
    for code, bound in bounds.items():
        below = ids[ids.index(id(code)) :] if id(code) in ids else []
        if id(boundary) not in below:
            bound.size = 0
        elif below[below.index(id(boundary)) :].count(id(code)) <= (depth := _DEPTHS[bound.place]):
            inside.append(code)
        else:
            raise PathError(
                UnsupportedError(
                    f"adapt: {code.co_name} calls itself more than {depth} levels deep for these values. A "
                    "recursion whose depth depends on traced values is compiled only that far. Write it as a "
                    "`while` loop, with an array as its stack if it needs one."
                )
            )
    return inside


def outgrows(inside: list[CodeType], size: int) -> bool:
    """Counts an attempt's operations. Returns whether that has lowered the bound of a function."""
    for code in inside:
        bound = _bounds()[code]
        bound.size += size
        if bound.size > _BUDGET and shorten(code):
            return True
    return False
