"""Has a compiled loop refuse a derivative if, when it ran, a bracket closed in on a root.

A loop that may have a bracket counts the moves of it that shrink. If there are enough, the derivative runs
the loop again, with tracks. Nothing else reads the count, so a program that takes no derivative loses it.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import CodeType
from typing import Any

import numpy as np

from fandhe.adapt import refusals
from fandhe.adapt.control import emission
from fandhe.adapt.control.brackets import candidates
from fandhe.adapt.control.raising import call_host
from fandhe.adapt.control.speculation.state import Variables
from fandhe.adapt.idioms import brackets
from fandhe.adapt.idioms.bisection import Watch, thread
from fandhe.adapt.idioms.brackets import Track
from fandhe.adapt.shadows import live
from fandhe.control.scan import scan_values
from fandhe.control.switch import switch_values
from fandhe.core.array import Array, WeakScalar
from fandhe.core.dtypes import INT64
from fandhe.core.errors import TracerConversionError
from fandhe.core.primitive import Flags
from fandhe.core.spec import Value
from fandhe.core.tape import record
from fandhe.core.trace import Tracer
from fandhe.core.tracebacks import SourceLine
from fandhe.interpreters.flags import Values, groups
from fandhe.interpreters.squares.trace import elements
from fandhe.primitives import concatenation
from fandhe.primitives.arithmetic import absolute, maximum, stop_gradient
from fandhe.primitives.checks import forbid
from fandhe.primitives.elementwise import convert, where
from fandhe.primitives.indexing import cut
from fandhe.primitives.transcendental import log2
from fandhe.transforms.custom import custom_jvp

Update = Callable[[Values, Values, Values], list[Value]]

# A search that is deep enough to be doubtful has at least this many moves that shrink.
_FEWEST_SHRINKS = 3
_FIELDS = len(Track._fields)


def _operations(like: Value) -> brackets.Operations:
    def select(flag: Value, *sides: Any) -> Value:
        return where(flag, *(np.asarray(x, like.dtype) if type(x) is float else x for x in sides))

    return brackets.Operations(select, log2, absolute)


def _samples(x: Value) -> list[Value]:
    """The elements that are tracked, as finite scalars with no derivative."""
    found = []
    for place in brackets.places(x.size):
        element = x
        for i in np.unravel_index(place, x.shape):
            element = cut(element, 0, int(i))
        element = stop_gradient(element)
        found.append(where(absolute(element) < np.finfo(x.dtype).max / 4, element, np.zeros((), x.dtype)))
    return found


def _started(values: Values) -> list[Value]:
    """The fields of a track for each value, in one list."""
    return [x for value in values for x in (value, *[np.zeros((), value.dtype)] * (_FIELDS - 1))]


def _tracks(fields: Values) -> list[Track]:
    return [Track(*fields[i : i + _FIELDS]) for i in range(0, len(fields), _FIELDS)]


def _advanced(fields: Values, values: Values) -> list[Value]:
    found: list[Value] = []
    for track, x in zip(_tracks(fields), values, strict=True):
        found += brackets.advanced(track, x, brackets.NOISE * float(np.finfo(x.dtype).eps), _operations(x))
    return found


def _depth(fields: Values, closed: Sequence[Any]) -> Value:
    depth = overtaken = np.zeros((), np.float32)
    for track, flag in zip(_tracks(fields), closed, strict=True):
        depth = maximum(depth, convert(brackets.depth_of(track, flag, _operations(track.value)), depth.dtype))
        overtaken = maximum(overtaken, convert(track.overtaken, depth.dtype))
    return brackets.unrecovered(depth, overtaken, _operations(depth))


def _check(depth: Value, code: CodeType) -> None:
    name, line = code.co_qualname, SourceLine(code.co_filename, code.co_firstlineno, code.co_name)

    def host(values: Sequence[Value], _: Any) -> list[Value]:
        if brackets.DOUBTFUL <= values[0] < brackets.CERTAIN:
            refusals.warn_of_bisection(name, line)
        return [np.zeros((), INT64)]

    def warn() -> list[Value]:
        call_host(host, [depth], is_doubtful, None)
        return []

    forbid(depth >= brackets.CERTAIN, str(refusals.bisection_error(name, line)), TracerConversionError)
    switch_values(is_doubtful := depth >= brackets.DOUBTFUL, [list, warn], [])


def _extended(loop: emission.Loop, ends: Iterable[int], start: Values, update: Update) -> emission.Loop:
    """`loop` with more carries, which `update` advances by the samples from before and after a step."""
    size = len(loop.start)

    def step(k: Value, *carry: Value) -> list[Value]:
        before = [x for i in ends for x in _samples(carry[i])]
        new = loop.body(*loop.consts, k, *carry[:size])
        return [*new, *update(carry[size:], before, [x for i in ends for x in _samples(new[i])])]

    body, consts = record("for", step, [emission.INDEX, *loop.start, *start])
    return loop._replace(body=body, consts=consts, start=[*loop.start, *start])


def _count_shrinks(is_closed: bool, state: Values, before: Values, after: Values) -> list[Value]:
    """Counts the moves that shrink as a search's do. The state is the count and the size of the last move."""
    count, last = state
    moves = (convert(absolute(b - a), last.dtype) for a, b in zip(before, after, strict=True))
    size = functools.reduce(maximum, moves)
    low, high = (0.0, 0.72) if is_closed else (0.49, 0.51)
    return [count + convert((size > low * last) & (size < high * last), INT64), where(size > 0, size, last)]


