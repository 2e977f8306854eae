"""Comprehensions, and the built-in functions that reduce a sequence, as loops that can be rolled."""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable
from types import CellType, CodeType
from typing import Any

import numpy as np

from fandhe.adapt import calls
from fandhe.adapt.control import arithmetic, effects, sources, tables
from fandhe.adapt.control.branches import both, choose, not_, nothing, traced_branch, truth
from fandhe.adapt.control.comparisons import COMPARISONS
from fandhe.adapt.control.loops import run_loop
from fandhe.adapt.control.sources import Steps
from fandhe.adapt.control.speculation import integers
from fandhe.adapt.control.speculation.attempts import born, callers_code
from fandhe.adapt.control.speculation.optional import Maybe, is_none, present
from fandhe.adapt.control.speculation.state import RESULT, Site, Variables
from fandhe.adapt.shadows import live
from fandhe.adapt.staging import thread
from fandhe.adapt.values import ARRAYS, NUMBERS, holds_traced, is_traced
from fandhe.core import dtypes
from fandhe.core.array import Array, WeakScalar
from fandhe.core.errors import TracerBoolError
from fandhe.core.ragged import Ragged
from fandhe.core.spec import Spec
from fandhe.core.trace import Tracer
from fandhe.numpy.arrays.creation import asarray
from fandhe.numpy.regions import larger, smaller
from fandhe.primitives import layout
from fandhe.primitives.checks import require

# What a target is unpacked by: None for a name, and otherwise the patterns of its parts.
Pattern = tuple[Any, ...] | None

_GOING, _BODY, _SCORE = ".going", ".body", ".score"
_MISSING: Any = object()
_SHORT = 8


def _unpacked(item: Any, pattern: Pattern) -> list[Any]:
    if pattern is None:
        return [item]
    if isinstance(item, Ragged):
        item = item._with_shape("unpacking", (len(pattern),))
    parts = list(effects.iterable(item))
    if len(parts) != len(pattern):
        problem = "too many values" if len(parts) > len(pattern) else "not enough values"
        raise ValueError(f"{problem} to unpack (expected {len(pattern)})")
    return [x for part, inner in zip(parts, pattern, strict=True) for x in _unpacked(part, inner)]


class Fold:
    """Takes the items of a comprehension, whose clauses call `each`, `when` and `add`."""

    def __init__(self, site: Site, start: Any) -> None:
        self.site = site
        self.cells = {name: CellType(None) for name in site.assigned}
        self.cells[RESULT].cell_contents = start

    def add(self, item: Any) -> None:
        raise NotImplementedError

    def finish(self) -> Any:
        return present(self.cells[RESULT].cell_contents, "")

    def _variables(self, body: Any, code: CodeType, **fields: Any) -> Variables:
        variables = Variables(self.site._replace(reads=(*self.site.assigned, _BODY), **fields), [], code)
        variables.cells = self.cells | {_BODY: CellType(body)}
        return variables

    def each(self, items: Any, pattern: Pattern, body: Any, has_loops: bool, code: Any = None) -> None:
        def step(item: Any) -> None:
            if self.site.going:
                self.cells[_GOING].cell_contents = True
            body(*_unpacked(item, pattern))

        run_loop(items, step, self._variables(body, code or body.__code__, has_loops=has_loops))

    def when(self, test: Any, body: Any) -> None:
        if type(flag := truth(test)) is not bool:
            traced_branch(flag, body, nothing, self._variables(body, body.__code__))()
        elif flag:
            body()


class _Total(Fold):
    def __init__(self, name: str, start: Any) -> None:
        super().__init__(Site((RESULT,), (RESULT,), (RESULT,), scalars=(RESULT,)), start)
        self.combine = arithmetic.OPERATORS[name]

    def add(self, item: Any) -> None:
        self.cells[RESULT].cell_contents = born(self.combine(self.cells[RESULT].cell_contents, item))


class _Search(Fold):
    """`any` or `all`. It goes on until it finds an item whose truth is `wanted`."""

    def __init__(self, wanted: bool) -> None:
        super().__init__(Site((_GOING,), (_GOING, RESULT), going=_GOING), None)
        self.wanted, self.cells[_GOING].cell_contents = wanted, True

    def add(self, item: Any) -> None:
        self.cells[_GOING].cell_contents = not_(item) if self.wanted else truth(item)

    def finish(self) -> Any:
        going = self.cells[_GOING].cell_contents
        return not_(going) if self.wanted else going


