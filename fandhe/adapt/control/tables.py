"""Lists and tuples that are read or written at a traced index. Their items are stacked into one array.

While attempts write to a list, that array has its items, and the list only marks. It gets them back
afterwards.
"""

from __future__ import annotations

import functools
import operator
import sys
import weakref
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NoReturn, cast

import numpy as np

from fandhe.adapt import escapes, items
from fandhe.adapt.control import branches, lending
from fandhe.adapt.control.row_order import RowOrder
from fandhe.adapt.control.speculation import aliases, attempts, choices, forms
from fandhe.adapt.control.speculation.aliases import OVERLAP
from fandhe.adapt.control.speculation.choices import Choice, is_option
from fandhe.adapt.control.speculation.forms import VARIES, Conflict, Form, Tag
from fandhe.adapt.control.speculation.slots import TAKEN, Elements, Item
from fandhe.adapt.control.speculation.state import store
from fandhe.adapt.staging import note_new, thread
from fandhe.adapt.values import ARRAYS, NUMBERS, is_traced
from fandhe.control.in_place import COSTLY_TO_COPY
from fandhe.core.array import Array, View
from fandhe.core.errors import TracerConversionError
from fandhe.core.ragged import Ragged
from fandhe.core.spec import Spec, Value
from fandhe.core.tape import recording_under
from fandhe.core.trace import Tracer, open_traces
from fandhe.core.tracebacks import SourceLine
from fandhe.numpy.subscripts import getitem, updated
from fandhe.primitives import concatenation, layout
from fandhe.primitives.elementwise import convert
from fandhe.primitives.indexing import slice_p

# Longer tuples are not read as records.
_MOST_FIELDS = 16
# A use of a choice nests one branch for each option.
_MOST_OPTIONS = 32
# A loop over no more arrays than this, each with more elements than that, is better unrolled.
_FEW, _LARGE = 64, 1024
# Up to this many large arrays are chosen between by branches, so a write reaches the one that is chosen.
# More are stacked once, before the loop. If it changes them, that takes `lending`, or else branches too.
_FEW_BUFFERS = 4


def _refuse(what: str) -> NoReturn:
    if thread.attempt is not None:
        thread.attempt.stop(f"it uses a traced index with {what}")
    raise TracerConversionError(
        f"indexing: a traced index cannot be used with {what}. Make it an array, or mark the argument that "
        "the index depends on as static (static_argnums)."
    )


def _form(x: Any) -> Form:
    if not (type(x) in NUMBERS or type(x) in ARRAYS or type(x) is np.ndarray) or isinstance(x, Ragged):
        _refuse(f"a list that holds a {type(x).__name__}")
    if (form := forms.form_of(x, thread.attempt, set())).tag not in (Tag.NUMBER, Tag.ARRAY):
        _refuse(f"a list that holds {form}")
    return replace(form, same=VARIES)


def _varies(form: Form) -> bool:
    """Whether the innermost loop makes or changes its value."""
    return isinstance(form.value, Tracer) and form.value.trace.level >= thread.attempt.in_loop.level


def _is_short(loop: attempts.Attempt) -> bool:
    return type(loop.loop.count) is int and loop.loop.count <= _FEW


def _joined(a: Form, b: Form) -> Form:
    try:
        return forms.join(a, b)
    except Conflict:
        _refuse(f"a list that holds both {a} and {b}")


