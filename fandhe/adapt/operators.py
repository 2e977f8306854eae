"""Python's operators, for adapted code. Those of the user's classes are followed, in Python's own order."""

from __future__ import annotations

import operator
from collections import deque
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np

from fandhe.adapt import escapes
from fandhe.adapt.calls import (
    MISSING,
    Function,
    bound,
    callee,
    is_foreign,
    is_python,
    lookup,
    replace,
    special,
)
from fandhe.adapt.idioms import text
from fandhe.adapt.idioms.bisection import note_decision
from fandhe.adapt.printing import printable
from fandhe.adapt.refusals import GUARDED, require_defined
from fandhe.adapt.shadows import SHADOWS, all_live, live, reaches_traced
from fandhe.adapt.values import (
    ARRAYS,
    ATOMS,
    NUMBERS,
    SEQUENCES,
    Subclassed,
    arrays_in,
    as_objects,
    class_of,
    demoted,
    holds_traced,
    is_traced,
    known_number,
    known_value,
    number_of,
    plain_key,
    plain_type,
    stand_in,
)
from fandhe.core.array import Array, WeakScalar, is_scalar
from fandhe.core.dtypes import FLOAT64
from fandhe.core.errors import DTypeError
from fandhe.core.overrides import holds_only_numpy
from fandhe.numpy.arrays.creation import asarray

Binary = Callable[[Any, Any], Any]

# Has an item for each open `with` block in which floating-point errors may be raised.
WATCHED: list[None] = []
_SIMPLE = NUMBERS | ARRAYS
_STRONG = _SIMPLE - {WeakScalar}
_NUMERIC = _SIMPLE | {np.ndarray}
_PYTHON_NUMBERS = frozenset({float, int, bool, complex, WeakScalar})
_CONCATENATED = (list, tuple, str, bytes, bytearray, deque)
# NumPy makes arrays of the first kind. No operator with the others depends on the elements beside them.
_LISTED = frozenset({list, tuple, deque, range})
_NOT_NUMBERS = frozenset({str, bytes, dict, set, frozenset, type(None)})
# By the name of its special method: an operator's symbol, and its ufunc.
_ARITHMETIC: dict[str, tuple[str, np.ufunc]] = {
    "add": ("+", np.add),
    "sub": ("-", np.subtract),
    "mul": ("*", np.multiply),
    "truediv": ("/", np.divide),
    "floordiv": ("//", np.floor_divide),
    "mod": ("%", np.remainder),
    "pow": ("** or pow()", np.power),
    "matmul": ("@", np.matmul),
    "lshift": ("<<", np.left_shift),
    "rshift": (">>", np.right_shift),
    "and": ("&", np.bitwise_and),
    "or": ("|", np.bitwise_or),
    "xor": ("^", np.bitwise_xor),
}
# These also have the name of their reflection.
_COMPARISONS: dict[str, tuple[str, np.ufunc, str]] = {
    "eq": ("==", np.equal, "eq"),
    "ne": ("!=", np.not_equal, "ne"),
    "lt": ("<", np.less, "gt"),
    "le": ("<=", np.less_equal, "ge"),
    "gt": (">", np.greater, "lt"),
    "ge": (">=", np.greater_equal, "le"),
}


def signal_errors(function: Function, *operands: Any) -> None:
    """Gives the floating-point warnings and errors that NumPy would, which fandhe's operations do not."""
    operands = tuple(map(live, operands))
    if _NUMERIC.issuperset(map(type, operands)) and not ARRAYS.isdisjoint(map(type, operands)):
        known = list(map(known_value, operands))
        if not any(x is None for x in known):
            function(*known)
        elif GUARDED and function not in (operator.matmul, np.matmul) and "raise" in np.geterr().values():
            raises = {kind for kind, action in np.geterr().items() if action == "raise"}
            result, kinds = function(*operands), ("invalid" in raises, bool(raises & {"divide", "over"}))
            if type(result) in ARRAYS and getattr(function, "signature", None) is None:
                require_defined(function.__name__, result, operands, *kinds)


def _is_numpy(x: Any) -> bool:
    return isinstance(x, (np.ndarray, np.generic)) or (type(x) in ARRAYS and type(x) is not WeakScalar)


def _beside(x: Any, other: Any) -> Any:
    """The operand `x`, with a list of traced values made an array if `other` would make it one."""
    if isinstance(x, (list, tuple, deque)) and _is_numpy(other):
        parts = all_live(list(x))
        return asarray(parts) if type(other) in ARRAYS or arrays_in(parts) else x
    if type(x) is np.ndarray and x.dtype.kind == "O" and type(other) in ARRAYS:
        return asarray(x.tolist())
    return float(x) if type(x) is Fraction and arrays_in(other) else x