class _First(Fold):
    """`next`. The item is held in a tuple, since it may itself be None."""

    def __init__(self, default: Any = _MISSING, /) -> None:
        names = (_GOING, RESULT)
        super().__init__(Site(names, names, (RESULT,), nullable=(RESULT,), going=_GOING, is_lazy=True), None)
        self.default, self.cells[_GOING].cell_contents = default, True

    def add(self, item: Any) -> None:
        self.cells[RESULT].cell_contents, self.cells[_GOING].cell_contents = (item,), False

    def finish(self) -> Any:
        found = self.cells[RESULT].cell_contents
        if type(found) is not Maybe:
            return next(iter(found or ()), *([] if self.default is _MISSING else [self.default]))
        if self.default is not _MISSING:
            return choose(found.flag, lambda: found.value[0], lambda: self.default)
        if thread.tries:
            raise TracerBoolError("next: whether there is an item depends on a traced value. Give a default.")
        require("next", found.flag._value, "no item meets the condition.", ValueError)
        return found.value[0]


class _Extreme(Fold):
    """`max` or `min`. The item is held in a tuple, since it may itself be None."""

    def __init__(self, name: str, key: Any = None, default: Any = _MISSING) -> None:
        names = (RESULT, _SCORE)
        super().__init__(Site(names, names, names, nullable=names), None)
        self.name, self.key, self.default = name, key, default

    def add(self, item: Any) -> None:
        score = item if self.key is None else effects.callee(self.key)(item)
        best, record = (self.cells[name] for name in (RESULT, _SCORE))
        beats = COMPARISONS["gt" if self.name == "max" else "lt"]

        def keep() -> None:
            best.cell_contents, record.cell_contents = (item,), (score,)

        held = record.cell_contents
        old = held.value if type(held) is Maybe else held
        loses = both(is_none(held, "", False), lambda: not_(beats(score, old[0])))
        if type(loses) is not bool:
            traced_branch(loses, nothing, keep, self._variables(None, self.code))()
        elif not loses:
            keep()

    def each(self, items: Any, pattern: Pattern, body: Any, has_loops: bool, code: Any = None) -> None:
        self.code = code or body.__code__
        super().each(items, pattern, body, has_loops, code)

    def finish(self) -> Any:
        best = self.cells[RESULT].cell_contents
        if type(best) is not Maybe:
            options = {} if self.default is _MISSING else {"default": self.default}
            return getattr(builtins, self.name)(best or (), **options)
        if self.default is not _MISSING:
            return choose(best.flag, lambda: best.value[0], lambda: self.default)
        require(self.name, best.flag._value, "the sequence is empty.", ValueError)
        return best.value[0]


_FOLDS: dict[int, Callable[..., Fold]] = {
    id(sum): lambda start=0: _Total("add", start),
    id(math.prod): lambda *, start=1: _Total("mul", start),
    id(next): _First,
    id(any): lambda: _Search(True),
    id(all): lambda: _Search(False),
    id(max): lambda *, key=None, default=_MISSING: _Extreme("max", key, default),
    id(min): lambda *, key=None, default=_MISSING: _Extreme("min", key, default),
}
# These make an array of a list first.
_ARRAY_MAKERS = {np.array, np.asarray, np.stack, np.sum, np.mean, np.prod, np.max, np.min, np.cumsum}
FOLD_NAMES = frozenset({"all", "any", "max", "min", "next", "prod", "sum"})
ARRAY_NAMES = frozenset(function.__name__ for function in _ARRAY_MAKERS)


def can_fold(function: Any) -> bool:
    return id(function) in _FOLDS


def makes_array(function: Any) -> bool:
    return any(function is each for each in _ARRAY_MAKERS)


def folded(function: Any, clauses: Callable[[Fold], None], /, *args: Any, **kwargs: Any) -> Any:
    """`function(comprehension, *args, **kwargs)`."""
    clauses(fold := _FOLDS[id(function)](*args, **kwargs))
    return fold.finish()


def _is_worth_folding(x: Any, has_key: bool) -> bool:
    if type(x) is Steps or tables.is_taken(x):
        return True
    if type(x) in (list, tuple):
        return (
            has_key
            or (bool(x) and type(x[0]) is tuple and holds_traced(x))
            or (len(x) > _SHORT and is_traced(x[-1]))
        )
    if type(x) is range or type(x := live(x)) is np.ndarray:
        return has_key
    return is_traced(x) and x.ndim > 0 and not isinstance(x, Ragged)