class Table:
    """The `leaves` of a list, or of a list of `rows` of one length. `array` has them too."""

    def __init__(self, outer: Any) -> None:
        self.outer, self.is_taken = outer, False
        self.order: RowOrder | None = None
        self.rows = list(outer) if outer and all(type(x) is list for x in outer) else []
        if len(set(map(len, self.rows))) > 1:
            _refuse("a list of lists of several lengths")
        self.shape: tuple[int, ...] = (len(outer), len(outer[0])) if self.rows else (len(outer),)
        self.leaves = self._leaves()
        if not self.leaves:
            raise IndexError("list index out of range")

    def _leaves(self) -> list[Any]:
        return [x for row in self.outer for x in row] if self.rows else list(self.outer)

    def stack(self) -> None:
        is_plain = len(types := set(map(type, self.leaves))) == 1 and types <= NUMBERS
        is_plain = is_plain and (int not in types or max(map(abs, self.leaves)) < 2**62)
        found = [_form(x) for x in self.leaves[: 1 if is_plain else None]]
        self.kind = functools.reduce(_joined, found, found[0])
        dtype = self.kind.value.dtype
        loop = thread.attempt and thread.attempt.in_loop
        if loop and self.kind.value.size > _LARGE and (_is_short(loop) or any(map(_varies, found))):
            if type(loop.loop.count) is int and len(self.leaves) <= _FEW:
                reason = "it uses a traced index with a short list of large arrays, which would be copied"
                loop.loop.objection = attempts.Unrollable(reason, attempts.users_line())
            loop.loop.copied = len(self.leaves) * self.kind.value.size * any(map(_varies, found))
        levels = [x.value.trace.level for x in found if isinstance(x.value, Tracer)]
        if is_plain or not levels:
            value = np.array(self.leaves if is_plain else [x.value for x in found], dtype)
        else:
            # It is made before the loops that read it, if its items were.
            traces = open_traces()
            later = (i for i, x in enumerate(traces) if type(x) is attempts.Attempt and x.level > max(levels))
            with recording_under(next(later, len(traces))):
                value = concatenation.stack([convert(x.value, dtype) for x in found], 0)
        self.array = Array(layout.reshape(value, self.shape + self.kind.value.shape))

    def is_current(self) -> bool:
        if self.is_taken:
            return True
        value = self.array._value
        if self.kind.tag is Tag.ARRAY or (isinstance(value, Tracer) and value.trace.closed):
            return False
        has_rows = not self.rows or _are_same(self.rows, self.outer)
        return has_rows and _are_same(self.leaves, self._leaves())

    def get(self, index: tuple[Any, ...]) -> Any:
        if len(index) < len(self.shape):
            note_new(row := Row(self, index[0] if self.order is None else self.order.get(index[0])))
            return _copied(row) if thread.attempt is None else row
        value = getitem(self.array, index)._value
        if self.kind.tag is Tag.NUMBER:
            return forms.number(value, self.kind.is_weak)
        memory = aliases.memory_of(result := Array(value))
        memory.is_merged = True
        if not (self.is_taken or self.rows or (thread.attempt and thread.attempt.in_loop)):
            aliases.link_to_one(result, self.leaves, _position(self.leaves, index[0])._value)
            return result
        for source in [self.array] if self.is_taken else self.leaves:
            aliases.link(memory, aliases.memory_of(source), OVERLAP)
        return result

    def _fill(self, leaves: list[Any]) -> None:
        for i, row in enumerate(self.rows or [self.outer]):
            row[:] = leaves[i * len(row) : (i + 1) * len(row)]
            escapes.note(row)

    def take(self) -> None:
        if len(set(map(id, self.rows))) < len(self.rows) or any(map(is_taken, self.rows)):
            _refuse("a list of lists that are shared")
        self.stack()
        self._fill([TAKEN] * len(self.leaves))
        self.is_taken, self.first = True, self.array._value
        for i, row in enumerate(self.rows):
            thread.memory[Table, id(row)] = Row(self, i)
        thread.memory[Table, id(self.outer)] = self
        for i in range(len(self.leaves)) if self.kind.tag is Tag.ARRAY else ():
            is_whole = type(self.leaves[i]) is Array or getattr(self.leaves[i], "base", 0) is None
            if sys.getrefcount(self.leaves[i]) > _SOLE or not is_whole:
                aliases.link(aliases.memory_of(self.array), aliases.memory_of(self.leaves[i]), OVERLAP)
        attempts.at_end(self.release)

    def release(self) -> None:
        order, self.order = self.order, None
        for row in self.rows:
            del thread.memory[Table, id(row)]
        if order is not None and (known := order.known()) is not None:
            self.outer[:] = [self.rows[i] for i in known]
        elif order is not None and not order.rows._value.trace.closed:
            # Another name for a row could not follow it to a traced position, so it stays taken.
            Elements(self.array).set(order.applied(self.array._value))
            self.outer[:] = self.rows = [list(row) for row in self.rows]
        value, self.is_taken = self.array._value, False
        if value is not self.first and not (isinstance(value, Tracer) and value.trace.closed):
            if self.kind.tag is Tag.ARRAY:
                aliases.memory_of(self.array).is_merged = True
                thread.memory[Table.release, id(self)] = self.leaves  # Some may have been one array.
            self.leaves = self.split()
        else:
            aliases.unlink(aliases.memory_of(self.array))
        self._fill(self.leaves)

    def split(self) -> list[Any]:
        count = self.shape[0] * (self.shape[1] if self.rows else 1)
        flat = self.array.reshape((count, *self.kind.value.shape))
        if self.kind.tag is Tag.ARRAY:
            return list(flat)
        value, is_weak = flat._value, self.kind.is_weak
        return [forms.number(slice_p(value, window=(i,)), is_weak) for i in range(count)]

    def _widen(self, kind: Form) -> None:
        is_first = self.array._value is self.first
        self.kind = kind
        Elements(self.array).set(convert(self.array._value, kind.value.dtype))
        self.first = self.array._value if is_first else None

    def _move(self, index: Any, row: Any) -> None:
        row = thread.memory.get((Table, id(row)), row)
        if thread.attempt is None or type(row) is not Row or row.table.outer is not self.outer:
            _refuse("a list whose rows are replaced")
        if self.order is None:
            attempts.outside(self.array, lambda: setattr(self, "order", RowOrder(len(self.rows))))
        cast(RowOrder, self.order).set(index, row.index)

    def set(self, index: tuple[Any, ...], value: Any) -> None:
        if len(index) < len(self.shape):
            return self._move(index[0], value)
        form = _form(value)
        if forms.signature(kind := _joined(self.kind, form)) != forms.signature(self.kind):
            attempts.outside(self.array, lambda: self._widen(kind))
        if form.origin is not None:
            memory = aliases.memory_of(self.array)
            if thread.attempt is None or form.origin.outer or memory in form.origin.shared:
                _refuse("a list that gets an array which has another name")
            aliases.link(memory, form.origin.memory, OVERLAP)
        part = Array(convert(form.value, kind.value.dtype))
        Elements(self.array).assign(updated(self.array, index, part)._value)


