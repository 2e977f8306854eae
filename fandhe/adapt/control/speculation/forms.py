"""Takes a variable's value apart into numbers and arrays, and joins those of several paths into one type."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from enum import Enum
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from fandhe.adapt import escapes, staging
from fandhe.adapt.calls import HEAP_TYPE, lookup, package_of
from fandhe.adapt.control.speculation import aliases, integers
from fandhe.adapt.control.speculation.aliases import Origin
from fandhe.adapt.control.speculation.choices import Choice, is_option, number_for
from fandhe.adapt.control.speculation.clocks import DATES, UNKNOWN_TIME
from fandhe.adapt.control.speculation.optional import SCALAR, Maybe
from fandhe.adapt.control.speculation.slots import TAKEN, UNBOUND
from fandhe.adapt.shadows import live, original
from fandhe.adapt.staging import thread
from fandhe.adapt.values import ARRAYS, ATOMS, NUMBERS, holds_traced, is_traced, plain_type, root_of
from fandhe.core import dtypes
from fandhe.core.array import Array, View, WeakScalar, is_scalar
from fandhe.core.ragged import Ragged
from fandhe.core.spec import Spec, Value, describe
from fandhe.core.trace import Tracer

# Larger or deeper containers are not taken apart.
_MOST_PARTS, _DEEPEST = 64, 4
# In place of the object itself, where it is not the same on every path or does not outlive an attempt.
VARIES: Any = object()

Path = tuple[Any, ...]


class Tag(Enum):
    NUMBER, ARRAY, RECORD, OPTIONAL, CHOICE, OPAQUE, SPOILED, IGNORED = range(8)


@dataclass(frozen=True, eq=False)
class Form:
    """A value, or the join of several. Its leaves are numbers and arrays.

    A record's `key` is its class and the names of its parts. An optional's is what it is when it is absent,
    and its parts are a flag and the value. A choice's is its options, and its one part is their number.
    """

    tag: Tag
    same: Any = VARIES
    value: Any = None
    is_weak: bool = False
    key: Any = None
    parts: tuple[Form, ...] = ()
    origin: Origin | None = None
    # The records or 0-d arrays that it may be, each with whether it outlives the attempt.
    sources: tuple[tuple[Any, bool], ...] = ()
    # For a number: the types that it has on each path, and what it is known to be before a loop's first step.
    types: frozenset[type] = frozenset()
    first: Any = None

    def __str__(self) -> str:
        if self.tag is Tag.OPTIONAL:
            return str(self.parts[1])
        if self.tag in (Tag.NUMBER, Tag.ARRAY, Tag.SPOILED):
            return describe(self.value)
        if self.tag is Tag.RECORD:
            return f"a {self.key[0].__name__} of {len(self.parts)}"
        if self.tag is Tag.CHOICE:
            return f"one of {self.key}"
        if self.same is UNBOUND:
            return "missing"
        return repr(self.same)[:40] if type(self.same) in ATOMS else f"a {self.key}"


IGNORED = Form(Tag.IGNORED)


class Conflict(Exception):
    """Its arguments are two forms that no one type can hold."""


def _members(x: Any) -> dict[Any, Any] | None:
    """The parts of a container or a plain instance, by name."""
    cls = type(x)
    if cls in (tuple, list) or (isinstance(x, tuple) and hasattr(x, "_make")):
        return dict(enumerate(x)) if len(x) <= _MOST_PARTS else None
    if cls is not dict:
        is_plain = all(
            base.__flags__ & HEAP_TYPE and "__slots__" not in vars(base) for base in cls.__mro__[:-1]
        )
        is_plain = (
            is_plain
            and lookup(cls, "__new__") is object.__new__
            and package_of(cls) not in ("builtins", "fandhe")
        )
        if not (is_plain or cls is SimpleNamespace):
            return None
        x = object.__getattribute__(x, "__dict__")
    return x if len(x) <= _MOST_PARTS else None


def _sources(x: Any, attempt: Any) -> tuple[tuple[Any, bool], ...]:
    return tuple((each, attempt is None or not attempt.made(each)) for each in aliases.group_of(x))


def merged_number(x: Any) -> Form | None:
    """The kind of a traced number that came straight from a loop or a branch."""
    return thread.memory.get((Form, id(x)), (None, None))[1]  # type: ignore[no-any-return]


def _array_form(x: Any, same: Any, attempt: Any) -> Form:
    current = live(x)
    if type(current) is np.ndarray:
        value = current.copy()
    elif aliases.is_spoiled(root_of(current)._value):
        return Form(Tag.SPOILED, same, root_of(current)._value)
    else:
        value = current._value
    if not value.shape:
        is_mutable = type(x) is np.ndarray or not is_scalar(x)
        sources = _sources(x, attempt) if is_mutable or len(aliases.group_of(x)) > 1 else ()
        known = merged_number(x) or Form(
            Tag.NUMBER, types=frozenset([np.ndarray if is_mutable else plain_type(x)])
        )
        return replace(known, same=same, value=value, is_weak=type(x) is WeakScalar, sources=sources)
    return Form(Tag.ARRAY, same, value, origin=Origin.of(x, attempt))


def form_of(x: Any, attempt: Any, older: set[int], depth: int = 0) -> Form:
    """The form of `x` at the end of `attempt`, or with None before any. `older` has ids from before it."""
    cls = type(x := original(x))
    if cls in NUMBERS and (cls is not int or integers.fits(x)):
        value = np.array(x, dtypes.DEFAULTS.get(cls))
        if dtypes.is_supported(value.dtype):
            return Form(Tag.NUMBER, x, value, cls in dtypes.DEFAULTS, types=frozenset([cls]), first=value)
    if x is TAKEN:
        return Form(Tag.OPAQUE, key="list that is written at a traced index")
    if cls is Choice:
        number = form_of(x.number, attempt, older)
        return Form(Tag.CHOICE, VARIES if number.same is VARIES else x, key=x.options, parts=(number,))
    if cls is Maybe:
        parts: tuple[Form, ...] = form_of(x.flag, attempt, older), form_of(x.value, attempt, older, depth)
        return Form(
            Tag.OPTIONAL, x if attempt is None or id(x) in older else VARIES, key=x.absent, parts=parts
        )
    if attempt is None or id(x) in older or cls in ATOMS or (cls is tuple and ATOMS.issuperset(map(type, x))):
        same = x
    else:
        is_local = isinstance(x, (View, Ragged, tuple)) or attempt.made(x)
        if callable(x):  # A closure's variables are merged in their own right, but its defaults are not.
            is_local = holds_traced([getattr(x, name, None) for name in ("__defaults__", "args", "keywords")])
        same = VARIES if is_local else x
    if (cls in ARRAYS and not isinstance(x, Ragged)) or (
        cls is np.ndarray and dtypes.is_supported(live(x).dtype)
    ):
        return _array_form(x, same, attempt)
    if depth < _DEEPEST and cls not in ATOMS and x is not UNBOUND and (members := _members(x)) is not None:
        parts = tuple(form_of(part, attempt, older, depth + 1) for part in members.values())
        sources = () if isinstance(x, tuple) else _sources(x, attempt)
        return Form(Tag.RECORD, same, key=(cls, tuple(members)), parts=parts, sources=sources)
    return Form(
        Tag.OPAQUE, same, key="array whose length is traced" if isinstance(x, Ragged) else cls.__name__
    )


def _is_same(a: Any, b: Any) -> bool:
    if a is b:
        return a is not VARIES
    return type(a) is type(b) and type(a) in ATOMS and repr(a) == repr(b)  # This tells 0.0 from -0.0.


def guesses() -> int:
    """How often a carry's first value has stood for it, which is right only if it then changes type."""
    return thread.memory.get(guesses, 0)  # type: ignore[no-any-return]


