"""Gives `call` and `scan` kernels that compile their tapes, for when they run op by op."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from fandhe.backends import can_compile, executable
from fandhe.control.call import call_p
from fandhe.control.scan import scan_p
from fandhe.core.primitive import watcher
from fandhe.core.spec import Value
from fandhe.core.tape import Tape, record, tapes_in

# What compiling costs, at all and for each equation, in units of replaying one equation (about 3 us).
_COMPILING, _COMPILING_EACH = 30_000, 500


def _size_and_work(tapes: Iterable[Tape]) -> tuple[int, int]:
    """How many equations the tapes hold at any depth, and about how many a replay runs."""
    size = work = 0
    for equation in (equation for tape in tapes for equation in tape.equations):
        inner_size, inner_work = _size_and_work(tapes_in(equation.params))
        size += 1 + inner_size
        work += 1 + inner_work * (equation.params["length"] if equation.primitive is scan_p else 1)
    return size, work


def _run_scan(*args: Value, **params: Any) -> list[Value]:
    """A loop is compiled if that takes less time than replaying its body would."""
    size, work = _size_and_work([params["body"]])
    if params["length"] * work < _COMPILING + size * _COMPILING_EACH or watcher() or not can_compile():
        return scan_p.evaluate(*args, **params)
    return executable(record("scan", lambda *values: scan_p(*values, **params), args)[0])(args)


scan_p.kernel = _run_scan
call_p.kernel = lambda *args, tape: executable(tape)(args)