def _are_same(a: Any, b: Any) -> bool:
    return len(a) == len(b) and all(map(operator.is_, a, b))


_PROBE: list[Any] = [[]]
_SOLE = sys.getrefcount(_PROBE[0])


class Row:
    """`outer[index]`, for a list of lists."""

    def __init__(self, table: Table, index: Any) -> None:
        self.table, self.index = table, index

    def __len__(self) -> int:
        return self.table.shape[1]

    def __iter__(self) -> Iterator[Any]:
        return (read(self, i) for i in range(len(self)))

    def __getattr__(self, name: object) -> NoReturn:
        _refuse("a list whose rows are used as more than sequences")

    __eq__ = __ne__ = __getattr__

    __hash__ = None  # type: ignore[assignment]


def _copied(row: Row) -> list[Any]:
    """A list with the row's items. Once it or any row changes, it reads and writes the table instead."""
    copy: list[Any] = plain(row)

    def follow() -> None:
        copy[:], thread.memory[Table, id(copy)] = [TAKEN] * len(copy), row

    thread.memory[_copied, id(copy)] = copy
    aliases.stands_for(copy, row.table.rows, follow)
    return copy


def is_taken(x: Any) -> bool:
    """Whether the items of a list, or of its rows, are in an array."""
    while type(x) is list and x:
        x = x[0]
    return x is TAKEN or type(x) is Row


def _located(x: Any, index: Any) -> tuple[Table, tuple[Any, ...]]:
    found: Any = x if type(x) is Row else thread.memory.get((Table, id(x)))
    if type(found) is Row:
        if not _are_same(found.table.rows, found.table.outer):
            _refuse("a list whose rows are replaced")
        return _located(found.table.outer, index)[0], (found.index, index)
    if found is None or not found.is_current():
        (found := Table(x)).stack()
        thread.memory[Table, id(x)] = found
    return found, (index,)