def _is_count(x: Any) -> bool:
    """Whether `*` with a sequence repeats it."""
    return isinstance(x, np.integer) or (type(x) in ARRAYS and x.dtype.kind in "iu" and is_scalar(x))


def _ignores_elements(x: Any, other: Any) -> bool:
    """Whether an operator between the `Array` `x` and `other` is an error or a constant, as `x == []` is."""
    return type(x) in ARRAYS and (
        type(other) in _NOT_NUMBERS or (type(x) is WeakScalar and type(other) in _LISTED)
    )


def _converts(x: Any, other: Any) -> bool:
    return type(x) in _NUMERIC and _is_numpy(x) and is_foreign(other) and reaches_traced(x, other)


def _with_object(x: Any, other: Any, ufunc: np.ufunc, reflected: bool) -> Any:
    """NumPy makes an array of `other`. If that has objects, it applies the operator to each pair."""
    other, apply = callee(np.asarray)(other), _BY_UFUNC[ufunc]
    if other.dtype.kind != "O":
        return apply(other, x) if reflected else apply(x, other)
    if (not x.ndim and not other.ndim) or ufunc.signature:
        return NotImplemented
    result = np.frompyfunc(apply, 2, 1)(*(other, as_objects(x))[:: 1 if reflected else -1])
    return callee(np.array)(result, bool) if ufunc in _ORDERINGS else result


def _attempt(x: Any, name: str, other: Any, ufunc: np.ufunc, reflected: bool) -> Any:
    """One side's turn at an operator."""
    if type(x) is WeakScalar:
        # A Python number leaves the operator to what is not one. But pandas leaves it to an `Array`.
        is_left_to_us = holds_only_numpy(other) and not isinstance(other, np.ndarray)
        return getattr(x, name)(other) if is_left_to_us else NotImplemented
    if type(x) in _NUMERIC and _is_numpy(x) and is_python(lookup(type(other), "__array_ufunc__")):
        return callee(ufunc)(*((other, x) if reflected else (x, other)))
    if _converts(x, other) and (result := _with_object(x, other, ufunc, reflected)) is not NotImplemented:
        return result
    member = lookup(type(x), name)
    if name == "__ne__" and member is object.__ne__:
        equal = _attempt(x, "__eq__", other, ufunc, reflected)
        return equal if equal is NotImplemented else not equal
    if member is MISSING:
        return NotImplemented
    if is_python(member) or (isinstance(x, np.ndarray) and type(x) is not np.ndarray):
        return bound(member, x)(other)
    return getattr(type(x), name)(x, other)


def _with_subclassed(a: Any, b: Any, name: str, reflection: str, ufunc: np.ufunc) -> Any:
    """An operator with a `Subclassed` operand. `NotImplemented` leaves it to the numbers themselves."""
    left, right = (plain_type(x) if type(x) in ARRAYS else class_of(x) for x in (a, b))
    turns = [(a, name, b, False), (b, reflection, a, True)]
    is_comparison = name.strip("_") in _COMPARISONS
    if left is right and not is_comparison:
        del turns[1]
    overrides = is_comparison or lookup(right, reflection) is not lookup(left, reflection)
    if left is not right and issubclass(right, left) and overrides:
        turns.reverse()
    for x, method, other, reflected in turns:
        if _is_numpy(x):
            break
        if isinstance(x, float) or type(x) is WeakScalar:
            member = lookup(float if type(x) is WeakScalar else class_of(x), method)
            result = NotImplemented if member is MISSING else callee(member)(x, other)
        else:
            result = _attempt(x, method, other, ufunc, reflected)
        if result is not NotImplemented:
            return result
    return NotImplemented


