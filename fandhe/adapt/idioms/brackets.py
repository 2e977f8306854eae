"""Tells from the values that a variable takes in a loop whether it is an end, or the middle, of a bracket.

Bisection, golden-section search and their kin shrink a bracket by a fixed factor in each step. So a variable
stays where it is, or moves by an amount that only the number of the step decides. Which it does, and in which
direction, follows no pattern. An iteration that converges, or a line search, always goes on in the same way.

`advanced` has no branches and makes no NaN, so that Python and compiled loops can share it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

# A search's depth is the number of halvings that would shrink its bracket as much. A shallower one than the
# first is a choice among a few cases. One between the two may be a first guess, which later steps refine.
DOUBTFUL, CERTAIN = 6.5, 13.5
# Past this depth, rounding errors may upset the sizes of the moves.
_SETTLED = 23.5
# The halvings in one step: from a factor of 0.7, just over that of a ternary search, to one of 0.2.
_SLOWEST, _FASTEST = 0.5, 2.4
# Rates are equal if they are this close. The first counts twice towards the matches that rule out chance.
_EXACT, _ROUGH, _MATCHES = 1e-6, 0.02, 4
# A move of fewer units in the last place is too coarse to compare.
NOISE = 256
# Larger numbers stand for an open end.
LARGEST = 1e300
# More steps than it takes to halve that to nothing.
MOST_STEPS = 2200


class Operations(NamedTuple):
    where: Callable[..., Any]
    log2: Callable[..., Any]
    abs: Callable[..., Any]


PYTHON = Operations(lambda flag, a, b: a if flag else b, math.log2, abs)


class Track(NamedTuple):
    """What a number has done so far. All are floats. A run is a series of moves that shrink at one rate."""

    value: Any
    # The last move, its `log2`, and the steps since then.
    move: Any = 0.0
    level: Any = 0.0
    idle: Any = 0.0
    # The halvings per step, and the steps, from the move before that. They are negative steps if it turned.
    rate: Any = 0.0
    stride: Any = 0.0
    # Of the current run: its depth, its equal rates, and how often its strides differ. That starts from -1
    # after other moves: a safeguard may leave a root that Newton's method has found, and turn back to it.
    depth: Any = 0.0
    matches: Any = 0.0
    irregular: Any = 0.0
    # Whether it let a step pass before its first move, and has been in one run since.
    waited: Any = 0.0
    # The depth of the last run that a smaller move ended, as a step of Newton's method does.
    overtaken: Any = 0.0


def advanced(old: Track, value: Any, noise: float, ops: Operations) -> Track:
    """The track after one more step. `value` is finite, and `noise` is relative to it."""
    where, size, move, steps = ops.where, ops.abs, value - old.value, old.idle + 1
    moves = (size(move) > noise * size(value)) & (old.depth < _SETTLED)
    is_first, level = old.move == 0, ops.log2(where(moves, size(move), 1.0))
    halvings = where(is_first, 0.0, old.level - level)
    rate, stride = halvings / steps, where((move > 0) == (old.move > 0), steps, -steps)
    shrinks, error = (rate > _SLOWEST) & (rate < _FASTEST), size(rate - old.rate)
    goes_on = shrinks & (error < _ROUGH)
    is_overtaken = (error >= _ROUGH) & (halvings > 0) & (old.matches > 0)
    irregular = where(stride == old.stride, old.irregular, old.irregular + 1)
    new = (
        where(goes_on, old.depth + halvings, where(shrinks, halvings + 1, 0.0)),
        where(goes_on, where(error < _EXACT, old.matches + 2, old.matches + 1), 0.0),
        where(goes_on, irregular, where(old.rate == 0, 0.0, -1.0)),
        where(is_first & (steps > 1), 1.0, where(goes_on | (shrinks & (old.rate == 0)), old.waited, 0.0)),
        where(is_overtaken, old.depth + old.rate * old.idle, old.overtaken),
    )
    pairs = zip((move, level, 0.0, rate, stride, *new), old._replace(idle=steps)[1:], strict=True)
    return Track(value, *(where(moves, a, b) for a, b in pairs))


def has_run(values: Sequence[Any]) -> bool:
    """A quick test that the values of a number must pass for a track of them to have any `matches`."""
    last, level, rate = 0, math.nan, math.nan
    for step in range(1, len(values)):
        before, after = values[step - 1], values[step]
        if before != after and abs(before) < LARGEST and abs(after) < LARGEST:
            new = (level - (level := math.log2(abs(after - before) or 1))) / (step - last)
            if _SLOWEST < new < _FASTEST and abs(new - rate) < _ROUGH:
                return True
            last, rate = step, new
    return False


def depth_of(track: Track, is_closed: Any, ops: Operations) -> Any:
    """The depth of the search that the number is part of, or 0.

    The steps to a root at a half or a third of its bracket do follow a pattern. Those count if the number
    `is_closed`: if nothing but branches can have brought a derivative to it.
    """
    has_halved = is_closed & (ops.abs(track.rate - 1) < _EXACT) & ((track.waited > 0) | (track.stride < 0))
    return ops.where(((track.irregular > 0) | has_halved) & (track.matches >= _MATCHES), track.depth, 0.0)


def unrecovered(depth: Any, overtaken: Any, ops: Operations) -> Any:
    """The greatest `depth` of a loop's numbers, or 0 if another method took over when it was that deep."""
    return ops.where((depth < overtaken + 2) & (depth < _SETTLED), 0.0, depth)


def places(size: int) -> list[int]:
    """The elements of an array that are tracked."""
    return list(range(size)) if size <= 4 else [0, size // 2, size - 1]