def read(x: Any, index: Any) -> Any:
    if type(index) is slice:
        return items.get_item(plain(x), index)
    is_moved = type(table := thread.memory.get((Table, id(x)))) is Table and table.order is not None
    if type(index) is int and type(x) is list and type(x[index]) is list and not is_moved:
        return x[index]
    _check_index(index)
    if loan := lending.loan_of(x):
        return loan.get(index)
    if type(x) is not Row and x and isinstance(x[0], tuple) and len(x[0]) <= _MOST_FIELDS:
        if any(type(each) is not type(x[0]) or len(each) != len(x[0]) for each in x):
            _refuse("a list of tuples of several kinds")
        return tuple.__new__(type(x[0]), [read(column, index) for column in zip(*x, strict=True)])
    if type(x) is not Row and x and is_option(x[0]):
        return chosen(x, index)
    if not _are_buffers(x):
        table, place = _located(x, index)
        return table.get(place)
    if (rows := lending.rows_of_one(x)) is not None:
        return getitem(rows[0], getitem(Array(np.array(rows[1])), index))
    line, is_large = attempts.users_line(), x[0].size >= COSTLY_TO_COPY
    is_written = (_note_write, line) in thread.memory or (is_large and any(_varies(_form(y)) for y in x))
    if is_written and all(type(y) is np.ndarray and y.base is x[0].base is not None for y in x):
        escapes.writable(x[0], ())  # They may be the rows of one array, which its shadow would show.
        if lending.rows_of_one(x) is not None:
            return read(x, index)
    if is_written and len(x) > _FEW_BUFFERS and (loan := lending.lend(x, line)):
        return loan.get(index)
    if is_written or (is_large and len(x) <= _FEW_BUFFERS):
        return branches.at_position(x.__getitem__, _position(x, index), range(len(x)))
    table, place = _located(x, index)
    aliases.memory_of(found := table.get(place)).on_conflict = functools.partial(_note_write, line)
    return found


def _position(x: Any, index: Any) -> Array:
    position: Array = getitem(Array(np.arange(len(x))), index)
    return position


def _are_buffers(x: Any) -> bool:
    """Whether it has arrays of one shape, which a loop may write to."""
    if type(x) is Row or not x or not (thread.attempt and thread.attempt.in_loop):
        return False
    return all(lending.is_array(y) and y.shape == x[0].shape for y in x)


def _note_write(line: SourceLine | None) -> None:
    """Starts the attempts again, since what this line read from a stack of arrays would miss a write."""
    if thread.attempt is not None and (_note_write, line) not in thread.memory:
        thread.memory[_note_write, line] = True
        attempts.restart()


def chosen(x: Any, index: Any) -> Any:
    """`x[index]` for a string, or for a sequence of strings, members of an enum or functions."""
    _check_index(index)
    if not all(map(is_option, x)):
        _refuse("a list that holds several kinds of thing")
    numbers = list(map(choices.number_for, x))
    options = tuple(dict(zip(numbers, x, strict=True)).values())
    if len(options) > _MOST_OPTIONS:
        _refuse(f"a {type(x).__name__} of more than {_MOST_OPTIONS} different items")
    thread.memory[choices.lookups] = choices.lookups() + 1
    return Choice(options, forms.number(getitem(Array(np.array(numbers, int)), index)._value, True))


def taken_in_order(x: list[Any], order: Array) -> list[Any]:
    """`[x[i] for i in order]`. Numbers take one gather for them all."""
    if type(x[0]) in NUMBERS or type(x[0]) in ARRAYS:
        table = _located(x, order)[0]
        if table.kind.tag is Tag.NUMBER:
            return listed(getitem(table.array, order)._value, table.kind.is_weak)
    return [read(x, i) for i in order]


def _check_index(index: Any) -> None:
    if not isinstance(index, (int, np.integer)) and (
        getattr(index, "ndim", True) or index.dtype.kind not in "iu"
    ):
        _refuse("a list, which takes only one integer")


def _taken(x: Any, index: Any) -> tuple[Table, tuple[Any, ...]]:
    _check_index(index)
    table, place = _located(x, index)
    if not table.is_taken:
        outer = table.outer
        for each in (outer, *table.rows):
            aliases.check_unshared(each)
        del table, thread.memory[Table, id(outer)]  # It would count as a user of the items.
        attempts.outside(outer, lambda: Table(outer).take())
        table = thread.memory[Table, id(outer)]
    return table, place


