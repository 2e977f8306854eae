"""Watches the loops that Python runs for bisection, whose result depends on traced values only by branches.

So the derivative of its steps is that of the first bracket, usually zero, and not that of the root.
"""

from __future__ import annotations

import functools
import gc
import itertools
import sys
import threading
from collections import defaultdict
from collections.abc import Mapping
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from fandhe.adapt import escapes, refusals
from fandhe.adapt.idioms import brackets
from fandhe.adapt.idioms.brackets import PYTHON, Track
from fandhe.adapt.shadows import live
from fandhe.adapt.staging import is_recording
from fandhe.adapt.values import ARRAYS, ATOMS, is_differentiated
from fandhe.core.array import Array, Permuted, View, WeakScalar
from fandhe.core.spec import Value
from fandhe.core.tracebacks import SourceLine
from fandhe.interpreters.squares.trace import elements

_DENSE = frozenset({Array, Permuted, View, WeakScalar})
# A larger container holds data, not a bracket.
_MOST_PARTS = 24
# A loop is watched for this many steps, and for the rest only if it may be a search. One that takes a
# midpoint may start to bisect at any time, when another method has failed.
_TRIAL, _LONG_TRIAL = 8, 128
# After this many such trials, a loop is left alone until the transform returns.
_MOST_TRIALS = 3


class _Thread(threading.local):
    # How often adapted code has compared a value that has a derivative, or taken its sign.
    decisions = 0


thread = _Thread()
# The same for all threads together, which is quicker for each step of a loop to read.
DECISIONS = [0]


def note_decision(*operands: Any) -> None:
    for x in operands:
        if type(x) in ARRAYS and is_differentiated(x._value):
            thread.decisions += 1
            DECISIONS[0] += 1
            return


def _parts(x: Any) -> Any:
    if isinstance(x, (list, tuple)):
        return enumerate(x) if len(x) <= _MOST_PARTS else ()
    if type(x) is FunctionType:
        x = dict(enumerate(gc.get_referents(*x.__closure__ or ())))
    elif not isinstance(x, (dict, type, ModuleType)):
        try:  # This runs none of the user's `__getattr__`.
            state = object.__getstate__(x)
        except TypeError:
            return ()
        x = {**(state[0] or {}), **state[1]} if type(state) is tuple else state
    return dict.items(x) if isinstance(x, dict) and len(x) <= _MOST_PARTS else ()


class Watch:
    """One run of a loop, which may change the variables `names`. With `halves`, it takes a midpoint.

    It looks at them only after a step that has decided something by a traced value.
    """

    def __init__(self, code: CodeType, names: tuple[str, ...], halves: bool, line: int) -> None:
        self.code, self.halves, self.line = code, halves, line
        self.decisions, self.steps = -1, 0
        record = escapes.current()
        self.trials = {} if record is None else record.trials
        is_wanted = record is not None and self.trials.get((id(code), line), 0) < _MOST_TRIALS
        self.names = names if is_wanted else ()
        # The values of each number, by its place. A place may hold integers at first.
        self.history: defaultdict[Any, list[Any]] = defaultdict(list)
        # The places that have had a derivative, and those that have been in single precision.
        self.traced: set[Any] = set()
        self.single: set[Any] = set()

    def _sample(self, place: Any, x: Any, levels: int) -> None:
        """Notes the known numbers in `x`, down to some `levels` of containers."""
        kind = type(x)
        if kind is int or kind is float or kind is np.float64:
            self.history[place].append(x if kind is int else float(x))
        elif kind in _DENSE or kind is np.float32 or (kind is np.ndarray and live(x) is x):
            if kind is not View or not is_recording():
                self._sample_array(place, x._value if kind in _DENSE else x)
        elif kind is np.ndarray:
            self._sample(place, live(x), 0)
        elif levels and kind not in ARRAYS and kind not in ATOMS:
            for key, part in _parts(x):
                self._sample((place, key if type(key) in (int, str) else id(key)), part, levels - 1)

    def _sample_array(self, place: Any, value: Value) -> None:
        known = getattr(value, "primal", value)
        if type(known) is not np.ndarray and (known := elements(known)) is None:
            return
        if (code := known.dtype.char) in "df":
            for i in brackets.places(known.size) if known.shape else (0,):
                self.history[key := (place, i) if i else place].append(known.item(i))
                if key not in self.traced and is_differentiated(value):
                    self.traced.add(key)
                if code == "f":
                    self.single.add(key)

    def look(self, variables: Mapping[str, Any]) -> None:
        self.decisions, self.steps = thread.decisions, self.steps + 1
        for name in self.names:
            self._sample(name, variables.get(name), 2)
        if self.steps == (_LONG_TRIAL if self.halves else _TRIAL) and not self._suspects():
            self.names, key = (), (id(self.code), self.line)
            self.trials[key] = self.trials.get(key, 0) + (not self.halves)
        elif self.steps > brackets.MOST_STEPS:
            self.names = ()

    def _suspects(self) -> list[Any]:
        return [
            place
            for place, values in self.history.items()
            if type(values[-1]) is float and brackets.has_run(values)
        ]

    def _track(self, place: Any) -> Track:
        noise = brackets.NOISE * float(np.finfo(np.float32 if place in self.single else np.float64).eps)
        first, *rest = (x for x in self.history[place] if abs(x) < brackets.LARGEST)
        return functools.reduce(lambda old, x: brackets.advanced(old, x, noise, PYTHON), rest, Track(first))

    def _is_in_table(self, depth: float) -> bool:
        """Whether an integer has come as far as the bracket has."""
        integers = (x for x in self.history.values() if all(type(each) is int for each in x))
        return any(abs(a - b) >= 2 ** (depth - 4) for x in integers for a, b in itertools.pairwise(x))

    def finish(self, variables: Mapping[str, Any], module: str = "") -> None:
        """Raises or warns if the loop, which has ended, was a search."""
        if self.decisions != thread.decisions:
            self.look(variables)
        depth = overtaken = 0.0
        for place in self._suspects():
            track = self._track(place)
            # What halves its way to zero is the size of a step.
            is_closed = place not in self.traced and abs(track.value) > 2 * abs(track.move)
            depth = max(depth, brackets.depth_of(track, is_closed, PYTHON))
            overtaken = max(overtaken, track.overtaken)
        depth = brackets.unrecovered(depth, overtaken, PYTHON)
        if depth >= brackets.DOUBTFUL and not self._is_in_table(min(depth, 64)):
            code = self.code
            name, line = module + code.co_qualname, SourceLine(code.co_filename, self.line, code.co_name)
            if depth >= brackets.CERTAIN:
                raise refusals.bisection_error(name, line)
            refusals.warn_of_bisection(name, line)

    def has_verdict(self) -> bool:
        return self.steps >= brackets.DOUBTFUL and bool(self.names)


def watch_step(watch: Watch | int, names: tuple[str, ...], halves: bool, line: int) -> Watch:
    """Comes before a step. Until the first decision, a loop keeps only their number in place of a watch."""
    if isinstance(watch, int):
        watch = Watch(sys._getframe(1).f_code, names, halves, line)
    if watch.names and watch.decisions != thread.decisions:
        watch.look(sys._getframe(1).f_locals)
    return watch


def watch_end(watch: Watch) -> None:
    if watch.has_verdict():
        frame = sys._getframe(1)
        watch.finish(frame.f_locals, f"{frame.f_globals.get('__name__')}.")