def _check_again(loop: emission.Loop, ends: dict[int, bool], code: CodeType) -> list[Value]:
    """Runs the loop once more, with tracks."""
    start = _started([x for i in ends for x in _samples(loop.start[i])])
    silent = loop._replace(body=loop.body.silenced)
    tracked = _extended(silent, ends, start, lambda fields, _, after: _advanced(fields, after))
    fields = tracked.run((False,) * len(loop.start) + (True,) * len(start))[len(loop.start) :]
    closed = [np.bool_(flag) for i, flag in ends.items() for _ in brackets.places(loop.start[i].size)]
    _check(_depth(fields, closed), code)
    return []


def checked_results(
    loop: emission.Loop, code: CodeType, wanted: Flags, is_nested: bool, is_guarded: bool
) -> list[Value | None]:
    """`loop.results`, which refuse to be differentiated if it turns out to be a search."""
    inputs = [*loop.consts, *loop.start, loop.steps]
    traced = [i for i, x in enumerate(inputs) if isinstance(x, Tracer)]
    is_short = type(loop.steps) is int and loop.steps < brackets.DOUBTFUL
    is_long = type(loop.steps) is int and loop.steps > brackets.MOST_STEPS and not loop.stops
    may_be = not (is_short or is_long) and any(inputs[i].dtype.kind == "f" for i in traced)
    ends, causes = candidates(loop.body, len(loop.consts)) if may_be else ({}, frozenset())
    if not ends:
        return loop.results(wanted, is_nested, is_guarded)
    start = np.zeros((), INT64), np.zeros((), loop.start[min(ends)].dtype)
    counting = _extended(loop, ends, start, functools.partial(_count_shrinks, any(ends.values())))
    *outs, count, _ = counting.results((*wanted, True, False), is_nested, is_guarded)

    for i, (x, var) in enumerate(zip(loop.consts, loop.body.inputs, strict=False)):
        inputs[i] = x if var in causes or not isinstance(x, Tracer) else stop_gradient(x)

    @custom_jvp
    def checked(results: Any, *_: Any) -> Any:
        return results

    @checked.defjvp
    def rule(primals: Any, tangents: Any) -> Any:
        results, shrinks, *operands = primals
        given = dict(zip(traced, (stop_gradient(x._value) for x in operands), strict=True))
        consts, first, (steps,) = groups([given.get(i, x) for i, x in enumerate(known)], *sizes)
        again = functools.partial(_check_again, emission.Loop(body, consts, first, steps, stops), ends, code)
        switch_values(shrinks._value >= _FEWEST_SHRINKS, [list, again], [])
        return results, tangents[0]

    # The rule outlives this trace, so it holds none of its values.
    known = [None if isinstance(x, Tracer) else x for x in inputs]
    body, stops, sizes = loop.body, loop.stops, (len(loop.consts), len(loop.start))
    if floats := [i for i, x in enumerate(outs) if isinstance(x, Tracer) and x.dtype.kind == "f"]:
        results = checked([Array(outs[i]) for i in floats], Array(count), *(Array(inputs[i]) for i in traced))
        for i, x in zip(floats, results, strict=True):
            outs[i] = x._value
    return outs


class _TapeWatch(Watch):
    """It also keeps the values that are not known until the tape runs, if the loop takes a midpoint."""

    def __init__(self, code: CodeType, names: tuple[str, ...], halves: bool, line: int) -> None:
        super().__init__(code, names, halves, line)
        self.unknown: dict[str, list[Value]] = {}

    def look(self, variables: Mapping[str, Any]) -> None:
        for name in self.names if self.halves else ():
            x = live(variables.get(name))
            is_small = type(x) in (Array, WeakScalar) and 0 < x.size <= 4
            if is_small and x.dtype in (np.float32, np.float64) and elements(x._value) is None:
                self.unknown.setdefault(name, []).append(x._value)
        super().look(variables)

    def finish(self, variables: Mapping[str, Any], module: str = "") -> None:
        def step(_: Values, state: Values, rows: Values) -> list[Value]:
            return _advanced(state, _samples(rows[0]))

        super().finish(variables, module)
        fields = []
        for values in self.unknown.values():
            if len(values) > brackets.DOUBTFUL and len({(x.shape, x.dtype) for x in values}) == 1:
                rest = concatenation.stack(list(map(stop_gradient, values[1:])), 0)
                fields += scan_values(step, (), _started(_samples(values[0])), [rest], len(values) - 1)
        if fields:
            _check(_depth(fields, [np.False_] * (len(fields) // _FIELDS)), self.code)


class UnrolledWatch:
    """Watches the steps of a staged loop that Python runs."""

    def __init__(self, variables: Variables) -> None:
        self.variables, self.decisions = variables, -1 if variables.site.halves else thread.decisions
        self.watch: Watch | None = None

    def _contents(self) -> dict[str, Any]:
        return {slot.key: slot.get() for slot in self.variables.slots(self.variables.cells)}

    def before_step(self) -> None:
        if self.decisions != thread.decisions:
            self.decisions, code = thread.decisions, self.variables.code
            names, halves = tuple(self.variables.cells), self.variables.site.halves
            self.watch = self.watch or _TapeWatch(code, names, halves, code.co_firstlineno)
            if self.watch.names:
                self.watch.look(self._contents())

    def after_loop(self) -> None:
        if self.watch is not None and self.watch.has_verdict():
            self.watch.finish(self._contents())
