"""Comparisons, `in` and `is` in staged code, where Python itself would ask a traced value for its truth."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from fandhe.adapt import operators, statements
from fandhe.adapt.control import tables
from fandhe.adapt.control.branches import Body, and_then, choose, for_each_option, not_, truth
from fandhe.adapt.control.speculation import aliases, signs
from fandhe.adapt.control.speculation.choices import Choice, is_text, number_for
from fandhe.adapt.shadows import live
from fandhe.adapt.values import ARRAYS, NUMBERS, arrays_in, holds_traced, known_value
from fandhe.core.array import WeakScalar, is_scalar
from fandhe.core.errors import TracerBoolError

Binary = Callable[[Any, Any], Any]

_SEQUENCES = (list, tuple, tables.Row)
# Longer sequences are not compared item by item, since each item nests one more branch.
_LONGEST = 16


def _for_options(compare: Binary, a: Any, b: Any) -> Any:
    if type(a) is Choice:
        return for_each_option(a, lambda option: compare(option, b))
    return for_each_option(b, lambda option: compare(a, option))


def _comparison(name: str) -> Binary:
    plain = operators.OPERATORS[name]

    def lexicographic(a: Any, b: Any) -> Any:
        if not a or not b:
            return plain(len(a), len(b))
        is_equal = a[0] is b[0] or COMPARISONS["eq"](a[0], b[0])
        return choose(is_equal, lambda: lexicographic(a[1:], b[1:]), lambda: truth(compare(a[0], b[0])))

    def compare(a: Any, b: Any) -> Any:
        if type(a) is Choice or type(b) is Choice:
            if name in ("eq", "ne") and is_text(a) and is_text(b):
                return plain(*(x.number if type(x) is Choice else number_for(x) for x in (a, b)))
            return _for_options(compare, a, b)
        if type(a) in _SEQUENCES and type(b) in _SEQUENCES:
            a, b = tables.plain(a), tables.plain(b)
            is_short = type(a) is type(b) and min(len(a), len(b)) <= _LONGEST
            if is_short and any(known_value(x) is None for x in arrays_in((a, b))):
                return lexicographic(a, b)
        return signs.compared(name, a, b)

    return compare


def is_number(x: Any) -> bool:
    return type(x) in NUMBERS or (type(x) in ARRAYS and is_scalar(x))


def contains(item: Any, container: Any) -> Any:
    """`item in container`."""
    if type(item) is Choice or type(container) is Choice:
        return _for_options(contains, item, container)
    current = live(container := tables.plain(container))
    if is_number(item) and holds_traced((item, current)):
        if type(container) is range and container:
            low, high = sorted((container[0], container[-1]))
            return truth((item >= low) & (item <= high) & ((item - low) % abs(container.step) == 0))
        if (type(current) in ARRAYS or type(current) is np.ndarray) and not is_number(current):
            return truth((item == current).any())
        if type(container) in (tuple, list, set, frozenset) and all(map(is_number, container)):
            found = False
            for each in container:
                found = found | (each is item or truth(COMPARISONS["eq"](item, each)))
            return truth(found)
    return operators.contains(container, item)


def identical(a: Any, b: Any, answer: bool = True) -> Any:
    """`(a is b) == answer`, which may depend on an earlier branch."""
    if type(a) is Choice or type(b) is Choice:
        return _for_options(lambda x, y: identical(x, y, answer), a, b)
    flag: Any = None
    if a is not b and all(
        (type(x) in ARRAYS or type(x) is np.ndarray) and aliases.is_linked(x) for x in (a, b)
    ):
        flag = aliases.Origin.of(a, None).flag(aliases.Origin.of(b, None))
    is_grouped = a is not b and any(x is b for x in aliases.group_of(a))
    if is_grouped or (flag is aliases.OVERLAP and aliases.owner(a) is not aliases.owner(b)):
        raise TracerBoolError("is: whether these are one object depends on a traced value. Compare indices.")
    if flag is not None and flag is not aliases.OVERLAP and flag is not True:
        return WeakScalar(flag if answer else ~flag)
    return statements.identical(a, b, answer)


COMPARISONS: dict[str, Binary] = {name: _comparison(name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
_ALL: dict[str, Binary] = COMPARISONS | {"is": identical, "is not": lambda a, b: identical(a, b, False)}
_ALL |= {"in": contains, "not in": lambda a, b: not_(contains(a, b))}


def chain(left: Any, names: tuple[str, ...], *operands: Body) -> Any:
    """A chain of comparisons."""
    result = _ALL[names[0]](left, right := operands[0]())
    return and_then(result, lambda: chain(right, names[1:], *operands[1:])) if names[1:] else result