def _reducing(function: Any) -> None:
    is_extreme = function in (min, max)

    def call(*args: Any, **kwargs: Any) -> Any:
        if is_extreme and len(args) == 2 and not kwargs and all(map(integers.is_integer, args)):
            values = [x._value if type(x) is WeakScalar and x.dtype.kind == "i" else x for x in args]
            if any(isinstance(x, Tracer) for x in values) and all(
                type(x) is int or isinstance(x, Tracer) for x in values
            ):
                found = (smaller if function is min else larger)(*values)  # Its bounds can be proved.
                return found if type(found) is int else WeakScalar(found)
        if is_extreme and len(args) > 1 and (kwargs.keys() == {"key"} or type(args[0]) is tuple):
            args = (args,)
        if (
            not args
            or (is_extreme and len(args) > 1)
            or not _is_worth_folding(args[0], kwargs.get("key") is not None)
        ):
            return effects.guarded(function)(*args, **kwargs)
        fold = _FOLDS[id(function)](*args[1:], **kwargs)
        fold.each(args[0], None, fold.add, False, callers_code())
        return fold.finish()

    effects.replace(function, call)


_function: Any
for _function in (sum, math.prod, any, all, max, min):
    _reducing(_function)


def _from_list(function: Any) -> None:
    def call(*args: Any, **kwargs: Any) -> Any:
        if args and type(args[0]) is list and (found := tables.stacked(args[0])) is not None:
            args = (found, *args[1:])
        return effects.guarded(function)(*args, **kwargs)

    effects.replace(function, call)


for _function in _ARRAY_MAKERS - {np.stack}:
    _from_list(_function)


def _list(*args: Any) -> Any:
    if len(args) == 1 and tables.is_long_vector(x := live(args[0])):
        return tables.listed(x._value, False)
    return effects.guarded(list)(*args)


effects.replace(list, _list)


def _element(x: Any, as_array: bool) -> Array | None:
    """`x`, if a rolled loop can put it in an array in place of a list."""
    if as_array and type(x) in (list, tuple):
        x = effects.callee(np.array)(x) if all(_element(part, True) is not None for part in x) else None
    if type(x := live(x)) not in NUMBERS and type(x) not in ARRAYS and type(x) is not np.ndarray:
        return None
    if isinstance(x, Ragged) or not dtypes.is_supported(np.dtype(getattr(x, "dtype", float))):
        return None
    if not as_array and (getattr(x, "ndim", False) or type(x) is np.ndarray):
        return None
    if type(x) is int and not integers.fits(x):
        return None
    is_weak = type(x) in (bool, int, float, complex, WeakScalar) and not as_array
    return (WeakScalar if is_weak else Array)(asarray(x)._value)


def _kind(x: Array | None) -> Any:
    return None if x is None else (type(x), x.shape, x.dtype)


def listed(items: Any, pattern: Pattern, body: Any, as_array: bool) -> Any:
    """`[body(item) for item in items]`. With `as_array`, an array of those will do."""
    steps, out = sources.steps_of(items), list[Any]()
    if steps is None or type(count := steps.count()) is not int or count <= 1:
        return [body(*_unpacked(item, pattern)) for item in effects.iterable(items)]
    buffer = CellType(None)

    def step(pair: tuple[Any, Any]) -> None:
        if type(pair[0]) is int:
            out.append(body(*_unpacked(pair[1], pattern)))
            if len(out) <= 2 and count > _SHORT // thread.copies:
                like = _element(out[-1], as_array)
                zeros = None if like is None else layout.zeros(Spec((count, *like.shape), like.dtype))
                buffer.cell_contents = None if like is None else (Array(zeros), _kind(like))
            return
        if buffer.cell_contents is None:
            thread.attempt.stop("its items are not numbers", may_pass=not out)
        array, kind = buffer.cell_contents
        if _kind(new := _element(body(*_unpacked(pair[1], pattern)), as_array)) != kind:
            thread.attempt.stop("its items have several types", may_pass=True)
        array[pair[0]] = new

    variables = Variables(Site(reads=(_BODY, RESULT)), [], body.__code__)
    variables.cells = {_BODY: CellType(body), RESULT: buffer}
    run_loop(sources.made_by(enumerate, steps), step, variables, is_quiet=True)
    if buffer.cell_contents is None or len(out) >= steps.count():  # type: ignore[operator]
        return out
    array, kind = buffer.cell_contents
    if all(_kind(_element(x, as_array)) == kind for x in out):
        array[: len(out)] = calls.callee(np.array)(out)
        out = []
    elif as_array:
        return calls.callee(np.concatenate)([calls.callee(np.array)(out), array[len(out) :]])
    if as_array:
        return array if is_traced(array) else np.array(array)
    result = tables.listed(array._value, kind[0] is WeakScalar)
    result[: len(out)] = out
    return result