def _moves_array(value: Any, x: Any) -> bool:
    """Whether a stack of the list's arrays would lose another name for one of them, or for `value`."""
    if type(x) is not list or not 0 < len(x) <= _MOST_OPTIONS or not all(map(lending.is_array, (value, *x))):
        return False
    flags = (flag for each in x for flag in aliases.memory_of(each).links.values())
    return any(flag is not OVERLAP for flag in flags) or bool(aliases.Origin.of(value, thread.attempt).outer)


def _set_known(value: Any, x: list[Any], index: int) -> None:
    aliases.check_unshared(x)
    store(Item(x, index), value)


def _lend_for_move(value: Any, x: Any) -> None:
    """Starts again with a long list lent, if `value` is one of its arrays that was read from a copy."""
    if len(x) > _MOST_OPTIONS and lending.is_array(value) and lending.is_array(x[0]):
        memory = aliases.memory_of(value)
        if memory.on_conflict is not None and aliases.memory_of(x[0]) in memory.links:
            memory.on_conflict()


def takes_write(value: Any, x: Any, index: Any) -> bool:
    """Whether `write` has to do an assignment at a known index."""
    aliases.tell_copies(x)
    if is_taken(x) or thread.attempt is None or type(index) is not int:
        return is_taken(x)
    if type(value) is Row:
        return value.table.outer is x
    _lend_for_move(value, x)
    return lending.loan_of(x) is not None


def write(value: Any, x: Any, index: Any) -> None:
    if (item := thread.memory.pop((for_update, id(value)), None)) and item() is value:
        return
    if loan := lending.loan_of(x):
        if loan.set(index, value, may_move=len(x) > _MOST_OPTIONS):
            return
        loan.cancel()
    _lend_for_move(value, x)
    if _moves_array(value, x):
        _check_index(index)
        branches.at_position(functools.partial(_set_known, value, x), _position(x, index), range(len(x)))
        return
    aliases.tell_copies(x)
    table, place = _taken(x, index)
    if not (type(value) in ARRAYS and getattr(value, "_root", None) is table.array):  # as after `x[i] += y`
        table.set(place, value)
    attempts.settle()


def for_update(x: Any, index: Any) -> Any:
    """`x[index]` in `x[index] += y`, which changes an array in place."""
    if _are_buffers(x):
        thread.memory[_note_write, attempts.users_line()] = True
    found = read(x, index)
    if type(found) not in ARRAYS or not found.shape:
        return found
    if isinstance(found, View) or not any(
        flag is OVERLAP for flag in aliases.memory_of(found).links.values()
    ):
        thread.memory[for_update, id(found)] = weakref.ref(found)
        return found
    del found
    table, place = _taken(x, index)
    return getitem(table.array, place)


def plain(x: Any) -> Any:
    """A copy of a list whose items are in an array, for code that only reads it."""
    if not is_taken(x):
        return x
    note_new(copy := [plain(read(x, i)) for i in range(len(x))])
    return copy


def iterate(x: Any) -> Iterator[Any]:
    """Each item is read when it is due, since the list may be taken in the meantime."""
    i = 0
    while i < len(x):
        yield read(x, i) if is_taken(x) else x[i]
        i += 1


def stacked(x: Any) -> Array | None:
    """A new array with the items of a list, if they are in one already."""
    found = thread.memory.get((Table, id(x)))
    if type(found) is Table and found.is_current() and found.order is None:
        return Array(found.array._value)
    return None


def is_long_vector(x: Any) -> bool:
    return is_traced(x) and not isinstance(x, Ragged) and x.ndim == 1 and len(x) > _FEW


def listed(value: Value, is_weak: bool) -> list[Any]:
    """The elements of a vector, as a list that remembers the vector."""
    result: list[Any] = [None] * len(value := Array(value))
    table = thread.memory[Table, id(result)] = Table(result)
    table.array, table.kind = value, Form(Tag.NUMBER, value=Spec((), value.dtype), is_weak=is_weak)
    result[:] = table.leaves = table.split()
    note_new(result)
    return result