def _general(name: str, reflection: str, symbol: str, ufunc: np.ufunc, simple: Binary) -> Binary:
    native, is_comparison = getattr(operator, name), name.strip("_") in _COMPARISONS

    def apply(a: Any, b: Any) -> Any:
        a, b = live(a), live(b)
        if type(a) is str and symbol == "%":
            return a % printable(b)
        if symbol == "*" and isinstance(a, _CONCATENATED) and _is_count(b):
            b = operator.index(b)
        elif symbol == "*" and isinstance(b, _CONCATENATED) and _is_count(a):
            a = operator.index(a)
        if _ignores_elements(a, b) or _ignores_elements(b, a):
            return native(stand_in(a), stand_in(b))
        a, b = _beside(a, b), _beside(b, a)
        a, b = _beside(a, b), _beside(b, a)  # Either may have become an `Array`.
        left, right = type(a), type(b)
        if left in _NUMERIC and right in _NUMERIC:
            return simple(a, b)
        if left is Subclassed or right is Subclassed:
            result = _with_subclassed(a, b, name, reflection, ufunc)
            return apply(number_of(a), number_of(b)) if result is NotImplemented else result
        first, second = lookup(left, name), lookup(right, reflection)
        if symbol == "!=" and first is object.__ne__:  # It calls `__eq__`.
            first = lookup(left, "__eq__")
        is_followed = is_python(first) or is_python(second) or is_python(lookup(right, "__array_ufunc__"))
        if not (is_followed or _converts(a, b) or _converts(b, a)):
            if is_comparison and left in SEQUENCES:
                a, b = all_live(a), all_live(b)
            return demoted(native(a, b), (a, b))
        turns = [(a, name, b, False), (b, reflection, a, True)]
        if left is right and not is_comparison:
            del turns[1]
        elif left is not right and issubclass(right, left):
            if is_comparison or second is not lookup(left, reflection):
                turns.reverse()
        elif isinstance(a, _CONCATENATED) and not is_python(first) and symbol in "+*":
            turns.reverse()
        for x, method, other, reflected in turns:
            if (result := _attempt(x, method, other, ufunc, reflected)) is not NotImplemented:
                return result
        if symbol in ("==", "!="):
            return (a is b) == (symbol == "==")
        names = f"{left.__name__!r} and {right.__name__!r}"
        if is_comparison:
            raise TypeError(f"{symbol!r} not supported between instances of {names}")
        raise TypeError(f"unsupported operand type(s) for {symbol}: {names}")

    return apply


def _on_python_numbers(native: Binary) -> Binary:
    """An operator whose operands may stand for Python's numbers.

    Those raise where NumPy's give infinity, and a root of a negative one is complex.
    """
    can_fail = native in (operator.truediv, operator.floordiv, operator.mod, operator.pow)

    def apply(a: Any, b: Any) -> Any:
        left, right = type(a), type(b)
        if left not in _PYTHON_NUMBERS or right not in _PYTHON_NUMBERS or WeakScalar not in (left, right):
            return native(a, b)
        if can_fail and (
            right is WeakScalar or not (right is int and b > 0 if native is operator.pow else b)
        ):
            known = known_number(a), known_number(b)
            if None in known:
                if GUARDED:
                    require_defined(native.__name__, native(a, b), (a, b))
            elif type(native(*known)) is complex:
                a = a + 0j
        x, y = a._value if left is WeakScalar else a, b._value if right is WeakScalar else b
        if getattr(x, "dtype", FLOAT64) is not FLOAT64 or getattr(y, "dtype", FLOAT64) is not FLOAT64:
            return native(a, b)
        # Python's floats promote as NumPy's float64 does, whose operators take a shorter path.
        result = native(Array(x) if left is WeakScalar else x, Array(y) if right is WeakScalar else y)
        result.__class__ = WeakScalar
        return result

    return apply


def _arithmetic(name: str, symbol: str, ufunc: np.ufunc) -> Binary:
    native = getattr(operator, f"__{name}__")
    careful = _on_python_numbers(native)
    general = _general(f"__{name}__", f"__r{name}__", symbol, ufunc, careful)

    def apply(a: Any, b: Any) -> Any:
        left, right = type(a), type(b)
        if WATCHED:
            signal_errors(native, a, b)
        if left in _STRONG and right in _STRONG:
            return native(a, b)
        if left not in _NUMERIC or right not in _NUMERIC:
            return general(a, b)
        if left is np.ndarray or right is np.ndarray:
            if (a if left is np.ndarray else b).dtype.hasobject:
                return general(a, b)
            return native(live(a), live(b)) if SHADOWS else native(a, b)
        if left is not Array and right is not Array:
            return careful(a, b)
        # Beside its own dtype a weak number need not be promoted, which takes a longer path.
        return native(Array(a._value), Array(b._value)) if a._value.dtype is b._value.dtype else native(a, b)

    return apply


def _comparison(name: str, symbol: str, ufunc: np.ufunc, reflection: str) -> Binary:
    native = getattr(operator, name)

    def simple(a: Any, b: Any) -> Any:
        note_decision(a, b)
        try:
            return demoted(native(a, b))
        except DTypeError:
            if not (_is_numpy(a) or _is_numpy(b)):
                raise
        return callee(ufunc)(a, b)  # NumPy orders complex numbers.

    general = _general(f"__{name}__", f"__{reflection}__", symbol, ufunc, simple)

    def apply(a: Any, b: Any) -> Any:
        if type(a) in ATOMS and type(b) in ATOMS:
            return native(a, b)
        return simple(a, b) if type(a) in _SIMPLE and type(b) in _SIMPLE else general(a, b)

    return apply


