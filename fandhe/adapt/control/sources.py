"""What a `for` can go over with a traced index: ranges, arrays and lists, and `zip` and its kin."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from fandhe.adapt import calls, items
from fandhe.adapt.control import effects, tables
from fandhe.adapt.control.speculation.attempts import born
from fandhe.adapt.shadows import live
from fandhe.adapt.staging import thread
from fandhe.adapt.values import ARRAYS, is_traced, known_value
from fandhe.core.array import WeakScalar
from fandhe.core.dtypes import INT64
from fandhe.core.errors import TracerConversionError
from fandhe.core.trace import Tracer
from fandhe.interpreters.affine import Integer, form_of
from fandhe.numpy.regions import as_value, larger, plus, smaller, times
from fandhe.primitives.arithmetic import floor_divide, remainder
from fandhe.primitives.checks import require
from fandhe.primitives.elementwise import convert, where
from fandhe.primitives.indexing import gather_p

# The pairs of more items than this would make a large table.
_MOST_COMBINED = 2000
_UNINDEXED: tuple[type, ...] = (
    dict,
    set,
    frozenset,
    bytes,
    type({}.keys()),
    type({}.values()),
    type({}.items()),
)


@dataclass
class Steps:
    """`count` gives the number of items, or None if they never end. It may be traced, and then negative.

    `iterate` gives Python's own iterator, and `holds` has the objects that the items come from.
    """

    count: Callable[[], Integer | None]
    at: Callable[[Integer], Any]
    iterate: Callable[[], Iterator[Any]]
    holds: tuple[Any, ...] = ()

    def __iter__(self) -> Iterator[Any]:
        if isinstance(self.count(), Tracer):
            raise TracerConversionError(
                "range: its length is traced, so only a `for` loop, or a comprehension in sum, min, max, any "
                "or all, can go over it."
            )
        return self.iterate()


FOREVER = Steps(lambda: None, lambda _: None, lambda: itertools.repeat(None))


def _python(n: Integer) -> Any:
    return n if type(n) is int else WeakScalar(n)


def _integer(x: Any) -> Integer:
    if is_traced(x := live(x)) and x.dtype.kind in "biu" and not x.shape and known_value(x) is None:
        value = convert(x._value, INT64)
        return value if (form := form_of(value)).terms else int(form.constant)
    return calls.callee(operator.index)(x)


def _divided(a: Integer, b: Integer) -> tuple[Integer, Integer]:
    if type(a) is int and type(b) is int:
        return divmod(a, b)
    return floor_divide(as_value(a), as_value(b)), remainder(as_value(a), as_value(b))


def _arithmetic(start: Integer, step: Integer, count: Integer | None, native: Any = None) -> Steps:
    return Steps(lambda: count, lambda k: _python(plus(start, times(k, step))), native)


def traced_range(*args: Any) -> Any:
    """`range`, whose arguments may be traced."""
    if not any(map(is_traced, args)) or not 1 <= len(args) <= 3:
        return range(*args)
    numbers = list(map(_integer, args))
    if all(type(n) is int for n in numbers):
        return range(*numbers)
    start, stop, step = (0, *numbers, 1) if len(numbers) == 1 else (*numbers, 1)[:3]
    span = plus(stop, times(start, -1))
    if type(step) is not int:
        require("range", step != 0, "arg 3 must not be zero", ValueError)
        span, stride = where(step > 0, as_value(span), as_value(-span)), where(step > 0, step, -step)
    elif not step:
        raise ValueError("range() arg 3 must not be zero")
    else:
        span, stride = span if step > 0 else -span, abs(step)
    count = span if type(stride) is int and stride == 1 else _divided(span + (stride - 1), stride)[0]
    if not (form := form_of(count)).terms:
        steps = _arithmetic(start, step, max(int(form.constant), 0))
        steps.iterate, steps.holds = lambda: map(steps.at, range(steps.count())), args  # type: ignore[arg-type]
        return steps
    return _arithmetic(start, step, count)


def _unindexed(x: Any, _: Integer) -> None:
    thread.attempt.stop(f"it goes over a {type(x).__name__}")


def steps_of(x: Any) -> Steps | None:
    """None for an iterator, or an object with its own way of making one."""
    cls = type(x)
    if cls is Steps:
        return x  # type: ignore[no-any-return]
    if cls is range and max(abs(x.start), abs(x.stop)) < 2**62:
        return _arithmetic(x.start, x.step, len(x), x.__iter__)
    if cls in (list, tuple, str, tables.Row):
        return Steps(x.__len__, lambda k: effects.get_item(x, _python(k)), lambda: tables.iterate(x), (x,))
    if (cls in ARRAYS or cls is np.ndarray) and x.ndim:
        count = _integer(x.shape[0])
        return Steps(
            lambda: count, lambda k: effects.get_item(x, _python(k)), lambda: iter(items.iterable(x)), (x,)
        )
    return Steps(x.__len__, functools.partial(_unindexed, x), x.__iter__) if cls in _UNINDEXED else None


def _held(parts: list[Steps]) -> tuple[Any, ...]:
    return tuple(x for part in parts for x in part.holds)


def _enumerate(iterable: Any, start: Any = 0) -> Steps | None:
    if (inner := steps_of(iterable)) is None or type(first := _integer(start)) is not int:
        return None
    return Steps(
        inner.count,
        lambda k: (_python(plus(k, first)), inner.at(k)),
        lambda: enumerate(inner, first),
        inner.holds,
    )


def _zip(*iterables: Any, strict: bool = False) -> Steps | None:
    parts: list[Any] = list(map(steps_of, iterables))
    if not parts or None in parts:
        return None

    def counts() -> list[Integer]:
        return [n for part in parts if (n := part.count()) is not None]

    if strict and not (all(type(n) is int for n in counts()) and counts() == counts()[:1] * len(parts)):
        return None
    return Steps(
        lambda: functools.reduce(smaller, counts()) if counts() else None,
        lambda k: tuple(part.at(k) for part in parts),
        lambda: zip(*parts, strict=strict),
        _held(parts),
    )


def _reversed(sequence: Any, /) -> Steps | None:
    if type(sequence) is range:
        return steps_of(sequence[::-1])
    if (
        type(sequence) in _UNINDEXED
        or (inner := steps_of(sequence)) is None
        or (count := inner.count()) is None
    ):
        return None

    def at(k: Integer) -> Any:
        return inner.at(plus(count - 1, times(k, -1)))

    return Steps(lambda: count, at, lambda: map(at, range(count)), inner.holds)


def _product(*iterables: Any, repeat: int = 1) -> Steps | None:
    """Python copies the items first, so only ranges, which cannot change, are read as they are needed."""
    parts: list[Any] = [steps_of(x) if type(x) in (range, tuple, Steps) else None for x in iterables] * repeat
    if None in parts or any(type(x) is Steps and x.holds for x in iterables):
        return None
    sizes = [part.count() for part in parts]
    if any(n is None for n in sizes):
        return None
    sizes = [larger(n, 0) for n in sizes]
    count = math.prod(sizes)

    def at(k: Integer) -> tuple[Any, ...]:
        found = []
        for i in reversed(range(len(parts))):
            k, place = _divided(k, sizes[i]) if i else (0, k)
            found.append(parts[i].at(place))
        return tuple(found[::-1])

    return Steps(lambda: count, at, lambda: itertools.product(*parts), _held(parts))


def _ndindex(*shape: Any) -> Steps | None:
    sizes = shape[0] if len(shape) == 1 and isinstance(shape[0], tuple) else shape
    return None if any(not is_traced(n) and n < 0 for n in sizes) else _product(*map(traced_range, sizes))


def _ndenumerate(arr: Any) -> Steps | None:
    if (type(arr) not in ARRAYS and type(arr) is not np.ndarray) or (places := _ndindex(arr.shape)) is None:
        return None

    def at(k: Integer) -> tuple[Any, Any]:
        return (place := places.at(k)), effects.get_item(arr, place)

    return Steps(places.count, at, lambda: map(at, range(places.count())), (arr,))  # type: ignore[arg-type]


def _pairwise(iterable: Any, /) -> Steps | None:
    """Python keeps the last item, so a write to the sequence in the meantime would differ."""
    if type(iterable) not in (range, tuple):
        return None
    return _zip(iterable[:-1], iterable[1:])


def _combinations(iterable: Any, r: Any) -> Steps | None:
    if type(iterable) not in (range, tuple) or type(r) is not int or r != 2 or len(iterable) > _MOST_COMBINED:
        return None
    inner, places = steps_of(iterable), functools.cache(lambda: np.triu_indices(len(iterable), 1))

    def at(k: Integer) -> tuple[Any, ...]:
        found = (int(x[k]) if type(k) is int else gather_p(x, k) for x in places())
        return tuple(map(inner.at, found))  # type: ignore[union-attr]

    return Steps(
        lambda: math.comb(len(iterable), 2), at, lambda: itertools.combinations(iterable, 2), (iterable,)
    )


def _count(start: Any = 0, step: Any = 1) -> Steps | None:
    is_plain = type(start) is int and type(step) is int and max(abs(start), abs(step)) < 2**31
    return _arithmetic(start, step, None, lambda: itertools.count(start, step)) if is_plain else None


_MAKERS: dict[int, Any] = {
    id(theirs): ours
    for theirs, ours in [
        *[(enumerate, _enumerate), (zip, _zip), (reversed, _reversed), (itertools.product, _product)],
        *[(np.ndindex, _ndindex), (np.ndenumerate, _ndenumerate), (itertools.count, _count)],
        *[(itertools.pairwise, _pairwise), (itertools.combinations, _combinations)],
    ]
}
# The names under which those are looked for in the header of a loop.
NAMES = frozenset({"count", "enumerate", "ndenumerate", "ndindex", "prange", "product", "reversed", "zip"})
NAMES |= {"combinations", "pairwise"}


def made_by(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A call in the header of a loop. Nothing else can see its result, so that may be `Steps`."""
    if getattr(function, "__name__", "") == "prange" and calls.package_of(function) == "numba":
        return traced_range(*args)
    if id(function) in _MAKERS and (steps := _MAKERS[id(function)](*args, **kwargs)) is not None:
        return steps
    return effects.callee(function)(*(born(iter(x)) if type(x) is Steps else x for x in args), **kwargs)


effects.replace(range, traced_range)