def is_exact_in(form: Form, dtype: dtypes.DType) -> bool:
    """Whether a known number keeps its value in `dtype`."""
    if form.first is None:
        return False
    if isinstance(form.value, Tracer):
        thread.memory[guesses] = guesses() + 1
    with np.errstate(all="ignore"):
        return bool(np.array_equal(form.first.astype(dtype), form.first, equal_nan=True))


def _common_dtype(a: Form, b: Form) -> dtypes.DType:
    if a.is_weak == b.is_weak:
        return dtypes.promote(a.value.dtype, b.value.dtype)
    weak, strong = (a, b) if a.is_weak else (b, a)
    dtype = dtypes.promote(strong.value.dtype, dtypes.PYTHON_TYPES[weak.value.dtype.kind])
    may_not_fit = dtype.kind in "iu" and dtype.itemsize < 8 and weak.value.dtype.kind == "i"
    return dtypes.INT64 if may_not_fit and not is_exact_in(weak, dtype) else dtype


def _is_absent(form: Form, absent: Any, other: Form) -> bool:
    if absent is not SCALAR:
        return form.same is absent
    inner = other.parts[1] if other.tag is Tag.OPTIONAL and other.key is SCALAR else other
    return form.tag is Tag.NUMBER and inner.tag is Tag.ARRAY