def _in_place(name: str, plain: Binary, ufunc: np.ufunc) -> Binary:
    method = f"__i{name}__"
    native = getattr(operator, method)

    def apply(a: Any, b: Any) -> Any:
        cls = type(a)
        if cls in NUMBERS or cls is WeakScalar or (cls is Array and not a._value.shape):
            return plain(a, b)
        if WATCHED:
            signal_errors(ufunc, a, b)
        if cls in ARRAYS and type(b) in _SIMPLE:
            return native(a, b)
        if cls is np.ndarray and a.dtype.kind == "O" and holds_traced(all_live(b)):
            callee(operator.setitem)(a, ..., plain(a, b))
            return a
        if cls is list or cls is deque:
            # Python asks the other operand before it extends or repeats a sequence.
            if _is_numpy(b) and not isinstance(b, np.flexible) and not (name == "mul" and _is_count(b)):
                return plain(a, b)
            if (follow := special(b, f"__r{name}__")) and (result := follow(a)) is not NotImplemented:
                return result
        if type(a) in ARRAYS or isinstance(a, np.ndarray):
            b = callee(np.asarray)(b) if _converts(a, b) else _beside(live(number_of(b)), a)
            if is_python(lookup(type(b), "__array_ufunc__")) and not is_python(lookup(type(a), method)):
                return callee(ufunc)(a, b, out=(a,))
            if type(a) in ARRAYS or not is_python(lookup(type(a), method)):
                target = escapes.writable(a, b) if is_traced(b) else live(a)
                if type(target) is np.ndarray and type(b) in ARRAYS:
                    b = demoted(b)
                result = native(target, b)
                return a if result is target else result
        member = lookup(class_of(a), method)
        if member is MISSING:
            return plain(a, b)
        if not is_python(member):
            if (cls is list or cls is deque) and name == "add":
                callee(a.extend)(b)
                return a
            return native(a, b)
        result = bound(member, a)(b)
        return plain(a, b) if result is NotImplemented else result

    return apply


def _unary(name: str) -> Function:
    method = f"__{name}__"
    native = getattr(operator, method)

    def apply(x: Any) -> Any:
        if type(x) in _SIMPLE:
            return native(x)
        follow = special(x, method)
        return native(live(x)) if follow is None else follow()

    return apply


# By the name of the special method, without its underscores.
OPERATORS: dict[str, Function] = {name: _unary(name) for name in ("neg", "pos", "invert", "abs")}
OPERATORS |= {name: _comparison(name, *row) for name, row in _COMPARISONS.items()}
OPERATORS |= {name: _arithmetic(name, *row) for name, row in _ARITHMETIC.items()}
OPERATORS |= {f"i{name}": _in_place(name, OPERATORS[name], row[1]) for name, row in _ARITHMETIC.items()}
_BY_UFUNC = {row[1]: OPERATORS[name] for name, row in (*_ARITHMETIC.items(), *_COMPARISONS.items())}
_ORDERINGS = {row[1] for row in _COMPARISONS.values()}
for _name, _function in OPERATORS.items():
    replace(getattr(operator, f"__{_name}__"), _function)


def is_absent(key: Any, keys: Any) -> bool:
    """Whether a traced `key` is not in a dict. One that is there stays an error: it may be in a cache."""
    return type(key) not in ATOMS and holds_traced(key) and not dict.__contains__(keys, plain_key(key))


def contains(container: Any, item: Any) -> bool:
    follow = special(container, "__contains__")
    if follow is not None:
        return bool(follow(item))
    container, item = live(container), live(item)
    if _ignores_elements(container, item) or (type(container) in ARRAYS and is_scalar(container)):
        return item in stand_in(container)
    if escapes.PRINTING and isinstance(container, dict):
        text.check_key(container, item, is_test=True)
    if _is_numpy(container) and (type(container) in ARRAYS or type(item) in ARRAYS or holds_traced(item)):
        return bool(callee(np.any)(OPERATORS["eq"](container, item)))
    if isinstance(container, (set, frozenset)) and type(item) in ARRAYS and is_scalar(item):
        return any(item == each for each in container if type(each) in NUMBERS)
    return not (type(container) is dict and is_absent(item, container)) and item in container


class Operand:
    """An operand of `in` or of a chain of comparisons, so that Python itself decides when to stop."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value

    def __contains__(self, item: Operand) -> bool:
        return contains(self.value, item.value)


class Updated:
    """The old value in `a[i] += b` or `a.x += b`."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value


for _name in _COMPARISONS:
    setattr(Operand, f"__{_name}__", lambda a, b, apply=OPERATORS[_name]: apply(a.value, b.value))
for _name in _ARITHMETIC:
    setattr(Updated, f"__i{_name}__", lambda a, b, apply=OPERATORS[f"i{_name}"]: apply(a.value, b))
