"""Progress bars for loops. A loop runs in blocks of steps, and calls Python only between them.

The loop over one block is then compiled exactly as the whole would have been.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from fandhe.control import step_cost
from fandhe.control.for_loop import for_values
from fandhe.control.side_effects import progress_p
from fandhe.control.while_loop import Part, while_values
from fandhe.core.dtypes import INT64
from fandhe.core.errors import DTypeError
from fandhe.core.spec import Value
from fandhe.core.tape import Tape
from fandhe.interpreters.flags import Values
from fandhe.primitives.arithmetic import floor_divide, maximum, minimum

# The elements that a block computes, which takes a few milliseconds. An update takes a few microseconds.
_BLOCK_WORK = 1 << 22
# A loop of known length has at least this many blocks, in case its steps cost more than they seem to.
_BLOCKS = 100
# What a step counts for if it has a loop whose length is not known.
_UNKNOWN_WORK = 1 << 14


class Bar:
    """The bar of one loop. A compiled function shows it again at each call, in any thread."""

    def __init__(self, label: str | None) -> None:
        self._label, self._shown = label, dict[int, Any]()

    def __repr__(self) -> str:
        return f"bar({self._label!r})"

    def _open(self, values: Values) -> None:
        from tqdm.auto import tqdm

        self._close(())
        total = max(int(values[0]), 0) if values else None
        self._shown[threading.get_ident()] = tqdm(total=total, desc=self._label, unit="step")

    def _move(self, values: Values) -> None:
        if (bar := self._shown.get(threading.get_ident())) is not None:
            bar.update(max(int(values[0]) - bar.n, 0))

    def _close(self, values: Values) -> None:
        if (bar := self._shown.pop(threading.get_ident(), None)) is not None:
            bar.close()

    def reach(self, steps: Value) -> None:
        """Has the program show that it has taken this many steps."""
        progress_p(np.int64(steps) if type(steps) is int else steps, host=self._move)


@contextmanager
def showing(operation: str, progress: bool | str, total: Value | None = None) -> Iterator[Bar | None]:
    """Puts the bar that a loop's `progress` asks for round the code in the block."""
    if not isinstance(progress, (bool, str)):
        raise DTypeError(f"{operation}: progress must be True, False or a label, not {progress!r}.")
    if progress is False:
        yield None
        return
    bar = Bar(None if progress is True else progress)
    progress_p(*([] if total is None else [np.int64(total) if type(total) is int else total]), host=bar._open)
    try:
        yield bar
    except BaseException:
        bar._close(())
        raise
    progress_p(host=bar._close)


def _steps_per_block(body: Tape) -> int:
    work = step_cost.work(body) + _UNKNOWN_WORK * step_cost.has_loops(body)
    return max(1, _BLOCK_WORK // (work + 1))


def block_length(body: Tape, length: int) -> int:
    """The steps in a block of a scan. With none left over, the body is compiled only once."""
    most = max(1, min(_steps_per_block(body), length // _BLOCKS))
    return next((size for size in range(most, max(most // 4, most - 10_000), -1) if length % size == 0), most)


def counted(
    bar: Bar, body: Tape, step: Callable[[Value, Values], Values], count: Value, carry: Values
) -> list[Value]:
    """`for_values`, with updates. `step` runs `body`."""
    size = minimum(
        maximum(floor_divide(count, np.int64(_BLOCKS)), np.int64(1)), np.int64(_steps_per_block(body))
    )

    def block(k: Value, state: Values) -> list[Value]:
        steps = minimum(size, count - k * size)
        outs = for_values(lambda i, values: step(k * size + i, values), steps, state)
        bar.reach(k * size + steps)
        return outs

    return for_values(block, floor_divide(count - 1, size) + 1, carry)


def conditional(
    bar: Bar,
    body: Tape,
    done: int,
    holds: Part,
    step: Part,
    consts: Values,
    carry: Values,
    limit: int | None,
    first: Value | None,
) -> list[Value]:
    """`while_values`, with updates, for a loop that has taken `done` steps. `step` runs `body`."""
    largest = _steps_per_block(body)

    def advance(_: Values, state: Values) -> list[Value]:
        new = list(step(consts, state[2:]))
        return [*holds(consts, new), state[1] + 1, *new]

    def block(_: Values, state: Values) -> list[Value]:
        # Blocks start short, so that the bar moves early even if steps cost more than they seem to.
        end = state[1] + minimum(floor_divide(state[1], np.int64(8)) + 1, np.int64(largest))
        bound = None if limit is None else min(limit // 8 + 1, largest)
        outs = while_values(functools.partial(_within, end), advance, (), state, bound)
        bar.reach(outs[1])
        return outs

    start = [*(holds(consts, carry) if first is None else [first]), np.array(done, INT64), *carry]
    # Each block is an eighth longer than the last until they are `largest`, so there are few of those.
    blocks = None if limit is None else min(limit, 8 * (limit.bit_length() + 1) + limit // largest)
    return while_values(lambda _, state: state[:1], block, (), start, blocks)[2:]


def _within(end: Value, _: Values, state: Values) -> list[Value]:
    return [state[0] & (state[1] < end)]