def _as_optional(form: Form, absent: Any, other: Form) -> tuple[Form, ...]:
    """The flag and the value of `form`, as an optional."""
    if form.tag is Tag.OPTIONAL and form.key is absent:
        return form.parts
    is_there = not _is_absent(form, absent, other)
    flag = Form(Tag.NUMBER, is_there, np.array(is_there), True)
    if is_there or absent is not SCALAR:
        return flag, form if is_there else IGNORED
    return flag, replace(form, tag=Tag.ARRAY, same=VARIES)  # It is broadcast.


def _as_choice(form: Form) -> Form | None:
    if form.tag is Tag.OPAQUE and is_option(form.same):
        return Form(Tag.CHOICE, key=(form.same,), parts=(form_of(number_for(form.same), None, set()),))
    return form if form.tag is Tag.CHOICE else None


def join(a: Form, b: Form, absent: tuple[Any, ...] = ()) -> Form:
    """The type that holds both. `absent` has the ways in which the result may be optional."""
    if a.tag is Tag.IGNORED or _is_same(a.same, b.same):
        return b
    if b.tag is Tag.IGNORED:
        return a
    for i, each in enumerate(absent):
        pairs = (a, b), (b, a)
        if any(_is_absent(x, each, y) or (x.tag is Tag.OPTIONAL and x.key is each) for x, y in pairs):
            (first, left), (second, right) = (_as_optional(x, each, y) for x, y in pairs)
            return Form(
                Tag.OPTIONAL, key=each, parts=(join(first, second), join(left, right, absent[i + 1 :]))
            )
    for x, y in (a, b), (b, a):
        if x.same is UNKNOWN_TIME and (y.tag is Tag.NUMBER or isinstance(y.same, DATES)):
            return x
    if (one := _as_choice(a)) and (other := _as_choice(b)):
        options = tuple({number_for(x): x for x in (*one.key, *other.key)}.values())
        return Form(Tag.CHOICE, key=options, parts=(join(one.parts[0], other.parts[0]),))
    if {a.tag, b.tag} in ({Tag.SPOILED}, {Tag.SPOILED, Tag.ARRAY}):
        return Form(Tag.SPOILED, value=(a if a.tag is Tag.ARRAY else b).value)
    sources = tuple({id(pair[0]): pair for pair in (*a.sources, *b.sources)}.values())
    if a.tag is b.tag is Tag.RECORD and a.key == b.key:
        return Form(Tag.RECORD, key=a.key, parts=tuple(map(join, a.parts, b.parts)), sources=sources)
    if a.tag is b.tag and a.tag in (Tag.NUMBER, Tag.ARRAY):
        shapes = {a.value.shape, b.value.shape} - {()}
        if len(shapes) < 2:
            spec = Spec(shapes.pop() if shapes else (), _common_dtype(a, b))
            return Form(
                a.tag, VARIES, spec, a.is_weak and b.is_weak, sources=sources, types=a.types | b.types
            )
    raise Conflict(a, b)


def check_mergeable(kind: Form) -> None:
    """Raises if something that exists only inside an attempt cannot be made again from its leaves."""
    if kind.same is VARIES:
        if kind.tag is Tag.OPAQUE:
            raise Conflict(kind, kind)
        for part in kind.parts:
            check_mergeable(part)


def signature(kind: Form) -> Any:
    """What the code that reads a value of this type can tell of it."""
    if kind.same is not VARIES:
        return (type(kind.same), repr(kind.same)) if type(kind.same) in ATOMS else id(kind.same)
    if kind.tag in (Tag.NUMBER, Tag.ARRAY):
        return kind.value.shape, kind.value.dtype, kind.is_weak
    return kind.tag, kind.key, *map(signature, kind.parts)


def generalised(kind: Form) -> Form:
    """`kind` without the objects and values of one run."""
    if kind.same is not VARIES or kind.tag in (Tag.OPAQUE, Tag.SPOILED):
        return IGNORED
    spec = None if kind.value is None else Spec(kind.value.shape, kind.value.dtype)
    return Form(kind.tag, VARIES, spec, kind.is_weak, kind.key, tuple(map(generalised, kind.parts)))


class Leaf(NamedTuple):
    kind: Form
    form: Form


def leaves(kind: Form, form: Form, path: Path) -> Iterator[tuple[Path, Leaf]]:
    """The numbers and arrays of `kind` that vary, with the parts of `form` that go there."""
    if kind.same is not VARIES:
        return
    if kind.tag in (Tag.NUMBER, Tag.ARRAY):
        yield path, Leaf(kind, form)
    elif kind.parts:
        parts = (IGNORED,) * len(kind.parts) if form.tag is Tag.IGNORED else form.parts
        if kind.tag is Tag.OPTIONAL and form.tag is not Tag.IGNORED:
            parts = _as_optional(form, kind.key, kind)
        elif kind.tag is Tag.CHOICE and (choice := _as_choice(form)):
            parts = choice.parts
        for i, (inner, part) in enumerate(zip(kind.parts, parts, strict=True)):
            yield from leaves(inner, part, (*path, i))


def number(value: Value, is_weak: bool) -> Any:
    """What adapted code holds for a scalar."""
    if isinstance(value, Tracer):
        return WeakScalar(value) if is_weak else Array(value)
    return value.item() if is_weak else np.asarray(value)[()]


def build(kind: Form, path: Path, leaf: Callable[[Form, Path], Any], made: list[tuple[Any, Form]]) -> Any:
    """A value of type `kind`, whose leaves `leaf` gives. The mutable records in it are added to `made`."""
    if kind.same is not VARIES:
        return kind.same
    if kind.tag in (Tag.NUMBER, Tag.ARRAY):
        value = leaf(kind, path)
        if kind.tag is Tag.NUMBER and is_traced(value):
            thread.memory[Form, id(value)] = value, Form(Tag.NUMBER, types=kind.types, first=kind.first)
            made += [(value, kind)] * bool(kind.sources)
        return value
    if kind.tag in (Tag.IGNORED, Tag.SPOILED):
        return UNBOUND if kind.tag is Tag.IGNORED else Array(aliases.spoiled(kind.value))
    parts = [build(part, (*path, i), leaf, made) for i, part in enumerate(kind.parts)]
    if kind.tag is Tag.CHOICE:
        is_known = type(parts[0]) is int
        return next(
            (x for x in kind.key if is_known and number_for(x) == parts[0]), Choice(kind.key, parts[0])
        )
    if kind.tag is Tag.OPTIONAL:
        if type(parts[0]) is not bool:
            return Maybe(parts[1], parts[0], kind.key)
        return parts[1] if parts[0] else parts[1][(0,) * parts[1].ndim] if kind.key is SCALAR else kind.key
    cls, names = kind.key
    if issubclass(cls, tuple):
        return tuple.__new__(cls, parts)
    result: Any = parts if cls is list else cls.__new__(cls)
    if cls is not list:
        (result if cls is dict else object.__getattribute__(result, "__dict__")).update(
            zip(names, parts, strict=True)
        )
    staging.note_new(result)
    escapes.note(result)
    made.append((result, kind))
    return result


def values_in(form: Form) -> Iterator[Value]:
    if form.tag in (Tag.NUMBER, Tag.ARRAY) and isinstance(form.value, Tracer):
        yield form.value
    for part in form.parts:
        yield from values_in(part)


def origins_in(form: Form) -> Iterator[Origin]:
    if form.origin is not None:
        yield form.origin
    for part in form.parts:
        yield from origins_in(part)
